"""The reference on the devices of a `shard_map`, which leave all else to the first of them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xlatools
from xlatools.ops.products import Dot

MESH = jax.sharding.AbstractMesh((4,), ("d",), (jax.sharding.AxisType.Auto,))


def centred(x):
    def body(row):
        return row - jax.lax.pmean(row, "d") / 2

    return jax.shard_map(body, mesh=MESH, in_specs=jax.P("d"), out_specs=jax.P("d"))(x)


def run(function, *arrays):
    lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cpu",))
    return xlatools.run(xlatools.load(lowered), *arrays, device="reference")[0]


def test_whole_arrays_steer_the_loops_and_branches_that_hold_regions():
    def step(x):
        return jax.lax.cond(x[3, 0] > 9, centred, lambda y: centred(y) * 0.75, x + jnp.sin(x))

    x = wanted = np.arange(12, dtype="f").reshape(4, 3) * 4
    while wanted.sum() > 9:
        wanted = wanted + np.sin(wanted)
        wanted = (wanted - wanted.mean(0) / 2) * (1 if wanted[3, 0] > 9 else 0.75)
    got = run(lambda x: jax.lax.while_loop(lambda y: y.sum() > 9, step, x), x)
    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "after",
    [
        jnp.argmax,
        lambda x: jnp.sort(-x, 0),
        lambda x: jax.lax.fori_loop(0, 3, lambda i, y: y * 2 + i, x),
        lambda x: x + jax.random.uniform(jax.random.key(0), x.shape),
        lambda x: centred(jax.lax.switch(jnp.argmin(x) % 2, [jnp.sin, jnp.cos], x)),
    ],
)
def test_work_outside_the_regions_may_call_computations_of_its_own(after, monkeypatch):
    x = np.arange(12, dtype="f").reshape(4, 3)
    got = run(lambda x: after(centred(x)), x)
    monkeypatch.setitem(globals(), "centred", lambda x: x - x.mean(0) / 2)
    np.testing.assert_allclose(got, after(centred(x)), rtol=1e-5, atol=1e-6)


def test_what_is_outside_the_regions_is_computed_once(monkeypatch):
    calls, multiplied = [], Dot.multiplied
    monkeypatch.setattr(Dot, "multiplied", lambda *args: calls.append(1) or multiplied(*args))
    x = np.arange(16, dtype="f").reshape(4, 4)
    np.testing.assert_allclose(run(lambda x: centred(x @ x), x), x @ x - (x @ x).mean(0) / 2)
    assert len(calls) == 1
