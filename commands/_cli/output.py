"""What a command returns, and the one place that prints it. Only human output loads rich."""

from __future__ import annotations

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, Note, Span

from .annotations import annotation, defused, on_github

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from xlatools.ir.places import Place
    from xlatools.jobs.run import Run

    Show = Callable[[Console], None] | str
    """Prints a result for people; or text that is written exactly as it is."""

_MOST_FAULTS = 50
_EXCERPT_WIDTH = 74
_MOST_ANNOTATED_LINES = 30

quiet = False
"""True under --quiet."""


@dataclass(frozen=True)
class Report:
    data: Callable[[], dict[str, Any]] = dict
    """The keys of the JSON object. "ok", "errors" and "notes" are added."""
    show: Show = ""
    status: int = 0
    notes: Sequence[Note] = ()
    """Remarks for standard error."""
    errors: Sequence[Diagnostic] = ()
    """Errors and warnings, for standard error."""
    confirms: bool = False
    """True if `show` only tells of a check or a saved file. --quiet leaves it out if all is well."""
    findings: Sequence[Diagnostic] = ()
    """What `show` says is wrong, each at its place, for annotations."""
    runs: Sequence[Run] = ()
    """What ran, for a suite to judge. The outputs may be left out."""

    @staticmethod
    def of_text(text: str, status: int = 0, notes: Sequence[Note] = ()) -> Report:
        return Report(lambda: {"text": text}, text, status, notes)

    def with_warnings(self, warnings: Sequence[Diagnostic]) -> Report:
        return replace(self, errors=[*warnings, *self.errors])


def render(report: Report, *, as_json: bool) -> None:
    for note in report.notes:
        show_note(note.text)
    if as_json:
        pieces = json_pieces(report)
        if on_github():  # the same JSON, in which the runner finds no command
            pieces = (piece.replace("##[", "#\\u0023[") for piece in pieces)
        sys.stdout.writelines(pieces)
    else:
        if report.errors:
            show_faults(console(sys.stderr), report.errors)
        if not (quiet and report.confirms and report.status == 0):
            _show(report.show, sys.stdout)
    sys.stdout.flush()


def _show(show: Show, stream: IO[str]) -> None:
    if isinstance(show, str):
        stream.write(show)
    else:
        show(console(stream))


def plain_text(show: Show) -> str:
    """What `show` prints, without colour."""
    _show(show, shown := io.StringIO())
    return re.sub(r"\x1b\[[\d;]*m", "", shown.getvalue()).strip()


def show_note(text: str) -> None:
    if quiet:
        return
    if sys.stderr.isatty():
        print_wrapped(console(sys.stderr), ("note: ", "bold"), text)
    else:
        print(printable(f"note: {text}"), file=sys.stderr)


def findings(rule: str, show: Show, place: Place | None, file: str | None) -> list[Diagnostic]:
    """A finding whose message is the start of what `show` prints; none unless it will be annotated."""
    if not on_github():
        return []
    lines = plain_text(show).splitlines()
    found = Diagnostic(rule, "\n".join(lines[:_MOST_ANNOTATED_LINES]), file=file)
    if place:
        found = replace(
            found, span=place.instruction.span(), source=place.source and str(place.source)
        )
    return [found]


def annotate(report: Report, rule: str, file: str | None) -> None:
    """Print an annotation for each fault. A check that says no, and names none, gets one too."""
    faults = [*report.errors, *report.findings]
    if report.status == 1 and not any(fault.is_error for fault in faults):
        faults += findings(rule, report.show, None, file)
    for fault in sorted(faults, key=lambda fault: not fault.is_error)[:_MOST_FAULTS]:
        lines = [*fault.message.split("\n"), *([f"hint: {fault.hint}"] if fault.hint else [])]
        print(annotation(fault, "\n".join(map(printable, lines))), file=sys.stderr)


def json_pieces(report: Report) -> Iterator[str]:
    """The report as one line of JSON. An iterator is written as a list, one item at a time."""
    document: dict[str, Any] = {"ok": report.status == 0, **report.data()}
    for key, is_error in (("errors", True), ("warnings", False)):
        if found := [fault.to_json() for fault in report.errors if fault.is_error == is_error]:
            document[key] = found
    if report.notes:
        document["notes"] = [note.text for note in report.notes]
    dumps = json.JSONEncoder(allow_nan=False).encode
    lists = {key: x for key, x in document.items() if isinstance(x, Iterator)}
    yield dumps({key: x for key, x in document.items() if key not in lists})[:-1]
    for key, items in lists.items():
        yield f", {dumps(key)}: ["
        for i, text in enumerate(map(dumps, items)):
            yield f", {text}" if i else text
        yield "]"
    yield "}\n"


def show_faults(console: Console, faults: Sequence[Diagnostic]) -> None:
    """For each: the message, the source line with a caret, and a hint."""
    for fault in faults[:_MOST_FAULTS]:
        colour = "red" if fault.is_error else "yellow"
        print_wrapped(
            console,
            (f"{fault.place}: " if fault.place else "", "bold"),
            (f"{fault.severity}: ", f"bold {colour}"),
            fault.message,
            (f" [{fault.rule}]", "dim"),
        )
        if fault.span:
            line, caret = _excerpt(fault.span)
            console.print(f"    {line}")
            console.print(f"    {caret}", style=colour)
        if fault.hint:
            print_wrapped(console, ("  hint: ", "cyan"), fault.hint)
    show_rest(console, len(faults) - _MOST_FAULTS, "; --json lists all")


def show_rest(console: Console, count: int, then: str = "") -> None:
    """Say how many a list left out, if any."""
    if count > 0:
        console.print(f"and {count:,} more{then}", style="dim")


def print_wrapped(console: Console, *parts: str | tuple[str, str], indent: int = 4) -> None:
    """A terminal gets the line broken between words, and never in a path or a quoted command. A pipe
    gets one line, for grep."""
    from rich.cells import cell_len
    from rich.text import Text

    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    text = Text.assemble(*((printable(words), style) for words, style in styled))
    breaks = [0]
    for word in re.finditer(r"(?:`[^`]*`|\S)+", text.plain) if console.is_terminal else ():
        line = text.plain[breaks[-1] : word.end()]
        room = console.width - indent if breaks[-1] else console.width
        if cell_len(line) > room and line.lstrip() != word[0]:
            breaks.append(word.start())
    lines = text.divide(breaks[1:])
    for piece in lines:
        piece.rstrip()
    console.print(Text("\n" + " " * indent).join(lines))


def _excerpt(span: Span) -> tuple[str, str]:
    """The part of the line around the span, and the carets that go under it."""
    from rich.cells import cell_len

    _, column, text = span.position
    at, indent = column - 1, len(text) - len(text.lstrip())
    start = (
        min(indent, at)
        if len(text) - indent <= _EXCERPT_WIDTH
        else max(min(indent, at), at - _EXCERPT_WIDTH // 2)
    )
    head = ("..." if start > indent else "") + printable(text[start:at])
    tail = printable(text[at : start + _EXCERPT_WIDTH - 3 * (start > indent)])
    marked = max(min(span.end - span.start, len(tail)), 1)
    rest = "..." if at + len(tail) < len(text) else ""
    return head + tail + rest, " " * cell_len(head) + "^" * marked


def console(stream: IO[str]) -> Console:
    """A console that prints each string as one `printable` line, and reads none as markup.

    Newlines at the start of a string are kept, as blank lines.
    """
    from rich.console import Console

    class Plain(Console):
        def render_str(self, text: str, **options: Any) -> Text:
            line = text.lstrip("\n")
            return super().render_str(text.removesuffix(line) + printable(line), **options)

        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    return Plain(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """The text with one character in place of each that would control the terminal, or CI."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
    return defused(text) if on_github() else text


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table without lines. A header that starts with ">" makes its column right-aligned."""
    from rich.text import Text

    from .tables import TrimmedTable

    made = TrimmedTable(box=None, pad_edge=False, show_header=any(h.lstrip(">") for h in headers))
    for header in headers:
        made.add_column(
            Text(header.lstrip(">")),
            justify="right" if header[:1] == ">" else "left",
            overflow="fold",
        )
    for row in rows:
        made.add_row(
            *(cell if isinstance(cell, Text) else Text(printable(str(cell))) for cell in row)
        )
    return made


@contextmanager
def progress(total: int | None = None) -> Iterator[Callable[[str], None]]:
    """A function that counts a step and says what is being done. It shows only on a terminal.

    With a total it shows the time left, and otherwise the time spent.
    """
    if quiet or not sys.stderr.isatty() or total == 1:
        yield lambda doing: None
        return
    from rich import progress as bars
    from rich.table import Column

    clock: list[Any] = (
        [bars.TextColumn("{task.completed}"), bars.TimeElapsedColumn()]
        if total is None
        else [bars.MofNCompleteColumn(), bars.TimeRemainingColumn(compact=True), "left:"]
    )
    doing = bars.TextColumn(
        "{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)
    )
    with bars.Progress(
        bars.BarColumn(20), *clock, doing, console=console(sys.stderr), transient=True, expand=True
    ) as bar:
        task = bar.add_task("", total=total)
        yield lambda doing: bar.update(task, advance=1, description=printable(doing))


def labelled(title: str, rows: Sequence[tuple[str, str]]) -> str:
    """A title, and under it a line for each label and its text."""
    width = max((len(label) for label, _ in rows), default=0)
    lines = [title, *(f"  {label:{width}}  {text}".rstrip() for label, text in rows)]
    return "".join(printable(line) + "\n" for line in lines)
