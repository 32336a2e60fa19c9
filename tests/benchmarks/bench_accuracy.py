"""Checks that `xlatools bench` tells the truth on this machine. Run it on a quiet one.

1. The median of `bench einsum` for a 1024^3 product is within 10% of a hand-timed jax.jit loop.
2. Of 20 comparisons of a module with itself, at most 1 fails.
3. A comparison with twice the work fails every time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

HAND_TIMED = """
import statistics, time
import jax, numpy as np

rng = np.random.default_rng(0)
a, b = (jax.device_put(rng.standard_normal((1024, 1024), np.float32)) for _ in range(2))
product = jax.jit(lambda a, b: jax.numpy.einsum("ij,jk->ik", a, b, precision="highest"))
times = []
for _ in range(70):
    start = time.perf_counter()
    product(a, b).block_until_ready()
    times.append(time.perf_counter() - start)
print(statistics.median(times[10:]))
"""


def xlatools(*words):
    command = [sys.executable, "-P", "-m", "xlatools", "bench", *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return json.loads(done.stdout)


def product(rows, *options):
    return xlatools("einsum", "ij,jk->ik", f"f32[{rows},1024]", "f32[1024,1024]", *options)


def agrees_with_a_hand_timed_loop(turns):
    """The two take turns, each in fresh processes, so that the machine's drift hits both."""
    ours, theirs = [], []
    for _ in range(turns):
        ours.append(product(1024)["results"][0]["median_s"])
        theirs.append(float(subprocess.check_output([sys.executable, "-c", HAND_TIMED])))
    ratio = median(ours) / median(theirs)
    print(
        f"1024^3 product: bench {median(ours) * 1e3:.2f} ms, jax.jit loop "
        f"{median(theirs) * 1e3:.2f} ms, ratio {ratio:.3f} (target: 0.9 to 1.1)"
    )
    return 0.9 <= ratio <= 1.1


def gates_on_real_slowdowns_only(count, folder):
    """Every comparison has a baseline of its own."""
    old, new = folder / "old.json", folder / "new.json"
    found = {1024: [], 2048: []}
    for _ in range(count):
        product(1024, "--save", old)
        for rows, results in found.items():
            product(rows, "--save", new)
            results += xlatools("compare", old, new, "--max-slowdown", "10%")["results"]
    failed = {rows: sum(r["verdict"] == "regression" for r in found[rows]) for rows in found}
    for rows, what, target in ((1024, "itself", "at most 1"), (2048, "twice the work", "all")):
        ratios = [result["ratio"] for result in found[rows]]
        print(
            f"against {what}: {failed[rows]} of {count} fail (target: {target}), "
            f"ratios {min(ratios):.2f} to {max(ratios):.2f}"
        )
    return failed[1024] <= 1 and failed[2048] == count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5, help="turns against the hand-timed loop")
    parser.add_argument("--comparisons", type=int, default=20, help="comparisons of each kind")
    options = parser.parse_args()
    passed = not options.turns or agrees_with_a_hand_timed_loop(options.turns)
    if options.comparisons:
        with tempfile.TemporaryDirectory() as folder:
            passed &= gates_on_real_slowdowns_only(options.comparisons, Path(folder))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
