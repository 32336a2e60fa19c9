"""The audit: traced runs on the device, and the reference on each of their pieces."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

from xlatools.diagnostics import InputError
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.harness.audit.cuts import SPAN
from xlatools.harness.audit.replay import Check, Replay
from xlatools.harness.audit.values import Tracer
from xlatools.harness.evaluations import Arrays, Evaluations
from xlatools.harness.evidence import Finding, Question
from xlatools.harness.rounding import Look
from xlatools.ir import Instruction
from xlatools.ir.places import Place
from xlatools.limits import deadline_in
from xlatools.ops import Role, facts
from xlatools.ops.distributed.sharding import leaf_shardings
from xlatools.ops.platforms import platform_of
from xlatools.passes.edit.shardings import Shardings
from xlatools.passes.edit.trace import Key
from xlatools.runtime.devices import REFERENCE
from xlatools.values.arrays import are_equal, same_values, widened
from xlatools.values.compare import OutputComparison, compare_array, default_bounds
from xlatools.values.deferred import Array, np

MOST_FAULTS = 10
_REACH = 4
"""A piece that fails is judged again, from so many cuts further back."""
_MOST_UNSTABLE = 32
"""No further look would convict an unstable piece, nor acquit more than so many of them."""
_BATCH_BYTES = 64 << 20
"""The checks that are evaluated together."""
_DROWNED = 64
"""An operand is lost in a sum that is this many times larger."""


@dataclass(frozen=True)
class Fault:
    """A value that does not follow from those that the device gave before it."""

    place: Place
    comparison: OutputComparison
    piece: Case
    """The instructions from the earlier cuts to the fault, with the device's values as arguments."""
    places: dict[str, Place]
    """The places of the piece's instructions, by their names in the piece."""
    sources: dict[str, Instruction]
    """For the piece's parameters, the module's instructions that they stand for."""

    def sharded_piece(self, propagated: Shardings) -> Case:
        """The piece, with its arguments split as they are declared or propagated in the module."""
        split = {k: propagated.get(x.name) or leaf_shardings(x) for k, x in self.sources.items()}
        return self.piece.edited(self.piece.module, self.piece.values, split)

    @property
    def region(self) -> list[str]:
        return list(dict.fromkeys(place.instruction.name for place in self.places.values()))

    def to_json(self) -> dict[str, Any]:
        own = {"region": self.region, "comparison": self.comparison.to_json()}
        return self.place.to_json() | own


@dataclass(frozen=True)
class Audit:
    instructions: int
    """The number of instructions that compute or move something."""
    checked: int
    faults: Sequence[Fault] = ()

    def to_json(self) -> dict[str, Any]:
        faults = [fault.to_json() for fault in self.faults]
        return {**vars(self), "faults": faults, "skipped_trips": 0}


def _key(place: Place) -> Key:
    return place.computation, place.instruction.name


class Auditor:
    """Makes traced runs: first with dense cuts, and then with few, which is closer to the user's run."""

    def __init__(self, engine: Engine, case: Case) -> None:
        about = engine.describe()
        if about.platform == REFERENCE:
            message = "an audit holds a device against the reference, so it cannot judge that"
            raise InputError("usage", message, "name a device, as in --device cpu")
        if not about.takes_edits:
            message = "an audit changes the module, so it cannot go with --as-is or a cluster"
            raise InputError("usage", message, "leave one of them out")
        self._case, self._tracer = case, Tracer(engine, case)
        self._platform = platform_of(about.platform, about.kind)
        self._plans: list[frozenset[Key]] = [frozenset(self._tracer.cuts.dense())]
        self._runs, self._is_explained = 0, True
        self._faults: dict[Key, Fault] = {}
        self._checked: set[Key] = set()
        self.legal: list[Arrays] = []
        """The outputs of each run in which every piece was explained."""
        self.has_met_open = False
        """True if a piece had elements that may hold anything."""

    def audit(self, timeout: float | None = None, is_enough: Callable[[], bool] = bool) -> Audit:
        """Goes on until a run has faults or `is_enough`. `timeout` limits each. Raises EngineError."""
        self._tracer.timeout, every = timeout, self._tracer.cuts.computing
        while self._runs < len(self._plans) and not self._faults and not is_enough():
            self._run(self._plans[self._runs], deadline_in(timeout))
            self._runs += 1
        return Audit(len(every), len(self._checked & every), list(self._faults.values()))

    def _located(self, x: Place) -> Place:
        return Place.of(self._case.module, x.computation, x.instruction, x.iteration)

    def _run(self, keys: Collection[Key], deadline: float) -> None:
        outputs, self._is_explained = None, True
        for replay in self._tracer.replays(keys):
            if len(self._plans) == 1:
                self._plan(replay)
            outputs = outputs or [x.copy() for x in chain(*replay.outputs)]
            # Windows make up one run only if the device repeats itself.
            self._is_explained &= all(map(are_equal, outputs, chain(*replay.outputs)))
            batch, size = list[Check](), 0
            for _, of_one in groupby(replay.checks, lambda check: check.place):
                batch += (checks := list(of_one))
                size += sum(check.arrays.nbytes for check in checks)
                if size > _BATCH_BYTES or checks[-1] is replay.checks[-1]:
                    self._judge(replay, batch, deadline)
                    batch, size = [], 0
            if self._faults:
                return
        if outputs is not None and self._is_explained:
            self.legal.append(dict(enumerate(outputs)))

    def _plan(self, dense: Replay) -> None:
        cuts, drowning = self._tracer.cuts, set(_drowning(dense))
        plans = [cuts.unchecked] if cuts.has_loops else []  # each trip is then one piece
        plans += [cuts.sparse(phase) | drowning for phase in (SPAN, SPAN // 2)]
        self._plans += dict.fromkeys(map(frozenset, plans))

    def _judge(self, replay: Replay, checks: Sequence[Check], deadline: float) -> None:
        judged, doubted = self._doubts(replay, checks, 0, deadline)
        self._checked.update(map(_key, replay.places_in(replay.feeding(judged)).values()))
        if not doubted:
            return
        _, again = self._doubts(replay, [checks[n] for n in doubted], _REACH, deadline)
        numbers, seen = list(doubted), set[tuple[Key, bool]]()
        for k in again:
            check, (finding, got, expected) = checks[numbers[k]], doubted[numbers[k]]
            # Arithmetic that is regrouped need not overflow where the reference's does.
            in_range = finding.doubted & np.isfinite(widened(expected)).reshape(-1)
            key, self._is_explained = _key(check.place), False
            if facts(check.place.instruction.opcode).absorbs_products and not in_range.any():
                continue
            is_wrong = bool(finding.wrong[in_range].any() and again[k][0].wrong.any())
            if (key, is_wrong) in seen or key in self._faults or len(self._faults) == MOST_FAULTS:
                continue
            seen.add((key, is_wrong))
            piece = replay.case_of([check.computed])
            places = replay.places_in(piece.module.entry)
            # One instruction's rule is exact enough that nothing lies between right and wrong.
            ops = [facts(place.instruction.opcode) for place in places.values()]
            ops = [op for op in ops if op.role is not Role.VIEW]
            is_alone = len(ops) == 1 and ops[0].role not in (Role.OPAQUE, Role.CONTROL)
            if is_wrong or is_alone:
                bounds = default_bounds(expected)
                output = compare_array(got, expected, bounds, allowed=finding.limits)
                names = replay.sources.keys() & piece.module.signature.names
                sources = {name: replay.sources[name] for name in names}
                own = {name: self._located(place) for name, place in places.items()}
                self._faults[key] = Fault(self._located(check.place), output, piece, own, sources)

    def _doubts(
        self, replay: Replay, checks: Sequence[Check], reach: int, deadline: float
    ) -> tuple[list[str], dict[int, tuple[Finding, Array, Array]]]:
        """The pieces that could be judged. And by number, the checks that are not clearly legal,
        each with the device's array and the reference's."""
        pieces, count = replay.case_of([check.computed for check in checks], reach), len(checks)
        inexact = {i for i, x in enumerate(pieces.module.signature.names) if x in replay.inexact}
        evaluations = Evaluations(pieces, self._platform, deadline, inexact)
        expected = evaluations.plain()
        got = {i: checks[i % count].arrays[i // count, ...] for i in expected}
        judged = [checks[i % count].computed for i, x in got.items() if _has_a_number(x)]
        masks = {i: ~same_values(x, expected[i]).reshape(-1) for i, x in got.items()}
        questions = {i: Question(got[i], mask) for i, mask in masks.items() if mask.any()}
        for look in (Look.quick, Look.thorough):
            findings = look(Look(evaluations, questions, got))
            has_unjudged = any(finding.unjudged.any() for finding in findings.values())
            self.has_met_open |= has_unjudged and bool(evaluations.open_choices)
            left = {i for i, x in findings.items() if x.doubted.any()}
            if len(unstable := evaluations.unstable(left)) > _MOST_UNSTABLE:
                left, self._is_explained = left.difference(unstable), False
            questions = {i: x for i, x in questions.items() if i in left}
        return judged, {i % count: (findings[i], got[i], expected[i]) for i in sorted(questions)}


def _has_a_number(x: Array) -> bool:
    return not x.size or any(np.isfinite(widened(part)).any() for part in (x.flat[:1], x))


def _drowning(dense: Replay) -> Iterator[Key]:
    """The instructions whose values are lost in a sum, as a small update is in a weight."""
    values = {check.computed: check.arrays for check in dense.checks}
    makers = {id(arrays): dense.places.get(name) for name, arrays in values.items()}

    def size(arrays: Array) -> float:
        return float(np.abs(widened(arrays)).mean(dtype=float)) if arrays.size else 0.0

    for name, arrays in values.items():
        x = dense.instructions[name]
        if facts(x.opcode).term_signs and x.shape.dtype.is_inexact:
            for operand in map(dense.given.get, x.operands):
                maker = makers.get(id(operand))
                if maker and operand is not None and _DROWNED * size(operand) < size(arrays):
                    yield _key(maker)
