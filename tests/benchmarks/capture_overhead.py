"""What `xlatools capture` adds to a training loop, beside jax_debug_nans.

    python tests/benchmarks/capture_overhead.py [--steps N] [--rounds N] [--cpu-time]

The loop trains a residual MLP with Adam, on donated state, in steps of about 50 ms. Each figure is
from the quickest round. It takes about a minute. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS, WIDTH = 24, 256
STEP_SECONDS = 0.05
MOST_GROWTH = 16 << 20
"""Bytes that the process may gain over the last three quarters of its steps. The state has 19 MB."""


def train(batch, steps, clock):
    """Prints each step's time, and the peak memory after it."""
    import jax
    import jax.numpy as jnp

    def loss(params, x):
        for layer in params:
            x = x + jnp.tanh(x @ layer["w"] + layer["b"])
        return jnp.mean(x * x)

    def step(state, x):
        params, mean, square = state
        value, grads = jax.value_and_grad(loss)(params, x)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, grads)
        params = jax.tree.map(lambda p, m, s: p - 1e-5 * m / (s**0.5 + 1e-8), params, mean, square)
        return (params, mean, square), value

    x = jax.random.normal(jax.random.key(0), (batch, WIDTH))
    weights = jax.random.normal(jax.random.key(1), (LAYERS, WIDTH, WIDTH)) / WIDTH
    params = [{"w": w, "b": jnp.zeros(WIDTH)} for w in weights]
    state = params, jax.tree.map(jnp.zeros_like, params), jax.tree.map(jnp.zeros_like, params)
    step, times, peaks = jax.jit(step, donate_argnums=0), [], []
    for _ in range(steps):
        start = clock()
        state, _ = jax.block_until_ready(step(state, x))
        times.append(clock() - start)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
    print(json.dumps([times, peaks]))


def measure(flags, variables, batch, options):
    """The mean step without the first, which compiles; the growth of memory; and the disk used."""
    script = [sys.executable, __file__, "--batch", str(batch), "--steps", str(options.steps)]
    script += ["--cpu-time"] if options.cpu_time else []
    with tempfile.TemporaryDirectory() as folder:
        capture = [sys.executable, "-m", "xlatools", "capture", "--output", folder, *(flags or ())]
        command = script if flags is None else [*capture, "--", *script]
        done = subprocess.run(
            command, env=os.environ | variables, stdout=subprocess.PIPE, check=True
        )
        sizes = [path.stat().st_size for path in Path(folder).glob("*.jit_step.*")]
    times, peaks = json.loads(done.stdout.splitlines()[0])
    return statistics.mean(times[1:]), times[0], peaks[-1] - peaks[len(peaks) // 4], sizes


def main(options):
    ways = {
        "plain": (None, {}, None),
        "capture": ([], {}, 1.1),
        "capture --call last": (["--call", "last"], {}, 1.1),
        "capture --find-nan": (["--find-nan"], {}, 1.3),
        "jax_debug_nans": (None, {"JAX_DEBUG_NANS": "1"}, None),
    }
    batch = 256
    batch = max(round(batch * STEP_SECONDS / measure(None, {}, batch, options)[0]), 32)
    rounds = [
        {name: measure(*way[:2], batch, options) for name, way in ways.items()}
        for _ in range(options.rounds)
    ]
    best = {name: min(each[name] for each in rounds) for name in ways}
    print(f"batch {batch}, {options.steps} steps, {'CPU' if options.cpu_time else 'wall'} time")
    print(f"{'':20} {'step':>8} {'ratio':>6} {'first step':>11} {'growth':>8} {'disk':>8}")
    missed = False
    for name, (step, first, growth, sizes) in best.items():
        ratio, target = step / best["plain"][0], ways[name][2]
        grows = name.startswith("capture") and (growth > MOST_GROWTH or len(sizes) > 1)
        misses = grows or (target is not None and ratio > target)
        missed |= misses
        figures = f"{step * 1e3:5.1f} ms {ratio:6.2f} {first:9.2f} s {growth / 1e6:5.0f} MB"
        print(f"{name:20} {figures} {sum(sizes) / 1e6:5.0f} MB{'  MISSED' if misses else ''}")
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    parser.add_argument("--batch", type=int, help="only train, on batches of this size")
    options = parser.parse_args()
    if options.batch:
        train(
            options.batch, options.steps, time.process_time if options.cpu_time else time.monotonic
        )
    else:
        sys.exit(main(options))
