"""Times reading and checking large StableHLO beside XLA's converter, which only converts it.

The times are medians of turns, with a worker that has started. `run.py` prints them.
"""

import gc
import statistics
import time
from functools import partial

import jax
import jax.numpy as jnp
from jaxlib import _jax

from xlatools.formats.load import loads, read_text
from xlatools.shapes.grammar import parse_hlo_shape

WIDTH, HEADS, WORDS = 512, 8, 32000


def norm(x, scale):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale


def block(x, w):
    q, k, v = ((norm(x, w["a"]) @ w[name]).reshape(*x.shape[:2], HEADS, -1) for name in "qkv")
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w["o"]
    return x + jax.nn.gelu(norm(x, w["b"]) @ w["up"]) @ w["down"]


def loss(weights, tokens):
    x = weights["words"][tokens]
    for i, w in enumerate(weights["blocks"]):
        with jax.named_scope(f"block_{i}"):
            x = block(x, w)
    scores = jax.nn.log_softmax(x @ weights["words"].T)
    return -jnp.take_along_axis(scores[:, :-1], tokens[:, 1:, None], -1).mean()


def step(weights, squares, tokens):
    value, gradients = jax.value_and_grad(loss)(weights, tokens)
    squares = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, squares, gradients)
    update = jax.tree.map(lambda v, g: 1e-4 * g / (jnp.sqrt(v) + 1e-8), squares, gradients)
    return value, jax.tree.map(jnp.subtract, weights, update), squares


def lowered(blocks):
    def array(*dims):
        return jax.ShapeDtypeStruct(dims, "float32")

    one = {name: array(WIDTH, WIDTH) for name in "qkvo"} | {"a": array(WIDTH), "b": array(WIDTH)}
    one |= {"up": array(WIDTH, 4 * WIDTH), "down": array(4 * WIDTH, WIDTH)}
    weights = {"words": array(WORDS, WIDTH), "blocks": [one] * blocks}
    return jax.jit(step).lower(weights, weights, jax.ShapeDtypeStruct((8, 256), "int32"))


def seconds(function, *arguments):
    parse_hlo_shape.cache_clear()
    start = time.perf_counter()
    kept = function(*arguments)
    return (time.perf_counter() - start, kept)[0]


def rows():
    def peer(text):
        return _jax.mlir.mlir_module_to_xla_computation(text, False, False)

    program = lowered(48)
    loads(lowered(1).as_text())
    for locations in (False, True):
        text = program.as_text(debug_info=locations)
        gc.freeze()  # what tracing left behind is no part of the work
        works = partial(read_text, name="step", check=False), loads, peer
        turns = [[seconds(work, text) for work in works] for _ in range(7)]
        read, checked, converted = map(statistics.median, zip(*turns, strict=True))
        what = f"a step's StableHLO, with{'' if locations else 'out'} locations"
        yield f"Reading {what}", "`mlir_module_to_xla_computation`", read, converted, 2
        yield f"Reading and checking {what}", "the same", checked, converted, 3
