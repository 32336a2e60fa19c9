"""The checks in a program's text, rewritten so that they survive its conversion to HLO.

XLA does not know the `check` dialect, drops a custom call that declares no side effect, and drops
the attributes of one that does. So each check becomes a custom call whose target holds its line
and its bounds. Every line keeps its number.

The `_const` forms of the dialect and of IREE become a constant and a call. StableHLO's bounds are
the attributes `tolerance`, `max_ulp_difference` and `min_ulp_difference`; IREE's are `atol` and `rtol`.
"""

import re
from collections.abc import Callable

from xlatools.formats import iree
from xlatools.formats.iree import VALUE, Functions, on_its_lines, without_comments
from xlatools.shapes.parse import TENSOR

_DIVIDER = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)
_CALLED = r'(?:@"?|(?:call_target_name|custom_call_target)\s*=\s*")check\.'
_MENTION = re.compile(rf'{_CALLED}|(?<![\w.@%$-])check\.\w+(?:"?\s*[(<]|\s+%)')
_CUSTOM_CALL = re.compile(
    r"stablehlo\.custom_call\s+@(?P<target>check\.\w+)\s*(?P<operands>\([^()]*+\))"
    r"(?P<bounds>\s*\{[^{}]*+\})?"
)
_BOUND = r"(?:\s*,\s*\w+\s*=\s*[\w.+-]+)*+"
_DIALECT = re.compile(
    r"(?<![\w.@%$-])(?P<target>check\.expect_(?:eq|almost_eq|close))(?:_const)?\s+"
    r"(?P<got>%[\w#$.-]+)\s*,\s*(?:(?P<other>%[\w#$.-]+)|(?P<constant>dense<[^<>]*+>))"
    rf"(?P<before>{_BOUND}(?:\s*\{{[^{{}}]*+\}})?)\s*:\s*(?P<type>{TENSOR})(?:\s*,\s*{TENSOR})?"
    rf"(?P<after>{_BOUND}(?:[ \t]*\{{[^{{}}]*+\}})?)"
)
_IREE = re.compile(
    rf"{iree.CHECK}\s*(?P<got>{VALUE})"
    rf"(?:\s*,\s*(?:(?P<other>{VALUE})|(?P<constant>dense<[^<>]*+>)\s*:\s*(?P<typed>{TENSOR})))?"
    r"(?:\s*,\s*atol\s+(?P<atol>[\w.+-]+))?"
    r"(?:\s*,\s*rtol\s+(?P<rtol>[\w.+-]+))?"
    rf"\s*\)(?P<attributes>\s*\{{[^{{}}]*+\}})?\s*:\s*(?P<type>{TENSOR}|i\d+\b)"
)
_SETTING = re.compile(r"\b(tolerance|m(?:ax|in)_ulp_difference)\s*=\s*([\w.+-]+)")
_IREE_SETTING = re.compile(r"\b(tolerance|[ar]tol)\s*=\s*([\w.+-]+)")
_FUNCTION = re.compile(r"\bfunc\.func\s+(?:(\w+)\s+)?@([\w$.]+)\s*\(\s*(\))?")

_DIALECT_BOUNDS = {"tolerance": "1e-4", "max_ulp_difference": "1"}
"""The dialect's defaults, which are tighter than those of the custom calls."""


def parts(text: str) -> list[tuple[int, str]]:
    """The programs in a file, without comments, each with the number of its first line."""
    found, line = [], 1
    for part in _DIVIDER.split(re.sub("\r\n?", "\n", text)):
        found.append((line, without_comments(part)))
        line += part.count("\n")
    return found


def count_checks(text: str) -> int:
    return len(_MENTION.findall(text))


def entries(text: str) -> list[str | None]:
    """The functions to run: `main`, or else each public one that takes no arguments."""
    if any(name == "main" for _, name, _ in _FUNCTION.findall(text)):
        return [None]
    return [*_public(text)] or [None]


def _public(text: str) -> list[str]:
    return [name for scope, name, empty in _FUNCTION.findall(text) if empty and scope != "private"]


def iree_tests(text: str) -> dict[str, int]:
    """If the checks are IREE's, the line of each function that is a test, by its name."""
    if not re.search(iree.CHECK, text):
        return {}
    functions = Functions(text)
    checking = {name for name in functions.spans if count_checks(functions.text(name))}
    return {
        name: 1 + text.count("\n", 0, functions.spans[name][0])
        for name in _public(text)
        if checking & functions.reached_from([name])
    }


def iree_test(text: str, name: str) -> str:
    """One test as StableHLO, without the others, so that one that cannot be read fails alone.

    Checks that no test reaches stay, so that they count as lost.
    """
    functions = Functions(text)
    unreached = functions.spans.keys() - functions.reached_from(_public(text))
    lost = [other for other in unreached if count_checks(functions.text(other))]
    return iree.as_stablehlo(functions.keeping(functions.reached_from([name, *lost])))


def with_lasting_checks(text: str) -> str:
    text = _each(_CUSTOM_CALL, _from_custom_call, text)
    return _each(_IREE, _from_iree, _each(_DIALECT, _from_dialect, text))


def _each(pattern: re.Pattern[str], respell: Callable[[re.Match[str], int], str], text: str) -> str:
    pieces, end, line = [], 0, 1
    for found in pattern.finditer(text):
        line += text.count("\n", end, found.start())
        pieces += [text[end : found.start()], on_its_lines(found, respell(found, line))]
        line, end = line + found[0].count("\n"), found.end()
    return "".join([*pieces, text[end:]])


def _call(found: re.Match[str], operands: str, line: int, bounds: dict[str, str]) -> str:
    settings = {"line": line, "offset": found.start(), **bounds}
    kind = found["target"].removesuffix("_const")
    name = " ".join([kind, *(f"{key}={value}" for key, value in settings.items())])
    return f'stablehlo.custom_call @"{name}"{operands} {{has_side_effect = true}}'


def _from_custom_call(found: re.Match[str], line: int) -> str:
    bounds = dict(_SETTING.findall(found["bounds"] or ""))
    return _call(found, found["operands"], line, bounds)


def _from_dialect(found: re.Match[str], line: int) -> str:
    bounds = _DIALECT_BOUNDS | dict(_SETTING.findall(found["before"] + found["after"]))
    return _comparison(found, line, bounds, found["type"], found["type"])


def _from_iree(found: re.Match[str], line: int) -> str:
    bounds = {"dialect": "iree", "tolerance": "1e-4"}
    given = [*_IREE_SETTING.findall(found["attributes"] or ""), *found.groupdict().items()]
    names = {"tolerance": "tolerance", "atol": "tolerance", "rtol": "rtol"}
    bounds |= {names[key]: value for key, value in given if key in names and value}
    kind = found["type"] if found["type"].startswith("tensor") else f"tensor<{found['type']}>"
    if found["other"] or found["constant"]:
        return _comparison(found, line, bounds, kind, found["typed"] or kind)
    return _call(found, f"({found['got']})", line, bounds) + f" : ({kind}) -> ()"


def _comparison(
    found: re.Match[str], line: int, bounds: dict[str, str], got: str, expected: str
) -> str:
    """The call for a check of two tensors, which have these types."""
    other, definition = found["other"], ""
    if other is None:
        other = f"%expected.{line}.{found.start()}"
        definition = f"{other} = stablehlo.constant {found['constant']} : {expected} "
    call = _call(found, f"({found['got']}, {other})", line, bounds)
    return f"{definition}{call} : ({got}, {expected}) -> ()"
