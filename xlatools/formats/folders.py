"""Folders of modules, such as `--xla_dump_to` writes."""

import os
import re

from xlatools.diagnostics import InputError
from xlatools.files import unreadable
from xlatools.text import listed

# For each module the first of these that is there: recorded arguments are worth most, and a proto
# keeps the large constants that text leaves out.
_STAGES = (
    r"execution_\d+\.hlo_unoptimized_snapshot\.(?:pb|txt)",
    r"snapshot\.-?\d+\.pb",
    r"before_optimizations\.hlo\.pb",
    r"before_optimizations\.txt",
    r"(?:[\w.]+_)?after_optimizations\.hlo\.pb",
    r"(?:[\w.]+_)?after_optimizations\.txt",
)
_DUMPED = [re.compile(rf"((?:.*\.)?module_\d+)\.(.+?)\.{stage}(?:\.gz)?") for stage in _STAGES]
_PLAIN = re.compile(r".*\.(?:hlo|mlir|mlirbc|pb|pbtxt)(?:\.gz)?")


def files_in(folder: str, module: str | None = None) -> list[str]:
    """One file for each dumped module; in any other folder, the files that are named like modules."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise unreadable(folder, error) from None
    dumped: dict[tuple[str, str], str] = {}
    for stage in _DUMPED:
        for found in filter(None, map(stage.fullmatch, names)):
            dumped.setdefault((found[1], found[2]), found[0])
    chosen = [file for (_, name), file in sorted(dumped.items()) if module in (None, name)]
    if dumped and not chosen:
        hint = f"it has {listed(sorted({name for _, name in dumped}), 40)}"
        raise InputError("file.modules", f"{folder} has no module {module}", hint, file=folder)
    chosen = chosen or list(filter(_PLAIN.fullmatch, names))
    if not chosen:
        hint = "XLA_FLAGS=--xla_dump_to=FOLDER writes them"
        raise InputError(
            "file.no-module", f"the folder {folder} holds no modules", hint, file=folder
        )
    return [os.path.join(folder, name) for name in chosen]
