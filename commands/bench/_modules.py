"""What the bench commands that time modules do, once they can make them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, InputError, Note

from .._cli.output import Report, progress
from .._options import Settings
from .._options.engine import Compute, options_of
from .._options.timing import SAVED, Cases, Timing
from .._options.unused import unused_options

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.bench.cases import Template
    from xlatools.jobs.run import Run

_SAVE = "to keep the timings, use --save"


def modules_report(
    templates: Callable[[], Sequence[Template]],
    cases: Cases,
    timing: Timing,
    compute: Compute,
    *more: Settings,
    totals: tuple[str, int | None] | None = None,
) -> Report:
    """`templates` is called once the worker has started. `totals` is `--by` and `--depth`."""
    effort = timing.effort()
    if compute.conclusive and not (compute.against or compute.expect):
        raise InputError("usage", "--conclusive has nothing to judge", "give --against or --expect")
    if compute.output and SAVED.is_in(compute.output):
        message = f"--output would replace the timings in {compute.output} with a module's outputs"
        raise InputError("file.overwrite", message, _SAVE, file=compute.output)
    options = options_of(compute, *more, start="{" not in (compute.device or ""))
    from xlatools.jobs.bench.cases import cases_of, run_cases, runners_for
    from xlatools.jobs.bench.modules import bench_cases

    from ._report import benchmark_report

    runners = runners_for(options, cases.sweep or ())
    made = cases_of(
        templates(),
        names=cases.name or (),
        sweeps=cases.sweep or (),
        xla=compute.xla or (),
        variants=cases.variant or (),
        device=options.device,
    )
    if compute.output and len(made) > 1:
        message = f"--output holds one result, but there are {len(made)} cases"
        raise InputError("usage", message, f"run them one by one; {_SAVE}")
    runs = {}
    if compute.emit or compute.against or compute.expect or compute.output:
        runs = run_cases(made, runners)
    if compute.emit and compute.output:
        from .._views.runs import run_report

        return run_report(*runs.values())
    if compute.emit:
        return Report.of_text("\n".join(dict.fromkeys(run.text or "" for run in runs.values())))
    if not all(run.ok for run in runs.values()):
        return _with_verdicts(
            Report(status=1, notes=[Note("not-timed", "a result is wrong, so nothing was timed")]),
            runs,
        )
    with progress(effort.most_steps) as advance:
        benchmark = bench_cases(made, runners, effort, cases.profile or bool(totals), advance)
    if totals or (cases.profile and len(made) > 1):
        from xlatools.jobs.bench.profile import with_totals

        benchmark = with_totals(benchmark, *(totals or ("source", None)))
    compared = any(run.verdicts for run in runs.values())
    unused = unused_options(compute, compared=compared, generated=True)
    if compute.output and not timing.save and compute.output.lower().endswith((".json", ".csv")):
        message = f"--output wrote the module's outputs to {compute.output}, and not the timings"
        unused.append(Diagnostic("bench.output", message, _SAVE, severity="warning"))
    return _with_verdicts(benchmark_report(benchmark, timing), runs).with_warnings(unused)


def _with_verdicts(report: Report, runs: dict[str, Run]) -> Report:
    verdicts = [(name, verdict) for name, run in runs.items() for verdict in run.verdicts]

    def show(console: Console) -> None:
        from .._views.verdicts import show_verdict

        if callable(report.show):
            report.show(console)
        for name, verdict in verdicts:
            console.print(f"{name}: ", end="")
            show_verdict(console, verdict)

    def data() -> dict[str, Any]:
        comparisons = [{"name": name, **verdict.to_json()} for name, verdict in verdicts]
        return {"results": [], **report.data(), "comparisons": comparisons}

    errors = [*report.errors, *(x for run in runs.values() for x in run.diagnostics)]
    return replace(report, data=data, show=show, errors=errors) if verdicts else report
