"""Running files. One that fails does not stop the rest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import Diagnostic, XlatoolsError
from xlatools.files import display_name
from xlatools.formats.load import Selection, read_file
from xlatools.jobs.arguments import Given
from xlatools.jobs.run import Run, Runner
from xlatools.values.specs import ValueSpec


@dataclass(frozen=True)
class FileRun:
    file: str
    status: int
    run: Run | None = None
    errors: tuple[Diagnostic, ...] = ()

    def to_json(self) -> dict[str, Any]:
        ran = self.run.to_json() if self.run else {"outputs": [], "comparison": None}
        errors = [error.to_json() for error in self.errors]
        return {"file": self.file, "ok": self.status == 0, **ran, "errors": errors}


def run_files(
    runner: Runner,
    paths: Sequence[str],
    given: Sequence[Given] = (),
    selection: Selection | None = None,
) -> Iterator[FileRun]:
    for path in paths:
        name = display_name(path)
        try:
            run = run_file(runner, path, given, selection)
        except XlatoolsError as error:
            yield FileRun(
                name,
                error.status,
                errors=tuple(replace(d, file=d.file or name) for d in error.diagnostics),
            )
        else:
            yield FileRun(name, 0 if run.ok else 1, run)


def run_file(
    runner: Runner, path: str, given: Sequence[Given] = (), selection: Selection | None = None
) -> Run:
    """A snapshot runs on its recorded arguments. Unless some are replaced, its result is compared."""
    loaded = read_file(path, selection)
    module, recorded = loaded.valid_module(), None if given else loaded.result
    if loaded.arguments and all(g.name is not None and not g.overridable for g in given):
        given = [
            *(Given(None, ValueSpec("a recorded argument", x), True) for x in loaded.arguments[0]),
            *given,
        ]
    return runner.run(module, given, recorded)
