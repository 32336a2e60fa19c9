"""`hlo ls`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import require_at_least
from xlatools.jobs.listing import Change, Listed, Version, list_modules
from xlatools.text import bytes_text, counted, elided

from .._cli.output import Report, print_wrapped, show_rest, table
from .._options import argument, option

if TYPE_CHECKING:
    from rich.console import Console

_MODULES, _CHANGES, _DIFFERENCES = 30, 5, 4
_LIBRARY_ROWS, _LIBRARY_HISTORIES = 5, 2
"""A script runs many operations outside jit, which would bury its own functions."""
_SEE_ALL = "; --top N shows them"
_CAUSES = {
    "body": "the same signature, but another body: a static argument, a value that it closes "
    "over, or another function of this name",
    "none": "the same module again: a weak type changed, or the function was made anew",
    "unknown": "the same shapes and types: perhaps a static argument, a sharding or a new function",
}


def command(
    paths: Annotated[
        list[str], argument("DIR|FILE...", "Folders of dumps or captures, or modules.")
    ],
    module: Annotated[str, option("--module", "GLOB", "List only modules of this name.")] = "*",
    top: Annotated[
        int | None,
        option("--top", "N", f"Show N modules ({_MODULES}), and N changes of each ({_CHANGES})."),
    ] = None,
) -> Report:
    """List modules, and say why any was compiled again.

    Example: xlatools hlo ls dump/

    The largest come first. For a module with several compiles, it says which arguments changed.
    For captures it gives each compile's time, call site and cause.
    """
    require_at_least(top, "--top", 1)
    modules, errors, status = list_modules(paths, module)

    def show(console: Console) -> None:
        own = [x for x in modules if not x.is_library]
        others = [x for x in modules if x.is_library]
        shown = [*own, *others[: top or _LIBRARY_ROWS]][: top or _MODULES]
        if shown:
            _show_table(console, shown)
        show_rest(console, len(modules) - len(shown), _SEE_ALL)
        own, others = (
            sorted((x for x in part if x.changes), key=lambda x: -(x.compile_s or 0))
            for part in (own, others)
        )
        shown = [*own, *others[: top or _LIBRARY_HISTORIES]][: top or _MODULES]
        for listed in shown:
            _show_changes(console, listed, top or _CHANGES)
        show_rest(console, len(own) + len(others) - len(shown), f" that compiled again{_SEE_ALL}")

    return Report(lambda: {"modules": [x.to_json() for x in modules]}, show, status, errors=errors)


def _show_table(console: Console, modules: list[Listed]) -> None:
    def stages(listed: Listed) -> str:
        words = [stage.removesuffix("_optimizations") for stage in listed.stages]
        return ", ".join(
            [*words, counted(listed.executions, "run")] if listed.executions else words
        )

    def label(listed: Listed) -> str:
        return _title(listed) if names[listed.name] > 1 else listed.name

    def row(listed: Listed) -> list[str]:
        instructions = f"{listed.largest.instructions:,}" if listed.versions else ""
        figures = [instructions, bytes_text(listed.largest.argument_bytes)]
        if is_timed:
            start = [elided(label(listed), 30), f"{listed.compiles:,}", _seconds(listed.compile_s)]
            return [*start, *figures, f"{sum(len(x.files) for x in listed.versions):,}"]
        return [elided(label(listed), 40), f"{listed.compiles:,}", *figures, stages(listed)]

    names = Counter(listed.name for listed in modules)
    is_timed = all(listed.compile_s is not None for listed in modules)
    figures = [">instructions", ">arguments"]
    rest = [">time", *figures, ">saved"] if is_timed else [*figures, "stages"]
    console.print(table(["module", ">compiles", *rest], map(row, modules)))


def _title(listed: Listed) -> str:
    name = "".join(f"{x}(" for x in listed.transforms) + listed.name + ")" * len(listed.transforms)
    is_placed = listed.defined and not listed.is_library
    return f"{name} ({os.path.basename(str(listed.defined))})" if is_placed else name


def _seconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:,.2f} s"


def _show_changes(console: Console, listed: Listed, most: int) -> None:
    title = f"{_title(listed)} was compiled {listed.compiles:,} times"
    console.print(f"\n{title}", style="bold")
    numbers = {id(version): number for number, version in enumerate(listed.history, 1)}
    if listed.history[0].compiling:
        console.print(f"{'1:':>5} {_when(listed.history[0])}")
    for number, change in enumerate(listed.changes[:most], 2):
        lines = list(_lines(change))
        if change.new.compiling:
            old = numbers[id(change.old)]
            lines.insert(0, _when(change.new) + (f"; against {old}:" if old < number - 1 else ""))
        for i, line in enumerate(lines):
            start = f"{'' if i else f'{number}:':>5} "
            print_wrapped(console, start, line, indent=8)
    show_rest(console, len(listed.changes) - most, _SEE_ALL)


def _when(version: Version) -> str:
    site = f"called at {os.path.basename(str(version.site))}" if version.site else ""
    return ", ".join(filter(None, [site, _seconds(version.compile_s)]))


def _lines(change: Change) -> Iterator[str]:
    lines = change.why or [
        f"{name}: {old or 'absent'} -> {new or 'absent'}" for name, old, new in change.differences
    ]
    yield from lines[:_DIFFERENCES] or [_CAUSES[change.cause]]
    if len(lines) > _DIFFERENCES:
        yield f"and {counted(len(lines) - _DIFFERENCES, 'other')}"
