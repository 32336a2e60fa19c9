"""Reading and writing a window of an array, which may overhang it.

HLO moves a window that overhangs back inside. Here it stays where it is: what lies outside reads as
anything, and is not written.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import partial, reduce
from typing import NamedTuple

from xlatools.builder import Node
from xlatools.passes.library.mosaic.regions import Number, Region
from xlatools.shapes import DType

Dims = tuple[int, ...]


class Window(NamedTuple):
    starts: tuple[Number, ...]
    sizes: Dims

    @staticmethod
    def whole(dims: Dims) -> Window:
        return Window((0,) * len(dims), dims)

    def doubtful(self, b: Region, dims: Dims) -> list[int]:
        """The axes on which the window is not known to lie inside an array of these dimensions."""
        ends = enumerate(zip(map(b.bounds, self.starts), self.sizes, dims, strict=True))
        return [axis for axis, ((low, high), size, n) in ends if low < 0 or high + size > n]

    def inside(self, b: Region, dims: Dims) -> Node | None:
        """Which of the window's elements lie inside an array of these dimensions; None if all do."""
        tests = []
        for axis in self.doubtful(b, dims):
            start = b.broadcast(b.number(self.starts[axis]), self.sizes)
            at = b.op("add", start, b.iota(self.sizes, axis))
            tests += [b.compare(at, "GE", 0), b.compare(at, "LT", dims[axis])]
        return all_of(b, tests)


def all_of(b: Region, masks: Iterable[Node | None]) -> Node | None:
    """None stands for a mask that is true throughout."""
    given = [mask for mask in masks if mask]
    return reduce(partial(b.op, "and"), given) if given else None


def is_any(b: Region, x: Node) -> Node:
    """A predicate that holds if any element is true, or not zero."""
    if x.shape.dtype is DType.PRED:
        return b.reduce(x, range(x.shape.rank), "or")
    return b.compare(b.reduce(x, range(x.shape.rank), "maximum"), "NE", 0)


def taken(b: Region, x: Node, window: Window, overhang: Collection[int] = ()) -> Node:
    """The window of `x`. It may overhang on the axes in `overhang`."""
    x = _large_enough(b, x, window)
    return _shifted(b, _clamped(b, x, window), _shifts(b, x, window, overhang), "add")


def with_put(
    b: Region,
    x: Node,
    window: Window,
    value: Node,
    mask: Node | None = None,
    overhang: Collection[int] = (),
) -> Node:
    """`x` with the value in its window, wherever the mask is true."""
    dims, x = x.shape.dims, _large_enough(b, x, window)
    mask = all_of(b, [mask, window.inside(b, dims) if overhang else None])
    if mask:
        shifts = _shifts(b, x, window, overhang)
        mask, value = (_shifted(b, y, shifts, "subtract") for y in (mask, value))
        value = b.op("select", mask, value, _clamped(b, x, window))
    if window.sizes != x.shape.dims:
        value = b.op("dynamic-update-slice", x, value, *map(b.number, window.starts))
    return b.slice(value, dict(enumerate(map(range, dims))))


def _large_enough(b: Region, x: Node, window: Window) -> Node:
    pairs = enumerate(zip(window.sizes, x.shape.dims, strict=True))
    return b.pad(x, {axis: (0, size - n) for axis, (size, n) in pairs if size > n})


def _clamped(b: Region, x: Node, window: Window) -> Node:
    if window.sizes == x.shape.dims:
        return x
    return b.op("dynamic-slice", x, *map(b.number, window.starts), dynamic_slice_sizes=window.sizes)


def _shifts(b: Region, x: Node, window: Window, axes: Collection[int]) -> dict[int, Node]:
    """How far the window lies from where HLO puts it."""
    shifts = {}
    for axis in window.doubtful(b, x.shape.dims):
        if axis in axes and window.sizes[axis] > 1:
            start, last = window.starts[axis], x.shape.dims[axis] - window.sizes[axis]
            clamped = b.arithmetic("minimum", b.arithmetic("maximum", start, 0), last)
            shifts[axis] = b.arithmetic("subtract", start, clamped)
    return shifts


def _shifted(b: Region, x: Node, shifts: dict[int, Node], direction: str) -> Node:
    """Zeros come in at the edge."""
    sizes = x.shape.dims
    for axis, shift in shifts.items():
        start = b.arithmetic(direction, sizes[axis], shift)
        starts = tuple(start if a == axis else 0 for a in range(len(sizes)))
        x = _clamped(b, b.pad(x, {axis: (sizes[axis], sizes[axis])}), Window(starts, sizes))
    return x
