import codecs
import random

import pytest
from support import FIXTURES
from xlatools.commands._suites import suite_commands

from xlatools import InputError
from xlatools.diagnostics import Source
from xlatools.harness.options import RunOptions
from xlatools.jobs.suites.collect import collect
from xlatools.jobs.suites.document import read_yaml
from xlatools.jobs.suites.run import run_case
from xlatools.jobs.suites.schema import read_cases

HEAD = "version: 1\ncases:\n"
CASE = "- einsum: a\n  args: [[1]]\n  expect: [1]\n"


def cases(text):
    return read_cases(read_yaml(Source("s.yaml", text)), "s.yaml", suite_commands())


def faults(text):
    with pytest.raises(InputError) as caught:
        cases(text)
    return [fault.to_json() for fault in caught.value.diagnostics]


def test_every_misspelt_key_is_reported_with_its_line():
    text = f"{HEAD}- name: é😀\n  gather: {{slice_size: [1]}}\n  expcet: 1\n{CASE}  atoll: 1\n"
    assert [(f["rule"], f["line"], f["column"], f["hint"]) for f in faults(text)] == [
        ("suite.key", 4, 12, "did you mean slice_sizes?"),
        ("suite.key", 5, 3, "did you mean expect?"),
        ("suite.key", 9, 3, "did you mean atol?"),
    ]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", None, "no version"),
        ("cases:\n" + CASE, 1, "no version"),
        ("version: 2\nnews: 1\n", 1, "version 1 only"),
        ("version: 1\ncases: []\n", None, "no cases"),
        (HEAD + "- einsum: a\n", 3, "nothing to check"),
        (HEAD + "- expect: 1\n", 3, "nothing to run"),
        (HEAD + CASE + "  matrix: triangle\n", 3, "einsum and matrix"),
        (HEAD + CASE + "  error: usage\n", 3, "expect and error"),
        (HEAD + CASE + "  expect: [2]\n", 6, "expect is given twice"),
        (HEAD + (CASE + "  name: a\n") * 2, 10, "two cases"),
        (HEAD + CASE + "  atol: -1\n", 6, "cannot be -1"),
        (HEAD + CASE + "  seed: many\n", 6, "an integer"),
        (HEAD + CASE + "  against: cpu:x\n", 6, "cpu:x"),
        (HEAD + "- {einsum: a, expect: }\n", 3, "not nothing"),
        (HEAD + "- {einsum: a, expect: '-'}\n", 3, "standard input"),
        (HEAD + "- {eval: x, expect: 1, args: ['x=-:a']}\n", 3, "standard input"),
        (HEAD + "- {einsum: a, expect: {outputs: []}}\n", 3, "at least one"),
        (HEAD + "- {einsum: a, expect: 1, args: {a: 1}}\n", 3, "have names"),
        (HEAD + "- {matrix: diagnal, expect: 1}\n", 3, "no matrix operation"),
        (HEAD + "- {matrix: {operation: diagonal, upper: true}, expect: 1}\n", 3, "no key 'upper'"),
        (HEAD + "- args: [f32[2]]\n", 3, "not YAML"),
        (HEAD + "- name: \x01\n", 3, "control character"),
        (HEAD + "- !!python/name:os.getcwd ''\n", 3, "tags"),
        (HEAD + "- &a [*a]\n", 3, "no finished anchor"),
        (HEAD + "- {<<: 1}\n", 3, "only mappings"),
        (HEAD + CASE + "---\n" + HEAD + CASE, 7, "second document"),
        pytest.param("[" * 70 + "]" * 70, 1, "limit of 64", id="deep"),
        pytest.param("[" * 1_000_000, 1, "nest", id="endless"),
        pytest.param("#" * 5_000_000, None, "limit of 4", id="large"),
    ],
)
def test_faults(text, line, cause):
    (fault,) = faults(text)
    assert fault["line"] == line
    assert cause in fault["message"]


@pytest.mark.parametrize(("width", "rule"), [(9, "limit.suite"), (1, "limit.nesting")])
def test_aliases_count_as_what_they_stand_for(width, rule):
    lines = [f"- &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(100)]
    assert faults("\n".join(["- &a0 x", *lines]))[0]["rule"] == rule


def test_scalars_mean_what_they_look_like():
    (case,) = cases(
        f"{HEAD}- {{name: no, einsum: n, atol: 1e-3, expect: [010, -.inf, 1e3]}}\n---\n"
    )
    assert case.keys == {"name": "no", "spec": "n", "atol": 0.001, "expect": ["[010,-inf,1e3]"]}


def test_own_keys_win_over_merged_ones():
    first, second = cases(f"{HEAD}- &a {{einsum: a, expect: 1, seed: 3}}\n- {{seed: 4, <<: *a}}\n")
    assert (first.keys["seed"], second.keys["seed"]) == (3, 4)
    assert (second.name, second.keys["spec"]) == ("line 4", "a")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
)
def test_files_as_people_save_them(write, saved):
    module = "ENTRY e {\n      ROOT c = s32[] constant(3)\n    }"
    path = write("s.yml", saved(f"{HEAD}- name: café\n  module: |\n    {module}\n  expect: 3\n"))
    (case,) = collect([str(path)], suite_commands()).cases
    assert (case.name, case.line) == ("café", 3)
    assert run_case(case, RunOptions(device="reference")).status == "passed"


def test_mutated_suites_are_read_or_refused():
    pick, read = random.Random(0), 0
    texts = [
        "\n\n".join(path.read_text().split("\n\n")[:2])[:1200].rpartition("\n  - ")[0]
        for path in sorted((FIXTURES / "suites").glob("*.yaml"))
    ]
    pieces = [*"[]{}:,-&*!|>'\"#\t\n\r ?%\\\x85", "<<: ", "1e999", "[]", "{}", "~", '"\\0"', "-1"]
    for _ in range(400):
        text = pick.choice(texts)
        for _ in range(pick.randint(1, 2)):
            at = pick.randrange(len(text))
            text = text[:at] + pick.choice(pieces) + text[at + pick.choice([0, 1, 1, 8]) :]
        try:
            found = cases(text)
        except InputError as error:
            assert all(fault.to_json()["file"] == "s.yaml" for fault in error.diagnostics), text
        else:
            read += 1
            for case in found:
                result = run_case(case, RunOptions(device="reference"))
                assert "[internal]" not in (result.message or ""), text
    assert 40 < read < 360
