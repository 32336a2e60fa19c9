"""Gathers and scatters as JAX prints them, and the idioms that people write them in."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import xlatools
from xlatools.jobs.indexing import gather_call, scatter_call
from xlatools.programs.gather import GatherNumbers, ScatterNumbers
from xlatools.programs.gather_explain import explain

LINE = (
    "%g = f32[5,7]{1,0} gather(%table, %ids), offset_dims={1}, collapsed_slice_dims={0}, "
    "start_index_map={0}, index_vector_dim=1, slice_sizes={1,7}, "
    'metadata={op_name="jit(f)/gather[slice_sizes=(1, 7) mode=CLIP]"}'
)
SCATTER = (
    "s = f32[9] scatter(f32[9] x, s32[4,1] i, f32[4] u), update_window_dims={}, "
    "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=r.1"
)
PROGRAMS = [
    ("gather", lambda x, i: x[i]),
    ("gather", lambda x, i: x[:, i, ..., i]),
    ("gather", lambda x, i: jnp.take_along_axis(x[:, :, 0], jnp.tile(i.ravel(), (len(x), 1)), 1)),
    ("gather", lambda x, i: x.at[..., i].get(indices_are_sorted=True)),
    ("scatter", lambda x, i: x.at[i].add(1)),
    ("scatter", lambda x, i: x.at[:, i].set(1, unique_indices=True)),
    ("scatter", lambda x, i: x.at[i, :, i].subtract(1)),
    ("scatter", lambda x, i: jax.vmap(lambda row, k: row.at[k].max(1))(x, jnp.arange(len(x)))),
]


def dims(least, most):
    return st.lists(st.integers(2, 4), min_size=least, max_size=most).map(tuple)


def call_of(opcode, values, **keys):
    if opcode == "gather":
        return gather_call(values, GatherNumbers(), **keys)
    return scatter_call(values, ScatterNumbers(), **keys)


@pytest.mark.parametrize(("opcode", "function"), PROGRAMS)
@settings(max_examples=settings.default.max_examples // 10)
@given(dims(3, 3), dims(1, 2))
def test_the_three_notations_get_one_explanation(opcode, function, x_dims, i_dims):
    shapes = jax.ShapeDtypeStruct(x_dims, "float32"), jax.ShapeDtypeStruct(i_dims, "int32")
    traced = jax.jit(function).trace(*shapes)
    lowered = traced.lower()
    stablehlo, hlo = lowered.as_text(), lowered.as_text("hlo")
    start = stablehlo.index(f'"stablehlo.{opcode}"')
    one_op = stablehlo[start : stablehlo.index("\n", stablehlo.index(" : (", start))]
    texts = [hlo, str(traced.jaxpr), stablehlo, one_op, hlo.rstrip()[:-1]]
    calls = [call_of(opcode, [text]) for text in texts]
    first, *others = (explain(call.bare_module()) for call in calls)
    assert others == [first] * len(others)
    assert not any(call.notes for call in calls)


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("gather", lambda x, i: x.at[i].get(mode="fill", fill_value=-1.5)),
        ("gather", lambda x, i: x.at[i].get(mode="fill")),
        ("scatter", lambda x, i: x.at[i].add(2, mode="clip")),
    ],
)
def test_a_jaxpr_keeps_its_mode(opcode, function):
    x, i = jnp.float32([1, 2, 3]), jnp.int32([1, 7])
    values = [x, i[:, None], *(["2"] if opcode == "scatter" else [])]
    call = call_of(opcode, values, source=str(jax.make_jaxpr(function)(x, i)))
    (got,) = xlatools.run(call.module(), *call.arrays(), device="reference")
    np.testing.assert_array_equal(got, function(x, i))


def test_a_paste_comes_as_an_argument_a_file_or_standard_input(cli, write):
    path = write("line.txt", f"I0101 12:00:00 log] {LINE}\r\n")
    for words in ([LINE], [path], ["-"], ["--from", "-"], ["--from", LINE], [f"{path}:g"]):
        result = cli("gather", *words, "--check", "--json", stdin=LINE).json
        assert result["shape"] == "f32[5,7]"
        assert "assumes f32[10,7] for the operand and s32[5,1] for" in result["notes"][0]


def test_values_override_the_shapes_in_a_file(cli, write):
    result = cli("gather", "bf16[3,7]", write("line.txt", LINE), "--check", "--json").json
    assert result["shape"] == "bf16[5,7]"


@pytest.mark.parametrize(
    "words",
    [
        [
            "GatherDimensionNumbers(offset_dims=(0,), collapsed_slice_dims=(1,), start_index_map=(1,))"
        ],
        ["lax.GatherDimensionNumbers((0,), (1,), (1,))", "--slice-sizes", "(3, 1)"],
        ["offset_dims={0},", "collapsed_slice_dims={1},", "start_index_map={1}"],
        [
            "#mhlo.gather<offset_dims = [0], collapsed_slice_dims = [1], start_index_map = [1], "
            "index_vector_dim = 1>, slice_sizes = dense<[3, 1]> : tensor<2xi64>"
        ],
        ["--offset_dims", "(0,)", "--start_index_map=1"],
    ],
)
def test_bare_attributes(cli, words):
    result = cli("gather", "s32[3,4]=iota", "[[2],[0]]", *words, "--device", "reference", "--json")
    assert result.json["outputs"][0]["value"] == np.arange(12).reshape(3, 4)[:, [2, 0]].tolist()


@pytest.mark.parametrize(
    ("text", "how", "note"),
    [
        (SCATTER, "set", "assumes set"),
        (f"HloModule m\nENTRY e {{\n  {SCATTER}\n}}", "set", "assumes set"),
        (SCATTER + ', metadata={op_name="jit(f)/scatter-max"}', "max", "suggests max"),
        (
            f"{SCATTER}\nr.1 {{\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n"
            " ROOT c = f32[] multiply(a, b)\n}",
            "mul",
            "",
        ),
    ],
)
def test_a_missing_combiner_is_never_guessed_silently(text, how, note):
    call = call_of("scatter", [text])
    assert explain(call.module()).summary.endswith(f"combining by {how}.")
    assert note in call.notes[0].text if note else not call.notes


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["gather", LINE.replace("[5,7]", "[5,6]")], "gather.C22"),
        (["gather", LINE.replace("offset_dims", "ofset_dims")], "from.syntax"),
        (["gather", "slice_sizes=1", "slice_sizes=7"], "from.syntax"),
        (["gather", "slice_sizes={1,7}"], "usage"),
        (["gather", f"{LINE}\n{LINE}"], "from.instruction"),
        (["gather", SCATTER], "from.instruction"),
        (["scatter", SCATTER.replace("f32[4] u", "f32[4] u, f32[4] v")], "from.operands"),
        (["scatter", SCATTER, "f32[9]=0", "s32[4,1]=0", "1"], "from.combiner"),
        (["gather", "f32[3]", "s32[2]", "--like", "x[i] += u"], "usage"),
        (["gather", "f32[3]", "s32[2]", "--like", "take(x, i / 2)"], "like.pattern"),
        (["gather", "f32[3,3]", "s32[2]", "--like", "x.T[i]"], "like.syntax"),
        (["gather", "f32[3,3]", "s32[2,2]", "--like", "take_along_axis(x, i, 1)"], "like.pattern"),
        (["scatter", "f32[3]", "s32[2]", "1", "--like", "x[i] += 2 * u"], "like.pattern"),
        (["scatter", "f32[3]", "s32[2]", "1", "--like", "x[i] += 2"], "usage"),
        (["scatter", "f32[3]", "s32[2]", "1", "--like", "x[i] = u", "--combine", "add"], "usage"),
    ],
)
def test_refusals(cli, words, rule):
    assert cli(*words, "--check", "--json").rules == [rule]


def value_of(opcode, pattern, *arrays):
    call = call_of(opcode, arrays, like=pattern)
    return xlatools.run(call.module(), *call.arrays(), device="reference")[0].tolist()


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3), dims(0, 2), st.data())
def test_each_idiom_agrees_with_numpy(x_dims, i_dims, data):
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    x = random.integers(99, size=x_dims, dtype=np.int32)
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))

    def indices(size, shape):
        return np.asarray(random.integers(size, size=shape, dtype=np.int32))

    def along(sizes):
        shape = [data.draw(sizes(n)) for n in x_dims]
        shape[axis] = 2
        return indices(x_dims[axis], shape)

    def agrees(pattern, expected, *arrays, opcode="gather"):
        assert value_of(opcode, pattern, x, *arrays) == expected.tolist(), pattern

    i = indices(x_dims[axis], i_dims)
    for pattern in ("np.take(x, i, axis={})", "x.take(i, {})", "tf.gather(x, i, axis={})"):
        agrees(pattern.format(axis), np.take(x, i, axis), i)
    agrees("jnp.take(x, i)", np.take(x, i), i)
    agrees("take", np.take(x, i), i)
    i = along(lambda n: st.sampled_from([1, n if n > 1 else 3]))
    agrees(f"np.take_along_axis(x, i, axis={axis})", np.take_along_axis(x, i, axis), i)
    i, picked = along(lambda n: st.integers(1, n)), []
    for at in np.ndindex(i.shape):
        picked.append(x[(*at[: axis % x.ndim], i[at], *at[axis % x.ndim + 1 :])])
    agrees(f"torch.gather(x, {axis}, i)", np.reshape(picked, i.shape), i)
    columns = [indices(n, i_dims) for n in x_dims[: data.draw(st.integers(1, x.ndim))]]
    names, index = ", ".join("ijk"[: len(columns)]), tuple(columns)
    agrees("tf.gather_nd(x, i)", x[index], np.stack(columns, -1))
    agrees(f"x[{names}]", x[index], *columns)
    if x.ndim > 1:
        i = indices(x_dims[1], (len(x), *i_dims))
        rows = np.array([row[k] for row, k in zip(x, i, strict=True)])
        agrees("gather_nd(x, i[..., None], batch_dims=1)", rows, i)
        agrees("tf.gather(x, i, batch_dims=1)", rows, i)
    u = indices(9, x[index].shape)
    for pattern, ufunc in (
        ("x.at[{}].add(u)", np.add),
        ("x.at[{}].subtract(u)", np.subtract),
        ("np.minimum.at(x, ({},), u)", np.minimum),
    ):
        ufunc.at(expected := x.copy(), index, u)
        agrees(pattern.format(names), expected, *columns, u, opcode="scatter")
    i = along(st.just)
    np.put_along_axis(expected := x.copy(), i, -1, axis)
    agrees(f"np.put_along_axis(x, i, -1, {axis})", expected, i, opcode="scatter")
    agrees(f"x.scatter_(dim={axis}, index=i, value=-1)", expected, i, "-1", opcode="scatter")


@pytest.mark.parametrize(
    "index",
    [
        "i[:, None], j",
        "i[None], :, j[:, None]",
        ":, i[..., None], j[None, :]",
        "np.ix_(i, j)",
        ":, i[:, None]",
    ],
)
def test_indices_with_new_dimensions_agree_with_numpy(cli, index):
    x, i, j = np.arange(60).reshape(3, 4, 5), np.array([2, 0]), np.array([1, 3, 1])
    key = eval(f"np.s_[{index}]", {"np": np, "i": i, "j": j})
    values = ["s32[3,4,5]=iota", "[2,0]", *(["[1,3,1]"] if "j" in index else [])]

    def result(command, pattern):
        done = cli(command, *values, "--like", pattern, "--device", "reference", "--json")
        return done.json["outputs"][0]["value"]

    assert result("gather", f"x[{index}]") == x[key].tolist()
    np.add.at(x, key, 100)
    assert result("scatter", f"x.at[{index}].add(100)") == x.tolist()


def test_an_emitted_module_says_what_was_assumed(cli):
    paste = "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
    notes = " ".join(cli("scatter", paste, "--emit", "hlo", "--json").json["notes"])
    assert "lacks shapes" in notes
    assert "lacks the combiner" in notes


def test_index_vectors_of_jax_lie_only_along_the_last_dimension(cli):
    numbers = "GatherDimensionNumbers((), (0, 1), (0, 1))"
    assert cli("gather", numbers, "f32[3,3]", "s32[3,2]", "--check").status == 0
    assert cli("gather", numbers, "f32[3,3]", "s32[2,3]", "--check").status == 1


def notations(function, *arguments):
    """The whole texts, then StableHLO's lines without their function, and HLO that is cut off."""
    traced = jax.jit(function).trace(*arguments)
    stablehlo, hlo = traced.lower().as_text(), traced.lower().as_text("hlo")
    body = "\n".join(stablehlo.splitlines()[2:-3])
    optimised = traced.lower().compile().as_text()
    texts = {"stablehlo": stablehlo, "hlo": hlo, "optimised": optimised, "jaxpr": str(traced.jaxpr)}
    return texts | {"lines": body, "cut": hlo.rstrip()[:-1]}


@pytest.mark.parametrize(
    ("opcode", "function", "names"),
    [
        ("gather", lambda x: x[np.array([2, -3]), 1], "stablehlo hlo lines cut"),
        ("gather", lambda x: x[jnp.arange(2) * 2 - 1, ::-2][:, ::-1], "jaxpr hlo"),
        ("gather", lambda x: jnp.take(x, np.array([3, 1, 1]), axis=1), "stablehlo hlo"),
        ("gather", lambda x: x[np.array([[2], [0]])], "optimised"),
        ("scatter", lambda x: x.at[1:, -1].add(5.5), "stablehlo hlo jaxpr lines cut"),
        ("scatter", lambda x: x.at[np.array([2, 0]), 1].set(np.float32([7, 8])), "stablehlo cut"),
    ],
)
def test_a_functions_constants_are_used(cli, opcode, function, names):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    texts, expected = notations(function, x), function(jnp.asarray(x)).ravel().tolist()
    for name in names.split():
        done = cli(opcode, texts[name], "f32[3,4]=iota", "--device", "reference", "--json")
        assert np.ravel(done.values[0]).tolist() == expected, name
        assert "generated" not in done.err


def test_a_constant_operand_is_used_and_values_override_constants(cli):
    texts = notations(lambda i: jnp.float32([7, 8, 9])[i], np.int32([0, 2]))
    for text in (texts["stablehlo"], texts["hlo"]):
        done = cli("gather", text, "--device", "reference", "--json")
        assert set(done.values[0]) <= {7, 8, 9}
        assert "took the operand from" in done.err
        assert "generated the indices" in done.err
    done = cli("gather", texts["hlo"], "[1,2,3]", "[[2],[2]]", "--device", "reference", "--json")
    assert done.values == [[3, 3]]


def test_a_constant_that_cannot_be_computed_is_not_generated(cli):
    text = notations(lambda x: x[lax.cummax(jnp.arange(2))], np.float32([1, 2]))["jaxpr"]
    assert cli("gather", text, "--device", "reference", "--json").rules == ["from.constant"]
    assert cli("gather", text, "--check").status == 0


@pytest.mark.parametrize(
    "index",
    [
        lambda: jnp.maximum(jnp.arange(6), 2),
        lambda: jnp.arange(6).reshape(2, 3).T,
        lambda: jax.lax.rem(jnp.arange(6) << 1, 5),
        lambda: jax.lax.clamp(1, abs(jnp.arange(6) - 3), 2),
        lambda: jnp.stack([jnp.arange(3), jnp.arange(3) ^ 5], 1),
    ],
)
def test_a_jaxprs_arithmetic_on_constants(cli, index):
    text = str(jax.make_jaxpr(lambda x: x[index()])(jnp.arange(40)))
    done = cli("gather", "s32[40]=iota", "--from", text, "--device", "reference", "--json")
    assert done.values == [index().tolist()]


def test_constants_that_cannot_be_computed_still_leave_an_explanation(cli):
    text = str(jax.make_jaxpr(lambda x: x[jax.lax.cumsum(jnp.arange(4))])(jnp.arange(40)))
    done = cli("gather", text, "--explain")
    assert done.status == 0 and "cumsum" in done.err and "x[i" in done.out


def test_the_printed_call_broadcasts_the_updates(cli):
    words = ["s32[5]=0", "[1,3]", "7", "--like", "x.at[i].add(u)", "--explain", "--json"]
    names = {"lax": jax.lax, "np": np, "x": jnp.zeros(5, "i4"), "i": np.array([1, 3]), "u": 7}
    assert eval(cli("scatter", *words).json["jax"], names).tolist() == [0, 7, 0, 7, 0]
