"""`bench compare`."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError
from xlatools.text import counted, listed

from .._cli.output import Report, table
from .._options import argument, option, output_option
from .._options.timing import require_savable

if TYPE_CHECKING:
    from rich.console import Console

_COLUMNS = ("name", ">old", ">new", "new / old", "verdict")

MAIN_OPTIONS = "--max-slowdown --quiet"


def command(
    old: Annotated[str, argument("OLD", "The baseline, from --save.")],
    new: Annotated[str, argument("NEW", "The timings to judge, or -.")],
    max_slowdown: Annotated[
        str, option("--max-slowdown", "PERCENT", "The slowdown to tolerate.")
    ] = "10%",
    save: Annotated[
        list[str] | None,
        output_option("--save", "FILE", "Write the table as .csv or .md. Repeatable."),
    ] = None,
) -> Report:
    """Compare saved timings, and fail on a regression.

    Example: xlatools bench compare old.json new.json --max-slowdown 10%

    Results are paired by name, even if their shapes changed. Exits 1 when a slowdown is both
    past the bound and outside the noise, when a case of the baseline is missing, or when a timing is
    of a module that XLA did not get whole.
    """
    from xlatools.jobs.bench import tables
    from xlatools.jobs.bench.compare import compare, parse_bound
    from xlatools.jobs.bench.saved import read_benchmark

    bound = parse_bound(max_slowdown)
    for path in save or ():
        require_savable(path)
        if tables.format_of(path) == "json":
            message = f"cannot save a comparison as {path}"
            raise InputError("usage", message, "end it in .csv or .md, or use --json")
    comparison = compare(read_benchmark(old), read_benchmark(new), bound)
    rows = tables.comparison_table(comparison)
    for path in save or ():
        tables.save(path, comparison.to_json(), rows)

    unjudged = comparison.errors()
    status = int(comparison.regressions > 0 or bool(unjudged))

    def show(console: Console) -> None:
        console.print(table(*tables.comparison_table(comparison, _COLUMNS)))
        places = defaultdict(list)
        for pair in comparison.pairs:
            places[tables.where_text(pair.old), tables.where_text(pair.new)].append(pair.new.name)
        for (before, after), ran in places.items() if any(map(any, places)) else ():
            where = f"both on {after}" if before == after else f"old on {before}, new on {after}"
            console.print(f"{listed(ran, 2)}: {where}" if len(places) > 1 else where)
        count = comparison.regressions
        found = counted(count, "regression") if count else "no regression"
        found += f" past {bound * 100:g}%"
        found += ", but not every case could be judged" if unjudged else ""
        console.print(found, style="bold red" if status else "green")

    return Report(
        comparison.to_json, show, status, errors=[*unjudged, *comparison.warnings()], confirms=True
    )
