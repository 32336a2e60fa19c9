"""`test`."""

from __future__ import annotations

from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from xlatools.diagnostics import Diagnostic, InputError, require_at_least

from ._cli.hints import apt_hint
from ._cli.output import Report, progress
from ._options import argument, option, output_option
from ._options.engine import Conclusive, Running, runner_of

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.suites.records import CaseResult

Paths = Annotated[
    list[str], argument("PATH...", "Suites, self-checking programs, or folders of them.")
]
Keywords = Annotated[
    list[str] | None, option("-k", "TEXT", "Only cases with this in FILE::NAME. Repeat for more.")
]
Jobs = Annotated[
    int | None,
    option("--jobs", "N", "Processes. Default: 1, or up to 8 for many programs.", short="-j"),
]
Junit = Annotated[str | None, output_option("--junit", "FILE", "Write JUnit XML.")]

_STATUSES = ("passed", "failed", "skipped")
_SKIPS_SHOWN = 10

MAIN_OPTIONS = "-k --device --jobs --junit --timeout --quiet"


def command(
    paths: Paths,
    keywords: Keywords = None,
    *,
    running: Running,
    jobs: Jobs = None,
    junit: Junit = None,
    conclusive: Conclusive = False,
) -> Report:
    """Run YAML suites and self-checking StableHLO programs.

    Example: xlatools test fixtures/ --device cpu --junit report.xml

    A case that crashes XLA fails, and the rest go on. Exits 1 if a case fails, and 2 if a suite
    cannot be read or no case runs.

    Folders are searched for .yaml, .yml, .mlir and .mlirbc files, gzipped or not, but for no hidden
    ones. A file that holds no test is skipped in a folder, and fails if it is named. A case's own
    device and timeout win, and its xla adds to --xla. A TPU gets one process, whatever --jobs says.
    """
    from xlatools.files import Format, require_writable, write_file

    require_at_least(jobs, "--jobs", 1)
    if junit == "-":
        raise InputError("usage", "--junit needs a file", "standard output has the results")
    if junit is not None:
        require_writable(junit, Format(".xml", b"<"))
    runner = runner_of(running, conclusive=conclusive)
    from xlatools.engines.choose import jax_notes
    from xlatools.jobs.suites.collect import collect
    from xlatools.jobs.suites.records import CallCase
    from xlatools.jobs.suites.run import default_jobs, run_cases

    from ._suites import suite_commands

    options, engine = runner.options, runner.engines[0]
    found = collect(paths, suite_commands(), keywords or ())
    name, jobs = engine.name, jobs or default_jobs(found.cases, engine.platform)
    if jobs > 1 and any(each.platform == "tpu" for each in runner.engines):
        jobs = 1  # only one process can hold a TPU
    done = {}
    with (
        progress(len(found.cases)) as advance,
        closing(run_cases(found.cases, options, jobs)) as finished,
    ):
        for position, result in finished:
            done[position] = _with_apt_hints(result)
            advance(result.title)
    ran = [done[position] for position in sorted(done)]
    results, errors = [*map(_with_apt_hints, found.broken), *ran], found.errors
    if all(result.status == "skipped" for result in results):
        hint = "check -k" if keywords and not ran else "give a suite, or a program with checks"
        errors = [Diagnostic("test.nothing", "no case ran", hint)]
    if junit is not None:
        from xlatools.jobs.suites.junit import junit_xml

        write_file(junit, junit_xml(results, name))
    counts = Counter[str](result.status for result in results)
    elsewhere = sum(isinstance(x, CallCase) and "device" in x.keys for x in found.cases)

    def data() -> dict[str, Any]:
        totals = {status: counts[status] for status in _STATUSES}
        return {"device": name, **totals, "cases": [vars(result) for result in results]}

    def show(console: Console) -> None:
        _show_cases(console, ran)
        summary = ", ".join(f"{counts[status]:,} {status}" for status in _STATUSES)
        but = f", or for {elsewhere:,} of them on the case's own device" if elsewhere else ""
        console.print(
            f"{summary} on {name}{but}", style="red" if errors or counts["failed"] else "green"
        )

    status = 2 if errors else int(counts["failed"] > 0)
    failures = [
        Diagnostic(
            "test.failed",
            f"{x.name}: {x.message}",
            file=x.file,
            source=f"{x.file}:{x.line}" if x.line else None,
        )
        for x in ran
        if x.status == "failed"
    ]
    notes = jax_notes(options.device)
    return Report(data, show, status, notes, errors, confirms=True, findings=failures)


def _with_apt_hints(result: CaseResult) -> CaseResult:
    """A case's message quotes the hints of its errors."""
    message = result.message
    for hint in filter(None, (error["hint"] for error in result.errors)):
        apt = apt_hint(hint, ["test"])
        message = message and message.replace(f"]; {hint}", f"]; {apt}" if apt else "]")
    return replace(result, message=message)


def _show_cases(console: Console, results: list[CaseResult]) -> None:
    for result in [result for result in results if result.status == "skipped"][:_SKIPS_SHOWN]:
        console.print(f"skipped {result.title}: {result.message}", style="yellow")
    for result in results:
        if result.status == "failed":
            is_placed = result.name in (result.title, f"line {result.line}")
            line = "" if is_placed else f" (line {result.line})"
            console.print(f"FAILED {result.title}{line}", style="bold red")
            for text in (result.message or "").splitlines():
                console.print(f"  {text}")
