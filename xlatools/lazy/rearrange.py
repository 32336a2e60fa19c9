"""NumPy's everyday functions that only move elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import isfinite

from xlatools.diagnostics import InputError
from xlatools.lazy import operands
from xlatools.lazy.functions import concatenate
from xlatools.lazy.tensor import Axes, Tensor, TensorLike, apply, as_tensor, operand, wrap
from xlatools.programs.numeric import stretch
from xlatools.runtime.devices import REFERENCE
from xlatools.shapes import DType
from xlatools.text import listed
from xlatools.values.deferred import np

__all__ = [
    *("broadcast_to", "expand_dims", "flatten", "flip", "moveaxis", "pad", "repeat", "roll"),
    *("split", "squeeze", "stack", "swapaxes", "take", "take_along_axis", "tile"),
]


def one_axis(x: Tensor, axis: object) -> int:
    return operands.axes_of(operands.integer(axis, "the axis"), operand(x).shape)[0]


def along(x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and one of its dimensions. With no axis, the tensor is flattened."""
    x = as_tensor(x)
    return (flatten(x), 0) if axis is None else (x, one_axis(x, axis))


def _at(x: Tensor, axis: int, index: object) -> Tensor:
    return x[(*[slice(None)] * axis, index)]


def flatten(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    return x.reshape(x.size)


def squeeze(x: TensorLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = operands.axes_of(axis, operand(x).shape)
    if axis is not None and (longer := [a for a in axes if x.shape[a] != 1]):
        message = f"dimension {longer[0]} of {operand(x).shape} does not have size 1"
        raise InputError("lazy.axis", message, "leave out the axis, to drop all that do")
    return x.reshape([size for a, size in enumerate(x.shape) if size != 1 or a not in axes])


def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    x, added = as_tensor(x), operands.integers(axis, "an axis")
    rank, sizes = x.ndim + len(added), iter(x.shape)
    axes = operands.axes_of(added, operand(x).shape.with_dims([*x.shape, *[1] * len(added)]))
    return x.reshape([1 if a in axes else next(sizes) for a in range(rank)])


def swapaxes(x: TensorLike, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(x)
    a, b = one_axis(x, axis1), one_axis(x, axis2)
    return x.transpose([{a: b, b: a}.get(axis, axis) for axis in range(x.ndim)])


def stack(values: Sequence[TensorLike], axis: int = 0) -> Tensor:
    if not isinstance(values, list | tuple) or not values:
        raise InputError("lazy.operand", "stack takes a list of arrays", "write [x, y]")
    nodes = operands.promoted([operand(value) for value in values])
    if len(shapes := dict.fromkeys(str(node.shape) for node in nodes)) > 1:
        raise InputError("lazy.operand", f"cannot stack {listed(shapes)}", "give them one shape")
    axis = operands.integer(axis, "the axis")
    return concatenate([expand_dims(wrap(node), axis) for node in nodes], axis)


def moveaxis(x: TensorLike, source: int, destination: int) -> Tensor:
    x, moved = along(x, operands.integer(source, "the axis"))
    order = [axis for axis in range(x.ndim) if axis != moved]
    order.insert(one_axis(x, destination), moved)
    return x.transpose(order)


def broadcast_to(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    return apply(stretch, [x], dims=operands.sizes(shape))


def tile(x: TensorLike, reps: int | Sequence[int]) -> Tensor:
    x, counts = as_tensor(x), operands.sizes(reps)
    x = x.reshape([1] * (len(counts) - x.ndim) + [*x.shape])
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _copied(x, axis, axis, count)
    return x


def repeat(x: TensorLike, repeats: int, axis: int | None = None) -> Tensor:
    x, axis = along(x, axis)
    return _copied(x, axis, axis + 1, *operands.sizes(operands.integer(repeats, "repeats")))


def _copied(x: Tensor, axis: int, place: int, count: int) -> Tensor:
    """Copies along a new dimension at `place`, which then merges with its neighbour `axis`."""
    copies = broadcast_to(expand_dims(x, place), [*x.shape[:place], count, *x.shape[place:]])
    return copies.reshape([size * count if a == axis else size for a, size in enumerate(x.shape)])


def flip(x: TensorLike, axis: Axes = None) -> Tensor:
    x = as_tensor(x)
    axes = operands.axes_of(axis, operand(x).shape)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in range(x.ndim))]


def roll(x: TensorLike, shift: int, axis: int | None = None) -> Tensor:
    y, axis = along(x := as_tensor(x), axis)
    head, tail = split(y, [-operands.integer(shift, "the shift") % max(y.shape[axis], 1)], axis)
    return concatenate([tail, head], axis).reshape(x.shape)


def split(
    x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0
) -> tuple[Tensor, ...]:
    """Into that many equal parts, or at those indices."""
    x, axis = along(x, operands.integer(axis, "the axis"))
    size, cuts = x.shape[axis], operands.integers(indices_or_sections, "a place to split")
    if not isinstance(indices_or_sections, Sequence):
        if not 0 < (count := cuts[0]) <= max(size, 1) or size % count:
            message = f"dimension {axis} of {operand(x).shape} does not split into {count} parts"
            raise InputError("lazy.setting", message, "the number of parts must divide its size")
        cuts = tuple(n * size // count for n in range(1, count))
    return tuple(_at(x, axis, slice(*ends)) for ends in pairwise([0, *cuts, size]))


def pad(
    x: TensorLike, pad_width: object, mode: str = "constant", *, constant_values: float = 0
) -> Tensor:
    """`pad_width` is one width, a pair for the two ends, or a pair for each dimension."""
    x, widths = as_tensor(x), operands.plain_operand(pad_width).array()
    if mode != "constant" or not isinstance(constant_values, int | float | complex):
        raise InputError("lazy.setting", "pad only fills with one constant", "use concatenate")
    pairs = broadcast_to(Tensor(widths, REFERENCE), [x.ndim, 2]).tolist()
    constant: complex = bool(constant_values) if x.dtype is DType.PRED else constant_values
    if x.dtype.is_integer and isinstance(constant, float) and isfinite(constant):
        constant = int(constant)  # the array keeps its type
    fill = wrap(operands.promoted([operand(x), operand(constant)])[1])
    for axis, ends in enumerate(pairs):
        before, after = (
            broadcast_to(fill, [*x.shape[:axis], n, *x.shape[axis + 1 :]]) for n in ends
        )
        x = concatenate([before, x, after], axis)
    return x


def take(x: TensorLike, indices: TensorLike, axis: int | None = None) -> Tensor:
    return _at(*along(x, axis), _indices(indices))


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    (x, axis), indices = along(x, axis), _indices(indices)
    if indices.ndim != x.ndim:
        message = f"the indices {operand(indices).shape} lack the rank of {operand(x).shape}"
        raise InputError("index.rank", message, "add a dimension, as in i[..., None]")
    others = [np.arange(n).reshape([n] + [1] * (x.ndim - 1 - a)) for a, n in enumerate(x.shape)]
    return x[(*others[:axis], indices, *others[axis + 1 :])]


def _indices(indices: TensorLike) -> Tensor:
    if not (indices := as_tensor(indices)).dtype.is_integer:
        raise InputError(
            "index.type", f"cannot index with {operand(indices).shape}", "use integers"
        )
    return indices
