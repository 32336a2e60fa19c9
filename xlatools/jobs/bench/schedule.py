"""How often to run what, and in which order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Protocol

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.jobs.bench.estimates import STRETCHES, Samples

MOST_RUNS = 1_000_000
MOST_LAUNCHES = 100
MOST_SECONDS = 86_400
MOST_CASES = 1000

_USUAL_RUNS = 10_000
_BASELINE_LAUNCHES = 5
_STEADY = 0.025
"""A baseline gets up to twice its launches, until each median's standard error is below this."""

Progress = Callable[[str], None]


class Batch(NamedTuple):
    samples: Sequence[float]
    elapsed: float
    """With the work between the runs, which is outside the clock."""


class Timer(Protocol):
    """Runs numbered cases. In a cluster, every process must be told the same times."""

    def launch(self) -> None:
        """Set up every case, in a process that has not timed them before."""

    def time(self, case: int, runs: int) -> Batch: ...


@dataclass(frozen=True)
class Effort:
    runs: int | None = None
    seconds: float | None = None
    launches: int | None = None
    baseline: bool = False
    """True if the timings are for comparing with those of another day."""

    def __post_init__(self) -> None:
        faults = [
            Diagnostic("usage", f"{flag} cannot be {value}", f"use more than 0, up to {most:,}")
            for flag, value, most in (
                ("--runs", self.runs, MOST_RUNS),
                ("--time", self.seconds, MOST_SECONDS),
                ("--launches", self.launches, MOST_LAUNCHES),
            )
            if value is not None and not 0 < value <= most
        ]
        if self.runs and self.seconds:
            faults.append(Diagnostic("usage", "--runs and --time both set the runs", "give one"))
        if self.runs and self.launches and 0 < self.runs < self.launches:
            message = f"--runs {self.runs} is too few for --launches {self.launches}"
            faults.append(Diagnostic("usage", message, "each launch needs a run"))
        if faults:
            raise InputError.of(faults)

    @property
    def planned_launches(self) -> int:
        usual = _BASELINE_LAUNCHES if self.baseline else 1
        return self.launches or min(usual, self.runs or usual)

    @property
    def may_go_on(self) -> bool:
        return self.baseline and not (self.runs or self.seconds or self.launches)

    @property
    def most_launches(self) -> int:
        return 2 * self.planned_launches if self.may_go_on else self.planned_launches

    @property
    def most_steps(self) -> int:
        """How often `collect` reports progress, at most."""
        return self.most_launches * (1 + STRETCHES)


class _Pace(NamedTuple):
    warm_up: int
    """The runs that warm a case up."""
    cost: float
    """The seconds that each further run takes from the budget."""


def collect(
    timer: Timer, cases: int, effort: Effort, usual_seconds: float, progress: Progress
) -> list[Samples]:
    """The timings of each case. Unless `effort` says otherwise, each gets `usual_seconds`."""
    planned = effort.planned_launches
    seconds = effort.seconds or usual_seconds * min(planned, 2)
    taken: list[list[list[float]]] = [[] for _ in range(cases)]
    paces: list[_Pace] = []
    for launch in range(effort.most_launches):
        if launch >= planned and all(Samples(case).error < _STEADY for case in taken):
            break
        progress(f"launch {launch + 1}: setting up")
        timer.launch()
        if paces:
            for case, pace in enumerate(paces):
                timer.time(case, pace.warm_up)
        else:
            paces = [
                _warm_up(timer, case, min(seconds, usual_seconds) / 8) for case in range(cases)
            ]
        counts = [_share(_runs(effort, seconds, pace), planned, launch) for pace in paces]
        for case in range(cases):
            taken[case].append([])
        for turn in range(STRETCHES):
            progress(f"launch {launch + 1}: timing")
            for place in range(cases):
                case = (place + turn + launch) % cases
                if runs := _share(counts[case], STRETCHES, turn):
                    # After a pause or another case, threads are asleep and caches are cold.
                    lead = min(int(0.02 / paces[case].cost), 5)
                    taken[case][-1] += timer.time(case, lead + runs).samples[lead:]
    return [Samples(case) for case in taken]


def _warm_up(timer: Timer, case: int, seconds: float) -> _Pace:
    runs, done, spent = 1, 0, 0.0
    while True:
        elapsed = timer.time(case, runs).elapsed
        done, spent = done + runs, spent + elapsed
        if spent >= seconds or done >= _USUAL_RUNS / 10:
            return _Pace(done, elapsed / runs)
        runs = min(2 * runs, ceil((seconds - spent) * runs / elapsed))


def _runs(effort: Effort, seconds: float, pace: _Pace) -> int:
    if effort.runs:
        return effort.runs
    launches = effort.planned_launches
    least, most = (max(2, launches), MOST_RUNS) if effort.seconds else (10, _USUAL_RUNS)
    runs = min(max(round(seconds / pace.cost), least), most)
    return ceil(runs / launches) * launches


def _share(total: int, parts: int, part: int) -> int:
    """One of the nearly equal parts of `total`."""
    return total * (part + 1) // parts - total * part // parts
