"""The devices that a module runs on: its replicas and partitions, and the groups among them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.ir import Instruction, Module
from xlatools.ops.asynchronous import Start
from xlatools.ops.base import Context
from xlatools.ops.distributed.collectives import COLLECTIVES, Collective, Grid, Ids
from xlatools.ops.distributed.meshes import Groups
from xlatools.ops.distributed.sharding import ENTERING, LEAVING, sharded_over
from xlatools.ops.registry import make_op
from xlatools.ops.traits import plain_opcode
from xlatools.text import counted

HEADER_KEYS = ("replica_count", "num_partitions")

_OPCODES = frozenset({*COLLECTIVES, *(f"{name}-start" for name in COLLECTIVES)})


class Annotated(NamedTuple):
    """The most devices that a sharding spans, and the instruction that has it, if one does."""

    devices: int
    instruction: Instruction | None


def collectives(module: Module) -> Iterator[Collective]:
    """The collectives that are valid in themselves. A start stands for the op that it begins."""
    if module.opcodes.isdisjoint(_OPCODES):
        return
    context = Context.of(module)
    for computation in module.computations.values():
        for instruction in computation:
            if instruction.opcode in _OPCODES:
                try:
                    op = make_op(instruction, context)
                    shape = op.result_shape(computation.operand_shapes(instruction))
                except (InputError, KeyError):
                    continue
                op = op.inner if isinstance(op, Start) else op
                if isinstance(op, Collective) and shape.compatible(
                    instruction.shape, ignore_precision=True
                ):
                    yield op


def device_groups(module: Module, x: Instruction, grid: Grid) -> Groups:
    """The devices in each group or pair of a collective, as device 0 sees them. Raises InputError."""
    op = make_op(replace(x, opcode=plain_opcode(x.opcode)), Context.of(module))
    if not isinstance(op, Collective):
        return ()
    groups = op.groups or [range(op.ids.count(grid))]
    return tuple(op.ids.devices(group, grid, 0) for group in groups)


def has_manual_regions(module: Module) -> bool:
    return not module.targets.isdisjoint(ENTERING + LEAVING)


def widest_sharding(module: Module) -> Annotated:
    widest = Annotated(sharded_over(module.attributes.get("frontend_attributes", "")), None)
    for instruction in module.instructions():
        text = instruction.attributes.get("sharding")
        if text and sharded_over(text) > widest.devices:
            widest = Annotated(sharded_over(text), instruction)
    return widest


def grid_of(module: Module) -> Grid:
    """The counts in the header; or, if it has neither, those that the groups and shardings imply."""
    if not module.attributes.keys().isdisjoint(HEADER_KEYS):
        return Grid(*(int(module.attributes.get(key, 1)) for key in HEADER_KEYS))
    most = dict.fromkeys(Ids, 1) | {Ids.PARTITION: widest_sharding(module).devices}
    for op in collectives(module):
        most[op.ids] = max(most[op.ids], op.implied_count)
    partitions = most[Ids.PARTITION]
    # With several partitions, the size of a group that takes them all does not count replicas.
    replicas = max(most[Ids.REPLICA], most[Ids.REPLICA_WITH_PARTITIONS] if partitions == 1 else 1)
    replicas = max(
        [replicas, *(op.named_count for op in collectives(module) if op.ids.of_replicas)]
    )
    if partitions > 1 or ("replica-id" in module.opcodes and "partition-id" not in module.opcodes):
        return Grid(max(replicas, most[Ids.DEVICE] // partitions), partitions)
    return Grid(replicas, max(most[Ids.DEVICE] // replicas, 1))


def grid_faults(module: Module) -> Iterator[Diagnostic]:
    """Groups and shardings that do not suit the number of devices."""
    try:
        grid = grid_of(module)
    except ValueError:
        return  # a fault of the header, which is reported as that
    if min(grid) < 1:
        return
    for op in collectives(module):
        try:
            op.check_grid(grid)
        except InputError as error:
            yield from error.diagnostics
    if grid.partitions > 1 or has_manual_regions(module):
        devices, instruction = widest_sharding(module)
        if devices not in (1, grid.partitions):
            has = counted(grid.partitions, "partition")
            yield Diagnostic(
                "sharding.devices",
                f"the module is sharded over {devices:,} devices, but has {has}",
                f"give it {devices} with num_partitions or --partitions",
                instruction.span("sharding") if instruction else module.span,
            )
