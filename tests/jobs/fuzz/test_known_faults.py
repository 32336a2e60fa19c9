"""Recognising XLA:CPU's known faults. Nothing here runs XLA: each fixture records how it failed."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import FIXTURES, ROOT
from support.faults import Faulty, case_of, on, oracle_for

from xlatools.engines.base import Description
from xlatools.harness.trial import Outcome
from xlatools.jobs.fuzz.causes import Cause, Outline
from xlatools.jobs.fuzz.known import KNOWN, known_fault
from xlatools.runtime.protocol.messages import Software
from xlatools.values.specs import read_value

CASES = sorted((FIXTURES / "known_faults").glob("*.hlo"))
MISMATCH = Outcome("mismatch")


def xla(jaxlib="0.10.2", platform="cpu"):
    return Description(f"{platform}:0", platform, software=Software(jaxlib, jaxlib, "3", ""))


def comments(path, key):
    return re.findall(rf"(?m)^// {key}: (.*)", path.read_text())


def fixture(name):
    path = FIXTURES / "known_faults" / f"{name}.hlo"
    return case_of(path.read_text(), *(read_value(x).array() for x in comments(path, "argument")))


def power(dtype, base, exponent):
    text = f"""ENTRY e {{ x = {dtype}[] parameter(0) n = {dtype}[] parameter(1)
    ROOT y = {dtype}[] power(x, n) }}"""
    return case_of(text, *(read_value(f"{dtype}[]={x}").array() for x in (base, exponent)))


def test_the_known_faults_and_their_releases_are_those_of_the_manual():
    table = (ROOT / "docs/dev/xla-bugs.md").read_text()
    listed = set(re.findall(r"(?m)^\| (.*?) \|.*\| (.*?) \|$", table)[1:])
    assert listed == {(known.row, known.releases.replace(" ", ", ")) for known in KNOWN}


def test_each_row_has_a_fixture():
    assert {comments(path, "case")[0] for path in CASES} == {known.row for known in KNOWN}


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_row_recognises_its_fixture(path):
    failures = re.findall(r"(?m)^// (?:assumed for )?jaxlib (\S+): (.*)", path.read_text())
    assert failures
    for jaxlib, failure in failures:
        kind, passes, *message = failure.split(" | ", 2)
        outcome = Outcome(kind, message="".join(message))
        row = known_fault(fixture(path.stem), outcome, passes.split(), xla(jaxlib))
        assert [row] == comments(path, "case")


@pytest.mark.parametrize(
    "device", [xla(platform="gpu"), xla(platform="tpu"), Description("other", "cpu")]
)
def test_a_wrong_power_is_known_only_of_xla_on_a_cpu(device):
    assert known_fault(power("s32", 3, 257), MISMATCH, (), xla())
    assert known_fault(power("s32", 3, 257), MISMATCH, (), device) is None


@pytest.mark.parametrize(
    ("name", "releases"),
    [
        ("popcnt-s4", ["0.10.2"]),
        ("unsigned-start", ["0.10.2", "0.11.0", "0.12.1"]),
        ("mulhi-s4", ["0.12.1", "0.12.2", "0.13.0"]),
    ],
)
def test_a_fault_is_known_only_in_its_releases(name, releases):
    tried = ["0.9.0", "0.10.2", "0.11.0", "0.12.1", "0.12.2", "0.13.0"]
    assert [x for x in tried if known_fault(fixture(name), MISMATCH, (), xla(x))] == releases


@pytest.mark.parametrize(
    "operands", [("s32", 32768, 5), ("s32", -1, 65), ("c64", "1+1j", 12), ("c64", 0, 2)]
)
def test_a_fault_is_known_by_its_values_too(operands):
    assert known_fault(power(*operands), MISMATCH, (), xla()) is None


@pytest.mark.parametrize(("x", "is_known"), [(1e-40, True), (0, False), (2e-38, False)])
def test_a_wrong_cube_root_is_known_only_of_a_subnormal_number(x, is_known):
    case = case_of("ENTRY e { x = f32[] parameter(0) ROOT y = f32[] cbrt(x) }", np.float32(x))
    assert bool(known_fault(case, MISMATCH, (), xla())) == is_known


@pytest.mark.parametrize(("wrong", "is_known"), [(np.nan, True), (7, False)])
def test_a_fault_is_known_by_what_the_device_gave(wrong, is_known):
    case = fixture("complex-power-of-zero")
    outcome = oracle_for(Faulty(on("power", lambda right, *_: right + wrong))).attempt(case)
    assert outcome.kind == "mismatch"
    assert bool(known_fault(case, outcome, (), xla())) == is_known


def test_a_crash_is_known_by_its_message():
    outcome = Outcome("crash", message="XLA crashed (SIGSEGV) while compiling")
    assert known_fault(fixture("folded-division-by-zero"), outcome, (), xla()) is None


@pytest.mark.parametrize(("opcode", "is_known"), [("power", True), ("negate", False)])
def test_a_known_fault_must_feed_the_wrong_output(opcode, is_known):
    case = case_of(
        """ENTRY e { x = s32[] parameter(0) y = s32[] power(x, x) z = s32[] negate(x)
        ROOT both = (s32[], s32[]) tuple(y, z) }""",
        np.int32(77),
    )
    outcome = oracle_for(Faulty(on(opcode, lambda right, *_: right + 1))).attempt(case)
    assert bool(known_fault(case, outcome, (), xla())) == is_known


def test_known_findings_merge_as_others_do():
    first = Cause("mismatch", Outline(("power",), frozenset({"integer"})), "a row", None, ("cse",))
    assert first.is_like(replace(first, passes=("cse", "dce")))
    assert not first.is_like(replace(first, passes=("fusion",)))
    assert not first.is_like(replace(first, essence=Outline(("power", "sine"), frozenset())))
    assert not first.is_like(replace(first, known=None))


def test_findings_that_one_rewrite_explains_merge():
    first = Cause("mismatch", Outline(("log",), frozenset()), "a rewrite", "a rewrite")
    assert first.is_like(replace(first, essence=Outline(("exponential", "log"), frozenset())))
