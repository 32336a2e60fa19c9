"""NumPy's everyday functions that take several operations. Narrow floats are worked on in f32."""

from __future__ import annotations

import math
from string import ascii_letters

from xlatools.diagnostics import InputError
from xlatools.lazy import operands, operators
from xlatools.lazy.functions import (
    diagonal,
    einsum,
    erf,
    exp,
    log,
    log1p,
    maximum,
    minimum,
    rint,
    sqrt,
    where,
)
from xlatools.lazy.rearrange import along, flatten, take_along_axis
from xlatools.lazy.tensor import Axes, Tensor, TensorLike, apply, as_tensor, is_plain, operand, wrap
from xlatools.programs import arithmetic
from xlatools.programs.numeric import accumulating_type
from xlatools.shapes import DType

__all__ = [
    *("argsort", "clip", "cumprod", "cumsum", "dot", "erfc", "log2", "log10", "logaddexp"),
    *("matmul", "norm", "outer", "pow", "round", "sort", "square", "std", "top_k", "trace", "var"),
]


def floated(x: TensorLike) -> Tensor:
    """A float as it is, and an integer as the float that JAX makes of it."""
    return apply(arithmetic.unchanged, [x], operands.inexact)


def widened(x: TensorLike) -> tuple[Tensor, DType]:
    """`x` in the float type to work in, and the type of the result."""
    x = as_tensor(x)
    wide = apply(arithmetic.unchanged, [x], lambda t: accumulating_type(operands.inexact(t)))
    return wide, operands.inexact(x.dtype)


def narrowed(x: Tensor, dtype: DType) -> Tensor:
    """A result in the type of its operand, unless that was never named."""
    return x if is_plain(x) else x.astype(dtype)


def _pair(x: TensorLike, y: TensorLike) -> list[Tensor]:
    return [wrap(node) for node in operands.promoted([operand(x), operand(y)])]


# Each element


def pow(x: TensorLike, y: TensorLike) -> Tensor:
    return wrap(operators.binary("pow", operand(x), operand(y)))


def square(x: TensorLike) -> Tensor:
    x = apply(arithmetic.unchanged, [x], operands.numeric)
    return x * x


def _logarithm(x: TensorLike, base: int) -> Tensor:
    """A power of the base gives a whole number, which the quotient alone may just miss."""
    wide, dtype = widened(x)
    result = log(wide) / math.log(base)
    if not dtype.is_complex:
        result = where(base ** rint(result) == wide, rint(result), result)
    return narrowed(result, dtype)


def log2(x: TensorLike) -> Tensor:
    return _logarithm(x, 2)


def log10(x: TensorLike) -> Tensor:
    return _logarithm(x, 10)


def logaddexp(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = map(floated, _pair(x, y))
    (x, dtype), (y, _) = widened(x), widened(y)
    gap = where(x == y, 0, abs(x - y))  # of two infinities too
    return narrowed(maximum(x, y) + log1p(exp(-gap)), dtype)


def erfc(x: TensorLike) -> Tensor:
    """`1 - erf(x)`. Where that cancels, Laplace's continued fraction gives the digits."""
    x, dtype = widened(x)
    fraction = far = clip(x, 2, 30)
    for n in range(50 if x.dtype is DType.F64 else 14, 0, -1):
        fraction = far + n / 2 / fraction
    tail = exp(-far * far) / (fraction * math.sqrt(math.pi))
    return narrowed(where(x > 2, tail, 1 - erf(x)), dtype)


def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Either bound may be None, or an integer that the type of `x` could never pass."""
    x = as_tensor(x)
    least, most = x.dtype.bounds if x.dtype.is_integer else (-math.inf, math.inf)
    if min is not None and not (isinstance(min, int) and min < least):
        x = maximum(x, min)
    if max is not None and not (isinstance(max, int) and max > most and x.dtype.is_integer):
        x = minimum(x, max)
    return x


def round(x: TensorLike, decimals: int = 0) -> Tensor:
    """To the nearest, and on a tie to the even neighbour."""
    x, decimals = as_tensor(x), operands.integer(decimals, "decimals")
    if decimals == 0 or (decimals > 0 and not x.dtype.is_inexact):
        return rint(x)
    if abs(decimals) > 300:
        raise InputError("lazy.setting", f"decimals cannot be {decimals}", "use -300 to 300")
    if not x.dtype.is_inexact:
        return _rounded_integers(x, 10**-decimals)
    (wide, dtype), scale = widened(x), 10.0 ** abs(decimals)
    result = rint(wide * scale) / scale if decimals > 0 else rint(wide / scale) * scale
    return narrowed(result, dtype)


def _rounded_integers(x: Tensor, unit: int) -> Tensor:
    """To the nearest multiple of an even `unit`, in integers: a float would lose digits."""
    wide = x if is_plain(x) else x.astype(operands.roomy(x.dtype, 64))
    if unit > (DType.U64 if wide.dtype is DType.U64 else DType.S64).bounds[1]:
        return narrowed(wide * 0, x.dtype)
    units = wide // unit
    return narrowed((units + (wide % unit + units % 2 > unit // 2)) * unit, x.dtype)


# Products


def matmul(x: TensorLike, y: TensorLike) -> Tensor:
    return apply(arithmetic.matmul, [x, y])


def dot(x: TensorLike, y: TensorLike) -> Tensor:
    """The last dimension of `x` against the second to last of `y`. Batches do not pair."""
    x, y = _pair(x, y)
    if not (x.ndim and y.ndim):
        return x * y
    if y.ndim <= 2 or x.shape[-1] != y.shape[-2]:  # matmul refuses sizes that differ
        return x @ y
    batch = ascii_letters[2 : y.ndim]
    return einsum(f"...a,{batch}ab->...{batch}b", x, y)


def outer(x: TensorLike, y: TensorLike) -> Tensor:
    x, y = _pair(x, y)
    return flatten(x)[:, None] * flatten(y)


def diagonal_between(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """NumPy's `diagonal`, which takes the first two dimensions and not the last."""
    x = as_tensor(x)
    pair = operands.axes_of((axis1, axis2), operand(x).shape)
    others = [axis for axis in range(x.ndim) if axis not in pair]
    return diagonal(x.transpose([*others, *pair]), offset)


def trace(x: TensorLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal_between(x, offset, axis1, axis2).sum(-1)


# Along a dimension


def cumsum(x: TensorLike, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    return apply(arithmetic.cumulative, [x], operands.roomy, axis=axis, opcode="add")


def cumprod(x: TensorLike, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    return apply(arithmetic.cumulative, [x], operands.roomy, axis=axis, opcode="multiply")


def sort(x: TensorLike, axis: int | None = -1) -> Tensor:
    """Ascending and stable, with NaN last."""
    x, axis = along(x, axis)
    return apply(arithmetic.sort, [x], axis=axis, positions=False)


def argsort(x: TensorLike, axis: int | None = -1) -> Tensor:
    x, axis = along(x, axis)
    return apply(arithmetic.sort, [x], axis=axis, positions=True)


def top_k(x: TensorLike, k: int) -> tuple[Tensor, Tensor]:
    """The k largest along the last dimension, and their positions. Of equals, the first wins."""
    x, _ = along(x, -1)
    if not 0 <= operands.integer(k, "k") <= x.shape[-1]:
        raise InputError("lazy.setting", f"k cannot be {k}", f"use 0 to {x.shape[-1]}")
    positions = apply(arithmetic.top_positions, [x], k=k)
    return take_along_axis(x, positions), positions


def norm(
    x: TensorLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """Any norm of vectors, or the Frobenius norm."""
    wide, dtype = widened(x)
    size, rank = abs(wide), len(operands.axes_of(axis, operand(wide).shape))
    if ord is None or (ord, rank) in ((2, 1), ("fro", 2)):
        result = sqrt(square(size).sum(axis, keepdims))
    elif rank != 1 or not isinstance(ord, int | float):
        raise InputError("lazy.setting", "ord is a number, and only for vectors", "give one axis")
    elif math.isinf(ord):
        result = (size.max if ord > 0 else size.min)(axis, keepdims)
    else:
        terms = size**ord if ord else where(size, 1.0, 0.0)
        result = terms.sum(axis, keepdims) ** (1 / (ord or 1))
    return narrowed(result, dtype.real)


def _variance(x: Tensor, axis: Axes, ddof: int, keepdims: bool) -> Tensor:
    count = math.prod(x.shape[a] for a in operands.axes_of(axis, operand(x).shape))
    squares = square(abs(x - x.mean(axis, keepdims=True)))
    return squares.sum(axis, keepdims) / max(count - operands.integer(ddof, "ddof"), 0)


def var(x: TensorLike, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    wide, dtype = widened(x)
    return narrowed(_variance(wide, axis, ddof, keepdims), dtype.real)


def std(x: TensorLike, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    wide, dtype = widened(x)
    return narrowed(sqrt(_variance(wide, axis, ddof, keepdims)), dtype.real)
