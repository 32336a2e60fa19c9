"""Instruction metadata, and the stack-frame tables that newer dumps keep it in."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlatools.ir.strings import STRING, unquote

TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")

_FIELD = re.compile(rf"(\w+)=({STRING}|-?\d+\b|true|false|\{{[\d, ]*\}})")
_WELL_FORMED = re.compile(rf"\{{(?: *{_FIELD.pattern})*+ *\}}")


class SourceLine(NamedTuple):
    file: str
    line: int | None
    function: str | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class StackFrames:
    """The four tables that follow a module's header, parsed only when asked."""

    text: str = ""

    @cached_property
    def _tables(self) -> dict[str, dict[str, str]]:
        tables: dict[str, dict[str, str]] = {name: {} for name in TABLES}
        rows: dict[str, str] = {}
        for line in self.text.splitlines():
            key, _, value = line.strip().partition(" ")
            if key in tables:
                rows = tables[key]
            elif key:
                rows[key] = value.strip()
        return tables

    def source_line(self, frame_id: str) -> SourceLine | None:
        files, functions, locations, frames = (self._tables[name] for name in TABLES)
        frame = metadata_fields(frames.get(frame_id, ""))
        location = metadata_fields(locations.get(frame.get("file_location_id", ""), ""))
        file = files.get(location.get("file_name_id", ""))
        if file is None:
            return None
        function = functions.get(location.get("function_name_id", ""))
        return SourceLine(
            unquote(file), _line(location.get("line")), function and unquote(function)
        )


def metadata_fields(text: str) -> dict[str, str]:
    """The fields of `{op_name="add" source_line=3}`, unquoted. Redacted ones are left out."""
    return {key: unquote(value) for key, value in _FIELD.findall(text)}


def well_formed(text: str) -> str:
    """The metadata without the fields that were redacted, which XLA would refuse."""
    if _WELL_FORMED.fullmatch(text):
        return text
    return "{" + " ".join(found[0] for found in _FIELD.finditer(text)) + "}"


def source_line(metadata: str, frames: StackFrames) -> SourceLine | None:
    fields = metadata_fields(metadata)
    if "source_file" in fields:
        return SourceLine(fields["source_file"], _line(fields.get("source_line")))
    return frames.source_line(fields.get("stack_frame_id", ""))


def _line(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
