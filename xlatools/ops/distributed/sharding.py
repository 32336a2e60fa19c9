"""How an array is split over devices, as GSPMD and Shardy write it."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import NamedTuple

from xlatools.ir import Instruction, Module
from xlatools.ir.strings import nested, unquote
from xlatools.ops.distributed.meshes import Mesh, bare, device_order, numbers
from xlatools.text import counted
from xlatools.values.shards import Tiling

SHARDY_ENTRY, SHARDY_EXIT = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"
ENTERING = (SHARDY_ENTRY, "SPMDFullToShardShape")
LEAVING = (SHARDY_EXIT, "SPMDShardToFullShape")
"""The calls at the edges of a manual region, inside which each device sees only its own shard."""
SHARDY_RESULT = "xla.sdy.FuncResultSharding"
"""The call that holds the sharding of a result."""

_BRACES = re.compile(nested("{", "}", 5))
_SHARDY_MESH = r"mesh<\[([^\]]*)\](?:,device_ids=\[([0-9,]*)\])?>"
_ANY_MESH = re.compile(
    r"mesh<?\[([^\]]*)\](?:,device_ids=(?:\[([0-9,]*)\]>|\((.*?)\)(?=,[\[a-z]|\})))?"
)
_MESH_KEYS = ("frontend_attributes", "sharding", "replica_groups")
_MADE_UP_AXIS = re.compile(r"_?axis_[0-9]+")

TILES = re.compile(
    r"devices=\[([0-9,]{1,999})\](?:<=)?(\[[0-9,]+\](?:T\([0-9,]+\))?|[0-9,]*[0-9])"
    r"(?: ?(last_tile_dim_replicate)| ?last_tile_dims=\{((?:(?:replicated|manual|unreduced),? ?)+)\})?"
)
"""Finds each tiled sharding in a text. `Tiles.parse` reads one."""


class Tiles(NamedTuple):
    """A sharding such as `{devices=[2,1,2]<=[4] last_tile_dim_replicate}`."""

    counts: tuple[int, ...]
    """The number of tiles along each of the array's dimensions."""
    subgroups: tuple[tuple[str, int], ...]
    """The kind and the size of each further dimension: `replicated`, `manual` or `unreduced`."""
    devices: tuple[int, ...]

    @staticmethod
    def parse(text: str) -> "Tiles":
        """Takes the text with its braces or without. Raises ValueError with what was expected."""
        found = TILES.fullmatch(re.sub(r"^\{(.*)\}$", r"\1", bare(text)))
        if found is None:
            raise ValueError("a sharding such as {replicated} or {devices=[2,1]<=[2]}")
        grid, devices = numbers(found[1]), device_order(found[2])
        kinds = ["replicated"] if found[3] else re.findall(r"\w+", found[4] or "")
        if prod(grid) != len(devices) or len(set(devices)) != len(devices):
            raise ValueError(f"{counted(prod(grid), 'distinct device')}, one for each tile")
        if (rank := len(grid) - len(kinds)) < 0:
            raise ValueError(f"a size for each of {counted(len(kinds), 'subgroup')}")
        return Tiles(grid[:rank], tuple(zip(kinds, grid[rank:], strict=True)), devices)


@lru_cache(maxsize=1024)
def sharded_over(text: str) -> int:
    """How many devices a `sharding` attribute or Shardy's meshes span; 1 if they do not say."""
    text, tiled = _unescaped(text), []
    for found in TILES.finditer(text):
        with suppress(ValueError):  # `hlo check` reports it
            tiled.append(len(Tiles.parse(found[0]).devices))
    meshes = re.findall(r"mesh<?\[([^\]]{0,9999})\]", text)
    sizes = (prod(map(int, re.findall(r"=([0-9]{1,9})", axes))) for axes in meshes)
    return max([1, *tiled, *sizes])


def named_meshes(module: Module) -> tuple[Mesh, ...]:
    """The meshes whose axes the user named, the most often mentioned first."""
    holders = [module.attributes, *(x.attributes for x in module.instructions())]
    plain = (each for each in holders if "device_ids" not in each)  # it belongs to the groups
    texts = Counter(each[key] for each in plain for key in _MESH_KEYS if key in each)
    meshes: Counter[Mesh] = Counter()
    for text, count in texts.items():
        for axes, listed, iota in _ANY_MESH.findall(_unescaped(text)) if "mesh" in text else ():
            with suppress(ValueError):  # `hlo check` reports it
                meshes[Mesh.parse(axes, listed or iota)] += count
    return tuple(
        mesh
        for mesh, _ in meshes.most_common()
        if not all(_MADE_UP_AXIS.fullmatch(name) for name, _ in mesh.sizes)
    )


def leaf_shardings(x: Instruction) -> list[str | None]:
    """The sharding that an instruction declares for each leaf of its shape, unless it is manual."""
    text, leaves = x.attributes.get("sharding"), len(list(x.shape.leaves()))
    parts = _BRACES.findall(text[1:-1]) if text and re.match(r"\{\s*\{", text) else [text] * leaves
    if len(parts) != leaves:
        return [None] * leaves
    return [None if re.search("manual|unknown", part or "") else part for part in parts]


class Named(NamedTuple):
    """A sharding that names the axes of a mesh."""

    mesh: Mesh
    dims: tuple[str, ...]
    """The axes that split each dimension, as in `{'x','y'}`. Empty if it is not split at all."""
    manual: tuple[str, ...]


def named_shardings(text: str) -> list[Named]:
    """One for each array, in a `sharding` such as `{mesh['x'=2], [{'x'}, {}]}`."""
    if "unreduced" in text:
        raise ValueError("it has unreduced axes")
    found = []
    for part in bare(text).split("{mesh[")[1:]:
        head = re.match(r"([^\]]*)\](?:,device_ids=\((.*?)\)(?=,[\[a-z]|\}))?(?:,\[(.*?)\])?", part)
        if head is None:
            raise ValueError(f"its sharding is {text}")
        mesh, rest = Mesh.parse(head[1], head[2]), part[head.end() :]
        manual = re.search(r",manual(?:=\{(.*?)\})?", rest)
        names = [axis.name for axis in mesh.axes(manual[1] or head[1])] if manual else []
        found.append(Named(mesh, tuple(re.findall(r"\{[^{}]*\}", head[3] or "")), tuple(names)))
    return found


def _along(mesh: Mesh, dims: Sequence[str], names: Collection[str]) -> Tiling:
    """The tiling by those of each dimension's axes that are among `names`."""
    split = [[axis for axis in mesh.axes(dim) if axis.name in names] for dim in dims]
    counts = tuple(prod(axis.size for axis in dim) for dim in split)
    return Tiling(counts, mesh.groups([axis for dim in split for axis in dim]))


def gspmd_tiling(text: str, rank: int, partitions: int) -> Tiling:
    """The tiling in a `sharding` attribute. Raises ValueError for one that is more than that."""
    text = bare(re.sub(r"\smetadata=\{.*\}(?=\s*\}$)", "", text))
    if text == "{replicated}":
        return Tiling.of([1] * rank, range(partitions))
    if text.startswith("{mesh[") and "manual" not in text:
        ((mesh, dims, _),) = named_shardings(text)
        return _along(mesh, dims or ["{}"] * rank, dict(mesh.sizes))
    try:
        counts, subgroups, devices = Tiles.parse(text)
    except ValueError:
        raise ValueError(f"its sharding is {text or 'not given'}") from None
    if any(kind != "replicated" for kind, _ in subgroups):
        raise ValueError(f"its sharding is {text}")
    if len(counts) != rank:
        raise ValueError(f"its sharding {text} does not suit its rank")
    return Tiling.of(counts, devices)


def shardy_tilings(edge: Instruction, module: Module) -> list[Tiling]:
    """The tiling of each array at an edge of a Shardy region, along that region's manual axes."""
    text = _unescaped(edge.attributes.get("frontend_attributes", ""))
    manual = re.search(r"manual_axes\{([^{}]*)\}", text)
    listed = re.search(
        r"xla\.sdy\.(?:in|out)_shardings=#sdy\.sharding_per_value<\[(.*?)\]>(?=,xla|\})", text
    )
    if manual is None or listed is None:
        raise ValueError("it does not give its shardings and its manual axes")
    if "unreduced" in listed[1]:
        raise ValueError("it has unreduced axes")
    header = _unescaped(module.attributes.get("frontend_attributes", ""))
    meshes: Mapping[str, tuple[str, str]] = {
        name: (axes, order)
        for name, axes, order in re.findall(rf"([\w.$]+)=#sdy\.{_SHARDY_MESH}", header)
    }
    tilings = []
    for name, axes, order, dims in re.findall(
        rf"<(?:@([\w.$]+)|{_SHARDY_MESH}),\[([^\]]*)\]", listed[1]
    ):
        if name and name not in meshes:
            raise ValueError(f"the header does not define its mesh {name}")
        mesh = Mesh.parse(*meshes.get(name, (axes, order)))
        names = {axis.name for axis in mesh.axes(manual[1])}
        tilings.append(_along(mesh, re.findall(r"\{[^{}]*\}", dims), names))
    return tilings


def _unescaped(text: str) -> str:
    """Shardy's attributes without the quotes that HLO may put around them."""
    quoted = r'=("(?:[^"\\]|\\.)*")'
    return bare(re.sub(quoted, lambda found: f"={unquote(found[1])}", text))
