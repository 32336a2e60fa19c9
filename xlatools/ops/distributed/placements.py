"""One array's sharding in terms of tiles and of a mesh's axes at once, and its three spellings."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

from xlatools.ops.distributed.meshes import Axis, Mesh, device_order
from xlatools.shapes import Shape
from xlatools.values.shards import Tiling

Index = tuple[int, ...]


@dataclass(frozen=True)
class Placement:
    """Which devices hold which tile of an array."""

    counts: Index
    """The number of tiles along each dimension."""
    subgroups: tuple[tuple[str, int], ...] = ()
    """Further dimensions of the tile assignment: `replicated`, `unreduced` or `manual`."""
    devices: Index = ()
    """The tile assignment, in row-major order. Empty if every device holds all, however many."""
    mesh: Mesh | None = None
    axes: tuple[tuple[Axis, ...], ...] = ()
    """The mesh's axes along each dimension, and then along each subgroup but `replicated`."""

    @staticmethod
    def along(
        mesh: Mesh, dims: Sequence[Sequence[Axis]], subgroups: Mapping[str, Sequence[Axis]]
    ) -> Placement:
        """Raises ValueError if the axes overlap."""
        axes = tuple(map(tuple, (*dims, *subgroups.values())))
        copies = mesh.groups([axis for some in axes for axis in some])
        sizes = [prod(axis.size for axis in some) for some in axes]
        kinds = (*zip(subgroups, sizes[len(dims) :], strict=True), ("replicated", len(copies)))
        devices = tuple(device for tile in zip(*copies, strict=True) for device in tile)
        return Placement(tuple(sizes[: len(dims)]), kinds, devices, mesh, axes)

    @staticmethod
    def of_blocks(whole: Index, block: Index, corners: Mapping[int, Index]) -> Placement | None:
        """From where each device's block of an array starts. None unless they tile it evenly."""
        if not all(block) or any(n % size for n, size in zip(whole, block, strict=True)):
            return None
        starts = [range(0, n, size) for n, size in zip(whole, block, strict=True)]
        devices = tuple(sorted(corners, key=lambda device: (corners[device], device)))
        copies = len(devices) // prod(map(len, starts))
        expected = [corner for corner in product(*starts) for _ in range(copies)]
        if [corners[device] for device in devices] != expected:
            return None
        return Placement(tuple(map(len, starts)), (("replicated", copies),), devices)

    @cached_property
    def _indices(self) -> dict[int, Index]:
        """Each device's place in the tile assignment, leaving out which copy it holds."""
        sizes = (*self.counts, *(size for _, size in self.subgroups))
        kinds = [*[""] * len(self.counts), *(kind for kind, _ in self.subgroups)]
        kept = [k for k, kind in enumerate(kinds) if kind != "replicated"]
        places = zip(self.devices, product(*map(range, sizes)), strict=False)
        return {device: tuple(index[k] for k in kept) for device, index in places}

    @cached_property
    def holders(self) -> dict[Index, list[int]]:
        """The devices that hold each tile."""
        found: dict[Index, list[int]] = {}
        for device, index in sorted(self._indices.items()):
            found.setdefault(index[: len(self.counts)], []).append(device)
        return found

    def count_of(self, kind: str) -> int:
        return prod(size for name, size in self.subgroups if name == kind)

    def shard(self, array: Shape) -> Shape:
        """Where a dimension does not divide evenly, XLA rounds up and pads the last shards."""
        return replace(array, dims=Tiling(self.counts, ()).shard_dims(array.dims))

    def ranges(self, array: Shape, tile: Index) -> list[range]:
        """The part of the array that a tile holds."""
        sides = zip(array.dims, self.shard(array).dims, tile, strict=True)
        return [range(size)[at * step : (at + 1) * step] for size, step, at in sides]

    def on(self, mesh: Mesh) -> Placement | None:
        """The same placement in terms of this mesh's axes, if they can express it."""
        if set(mesh.devices) != set(self.devices):
            return None
        kinds = [kind for kind, _ in self.subgroups if kind != "replicated"]
        factors = self._factors(mesh)
        axes = [
            [axis for axis, step in sorted(factors, key=lambda f: -f[1][k]) if step[k]]
            for k in range(len(self.counts) + len(kinds))
        ]
        rank = len(self.counts)
        try:
            named = Placement.along(mesh, axes[:rank], dict(zip(kinds, axes[rank:], strict=True)))
        except ValueError:
            return None
        same = named._indices == self._indices
        return replace(self, mesh=mesh, axes=named.axes) if same else None

    def on_some_mesh(self) -> Placement:
        """On a mesh that is made up for it, with its devices in order if that is possible."""
        in_order = tuple(sorted(self.devices))
        factors = self._factors(Mesh((("", len(in_order)),), in_order))
        grid = (*self.counts, *(size for _, size in self.subgroups))
        return (
            self.on(_made_up([axis.size for axis, _ in factors[::-1]], in_order))
            or self.on(_made_up(grid, self.devices))
            or self
        )

    def _factors(self, mesh: Mesh) -> list[tuple[Axis, Index]]:
        """The mesh's axes in parts, minor first, each with how far a step moves among the tiles."""
        found, stride = [], 1
        for name, size in mesh.sizes[::-1]:
            runs = _runs(lambda place: self._indices[mesh.devices[place]], size, stride)
            found += [(Axis(name, length, start), step) for length, start, step in runs]
            stride *= size
        return found

    def hlo_text(self) -> str:
        subgroups = [(kind, size) for kind, size in self.subgroups if size > 1 or not self.devices]
        kinds = [kind for kind, _ in subgroups]
        if self.mesh and not self.mesh.sizes and self.devices:
            return f"{{maximal device={self.devices[0]}}}"
        if prod(self.counts) == 1 and len(kinds) <= 1:
            return f"{{{kinds[0] if kinds else 'replicated'}}}"
        grid = ",".join(map(str, (*self.counts, *(size for _, size in subgroups))))
        last = f" last_tile_dims={{{', '.join(kinds)}}}" if kinds else ""
        if kinds == ["replicated"]:
            last = " last_tile_dim_replicate"
        return f"{{devices=[{grid}]{assignment_text(self.devices)}{last}}}"

    def _named(self) -> tuple[Sequence[Sequence[Axis]], Sequence[Axis]] | None:
        """The axes of each dimension and the unreduced ones. Manual ones have no such spelling."""
        kinds = [kind for kind, _ in self.subgroups if kind != "replicated"]
        if "manual" in kinds or (self.mesh is None and (self.devices or kinds)):
            return None
        rank = len(self.counts)
        return self.axes[:rank] or [()] * rank, [a for some in self.axes[rank:] for a in some]

    def shardy_text(self) -> str | None:
        if (named := self._named()) is None:
            return None
        if self.mesh and not self.mesh.sizes:
            return f"#sdy.sharding<mesh<[], device_ids=[{self.devices[0]}]>, []>"

        def braces(axes: Sequence[Axis]) -> str:
            return "{" + ", ".join(f'"{a.name}"{self._factor_text(a)}' for a in axes) + "}"

        unreduced = f", unreduced={braces(named[1])}" if named[1] else ""
        return f"#sdy.sharding<@mesh, [{', '.join(map(braces, named[0]))}]{unreduced}>"

    def spec_text(self) -> str | None:
        """JAX's PartitionSpec, which can name neither a part of an axis nor one device."""
        named = self._named()
        if named is None or (self.mesh and not self.mesh.sizes):
            return None
        if any(self._factor_text(axis) for some in self.axes for axis in some):
            return None
        names = [tuple(axis.name for axis in some) for some in named[0]]
        items = [repr(some[0] if len(some) == 1 else some or None) for some in names]
        if named[1]:
            items.append(f"unreduced={{{', '.join(repr(axis.name) for axis in named[1])}}}")
        return f"P({', '.join(items)})"

    def _factor_text(self, axis: Axis) -> str:
        """Shardy's `:(2)4`, for the part of size 4 that follows a part of size 2."""
        assert self.mesh is not None
        at = [name for name, _ in self.mesh.sizes].index(axis.name)
        sizes = [size for _, size in self.mesh.sizes[at:]]
        before = prod(sizes) // (axis.size * axis.stride)
        return "" if axis.size == sizes[0] else f":({before}){axis.size}"


def _made_up(sizes: Sequence[int], devices: Index) -> Mesh:
    kept = [size for size in sizes if size > 1] if prod(sizes) == len(devices) else []
    names = (chr(ord("a") + k) for k in range(26))
    return Mesh(tuple(zip(names, kept or [len(devices)], strict=False)), devices)


def _runs(
    value: Callable[[int], Index], size: int, stride: int
) -> Iterator[tuple[int, int, Index]]:
    """An axis in parts along which the value grows evenly: each one's length, stride and step."""

    def growth(place: int) -> Index:
        return tuple(a - b for a, b in zip(value(place), value(0), strict=True))

    while size > 1:
        step = growth(stride)
        uneven = (k for k in range(2, size) if growth(k * stride) != tuple(k * s for s in step))
        length = next(uneven, size)
        if size % length:
            return
        yield length, stride, step
        size, stride = size // length, stride * length


def assignment_text(devices: Index) -> str:
    """As a transposed iota where it is one: `<=[2,4]T(1,0)`."""
    runs = [*_runs(lambda place: (devices[place],), len(devices), 1)][::-1]
    by_step = sorted(runs, key=lambda run: run[2], reverse=True)
    text = f"[{','.join(str(run[0]) for run in by_step)}]"
    if runs != by_step:
        text += f"T({','.join(str(by_step.index(run)) for run in runs)})"
    is_iota = bool(runs) and device_order(text) == devices
    return f"<={text}" if is_iota else ",".join(map(str, devices))
