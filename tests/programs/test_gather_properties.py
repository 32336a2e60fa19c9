"""Gather and scatter against an element-by-element oracle, and against NumPy's indexing."""

import operator
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.indexing_oracle import gather_oracle, gathers, iota, scatter_oracle, stacked_dims

import xlatools
from xlatools.programs.gather import GatherNumbers, ScatterNumbers, gather, scatter
from xlatools.programs.gather_explain import explain
from xlatools.programs.gather_like import gather_like
from xlatools.programs.gather_windows import Windows
from xlatools.shapes import parse_shape
from xlatools.values.arrays import shape_of

ORACLES = {
    "set": lambda old, new: new,
    "add": operator.add,
    "mul": np.multiply,
    "min": min,
    "max": max,
}
many = settings(max_examples=6 * settings.default.max_examples)


def built_gather(x, i, numbers):
    return gather(shape_of(x), shape_of(i), numbers)


def built_scatter(x, i, numbers, combine):
    u = (iota(*stacked_dims(numbers, i)) * 7 % 11 - 4).astype(np.int32)
    return u, scatter(*map(shape_of, (x, i, u)), numbers.as_scatter(), combine)


def check_gather(drawn, device):
    x, i, _ = drawn
    (got,) = xlatools.run(built_gather(*drawn), x, i, device=device)
    np.testing.assert_array_equal(got, gather_oracle(*drawn), strict=True)


def check_scatter(drawn, combine, device):
    x, i, numbers = drawn
    u, module = built_scatter(x, i, numbers, combine)
    (got,) = xlatools.run(module, x, i, u, device=device)
    expected = scatter_oracle(x, i, u, numbers, ORACLES[combine])
    if combine == "set":  # where updates collide, any of them may win
        once = scatter_oracle(0 * x, i, 0 * u + 1, numbers, operator.add) <= 1
        got, expected = got[once], expected[once]
    np.testing.assert_array_equal(got, expected, strict=True)


@given(gathers())
def test_gather_on_the_cpu(drawn):
    check_gather(drawn, "cpu")


@many
@given(gathers())
def test_gather_on_the_reference(drawn):
    check_gather(drawn, "reference")


@given(gathers(), st.sampled_from(list(ORACLES)))
def test_scatter_on_the_cpu(drawn, combine):
    check_scatter(drawn, combine, "cpu")


@many
@given(gathers(), st.sampled_from(list(ORACLES)))
def test_scatter_on_the_reference(drawn, combine):
    check_scatter(drawn, combine, "reference")


@many
@given(gathers(in_range=True), st.sampled_from(["add", "mul", "min", "max"]))
def test_the_numpy_equivalent_is_equivalent(drawn, combine):
    x, i, numbers = drawn
    names = {"np": np, "x": x.copy(), "i": i}
    got = eval(explain(built_gather(*drawn)).numpy, names)
    np.testing.assert_array_equal(got, gather_oracle(*drawn), strict=True)
    names["u"], module = built_scatter(x, i, numbers, combine)
    if statement := explain(module).numpy:
        exec(statement, names)
        expected = scatter_oracle(x, i, names["u"], numbers, ORACLES[combine])
        np.testing.assert_array_equal(names["x"], expected)
    else:
        assert any(numbers.slice_sizes[axis] > 1 for axis in numbers.start_index_map)


@many
@given(gathers())
def test_traced_elements_are_the_ones_that_are_read(drawn):
    x, i, _ = drawn
    expected, traces = gather_oracle(*drawn), explain(built_gather(*drawn), i).trace
    assert traces
    assert [x[t.operand_index] for t in traces] == [expected[t.index] for t in traces]


@many
@given(gathers())
def test_dropped_windows_and_collisions_are_counted(drawn):
    x, i, numbers = drawn
    u, module = built_scatter(x, i, numbers, "set")
    hits = scatter_oracle(0 * x, i, 0 * u + 1, numbers, operator.add)
    told = explain(module, i)
    assert hits.sum() == u.size - told.stray_count * np.prod(numbers.slice_sizes)
    assert any("same element" in remark for remark in told.remarks) == (hits.max() > 1)


@many
@given(gathers(), st.integers(0, 9))
def test_random_indices_are_in_range_and_sorted_if_promised(drawn, seed):
    x, i, numbers = drawn
    windows = Windows(built_gather(x, i, replace(numbers, indices_are_sorted=True)))
    made = windows.random_indices(seed)
    assert shape_of(made) == shape_of(i)
    assert windows.remarks(made) == []
    ones = np.ones(stacked_dims(numbers, i), np.int32)
    assert scatter_oracle(0 * x, made, ones, numbers, operator.add).sum() == ones.size


@many
@given(st.lists(st.sampled_from([":", ":2", ":-1", "0", "I", "I"]), max_size=4), st.data())
def test_a_pattern_means_what_it_means_in_numpy(items, data):
    items.insert(data.draw(st.integers(0, len(items))), "I")
    if data.draw(st.booleans()):
        items.insert(data.draw(st.integers(0, len(items))), "...")
    count, batch = items.count("I"), data.draw(st.sampled_from([(), (2,), (2, 3)]))
    order = iter(data.draw(st.permutations(range(count))))
    pattern = f"x[{', '.join(f'i[..., {next(order)}]' if s == 'I' else s for s in items)}]"
    x, i = iota(3, 4, 5, 3, 4), iota(*batch, count) * 5 % 7 % 3
    numbers = gather_like(pattern, shape_of(x), shape_of(i))
    (got,) = xlatools.run(built_gather(x, i, numbers), x, i, device="reference")
    np.testing.assert_array_equal(got, eval(pattern), strict=True)


X, I = iota(3, 4, 5), np.array([[2, 0], [1, 1], [0, 2]], np.int32)  # noqa: E741


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("x[i]", X[I]),
        ("table[..., ids]", X[..., I]),
        ("x.at[:, i]", X[:, I]),
        ("x[i, j]", X[I[:, 0], I[:, 1]]),
        ("x[b, :, a]", X[I[:, 0], :, I[:, 1]]),
        ("x[i[0], i[2], i[1]]", X[I[0], I[2], I[1]]),
        ("x[:, i[:, -1], i[:, 0]]", X[:, I[:, 1], I[:, 0]]),
        ("x[np.arange(3)[:, None], i]", X[np.arange(3)[:, None], I]),
        ("x[arange(n), i, j]", X[np.arange(3), I[:, 0], I[:, 1]]),
        ("x[i, j:j+2]", np.stack([X[a, b : b + 2] for a, b in I])),
        ("x[:, i:2+i, j:j+3]", np.stack([X[:, a : a + 2, b : b + 3] for a, b in I])),
    ],
)
def test_patterns(pattern, expected):
    numbers = gather_like(pattern, shape_of(X), shape_of(I))
    (got,) = xlatools.run(built_gather(X, I, numbers), X, I, device="reference")
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("pattern", "column", "cause"),
    [
        ("x[i, 1]", 1, r"pass np.stack\(np.broadcast_arrays\(i, 1\), -1\)"),
        ("é[i, 1.5]", 6, "not supported"),
        ("x[::0, i]", 3, "step cannot be 0"),
        ("x[i:j]", 3, "fixed size"),
        ("x[i, :n]", 7, "must be a number"),
        ("x[i, [True, False]]", 6, "the mask has"),
        ("x[i / 2]", 3, "not supported"),
        ("x[..., i, ...]", 11, "at most one"),
        ("x[:, :, :, i]", 12, "indexes 4 dimensions"),
        ("x[:]", 1, "never uses"),
        ("x[i, j, k]", 1, "uses 3 numbers"),
        ("x[i[:, 2]]", 3, "no such part"),
        ("x[i[:, :, 0]]", 3, "no such part"),
        ("x[", None, "cannot read"),
        ("print(1)", None, "cannot read"),
        ("x[" + "-" * 990 + "i]", None, "cannot read"),
        ("x[" + "(" * 10_000, None, "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_patterns_that_dimension_numbers_alone_cannot_express(pattern, column, cause):
    with pytest.raises(xlatools.InputError, match=cause) as caught:
        gather_like(pattern, shape_of(X), shape_of(I))
    assert caught.value.diagnostics[0].to_json()["column"] == column


@pytest.mark.parametrize(
    ("indices", "known", "result"),
    [
        ("s32[7]", {}, "f32[7,4,5]"),
        ("s32[7,1]", {}, "f32[7,4,5]"),
        ("s32[7,1]", {"index_vector_dim": 2}, "f32[7,1,4,5]"),
        ("s32[1]", {}, "f32[1,4,5]"),
        ("s32[7,1]", {"offset_dims": (2, 3)}, "f32[7,1,4,5]"),
        ("s32[1]", {"offset_dims": (1, 2)}, "f32[1,4,5]"),
        ("s32[7]", {"slice_sizes": (3, 1, 5)}, "f32[7,3,5]"),
        ("s32[7]", {"slice_sizes": (2, 4, 5)}, "f32[7,2,4,5]"),
        ("s32[7]", {"offset_dims": (0, 2), "start_index_map": (1,)}, "f32[3,7,5]"),
        ("s32[7]", {"offset_dims": (1, 2, 3)}, "f32[7,1,4,5]"),
        ("s32[7,2]", {"collapsed_slice_dims": (0, 2)}, "f32[7,4]"),
        ("s32[2,7]", {"start_index_map": (2, 0)}, "f32[7,4]"),
        ("s32[7,3]", {"index_vector_dim": 1}, "f32[7]"),
        ("s32[<=7]", {}, "f32[<=7,4,5]"),
    ],
)
def test_numbers_that_are_left_out(indices, known, result):
    module = gather(parse_shape("f32[3,4,5]"), parse_shape(indices), GatherNumbers(**known))
    assert str(module.signature.result) == result


def with_some_left_out(numbers, data):
    """Batching dimensions are never made up, so one of their two lists stays."""
    keys = [key for key, value in vars(numbers).items() if value is not None]
    gone = data.draw(st.sets(st.sampled_from(keys)))
    gone -= set(sorted(key for key in gone if "batching" in key)[1:])
    return replace(numbers, **dict.fromkeys(gone))


@many
@given(gathers(), st.data())
def test_numbers_that_are_filled_in_fit_if_any_do(drawn, data):
    x, i, numbers = drawn
    shapes = shape_of(x), shape_of(i), shape_of(iota(*stacked_dims(numbers, i)))
    for build, whole, count in ((gather, numbers, 2), (scatter, numbers.as_scatter(), 3)):
        some = with_some_left_out(whole, data)
        try:
            build(*shapes[:count], some)
        except xlatools.InputError as error:
            assert error.rule == "numbers.ambiguous", (shapes, some, whole)


@pytest.mark.parametrize(
    ("shapes", "statement"),
    [
        ("s32[2,3] s32[3,2] s32[3,1]", "x[i[:, 0], i[:, 1]] = u.squeeze(1)"),
        ("s32[7,7,7] s32[3,2] s32[3,7]", "x[i[:, 0], i[:, 1]] = u"),
        ("s32[4,4] s32[2,2] s32[2]", "x[i[:, 0], i[:, 1]] = u"),
        ("s32[4,4] s32[2,5] s32[5]", "x[i[0], i[1]] = u"),
        ("s32[9,3] s32[4] s32[9,4]", "x[:, i] = u"),
    ],
)
def test_a_scatter_finds_the_numbers_for_its_shapes(shapes, statement):
    assert explain(scatter(*map(parse_shape, shapes.split()), ScatterNumbers())).numpy == statement


def test_numbers_that_fit_with_different_results_are_named():
    with pytest.raises(xlatools.InputError, match="--inserted-window-dims 1 ") as caught:
        scatter(*map(parse_shape, ("s32[3,4]", "s32[2]", "s32[3,2]")), ScatterNumbers())
    assert caught.value.rule == "numbers.ambiguous"
