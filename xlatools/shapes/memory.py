"""Where an array's elements lie in memory, and how much memory it takes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.shapes.shape import COMBINE, Shape
from xlatools.text import counted


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _tiled(shape: Shape, index: Sequence[Any], tiles: int | None = None) -> list[tuple[int, Any]]:
    """Each physical dimension, major first, with the place of `index` along it.

    `tiles` stops after that many of the layout's tiles.
    """
    axes = [(shape.dims[axis], index[axis]) for axis in shape.layout.major_to_minor]
    for tile in shape.layout.tiles[:tiles]:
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


def unravel(offset: Any, dims: Sequence[int]) -> list[Any]:
    """The index of the element that has this number in row-major order."""
    index = []
    for size in reversed(dims):
        index.append(offset % size)
        offset = offset // size
    return index[::-1]


def require_bounded_array(shape: Shape) -> None:
    if not shape.is_array:
        hint = "give one of its arrays" if shape.children else "give an array, such as f32[2,3]"
        raise InputError("shape.array", f"{shape} is not an array", hint)
    if not shape.is_bounded:
        hint = "write a size, or a bound such as <=8, for each ?"
        raise InputError("shape.unbounded", f"the size of {shape} is unknown", hint)


def offset_of(shape: Shape, index: Sequence[int]) -> int:
    """How many elements, padding included, precede this one in memory. Raises InputError."""
    require_bounded_array(shape)
    if len(index) != shape.rank:
        message = (
            f"the index has {counted(len(index), 'entry', 'entries')}, "
            f"but {shape} has {counted(shape.rank, 'dimension')}"
        )
        raise InputError("shape.index", message, "give one for each dimension, as in 2,3")
    faults = [
        Diagnostic(
            "shape.index",
            f"index {at} is outside dimension {axis} of {shape}",
            f"use 0 to {size - 1}" if size else "the array has no elements",
        )
        for axis, (at, size) in enumerate(zip(index, shape.dims, strict=True))
        if not 0 <= at < size
    ]
    if faults:
        raise InputError.of(faults)
    return int(linear_offset(shape, index))


def index_at(shape: Shape, offset: int) -> tuple[int, ...] | None:
    """The element at this offset in memory, or None where there is padding. Raises InputError."""
    require_bounded_array(shape)
    if not 0 <= offset < (count := padded_elements(shape)):
        message = f"offset {offset} is outside {shape.text(layout=True)}"
        hint = f"use 0 to {count - 1}" if count else "the array has no elements"
        raise InputError("shape.offset", message, hint)
    if offset >= prod(dims := physical_dims(shape)):
        return None
    places = unravel(offset, dims)
    for number, tile in reversed(list(enumerate(shape.layout.tiles))):
        before = [size for size, _ in _tiled(shape, [0] * shape.rank, number)]
        if (untiled := _untiled(places, before, tile)) is None:
            return None
        places = untiled
    return tuple(at for _, at in sorted(zip(shape.layout.major_to_minor, places, strict=True)))


def _untiled(places: list[int], dims: list[int], tile: tuple[int, ...]) -> list[int] | None:
    """Undo one tile: the index into `dims` that it takes to `places`, if there is one."""
    added = max(len(tile) - len(dims), 0)
    steps = len(tile) - tile.count(COMBINE)
    index = places[: -2 * steps]
    pairs = zip(places[-2 * steps : -steps], places[-steps:], strict=True)
    folded = []
    for size, step in zip(([1] * added + dims)[-len(tile) :], tile, strict=True):
        folded.append(size)
        if step != COMBINE:
            outer, inner = next(pairs)
            if outer * step + inner >= prod(folded):
                return None
            index += unravel(outer * step + inner, folded)
            folded = []
    return index[added:]


def element_bits(shape: Shape) -> int:
    """The bits that an element takes in memory: whole bytes, unless the layout packs it."""
    return shape.layout.element_bits or 8 * shape.dtype.itemsize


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
    return ceil_div(count * element_bits(shape), 8)
