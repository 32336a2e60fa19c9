"""A jitted call as the script wrote it, before equinox or flax's nnx repacked it."""

from __future__ import annotations

import inspect
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax


class Passed(NamedTuple):
    name: str
    value: Any
    how: str
    """"by position" or "by keyword"."""
    is_static: bool = False


def passed(
    signature: inspect.Signature | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    static: Collection[int | str] = (),
) -> Iterator[Passed]:
    """The arguments under their parameters' names, in the order in which jax flattens them."""
    names, rest = [], "args"
    for x in signature.parameters.values() if signature else ():
        names += [x.name] if x.kind <= x.POSITIONAL_OR_KEYWORD else []
        rest = x.name if x.kind == x.VAR_POSITIONAL else rest
    for i, value in enumerate(args):
        name = names[i] if i < len(names) else f"{rest}[{i - len(names)}]"
        yield Passed(name, value, "by position", i in static or i - len(args) in static)
    for name in sorted(kwargs):
        yield Passed(name, kwargs[name], "by keyword", name in static)


def unwrapped(function: Any, arguments: list[Passed]) -> tuple[Any, list[Passed]]:
    """The script's own function and arguments; or those given, if they cannot be unpacked."""
    with suppress(Exception):
        if function.__module__ == "equinox._jit":
            return _of_equinox(*(x.value for x in arguments))
        if type(function).__module__.startswith("flax.nnx"):
            return function, [x._replace(value=_of_nnx(x.value)) for x in arguments]
    return function, arguments


def _of_equinox(donated: Any, kept: Any, static: Any) -> tuple[Any, list[Passed]]:
    """`filter_jit` passes its function, its first argument and the rest, each split in two."""
    arrays = donated | kept
    function, first, (rest, kwargs) = (
        tree.unflatten(x if y is None else y for x, y in zip(arrays[part], others, strict=True))
        for part, (others, tree) in zip(("fun", "first", "rest"), static, strict=True)
    )
    own = Passed("self", getattr(function, "__self__", function), "by position")
    arguments = list(passed(inspect.signature(function), (first, *rest)[:-1], kwargs))
    return function, arguments if inspect.isfunction(function) else [own, *arguments]


def _of_nnx(value: Any) -> Any:
    """`nnx.jit` passes each module as its graph and a flat list of its arrays."""
    nnx = sys.modules["flax.nnx"]

    def is_split(x: Any) -> bool:
        return isinstance(x, nnx.NodeStates)

    def merged(x: Any) -> Any:
        return nnx.merge(x.graphdef, *x.states) if is_split(x) else x

    return jax.tree.map(merged, value, is_leaf=is_split)


def definition(function: Any) -> tuple[str, str]:
    """What all function objects of one piece of source share, in any process; and its line."""
    layers, line = list[str](), ""
    while function is not None and len(layers) < 32:
        layers.append(type(getattr(function, "__self__", function)).__qualname__)
        method = inspect.getattr_static(type(function), "__call__", None)
        if code := getattr(function, "__code__", None) or getattr(method, "__code__", None):
            line = f"{code.co_filename}:{code.co_firstlineno}"
            layers.append(f"{line} {zlib.crc32(code.co_linetable)}")  # lambdas may share a line
        is_partial = isinstance(function, partial)
        function = function.func if is_partial else getattr(function, "__wrapped__", None)
    return " ".join(layers), line
