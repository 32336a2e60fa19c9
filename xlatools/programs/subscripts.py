"""NumPy's indexing as HLO: a slice, and a gather for the arrays in the index."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Final, Literal

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.programs.numeric import batch_position, broadcast_dims, stretch
from xlatools.shapes import DType, Shape
from xlatools.text import counted

ARRAY: Final = "array"
Given = int | slice | EllipsisType | Literal["array"] | None
Item = int | range | EllipsisType | Literal["array"] | None
"""An int, a range or ARRAY for each dimension. An ellipsis stands for none, but still separates."""


def resolved(given: Sequence[Given], shape: Shape) -> tuple[Item, ...]:
    """The index with nothing implied or negative, and everything in range."""
    if sum(item is ... for item in given) > 1:
        raise InputError("index.count", "an index has at most one ...", "use : for the rest")
    used = sum(item is not None and item is not ... for item in given)
    if used > shape.rank:
        message = f"the index has {counted(used, 'dimension')}, but {shape} has {shape.rank}"
        raise InputError("index.count", message, "give at most one item for each dimension")
    at = given.index(...) if ... in given else len(given)
    items: list[Item] = []
    axes = iter(range(shape.rank))
    for item in (*given[:at], *[slice(None)] * (shape.rank - used), *given[at:]):
        if item is None or isinstance(item, EllipsisType):
            items.append(item)
            continue
        axis = next(axes)
        if isinstance(item, slice):
            if item.step == 0:
                raise InputError("index.step", "a slice's step cannot be 0", "leave it out")
            items.append(range(shape.dims[axis])[item])
        elif isinstance(item, int):
            require_in_range(item, shape, axis)
            items.append(item % shape.dims[axis])
        else:
            items.append(item)
    return tuple(items)


def require_in_range(index: int, shape: Shape, axis: int) -> None:
    size = shape.dims[axis]
    if not -size <= index < size:
        hint = f"use {-size} to {size - 1}" if size else "the dimension is empty"
        raise InputError(
            "index.range", f"index {index} is outside dimension {axis} of {shape}", hint
        )


def per_dimension(items: Sequence[Item]) -> list[Item]:
    return [item for item in items if item is not None and item is not ...]


def subscript(b: Builder, x: Node, *indices: Node, items: Sequence[Item]) -> Node:
    """`x[items]`, with one of `indices` for each ARRAY. Indices that are too large are clamped."""
    cuts = {
        axis: range(item, item + 1) if isinstance(item, int) else item
        for axis, item in enumerate(per_dimension(items))
        if isinstance(item, int | range)
    }
    sliced = _sliced(b, x, cuts)
    sizes = iter(sliced.shape.dims)
    sized = [(item, 1 if item is None else next(sizes)) for item in items if item is not ...]
    kept = [(item, size) for item, size in sized if not isinstance(item, int)]
    x = b.reshape(sliced, [size for _, size in kept])
    if not indices:
        return x
    axes = [axis for axis, (item, _) in enumerate(kept) if item == ARRAY]
    before = items[: batch_position([k for k, x in enumerate(items) if isinstance(x, int | str)])]
    return _gathered(b, x, indices, axes, sum(item is not ... for item in before))


def _sliced(b: Builder, x: Node, cuts: dict[int, range]) -> Node:
    rising = {axis: cut if cut.step > 0 else cut[::-1] for axis, cut in cuts.items()}
    tight = {
        axis: range(cut[0], cut[-1] + 1, cut.step if len(cut) > 1 else 1) if cut else range(0)
        for axis, cut in rising.items()
    }
    falling = [axis for axis, cut in cuts.items() if cut.step < 0 and len(cut) > 1]
    x = b.slice(x, tight)
    return b.op("reverse", x, dimensions=falling) if falling else x


def _gathered(b: Builder, x: Node, indices: Sequence[Node], axes: list[int], first: int) -> Node:
    """Pick along `axes`, and put the dimensions of the indices at `first`."""
    dims, batch = x.shape.dims, broadcast_dims([index.shape for index in indices])
    window = [size for axis, size in enumerate(dims) if axis not in axes]
    result = x.shape.with_dims([*window[:first], *batch, *window[first:]])
    if 0 not in batch and any(dims[axis] == 0 for axis in axes):
        raise InputError("index.range", f"{x.shape} has no element to pick", "use : there")
    if result.size == 0:
        return b.full(result)
    wide = max(dims) >= 1 << 31 or any(i.shape.dtype.bounds[1] >= 1 << 31 for i in indices)
    columns = [
        _column(b, index, dims[axis], DType.S64 if wide else DType.S32)
        for index, axis in zip(indices, axes, strict=True)
    ]
    return b.op(
        "gather",
        x,
        stacked(b, columns),
        offset_dims=[k + len(batch) * (k >= first) for k in range(len(window))],
        collapsed_slice_dims=axes,
        start_index_map=axes,
        index_vector_dim=len(batch),
        slice_sizes=[1 if axis in axes else size for axis, size in enumerate(dims)],
    )


def stacked(b: Builder, columns: Sequence[Node]) -> Node:
    """Index vectors along a new last dimension, from arrays that broadcast together."""
    batch = broadcast_dims([column.shape for column in columns])
    parts = [b.reshape(stretch(b, column, batch), [*batch, 1]) for column in columns]
    return b.op("concatenate", *parts, dimensions=[len(batch)]) if parts[1:] else parts[0]


def _column(b: Builder, index: Node, size: int, dtype: DType) -> Node:
    if index.shape.dtype is DType.U64:
        index = b.apply("minimum", index, size)
    return from_start(b, b.convert(index, dtype), size)


def from_start(b: Builder, index: Node, size: Node | int) -> Node:
    """Indices counted from the start of their dimension; negative ones count from its end."""
    return b.op("select", b.compare(index, "LT", 0), b.apply("add", index, size), index)
