"""The error between two runs against depth, as a picture."""

from __future__ import annotations

from math import isfinite
from os.path import basename
from typing import Any

from xlatools.jobs.drift.inside import Inside
from xlatools.jobs.drift.job import Compared
from xlatools.jobs.figures import drawing_to, label_text
from xlatools.text import elided
from xlatools.values.arrays import dtype_of

_MOST_BANDS = 40


def plot_errors(compared: Compared, path: str) -> None:
    a, b = (label_text(basename(name)) for name in compared.files)
    with drawing_to(path, 11, 6) as axes:
        axes.set_title(f"{a} against {b}: {compared.verdict.comparison.status}", loc="left")
        axes.set_xlabel("depth: instructions on the longest way from the arguments")
        axes.set_ylabel("relative error of each paired value")
        if compared.inside and compared.inside.errors:
            _draw(axes, compared.inside)


def _draw(axes: Any, inside: Inside) -> None:
    """A logarithmic axis has no room for 0 and infinity, so each gets a row at its edge."""
    errors = {x: e for x, e in inside.errors.items() if dtype_of(x.sample).is_inexact}
    sizes = [e for e in errors.values() if e and isfinite(e)] or [1e-8]
    low, high = min(sizes) / 10, max(sizes) * 10
    rows = (
        ("paired value", "#1f77b4", [(x, e) for x, e in errors.items() if e and isfinite(e)]),
        ("equal", "#a0a0a0", [(x, low) for x, e in errors.items() if not e]),
        ("finite on one side only", "#9467bd", [(x, high) for x, e in errors.items() if e > high]),
    )
    for label, colour, points in rows:
        if points:
            depths, heights = [x.depth for x, _ in points], [e for _, e in points]
            axes.scatter(depths, heights, s=9, color=colour, linewidth=0, label=label, zorder=2)
    if found := inside.divergence:
        node = found.a if found.a in inside.errors else found.b
        where = ", ".join(filter(None, [found.place.instruction.name, str(found.place.scope)]))
        style = {"s": 120, "facecolors": "none", "edgecolors": "#d62728", "linewidth": 1.5}
        label = f"first divergence: {label_text(where)}"
        axes.scatter([node.depth], [min(max(found.error, low), high)], label=label, **style)
    axes.set(yscale="log", ylim=(low / 2, high * 2))
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.yaxis.set_minor_formatter("")
    _mark_scopes(axes, inside)
    axes.figure.legend(loc="outside lower center", ncols=4, frameon=False)


def _mark_scopes(axes: Any, inside: Inside) -> None:
    """Bands for the scopes that follow one another. Of those that overlap, the first is shown."""
    bands, reached = [], -1
    deepest = max(node.depth for node in inside.errors)
    for scope in sorted(inside.scopes, key=lambda scope: scope.depths):
        start, end = scope.depths
        is_named = scope.layer.name or scope.layer.iteration is not None
        if is_named and start >= reached and (end - start + 1) * 2 * _MOST_BANDS > deepest:
            bands.append(scope)
            reached = end
    for n, scope in enumerate(bands[:_MOST_BANDS]):
        start, end = scope.depths
        axes.axvspan(start - 0.5, end + 0.5, color="#f0f0f0" if n % 2 else "#fafafa", zorder=0)
    top = axes.secondary_xaxis("top")
    names = [label_text(elided(str(scope.layer), 28)) for scope in bands[:_MOST_BANDS]]
    middles = [sum(scope.depths) / 2 for scope in bands[:_MOST_BANDS]]
    top.set_xticks(middles, names, rotation=45, ha="left", rotation_mode="anchor", fontsize=8)
