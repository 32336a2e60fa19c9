"""How the outcome of `capture` is shown."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from xlatools.text import bytes_text, counted, listed

from .._cli.output import show_rest, table
from .nans import KINDS, show_birth, show_stack

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.capture.job import Captured
    from xlatools.jobs.capture.suspects import Suspect

_ROWS = 8


def show_captured(console: Console, done: Captured) -> None:
    if done.nan:
        _show_suspect(console, done.nan)
    elif done.watched is None:
        _show_captures(console, done)
    elif not done.status:
        calls = f"none of {counted(done.watched, 'call')}" if done.watched else "no call"
        style = "yellow" if done.notes else "green"
        console.print(f"{calls} made a NaN or an infinity that was left unmasked", style=style)


def _show_captures(console: Console, done: Captured) -> None:
    captures = done.captures
    if not captures:
        console.print("captured nothing")
        return
    size = bytes_text(sum(saved.size for saved in captures))
    saved_text = f"saved {counted(len(captures), 'capture')} in {done.folder} ({size})"
    console.print(saved_text, style="bold")
    largest = sorted(captures, key=lambda saved: -saved.size)[:_ROWS]
    rows = (
        [x.module, "" if x.call is None else x.call, bytes_text(x.size)]
        for x in captures
        if x in largest
    )
    console.print(table(["module", ">call", ">size"], rows))
    show_rest(console, len(captures) - _ROWS, ", none larger; --json lists all")
    console.print(f"replay: xlatools hlo run {shlex.quote(largest[0].file)}")


def _show_suspect(console: Console, suspect: Suspect) -> None:
    kind = "nan" if any(kind == "nan" for *_, kind in suspect.outputs) else "inf"
    names = listed((name or f"output {i}" for i, name, _ in suspect.outputs), 3)
    headline = f"call {suspect.call} of {suspect.module} gave {KINDS[kind]}"
    console.print(f"{headline} (calls count from 0)", style="bold red")
    console.print(f"  in {names}")
    if birth := suspect.search and suspect.search.in_output:
        show_birth(console, "the", birth)
    else:
        why = suspect.why_not_found
        console.print(f"the instruction was not found: {why}", style="yellow")
    if not birth or not set(birth.place.stack).issuperset(suspect.stack[:1]):
        console.print("the call came from")
        show_stack(console, suspect.stack)
    if suspect.file:
        console.print(f"replay: xlatools hlo run {shlex.quote(suspect.file)} --finite")
