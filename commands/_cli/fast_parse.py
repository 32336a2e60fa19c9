"""Reading a faultless command line straight from the declared parameters.

Building a typer command loads pydantic, which doubles the start-up time. So typer is left to judge
any line that this file does not accept.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple, get_args, get_origin

from typer.models import OptionInfo

from xlatools.diagnostics import Diagnostic, InputError

_MICROSECONDS = {
    "us": 1,
    "ms": 10**3,
    "s": 10**6,
    "m": 60 * 10**6,
    "min": 60 * 10**6,
    "h": 3600 * 10**6,
}
_LIKE_AN_OPTION = r"-(?!(?i:inf|infinity|nan)j?$)[A-Za-z][\w./=-]*"


class _Declared(NamedTuple):
    name: str
    kind: Any
    """str, int, float, bool or list."""
    info: Any
    flag: bool = True
    """What a flag sets."""


class Line:
    """A command's words, as options and plain values.

    A word with one dash is a value, unless it is a declared option: `-k`, `-k1` or `-o=x`.
    """

    def __init__(self, parameters: Mapping[str, Parameter], words: Sequence[str]) -> None:
        self._parameters = parameters
        self.arguments: list[_Declared] = []
        self.declared: dict[str, _Declared] = {}
        for name, parameter in parameters.items():
            self._declare(name, *get_args(parameter.annotation))
        self.options: list[tuple[str, str | None]] = []
        self.values: list[str] = []
        self.places: list[int] = []
        """How many options come before each value."""
        self._dashed: list[str] = []
        rest = iter(words)
        for word in rest:
            name, equals, attached = word.partition("=")
            if name.startswith("--") and name.replace("_", "-") in self.declared:
                name = name.replace("_", "-")  # HLO's own spelling, as in --offset_dims
                word = name + equals + attached
            if word == "--":
                self.values += rest
            elif word in self.declared and self.declared[word].kind is not bool:
                if (value := next(rest, None)) is None:
                    raise InputError("usage", f"{word} needs a value")
                self._add(word, value)
            elif word.startswith("--") or word == "-h" or word in self.declared:
                self._add(name, attached if equals else None)
            elif not word.startswith("-"):
                self.values.append(word)
            elif (value := self._attached(word)) is not None:
                self._add(word[:2], value)
            else:
                self.values.append(word)
                self._dashed.append(word)
            self.places += [len(self.options)] * (len(self.values) - len(self.places))

    def _attached(self, word: str) -> str | None:
        """The value in `-k1` or `-o=x`. Nothing else counts, since `-out` may be an expression."""
        option, rest = self.declared.get(word[:2]), word[2:]
        if option is None or option.kind is bool:
            return None
        if rest.startswith("=") and not rest.startswith("=="):
            return rest[1:]
        takes_number = option.kind is int or option.info.metavar == "K"
        return rest if takes_number and rest.removeprefix("-").isdigit() else None

    def _add(self, spelling: str, text: str | None) -> None:
        """SECONDS may have a unit. An option that takes `X,...` adds to its earlier plain list."""
        option = self.declared.get(spelling)
        if option and text and option.kind is str and (option.info.metavar or "").endswith(",..."):
            for at, (earlier, items) in enumerate(self.options):
                is_same = self.declared.get(earlier) == option
                if is_same and items and not re.search(r"[(\[{]", items + text):
                    self.options[at] = earlier, f"{items},{text}"
                    return
        if option and text and option.info.metavar == "SECONDS":
            found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]+)", text)
            if found and found[2] in _MICROSECONDS:
                text = str(float(found[1]) * _MICROSECONDS[found[2]] / 10**6)
        self.options.append((spelling, text))

    def _declare(self, name: str, hint: Any, info: Any) -> None:
        kind = hint if get_origin(hint) in (None, list) else get_args(hint)[0]
        declared = _Declared(name, get_origin(kind) or kind, info)
        if not isinstance(info, OptionInfo):
            self.arguments.append(declared)
            return
        first = info.default if isinstance(info.default, str) else f"--{name.replace('_', '-')}"
        for spelling in (first, *(info.param_decls or ())):
            on, _, off = spelling.partition("/")
            self.declared[on] = declared
            if off:
                self.declared[off] = declared._replace(flag=False)

    @property
    def asks_for_help(self) -> bool:
        return any(name in ("-h", "--help") for name, _ in self.options)

    def option_lookalikes(self) -> list[str]:
        """The values, such as `-x`, that can only be meant as options."""
        words = [
            x for x in self._dashed if re.fullmatch(_LIKE_AN_OPTION, x) and not os.path.exists(x)
        ]
        metavars = " ".join(argument.info.metavar or "" for argument in self.arguments)
        if "COMMAND" in metavars or "SCRIPT" in metavars:  # they may be that program's options
            return []
        if "EXPR" in metavars and all("=" in x for x in self.values[1:2]):
            return [x for x in words if x != self.values[0]]
        return words

    def extra_values(self) -> list[str]:
        takes_any = any(argument.kind is list for argument in self.arguments)
        return [] if takes_any else self.values[len(self.arguments) :]

    def contradictions(self) -> Iterator[Diagnostic]:
        """A warning for each option that a later one overrules."""
        last: dict[str, tuple[object, str]] = {}
        for spelling, text in self.options:
            option = self.declared.get(spelling)
            if option is None or option.kind is list:
                continue
            meaning, written = (option.flag, text), f"{spelling} {text or ''}".rstrip()
            earlier, overruled = last.get(option.name, (meaning, written))
            if earlier != meaning:
                message = f"{written} overrules {overruled}"
                yield Diagnostic("usage.overruled", message, "give only one", severity="warning")
            last[option.name] = meaning, written

    def for_typer(self) -> list[str]:
        words = []
        for name, value in self.options:
            words += (
                [name]
                if value is None
                else [f"{name}={value}"]
                if name[1] == "-"
                else [name, value]
            )
        return [*words, "--", *self.values]

    def keywords(self) -> dict[str, Any] | None:
        """The value of every parameter; or None, if typer should look at the line."""
        if self.option_lookalikes():
            return None
        found: dict[str, Any] = {}
        for spelling, text in self.options:
            option = self.declared.get(spelling)
            if option is None or (text is None) != (option.kind is bool):
                return None
            if option.kind is list:
                found.setdefault(option.name, []).append(text)
            elif option.kind is bool:
                found[option.name] = option.flag
            elif option.kind in (str, int, float) and option.info.min is option.info.max is None:
                try:
                    found[option.name] = option.kind(text)
                except ValueError:
                    return None
            else:
                return None
        values = list(self.values)
        for argument in self.arguments:
            if values and argument.kind is list:
                found[argument.name], values = values, []
            elif values and argument.kind is str:
                found[argument.name] = values.pop(0)
        keywords = {name: found.get(name, p.default) for name, p in self._parameters.items()}
        return None if values or Parameter.empty in keywords.values() else keywords
