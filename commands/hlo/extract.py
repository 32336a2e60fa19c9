"""`hlo extract`."""

from typing import Annotated, Any

from xlatools.diagnostics import InputError, Note
from xlatools.text import counted

from .._cli.output import Report, printable
from .._options import argument, option, output_option
from .._options.engine import Engine, options_of, runner_of
from .._options.inputs import Adapting, Arguments, ModuleFile, Pick

MAIN_OPTIONS = "--depth --output --save-args --iteration --arg --args --module"


def command(
    file: ModuleFile,
    instruction: Annotated[str, argument("INSTRUCTION", "NAME, or COMPUTATION/NAME.")],
    arguments: Arguments,
    adapting: Adapting,
    pick: Pick,
    depth: Annotated[
        int | None, option("--depth", "N", "Levels of operands to keep. Default: all.")
    ] = None,
    output: Annotated[
        str | None, output_option("--output", "FILE", "Write the module here.", short="-o")
    ] = None,
    save_args: Annotated[
        str | None, output_option("--save-args", "FILE.npz", "Save the values that it received.")
    ] = None,
    iteration: Annotated[int, option("--iteration", "N", "In a loop: which values to save.")] = 0,
    *,
    engine: Engine,
) -> Report:
    """Cut out one instruction and what feeds it, as a module.

    Example: xlatools hlo extract model.hlo dot.7 --depth 0 -o dot.hlo

    Operands beyond --depth become parameters. --save-args runs the whole module and saves what
    those parameters really received, for `hlo run --args`.
    """
    if iteration < 0 or (iteration and not save_args):
        message = (
            f"--iteration cannot be {iteration}" if save_args else "--iteration needs --save-args"
        )
        raise InputError("usage", message, "count from 0, and give --save-args FILE.npz")
    runner = runner_of(engine, adapting) if save_args else None
    from xlatools.files import require_writable, write_file
    from xlatools.formats.load import read_file
    from xlatools.jobs.debug.extract import extraction, extraction_with_values

    if output:
        require_writable(output)
    given = arguments.given()
    loaded = read_file(file, pick.selection(given))
    if runner and save_args:
        from xlatools.harness.case import editable_case
        from xlatools.values.npy import require_array_path, write_arrays

        require_array_path(save_args)
        case = editable_case(loaded, given, runner.options)
        found = extraction_with_values(case, instruction, depth, runner, iteration)
        write_arrays(save_args, found.arrays)
        saved = f"saved {counted(len(found.arrays), 'array')} from {found.device} in {save_args}"
        notes = [*found.notes, Note("saved", saved)]
    else:
        found = extraction(loaded, instruction, depth, options_of(engine, adapting))
        notes = list(found.notes)
    part = found.module
    count = sum(map(len, part.computations.values()))
    data: dict[str, Any] = {
        "instruction": found.instruction,
        "computation": found.computation,
        "instructions": count,
        "parameters": list(part.signature.names),
        **({"device": found.device} if found.device else {}),
    }
    text = str(part)
    if not output or output == "-":
        return Report(lambda: data | {"text": text}, text, notes=notes)
    write_file(output, text)
    return Report(
        lambda: data | {"output": output},
        f"wrote {counted(count, 'instruction')} to {printable(output)}\n",
        notes=notes,
        confirms=True,
    )
