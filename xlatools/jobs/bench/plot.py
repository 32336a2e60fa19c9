"""A benchmark as a picture: lines for a sweep over numbers, and bars otherwise."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from xlatools.jobs.bench.record import Benchmark, TimingResult
from xlatools.jobs.bench.tables import cells, seconds_text
from xlatools.jobs.figures import drawing_to, label_text


def plot(benchmark: Benchmark, path: str) -> None:
    swept = _swept_number(benchmark.results)
    height = 4.5 if swept else min(1.7 + 0.35 * len(benchmark.results), 200)
    with drawing_to(path, 8, height) as axes:
        if swept:
            _lines(axes, benchmark, swept)
        else:
            _bars(axes, benchmark)
        subject = f"{label_text(benchmark.shared_series)}\n" if benchmark.shared_series else ""
        device = benchmark.environment.get("device")
        axes.set_title(f"{subject}Median and 95% interval{f' on {device}' if device else ''}")


def _swept_number(results: Sequence[TimingResult]) -> str | None:
    """The first swept name that takes several values, all of them numbers above 0."""
    for name in results[0].parameters:
        values = {result.parameters[name] for result in results}
        if len(values) > 1 and all(re.fullmatch(r"[1-9][0-9]{0,17}", value) for value in values):
            return name
    return None


def _lines(axes: Any, benchmark: Benchmark, swept: str) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator

    results = sorted(benchmark.results, key=lambda result: int(result.parameters[swept]))
    series: dict[str, list[TimingResult]] = {}
    for result in results:
        others = [f"{key}={value}" for key, value in result.parameters.items() if key != swept]
        label = " ".join(others if benchmark.shared_series else [result.series, *others])
        if result.lost:
            label += " (portable form)"
        series.setdefault(label, []).append(result)
    values = sorted({int(result.parameters[swept]) for result in results})
    span = values[-1] / values[0]
    ticks = values[:1]
    for value in values:
        if value / ticks[-1] >= span ** (1 / 20):
            ticks.append(value)
    # The series stand side by side at each value, so that their intervals do not hide each other.
    closest = min(b / a for a, b in pairwise(ticks))
    shift = min(span**0.014, closest ** (0.5 / len(series)))
    lines = [
        axes.errorbar(
            [
                int(result.parameters[swept]) * shift ** (i - (len(series) - 1) / 2)
                for result in line
            ],
            [result.samples.median for result in line],
            yerr=_error_bars(line),
            marker="osD^v"[i // 10 % 5],
            markersize=4,
            capsize=2,
        )
        for i, line in enumerate(series.values())
    ]
    if any(series):
        axes.figure.legend(lines, map(label_text, series), loc="outside right center")
    axes.set(xscale="log", yscale="log", xlabel=swept, ylabel="time of a run")
    crowded = closest < span ** (len(str(values[-1])) / 40)
    axes.set_xticks(ticks, map(str, ticks), rotation=90 if crowded else 0)
    axes.set_xticks([], minor=True)
    low, high = axes.get_ylim()
    marks = (1, 2, 5) if high < 1000 * low else (1,)
    axes.yaxis.set_major_locator(MaxNLocator(6) if high < 8 * low else LogLocator(subs=marks))
    axes.yaxis.set_major_formatter(_tick)
    axes.set_yticks([], minor=True)
    axes.grid(alpha=0.3)


def _bars(axes: Any, benchmark: Benchmark) -> None:
    """The medians are written in the right margin, clear of the intervals."""
    results = [result for result, _ in benchmark.ranking]
    places = range(len(results))
    medians = [result.samples.median for result in results]
    axes.barh(places, medians, xerr=_error_bars(results), capsize=3, color="lightsteelblue")
    names = (
        cells(replace(result, name=benchmark.short_name(result)))["name"] for result in results
    )
    axes.set_yticks(places, map(label_text, names))
    axes.invert_yaxis()
    margin = axes.secondary_yaxis("right")
    margin.set_ticks(places, map(seconds_text, medians))
    margin.tick_params(length=0)
    axes.set_xlabel("time of a run")
    axes.locator_params(
        axis="x", nbins=3 if max(len(result.name) for result in results) > 30 else 5
    )
    axes.xaxis.set_major_formatter(_tick)


def _error_bars(results: Sequence[TimingResult]) -> list[list[float]]:
    """How far each interval reaches below its median, and above."""
    every = [result.samples for result in results]
    return [[abs(s.interval[end] - s.median) if s.interval else 0 for s in every] for end in (0, 1)]


def _tick(seconds: float, place: int) -> str:
    return seconds_text(seconds) if seconds > 0 else "0"
