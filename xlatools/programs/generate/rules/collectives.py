"""Instructions that span the devices of a site's grid."""

from xlatools.builder import Node
from xlatools.ops.distributed.collectives import Ids
from xlatools.programs.generate.rules.reductions import is_summable, plain_combiner
from xlatools.programs.generate.rules.table import rule
from xlatools.programs.generate.site import Site
from xlatools.text import braced


def _spelling(site: Site, ids: Ids) -> dict[str, object]:
    """The attributes that say what the numbers in groups stand for."""
    return {
        "channel_id": None if ids is Ids.REPLICA else len(site.b.instructions) + 1,
        "use_global_device_ids": ids is Ids.DEVICE or None,
    }


def _ids(site: Site, *, pools: bool) -> Ids:
    """A pooling collective can span replicas and partitions at once."""
    kinds = [Ids.DEVICE, Ids.REPLICA_WITH_PARTITIONS] if pools else [Ids.PARTITION]
    grid = site.grid
    return site.pick([Ids.REPLICA] * (grid.replicas > 1) + kinds * (grid.partitions > 1))


def _groups(site: Site, *, pools: bool) -> tuple[int, dict[str, object]]:
    """How many devices a group has, and the attributes for such groups."""
    ids = _ids(site, pools=pools)
    count = ids.count(site.grid)
    size = site.pick([count, *(n for n in range(1, count + 1) if count % n == 0)])
    order = site.shuffled(range(count)) if site.chance() else range(count)
    groups = braced(braced(order[at : at + size]) for at in range(0, count, size))
    if size == count and ids is not Ids.DEVICE and site.chance():
        groups = "{}"
    size *= site.grid.partitions if ids is Ids.REPLICA_WITH_PARTITIONS else 1
    return size, {"replica_groups": groups, **_spelling(site, ids)}


def _divisible(site: Site, x: Node, size: int) -> tuple[Node, int]:
    """The array, padded so that so many can share one of its dimensions; and that dimension."""
    axis = site.between(0, x.shape.rank - 1)
    return site.b.pad(x, {axis: (0, -x.shape.dims[axis] % size)}, 1), axis


def _several(site: Site, x: Node) -> list[Node]:
    return [x, site.operand(x.shape)] if site.chance(0.2) else [x]


@rule("all-reduce", weight=3)
def all_reduce(site: Site, opcode: str) -> Node:
    x, (_, groups) = site.subject(is_summable), _groups(site, pools=True)
    combiner = plain_combiner(site, x.shape.dtype)
    return site.b.op(opcode, *_several(site, x), shape=None, to_apply=combiner, **groups)


@rule("reduce-scatter", weight=2)
def reduce_scatter(site: Site, opcode: str) -> Node:
    size, groups = _groups(site, pools=True)
    x, axis = _divisible(site, site.subject(is_summable, 1), size)
    shape = x.shape.with_dims(n // size if at == axis else n for at, n in enumerate(x.shape.dims))
    combiner = plain_combiner(site, x.shape.dtype)
    return site.b.op(opcode, x, shape=shape, dimensions=[axis], to_apply=combiner, **groups)


@rule("all-gather", weight=2)
def all_gather(site: Site, opcode: str) -> Node:
    x, (size, groups) = site.subject(least_rank=1), _groups(site, pools=True)
    axis = site.between(0, x.shape.rank - 1)
    shape = x.shape.with_dims(n * size if at == axis else n for at, n in enumerate(x.shape.dims))
    return site.b.op(opcode, x, shape=shape, dimensions=[axis], **groups)


@rule("all-to-all", weight=2)
def all_to_all(site: Site, opcode: str) -> Node:
    x, (size, groups) = site.subject(least_rank=1), _groups(site, pools=False)
    if size <= 4 and site.chance(0.3):
        others = [site.operand(x.shape) for _ in range(size - 1)]
        return site.b.op(opcode, x, *others, shape=None, **groups)
    x, axis = _divisible(site, x, size)
    return site.b.op(opcode, x, shape=None, dimensions=[axis], **groups)


@rule("collective-broadcast", weight=0.2)
def collective_broadcast(site: Site, opcode: str) -> Node:
    return site.b.op(opcode, site.subject(), shape=None, **_groups(site, pools=False)[1])


@rule("collective-permute", weight=2)
def collective_permute(site: Site, opcode: str) -> Node:
    ids = _ids(site, pools=False)
    everybody = range(ids.count(site.grid))
    pairs = list(zip(site.shuffled(everybody), site.shuffled(everybody), strict=True))
    text = braced(map(braced, pairs[: site.pick([len(pairs), site.between(1, len(pairs))])]))
    x = site.subject()
    return site.b.op(opcode, x, shape=None, source_target_pairs=text, **_spelling(site, ids))


@rule("replica-id", "partition-id")
def own_id(site: Site, opcode: str) -> Node:
    b, x = site.b, site.subject()
    return b.op("select", b.compare(b.op(opcode), "LT", 1), x, site.operand(x.shape))
