"""`gather`."""

from typing import Annotated

from ._cli.output import Report
from ._options import argument
from ._options.engine import Compute
from ._options.indexing import Describe, GatherOptions, indexing_report

Values = Annotated[
    list[str] | None,
    argument("OPERAND INDICES", "VALUEs; or a pasted gather, a file that has one, or -."),
]

MAIN_OPTIONS = (
    "--like --explain --from --offset-dims --collapsed-slice-dims --start-index-map"
    " --index-vector-dim --slice-sizes --against --output"
)


def command(
    numbers: GatherOptions, describe: Describe, compute: Compute, values: Values = None
) -> Report:
    """Run, check or explain a gather.

    Example: xlatools gather 's32[3,4]=iota' '[2,0]' --like 'x[:, i]'

    The options have HLO's names, and those that follow from the others may be left out. A list is
    2,3 and an empty one is ''. With these numbers XLA clamps start indices into range. A
    pattern has the meaning that it has in NumPy, JAX, PyTorch or TensorFlow.
    """
    return indexing_report(lambda: numbers.call(values or ()), describe, compute)
