"""Calls whose results are not finite: whether that is on purpose, and where it comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import XlatoolsError
from xlatools.engines.case import Case
from xlatools.formats.captures import read_capture
from xlatools.formats.load import read_file
from xlatools.harness.case import make_case
from xlatools.harness.options import RunOptions
from xlatools.ir.metadata import SourceLine
from xlatools.ir.origins import Origin
from xlatools.jobs.debug.nans import NanSearch, search_device, search_reference
from xlatools.jobs.run import Runner


@dataclass(frozen=True)
class Suspect:
    module: str
    call: int
    stack: tuple[SourceLine, ...]
    """Where the script made the call."""
    outputs: Sequence[tuple[int, str | None, str]]
    """The number, the pytree path and the kind of each that is not finite."""
    file: str | None
    search: NanSearch | None = None
    failure: str | None = None
    """Why there is no search."""

    @property
    def why_not_found(self) -> str | None:
        return self.failure or (self.search.failure if self.search else None)

    def to_json(self) -> dict[str, Any]:
        """A place. If the instruction was not found, it is that of the call."""
        source = Origin(self.stack).source
        place = {"instruction": None, "source": source and str(source)}
        stack = [str(frame) for frame in self.stack]
        birth = self.search and self.search.in_output
        return {
            **(birth.to_json() if birth else {**place, "stack": stack}),
            "module": self.module,
            "call": self.call,
            "call_stack": stack,
            "file": self.file,
            "outputs": [
                {"output": i, "name": name, "kind": kind} for i, name, kind in self.outputs
            ],
        }


def on_reference(suspect: Suspect) -> Suspect:
    """Search the suspect call on the reference. That needs no device, so the script can wait."""
    if suspect.file is None:
        return replace(suspect, failure="the call could not be saved")
    try:
        case = _case(suspect.file)
        if case.recorded is None:
            return replace(suspect, failure="the call's arrays could not be saved")
        return replace(suspect, search=search_reference(case, [case.recorded]))
    except XlatoolsError as error:
        return replace(suspect, failure=error.diagnostics[0].message)


def on_device(suspect: Suspect) -> Suspect:
    """Once the script has let go of the device: what the reference did not make."""
    search = suspect.search
    if not (suspect.file and search and search.is_only_on_device):
        return suspect
    try:
        engine = Runner(RunOptions(device=read_capture(suspect.file).platform)).engines[0]
        return replace(suspect, search=search_device(search, _case(suspect.file), engine))
    except XlatoolsError as error:
        return replace(suspect, failure=error.diagnostics[0].message)


def _case(file: str) -> Case:
    return make_case(read_file(file), (), RunOptions())
