"""Instruction metadata, and the stack-frame tables that newer dumps keep it in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xlatools.ir.strings import STRING, quote, unquote

TABLES = ("FileNames", "FunctionNames", "FileLocations", "StackFrames")

RESULT_PATHS = "result_paths"
"""The `op_type` of a root tuple whose `op_name` lists the pytree paths of the outputs."""

IN_KERNEL = "pallas_kernel"
"""The `op_type` of an instruction whose line is in a Pallas kernel."""

_INSTALLED = re.compile(
    r"(?:^|[/\\])(?:(?:site|dist)-packages|lib(?:64)?/python3[.\dt]*)[/\\]|^<frozen "
)
_FIELD = re.compile(rf"(\w+)=({STRING}|-?\d+\b|true|false|\{{[\d, ]*\}})")
_WELL_FORMED = re.compile(rf"\{{(?: *{_FIELD.pattern})*+ *\}}")


class SourceLine(NamedTuple):
    file: str
    line: int | None
    function: str | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    @property
    def is_installed(self) -> bool:
        """True if the file is in an installed package, or in Python's own library."""
        return _INSTALLED.search(self.file) is not None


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

    @cached_property
    def _frames(self) -> dict[int, tuple[SourceLine | None, int]]:
        """Each frame's line, and its parent."""
        files, functions, locations, frames = (self._tables[name] for name in TABLES)
        lines = {}
        for key, text in locations.items():
            fields = metadata_fields(text)
            if (file := files.get(fields.get("file_name_id", ""))) is not None:
                function = functions.get(fields.get("function_name_id", ""))
                line = _number(fields.get("line"))
                lines[key] = SourceLine(unquote(file), line, function and unquote(function))
        rows = {_number(key) or 0: metadata_fields(text) for key, text in frames.items()}
        # XLA prints a parent's number plus one. The first frame has no parent, so it shows that.
        offset = 0 if rows.get(1, {}).get("parent_frame_id") == "0" else 1
        return {
            number: (
                lines.get(row.get("file_location_id", "")),
                (_number(row.get("parent_frame_id")) or 0) - offset,
            )
            for number, row in rows.items()
        }

    def stack(self, frame: int) -> tuple[SourceLine, ...]:
        """A frame and those that called it, the innermost first."""
        found = []
        while frame > 0 and frame in self._frames:
            line, parent = self._frames[frame]
            if line:
                found.append(line)
            frame = parent if parent < frame else 0
        return tuple(found)


def metadata_fields(text: str) -> dict[str, str]:
    """The fields of `{op_name="add" source_line=3}`, unquoted. Redacted ones are left out."""
    return {key: unquote(value) for key, value in _FIELD.findall(text)}


def metadata_text(name: str | None, line: SourceLine | None = None, kind: str | None = None) -> str:
    """Metadata with an `op_name`, a line and an `op_type`, in fields that every XLA reads."""
    texts = {"op_type": kind, "op_name": name, "source_file": line and line.file}
    fields = [f"{key}={quote(text)}" for key, text in texts.items() if text]
    return "{" + " ".join([*fields, f"source_line={line.line or 0}"] if line else fields) + "}"


def well_formed(text: str) -> str:
    """The metadata without the fields that were redacted, which XLA would refuse."""
    if _WELL_FORMED.fullmatch(text):
        return text
    return "{" + " ".join(found[0] for found in _FIELD.finditer(text)) + "}"


def stack_in(fields: Mapping[str, str], frames: StackFrames) -> tuple[SourceLine, ...]:
    """The frames that an instruction's own metadata gives, in either style."""
    stack = frames.stack(_number(fields.get("stack_frame_id")) or 0)
    # What has no location gets its position in the text that MLIR parsed, which it calls `-`.
    if stack or fields.get("source_file", "") in ("", "-"):
        return stack
    return (SourceLine(fields["source_file"], _number(fields.get("source_line"))),)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None
