"""The question that a search asks of each case: does it fail, and how?"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from xlatools.diagnostics import EngineError, Note
from xlatools.engines.base import Engine
from xlatools.engines.case import Case, Values
from xlatools.formats.partitioner_dumps import Dumps, partitioner_dump_options
from xlatools.harness.audit.audit import Audit, Fault
from xlatools.harness.judge import Tolerance, gravest, judge
from xlatools.harness.result import Result
from xlatools.harness.trial import Outcome, kind_of, result_or_failure
from xlatools.ir import Computation, Module
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.edit.shardings import Shardings, shardings_in
from xlatools.values.compare import Comparison

_COMPARED = ("mismatch", "hang")
"""The failures that show only beside the right result."""
_PATIENCE = 10
"""Without --timeout, a changed module gets this many times the time that the whole one took."""
_LEAST_DEVICE_SECONDS, _LEAST_REFERENCE_SECONDS = 20.0, 2.0


class Start(NamedTuple):
    """Where the search for a failure begins."""

    outcome: Outcome
    """The whole module's outcome; or its audit's, if only the audit finds a fault."""
    case: Case
    """The whole case, or the piece in which an audit found a fault."""
    failure: Outcome | None
    """The outcome of `case`; None if it does not fail."""
    audit: Audit | None = None

    @property
    def fault(self) -> Fault | None:
        return self.audit.faults[0] if self.audit and self.audit.faults else None


class Oracle:
    """Compares a device with another engine. The first case sets the time for the later ones."""

    def __init__(self, engines: Sequence[Engine], tolerance: Tolerance) -> None:
        self.device, self.against = engines
        self.tolerance = tolerance
        self.compiles = 0
        self.can_compare = True
        self.device_timeout = self.timeout = tolerance.timeout
        self.expected: Expected | None = None
        """The `--expect` values, used when `--against` does not reproduce them."""

    @property
    def against_name(self) -> str:
        return "expected" if self.expected else self.against.name

    def within(self, seconds: float) -> Oracle:
        """A copy of the oracle that gives the device at most this time."""
        hasty = copy(self)
        hasty.device_timeout = min(self.device_timeout or seconds, seconds)
        return hasty

    def can_judge_parts(self, failure: Outcome) -> bool:
        """True if the failure can be recognised in a module that computes other values."""
        return self.expected is None or failure.kind not in _COMPARED

    def first(self, case: Case) -> Outcome:
        """The outcome of the user's own module. Raises EngineError if it tells nothing."""
        start = time.monotonic()
        got = self._on_device(case, self.device)
        between = time.monotonic()
        try:
            expected = self._right(case, self.tolerance.timeout)
        except EngineError:
            if not isinstance(got, Outcome) or got.kind == "hang":
                raise
            self.can_compare = False
        if self.tolerance.timeout is None:
            self.device_timeout = max(_LEAST_DEVICE_SECONDS, _PATIENCE * (between - start))
            least = _LEAST_DEVICE_SECONDS if self.against.compiles else _LEAST_REFERENCE_SECONDS
            self.timeout = max(least, _PATIENCE * (time.monotonic() - between))
        return got if isinstance(got, Outcome) else self._compared(got, expected)

    def start(self, case: Case, *, audit: bool = False, expected: Result | None = None) -> Start:
        """`first`, and an audit if that is asked for or the outputs alone do not tell.

        `expected` decides whether the module fails. If the other engine gives those outputs and
        shows the failure too, that engine judges from then on.
        """
        if expected is None:
            return self._start(case, audit)
        self.expected = stored = Expected(case.module, expected)
        outcome = self.first(case)
        if (audit or not outcome.is_fine) and self._meets_expected(case):
            self.expected = None
            if not (start := self._start(case, audit)).outcome.is_fine or outcome.is_fine:
                return start
            self.expected = stored
        return Start(outcome, case, None if outcome.is_fine else outcome)

    def _meets_expected(self, case: Case) -> bool:
        try:
            other = Result.of(self.against, case, self.tolerance.timeout)
        except EngineError:
            return False
        return self.judged(other).kind in ("agrees", "rounding")

    def _start(self, case: Case, audit: bool) -> Start:
        outcome = self.first(case)
        whole, result = Start(outcome, case, None if outcome.is_fine else outcome), outcome.result
        if result is None or not (audit or result.can_be_audited):
            return whole
        if not (audit or result.is_audited or outcome.kind == "inconclusive"):
            return whole
        found = result.audit(self._judging_timeout)
        if not found.faults:
            return whole._replace(audit=found)
        piece = found.faults[0].sharded_piece(self.dumped(case).shardings(case.module))
        local = self.attempt(piece)
        if outcome.is_fine:
            outcome = Outcome("mismatch", comparison=Comparison((found.faults[0].comparison,)))
        elif local.kind != "mismatch":
            return whole
        return Start(outcome, piece, local if local.kind == "mismatch" else None, found)

    @property
    def _judging_timeout(self) -> float | None:
        """The time limit for `judge`, which evaluates the module many times."""
        return self.tolerance.timeout or (self.timeout and self.timeout * _PATIENCE**2)

    def attempt(
        self, case: Case, *, compared: bool = True, device: Engine | None = None
    ) -> Outcome:
        """Without `compared`, any result of the device's agrees."""
        try:
            expected = self._right(case, self.timeout) if compared else None
            got = self._on_device(case, device or self.device)
        except EngineError as error:
            return Outcome("invalid", message=error.diagnostics[0].message)
        if isinstance(got, Outcome):
            return got
        return self._compared(got, expected) if expected else Outcome("agrees", got.outputs[0])

    def repeats(self, case: Case, failure: Outcome) -> Outcome | None:
        """The case's outcome, if it fails in the same way. A hang counts only if it should end."""
        outcome = self.attempt(case, compared=failure.kind in _COMPARED)
        return outcome if outcome.signature == failure.signature else None

    def values(self, case: Case, names: Collection[str]) -> Values:
        """The right values of instructions of the entry. Raises EngineError."""
        return self.against.values(case, names, self.timeout)

    def dumped(self, case: Case) -> Dumps:
        """The module before and after the partitioner, if it is sharded and the device has one."""
        if not (self.device.compiles and spread_of(case.module).is_global):
            return Dumps()
        with tempfile.TemporaryDirectory(prefix="xlatools-") as folder:
            dumping = self.device.with_options(partitioner_dump_options(folder))
            # As HLO, even if it was captured as StableHLO, so that the dumps have its names.
            self.attempt(
                replace(case, module=case.module.standing_for(None)), compared=False, device=dumping
            )
            return Dumps.read(folder)

    def shardings(self, case: Case) -> Shardings:
        """The shardings that the entry declares, and those that the compiler propagates in it."""
        return shardings_in(case.module.entry, self.dumped(case).shardings(case.module))

    def judged(self, got: Result) -> Outcome:
        """The outcome of a result that did not come from the device. Raises EngineError."""
        assert got.case is not None
        return self._compared(got, self._right(got.case, self.timeout))

    def _right(self, case: Case, timeout: float | None) -> Result:
        if self.expected:
            return self.expected.result(case)
        return Result.of(self.against, case, timeout)

    def _on_device(self, case: Case, device: Engine) -> Result | Outcome:
        self.compiles += 1
        return result_or_failure(device, case, self.device_timeout)

    def _compared(self, got: Result, expected: Result) -> Outcome:
        tolerance = replace(self.tolerance, timeout=self._judging_timeout)
        verdicts = judge(got, expected, tolerance)
        verdict = gravest(verdicts)
        kind, n = kind_of(*verdicts), verdict.replica or 0
        outputs = got.outputs[n], expected.outputs[n]
        return Outcome(kind, *outputs, verdict.comparison, result=got, replica=verdict.replica)


def whole_only_note(oracle: Oracle) -> Note:
    text = (
        f"{oracle.against.name} does not confirm the expected values, "
        "so only the module's own outputs can be judged, and none of its parts"
    )
    return Note("whole-only", text)


class Expected:
    """The user's expected outputs, keyed by their instructions so that outputs may be dropped."""

    def __init__(self, module: Module, given: Result) -> None:
        keys = list(_output_keys(module.entry))
        self._each = [dict(zip(keys, arrays, strict=True)) for arrays in given.outputs]
        self._typed = {keys[i] for i in given.typed}

    def result(self, case: Case) -> Result:
        """Raises EngineError if the case has an output that the whole module had not."""
        keys = list(_output_keys(case.module.entry))
        if unknown := [key for key in keys if key not in self._each[0]]:
            raise EngineError("expect.part", f"no value is expected of {unknown[0][0]}")
        typed = {i for i, key in enumerate(keys) if key in self._typed}
        return Result("expected", [[x[key] for key in keys] for x in self._each], typed=typed)


def _output_keys(entry: Computation) -> Iterator[tuple[str, int]]:
    """For each array in the result, the instruction that gives it, and which of its arrays it is."""
    stack = [entry.root]
    while stack:
        x = stack.pop()
        if x.opcode == "tuple":
            stack += reversed(entry.operands(x))
        else:
            yield from ((x.name, i) for i in range(len(x.shape.arrays())))
