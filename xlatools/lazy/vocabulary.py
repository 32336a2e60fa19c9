"""The names that an expression may use."""

import math
from collections.abc import Callable
from functools import partial

from xlatools.lazy import composite, creation, functions, nn, operators, rearrange
from xlatools.lazy.operands import as_type, element_type, facts_of
from xlatools.lazy.tensor import Tensor, as_tensor, is_plain, operand, wrap
from xlatools.runtime.devices import REFERENCE
from xlatools.shapes import DType
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.promotion import doubled


def cast(dtype: DType, x: object) -> Tensor:
    """Plain numbers never pass through s32 or f32, so that `f64(0.1)` keeps its digits."""
    given = operand(x)
    own = given.shape.dtype
    if dtype is DType.PRED or (own.is_inexact and not dtype.is_inexact):
        given = as_type(
            given, doubled(own) if facts_of(given).origin != "typed" else own, REFERENCE
        )
    return wrap(as_type(given, dtype, REFERENCE))


def _array(x: object, dtype: object = None) -> Tensor:
    return as_tensor(x) if dtype is None else cast(element_type(dtype), x)


def _like(value: int, x: object, dtype: DType | None = None) -> Tensor:
    x = as_tensor(x)
    if dtype is None and is_plain(x):
        number = {"pred": bool, "float": float, "complex": complex}.get(x.dtype.kind, int)
        return creation.full(x.shape, number(value))
    return creation.full(x.shape, value, dtype or x.dtype)


def _operator(name: str) -> Callable[..., Tensor]:
    return lambda x, y: wrap(operators.binary(name, operand(x), operand(y)))


def _logical(name: str) -> Callable[..., Tensor]:
    return lambda x, y: _operator(name)(cast(DType.PRED, x), cast(DType.PRED, y))


_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "mod": "mod",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
TYPES = {
    **{name: dtype for dtype in ARRAY_TYPES for name in (str(dtype), dtype.numpy_name)},
    **{f"i{x.bits}": x for x in (DType.S8, DType.S16, DType.S32, DType.S64)},
    "bool_": DType.PRED,
    "int": DType.S64,
    "float": DType.F64,
    "complex": DType.C128,
}
CONSTANTS: dict[str, object] = {
    **TYPES,
    "pi": math.pi,
    "inf": math.inf,
    "nan": math.nan,
    "true": True,
    "false": False,
    "newaxis": None,
}
PREFIXED_CONSTANTS = {"e": math.e}
"""Only as in `np.e`: alone, it is more likely a value that the user forgot to give."""
ATTRIBUTES = ("T", "mT", "shape", "size", "ndim", "dtype", "real", "imag")
TENSOR_METHODS: dict[str, Callable[..., Tensor]] = {
    name: getattr(Tensor, name)
    for name in (
        *("sum", "prod", "mean", "max", "min", "all", "any", "argmax", "argmin"),
        *("reshape", "transpose"),
    )
}
METHODS = (
    *TENSOR_METHODS,
    *("astype", "argsort", "clip", "conj", "cumprod", "cumsum", "diagonal", "dot", "flatten"),
    *("ravel", "repeat", "round", "sort", "squeeze", "std", "swapaxes", "take", "trace", "var"),
)
MAKERS: dict[str, Callable[..., Tensor]] = {
    **{name: partial(cast, dtype) for name, dtype in TYPES.items()},
    **{name: getattr(creation, name) for name in creation.__all__},
    "array": _array,
    "asarray": _array,
    "zeros_like": partial(_like, 0),
    "ones_like": partial(_like, 1),
}
"""The functions that make a tensor of plain numbers."""
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(module, name)
        for module in (functions, composite, nn, rearrange)
        for name in module.__all__
    },
    **TENSOR_METHODS,
    **MAKERS,
    "astype": lambda x, dtype: cast(element_type(dtype), x),
    **{name: _operator(operator) for name, operator in _OPERATORS.items()},
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor")},
    "logical_not": lambda x: ~cast(DType.PRED, x),
    "allclose": lambda x, y, rtol=1e-5, atol=1e-8: functions.isclose(x, y, rtol, atol).all(),
    "reciprocal": lambda x: 1 / as_tensor(x),
    "negative": lambda x: -as_tensor(x),
    "abs": lambda x: abs(as_tensor(x)),
}
_OTHER_NAMES = {
    "absolute": "abs",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "around": "round",
    "concat": "concatenate",
    "conjugate": "conj",
    "linalg.norm": "norm",
    "power": "pow",
    "ravel": "flatten",
}
FUNCTIONS |= {other: FUNCTIONS[name] for other, name in _OTHER_NAMES.items()}
FUNCTIONS |= {f"lax.{name}": FUNCTIONS[name] for name in ("erf", "erfc", "rsqrt", "top_k")}
FUNCTIONS["lax.stop_gradient"] = lambda x: as_tensor(x)
AS_IN_NUMPY: dict[str, Callable[..., Tensor]] = {"diagonal": composite.diagonal_between}
"""What a name means as a method or after a prefix, where that differs."""
ACCUMULATING = ("sum", "prod", "mean", "cumsum", "cumprod", "std", "var", "trace")
"""The functions that take NumPy's `dtype=`."""


def listing() -> dict[str, list[str]]:
    """Every name that an expression may use, by kind."""
    of_nn = [*nn.__all__, "sigmoid"]
    return {
        "functions": sorted(FUNCTIONS.keys() - {*of_nn, *TYPES}),
        "jax.nn": sorted(of_nn),
        "methods": sorted(METHODS),
        "attributes": list(ATTRIBUTES),
        "constants": [
            *(x for x in CONSTANTS if x not in TYPES),
            *(f"np.{x}" for x in PREFIXED_CONSTANTS),
        ],
        "types": [*map(str, ARRAY_TYPES), "and NumPy's names for them"],
    }
