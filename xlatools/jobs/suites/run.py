"""Running cases. One that fails, or that kills its worker, does not stop the rest."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from xlatools.diagnostics import EngineError, InputError, XlatoolsError
from xlatools.harness.options import RunOptions
from xlatools.jobs.pool import in_processes, usual_jobs
from xlatools.jobs.suites.records import CallCase, CaseResult, ProgramCase, SuiteCase

_RunCase = Callable[[SuiteCase, RunOptions], CaseResult]

_PROGRAMS_PER_JOB = 20  # fewer take less time than a process needs to start


def default_jobs(cases: Sequence[SuiteCase], platform: str) -> int:
    """One process for suites and for accelerators, and one a core for many programs."""
    programs = sum(isinstance(case, ProgramCase) for case in cases)
    return max(min(usual_jobs(platform), programs // _PROGRAMS_PER_JOB), 1)


def run_cases(
    cases: Sequence[SuiteCase], options: RunOptions, jobs: int = 1
) -> Generator[tuple[int, CaseResult], None, None]:
    """Each case's position and result, as soon as it is known."""
    if min(jobs, len(cases)) <= 1:
        return ((i, run_case(case, options)) for i, case in enumerate(cases))
    return run_in_processes(run_case, cases, options, jobs)


def run_in_processes(
    run: _RunCase, cases: Sequence[SuiteCase], options: RunOptions, count: int
) -> Generator[tuple[int, CaseResult], None, None]:
    next_task = partial(next, enumerate(cases), None)
    with closing(in_processes(_run_one, (run, options), next_task, count)) as done:
        for (position, case), result in done:
            if result is None:
                message = "the process that ran the case was killed, or crashed"
                error = EngineError("engine.crash", message, "a lower --jobs saves memory")
                result = CaseResult.stopped(case, error)
            yield position, result


def _run_one(task: tuple[int, SuiteCase], shared: tuple[_RunCase, RunOptions]) -> CaseResult:
    run, options = shared
    return run(task[1], options)


def run_case(case: SuiteCase, options: RunOptions) -> CaseResult:
    start = time.perf_counter()
    try:
        result = _result(case, options)
    except XlatoolsError as error:
        result = CaseResult.stopped(case, error)
    except MemoryError:
        result = CaseResult.stopped(case, EngineError("engine.memory", "out of memory"))
    except Exception as error:
        message = f"xlatools itself failed: {type(error).__name__}: {error}"
        result = CaseResult.stopped(case, EngineError("internal", message, "please report it"))
    return replace(result, seconds=time.perf_counter() - start)


def _result(case: SuiteCase, options: RunOptions) -> CaseResult:
    if case.skip is not None:
        return CaseResult.skipped(case, case.skip)
    if isinstance(case, CallCase):
        from xlatools.jobs.suites.calls import run_call

        return run_call(case, options)
    if isinstance(case, ProgramCase):
        from xlatools.jobs.suites.programs import run_program

        return run_program(case, options)
    hint = "a suite's name ends in .yaml; `hlo run` runs a plain module"
    raise InputError("check.none", "it has no check", hint)
