"""`matrix set-diagonal`."""

from typing import Annotated

from .._cli.output import Report
from .._options import argument
from .._options.engine import Compute
from ._run import Matrices, Offset, matrix_report

Diagonal = Annotated[str, argument("DIAGONAL", "The new values, as a VALUE.")]


def command(value: Matrices, diagonal: Diagonal, *, k: Offset = 0, compute: Compute) -> Report:
    """Replace a diagonal of each matrix.

    Example: xlatools matrix set-diagonal 's32[3,4]=zeros' '[7,8,9]' -k 1

    The new values have the shape that `matrix diagonal` gives, or one that broadcasts to it.
    """
    return matrix_report("set-diagonal", [value, diagonal], compute, k=k)
