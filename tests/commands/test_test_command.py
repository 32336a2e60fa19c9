import json
from xml.etree import ElementTree

import numpy as np
import pytest
from jsonschema import Draft202012Validator
from support import DEVICES, FIXTURES
from support.schemas import SCHEMAS
from support.suite_jobs import exit_if_told
from xlatools.commands._suites import suite_commands

from xlatools.harness.options import RunOptions
from xlatools.jobs.suites.collect import collect
from xlatools.jobs.suites.records import ProgramCase, SuiteCase
from xlatools.jobs.suites.run import default_jobs, run_case, run_in_processes

SUITES = FIXTURES / "suites"
VALIDATOR = Draft202012Validator(json.loads((SCHEMAS / "suite.json").read_text()))
GATHERS = collect([str(SUITES / "gather.yaml")], suite_commands()).cases
PAIR = "ENTRY e {\n x = f32[2] parameter(0)\n n = f32[2] negate(x)\n ROOT t = (f32[2], f32[2]) tuple(x, n)\n}"
NOISE = "ENTRY e {\n a = f32[] parameter(0)\n ROOT r = f32[2] rng(a, a), distribution=rng_normal\n}"
ENDLESS = """c {\n p = pred[] parameter(0)\n ROOT q = pred[] copy(p)\n}
ENTRY e {\n t = pred[] parameter(0)\n ROOT w = pred[] while(t), condition=c, body=c\n}"""
SUM = {"einsum": "a->", "args": [[1.0, 2.0]]}


@pytest.fixture
def suite(write):
    def written(*cases):
        VALIDATOR.validate(document := {"version": 1, "cases": list(cases)})
        return write("suite.yaml", json.dumps(document, indent=1))

    return written


def statuses(done):
    return [case["status"] for case in done.json["cases"]]


@pytest.mark.parametrize("case", GATHERS, ids=lambda c: c.name)
def test_the_gather_suite_on_the_cpu(case):
    result = run_case(case, RunOptions(device="cpu"))
    assert (result.status, result.message) == ("passed", None)


def test_all_the_fixtures_pass(cli):
    done = cli("test", FIXTURES, "--device", "reference", "--json")
    assert (done.status, done.json["failed"]) == (0, 0)
    passed = {case["file"] for case in done.json["cases"] if case["status"] == "passed"}
    assert passed >= {str(path) for path in SUITES.iterdir()}


@pytest.mark.parametrize(
    ("case", "status", "message"),
    [
        ({**SUM, "expect": 3}, "passed", ""),
        ({**SUM, "expect": {"shape": "f32[]", "value": 3}}, "passed", ""),
        ({**SUM, "expect": 3.5}, "failed", "got 3, expected 3.5"),
        ({**SUM, "expect": 3.5, "atol": 0.6}, "passed", ""),
        ({**SUM, "expect": [3]}, "failed", "is f32[], not f32[1]"),
        ({**SUM, "expect": "s32[]=3"}, "failed", "value.type"),
        ({**SUM, "expect": 4, "skip": "not yet"}, "skipped", "not yet"),
        ({**SUM, "against": "cpu"}, "passed", ""),
        ({**SUM, "against": "reference"}, "skipped", "with itself"),
        ({**SUM, "error": "einsum"}, "failed", "but it ran"),
        ({**SUM, "einsum": "ab", "error": "einsum"}, "passed", ""),
        ({**SUM, "einsum": "ab", "error": "einsum.rank"}, "passed", ""),
        ({**SUM, "einsum": "ab", "error": "einsum.ra"}, "failed", "[einsum.rank]"),
        ({**SUM, "einsum": "ab", "error": {"message": "f32[2]"}}, "passed", ""),
        (
            {**SUM, "einsum": "ab", "error": {"rule": "einsum", "message": "?!"}},
            "failed",
            "but got",
        ),
        (
            {"module": PAIR, "args": {"x": [1, 2]}, "expect": {"outputs": [[1, 2], [-1, -2]]}},
            "passed",
            "",
        ),
        (
            {"module": PAIR, "args": [[1, 2]], "expect": {"outputs": [[1, 2], [1, 2]]}},
            "failed",
            "output 1",
        ),
        ({"module": PAIR, "args": [[1, 2]], "expect": [1, 2]}, "failed", "expect.count"),
        ({"module": NOISE, "expect": [1, 2]}, "failed", "random"),
        ({"module": "missing.hlo", "expect": 1}, "failed", "cannot read"),
    ],
)
def test_verdicts(cli, suite, case, status, message):
    done = cli("test", suite(case, {**SUM, "expect": 3}), "--device", "reference", "--json")
    assert statuses(done) == [status, "passed"]
    assert message in (done.json["cases"][0]["message"] or "")
    assert done.status == (status == "failed")


def test_files_are_found_beside_the_suite(cli, suite, write, tmp_path):
    write("pair.hlo", PAIR)
    x = np.float32([1, 2])
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "in.npz", x=x)
    np.savez(tmp_path / "out.npz", x, -x)
    path = suite(
        *({"module": "pair.hlo", "args": a, "expect": "out.npz"} for a in (["x.npy"], "in.npz"))
    )
    assert statuses(cli("test", path, "--device", "reference", "--json")) == ["passed"] * 2


def test_a_worker_that_a_case_ends_is_replaced(cli, suite):
    path = suite(
        {"module": ENDLESS, "args": [True], "expect": True, "timeout": 0.3}, {**SUM, "expect": 3}
    )
    done = cli("test", path, "--device", "cpu", "--json")
    assert statuses(done) == ["failed", "passed"]
    assert done.json["cases"][0]["errors"][0]["rule"] == "engine.timeout"


def test_keywords_choose_cases(cli, suite):
    path = suite(*({**SUM, "name": name, "expect": 3} for name in ("Alpha", "beta", "gamma")))
    done = cli("test", path, "-k", "ALPH", "-k", "gam", "--device", "reference", "--json")
    assert [case["name"] for case in done.json["cases"]] == ["Alpha", "gamma"]
    nothing = cli("test", path, "-k", "delta", "--device", "reference", "--json")
    assert (nothing.status, nothing.rules) == (2, ["test.nothing"])


def test_junit(cli, suite, tmp_path):
    name = '<a & "b">\x1b[bold]'
    path = suite(
        {**SUM, "name": name, "expect": 4},
        {**SUM, "expect": 3},
        {**SUM, "expect": 3, "skip": "later"},
    )
    done = cli("test", path, "--junit", tmp_path / "r.xml", "--device", "reference")
    assert done.out.endswith("1 passed, 1 failed, 1 skipped on reference\n")
    assert '::<a & "b">?[bold] (line' in done.out
    root = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    cases = root.findall("testsuite/testcase")
    assert [[child.tag for child in case] for case in cases] == [["failure"], [], ["skipped"]]
    assert cases[0].get("name") == name.replace("\x1b", "?")


def test_what_is_no_test_is_skipped_in_a_folder_and_fails_when_named(cli, write, tmp_path):
    program = write("plain.mlir", (FIXTURES / "dumps/conv_pool/before.mlir").read_text())
    config = write("config.yml", "colour: blue\n")
    done = cli("test", tmp_path, "--device", "reference", "--json")
    assert (done.status, statuses(done)) == (2, ["skipped", "skipped"])
    assert cli("test", program, "--device", "reference").status == 1
    assert cli("test", config, "--device", "reference").status == 2


def test_a_broken_suite_does_not_stop_the_others(cli, suite, write, tmp_path):
    suite({**SUM, "expect": 3})
    write("broken.yaml", "version: 1\ncase: []\n")
    done = cli("test", tmp_path, "--device", "reference", "--json")
    assert (done.status, statuses(done)) == (2, ["failed", "passed"])
    assert done.json["errors"][0]["line"] == 2


@pytest.mark.parametrize("device", DEVICES)
def test_the_sample_program(cli, device):
    assert cli("test", SUITES / "squares.mlir", "--device", device).status == 0


def test_jobs_keep_the_order_and_the_verdicts(cli, suite):
    path = suite(*({**SUM, "expect": n} for n in (3, 4, 3, 3, 5)))
    done = cli("test", path, "--jobs", "2", "--device", "reference", "--json")
    assert statuses(done) == ["passed", "failed", "passed", "passed", "failed"]


def test_a_process_that_dies_costs_one_case():
    cases = [SuiteCase(name=name, file="f") for name in ("a", "exit", "b", "c")]
    results = dict(run_in_processes(exit_if_told, cases, RunOptions(), 1))
    assert [results[i].status for i in range(4)] == ["passed", "failed", "passed", "passed"]


def test_an_accelerator_gets_one_process():
    programs = [ProgramCase(name="p", file="p")] * 1000
    assert default_jobs(programs, "tpu") == default_jobs(programs[:3], "cpu") == 1


def test_a_tpu_gets_one_process(cli, monkeypatch):
    monkeypatch.setattr("xlatools.engines.base.Engine.platform", "tpu")
    monkeypatch.delattr("xlatools.jobs.suites.run.in_processes")
    suite = FIXTURES / "suites" / "matrix.yaml"
    assert cli("test", suite, "--device", "reference", "--jobs", 4).status == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("```yaml\nversion: 1\ncases: []\n```\n", "Markdown fence"),
        ("version: 1\ncases:\n\t- name: a\n", "indented by a tab"),
        ("version: 1\ncases:\n  - name: a\n\xa0\xa0\xa0\xa0einsum: a->\n  - name: b\n", "no-break"),
    ],
)
def test_a_pasted_suite_is_refused_by_its_cause(cli, write, text, cause):
    done = cli("test", write("suite.yaml", text))
    assert done.status == 2
    assert cause in done.err


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_check_is_found_after_a_comment_with_any_line_ending(cli, tmp_path, ending):
    lines = [
        "// It fails.",
        "func.func @main() {",
        "  %0 = stablehlo.constant dense<1> : tensor<i32>",
        "  check.expect_eq_const %0, dense<2> : tensor<i32>",
        "  func.return",
        "}",
    ]
    (tmp_path / "a.mlir").write_bytes(ending.join(lines).encode())
    done = cli("test", tmp_path, "--device", "reference", "--json")
    assert (done.status, statuses(done)) == (1, ["failed"])


def test_each_case_has_its_file_and_line(cli, write):
    suite = write("s.yaml", "version: 1\ncases:\n\n- einsum: a\n  args: [[1]]\n  expect: [2]\n")
    program = SUITES / "squares.mlir"
    done = cli("test", suite, program, "--device", "reference", "--json")
    places = [(case["file"], case["line"]) for case in done.json["cases"]]
    assert places == [(str(suite), 4), (str(program), 1)]
