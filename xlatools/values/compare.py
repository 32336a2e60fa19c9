"""Comparing results, by XLA's rule.

An element fails only if it is beyond both the absolute and the relative tolerance. NaN matches
only NaN, infinities must be identical, and complex numbers are compared part by part.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import isfinite
from typing import Any, Literal, NamedTuple

from xlatools.diagnostics import InputError
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import (
    dtype_of,
    float_info,
    in_double,
    shape_of,
    total_order,
    widened,
)
from xlatools.values.causes import Cause
from xlatools.values.deferred import Array, np
from xlatools.values.jsonable import value_json

Status = Literal[
    "match", "rounding", "inconclusive", "not comparable", "mismatch", "shape mismatch"
]

_GRAVITY: tuple[Status, ...] = (
    "match",
    "rounding",
    "not comparable",
    "inconclusive",
    "mismatch",
    "shape mismatch",
)

_WORST = 5
_MASK, _GAP = 1000, 100
"""Magnitudes from the first up are outliers if they are the second times all smaller ones."""
_SAMPLE, _CHUNK = 1 << 20, 1 << 15
"""The elements that tell an array's scale, and those whose temporaries stay in the cache."""
_DEFAULTS = {  # rtol, and atol as a share of the typical magnitude
    DType.F64: (1e-11, 1e-12),
    DType.F32: (1e-4, 1e-5),
    DType.F16: (4e-3, 2e-3),
    DType.BF16: (2e-2, 1e-2),
}


class Bounds(NamedTuple):
    """An error passes if it is within either."""

    atol: float
    rtol: float

    def at(self, x: Array) -> Array:
        """The largest error that passes at each element."""
        size = np.abs(in_double(x))
        return np.where(np.isfinite(size), np.maximum(self.atol, self.rtol * size), 0)


EXACT = Bounds(0.0, 0.0)


@dataclass(frozen=True)
class Difference:
    """One element that does not match."""

    index: tuple[int, ...]
    got: Array
    expected: Array
    allowed: float | None = None
    """The error that rounding explains there, if that was asked."""

    def to_json(self) -> dict[str, Any]:
        values = {"got": value_json(self.got), "expected": value_json(self.expected)}
        allowed = {"allowed": self.allowed} if self.allowed else {}
        return {"index": list(self.index), **values, **allowed}


@dataclass(frozen=True)
class OutputComparison:
    """How one array compares. An error is infinite where no tolerance could bridge it."""

    status: Status
    shape: Shape | None
    expected_shape: Shape | None
    mismatches: int = 0
    worst: tuple[Difference, ...] = ()
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0
    max_ulp_error: float = 0.0
    atol: float = 0.0
    rtol: float = 0.0
    passing_atol: float = 0.0
    """The least `atol` that would pass, with `rtol` as it is."""
    passing_rtol: float = 0.0
    """The least `rtol` that would pass, with `atol` as it is."""
    judged: int = 0
    """The elements at which a wrong value would have shown."""
    cause: Cause | None = None
    """Why the others were not judged; or what is known of a mismatch."""
    detail: str = ""
    path: str | None = None
    """The output's pytree path, if the module records one."""

    @property
    def reason(self) -> str | None:
        """The cause in words."""
        return self.cause.value.format(self.detail) if self.cause else None

    @property
    def is_wrong(self) -> bool:
        return self.status in ("mismatch", "shape mismatch")

    @property
    def ok(self) -> bool:
        """True if the output has no difference that is wrong or unexplained."""
        is_unexplained = (
            self.status == "inconclusive" and self.cause and self.cause.is_of_a_difference
        )
        return not self.is_wrong and not is_unexplained

    @property
    def conclusive(self) -> bool:
        return self.status not in ("inconclusive", "not comparable")

    @property
    def passes(self) -> bool:
        return self.ok and self.conclusive

    @property
    def elements(self) -> int:
        return self.shape.size if self.shape else 0

    def unjudged(self, cause: Cause, detail: str = "") -> OutputComparison:
        return replace(self, status="inconclusive", judged=0, cause=cause, detail=detail)

    def as_legal(self, status: Status) -> OutputComparison:
        """With this status, unless most of it is NaN or infinite on both sides."""
        if self.cause or self.judged == self.elements:
            return replace(self, status=status)
        status = status if 2 * self.judged >= self.elements else "inconclusive"
        detail = "in some elements" if self.judged else "throughout"
        return replace(self, status=status, cause=Cause.NOT_FINITE, detail=detail)

    def all_judged(self) -> OutputComparison:
        return replace(self, status="match", judged=self.elements, cause=None)

    def to_json(self) -> dict[str, Any]:
        figures = "max_abs_error max_rel_error max_ulp_error atol rtol passing_atol passing_rtol"
        return {
            "status": self.status,
            "shape": self.shape and str(self.shape),
            "expected_shape": self.expected_shape and str(self.expected_shape),
            "mismatches": self.mismatches,
            "elements": self.elements,
            "judged": self.judged,
            "reason": self.reason,
            **({"path": self.path} if self.path else {}),
            "worst": [difference.to_json() for difference in self.worst],
            **{name: value_json(float(getattr(self, name))) for name in figures.split()},
        }


@dataclass(frozen=True)
class Comparison:
    """How two results compare, array by array. It is true if they agree."""

    outputs: tuple[OutputComparison, ...]

    @property
    def is_wrong(self) -> bool:
        return any(output.is_wrong for output in self.outputs)

    @property
    def ok(self) -> bool:
        """True if something was checked, and no difference is wrong or unexplained.

        A device that is compared with itself checks nothing, but that is for the caller to refuse.
        """
        is_itself = any(output.cause is Cause.ITSELF for output in self.outputs)
        return all(output.ok for output in self.outputs) and (is_itself or not self.is_vacuous)

    @property
    def is_vacuous(self) -> bool:
        """True if the outputs have elements, and none was judged."""
        return bool(self.elements and not self.judged and not self.is_wrong)

    @property
    def conclusive(self) -> bool:
        """True if there is a mismatch, or else every output could be judged."""
        return self.is_wrong or all(output.conclusive for output in self.outputs)

    @property
    def status(self) -> Status:
        """The gravest of its outputs'."""
        statuses = (output.status for output in self.outputs)
        gravest: Status = max(statuses, key=_GRAVITY.index, default="match")
        return "inconclusive" if self.is_vacuous else gravest

    @property
    def judged(self) -> int:
        return sum(output.judged for output in self.outputs)

    @property
    def elements(self) -> int:
        return sum(output.elements for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "status": self.status,
            "conclusive": self.conclusive,
            "elements": self.elements,
            "judged": self.judged,
            "mismatches": sum(output.mismatches for output in self.outputs),
            "outputs": [output.to_json() for output in self.outputs],
        }


def compare(
    got: Array | Sequence[Array],
    expected: Array | Sequence[Array],
    *,
    atol: float | None = None,
    rtol: float | None = None,
    skip: Collection[int] = (),
) -> Comparison:
    """Compare two arrays, or two sequences of arrays such as `run` returns.

    Without `atol` and `rtol`, integers must be equal and floats get defaults that suit their type.
    If one of the two is given, the other is 0. The outputs in `skip` are not comparable.
    """
    require_tolerances(atol, rtol)
    ours, theirs = arrays_in(got), arrays_in(expected)
    outputs = []
    for i in range(max(len(ours), len(theirs))):
        shape, wanted = (shape_of(side[i]) if i < len(side) else None for side in (ours, theirs))
        if shape != wanted:
            outputs.append(OutputComparison("shape mismatch", shape, wanted))
        elif i in skip:
            outputs.append(OutputComparison("not comparable", shape, wanted, cause=Cause.RANDOM))
        elif atol is None and rtol is None:
            outputs.append(compare_array(ours[i], theirs[i], default_bounds(theirs[i])))
        else:
            outputs.append(compare_array(ours[i], theirs[i], Bounds(atol or 0.0, rtol or 0.0)))
    return Comparison(tuple(outputs))


def require_tolerances(atol: float | None, rtol: float | None) -> None:
    for name, tolerance in (("atol", atol), ("rtol", rtol)):
        if tolerance is not None and not (isfinite(tolerance) and tolerance >= 0):
            raise InputError("usage", f"{name} cannot be {tolerance}", "use a number from 0 up")


def arrays_in(result: Array | Sequence[Array]) -> list[Array]:
    if isinstance(result, list | tuple):
        return [array for element in result for array in arrays_in(element)]
    return [np.asarray(result)]


def default_bounds(expected: Array) -> Bounds:
    """The table's. The absolute one follows the data's scale, so small values count too."""
    dtype = dtype_of(expected).real
    if not dtype.is_float:
        return EXACT
    rtol, share = _DEFAULTS.get(dtype, (float(float_info(dtype).eps), 0.0))
    return Bounds(max(share * _typical_magnitude(expected), few_steps(dtype).atol), rtol)


def _typical_magnitude(array: Array) -> float:
    """The median of the distinct magnitudes, apart from masks and other large outliers."""
    sample = array.reshape(-1)[:: 1 + 2 * (array.size // _SAMPLE)]
    with np.errstate(all="ignore"):
        sizes = np.abs(in_double(sample))
        sizes = np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])
        gaps = np.flatnonzero((sizes[1:] >= _MASK) & (sizes[1:] >= _GAP * sizes[:-1]))
    sizes = sizes[: gaps[0] + 1] if gaps.size else sizes
    if not sizes.size:
        return 0.0
    # Magnitudes that span many decades have no gap, and their median would hide the small ones.
    median, low = float(sizes[(sizes.size - 1) // 2]), float(sizes[sizes.size // 100])
    return min(median, max(1.0, _GAP * low))


@cache
def few_steps(dtype: DType) -> Bounds:
    """A few ULP: 4 from f32 up, 2 in 16 bits, and 1 below."""
    dtype = dtype.real
    if not dtype.is_float:
        return EXACT
    info = float_info(dtype)
    # Devices flush subnormal numbers to zero, but not in the types that they compute in f32.
    flushed = dtype in (DType.F64, DType.F32, DType.BF16)
    floor = info.smallest_normal if flushed else info.smallest_subnormal
    return Bounds(float(floor), min(max(dtype.bits // 8, 1), 4) * float(info.eps))


def _differences(got: Array, expected: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
    """The positions and the errors of unequal elements, a chunk at a time to bound the memory."""
    ours, theirs = got.reshape(-1), expected.reshape(-1)
    for start in range(0, ours.size, _CHUNK):
        a, b = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            differing = np.flatnonzero(widened(a) != widened(b))
            errors = element_errors(a[differing], b[differing]) if differing.size else None
        if errors:
            yield start + differing, *errors


def beyond(got: Array, expected: Array, bounds: Bounds) -> Array:
    """A flat mask of the elements that differ by more than the bounds."""
    mask = np.zeros(got.size, bool)
    for at, absolute, relative, _ in _differences(got, expected):
        mask[at] = ((absolute > bounds.atol) & (relative > bounds.rtol)).any(axis=0)
    return mask


def compare_array(
    got: Array,
    expected: Array,
    bounds: Bounds,
    *,
    unjudged: Array | None = None,
    allowed: Array | None = None,
) -> OutputComparison:
    """Compare two arrays of one shape, leaving out the elements that the flat mask `unjudged` marks.

    With `allowed`, the elements that fail are those at which it is a number, whatever the bounds.
    """
    shape, (atol, rtol) = shape_of(got), bounds
    ours, theirs = got.reshape(-1), expected.reshape(-1)
    largest = np.zeros(5)
    count, candidates = 0, []
    blind = _not_finite(ours)
    blind = blind & _not_finite(theirs) if blind.any() else blind
    blind = blind if unjudged is None else blind | unjudged
    for positions, absolute, relative, ulps in _differences(got, expected):
        if unjudged is not None:
            absolute, relative, ulps = (
                np.where(unjudged[positions], 0, x) for x in (absolute, relative, ulps)
            )
        failing = (absolute > atol) & (relative > rtol)
        if allowed is not None:
            failing = (absolute > 0) & ~np.isnan(allowed[positions])
        figures = (absolute, relative, ulps, absolute[relative > rtol], relative[absolute > atol])
        largest = np.maximum(largest, [figure.max(initial=0) for figure in figures])
        at = np.flatnonzero(failing.any(axis=0))
        count += at.size
        blind[positions[at]] = False
        rank = [np.where(failing, error, 0).max(axis=0)[at] for error in (absolute, relative)]
        for k in np.lexsort((-rank[0], -rank[1]))[:_WORST]:
            candidates.append((-rank[1][k], -rank[0][k], int(positions[at[k]])))
    worst = tuple(
        Difference(
            tuple(map(int, np.unravel_index(i, got.shape))),
            np.array(ours[i : i + 1]).reshape(()),
            np.array(theirs[i : i + 1]).reshape(()),
            None if allowed is None else float(allowed[i]),
        )
        for *_, i in sorted(candidates)[:_WORST]
    )
    max_abs, max_rel, max_ulp, passing_atol, passing_rtol = largest.tolist()
    output = OutputComparison(
        "mismatch" if count else "match",
        *(shape, shape, count, worst, max_abs, max_rel, max_ulp),
        *(atol, rtol, passing_atol, passing_rtol, ours.size - int(np.count_nonzero(blind))),
    )
    return output if count else output.as_legal("match")


def _not_finite(flat: Array) -> Array:
    if not dtype_of(flat).is_inexact:
        return np.zeros(flat.size, bool)
    return np.asarray(~np.isfinite(flat))


def distance(a: Array, b: Array) -> Array:
    """The distances of flat arrays: 0 between two NaNs, and infinite between a number and what is not finite."""
    if not dtype_of(a).is_inexact:
        return np.asarray(element_errors(a, b)[0][0])
    found = np.asarray(np.abs(widened(a) - widened(b)))
    if (odd := ~np.isfinite(found)).any():
        found[odd] = np.where(element_errors(a[odd], b[odd])[0].any(axis=0), np.inf, 0)
    return found


def element_errors(got: Array, expected: Array) -> tuple[Array, Array, Array]:
    """The absolute, relative and ULP error of flat arrays, with a row for each complex part."""
    if dtype_of(got).is_complex:
        real, imaginary = (element_errors(part(got), part(expected)) for part in (np.real, np.imag))
        absolute, relative, ulps = (np.concatenate(p) for p in zip(real, imaginary, strict=True))
        return absolute, relative, ulps
    a, b = in_double(got), in_double(expected)
    ulps = _distance(total_order(got), total_order(expected))
    absolute = ulps
    if dtype_of(got).is_float:
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        finite = np.isfinite(a) & np.isfinite(b)
        absolute = np.where(same, 0, np.where(finite, np.abs(a - b), np.inf))
        ulps = np.where(same, 0, np.where(finite, ulps, np.inf))
    relative = np.where((absolute == 0) | np.isinf(absolute), absolute, absolute / np.abs(b))
    return absolute[None], relative[None], ulps[None]


def _distance(a: Array, b: Array) -> Array:
    """How far apart integers are. The subtraction is exact, even in 64 bits."""
    difference: Array = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
    return difference.astype(np.float64)
