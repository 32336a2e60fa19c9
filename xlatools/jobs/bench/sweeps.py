"""The alternatives that `--sweep` and `--variant` stand for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import product
from math import prod
from typing import TypeVar

from xlatools.diagnostics import InputError
from xlatools.jobs.bench.schedule import MOST_CASES

T = TypeVar("T")

_NUMBER = r"-?[0-9]{1,18}(?:\.[0-9]{1,9})?"
_RANGE = re.compile(rf"({_NUMBER})\s*\.\.\s*({_NUMBER})(?:\s*([*+])\s*({_NUMBER}))?")
_NEARLY_A_RANGE = re.compile(r"-?[0-9]+\.\.[-+*/:=x0-9 ]*")


class Point:
    """One value for each swept name."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.used: set[str] = set()

    def fill(self, text: str) -> str:
        """The text with a value in place of each `{name}`. Other braces stay."""

        def value(found: re.Match[str]) -> str:
            self.used.add(found[1])
            return self.values[found[1]]

        return re.sub(rf"\{{({'|'.join(self.values)})\}}", value, text) if self.values else text

    def filled(self, options: T) -> T:
        """A copy of a dataclass, with each of its texts filled."""
        texts = {key: self.fill(x) for key, x in vars(options).items() if isinstance(x, str)}
        return replace(options, **texts)  # type: ignore[type-var]

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())


def points(sweeps: Sequence[str], cases_at_each: int = 1) -> list[Point]:
    """Every combination of `NAME=A,B` sweeps; with none, one point that fills nothing."""
    axes: dict[str, list[str]] = {}
    for sweep in sweeps:
        name, _, text = (part.strip() for part in sweep.partition("="))
        items = [item.strip() for item in _items(text)]
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or not all(items):
            hint = "write n=128,256,512 or n=128..512*2, and \\, for a comma within a value"
            raise InputError("usage", f"cannot read the sweep {sweep!r}", hint)
        values = (value for item in items for value in _expanded(item))
        axes[name] = list(dict.fromkeys([*axes.get(name, ()), *values]))
    require_few(cases_at_each * prod(map(len, axes.values())))
    return [Point(dict(zip(axes, values, strict=True))) for values in product(*axes.values())]


def _items(text: str) -> list[str]:
    """Split at commas, but not within brackets, after a backslash, or before an einsum's arrow."""
    if "->" in text.rpartition(",")[2] and re.fullmatch(r"[\w\s.,()>-]*", text):
        return re.findall(r"(.*?->[^,]*),?", text, re.DOTALL)
    is_balanced = all(text.count(pair[0]) == text.count(pair[1]) for pair in ("()", "[]", "{}"))
    items, depth = [""], 0
    for token in re.findall(r"\\[\\,]|.", text, re.DOTALL):
        depth += is_balanced * ((token in "([{") - (token in ")]}"))
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token[-1]
    return items


def _expanded(item: str) -> list[str]:
    """The values of a range, `1..8`, `0..100+10` or `128..4096*2`. Other text is one value."""
    hint = "write 1..8, 0..100+10 or 128..4096*2"
    if not (found := _RANGE.fullmatch(item)):
        if _NEARLY_A_RANGE.fullmatch(item):
            raise InputError("usage", f"cannot read the range {item}", hint)
        return [item]
    number, last, step = map(Decimal, (found[1], found[2], found[4] or 1))
    multiplies = found[3] == "*"
    if number > last:
        raise InputError("usage", f"the range {item} is empty", "put the smaller number first")
    if (number <= 0 or step <= 1) if multiplies else step <= 0:
        hint = "start above 0, and multiply by more than 1" if multiplies else "add more than 0"
        raise InputError("usage", f"the range {item} never ends", hint)
    width = len(found[1]) if re.fullmatch("0[0-9]+", found[1]) else 0  # as in step{n}.hlo
    values: list[str] = []
    while number <= last:
        if len(values) == MOST_CASES:
            message = f"the range {item} has more than the limit of {MOST_CASES:,} cases"
            raise InputError("limit.cases", message, "take larger steps, as in +100 or *2")
        values.append(f"{number.normalize():f}".zfill(width))
        number = number * step if multiplies else number + step
    return values


def require_few(cases: int) -> None:
    if cases > MOST_CASES:
        message = f"that makes {cases:,} cases, and the limit is {MOST_CASES:,}"
        raise InputError("limit.cases", message, "sweep fewer values")


def require_used(swept: Sequence[Point]) -> None:
    """A sweep that fills nothing would time the same thing under several names."""
    for name in swept[0].values:
        if not any(name in point.used for point in swept):
            message = f"--sweep sets {name}, but nothing holds {{{name}}}"
            raise InputError("usage", message, f"write it where the value goes: 'f32[{{{name}}}]'")
