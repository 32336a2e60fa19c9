"""Trains a small residual network with momentum, for `run.py` to capture and replay.

python tests/benchmarks/training_calls.py STEPS
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

LAYERS, WIDTH, BATCH = 12, 64, 32


def loss(params, x, y):
    for layer in params:
        normal = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        x = x + jax.nn.gelu(normal @ layer["w"] + layer["b"])
    return jnp.mean((x - y) ** 2)


@jax.jit
def step(params, speed, x, y):
    value, grads = jax.value_and_grad(loss)(params, x, y)
    speed = jax.tree.map(lambda v, g: 0.9 * v + g, speed, grads)
    return jax.tree.map(lambda p, v: p - 1e-3 * v, params, speed), speed, value


def main(steps):
    random = np.random.default_rng(0)
    weights = random.standard_normal((LAYERS, WIDTH, WIDTH), np.float32) / WIDTH
    params = [{"w": w, "b": np.zeros(WIDTH, np.float32)} for w in weights]
    speed = jax.tree.map(np.zeros_like, params)
    for _ in range(steps):
        params, speed, value = step(
            params, speed, *random.standard_normal((2, BATCH, WIDTH), np.float32)
        )
    print(value)


if __name__ == "__main__":
    main(int(sys.argv[1]))
