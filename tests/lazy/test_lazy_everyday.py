"""The same text is run by `eval` and by NumPy."""

import numpy as np
import pytest
import scipy.special

import xlatools
from xlatools import InputError, lazy
from xlatools.lazy.expression import trace_expression
from xlatools.lazy.operands import element_type
from xlatools.shapes.dtypes import ARRAY_TYPES

RANDOM = np.random.default_rng(0)
VALUES = {
    "x": RANDOM.normal(size=(3, 5)).astype(np.float32),
    "t": RANDOM.normal(size=(2, 5, 4)).astype(np.float32),
    "z": np.complex64([1 + 2j, -3j, 0.5]),
    "n": np.float32([np.nan, 2, -0.0, 0.0, -np.inf, -np.nan, 2]),
    "i": np.int32([[15, -25, 7], [0, 7, 351]]),
    "u": np.uint8([0, 200, 255]),
    "w": np.uint64([0, 2**64 - 1]),
    "h": np.ones(3000, np.float16),
    "none": np.zeros((0, 2), np.float32),
}
EXPRESSIONS = """
np.matmul(x, t); np.dot(x, t); np.dot(t.mT, t); x.dot(x[0]); np.dot(2, x); np.outer(x, z)
np.cumsum(x); x.cumsum(1); np.cumsum(u); np.cumsum(i > 0, axis=-2); np.cumsum(none, 0); i.cumprod(0)
np.clip(x, -0.5, 0.5); x.clip(0); np.clip(i, None, 7); np.clip(u, -5, 300); np.clip(n, 1, 0)
np.stack([x, x * 2]); np.stack((x, x), axis=-1); np.stack([1, 2.5]); np.expand_dims(x, (0, -1))
np.arange(2 * 3); np.arange(5, 0, -2); np.arange(0, 1, 0.3); np.arange(3, dtype=np.uint8); np.arange(-1)
np.arange(1); np.zeros((2, 3)); np.ones(2, np.int8); np.full(x.shape, 2.5); np.zeros_like(u)
np.eye(3); np.eye(2, 4, k=1, dtype=bool); np.array([1, 2], dtype=np.float16); np.zeros(2, x.dtype)
np.pow(x, 2); np.power(2, u % 7); np.square(i); np.square(z); np.log2(abs(x)); np.log10(u); np.log2(z)
np.std(x); x.std(0); np.std(i, axis=1, ddof=1, keepdims=True); np.var(z); t.var((0, 2))
t.flatten(); none.ravel(); np.squeeze(x[:1, None]); x[:1, None].squeeze(-2); t.swapaxes(0, -1)
np.trace(x); np.trace(t); i.trace(1); np.trace(t, -1, 2, 1)
np.sort(x); np.sort(t, axis=1); np.sort(i, None); np.sort(n); np.sort(i > 0); np.argsort(x, 0)
np.round(x); x.round(2); np.round(i, -1); np.round(i, 1); np.round(2.5); x * np.round(1.26, 1)
u < 300; u == 300; u != -1; -1 < u; 256 <= u; u >= [-1, 201, 999]; w > -1; i < 2**70
np.max(x, 1); x.astype(np.float64); x.astype(int); np.float16(x); x[:, np.newaxis] * np.pi * np.e
np.add(x, 1); np.subtract(1, i); np.multiply(x, x); np.divide(i, 2); np.mod(i, 4); np.negative(i)
np.floor_divide(i, 4); np.less(u, 300); np.logical_and(i, 2); np.logical_xor(u, 1); np.logical_not(n)
np.diagonal(t); t.diagonal(1, 2, 1); u.sum(dtype=np.uint8); np.cumsum(i, dtype=float)
np.clip(x, a_min=0, a_max=1); np.full(2, fill_value=3); z.real + z.imag; np.einsum('ij,kj', x, x)
np.sinh(x); np.cosh(x); np.exp2(x); np.cbrt(x); np.arctan(x); np.arcsin(x / 3); np.arccos(x / 3)
np.arcsinh(x); np.arccosh(x + 4); np.arctanh(x / 3); np.isinf(n); np.logaddexp(n, n[::-1])
np.linalg.norm(t); np.linalg.norm(x, axis=1, keepdims=True); np.linalg.norm(z, 1); np.linalg.norm(i, 'fro')
np.linalg.norm(x, np.inf, 0); np.linalg.norm(i, 0, 1); np.allclose(x, x + 1e-9); np.reciprocal(x)
np.moveaxis(t, 0, -1); np.broadcast_to(u, (2, 3)); np.tile(i, 2); np.tile(u, (2, 2)); i.repeat(2, 1)
np.repeat(i, 2); np.flip(t); np.flip(t, 1); np.roll(i, 1); np.roll(t, -7, 1); np.split(x, 5, 1)[3]
np.pad(i, 1); np.pad(x, ((0, 1), (2, 0)), constant_values=-np.inf); np.pad(u, (1, 2)); np.pad(i > 0, 1)
np.take(t, [[0, -1]], 1); x.take(7); np.take_along_axis(x, np.argsort(x), 1); np.linspace(0, 1, 4)
np.take_along_axis(t, np.argmax(t, 1, keepdims=True), 1); np.linspace(-3, 2, 4, False, dtype=int)
"""
CASES = [text.strip() for line in EXPRESSIONS.strip().splitlines() for text in line.split(";")]


def evaluate(text, device="reference", **values):
    traced = trace_expression(text, values or VALUES)
    return xlatools.run(traced.module, *traced.arguments(), device=device)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_each_function_agrees_with_numpy(device):
    for text, found in zip(CASES, evaluate(", ".join(CASES), device), strict=True):
        with np.errstate(all="ignore"):
            expected = np.asarray(eval(text, {"np": np, **VALUES}))
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind), text
        tolerance = 1e-3 if expected.dtype == np.float16 else 1e-5
        np.testing.assert_allclose(found, expected, tolerance, 1e-6, err_msg=text)


def test_the_functions_that_numpy_lacks():
    x = VALUES["x"]
    rows, columns, positive = evaluate("softmax(x * 99), jax.nn.softmax(x, axis=0), nn.relu(x)")
    np.testing.assert_allclose(rows, scipy.special.softmax(x * 99, -1), atol=1e-6)
    np.testing.assert_allclose(columns, scipy.special.softmax(x, 0), atol=1e-6)
    np.testing.assert_array_equal(positive, np.where(x > 0, x, 0))


def test_narrow_floats_keep_their_type_and_are_summed_in_f32():
    sums, spread, shares = evaluate("cumsum(h), std(h), softmax(h.astype(bf16))")
    np.testing.assert_array_equal(sums, np.arange(1, 3001).astype(np.float16), strict=True)
    assert (spread.dtype, spread, shares.dtype.name) == (np.float16, 0, "bfloat16")


def test_types_go_by_any_of_their_names():
    for dtype in ARRAY_TYPES:
        assert element_type(dtype.numpy_name) is element_type(str(dtype)) is dtype
    assert {x.dtype.name for x in evaluate("x.astype('i32'), i32(x), x.astype(int32)")} == {"int32"}


def test_argsort_is_stable():
    assert evaluate("argsort(n)")[0].tolist() == np.argsort(VALUES["n"], kind="stable").tolist()


def test_log2_of_a_power_of_two_is_whole():
    exponents = np.arange(-126, 128)
    found = evaluate("log2(x)", "cpu", x=np.ldexp(np.float32(1), exponents))[0]
    np.testing.assert_array_equal(found, exponents)


def test_the_users_names_come_first():
    found = evaluate("np.sum() + f32(f32) + pi * jnp.pi", np="[1, 2]", f32="10", pi="2")[0]
    assert found == pytest.approx(13 + 2 * np.pi)


@pytest.mark.parametrize(
    "text",
    [
        *("np.tanj(x)", "np.x", "np.linalg.inv(x)", "np", "x + f32", "stack([x, t])", "sort(z)"),
        *(
            "squeeze(x, 0)",
            "arange(0, 1, 0)",
            "arange(x)",
            "arange(2**70, 2**71)",
            "zeros(-1)",
            "u + 300",
        ),
        *("zeros(2, 3)", "trace(z)", "dot(x, x)", "dot(t, t)", "round(x, 0.5)", "eye(2.5)", "f32"),
    ],
)
def test_mistakes_are_refused(text):
    with pytest.raises(InputError):
        trace_expression(text, VALUES)


def test_lazy_tensors_have_them_too():
    assert lazy.cumsum(lazy.Tensor([1, 2, 3], "reference")).tolist() == [1, 3, 6]


def test_a_type_that_numpy_and_mlir_read_differently_is_refused():
    with pytest.raises(InputError, match="s64"):
        evaluate("x.astype('i8')")
