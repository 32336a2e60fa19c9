"""What a Python caller passes: arrays, pytrees of them, and keywords."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from numbers import Integral, Number, Real
from os import PathLike
from typing import Any

from xlatools.diagnostics import InputError
from xlatools.harness.arguments import Given, Slot, slots_of
from xlatools.ir import Module
from xlatools.ir.places import parameter_path
from xlatools.text import counted, listed
from xlatools.values.compare import arrays_in
from xlatools.values.deferred import Array
from xlatools.values.specs import read_value

_KEYWORDS: dict[str, tuple[Any, str]] = {
    "module": (Module, "a Module, such as xlatools.load gives"),
    "against": (str, "a device's name, or a function"),
    "device": (str, 'a name such as "cpu" or "reference"'),
    "target": (str, 'a name such as "cpu" or "tpu:v5e:2x2"'),
    "finite": (bool, "True or False"),
    "seed": (Integral, "an integer"),
    "xla": (Mapping, "a dict of compile options"),
    "skip": (list | tuple | set | frozenset | range, "a list of outputs' numbers"),
    "forbid": (str | list | tuple | set | frozenset, "an opcode, or a list of them"),
    "arguments": (Collection, "a list of arrays or pytrees"),
    **dict.fromkeys(("atol", "rtol", "timeout"), (Real, "a number")),
}
_MOST_CHOICES = 12
"""The most arguments among which to search for those that `jit` did not drop."""


def require_keywords(hint: str | None = None, /, **given: object) -> None:
    """Raises InputError for a value of the wrong type. None passes."""
    for name, value in given.items():
        kind, words = _KEYWORDS[name]
        if value is not None and not isinstance(value, kind):
            raise InputError("usage", f"{name} takes {words}, not {type(value).__name__}", hint)


def _is_value(x: Any) -> bool:
    """True for what stands for one array as it is: an array, a VALUE, or lists of numbers."""
    if isinstance(x, list | tuple):
        return not hasattr(x, "_fields") and all(_is_value(y) and not _is_array(y) for y in x)
    is_json = isinstance(x, dict) and (
        isinstance(x.get("shape"), str) or ("outputs" in x and "ok" in x)
    )
    return is_json or _is_array(x) or isinstance(x, Number | str | PathLike)


def _is_array(x: Any) -> bool:
    return (
        hasattr(x, "__array__")
        and not isinstance(x, Number)
        and not str(getattr(x, "dtype", "")).startswith("key")
    )


def _is_flat(x: Any) -> bool:
    """True for an array, or for plain lists and tuples of them, whose parts have no names."""
    return (
        all(map(_is_flat, x)) if type(x) in (list, tuple) else _is_array(x) or isinstance(x, Number)
    )


def _leaves(tree: Any, whole_lists: bool = False) -> list[tuple[str, Any]]:
    from xlatools.capture.functions import leaves_of

    def is_whole(x: Any) -> bool:
        return bool(isinstance(x, list | tuple) and x and _is_value(x))

    return leaves_of(tree, is_whole if whole_lists else None)


def given_values(module: Module, values: Sequence[object], hint: str | None) -> list[Given]:
    """Arrays, numbers, lists or pytrees. With a `hint`, missing ones are an error."""
    slots, values = slots_of(module), list(values)
    paths = [parameter_path(x) or "" for x in module.entry.parameters]
    has_trees = (
        len(paths) == len(slots) and all(paths) and any(map(re.compile(r"[.\[]").search, paths))
    )
    is_each = len(values) == len(slots)
    are_arrays = all(_is_value(x) and (is_each or not isinstance(x, list | tuple)) for x in values)
    if has_trees and not are_arrays:
        found = _by_path(slots, paths, values, hint is not None)
        return [Given(slot.name, read_value(x)) for slot, x in zip(slots, found, strict=False)]
    if not are_arrays and not (is_each and all(_is_value(x) or _is_flat(x) for x in values)):
        values = [x for _, x in _leaves(values, whole_lists=True) if _is_value(x)]
    if hint and len(values) < len(slots):
        message = f"the module takes {counted(len(slots), 'array')}, but got {len(values)}"
        raise InputError("argument.count", message, hint)
    return [Given(None, read_value(value)) for value in values]


def _root(path: str) -> str:
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def _by_path(slots: list[Slot], paths: list[str], values: list[Any], needs_all: bool) -> list[Any]:
    """The leaf for each parameter. `jit` drops what a function does not use, so some may be left."""
    wanted: dict[str, list[str]] = {}
    for path in paths:
        wanted.setdefault(_root(path), []).append(path.removeprefix(_root(path)))
    roots = list(wanted.values())[: None if needs_all else len(values)]
    # A list of numbers may be one array, or a pytree of scalars, so both readings are offered.
    trees = [dict(_leaves(x) + _leaves(x, whole_lists=True)) for x in values]
    choices = [*combinations(trees, len(roots))] if len(trees) <= _MOST_CHOICES else [tuple(trees)]
    fixed = len(roots) - 1
    choices.append((*trees[:fixed], dict(_leaves(values[fixed:]))))  # if the last is *args
    found = [
        [tree[key] for tree, keys in zip(choice, roots, strict=True) for key in keys]
        for choice in choices
        if len(choice) == len(roots)
        and all(tree.keys() >= set(keys) for tree, keys in zip(choice, roots, strict=True))
    ]
    if not found and not any(re.search(r"(\.\w+|'\])$", path) for path in paths):
        # A wrapper such as `filter_jit` has put the arrays in lists of its own.
        arrays = [x for _, x in _leaves(values) if _is_array(x)]
        found = [arrays] if len(arrays) == len(slots) else []
    fitting = [
        each
        for each in found
        if all(
            getattr(x, "shape", y.shape.dims) == y.shape.dims
            for x, y in zip(each, slots, strict=False)
        )
    ]
    if len(found := fitting or found[:1]) == 1:
        return found[0]
    problem = "which arguments these are is ambiguous" if found else "the pytrees do not hold these"
    hint = "pass the trees that it was lowered with, or its arrays one by one"
    hint = "leave out the arguments that the function does not use" if found else hint
    raise InputError("argument.name", f"the module takes {listed(paths, 4)}, but {problem}", hint)


def require_same_paths(ours: Sequence[str], theirs: Sequence[str]) -> None:
    """Two pytrees are compared leaf by leaf, so those that name their leaves must name them alike."""
    if all(any(re.search(r"[^\d\[\]]", path) for path in paths) for paths in (ours, theirs)):
        if alone := sorted(set(ours) ^ set(theirs)):
            raise InputError("compare.trees", f"only one of the results has {listed(alone, 4)}")
        if list(ours) != list(theirs):
            raise InputError("compare.trees", "the two results have their leaves in other orders")


def compared_arrays(got: Any, expected: Any) -> tuple[list[Array], list[Array], list[str]]:
    """The arrays in two results, and their paths if either is a pytree with names."""
    if _is_flat(got) and _is_flat(expected):
        return arrays_in(got), arrays_in(expected), []
    sides = [[x for x in _leaves(tree) if not callable(x[1])] for tree in (got, expected)]
    for name, side in zip(("got", "expected"), sides, strict=True):
        for path, x in side or [("", None)]:
            if not _is_flat(x):
                message = f"{name}{path} is not an array, but {type(x).__name__}"
                raise InputError("usage", message, "give arrays, or pytrees of them")
    ours, theirs = ([path for path, _ in side] for side in sides)
    require_same_paths(ours, theirs)
    a, b = (arrays_in([x for _, x in side]) for side in sides)
    return a, b, theirs if _is_flat(got) else ours
