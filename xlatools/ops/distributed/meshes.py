"""The ways that HLO lists devices: one by one, as a transposed iota, or along a mesh's axes.

Each parser raises ValueError with what it expected.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from xlatools.text import braced

Groups = tuple[tuple[int, ...], ...]

MOST_LISTED = 1 << 20
"""Devices in one list. A module that names more is not valid."""

_LIST = r"[0-9]{1,9}(?:,[0-9]{1,9})*"
_IOTA = rf"\[({_LIST})\](?:T\(({_LIST})\))?"
_NAME = r"""(?:'[^']*'|"[^"]*")"""
_AXIS = re.compile(rf"({_NAME})(?::\(([0-9]{{1,9}})\)([0-9]{{1,9}}))?")
_SPELLINGS = "groups such as {{0,1},{2,3}}, [2,2]<=[4] or mesh['x'=2,'y'=2] {'y'}"


def numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", text)))


def bare(text: str) -> str:
    """Without comments, or the spaces that are outside names."""
    return re.sub(rf"({_NAME})|/\*.*?\*/|\s+", lambda found: found[1] or "", text)


def _count(dims: Iterable[int]) -> int:
    count = prod(dims)
    if not 0 < count <= MOST_LISTED:
        raise ValueError(f"a list of 1 to {MOST_LISTED:,} devices")
    return count


def device_order(text: str) -> tuple[int, ...]:
    """The devices in `3,1,2,0` or `[2,2]T(1,0)`."""
    if re.fullmatch(_LIST, text):
        return numbers(text)
    found = re.fullmatch(_IOTA, text)
    if found is None:
        raise ValueError("devices such as 0,2,1,3 or [2,2]T(1,0)")
    dims = numbers(found[1])
    order = numbers(found[2]) if found[2] else range(len(dims))
    if sorted(order) != list(range(len(dims))):
        raise ValueError(f"a T(...) that names each of the {len(dims)} dimensions once")
    _count(dims)
    devices = [0]
    for axis in order:
        stride = prod(dims[axis + 1 :])
        devices = [start + i * stride for start in devices for i in range(dims[axis])]
    return tuple(devices)


class Axis(NamedTuple):
    """An axis of a mesh, or a factor of one: it steps through the mesh's places by `stride`."""

    name: str
    size: int
    stride: int


@dataclass(frozen=True)
class Mesh:
    sizes: tuple[tuple[str, int], ...]
    devices: tuple[int, ...]

    @staticmethod
    def parse(axes: str, order: str | None = None) -> Mesh:
        """From bare text such as `'x'=2,'y'=4`, and the order of its devices if it has one."""
        one = rf"({_NAME})=([0-9]{{1,9}})"
        if not re.fullmatch(rf"(?:{one}(?:,{one})*)?", axes):
            raise ValueError("a mesh such as ['x'=2,'y'=4]")
        sizes = tuple((name[1:-1], int(size)) for name, size in re.findall(one, axes))
        count = _count(size for _, size in sizes)
        devices = device_order(order) if order else tuple(range(count))
        if len(devices) != count or len(dict(sizes)) != len(sizes):
            raise ValueError(f"a mesh with distinct axes, and a device for each of {count} places")
        return Mesh(sizes, devices)

    def axes(self, text: str) -> list[Axis]:
        """The axes that a text names, as `'x'`, or as `'x':(2)4` for a factor."""
        found, names = [], [name for name, _ in self.sizes]
        for quoted, before, size in _AXIS.findall(text):
            if (name := quoted[1:-1]) not in names:
                raise ValueError(f"axes that the mesh has, not {quoted}")
            whole, *minor = (size for _, size in self.sizes[names.index(name) :])
            taken = int(before) * int(size) if size else whole
            if not taken or whole % taken:
                raise ValueError(f"a factor of {quoted} that divides {whole}")
            found.append(Axis(name, int(size or whole), prod(minor) * whole // taken))
        return found

    def groups(self, axes: Sequence[Axis]) -> Groups:
        """The sets of devices that differ only along `axes`, of which the first varies slowest."""
        if prod(axis.size for axis in axes) <= len(self.devices):
            steps = [range(0, axis.size * axis.stride, axis.stride) for axis in axes]
            offsets = [sum(step) for step in product(*steps)]
            places = range(len(self.devices))
            starts = [p for p in places if not any(p // a.stride % a.size for a in axes)]
            if len(starts) * len(offsets) == len(places) and len(set(offsets)) == len(offsets):
                return tuple(tuple(self.devices[s + o] for o in offsets) for s in starts)
        raise ValueError("axes that do not overlap")


@lru_cache(maxsize=256)
def spanned_axes(meshes: tuple[Mesh, ...], groups: Groups) -> tuple[str, ...]:
    """The axes along which the devices of some group differ, on the mesh that fits them best."""
    found = []
    for mesh in meshes:
        places = dict(zip(mesh.devices, product(*(range(n) for _, n in mesh.sizes)), strict=True))
        if all(device in places for group in groups for device in group):
            axes = [
                axis
                for k, axis in enumerate(mesh.sizes)
                if any(len({places[device][k] for device in group}) > 1 for group in groups)
            ]
            found.append(axes)
    best = min(found, key=lambda axes: (prod(size for _, size in axes), len(axes)), default=[])
    return tuple(name for name, _ in best)


@lru_cache(maxsize=256)
def listed_groups(text: str) -> Groups:
    """The lists in `{{0,1},{2,3}}`."""
    text, one = bare(text), rf"\{{(?:{_LIST})?\}}"
    if not re.fullmatch(rf"\{{(?:{one}(?:,{one})*)?\}}", text):
        raise ValueError("lists such as {{0,1},{2,3}}")
    return tuple(map(numbers, re.findall(r"\{[^{}]*\}", text[1:-1])))


@lru_cache(maxsize=256)
def replica_groups(text: str) -> Groups:
    """The groups in any spelling. None at all means one group of everybody."""
    text = bare(text)
    if text.startswith("{"):
        return listed_groups(text)
    if found := re.fullmatch(r"\[([0-9]{1,9}),([0-9]{1,9})\]<=(\[.*)", text):
        count, size, devices = int(found[1]), int(found[2]), device_order(found[3])
        if count * size != len(devices):
            raise ValueError(f"groups that hold {len(devices)} devices in all, not {count * size}")
        return tuple(devices[i : i + size] for i in range(0, len(devices), size))
    if found := re.fullmatch(r"mesh\[([^\]]*)\](?:,device_ids=\((.*?)\))?\{([^{}]*)\}", text):
        mesh = Mesh.parse(found[1], found[2])
        if not _AXIS.sub("", found[3]).strip(","):
            return mesh.groups(mesh.axes(found[3]))
    if found := re.fullmatch(r"(?:maximal_mesh|single_device)\[device_id=([0-9]{1,9})\]\{\}", text):
        return ((int(found[1]),),)
    raise ValueError(_SPELLINGS)


def groups_text(groups: Iterable[Iterable[int]]) -> str:
    return "{" + ",".join(map(braced, groups)) + "}"
