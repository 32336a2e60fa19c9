"""Keeping hints to advice that can be followed. The library does not know which command calls it."""

import inspect
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from . import registry
from .fast_parse import Line
from .output import Report

_NOT_OURS = r"`[^`]*`|(?<!\w)'[^']*'|--xla_\w+|pip install( --[\w-]+)*"
"""Another command, quoted text, and the flags of XLA and pip."""
_OPTION = r"(?<![\w-])--[a-z][a-z-]*"
_JOINT = r"; |, or |, and | or (?=--)"


def with_apt_hints(report: Report, words: Sequence[str]) -> Report:
    """The report, with only those hints that suit the command that the words name."""

    def mended(part: Any) -> Any:
        if isinstance(part, list | tuple) and part and isinstance(part[0], dict):
            return [mended(item) for item in part]
        if isinstance(part, Iterator):
            return map(mended, part)
        if not isinstance(part, dict):
            return part
        if "rule" in part and "hint" in part:
            return part | {"hint": apt_hint(part["hint"], words)}
        return {key: mended(value) for key, value in part.items()}

    errors = [replace(fault, hint=apt_hint(fault.hint, words)) for fault in report.errors]
    return replace(report, data=lambda: mended(report.data()), errors=errors)


def apt_hint(hint: str | None, words: Sequence[str]) -> str | None:
    if hint is None or "--" not in hint or registry.children(path := registry.resolve(words)[0]):
        return hint
    return keeping_to(_options_of(path), hint)


@cache
def _options_of(path: registry.Path) -> set[str]:
    return {
        "--help",
        *Line(inspect.signature(registry.flat_function(path)).parameters, ()).declared,
    }


def keeping_to(options: Collection[str], hint: str) -> str | None:
    """The hint without the clauses that name any other option."""
    masked = re.sub(_NOT_OURS, lambda found: "x" * len(found[0]), hint)
    joints = [(0, 0), *(found.span() for found in re.finditer(_JOINT, masked))]
    ends = [*(start for start, _ in joints[1:]), len(hint)]
    kept, joint = "", ""
    for (before, start), end in zip(joints, ends, strict=True):
        if joint != "; ":  # a semicolon outlasts the clause that followed it
            joint = hint[before:start]
        if all(name in options for name in re.findall(_OPTION, masked[start:end])):
            kept, joint = (kept + joint if kept else "") + hint[start:end], ""
    return kept or None
