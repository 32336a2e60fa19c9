"""Memory over the schedule as a picture: stacked bands, each named where it is thickest."""

from itertools import cycle
from typing import Any

from xlatools.analysis.cost.schedule import OTHER, OUTPUTS, Schedule, schedule_of
from xlatools.analysis.cost.stats import Stats
from xlatools.ir.scopes import FORWARD
from xlatools.jobs.figures import drawing_to, label_text
from xlatools.text import bytes_text, elided
from xlatools.values.deferred import Array, np

_COLUMNS = 1500
"""A longer schedule is drawn by the fullest step of each stretch."""
_LABEL_HEIGHT = 0.028
"""A band thinner than this share of the peak is named in the legend only."""
_LETTER_WIDTH = 0.007
"""A letter's width, as a share of the schedule."""
_GREYS = {
    "(arguments)": "#c8c8c8",
    "(constants)": "#a0a0a0",
    OUTPUTS: "#e6e6e6",
    OTHER: "#808080",
}


def plot_memory(stats: Stats, path: str, by_source: bool = False, depth: int | None = None) -> None:
    schedule = schedule_of(stats, by_source, depth)
    order = "schedule" if stats.module.is_scheduled else "text (the module is not scheduled)"
    with drawing_to(path, 11, 6.5) as axes:
        name, peak = label_text(stats.module.name), bytes_text(stats.peak.bytes)
        axes.set_title(f"{name}: memory by {schedule.by}, {peak} at the peak", loc="left")
        axes.set_xlabel(f"instructions, in the order of the {order}")
        if schedule.bands:
            _draw(axes, schedule, stats.peak.bytes)


def _draw(axes: Any, schedule: Schedule, peak: int) -> None:
    from matplotlib import colormaps
    from matplotlib.ticker import MaxNLocator

    alive = np.array([band.bytes for band in schedule.bands], float)
    totals, steps = alive.sum(axis=0), alive.shape[1]
    stretches = np.array_split(np.arange(steps), min(steps, _COLUMNS))
    edges = np.array([*(stretch[0] for stretch in stretches), steps])
    fullest = [stretch[totals[stretch].argmax()] for stretch in stretches]
    power = max(peak.bit_length() - 1, 0) // 10
    unit = 1024 ** min(power, 6)
    heights = alive[:, [*fullest, fullest[-1]]] / unit

    names = [label_text(elided(band.name, 44)) for band in schedule.bands]
    pale = [*colormaps["Set3"](range(8)), *colormaps["tab20"](range(1, 14, 2))]
    palette = cycle(pale)
    colours = [_GREYS.get(band.name) or next(palette) for band in schedule.bands]
    areas = axes.stackplot(
        edges, heights, colors=colours, step="post", edgecolor="#404040", linewidth=0.1
    )
    at, top = int(totals.argmax()), peak / unit
    _name_bands(axes, names, edges, heights, top)
    axes.plot(at + 0.5, 1.015 * top, "kv", markersize=5)
    labels = [
        f"{name}: {bytes_text(band.bytes[at])}"
        for name, band in zip(names, schedule.bands, strict=True)
    ]
    axes.figure.legend(
        areas[::-1], labels[::-1], loc="outside right center", title="at the peak (▼)", fontsize=9
    )
    _mark_passes(axes, schedule, top)
    axes.set(xlim=(0, steps), ylim=(0, 1.1 * top))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylabel(bytes_text(unit).lstrip("1.0"))


def _name_bands(axes: Any, names: list[str], edges: Array, heights: Array, top: float) -> None:
    """Each name goes in the middle of the longest level stretch that has room for it."""
    tops = heights.cumsum(axis=0)
    room = _LABEL_HEIGHT * top
    for name, height, upper in zip(names, heights, tops, strict=True):
        best = (0.0, 0.0, 0.0)
        middles = (upper - height / 2)[height > room]
        for level in middles[:: len(middles) // 40 + 1]:
            fits = (upper - height <= level - room / 2) & (upper >= level + room / 2)
            marks = edges[np.flatnonzero(np.diff(np.r_[False, fits[:-1], False]))]
            for start, end in marks.reshape(-1, 2):
                best = max(best, (end - start, (start + end) / 2, level))
        width, x, y = best
        if width > _LETTER_WIDTH * len(name) * edges[-1]:
            axes.text(x, y, name, ha="center", va="center", fontsize=8)


def _mark_passes(axes: Any, schedule: Schedule, top: float) -> None:
    """A strip above the bands shows which pass each step belongs to."""
    for direction in dict.fromkeys(direction for direction, _, _ in schedule.passes):
        runs = [(start, end - start) for each, start, end in schedule.passes if each == direction]
        colour = "#b9d7f2" if direction == FORWARD else "#f6cfa8"
        axes.broken_barh(runs, (1.045 * top, 0.055 * top), color=colour, linewidth=0)
        middle = np.median([at for start, length in runs for at in range(start, start + length)])
        axes.text(middle + 0.5, 1.072 * top, direction, ha="center", va="center", fontsize=9)
