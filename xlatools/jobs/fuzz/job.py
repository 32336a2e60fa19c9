"""A campaign: exploring in batches, and diagnosing what fails, until the budget is spent."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

from xlatools.diagnostics import InputError, XlatoolsError
from xlatools.engines.base import Engine
from xlatools.files import require_new, require_writable, write_file
from xlatools.harness.case import write_case
from xlatools.harness.judge import Tolerance
from xlatools.harness.options import RunOptions
from xlatools.jobs.debug.oracle import Oracle
from xlatools.jobs.fuzz.causes import Cause, Outline
from xlatools.jobs.fuzz.diagnose import Diagnosis, Finding, diagnose
from xlatools.jobs.fuzz.explore import Explored, Failure, Hazard, explore
from xlatools.jobs.fuzz.faults import SECONDS
from xlatools.jobs.fuzz.mutants import read_donors
from xlatools.jobs.fuzz.source import Source
from xlatools.jobs.pool import in_processes, usual_jobs
from xlatools.jobs.run import Runner
from xlatools.ops.distributed.spread import require_simulable
from xlatools.programs.generate.rules import rules_named
from xlatools.text import counted

_BATCH = 12
_DEVICE_SECONDS = 30.0
_LEAST_REDUCING_SECONDS = 5.0
_SHARE_FOR_LOOKALIKES = 0.05
"""The share of the time exploring that may go to reducing likely repeats of findings."""
_MOST_WAITING = 200


@dataclass(frozen=True)
class Plan:
    source: Source
    options: RunOptions
    folder: str
    seconds: float = inf
    modules: float = inf
    jobs: int = 1

    @cached_property
    def engines(self) -> Sequence[Engine]:
        """The engines, which each process opens for itself."""
        return Runner(self.options).engines

    def oracle(self) -> Oracle:
        timeout = self.options.timeout or _DEVICE_SECONDS
        oracle = Oracle(self.engines, Tolerance(timeout=timeout))
        oracle.timeout = timeout if oracle.against.compiles else SECONDS
        return oracle


def plan_of(
    runner: Runner,
    folder: str,
    seconds: float,
    modules: float,
    ops: Sequence[str],
    files: Sequence[str],
    partitions: int,
    jobs: int | None,
) -> Plan:
    """Raises InputError or EngineError for what would stop the campaign, or make it pointless."""
    rules = rules_named(ops) if ops else []
    if (files or partitions == 1) and any(rule.spans_devices for rule in rules):
        hint = "give --partitions 2 or more, and no --from"
        raise InputError("usage", "collectives need new modules on several devices", hint)
    opcodes = [rule.opcode for rule in rules]
    require_simulable(partitions)
    source = Source(runner.options.seed, ops, partitions, read_donors(files, opcodes))
    device, against = runner.engines
    if device.describe() == against.describe():
        hint = "name another device, or give --device other options with --xla"
        raise InputError("usage", f"{device.name} would be compared with itself", hint)
    _require_folder(folder)
    platforms = {device.platform, against.platform}
    jobs = 1 if "tpu" in platforms else jobs or min(map(usual_jobs, platforms))
    return Plan(source, runner.options, folder, seconds, modules, jobs)


def _require_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        message = f"cannot make the folder {path}: {error.strerror or error}"
        raise InputError("file.write", message, file=path) from None
    require_writable(os.path.join(path, f"{os.urandom(6).hex()}.hlo"))


class _Exploring(NamedTuple):
    numbers: range
    hazards: list[Hazard]


class _Diagnosing(NamedTuple):
    failure: Failure
    seen: frozenset[Cause]
    seconds: float
    is_lookalike: bool


_Task = _Exploring | _Diagnosing
_Reply = tuple[Explored | Diagnosis | XlatoolsError | None, float]


def _perform(task: _Task, plan: Plan) -> _Reply:
    """The result, and the seconds that it took."""
    start = time.monotonic()
    result: Explored | Diagnosis | XlatoolsError | None
    try:
        if isinstance(task, _Exploring):
            result = explore(plan.oracle(), plan.source, *task)
        else:
            stem = os.path.join(plan.folder, f"{plan.source.seed}-{task.failure.number}")
            result = diagnose(plan.oracle(), task.failure, task.seen, stem, task.seconds)
    except XlatoolsError as error:
        result = error
    return result, time.monotonic() - start


@dataclass
class Campaign:
    plan: Plan
    totals: Explored = field(default_factory=Explored)
    findings: list[Finding] = field(default_factory=list)
    unreduced: int = 0
    """Failures that look like findings, and that there was no time for."""
    unrepeated: list[Finding] = field(default_factory=list)
    """Failures that never showed again. An earlier module may have overwritten memory."""
    lost: int = 0
    """Tasks whose process was killed."""
    seconds: float = 0.0
    is_interrupted: bool = False

    @property
    def judged(self) -> int:
        return self.totals.tried - self.totals.inconclusive - self.totals.declined.total()

    def to_json(self) -> dict[str, Any]:
        totals = self.totals
        return {
            "modules_tried": totals.tried,
            "inconclusive": totals.inconclusive,
            "skipped": totals.skipped,
            "declined": [{"message": m, "count": n} for m, n in totals.declined.most_common()],
            "unreduced": self.unreduced,
            "seed": self.plan.source.seed,
            "seconds": round(self.seconds, 1),
            "interrupted": self.is_interrupted,
            "findings": [finding.to_json() for finding in self.findings],
            "unrepeated": [failure.to_json() for failure in self.unrepeated],
        }


class _Scheduler:
    """Failures that look new are diagnosed at once, and the others as time allows."""

    def __init__(self, campaign: Campaign) -> None:
        self.campaign, self.plan = campaign, campaign.plan
        self.deadline = time.monotonic() + self.plan.seconds
        self.next_number = 0
        self.waiting: list[tuple[Failure, Outline]] = []
        self.seen: dict[Cause, Finding] = {}
        """The finding that each rough cause led to."""
        self.labelled: dict[str | None, Finding] = {}
        """The finding that each label of a failure led to."""
        self.stops: Counter[Outline] = Counter()
        """How many modules crashed or hung in spite of each hazard."""
        self.seconds_for_lookalikes = 0.0

    def next_task(self) -> _Task | None:
        left = self.deadline - time.monotonic()
        is_over = left <= 0 or self.next_number >= self.plan.modules
        self.waiting = [each for each in self.waiting if not self._counted_by_label(each[0])]
        if self.waiting:
            repeats, at = min((self._repeats(*each), i) for i, each in enumerate(self.waiting))
            if not repeats or (self.seconds_for_lookalikes > 0 and not is_over):
                seconds = max(left, _LEAST_REDUCING_SECONDS)
                failure = self.waiting.pop(at)[0]
                return _Diagnosing(failure, frozenset(self.seen), seconds, bool(repeats))
        if is_over:
            return None
        numbers = range(self.next_number, int(min(self.next_number + _BATCH, self.plan.modules)))
        self.next_number = numbers.stop
        risked = self.campaign.totals.risked
        hazards = [Hazard(x, (self.stops[x] + 1) / (risked[x] + 2)) for x in self._hazards()]
        return _Exploring(numbers, hazards)

    def _hazards(self) -> set[Outline]:
        return {cause.essence for cause in self.seen if cause.kind in ("crash", "hang")}

    def _counted_by_label(self, failure: Failure) -> bool:
        finding = self.labelled.get(failure.label)
        if finding:
            finding.count += 1
        return finding is not None

    def _repeats(self, failure: Failure, outline: Outline) -> int:
        """How often the findings that it may be a case of were met."""
        alike = {
            id(finding): finding.count
            for rough, finding in self.seen.items()
            if not failure.label
            and rough.kind == failure.kind
            and (outline.holds(rough.essence) or outline.holds(finding.cause.essence))
        }
        return sum(alike.values())

    def take(self, task: _Task, reply: _Reply | None) -> None:
        if reply is None:
            self.campaign.lost += 1
            return
        result, seconds = reply
        if isinstance(result, XlatoolsError):
            raise result
        if isinstance(result, Explored):
            self.seconds_for_lookalikes += seconds * _SHARE_FOR_LOOKALIKES
            self._explored(result)
            return
        assert isinstance(task, _Diagnosing)
        if task.is_lookalike:
            self.seconds_for_lookalikes -= seconds
        if result is None:
            self.campaign.totals.inconclusive += 1
            return
        if result.finding and result.finding.cause.repeats == "never":
            self.campaign.unrepeated.append(_written(result.finding))
            return
        if result.finding is None:
            self.seen[result.rough].count += 1
        else:
            self.seen[result.rough] = self._merged(result.finding)
        if task.failure.label:
            self.labelled[task.failure.label] = self.seen[result.rough]

    def _explored(self, result: Explored) -> None:
        self.campaign.totals.add(result)
        for failure in result.failures:
            outline = Outline.of(failure.case.module)
            self.waiting.append((failure, outline))
            if failure.kind in ("crash", "hang"):
                self.stops.update(filter(outline.holds, result.risked))
        while len(self.waiting) > _MOST_WAITING:
            self.waiting.pop(max((self._repeats(*x), i) for i, x in enumerate(self.waiting))[1])
            self.campaign.unreduced += 1

    def _merged(self, new: Finding) -> Finding:
        for finding in self.campaign.findings:
            if finding.cause.is_like(new.cause):
                finding.count += 1
                return finding
        self.campaign.findings.append(_written(new))
        return new


def _written(finding: Finding) -> Finding:
    for path in (finding.file, finding.report_file):
        require_new(path, "is another campaign writing to this folder? Give each its own --output")
    write_case(finding.case, finding.file)
    write_file(finding.report_file, finding.report)
    return finding


def fuzz(plan: Plan, advance: Callable[[str], None] = lambda doing: None) -> Campaign:
    """Each finding is written as soon as it is made. Ctrl-C ends the campaign early."""
    start, campaign = time.monotonic(), Campaign(plan)
    scheduler = _Scheduler(campaign)

    def take(task: _Task, reply: _Reply | None) -> None:
        scheduler.take(task, reply)
        tried, found = campaign.totals.tried, len(campaign.findings)
        advance(f"{counted(tried, 'module')} tried, {counted(found, 'finding')}")

    try:
        if plan.jobs == 1:
            while task := scheduler.next_task():
                take(task, _perform(task, plan))
        else:
            with closing(in_processes(_perform, plan, scheduler.next_task, plan.jobs)) as done:
                for task, reply in done:
                    take(task, reply)
    except KeyboardInterrupt:
        campaign.is_interrupted = True
    campaign.unreduced += len(scheduler.waiting)
    campaign.findings.sort(key=lambda finding: (finding.cause.known is not None, finding.number))
    campaign.seconds = time.monotonic() - start
    return campaign
