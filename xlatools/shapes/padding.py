"""Which dimensions a tiled layout pads, and which order of dimensions would be padded least."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from math import perm, prod
from typing import NamedTuple

from xlatools.shapes.memory import padded_elements, physical_dims, require_bounded_array
from xlatools.shapes.shape import COMBINE, Shape

MOST_ORDERS = 50_000
"""The limit on the orders of dimensions that are tried for one array."""


class Padding(NamedTuple):
    """One cause of padding. The growths of all an array's causes multiply to its own."""

    cause: str
    """`dimension`; `rank`, if the tile has more dimensions than the array; or `tail`, for L(n)."""
    dimensions: tuple[int, ...]
    """The padded dimension, or those that a `*` folds into one."""
    size: int
    padded: int

    @property
    def growth(self) -> float:
        return self.padded / self.size


def paddings(array: Shape) -> list[Padding]:
    """Everything that pads a bounded array, the worst first."""
    require_bounded_array(array)
    if not array.layout.tiles or not array.size:
        return []
    stored = physical_dims(array)
    padded: dict[frozenset[int], int] = {}
    for origin, size in zip(_origins(array), stored, strict=True):
        padded[origin] = padded.get(origin, 1) * size
    found = [Padding("tail", (), prod(stored), padded_elements(array))]
    for origin, size in padded.items():
        axes = tuple(sorted(axis for axis in origin if axis >= 0))
        cause = "dimension" if axes else "rank"
        found.append(Padding(cause, axes, prod(array.dims[axis] for axis in axes), size))
    return sorted((p for p in found if p.padded > p.size), key=lambda p: -p.growth)


def _origins(array: Shape) -> list[frozenset[int]]:
    """The dimensions that each physical one is part of. Those that a tile adds are negative."""
    origins = [frozenset([axis]) for axis in array.layout.major_to_minor]
    for tile in array.layout.tiles:
        origins = [frozenset([-n - 1]) for n in range(len(origins), len(tile))] + origins
        for i, step in enumerate(tile, -len(tile)):
            if step == COMBINE:
                both = origins[i] | origins[i + 1]
                origins = [both if origin & both else origin for origin in origins]
        kept = [origins[i] for i, step in enumerate(tile, -len(tile)) if step != COMBINE]
        origins[-len(tile) :] = kept + kept
    return origins


def reorderings(array: Shape) -> Iterator[Shape] | None:
    """The array with each choice of dimensions under its tiles, starting with its own.

    Of choices that differ only among dimensions of one size, some are left out. None if there are
    more than MOST_ORDERS.
    """
    order, reach = array.layout.minor_to_major, _reach(array)
    by_size: dict[int, list[int]] = {}
    for axis in order:
        by_size.setdefault(array.dims[axis], []).append(axis)
    distinct = {axis for axes in by_size.values() for axis in axes[:reach]}
    if perm(len(distinct), reach) > MOST_ORDERS:
        return None
    orders = (
        (*minor, *(axis for axis in order if axis not in minor))
        for minor in permutations([axis for axis in order if axis in distinct], reach)
    )
    return (replace(array, layout=replace(array.layout, minor_to_major=o)) for o in orders)


def _reach(array: Shape) -> int:
    """How many of the most minor dimensions the tiles touch."""
    reach = made = 0
    for tile in array.layout.tiles:
        reach += max(len(tile) - made, 0)
        made = max(made - len(tile), 0) + 2 * (len(tile) - tile.count(COMBINE))
    return min(reach, array.rank)


def least_padded(array: Shape) -> Shape | None:
    """The array in the order of dimensions that its tiles pad least; itself, if none is better.

    None if there are too many orders to try.
    """
    if not paddings(array):
        return array
    candidates = reorderings(array)
    return None if candidates is None else min(candidates, key=padded_elements)
