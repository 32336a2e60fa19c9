"""`bench shape`."""

from .._cli.output import Report, progress
from .._options.timing import Timing


def command(timing: Timing) -> Report:
    """Time copying, parsing, printing and hashing shapes.

    Example: xlatools bench shape --save shapes.csv

    The cases are the empty shape, f32[1,2,2]{2,1,0} and f32[1,2,2]{2,1,0:T(2,128)}. These are the
    shapes of xlatools itself, with its caches bypassed. A run is the mean of 100 calls. The empty
    shape has no text, so `parse empty` times an error.
    """
    from xlatools.jobs.bench.shapes import bench_shapes

    from ._report import benchmark_report

    effort = timing.effort()
    with progress(effort.most_steps) as advance:
        benchmark = bench_shapes(effort, advance)
    return benchmark_report(benchmark, timing)
