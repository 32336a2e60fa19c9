"""Saving a benchmark, and showing it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from xlatools.diagnostics import InputError
from xlatools.jobs.bench.tables import Table, benchmark_table, cells, save, seconds_text
from xlatools.text import counted, elided, shortened

from .._cli.output import Report, show_rest, table
from .._views.tables import distinct

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.bench.record import (
        Benchmark,
        Hotspot,
        ProfileChange,
        ProfileTotal,
        TimingResult,
    )

    from .._options.timing import Timing

_PLAIN = ["name", ">median", ">95% interval", ">min", ">runs"]
_COLLECTIVE = ["name", ">median", ">95% interval", ">algbw GB/s", ">busbw GB/s"]
_RANKED = [">median", ">95% interval", "ratio"]
_RANKED_COLLECTIVE = [">median", "ratio", ">busbw GB/s"]
_IF_THERE_IS_ROOM = [">arithmetic", ">traffic", ">compile", ">peak", ">min", ">runs"]
_HOTSPOTS, _TOTALS, _CHANGES = 20, 40, 12


def benchmark_report(benchmark: Benchmark, timing: Timing) -> Report:
    warnings = benchmark.warnings()
    report = Report(
        benchmark.to_json,
        lambda console: _show(console, benchmark),
        0,
        benchmark.notes,
        warnings,
        confirms=bool(timing.save),
    )
    try:
        for path in timing.save or ():
            document = benchmark.to_json() | {"warnings": [w.to_json() for w in warnings]}
            save(path, document, benchmark_table(benchmark))
        if timing.plot:
            from xlatools.jobs.bench.plot import plot

            plot(benchmark, timing.plot)
    except InputError as error:  # the timings are still worth showing
        return replace(report, status=error.status, errors=[*warnings, *error.diagnostics])
    return report


def _show(console: Console, benchmark: Benchmark) -> None:
    first, count = benchmark.results[0], len(benchmark.results)
    is_collective = first.bus_factor is not None
    subject = cells(first)["name"] if count == 1 else f"{count} cases"
    place = benchmark.environment.get("device") or _shared(x.device for x in benchmark.results)
    jax = _shared(x.jax for x in benchmark.results)
    if place and (devices := benchmark.environment.get("devices")):
        subject = f"{devices} devices from {place}"
    elif place:
        subject += f" on {place}"
    launches = counted(len(first.samples.launches), "launch", "launches")
    title = f"{subject}, {launches}{f', jax {jax}' if jax else ''}"
    if benchmark.ranks:
        _show_ranking(console, benchmark, title, _RANKED_COLLECTIVE if is_collective else _RANKED)
    else:
        console.print(title, style="bold")
        if count == 1 and not is_collective:
            console.print(table(["", ""], _figures(first)))
        else:
            headers = _COLLECTIVE if is_collective else _PLAIN
            console.print(table(*benchmark_table(benchmark, headers)))
    if is_collective:
        console.print("all results are correct", style="green")
    if benchmark.profile_changes:
        _show_changes(console, benchmark, benchmark.profile_changes)
    else:
        for result in benchmark.results:
            _show_profile(console, result)


def _shared(facts: Iterable[str]) -> str | None:
    found = set(facts)
    return found.pop() if len(found) == 1 else None


def _show_ranking(console: Console, benchmark: Benchmark, title: str, figures: list[str]) -> None:
    """One table. Each swept name is a column, and what all cases share goes in the title."""
    rows = []
    for result, ratio in benchmark.ranking:
        swept = {f"{name} ": x for name, x in result.parameters.items()}  # never a figure's key
        series = replace(result, name=result.series or result.name)
        where = {"device": result.device, "jax": result.jax}
        rows.append(
            {">#": str(benchmark.ranks[result.name])} | swept | where | cells(series, ratio)
        )
    swept_names = [f"{name} " for name in benchmark.results[0].parameters]
    names = [*swept_names, *(key for key in where if len({row[key] for row in rows}) > 1)]
    if swept_names and len({row["name"] for row in rows}) == 1:
        title = f"{rows[0]['name']}: {title}"
    else:
        names.insert(0, "name")
    headers = [">#", *names, *figures]
    for name in swept_names:  # the path of a Python can be long
        values = [row[name] for row in rows]
        room = max(map(len, values)) + console.width - Table.of(rows, headers).width
        short = {value: elided(value, max(room, 24)) for value in values}
        if len(set(short.values())) == len(short):
            rows = [row | {name: short[row[name]]} for row in rows]
    for header in _IF_THERE_IS_ROOM:
        if Table.of(rows, [*headers, header]).width <= console.width:
            headers.append(header)
    shown = Table.of(rows, headers)
    console.print(title, style="bold")
    console.print(table([header.rstrip() for header in shown.headers], shown.rows))
    if len(shown.headers) < len(
        Table.of(rows, [">#", *names, *figures, *_IF_THERE_IS_ROOM]).headers
    ):
        console.print("--json and --save give more figures", style="dim")


def _show_changes(console: Console, benchmark: Benchmark, changes: Sequence[ProfileChange]) -> None:
    """A column for each case that there is room for, under its name or else its rank."""
    results = {i: x for i, x in enumerate(benchmark.results) if x.profile_totals}
    shown, totals = changes[:_CHANGES], next(iter(results.values())).profile_totals or ()
    by_line = totals[0].scope is None
    names = distinct([x.name for x in shown], 30)
    room = console.width - max(map(len, [*names, "source"])) - 10
    for label in (benchmark.short_name, lambda x: f"jax {x.jax}", lambda x: x.device):
        labels = [label(result) for result in results.values()]
        widths = [max(len(label), 7) + 2 for label in labels]
        if len(set(labels)) == len(labels) and sum(widths) <= room and max(widths) <= 26:
            break
    else:
        labels = [f"#{benchmark.ranks[x.name]}" for x in results.values()][: max(room // 9, 2)]
    rows = [
        [
            name,
            *(seconds_text(change.times_s[i] or None) or "-" for i in list(results)[: len(labels)]),
            ("-" if change.change_s < 0 else "+") + seconds_text(abs(change.change_s)),
        ]
        for name, change in zip(names, shown, strict=True)
    ]
    title = f"profiles for one run, by the change from {labels[0]}"
    console.print(f"\n{title}", style="bold")
    headers = ["source" if by_line else "layer", *(f">{x}" for x in labels), ">change"]
    console.print(table(headers, rows))
    if len(changes) > len(shown) or len(results) > len(labels):
        console.print("--json lists all", style="dim")


def _figures(result: TimingResult) -> list[tuple[str, str]]:
    figures = {header.lstrip(">"): text for header, text in cells(result).items()}
    if interval := figures.pop("95% interval"):
        figures["median"] += f" (95% interval {interval})"
    if result.samples.outliers:
        figures["runs"] += f" ({counted(result.samples.outliers, 'outlier')})"
    figures["peak memory"] = figures.pop("peak")
    return [(header, text) for header, text in figures.items() if text and header != "name"]


def _spot_rows(spots: Sequence[Hotspot]) -> list[dict[str, str]]:
    return [
        {
            ">share": f"{spot.share:.1%}",
            ">time": seconds_text(spot.time_s),
            ">calls": f"{spot.calls:,.10g}",
            "compiled": shortened(spot.name, 18),
            "from": shortened(spot.instruction or "", 16),
            "source": os.path.basename(spot.source or ""),
        }
        for spot in spots
    ]


def _total_rows(totals: Sequence[ProfileTotal]) -> list[dict[str, str]]:
    return [
        {
            ">share": f"{total.share:.1%}",
            ">time": seconds_text(total.time_s),
            ">kernels": f"{total.instructions:,}",
            "source" if total.scope is None else "layer": name,
        }
        for total, name in zip(totals, distinct([total.name for total in totals], 52), strict=True)
    ]


def _show_profile(console: Console, result: TimingResult) -> None:
    if not result.profile:
        return
    rows = (
        _total_rows(result.profile_totals) if result.profile_totals else _spot_rows(result.profile)
    )
    most = _TOTALS if result.profile_totals else _HOTSPOTS
    console.print(f"\nprofile of {result.name}, for one run", style="bold")
    console.print(table(*Table.of(rows[:most])))
    show_rest(console, len(rows) - most, "; --json lists all")
