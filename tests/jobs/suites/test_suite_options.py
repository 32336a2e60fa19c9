"""A case can say whatever its command can, and the schema agrees with the reader."""

import json

import numpy as np
import pytest
import yaml
from jsonschema import Draft202012Validator
from support import FIXTURES
from support.schemas import SCHEMAS
from xlatools.commands._cli import registry
from xlatools.commands._suites import suite_commands

from xlatools import InputError
from xlatools.diagnostics import Source
from xlatools.jobs.suites.document import read_yaml
from xlatools.jobs.suites.schema import read_cases

SCHEMA = json.loads((SCHEMAS / "suite.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
ONLY_OUTPUT = {"output", "emit", "patterns", "as_json", "quiet", "verbose"}
PATHS = [
    *[(name,) for name in ("einsum", "gather", "scatter", "eval")],
    *[(group, name) for group in ("matrix", "shape") for name in registry.children((group,))],
    *[("hlo", "run"), ("hlo", "check")],
]
FILES = {
    "log.hlo": "ENTRY e {\n x = f32[2] parameter(0)\n ROOT y = f32[2] log(x)\n}",
    "bad.hlo": "ENTRY e {\n x = f32[2] parameter(0)\n ROOT y = f32[3] log(x)\n}",
    "call.hlo": "ENTRY e {\n x = f32[2] parameter(0)\n"
    ' ROOT y = f32[2] custom-call(x), custom_call_target="k"\n}',
    "id.hlo": "ENTRY e {\n ROOT i = u32[] replica-id()\n}",
    "take.hlo": "ENTRY e {\n x = s32[3] parameter(0)\n i = s32[1] parameter(1)\n"
    " ROOT g = s32[] gather(x, i), offset_dims={}, collapsed_slice_dims={0},"
    " start_index_map={0}, index_vector_dim=0, slice_sizes={1}\n}",
}


def as_suite(*cases):
    return "version: 1\ncases:\n" + "".join(f"- {{{case}}}\n" for case in cases)


@pytest.fixture
def results(cli, tmp_path):
    """Runs cases in a folder that is not the current one."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    np.save(tmp_path / "x.npy", np.float32([1, 2]))
    np.savez(tmp_path / "d.npz", x=np.float32([1, 2]), w=np.float32([3, 4]))

    def run(*cases, flags=("--device", "reference")):
        VALIDATOR.validate(yaml.safe_load(as_suite(*cases)))
        (tmp_path / "s.yaml").write_text(as_suite(*cases))
        return cli("test", tmp_path / "s.yaml", *flags, "--json").json["cases"]

    return run


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_a_case_has_a_key_for_each_option(path):
    (command,) = (x for x in suite_commands() if x.path == path)
    options = [x for x in registry.build(path).params if x.param_type_name == "option"]
    wanted = {x.opts[0].lstrip("-").replace("-", "_") for x in options if x.name not in ONLY_OUTPUT}
    assert wanted == command.options.keys()
    assert wanted.isdisjoint(["name", "skip", "error", "json", "operation", "file", "spec", "expr"])
    assert wanted - {"module"} <= SCHEMA["$defs"]["-".join(path)]["properties"].keys()


@pytest.mark.parametrize(
    "case",
    [
        "einsum: {spec: 'i,i', accumulate: s32}, args: ['s8[4]=100', 's8[4]=100'], expect: 40000",
        "einsum: 'i,i', accumulate: s32, args: ['s8[4]=100', 's8[4]=100'], expect: 40000",
        "einsum: 'i,i', args: d.npz, expect: 11, timeout: 1min",
        "einsum: 'i,i', args: [x.npy, 'd.npz:w'], expect: 11",
        "einsum: 'ab,bc', sizes: {a: 2, b: 3, c: 4}, explain: true, json: {flops: 48}",
        "einsum: a, sizes: [a=2], type: bf16, json: {outputs: [{shape: 'bf16[2]'}]}",
        "einsum: 'i,i', args: ['s8[2]=d.npz:x', 'f32[2]=x.npy'], expect: 5",
        "einsum: '(h d) -> d h', sizes: {h: 2}, args: ['s32[4]=iota'], expect: [[0, 2], [1, 3]]",
        "einsum: 'a,b,c', sizes: 'a=1,b=1,c=1', path: [[1, 2], [0, 1]], json: {ok: true}",
        "einsum: 'a,a', args: d.npz, path: [[0, 1]], expect: 11",
        "eval: x @ w, args: d.npz, expect: 11",
        "eval: -x, args: {x: x.npy}, expect: [-1, -2]",
        "eval: {expr: x, args: [x=-1], expect: -1}",
        "gather: {from: 'take.hlo:g'}, args: [[5, 6, 7], [2]], expect: 7",
        "gather: 'x[i]', args: ['f32[3,4]', 's32[2]'], check: true, json: {shape: 'f32[2,4]'}",
        "gather: {slice-sizes: [4], start_index_map: 0, check: true}, args: ['f32[3]', [0]], error: gather",
        "gather: 'x[i, i]', args: [[[1, 2], [3, 4]], [1, 0]], expect: [4, 1]",
        "scatter: 'x[i, 1] += u', args: [[[1, 2], [3, 4]], [1], 5], expect: [[1, 2], [3, 9]]",
        "matrix: diagonal, k: -1, args: [[[1, 2], [3, 4]]], expect: [3]",
        "module: log.hlo, inputs: positive, runs: 3, finite: true",
        "module: log.hlo, arg: {x: x.npy}, find-nan: true",
        "module: log.hlo, args: [[-1, 1]], finite: true, json: {ok: false}",
        "module: id.hlo, replicas: 2, expect: 'u32[2]=[0, 1]'",
        "module: call.hlo, stub: {k: log.hlo}, args: ['f32[2]=1'], expect: [0, 0]",
        "hlo_check: log.hlo",
        "hlo-check: {file: bad.hlo}, error: {message: 'f32[3]'}",
        "shape: show, args: [x.npy], json: {shapes: [{bytes: 8}]}",
        "shape: offset, args: ['f32[3,5]{0,1}', [2, 1]], json: {offset: 5}",
        "shape: {operation: equal, ignore: layout}, args: ['f32[2,3]', 'f32[2,3]{0,1}']",
        "shape: equal, args: ['f32[2]', 'f32[3]'], json: {ok: false, equal: false}",
    ],
)
def test_what_passes(results, case):
    (result,) = results(case)
    assert (result["status"], result["message"]) == ("passed", None)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("module: log.hlo, args: [[-1, 1]], finite: true", "has a NaN in 1 of 2"),
        ("module: log.hlo, args: [[0, 1]], find_nan: true", "infinity"),
        ("module: log.hlo, conclusive: true", "nothing was compared"),
        ("module: id.hlo, replicas: 2, expect: 0", "got 1, expected 0"),
        ("module: log.hlo, args: [x.npy], finite: true, atol: 1", "--atol has no effect"),
        ("module: missing.hlo, json: {ok: false}", "cannot read"),
        ("einsum: a, args: [[1]], explain: true, expect: [1]", "no use for --expect"),
        ("einsum: a, args: [[1]], expect: [2], json: {device: reference}", "got 1, expected 2"),
        ("einsum: a, args: [[1]], expect: [1], json: {ok: false}", ".ok is true, not false"),
        (
            "gather: {slice_sizes: [4], start_index_map: [0]}, check: true, args: ['f32[3]', [0]]",
            "C21",
        ),
        ("hlo_check: bad.hlo", "bad.hlo:3:"),
        ("hlo_check: log.hlo, error: log", "but it ran"),
        ("shape: equal, args: ['f32[2]', 'f32[3]']", "not equal"),
        ("shape: equal, args: ['f32[2]', 'f32[3]'], json: {equal: false}", "lacks `ok: false`"),
        ("shape: offset, args: ['f32[3]', 1], json: {offset: 2}", ".offset is 1, not 2"),
        ("shape: offset, args: ['f32[3]', 1], json: {offset: true}", ".offset is 1, not true"),
        ("shape: offset, args: ['f32[3]', 1], json: {ofset: 1}", "has no .ofset"),
        ("shape: offset, args: ['f32[3]', 1], json: {index: []}", ".index is [1]"),
        ("matrix: slice, args: ['f32[3]'], expect: 1", "--starts"),
    ],
)
def test_what_fails(results, case, message):
    (result,) = results(case)
    assert result["status"] == "failed" and message in result["message"]


def test_a_fault_names_its_file_from_the_users_folder(results, tmp_path):
    inline = f"module: {json.dumps(FILES['bad.hlo'])}, expect: 1"
    faults = [x["errors"][0] for x in results("module: bad.hlo, expect: 1", inline)]
    places = [(x["file"], x["line"]) for x in faults]
    assert places == [(str(tmp_path / "bad.hlo"), 3), ("<module>", 3)]


def test_an_audit_needs_a_device_which_a_case_may_name(results):
    audit = "module: log.hlo, audit: true"
    found = results(audit, f"{audit}, device: cpu")
    assert [x["status"] for x in found] == ["skipped", "passed"]


def test_the_options_of_the_run_spare_the_cases_that_have_no_use_for_them(results):
    flags = ("--device", "reference", "--conclusive", "--xla", "xla_cpu_enable_fast_math=false")
    cases = "einsum: a, sizes: a=2, explain: true, json: {flops: 0}", "hlo_check: log.hlo"
    assert [x["status"] for x in results(*cases, flags=flags)] == ["passed"] * 2


def test_the_schema_is_one_and_accepts_the_stored_suites():
    Draft202012Validator.check_schema(SCHEMA)
    for path in [*FIXTURES.glob("suites/*.yaml"), FIXTURES / "released/suite.txt"]:
        VALIDATOR.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "cases: [{hlo_check: a}]",
        "version: 2\ncases: [{hlo_check: a}]",
        "version: 1\ncases: []",
        as_suite("hlo_check: a") + "case: 1",
        "version: 1\ncases: [a]",
        *map(
            as_suite,
            [
                "expect: 1",
                "einsum: a",
                "einsum: a, eval: a, expect: 1",
                "einsum: a, expcet: 1",
                "einsum: a, expect: 1, error: usage",
                "einsum: {spec: a, against: cpu}, error: usage",
                "einsum: {strict: true}, expect: 1",
                "einsum: [a], expect: 1",
                "einsum: {spec: a, strict: 1}, expect: 1",
                "einsum: {spec: a, audit: true}, expect: 1",
                "einsum: a, audit: true",
                "einsum: a, expect: 1, output: a.npy",
                "einsum: a, expect: 1, emit: hlo",
                "einsum: a, expect: 1, seed: 1.5",
                "einsum: a, expect: 1, cpu-devices: many",
                "einsum: a, expect: 1, atol: small",
                "einsum: a, expect: 1, args: {a: 1}",
                "einsum: a, expect: 1, args: a.npy",
                "einsum: a, expect: {outputs: []}",
                "einsum: a, expect: {shape: 'f32[]'}",
                "einsum: a, expect: null",
                "einsum: a, error: {}",
                "einsum: a, json: {}",
                "einsum: a, expect: 1, xla: [[a]]",
                "module: a, finite: false",
                "module: {file: a, text: b}, expect: 1",
                "module: {entry: a}, expect: 1",
                "module: a, print: x, expect: 1",
                "matrix: diagnal, expect: 1",
                "matrix: {k: 1}, expect: 1",
                "matrix: diagonal, upper: true, expect: 1",
                "shape: show, args: ['f32[]']",
                "shape: show, args: ['f32[]'], expect: 1",
                "hlo_check: a, args: [1]",
                "hlo_check: a, atol: 1",
            ],
        ),
    ],
)
def test_the_schema_refuses_what_the_reader_refuses(text):
    with pytest.raises(InputError):
        read_cases(
            read_yaml(Source("s.yaml", text.replace("null", ""))), "s.yaml", suite_commands()
        )
    assert not VALIDATOR.is_valid(yaml.safe_load(text))


def test_each_case_runs_its_own_text(results):
    text = '"ENTRY e {{\\n ROOT c = s32[] constant({0})\\n}}", expect: {0}'
    found = results(*(f"module: {text.format(n)}" for n in (1, 2)))
    assert [x["status"] for x in found] == ["passed"] * 2
