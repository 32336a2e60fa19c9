"""`hlo run`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from xlatools.diagnostics import InputError

from .._cli.output import Report, progress
from .._options import flag, option
from .._options.cluster import Cluster
from .._options.engine import Audit, Compute, runner_of
from .._options.inputs import Adapting, Arguments, AsIs, ModuleFiles, Pick
from .._options.unused import unused_options

MAIN_OPTIONS = (
    "--against --arg --args --expect --output --device --atol --rtol --find-nan --module --quiet"
)


def command(
    files: ModuleFiles,
    arguments: Arguments,
    adapting: Adapting,
    as_is: AsIs,
    pick: Pick,
    compute: Compute,
    cluster: Cluster,
    patterns: Annotated[
        list[str] | None,
        option(
            "--print",
            "INSTRUCTION",
            "Show its value too: a name, FILE:LINE or scope. Globs; repeatable.",
        ),
    ] = None,
    find_nan: Annotated[
        bool, flag("--find-nan", "Name what first makes a NaN or an infinity.")
    ] = False,
    finite: Annotated[
        bool, flag("--finite", "Fail if an output holds a NaN or an infinity, and name its origin.")
    ] = False,
    audit: Audit = False,
    seeds: Annotated[
        int,
        option("--runs", "N", "Try N seeds, and stop at the first mismatch."),
    ] = 1,
    as_json: bool = False,
    quiet: bool = False,
) -> Report:
    """Run modules on a device, and compare the results.

    Example: xlatools hlo run model.hlo --against reference

    Each module is checked first. VALUEs may follow it without --arg. Arguments that are not given
    are generated from the seed to suit their use. Exits 1 on a mismatch or when another check
    fails, 2 on bad input, and 3 if the engine fails.
    """
    runner = runner_of(compute, adapting, as_is, cluster, finite=finite, audit=audit, seeds=seeds)
    from xlatools.formats.load import find_modules
    from xlatools.jobs.run_files import run_files

    from .._views.run_files import Runs

    given = arguments.given()
    selection = pick.selection(given)
    is_for_one = bool(compute.output or compute.emit or compute.expect)
    found = find_modules(files, selection, every_execution=not is_for_one)
    is_one_module = len(found) == 1 or (
        len({x.module for x in found}) == len(files) == 1 and found[0].execution is not None
    )
    if compute.output and len(found) > 1:
        raise InputError(
            "usage",
            f"--output holds one result, but there are {len(found)} modules",
            "run them one by one",
        )
    look = None
    if patterns or find_nan:
        if not is_one_module or compute.emit or seeds > 1:
            message = "--print and --find-nan look inside one module"
            raise InputError("usage", message, "give one file or --module, and no --emit or --runs")
        from xlatools.jobs.debug.values import run_and_print

        look = partial(run_and_print, patterns=patterns or (), nans=find_nan)
    runs = Runs(len(found), as_json, quiet)
    with progress(len(found)) as advance:
        for run in run_files(runner, found, given, selection, look):
            runs.add(run)
            advance(run.file)
            del run  # before the next one is made
    generated = runs.generated or adapting.fill_elided
    unused = unused_options(compute, compared=runs.compared, generated=generated)
    return runs.report(is_one_module).with_warnings(unused if runs.ran else [])
