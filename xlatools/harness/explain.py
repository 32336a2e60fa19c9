"""Explaining a difference between two results, or failing to.

Each side that the reference did not compute must be legal for its own module. A quick look settles
the easy cases. The rest goes to the audit, if a device can run again; and what that leaves, or
all of it if there is no such device, gets a thorough look.
"""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import chain
from math import inf

from xlatools.analysis.flow import Taint
from xlatools.diagnostics import EngineError
from xlatools.harness.causes import with_known_causes
from xlatools.harness.evaluations import Arrays, Evaluations
from xlatools.harness.evidence import Finding, Question
from xlatools.harness.result import Result
from xlatools.harness.rounding import Look
from xlatools.ops.platforms import CPU
from xlatools.runtime.devices import F64
from xlatools.text import listed
from xlatools.values.arrays import are_equal, widened
from xlatools.values.causes import Cause
from xlatools.values.compare import EXACT, Bounds, OutputComparison, compare_array
from xlatools.values.deferred import Array, np


@dataclass
class Difference:
    """Outputs are counted through one device's, and on through the next one's."""

    sides: tuple[Result, Result]
    outputs: list[OutputComparison]
    """By the fixed tolerances at first. `explained` judges the asked ones again."""
    asked: dict[int, Array]
    """For each output that is still to be judged, a flat mask of its elements that differ."""
    deadline: float
    wrong: dict[int, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.got, self.expected = (list(chain(*side.outputs)) for side in self.sides)
        self.is_exact = F64 in (side.name for side in self.sides)  # so it never overflows

    def explained(self) -> list[OutputComparison]:
        for i in list(self.asked) if self.is_exact or not self.sides[1].case else ():
            # An overflow is legal for a narrow type, but is no rounding.
            a, b = (np.isfinite(widened(x[i])).reshape(-1) for x in (self.got, self.expected))
            if (alone := (a != b) & (b | self.is_exact)).any():
                self.note(i, Finding.of(alone, is_wrong=True), Cause.FINITE_ALONE)
        try:
            self.examine_all()
        except EngineError as error:
            self._give_up(list(self.asked), error, Cause.NO_REFERENCE)
        for i in (i for i in self.asked if self.outputs[i].status == "mismatch"):
            self.outputs[i] = self.outputs[i].as_legal("rounding")
        case = self.sides[0].case or self.sides[1].case
        if self.is_exact or not case:
            return self.outputs
        return with_known_causes(self.outputs, self.wrong, case, self.got, self.deadline)

    def examine_all(self) -> None:
        for side, other in (self.sides, self.sides[::-1]):
            if self.asked and not side.is_interpreted:
                self.examine(side, other, side.name)

    def note(self, i: int, finding: Finding, cause: Cause | None, detail: str = "") -> None:
        """Takes a finding into an output's comparison. One that is wrong is not asked again."""
        first = self.outputs[i]
        pair, bounds = (self.got[i], self.expected[i]), Bounds(first.atol, first.rtol)
        if finding.wrong.any():
            output = compare_array(*pair, bounds, allowed=finding.limits)
            output = replace(output, status="mismatch")
            self.wrong |= {i: finding.doubted} if cause in (None, Cause.FAULT) else {}
            del self.asked[i]
        elif first.status == "inconclusive" and (finding.is_clear or not first.ok):
            return  # the other side's doubt is at least as grave
        else:
            output = compare_array(*pair, bounds, unjudged=finding.doubted | finding.unjudged)
            if not finding.is_clear or 2 * output.judged < output.elements:
                output = replace(first, status="inconclusive", judged=output.judged)
        self.outputs[i] = replace(output, cause=cause, detail=detail)

    def _give_up(self, positions: Collection[int], error: EngineError, cause: Cause) -> None:
        cause = Cause.OUT_OF_TIME if error.rule == "engine.timeout" else cause
        for i in positions:
            self.note(i, Finding.of(self.asked[i]), cause, error.diagnostics[0].message)

    def examine(self, side: Result, other: Result, name: str) -> None:
        case, arrays = side.case or other.case, dict(enumerate(chain(*side.outputs)))
        assert case
        # Expected values may have been computed from the arguments before those were rounded.
        inexact = range(len(case.arrays) if side.name == "expected" else 0)
        platform = side.platform or other.platform or CPU
        evaluations = Evaluations(case, platform, self.deadline, inexact)
        questions = {}
        for i, mask in self.asked.items():
            table = Bounds(self.outputs[i].atol, self.outputs[i].rtol)
            is_typed = i % evaluations.width in side.typed
            questions[i] = Question(arrays[i], mask, table if is_typed else EXACT)
        findings = Look(evaluations, questions, arrays).quick()
        is_cheap = side.can_be_audited and evaluations.is_cheap  # so audit what drowns, too
        more = {i for i, x in findings.items() if is_cheap and x.unjudged.any()}
        between = {i: x for i, x in findings.items() if not x.wrong.any()}
        between = {i: x for i, x in between.items() if not x.is_clear or i in more}
        legal, why = list[Arrays](), "no device can be audited for it"
        if between and side.can_be_audited:
            for i in self._audit(side, arrays, between):
                del findings[i], between[i]
            legal, why = side.auditor.legal, "the audit's runs gave other outputs"
        findings |= Look(evaluations, {i: questions[i] for i in between}, arrays).thorough(legal)
        choices = listed(sorted(evaluations.open_choices))
        for i, finding in findings.items():
            if finding.wrong.any():
                is_named = side.engine and other.engine and not other.is_interpreted
                self.note(i, finding, Cause.ONE_SIDE if is_named else None, name)
            elif finding.doubted.any():
                self.note(i, finding, Cause.UNDECIDED, why)
            elif finding.unjudged.any():
                self.note(i, finding, Cause.OPEN if choices else Cause.NOISE, choices)

    def _audit(self, side: Result, arrays: Arrays, between: dict[int, Finding]) -> set[int]:
        """Audit a side, and return the outputs that the audit settles, either way."""
        assert side.case
        auditor, width = side.auditor, len(side.outputs[0])

        def repeated() -> set[int]:
            return {i for i in between for run in auditor.legal if are_equal(run[i], arrays[i])}

        try:
            timeout = max(self.deadline - time.monotonic(), 1e-9) if self.deadline < inf else None
            audit = auditor.audit(timeout, lambda: len(repeated()) == len(between))
        except EngineError as error:
            self._give_up(between, error, Cause.NO_AUDIT)
            return set(between)
        settled = set() if auditor.has_met_open else repeated()
        for x in (fault.place.instruction for fault in audit.faults):
            fed = Taint(side.case.module, lambda op: op.instruction.name == x.name).outputs  # noqa: B023
            for i in [i for i in between if i % width in fed and i not in settled]:
                finding = Finding.of(between[i].doubted | between[i].unjudged, is_wrong=True)
                self.note(i, finding, Cause.FAULT, f"{x.name} ({x.opcode})")
                settled.add(i)
        return settled
