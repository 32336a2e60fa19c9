"""Shrinking a module while its failure remains.

Large cuts come first: bisecting; dropping outputs, calls, branches and loops; replacing instructions by
their values or operands; fewer devices; smaller dimensions; simpler values. Last, small arguments become
constants, unless folding them hides the failure. Every candidate is valid, and none is tried twice.
"""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from xlatools.diagnostics import InputError, Note
from xlatools.engines.case import Case, stacked
from xlatools.files import require_new, require_writable
from xlatools.harness.case import arguments_path, write_case
from xlatools.harness.trial import Outcome
from xlatools.jobs.debug.guilty_passes import needs_partitions
from xlatools.jobs.debug.oracle import whole_only_note
from xlatools.jobs.debug.reduce.criteria import CommandTest, DeviceTest
from xlatools.jobs.debug.reduce.moves import SAME_VALUES, STAGES, Move, close_in
from xlatools.jobs.debug.reduce.search import OutOfTime, Search
from xlatools.ops.distributed.spread import spread_of
from xlatools.values.npy import write_arrays

Ending = Literal["finished", "budget", "interrupted"]


@dataclass(frozen=True)
class Reduction:
    case: Case
    failure: str
    outcome: Outcome | None
    """The small case's outcome; None if a command judged it."""
    instructions_before: int
    trials: int
    ending: Ending
    output: str
    only_when_partitioned: bool | None = None
    """None if the small case is not sharded, or cannot be judged on one partition."""
    notes: tuple[Note, ...] = ()
    expected: str | None = None
    """The file with the expected outputs, if only those tell that the case fails."""
    arguments_file: str | None = None
    """Where the arguments go, if not beside the module."""

    @property
    def arguments(self) -> str | None:
        return (self.arguments_file or arguments_path(self.output)) if self.case.arrays else None

    def to_json(self) -> dict[str, Any]:
        return {
            "instructions_before": self.instructions_before,
            "instructions_after": self.case.size,
            "trials": self.trials,
            "failure": self.outcome.to_json() if self.outcome else {"kind": self.failure},
            "devices": spread_of(self.case.module).devices,
            "only_when_partitioned": self.only_when_partitioned,
            "ending": self.ending,
            "output": self.output,
            "arguments": self.arguments,
            "expected": self.expected,
        }


class _Keeper:
    """Keeps a case on disk. It removes arguments that it wrote once they are not needed."""

    def __init__(self, path: str, arguments: str) -> None:
        self.path, self.arguments = path, arguments
        self.kept: Case | None = None
        self.wrote_arguments = False

    def __call__(self, case: Case) -> None:
        if case is self.kept:
            return
        self.wrote_arguments |= bool(case.arrays)
        write_case(case, self.path, self.arguments)
        if self.wrote_arguments and not case.arrays:
            with suppress(FileNotFoundError):
                os.remove(self.arguments)
        self.kept = case


def _expected_path(output: str) -> str:
    return os.path.splitext(output)[0] + ".expected.npz"


def require_outputs(output: str, arguments: str | None, *, may_expect: bool) -> None:
    """Refuse paths that cannot be written. The files that go beside the module must be new."""
    if output == "-":
        raise InputError("usage", "--output must be a file: it is rewritten as the module shrinks")
    require_writable(output)
    if arguments:
        if not arguments.endswith(".npz"):
            raise InputError("usage", f"cannot save arguments as {arguments}", "end it in .npz")
        require_writable(arguments)
    else:
        hint = "choose another --output, or name the arguments' file with --save-args"
        require_new(arguments_path(output), hint)
    if may_expect:
        require_new(_expected_path(output), "delete it, or choose another --output")


def reduce(
    case: Case,
    test: DeviceTest | CommandTest,
    output: str,
    *,
    arguments: str | None = None,
    budget: float | None = None,
    stages: Sequence[Mapping[str, Move]] = STAGES,
    advance: Callable[[str], None] = lambda doing: None,
) -> Reduction:
    """Raises InputError if the case does not fail. `output` always holds the best so far.

    Call `require_outputs` first.
    """
    deadline = time.monotonic() + (inf if budget is None else budget)
    start, failure = test.begin(case)
    keep = _Keeper(output, arguments or arguments_path(output))
    search = Search(start, test, keep, advance, deadline)
    ending: Ending = "finished"
    notes: tuple[Note, ...] = ()
    only_when_partitioned = None
    try:
        keep(start)
        if isinstance(test, CommandTest) or test.oracle.can_judge_parts(test.failure):
            search.doing = "bisecting"
            close_in(search)
            _run(search, stages)
        else:
            notes = (whole_only_note(test.oracle),)
            _run(search, SAME_VALUES)
        if isinstance(test, DeviceTest):
            only_when_partitioned = needs_partitions(test.oracle, search.best)
    except OutOfTime:
        ending = "budget"
    except KeyboardInterrupt:
        ending = "interrupted"
    finally:
        keep(search.best)  # an interruption may have come between its two files
    outcome, expected = None, None
    if isinstance(test, DeviceTest):
        outcome = test.outcomes[search.best]
        if notes and test.oracle.expected:
            expected = _expected_path(output)
            write_arrays(expected, stacked(test.oracle.expected.result(search.best).outputs))
    return Reduction(
        search.best,
        failure,
        outcome,
        case.size,
        search.trials,
        ending,
        output,
        only_when_partitioned,
        notes,
        expected,
        arguments,
    )


def _run(search: Search, stages: Sequence[Mapping[str, Move]]) -> None:
    stage = 0
    while stage < len(stages):
        before = search.case
        for search.doing, move in stages[stage].items():
            move(search)
        stage = stage + 1 if search.case is before else 0
