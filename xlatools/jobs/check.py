"""Checking a file. Needs neither NumPy nor jax for HLO text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import Diagnostic, XlatoolsError
from xlatools.files import display_name
from xlatools.formats.load import Loaded, Selection, find_modules, read_found, read_piece
from xlatools.formats.pieces import SeveralModules
from xlatools.verify import in_text_order
from xlatools.verify.invariants import broken_invariants


@dataclass(frozen=True)
class FileCheck:
    file: str
    status: int
    """1 if the module breaks rules; 2 or 3 if the file could not be read as a module at all."""
    findings: tuple[Diagnostic, ...]
    instructions: int = 0
    module: tuple[int, str] | None = None
    """The module's number and name, in a file that holds several."""

    @property
    def label(self) -> str:
        return (
            f"{self.file}, module {self.module[0]} ({self.module[1]})" if self.module else self.file
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "file": self.file,
            **({"number": self.module[0], "name": self.module[1]} if self.module else {}),
            "ok": self.status == 0,
            "instructions": self.instructions,
            "errors": [finding.to_json() for finding in self.findings if finding.is_error],
            "warnings": [finding.to_json() for finding in self.findings if not finding.is_error],
        }


def check_files(paths: Sequence[str], selection: Selection) -> Iterator[FileCheck]:
    """Every module of every file and folder."""
    for found in find_modules(paths, selection):
        file = display_name(found.file)
        try:
            yield _check_of(read_found(found, selection))
        except SeveralModules as several:
            for number, piece in several.pieces.items():
                try:
                    check = _check_of(read_piece(several.source, piece, selection))
                except XlatoolsError as error:
                    check = FileCheck(file, error.status, error.diagnostics)
                yield replace(check, module=(number, piece.name))
        except XlatoolsError as error:
            yield FileCheck(file, error.status, error.diagnostics)


def _check_of(loaded: Loaded) -> FileCheck:
    count = sum(map(len, loaded.module.computations.values())) if loaded.module else 0
    findings = loaded.findings
    if loaded.module and not loaded.errors:
        more = (replace(fault, file=loaded.file) for fault in broken_invariants(loaded.module))
        findings = tuple(in_text_order([*findings, *more]))
    return FileCheck(loaded.file, int(any(each.is_error for each in findings)), findings, count)
