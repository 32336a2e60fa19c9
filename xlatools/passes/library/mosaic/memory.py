"""A kernel's buffers, the views that it takes of them, and loads and stores through those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlatools.builder import Node
from xlatools.passes.library.mosaic.checks import Checker, escaped
from xlatools.passes.library.mosaic.regions import Number, Region, Variable
from xlatools.passes.library.mosaic.vectors import bitcast
from xlatools.passes.library.mosaic.windows import Dims, Window, all_of, is_any, taken, with_put
from xlatools.shapes import DType, Shape

WRITTEN, UNWRITTEN = 0, 255
"""The states of an element. A number between them names the semaphore that it waits for."""


@dataclass(eq=False)
class Buffer:
    name: str
    shape: Shape
    data: Variable
    origin: int
    """The number by which the checks know the buffer's undefined memory."""
    states: Variable | None = None
    """A byte for each element, if the checks are on and any can be undefined."""
    awaits_copies: bool = False
    """True if an element can wait for a semaphore."""


class _Recast(NamedTuple):
    """A window, as an array of other dimensions or of another type."""

    window: Window
    before: Shape
    after: Shape


@dataclass(frozen=True)
class View:
    """A memref: a window of a buffer, or of what its last recast gives."""

    buffer: Buffer
    window: Window
    axes: tuple[int, ...]
    """The window's axes that have not been squeezed."""
    lengths: tuple[Node | None, ...]
    """For each axis of the window, its dynamic size. The window's own is then a bound."""
    recasts: tuple[_Recast, ...] = ()
    is_padded: bool = False
    """True if the view was extended over the padding of its tiles."""

    @staticmethod
    def of(buffer: Buffer, recasts: tuple[_Recast, ...] = ()) -> View:
        dims = recasts[-1].after.dims if recasts else buffer.shape.dims
        return View(buffer, Window.whole(dims), (*range(len(dims)),), (None,) * len(dims), recasts)

    @property
    def base(self) -> Shape:
        """The shape of the array that the window is in."""
        return self.recasts[-1].after if self.recasts else self.buffer.shape

    @property
    def shape(self) -> Shape:
        return self.base.with_dims(self.window.sizes[axis] for axis in self.axes)

    def part(self, b: Region, starts: Sequence[Number], sizes: Sequence[Number]) -> View:
        offsets, bounds = list(self.window.starts), list(self.window.sizes)
        lengths = list(self.lengths)
        for axis, start, size in zip(self.axes, starts, sizes, strict=True):
            offsets[axis] = b.arithmetic("add", offsets[axis], b.number(start))
            if isinstance(size, int):
                bounds[axis], lengths[axis] = size, None
            else:
                bounds[axis] = max(min(b.bounds(size)[1], self.base.dims[axis]), 1)
                lengths[axis] = b.number(size)
        return replace(self, window=Window((*offsets,), (*bounds,)), lengths=(*lengths,))

    def bounded(self, dims: Dims) -> View:
        """With another size or bound for each axis."""
        sizes = dict(enumerate(self.window.sizes)) | dict(zip(self.axes, dims, strict=True))
        return replace(self, window=self.window._replace(sizes=(*sizes.values(),)))

    def squeezed(self, dims: Sequence[int | None]) -> View:
        """With only as many axes as `dims`, which has None for a dynamic size."""
        kept: list[int] = []
        for axis in self.axes:
            size = None if self.lengths[axis] else self.window.sizes[axis]
            if len(kept) < len(dims) and size == dims[len(kept)]:
                kept.append(axis)
        return replace(self, axes=(*kept,))

    def recast(self, shape: Shape) -> View:
        return View.of(self.buffer, (*self.recasts, _Recast(self.window, self.shape, shape)))

    def used(self, b: Region) -> Node | None:
        """Which elements of the window lie within its dynamic sizes."""
        sizes = self.window.sizes
        lengths = ((axis, x) for axis, x in enumerate(self.lengths) if x)
        return all_of(
            b, (b.compare(b.iota(sizes, a), "LT", b.broadcast(x, sizes)) for a, x in lengths)
        )


class Memory:
    """Loads and stores, with their checks."""

    def __init__(self, checker: Checker) -> None:
        self.checker = checker

    def allocated(self, name: str, shape: Shape, awaits_copies: bool = False) -> Buffer:
        """A buffer that nothing has written."""
        origin = self.checker.origin()
        data = Variable(lambda b: self.checker.undefined(b, shape, origin))
        states = self.states(shape, UNWRITTEN)
        return Buffer(name, shape, data, origin, states, awaits_copies and bool(states))

    def states(self, shape: Shape, state: int) -> Variable | None:
        shape = shape.with_dtype(DType.U8)
        return Variable(lambda b: b.full(shape, state)) if self.checker.checks.are_on else None

    def load(
        self,
        b: Region,
        view: View,
        mask: Node | None = None,
        picked: Callable[[Node], Node] = lambda x: x,
    ) -> Node:
        """What `picked` makes of the view's window. Only the elements in the mask count as read."""
        buffer, checker, everywhere = view.buffer, self.checker, range(view.base.rank)
        self._check_recasts(b, view)
        value = picked(taken(b, _levels(b, view, buffer.data)[-1], view.window, everywhere))
        if not checker.checks.are_on:
            return value
        if inside := view.window.inside(b, view.base.dims):
            inside, origin = picked(inside), checker.origin()
            is_read = all_of(b, [b.op("not", inside), mask])
            assert is_read
            checker.suspect(b, is_any(b, is_read), origin, f"reads outside {buffer.name}")
            value = b.op("select", inside, value, checker.undefined(b, value.shape, origin))
        if buffer.states and b.splat(b.get(buffer.states)) != WRITTEN:
            states = picked(taken(b, _levels(b, view, buffer.states)[-1], view.window, everywhere))
            if counted := all_of(b, [mask, inside]):
                states = b.apply("select", counted, states, WRITTEN)
            why = "before a copy into it is waited for, or " * buffer.awaits_copies
            text = f"reads {buffer.name} {why}where nothing has written it"
            checker.suspect(b, is_any(b, states), buffer.origin, text)
            if buffer.awaits_copies:
                undefined = checker.undefined(b, value.shape, buffer.origin)
                value = b.op("select", b.compare(states, "EQ", WRITTEN), value, undefined)
        return value

    def store(
        self,
        b: Region,
        view: View,
        value: Node,
        mask: Node | None = None,
        *,
        state: Number = WRITTEN,
        is_copy: bool = False,
    ) -> None:
        """The value and the mask have the dimensions of the view's window."""
        buffer, rank = view.buffer, view.base.rank
        doubtful = view.window.doubtful(b, view.base.dims)
        self._check_recasts(b, view)
        if is_copy or view.is_padded:
            self.check_copy(b, view, "writes")
            overhang = [axis for axis in doubtful if axis >= rank - 2 or view.lengths[axis]]
        elif mask and (inside := view.window.inside(b, view.base.dims)):
            is_outside = is_any(b, b.op("and", mask, b.op("not", inside)))
            self.checker.fault(b, is_outside, f"writes outside {escaped(buffer.name)}")
            overhang = doubtful
        else:
            self.check_inside(b, buffer, view.window, view.base.dims, "writes")
            overhang = []
        _put(b, view, buffer.data, value, mask, overhang)
        if buffer.states:
            states = b.broadcast(b.convert(b.number(state), DType.U8), view.window.sizes)
            _put(b, view, buffer.states, states, mask, overhang)

    def arrive(self, b: Region, view: View) -> None:
        """Mark the copies into a view as done."""
        if view.buffer.awaits_copies and (variable := view.buffer.states):
            axes = range(view.base.rank)
            states = taken(b, _levels(b, view, variable)[-1], view.window, axes)
            states = b.apply("select", b.compare(states, "EQ", UNWRITTEN), states, WRITTEN)
            _put(b, view, variable, states, view.used(b), view.window.doubtful(b, view.base.dims))

    def check_copy(self, b: Region, view: View, verb: str) -> None:
        """A copy moves whole tiles, so it may reach into their padding."""
        rank, per_word = view.base.rank, max(32 // view.base.dtype.bits, 1)
        tiles = (1,) * (rank - 2) + ((8 * per_word, 128) if rank > 1 else (1024 * per_word,))[:rank]
        dims = [
            -(-n // tile) * tile if size > 1 else n
            for n, tile, size in zip(view.base.dims, tiles, view.window.sizes, strict=True)
        ]
        self.check_inside(b, view.buffer, view.window, (*dims,), verb, view.lengths)

    def check_inside(
        self,
        b: Region,
        buffer: Buffer,
        window: Window,
        dims: Dims,
        verb: str,
        lengths: Sequence[Node | None] = (),
    ) -> None:
        for axis, (start, size) in enumerate(zip(*window, strict=True)):
            last: Number = dims[axis] - size
            if length := lengths and lengths[axis]:  # nothing is outside if nothing moves
                start = b.op("select", b.compare(length, "EQ", 0), b.number(0), b.number(start))
                last = b.arithmetic("subtract", dims[axis], length)
            text = f"{verb} outside {escaped(buffer.name)}, from index {{}} of dimension {axis}"
            self.checker.require_within(b, b.number(start), last, text)

    def _check_recasts(self, b: Region, view: View) -> None:
        dims = view.buffer.shape.dims
        for window, _, after in view.recasts:
            self.check_inside(b, view.buffer, window, dims, "takes a view")
            dims = after.dims


def _levels(b: Region, view: View, variable: Variable) -> list[Node]:
    """A buffer's data or states, and then what each recast makes of them."""
    levels = [b.get(variable)]
    for window, before, after in view.recasts:
        x = b.reshape(taken(b, levels[-1], window), before.dims)
        levels.append(_recast(b, x, after, is_states=variable is view.buffer.states))
    return levels


def _put(
    b: Region, view: View, variable: Variable, x: Node, mask: Node | None, overhang: Sequence[int]
) -> None:
    *outer, last = _levels(b, view, variable)
    x = with_put(b, last, view.window, x, mask, overhang)
    for whole, (window, before, _) in zip(outer[::-1], view.recasts[::-1], strict=True):
        x = _recast(b, x, before, is_states=variable is view.buffer.states)
        x = with_put(b, whole, window, b.reshape(x, window.sizes))
    b.set(variable, x)


def _recast(b: Region, x: Node, to: Shape, *, is_states: bool) -> Node:
    """A reshape, or a bitcast. That packs rows, and an element is undefined if any part of it is."""
    if x.shape.size == to.size and (is_states or x.shape.dtype is to.dtype):
        return b.reshape(x, to.dims)
    if not is_states:
        return bitcast(b, x, to)
    axis = next(a for a, (m, n) in enumerate(zip(x.shape.dims, to.dims, strict=True)) if m != n)
    few, many = sorted((x.shape.dims[axis], to.dims[axis]))
    split = (*to.dims[:axis], few, many // few, *to.dims[axis + 1 :])
    if to.dims[axis] == few:
        return b.reduce(b.reshape(x, split), [axis + 1], "maximum")
    return b.reshape(
        b.broadcast(x, split, [a for a in range(len(split)) if a != axis + 1]), to.dims
    )
