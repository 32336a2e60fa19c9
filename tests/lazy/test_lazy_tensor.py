import operator
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import special
from support import DEVICES

from xlatools import InputError, lazy
from xlatools.lazy import Tensor

FLOATS = np.float32([[-7.5, 0.25, 3], [1, 6, -2]])
INTEGERS = np.int32([[-7, 0, 3], [1, 6, -2]])
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]


def here(value, dtype=None):
    return Tensor(value, "reference", dtype)


def agree(pairs):
    """Compute all the tensors as one module, and compare each with NumPy's values."""
    lazy.barrier()
    for name, (tensor, expected) in pairs.items():
        assert not tensor.is_pending and tensor.shape == np.shape(expected), name
        assert tensor.numpy().dtype.kind == np.asarray(expected).dtype.kind, name
        np.testing.assert_allclose(tensor.numpy(), expected, 2e-6, 1e-7, err_msg=str(name))


def test_barrier():
    x = Tensor(20.0) * Tensor(30.0)
    assert x.is_pending
    lazy.barrier()
    assert not x.is_pending and x.item() == 600 and (x.dtype, x.device) == ("f32", "cpu:0")


def test_a_barrier_compiles_all_live_tensors_as_one_module_once():
    x, total = Tensor([1, 2, 3, 4, 5]), Tensor(0)
    before = lazy.cache_info()
    for step in range(4):
        x = x + step
        total = total - x.sum()
        lazy.barrier()
    after = lazy.cache_info()
    assert (after.compiles - before.compiles, after.hits - before.hits) == (1, 3)
    assert (x.tolist(), total.item()) == ([7, 8, 9, 10, 11], -(15 + 20 + 30 + 45))


def test_graphs_that_differ_only_in_wiring_or_settings_are_not_confused():
    x, y = Tensor(INTEGERS[:, :2]), Tensor(INTEGERS[:, 1:])
    assert [(x - y).tolist(), (x - x).tolist()] == [[[-7, -3], [-5, 8]], [[0, 0], [0, 0]]]
    assert [x.sum(0).tolist(), x.sum(1).tolist()] == [[-6, 6], [-7, 7]]


def test_reading_forces_only_that_tensor_and_dead_ones_are_not_computed():
    x = Tensor(2)
    read, other = x + 1, x * 5
    assert "pending" in repr(read) and int(read) == 3 and other.is_pending
    del other
    before = lazy.cache_info()
    lazy.barrier()
    assert lazy.cache_info() == before


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("xlatools.lazy.compute.CACHED_GRAPHS", 0)
    monkeypatch.setattr("xlatools.lazy.compute._cache.entries", OrderedDict())
    before = lazy.cache_info().compiles
    assert [(-Tensor(i)).item() for i in (1, 2)] == [-1, -2]
    assert lazy.cache_info().compiles == before + 2


def test_a_tensor_shares_nothing_with_the_callers_arrays():
    array = np.ones(2, np.float32)
    x = here(array)
    array[0] = x.numpy()[1] = 5
    assert x.tolist() == [1, 1]


def test_a_long_chain_needs_no_recursion():
    x = one = here(1)
    for _ in range(3000):
        x = x + one
    assert x.item() == 3001


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("a", [FLOATS, INTEGERS], ids=["f32", "s32"])
def test_operators(device, a):
    b = np.array([2, -3, 3], a.dtype)
    x, y = Tensor(a, device), Tensor(b, device)
    names = OPERATORS + ["and_", "or_", "xor"] * (a is INTEGERS)
    pairs = {name: (getattr(operator, name)(x, y), getattr(operator, name)(a, b)) for name in names}
    pairs |= {"pow": (x**3, a**3), "neg": (-abs(x), -abs(a)), "array": (b - x, b - a)}
    pairs |= {
        "number": (7 // y, 7 // b),
        "mirrored": (x > 2, a > 2),
        "list": (x * [[1], [2]], a * [[1], [2]]),
    }
    pairs |= {"vector": (x @ y, a @ b), "left": (y @ x.T, b @ a.T), "matrix": (x.mT @ x, a.T @ a)}
    if a is INTEGERS:
        pairs |= {"shifts": (x << 2 >> 1, a << 2 >> 1), "not": (~x, ~a)}
        pairs["unsigned"] = x.astype("u8") >> 1, a.astype(np.uint8) >> 1
    agree(pairs)


def test_floor_division_of_floats_is_pythons():
    assert (here([1.0, -1.0, 6.0, 1.0]) // [0.1, 0.0, -np.inf, np.inf]).tolist() == [
        9,
        -np.inf,
        -1,
        0,
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_reductions(device):
    spoilt = np.float32([[1, np.nan, np.nan], [4, 4, -np.inf]])
    pairs = {}
    for name in ["sum", "prod", "mean", "max", "min", "all", "any", "argmax", "argmin"]:
        for i, (a, axis, keepdims) in enumerate(
            [(spoilt, -1, False), (INTEGERS, None, True), (INTEGERS > 0, 0, False)]
        ):
            reduce = operator.methodcaller(name, axis=axis, keepdims=keepdims)
            pairs[name, i] = reduce(Tensor(a, device)), reduce(a)
    agree(pairs)


def test_sums_have_room():
    assert (
        here("bf16[1024]=ones").sum().item() == 1024 and here("f16[4]=60000").mean().item() == 60000
    )
    assert here("u8[3]=200").sum().item() == 600 and here("f32[0,2]").sum((0, 1)).item() == 0


@pytest.mark.parametrize("device", DEVICES)
def test_functions(device):
    a, square = abs(FLOATS) / 8, FLOATS.T @ FLOATS[::-1]
    x, m, i = Tensor(a, device), Tensor(square, device), Tensor(INTEGERS, device)
    names = ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tan", "tanh"]
    pairs = {name: (getattr(lazy, name)(x), getattr(np, name)(a)) for name in names}
    for name in ["sign", "floor", "ceil", "rint", "real", "imag", "conj", "isnan", "isfinite"]:
        pairs[name] = getattr(lazy, name)(x * -9), getattr(np, name)(a * -9)
    pairs |= {
        "sigmoid": (lazy.sigmoid(i), special.expit(INTEGERS)),
        "erf": (lazy.erf(x), special.erf(a)),
        "rsqrt": (lazy.rsqrt(x), a**-0.5),
        "atan2": (lazy.atan2(i, x), np.arctan2(INTEGERS, a)),
        "clip": (lazy.minimum(lazy.maximum(i, -1), 2), INTEGERS.clip(-1, 2)),
        "finite": (lazy.isfinite(Tensor([1j, complex(0, np.inf)], device)), [True, False]),
        "conjugate": (lazy.conj(x + 2j), a - 2j),
        "where": (lazy.where(i, 0.5, x[0]), np.where(INTEGERS, 0.5, a[0])),
        "concatenate": (lazy.concatenate([x, i], -1), np.hstack([a, INTEGERS])),
        "einsum": (lazy.einsum("ab,cb,c", i, i, [1, 2]), INTEGERS @ INTEGERS.T @ [1, 2]),
        "tril": (lazy.tril(m, -1), np.tril(square, -1)),
        "triu": (lazy.triu(m), np.triu(square)),
        "symmetrize": (lazy.symmetrize(m), np.tril(square) + np.tril(square, -1).T),
        "diagonal": (lazy.diagonal(m, 1), np.diagonal(square, 1)),
        "set_diagonal": (lazy.set_diagonal(m, 0), square * (1 - np.eye(3))),
    }
    agree(pairs)


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: here("bf16[]=1") * 0.5, "bf16"),
        (lambda: here("s8[]=1") + 1, "s8"),
        (lambda: here("s8[]=1") + here("u8[]=1"), "s16"),
        (lambda: here("u8[]=1") / 300, "f32"),
        (lambda: here("s64[]=1") / 2, "f64"),
        (lambda: here("bf16[]=1") + here("f16[]=1"), "f32"),
        (lambda: here(1.0) + np.float64(1), "f64"),
        (lambda: here(True) + True, "pred"),
        (lambda: here(1, np.uint16), "u16"),
        (lambda: here(here(1), "bfloat16"), "bf16"),
    ],
)
def test_types_follow_jax(make, dtype):
    assert make().dtype == dtype


@st.composite
def indexings(draw):
    dims = draw(hnp.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=4))
    batch = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2))
    bound = st.none() | st.integers(-5, 5)
    key = []
    for size in dims:
        position = st.integers(-size, size - 1)
        step = st.sampled_from([None, 2, -1, -2, 9])
        key.append(
            draw(
                st.one_of(
                    hnp.arrays(np.int8, batch, elements=position),
                    st.builds(slice, bound, bound, step),
                    position,
                )
            )
        )
    start = draw(st.integers(0, len(key)))
    if draw(st.booleans()):
        key[start : start + draw(st.integers(0, 2))] = [...]
    elif start:
        del key[start:]
    for _ in range(draw(st.integers(0, 2))):
        key.insert(draw(st.integers(0, len(key))), None)
    return np.arange(np.prod(dims)).reshape(dims), tuple(key)


@settings(max_examples=4 * settings().max_examples)
@given(indexings())
def test_indexing_is_numpys(case):
    a, key = case
    np.testing.assert_array_equal(here(a)[key].numpy(), a[key], strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_indexing_with_tensors_and_masks(device):
    a = np.arange(24).reshape(2, 3, 4)
    x, i = Tensor(a, device), Tensor([1, -2], device)
    agree(
        {
            "apart": (x[i, ::-1, i - 1], a[[1, -2], ::-1, [0, -3]]),
            "mask": (x[:, a[0] % 3 == 0], a[:, a[0] % 3 == 0]),
            "clamped": (x[0, 0, i * 9], a[0, 0, [3, 0]]),
            "unsigned": (x[0, 0, (i - 2).astype("u64")], a[0, 0, [3, 3]]),
            "empty": (x[[]], a[[]]),
        }
    )


def test_iteration_stops():
    assert [row.tolist() for row in here(INTEGERS)] == INTEGERS.tolist()


def test_random_is_seeded():
    first, again, other = (
        lazy.random([500], seed, device="reference").numpy() for seed in (47, 47, 48)
    )
    assert (first == again).all() and (first != other).any() and first.dtype == np.float32
    assert -1 <= first.min() < -0.9 and 0.9 < first.max() <= 1
    assert (lazy.random(500, 47).numpy() == first).all()


@pytest.mark.parametrize("device", DEVICES)
def test_closeness_is_numpys(device):
    a = np.float32([1, 1, np.inf, np.inf, 1, np.nan, 0, 100])
    b = np.float32([1.000001, 1.001, np.inf, -np.inf, np.inf, np.nan, 1e-9, 101])
    assert lazy.isclose(Tensor(a, device), b).tolist() == np.isclose(a, b).tolist()


def test_allclose():
    assert lazy.allclose(here(100.0), [100, 101], rtol=0.01) and not lazy.allclose(
        here(100.0), [100, 101]
    )
    assert not lazy.allclose(here(2**24 + 1), 2**24, rtol=0)


@pytest.mark.parametrize(
    ("act", "rule"),
    [
        (lambda x: x - [1, 2], "broadcast"),
        (lambda x: x @ x, "matrix.size"),
        (lambda x: x @ [1], "matrix.size"),
        (lambda x: x @ 2, "matrix.rank"),
        (lambda x: x + Tensor(1), "lazy.device"),
        (lambda x: x + 2**31, "value.range"),
        (lambda x: x**-1, "lazy.type"),
        (lambda x: x * 1j < 1, "lazy.type"),
        (lambda x: x.astype("float"), "lazy.type"),
        (lambda x: x.sum(2), "lazy.axis"),
        (lambda x: x.sum((0, -2)), "lazy.axis"),
        (lambda x: x.sum(0.5), "lazy.setting"),
        (lambda x: x.transpose(0), "lazy.axis"),
        (lambda x: x[:0].max(), "lazy.empty"),
        (lambda x: x.reshape(4, -1), "reshape.size"),
        (lambda x: x.reshape(-2, -3), "reshape.size"),
        (lambda x: x[2], "index.range"),
        (lambda x: x[:, [0, -4]], "index.range"),
        (lambda x: x[0, 0, 0], "index.count"),
        (lambda x: x[::0], "index.step"),
        (lambda x: x[0.0], "index.type"),
        (lambda x: x[[True]], "index.mask"),
        (lambda x: x[(None,) * 31], "limit.rank"),
        (bool, "lazy.scalar"),
    ],
)
def test_mistakes_are_refused_where_they_are_made(act, rule):
    with pytest.raises(InputError) as caught:
        act(here(INTEGERS))
    assert caught.value.rule == rule
