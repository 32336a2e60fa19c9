"""How far a right device's result may lie from the exact one: the parts that several ops share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from xlatools.ops.platforms import Platform
from xlatools.shapes import DType
from xlatools.values.arrays import float_info, in_double, widened
from xlatools.values.deferred import Array, np

ROUNDING = 0.27
"""The standard deviation of one rounding, in epsilons of its value: 0.29 at a power of two, and
less above it."""
_BLOCK, _LANES = 32, 8
"""Compilers add at most a block of terms in turn, or else spread them over vector lanes."""
_LONGEST_RUN = 4096
"""The most terms in turn that noise stands for. Evaluating a sum in turn covers longer runs."""
_WANDER = 1.5
"""Partial sums are a random walk, which strays further than its average in many an element."""


class Error(NamedTuple):
    """Each element's error, apart from its last rounding. A single number stands for all."""

    bound: Any = 0.0
    """A hard limit on the error."""
    spread: Any = 0.0
    """The standard deviation of a further part, which is a sum of many roundings."""
    may_overflow: Any = False
    """Where another order of the terms overflows."""


class Accumulating(Protocol):
    """The facts of an op with `rounds_terms`."""

    @property
    def accumulation(self) -> str | None: ...
    @property
    def accumulator(self) -> DType: ...
    @property
    def steering(self) -> int | None: ...
    def term_count(self, *operands: Any) -> Any: ...
    def evaluate(self, *operands: Any) -> Any: ...


def sum_error(
    op: Accumulating, platform: Platform, operands: Sequence[Array], exact: Array
) -> Error:
    """From each element's own terms."""
    dtype = op.accumulator

    def with_terms(change: Callable[[Array], Array]) -> Array:
        changed = (x if i == op.steering else change(widened(x)) for i, x in enumerate(operands))
        return np.asarray(np.abs(op.evaluate(*changed)))

    terms = [x for i, x in enumerate(operands) if i != op.steering]
    count, size, info = op.term_count(*operands), np.abs(exact), float_info(dtype)
    unit = ROUNDING * platform.epsilon(dtype)
    if op.accumulation == "multiply":
        large = with_terms(lambda x: np.maximum(np.abs(in_double(x)), 1))
        small = with_terms(lambda x: np.minimum(np.abs(in_double(x)), 1))
        is_extreme = (large > float(info.max)) | (small < float(info.smallest_normal)) & (size > 0)
        return Error(0.0, size * (_WANDER * unit * count**0.5), is_extreme)
    total, run = with_terms(np.abs), count
    if op.steering is None:  # scattered terms come one by one
        longest = _LONGEST_RUN if platform.is_strict and dtype.bits >= 32 else _BLOCK
        run = min(count, max(longest, count / _LANES**2))
    # Partial sums wander in proportion to the terms' sizes, and drift towards the result.
    spread = np.maximum(total * (run / np.maximum(count, 1)) ** 0.5, size * (run / 3) ** 0.5)
    spread = spread * (_WANDER * unit)
    if platform.is_strict and dtype.bits >= 32 and all(map(_has_few_values, terms)):
        spread = np.maximum(spread, size * run * unit / 2)  # equal terms round alike
    if all(map(is_whole, terms)):
        spread = np.where(total * platform.epsilon(dtype) <= 2, 0, spread)
    flushed = count * float(info.smallest_normal) * (dtype is not DType.F16)  # each term may be
    bound = np.where(total * platform.epsilon(dtype) < flushed, np.minimum(total, flushed), 0)
    return Error(bound if bound.any() else 0.0, spread, total > float(info.max))


def _has_few_values(x: Array) -> bool:
    """As far as the first three digits go, which are all that a much larger sum sees."""
    picks = np.random.default_rng(0).integers(0, max(x.size, 1), min(x.size * 64, 64))
    fractions, exponents = np.frexp(np.abs(in_double(x.flat[picks])))
    return len(set(np.ldexp(np.round(fractions * 1024), exponents).tolist())) <= 8


def is_whole(x: Array) -> bool:
    parts = (widened(part) for part in (x.flat[:16], x))  # most arrays fail on the first
    return all((np.round(part) == part).all() for part in parts)


def any_floats(generator: np.random.Generator, like: Array) -> Array:
    """For elements that may hold anything. NaN is among the draws, so that no range confines them."""
    return np.asarray(generator.normal(size=like.shape) * generator.choice([1, 1, np.nan]))


def normwise(x: Array, axes: Sequence[int], epsilons: Any) -> Array:
    """A standard deviation in proportion to each element, and to the typical one along the axes.

    A zero is taken to belong to the array's structure, and to stay.
    """
    size = np.abs(in_double(x))
    finite = np.where(np.isfinite(size), size, 0)
    typical = finite.mean(tuple(axes), keepdims=True) if x.size and axes else 0
    return np.asarray((finite + typical) * (size != 0) * epsilons)


def of_algorithm(platform: Platform, dtype: DType, terms: float) -> float:
    """The relative standard deviation that a stable algorithm adds, with sums of so many terms."""
    inner = dtype if dtype.bits >= 32 else DType.F32
    return ROUNDING * (platform.epsilon(dtype) + platform.epsilon(inner) * float(terms**0.5))
