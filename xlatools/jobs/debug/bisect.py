"""Where a failure starts, and which compiler passes it needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import Note
from xlatools.engines.case import Case
from xlatools.formats.partitioner_dumps import PARTITIONER
from xlatools.harness.audit.audit import Audit, Fault
from xlatools.harness.result import Result
from xlatools.harness.trial import Outcome
from xlatools.ir import Instruction
from xlatools.ir.places import Place
from xlatools.jobs.debug import guilty_passes
from xlatools.jobs.debug.guilty_passes import is_partitioner_wrong, needs_partitions
from xlatools.jobs.debug.locate import Location, Locator
from xlatools.jobs.debug.oracle import Oracle, whole_only_note
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.passes.asynchronous import without_async

_UNREPEATED = Note("unrepeated", "the failure did not show again, so the place may be wrong")
_ONLY_AUDITED = Note("audit", "an audit found the fault, but its piece does not fail by itself")
_VERDICTS = {"hang": "crash", "error": "crash"}


@dataclass(frozen=True)
class Bisection:
    outcome: Outcome
    """The whole module's outcome."""
    place: Place | None = None
    inside: tuple[Place, ...] = ()
    region: tuple[Place, ...] = ()
    confirmed: bool = False
    local: Outcome | None = None
    """The outcome of the region alone."""
    passes_tried: tuple[str, ...] | None = None
    """None if there was no search."""
    passes: tuple[str, ...] = ()
    workarounds: tuple[str, ...] = ()
    compiles: int = 1
    """Before the search of the passes."""
    notes: tuple[Note, ...] = ()
    audit: Audit | None = None
    only_when_partitioned: bool | None = None
    """None if the module is not sharded, or cannot be judged on one partition."""

    @property
    def verdict(self) -> str:
        return _VERDICTS.get(self.outcome.kind, self.outcome.kind)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "instruction": self.place and self.place.instruction.name,
            "place": self.place and self.place.to_json(),
            "inside": [place.to_json() for place in self.inside],
            "confirmed": self.confirmed,
            "region": [place.instruction.name for place in self.region],
            "failure": self.outcome.to_json(),
            "passes": list(self.passes),
            "passes_tried": None if self.passes_tried is None else list(self.passes_tried),
            "workarounds": list(self.workarounds),
            "compiles": self.compiles,
            "only_when_partitioned": self.only_when_partitioned,
            **({"audit": self.audit.to_json()} if self.audit else {}),
        }


def bisect(
    oracle: Oracle,
    case: Case,
    *,
    search_passes: bool = True,
    audit: bool = False,
    expected: Result | None = None,
    advance: Callable[[str], None] = lambda doing: None,
) -> Bisection:
    start = oracle.start(case, audit=audit, expected=expected)
    whole, (outcome, case, failure, _), fault = case, start, start.fault
    if failure is None:
        region = tuple(fault.places.values()) if fault else ()
        notes = (_ONLY_AUDITED,) if fault else ()
        return Bisection(
            outcome, fault.place if fault else None, (), region, audit=start.audit, notes=notes
        )

    def fails(part: Case) -> bool:
        advance(f"trying {part.size:,} instructions")
        return oracle.repeats(part, failure) is not None

    found, failing = Bisection(outcome, audit=start.audit, notes=(whole_only_note(oracle),)), case
    if oracle.can_judge_parts(failure):
        plain = case.edited(without_async(case.module))
        location = Locator(fails, oracle.values, oracle.shardings).locate(plain)
        local = oracle.repeats(location.case, failure)
        if local and has_manual_regions(case.module):  # it cannot run on one device, but a part may
            failing = location.case
        found = Bisection(
            outcome,
            *_places(whole, location, fault),
            confirmed=location.confirmed and local is not None,
            local=local,
            audit=start.audit,
            notes=() if local else (_UNREPEATED,),
        )
    found = replace(found, compiles=oracle.compiles)
    found = replace(found, only_when_partitioned=needs_partitions(oracle, failing))
    if search_passes and oracle.device.compiles:
        return _with_passes(found, oracle, case, failure, advance)
    return found


def _with_passes(
    found: Bisection, oracle: Oracle, case: Case, failure: Outcome, advance: Callable[[str], None]
) -> Bisection:
    """No sharded module compiles without the partitioner, so its output is judged instead."""
    tried = tuple(guilty_passes.passes_at_work(oracle, case))
    is_wrong = is_partitioner_wrong(oracle, case, failure)
    others = [name for name in tried if name != PARTITIONER]
    curing = [] if is_wrong else guilty_passes.curing_passes(oracle, case, others, advance)
    if is_wrong or (is_wrong is None and found.only_when_partitioned and not curing):
        return replace(found, passes_tried=tried, passes=(PARTITIONER,))
    options = oracle.device.describe().options or {}
    lines = (
        guilty_passes.flags_line({**options, **guilty_passes.disabling(oracle.device, name)})
        for name in curing
    )
    return replace(found, passes_tried=tried, passes=(*curing,), workarounds=(*lines,))


def _places(
    case: Case, at: Location, fault: Fault | None
) -> tuple[Place, tuple[Place, ...], tuple[Place, ...]]:
    def place(computation: str, x: Instruction, iteration: int | None = None) -> Place:
        if fault and computation == case.module.entry_name:
            return fault.places.get(x.name, fault.place)  # a piece is flat, with names of its own
        return Place.of(case.module, computation, x, iteration)

    return (
        place(at.computation, at.instruction),
        tuple(place(e.computation, e.instruction, e.iteration) for e in at.inside),
        tuple(place(*member) for member in at.region),
    )
