"""`hlo convert`."""

import sys
from typing import Annotated

from xlatools.diagnostics import InputError, Note
from xlatools.files import require_writable, write_file
from xlatools.formats.load import read_file
from xlatools.formats.write import converted
from xlatools.text import bytes_text, listed

from .._cli.output import Report, printable
from .._options import flag, option, output_option
from .._options.inputs import ModuleFile, Pick

MAIN_OPTIONS = "--to --output --portable --strip-metadata --short --module"


def command(
    file: ModuleFile,
    pick: Pick,
    to: Annotated[str, option("--to", "hlo|stablehlo|proto", "The format to write.")] = "hlo",
    portable: Annotated[
        bool, flag("--portable", "Rewrite it so that any supported XLA compiles it on a CPU.")
    ] = False,
    strip_metadata: Annotated[
        bool, flag("--strip-metadata", "Drop file names, source lines and scope names.")
    ] = False,
    short: Annotated[bool, flag("--short", "Leave out signatures and % signs in HLO.")] = False,
    output: Annotated[
        str | None, output_option("--output", "FILE", "Write here instead of printing.", short="-o")
    ] = None,
) -> Report:
    """Write a module as HLO text, StableHLO or a proto.

    Example: xlatools hlo convert dump.txt --strip-metadata --output shared.hlo

    StableHLO has no fusions or layouts, so it is always written from the portable form. A proto is
    a binary HloModuleProto; --output - sends it to a pipe.
    """
    if output:
        require_writable(output)
    if to == "proto" and (not output or (output == "-" and sys.stdout.isatty())):
        raise InputError("usage", "a proto is binary, so it is not printed", "add --output FILE")
    loaded = read_file(file, pick.selection())
    module = loaded.valid_module()
    content, lost = converted(
        module, to, make_portable=portable, strip_metadata=strip_metadata, short=short
    )
    left_out = Note("left-out", "the values that the snapshot recorded are not converted")
    notes = [left_out] if loaded.arguments else []
    if lost:
        notes.append(Note("left-out", f"the module is written without {listed(lost)}"))
    if isinstance(content, str) and output in (None, "-"):
        return Report.of_text(content, notes=notes)
    assert output is not None
    write_file(output, content)
    said = f"wrote {printable(output)} ({bytes_text(len(content))})\n" if output != "-" else ""
    return Report(lambda: {"output": output}, said, notes=notes, confirms=True)
