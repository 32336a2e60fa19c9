"""Checking a file. Needs neither NumPy nor jax for HLO text."""

from dataclasses import dataclass
from typing import Any

from xlatools.diagnostics import Diagnostic, XlatoolsError
from xlatools.files import display_name
from xlatools.formats.load import Selection, read_file


@dataclass(frozen=True)
class FileCheck:
    file: str
    status: int
    """1 if the module breaks rules; 2 or 3 if the file could not be read as a module at all."""
    findings: tuple[Diagnostic, ...]
    instructions: int = 0

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            "ok": self.status == 0,
            "instructions": self.instructions,
            "errors": [finding.to_json() for finding in self.findings if finding.is_error],
            "warnings": [finding.to_json() for finding in self.findings if not finding.is_error],
        }


def check_file(path: str, selection: Selection | None = None) -> FileCheck:
    try:
        loaded = read_file(path, selection)
    except XlatoolsError as error:
        return FileCheck(display_name(path), error.status, error.diagnostics)
    count = sum(map(len, loaded.module.computations.values())) if loaded.module else 0
    return FileCheck(loaded.file, int(bool(loaded.errors)), loaded.findings, count)
