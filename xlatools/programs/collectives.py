"""Modules that make devices talk to each other."""

from collections.abc import Sequence

from xlatools.builder import Builder
from xlatools.ir import Module
from xlatools.shapes import Shape


def cross_replica_sum(shapes: Sequence[Shape], replicas: int, scale: float = 1) -> Module:
    """Each replica gets `scale` times the sum of each array over all replicas, in a tuple."""
    b = Builder("cross_replica_sum")
    sums = []
    for x in [b.parameter(shape, "x") for shape in shapes]:
        add = b.combiner("add", x.shape.dtype)
        total = b.op("all-reduce", x, replica_groups="{}", to_apply=add)
        sums.append(total if scale == 1 else b.apply("multiply", total, scale))
    return b.module(b.tuple(sums), {"replica_count": str(replicas)})
