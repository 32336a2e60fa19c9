from itertools import groupby

import pytest

from xlatools.diagnostics import InputError
from xlatools.jobs.bench.schedule import Batch, Effort, collect


class Machine:
    """A timer whose runs take known times. The first run of each launch is slow."""

    def __init__(self, costs, speeds=(1,), between=0):
        self.costs, self.speeds, self.between = costs, speeds, between
        self.launches, self.order = 0, []

    def launch(self):
        self.speed = self.speeds[self.launches % len(self.speeds)]
        self.launches += 1
        self.warm = set()

    def time(self, case, runs):
        self.order.append(case)
        samples = [self.costs[case] * self.speed] * runs
        if case not in self.warm:
            samples[0] *= 3
        self.warm.add(case)
        return Batch(samples, sum(samples) + runs * self.between)

    def collect(self, **effort):
        return collect(self, len(self.costs), Effort(**effort), 1.0, lambda doing: None)


@pytest.mark.parametrize(
    ("cost", "effort", "runs"),
    [
        (0.01, {}, [100]),
        (1e-6, {}, [10_000]),
        (30, {}, [10]),
        (0.01, {"runs": 7}, [7]),
        (0.01, {"runs": 7, "launches": 3}, [2, 2, 3]),
        (0.01, {"runs": 2, "baseline": True}, [1, 1]),
        (0.01, {"seconds": 3}, [300]),
        (30, {"seconds": 3}, [2]),
        (0.01, {"baseline": True}, [40] * 5),
    ],
)
def test_number_of_runs(cost, effort, runs):
    (samples,) = Machine([cost]).collect(**effort)
    assert [len(launch) for launch in samples.launches] == runs
    assert set(samples.all) == {cost}


def test_work_outside_the_clock_counts_against_the_budget():
    (samples,) = Machine([1e-6], between=0.02).collect()
    assert len(samples.all) == 50


def test_cases_take_turns():
    machine = Machine([0.01, 0.02, 0.05])
    assert [samples.median for samples in machine.collect()] == [0.01, 0.02, 0.05]
    turns = [case for case, _ in groupby(machine.order)]
    assert all(turns.count(case) >= 10 for case in range(3))


def test_a_baseline_takes_more_launches_when_they_disagree():
    steady, drifting, fixed = Machine([0.01]), Machine([0.01], [1, 1.5]), Machine([0.01], [1, 1.5])
    steady.collect(baseline=True)
    drifting.collect(baseline=True)
    fixed.collect(baseline=True, launches=3)
    assert (steady.launches, drifting.launches, fixed.launches) == (5, 10, 3)


@pytest.mark.parametrize(
    ("effort", "faults"),
    [
        ({"runs": 0, "launches": -1}, 2),
        ({"seconds": float("nan")}, 1),
        ({"seconds": float("inf")}, 1),
        ({"runs": 10**9}, 1),
        ({"runs": 5, "seconds": 1}, 1),
        ({"runs": 2, "launches": 3}, 1),
    ],
)
def test_bad_effort(effort, faults):
    with pytest.raises(InputError) as error:
        Effort(**effort)
    assert len(error.value.diagnostics) == faults
