"""`matrix triangle`."""

from .._shared.options import Compute
from .._shared.report import Report
from ._run import Matrices, Offset, Upper, matrix_report


def command(value: Matrices, *, upper: Upper = False, k: Offset = 0, compute: Compute) -> Report:
    """Keep the lower or the upper triangle, and zero the rest.

    Example: xlatools matrix triangle 's32[3,4]=iota' --upper

    Diagonal K is the edge of the triangle, and is kept.
    """
    return matrix_report("triangle", [value], compute, upper=upper, k=k)
