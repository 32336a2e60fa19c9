"""`hlo bisect --jax`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from .._cli.output import Report, progress, show_note, table
from .._options import option
from .._options.inputs import Arguments, Pick
from .._views.verdicts import show_verdict

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.harness.options import RunOptions
    from xlatools.jobs.debug.releases import Change

JaxRange = Annotated[
    str | None, option("--jax", "FIRST..LAST", "Find the release of jax that changed the answer.")
]

_KINDS = {
    "agrees": "agrees with",
    "mismatch": "differs from",
    "inconclusive": "cannot be judged by",
}


def search_releases(
    wanted: str, file: str, arguments: Arguments, pick: Pick, options: RunOptions
) -> Report:
    from xlatools.formats.load import read_file
    from xlatools.harness.case import make_case
    from xlatools.harness.wording import doubts_about
    from xlatools.jobs.debug.releases import ReleaseSearch

    search = ReleaseSearch(options, wanted, show_note)
    given, conclusive = arguments.given(), options.conclusive
    case = make_case(read_file(file, pick.selection(given)), given, options)
    with progress() as advance:
        found = search.run(case, advance)
    doubts = (
        doubts_about([found.difference], conclusive)
        if found.difference and not found.changed
        else []
    )
    status = int(found.changed or found.after.is_wrong or any(doubt.is_error for doubt in doubts))
    return Report(
        found.to_json,
        lambda console: _show(console, found),
        status,
        [*case.notes, *found.notes],
        doubts,
        confirms=True,
    )


def _show(console: Console, found: Change) -> None:
    before, after = found.before.release, found.after.release
    if found.changed:
        summary = f"{found.verdict} in jax {after}: the answer is not that of {before}"
    elif found.verdict == "inconclusive":
        summary = f"inconclusive: the outputs do not tell whether jax {before} and {after} agree"
    else:
        summary = f"unchanged: jax {before} and {after} give the same answer"
    is_fine = found.after.kind == "agrees" and found.verdict in ("unchanged", "fixed")
    console.print(
        summary, style="bold green" if is_fine else "bold red" if found.after.is_wrong else "yellow"
    )
    rows = ([x.release, x.message or f"{_KINDS[x.kind]} {found.against}"] for x in found.tried)
    console.print(table(["jax", "answer"], rows))
    if found.difference:
        show_verdict(console, found.difference)
