"""`bench scatter`."""

from .._cli.output import Report
from .._options.cluster import Cluster
from .._options.engine import Compute
from .._options.timing import Cases, Timing
from ..scatter import Values
from ._indexing import RivalScatters, indexing_templates
from ._modules import modules_report

MAIN_OPTIONS = "--like --combine --from"


def command(
    numbers: RivalScatters,
    cases: Cases,
    timing: Timing,
    compute: Compute,
    cluster: Cluster,
    values: Values = None,
) -> Report:
    """Time a scatter.

    Example: xlatools bench scatter 'f32[4096,64]' 's32[{n}]' 'f32[{n},64]' --like 'x[i]' --sweep n=8,64

    It takes the inputs of `scatter`. A sweep fills the values and the dimension numbers.
    """
    return modules_report(
        lambda: indexing_templates("scatter", numbers, values or (), compute),
        cases,
        timing,
        compute,
        cluster,
    )
