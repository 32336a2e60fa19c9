"""Tensors that are made from sizes. Their data is an argument of the module, made when needed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import ceil, isfinite
from typing import TYPE_CHECKING

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.engines.buffers import Buffer
from xlatools.lazy import operands
from xlatools.lazy.devices import device_named
from xlatools.lazy.graph import Node, Plain
from xlatools.lazy.tensor import Tensor, TensorLike, apply, wrap
from xlatools.programs.numeric import stretch
from xlatools.shapes import DType, Shape
from xlatools.shapes.memory import data_bytes
from xlatools.values.arrays import cast, numpy_type
from xlatools.values.deferred import Array, np
from xlatools.values.numbers import Untyped

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

__all__ = ["arange", "eye", "full", "linspace", "ones", "zeros"]


def _made(
    name: str,
    dims: tuple[int, ...],
    samples: Untyped,
    dtype: DTypeLike | None,
    make: Callable[[DType], Array],
) -> Tensor:
    """`samples` are the elements that decide its type and its bounds."""

    def checked(dtype: DType) -> Array:
        shape = Shape(dtype, dims)
        limits.require_memory(data_bytes(shape), f"{name} of {shape}")
        return make(dtype)

    chosen = samples.default_type if dtype is None else operands.element_type(dtype)
    if dtype is None:
        samples.require_digits(chosen)
    device = device_named(None)
    buffer = Buffer(device, partial(checked, chosen))
    node = Node(Shape(chosen, dims), device, buffer, name=name, is_given=True)
    node.plain = Plain(samples.bounds, checked) if dtype is None else None
    node.bounds = lambda: samples.bounds
    return wrap(node)


def full(
    shape: int | Sequence[int], fill_value: TensorLike, dtype: DTypeLike | None = None
) -> Tensor:
    return apply(stretch, [Tensor(fill_value, dtype=dtype)], dims=operands.sizes(shape))


def zeros(shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    return full(shape, 0.0, dtype)


def ones(shape: int | Sequence[int], dtype: DTypeLike | None = None) -> Tensor:
    return full(shape, 1.0, dtype)


def eye(n: int, m: int | None = None, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """Ones on diagonal k of a matrix with n rows and m columns."""
    rows, columns = operands.sizes([n, n if m is None else m])
    k, samples = operands.integer(k, "k"), Untyped([0.0, 1.0], (2,))
    return _made(
        "eye", (rows, columns), samples, dtype, lambda t: np.eye(rows, columns, k, numpy_type(t))
    )


def linspace(
    start: float, stop: float, num: int = 50, endpoint: bool = True, dtype: DTypeLike | None = None
) -> Tensor:
    if not all(isinstance(x, int | float) and abs(x) < 1e308 for x in (start, stop)):
        raise InputError("lazy.setting", "linspace takes plain numbers", "write linspace(0, 1, 5)")
    dims, samples = operands.sizes([num]), Untyped([float(start), float(stop)], (2,))
    spaced = partial(
        np.linspace, float(start), float(stop), num, operands.flag(endpoint, "endpoint")
    )
    return _made(
        "linspace",
        dims,
        samples,
        dtype,
        lambda t: cast(spaced() if t.is_inexact else np.floor(spaced()), t),
    )


def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """From `start` up to `stop`, which is left out; or from 0 up to the only number given."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    if not all(
        isinstance(x, int | float | np.integer | np.floating) and isfinite(x) for x in bounds
    ):
        raise InputError(
            "lazy.setting", "arange takes finite, plain numbers", "write arange(0, 6, 2)"
        )
    if not step:
        raise InputError("lazy.setting", "the step of arange cannot be 0", "leave it out for 1")
    whole = all(isinstance(x, int | np.integer) for x in bounds)
    first, end, stride = map(int if whole else float, bounds)
    steps = -((first - end) // stride) if whole else (end - first) / stride
    count = ceil(min(max(steps, 0), 1 << 62))
    places = [max(min(place, count - 1), 0) for place in (0, 1, count - 2, count - 1)]
    samples = Untyped([first + place * stride for place in places], (4,))

    def make(dtype: DType) -> Array:
        if whole and dtype.is_integer:  # in u64, which wraps to the right value for any of them
            steps = np.arange(count, dtype=np.uint64) * np.uint64(stride % (1 << 64))
            return cast(steps + np.uint64(first % (1 << 64)), dtype)
        return cast(first + stride * np.arange(count, dtype=np.float64), dtype)

    result = _made("arange", (count,), samples, dtype, make)
    samples.as_array(result.dtype)  # refuses what does not fit
    return result
