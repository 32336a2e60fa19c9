"""One benchmark over several devices and jax environments."""

import json

import jax
import pytest
from support import ROOT
from support.environments import environment_with_jax

from xlatools.engines.workers import release_workers
from xlatools.jobs.bench.estimates import Samples
from xlatools.jobs.bench.profile import with_totals
from xlatools.jobs.bench.record import Benchmark, Hotspot, TimingResult

PLUGINS = ROOT / "tests" / "support" / "plugins"
DEVICES = "--device", "{d}", "--runs", 2, "--sweep"
MODULE = """HloModule m
ENTRY e {
  x = f32[64,64] parameter(0)
  y = f32[64,64] sine(x), metadata={source_file="model.py" source_line=3}
  ROOT z = f32[64,64] dot(y, y), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={source_file="model.py" source_line=4}
}"""


@pytest.fixture(scope="module")
def pythons(tmp_path_factory):
    """Each has a stand-in for a GPU, and a Python that gives another version."""
    yield [
        environment_with_jax(
            tmp_path_factory.mktemp("env"),
            PLUGINS,
            f"import platform; platform.python_version = lambda: '{version}'",
        )
        for version in ("3.98", "3.99")
    ]
    release_workers()


def test_each_case_records_what_ran_it(cli, write, tmp_path, pythons):
    saved, other = tmp_path / "saved.json", f"cpu:0@{pythons[1]}"
    sweep = f"d=cpu,{other},reference"
    words = *DEVICES, sweep, "--launches", 1, "--profile", "--save", saved
    done = cli("bench", "hlo", write("m.hlo", MODULE), *words)
    assert done.status == 0
    assert jax.__version__ in done.out and "model.py:3" in done.out
    document = json.loads(saved.read_text())
    results = document["results"]
    places = [("cpu:0", jax.__version__), (other, jax.__version__), ("reference", None)]
    assert [(x["device"], x["jax"]) for x in results] == places
    assert [x["environment"].get("python") == "3.99" for x in results] == [False, True, False]
    assert sorted(x["rank"] for x in results) == [1, 2, 3] and document["device"] is None
    changes = {x["name"]: x["times_s"] for x in document["profile_changes"]}
    assert min(changes["model.py:4"][:2]) > 0 and changes["model.py:4"][2] is None

    results[1]["environment"]["jax"] = "0.1.0"
    compared = cli("bench", "compare", write("old.json", json.dumps(document)), saved, "--json")
    assert [x["old_jax"] for x in compared.json["results"]] == [jax.__version__, "0.1.0", None]
    assert f"d={other} differ: jax was 0.1.0" in compared.out


def test_devices_of_one_worker_survive_a_new_launch(cli, pythons):
    sweep = f"d=gpu@{pythons[0]},cpu@{pythons[0]}"
    done = cli("bench", "eval", "x + x", "x=f32[4]", *DEVICES, sweep, "--launches", 2, "--json")
    assert [x["device"][:5] for x in done.json["results"]] == ["gpu:0", "cpu:0"]
    assert "did not take turns" not in done.err


def test_two_environments_hold_an_accelerator_one_after_the_other(cli, pythons):
    sweep = "d=" + ",".join(f"gpu@{python}" for python in pythons)
    done = cli("bench", "eval", "x + x", "x=f32[4]", *DEVICES, sweep, "--json")
    assert [x["environment"]["python"] for x in done.json["results"]] == ["3.98", "3.99"]
    assert "did not take turns" in done.err


def test_each_size_of_a_collective_is_ranked_apart(cli):
    words = "--max-bytes", "4K", "--cpu-devices", 4, *DEVICES, "d=cpu:0,cpu:2", "--json"
    results = cli("bench", "collective", *words).json["results"]
    assert [x["environment"]["devices"] for x in results] == [4, 2, 4, 2]
    assert [{x["rank"] for x in pair} for pair in (results[:2], results[2:])] == [{1, 2}] * 2


def test_profiles_line_up_across_checkouts_with_the_largest_change_first():
    def result(name, times):
        spots = [Hotspot("f", "fusion", 1, t, 0, "x", line) for line, t in times.items()]
        return TimingResult(name, "", Samples([[1.0]]), profile=spots)

    old = result("old", {"old/m.py:1": 9.0, "old/m.py:2": 5.0, "a/n.py:1": 1.0, "b/n.py:1": 2.0})
    new = result("new", {"new/m.py:1": 10.0, "new/m.py:3": 3.0, "b/n.py:1": 2.0, "a/n.py:1": 3.0})
    assert with_totals(Benchmark([old, new], {}), "source", None).profile_changes == [
        ("old/m.py:2", [5, 0], -5),
        ("new/m.py:3", [0, 3], 3),
        ("a/n.py:1", [1, 3], 2),
        ("old/m.py:1", [9, 10], 1),
        ("b/n.py:1", [2, 2], 0),
    ]
