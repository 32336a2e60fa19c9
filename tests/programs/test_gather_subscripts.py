"""Random subscripts against NumPy and JAX, which evaluate the same text."""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import xlatools
from xlatools.jobs.indexing import gather_call, scatter_call
from xlatools.programs.gather import GatherNumbers, ScatterNumbers

ITEMS = [
    *("i", "i", "j", "i[:, None]", "j[np.newaxis]", "i[::-1]", "i + 1", "2 * j - i", "k", "i[0]"),
    *("0", "1", "-1", "-3", "5", "[0, 2]", "np.array([[1], [-1], [0]])", "np.arange(2)", "(1, 0)"),
    *(":", ":", ":2", "1:3", "-2:", "2:1", "::2", "::-1", "3:0:-2", "None", "..."),
    *("i % 3", "j // 2", "m", "[True, False, True]"),
]
MODES = ["", "mode='clip'", "mode='fill'", "mode='drop', wrap_negative_indices=False"]


def drawn(seed):
    """An index, and the arrays that it names, in their order. The first is the operand."""
    pick, generator = random.Random(seed), np.random.default_rng(seed)
    dims = [pick.choice([3, 3, 4, 5]) for _ in range(pick.randint(1, 4))]
    index = ", ".join(pick.choices(ITEMS, k=pick.randint(1, len(dims) + 1))) + ","
    low, high = pick.choice([(0, 3), (-3, 3), (-7, 7)])
    arrays = {"x": np.arange(1, 1 + np.prod(dims), dtype=np.int32).reshape(dims)}
    for name in compile(f"x[{index}]", "", "eval").co_names:
        if name in ("i", "j", "k"):
            arrays[name] = generator.integers(low, high, () if name == "k" else 2, np.int32)
        elif name == "m":
            arrays[name] = generator.permutation([True, True, False])
    return index, arrays


def ours(pattern, arrays, device="reference"):
    if "u" in arrays:
        call = scatter_call([*arrays.values()], ScatterNumbers(), pattern)
    else:
        call = gather_call([*arrays.values()], GatherNumbers(), pattern)
    return xlatools.run(call.module(), *call.arrays(), device=device)[0], call


def theirs(text, arrays, library=np):
    names = {"np": np, "lax": lax, **arrays, "x": library.array(arrays["x"])}
    if "= u" in text or ".at(" in text:
        exec(text, names)
        return names["x"]
    return np.asarray(eval(text, names))


def with_updates(arrays, dims):
    return {**arrays, "u": np.arange(100, 100 + np.prod(dims), dtype=np.int32).reshape(dims)}


def same(got, expected, text):
    np.testing.assert_array_equal(got, expected, text, strict=True)


def test_numpy_gives_the_same_or_raises():
    valid = 0
    for seed in range(250):
        index, arrays = drawn(seed)
        try:
            dims = theirs(f"x[{index}]", arrays).shape
        except IndexError:
            with pytest.raises(xlatools.InputError):
                ours(f"x[{index}]", arrays)
            continue
        valid += 1
        writes = ["x[{}] = u", "x[{}] += u", "np.add.at(x, np.s_[{}], u)"][seed % 3]
        for form, given in (("x[{}]", arrays), (writes, with_updates(arrays, dims))):
            got, call = ours(text := form.format(index), given)
            same(got, theirs(text, given), text)
            if "u" not in given or call.starts:
                same(got, theirs(call.explanation().numpy, renamed(call, given)), text)
    assert valid > 90


def renamed(call, arrays):
    """With the names that the explanation uses."""
    if call.starts:
        return {**arrays, "starts": theirs(call.explanation().starts, arrays).astype(np.int32)}
    return {**arrays, "i": [*arrays.values()][1]}


@pytest.mark.parametrize("seed", range(1000, 1012))
def test_jax_gives_the_same_in_every_mode(seed):
    index, arrays = drawn(seed)
    mode = MODES[seed % len(MODES)]
    try:
        expected = theirs(text := f"x.at[{index}].get({mode})", arrays, jnp)
    except (IndexError, ValueError, TypeError):
        with pytest.raises(xlatools.InputError):
            ours(text, arrays)
        return
    same(ours(text, arrays, "cpu")[0], expected, text)
    arrays, text = with_updates(arrays, expected.shape), f"x.at[{index}].add(u, {mode})"
    same(ours(text, arrays)[0], theirs(text, arrays, jnp), text)


@pytest.mark.parametrize(
    "pattern",
    [
        "x[i, 1:3]",
        "x[::-2, None, i]",
        "x[i, i]",
        "x[i[:, None], j]",
        "x[np.arange(5)[:, None], i]",
        "x.at[i, 7].get(mode='fill', fill_value=-1)",
        "x[i + 1:i + 3, 2]",
        "np.take(x, i[:, None] * 3, 1, mode='wrap')",
        "x.at[i, 1:].max(u)",
        "x.at[:, j].set(u)",
    ],
)
def test_the_explained_call_of_lax_gives_the_result(pattern):
    arrays = {"x": np.arange(20, dtype=np.int32).reshape(5, 4), "i": np.int32([2, -4])}
    arrays |= {"j": np.int32([3, 1, 2])} if "j" in pattern else {}
    if "[:, j]" in pattern:
        del arrays["i"]
    if "(u)" in pattern:
        arrays = with_updates(arrays, theirs(pattern[:-7].replace(".at", ""), arrays).shape)
    got, call = ours(pattern, arrays)
    same(theirs(call.explanation().jax, renamed(call, arrays), jnp), got, pattern)


@pytest.mark.parametrize("pattern", ["x[i, 1]", "x[i, j, -1]", "x[::2, i, i]", "x[i:i+2, 1::2]"])
def test_generated_indices_are_in_range_and_do_not_collide(pattern):
    indices = ["s32[3]"] * (1 + ("j" in pattern))
    for seed in range(10):
        call = scatter_call(
            ["s32[7,6,4]=0", *indices, "1"], ScatterNumbers(), pattern, combine="add"
        )
        (got,) = xlatools.run(call.module(), *call.arrays(seed), device="reference")
        assert (got.max(), got.sum()) == (1, call.shapes[-1].size)
