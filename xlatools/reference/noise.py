"""How far rounding may move the result of one instruction. Arrays here are in f64 or c128."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from xlatools.ops import Op
from xlatools.ops.products import Product
from xlatools.ops.traits import Rounding
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, dtype_of, float_info, in_double, widened
from xlatools.values.deferred import Array, Value, np

_HALF_STEP = 0.36
"""In units of a type's epsilon times the value, averaged over a power of two."""
_FUNCTION_HALF_STEPS = 3
_NARROW_RUN, _WIDE_RUN = 64, 4096
"""The most terms that a compiler is taken to add one after another, below f32 and from f32 up."""
_F64_MANTISSA, _SHORT_MANTISSA = 52, 40


class _Format(NamedTuple):
    epsilon: float
    mantissa: int
    least: float
    least_normal: float
    largest: float


@cache
def _format(dtype: DType) -> _Format:
    info = float_info(dtype)
    limits = map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    return _Format(float(info.eps), int(info.nmant), *limits)


def moved(exact: Array, reach: Array, generator: np.random.Generator) -> Array:
    """Each finite element moved up or down by half of `reach` to all of it, partly in step."""

    def draw() -> Array:
        values = generator.random(exact.shape, np.float32) - 0.5
        return np.asarray(values + np.copysign(0.5, values))

    noise = draw() + generator.uniform(-0.5, 0.5) * np.sign(exact.real)
    shift = (noise + 1j * draw() if exact.dtype.kind == "c" else noise) * reach
    return np.where(np.isfinite(shift) & (reach != 0), exact + shift, exact)


def half_step(x: Array, dtype: DType) -> Array:
    """About half the distance between the floats around each element; 0 at 0."""
    form, size = _format(dtype), np.abs(x)
    least = np.minimum(size, form.least / 2)
    return np.asarray(np.maximum(size * (form.epsilon * _HALF_STEP), least))


def _fits(x: Array, mantissa: int) -> Array:
    """Nothing wider than f64 tells whether an f64 is exact, so only short numbers count there."""
    dropped = _F64_MANTISSA - min(mantissa, _SHORT_MANTISSA)
    return np.asarray(np.asarray(x).view(np.uint64) & np.uint64((1 << dropped) - 1) == 0)


def rounding_error(exact: Array, dtype: DType) -> Array:
    """0 for an element that the type holds exactly."""
    if exact.dtype.kind == "c":
        return half_step(exact, dtype)
    form = _format(dtype)
    is_exact = _fits(exact, form.mantissa) & (np.abs(exact) >= form.least_normal)
    return np.where(is_exact, 0, half_step(exact, dtype))


def shortening_error(x: Array, mantissa: int) -> Array:
    return np.where(_fits(x, mantissa), 0, np.abs(x) * (_HALF_STEP / 2**mantissa))


def elementwise_error(op: Op, operands: Sequence[Array], exact: Array) -> Array:
    dtype = op.shape.dtype
    if op.rounding in (Rounding.EXACT, Rounding.ONCE):  # an exact one only narrows
        return rounding_error(exact, dtype)
    error = half_step(exact, dtype)
    if op.rounding is Rounding.TWICE or dtype.bits < 32:  # narrow types are computed in f32
        return error
    if op.rounding is Rounding.EXPONENTIAL:
        exponent = np.abs(np.log(np.abs(exact))) / 2
        if dtype.is_complex:  # the phase is a rounded product too
            *base, power = operands
            exponent = np.abs(power * (np.log(base[0]) if base else 0.5))
        return np.asarray(error * (_FUNCTION_HALF_STEPS + exponent))
    if op.rounding is Rounding.CANCELLING and dtype.is_complex:
        square = np.abs(operands[0]) ** 2 if len(operands) == 1 else 0
        error = half_step(np.maximum(np.abs(exact), 1 + square), dtype)
    return error * _FUNCTION_HALF_STEPS


def accumulated_error(op: Op, operands: Sequence[Array], exact: Array) -> tuple[Array, Array]:
    """The error from gathering each element's terms in another order, and where that may overflow."""
    terms = [x for i, x in enumerate(operands) if i != op.steering]

    def with_terms(change: Callable[[Array], Array]) -> Array:
        changed = (x if i == op.steering else change(in_double(x)) for i, x in enumerate(operands))
        return np.abs(in_double(np.asarray(op.evaluate(*changed))))

    dtype, size = op.shape.dtype.real, np.abs(exact)
    count: Array | float
    if isinstance(op, Product):
        count = op.flops(*op.operand_shapes) / max(2 * op.shape.size, 1)
        dtype = dtype if dtype is DType.F64 else DType.F32  # what products accumulate in
    elif op.accumulation == "add":
        count = np.maximum(with_terms(np.ones_like) - 1, 0)
    else:
        count = op.applications(*op.operand_shapes) / max(exact.size, 1)
    form, last = _format(dtype), rounding_error(exact, op.shape.dtype)
    unit = form.epsilon * _HALF_STEP
    if op.accumulation == "multiply":
        large = with_terms(lambda x: np.maximum(np.abs(x), 1))
        small = with_terms(lambda x: np.minimum(np.abs(x), 1))
        is_extreme = (large > form.largest) | ((small < form.least_normal) & (size > 0))
        return np.hypot(size * np.sqrt(count) * unit, last), is_extreme
    total = with_terms(np.abs)
    # Scattered terms come one by one, and those of a product may. Other sums are taken in blocks.
    longest = _NARROW_RUN if dtype.bits < 32 else _WIDE_RUN
    run = (
        count if op.steering is not None or isinstance(op, Product) else np.minimum(count, longest)
    )
    # Partial sums wander in proportion to the terms' sizes, and drift towards the result.
    reach = np.hypot(total * np.sqrt(run / np.maximum(count, 1)), size * np.sqrt(run / 3)) * unit
    if dtype.bits >= 32 and all(map(_has_few_values, terms)):
        reach = np.maximum(reach, size * run * unit / 4)  # equal terms round alike
    if all(map(_is_whole, terms)):
        reach = np.where(total * form.epsilon <= 2, 0, reach)
    return np.hypot(reach, last), total > form.largest


def _has_few_values(x: Array) -> bool:
    """As far as the first three digits go, which are all that a much larger sum sees."""
    picks = np.random.default_rng(0).integers(0, max(x.size, 1), min(x.size * 64, 64))
    fractions, exponents = np.frexp(np.abs(in_double(x.flat[picks])))
    return len(set(np.ldexp(np.round(fractions * 1024), exponents).tolist())) <= 8


def _is_whole(x: Array) -> bool:
    parts = (widened(part) for part in (x.flat[:16], x))  # most arrays fail on the first
    return all((np.round(part) == part).all() for part in parts)


def error_across_devices(terms: Array, exact: Array, dtype: DType) -> Array:
    most = 1 / _format(dtype).epsilon
    if all(_is_whole(x) and (np.abs(x) <= most).all() for x in (terms, exact)):
        return np.zeros(exact.shape)
    size = np.abs(terms) if terms.shape == exact.shape else np.abs(terms).mean()
    return half_step(size + np.abs(exact), dtype)


def overflowed(x: Array, dtype: DType) -> Array:
    """With an infinity for each element that is past the range of a real type."""
    if x.dtype.kind == "c":
        return x
    beyond = np.abs(x) > _format(dtype).largest
    return np.where(beyond, in_double(cast(x, dtype)), x) if beyond.any() else x


def flushed(value: Value, shape: Shape) -> Value:
    """With zero for each subnormal number. Types that are computed in f32 keep theirs."""
    if shape.dtype not in (DType.F64, DType.F32, DType.BF16):
        return value
    wide = widened(value)
    tiny = (np.abs(wide) < _format(shape.dtype).least_normal) & (wide != 0)
    return cast(np.where(tiny, wide * 0, wide), dtype_of(value)) if tiny.any() else value
