"""Finding the modules in a text that may hold prose, code fences and several of them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from xlatools.diagnostics import InputError, Source, Span
from xlatools.ir.computation import NAME
from xlatools.ir.reader import INSTRUCTION_LINE
from xlatools.ir.strings import ATOMS
from xlatools.text import listed

_BREAK = re.compile(r"\n[ \t]*+(?:```|~~~|// -----)[^\n]*")
_HEADER = re.compile(
    r"HloModule[ \t]++%?([^\s,]++)"
    r"(?=\s*+,\s*+[\w-]+\s*=|[ \t\r]*+(?:\n|/[/*])|\s++(?:ENTRY\b|\S++\s*+[({]))"
)
_ATTRIBUTES = re.compile(rf"(?:\s*+,\s*+[\w-]++\s*+=\s*+{ATOMS})++")
_DEFINITION = rf"%?{NAME.pattern}+(?:\s++=|=\s*+[\w-]*+[\[(])"
_COMPUTATION = re.compile(
    rf"(?m)^[ \t]*+(?:FileNames\b|(?:ENTRY\s++)?%?{NAME.pattern}+[ \t]*+(?:\([^\n]*->[^\n]*)?\{{[ \t\r]*+$"
    rf"|ENTRY\s++%?{NAME.pattern}+\s*+[({{]"
    rf"|%?{NAME.pattern}+\s*+(?:\([^\n]*?->[^\n]*?)?\{{\s*+(?:ROOT\s++)?{_DEFINITION})"
)
_MLIR_MODULE = re.compile(
    r'(?m)^([ \t]*+)(?:module(?: @([\w.$-]+|"[^"\n]*"))?(?: attributes)? *\{'
    r'|"builtin\.module"\()'
)
_MLIR_START = re.compile(
    r'(?m)^[ \t]*+(?:[#!][\w.]+ = |func(?:\.func)? (?:\w+ )?@|"func\.func"\('
    r'|sdy\.mesh |module\b[^\n]*\{|"builtin\.module")'
)
_MLIR_ALIAS = re.compile(r"(?m)^[ \t]*+([#!][\w.]+) = ")
_MLIR_FUNCTION = re.compile(r'(?m)^[^/\n]*?(?:\bfunc(?:\.func)? (?:\w+ )?@|"func\.func"\()')
_MLIR_END = re.compile(r"(?m)^[ \t]*+(?:\}|#[\w.]+ = |#-\}|(?:module|func)[^\n]*\})[^\n]*")
_OUT_OF_MEMORY = re.compile(
    r"(?i)unpadded size|out of memory|resource.exhausted|largest program allocations"
)


class Piece(NamedTuple):
    language: Literal["hlo", "stablehlo"]
    name: str
    start: int
    end: int


class SeveralModules(InputError):
    """A caller that can take them all finds them here, by their numbers."""

    source: Source
    pieces: dict[int, Piece]


def choose_piece(source: Source, wanted: str | None) -> Piece:
    """The module with this name or this number, counted from 1; or the only one."""
    pieces = find_pieces(source.text)
    if not pieces:
        raise _no_module(source)
    chosen = [p for i, p in enumerate(pieces, 1) if wanted in (None, p.name, str(i))]
    if len(chosen) == 1:
        return chosen[0]
    names = listed((f"{i}: {piece.name}" for i, piece in enumerate(pieces, 1)), 40)
    problem = f"has no module {wanted}" if not chosen else f"holds {len(pieces)} modules"
    hint = "choose one by its name or its number, with --module"
    message = f"{source.name} {problem} ({names})"
    if not chosen:
        raise InputError("file.modules", message, hint, file=source.name)
    error = SeveralModules("file.modules", message, hint, file=source.name)
    error.source, error.pieces = source, {pieces.index(p) + 1: p for p in chosen}
    raise error


def find_pieces(text: str) -> list[Piece]:
    pieces: list[Piece] = []
    for start, end in _sections(text):
        pieces += (
            _hlo_modules(text, start, end)
            or _mlir_modules(text, start, end)
            or _headless(text, start, end)
        )
    # Prose that quotes a line or two is no module, but a module that was cut short still is.
    whole = [
        p for p in pieces if p.language != "hlo" or re.compile(r"\w\(").search(text, p.start, p.end)
    ]
    return whole or [p for p in pieces if text.startswith("HloModule", p.start)][:1]


def _sections(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    if "```" in text or "~~~" in text or "// -----" in text:
        for found in _BREAK.finditer("\n" + text):
            yield start, found.start()
            start = found.end() - 1
    yield start, len(text)


def _hlo_modules(text: str, start: int, end: int) -> list[Piece]:
    headers, past_header = [], start
    for found in _HEADER.finditer(text, start, end):
        if found.start() < past_header:  # an attribute may quote a whole module
            continue
        before = text[
            max(
                text.rfind("\n", start, found.start()) + 1, start, found.start() - 2000
            ) : found.start()
        ]
        if not re.search(r"(?:^|\s)//|/\*", before) and not INSTRUCTION_LINE.search(before):
            headers.append(found)
            past_header = (_ATTRIBUTES.match(text, found.end(), end) or found).end()
    ends = [*(header.start() for header in headers[1:]), end]
    pieces = [Piece("hlo", h[1], h.start(), stop) for h, stop in zip(headers, ends, strict=False)]
    return [] if _mlir_follows(text, pieces) else pieces


def _mlir_follows(text: str, pieces: list[Piece]) -> bool:
    """True if the word HloModule was only prose above StableHLO."""
    return (
        len(pieces) == 1
        and not INSTRUCTION_LINE.search(text, *pieces[0][2:])
        and "func.func" in text
    )


def _headless(text: str, start: int, end: int) -> list[Piece]:
    found = _COMPUTATION.search(text, start, end)
    entry = re.compile(rf"ENTRY\s+%?({NAME.pattern})").search(text, start, end)
    return [Piece("hlo", entry[1] if entry else "module", found.start(), end)] if found else []


def _mlir_modules(text: str, start: int, end: int) -> list[Piece]:
    first = _MLIR_START.search(text, start, end)
    if first is None or not _MLIR_FUNCTION.search(text, first.start(), end):
        return []
    modules = list(_MLIR_MODULE.finditer(text, start, end))
    modules = [module for module in modules if len(module[1]) <= len(modules[0][1])]
    starts = [first.start()]
    for module in modules[1:]:
        starts.append(_own_aliases(text, starts[-1], module.start()))
    starts.append(end)
    names = [(module[2] or "module").strip('"') for module in modules] or ["module"]
    return [
        Piece("stablehlo", name, begin, _mlir_end(text, begin, stop))
        for name, (begin, stop) in zip(names, pairwise(starts), strict=True)
    ]


def _own_aliases(text: str, previous: int, module: int) -> int:
    """Where a module's aliases start: at the first that the previous module has defined too."""
    seen = set()
    for alias in _MLIR_ALIAS.finditer(text, previous, module):
        if alias[1] in seen and not _MLIR_FUNCTION.search(text, alias.start(), module):
            return alias.start()
        seen.add(alias[1])
    return module


def _mlir_end(text: str, start: int, end: int) -> int:
    """Prose may follow the last closing brace; code that does is kept, for the parser to refuse."""
    near = max(text.rfind("\n}", start, end), start)
    last = max((found.end() for found in _MLIR_END.finditer(text, near, end)), default=end)
    return end if re.search(r"(?m)^\s*(?:%\S+ =|func|return|\S*\})", text[last:end]) else last


def _operands_after(line: re.Match[str]) -> list[str]:
    if line[0].endswith(("constant(", "parameter(")):
        return []
    rest = line.string[line.end() : line.end() + 2000].partition("\n")[0]
    inside = re.sub(r"\w+\[[^\]]*\](?:\{[^}]*\})?", "", rest).partition(")")[0]
    return re.findall(rf"({NAME.pattern})\s*(?:,|$)", inside)


def _no_module(source: Source) -> InputError:
    text, name = source.text, source.name
    if _OUT_OF_MEMORY.search(text):
        hint = f"to see which shapes waste memory, run: xlatools shape scan {name}"
        return InputError(
            "file.no-module", f"{name} is an out-of-memory report, not a module", hint, file=name
        )
    if lines := list(INSTRUCTION_LINE.finditer(text, 0, 1 << 20)):
        defined = {line[1] for line in lines}
        used = (operand for line in lines for operand in _operands_after(line))
        missing = [operand for operand in dict.fromkeys(used) if operand not in defined]
        why = f"it never defines {listed(missing)}" if missing else "it has no computation"
        hint = "paste the whole dump, or define each operand and put ENTRY main { ... } around it"
        return InputError(
            "file.fragment",
            f"this is a fragment, not a module: {why}",
            hint,
            Span(source, *lines[0].span(1)),
        )
    what = "holds no HLO or StableHLO module" if text.strip() else "is empty"
    if re.search(r"= \"?(?:stablehlo|mhlo)\.", text):
        what = "is a fragment of StableHLO, with no func.func around it"
    hint = (
        "XLA_FLAGS=--xla_dump_to=FOLDER writes modules, and so does jax.jit(f).lower(x).as_text()"
    )
    return InputError("file.no-module", f"{name} {what}", hint, file=name)
