"""How a run is shown: its arrays, and how they compare."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from xlatools.text import counted, listed

from .._cli.output import Report
from .._options.unused import unused_options
from .drift import show_ranking
from .nans import show_nans
from .tables import show_array
from .verdicts import largest_error, show_audit, show_verdict

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.diagnostics import Note
    from xlatools.harness.judge import Verdict
    from xlatools.ir import Module
    from xlatools.jobs.run import Run, Runner
    from xlatools.values.deferred import Array
    from xlatools.values.specs import ValueSpec

    from .._options.engine import Compute

_MOST_BESIDE_NANS = 2
"""More outputs than this would bury a search's finding, so they are only counted."""
_MOST_BESIDE_VERDICT, _MOST_LINES_BESIDE_VERDICT = 4, 24
"""More outputs or lines than these would push a verdict off the screen."""


def run_report(run: Run) -> Report:
    """The report of any command that computes."""
    if run.text is not None:
        return Report(run.to_json, "" if run.saved else run.text, notes=run.notes)
    return Report(
        run.to_json,
        lambda console: show_run(console, run),
        int(not run.ok),
        run.notes,
        run.diagnostics,
        confirms=is_confirmation(run),
        runs=[run],
    )


def is_confirmation(run: Run) -> bool:
    """True if the run was a check, or saved its outputs."""
    return bool(run.saved or run.verdicts or run.audit or run.nans) and not run.ranking


def program_report(
    runner: Runner,
    compute: Compute,
    module: Module,
    arguments: Callable[[], Sequence[Array]],
    values: Sequence[ValueSpec],
    notes: Sequence[Note] = (),
) -> Report:
    """Run the module. With `--emit` the arguments are never made, so they may have any size."""
    run = runner.run_arrays(module, [] if compute.emit else arguments())
    generated = any(value.is_random for value in values)
    unused = unused_options(compute, compared=bool(run.verdicts), generated=generated)
    return replace(run_report(run), notes=[*notes, *run.notes]).with_warnings(unused)


def show_run(console: Console, run: Run) -> None:
    """The findings come first if a verdict or an audit is among them, and otherwise after the outputs."""
    parts = (
        (show_findings, _show_outputs)
        if run.verdicts or run.audit
        else (_show_outputs, show_findings)
    )
    for show in parts:
        show(console, run)


def show_findings(console: Console, run: Run) -> None:
    for _, verdicts in groupby(run.verdicts, key=lambda verdict: verdict.against):
        _show_verdicts(console, run, list(verdicts))
    if run.ranking:
        show_ranking(console, run.ranking)
    if run.audit:
        show_audit(console, run.audit)
    if run.nans:
        show_nans(console, run.nans)


def _show_outputs(console: Console, run: Run) -> None:
    from xlatools.harness.wording import output_name
    from xlatools.values.arrays import shape_of

    holders, first = run.spread.holders, run.replicas[0]
    paths = dict(enumerate(run.paths))
    alike = all(_same(outputs, first) for outputs in run.replicas[1:])
    where = f"on {run.device}" if run.spread.devices == 1 else ""
    if not where:
        console.print(f"ran {run.spread.grid} on {_devices_text(run)}")
    shown = [first] if alike or run.saved else run.replicas
    if _would_bury_findings(run, [x for outputs in shown for x in outputs], console.width):
        what = shape_of(first[0]) if len(first) == 1 else counted(len(first), "output")
        hint = "" if run.saved or run.nans else "; --json and --output give the values"
        console.print(f"{what} {where}".rstrip() + hint, style="bold")
        shown = []
    for r, outputs in enumerate(shown):
        for i, output in enumerate(outputs):
            labels = [output_name(i, paths.get(i))] if len(outputs) > 1 else []
            if holders.devices > 1:
                every = "every replica" if holders.partitions == 1 else "every device"
                labels.insert(0, every if alike or run.saved else holders.label(r))
            label = f"{', '.join(labels)}: " if labels else ""
            console.print(f"{label}{shape_of(output)} {where}".rstrip(), style="bold")
            if not run.saved:
                show_array(console, output)
    if run.saved:
        stacked = f", with a first dimension of {holders.devices}" if holders.devices > 1 else ""
        console.print(f"saved {counted(len(run.outputs), 'array')} in {run.saved}{stacked}")


def _would_bury_findings(run: Run, arrays: Sequence[Array], width: int) -> bool:
    from xlatools.values.display import array_text

    if run.nans and len(arrays) > _MOST_BESIDE_NANS:
        return True
    if not (run.verdicts or run.audit):
        return False
    if len(arrays) > _MOST_BESIDE_VERDICT:
        return True
    lines = (array_text(x, width).count("\n") + 2 for x in arrays)
    return not run.saved and sum(lines) > _MOST_LINES_BESIDE_VERDICT


def _same(outputs: Sequence[Array], others: Sequence[Array]) -> bool:
    pairs = zip(outputs, others, strict=True)
    return all(x.shape == y.shape and x.tobytes() == y.tobytes() for x, y in pairs)


def _devices_text(run: Run) -> str:
    device, at, python = str(run.device).partition("@")
    platform, _, first = device.partition(":")
    last = first and f" to {platform}:{int(first) + run.spread.devices - 1}"
    return f"{device}{last}{at}{python}"


def _show_verdicts(console: Console, run: Run, verdicts: list[Verdict]) -> None:
    """Show the verdict of the first device that fails, or else of the one with the largest error."""
    failed = [verdict for verdict in verdicts if verdict.comparison.is_wrong]
    if failed and len(run.replicas) > 1:
        names = [run.spread.holders.label(verdict.replica or 0) for verdict in failed]
        show_verdict(console, failed[0], f" in {names[0]}")
        if len(failed) > 1:
            console.print(f"also wrong: {listed(name.replace(',', '') for name in names[1:])}")
    else:
        show_verdict(
            console, max(verdicts, key=lambda v: (not v.comparison.conclusive, largest_error(v)))
        )
