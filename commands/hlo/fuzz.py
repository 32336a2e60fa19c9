"""`hlo fuzz`."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import Diagnostic, InputError, Note, require_at_least
from xlatools.text import counted, listed, shortened

from .._cli.output import Report, progress
from .._options import argument, option
from .._options.engine import Engine, runner_of

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.fuzz.job import Campaign

_USUAL_SECONDS = 60.0

MAIN_OPTIONS = "--device --against --output --budget --modules --ops --from --seed --jobs"


def command(
    more_files: Annotated[
        list[str] | None, argument("[FILE]...", "More modules for --from, as a glob gives them.")
    ] = None,
    *,
    engine: Engine,
    against: Annotated[
        str, option("--against", "DEVICE", "The one that is taken to be right.")
    ] = "reference",
    output: Annotated[
        str, option("--output", "DIR", "Where the findings go.", short="-o")
    ] = "findings",
    budget: Annotated[
        float | None,
        option(
            "--budget",
            "SECONDS",
            "Stop after about this time. Default: 60, or none with --modules.",
        ),
    ] = None,
    modules: Annotated[
        int | None, option("--modules", "N", "Stop after this many modules.")
    ] = None,
    ops: Annotated[
        list[str] | None,
        option("--ops", "NAME,...", "Only these opcodes, or families of them. Repeatable."),
    ] = None,
    files: Annotated[
        list[str] | None,
        option("--from", "FILE", "Mutate this module, or those in this folder. Repeatable."),
    ] = None,
    partitions: Annotated[
        int, option("--partitions", "N", "Spread each module over N devices.")
    ] = 1,
    jobs: Annotated[
        int | None,
        option(
            "--jobs",
            "N",
            "Processes. Default: one a core, up to 8; one for an accelerator.",
            short="-j",
        ),
    ] = None,
) -> Report:
    """Look for a device's faults with generated modules.

    Example: xlatools hlo fuzz --device cpu --budget 600 --output findings

    Each failure is reduced, merged with others of its cause, and written with its arguments and a
    bug report. Exits 1 if there are findings.
    """
    if budget is not None and not budget > 0:
        raise InputError("usage", f"--budget cannot be {budget:g}", "give seconds, above 0")
    for value, flag in ((modules, "--modules"), (partitions, "--partitions"), (jobs, "--jobs")):
        require_at_least(value, flag, 1)
    if more_files and not files:
        message = f"{more_files[0]} is given without --from"
        raise InputError("usage", message, "write --from before the modules to mutate")
    runner = runner_of(engine, against=against)
    from xlatools.jobs.fuzz.job import fuzz, plan_of

    names = [name for text in ops or () for name in text.replace(",", " ").split()]
    seconds = budget or (inf if modules else _USUAL_SECONDS)
    donors = [*(files or ()), *(more_files or ())]
    plan = plan_of(runner, output, seconds, modules or inf, names, donors, partitions, jobs)
    with progress() as advance:
        campaign = fuzz(plan, advance)
    status = 130 if campaign.is_interrupted else int(bool(campaign.findings or campaign.unrepeated))
    notes, errors = [], []
    if campaign.lost:
        text = f"{counted(campaign.lost, 'process', 'processes')} died; a lower --jobs saves memory"
        notes.append(Note("lost", text))
    for failure in campaign.unrepeated:
        text = (
            f"the {failure.cause.kind} of {failure.file} never showed again; "
            "an earlier module may have overwritten memory"
        )
        notes.append(Note("unrepeated", text))
    if not status and not campaign.judged:
        declined = campaign.totals.declined.most_common(1)
        hint = declined[0][0] if declined else "raise --budget, or choose other --ops"
        status, errors = 3, [Diagnostic("fuzz.nothing", "no module could be judged", hint)]
    return Report(
        campaign.to_json,
        lambda console: _show(console, campaign),
        status,
        notes,
        errors,
        confirms=True,
    )


def _show(console: Console, campaign: Campaign) -> None:
    for finding in campaign.findings:
        cause = finding.cause
        title = f"{cause.kind} in {listed(dict.fromkeys(cause.essence.opcodes))}"
        console.print(
            f"{title}, met {'once' if finding.count == 1 else f'{finding.count:,} times'}",
            style="yellow" if cause.known else "bold red",
        )
        lines = [
            cause.known and f"known: {cause.known}",
            finding.message and shortened(finding.message, 200),
            cause.repeats == "sometimes" and "it does not fail in every run",
            cause.passes and f"right without {' or '.join(cause.passes)}",
            f"{finding.file} ({counted(finding.case.size, 'instruction')}), {finding.report_file}",
        ]
        for line in filter(None, lines):
            console.print(f"  {line}")
    totals, known = campaign.totals, sum(bool(x.cause.known) for x in campaign.findings)
    asides = {
        "inconclusive": totals.inconclusive,
        "declined by the device": totals.declined.total(),
        "failed like a finding, and not reduced": campaign.unreduced,
    }
    aside = "; ".join(f"{count:,} {what}" for what, count in asides.items() if count)
    console.print(
        f"tried {counted(totals.tried, 'module')} in {campaign.seconds:,.0f} s"
        + (f" ({aside})" if aside else "")
    )
    summary = counted(len(campaign.findings), "finding") + (f", {known} known" if known else "")
    console.print(summary, style="bold red" if campaign.findings else "green")
