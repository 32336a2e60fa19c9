"""`Computation` and `Instruction`.

Nothing changes one once it is made: a rewrite makes new ones, with `dataclasses.replace`, and
shares the rest. Operands and callees are held by name, so long chains cost no recursion.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from xlatools.diagnostics import Source, Span
from xlatools.ir.metadata import metadata_fields
from xlatools.mosaic import Kernel
from xlatools.shapes import DType, ProgramShape, Shape

CALL_KEYS = frozenset(
    {
        "body",
        "branch_computations",
        "called_computations",
        "calls",
        "condition",
        "false_computation",
        "scatter",
        "select",
        "to_apply",
        "true_computation",
    }
)
"""The attributes whose values name computations."""

NAMING_KEYS = CALL_KEYS | {"control-predecessors"}

UNKNOWN = Shape(DType.INVALID)
"""The shape of an instruction whose text gives none, or a faulty one."""

NAME = re.compile(r"[A-Za-z_][\w.\-]*", re.ASCII)


@dataclass(slots=True)
class Instruction:
    """`name = shape opcode(operands), key=value, ...`"""

    name: str
    shape: Shape
    opcode: str
    operands: tuple[str, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    """Each value as text, until an op parses it. Names in them carry no `%`."""
    literal: str | None = None
    """What a `constant` or a `parameter` has between its parentheses."""
    source: Source | None = field(default=None, compare=False, repr=False)
    start: int = field(default=0, compare=False, repr=False)
    end: int = field(default=0, compare=False, repr=False)
    kernel: Callable[[], Kernel] | None = field(default=None, compare=False, repr=False)
    """Reads the Pallas kernel in its `backend_config`, or raises InputError."""

    @property
    def callees(self) -> list[str]:
        return [
            name
            for key, value in self.attributes.items()
            if key in CALL_KEYS
            for name in NAME.findall(value)
        ]

    @property
    def control_predecessors(self) -> list[str]:
        return NAME.findall(self.attributes.get("control-predecessors", ""))

    @property
    def target(self) -> str:
        """The name of the function that a `custom-call` calls; empty for other opcodes."""
        return self.attributes.get("custom_call_target", "").strip('"')

    @property
    def metadata(self) -> dict[str, str]:
        return metadata_fields(self.attributes.get("metadata", ""))

    @property
    def is_elided(self) -> bool:
        """True for a constant whose values the dump left out."""
        return self.opcode == "constant" and "..." in (self.literal or "")

    def adding(self, **attributes: str) -> Instruction:
        return replace(self, attributes={**self.attributes, **attributes})

    def dropping(self, keys: Collection[str]) -> Instruction:
        """Without these attributes; itself, if it has none of them."""
        if self.attributes.keys().isdisjoint(keys):
            return self
        return replace(self, attributes={k: v for k, v in self.attributes.items() if k not in keys})

    def span(self, part: str | int | None = None) -> Span | None:
        """Where the instruction stands in its file, if it came from one.

        `part` narrows that to an attribute by key, an operand by position, or to "shape",
        "opcode" or "literal". Anything else, or a part that is not there, gives the name.
        """
        if self.source is None:
            return None
        if isinstance(part, int):
            name = re.escape(self.operands[part]) if part < len(self.operands) else "(?!)"
            pattern = rf"{re.escape(self.opcode)}\s*\(.*?(?<![\w.\-])(%?{name})\s*[,)]"
        else:
            pattern = {
                None: "(?!)",
                "shape": rf"=\s*(\S.*?)\s*{re.escape(self.opcode)}\s*\(",
                "opcode": rf"=.*?({re.escape(self.opcode)})\s*\(",
                "literal": r"=.*?(?:constant|parameter)\s*\((.*?)\)(?=\s*(?:,\s*[\w-]+=|$))",
            }.get(part) or rf",\s*({re.escape(str(part))}\s*=\s*(?:\{{[^{{}}]*\}}|[^\s,]*))"
        for attempt in (pattern, r"(%?[\w.\-]+)"):
            if found := re.compile(attempt, re.S).search(self.source.text, self.start, self.end):
                return Span(self.source, *found.span(1))
        return Span(self.source, self.start, self.end)


@dataclass(frozen=True)
class Computation:
    name: str
    instructions: Mapping[str, Instruction]
    """By name, each after its operands."""
    root: Instruction
    attributes: Mapping[str, str] = field(default_factory=dict)
    span: Span | None = field(default=None, compare=False, repr=False)

    @staticmethod
    def of(name: str, instructions: Iterable[Instruction], root: str) -> Computation:
        by_name = {instruction.name: instruction for instruction in instructions}
        return Computation(name, by_name, by_name[root])

    def holding(self, instructions: Mapping[str, Instruction]) -> Computation:
        """With other instructions, among which the root has kept its name."""
        return replace(self, instructions=instructions, root=instructions[self.root.name])

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self.instructions.values())

    def __len__(self) -> int:
        return len(self.instructions)

    @cached_property
    def parameters(self) -> tuple[Instruction, ...]:
        """The parameters, in the order of their numbers."""
        found = (instruction for instruction in self if instruction.opcode == "parameter")
        return tuple(sorted(found, key=lambda parameter: int(parameter.literal or 0)))

    @cached_property
    def signature(self) -> ProgramShape:
        shapes = tuple(parameter.shape for parameter in self.parameters)
        return ProgramShape(shapes, self.root.shape, tuple(p.name for p in self.parameters))

    @cached_property
    def callees(self) -> tuple[str, ...]:
        callers = (i for i in self if not CALL_KEYS.isdisjoint(i.attributes))
        return tuple(dict.fromkeys(name for caller in callers for name in caller.callees))

    @property
    def results(self) -> list[Instruction]:
        """The operands of a root tuple, or else the root alone."""
        return self.operands(self.root) if self.root.opcode == "tuple" else [self.root]

    def operands(self, instruction: Instruction) -> list[Instruction]:
        return [self.instructions[name] for name in instruction.operands]

    def operand_shapes(self, instruction: Instruction) -> list[Shape]:
        return [self.instructions[name].shape for name in instruction.operands]

    def feeding(self, names: Iterable[str]) -> list[Instruction]:
        """The named instructions and all that they depend on, in order."""
        needed = set(names)
        found = []
        for instruction in reversed(list(self)):
            if instruction.name in needed:
                needed.update(instruction.operands)
                found.append(instruction)
        return found[::-1]
