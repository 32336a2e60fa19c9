"""`bench gather`."""

from .._cli.output import Report
from .._options.cluster import Cluster
from .._options.engine import Compute
from .._options.timing import Cases, Timing
from ..gather import Values
from ._indexing import RivalGathers, indexing_templates
from ._modules import modules_report

MAIN_OPTIONS = "--like --from"


def command(
    numbers: RivalGathers,
    cases: Cases,
    timing: Timing,
    compute: Compute,
    cluster: Cluster,
    values: Values = None,
) -> Report:
    """Time a gather.

    Example: xlatools bench gather 'f32[50000,256]' 's32[{n}]' --like 'x[i]' --sweep n=512,4096

    It takes the inputs of `gather`. A sweep fills the values and the dimension numbers.
    """
    return modules_report(
        lambda: indexing_templates("gather", numbers, values or (), compute),
        cases,
        timing,
        compute,
        cluster,
    )
