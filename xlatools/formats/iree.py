"""The operations that IREE's tests write around StableHLO, respelled as StableHLO.

Every line keeps its number. A scalar becomes a tensor with no dimensions, and what is not known
here stays, for the parser to refuse.
"""

import re
from collections.abc import Collection
from itertools import pairwise

from xlatools.ir.strings import STRING
from xlatools.shapes.parse import TENSOR

VALUE = r"%[\w#$.-]+"
WORD_START = r"(?<![\w.@%$\"-])"
CHECK = rf"{WORD_START}(?P<target>check\.expect_\w+)\s*\("
"""The start of one of IREE's checks. StableHLO's own have no brackets."""

_SIGN = re.compile(
    rf"{WORD_START}(?:util\.(?:unfoldable_constant|optimization_barrier)"
    r"|flow\.tensor\.(?:dynamic_)?constant)\b"
)
_CONSTANT = rf"{WORD_START}(?:util\.unfoldable_|flow\.tensor\.(?:dynamic_)?|arith\.)constant\s+"
_RESPELLED = {
    rf"(?P<name>{VALUE})\s*=\s*{_CONSTANT}(?P<value>dense<[^<>]*+>)\s*:\s*(?P<type>{TENSOR})"
    rf"\s*->\s*(?P<dynamic>{TENSOR})": (
        "%static.{at} = stablehlo.constant {value} : {type} "
        "{name} = stablehlo.convert %static.{at} : ({type}) -> {dynamic}"
    ),
    rf"{_CONSTANT}(?=dense)": "stablehlo.constant ",
    rf"{_CONSTANT}(?P<value>true|false)\b": "stablehlo.constant dense<{value}> : tensor<i1>",
    rf"{_CONSTANT}(?P<value>-?\d[\w.+-]*)\s*:\s*(?P<type>(?:i|b?f)\d+)\b": (
        "stablehlo.constant dense<{value}> : tensor<{type}>"
    ),
    rf"{WORD_START}util\.optimization_barrier\b": "stablehlo.optimization_barrier",
    rf"{WORD_START}tensor\.cast\s+(?P<x>{VALUE})\s*:\s*(?P<old>{TENSOR})\s*to\s+(?P<new>{TENSOR})": (
        "stablehlo.convert {x} : ({old}) -> {new}"
    ),
    rf"{WORD_START}arith\.bitcast\s+(?P<x>{VALUE})\s*:\s*(?P<old>{TENSOR})\s*to\s+(?P<new>{TENSOR})": (
        "stablehlo.bitcast_convert {x} : ({old}) -> {new}"
    ),
    rf"{WORD_START}tensor\.extract\s+(?P<x>{VALUE})\s*\[\s*\]\s*:\s*(?P<type>{TENSOR})": (
        "stablehlo.reshape {x} : ({type}) -> {type}"
    ),
}

_COMMENT = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|//.*')
_FUNCTION = re.compile(r"\bfunc\.func\s+(?:\w+\s+)?@([\w$.]+)")
_BRACE = re.compile(rf"{STRING}|[{{}}]")
_MODULE = re.compile(r"(?m)^[ \t]*(module(?: @\S+)?)\s*(attributes\s*\{)?")
_REFINED = "jax.uses_shape_polymorphism = true"
"""Has the reader work out the dynamic sizes, and check each `shape_assertion`."""


def without_comments(code: str) -> str:
    return _COMMENT.sub(r"\1", code)


def without_iree(code: str) -> str:
    """If the code has IREE's constants or barriers, its function `main` as StableHLO."""
    if not ("util." in code or "flow." in code) or not _SIGN.search(bare := without_comments(code)):
        return code
    functions = Functions(bare)
    return as_stablehlo(functions.keeping(functions.reached_from(["main"])))


def as_stablehlo(code: str) -> str:
    """For code without comments."""
    for pattern, template in _RESPELLED.items():
        code = _respelled(code, pattern, template)
    if not re.search(r"tensor<[^<>]*\?|@shape_assertion\b", code):
        return code
    if module := _MODULE.search(code):
        header = (
            f"{module[0]}{_REFINED}, " if module[2] else f"{module[1]} attributes {{{_REFINED}}} "
        )
        return code[: module.start()] + header + code[module.end() :]
    spans = list(Functions(code).spans.values())
    start, end = (spans[0][0], spans[-1][1]) if spans else (0, len(code))
    return f"{code[:start]}module attributes {{{_REFINED}}} {{ {code[start:end]} }}{code[end:]}"


def _respelled(code: str, pattern: str, template: str) -> str:
    def respell(found: re.Match[str]) -> str:
        return on_its_lines(found, template.format(at=found.start(), **found.groupdict()))

    return re.sub(pattern, respell, code)


def on_its_lines(found: re.Match[str], text: str) -> str:
    """The text that replaces a match, with as many line breaks."""
    return text + "\n" * (found[0].count("\n") - text.count("\n"))


class Functions:
    """The functions of code without comments. One test must not fail for what another holds."""

    def __init__(self, code: str) -> None:
        self._code = code
        self.spans: dict[str, tuple[int, int]] = {}
        found = list(_FUNCTION.finditer(code))
        limits = pairwise([*(x.start() for x in found), len(code)])
        for function, (start, limit) in zip(found, limits, strict=True):
            self.spans[function[1]] = start, self._end(start, limit)

    def _end(self, start: int, limit: int) -> int:
        """After the function's last brace and its location, and before the module's end or resources."""
        depth, end = 0, start
        for brace in _BRACE.finditer(self._code, start, limit):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth < 0 or self._code.startswith("{-#", brace.start()):
                break
            if depth == 0 and brace[0] == "}":
                end = brace.end()
        location = re.compile(r"[ \t]*loc\(.*\)").match(self._code, end, limit)
        return location.end() if location else end

    def text(self, name: str) -> str:
        return self._code[slice(*self.spans[name])]

    def reached_from(self, names: Collection[str]) -> set[str]:
        """The named functions, and all that they refer to."""
        reached, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) in self.spans and name not in reached:
                reached.add(name)
                waiting += re.findall(r'@"?([\w$.]+)', self.text(name))
        return reached

    def keeping(self, names: Collection[str]) -> str:
        """The code, with blank lines in place of the other functions."""
        pieces, done = [], 0
        for name, (start, end) in sorted(self.spans.items(), key=lambda item: item[1]):
            if name not in names:
                pieces += [self._code[done:start], "\n" * self._code.count("\n", start, end)]
                done = end
        return "".join([*pieces, self._code[done:]])
