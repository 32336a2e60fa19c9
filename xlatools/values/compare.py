"""Comparing results, by XLA's rule.

An element fails only if it is beyond both the absolute and the relative tolerance. NaN matches
only NaN, infinities must be identical, and complex numbers are compared part by part.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, Literal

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
from xlatools.values.deferred import Array, np
from xlatools.values.jsonable import value_json

Status = Literal["match", "rounding", "not comparable", "mismatch", "shape mismatch"]

_WORST = 5
_CHUNK = 1 << 20
_DEFAULTS = {  # rtol, and atol as a share of the typical magnitude
    DType.F64: (1e-11, 1e-12),
    DType.F32: (1e-4, 1e-5),
    DType.F16: (4e-3, 2e-3),
    DType.BF16: (2e-2, 1e-2),
}


@dataclass(frozen=True)
class Difference:
    """One element that does not match."""

    index: tuple[int, ...]
    got: Array
    expected: Array

    def to_json(self) -> dict[str, Any]:
        values = {"got": value_json(self.got), "expected": value_json(self.expected)}
        return {"index": list(self.index), **values}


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

    @property
    def ok(self) -> bool:
        return self.status not in ("mismatch", "shape mismatch")

    def to_json(self) -> dict[str, Any]:
        figures = "max_abs_error max_rel_error max_ulp_error atol rtol passing_atol passing_rtol"
        return {
            "status": self.status,
            "shape": self.shape and str(self.shape),
            "expected_shape": self.expected_shape and str(self.expected_shape),
            "mismatches": self.mismatches,
            "worst": [difference.to_json() for difference in self.worst],
            **{name: value_json(float(getattr(self, name))) for name in figures.split()},
        }


@dataclass(frozen=True)
class Comparison:
    """How two results compare, array by array. It is true if they agree."""

    outputs: tuple[OutputComparison, ...]

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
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
    ours, theirs = _arrays(got), _arrays(expected)
    outputs = []
    for i in range(max(len(ours), len(theirs))):
        shape, wanted = (shape_of(side[i]) if i < len(side) else None for side in (ours, theirs))
        if shape != wanted:
            outputs.append(OutputComparison("shape mismatch", shape, wanted))
        elif i in skip:
            outputs.append(OutputComparison("not comparable", shape, wanted))
        elif atol is None and rtol is None:
            outputs.append(compare_array(ours[i], theirs[i], *default_tolerances(theirs[i])))
        else:
            outputs.append(compare_array(ours[i], theirs[i], atol or 0.0, rtol or 0.0))
    return Comparison(tuple(outputs))


def require_tolerances(atol: float | None, rtol: float | None) -> None:
    for name, tolerance in (("atol", atol), ("rtol", rtol)):
        if tolerance is not None and not (isfinite(tolerance) and tolerance >= 0):
            raise InputError("usage", f"{name} cannot be {tolerance}", "use a number from 0 up")


def _arrays(result: Array | Sequence[Array]) -> list[Array]:
    if isinstance(result, list | tuple):
        return [array for element in result for array in _arrays(element)]
    return [np.asarray(result)]


def default_tolerances(expected: Array) -> tuple[float, float]:
    """`atol` and `rtol`. The absolute one follows the data's scale, so small values count too."""
    dtype = dtype_of(expected).real
    if not dtype.is_float:
        return 0.0, 0.0
    info = float_info(dtype)
    rtol, share = _DEFAULTS.get(dtype, (float(info.eps), 0.0))
    sample = expected.reshape(-1)[:: 1 + 2 * (expected.size // _CHUNK)]
    with np.errstate(all="ignore"):
        magnitudes = np.abs(in_double(sample))
        magnitudes = np.sort(magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)])
    typical = float(magnitudes[(magnitudes.size - 1) // 2]) if magnitudes.size else 0.0
    # Devices flush subnormal numbers to zero, but not in the types that they compute in f32.
    flushed = dtype in (DType.F64, DType.F32, DType.BF16)
    floor = info.smallest_normal if flushed else info.smallest_subnormal
    return max(share * typical, float(floor)), rtol


def compare_array(got: Array, expected: Array, atol: float, rtol: float) -> OutputComparison:
    """Compare two arrays of one shape, a chunk at a time to bound the memory."""
    shape = shape_of(got)
    ours, theirs = got.reshape(-1), expected.reshape(-1)
    largest = np.zeros(5)
    count, candidates = 0, []
    for start in range(0, ours.size, _CHUNK):
        a, b = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            differing = np.flatnonzero(widened(a) != widened(b))
            absolute, relative, ulps = element_errors(a[differing], b[differing])
        failing = (absolute > atol) & (relative > rtol)
        figures = (absolute, relative, ulps, absolute[relative > rtol], relative[absolute > atol])
        largest = np.maximum(largest, [figure.max(initial=0) for figure in figures])
        at = np.flatnonzero(failing.any(axis=0))
        count += at.size
        rank = [np.where(failing, error, 0).max(axis=0)[at] for error in (absolute, relative)]
        for k in np.lexsort((-rank[0], -rank[1]))[:_WORST]:
            candidates.append((-rank[1][k], -rank[0][k], start + int(differing[at[k]])))
    worst = tuple(
        Difference(
            tuple(map(int, np.unravel_index(i, got.shape))),
            np.array(ours[i : i + 1]).reshape(()),
            np.array(theirs[i : i + 1]).reshape(()),
        )
        for *_, i in sorted(candidates)[:_WORST]
    )
    max_abs, max_rel, max_ulp, passing_atol, passing_rtol = largest.tolist()
    return OutputComparison(
        "mismatch" if count else "match",
        *(shape, shape, count, worst, max_abs, max_rel, max_ulp),
        *(atol, rtol, passing_atol, passing_rtol),
    )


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
