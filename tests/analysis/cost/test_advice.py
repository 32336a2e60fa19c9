"""Advice on real JAX programs, before and after optimisation."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

from xlatools.analysis.cost.stats import Stats
from xlatools.formats.load import loads

LAYERS = 6
DOTS = partial(jax.checkpoint, policy=jax.checkpoint_policies.dots_saveable)


def array(*dims):
    return jax.ShapeDtypeStruct(dims, "float32")


def advice(text):
    return {each.kind: each for each in Stats(loads(text)).advice}


def both_forms(lowered):
    return lowered.as_text("hlo", debug_info=True), lowered.compile().as_text()


def layer(x, w):
    return x + jnp.tanh(x @ w) @ w.T


def half_checkpointed(x, w):
    return layer(jax.checkpoint(layer)(x, w), w)


def gradient(block, *, scanned, head=lambda y: (y * y).sum()):
    def loss(weights, x):
        if scanned:
            return head(jax.lax.scan(lambda x, w: (block(x, w), None), x, weights)[0])
        for w in weights:
            x = block(x, w)
        return head(x)

    weights = array(LAYERS, 8, 32) if scanned else [array(8, 32)] * LAYERS
    return jax.jit(jax.grad(loss)).lower(weights, array(512, 8))


@pytest.mark.parametrize("scanned", [False, True])
@pytest.mark.parametrize(
    ("block", "kind", "words"),
    [
        (layer, "checkpoint", "around each layer"),
        (jax.checkpoint(layer), None, ""),
        (jax.jit(jax.checkpoint(layer)), None, ""),
        (half_checkpointed, "checkpoint", "outside the checkpoints"),
    ],
    ids=["plain", "checkpoint", "jitted", "half"],
)
def test_a_checkpoint_is_advised_only_where_there_is_none(block, kind, words, scanned):
    lowered = gradient(block, scanned=scanned)
    for text in both_forms(lowered):
        found = advice(text)
        found.pop("donate", None)
        assert list(found) == ([kind] if kind else [])
        assert not kind or words in found[kind].text


def test_a_policy_is_charged_with_the_products_that_it_saves():
    for text in both_forms(gradient(DOTS(layer), scanned=True)):
        found = advice(text)
        assert "checkpoint" not in found
        assert found["policy"].bytes == LAYERS * 512 * 32 * 4


def test_the_logits_are_needed_at_the_peak_anyway():
    def head(y):
        return jax.nn.log_softmax(y @ jnp.arange(8192.0).reshape(8, 1024))[:, 0].sum()

    for text in both_forms(gradient(jax.checkpoint(layer), scanned=True, head=head)):
        assert "checkpoint" not in advice(text)


def update(weights, moments):
    moments = 0.9 * moments + jnp.sin(weights)
    return weights - moments, moments


@pytest.mark.parametrize(
    ("function", "shapes", "donated"),
    [
        (update, [(64, 64)] * 2, ()),
        (update, [(64, 64)] * 2, (0,)),
        (update, [(64, 64)] * 2, (0, 1)),
        (lambda x, w: x @ w, [(256, 16), (16, 16)], ()),
        (lambda x: x.T, [(64, 64)], ()),
        (lambda x, row: x.at[3].set(row), [(64, 64), (64,)], ()),
        (lambda x, y: x.reshape(y.shape) + y, [(16, 256), (64, 64)], (0,)),
    ],
)
def test_a_donation_saves_what_the_compiler_says(function, shapes, donated):
    def lowered(donated):
        return jax.jit(function, donate_argnums=donated).lower(*(array(*x) for x in shapes))

    def needed(donated):
        memory = lowered(donated).compile().memory_analysis()
        given = memory.argument_size_in_bytes + memory.output_size_in_bytes
        return given + memory.temp_size_in_bytes - memory.alias_size_in_bytes

    outputs = len(jax.tree.leaves(lowered(()).out_info))
    saved = needed(donated) - needed(tuple(range(outputs)))
    for text in both_forms(lowered(donated)):
        found = advice(text).get("donate")
        assert (found.bytes if found else 0) == pytest.approx(saved, abs=64)
