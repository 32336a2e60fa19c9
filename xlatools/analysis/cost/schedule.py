"""Memory over the schedule, as a band for each layer or source line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby
from math import ceil
from typing import NamedTuple

from xlatools.analysis.cost.liveness import Lifetime
from xlatools.analysis.cost.stats import Stats
from xlatools.ir.origins import Origin

OTHER, OUTPUTS = "(other)", "(outputs)"

_MOST_BANDS = 26
_THINNEST = 0.004
"""The thinnest band that can be seen, as a share of the peak."""
_DEEPEST = 6

_Charged = tuple[Lifetime, Origin]


class Band(NamedTuple):
    name: str
    bytes: list[int]
    """Alive at each step."""


class Schedule(NamedTuple):
    by: str
    """"layer" or "source line"."""
    bands: list[Band]
    """Arguments and constants, temporaries in the order of their making, and outputs."""
    passes: list[tuple[str, int, int]]
    """Each run of forward or backward steps, with its first step and the one after its last."""


def schedule_of(stats: Stats, by_source: bool = False, depth: int | None = None) -> Schedule:
    """Without a depth, the least at which no layer holds most of the memory."""
    layers = stats.layers
    steps, lifetimes = stats.liveness.timeline()
    charged = [
        (life, layers.origin(life.calls, life.buffer.computation, life.buffer.instruction))
        for life in lifetimes
    ]
    by_source = by_source or not any(origin.scope.layers for _, origin in charged)
    depth = depth or _telling_depth(charged)

    def name_of(origin: Origin) -> str:
        return str(origin.source or "") if by_source else str(origin.scope.cut(depth))

    directions = (layers.origin(*step).scope.direction for step in steps)
    marked = [(at, direction) for at, direction in enumerate(directions) if direction]
    passes = []
    for direction, group in groupby(marked, key=lambda pair: pair[1]):
        run = list(group)
        passes.append((direction, run[0][0], run[-1][0] + 1))
    bands = _bands(charged, name_of, len(steps), _THINNEST * stats.peak.bytes)
    return Schedule("source line" if by_source else "layer", bands, passes)


def _telling_depth(charged: Sequence[_Charged]) -> int:
    for depth in range(1, _DEEPEST):
        areas: dict[tuple[str, ...], int] = defaultdict(int)
        for life, origin in charged:
            if origin.scope.layers:
                areas[origin.scope.layers[:depth]] += _area(life)
        if len(areas) > 7 or 2 * max(areas.values(), default=0) <= sum(areas.values()):
            return depth
    return _DEEPEST


def _bands(
    charged: Sequence[_Charged], name_of: Callable[[Origin], str], steps: int, thinnest: float
) -> list[Band]:
    fixed: dict[str, list[Lifetime]] = defaultdict(list)
    named: dict[str, list[Lifetime]] = defaultdict(list)
    other = []
    for life, origin in charged:
        if life.buffer.kind != "temporary":
            fixed[f"({life.buffer.kind}s)"].append(life)
        else:
            named[name_of(origin)].append(life)
    for group in (fixed, named):
        for name in [n for n, lives in group.items() if not n or _most(lives) < thinnest]:
            other += group.pop(name)
    names = sorted(named, key=lambda name: max(named[name], key=_area).first)
    each = ceil(len(names) / _MOST_BANDS) or 1
    outputs = fixed.pop(OUTPUTS, [])
    groups = sorted(fixed.items())
    for run in (names[i : i + each] for i in range(0, len(names), each)):
        label = run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}"
        groups.append((label, [life for name in run for life in named[name]]))
    groups += [(OTHER, other), (OUTPUTS, outputs)]
    return [Band(name, _alive(lives, steps)) for name, lives in groups if lives]


def _area(life: Lifetime) -> int:
    return life.buffer.bytes * (life.last - life.first + 1)


def _changes(lives: Iterable[Lifetime]) -> dict[int, int]:
    changes: dict[int, int] = defaultdict(int)
    for life in lives:
        changes[life.first] += life.buffer.bytes
        changes[life.last + 1] -= life.buffer.bytes
    return changes


def _most(lives: Iterable[Lifetime]) -> int:
    return max(accumulate(change for _, change in sorted(_changes(lives).items())))


def _alive(lives: Iterable[Lifetime], steps: int) -> list[int]:
    changes = _changes(lives)
    return list(accumulate(changes.get(step, 0) for step in range(steps)))
