"""`xlatools.check`, and `xlatools.load` of jax's own objects."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlatools

TABLE = np.arange(12, dtype=np.float32)


def logs(params, x):
    return {"y": jnp.log(x - params["shift"]) + TABLE}, x.size


@pytest.mark.parametrize("form", ["Lowered", "Compiled", "Exported"])
def test_load(form):
    args = {"shift": np.float32(1)}, TABLE + 2
    lowered = jax.jit(logs).lower(*args)
    make = {
        "Lowered": lambda: lowered,
        "Compiled": lowered.compile,
        "Exported": lambda: jax.export.export(jax.jit(logs))(*args),
    }
    got, _ = xlatools.run(xlatools.load(make[form]()), *jax.tree.leaves(args), device="reference")
    np.testing.assert_allclose(got, np.log(TABLE + 1) + TABLE, rtol=1e-6)


def test_static_unused_donated_and_key_arguments():
    @partial(jax.jit, static_argnums=1, donate_argnums=0)
    def scaled(x, how, unused, key, rate):
        return getattr(jnp, how)(x * rate) * jax.random.key_data(key)[1]

    x = jnp.asarray(TABLE)
    key = jax.random.wrap_key_data(np.uint32([0, 3]))
    xlatools.check(scaled, x, "sqrt", np.ones(2), key, 2.0, finite=True)
    assert not x.is_deleted()
    with pytest.raises(AssertionError, match="is -2 there"):
        xlatools.check(scaled, x, "sqrt", np.ones(2), key, -2.0, finite=True, device="reference")


def test_finite_names_the_output_and_the_line():
    with pytest.raises(AssertionError) as raised:
        xlatools.check(logs, {"shift": 0.5}, TABLE, against=None, finite=True, device="reference")
    assert "result[0]['y'], f32[12], has a NaN in 1 of 12" in str(raised.value)
    assert 'return {"y": jnp.log(x - params["shift"]) + TABLE}' in str(raised.value)


def test_a_mismatch_raises():
    tiny = np.float32([1e-40])  # XLA flushes it to zero
    with pytest.raises(AssertionError, match="MISMATCH against reference"):
        xlatools.check(lambda x, y: x + y, tiny, tiny, atol=0, rtol=0)


def test_a_comparison_that_judges_nothing_raises():
    with pytest.raises(AssertionError, match="judged 0 of 12"):
        xlatools.check(jnp.log, TABLE - 99)


def test_an_inconclusive_output_warns():
    with pytest.warns(RuntimeWarning):
        xlatools.check(lambda x: (jnp.log(x), -x), TABLE - 99)


def test_budgets_need_no_values():
    x = jax.ShapeDtypeStruct((100, 100), jnp.float32)
    xlatools.check(jnp.dot, x, x, against=None, max_flops=2e6, max_memory="120kB")
    with pytest.raises(AssertionError, match=r"(?s)2,000,000 FLOPs.*120,000 bytes"):
        xlatools.check(jnp.dot, x, x, against=None, max_flops=1e6, max_memory=100_000)
    for options in ({}, {"against": None}):
        with pytest.raises(xlatools.InputError):
            xlatools.check(jnp.dot, x, x, **options)


def gelu(x, *, how="tanh", scale=1.0):
    return jax.nn.gelu(x * scale, approximate=how == "tanh")


def by_erf(x, *, how="", scale=1.0):
    y = x * scale
    return y * 0.5 * (1 + jax.lax.erf(y / np.sqrt(2)))


def test_two_functions_are_compared_with_their_keywords():
    x = TABLE / 4 - 1
    xlatools.check(gelu, x, against=by_erf, how="erf", scale=2.0)
    xlatools.check(jax.jit(gelu, static_argnames="how"), x=x, against=by_erf, how="erf", scale=x)
    xlatools.check(gelu, x, against=by_erf, atol=1e-3)
    line = by_erf.__code__.co_firstlineno + 2
    with pytest.raises(AssertionError, match=rf"(?s)first divergence.*test_functions.py:{line}"):
        xlatools.check(gelu, x, against=by_erf)


@jax.tree_util.register_dataclass
@dataclass
class Model:
    weights: object
    activation: object
    calls: object


class Wrapper:
    """Like equinox's and flax's: it keeps what is no array from jit, and updates its arguments."""

    def __init__(self, **options):
        self.lower, self.options = None, options

    def __call__(self, model, times):
        step = jax.jit(lambda w, n: (model.activation(w) * times, jnp.log(n)), **self.options)
        result, model.calls = step(model.weights, model.calls)
        return result


def test_a_wrapper_keeps_its_static_leaves_its_state_and_its_donations():
    model = Model(np.ones(10_000, "f"), jnp.tanh, np.float32(-1))

    def by_hand(change):
        def function(model, times):
            model.calls = change(model.calls)
            return times * jnp.tanh(model.weights)

        return function

    counted = Model(model.weights, jnp.tanh, np.float32(3))
    xlatools.check(Wrapper(), counted, 2, against=by_hand(jnp.log))
    for change in (jnp.log1p, lambda x: x):
        with pytest.raises(AssertionError, match=r"calls.* differ"):
            xlatools.check(Wrapper(), counted, 2, against=by_hand(change))
    with pytest.raises(AssertionError, match=r"calls.*has a NaN"):
        xlatools.check(Wrapper(), model, 2, against=None, finite=True)
    assert model.calls == -1
    xlatools.check(Wrapper(donate_argnums=0), model, 2, against=None, max_memory="50kB")
    with pytest.raises(AssertionError, match="above the limit"):
        xlatools.check(Wrapper(), model, 2, against=None, max_memory="50kB")


def test_what_two_functions_write_to_a_reference_is_compared():
    def adding(sign):
        def function(total, x):
            total[...] += sign * x
            return x * 2

        return function

    xlatools.check(adding(1), jax.new_ref(jnp.ones(12)), TABLE, against=adding(1.0))
    with pytest.raises(AssertionError, match="MISMATCH"):
        xlatools.check(adding(1), jax.new_ref(jnp.ones(12)), TABLE, against=adding(-1))


def test_run_and_compare_take_pytrees():
    def function(params, unused, x, key, rates):
        y = x * params["layers"][1].weights + rates[1]
        return {"y": y, "bits": jax.random.key_data(key)}

    layers = [Model(np.float32(n), None, None) for n in (2, 3)]
    args = {"layers": layers}, np.ones(5), TABLE, jax.random.key(7), (4.0, 5.0)
    module = xlatools.load(jax.jit(function).lower(*args))
    got = xlatools.run(module, *args, device="reference")
    expected = {"y": TABLE * 3 + 5, "bits": np.uint32([0, 7])}
    assert xlatools.compare(got, expected, module=module, arguments=args)
    outputs = xlatools.compare(function(*args), expected | {"y": TABLE}).outputs
    assert [(x.path, x.status) for x in outputs] == [("['bits']", "match"), ("['y']", "mismatch")]


def run_lowered(function, *args, given=None):
    return xlatools.run(xlatools.load(jax.jit(function).lower(*args)), *(given or args))


MISUSES = {
    "no function": lambda: xlatools.check(3, TABLE),
    "against a number": lambda: xlatools.check(gelu, TABLE, against=3),
    "against itself": lambda: xlatools.check(gelu, TABLE, against=gelu),
    "a keyword's typo": lambda: xlatools.check(gelu, TABLE, atoll=1),
    "too few arguments": lambda: xlatools.check(gelu),
    "a tolerance as text": lambda: xlatools.check(gelu, TABLE, atol="1"),
    "a device object": lambda: xlatools.check(gelu, TABLE, device=jax.devices()[0]),
    "other keys": lambda: xlatools.check(lambda x: {"a": x}, TABLE, against=lambda x: {"b": x}),
    "no result": lambda: xlatools.check(lambda x: None, TABLE, against=lambda x: ()),
    "no result alone": lambda: xlatools.check(lambda x: None, TABLE),
    "run of a function": lambda: xlatools.run(gelu, TABLE),
    "compare of other keys": lambda: xlatools.compare({"a": TABLE}, {"b": TABLE}),
    "compare of nothing": lambda: xlatools.compare(None, None),
    "another tree": lambda: run_lowered(lambda p: p["a"], {"a": 1.0}, given=[{"b": 1.0}]),
    "either tree": lambda: run_lowered(lambda p, q: q["a"], {"a": 1.0}, {"a": 2.0}),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_misuse_is_an_input_error(misuse):
    with pytest.raises(xlatools.InputError):
        MISUSES[misuse]()
