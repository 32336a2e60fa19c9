"""Gates judge what will run, and pass nothing that is about another program."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from support import FIXTURES

import xlatools
from xlatools.analysis.cost.stats import Stats
from xlatools.formats.load import loads
from xlatools.jobs.budget import Budget
from xlatools.jobs.gates import judged
from xlatools.jobs.inspect import stats_of
from xlatools.passes.rewrite import each_instruction

RESHARDING = """HloModule m, num_partitions=4
ENTRY e {
  x = f32[64,64] parameter(0), sharding={devices=[4,1]<=[4]}
  ROOT y = f32[64,64] tanh(x), sharding={devices=[1,4]<=[4]}
}"""
COMMANDS = pytest.mark.parametrize("command", ["stats", "compile"])
SQUARE = jax.ShapeDtypeStruct((256, 256), jnp.float32)


def planned(function, *args):
    plan = jax.jit(function).lower(*args).compile().memory_analysis()
    return plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes


def gate(cli, command, text, *words):
    return cli("hlo", command, "-", *words, "--json", stdin=text)


@COMMANDS
def test_a_collective_that_the_partitioner_adds_is_forbidden(cli, command):
    done = gate(cli, command, RESHARDING, "--forbid", "all-to-all")
    assert (done.status, done.rules) == (1, ["budget.forbidden"])
    assert gate(cli, command, RESHARDING, "--forbid", "all-gather,sort").status == 0


@COMMANDS
def test_memory_is_the_compilers_own_figure(cli, command):
    text, needed = jax.jit(jax.nn.gelu).lower(SQUARE).as_text(), planned(jax.nn.gelu, SQUARE)
    assert gate(cli, command, text, "--max-memory", needed).status == 0
    assert gate(cli, command, text, "--max-memory", needed - 1).rules == ["budget.memory"]


@COMMANDS
def test_flops_are_counted_as_written(cli, command):
    text = jax.jit(jnp.dot).lower(SQUARE, SQUARE).as_text()
    assert gate(cli, command, text, "--max-flops", 2 * 256**3).status == 0
    assert gate(cli, command, text, "--max-flops", 2 * 256**3 - 1).rules == ["budget.flops"]


def test_check_judges_the_compiled_function():
    needed = planned(jax.nn.gelu, SQUARE)
    xlatools.check(jax.nn.gelu, SQUARE, against=None, max_memory=needed, forbid=["sort"])
    with pytest.raises(AssertionError, match=f"needs {needed:,} bytes"):
        xlatools.check(jax.nn.gelu, SQUARE, against=None, max_memory=needed - 1)
    with pytest.raises(AssertionError, match="fusion is forbidden"):
        xlatools.check(jax.nn.gelu, SQUARE, against=None, forbid="fusion", target="cpu")


def test_a_host_callback_is_compiled_as_jax_compiles_it():
    def noisy(x):
        jax.debug.print("{}", jnp.sin(x), ordered=True)
        return jnp.cos(x)

    xlatools.check(noisy, SQUARE, against=None, max_memory=planned(noisy, SQUARE))
    with pytest.raises(AssertionError, match="needs"):
        xlatools.check(noisy, SQUARE, against=None, max_memory=planned(jnp.cos, SQUARE) - 1)
    with pytest.raises(AssertionError, match="forbidden"):
        xlatools.check(noisy, SQUARE, against=None, forbid="xla_ffi_python_cpu_callback")


def test_a_stats_gate_does_not_ask_whether_it_fits_this_machine(cli):
    text = (
        "ENTRY e { x = f32[1000000,1000000] parameter(0) ROOT y = f32[1000000,1000000] negate(x) }"
    )
    done = gate(cli, "stats", text, "--max-memory", "8TB")
    assert (done.status, done.json["compiled"]["memory"]["total_bytes"]) == (0, 8 * 10**12)


def test_a_module_that_cannot_be_compiled_passes_no_gate(cli):
    text = 'ENTRY e { x = f32[2] parameter(0) ROOT y = f32[2] custom-call(x), custom_call_target="mine" }'
    done = gate(cli, "stats", text, "--max-memory", "1GB")
    assert (done.status, done.rules) == (3, ["library.unknown", "budget.unjudged"])
    assert gate(cli, "stats", text, "--forbid", "mine").status == 1
    assert gate(cli, "stats", text, "--max-memory", "1GB", "--stub", "mine").status == 2
    stubbed = gate(cli, "compile", text, "--max-memory", "1GB", "--stub", "mine")
    assert (stubbed.status, stubbed.json["lost"]) == (1, ["its calls of mine"])


LOSSY = {
    "its control-predecessors": "a = f32[2,2] sine(x) b = f32[2,2] cosine(x), control-predecessors={a} ROOT c = f32[2,2] add(a, b)",
    "its backend_config": 'ROOT a = f32[2,2] sine(x), backend_config={"operation_queue_id":"1"}',
    "its calls of Cholesky": 'ROOT a = f32[2,2] custom-call(x), custom_call_target="Cholesky"',
    "the memory spaces of its instructions": "a = f32[2,2]{1,0:S(5)} sine(x) ROOT b = f32[2,2] negate(a)",
}


@pytest.mark.parametrize("lost", LOSSY)
def test_what_is_lost_is_named_in_the_figure_and_fails_a_gate(cli, lost, write):
    file = write("m.hlo", f"ENTRY e {{ x = f32[2,2] parameter(0) {LOSSY[lost]} }}")
    shown = cli("hlo", "compile", file)
    assert shown.status == 0 and f"the module without {lost}" in " ".join(shown.out.split())
    for command in ("stats", "compile"):
        done = cli("hlo", command, file, "--max-memory", "1GB", "--json")
        assert (done.status, done.rules) == (1, ["budget.unjudged"])
    timed = cli("bench", "hlo", file, "--runs", "2", "--json")
    assert timed.json["results"][0]["lost"] == [lost]
    saved = write("t.json", json.dumps(timed.json))
    assert cli("bench", "compare", saved, saved, "--json").rules == ["bench.unjudged"]


def test_an_optimised_dump_is_judged_as_it_is_and_not_compiled_again(cli):
    file = FIXTURES / "dumps/conv_pool/cpu.hlo"
    as_it_is = cli("hlo", "stats", file, "--max-memory", "1GB", "--json")
    assert as_it_is.status == 0 and "compiled" not in as_it_is.json
    assert cli("hlo", "compile", file, "--max-memory", "1GB", "--json").rules == ["budget.unjudged"]


def sorts_off_the_cpu(x):
    return jax.lax.platform_dependent(x, cpu=jnp.negative, default=jnp.sort)


def test_check_lowers_for_its_target(monkeypatch):
    monkeypatch.setattr("xlatools.jobs.python_check._backend", lambda target: target and "tpu")
    xlatools.check(sorts_off_the_cpu, SQUARE, against=None, forbid="sort")
    with pytest.raises(AssertionError, match="sort"):
        xlatools.check(sorts_off_the_cpu, SQUARE, against=None, forbid="sort", target="cpu")


def test_another_platforms_code_passes_no_gate(cli):
    def exported(*platforms):
        return jax.export.export(jax.jit(sorts_off_the_cpu), platforms=platforms)(SQUARE)

    def rules(*platforms):
        stats = stats_of(xlatools.load(exported(*platforms)))
        return [x.rule for x in judged(stats, Budget(max_memory=1 << 30)).findings]

    assert rules("tpu", "cpu") == []
    assert rules("cuda") == rules("tpu", "cuda") == ["budget.unjudged"]
    line = "compile", exported("tpu", "cpu").mlir_module(), "--max-memory", "1GB"
    assert gate(cli, *line).rules == ["budget.unjudged"]
    assert gate(cli, *line, "--dim", "_platform_index=1").status == 0


def test_one_partition_of_a_sharded_module_passes_no_gate(cli):
    done = gate(cli, "compile", RESHARDING, "--partitions", 1, "--forbid", "all-to-all")
    assert (done.rules, done.json["lost"]) == (["budget.unjudged"], ["its shardings"])


@pytest.mark.parametrize(
    ("path", "root"),
    [
        ("0", "(f32[8]) tuple(y)"),
        ("1", "(token[], f32[8]) tuple(k, y)"),
        ("0,1", "((f32[8], f32[8])) tuple(t)"),
    ],
)
def test_a_donation_survives_flattening(cli, path, root):
    text = f"""HloModule m, input_output_alias={{ {{{path}}}: (0, {{}}) }}
    ENTRY e {{
      x = f32[8] parameter(0)
      y = f32[8] negate(x)
      z = f32[8] iota(), iota_dimension=0
      k = token[] after-all()
      t = (f32[8], f32[8]) tuple(z, y)
      ROOT r = {root}
    }}"""
    assert gate(cli, "compile", text).json["memory"]["alias_bytes"] == 32


def test_a_result_that_gspmd_may_shard_is_not_replicated_in_hlo(cli):
    text = """module @jit_f attributes {mhlo.num_partitions = 4 : i32} {
      func.func @main(%x: tensor<64xf32> {mhlo.sharding = "{devices=[4]<=[4]}"})
          -> (tensor<f32> {mhlo.sharding = "{replicated}"}, tensor<64xf32>) {
        %0 = stablehlo.constant dense<1.0> : tensor<f32>
        %1 = stablehlo.negate %x : tensor<64xf32>
        return %0, %1 : tensor<f32>, tensor<64xf32>
      }
    }"""
    hlo = cli("hlo", "convert", "-", "--to", "hlo", stdin=text).out
    assert gate(cli, "compile", hlo, "--forbid", "all-gather").status == 0


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (lambda x: x @ x, "stablehlo.dot_general"),
        (lambda x: jax.lax.top_k(x, 3), "top_k"),
        (lambda x: x.max(0), "reduce_max"),
    ],
)
def test_jaxs_name_for_an_operation_forbids_it(function, word):
    with pytest.raises(AssertionError, match="is forbidden"):
        xlatools.check(function, SQUARE, against=None, forbid=word)


def test_hlos_own_dot_general_is_forbidden_by_its_name():
    module = loads("ENTRY e {\n x = f32[] parameter(0)\n ROOT y = f32[] dot(x, x)\n}")
    general = each_instruction(
        module, lambda x: replace(x, opcode="dot-general") if x.opcode == "dot" else x
    )
    findings = Budget(forbid=["dot-general"]).findings(Stats(general))
    assert [x.rule for x in findings if x.is_error] == ["budget.forbidden"]
