"""Manual regions, such as a `shard_map`. Their values are shards, so no cut may go through one."""

from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import facts
from xlatools.ops.distributed.sharding import ENTERING, LEAVING, SHARDY_EXIT


def is_exit(x: Instruction) -> bool:
    return x.target in LEAVING


def in_regions(computation: Computation) -> set[str]:
    """The instructions that belong to a region's exit: from its entrance on, but no constants.

    The constraint before an entrance is among them, because it says how the array is split.
    """
    needed, found = set[str](), set[str]()
    for x in reversed(list(computation)):
        if x.name in needed and x.opcode != "constant":
            found.add(x.name)
        if x.target in ENTERING and x.name in found:
            found.update(y.name for y in computation.operands(x) if _holds_sharding(y, x))
        elif x.name in needed or is_exit(x):
            needed.update(x.operands)
    return found


def _holds_sharding(operand: Instruction, entrance: Instruction) -> bool:
    return operand.target == "Sharding" and "sharding" in entrance.attributes


def entrances(computation: Computation) -> list[str]:
    return [x.name for x in computation if x.target in ENTERING]


def local_computations(module: Module) -> set[str]:
    """The computations that run inside a manual region."""
    called = [
        callee
        for computation in module.computations.values()
        for name in in_regions(computation)
        for callee in computation.instructions[name].callees
    ]
    return {computation.name for computation in module.callees_first(called)}


def outside_regions(module: Module) -> set[int]:
    """The `id`s of what works on whole arrays: the outermost entrances, and what holds no region.

    Constants and the making and parting of tuples are left out, since regions may use them too.
    """
    local, holding, found = local_computations(module), set[str](), set[int]()
    for computation in module.callees_first([module.entry_name]):
        inside = in_regions(computation)
        for x in computation:
            if x.target in ENTERING + LEAVING or not holding.isdisjoint(x.callees):
                holding.add(computation.name)
                is_outside = x.target in ENTERING
            else:
                is_outside = x.name not in inside and not facts(x.opcode).is_plumbing
            if is_outside and computation.name not in local:
                found.add(id(x))
    return found if regions_are_whole(module) else set()


def regions_are_whole(module: Module) -> bool:
    """True if shards come only from entrances and go only to exits. XLA aborts if they do not."""
    return all(map(_is_whole, module.computations.values()))


def _is_whole(computation: Computation) -> bool:
    inside = in_regions(computation)
    shards = {name for name in inside if computation.instructions[name].target != "Sharding"}
    for x in computation:
        if x.name in inside:
            is_broken = x.opcode == "parameter" or x is computation.root
        else:
            is_broken = x.target in ENTERING or not (is_exit(x) or shards.isdisjoint(x.operands))
        if is_broken or (x.target == SHARDY_EXIT and not _follows_a_call(computation, x)):
            return False
    return True


def _follows_a_call(computation: Computation, x: Instruction) -> bool:
    """Shardy finds a region's body by its call, which may stand behind a constraint or a tuple."""
    return all(
        y.opcode == "call"
        or (
            (y.opcode == "get-tuple-element" or y.target == "Sharding")
            and _follows_a_call(computation, y)
        )
        for y in computation.operands(x)
    )
