"""Timing prepared modules on their devices, side by side."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from statistics import median
from time import perf_counter
from typing import Any

from xlatools.builder import Builder
from xlatools.diagnostics import Note, XlatoolsError
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.engines.timer import Timer
from xlatools.engines.workers import spec_for
from xlatools.engines.xla import parse_options
from xlatools.ir import Module
from xlatools.jobs.bench.estimates import Samples
from xlatools.jobs.bench.record import Benchmark, Hotspot, TimingResult, environment
from xlatools.jobs.bench.schedule import Batch, Effort, Progress, collect
from xlatools.ops.distributed.spread import spread_of
from xlatools.runtime.devices import split_python
from xlatools.shapes import DType, Shape
from xlatools.values.deferred import Array, np

_IDLE = -1
"""The number of a module that does next to nothing."""

Check = Callable[[list[list[Array]]], None]
"""Raises an error if these outputs, of each device, are wrong."""


@dataclass
class Job:
    """One case to time, and what has been seen of it so far."""

    name: str
    case: Case
    engine: Engine
    xla: Sequence[str] = ()
    check: Check | None = None
    written: Module | None = None
    """The module as the user gave it, if `case` has it prepared."""
    setups: list[Sequence[float]] = field(default_factory=list)
    """The seconds to compile, to transfer and to run once, in each launch."""
    running_s: float = 0
    queued_s: float = 0
    has_own_profile: bool = True
    """False if the second compile, which was profiled, gave other instructions than the first."""

    @property
    def module(self) -> Module:
        return self.case.module

    @property
    def contention(self) -> float | None:
        """None if the system counted too little to tell."""
        return 1 + self.queued_s / self.running_s if self.running_s > 0.02 else None


def _described(job: Job, samples: Samples) -> TimingResult:
    signature, devices = job.module.signature, spread_of(job.module).devices
    description = f"({', '.join(map(str, signature.parameters))}) -> {signature.result}"
    if devices > 1:
        description += f" on {devices} devices"
    return TimingResult(job.name, description, samples, xla=job.xla)


def bench_jobs(
    jobs: Sequence[Job],
    effort: Effort,
    timeout: float | None,
    progress: Progress,
    *,
    usual_seconds: float = 1.0,
    profile: bool = False,
) -> Benchmark:
    """The jobs take turns, unless two environments would have to hold accelerators at once."""
    engines = list({id(job.engine): job.engine for job in jobs}.values())
    accelerated = (
        x.name for x in engines if len(engines) > 1 and x.compiles and x.platform != "cpu"
    )
    take_turns = len({spec_for(split_python(name)[1]) for name in accelerated}) < 2
    results: dict[int, TimingResult] = {}
    for together in [engines] if take_turns else [[engine] for engine in engines]:
        timers = _Timers(together, jobs, timeout)
        effort, profile = timers.agreed(effort, profile)
        timings = collect(timers, len(timers.places), effort, usual_seconds, progress)
        results |= timers.results(timings, profile)
    ordered = [results[id(job)] for job in jobs]
    first = ordered[0].environment
    shared = {k: v for k, v in first.items() if all(x.environment.get(k) == v for x in ordered)}
    text = "two environments cannot hold an accelerator at once, so the devices did not take turns"
    notes = [] if take_turns else [Note("in-sequence", text)]
    return Benchmark(ordered, environment(**shared), notes=notes, interleaved=take_turns)


class _Timers:
    """The jobs of several engines, as one timer."""

    def __init__(
        self, engines: Sequence[Engine], jobs: Sequence[Job], timeout: float | None
    ) -> None:
        self.timers: list[_XlaTimer | _ReferenceTimer] = []
        self.places: list[tuple[_XlaTimer | _ReferenceTimer, int]] = []
        for engine in engines:
            own = [job for job in jobs if job.engine is engine]
            timer = (_XlaTimer if engine.compiles else _ReferenceTimer)(engine, own, timeout)
            self.timers.append(timer)
            self.places += [(timer, case) for case in range(len(own))]
        self.compiling = [timer for timer in self.timers if isinstance(timer, _XlaTimer)]
        for timer in self.compiling:
            timer.names_cases = len(jobs) > 1

    def agreed(self, effort: Effort, profile: bool) -> tuple[Effort, bool]:
        """The processes of a cluster must keep in step, even if only one of them is to save."""
        if not self.compiling:
            return effort, profile
        fields, profile = self.compiling[0].idle.agreed([astuple(effort), profile])
        return Effort(*fields), profile

    def launch(self) -> None:
        """Engines may share a worker, so all restart before any loads."""
        for timer in self.compiling:
            if timer.overheads:
                timer.idle.restart()
        for timer in self.compiling:
            timer.launch()

    def time(self, case: int, runs: int) -> Batch:
        timer, own = self.places[case]
        return timer.time(own, runs)

    def results(self, timings: Sequence[Samples], profile: bool) -> dict[int, TimingResult]:
        """By the identity of the job."""
        described = {timer: timer.describe() for timer in self.timers}
        results = {
            id(timer.jobs[case]): replace(
                timer.result(case, samples, profile), environment=described[timer]
            )
            for (timer, case), samples in zip(self.places, timings, strict=True)
        }
        for each in (x for timer in self.compiling for x in timer.timers.values()):
            each.unload()
        return results


class _XlaTimer:
    def __init__(self, engine: Engine, jobs: Sequence[Job], timeout: float | None) -> None:
        self.engine = engine
        timers = [engine.timer(job.case, parse_options(job.xla), timeout) for job in jobs]
        idle = _idle_job(engine, min(len(timer.handover.program.devices) for timer in timers))
        self.idle = engine.timer(idle.case, {}, timeout, as_is=False)
        # It goes first in each launch, so that no job pays for starting the compiler.
        self.jobs = {_IDLE: idle, **dict(enumerate(jobs))}
        self.timers = {_IDLE: self.idle, **dict(enumerate(timers))}
        self.overheads: list[float] = []
        self.names_cases = False

    @contextmanager
    def _timer(self, case: int) -> Iterator[Timer]:
        """If there are several jobs, an error names the one at fault."""
        try:
            yield self.timers[case]
        except XlatoolsError as error:
            if case == _IDLE or not self.names_cases:
                raise
            name = self.jobs[case].name
            faults = (replace(d, message=f"{name}: {d.message}") for d in error.diagnostics)
            raise type(error).of(faults) from None

    def launch(self) -> None:
        for case, job in self.jobs.items():
            with self._timer(case) as timer:
                job.setups.append(timer.load())
                outputs = timer.outputs() if job.check else []
            if job.check:
                job.check(outputs)
        self.overheads.append(median(self.time(_IDLE, 100).samples))

    def time(self, case: int, runs: int) -> Batch:
        with self._timer(case) as timer:
            samples, elapsed, running, queued = timer.time(runs)
        self.jobs[case].running_s += running
        self.jobs[case].queued_s += queued
        return Batch(samples, elapsed)

    def describe(self) -> dict[str, Any]:
        name, _, kind, *_ = self.engine.describe()
        return {"device": name, "kind": kind, **self.idle.software()}

    def _profile(self, job: Job, timer: Timer, runs: int) -> list[Hotspot]:
        """A second compile is profiled if the first cannot tell where its time goes.

        Only a translation keeps the names of the module's instructions. On a GPU, kernels that run
        as one CUDA graph would all be reported under the graph's name.
        """
        from xlatools.jobs.bench.profile import are_alike, hotspots

        text, is_gpu = timer.compiled_text(), self.engine.platform == "gpu"
        if is_gpu or timer.handover.is_original:
            timer.unload()
            options = parse_options(job.xla) | (
                {"xla_gpu_enable_command_buffer": ""} if is_gpu else {}
            )
            case = replace(job.case, module=job.module.standing_for(None))
            timer, timed = self.engine.timer(case, options, timer.timeout), text
            timer.load()
            text = timer.compiled_text()
            job.has_own_profile = is_gpu or are_alike(timed, text)
        spots = hotspots(job.module, timer.handover.translated, text, timer.profile(runs))
        timer.unload()
        return spots

    def result(self, case: int, samples: Samples, profile: bool) -> TimingResult:
        job = self.jobs[case]
        compile_s, transfer_s, first_run_s = map(median, zip(*job.setups, strict=True))
        with self._timer(case) as timer:
            peak_bytes = timer.peak_bytes()
            runs = min(max(int(0.2 / samples.median), 1), 20)
            spots = self._profile(job, timer, runs) if profile else None
        return replace(
            _described(job, samples),
            compile_s=compile_s,
            transfer_s=transfer_s,
            first_run_s=first_run_s,
            overhead_s=median(self.overheads),
            contention=job.contention,
            peak_bytes=peak_bytes,
            lost=timer.handover.lost(job.written or job.module),
            profile=spots,
        )


def _idle_job(engine: Engine, devices: int) -> Job:
    b = Builder("idle")
    root = b.op("negate", b.parameter(Shape(DType.F32)))
    module = b.module(root, {"replica_count": str(devices)})
    return Job("", Case.of(module, [np.zeros((), np.float32)]), engine)


class _ReferenceTimer:
    def __init__(self, engine: Engine, jobs: Sequence[Job], timeout: float | None) -> None:
        self.engine, self.jobs, self.timeout = engine, jobs, timeout

    def time(self, case: int, runs: int) -> Batch:
        job, samples = self.jobs[case], []
        for _ in range(runs):
            start = perf_counter()
            self.engine.run(job.case, self.timeout)
            samples.append(perf_counter() - start)
        return Batch(samples, sum(samples))

    def result(self, case: int, samples: Samples, profile: bool) -> TimingResult:
        return _described(self.jobs[case], samples)

    def describe(self) -> dict[str, Any]:
        return {"device": self.engine.name, "numpy": np.__version__}
