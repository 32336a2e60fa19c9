"""The values of chosen instructions during a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import InputError, Note
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.formats.load import Loaded
from xlatools.harness.arguments import Given
from xlatools.harness.case import make_case, require_editable
from xlatools.harness.prepare import with_loan
from xlatools.ir import Instruction, Module
from xlatools.ir.places import Place, matching
from xlatools.jobs.debug.births import Holder
from xlatools.jobs.debug.nans import find_nan
from xlatools.jobs.debug.visits import (
    EDGE,
    Visits,
    count_of,
    on_device,
    on_reference,
    values_in_visit,
)
from xlatools.jobs.run import Run, Runner
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.edit.inline import stepped_through
from xlatools.passes.edit.trace import Key
from xlatools.reference.schedule import in_loops
from xlatools.runtime.devices import REFERENCE
from xlatools.text import counted, listed
from xlatools.values.arrays import flatten
from xlatools.values.deferred import Array, Value
from xlatools.values.jsonable import array_json


@dataclass(frozen=True)
class Sighting:
    """One value of an instruction. Its place has an iteration if it runs more than once."""

    place: Place
    device: str
    arrays: Sequence[Array]
    holder: Holder | None = None

    def to_json(self) -> dict[str, Any]:
        values = [array_json(array) for array in self.arrays]
        replica = {"replica": self.holder.number} if self.holder else {}
        return {**self.place.to_json(), "device": self.device, **replica, "values": values}


def choose(module: Module, patterns: Sequence[str]) -> dict[Key, Instruction]:
    """The instructions that the globs match, apart from those in combiners and comparators."""
    stepped = {computation.name for computation in stepped_through(module)}
    chosen: dict[Key, Instruction] = {}
    for pattern, found in zip(patterns, matching(module, patterns), strict=True):
        if not any(computation.name in stepped for computation, _ in found):
            message = (
                f"{pattern} is in a combiner, a comparator or a computation that nothing calls"
            )
            raise InputError(
                "instruction.combiner", message, "print its caller", found[0][1].span()
            )
        chosen |= {(c.name, x.name): x for c, x in found if c.name in stepped}
    return chosen


def watch(
    case: Case, chosen: Mapping[Key, Instruction], engine: Engine, timeout: float | None = None
) -> tuple[list[Sighting], list[Note]]:
    """The values of the instructions, and notes for the user."""
    module, spread = case.module, spread_of(case.module)
    is_manual = has_manual_regions(module)
    grid = spread.grid if is_manual else spread.holders
    seen = on_device(case, chosen, engine, timeout)
    rest = [key for key in chosen if key not in seen]
    seen |= on_reference(case, rest, timeout) if rest else {}
    sightings = []
    for key, x in chosen.items():
        each, device = seen[key], REFERENCE if key in rest else engine.name
        is_shared = is_manual and all(_bits(other) == _bits(each[0]) for other in each[1:])
        sightings += [
            Sighting(
                Place.of(module, key[0], x, n if len(values) > 1 else None),
                device,
                [*flatten(value)],
                None if is_shared else Holder.of(grid, number),
            )
            for number, values in enumerate(each[:1] if is_shared else each)
            for n, value in values
        ]
    notes = []
    if never := [key[1] for key in chosen if not any(seen[key])]:
        notes.append(f"{listed(never)} never ran")
    if engine.name != REFERENCE and (others := [key[1] for key in rest if any(seen[key])]):
        which = "in a module with manual regions" if is_manual else f"of {listed(others)}"
        notes.append(f"values {which} are the reference's")
    long = max((count_of(visits) for each in seen.values() for visits in each), default=0)
    if long > 2 * EDGE:
        notes.append(f"of up to {counted(long, 'iteration')}, the first and last {EDGE} are shown")
    return sightings, [Note("printed", text) for text in notes]


@dataclass(frozen=True)
class Printed:
    run: Run
    entry: str
    printed: list[Sighting] | None

    def to_json(self) -> dict[str, Any]:
        """The `printed` key, to merge into the run's JSON."""
        return {} if self.printed is None else {"printed": [x.to_json() for x in self.printed]}


def run_and_print(
    runner: Runner, loaded: Loaded, given: Sequence[Given], patterns: Sequence[str], nans: bool
) -> Printed:
    """Run the module as it is for its outputs, and again for the values to show."""
    options, engine = runner.options, runner.engines[0]
    require_editable(options)
    case = with_loan(make_case(loaded, given, options), options)
    chosen = choose(case.module, patterns)
    run = runner.run_case(case)
    printed, remarks = watch(case, chosen, engine, options.timeout) if patterns else (None, [])
    if nans and not (run.nans and run.nans.outputs):
        run = replace(run, nans=find_nan(case, engine, run.replicas, options.timeout))
    run = replace(run, notes=(*run.notes, *runner.remarks(case.module, run.spread), *remarks))
    return Printed(run, case.module.entry_name, printed)


def _bits(visits: Visits) -> list[bytes]:
    return [array.tobytes() for _, value in visits for array in flatten(value)]


def received(
    case: Case,
    computation: str,
    names: Sequence[str],
    engine: Engine,
    iteration: int = 0,
    timeout: float | None = None,
) -> tuple[list[list[Array]], str]:
    """Each device's arrays for these instructions in one run of a computation, and who gave them."""
    module = case.module
    if computation not in {c.name for c in stepped_through(module)}:
        message = f"{computation} is a combiner, a comparator or never called: it has no one set of values"
        raise InputError("instruction.combiner", message, "extract its caller")
    if not iteration and computation not in in_loops(module):
        keys = [(computation, name) for name in names]
        seen = on_device(case, keys, engine, timeout)
        if all(key in seen and all(seen[key]) for key in keys):
            firsts = ([visits[0][1] for visits in seen[key]] for key in keys)
            return _by_device(firsts), engine.name
    values, before = values_in_visit(case, computation, names, iteration, timeout)
    if len(values) < len(names):
        message = (
            f"{computation} runs {counted(before, 'time')}, so it has no iteration {iteration}"
        )
        if values or before > iteration:
            message = f"nothing in {computation} needs the instruction, so it receives nothing"
        raise InputError("instruction.unreached", message, "iterations count from 0")
    return _by_device(values[name] for name in names), REFERENCE


def _by_device(values: Iterable[Sequence[Value]]) -> list[list[Array]]:
    return [list(flatten(each)) for each in zip(*values, strict=True)] or [[]]
