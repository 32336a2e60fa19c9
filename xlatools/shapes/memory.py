"""Where an array's elements lie in memory, and how much memory it takes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xlatools.shapes.shape import COMBINE, Shape


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _tiled(shape: Shape, index: Sequence[Any]) -> list[tuple[int, Any]]:
    """Each physical dimension, major first, with the place of `index` along it."""
    axes = [(shape.dims[axis], index[axis]) for axis in shape.layout.major_to_minor]
    for tile in shape.layout.tiles:
        axes = [(1, 0)] * (len(tile) - len(axes)) + axes
        outer, inner = [], []
        size, at = 1, 0
        for (dim, place), step in zip(axes[-len(tile) :], tile, strict=True):
            size, at = size * dim, at * dim + place
            if step != COMBINE:
                outer.append((ceil_div(size, step), at // step))
                inner.append((step, at % step))
                size, at = 1, 0
        axes = axes[: -len(tile)] + outer + inner
    return axes


def physical_dims(shape: Shape) -> tuple[int, ...]:
    """The dimensions of the padded, tiled array that is stored in row-major order."""
    return tuple(size for size, _ in _tiled(shape, [0] * shape.rank))


def linear_offset(shape: Shape, index: Sequence[Any]) -> Any:
    """How many elements precede `index` in memory. Its entries may be NumPy index arrays."""
    offset = 0
    for size, at in _tiled(shape, index):
        offset = offset * size + at
    return offset


def padded_elements(shape: Shape) -> int:
    count = prod(physical_dims(shape))
    alignment = shape.layout.tail_alignment if shape.layout.tiles else 1
    return ceil_div(count, alignment) * alignment


def data_bytes(shape: Shape) -> int:
    """The bytes of all the arrays in a bounded shape, without padding."""
    if not shape.is_array:
        return sum(map(data_bytes, shape.children))
    return _bytes_of(shape.size, shape)


def padded_bytes(shape: Shape) -> int:
    """The bytes of all the arrays in a bounded shape, with the padding that tiles add."""
    if not shape.is_array:
        return sum(map(padded_bytes, shape.children))
    return _bytes_of(padded_elements(shape), shape)


def _bytes_of(count: int, shape: Shape) -> int:
    return ceil_div(count * (shape.layout.element_bits or 8 * shape.dtype.itemsize), 8)
