"""One instruction and what feeds it as a module, with the values that it really received."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xlatools.diagnostics import InputError, Note, require_at_least
from xlatools.formats.load import Loaded
from xlatools.harness.options import RunOptions
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.places import matching
from xlatools.ops.distributed.sharding import leaf_shardings
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.edit.excerpt import beyond, excerpt
from xlatools.passes.edit.regions import entrances, in_regions, local_computations
from xlatools.passes.edit.shardings import (
    spread_like,
    with_parameter_shardings,
    without_shardings,
)
from xlatools.passes.library.table import with_kernels_expanded
from xlatools.text import listed
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.engines.case import Case
    from xlatools.jobs.run import Runner


def find(module: Module, name: str) -> tuple[Computation, Instruction]:
    """The one instruction of this name. The entry's goes first."""
    found = matching(module, [name])[0]
    in_entry = [
        pair for pair in found if pair[0] is module.entry and pair[1].name == name.lstrip("%")
    ]
    if len(found) > 1 and not in_entry:
        names = listed(f"{computation.name}/{x.name}" for computation, x in found)
        raise InputError("instruction.ambiguous", f"{name} could mean {names}", "name one of them")
    return (in_entry or found)[0]


def extract(module: Module, within: Computation, name: str, depth: int | None = None) -> Module:
    """Operands beyond `depth` levels, and the computation's own parameters, are its parameters.

    A part of a manual region is a module for each device's shards.
    """
    require_at_least(depth, "--depth", 0)
    cut = set() if depth is None else beyond(within, name, depth)
    if name in in_regions(within):
        return without_shardings(excerpt(module, [name], cut.union(entrances(within)), within))
    part = excerpt(module, [name], cut, within)
    if within.name in local_computations(module):
        return without_shardings(part)
    arrays = {x.name: leaf_shardings(x) for x in within if x.name in cut and x.shape.is_array}
    return spread_like(with_parameter_shardings(part, module, arrays), module)


@dataclass(frozen=True)
class Extraction:
    module: Module
    computation: str
    instruction: str
    notes: Sequence[Note] = ()
    arrays: Sequence[Array] = ()
    """What the part's parameters received, if that was asked for."""
    device: str | None = None
    """The device that gave `arrays`."""


def extraction(loaded: Loaded, name: str, depth: int | None, options: RunOptions) -> Extraction:
    """The part alone. Nothing runs."""
    module = loaded.valid_module()
    try:
        within, root = find(module, name)
    except InputError:
        if not module.has_kernels:
            raise
        within, root = find(module := with_kernels_expanded(module), name)
    part, notes = extract(module, within, root.name, depth), list[Note]()
    if options.stubs or options.fill_elided:
        from xlatools.harness.prepare import prepare

        part, notes, _ = prepare(part, options)
    return Extraction(part, within.name, root.name, notes)


def extraction_with_values(
    case: Case, name: str, depth: int | None, runner: Runner, iteration: int = 0
) -> Extraction:
    """The part, and what it receives when the whole case runs."""
    from xlatools.engines.case import stacked
    from xlatools.jobs.debug.values import received

    within, root = find(case.module, name)
    part = extract(case.module, within, root.name, depth)
    names, timeout = part.signature.names, runner.options.timeout
    each, device = received(case, within.name, names, runner.engines[0], iteration, timeout)
    arrays = stacked(each[:: max(len(each) // spread_of(part).copies, 1)])
    return Extraction(part, within.name, root.name, case.notes, arrays, device)
