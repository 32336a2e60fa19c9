"""Following an axis through a run: one that is split over devices, or the batch.

A value in a `shard_map` is a shard, and one of a larger batch has more rows, so neither can be
compared with the other run's as it stands. Once it is known where those axes went, the shards can
be joined and the extra rows dropped.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from xlatools.ops import Op
from xlatools.ops.distributed.collectives import AllToAll, Collective, Permute, ReduceScatter
from xlatools.values.deferred import Array, np
from xlatools.values.shards import Tiling


class Split(NamedTuple):
    """A factor of an axis."""

    axis: int
    outer: int = 1
    """The product of the factors before it, in an axis that a reshape has merged."""
    tiles: tuple[int, ...] = ()
    """Which tile each partition holds. Empty for the batch."""
    is_lone: bool = False
    """True if a tile is one element thick, so that an axis of size 1 may stand for it."""


class Splits(NamedTuple):
    """How one device's array stands to the value that is compared."""

    batch: tuple[Split, ...] = ()
    devices: tuple[Split, ...] = ()
    is_partial: bool = False
    """True if devices hold parts that are no tiles, such as the terms of a sum."""

    def entering(self, tiling: Tiling, dims: Sequence[int]) -> Splits:
        """The splits of a shard of this array with these dimensions, in a manual region."""
        indices = zip(*(at for _, (_, at) in sorted(tiling.places.items())), strict=True)
        new = (
            Split(axis, 1, tiles, dims[axis] == 1)
            for axis, tiles in enumerate(indices)
            if any(tiles)
        )
        return self._replace(devices=(*self.devices, *new))

    def leaving(self, tiling: Tiling) -> Splits:
        """The splits of the whole array, after a manual region."""
        return Splits(self.batch, tuple(_pooled(self.devices, tiling.copies)))

    @property
    def holders(self) -> dict[tuple[int, ...], int]:
        """The first partition that holds each tile."""
        tiles = enumerate(zip(*(split.tiles for split in self.devices), strict=True))
        return {at: partition for partition, at in reversed(list(tiles))}

    def joined(self, shards: Mapping[int, Array]) -> Array:
        """The whole array, from the shard of each of the `holders`."""
        holders, counts = self.holders, [max(split.tiles) + 1 for split in self.devices]
        stack = np.stack([shards[holders[at]] for at in product(*map(range, counts))])
        dims = list(stack.shape[1:])
        starts = [1, *(prod(dims[: x.axis]) * x.outer for x in self.devices), prod(dims)]
        runs = [after // before for before, after in pairwise(starts)]
        for split, count in zip(self.devices, counts, strict=True):
            dims[split.axis] *= count
        n = len(counts)
        order = [n, *(axis for i in range(n) for axis in (i, n + 1 + i))]
        return stack.reshape(*counts, *runs).transpose(order).reshape(dims)

    def shared(self, array: Array, share: Fraction) -> Array:
        """The array with only this share of its batch."""
        kept, count = share.as_integer_ratio()
        for axis, outer, *_ in self.batch:
            before, size, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
            if array.size and not size % (outer * count):
                rows = array.reshape(prod(before) * outer, count, -1)[:, :kept]
                array = rows.reshape(*before, size // count * kept, *after)
        return array


def result_splits(op: Op, operands: Sequence[Splits], index: int) -> Splits:
    """The splits of one array of an op's result, from those of each of its operands."""
    results = op.shape.arrays()
    if isinstance(op, Collective) and len(results) == len(operands):  # each travels by itself
        operands = [x if i == index else Splits() for i, x in enumerate(operands)]
    elif results[index].rank != results[0].rank:
        return Splits()
    batch, found = dict[Split, None](), dict[tuple[int, ...], list[Split]]()
    for i, operand in enumerate(operands):
        batch |= dict.fromkeys(filter(None, (_moved(op, i, split) for split in operand.batch)))
        for split in operand.devices:
            found.setdefault(split.tiles, []).extend(filter(None, [_moved(op, i, split)]))
    is_partial = any(operand.is_partial for operand in operands) or not all(found.values())
    dims = results[index].dims
    # JAX drops an axis of size 1 before it broadcasts, so one operand may have lost its place.
    devices = [min(each, key=lambda x: dims[x.axis]) for each in found.values() if each]
    if isinstance(op, Collective) and not isinstance(op, Permute):
        groups = op.groups or (tuple(range(op.peers.grid.partitions)),)
        devices, is_partial = list(_pooled(devices, groups)), False
        if isinstance(op, ReduceScatter | AllToAll) and op.dimensions:
            places = sorted((member, i) for group in groups for i, member in enumerate(group))
            axis = op.dimensions[0]
            is_lone = dims[axis] == (len(groups[0]) if isinstance(op, AllToAll) else 1)
            devices.append(Split(axis, 1, tuple(i for _, i in places), is_lone))
    splits = Splits(tuple(batch), tuple(sorted(devices, key=lambda x: x[:2])), is_partial)
    if devices and not _is_grid(splits, dims):
        return Splits(splits.batch, (), True)
    return splits


def _is_grid(splits: Splits, dims: Sequence[int]) -> bool:
    """True if every tile has a holder, and the factors divide their axes."""
    devices = splits.devices
    if len({len(x.tiles) for x in devices}) > 1 or not prod(dims):
        return False
    ends = [y.outer if y.axis == x.axis else dims[x.axis] for x, y in pairwise(devices)]
    divides = all(
        not end % x.outer for x, end in zip(devices, [*ends, dims[devices[-1].axis]], strict=True)
    )
    return divides and len(splits.holders) == prod(max(x.tiles) + 1 for x in devices)


def _moved(op: Op, operand: int, split: Split) -> Split | None:
    x = op.operand_shapes[operand]
    if op.opcode not in ("reshape", "bitcast"):
        stays = isinstance(op, Collective)
        axis = split.axis if stays else op.result_axis(operand, split.axis)
        return None if axis is None else split._replace(axis=axis)
    start, before = prod(x.dims[: split.axis]) * split.outer, 1
    for axis, size in enumerate(op.shape.dims):
        is_last = axis == op.shape.rank - 1
        if before * size > start or (before == start and split.is_lone) or is_last:
            divides = before and not start % before
            return split._replace(axis=axis, outer=start // before) if divides else None
        before *= size
    return None


def _pooled(splits: Iterable[Split], groups: Iterable[Sequence[int]]) -> Iterator[Split]:
    """What is left of the splits, once the devices of each group hold the same."""
    for split in splits:
        least: dict[int, int] = {}
        for group in groups:
            members = [device % len(split.tiles) for device in group]
            least |= dict.fromkeys(members, min(split.tiles[i] for i in members))
        ranks = {tile: i for i, tile in enumerate(sorted(set(least.values())))}
        if len(ranks) > 1:
            yield split._replace(tiles=tuple(ranks[tile] for _, tile in sorted(least.items())))
