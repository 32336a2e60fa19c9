"""`hlo diff`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any

from xlatools.analysis.diff.changes import Change, Diff, Field
from xlatools.analysis.diff.fingerprints import IGNORABLE
from xlatools.diagnostics import Note, require_at_least
from xlatools.ir.places import Place
from xlatools.jobs.inspect import diff_of, read_pair, stats_of
from xlatools.text import bytes_text, count_text, counted, shortened

from .._cli.output import Report, table
from .._options import argument, option
from .._options.inputs import Pick
from .._views.tables import require_choice, tail

if TYPE_CHECKING:
    from rich.console import Console

_TOTALS: dict[str, tuple[str, Callable[[int], str]]] = {
    "instructions": ("instructions", "{:,}".format),
    "flops": ("FLOPs", count_text),
    "bytes_accessed": ("bytes moved", bytes_text),
    "peak_bytes": ("peak memory", bytes_text),
}


def command(
    before: Annotated[str, argument("A", "A module in any format, or -.")],
    after: Annotated[str, argument("B", "The module to compare it with.")],
    pick: Pick,
    ignore: Annotated[
        list[str] | None, option("--ignore", "WHAT", "layout, shape or backend-config. Repeatable.")
    ] = None,
    top: Annotated[int, option("--top", "N", "Entries to show of each kind. JSON has all.")] = 50,
) -> Report:
    """Compare two modules as graphs, whatever their names.

    Example: xlatools hlo diff before.hlo after.hlo --ignore layout

    Names, order and metadata make no difference, and the users of a changed instruction are not
    listed with it. An added fusion is one entry. `--ignore shape` covers types, sizes and layouts.
    Exits 1 if the modules differ.
    """
    ignored = [word for words in ignore or () for word in words.split(",")]
    for word in ignored:
        require_choice(word, "--ignore", IGNORABLE)
    require_at_least(top, "--top", 1)
    modules = read_pair([before, after], pick.selection())
    diff = diff_of(modules, ignored)
    totals: dict[str, Any] | None = None
    if not diff.is_empty:
        both = [stats_of(module) if module else None for module in modules]
        old, new = (stats.totals() if stats else dict.fromkeys(_TOTALS, 0) for stats in both)
        bound = any(stats.cost.is_lower_bound for stats in both if stats)
        totals = {"before": old, "after": new, "lower_bound": bound}
    elided = max(sum(i.is_elided for i in m.instructions()) if m else 0 for m in modules)
    text = f"the values of {counted(elided, 'elided constant')} could not be compared"

    def show(console: Console) -> None:
        if totals is None:
            said = f"no difference, but {text}" if elided else "no difference"
            console.print(said, style="yellow" if elided else "green")
            return
        for line, style in _lines(diff, top, console.width):
            console.print(line, style=style)
        _show_totals(console, diff, totals)

    return Report(
        lambda: {**diff.to_json(), "totals": totals},
        show,
        int(not diff.is_empty),
        [Note("elided", text)] if elided else (),
        confirms=not elided,
    )


def _lines(diff: Diff, most: int, width: int) -> Iterator[tuple[str, str]]:
    for mark, places, style in (("-", diff.removed, "red"), ("+", diff.added, "green")):
        inside = None
        for place in places[:most]:
            if (here := place.computation + _where(place)) != inside:
                inside = here
                yield f"{'removed from' if mark == '-' else 'added to'} {inside}", "bold"
            yield shortened(f"{mark} {place.text}", width), style
        if len(places) > most:
            yield f"{mark} and {len(places) - most:,} more", "dim"
    for change in diff.changed[:most]:
        yield from _change_lines(change, width)
    if len(diff.changed) > most:
        yield f"~ and {len(diff.changed) - most:,} more", "dim"


def _change_lines(change: Change, width: int) -> Iterator[tuple[str, str]]:
    if change.before is None or change.after is None:
        yield "changed in the header", "bold"
    else:
        yield (
            shortened(f"changed in {change.after.computation}{_where(change.after)}", width),
            "bold",
        )
        yield shortened(f"- {change.before.text}", width), "red"
        yield shortened(f"+ {change.after.text}", width), "green"
    for field in change.fields[:10]:
        yield from ((line, "yellow") for line in _field_lines(field, width))
    if len(change.fields) > 10:
        yield f"~ and {len(change.fields) - 10:,} more fields", "dim"


def _where(place: Place) -> str:
    source = f", from {tail(str(place.source), 30)}" if place.source else ""
    return f"{source} in {tail(str(place.scope), 30)}" if source and place.scope.layers else source


def _field_lines(field: Field, width: int) -> list[str]:
    """Long values go on lines of their own, from just before the place where they part."""
    old, new = ("(none)" if text is None else text for text in (field.before, field.after))
    if len(line := f"~ {field.field}: {old} -> {new}") <= width:
        return [line]
    same = next(
        (i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b),
        min(len(old), len(new)),
    )
    start = same - 20 if same > width // 2 else 0
    old, new = (
        shortened(("..." if start else "") + text[start:], width - 7) for text in (old, new)
    )
    return [f"~ {field.field}:", f"       {old}", f"    -> {new}"]


def _show_totals(console: Console, diff: Diff, totals: dict[str, Any]) -> None:
    counts = (
        f"{len(diff.added):,} added, {len(diff.removed):,} removed, {len(diff.changed):,} changed"
    )
    console.print(f"\n{counts}", style="bold")
    rows = []
    for key, (name, text) in _TOTALS.items():
        old, new = totals["before"][key], totals["after"][key]
        step = f"{'+' if new > old else ''}{text(new - old)}" if new != old else ""
        share = f"{(new - old) / old:+.1%}" if old and new != old else ""
        rows.append([name, text(old), text(new), step, share])
    console.print(table(["", ">before", ">after", ">change", ">"], rows))
    if totals["lower_bound"]:
        console.print("FLOPs and bytes are lower bounds; `hlo stats` says why", style="yellow")
