"""CSV files of numbers, as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from xlatools.diagnostics import InputError, Source, Span
from xlatools.files import PathLike, display_name, read_text
from xlatools.text import counted, shortened
from xlatools.values.numbers import Number, Untyped, parse_number

_MISSING = re.compile(r"<?n/?a>?|null|none|missing|#.*[!?]|#n/a|-?nan\(\w*\)|\W*", re.IGNORECASE)
_NO_NAME = re.compile(rf"{_MISSING.pattern}|[\W\d]*", re.IGNORECASE)
"""A missing number, or one in a notation that is not read, such as `5%` or `1 234`."""
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_UNNAMED = re.compile(r"Unnamed: \d+|\.\.\.\d+|")
_FIGURE = re.compile(r"\b\d")
_WHOLE = re.compile(r"[+-]?\d+")
_YEAR = re.compile(r"(?:19|20)[0-9]{2}(?:\.0*)?$")
_DECIMAL_COMMA = re.compile(r"(?<![^,])[-+\u2212]?\d+(?:\.\d{3})*,\d+(?:[eE][+-]?\d+)?(?![^,])")
_QUOTED = re.compile(r'(?:"[^",]*"[,;\t|]?)+')
_FILL_IN = "write nan for a missing number (pandas: na_rep='nan'), or delete the row"


class _Row(NamedTuple):
    cells: list[str]
    span: Span

    @property
    def text(self) -> str:
        return self.span.source.text[self.span.start : self.span.end]

    def error(self, message: str, hint: str) -> InputError:
        return InputError("value.csv", message, hint, self.span)


def read_csv(path: PathLike) -> tuple[Untyped, InputError | None]:
    """A matrix. Rows above it that hold no number are taken for a title or a header.

    First columns that the header does not name hold row labels, as pandas and R write them.
    With it comes the error to raise if its first row may be a header, and no shape settles that.
    """
    source = Source(display_name(path), re.sub(r"\r+\n|\r", "\n", read_text(path)).rstrip("\n "))
    last_lines = source.text.rsplit("\n", 2)[-2:]
    delimiter = next((d for d in ";\t|," if any(d in line for line in last_lines)), ",")
    header, body = _header_and_body(_rows(source, delimiter))
    rows = [row for row in body if row.cells]
    if not rows:
        raise InputError("value.csv", f"{source.name} holds no numbers", file=source.name)
    width = max(_filled_width(cells) for cells in (header[: len(rows[0].cells)], rows[0].cells))
    labels = _label_columns(header, rows, width)
    is_sentence = len(header) > 1 and ", ".join(header) in source.text
    if delimiter == "," and not labels and not is_sentence:
        _require_no_decimal_commas(header, rows)
    if width <= 1:
        rows = body  # a spreadsheet saves an empty cell of a single column as a blank line
    numbers = [number for row in rows for number in _numbers(row, labels, width)]
    _require_one_decimal_mark(rows, labels, delimiter)
    doubt = None
    if not header and may_have_numbered_header([row.cells[:width] for row in rows]):
        message = "this row may be numbers, or the header that pandas writes for unnamed columns"
        hint = "save it with header=False; if the row is numbers, write its 0 as +0"
        if rows[0].cells[0] != "0":
            message = "this row may be numbers, or a header of years"
            hint = f"delete it if it is a header; if it is numbers, write +{rows[0].cells[0]}"
        doubt = rows[0].error(message, hint)
    return Untyped(numbers, (len(rows), width - labels)), doubt


def _rows(source: Source, delimiter: str) -> list[_Row]:
    """The rows from the first that is not blank. A blank line has no cells."""
    stream = io.StringIO(source.text)
    rows: list[_Row] = []
    start = 0
    try:
        for cells in csv.reader(stream, delimiter=delimiter, skipinitialspace=True):
            text = source.text[start : stream.tell()].removesuffix("\n")
            is_blank = not text.strip(" ")
            if rows or not is_blank:
                span = Span(source, start, start + len(text))
                rows.append(_Row([] if is_blank else [cell.strip() for cell in cells], span))
            start = stream.tell()
    except csv.Error as error:
        span = Span(source, start, start + 1)
        raise InputError("value.csv", f"cannot read this row: {error}", span=span) from None
    return rows


def _header_and_body(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """The last row of names above the first number, and the rows below it."""
    header: list[str] = []
    start = 0
    for at, row in enumerate(rows):
        has_number = any(_cell(cell) is not None for cell in row.cells)
        has_name = any(_cell(c) is None and not _NO_NAME.fullmatch(c) for c in row.cells)
        words = row.text.split()
        if not has_number and len(words) > 1 and None not in map(parse_number, words):
            hint = "separate them with commas, semicolons or tabs, and do not group digits"
            raise row.error("only spaces separate these numbers", hint)
        if has_number:  # pandas leaves the corner empty, and R quotes names but no numbers
            has_corner = not row.cells[0] and (has_name or _is_numbered(row.cells[1:]))
            below = rows[at + 1].text if at + 1 < len(rows) else '"'
            if not header and (has_corner or (_QUOTED.fullmatch(row.text) and '"' not in below)):
                header, start = row.cells, at + 1
            break
        if at == start and len(header) == len(row.cells) and all(map(_FIGURE.search, row.cells)):
            break  # a row like `0.5 kg` straight below the header is faulty data
        if has_name:
            if "\n" in row.text and any(_cell(w) is not None for w in row.text.split("\n")[1:]):
                raise row.error("a quote in this row takes in the numbers below", "close it")
            header, start = row.cells, at + 1
    return header, rows[start:]


def _filled_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _is_numbered(names: list[str]) -> bool:
    """True if the names are what pandas writes for columns that have none."""
    return bool(names) and _counts_up(names, 0)


def _counts_up(cells: list[str], start: int) -> bool:
    return all(cell == str(n) for n, cell in enumerate(cells, start))


def _label_columns(header: list[str], rows: list[_Row], width: int) -> int:
    """How many columns hold row labels."""
    row, first = rows[0], rows[0].cells[:width]
    header = header[: max(width, _filled_width(header))]
    hint = "save it with index=False (pandas) or row.names=FALSE (R)"
    if header and len(header) == width - 1:  # R's write.table leaves the corner out
        if row.text.startswith('"') and row.text.count('"') == 2:
            return 1
        column = [row.cells[0] for row in rows]
        if len(header) > 1 and (_counts_up(column, 0) or _counts_up(column, 1)):
            message = "the header names one column too few, so the first may hold row labels"
            raise row.error(message, f"name each column, or {hint}")
    count = len(list(takewhile(_UNNAMED.fullmatch, header)))
    if count and _is_numbered(header[1:]) and _cell(first[0]) not in (None, 0):
        message = "the first row starts with an empty cell: it may be a header, or lack a number"
        raise row.error(message, f"fill the cell, or {hint}")
    is_blank = count + 1 == len(header) == width > 2 and not any(header[:-1])
    if is_blank and None not in map(_cell, first):
        message = "only the last column has a name: it may be a title, or the others row labels"
        raise row.error(message, f"name each column, or {hint}")
    return count if count < width == len(header) else 0


def _numbers(row: _Row, labels: int, width: int) -> list[Number]:
    if not any(row.cells):
        raise row.error("this row has only empty cells", _FILL_IN)
    if not _filled_width(row.cells) <= width <= len(row.cells):
        has = min(len(row.cells), max(_filled_width(row.cells), width))
        message = f"this row has {counted(has, 'cell')}, but the first has {width}"
        raise row.error(message, "give every row the same length, and fill each cell")
    numbers = []
    for column, cell in enumerate(row.cells[labels:width], labels + 1):
        if (number := _cell(cell)) is None:
            found, hint = repr(shortened(cell)) if cell else "an empty cell", _FILL_IN
            if not _MISSING.fullmatch(cell):
                hint = "a header holds only names; a number has no unit, and no digit grouping"
            raise row.error(f"column {column} holds {found}, not a number", hint)
        numbers.append(number)
    return numbers


def _cell(text: str) -> Number | None:
    return parse_number(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def _require_no_decimal_commas(header: list[str], rows: list[_Row]) -> None:
    """Refuse where commas may lie within numbers.

    They may if that would give each row as many numbers as the header has names. Without a header
    the only sign is the leading zero of a fraction, as in `1,05`.
    """
    names, split = len(header) or 1, None
    for row in rows:
        spare = len(row.cells) - names
        if not 0 <= spare <= len(_DECIMAL_COMMA.findall(row.text.strip())):
            return
        if spare and not split and (header or re.search(r",0\d", row.text)):
            split = row
    if split:
        message = "a comma in this row may be a decimal comma, or may separate columns"
        raise split.error(message, "write decimal points, or give each column a name in a header")


def _require_one_decimal_mark(rows: list[_Row], labels: int, delimiter: str) -> None:
    """Refuse where a mark may group thousands: `1,234` could be a thousand times too small."""
    marked = [
        (cell, row) for row in rows for cell in row.cells[labels:] if "," in cell or "." in cell
    ]
    examples = {mark: pair for pair in marked[::-1] for mark in ".," if mark in pair[0]}
    doubtful = list(examples.values()) if len(examples) > 1 else []
    usual = "," if delimiter == ";" else "."
    if usual not in examples and all(_GROUPED.fullmatch(cell) for cell, _ in marked):
        doubtful = marked[:1]
    if doubtful:
        cells = " and ".join(repr(cell) for cell, _ in doubtful)
        message = f"cannot tell a decimal mark from a thousands separator in {cells}"
        hint = "save the numbers without digit grouping, and with decimal points between commas"
        raise doubtful[-1][1].error(message, hint)


def _are_years(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdigit() and _YEAR.match(cell) for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return steps <= {*range(1, 11)} or steps <= {*range(-10, 0)}


def may_have_numbered_header(rows: Sequence[list[str]]) -> bool:
    """True if the first row may name the columns: by years, or by 0, 1, 2 as pandas does."""
    if len(rows) > 1 and _are_years(rows[0]):
        return not all(map(_YEAR.match, rows[1]))
    if len(rows) < 2 or not _is_numbered(rows[0]) or _counts_up(rows[1], len(rows[0])):
        return False
    columns = zip(*rows[1:], strict=True)
    kinds = [{bool(_WHOLE.fullmatch(cell)) for cell in column} for column in columns]
    # pandas writes a column of floats as 1.0, never as 1. A list of integers often starts at 0.
    return all(len(kind) == 1 for kind in kinds) and kinds != [{True}]
