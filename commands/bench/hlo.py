"""`bench hlo`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated

from .._cli.output import Report
from .._options import option
from .._options.cluster import Cluster
from .._options.engine import Compute
from .._options.inputs import Adapting, Arguments, AsIs, ModuleFiles, Pick
from .._options.timing import Cases, Timing
from .._views.tables import grouping_of
from ._modules import modules_report

if TYPE_CHECKING:
    from xlatools.jobs.bench.cases import Template

MAIN_OPTIONS = "--arg --args --variant --profile"


def command(
    files: ModuleFiles,
    cases: Cases,
    timing: Timing,
    arguments: Arguments,
    adapting: Adapting,
    as_is: AsIs,
    pick: Pick,
    compute: Compute,
    cluster: Cluster,
    by: Annotated[
        str | None, option("--by", "WHAT", "Total the profile by scope or source.")
    ] = None,
    depth: Annotated[
        int | None, option("--depth", "N", "Total it by layer, N scopes deep.")
    ] = None,
) -> Report:
    """Time modules, and rank them.

    Example: xlatools bench hlo before.hlo after.hlo --profile

    It takes the inputs of `hlo run`. A sweep fills the files' names, their text and the arguments.
    With --against or --expect, results are checked before anything is timed.
    """
    grouping = grouping_of(by, depth, ("scope", "source"))

    def templates() -> list[Template]:
        from xlatools.harness.arguments import read_given
        from xlatools.jobs.bench.cases import file_templates

        read = cache(read_given)
        return file_templates(
            files,
            pick.selection(),
            lambda point: read(
                tuple(map(point.fill, arguments.arg or ())),
                arguments.args and point.fill(arguments.args),
            ),
        )

    totals = (grouping, depth) if grouping else None
    return modules_report(
        templates, cases, timing, compute, adapting, as_is, cluster, totals=totals
    )
