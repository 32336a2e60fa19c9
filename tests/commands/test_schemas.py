"""The published schemas. The `cli` fixture and `spawn` check every other test's --json with them."""

import json
from functools import reduce
from operator import getitem

import pytest
from jsonschema import Draft202012Validator
from support import FIXTURES
from support.schemas import SCHEMAS, check_output
from xlatools.commands._cli import registry

from xlatools.diagnostics import Diagnostic

RUN = ("hlo", "run", FIXTURES / "dumps/newton_loop/before.hlo", "--device", "reference", "--json")
ERROR = Diagnostic("usage", "a message").to_json()


def commands(path=()):
    names = registry.children(path)
    return [x for name in names for x in commands((*path, name))] if names else [path]


def published(cli, *words):
    return Draft202012Validator(cli("help", "--schema", *words).json)


def test_each_command_has_a_schema_and_each_schema_a_command(cli):
    names = {"-".join(path) for path in commands()}
    assert {x.name.removesuffix(".json") for x in SCHEMAS.iterdir()} - {"suite"} == names
    schemas = [cli("help", "--schema", *path).json for path in commands()]
    assert [x["title"] for x in schemas] == [f"xlatools {' '.join(x)} --json" for x in commands()]
    parts = [part for x in schemas for part in ({**x, "$defs": {}}, *x["$defs"].values())]
    for part in {json.dumps({**part, "title": ""}) for part in parts}:  # each only once, for speed
        Draft202012Validator.check_schema(json.loads(part))


@pytest.mark.parametrize("path", commands(), ids=" ".join)
def test_help_and_usage_errors_keep_to_the_schema(cli, path):
    assert cli(*path, "--json", "--help").json["text"].startswith("Example")
    assert cli(*path, "--json", "--no-such-option").rules == ["usage"]


SCOPED = """ENTRY e {
  x = bf16[64] parameter(0)
  n = s64[1] constant({9007199254740993})
  ROOT y = bf16[64] exponential(x), metadata={op_name="jit(f)/encoder/exp"}
}"""
GPU_REPORT = (
    'Peak buffers:\n\tBuffer 1:\n\t\tSize: 3.81MiB\n\t\tOperator: op_name="jit(f)/mul" '
    'source_file="m.py" source_line=7\n\t\tShape: f32[1000,1000]\n\t\t=======\n'
)


@pytest.mark.parametrize(
    ("line", "stdin", "path"),
    [
        ("hlo run - --device reference --against f64", SCOPED, ("ranking", "scopes", 0, "scope")),
        ("hlo run - --device reference --print n", SCOPED, ("printed", 0, "values", 0, "digits")),
        ("hlo compile - --against f64", SCOPED, ("ranking", "instructions", 0, "error")),
        ("shape scan -", GPU_REPORT, ("sources", 0, "source")),
        ("worker status", "", ("folder",)),
    ],
    ids=["layers", "digits", "compile", "scan", "worker"],
)
def test_records_that_no_other_test_prints(cli, line, stdin, path):
    assert reduce(getitem, path, cli(*line.split(), "--json", stdin=stdin).json)


def test_a_group_gives_the_schema_of_its_default_command(cli):
    assert cli("help", "--schema", "shape").json["title"] == "xlatools shape show --json"


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "--schema hlo run"), (["hlo"], "hlo bisect, hlo check"), (["../help"], "has no command")],
)
def test_what_has_no_schema_is_refused(cli, words, said):
    done = cli("help", "--schema", *words)
    assert (done.status, done.out) == (2, "") and said in done.err


def test_a_new_key_passes_the_published_schema_but_not_the_tests(cli):
    output = cli(*RUN).json
    output["modules"][0]["outputs"][0]["novel"] = 1
    assert published(cli, "hlo", "run").is_valid(output)
    with pytest.raises(AssertionError, match=r"modules\[0\].outputs\[0\].*'novel'"):
        check_output(RUN, json.dumps(output))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x.pop("ok"),
        lambda x: x.pop("outputs"),
        lambda x: x.update(device=None),
        lambda x: x["outputs"][0].update(value=[[1, "NaN"]]),
        lambda x: x["comparison"].update(status="fine"),
        lambda x: x["comparisons"][0]["outputs"][0].pop("judged"),
        lambda x: (x.pop("comparisons"), x.update(ok=False, errors=[ERROR])),
        lambda x: (x.clear(), x.update(ok=True, errors=[ERROR])),
        lambda x: (x.clear(), x.update(ok=False)),
    ],
)
def test_a_wrong_output_fails(cli, spoil):
    words = ("eval", "x + 1", "x=[1]", "--device", "reference", "--expect", "[2]", "--json")
    output, schema = cli(*words).json, published(cli, "eval")
    assert schema.is_valid(output)
    spoil(output)
    assert not schema.is_valid(output)
    with pytest.raises(AssertionError, match=r"breaks eval\.json"):
        check_output(words, json.dumps(output))


def test_the_cli_fixture_checks_what_a_command_prints(cli, monkeypatch):
    monkeypatch.setattr(Diagnostic, "to_json", lambda self: {**ERROR, "line": "1"})
    with pytest.raises(AssertionError, match=r"errors\[0\].line"):
        cli("shape", "f33[2]", "--json")
