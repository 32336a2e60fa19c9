"""The locations in MLIR's text, put into a form that its parser takes.

With `--mlir-pretty-debuginfo`, MLIR prints them in a form that it cannot read itself:

    [unknown]    a.py:8:3 to :9    "name"(CHILD)    CALLEE at CALLER    <metadata>[ONE, OTHER]
"""

import re
from collections.abc import Iterator

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
"""On one line, so that a stray quote in prose hides nothing below it."""
_SKIPPED = rf"{_STRING}|//[^\n]*"
_IS_PRETTY = re.compile(
    r"\n[ \t]*+(?:#loc\d* = (?!loc\()"
    r'|\}(?:\) : \(\) -> \(\))? (?:[\["<#]|(?!loc\()[^\n]*:\d+:\d))'
)
_BEFORE_LOCATION = re.compile(
    rf"{_SKIPPED}|(?P<alias>#loc\d* = (?!loc\())"
    r"|(?P<code>(?:[>)}\]]|\breturn|![\w.]++|(?<=[:,>] )(?:index|[a-z]{1,2}\d\w*+)) ++)"
)
"""An operation or an argument ends in a bracket, in a type, or in a `return` of nothing."""
_AFTER_LOCATION = re.compile(r"(?m)[,)]|[ \t\r]*+(?:$|//|\})")
_FILE = re.compile(
    r'(?![\s%@!:,=(){}]|loc\()((?:(?!tensor<|->| : | [{}%])[^"\n]){0,1024}?)'
    r"(:\d{1,9}:\d{1,9}(?: to \d{0,9}:\d{1,9})?)(?=[,)\]\s]|$)"
)
"""A file's name has no quotes and may have spaces, so it is whatever does not look like code."""
_NAME = re.compile(_STRING)
_ALIAS = re.compile(r"#loc\d*\b(?![.<])")
_IN_ANGLES = rf'{_STRING}|->|[^<>"\n]'
_FUSED = re.compile(rf"(?:<(?:{_IN_ANGLES}|<(?:{_IN_ANGLES}|<(?:{_IN_ANGLES})*+>)*+>)++>)?\[")
_AT = re.compile(r"\s+at ")
_DEFINITION = re.compile(r"[^\n]*(?:\n[ \t]*at [^\n]*)*")
_DEEPEST = 100

_OPENING = re.compile(rf"{_SKIPPED}|(?<![\w.@%#$-])(?<!= )(loc\()")
_PARENTHESIS = re.compile(rf"{_STRING}|[()]")

_Parsed = tuple[str, int] | None
"""A location as MLIR reads it, and where the pretty one ends."""


def pretty_locations(text: str) -> Iterator[tuple[int, int, str]]:
    """The start and the end of each, and what MLIR would have printed without that option."""
    if "func.func" not in text or not ("[unknown]" in text or _IS_PRETTY.search(f"\n{text}")):
        return
    at = 0
    while found := _BEFORE_LOCATION.search(text, at):
        at = found.end()
        if not found.lastgroup or (found["code"] and text.startswith("//", at)):
            continue
        parsed = _call_stack(text, at, 0)
        if parsed and not _AFTER_LOCATION.match(text, parsed[1]):
            parsed = None
        if found["alias"] and not parsed and (rest := _DEFINITION.match(text, at)):
            parsed = "unknown", rest.end()
        if parsed:
            yield at, parsed[1], f"loc({parsed[0]})"
            at = parsed[1]


def _call_stack(text: str, at: int, depth: int) -> _Parsed:
    frames = []
    while depth < _DEEPEST and (frame := _location(text, at, depth + 1)):
        frames.append(frame[0])
        if not (joint := _AT.match(text, frame[1])):
            callees = "".join(f"callsite({callee} at " for callee in frames[:-1])
            return callees + frames[-1] + ")" * (len(frames) - 1), frame[1]
        at = joint.end()
    return None


def _location(text: str, at: int, depth: int) -> _Parsed:
    if text.startswith("[unknown]", at):
        return "unknown", at + len("[unknown]")
    if found := _ALIAS.match(text, at):
        return found[0], found.end()
    if found := _NAME.match(text, at):
        if not text.startswith("(", found.end()):
            return found[0], found.end()
        child = _call_stack(text, found.end() + 1, depth)
        is_closed = child and text.startswith(")", child[1])
        return (f"{found[0]}({child[0]})", child[1] + 1) if child and is_closed else None
    if found := _FUSED.match(text, at):
        parts, at = [], found.end()
        while part := _call_stack(text, at, depth):
            parts.append(part[0])
            if text.startswith("]", part[1]):
                return f"fused[{', '.join(parts)}]", part[1] + 1
            if not text.startswith(", ", part[1]):
                break
            at = part[1] + 2
    elif found := _FILE.match(text, at):
        name = found[1].replace("\\", "\\\\")
        return f'"{name}"{found[2]}', found.end()
    return None


def with_readable_aliases(code: str) -> str:
    """With a definition for each alias where MLIR's parser needs one. Every line keeps its number.

    A function that was pasted alone refers to a table of locations that is not there. And only a
    location that is nothing but an alias may come before that table.
    """
    defined = {x[1]: x.start() for x in re.finditer(r"(?m)^[ \t]*(#loc\w*)\s*=", code)}
    table: list[str] = []
    parts, done = [], 0
    for start, end in _locations(code):
        location = code[start:end]
        is_early = any(defined.get(alias, 0) > start for alias in _ALIAS.findall(location))
        if is_early and location[4:-1] not in defined:
            table.append(f"\n#located{len(table)} = {location}")
            parts += [
                code[done:start],
                f"loc(#located{len(table) - 1})",
                "\n" * location.count("\n"),
            ]
            done = end
    code = "".join([*parts, code[done:], *table])
    if defined.keys() >= set(_ALIAS.findall(code)):
        return code
    return re.sub(
        rf"{_STRING}|({_ALIAS.pattern})",
        lambda found: found[0] if found[1] is None or found[1] in defined else "unknown",
        code,
    )


def without_locations(code: str) -> str:
    """The code with its locations blanked, so that MLIR's errors give positions in the text."""
    parts, done = [], 0
    for start, end in _locations(code):
        parts += [code[done:start], re.sub(r"[^\n]", " ", code[start:end])]
        done = end
    return "".join([*parts, code[done:]])


def _locations(code: str) -> Iterator[tuple[int, int]]:
    """The start and the end of the `loc(...)` of each operation and argument."""
    at = 0
    while opening := _OPENING.search(code, at):
        at, depth = opening.end(), 1 if opening[1] else 0
        while depth:
            if not (found := _PARENTHESIS.search(code, at)):
                return
            at, depth = found.end(), depth + (found[0] == "(") - (found[0] == ")")
        if opening[1]:
            yield opening.start(), at
