"""One library call, and the table in which its meaning is found."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.diagnostics import EngineError
from xlatools.ir import Computation, Instruction
from xlatools.ir.strings import unquote, unquote_bytes
from xlatools.ops.base import ANNOTATIONS
from xlatools.passes.library.config import Config
from xlatools.passes.library.stubs import Signature, stub_hint
from xlatools.shapes import Shape

_CONVENTIONS = ANNOTATIONS - {"backend_config"} | {
    "api_version",
    "custom_call_has_side_effect",
    "custom_call_target",
    "operand_layout_constraints",
    "operand_precision",
    "output_to_operand_aliasing",
    "schedule",
}
"""Attributes that say how a library is called, and not what it computes."""

_DEFAULTS = {"batch_group_count": "1", "feature_group_count": "1", "called_computations": "{}"}


class Call:
    """An expansion reads options through it, and those that it leaves unread are refused."""

    def __init__(self, instruction: Instruction, operands: list[Node]) -> None:
        self.instruction, self.operands = instruction, operands
        self.target = instruction.target
        self._read = set(_CONVENTIONS)
        self._config: Config | None = None

    def attribute(self, key: str, default: str = "") -> str:
        self._read.add(key)
        return self.instruction.attributes.get(key, default)

    @property
    def config(self) -> Config:
        if self._config is None:
            self._config = Config.of(unquote(self.attribute("backend_config")))
        return self._config

    def opaque(self) -> bytes:
        """A `backend_config` that has a format of its own."""
        return unquote_bytes(self.attribute("backend_config"))

    def callees(self, computations: Mapping[str, Computation]) -> list[Computation]:
        self._read.update(("to_apply", "called_computations"))
        return [computations[name] for name in self.instruction.callees]

    def unread(self) -> Iterator[str]:
        """The attributes and the keys of `backend_config` that might change the results."""
        if self._config or "backend_config" not in self._read:
            yield from self.config.unread()
        for key, text in self.instruction.attributes.items():
            if key not in self._read and text != _DEFAULTS.get(key):
                yield key

    @cached_property
    def results(self) -> list[Shape]:
        return [leaf.without_layout() for leaf in self.instruction.shape.leaves()]

    def refusal(self, why: str) -> EngineError:
        """The error for a variant of the call whose meaning is not known."""
        message = f"cannot run {self.target} (instruction {self.instruction.name}): {why}"
        signature = Signature(tuple(x.shape for x in self.operands), self.instruction.shape)
        hint = stub_hint({self.target: [signature]})
        return EngineError(
            "library.unknown", message, hint, self.instruction.span("custom_call_target")
        )


Expansion = Callable[[Builder, Call], list[Node]]
"""Builds a call's results, in order. Bytes that it leaves out at the end are scratch space."""


class Entry(NamedTuple):
    pattern: str
    """A regular expression for whole target names."""
    expand: Expansion
    native: tuple[str, ...]
    """The platforms that run the call themselves, and so get it unexpanded."""
    is_sharding: bool
    """True if the partitioner needs the call."""
    is_marker: bool
    """True if the call computes nothing, whatever its options."""
    allocates: bool
    """True if a device leaves the call's result undefined, where the expansion gives zeros."""
    flops: Callable[[Call], int] | None
    """The arithmetic of a variant that `expand` refuses; 0 if that is not known either."""


ANY_DEVICE = "any"

TABLE: list[Entry] = []


def library(
    pattern: str,
    *,
    native: str = "",
    is_sharding: bool = False,
    is_marker: bool = False,
    allocates: bool = False,
    flops: Callable[[Call], int] | None = None,
) -> Callable[[Expansion], Expansion]:
    """Enter a function in the table. Its docstring's first line goes into the docs.

    `native` has spaces between its platforms.
    """

    def enter(expand: Expansion) -> Expansion:
        marks = is_marker or is_sharding or allocates
        platforms = tuple(native.split())
        TABLE.append(Entry(pattern, expand, platforms, is_sharding, marks, allocates, flops))
        return expand

    return enter


def entry_for(target: str) -> Entry | None:
    return next((entry for entry in TABLE if re.fullmatch(entry.pattern, target)), None)
