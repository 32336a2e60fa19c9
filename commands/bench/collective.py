"""`bench collective`."""

from typing import Annotated

from .._cli.output import Report, progress
from .._options import argument, option
from .._options.cluster import Cluster
from .._options.engine import Engine, options_of
from .._options.timing import Sweep, Timing

MAIN_OPTIONS = "--min-bytes --max-bytes --type --cpu-devices"


def command(
    names: Annotated[
        list[str] | None,
        argument(
            "[COLLECTIVE]...",
            "all-reduce (the default), all-gather, reduce-scatter, all-to-all or collective-permute.",
        ),
    ] = None,
    *,
    min_bytes: Annotated[str, option("--min-bytes", "SIZE", "The first size.")] = "1K",
    max_bytes: Annotated[str, option("--max-bytes", "SIZE", "The largest size.")] = "16M",
    factor: Annotated[int, option("--factor", "N", "Each size is this many times the last.")] = 4,
    type_name: Annotated[str, option("--type", "TYPE", "The element type.")] = "f32",
    replicas: Annotated[
        int | None, option("--replicas", "N", "Use only this many devices.")
    ] = None,
    sweep: Sweep = None,
    timing: Timing,
    engine: Engine,
    cluster: Cluster,
) -> Report:
    """Time collectives over a range of sizes.

    Example: xlatools bench collective all-reduce all-gather --max-bytes 64M

    It uses every device, or 4 virtual ones on a CPU, and checks each result before timing it.
    Sizes and bandwidths are as nccl-tests defines them. Exits 1 if a result is wrong.
    """
    effort = timing.effort()
    options = options_of(engine, cluster, start="{" not in (engine.device or ""), replicas=replicas)
    from xlatools.jobs.bench.collectives import bench_collectives, parse_size, size_range

    from ._report import benchmark_report

    least, most = parse_size(min_bytes, "--min-bytes"), parse_size(max_bytes, "--max-bytes")
    sizes = size_range(least, most, factor)
    with progress(effort.most_steps) as advance:
        benchmark = bench_collectives(
            names or ["all-reduce"], sizes, type_name, options, sweep or (), effort, advance
        )
    return benchmark_report(benchmark, timing)
