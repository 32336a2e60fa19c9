"""Functions of tensors. Each takes numbers, lists and arrays too, and `eval` knows each by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xlatools.diagnostics import InputError
from xlatools.lazy import operands
from xlatools.lazy.operands import Lift, as_type, common_device, inexact, unchanged
from xlatools.lazy.plain import derive
from xlatools.lazy.tensor import Tensor, TensorLike, apply, operand, wrap
from xlatools.programs import arithmetic, matrix
from xlatools.programs.einsum import einsum as build_einsum
from xlatools.programs.einsum_path import PathLike
from xlatools.programs.einsum_plan import plan_einsum
from xlatools.programs.einsum_sizes import Sizes, sizes_text
from xlatools.programs.numeric import accumulating_type
from xlatools.shapes import DType
from xlatools.text import shortened

__all__ = [
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "concatenate"),
    *("conj", "cos", "cosh", "diagonal", "einsum", "erf", "exp", "exp2", "expm1", "floor", "imag"),
    *("isclose", "isfinite", "isinf", "isnan", "log", "log1p", "maximum", "minimum", "real"),
    *("rint", "rsqrt", "set_diagonal", "sigmoid", "sign", "sin", "sinh", "sqrt", "symmetrize"),
    *("tan", "tanh", "tril", "triu", "where"),
]


def _unary(opcode: str, lift: Lift = inexact) -> Callable[[TensorLike], Tensor]:
    return lambda x: apply(arithmetic.unary, [x], lift, opcode=opcode)


def _binary(opcode: str, lift: Lift = unchanged) -> Callable[[TensorLike, TensorLike], Tensor]:
    return lambda x, y: apply(arithmetic.binary, [x, y], lift, opcode=opcode)


exp = _unary("exponential")
expm1 = _unary("exponential-minus-one")
log = _unary("log")
log1p = _unary("log-plus-one")
sqrt = _unary("sqrt")
rsqrt = _unary("rsqrt")
sin = _unary("sine")
cos = _unary("cosine")
tan = _unary("tan")
tanh = _unary("tanh")
sinh, cosh, exp2, cbrt = map(_unary, ("sinh", "cosh", "exp2", "cbrt"))
asin, acos, atan = map(_unary, ("asin", "acos", "atan"))
asinh, acosh, atanh = map(_unary, ("asinh", "acosh", "atanh"))
sigmoid = _unary("logistic")
erf = _unary("erf")
isfinite = _unary("is-finite")
sign = _unary("sign", unchanged)
floor = _unary("floor", unchanged)
ceil = _unary("ceil", unchanged)
rint = _unary("round-nearest-even", unchanged)
real = _unary("real", unchanged)
imag = _unary("imag", unchanged)
conj = _unary("conjugate", unchanged)
maximum = _binary("maximum")
minimum = _binary("minimum")
atan2 = _binary("atan2", inexact)


def isnan(x: TensorLike) -> Tensor:
    return apply(arithmetic.compare, [x, x], direction="NE")


def isinf(x: TensorLike) -> Tensor:
    return ~(isfinite(x) | isnan(x))


def where(condition: TensorLike, x: TensorLike, y: TensorLike) -> Tensor:
    """`x` where the condition is not zero, and `y` elsewhere."""
    given = [operand(value) for value in (condition, x, y)]
    device = common_device(given)
    test = as_type(as_type(given[0], given[0].shape.dtype, device), DType.PRED, device)
    return wrap(derive(arithmetic.select, test, *operands.promoted(given[1:], device=device)))


def isclose(x: TensorLike, y: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Where `abs(x - y) <= atol + rtol * abs(y)`. NaN is close to nothing."""
    pair = operands.promoted(
        [operand(x), operand(y)], lambda t: accumulating_type(t) if t.is_inexact else DType.F64
    )
    bounds = [operand(bound) for bound in (rtol, atol)]
    device, dtype = common_device([*pair, *bounds]), pair[0].shape.dtype.real
    return wrap(derive(arithmetic.is_close, *pair, *(as_type(b, dtype, device) for b in bounds)))


def einsum(
    spec: str, *values: TensorLike, sizes: Sizes | None = None, path: PathLike | None = None
) -> Tensor:
    """What the `einsum` command computes, with its `--sizes` and `--path`."""
    if not isinstance(spec, str):
        message = f"an einsum starts with its subscripts, not {shortened(repr(spec))}"
        raise InputError("lazy.setting", message, "write einsum('ab,bc->ac', x, y)")
    if not values:
        plan_einsum(spec, [])  # refuses, and says how many it needs
    order = None if path is None else str(path)  # settings must be hashable
    return apply(build_einsum, values, spec=spec, sizes=sizes_text(sizes or ""), path=order)


def concatenate(values: Sequence[TensorLike], axis: int = 0) -> Tensor:
    if not isinstance(values, list | tuple) or not values:
        raise InputError("lazy.operand", "concatenate takes a list of arrays", "write [x, y]")
    (joined,) = operands.axes_of(operands.integer(axis, "the axis"), operand(values[0]).shape)
    return apply(arithmetic.concatenate, values, axis=joined)


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal k of each matrix and what lies below it; zeros elsewhere."""
    return apply(matrix.triangle, [x], upper=False, k=operands.integer(k, "k"))


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal k of each matrix and what lies above it; zeros elsewhere."""
    return apply(matrix.triangle, [x], upper=True, k=operands.integer(k, "k"))


def symmetrize(x: TensorLike, upper: bool = False) -> Tensor:
    """The Hermitian matrices that have the lower triangles of `x`, or the upper ones."""
    return apply(matrix.symmetrize, [x], upper=operands.flag(upper, "upper"))


def diagonal(x: TensorLike, k: int = 0) -> Tensor:
    """Diagonal k of the last two dimensions."""
    return apply(matrix.diagonal, [x], k=operands.integer(k, "k"))


def set_diagonal(x: TensorLike, values: TensorLike, k: int = 0) -> Tensor:
    """`x` with diagonal k of its last two dimensions replaced."""
    return apply(matrix.set_diagonal, [x, values], k=operands.integer(k, "k"))
