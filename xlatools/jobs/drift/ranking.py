"""Which roundings cost the outputs most, against double precision.

An instruction's own error says little: all bf16 results are off by about as much, and a
cancellation only reveals what an earlier rounding lost. So each candidate is tried: the reference
rounds it alone, keeps all else in f64, and measures what reaches the outputs.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush, heappushpop
from itertools import accumulate, chain, pairwise, product, starmap
from math import inf, sqrt
from typing import Any, NamedTuple, TypeVar

from xlatools.diagnostics import EngineError
from xlatools.engines.reference import evaluated_module
from xlatools.harness.result import Result
from xlatools.ir.places import Place, Places, Site
from xlatools.jobs.drift.experiments import Experiments, Style
from xlatools.jobs.drift.growth import Layer, layers_of
from xlatools.ops.platforms import CPU
from xlatools.values.jsonable import value_json

T = TypeVar("T")

_LISTED = 10
_TRIED_SINGLY = 48
"""So many candidates are each tried by themselves. More are searched by halves."""
_MARGIN = 1.25
"""Candidates that cost less than so many times the last listed one count as its equals."""
_DOMINANT = 0.9
"""The share of a run's error from which one half hides the other."""
_SECONDS = 60


class Share(NamedTuple):
    where: Place | Layer
    error: float
    """The outputs' error, if nothing else is rounded."""

    def to_json(self) -> dict[str, Any]:
        return {**self.where.to_json(), "error": value_json(self.error)}


@dataclass(frozen=True)
class Ranking:
    error: float
    """The error of the device's outputs."""
    explained: float
    """The error of the reference's outputs, when it rounds everything."""
    instructions: Sequence[Share]
    scopes: Sequence[Share]
    is_complete: bool
    """True if the search ended in time."""

    def to_json(self) -> dict[str, Any]:
        return {
            "error": value_json(self.error),
            "explained": value_json(self.explained),
            "complete": self.is_complete,
            "instructions": [share.to_json() for share in self.instructions],
            "scopes": [share.to_json() for share in self.scopes],
        }


def rank(result: Result, timeout: float | None = None) -> Ranking | None:
    """The ranking for a result; None if the time ends before anything is known."""
    assert result.case and result.engine
    styles = starmap(Style, product((CPU, result.platform or CPU), (False, True)))
    deadline = time.monotonic() + (timeout or _SECONDS)
    try:
        tried = Experiments(result.case, list(chain(*result.outputs)), deadline)
        explained = {style: tried.error(None, style) for style in dict.fromkeys(styles)}
    except EngineError:
        return None
    style = min(explained, key=lambda style: _ratio(explained[style], tried.total))

    places = Places(result.case.module, evaluated_module(tried.case))
    by_layer: dict[Layer, list[Site]] = {}
    layers = layers_of(list(map(places.of, tried.inexact)))
    for site, layer in zip(tried.inexact, layers, strict=True):
        by_layer.setdefault(layer, []).append(site)

    def cost(sites: Iterable[Site]) -> float:
        return tried.error(set(sites), style)

    scopes, instructions, is_complete = list[Share](), list[Share](), False
    with suppress(EngineError):
        named = list(by_layer) if any(layer.name for layer in by_layer) else []
        for layer, size in _costliest(
            [(inf, named)], lambda run: cost(chain(*(by_layer[x] for x in run)))
        ):
            scopes.append(Share(layer, size))
        tried_layers = {share.where: share.error for share in scopes}
        runs = [(tried_layers[x], sites) for x, sites in by_layer.items() if x in tried_layers]
        runs.append(
            (inf, [y for x, sites in by_layer.items() if x not in tried_layers for y in sites])
        )
        for site, size in _costliest(runs, cost):
            instructions.append(Share(places.of(site), size))
        is_complete = True
    return Ranking(tried.total, explained[style], _top(instructions), _top(scopes), is_complete)


def _ratio(a: float, b: float) -> float:
    if a == b:
        return 1
    return max(a / b, b / a) if a and b else inf


def _top(shares: Sequence[Share]) -> list[Share]:
    return sorted((x for x in shares if x.error), key=lambda x: -x.error)[:_LISTED]


def _costliest(
    runs: Sequence[tuple[float, Sequence[T]]], cost: Callable[[Sequence[T]], float]
) -> Iterator[tuple[T, float]]:
    """Items with their costs, including all that are costly enough to be listed.

    They come in runs, each with a cost that is known, or infinite. Each descent starts from the
    costliest run that is left, and follows the costlier half. Errors seldom cancel, so a run that
    costs less than all the listed items holds no better one.
    """
    items = [item for _, run in runs for item in run]
    if len(items) <= _TRIED_SINGLY:
        yield from ((item, cost([item])) for item in items)
        return
    ends = pairwise(accumulate((len(run) for _, run in runs), initial=0))
    waiting = [(-size, i, j) for (size, _), (i, j) in zip(runs, ends, strict=True) if i < j]
    waiting.sort()
    listed, measured = [0.0] * _LISTED, cache(lambda start, end: cost(items[start:end]))
    while waiting and -waiting[0][0] > _MARGIN * listed[0]:
        negated, start, end = heappop(waiting)
        while -negated > _MARGIN * listed[0] and end - start > 1:
            middle = (start + end) // 2
            later = measured(middle, end)
            # Errors add in squares. That tells the earlier half's, unless it is lost in the other's.
            is_told = later < _DOMINANT * -negated < inf
            earlier = sqrt(negated**2 - later**2) if is_told else measured(start, middle)
            (negated, start, end), other = sorted(
                [(-earlier, start, middle), (-later, middle, end)]
            )
            heappush(waiting, other)
        if end - start == 1 and -negated > listed[0]:
            heappushpop(listed, measured(start, end))
            yield items[start], measured(start, end)
