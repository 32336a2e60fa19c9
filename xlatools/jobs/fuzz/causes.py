"""Telling whether two failures have one cause, from what is left of them once they are reduced.

Failures merge if they have one error message, are explained by one rewrite, or reduce to the same opcodes
and need the same pass. A known fault never merges with an unknown one.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from xlatools.ir import Instruction, Module
from xlatools.ops import Role, facts
from xlatools.passes.edit.inline import stepped_through
from xlatools.shapes import DType

Repeats = Literal["always", "sometimes", "never"]
"""How a failure fares when its module runs again."""


def _type_group(dtype: DType) -> str:
    """Types that compilers treat alike."""
    if dtype.is_integer:
        return "sub-byte integer" if dtype.bits < 8 else "integer"
    return "small float" if dtype.is_float and dtype.bits <= 8 else dtype.kind


_UNUSUAL = frozenset({"sub-byte integer", "small float", "complex", "sharded"})


def _weight(x: Instruction) -> int:
    """How much an opcode says about a fault. Most faults need some producer, of any kind."""
    op = facts(x.opcode)
    if op.role in (Role.LEAF, Role.VIEW) or op.is_plumbing:
        return 0
    if x.opcode in ("broadcast", "reshape", "convert"):
        return 1
    return 2 if op.elementwise else 3


@dataclass(frozen=True)
class Outline:
    """The opcodes and the groups of types in a module."""

    opcodes: tuple[str, ...]
    """Sorted, each as often as it occurs."""
    types: frozenset[str]
    """Being sharded counts as one."""

    @staticmethod
    def of(module: Module) -> Outline:
        instructions = _instructions(module)
        return Outline(tuple(sorted(x.opcode for x in instructions)), _types(instructions))

    @staticmethod
    def essence(module: Module) -> Outline:
        """Only the most telling opcodes. Beyond arithmetic, only the unusual types tell anything."""
        instructions = _instructions(module)
        most = max(map(_weight, instructions))
        telling = [x for x in instructions if _weight(x) == most]
        types = _types(instructions)
        return Outline(
            tuple(sorted(x.opcode for x in telling)), types & _UNUSUAL if most == 3 else types
        )

    def holds(self, part: Outline) -> bool:
        return part.types <= self.types and Counter(part.opcodes) <= Counter(self.opcodes)


def _instructions(module: Module) -> list[Instruction]:
    return [x for computation in stepped_through(module) for x in computation]


def _types(instructions: list[Instruction]) -> frozenset[str]:
    groups = {_type_group(leaf.dtype) for x in instructions for leaf in x.shape.leaves()}
    is_sharded = any("devices" in x.attributes.get("sharding", "") for x in instructions)
    return frozenset(groups | {"sharded"} if is_sharded else groups)


@dataclass(frozen=True)
class Cause:
    kind: str
    essence: Outline
    known: str | None = None
    """The known fault or rewrite that it is a case of."""
    label: str | None = None
    """The words of the failure's error, or the rewrite that explains its mismatch."""
    passes: tuple[str, ...] = ()
    repeats: Repeats = "always"

    def is_like(self, other: Cause) -> bool:
        """Being known merges nothing by itself, since a known fault's rule may fit a second cause."""
        if self.kind != other.kind or self.known != other.known:
            return False
        if self.label and self.label == other.label:
            return True
        ours, theirs = self.essence, other.essence
        if ours.opcodes != theirs.opcodes:
            return False
        if self.passes or other.passes:
            return not set(self.passes).isdisjoint(other.passes)
        # A back end that lacks a case for an unusual type crashes, whatever the other types are.
        lacks_type = self.kind == "crash" and ours.types & theirs.types & _UNUSUAL
        return self.label == other.label and bool(lacks_type or ours.types == theirs.types)
