"""Running several files, or the modules and snapshots of a folder."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, Source, XlatoolsError
from xlatools.files import display_name
from xlatools.formats.latest import Latest
from xlatools.formats.load import Found, Loaded, Selection, read_found
from xlatools.harness.arguments import Given
from xlatools.jobs.run import Run, Runner

if TYPE_CHECKING:
    from xlatools.jobs.debug.values import Printed


@dataclass(frozen=True)
class FileRun:
    file: str
    status: int
    run: Run | None = None
    errors: tuple[Diagnostic, ...] = ()
    execution: int | None = None
    """The execution's number, if the file is one of a folder's snapshots."""
    seen: Printed | None = None

    def to_json(self) -> dict[str, Any]:
        ran = self.run.to_json() if self.run else {"outputs": [], "comparison": None}
        errors = [fault.to_json() for fault in self.diagnostics if fault.is_error]
        numbered = {} if self.execution is None else {"execution": self.execution}
        record = {"file": self.file, **numbered, "ok": self.status == 0, **ran, "errors": errors}
        return record | (self.seen.to_json() if self.seen else {})

    @property
    def diagnostics(self) -> list[Diagnostic]:
        found = self.run.diagnostics if self.run else []
        faults = [*self.errors, *(replace(x, file=self.file) for x in found)]
        return [_in_capture(x, self.file) for x in faults]


def _in_capture(fault: Diagnostic, file: str) -> Diagnostic:
    """Calls share a module, whose positions name the first of them."""
    span = fault.span
    if not (span and file.endswith(".capture") and str(span.source.name).endswith(".capture")):
        return fault
    return replace(fault, span=span._replace(source=Source(file, span.source.text)))


def run_files(
    runner: Runner,
    files: Sequence[Found],
    given: Sequence[Given] = (),
    selection: Selection | None = None,
    look: Callable[[Runner, Loaded, Sequence[Given]], Printed] | None = None,
) -> Iterator[FileRun]:
    """One that fails does not stop the rest. `look` runs each instead, and looks inside it.

    Calls of one module that come in a row share one read and one compile.
    """
    latest = Latest()
    runner = runner.repeating() if len(files) > 1 else runner

    def run_one(found: Found) -> FileRun:
        if found is not files[0]:
            gc.collect(1)  # the reference leaves cycles, which hold the last call's arrays
        name = display_name(found.file)
        try:
            loaded = read_found(found, selection or Selection(), latest=latest)
            seen = look(runner, loaded, given) if look else None
            run = seen.run if seen else runner.run(loaded, given)
        except XlatoolsError as error:
            if look and len(files) == 1:
                raise
            errors = tuple(replace(x, file=x.file or name) for x in error.diagnostics)
            return FileRun(name, error.status, errors=errors, execution=found.execution)
        return FileRun(name, 0 if run.ok else 1, run, execution=found.execution, seen=seen)

    return map(run_one, files)
