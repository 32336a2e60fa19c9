"""The operands of a kernel: each array, and the block of it that a step of the grid sees.

As on a chip, a block is fetched only when its index changes, and an output's block is never fetched:
it starts undefined, and all of it is written back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xlatools.builder import Node
from xlatools.mosaic import Operation, Value
from xlatools.passes.library.mosaic.checks import escaped
from xlatools.passes.library.mosaic.memory import UNWRITTEN, WRITTEN, Buffer, Memory, View
from xlatools.passes.library.mosaic.reading import Reading, shape_of
from xlatools.passes.library.mosaic.regions import Number, Region, Variable
from xlatools.passes.library.mosaic.windows import Window, is_any, taken, with_put
from xlatools.shapes import DType, Shape


class Tiling:
    """How an array is cut into blocks."""

    def __init__(self, array: Shape, block: Shape, window: Reading) -> None:
        self.array, self.block = array, block
        if array.rank != block.rank:  # a scalar is passed as an array of one element
            self.array = array.with_dims(block.dims)
        pairs = list(zip(self.array.dims, block.dims, strict=True))
        self.by_element = "element_window" in window.get("window_kind", "")
        if self.by_element:
            lows, highs = window.fields("window_kind")
            self.counts = [
                low + n + high for low, (n, _), high in zip(lows, pairs, highs, strict=True)
            ]
            """How many indices there are on each axis."""
            pads = zip(lows, highs, block.dims, strict=True)
            self.edges = [(low, high + size - 1) for low, high, size in pads]
        else:
            self.counts = [-(-n // size) for n, size in pairs]
            self.edges = [(0, -n % size) for n, size in pairs]
        self.is_whole = not self.by_element and set(self.counts) <= {1}

    def _is_split(self, axis: int) -> bool:
        return not self.by_element and self.counts[axis] > 1 and self.block.dims[axis] > 1

    def held(self, b: Region, x: Node, padding: Node | None) -> Node:
        """The array with its padding, and with an axis for the index of each dimension's blocks.

        So an index is a slice's start, and generated arguments keep it in range.
        """
        x = b.reshape(x, self.array.dims)
        if padding:
            x = with_put(b, padding, Window((*(low for low, _ in self.edges),), x.shape.dims), x)
        return b.reshape(x, self.held_dims)

    @property
    def padded(self) -> Shape:
        return self.array.with_dims(
            n + sum(e) for n, e in zip(self.array.dims, self.edges, strict=True)
        )

    @property
    def held_dims(self) -> list[int]:
        return [
            size
            for axis, n in enumerate(self.padded.dims)
            for size in (
                (self.counts[axis], self.block.dims[axis]) if self._is_split(axis) else (n,)
            )
        ]

    def released(self, b: Region, x: Node) -> Node:
        """The inverse of `held`."""
        cuts = zip(self.edges, self.array.dims, strict=True)
        ranges = {axis: range(low, low + n) for axis, ((low, _), n) in enumerate(cuts)}
        return b.slice(b.reshape(x, self.padded.dims), ranges)

    def window(self, indices: Sequence[Number]) -> Window:
        """A block, in the array as it is held."""
        parts: list[tuple[Number, int]] = []
        for axis, (index, size) in enumerate(zip(indices, self.block.dims, strict=True)):
            parts += [(index, 1), (0, size)] if self._is_split(axis) else [(index, size)]
        return Window((*(start for start, _ in parts),), (*(size for _, size in parts),))


class Operand:
    def __init__(self, memory: Memory, memref: Value, name: str, array: Shape, given: Any) -> None:
        """`given` is the operand's entry in the kernel's `window_params`."""
        self._memory, self._checker, self.memref, self.name = memory, memory.checker, memref, name
        window = Reading(Operation("window_params", (), (), given, ()))
        block = shape_of(memref.type)
        self.tiling = Tiling(array.with_dtype(block.dtype), block, window)
        self.index_map: str = window.get("transform_indices", "")
        self._is_refetched = window.word("revisit_mode", "") == "any"
        window.ignore("window_bounds", "pipeline_mode")
        if unread := next(window.unread(), None):
            raise window.refusal(f"the meaning of {unread} is not known")
        self.is_output = self.is_written = self.awaits_copies = False
        self.array: Buffer
        self._last = Variable(lambda b: b.number(-1))
        """The number of the block that the last step had."""
        self._block: Buffer | None = None

    def hold(self, b: Region, x: Node | None, states: Node | None = None) -> None:
        """Give the array its first value, or None if it has none."""
        tiling, checker = self.tiling, self._checker
        is_padded, shape = tiling.padded != tiling.array, tiling.array.with_dims(tiling.held_dims)
        self.array = array = self._memory.allocated(self.name, shape, self.awaits_copies)
        if x is None:
            return
        padding = checker.undefined(b, tiling.padded, array.origin) if is_padded else None
        b.define(array.data, tiling.held(b, b.convert(x, shape.dtype), padding))
        if array.states and (is_padded or self.awaits_copies or self.is_output):
            written = b.full(tiling.array.with_dtype(DType.U8), WRITTEN)
            unwritten = b.full(tiling.padded.with_dtype(DType.U8), UNWRITTEN) if is_padded else None
            b.define(array.states, tiling.held(b, written, unwritten))
        else:
            array.states = None

    @property
    def is_whole_on_chip(self) -> bool:
        """Such an output replaces all of its array, so it gets nothing from an alias."""
        return self.tiling.is_whole and self.memref.type.space in ("vmem", "smem")

    def share(self, output: Operand) -> bool:
        """Make an input's array that of the output which it is aliased to, if both are cut alike."""
        ours, theirs = self.tiling, output.tiling
        if self.is_whole_on_chip or (ours.held_dims, ours.edges) != (
            theirs.held_dims,
            theirs.edges,
        ):
            return False
        self.array, self.is_written = output.array, True
        return True

    def entered(self, b: Region, indices: Sequence[Node]) -> View:
        """The block that this step sees."""
        tiling, array, checker = self.tiling, self.array, self._checker
        unit = "element" if tiling.by_element else "block"
        for axis, (index, count) in enumerate(zip(indices, tiling.counts, strict=False)):
            text = (
                f"has a block outside {escaped(self.name)}: "
                f"it starts at {unit} {{}} of dimension {axis}, which has {count}"
            )
            checker.require_within(b, index, count - 1, text)
        if tiling.is_whole:
            return View.of(array)
        self._window = tiling.window(indices)
        self._block = block = self._memory.allocated(self.name, tiling.block, self.awaits_copies)
        block.origin = array.origin
        if not (array.states or self.awaits_copies):
            block.states = None
        is_fresh = self.is_output and not self._is_refetched
        changes = self._changes(b, indices) if self.is_written or self.is_output else None
        for own, whole in ((block.data, array.data), (block.states, array.states)):
            if own is None:
                continue
            if is_fresh and own is block.data:
                x = checker.undefined(b, tiling.block, array.origin)
            elif is_fresh or whole is None:
                x = b.full(tiling.block.with_dtype(DType.U8), UNWRITTEN if is_fresh else WRITTEN)
            else:
                x = b.reshape(taken(b, b.get(whole), self._window), tiling.block.dims)
            if changes is None:
                b.define(own, x)
            else:
                b.set(own, b.op("select", b.broadcast(changes, x.shape.dims), x, b.get(own)))
        return View.of(block)

    def _changes(self, b: Region, indices: Sequence[Node]) -> Node:
        number: Number = 0
        for index, count in zip(indices, self.tiling.counts, strict=True):
            number = b.arithmetic("add", b.arithmetic("multiply", number, count), index)
        changes = b.compare(b.get(self._last), "NE", b.number(number))
        b.set(self._last, b.number(number))
        return changes

    def leave(self, b: Region) -> None:
        """Write an output's block back. Doing so at every step ends as doing so at its last."""
        block, array = self._block, self.array
        if block and self.is_output:
            for own, whole in ((block.data, array.data), (block.states, array.states)):
                if own and whole:
                    x = b.reshape(b.get(own), self._window.sizes)
                    b.set(whole, with_put(b, b.get(whole), self._window, x))

    def result(self, b: Region, shape: Shape) -> Node:
        """An output's array, after the last step."""
        array = self.array
        if array.states:
            is_left = is_any(b, self.tiling.released(b, b.get(array.states)))
            self._checker.suspect(b, is_left, array.origin, f"leaves part of {self.name} unwritten")
        return b.convert(
            b.reshape(self.tiling.released(b, b.get(array.data)), shape.dims), shape.dtype
        )
