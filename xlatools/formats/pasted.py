"""Undoing what pasting does to text: colours, Python reprs, log prefixes and quoting.

Each step keeps a map back to the text before it, so positions refer to the file as given.
"""

import html
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from xlatools.diagnostics import Source
from xlatools.formats.locations import pretty_locations
from xlatools.ir.reader import INSTRUCTION_LINE

Edit = tuple[int, int, str]
"""The start and the end of some text, and what replaces it."""

_COLOUR_STARTS = ("\x1b", r"\x1b", r"\033", r"\u001b", "^[", "\N{SYMBOL FOR ESCAPE}")
_COLOURS = rf"(?:{'|'.join(map(re.escape, _COLOUR_STARTS))})\[[0-9;]*[mK]"
_INVISIBLE = "[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]"
_ODD_SPACES = "[\N{NO-BREAK SPACE}\N{EN SPACE}-\N{HAIR SPACE}\N{NARROW NO-BREAK SPACE}]"
_MODULE_START = re.compile(r"\b(?:HloModule |ENTRY |module [@{a]|func\.func )")
_ESCAPED_LINE = re.compile(
    r"(?m)^(?=[^\n]*?(?:HloModule |\{ ?(?:\\+r)?\\+n))([^\n]*?)\\n(?=[^\n]*?(?:\\n|['\"]\r?$))"
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MLIR_LINE = re.compile(
    r'%[\w#:]+ = "?(?:stablehlo|mhlo|chlo|func|sdy)\.|\bfunc\.func\b|\breturn %'
)
_MLIR_OPERATION = re.compile(r"stablehlo\.|mhlo\.custom_call|loc\(")
_AS_PRINTED = re.compile(r"(?:#loc.*\n)*+module .*\n +(?:func\.func|sdy\.mesh) ")
_FILECHECK = re.compile(r"(?://|;|#)\s*(?:RUN|CHECK[\w-]*|[A-Z][A-Z0-9_-]+)(?:\{\w+\})?:")


def cleaned(name: str, given: str) -> Source:
    source = Source(name, given)
    if given.startswith("HloModule") and given.isascii() and _is_plain(given):
        return source
    if not given.isascii() or any(escape in given for escape in _COLOUR_STARTS):
        source = _replaced(source, f"{_COLOURS}|{_INVISIBLE}", "")
        source = _replaced(source, _ODD_SPACES, " ")
    source = _replaced(source, r"\r(?!\n)", "\n")
    if "-&gt;" in source.text or "=&quot;" in source.text:
        source = _replaced(source, r"&(?:gt|lt|quot|amp|nbsp|#\d{1,3});", _entity)
    for _ in range(3):  # a repr may have been logged as JSON, and so on
        source = _edited(source, _unescaping(source.text))
    if not _AS_PRINTED.match(source.text) and (prefix := _line_prefix(source.text)):
        source = _replaced(source, f"(?m)^{prefix}", "")
    return _edited(source, pretty_locations(source.text))


def _is_plain(text: str) -> bool:
    first = text[: text.find("\n")]
    return (
        "\x1b" not in text and "\r" not in first[:-1] and "\\n" not in first and "&gt;" not in first
    )


def _entity(found: re.Match[str]) -> str:
    return html.unescape(found[0]).replace("\N{NO-BREAK SPACE}", " ")


def _replaced(source: Source, pattern: str, new: str | Callable[[re.Match[str]], str]) -> Source:
    matches = re.finditer(pattern, source.text)
    return _edited(source, ((*m.span(), new if isinstance(new, str) else new(m)) for m in matches))


def _edited(source: Source, edits: Iterable[Edit]) -> Source:
    parts, starts, shifts, done = [], [0], [0], 0
    for start, end, new in edits:
        parts += [source.text[done:start], new]
        shifts.append(shifts[-1] + end - start - len(new))
        starts.append(end - shifts[-1])
        done = end
    if not parts:
        return source
    text, earlier = "".join(parts) + source.text[done:], source.to_given

    def to_given(at: int) -> int:
        return earlier(at + shifts[bisect_right(starts, at) - 1])

    return Source(source.name, text, source.given, to_given)


def _unescaping(text: str) -> Iterator[Edit]:
    """Edits that free each module that is inside a string literal, as `repr` and JSON write it."""
    done = 0
    for line in _ESCAPED_LINE.finditer(text) if "\\n" in text else ():
        if (
            line.start() < done
            or INSTRUCTION_LINE.search(line[1])
            or _MLIR_OPERATION.search(line[1])
        ):
            continue  # a string in an attribute of a plain module
        first = _MODULE_START.search(line[1])
        opening = re.search(
            r"(?s).*?(['\"])(?:b?['\"])?[^'\"]*$", line[1][: first.start() if first else None]
        )
        quote, done = (
            (opening[1], line.start() + opening.end(1)) if opening else ("(?!)", line.start())
        )
        yield line.start(), done, ""
        # A pretty-printer splits a long string into one literal for each line.
        escapes = (
            rf"\\(x[0-9a-fA-F]{{2}}|u[0-9a-fA-F]{{4}}|.)|(['\"][ \t\r]*\n\s*b?['\"])|{quote}.*|$"
        )
        for found in re.compile(escapes, re.MULTILINE).finditer(text, done):
            done = found.end()
            yield found.start(), done, _unescape(found[1]) if found[1] else ""
            if not (found[1] or found[2]):
                break


def _unescape(escape: str) -> str:
    return chr(int(escape[1:], 16)) if len(escape) > 1 else _ESCAPES.get(escape, escape)


def _line_prefix(text: str) -> str | None:
    """A pattern for what most instructions have before them, with its numbers left open."""
    prefixes: Counter[str] = Counter()
    for line in islice(re.finditer(r"(?m)^.*(?:=|return|func).*", text), 5000):
        head = line[0][:1000]
        found = INSTRUCTION_LINE.search(head) or _MLIR_LINE.search(head)
        if found and not _FILECHECK.search(before := head[: found.start()]):
            before = before.rstrip().removesuffix("ROOT").strip()
            prefixes[
                "" if before.endswith(("{", "(", "stablehlo.", "func.")) else _generalised(before)
            ] += 1
    best = max(prefixes, key=lambda prefix: (prefixes[prefix], not prefix), default="")
    return rf"[ \t]*{best}" if best else None


def _generalised(prefix: str) -> str:
    def token(found: re.Match[str]) -> str:
        word = found[0]
        if word.isspace():
            return r"[ \t]*"
        if word in ("I", "W", "E", "F", "INFO", "WARNING", "ERROR", "DEBUG"):
            return "[A-Z]+"
        return r"[A-Za-z]*\d[^\W_]*" if any(map(str.isdigit, word)) else re.escape(word)

    return re.sub(r"[^\W_]+|\s+|.", token, prefix)
