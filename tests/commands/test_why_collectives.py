"""Collectives by line, layer and axis; XLA's warnings; and the profile of a compile."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from xlatools.analysis.cost.resharding import Partitioning
from xlatools.formats.load import loads
from xlatools.jobs.compile.profile import profile_of
from xlatools.jobs.compile.xla_warnings import xla_warnings

MESH = AbstractMesh((4, 2), ("data", "model"), axis_types=(jax.sharding.AxisType.Auto,) * 2)


def sharded(dims, *spec):
    return jax.ShapeDtypeStruct(dims, "f4", sharding=NamedSharding(MESH, P(*spec)))


def constrained(x, *spec):
    return jax.lax.with_sharding_constraint(x, NamedSharding(MESH, P(*spec)))


def text_of(function, *arguments):
    lowered = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",))
    return lowered.as_text(debug_info=True)


def line_of(function, words):
    lines, first = inspect.getsourcelines(function)
    [offset] = [i for i, line in enumerate(lines) if words in line]
    return f"{__file__}:{first + offset}"


def compiled(cli, function, *arguments, words=()):
    text = text_of(function, *arguments)
    return cli("hlo", "compile", "-", "--target", "cpu", "--json", *words, stdin=text).json


def loss(weights, x):
    for i, w in enumerate(weights):
        with jax.named_scope(f"block_{i}"):
            x = constrained(jnp.tanh(x @ w), "data")
    return x.sum()


def test_fully_sharded_weights_are_gathered_for_their_layers(cli, tmp_path):
    arguments = [sharded((16, 16), "data")] * 2, sharded((512, 16), "data")
    dump = ("--xla", f"xla_dump_to={tmp_path}")
    compiled(cli, jax.grad(loss), *arguments, words=dump)
    [optimised] = tmp_path.glob("*after_optimizations.txt")
    for data in (
        compiled(cli, jax.grad(loss), *arguments),
        cli("hlo", "stats", optimised, "--json").json,
    ):
        assert all(each["axes"] == ["data"] for each in data["collectives"])
        assert data["collective_totals"]["source"].keys() == {line_of(loss, "x @ w")}
        forward = [each for each in data["collectives"] if each["pass"] == "forward"]
        assert {each["scope"]: each["reshard"] for each in forward} == {
            f"block_{i}": {
                "array": f"weights[{i}]",
                "from": "P('data', None)",
                "to": "P(None, None)",
            }
            for i in range(2)
        }
        # The compiler combines the sums of both gradients.
        sums = [part for x in data["collectives"] if "reduce" in x["opcode"] for part in x["parts"]]
        assert sorted((part["scope"], part["pass"], part["bytes"]) for part in sums) == [
            (f"block_{i}", "backward", 16 * 16 * 4) for i in range(2)
        ]


@pytest.mark.parametrize(
    "before, after, axes",
    [
        (("data", None), (None, "data"), {"data"}),
        (("data", "model"), (None, None), {"data", "model"}),
        ((("data", "model"), None), ("data", None), {"model"}),
        # The product is computed first and then permuted, in shards of the same shape.
        ((("data", "model"), None), (("model", "data"), None), {"data", "model"}),
    ],
)
def test_a_constraint_is_named_with_both_specs(cli, before, after, axes):
    def f(x):
        return constrained(x * jnp.cos(x), *after)

    data = compiled(cli, f, sharded((16, 16), *before))
    assert {axis for each in data["collectives"] for axis in each["axes"]} == axes
    for each in data["collectives"]:
        assert [eval(each["reshard"][end]) for end in ("from", "to")] == [P(*before), P(*after)]
        assert each["constraint"] == line_of(constrained, "return")


def test_the_users_own_collectives_keep_their_lines(cli):
    def body(x):
        def shift(y, _):
            return jax.lax.ppermute(y, "data", [(i, (i + 1) % 4) for i in range(4)]), None

        x, _ = jax.lax.scan(shift, x, length=5)
        total = jax.lax.psum(x, ("data", "model"))
        return total + jax.lax.psum(x[:1], ("data", "model"))

    f = jax.shard_map(body, mesh=MESH, in_specs=P(("data", "model")), out_specs=P())
    data = compiled(cli, f, sharded((16, 4), ("data", "model")))
    assert data["collective_totals"]["axes"] == {"data": 5 * 32, "data,model": 32 + 16}
    assert data["collective_totals"]["source"] == {
        line_of(body, "ppermute"): 5 * 32,
        line_of(body, "total ="): 32,
        line_of(body, "x[:1]"): 16,
    }
    assert not any(each["reshard"] for each in data["collectives"])


@pytest.mark.parametrize(
    "order, groups, axes",
    [
        ("", "{{0,1},{2,3},{4,5},{6,7}}", ["y"]),
        ("", "{{0,2},{1,3},{4,6},{5,7}}", ["x"]),  # half of it
        ("", "[1,8]<=[8]", ["x", "y"]),
        (", device_ids=[0,4,1,5,2,6,3,7]", "[2,4]<=[8]", ["x"]),
    ],
)
def test_an_asynchronous_gather_without_metadata(cli, order, groups, axes):
    size = 2 if groups[0] == "{" else int(groups[3])
    meshes = f'xla.sdy.meshes={{mesh = #sdy.mesh<["x"=4, "y"=2]{order}>}}'
    text = f"""HloModule m, num_partitions=8, frontend_attributes={{{meshes}}}
      ENTRY e {{
        p = f32[1] parameter(0)
        start = (f32[1], f32[{size}]) all-gather-start(p), channel_id=1, dimensions={{0}}, replica_groups={groups}, use_global_device_ids=true
        done = f32[{size}] all-gather-done(start)
        ROOT y = f32[{size}] tanh(done), metadata={{op_name="jit(f)/transpose(jvp(mix))/tanh" source_file="m.py" source_line=7}}
      }}"""
    [found] = cli("hlo", "stats", "-", "--json", stdin=text).json["collectives"]
    assert [found[key] for key in ("axes", "source", "scope", "pass")] == [
        axes,
        "m.py:7",
        "mix",
        "backward",
    ]
    row = f"4B  m.py:7  mix  backward  1 x all-gather over {','.join(axes)}"
    assert row in cli("hlo", "stats", "-", stdin=text).out


def test_a_full_rematerialization_is_a_warning(cli):
    def f(x):
        return constrained(jnp.tanh(x), None, ("data", "model"))

    [warning] = compiled(cli, f, sharded((8, 8, 8), "model", None, "data"))["warnings"]
    assert (warning["rule"], warning["source"]) == ("compile.rematerialization", line_of(f, "tanh"))
    assert "P('model', None, 'data') to P(None, ('data', 'model'), None)" in warning["message"]


def folded(x):
    table = jnp.sort(np.arange(12.0).reshape(3, 4))
    for i in range(9):
        x = jnp.sin(x) * (i + 2.0)
    return x + table


def test_a_slow_fold_is_found_whatever_number_the_log_gives_its_frame():
    module = loads(text_of(folded, jnp.ones((3, 4))))
    log = """E0102 04:39:47.739355   15308 slow_operation_alarm.cc:140] The operation took 1m4.5s
Constant folding an instruction is taking > 1s:

  %sort.7 = f32[3,4]{1,0} sort(%constant.2), metadata={op_name="jit(folded)/jit(sort)/sort" stack_frame_id=99}
I0102 04:39:48.000000   15308 other.cc:1] A remark.
W0102 04:39:48.000000   15308 other.cc:2] Something else."""
    fold, other = xla_warnings(log, module, Partitioning(module))
    assert fold.source == line_of(folded, "sort")
    assert "64.5 s on sort f32[3,4]" in fold.message
    assert other.message == "XLA says: Something else."
    # Without XLA's alarm, the module shows what there was to fold.
    cause = profile_of({"constant_folding": 0.5, "other": 0.1}, module, []).causes[0]
    assert (cause.kind, cause.source) == ("constant", fold.source)


def test_the_profile_adds_up_and_names_an_unrolled_loop(cli):
    data = compiled(cli, folded, jnp.ones((3, 4)), words=["--profile"])
    seconds = {row["name"]: row["time_s"] for row in data["profile"]}
    assert {"algsimp", "constant_folding", "code generation"} <= seconds.keys()
    assert sum(seconds.values()) == pytest.approx(data["compile_s"], rel=0.2)
    [loop] = [cause for cause in data["profile_causes"] if cause["kind"] == "loop"]
    assert loop["source"] == line_of(folded, "sin")
    assert "9 times" in loop["text"]


def test_a_loop_over_layers_is_named_with_its_gradient():
    def block(w, x):
        y = jnp.tanh(x @ w)
        return x + y @ w

    def model(weights, x):
        for w in weights:
            x = block(w, x)
        return x.sum()

    module = loads(text_of(jax.grad(model), [jnp.ones((4, 4))] * 6, jnp.ones((4, 4))))
    [loop] = profile_of({"other": 1}, module, []).causes
    assert loop.source == line_of(block, "tanh")
    assert line_of(model, "block(").rpartition("/")[2] in loop.text
    assert "6 times" in loop.text


def test_a_constrained_array_that_the_gradient_moves_counts_as_backward(cli):
    def model(w, x):
        return (constrained(jnp.tanh(x), "model", "data") @ w).sum() ** 2

    arguments = sharded((64, 32), "model", "data"), sharded((128, 64), "data")
    data = compiled(cli, jax.grad(model), *arguments)
    written = {
        found[1]: "backward" if "transpose(" in found[2] else "forward"
        for found in re.finditer(r'%(\S+) = .*op_name="(.*?)dot_general"', data["text"])
    }
    passes = {x["name"]: x["pass"] for x in data["collectives"] if x["name"] in written}
    assert all(passes[name] == "backward" for name in passes if written[name] == "backward")
    assert "backward" in passes.values()


def test_a_module_without_locations_has_no_lines(cli):
    traced = jax.jit(jnp.sum).trace(sharded((8, 8), "data"))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    data = cli("hlo", "compile", "-", "--target", "cpu", "--json", stdin=text).json
    assert [x["source"] for x in data["collectives"]] == [None]
