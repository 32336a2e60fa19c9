"""Which blocks of one run are tiles of another run's arrays.

A block is known by a few random projections. The other run's arrays are cut into tiles of each
block's size, along any of their axes, and those are projected alike. So no array is kept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from itertools import combinations, permutations
from math import prod
from operator import mul

from xlatools.jobs.drift.recording import Node, Recording
from xlatools.values.arrays import dtype_of, float_info
from xlatools.values.deferred import Array, np

_PROJECTIONS, _MOST_AXES = 6, 3
_CLOSE = 1e-4
"""The relative error of a block that counts as a tile, unless its type is coarser."""
_MASKED = -1e8
"""Lower numbers count as zeros, since each program masks with its own."""

_Form = tuple[bool, tuple[int, ...]]
"""A block's kind (True for predicates) and its dimensions."""


class Tiles:
    """Making one runs both sides again, and raises EngineError."""

    def __init__(self, own: Recording, blocks: Collection[Node], other: Recording) -> None:
        self._marks: dict[Node, Array] = {}
        self._forms: defaultdict[_Form, list[Node]] = defaultdict(list)
        self.found: dict[Node, Node] = {}
        """For each block that the other run has, the array that holds it."""
        self.sought: set[Node] = set()
        """The blocks for which the other run has an array of their kind that is large enough."""
        own.revisit(lambda node, x: self._note(node, x) if node in blocks else None)
        other.revisit(self._search)

    def repeats_an_operand(self, node: Node) -> bool:
        """True if the instruction changed nothing this time, as a mask that keeps all does."""
        marks = (self._marks.get(x) for x in node.operands)
        return any(x is not None and np.allclose(x, self._marks[node], 1e-6, 0) for x in marks)

    def _note(self, node: Node, block: Array) -> None:
        if (x := _plain(block)) is not None and 0 < x.ndim <= _MOST_AXES:
            self._marks[node] = x.reshape(-1) @ _weights(x.size)
            self._forms[block.dtype == bool, x.shape].append(node)

    def _search(self, holder: Node, array: Array) -> None:
        if (x := _plain(array)) is None:
            return
        for (is_mask, dims), nodes in self._forms.items():
            if is_mask != (array.dtype == bool) or not (
                marks := list(_projected(x, dims, is_mask))
            ):
                continue
            self.sought.update(nodes)
            table = np.concatenate(marks)
            table = np.concatenate([table, -table]) if is_mask else table  # or its negation
            table = table[np.argsort(table[:, 0])]
            for node in (node for node in nodes if node not in self.found):
                own = self._marks[node]
                reach = np.linalg.norm(own) * max(_CLOSE, _step(node), _step(holder))
                near = table[slice(*np.searchsorted(table[:, 0], [own[0] - reach, own[0] + reach]))]
                if (np.linalg.norm(near - own, axis=1) <= reach).any():
                    self.found[node] = holder


def _step(node: Node) -> float:
    dtype = dtype_of(node.sample)
    return 2 * float(float_info(dtype).eps) if dtype.is_float else 0.0


def _plain(array: Array) -> Array | None:
    """Floats or predicates as f32, without the axes along which they only repeat."""
    if not array.size or not (array.dtype == bool or dtype_of(array).is_float):
        return None
    for axis in reversed(range(array.ndim)):
        first = array.take([0], axis)
        array = first.squeeze(axis) if (array == first).all() else array
    if array.dtype == bool:
        return np.where(array, np.float32(1), np.float32(-1))
    x = array.astype(np.float32)
    return np.where((x > _MASKED) & (x < -_MASKED), x, np.float32(0))


@cache
def _weights(size: int) -> Array:
    return np.random.default_rng(0).standard_normal((size, _PROJECTIONS), np.float32)


def _projected(x: Array, dims: tuple[int, ...], in_order: bool) -> Iterator[Array]:
    """The projections of the array's whole tiles, for each choice of axes.

    Masks keep their axes in order, since a triangle that is off by one is the other one's negation.
    """
    for axes in (combinations if in_order else permutations)(range(x.ndim), len(dims)):
        counts = [x.shape[axis] // size for axis, size in zip(axes, dims, strict=True)]
        if all(counts):
            moved = np.moveaxis(x, axes, range(-len(dims), 0))
            whole = (*moved.shape[: -len(dims)], *map(mul, counts, dims))
            cut = moved[tuple(map(slice, whole))]
            split = cut.reshape(-1, *(n for pair in zip(counts, dims, strict=True) for n in pair))
            tiles = split.transpose(0, *range(1, split.ndim, 2), *range(2, split.ndim, 2))
            yield tiles.reshape(-1, prod(dims)) @ _weights(prod(dims))
