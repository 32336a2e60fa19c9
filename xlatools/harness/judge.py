"""Judging whether two results agree."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from xlatools.analysis.flow import Taint
from xlatools.analysis.randomness import unrepeatable_outputs
from xlatools.engines.case import Case
from xlatools.engines.outside import borrowed_outputs
from xlatools.harness.result import Result
from xlatools.ir.places import result_paths
from xlatools.limits import deadline_in
from xlatools.runtime.devices import F64, REFERENCE
from xlatools.values.arrays import are_equal, cast, dtype_of, widened
from xlatools.values.causes import Cause
from xlatools.values.compare import Bounds, Comparison, OutputComparison, beyond, compare, few_steps
from xlatools.values.deferred import Array, np

if TYPE_CHECKING:
    from xlatools.harness.explain import Difference

_SOURCES = {"expected": "the expected values", "recorded": "the recorded result"}


@dataclass(frozen=True)
class Tolerance:
    """How closely two results must agree."""

    atol: float | None = None
    rtol: float | None = None
    excuses_rounding: bool = True
    """True if a difference beyond `atol` and `rtol` passes when rounding explains it."""
    timeout: float | None = None
    """For finding that out."""

    @property
    def is_default(self) -> bool:
        return self.atol is None and self.rtol is None


@dataclass(frozen=True)
class Verdict:
    """How one device's outputs compare with another source."""

    against: str
    comparison: Comparison
    replica: int | None = None
    """Which of the run's devices, if it has several."""

    @property
    def source(self) -> str:
        """What the result was compared with, in words."""
        return _SOURCES.get(self.against, self.against)

    def to_json(self) -> dict[str, Any]:
        replica = {} if self.replica is None else {"replica": self.replica}
        return {"against": self.against, **replica, **self.comparison.to_json()}


def gravest(verdicts: Sequence[Verdict]) -> Verdict:
    """A mismatch if there is one, or else one that is inconclusive."""
    ranks = [(not x.is_wrong, x.ok, x.conclusive) for x in (v.comparison for v in verdicts)]
    return verdicts[ranks.index(min(ranks))]


def judge(
    left: Result,
    right: Result,
    tolerance: Tolerance,
    skip: Collection[int] = (),
    kind: Callable[..., Difference] | None = None,
) -> list[Verdict]:
    """A verdict for each device that both sides have outputs for.

    Unless a tolerance is given, each side must be a legal result of its module. `kind` is for
    two cases, whose difference needs more than that.
    """
    cases = [side.case for side in (left, right) if side.case]
    cases = cases if kind else _distinct(cases)
    skip = set(skip).union(*(unrepeatable_outputs(case.module) for case in cases))
    comparisons = [
        compare(list(got), list(expected), atol=tolerance.atol, rtol=tolerance.rtol, skip=skip)
        for got, expected in zip(left.outputs, right.outputs, strict=False)
    ]
    width = len(comparisons[0].outputs)
    outputs = [output for comparison in comparisons for output in comparison.outputs]
    declared = len(cases[0].module.signature.result.arrays()) if cases else None
    fits = len(left.outputs[0]) == len(right.outputs[0]) == declared
    if fits and tolerance.excuses_rounding and any(output.max_abs_error for output in outputs):
        got, expected = list(chain(*left.outputs)), list(chain(*right.outputs))
        passing = _passing_bounds(cases, outputs, right, tolerance)
        masks = ((i, beyond(got[i], expected[i], bounds)) for i, bounds in passing)
        if asked := {i: mask for i, mask in masks if mask.any()}:
            from xlatools.harness.explain import Difference

            deadline = deadline_in(tolerance.timeout)
            outputs = (kind or Difference)((left, right), outputs, asked, deadline).explained()
    if right.name == "expected":  # who expects a NaN says so on purpose
        outputs = [x.all_judged() if x.cause is Cause.NOT_FINITE else x for x in outputs]
    for cause, blind in _blind_spots(left, right, cases, width):
        for i, x in enumerate(outputs):
            if i % width in blind and x.passes:
                outputs[i] = x.unjudged(cause)
    if cases and any(paths := result_paths(cases[0].module)) and len(paths) == width:
        outputs = [replace(x, path=paths[i % width]) for i, x in enumerate(outputs)]
    each = (Comparison(tuple(outputs[i * width :][:width])) for i in range(len(comparisons)))
    several = len(left.outputs) > 1
    return [Verdict(right.name, x, i if several else None) for i, x in enumerate(each)]


def _distinct(cases: list[Case]) -> list[Case]:
    """One case for each module."""
    first, last = (cases[0].module, cases[-1].module) if cases else (None, None)
    return cases[:1] if first is last or first == last else cases


def _is_one_device(left: Result, right: Result) -> bool:
    if not (left.engine and right.engine and left.case and right.case):
        return False
    if {left.engine.name, right.engine.name} == {REFERENCE, F64}:
        types = {leaf.dtype for x in left.case.module.instructions() for leaf in x.shape.leaves()}
        return not any(dtype.is_inexact and dtype.real.bits < 64 for dtype in types)
    return left.engine.describe().identity == right.engine.describe().identity


def _blind_spots(
    left: Result, right: Result, cases: Sequence[Case], width: int
) -> Iterator[tuple[Cause, Collection[int]]]:
    """The outputs at which the two sides could not have differed."""
    if len(cases) == 1 and _is_one_device(left, right):
        yield Cause.ITSELF, range(width)
    if left.is_interpreted or right.is_interpreted:
        yield Cause.BORROWED, {i for case in cases for i in borrowed_outputs(case)}
    if left.engine and left.case and left.case.stubbed:
        # If other arguments give the same output, it says nothing about the module.
        others = [list(map(_other_argument, each)) for each in left.case.arguments]
        again = left.engine.run(replace(left.case, arguments=others))[0]
        same = (i for i in left.case.stubbed if are_equal(again[i], left.outputs[0][i]))
        yield Cause.STUBBED, set(same)


def _other_argument(x: Array) -> Array:
    """Another argument, mostly in the same domain: floats shrink, and integers change places."""
    return cast(widened(x) * 0.75, dtype_of(x)) if dtype_of(x).is_inexact else np.flip(x).copy()


def _passing_bounds(
    cases: Sequence[Case], outputs: Sequence[OutputComparison], right: Result, tolerance: Tolerance
) -> Iterator[tuple[int, Bounds]]:
    """For each output that differs at all, the errors that need no second look.

    Those are a few steps of a wide type, unless nothing on the way computes.
    """
    width, loose = len(right.outputs[0]), set[int]()
    for case in cases if tolerance.is_default else ():
        loose |= Taint(case.module, lambda op: op.rounds and op.opcode != "convert").outputs
    for i, x in enumerate(outputs):
        if x.max_abs_error and x.shape:
            steps = few_steps(x.shape.dtype)
            if not tolerance.is_default or i % width in right.typed:
                yield i, Bounds(x.atol, x.rtol)
            elif i % width in loose and x.shape.dtype.real.bits >= 32:
                yield i, steps
            else:
                yield i, Bounds(steps.atol if x.shape.dtype.bits > 8 else 0.0, 0.0)
