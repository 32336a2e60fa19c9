"""How a module is spread over devices, and setting the counts in its header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from xlatools.diagnostics import EngineError, InputError
from xlatools.ir import Instruction, Module
from xlatools.ops.distributed.collectives import Grid, Ids
from xlatools.ops.distributed.grid import (
    HEADER_KEYS,
    collectives,
    grid_faults,
    grid_of,
    has_manual_regions,
)

T = TypeVar("T")

MOST_DEVICES = 1024
"""Devices that are simulated on one machine, by the reference or as virtual CPU devices."""


@dataclass(frozen=True)
class Spread:
    grid: Grid
    partitioner: str | None = None
    """"shardy" or "gspmd", for a sharded module that has yet to be partitioned."""

    @property
    def replicas(self) -> int:
        return self.grid.replicas

    @property
    def partitions(self) -> int:
        return self.grid.partitions

    @property
    def devices(self) -> int:
        return self.grid.devices

    @property
    def is_global(self) -> bool:
        """True if the module's shapes are those of whole arrays, and not of shards."""
        return self.partitioner is not None

    @property
    def is_plain(self) -> bool:
        """True for an ordinary module on one device."""
        return self.devices == 1 and not self.is_global

    @property
    def holders(self) -> Grid:
        """The devices that take arguments and give outputs of their own."""
        return Grid(self.replicas) if self.is_global else self.grid

    @property
    def copies(self) -> int:
        return self.holders.devices


def spread_of(module: Module) -> Spread:
    grid = grid_of(module)
    if not has_manual_regions(module) and (grid.partitions == 1 or _is_partitioned(module)):
        return Spread(grid)
    return Spread(grid, "shardy" if _uses_shardy(module) else "gspmd")


def _is_partitioned(module: Module) -> bool:
    """The partitioner renames the entry, and only after it can partitions talk to each other."""
    return (
        module.is_scheduled
        or re.search(r"_spmd(\.|$)", module.entry_name) is not None
        or "partition-id" in module.opcodes
        or any(op.ids is not Ids.REPLICA for op in collectives(module))
        or not any(
            i.attributes.get("sharding", "{manual}") != "{manual}" or _is_shardy(i)
            for i in module.instructions()
        )
    )


def _is_shardy(instruction: Instruction) -> bool:
    attributes = instruction.attributes
    return (
        instruction.target.startswith("xla.sdy.")
        or "xla.sdy.sharding" in attributes.get("frontend_attributes", "")
        or "mesh[" in attributes.get("sharding", "")
    )


def _uses_shardy(module: Module) -> bool:
    if any(instruction.target.startswith("SPMD") for instruction in module.instructions()):
        return False  # Shardy has been at work already, if it was to be
    return "xla.sdy." in module.attributes.get("frontend_attributes", "") or any(
        map(_is_shardy, module.instructions())
    )


def with_counts(
    module: Module, replicas: int | None = None, partitions: int | None = None
) -> Module:
    """The module with these counts, or else its own, in its header. Its groups must suit them."""
    own = grid_of(module)
    grid = Grid(replicas or own.replicas, partitions or own.partitions)
    if replicas and not partitions and module.attributes.keys().isdisjoint(HEADER_KEYS):
        # Global device ids imply a number of devices, and not how they are arranged.
        implied = Grid(replicas, max(own.devices // replicas, 1))
        if not any(grid_faults(with_header(module, implied))) and not spread_of(module).is_global:
            grid = implied
    if grid.devices == own.devices == 1:
        return module
    is_declared = grid == own and not module.attributes.keys().isdisjoint(HEADER_KEYS)
    module = with_header(module, grid).standing_for(module.original if is_declared else None)
    if faults := list(grid_faults(module)):
        raise InputError.of(faults)
    return module


def with_header(module: Module, grid: Grid) -> Module:
    counts = dict(zip(HEADER_KEYS, map(str, grid), strict=True))
    return replace(module, attributes={**module.attributes, **counts})


def for_each(spread: Spread, arguments: Sequence[T]) -> list[T]:
    """One list of arguments for each holder. A single one goes to them all."""
    if len(arguments) not in (1, spread.copies):
        message = f"the module has {spread.holders}, but got arguments for {len(arguments)}"
        raise InputError("argument.count", message, "give arguments for each, or for one")
    return list(arguments) * (spread.copies // len(arguments))


def require_simulable(devices: int) -> None:
    if devices > MOST_DEVICES:
        message = f"{devices:,} devices are more than the limit of {MOST_DEVICES:,} for one machine"
        raise EngineError("limit.devices", message, "use fewer replicas or partitions")
