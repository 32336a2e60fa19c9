"""The everyday functions of `jax.nn`, with its defaults, keywords and result types."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec

from xlatools.diagnostics import InputError
from xlatools.lazy import functions as f
from xlatools.lazy import operands
from xlatools.lazy.composite import clip, erfc, floated, logaddexp, narrowed, widened
from xlatools.lazy.rearrange import broadcast_to, moveaxis, split
from xlatools.lazy.tensor import Axes, Tensor, TensorLike, as_tensor
from xlatools.values.deferred import np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = [
    *("celu", "elu", "gelu", "glu", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh"),
    *("leaky_relu", "log_sigmoid", "log_softmax", "logsumexp", "mish", "one_hot", "relu", "relu6"),
    *("selu", "silu", "soft_sign", "softmax", "softplus", "sparse_plus", "sparse_sigmoid"),
    *("squareplus", "standardize", "swish"),
]

P = ParamSpec("P")


def _rounded_once(
    function: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[TensorLike, P], Tensor]:
    """The function on integers as floats, and on narrow floats in f32."""

    @wraps(function)
    def wrapped(x: TensorLike, *settings: P.args, **named: P.kwargs) -> Tensor:
        wide, dtype = widened(x)
        return narrowed(function(wide, *settings, **named), dtype)

    return wrapped  # type: ignore[return-value]  # `x` may be given by name too


def relu(x: TensorLike) -> Tensor:
    return f.maximum(x, 0)


def relu6(x: TensorLike) -> Tensor:
    return clip(floated(x), 0, 6)


def leaky_relu(x: TensorLike, negative_slope: TensorLike = 0.01) -> Tensor:
    x = floated(x)
    return f.where(x >= 0, x, x * negative_slope)


def elu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    x = floated(x)
    return f.where(x > 0, x, f.expm1(f.minimum(x, 0)) * alpha)


def celu(x: TensorLike, alpha: TensorLike = 1.0) -> Tensor:
    x = floated(x)
    return relu(x) + f.expm1(f.minimum(x, 0) / alpha) * alpha


@_rounded_once
def selu(x: Tensor) -> Tensor:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@_rounded_once
def gelu(x: Tensor, approximate: bool = True) -> Tensor:
    if not operands.flag(approximate, "approximate"):
        return x * (erfc(x * -math.sqrt(0.5)) / 2)
    near = clip(x, -20, 20)  # tanh is ±1 long before, and the cube stays in range
    return x * ((1 + f.tanh(math.sqrt(2 / math.pi) * (near + 0.044715 * near * near * near))) / 2)


@_rounded_once
def silu(x: Tensor) -> Tensor:
    return x * f.sigmoid(x)


@_rounded_once
def glu(x: Tensor, axis: int = -1) -> Tensor:
    values, gates = split(x, 2, axis)
    return values * f.sigmoid(gates)


def softplus(x: TensorLike) -> Tensor:
    return logaddexp(x, 0)


def log_sigmoid(x: TensorLike) -> Tensor:
    return -softplus(-floated(x))


@_rounded_once
def mish(x: Tensor) -> Tensor:
    return x * f.tanh(softplus(x))


@_rounded_once
def soft_sign(x: Tensor) -> Tensor:
    return f.where(f.isinf(x), f.sign(x), x / (abs(x) + 1))


@_rounded_once
def squareplus(x: Tensor, b: TensorLike = 4) -> Tensor:
    """`(x + sqrt(x² + b)) / 2`, in a form that neither overflows nor cancels."""
    scale = clip(abs(x), 1, 1e30)
    half = scale / 2 * f.sqrt((x / scale) ** 2 + b / scale / scale) + abs(x) / 2
    return f.where(x < 0, b / half / 4, half)


@_rounded_once
def sparse_plus(x: Tensor) -> Tensor:
    return f.where(x >= 1, x, (clip(x, -1, 1) + 1) ** 2 / 4)


@_rounded_once
def sparse_sigmoid(x: Tensor) -> Tensor:
    return (clip(x, -1, 1) + 1) / 2


def hard_tanh(x: TensorLike) -> Tensor:
    return clip(x, -1, 1)


@_rounded_once
def hard_sigmoid(x: Tensor) -> Tensor:
    return (clip(x, -3, 3) + 3) / 6


@_rounded_once
def hard_silu(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


swish, hard_swish = silu, hard_silu


def _masked(x: Tensor, where: TensorLike | None, fill: float = -math.inf) -> Tensor:
    return x if where is None else f.where(where, x, fill)


def _shifted(x: Tensor, axis: Axes, where: TensorLike | None) -> Tensor:
    x = _masked(x, where)
    return x - x.max(axis, keepdims=True)


@_rounded_once
def softmax(x: Tensor, axis: Axes = -1, where: TensorLike | None = None) -> Tensor:
    powers = f.exp(_shifted(x, axis, where))
    return _masked(powers / powers.sum(axis, keepdims=True), where, 0)


@_rounded_once
def log_softmax(x: Tensor, axis: Axes = -1, where: TensorLike | None = None) -> Tensor:
    x = _shifted(x, axis, where)
    return _masked(x - f.log(f.exp(x).sum(axis, keepdims=True)), where)


@_rounded_once
def logsumexp(
    x: Tensor,
    axis: Axes = None,
    b: TensorLike | None = None,
    keepdims: bool = False,
    *,
    where: TensorLike | None = None,
) -> Tensor:
    """`log(sum(b * exp(x)))`, without overflow."""
    x = _masked(_masked(x, where), b)
    top = f.real(x).max(axis, keepdims=True)
    top = f.where(f.isfinite(top), top, 0)
    terms = f.exp(x - top) if b is None else _masked(f.exp(x - top) * b, where, 0)
    total = f.log(terms.sum(axis, keepdims))
    return total + top.reshape(total.shape)


@_rounded_once
def standardize(
    x: Tensor,
    axis: Axes = -1,
    mean: TensorLike | None = None,
    variance: TensorLike | None = None,
    epsilon: TensorLike = 1e-5,
    where: TensorLike | None = None,
    *,
    algorithm: str = "fast",
) -> Tensor:
    def average(y: Tensor) -> Tensor:
        if where is None:
            return y.mean(axis, keepdims=True)
        count = broadcast_to(f.where(where, 1.0, 0.0), y.shape).sum(axis, keepdims=True)
        return _masked(y, where, 0).sum(axis, keepdims=True) / count

    if algorithm not in ("fast", "stable"):
        raise InputError("lazy.setting", "there is no such algorithm", "use 'fast' or 'stable'")
    centre = average(x) if mean is None else as_tensor(mean)
    if variance is None and algorithm == "fast":
        variance = relu(average(x * x) - centre * centre)
    elif variance is None:
        variance = average((x - centre) * (x - centre))
    return (x - centre) * f.rsqrt(as_tensor(variance) + epsilon)


def one_hot(
    x: TensorLike, num_classes: int, *, dtype: DTypeLike | None = None, axis: int = -1
) -> Tensor:
    """An index outside the classes gives zeros."""
    if operands.integer(num_classes, "num_classes") < 0:
        raise InputError("lazy.setting", f"there cannot be {num_classes} classes", "give 0 or more")
    x = as_tensor(x)
    exact = x.astype(operands.roomy(x.dtype)) if x.dtype.is_integer else widened(x)[0]
    hot = moveaxis(exact[..., None] == np.arange(num_classes, dtype=np.int32), -1, axis)
    return f.where(hot, 1.0, 0.0) if dtype is None else hot.astype(dtype)
