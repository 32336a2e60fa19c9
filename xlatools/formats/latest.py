"""Sharing the work on a module among its recorded calls, which are read one after another."""

from collections.abc import Callable
from typing import Any, TypeVar

from xlatools.ir import Module

T = TypeVar("T")


class Latest:
    """Keeps each function's latest result."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[tuple[object, ...], Any]] = {}

    def __call__(self, function: Callable[..., T], *key: object, **rest: object) -> T:
        """`function(*key, **rest)`, unless its last call had an equal key."""
        kept = self._kept.get(function)
        if kept is None or not all(map(_is_same, kept[0], key)):
            del kept
            self._kept.pop(function, None)
            kept = self._kept[function] = key, function(*key, **rest)
        result: T = kept[1]
        return result


def _is_same(a: object, b: object) -> bool:
    """Equal modules may still differ in their options, platform and original."""
    return a is b or (not isinstance(a, Module) and a == b)
