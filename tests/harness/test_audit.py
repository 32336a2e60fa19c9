"""An audit finds the faults that outputs hide, wherever they stand."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from support import FIXTURES
from support.faults import (
    BRANCHES,
    IN_BRANCH,
    IN_LOOP,
    LOOP,
    Faulty,
    case_of,
    chain,
    on,
    oracle_for,
    when_fused,
)

from xlatools.engines.case import Case
from xlatools.formats.load import loads
from xlatools.harness.audit import cuts
from xlatools.harness.audit.audit import Auditor
from xlatools.jobs.debug.bisect import bisect
from xlatools.jobs.debug.reduce.criteria import DeviceTest
from xlatools.jobs.debug.reduce.job import reduce

RIGHT = Faulty(lambda *_: None)
SLIGHT = Faulty(on("cosine", lambda right, x: right * 1.001))
DROWNING = """HloModule m
ENTRY e {
  w = f32[8] parameter(0)
  x = f32[8] parameter(1)
  wave = f32[8] cosine(x)
  turned = f32[8] reverse(wave), dimensions={0}
  rate = f32[] constant(1e-12)
  rates = f32[8] broadcast(rate), dimensions={}
  step = f32[8] multiply(turned, rates)
  ROOT new = f32[8] subtract(w, step)
}"""


def audit(engine, case):
    return Auditor(engine, case).audit()


def found(engine, text):
    faults = audit(engine, case_of(text)).faults
    return [(fault.place.instruction.name, fault.place.iteration) for fault in faults]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        (DROWNING, ("wave", None)),
        (chain(IN_LOOP, 2, LOOP), ("wave", 0)),
        (chain(IN_BRANCH, 2, BRANCHES), ("wave", None)),
    ],
    ids=["drowned", "loop", "fusion in a branch"],
)
def test_only_the_wrong_instruction_is_named(text, place):
    assert found(RIGHT, text) == []
    assert found(SLIGHT, text) == [place]


def test_the_counts():
    report = audit(RIGHT, case_of(DROWNING))
    assert (report.instructions, report.checked) == (5, 5)
    report = audit(RIGHT, case_of(chain(IN_BRANCH, 2, BRANCHES)))
    assert report.checked == report.instructions - 1  # one branch is not taken


@pytest.mark.parametrize("trip", [0, 6, 7, 8, 50, 98, 99])
def test_a_fault_in_one_trip_of_a_long_loop(trip, monkeypatch):
    monkeypatch.setattr(cuts, "_MOST_SLOTS", 8)
    once = Faulty(on("cosine", lambda right, x: right + 1 if (x == trip).all() else None))
    text = chain(IN_LOOP, 2, LOOP.replace("constant(20)", "constant(100)"))
    assert found(once, text) == [("wave", trip)]


def test_a_loop_that_ends_too_soon():
    early = Faulty(on("compare", lambda right, i, n: np.asarray(i < 10) if n == 20 else None))
    assert found(early, chain(IN_LOOP, 2, LOOP)) == [("less", 10)]


@pytest.mark.parametrize("before", range(1, 9))
def test_a_fault_that_needs_a_fusion_shows_wherever_the_cuts_fall(before):
    middle = "wave = f32[4,6] cosine(input)\noutput = f32[4,6] negate(wave)"
    (fault, *_) = audit(
        Faulty(when_fused("negate", "cosine")), case_of(chain(middle, before))
    ).faults
    assert {"wave", "output"} <= set(fault.region)


def test_a_fusions_fault_that_drowns():
    (fault,) = audit(Faulty(when_fused("reverse", "cosine")), case_of(DROWNING)).faults
    assert "turned" in fault.region


def test_replicas():
    text = """HloModule m, replica_count=2
    plus { a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b) }
    ENTRY e { x = f32[3] parameter(0)
      sum = f32[3] all-reduce(x), replica_groups={}, to_apply=plus
      ROOT wave = f32[3] cosine(sum) }"""
    case = Case(loads(text), [[np.float32([1, 2, 3])], [np.float32([0.5, 0.25, 4])]])
    assert not audit(RIGHT, case).faults
    alone = Faulty(on("all-reduce", lambda right, x: x))
    assert [fault.place.instruction.name for fault in audit(alone, case).faults] == ["sum"]


def test_bisect_and_reduce_start_from_it(tmp_path):
    case = case_of(DROWNING)
    assert bisect(oracle_for(SLIGHT), case).verdict == "agrees"
    bisection = bisect(oracle_for(SLIGHT), case, audit=True)
    assert (bisection.verdict, bisection.place.instruction.name) == ("mismatch", "wave")
    assert bisection.confirmed
    reduction = reduce(case, DeviceTest(oracle_for(SLIGHT), audit=True), str(tmp_path / "s.hlo"))
    assert reduction.case.size <= 3 and "cosine" in reduction.case.module.opcodes


def test_bisect_audits_outputs_that_are_all_nan():
    text = DROWNING.replace("constant(1e-12)", "constant(nan)")
    assert bisect(oracle_for(RIGHT), case_of(text)).verdict == "inconclusive"
    assert bisect(oracle_for(SLIGHT), case_of(text)).place.instruction.name == "wave"


def test_on_xla(cli):
    path = FIXTURES / "dumps/newton_loop/cpu.hlo"
    done = cli("hlo", "run", path, "--audit", "--json")
    assert done.status == 0 and done.json["audit"]["faults"] == []
    assert (
        done.json["audit"]["checked"] > 0.8 * done.json["audit"]["instructions"]
    )  # but for a branch
    assert cli("hlo", "run", path, "--audit", "--device", "reference").status == 2


def test_a_small_float_may_be_wider_than_its_shown_value():
    text = """ENTRY e { x = f8e4m3fn[1] parameter(0)
      y = f8e4m3fn[1] parameter(1)
      quotient = f8e4m3fn[1] divide(x, y)
      ROOT wide = f32[1] convert(quotient) }"""
    case = case_of(text, *(np.array([n], ml_dtypes.float8_e4m3fn) for n in (1, 7)))
    for value, faults in ((np.float16(1 / 7), 0), (0.2, 1)):
        device = Faulty(on("convert", lambda *_, value=value: np.float32([value])))
        assert len(audit(device, case).faults) == faults


def test_a_fusion_may_compute_a_sum_again_from_behind_many_moves(cli, write, tmp_path):
    """In a pendulum's Runge-Kutta step, an angle cancels, and is sliced and stacked on its way."""

    def field(y):
        return jnp.stack([y[1], -9.81 * jnp.sin(y[0])])

    def step(y, _):
        k1 = field(y)
        k2 = field(y + 0.01 * k1)
        k3 = field(y + 0.01 * k2)
        return y + 0.02 / 6 * (k1 + 2 * k2 + 2 * k3 + field(y + 0.02 * k3)), y

    y = np.float32(
        [
            [-0.18248983, -0.13248867, 1.2494829, 0.8357748],
            [0.3558159, -0.054732326, 0.11848082, 0.5273215],
        ]
    )
    np.save(tmp_path / "y.npy", y)
    module = write(
        "m.hlo", jax.jit(lambda y: jax.lax.scan(step, y, length=100)[1]).lower(y).as_text("hlo")
    )
    assert cli("hlo", "run", module, tmp_path / "y.npy", "--audit", "--json").json["ok"]
