"""`hlo stats`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from xlatools.analysis.cost.stats import GROUPINGS, MEASURES, Stats
from xlatools.diagnostics import Note, require_at_least
from xlatools.ir.places import parameter_path, result_paths
from xlatools.jobs.gates import judged
from xlatools.jobs.inspect import caveats, read_graph, stats_of, with_dumped_input
from xlatools.text import bytes_text, count_text, shortened

from .._cli.output import Report, show_rest, table
from .._options import option, output_option
from .._options.engine import Timeout
from .._options.gates import Gates, Target
from .._options.inputs import ModuleFile, Pick
from .._views.collectives import show_collectives
from .._views.tables import (
    distinct,
    grouping_of,
    lost_text,
    require_choice,
    show_advice,
    show_buffers,
    show_section,
)

if TYPE_CHECKING:
    from rich.console import Console

_ROWS = 10
_LAYERS = 40
_BESIDE_COLLECTIVES = 2
"""The parameters and results to list, so that the collectives start on the first screen."""

MAIN_OPTIONS = (
    "--by --depth --sort --top --plot --max-flops --max-memory --forbid --target --module"
)


def command(
    file: ModuleFile,
    pick: Pick,
    by: Annotated[
        str | None,
        option("--by", "WHAT", "Rank by opcode (default), instruction, source or scope."),
    ] = None,
    depth: Annotated[
        int | None, option("--depth", "N", "Total by layer, N scopes deep, each pass apart.")
    ] = None,
    sort: Annotated[
        str,
        option("--sort", "WHAT", "Order by flops, bytes, count, or peak: bytes alive at the peak."),
    ] = "flops",
    plot: Annotated[
        str | None, output_option("--plot", "FILE", "Draw memory over the schedule: .svg or .png.")
    ] = None,
    top: Annotated[
        int | None,
        option("--top", "N", "Rows in each list. Default: 10, 40 layers, or all in JSON."),
    ] = None,
    *,
    gates: Gates,
    target: Target = None,
    timeout: Timeout = None,
) -> Report:
    """Count a module's instructions, FLOPs, bytes and memory.

    Example: xlatools hlo stats model.hlo --by scope --depth 2 --sort peak

    FLOPs are counted inside fusions and library calls, and loops count once for each trip. Where
    something cannot be counted, the figures say "at least". Nothing is run. For --max-memory and
    --forbid, a module that is not yet compiled is compiled for --target or the default device.
    """
    grouping = grouping_of(by, depth, GROUPINGS) or "opcode"
    if plot:
        from xlatools.jobs.figures import require_plottable

        require_plottable(plot)
    require_choice(sort, "--sort", MEASURES)
    require_at_least(top, "--top", 1)
    budget = gates.budget()
    stats = with_dumped_input(stats_of(read_graph(file, pick.selection())), file)
    judgement = judged(stats, budget, target, timeout)
    compiled = judgement.compilation
    by_layer = bool(depth or (plot and grouping != "source"))
    notes = [Note("caveat", text) for text in caveats(stats, by_layer)] + [*judgement.notes]
    if plot:
        from xlatools.jobs.memory_plot import plot_memory

        plot_memory(stats, plot, grouping == "source", depth)
        notes.append(Note("saved", f"drew the memory in {plot}"))

    def show(console: Console) -> None:
        _show_totals(console, stats, top or (_BESIDE_COLLECTIVES if stats.collectives else _ROWS))
        if by or depth:
            _show_ranking(console, stats, grouping, sort, depth, top)
        show_collectives(console, stats.collectives, top or _ROWS)
        if not (by or depth):
            _show_ranking(console, stats, grouping, sort, depth, top)
        _show_lists(console, stats, top or _ROWS)
        if compiled:
            needs = f"{bytes_text(compiled.memory.total_bytes)} on each device"
            console.print(f"\nCompiled for {compiled.target}: {needs}{lost_text(compiled.lost)}")

    def data() -> dict[str, Any]:
        summary = {"compiled": compiled.summary_json()} if compiled else {}
        return stats.to_json(grouping, sort, top, depth) | summary

    return Report(data, show, judgement.status, notes, judgement.findings, confirms=budget.is_set)


def _show_totals(console: Console, stats: Stats, most: int) -> None:
    module, cost, signature = stats.module, stats.cost, stats.module.signature
    at_least = "at least " if cost.is_lower_bound else ""
    order = "" if module.is_scheduled else " (unscheduled: in the order of the text)"
    parameters = [f"{parameter_path(x) or x.name}: {x.shape}" for x in module.entry.parameters]
    arrays = zip(result_paths(module), signature.result.arrays(), strict=True)
    results = [f"{path}: {array}" if path else str(array) for path, array in arrays]
    rows = [
        ("parameters", _some(parameters, most) or "none"),
        ("result", _some(results, most) or "()"),
        ("instructions", f"{len(stats.reached):,}"),
        ("opcodes", _some([f"{name} {n:,}" for name, n in stats.opcodes.items()], 5 * most)),
        ("FLOPs", at_least + count_text(cost.flops)),
        ("bytes moved", at_least + bytes_text(cost.bytes_accessed)),
        ("peak memory", bytes_text(stats.peak.bytes) + order),
        ("padding", bytes_text(sum(row.padding_bytes for row in stats.padding))),
    ]
    console.print(module.name, style="bold")
    console.print(table(["", ""], rows))
    for gap in cost.gaps[:most]:
        console.print(f"lower bound: {gap}", style="yellow")
    show_rest(console, len(cost.gaps) - most, " reasons")


def _some(words: list[str], most: int) -> str:
    more = [f"and {len(words) - most:,} more"] if len(words) > most else []
    return ", ".join(words[:most] + more)


def _show_ranking(
    console: Console, stats: Stats, by: str, sort: str, depth: int | None, top: int | None
) -> None:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if part else ""

    cost, ranking = stats.cost, stats.ranking(by, sort, depth)
    most = top or (_LAYERS if depth else _ROWS)
    with_peak = bool(depth) or sort == "peak"
    headers = ["layer" if depth else by, ">count", ">FLOPs", ">", ">moved"]
    headers += [">at peak", ">"] if with_peak else [">"]
    shown = ranking[:most]
    rows = []
    for row, name in zip(shown, distinct([row.name for row in shown], 38), strict=True):
        cells = [name, f"{row.instructions:,}", count_text(row.flops), share(row.flops, cost.flops)]
        cells.append(bytes_text(row.bytes_accessed))
        if with_peak:
            cells += [bytes_text(row.peak_bytes), share(row.peak_bytes, stats.peak.bytes)]
        else:
            cells.append(share(row.bytes_accessed, cost.bytes_accessed))
        rows.append(cells)
    show_section(console, f"By {headers[0]}", headers, rows, len(ranking) - most)
    if by == "scope" and not depth:
        console.print(
            "--depth N gives each layer's totals, forward and backward apart", style="dim"
        )


def _show_lists(console: Console, stats: Stats, most: int) -> None:
    peak = stats.peak
    if peak.buffers:
        title = f"Alive at the peak, during {shortened(peak.instruction.name, 50)}"
        largest = stats.largest_buffers(most)
        show_buffers(console, title, largest, len(peak.buffers) - most)
    show_advice(console, stats.advice)
    if padding := stats.padding:
        wasted = (
            [bytes_text(p.padding_bytes), f"{p.padding_bytes / p.bytes:.0%}", p.buffers, p.shape]
            for p in padding[:most]
        )
        headers = [">wasted", ">", ">buffers", "shape"]
        show_section(console, "Padding", headers, wasted, len(padding) - most)
    if calls := list(stats.custom_calls.items()):
        counts = ([f"{count:,}", target] for target, count in calls[:most])
        show_section(console, "Custom calls", [">count", "target"], counts, len(calls) - most)
