"""Undoing what pasting does to text: colours, Python reprs, log prefixes and quoting.

Each step keeps a map back to the text before it, so positions refer to the file as given.
"""

import html
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from itertools import islice

from xlatools.diagnostics import Source
from xlatools.ir.reader import INSTRUCTION_LINE

_COLOURS = r"(?:\x1b|\\x1b|\\033|\\u001b|\^\[|\N{SYMBOL FOR ESCAPE})\[[0-9;]*[mK]"
_INVISIBLE = "[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]"
_ODD_SPACES = "[\N{NO-BREAK SPACE}\N{EN SPACE}-\N{HAIR SPACE}\N{NARROW NO-BREAK SPACE}]"
_ESCAPED_START = re.compile(r"\b(?:HloModule |ENTRY |module [@{a]|func\.func )")
_ESCAPED_BREAK = re.compile(r"\{ ?(?:\\+r)?\\+n")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MLIR_LINE = re.compile(
    r'%[\w#:]+ = "?(?:stablehlo|mhlo|chlo|func|sdy)\.|\bfunc\.func\b|\breturn %'
)
_FILECHECK = re.compile(r"(?://|;|#)\s*(?:RUN|CHECK[\w-]*|[A-Z][A-Z0-9_-]+)(?:\{\w+\})?:")


def cleaned(name: str, given: str) -> Source:
    source = Source(name, given)
    if given.startswith("HloModule") and given.isascii() and _is_plain(given):
        return source
    source = _replaced(source, f"{_COLOURS}|{_INVISIBLE}", "")
    source = _replaced(source, _ODD_SPACES, " ")
    source = _replaced(source, r"\r(?!\n)", "\n")
    if "-&gt;" in source.text or "=&quot;" in source.text:
        source = _replaced(source, r"&(?:gt|lt|quot|amp|nbsp|#\d{1,3});", _entity)
    for _ in range(3):  # a repr may have been logged as JSON, and so on
        source = _unescaped(source)
    if prefix := _line_prefix(source.text):
        source = _replaced(source, f"(?m)^{prefix}", "")
    return source


def _is_plain(text: str) -> bool:
    first = text[: text.find("\n")]
    return (
        "\x1b" not in text and "\r" not in first[:-1] and "\\n" not in first and "&gt;" not in first
    )


def _entity(found: re.Match[str]) -> str:
    return html.unescape(found[0]).replace("\N{NO-BREAK SPACE}", " ")


def _replaced(source: Source, pattern: str, new: str | Callable[[re.Match[str]], str]) -> Source:
    starts, shifts = [0], [0]

    def replace(found: re.Match[str]) -> str:
        text = new if isinstance(new, str) else new(found)
        shifts.append(shifts[-1] + len(found[0]) - len(text))
        starts.append(found.end() - shifts[-1])
        return text

    text = re.sub(pattern, replace, source.text)
    if len(starts) == 1:
        return source
    earlier = source.to_given
    return Source(
        source.name,
        text,
        source.given,
        lambda at: earlier(at + shifts[bisect_right(starts, at) - 1]),
    )


def _unescaped(source: Source) -> Source:
    """If the module is inside a string literal, as `repr` and JSON write it, that string's text."""
    text = source.text
    start = _ESCAPED_START.search(text)
    if start is None:
        return source
    line_start, line_end = text.rfind("\n", 0, start.start()) + 1, text.find("\n", start.start())
    line = text[line_start : len(text) if line_end < 0 else line_end].rstrip()
    if not (_ESCAPED_BREAK.search(line) or re.search(r"\\n['\"]$", line)):
        return source
    quotes = re.findall(r"(?<!\\)['\"]", text[line_start : start.start()])
    quote = quotes[-1] if quotes else "(?!)"
    # A pretty-printer splits a long string into one literal for each line.
    pattern = rf"\\(x[0-9a-fA-F]{{2}}|u[0-9a-fA-F]{{4}}|.)|(['\"][ \t\r]*\n\s*b?['\"])|{quote}"
    return _replaced(source, pattern, _unescape)


def _unescape(found: re.Match[str]) -> str:
    if found[1] is None:
        return "" if found[2] else "\n"
    return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _ESCAPES.get(found[1], found[1])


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
