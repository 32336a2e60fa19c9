"""Source positions, diagnostics and the errors that carry them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Source:
    """A named text that spans point into.

    `text` is what a reader parses. If it was cleaned up first, `given` is what the user gave and
    `to_given` maps offsets back, so that positions always refer to the user's own file.
    """

    def __init__(
        self,
        name: str | None,
        text: str,
        given: str | None = None,
        to_given: Callable[[int], int] | None = None,
    ) -> None:
        self.name = name
        self.text = text
        self.given = text if given is None else given
        self.to_given = to_given or int

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line) + 1 for line in self.given.split("\n")), initial=0))

    def position(self, offset: int) -> Position:
        offset = min(self.to_given(offset), len(self.given))
        line = bisect_right(self._line_starts, offset)
        start, end = self._line_starts[line - 1 : line + 1]
        return Position(line, offset - start + 1, self.given[start : end - 1].rstrip("\r"))


class Position(NamedTuple):
    """A line and a column, both counted from 1, and that line's text."""

    line: int
    column: int
    text: str


class Span(NamedTuple):
    source: Source
    start: int
    end: int

    @classmethod
    def within(cls, text: str, start: int, end: int | None = None) -> Span:
        """A place in a text that is no file, such as a command-line argument."""
        return cls(Source(None, text), start, start + 1 if end is None else end)

    @property
    def position(self) -> Position:
        return self.source.position(self.start)


@dataclass(frozen=True)
class Diagnostic:
    """One fault: the rule that it breaks, what is wrong, what would work, and where."""

    rule: str
    message: str
    hint: str | None = None
    span: Span | None = None
    severity: Literal["error", "warning"] = "error"
    file: str | None = None
    """The file at fault, for a diagnostic that has no span."""
    source: str | None = None
    """The `file:line` of the user's program that it is about."""

    @property
    def is_error(self) -> bool:
        return self.severity == "error"

    @property
    def place(self) -> str | None:
        """`file:line:column`, or as much of it as is known."""
        if self.span is None or self.span.source.name is None:
            return self.source or self.file
        line, column, _ = self.span.position
        return f"{self.span.source.name}:{line}:{column}"

    def to_json(self) -> dict[str, Any]:
        line, column, _ = self.span.position if self.span else (None, None, None)
        return {
            "rule": self.rule,
            "message": self.message,
            "file": (self.span.source.name if self.span else None) or self.file,
            "line": line,
            "column": column,
            "hint": self.hint,
            **({"source": self.source} if self.source else {}),
        }

    def __str__(self) -> str:
        place = f"{self.place}: " if self.place else ""
        return f"{place}{self.message} [{self.rule}]" + (f"; {self.hint}" if self.hint else "")


class Note(NamedTuple):
    """A remark for the user about what was done. Code tells notes apart by `kind`."""

    kind: str
    text: str

    def __str__(self) -> str:
        return self.text


class XlatoolsError(Exception):
    """One or more diagnostics that stop a task. `status` is the command's exit status."""

    status: ClassVar[int]
    diagnostics: tuple[Diagnostic, ...]

    def __init__(
        self,
        rule: str,
        message: str,
        hint: str | None = None,
        span: Span | None = None,
        file: str | None = None,
    ) -> None:
        super().__init__(rule, message)
        self.diagnostics = (Diagnostic(rule, message, hint, span, file=file),)

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> Self:
        found = tuple(diagnostics)
        error = cls(found[0].rule, found[0].message)
        error.diagnostics = found
        return error

    @property
    def rule(self) -> str:
        """The rule of the first diagnostic."""
        return self.diagnostics[0].rule

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class InputError(XlatoolsError):
    """The input or the usage is wrong."""

    status = 2


class EngineError(XlatoolsError):
    """An engine failed, or cannot run what it was given."""

    status = 3


def read_each(items: Iterable[T], read: Callable[[T], U]) -> list[U]:
    """What `read` makes of each item. Raises one InputError with the faults of all."""
    results: list[U] = []
    faults: list[Diagnostic] = []
    for item in items:
        try:
            results.append(read(item))
        except InputError as error:
            faults += error.diagnostics
    if faults:
        raise InputError.of(faults)
    return results


def require_at_least(value: int | None, option: str, least: int) -> None:
    if value is not None and value < least:
        raise InputError("usage", f"{option} cannot be {value}", f"use {least} or more")


def did_you_mean(word: str, known: Iterable[str]) -> str | None:
    """A hint that names the closest known word, if one is close."""
    from difflib import get_close_matches

    spelt = {name.lower(): name for name in known}
    likely = get_close_matches(word.lower(), list(spelt), n=5)
    close = [spelt[name] for name in likely if _is_slip(word.lower().lstrip("-"), name.lstrip("-"))]
    return f"did you mean {close[0]}?" if close else None


def _is_slip(word: str, meant: str) -> bool:
    """True if `word` starts `meant`, or has one wrong letter, two swapped, or few of many."""
    from difflib import SequenceMatcher

    wrong = [(a, b) for a, b in zip(word, meant, strict=False) if a != b]
    if len(word) == len(meant) and (len(wrong) == 1 or wrong == [w[::-1] for w in wrong[::-1]]):
        return True
    return meant.startswith(word) or SequenceMatcher(None, word, meant).ratio() >= 0.8
