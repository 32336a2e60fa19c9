"""What has been released keeps working. Additions pass, and a removal fails.

The files in fixtures/released were written by version 0.1.0. Add to them; never take away.
"""

import inspect
import json
import re
import shlex
import shutil
from importlib import import_module

import pytest
from support import FIXTURES, ROOT
from xlatools.commands._cli import registry

from xlatools.formats.captures import read_compiles
from xlatools.jobs.bench.saved import read_benchmark

RELEASED = FIXTURES / "released"


def entries(name):
    """A file's headings, each with the words that are indented under it."""
    blocks = re.findall(r"(?m)^([^#\s].*)\n((?:  .*\n)*)", (RELEASED / name).read_text())
    return {heading: words.split() for heading, words in blocks}


def flags_of(command):
    """Each spelling, with `=` after it if it takes a value."""
    options = (p for p in command.params if p.param_type_name == "option")
    return [x if p.is_flag else f"{x}=" for p in options for x in (*p.opts, *p.secondary_opts)]


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    if isinstance(value, dict) and value:
        return {found for key, x in value.items() for found in key_paths(x, f"{path}.{key}")}
    return {path}


def parameters_of(thing):
    """Their names. One that cannot be given by position has `=` after it."""
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return []
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:
        return []
    forms = {"VAR_POSITIONAL": "*", "KEYWORD_ONLY": "{}=", "VAR_KEYWORD": "**="}
    return [forms.get(p.kind.name, "{}").format(p.name) for p in parameters]


@pytest.fixture
def beside_fixtures(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "flags"), entries("flags.txt").items(), ids=entries("flags.txt"))
def test_flags(name, flags):
    assert set(flags) <= set(flags_of(registry.build(tuple(name.split()))))


@pytest.mark.usefixtures("beside_fixtures")
@pytest.mark.parametrize(("line", "keys"), entries("json.txt").items(), ids=entries("json.txt"))
def test_json_keys_and_exit_status(cli, line, keys):
    words, _, status = line.rpartition("  # exit ")
    done = cli(*shlex.split(words), "--json")
    assert done.status == int(status)
    found = key_paths(done.json)
    within = {path[: end.start()] for path in found for end in re.finditer(r"[.\[]", path)}
    assert set(keys) <= found | within


def test_rule_ids():
    """Each is still written in the source. Some get their family, such as the opcode, later."""
    sources = (p for top in ("xlatools", "commands") for p in (ROOT / top).rglob("*.py"))
    written = {x for path in sources for x in re.findall(r'"([\w.-]+)(?=")', path.read_text())}
    assert {rule for rules in entries("rules.txt").values() for rule in rules} <= written


def test_python_names_and_their_parameters():
    for path, released in entries("python.txt").items():
        module, _, names = path.partition(":")
        thing = import_module(module)
        *owners, name = names.split(".")
        for owner in owners:
            thing = getattr(thing, owner)
        if name in getattr(thing, "__dataclass_fields__", ()):
            continue
        now = parameters_of(getattr(thing, name))
        by_position = [x for x in released if not x.endswith("=")]
        assert now[: len(by_position)] == by_position, path
        assert {x.rstrip("=") for x in released} <= {x.rstrip("=") for x in now}, path


@pytest.mark.usefixtures("beside_fixtures")
def test_a_version_1_suite_runs(cli):
    # Stored as .txt, so that `xlatools test fixtures/` leaves it out.
    shutil.copy(RELEASED / "suite.txt", "suite.yaml")
    done = cli("test", "suite.yaml", "--device", "reference", "--json")
    assert [case["status"] for case in done.json["cases"]] == [*["passed"] * 15, "skipped"]


def test_a_version_1_benchmark_opens_whole():
    saved = json.loads((RELEASED / "benchmark.json").read_text())
    opened = read_benchmark(RELEASED / "benchmark.json").to_json()
    assert opened["environment"] == saved["environment"]
    kept = "name description xla portable samples_s runs_per_launch median_s low_s high_s"
    assert len(saved["results"]) == 2
    for now, then in zip(opened["results"], saved["results"], strict=True):
        assert {key: now[key] for key in kept.split()} == {key: then[key] for key in kept.split()}


def test_a_version_1_capture_replays(cli):
    done = cli("hlo", "run", RELEASED, "--device", "reference", "--json")
    assert (done.json["comparison"]["against"], done.json["ok"]) == ("recorded", True)
    assert done.values == [
        [0.25, 0.5, 0.75],
        3,
    ]  # [1, 2, 3] halved twice; and their sum halved once
    assert [x.arguments[1].weak_type for x in read_compiles(str(RELEASED))] == [True, False]


def test_a_version_2_capture_replays(cli):
    done = cli("hlo", "run", RELEASED / "capture_2", "--device", "reference", "--json")
    assert (done.json["comparison"]["against"], done.json["ok"]) == ("recorded", True)
    assert done.values == [[1, 2, 3], [1, 2, 3], [4, 16, 36]]  # its state, and twice that squared
    [change] = cli("hlo", "ls", RELEASED / "capture_2", "--json").json["modules"][0]["changes"]
    assert change["source"] == "train.py:9"
    assert change["reasons"] == [{"kind": "static", "name": "power", "old": "1", "new": "2"}]
