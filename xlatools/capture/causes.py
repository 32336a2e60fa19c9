"""Why jax compiled a function again: what its caches are keyed on, and what differs in that.

Facts are plain data, so none keeps an object of the script alive.
"""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

import jax
import numpy as np

from .archive import UNCOMMITTED, Reason
from .wrappers import Passed

_PLAIN = (bool, int, float, complex, str, bytes, type(None), Enum)
_DEEPEST, _LONGEST_TEXT = 64, 200
_REMEMBERED = 64
"""How many compiles of a function the next one is compared with."""
_VAGUE = ("data", "traced", "derived")
"""Kinds that change whenever a more exact fact does, so they count only if no other differs."""


class Fact(NamedTuple):
    key: object
    """Differs only if jax tells the two values apart."""
    text: str


Facts = dict[tuple[str, str], Fact]
"""By kind and name."""


class Origin(NamedTuple):
    """What a module was traced or lowered from."""

    function: str
    """Equal for the compiles of one piece of source."""
    line: str
    facts: Facts
    names: Sequence[str | None] = ()
    """The names of the arrays that the function takes."""
    transforms: Sequence[str] = ()
    """The transformations of the script's function, such as "vmap", the outermost first."""
    is_repacked: bool = False
    """True if a wrapper handed jax other pytrees than the script's, so that jax's names are not its."""


def fact_of(value: Any) -> Fact:
    """The fact for a value that jax compares with `==`."""
    key = _key(value, _DEEPEST)
    with suppress(Exception):
        if name := getattr(value, "__name__", None):
            return Fact(key, str(name))
        if isinstance(value, (*_PLAIN, jax.Device)) or _equality(value) is not object.__eq__:
            text = re.sub(r"\x1b\[[\d;]*m| at 0x\w+", "", repr(value))
            return Fact(key, " ".join(text.split())[:_LONGEST_TEXT])
    return Fact(key, f"<{type(value).__name__} object>")


def _equality(value: Any) -> Any:
    return type(value).__eq__


def _key(value: Any, depth: int) -> object:
    if isinstance(value, _PLAIN) and value == value:  # -1 and -2 have one hash
        return type(value).__name__, repr(value)
    if depth and (parts := _parts(value)) is not None:
        return type(value).__name__, {name: _key(x, depth - 1) for name, x in parts.items()}
    with suppress(Exception):
        return type(value).__name__, hash(value)
    return type(value).__name__


def _parts(value: Any) -> dict[str, Any] | None:
    """A value's parts by path, if it equals another whenever its parts do; else None."""
    equals = _equality(value)
    if equals in (tuple.__eq__, list.__eq__):
        fields = [f".{name}" for name in getattr(value, "_fields", ())]
        return {fields[i] if fields else f"[{i}]": x for i, x in enumerate(value)}
    if equals in (dict.__eq__, Mapping.__eq__):
        return {f"[{name!r}]": x for name, x in value.items()}
    is_generated = hasattr(equals, "__code__") and equals.__code__.co_filename == "<string>"
    if is_generated and dataclasses.is_dataclass(value):
        compared = (x.name for x in dataclasses.fields(value) if x.compare)
        return {f".{name}": getattr(value, name, None) for name in compared}
    return None


class Arguments:
    """The facts about a call's arguments, apart from those about its arrays."""

    def __init__(self, arguments: Sequence[Passed], arrays: Sequence[Any]) -> None:
        self.facts: Facts = {}
        self._names: dict[int, deque[str]] = {id(x): deque() for x in arrays}
        self._open: set[int] = set()
        for name, value, how, is_static in arguments:
            self.facts["passing", name] = Fact(how, how)
            (self._static if is_static else self._tree)(name, value)
        self.names = [found.popleft() if (found := self._names[id(x)]) else None for x in arrays]

    def _static(self, name: str, value: Any, depth: int = _DEEPEST) -> None:
        parts = _parts(value) if depth else None
        is_short = isinstance(value, tuple) and all(isinstance(x, _PLAIN) for x in value)
        if parts is None or (is_short and len(value) <= 8):
            self.facts["static", name] = fact_of(value)
            return
        self.facts["static", name] = Fact((type(value).__name__, set(parts)), fact_of(value).text)
        for path, part in parts.items():
            self._static(name + path, part, depth - 1)

    def _tree(self, name: str, value: Any) -> None:
        if id(value) in self._open:  # nnx allows cycles
            return
        split = jax.tree_util.default_registry.flatten_one_level_with_keys(value)
        if split is None and id(value) in self._names:
            self._names[id(value)].append(name)
            self.facts["structure", name] = Fact(("an array", ()), "an array")
        elif split is None or value is None:  # equinox takes any other leaf as static
            self._static(name, value)
            what = "None" if value is None else "a static value"
            self.facts["structure", name] = Fact((what, ()), what)
        else:
            children = {str(key): child for key, child in split[0]}
            if type(value) is split[1]:  # a named tuple, whose keys jax 0.10 gets wrong
                children = _parts(value) or children
            what = type(value).__name__
            self.facts["structure", name] = Fact((what, tuple(children)), what)
            if not isinstance(value, dict | list | tuple):
                self._node(name, value, split[1], children)
            self._open.add(id(value))
            for path, child in children.items():
                self._tree(name + path, child)
            self._open.remove(id(value))

    def _node(self, name: str, node: Any, data: Any, children: Mapping[str, Any]) -> None:
        """A custom node's static data, under the names of the attributes that it came from."""
        held = set(map(id, _nested(data)))
        fields = {
            f".{field}": x
            for field, x in getattr(node, "__dict__", {}).items()
            if id(x) in held and f".{field}" not in children and not field.startswith("_")
        }
        for path, value in fields.items():
            self._static(name + path, value)
        is_named = fields or data is node
        if data is node:
            self._static(name, node)
        self.facts["data" if is_named else "node", name] = fact_of(data)


def _nested(value: Any) -> Iterator[Any]:
    yield value
    for part in value if type(value) is tuple else ():
        yield from _nested(part)


def type_of(aval: Any) -> Fact:
    dims = ",".join(map(str, getattr(aval, "shape", ())))
    text = f"{'weak ' * getattr(aval, 'weak_type', False)}{getattr(aval, 'dtype', 'token')}[{dims}]"
    return Fact(text, text)


def sharding_text(sharding: Any) -> str:
    if sharding is None:
        return UNCOMMITTED
    memory = f" in {sharding.memory_kind}" if "pinned" in (sharding.memory_kind or "") else ""
    if isinstance(sharding, jax.NamedSharding):
        spec = repr(sharding.spec).replace("PartitionSpec", "P").replace(",)", ")")
        return f"{spec} on {mesh_text(sharding.mesh)}{memory}"
    if sharding.num_devices == 1:
        [device] = sharding.device_set
        return f"{device.platform}:{device.id}{memory}"
    return str(sharding)


def mesh_text(mesh: Any) -> str:
    if mesh.empty:
        return "none"
    axes = zip(mesh.shape.items(), mesh.axis_types, strict=True)
    words = [f"{name}={size} {kind.name}".removesuffix(" Auto") for (name, size), kind in axes]
    ids = np.ravel(mesh.device_ids).tolist() if isinstance(mesh, jax.sharding.Mesh) else []
    devices = "" if ids == list(range(len(ids))) else f" of devices {ids}"
    return f"mesh({', '.join(words)}){devices}"


class History:
    """The compiles of one process."""

    def __init__(self) -> None:
        self._compiles: dict[str, deque[tuple[int, Facts]]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED)
        )

    def add(self, number: int, origin: Origin) -> dict[str, Any]:
        """The compile's record: the earlier one that is most like it, and how the two differ."""
        earlier = self._compiles[origin.function]
        found = [(n, _reasons(facts, origin.facts)) for n, facts in reversed(list(earlier))]
        earlier.append((number, origin.facts))
        like, reasons = min(found, key=lambda x: _distance(x[1]), default=(None, []))
        exact = [x for x in reasons if x.kind not in _VAGUE]
        return {"like": like, "reasons": [x._asdict() for x in exact or reasons]}


def name_of(origin: Origin) -> dict[str, Any]:
    digest = zlib.crc32(origin.function.encode(errors="replace"))
    return {"function": f"{digest:08x}", "defined": origin.line, "transforms": origin.transforms}


def _distance(reasons: Sequence[Reason]) -> tuple[bool, int, int]:
    """A compile of the same function object comes first: jax looks among those alone."""
    kinds = {x.kind for x in reasons}
    return (
        not kinds.isdisjoint(("function", "remade", "caches")),
        len(kinds.difference(_VAGUE)),
        len(reasons),
    )


def _reasons(old: Facts, new: Facts) -> list[Reason]:
    """What only one side has is left out, since the change of what holds it is there."""
    found: list[Reason] = []
    for kind, name in old | new:
        a, b = old.get((kind, name)), new.get((kind, name))
        if a is None or b is None:
            if kind in ("passing", "option"):
                value = (old if a else new).get(("static", name))
                texts = (x and (value or x).text for x in (a, b))
                found.append(Reason(kind, name, *texts))
        elif a.key == b.key or (kind == "sharding" and a.text == b.text):
            continue
        elif kind == "structure" and a.text == b.text:
            found += _children(name, a.key, b.key)
        elif kind != "static" or old.get(("structure", name)) == new.get(("structure", name)):
            found.append(Reason(kind, name, a.text, b.text))
    kinds = {x.kind for x in found}
    if "caches" in kinds:  # which hides whether the function is a new object
        return [x for x in found if x.kind not in ("function", "remade")]
    return [x for x in found if "remade" not in kinds or x.kind in ("remade", "type")]


def _children(name: str, old: Any, new: Any) -> Iterator[Reason]:
    before, after = set(old[1]), set(new[1])
    yield from (Reason("structure", name + x, "present", None) for x in old[1] if x not in after)
    yield from (Reason("structure", name + x, None, "present") for x in new[1] if x not in before)
    if before == after:
        yield Reason("structure", name, "".join(old[1]), "".join(new[1]))
