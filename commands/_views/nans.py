"""How a NaN or an infinity is shown: where it comes from, and which outputs it reaches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from xlatools.text import counted, shortened

from .._cli.output import show_rest
from .places import show_place
from .tables import show_array

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.ir.metadata import SourceLine
    from xlatools.jobs.debug.births import Birth
    from xlatools.jobs.debug.nans import NanSearch

KINDS = {"nan": "a NaN", "inf": "an infinity"}
_MOST_OUTPUTS = 5


def show_nans(console: Console, search: NanSearch) -> None:
    from xlatools.harness.wording import output_name

    for output in search.outputs[:_MOST_OUTPUTS]:
        name = output_name(output.number, output.name)
        share = f"{output.elements:,} of {counted(output.shape.size, 'element')}"
        console.print(f"{name}, {output.shape}, has {KINDS[output.kind]} in {share}")
    show_rest(console, len(search.outputs) - _MOST_OUTPUTS)
    if search.is_gate and not search.outputs:
        console.print("all outputs are finite", style="green")
    elif search.is_gate and (origin := search.origin):
        show_birth(console, "the outputs'", origin)
    elif search.first and not search.is_gate:
        first, last = search.first, search.in_output
        if last and last.place is first.place:
            show_birth(console, "the first", last)
        elif last:
            show_birth(console, "the first", first)
            show_birth(console, "the outputs'", last)
        else:
            show_birth(console, "the first", first)
            console.print("it does not reach the outputs")
    elif search.ok:
        console.print("no instruction makes a NaN or an infinity", style="green")
    if search.failure:
        console.print(f"the origin was not found: {search.failure}", style="yellow")


def show_birth(console: Console, which: str, birth: Birth) -> None:
    what = "NaN" if birth.kind == "nan" else "infinity"
    _show_instruction(console, f"{which} {what} comes, {_where(birth)}, from", birth)
    if birth.place.stack:
        console.print("the stack, innermost last:", style="bold")
        show_stack(console, birth.place.stack)
    if later := birth.becomes_nan:
        _show_instruction(console, f"it becomes a NaN, {_where(later)}, at", later)
        if later.place.source != birth.place.source:
            show_stack(console, later.place.stack, 1)


def _where(birth: Birth) -> str:
    return f"on {birth.device}" + (f" ({birth.holder.label})" if birth.holder else "")


def _show_instruction(console: Console, title: str, birth: Birth) -> None:
    from xlatools.values.arrays import shape_of
    from xlatools.values.literals import element_texts

    console.print(title, style="bold red")
    show_place(console, birth.place)
    if direction := birth.place.scope.direction:
        console.print(f"  in the {direction} pass")
    share = f"{birth.count:,} of {counted(birth.result.size, 'element')}"
    console.print(f"  in {share}, the first at {list(birth.index)}")
    for operand in birth.operands:
        if operand.element is None:
            console.print(f"operand {operand.name}: {shape_of(operand.array)}")
            show_array(console, operand.array)
        else:
            console.print(f"operand {operand.name} is {element_texts(operand.element)[0]} there")


def show_stack(console: Console, stack: Sequence[SourceLine], most: int = 12) -> None:
    """The user's own frames with their text, the innermost last, as in a traceback."""
    import linecache
    import os

    own = [frame for frame in stack if not frame.is_installed] or stack[:1]
    for frame in reversed(own[:most]):
        console.print(f"  {frame}" + (f", in {frame.function}" if frame.function else ""))
        is_source = frame.file.endswith(".py") and os.path.isfile(frame.file)
        if is_source and (text := linecache.getline(frame.file, frame.line or 0).strip()):
            console.print(f"    {shortened(text, 200)}", style="cyan")
