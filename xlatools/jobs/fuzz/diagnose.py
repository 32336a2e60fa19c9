"""From a failure to a finding: a small case, its passes and its report."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import Any, NamedTuple

from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.engines.case import Case
from xlatools.formats.partitioner_dumps import PARTITIONER
from xlatools.harness.case import arguments_path
from xlatools.jobs.debug import guilty_passes
from xlatools.jobs.debug.bug_report import bug_report
from xlatools.jobs.debug.guilty_passes import is_partitioner_wrong
from xlatools.jobs.debug.oracle import Oracle
from xlatools.jobs.debug.reduce.job import Reduction, reduce
from xlatools.jobs.debug.reduce.moves import STAGES, Move
from xlatools.jobs.debug.reduce.search import OutOfTime
from xlatools.jobs.fuzz.causes import Cause, Outline, Repeats
from xlatools.jobs.fuzz.explore import Failure, label_of
from xlatools.jobs.fuzz.faults import FaultTest, fast_math
from xlatools.jobs.fuzz.known import known_fault
from xlatools.runtime.scratch import Scratch
from xlatools.values.compare import Comparison

_MOST_TRIALS = {"mismatch": 100, "error": 60, "crash": 40, "hang": 6}
_LEAST_SECONDS, _PATIENCE = 3.0, 10
"""A changed module, or one that lacks a pass, gets this many times the time that the failure took."""
_MOST_RUNS = 8
_COPY_INSERTION = "copy-insertion"
"""A pass without which results are undefined, and a constant result never arrives."""
_ROUGH_STAGES = STAGES[:3]
_ALL_STAGES = STAGES[:-1]
"""The last would turn arguments into constants, which hides whether constants matter."""


@dataclass
class Finding:
    cause: Cause
    case: Case
    number: int
    """The number of the generated module that the finding was reduced from."""
    file: str
    message: str | None
    comparison: Comparison | None
    report: str
    count: int = 1

    @property
    def arguments(self) -> str | None:
        return arguments_path(self.file) if self.case.arrays else None

    @property
    def report_file(self) -> str:
        return os.path.splitext(self.file)[0] + ".md"

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "arguments": self.arguments,
            "report": self.report_file,
            "kind": self.cause.kind,
            "passes": list(self.cause.passes),
            "count": self.count,
            "known": self.cause.known,
            "repeats": self.cause.repeats,
            "opcodes": list(self.cause.essence.opcodes),
            "instructions": self.case.size,
            "message": self.message,
            "comparison": None if self.comparison is None else self.comparison.to_json(),
            "module_number": self.number,
        }


class Diagnosis(NamedTuple):
    rough: Cause
    """What the first, cheap cuts leave."""
    finding: Finding | None
    """None if that rough cause has been seen before."""


def diagnose(
    oracle: Oracle, failure: Failure, seen: Collection[Cause], stem: str, seconds: float
) -> Diagnosis | None:
    """None for a hang that does not show again. The names of the files start with `stem`."""
    usual = 0 if failure.kind == "hang" else failure.seconds
    hasty = oracle.within(max(_LEAST_SECONDS, _PATIENCE * usual))
    reducer = _Reducer(hasty, failure, time.monotonic() + seconds)
    small = whole = Reduction(failure.case, failure.kind, failure.outcome, 0, 0, "budget", "")
    rough, is_minimal = None, False
    try:
        small = reducer.reduced(failure.case, _ROUGH_STAGES)
        is_minimal = small.ending == "finished"
        if (rough := _cause(oracle, small, is_minimal)) in seen:
            return Diagnosis(rough, None)
        if is_minimal:
            small = reducer.reduced(small.case, _ALL_STAGES)
    except XlatoolsError as error:
        if error.rule != "reduce.no-failure" and not isinstance(error, EngineError):
            raise
    small, repeats = _run_again(oracle, small)
    if repeats == "never" and small is not whole:
        (small, repeats), rough, is_minimal = _run_again(oracle, whole), None, False
    if repeats == "never" and small.failure == "hang":  # the machine was busy
        return None
    passes = _guilty_passes(hasty, small) if repeats == "always" else ()
    cause = replace(_cause(oracle, small, is_minimal, passes), repeats=repeats)
    opcodes = list(dict.fromkeys(cause.essence.opcodes))[:3]
    file = _unused_stem(f"{stem}-{'-'.join([cause.kind, *opcodes])}") + ".hlo"
    small = replace(small, output=file, instructions_before=failure.case.size)
    outcome, report = small.outcome, bug_report(small, reducer.test)
    assert outcome
    finding = Finding(
        cause, small.case, failure.number, file, outcome.message, outcome.comparison, report
    )
    return Diagnosis(rough or cause, finding)


def _run_again(oracle: Oracle, small: Reduction) -> tuple[Reduction, Repeats]:
    """With all the time that the user allows. A fault that reads stray memory may need many runs."""
    assert small.outcome
    for run in range(1 if small.failure == "hang" else _MOST_RUNS):
        if outcome := oracle.repeats(small.case, small.outcome):
            return replace(small, outcome=outcome), "sometimes" if run else "always"
    return small, "never"


class _Reducer:
    """Holds all the reductions of one failure to one deadline and one number of trials."""

    def __init__(self, oracle: Oracle, failure: Failure, deadline: float) -> None:
        self.test, self.deadline = FaultTest(oracle), deadline
        self.trials_left = _MOST_TRIALS[failure.kind]

    def reduced(self, case: Case, stages: Sequence[Mapping[str, Move]]) -> Reduction:
        with Scratch() as scratch:
            path, budget = (
                os.path.join(scratch.folder, "small.hlo"),
                self.deadline - time.monotonic(),
            )
            done = reduce(case, self.test, path, budget=budget, stages=stages, advance=self._count)
        if done.ending == "interrupted":
            raise KeyboardInterrupt
        return done

    def _count(self, doing: str) -> None:
        self.trials_left -= 1
        if self.trials_left < 0:
            raise OutOfTime


def _guilty_passes(oracle: Oracle, reduction: Reduction) -> tuple[str, ...]:
    if not oracle.device.compiles or reduction.failure == "hang":
        return ()
    assert reduction.outcome
    if is_partitioner_wrong(oracle, reduction.case, reduction.outcome):
        return (PARTITIONER,)
    names = [x for x in guilty_passes.passes_at_work(oracle, reduction.case) if x != PARTITIONER]
    suspects = names[-2:] if reduction.failure == "crash" else names
    if reduction.failure == "mismatch":
        suspects = [name for name in suspects if name != _COPY_INSERTION]
    return tuple(guilty_passes.curing_passes(oracle, reduction.case, suspects, lambda doing: None))


def _cause(
    oracle: Oracle, reduction: Reduction, is_minimal: bool, passes: tuple[str, ...] = ()
) -> Cause:
    """A case that is not minimal may hold a known fault's instruction, and fail for another reason."""
    case, kind, outcome = reduction.case, reduction.failure, reduction.outcome
    assert outcome
    known = fast_math(outcome)
    if not known and is_minimal:
        known = known_fault(case, outcome, passes, oracle.device.describe())
    return Cause(kind, Outline.essence(case.module), known, label_of(outcome), passes)


def _unused_stem(wanted: str) -> str:
    """A stem that none of a finding's files has yet. An earlier campaign's findings stay as they are."""
    stems = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    return next(
        x for x in stems if not any(os.path.lexists(x + s) for s in (".hlo", ".md", ".npz"))
    )
