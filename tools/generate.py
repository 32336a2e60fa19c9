"""Writes the files that are made from the source: completions, schemas and docs/dev/opcodes.md."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from output_schemas import output_schemas, schema_text
from suite_schema import suite_schema

from xlatools.ops import known_opcodes
from xlatools.ops.numerics.lapack import COMPLEX_NAMES, ROUTINES
from xlatools.passes.library.table import library_table

ROOT = Path(__file__).parent.parent
COMPLETIONS = {"bash": "xlatools.bash", "zsh": "_xlatools", "fish": "xlatools.fish"}


def _summary(thing: object) -> str:
    return (inspect.getdoc(thing) or "").partition("\n")[0].replace("|", "\\|").replace("*", "\\*")


def _opcodes_page() -> Iterator[str]:
    yield "# Opcodes and library calls\n"
    yield "`make generated` writes this page from the source.\n"
    yield "## Opcodes\n"
    yield "`hlo check` has rules for these, and the [reference](reference.md) evaluates them. Any of them"
    yield "may be asynchronous, as in `slice-start` and `slice-done`. A module with another opcode still"
    yield "loads, prints, counts and diffs: `hlo check` warns, and XLA runs it if it can.\n"
    yield "| Opcodes | Meaning |\n|---|---|"
    by_op: dict[type, list[str]] = {}
    for name, op in sorted(known_opcodes().items()):
        by_op.setdefault(op, []).append(f"`{name}`")
    yield from (f"| {', '.join(names)} | {_summary(op)} |" for op, names in by_op.items())
    yield "\n## Library calls\n"
    yield "A `custom-call` whose whole target matches one of these regular expressions is replaced by plain"
    yield "HLO or LAPACK, except on a device that has the kernel. [Custom calls](../custom-calls.md) says what"
    yield "becomes of other targets, and of options that are not known.\n"
    yield "| Target | Meaning | Runs itself on |\n|---|---|---|"
    for entry in sorted(library_table(), key=lambda entry: entry.pattern.lower()):
        pattern = entry.pattern.replace("|", "\\|")
        yield f"| `{pattern}` | {_summary(entry.expand)} | {', '.join(entry.native)} |"
    routines = ", ".join(f"`{name}`" for name in sorted([*ROUTINES, *COMPLEX_NAMES.values()]))
    yield "\nThe reference also has `tridiagonal_solve_perturbed_ffi`, and these `lapack_*_ffi` routines for"
    yield f"each of the types `s`, `d`, `c` and `z`: {routines}."


def generated() -> dict[Path, str]:
    completions = import_module("xlatools.commands.completions")
    files = {
        ROOT / "completions" / name: completions.command(shell).show
        for shell, name in COMPLETIONS.items()
    }
    suite = suite_schema(import_module("xlatools.commands._suites").suite_commands())
    schemas = output_schemas() | {"suite.json": schema_text(suite) + "\n"}
    files |= {ROOT / "xlatools" / "schemas" / name: text for name, text in schemas.items()}
    return files | {ROOT / "docs" / "dev" / "opcodes.md": "\n".join(_opcodes_page()) + "\n"}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
