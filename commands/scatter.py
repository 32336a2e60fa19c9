"""`scatter`."""

from typing import Annotated

from ._cli.output import Report
from ._options import argument
from ._options.engine import Compute
from ._options.indexing import Describe, ScatterOptions, indexing_report

Values = Annotated[
    list[str] | None,
    argument("OPERAND INDICES UPDATES", "VALUEs; or a pasted scatter, a file that has one, or -."),
]

MAIN_OPTIONS = (
    "--like --combine --explain --from --update-window-dims --inserted-window-dims"
    " --scatter-dims-to-operand-dims --index-vector-dim --against --output"
)


def command(
    numbers: ScatterOptions, describe: Describe, compute: Compute, values: Values = None
) -> Report:
    """Run, check or explain a scatter.

    Example: xlatools scatter 's32[5]=0' '[1,3,1]' 1 --like 'x[i]' --combine add

    The options have HLO's names, and those that follow from the others may be left out. A list is
    2,3 and an empty one is ''. With these numbers XLA drops a window that does not fit. A
    pattern has the meaning that it has in NumPy, JAX, PyTorch or TensorFlow.
    """
    return indexing_report(lambda: numbers.call(values or ()), describe, compute)
