"""The same text is run by `eval` and by JAX."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.special

import xlatools
from xlatools import InputError, lazy
from xlatools.lazy import nn
from xlatools.lazy.expression import trace_expression

ROWS = [[-1e30, -200, -6, -3], [-1, -0.3, 0, 0.4], [1, 2.5, 7, 200], [1e30, 0, 1, -np.inf]]
ROWS += [[np.inf, 0, 1, 2], [-np.inf] * 4, [np.nan, 1, 2, 3]]
MASK = np.array([[1, 0, 1, 1], [0] * 4, *[[0, 1, 1, 0]] * 5], bool)
SPECIAL = {"one_hot", "soft_sign", "squareplus", "standardize"}
CALLS = [f"{name}(x)" for name in nn.__all__ if name not in SPECIAL]
CALLS += (
    """gelu(x, approximate=False); elu(x, alpha=0.5); celu(x, 2.0); leaky_relu(x, 0.25)
glu(x[:6], axis=0); softmax(x, where=m); log_softmax(x, axis=(0, 1)); log_softmax(x, 1, m)
logsumexp(x, -1); logsumexp(x, 1, keepdims=True, where=m); logsumexp(x, axis=1, b=m * 2)
soft_sign(x[:3]); squareplus(x[1:3, :3], 2); standardize(x[1:2]); standardize(x[1:3], 0, epsilon=1.0)
standardize(x[1:3], mean=1, variance=4); standardize(x[2:3], where=m[:1]); one_hot(i, 3)
one_hot(i, 4, dtype=x.dtype, axis=1); relu6(i); hard_tanh(i); gelu(i); softplus(i); leaky_relu(i)
""".replace("\n", ";")
    .strip(";")
    .split(";")
)


def evaluate(text, device="reference", **values):
    traced = trace_expression(text, values)
    return xlatools.run(traced.module, *traced.arguments(), device=device)


@pytest.mark.parametrize(
    ("device", "dtype", "rtol", "atol"),
    [("cpu", np.float32, 2e-5, 2e-6), ("reference", ml_dtypes.bfloat16, 3e-2, 1e-2)],
)
def test_each_function_agrees_with_jax(device, dtype, rtol, atol):
    values = {"x": np.array(ROWS, dtype), "m": MASK, "i": np.int32([[0, 2], [-1, 9]])}
    text = ", ".join(f"jax.nn.{call.strip()}" for call in CALLS)
    with jax.enable_x64(False):
        wanted = jax.jit(lambda given: eval(text, {"jax": jax, **given}))(values)
    for call, found, expected in zip(CALLS, evaluate(text, device, **values), wanted, strict=True):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), call
        found, expected = np.float32(found), np.float32(expected)
        np.testing.assert_allclose(found, expected, rtol, atol, err_msg=call)


def test_extremes_neither_overflow_nor_cancel():
    x = np.float32([-np.inf, -1e20, 3e38, np.inf])
    signs, smooth = evaluate("soft_sign(x), squareplus(x)", x=x)
    assert signs.tolist() == [-1, -1, 1, 1]
    np.testing.assert_allclose(smooth, [0, 1e-20, 3e38, np.inf], 1e-6)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 3e-5), (np.float64, 1e-13)])
def test_the_tail_of_erfc_keeps_its_digits(dtype, rtol):
    x = np.linspace(-4, 9, 131).astype(dtype)
    np.testing.assert_allclose(evaluate("erfc(x)", x=x)[0], scipy.special.erfc(np.float64(x)), rtol)


def test_top_k_and_split_give_several_outputs():
    x = np.float32([[1, 3, 3, 2], [5, -np.inf, 5, 5]])
    found = evaluate("jax.lax.top_k(x, 3), jnp.split(x, 2, 1), split(x, [1], -1)[1:]", x=x)
    wanted = [*jax.lax.top_k(x, 3), *jnp.split(x, 2, 1), x[:, 1:]]
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


def test_tensors_stay_on_their_device():
    i = lazy.Tensor([[1], [0]], "reference")
    found = lazy.pad(lazy.take_along_axis(lazy.one_hot(i[:, 0], 2), i), 1)
    assert (found.device, found.sum().item()) == ("reference", 2)


@pytest.mark.parametrize(
    "text",
    """glu(x, 0); one_hot(x, -1); gelu(x, 2); lax.max(x, 0); split(x, 0); top_k(x, 5); top_k(1, 1)
    pad(x, -1); pad(x, [1, 2, 3]); pad(x, 1, 'edge'); pad(x, 0.5); norm(x, 2); take(x, x); tile(x, -1)
    broadcast_to(x, 3); take_along_axis(x, [0]); repeat(x, [1, 2]); linspace(0, x); pad(x, x * 2)
    standardize(x, algorithm=x); norm(x, x); split(x, 3)[3]; pad(x, 1, x)""".replace(
        "\n", ";"
    ).split(";"),
)
def test_mistakes_are_refused(text):
    with pytest.raises(InputError):
        evaluate(text, x=np.ones((3, 4), np.float32))
