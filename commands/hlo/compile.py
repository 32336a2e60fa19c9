"""`hlo compile`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError, Note, require_at_least
from xlatools.text import bytes_text, counted, listed, shortened

from .._cli.output import Report, table
from .._options import argument, flag, option, option_group, output_option
from .._options.engine import Comparing, options_of
from .._options.gates import Gates, Target
from .._options.inputs import Adapting, Arguments, Pick
from .._views.tables import lost_text, show_advice, show_buffers, show_section

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.compile.job import Compilation
    from xlatools.jobs.compile.profile import Profile

_ROWS = 6

MAIN_OPTIONS = (
    "--target --list-targets --output --max-memory --forbid --passes --profile --xla --module"
)


@option_group
class Compiling(Comparing):
    """The device is the compiler's target, and what is compared is the module before and after."""

    device: Target = None
    xla: Annotated[
        list[str] | None, option("--xla", "NAME=VALUE", "A compile option. Repeatable.")
    ] = None
    against: Annotated[
        str | None, option("--against", "reference", "Evaluate before and after, and compare.")
    ] = None


def command(
    file: Annotated[str | None, argument("FILE", "A module in any supported format, or -.")] = None,
    *,
    compiling: Compiling,
    list_targets: Annotated[bool, flag("--list-targets", "List the targets, and stop.")] = False,
    output: Annotated[
        str | None,
        output_option("--output", "FILE", "Save the optimised HLO. - prints it.", short="-o"),
    ] = None,
    passes: Annotated[
        bool, flag("--passes", "List the passes that changed it, and save each step.")
    ] = False,
    passes_dir: Annotated[
        str | None,
        option("--passes-dir", "FOLDER", "An empty folder for --passes. Default: a temporary one."),
    ] = None,
    profile: Annotated[
        bool, flag("--profile", "Time each pass and code generation, and name what took long.")
    ] = False,
    top: Annotated[
        int | None, option("--top", "N", "Rows of collectives and of the profile. Default: 6.")
    ] = None,
    gates: Gates,
    arguments: Arguments,
    adapting: Adapting,
    pick: Pick,
) -> Report:
    """Compile a module, even for a chip that you don't have.

    Example: xlatools hlo compile model.hlo --target tpu:v5e:2x2 --output optimised.hlo

    Gives the compiler's own memory figures. Exits 1 if the module does not fit the chip, if a gate
    fails, or if --against reference finds that the compiler changed its values. Arguments and
    tolerances are for that comparison. Exits 3 if the compiler fails or is not installed.
    """
    if list_targets:
        return _targets_report()
    if file is None:
        raise InputError("usage", "FILE is missing", "name a module, or use --list-targets")
    for_comparing = arguments.arg, arguments.args, compiling.atol, compiling.rtol
    if not compiling.against and any(value is not None for value in for_comparing):
        message = "arguments and tolerances are for a comparison, and nothing is compared"
        raise InputError("usage", message, "add --against reference")
    require_at_least(top, "--top", 1)
    budget = gates.budget()
    from xlatools.runtime.devices import split_python
    from xlatools.runtime.protocol.targets import Absent

    target, _ = split_python(compiling.device)
    is_here = target is None or Absent.parse(target) is None
    saved = None if output == "-" else output
    options = options_of(compiling, adapting, start=is_here, output=saved)
    from xlatools.formats.load import read_file
    from xlatools.jobs.compile.job import CompileJob

    job = CompileJob(
        options,
        passes=passes,
        passes_folder=passes_dir,
        budget=budget,
        profile=profile,
        explains=not profile,
    )
    given = arguments.given()
    done = job.run(read_file(file, pick.selection(given)), given)
    if output == "-" and done.text is not None:
        notes = [*done.notes, *_verdicts(done)]
        return Report(done.to_json, done.text, done.status, notes, done.errors)
    return Report(
        done.to_json,
        lambda console: _show(console, done, top or _ROWS),
        done.status,
        done.notes,
        done.errors,
        confirms=budget.is_set or bool(saved or options.against),
    )


def _verdicts(done: Compilation) -> list[Note]:
    """What must not be lost when the module takes standard output."""
    said = [Note("saved", f"the steps are in {done.steps_folder}")] if done.steps_folder else []
    if done.lost:
        said.append(Note("lost", f"this is the module without {listed(done.lost)}"))
    if done.check:
        verb = "matches" if done.check.ok else "DIFFERS from"
        verb = "could not be fully compared with" if done.check.doubts else verb
        said.append(Note("verdict", f"the optimised module {verb} the original"))
    return said


def _show(console: Console, done: Compilation, most: int) -> None:
    memory, (before, after) = done.memory, done.instructions
    devices = done.kind if done.devices == 1 else f"{done.devices:,} x {done.kind}"
    verb = "gave up on" if done.text is None else "compiled for"
    console.print(f"{verb} {done.target} ({devices}) in {done.seconds:.2f} s", style="bold")
    if after is not None:
        console.print(f"{counted(before, 'instruction')} became {after:,}")
    rows = [("arguments", memory.argument_bytes), ("outputs", memory.output_bytes)]
    if memory.alias_bytes:
        rows.append(("donated", -memory.alias_bytes))
    rows += [("temporaries", memory.temp_bytes), ("total", memory.total_bytes)]
    if memory.host_bytes:
        rows.append(("on the host", memory.host_bytes))
    console.print(table(["", ">"], ((name, bytes_text(size)) for name, size in rows)))
    share = f"{memory.total_bytes / done.capacity_bytes:.1%} of {bytes_text(done.capacity_bytes)}"
    each = " on each device" if done.devices > 1 else ""
    console.print(
        f"{'fits' if done.fits else 'DOES NOT FIT'}: {share}{each}{lost_text(done.lost)}",
        style="bold red" if not done.fits else "yellow" if done.lost else "green",
    )
    if done.is_over_budget or not done.fits:
        show_buffers(console, "The largest buffers at the peak", done.largest_buffers, 0)
        show_advice(console, done.advice)
    if done.profile:
        _show_profile(console, done.profile, most)
    if done.collectives:
        from .._views.collectives import show_collectives

        show_collectives(console, done.collectives, most)
    if done.steps is not None:
        _show_steps(console, done)
    if done.saved:
        console.print(f"saved the optimised module in {done.saved}")
    if done.check:
        from .._views.drift import show_ranking
        from .._views.verdicts import show_verdict

        console.print("\nThe optimised module, evaluated in the reference", style="bold")
        show_verdict(console, done.check.verdicts[0])
        if done.check.ranking:
            show_ranking(console, done.check.ranking)
        if step := done.first_wrong_step:
            console.print(f"the values first go wrong in {step.name}", style="bold red")
            console.print(f"its result is {step.file}")
        elif not done.check.ok and done.steps is None:
            console.print("--passes looks for the pass at fault")


def _show_profile(console: Console, profile: Profile, most: int) -> None:
    total = sum(seconds for _, seconds in profile.seconds)
    rows = ([f"{t:.3f}", f"{t / total:.0%}", name] for name, t in profile.seconds[:most])
    more = len(profile.seconds) - most
    show_section(console, "Where the time went", [">seconds", ">", "pass"], rows, more)
    if causes := profile.causes[:most]:
        console.print(table(["", ""], ([os.path.basename(x.source or ""), x.text] for x in causes)))


def _show_steps(console: Console, done: Compilation) -> None:
    steps = done.steps or ()
    counts = [step.instructions for step in steps]
    rows = (
        [
            f"{i:03}",
            shortened(step.name, 32),
            shortened(step.pipeline, 24),
            f"{now:,}",
            f"{now - was:+,}" if now != was else "",
        ]
        for i, (step, was, now) in enumerate(zip(steps, counts[:1] + counts, counts, strict=False))
    )
    headers = ["step", "pass", "pipeline", ">size", ">change"]
    show_section(
        console, "Passes that changed the module, and its size in instructions", headers, rows
    )
    console.print(f"saved each step in {done.steps_folder or ''}; `hlo diff` compares two")


def _targets_report() -> Report:
    from xlatools.runtime.protocol.targets import CHIPS

    here = {"name": "cpu", "platform": "cpu", "kind": "this machine", "memory_bytes": None}
    targets = [{**here, "extra": None, "available": True}, *(chip.to_json() for chip in CHIPS)]

    def show(console: Console) -> None:
        rows = [["cpu, gpu, tpu", "the devices of this machine", "", ""]]
        for chip, each in zip(CHIPS, targets[1:], strict=True):
            needs = "" if each["available"] else f"[{chip.extra}]"
            rows.append([str(each["name"]), str(each["kind"]), f"{chip.gibibytes}GiB", needs])
        console.print(table(["target", "chip", ">memory", "needs"], rows))
        console.print("A TPU takes other topologies too, as in tpu:v5e:4x8.")
        for line in dict.fromkeys(chip.install_line for chip in CHIPS if not chip.is_installed):
            console.print(f"To add a compiler: {line}")

    return Report(lambda: {"targets": targets}, show)
