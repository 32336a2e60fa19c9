"""`hlo check`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlatools.jobs.check import check_files
from xlatools.text import counted

from .._cli.output import Report
from .._options.inputs import ModuleFiles, Pick

if TYPE_CHECKING:
    from rich.console import Console


def command(files: ModuleFiles, pick: Pick, quiet: bool = False) -> Report:
    """Check every shape and dimension number, without running.

    Example: xlatools hlo check model.hlo

    Reports all broken rules at once. Exits 1 if there are any; warnings do not count. The rules of
    gather and scatter carry their numbers in the StableHLO specification.
    """
    checks = list(check_files(files, pick.selection()))

    def show(console: Console) -> None:
        for check in checks:
            if quiet and not check.findings:
                continue
            errors = sum(finding.is_error for finding in check.findings)
            warnings = len(check.findings) - errors
            verdict = (
                counted(errors, "error")
                if errors
                else f"ok, {counted(check.instructions, 'instruction')}"
            )
            also = f", {counted(warnings, 'warning')}" if warnings else ""
            console.print(f"{check.label}: {verdict}{also}", style="red" if errors else "green")

    return Report(
        lambda: {"modules": [check.to_json() for check in checks], "errors": [], "warnings": []},
        show,
        max(check.status for check in checks),
        errors=[finding for check in checks for finding in check.findings],
    )
