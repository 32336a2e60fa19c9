"""Running a batch of cases, and picking out those that fail.

Most of a small compile is fixed cost, so the device gets a batch as one module.
"""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from random import Random
from typing import NamedTuple

from xlatools.diagnostics import EngineError
from xlatools.engines.case import Case
from xlatools.harness.judge import judge
from xlatools.harness.result import Result
from xlatools.harness.trial import Outcome
from xlatools.jobs.debug.oracle import Oracle
from xlatools.jobs.fuzz.causes import Outline
from xlatools.jobs.fuzz.faults import fast_math, is_declined
from xlatools.jobs.fuzz.source import Source
from xlatools.passes.edit.side_by_side import side_by_side

_TYPE = re.compile(r"\b(pred|bf|[sufc])(?:(?<=f)em\w*)?\b")
"""What a signature, which has no digits, keeps of an element type."""
_QUOTED_NAME = re.compile(r'"[a-z][a-z-]*(?=[.\d]*")')
_BATCH_SECONDS = 10.0
_MOST_RISK_IN_BATCH = 0.05
"""Past this chance of a crash, running a module alone is cheaper than taking its batch apart."""


class Failure(NamedTuple):
    number: int
    case: Case
    outcome: Outcome
    seconds: float

    @property
    def kind(self) -> str:
        return self.outcome.kind

    @property
    def label(self) -> str | None:
        return label_of(self.outcome)


class Hazard(NamedTuple):
    """What a known crash or hang needs. Each costs as much as dozens of modules."""

    outline: Outline
    rate: float
    """The share of such modules that have failed."""


@dataclass
class Explored:
    tried: int = 0
    inconclusive: int = 0
    """The tried cases of which no output could be judged."""
    skipped: int = 0
    declined: Counter[str] = field(default_factory=Counter)
    failures: list[Failure] = field(default_factory=list)
    risked: Counter[Outline] = field(default_factory=Counter)
    """How many modules were tried in spite of each hazard."""

    def add(self, other: Explored) -> None:
        """Add another's counts to these."""
        self.tried += other.tried
        self.inconclusive += other.inconclusive
        self.skipped += other.skipped
        self.declined += other.declined
        self.risked += other.risked


class _Entry(NamedTuple):
    number: int
    case: Case
    expected: Result


def label_of(outcome: Outcome) -> str | None:
    """What tells a failure's cause without a reduction."""
    if outcome.kind == "crash" and "(SIGFPE)" in (outcome.message or ""):
        return f"{outcome.signature} in an integer division"
    if outcome.kind == "crash" and ":" in outcome.signature:
        # One check may cover a whole pass, so the instruction that it names counts too.
        return "".join([outcome.signature, *_QUOTED_NAME.findall(outcome.message or "")[:1]])
    return _TYPE.sub("", outcome.signature) if outcome.kind == "error" else fast_math(outcome)


def explore(oracle: Oracle, source: Source, numbers: range, hazards: Sequence[Hazard]) -> Explored:
    found, together = Explored(), []
    for number in numbers:
        case = source.case(number)
        outline = Outline.of(case.module)
        risks = [hazard for hazard in hazards if outline.holds(hazard.outline)]
        if any(Random(number).random() < hazard.rate for hazard in risks):
            found.skipped += 1
            continue
        try:
            entry = _Entry(number, case, Result.of(oracle.against, case, oracle.timeout))
        except EngineError:
            found.skipped += 1
            continue
        found.tried += 1
        found.risked.update(hazard.outline for hazard in risks)
        if sum(hazard.rate for hazard in risks) > _MOST_RISK_IN_BATCH or len(case.arguments) > 1:
            _alone(oracle, number, case, found)
        else:
            together.append(entry)
    _together(oracle, together, found)
    return found


def _together(oracle: Oracle, entries: Sequence[_Entry], found: Explored) -> None:
    if len(entries) < 2:
        for entry in entries:
            _alone(oracle, entry.number, entry.case, found)
        return
    cases = [entry.case for entry in entries]
    batch = Case.of(side_by_side([x.module for x in cases]), [a for x in cases for a in x.arrays])
    outcome, suspects = oracle.within(_BATCH_SECONDS).attempt(batch, compared=False), []
    if outcome.is_fine:
        outputs = iter(outcome.got)
        for entry in entries:
            own = list(islice(outputs, len(entry.expected.outputs[0])))
            got = Result(oracle.device.name, [own], entry.case)
            comparison = judge(got, entry.expected, oracle.tolerance)[0].comparison
            if all(output.ok for output in comparison.outputs):
                found.inconclusive += not any(output.conclusive for output in comparison.outputs)
            else:
                suspects.append(entry)
    else:
        suspects = list(entries)
    explained = [_alone(oracle, entry.number, entry.case, found) for entry in suspects]
    # A fault may need the company of the others. But a batch may also just be slow.
    if suspects and not any(explained) and outcome.kind != "hang":
        _alone(oracle, suspects[0].number, batch, found)


def _alone(oracle: Oracle, number: int, case: Case, found: Explored) -> bool:
    """Run one case by itself, and note the outcome in `found`. True if it fails."""
    start = time.monotonic()
    outcome = oracle.attempt(case)
    seconds = time.monotonic() - start
    if is_declined(outcome) or outcome.kind == "invalid":
        found.declined[outcome.message or ""] += 1
    elif outcome.kind == "inconclusive":
        found.inconclusive += 1
    elif not outcome.is_fine:
        found.failures.append(Failure(number, case, replace(outcome, result=None), seconds))
    return not outcome.is_fine
