"""These check what is timed and how it is reported, never how long it took."""

import json
from statistics import median

import numpy as np
import pytest
from support import FIXTURES, packages_loaded_by, spawn

from xlatools.jobs.bench import collectives
from xlatools.runtime.client import Worker
from xlatools.runtime.protocol.messages import Time

NEGATE = "HloModule m\nENTRY e {\n x = f32[4] parameter(0)\n ROOT y = f32[4] negate(x)\n}\n"
PRODUCT = ["ij,jk->ik", "f32[8,16]", "f32[16,4]"]
LOOP = """HloModule loop
body {
  p = (s32[], f32[128,128]) parameter(0)
  i = s32[] get-tuple-element(p), index=0
  x = f32[128,128] get-tuple-element(p), index=1
  one = s32[] constant(1)
  next = s32[] add(i, one)
  square = f32[128,128] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    metadata={op_name="jit(f)/dot" source_file="model.py" source_line=42}
  squashed = f32[128,128] tanh(square)
  ROOT t = (s32[], f32[128,128]) tuple(next, squashed)
}
more {
  q = (s32[], f32[128,128]) parameter(0)
  j = s32[] get-tuple-element(q), index=0
  limit = s32[] constant(3)
  ROOT less = pred[] compare(j, limit), direction=LT
}
ENTRY e {
  start = f32[128,128] parameter(0)
  zero = s32[] constant(0)
  state = (s32[], f32[128,128]) tuple(zero, start)
  ROOT w = (s32[], f32[128,128]) while(state), body=body, condition=more
}
"""


@pytest.fixture
def bench(cli):
    def run(*words, stdin=""):
        done = cli("bench", *words, "--runs", "3", "--json", stdin=stdin)
        assert done.status == 0, done.out
        return done.json["results"]

    return run


def names(results):
    return [result["name"] for result in results]


def test_einsum_reports_each_stage_and_its_rates(bench):
    (result,) = bench("einsum", *PRODUCT)
    assert result["name"] == "ij,jk->ik"
    assert result["description"] == "(f32[8,16], f32[16,4]) -> f32[8,4]"
    assert len(result["samples_s"]) == 3
    assert result["median_s"] == median(result["samples_s"])
    assert result["low_s"] <= result["median_s"] <= result["high_s"]
    assert min(result[key] for key in ("compile_s", "transfer_s", "first_run_s")) > 0
    assert result["flops"] == 2 * 8 * 16 * 4
    assert result["flops_per_s"] == pytest.approx(result["flops"] / result["median_s"])
    assert result["peak_bytes"] >= result["bytes_accessed"] == 4 * (8 * 16 + 16 * 4 + 8 * 4)
    assert not result["portable"]


def test_sweeps_and_variants_make_every_combination(bench):
    variant = "xla_cpu_enable_fast_math=true"
    words = ["i,i->", "f32[{n}]", "f32[{n}]", "--sweep", "n=4,8", "--variant", variant]
    results = bench("einsum", *words)
    assert names(results) == [f"i,i->{v} n={n}" for n in (4, 8) for v in ("", f" {variant}")]
    assert [(r["flops"], r["xla"]) for r in results] == [
        (8, []),
        (8, [variant]),
        (16, []),
        (16, [variant]),
    ]
    ranked = sorted(results, key=lambda result: result["median_s"])
    assert [result["rank"] for result in ranked] == [1, 2, 3, 4]
    assert ranked[3]["ratio"] == pytest.approx(ranked[3]["median_s"] / ranked[0]["median_s"])


def test_a_variant_reaches_the_compiler(cli):
    done = cli("bench", "einsum", *PRODUCT, "--variant", "xla_no_such=1", "--json")
    assert (done.status, done.rules) == (2, ["engine.option"])
    assert done.json["errors"][0]["message"].startswith("ij,jk->ik xla_no_such=1: ")


def test_gather_sweeps_its_dimension_numbers(bench):
    numbers = ["--offset-dims", "1", "--collapsed-slice-dims", "0", "--slice-sizes", "1,{w}"]
    results = bench("gather", "f32[9,4]", "s32[5]", *numbers, "--sweep", "w=2,4")
    assert [r["description"].split()[-1] for r in results] == ["f32[5,2]", "f32[5,4]"]


def test_a_sweep_fills_a_module_and_its_arguments(bench):
    template = NEGATE.replace("[4]", "[{n}]{0}")
    results = bench("hlo", "-", "--sweep", "n=2,3", "--arg", "f32[{n}]=iota", stdin=template)
    assert [r["description"] for r in results] == ["(f32[2]) -> f32[2]", "(f32[3]) -> f32[3]"]


def test_files_get_short_distinct_names(bench, write, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    files = [write(name, NEGATE) for name in ("a/m.hlo", "b/m.hlo", "n.hlo", "n.hlo")]
    reference = ["--device", "reference"]
    assert names(bench("hlo", *files, *reference)) == ["a/m.hlo", "b/m.hlo", "n.hlo", "n.hlo #2"]
    assert names(bench("hlo", files[0], "--name", "mine", *reference)) == ["mine"]


def test_donated_arguments_are_put_again(bench, write):
    donating = NEGATE.replace(
        "HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, must-alias) }"
    )
    assert bench("hlo", write("m.hlo", donating))[0]["runs"] == 3


def test_the_portable_form_is_labelled(cli):
    dumps = [FIXTURES / "dumps/conv_pool" / name for name in ("before.hlo", "gpu.hlo")]
    done = cli("bench", "hlo", *dumps, "--runs", "3")
    assert "gpu.hlo (portable form)" in done.out
    assert "before.hlo (portable form)" not in done.out
    assert max(map(len, done.out.splitlines())) <= 80


def test_profile_leads_back_to_the_source(bench, write):
    path = write("loop.hlo", LOOP)
    (result,) = bench("hlo", path, "--profile")
    spots = {spot["instruction"]: spot for spot in result["profile"]}
    assert (spots["square"]["source"], spots["square"]["calls"]) == ("model.py:42", 3)
    assert spots["squashed"]["source"] == f"{path}:10"
    assert "while" not in {spot["opcode"] for spot in result["profile"]}
    assert sum(spot["share"] for spot in result["profile"]) == pytest.approx(1)


def test_a_profile_adds_up_by_layer_even_through_a_shared_function(bench, write):
    text = """HloModule m
    square {
      p = f32[64,64] parameter(0)
      ROOT d = f32[64,64] dot(p, p), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    }
    ENTRY e {
      x = f32[64,64] parameter(0)
      a = f32[64,64] call(x), to_apply=square, metadata={op_name="jit(f)/jvp(a)/c/jit(g)"}
      ROOT b = f32[64,64] call(a), to_apply=square, metadata={op_name="jit(f)/transpose(jvp(b))/jit(g)"}
    }"""
    (result,) = bench("hlo", write("m.hlo", text), "--profile", "--by", "scope", "--depth", "1")
    totals = result["profile_totals"]
    assert {(row["scope"], row["pass"]) for row in totals} == {("a", "forward"), ("b", "backward")}
    assert sum(row["share"] for row in totals) == pytest.approx(1)


def test_launches_are_fresh_processes_and_what_is_saved_compares(cli, tmp_path, monkeypatch):
    processes, call = set(), Worker.call

    def spy(worker, request, *limits):
        if isinstance(request, Time):
            processes.add(worker.processes[0].child.pid)
        return call(worker, request, *limits)

    monkeypatch.setattr(Worker, "call", spy)
    path = tmp_path / "a.json"
    done = cli(
        "bench", "einsum", *PRODUCT, "--runs", "2", "--save", path, "--plot", tmp_path / "a.svg"
    )
    saved = json.loads(path.read_text())
    assert (done.status, len(processes)) == (0, 2)
    assert "ij,jk->ik on cpu:0, 2 launches" in done.out
    assert saved["results"][0]["runs_per_launch"] == [1, 1]
    assert {"jax", "jaxlib", "cpu", "device", "xla_flags"} <= set(saved["environment"])
    assert "<svg" in (tmp_path / "a.svg").read_text()
    assert cli("bench", "compare", path, path).status == 0


def test_a_wrong_result_is_not_timed(cli):
    words = ["bench", "einsum", "i->", "[1,2]", "--runs", "2", "--json", "--expect"]
    right, wrong = cli(*words, "3"), cli(*words, "4")
    assert (right.status, len(right.json["results"])) == (0, 1)
    assert (wrong.status, wrong.json["results"]) == (1, [])


def test_all_bad_files_are_reported_before_any_timing(cli, write):
    bad = write("bad.hlo", NEGATE.replace("y = f32[4]", "y = f32[5]"))
    done = cli("bench", "hlo", write("good.hlo", NEGATE), bad, "missing.hlo", "--json")
    assert done.status == 2
    assert [error["file"] for error in done.json["errors"]] == [str(bad), "missing.hlo"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--sweep", "n=1,2"], "nothing holds {n}"),
        (["--sweep", "n"], "cannot read the sweep"),
        ([w for name in "abcdefghij" for w in ("--sweep", f"{name}=1,2")], "1,024 cases"),
        (["--name", "a", "--name", "b"], "2 names for 1 module"),
        (["--plot", "a.pdf"], "cannot tell how to draw"),
        (["--save", "no/such/a.json"], "there is no folder"),
        (["--device", "reference", "--profile"], "do not apply to the reference"),
    ],
)
def test_bad_options(cli, options, said):
    done = cli("bench", "einsum", *PRODUCT, *options)
    assert done.status == 2
    assert said in done.err


def test_collectives_have_the_sizes_and_bandwidths_of_nccl_tests(bench):
    results = bench(
        "collective",
        *collectives.COLLECTIVES,
        "--replicas",
        "4",
        "--min-bytes",
        "1030",
        "--max-bytes",
        "2K",
    )
    assert {
        r["name"]: (r["description"], r["bus_bytes_per_s"] * r["median_s"]) for r in results
    } == {
        f"{name} bytes=1024": (
            f"(f32[{given}]) -> f32[{got}] on 4 devices",
            pytest.approx(1024 * factor),
        )
        for name, given, got, factor in [
            ("all-reduce", 256, 256, 1.5),
            ("all-gather", 64, 256, 0.75),
            ("reduce-scatter", 256, 64, 0.75),
            ("all-to-all", 256, 256, 0.75),
            ("collective-permute", 256, 256, 1),
        ]
    }


def test_a_collective_over_two_processes():
    options = ["--processes", "2", "--max-bytes", "1K", "--runs", "2", "--json"]
    done = spawn("bench", "collective", *options)
    assert done.status == 0, done.out
    assert [done.json["environment"][key] for key in ("processes", "devices")] == [2, 2]
    assert done.json["results"][0]["runs"] == 2


def test_a_collective_that_does_nothing_is_caught(cli, monkeypatch):
    idle = collectives.COLLECTIVES["all-reduce"]._replace(build=lambda b, x, n: b.op("copy", x))
    monkeypatch.setitem(collectives.COLLECTIVES, "all-reduce", idle)
    done = cli("bench", "collective", "--max-bytes", "1K", "--type", "bf16", "--json")
    assert (done.status, done.rules) == (1, ["bench.wrong"])


@pytest.mark.parametrize("devices", [2, 127, 128, 1000])
def test_sums_are_exact_for_any_number_of_devices(devices):
    sums = collectives._inputs(devices, 500, 0).sum(0, dtype=np.int64)
    assert 0 < sums.max() < 128


@pytest.mark.parametrize(
    "options",
    [
        ["all-reduc"],
        ["--type", "pred"],
        ["--factor", "1"],
        ["--min-bytes", "1G"],
        ["--max-bytes", "x"],
        ["--replicas", "1"],
    ],
)
def test_bad_collective_options(cli, options):
    assert cli("bench", "collective", *options, "--json").rules == ["usage"]


def test_shape_times_four_operations_on_three_shapes(bench):
    results = bench("shape")
    assert len(results) == 12
    assert {name.split()[0] for name in names(results)} == {"copy", "parse", "print", "hash"}
    assert {"f32[1,2,2]{2,1,0}", "f32[1,2,2]{2,1,0:T(2,128)}"} < {r["description"] for r in results}
    assert "jax" not in packages_loaded_by("bench", "shape", "--runs", "1")


@pytest.mark.parametrize(
    ("words", "descriptions"),
    [
        (["eval", "sum(x, 0)", "x=f32[{n},4]"], "(f32[N,4]) -> f32[4]"),
        (["matrix", "diagonal", "f32[{n},9]", "-k1"], "(f32[N,9]) -> f32[N]"),
        (["matrix", "slice", "f32[9]", "--starts=0", "--sizes={n}"], "(f32[9], s32[]) -> f32[N]"),
        (["einsum", "ij->i", "--sizes", "i={n},j=4"], "(f32[N,4]) -> f32[N]"),
        (
            ["scatter", "f32[9]", "s32[{n}]", "f32[{n}]", "--like", "x[i]", "--combine", "add"],
            "(f32[9], s32[N], f32[N]) -> f32[9]",
        ),
    ],
)
def test_each_program_can_be_swept(bench, words, descriptions):
    results = bench(*words, "--sweep", "n=2,3", "--device", "reference")
    assert [r["description"] for r in results] == [descriptions.replace("N", n) for n in "23"]


def test_a_sweep_is_one_table_that_fits(cli):
    sweeps = ["--sweep", "name=2,3", "--sweep", "t=f32,bf16"]
    done = cli("bench", "eval", "x @ x", "x={t}[{name}]", *sweeps, "--runs=1", "--device=reference")
    title, header, *rows = done.out.splitlines()
    assert title.startswith("x @ x: 4 cases") and header.split()[:4] == ["#", "name", "t", "median"]
    assert [row[0] for row in rows[:4]] == list("1234") and max(map(len, [header, *rows])) <= 80
    assert done.err.count("bench.few-runs") == 1 and "all 4 cases" in done.err


@pytest.mark.parametrize(
    "words",
    [
        ["einsum", "ij,jk->ik", "f32[2,2]", "f32[2,2]"],
        ["eval", "x @ x", "x=f32[2,2]"],
        ["matrix", "batch-dot", "f32[2,2]", "f32[2,2]"],
    ],
)
def test_products_are_timed_at_jaxs_precision(cli, words):
    usual = cli("bench", *words, "--emit", "hlo").out
    assert " dot(" in usual and "precision" not in usual
    assert "{high,high}" in cli("bench", *words, "--emit", "hlo", "--precision", "high").out
    assert "{highest,highest}" in cli(*words, "--emit", "hlo").out


def test_top_k_is_timed_as_xlas_own(cli):
    text = cli("bench", "eval", "top_k(x, 2)", "x=f32[9]", "--emit", "hlo").out
    assert " topk(" in text and " sort(" not in text
