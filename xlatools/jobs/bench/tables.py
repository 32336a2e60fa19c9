"""Results as rows of text, for the terminal and Markdown, and as files."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xlatools.files import write_file
from xlatools.jobs.bench.estimates import Interval, Ratio
from xlatools.jobs.bench.record import Benchmark, TimingResult
from xlatools.text import bytes_text, flops_text

if TYPE_CHECKING:
    from xlatools.jobs.bench.compare import TimingComparison

_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))


class Table(NamedTuple):
    headers: Sequence[str]
    """One that starts with ">" is right-aligned."""
    rows: Sequence[Sequence[str]]

    @staticmethod
    def of(rows: Sequence[Mapping[str, str]], headers: Sequence[str] = ()) -> Table:
        """The named columns of the rows, or all of them, without those that are empty."""
        kept = [header for header in headers or rows[0] if any(row[header] for row in rows)]
        return Table(kept, [[row[header] for header in kept] for row in rows])

    @property
    def width(self) -> int:
        """In characters, with two between the columns."""
        columns = zip(
            [header.lstrip(">").rstrip() for header in self.headers], *self.rows, strict=True
        )
        return sum(max(map(len, column)) + 2 for column in columns) - 2


def seconds_text(seconds: float | None) -> str:
    """Three digits and a unit: `12.3 ms`."""
    if seconds is None:
        return ""
    name, unit = _unit(seconds)
    return f"{_digits(seconds / unit)} {name}"


def interval_text(interval: Interval | None) -> str:
    if interval is None:
        return ""
    name, unit = _unit(interval.low)
    if interval.high / unit >= 10_000:
        return "-".join(map(seconds_text, interval))
    return f"{_digits(interval.low / unit)}-{_digits(interval.high / unit)} {name}"


def ratio_text(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    interval = f" ({'-'.join(map(_digits, ratio.interval))})" if ratio.interval else ""
    return f"{_digits(ratio.value)}x{interval}"


def _unit(seconds: float) -> tuple[str, float]:
    return next((unit for unit in _UNITS if seconds >= 0.9995 * unit[1]), _UNITS[-1])


def _digits(number: float) -> str:
    return f"{number:.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"


def cells(result: TimingResult, ratio: Ratio | None = None) -> dict[str, str]:
    """Each figure of a result, under its header."""
    samples = result.samples
    least = ">=" if result.cost_is_lower_bound else ""
    flops = flops_text(result.flops, samples.median * 1e9) if result.flops else ""
    traffic = result.per_second(result.bytes_accessed)
    bus = result.per_second(result.bus_bytes)
    algorithm = result.per_second(result.message_bytes)
    return {
        "name": f"{result.name} (portable form)" if result.lost else result.name,
        ">median": seconds_text(samples.median),
        ">95% interval": interval_text(samples.interval),
        ">min": seconds_text(min(samples.all)),
        ">runs": f"{len(samples.all):,}",
        "ratio": ratio_text(ratio),
        ">algbw GB/s": "" if algorithm is None else f"{algorithm / 1e9:.4g}",
        ">busbw GB/s": "" if bus is None else f"{bus / 1e9:.4g}",
        ">compile": seconds_text(result.compile_s),
        ">transfer": seconds_text(result.transfer_s),
        ">first run": seconds_text(result.first_run_s),
        ">arithmetic": flops and least + flops,
        ">traffic": f"{least}{bytes_text(int(traffic))}/s" if traffic else "",
        ">peak": "" if result.peak_bytes is None else bytes_text(result.peak_bytes),
    }


def benchmark_table(benchmark: Benchmark, headers: Sequence[str] = ()) -> Table:
    rows = [
        {">#": str(benchmark.ranks.get(result.name, "")), **cells(result, ratio)}
        | {"device": result.device, "jax": result.jax}
        for result, ratio in benchmark.ranking
    ]
    return Table.of(rows, headers)


def where_text(result: TimingResult) -> str:
    """`cpu:0 with jax 0.10.2`."""
    return f"{result.device} with jax {result.jax}" if result.jax else result.device


def comparison_table(comparison: TimingComparison, headers: Sequence[str] = ()) -> Table:
    return Table.of(
        [
            {
                "name": pair.new.name,
                ">old": seconds_text(pair.old.samples.median),
                ">new": seconds_text(pair.new.samples.median),
                "new / old": ratio_text(pair.ratio),
                "verdict": pair.verdict,
                "old ran on": where_text(pair.old),
                "new ran on": where_text(pair.new),
            }
            for pair in comparison.pairs
        ],
        headers,
    )


def format_of(path: str) -> str:
    """`csv` or `markdown` by a file's extension; otherwise `json`."""
    extension = os.path.splitext(path)[1].lower()
    return {".csv": "csv", ".md": "markdown", ".markdown": "markdown"}.get(extension, "json")


def save(path: str, document: Mapping[str, Any], table: Table) -> None:
    match format_of(path):
        case "csv":
            write_file(path, _csv(document["results"]))
        case "markdown":
            write_file(path, _markdown(table))
        case _:
            write_file(path, json.dumps(document, allow_nan=False, indent=1) + "\n")


def _csv(results: Sequence[Mapping[str, Any]]) -> str:
    """The JSON keys that hold one value, and a column for each swept name."""
    rows = [
        {key: value for key, value in result.items() if not isinstance(value, list | dict)}
        | {f"parameter_{key}": value for key, value in result.get("parameters", {}).items()}
        for result in results
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """Text that a spreadsheet will not take for a formula."""
    is_formula = isinstance(value, str) and re.match(r"[=+\-@\t\r](?![0-9.]*\Z)", value)
    return f"'{value}" if is_formula else value


def _markdown(table: Table) -> str:
    rows = [
        [header.lstrip(">") for header in table.headers],
        ["---:" if header.startswith(">") else ":---" for header in table.headers],
        *([_escaped(cell) for cell in row] for row in table.rows),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
