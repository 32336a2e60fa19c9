"""The report of `hlo run`, made one run at a time so that no run's arrays outlive it."""

from __future__ import annotations

import pickle
import sys
import weakref
from collections import defaultdict
from dataclasses import replace
from functools import cached_property, partial
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, Note
from xlatools.text import counted

from .._cli.output import Report, console, findings, printable
from .runs import is_confirmation, show_findings, show_run

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.run import Run
    from xlatools.jobs.run_files import FileRun

_SPOOL_BYTES = 1 << 22


class Runs:
    """Takes `count` runs, and keeps of each only its JSON, on disk, or else its text."""

    def __init__(self, count: int, as_json: bool, quiet: bool) -> None:
        self._count, self._as_json, self._quiet = count, as_json, quiet
        self._records = SpooledTemporaryFile(_SPOOL_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._records.close)
        self._offsets: list[int] = []
        self._texts: list[str] = []
        self._outcomes: list[tuple[str, int]] = []
        """Each file, and its status."""
        self._files_by_note: dict[Note, list[str]] = defaultdict(list)
        self._errors: list[Diagnostic] = []
        self._findings: list[Diagnostic] = []
        self._confirms = True
        self._noun = "module"
        self._emitted: list[str] = []
        self._runs: list[Run] = []
        """Up to the first that has a fault, and without their outputs."""
        self.ran = self.compared = False

    @cached_property
    def _console(self) -> Console:
        return console(sys.stdout)

    @property
    def generated(self) -> bool:
        return any(note.kind == "generated" for note in self._files_by_note)

    def add(self, each: FileRun) -> None:
        run = each.run
        self._outcomes.append((each.file, each.status))
        self._errors += each.diagnostics
        self._noun = "execution" if each.execution else self._noun
        if run:
            self.ran = True
            if not (self._runs and self._runs[-1].has_fault):
                self._runs.append(replace(run, replicas=((),)))
            self.compared |= bool(run.verdicts or run.audit)
            for note in run.notes:
                self._files_by_note[note].append(each.file)
            if run.has_fault:
                show = partial(show_findings, run=run)
                rule = "mismatch" if run.nans is None or run.nans.ok else "not-finite"
                self._findings += findings(rule, show, run.blamed, each.file)
        confirms = not run or (is_confirmation(run) and not (each.seen and each.seen.printed))
        self._confirms &= confirms
        if self._as_json:
            self._offsets.append(self._records.tell())
            pickle.dump(each.to_json(), self._records)
        elif run and run.text:
            self._emitted.append("" if run.saved else run.text)
        elif each.status or not (self._quiet and confirms):
            with self._console.capture() as shown:
                self._show(self._console, each)
            self._texts.append(shown.get())

    def _show(self, console: Console, each: FileRun) -> None:
        if self._count > 1:
            console.print(f"== {each.file}{'' if each.run else ': failed'}", style="bold")
        if each.run and (each.run.verdicts or not each.seen):
            show_run(console, each.run)
        if each.run and each.seen:
            from .places import show_sightings

            show_sightings(console, each.seen.printed or [], each.seen.entry)
            if not each.run.verdicts:
                show_run(console, each.run)

    def report(self, is_one_module: bool) -> Report:
        notes = []
        for note, files in self._files_by_note.items():
            subject = files[0] if len(files) == 1 else counted(len(files), "module")
            notes.append(note if self._count == 1 else Note(note.kind, f"{subject}: {note}"))
        text = "\n".join(self._emitted) if self._emitted else "".join(self._texts) + self._tally()
        status = max(status for _, status in self._outcomes)
        data = partial(self._data, is_one_module)
        return Report(
            data, text, status, notes, self._errors, self._confirms, self._findings, self._runs
        )

    def _tally(self) -> str:
        if self._count == 1:
            return ""
        failed = [file for file, status in self._outcomes if status]
        tally = f"{self._count - len(failed)} of {counted(self._count, self._noun)} passed"
        is_named = failed and self._noun == "execution"
        return (
            f"{tally}; the first to fail is {printable(failed[0])}\n" if is_named else f"{tally}\n"
        )

    def _data(self, is_one_module: bool) -> dict[str, Any]:
        """The JSON. Several executions give the first one's outputs, and the first failure's other keys."""
        modules = map(self._record, range(self._count))
        if not is_one_module:
            return {"modules": modules}
        first = self._record(0)
        values = {key: value for key, value in first.items() if key in ("outputs", "replicas")}
        failure = next((i for i, (_, status) in enumerate(self._outcomes) if status), 0)
        return {**(self._record(failure) if failure else first), **values, "modules": modules}

    def _record(self, number: int) -> dict[str, Any]:
        self._records.seek(self._offsets[number])
        record: dict[str, Any] = pickle.load(self._records)
        return record
