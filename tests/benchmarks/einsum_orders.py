"""The cost of einsum's plans and the time to find them, beside opt_einsum's default order.

python einsum_orders.py

Exits 1 if a plan of up to 12 operands costs over 1.1 times the optimum, or one of 30 takes a second.
"""

import sys
import time
from pathlib import Path
from random import Random
from statistics import geometric_mean

from xlatools.programs.einsum import explain_einsum

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import networks


def planned(network, path):
    """The FLOPs of a plan, and the CPU seconds that it took."""
    start = time.process_time()
    flops = explain_einsum(network.spec, network.values, words=True, path=path).flops
    return flops, time.process_time() - start


def main():
    rng = Random(0)
    small = [networks.random_network(rng, 4 + i % 9) for i in range(200)]
    least = [networks.least_flops(network) for network in small]
    print("200 networks of 4 to 12 operands, over the optimum")
    worst = {}
    for path in ("auto", "best"):
        flops, seconds = zip(*(planned(network, path) for network in small), strict=True)
        ratios = [x / best for x, best in zip(flops, least, strict=True)]
        worst[path] = max(ratios)
        print(
            f"  {path}: mean {geometric_mean(ratios):.3f}, worst {worst[path]:,.2f}, "
            f"{sum(x > 1.1 for x in ratios)} past 1.1, slowest {max(seconds):.2f} s"
        )
    print("5 networks in each row: FLOPs over those of auto, and the slowest search of each")
    slowest = {}
    for operands in (16, 30, 100, 256):
        for make in (networks.chain, networks.lattice, networks.dense, networks.star):
            drawn = [make(rng, operands) for _ in range(5)]
            ours, theirs = ([planned(x, path) for x in drawn] for path in ("best", "auto"))
            ratio = geometric_mean(x / y for (x, _), (y, _) in zip(ours, theirs, strict=True))
            seconds, peer = (max(each for _, each in runs) for runs in (ours, theirs))
            slowest[operands] = max(slowest.get(operands, 0), seconds)
            print(f"  {operands:3} {make.__name__:8}{ratio:9.3g}{seconds:7.2f} s{peer:7.2f} s")
    return worst["best"] > 1.1 or slowest[30] > 1


if __name__ == "__main__":
    sys.exit(main())
