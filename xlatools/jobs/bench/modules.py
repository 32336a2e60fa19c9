"""Timing the cases of a command: preparing them, and counting what they cost."""

from collections.abc import Sequence
from dataclasses import replace

from xlatools import limits
from xlatools.analysis.cost.work import module_cost
from xlatools.diagnostics import InputError, Note
from xlatools.harness.arguments import slots_of
from xlatools.harness.case import make_case
from xlatools.ir import Module
from xlatools.jobs.bench.cases import BenchCase, Runners
from xlatools.jobs.bench.record import Benchmark, TimingResult
from xlatools.jobs.bench.schedule import Effort, Progress
from xlatools.jobs.bench.timers import Job, bench_jobs
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.library import expand_library_calls
from xlatools.shapes.memory import data_bytes
from xlatools.text import listed


def bench_cases(
    cases: Sequence[BenchCase], runners: Runners, effort: Effort, profile: bool, progress: Progress
) -> Benchmark:
    jobs, notes = _jobs(cases, runners)
    interpreted = [job for job in jobs if not job.engine.compiles]
    is_alone = len(interpreted) == len(jobs)
    if any(x.xla for x in interpreted) or (is_alone and (profile or (effort.launches or 1) > 1)):
        message = "--profile, --launches, --variant and --xla do not apply to the reference"
        raise InputError("usage", message, "use --device cpu")
    effort = replace(effort, baseline=False) if is_alone else effort
    timeout = runners[cases[0].device].options.timeout
    timed = bench_jobs(jobs, effort, timeout, progress, profile=profile)
    results = [
        replace(_with_cost(result, job.module), series=case.series, parameters=case.parameters)
        for result, job, case in zip(timed.results, jobs, cases, strict=True)
    ]
    for lost in dict.fromkeys(tuple(result.lost) for result in results if result.lost):
        names = [result.name for result in results if tuple(result.lost) == lost]
        text = f"XLA compiled {listed(names)} from the portable form, without {listed(lost)}"
        notes.append(Note("portable", text))
    if names := [result.name for result in results if result.profile == []]:
        text = f"the profiler saw no instruction of {listed(names)}"
        notes.append(Note("profile", text))
    if names := [job.name for job in jobs if not job.has_own_profile]:
        text = f"the profile of {listed(names)} is of a translation, which XLA compiled otherwise"
        notes.append(Note("profile", text))
    notes = [note for note in notes if note.kind != "jax" or len(runners) == 1]
    return replace(timed, results=results, ranked=True, notes=[*dict.fromkeys(notes), *timed.notes])


def _jobs(cases: Sequence[BenchCase], runners: Runners) -> tuple[list[Job], list[Note]]:
    """The variants of one subject share its arguments."""
    subjects = {id(case.subject): (case.subject, runners[case.device]) for case in cases}
    size = sum(
        data_bytes(slot.shape)
        for case in cases
        for slot in slots_of(case.subject.loaded.valid_module())
        if slot.shape.is_bounded
    )
    limits.require_memory(size, "holding the arguments of every case")
    made = {key: make_case(s.loaded, s.given, on.options) for key, (s, on) in subjects.items()}
    notes = [note for key, case in made.items() for note in (*subjects[key][0].notes, *case.notes)]
    jobs = [
        Job(
            x.name,
            made[id(x.subject)],
            runners[x.device].engines[0],
            x.xla,
            written=x.subject.loaded.module,
        )
        for x in cases
    ]
    return jobs, notes


def _with_cost(result: TimingResult, module: Module) -> TimingResult:
    """The cost is that of one device, unless the module's shapes are those of all partitions."""
    cost = module_cost(module, expand_library_calls(module, strict=False))
    copies = spread_of(module).copies
    return replace(
        result,
        flops=cost.flops * copies,
        bytes_accessed=cost.bytes_accessed * copies,
        cost_is_lower_bound=cost.is_lower_bound,
    )
