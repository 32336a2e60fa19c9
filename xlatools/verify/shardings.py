"""A `sharding` suits the shape that it is on, and a loop or a branch has just one."""

import re
from collections.abc import Hashable, Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic
from xlatools.ir import Instruction, Module
from xlatools.ir.strings import nested
from xlatools.ops.distributed.meshes import bare
from xlatools.ops.distributed.sharding import Tiles, named_shardings
from xlatools.shapes import Shape
from xlatools.text import counted, shortened

_BRACES = nested("{", "}", 5)
_REMARKS = re.compile(rf"metadata=\s*{_BRACES}|shard_(?:as|like)\s*\d+")


class _Sharding(NamedTuple):
    """The sharding of one array."""

    rank: int | None
    """The number of dimensions that the sharding speaks of. None suits any number."""
    meaning: Hashable


def _one(text: str) -> _Sharding:
    if text.startswith("{mesh["):
        dims = () if "unreduced" in text else named_shardings(text)[0].dims
        return _Sharding(len(dims) or None, None)
    body = text[1:-1]
    if body in ("replicated", "manual", "unknown", "unreduced") or re.fullmatch(
        r"(?:maximal)?device=-?[0-9]+(?:maximal)?", body
    ):
        return _Sharding(None, body.replace("maximal", ""))
    if "mesh[" in body or "single_device" in body:
        return _Sharding(None, None)
    counts, subgroups, devices = Tiles.parse(text)
    # XLA simplifies a sharding that splits nothing, and orders the members of a subgroup.
    if subgroups:
        return _Sharding(len(counts) if prod(counts) > 1 else None, None)
    return _Sharding(len(counts), (counts, devices))


@lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[bool, tuple[_Sharding, ...]]:
    """True for a tuple's sharding, and then its parts. Raises ValueError with what was expected."""
    text = bare(_REMARKS.sub("", text))
    if text.startswith(("{{", "{}")):
        return True, tuple(map(_one, re.findall(_BRACES, text[1:-1])))
    return False, (_one(text),)


def _require_suitable(text: str, shape: Shape) -> None:
    is_tuple, parts = _parsed(text)
    # An empty tuple counts as a leaf here, and may also go without a sharding.
    leaves = [leaf for _, leaf in shape.subshapes() if not leaf.children]
    if is_tuple and not shape.is_tuple:
        raise ValueError(f"one sharding, as {shape} is no tuple")
    if is_tuple and len(parts) != len(leaves):
        leaves = [leaf for leaf in leaves if not leaf.is_tuple]
        if len(parts) != len(leaves):
            raise ValueError(f"a sharding for each of {counted(len(leaves), 'array')}")
    for part, leaf in zip(parts if is_tuple else parts * len(leaves), leaves, strict=True):
        if leaf.is_array and part.rank not in (None, leaf.rank):
            raise ValueError(f"an entry for each dimension of {leaf}, not {part.rank}")


def sharding_faults(instruction: Instruction) -> Iterator[Diagnostic]:
    if text := instruction.attributes.get("sharding"):
        try:
            _require_suitable(text, instruction.shape)
        except ValueError as error:
            message = f"{instruction.name} cannot have the sharding {shortened(text)}"
            yield Diagnostic(
                "sharding.shape", message, f"write {error}", instruction.span("sharding")
            )


def loop_sharding_faults(module: Module) -> Iterator[Diagnostic]:
    if module.opcodes.isdisjoint(("while", "conditional")):
        return
    for x in module.instructions():
        if x.opcode == "while":
            body, condition = (module.computations[x.attributes[k]] for k in ("body", "condition"))
            same = [x, body.root, *body.parameters, *condition.parameters]
        elif x.opcode == "conditional":
            same = [x, *(module.computations[name].root for name in x.callees)]
        else:
            continue
        sharded = [y for y in same if "sharding" in y.attributes]
        if odd := [y for y in sharded[1:] if _differ(sharded[0], y)]:
            message = f"{sharded[0].name} and {odd[0].name} differ in sharding, but hold one value"
            yield Diagnostic(
                f"{x.opcode}.sharding", message, "shard them alike", odd[0].span("sharding")
            )


def _differ(a: Instruction, b: Instruction) -> bool:
    try:
        ours, theirs = (_parsed(x.attributes["sharding"])[1] for x in (a, b))
    except ValueError:
        return False  # reported as that
    pairs = [(x.meaning, y.meaning) for x, y in zip(ours, theirs, strict=False)]
    return any(x != y for x, y in pairs if None not in (x, y))
