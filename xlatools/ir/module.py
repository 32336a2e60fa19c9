"""`Module`: computations under a header. Like them, it never changes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from xlatools.diagnostics import Span
from xlatools.ir.computation import Computation, Instruction
from xlatools.ir.metadata import SourceLine, StackFrames
from xlatools.ir.original import Original
from xlatools.ir.origins import Context, Origin, Origins
from xlatools.ir.printer import print_computation
from xlatools.mosaic import TARGET
from xlatools.shapes import ProgramShape

_CALLS = ("custom-call", "custom-call-start")


@dataclass(frozen=True)
class Module:
    """An HLO module. `str(module)` is its text."""

    name: str
    computations: Mapping[str, Computation] = field(repr=False)
    entry_name: str
    attributes: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The header's attributes, as text."""
    frames: StackFrames = field(default_factory=StackFrames, repr=False)
    span: Span | None = field(default=None, compare=False, repr=False)
    options: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)
    """The compile options that the module's script gave."""
    platform: str | None = field(default=None, compare=False, repr=False)
    """What JAX lowered the module for, if its file says. `?` for one of several unnamed ones."""
    original: Original | None = field(default=None, init=False, compare=False, repr=False)
    """The StableHLO that the module stands for. `replace` leaves this out, so no edit has it."""

    def standing_for(self, original: Original | None) -> "Module":
        module = replace(self)
        object.__setattr__(module, "original", original)
        return module

    def with_options(self, options: Mapping[str, object]) -> "Module":
        """The module with its script's compile options, except those that would write dumps again."""
        kept = {name: value for name, value in options.items() if not name.startswith("xla_dump")}
        return replace(self, options=kept).standing_for(self.original)

    @property
    def entry(self) -> Computation:
        return self.computations[self.entry_name]

    @property
    def signature(self) -> ProgramShape:
        """The parameters and the result of the entry computation."""
        return self.entry.signature

    @cached_property
    def opcodes(self) -> frozenset[str]:
        return frozenset(instruction.opcode for instruction in self.instructions())

    @cached_property
    def targets(self) -> frozenset[str]:
        """The targets of the module's custom calls, asynchronous ones too."""
        searched = () if self.opcodes.isdisjoint(_CALLS) else self.instructions()
        return frozenset(x.target for x in searched if x.opcode in _CALLS)

    @property
    def has_kernels(self) -> bool:
        """True if the module calls a Pallas kernel for a TPU."""
        return TARGET in self.targets

    @property
    def is_scheduled(self) -> bool:
        return self.attributes.get("is_scheduled") == "true"

    @property
    def is_optimised(self) -> bool:
        """True if the module shows signs of having been through a compiler."""
        return self.is_scheduled or not self.opcodes.isdisjoint(("fusion", "bitcast", "copy-start"))

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations.values():
            yield from computation

    def callees_first(self, roots: Iterable[str] | None = None) -> list[Computation]:
        """The computations that `roots` reach (all, by default), each after those it calls."""
        order, seen = [], set()
        names = list(self.computations if roots is None else roots)
        stack = [(name, False) for name in reversed(names)]
        while stack:
            name, expanded = stack.pop()
            if expanded:
                order.append(self.computations[name])
            elif name not in seen and name in self.computations:
                seen.add(name)
                stack.append((name, True))
                stack.extend((c, False) for c in reversed(self.computations[name].callees))
        return order

    @cached_property
    def origins(self) -> Origins:
        return Origins(reversed(self.callees_first()), self.frames)

    def own_origin(self, instruction: Instruction) -> Origin:
        """What an instruction's own metadata says, which is the same at every stage of a compile."""
        return self.origins.within(Context(), instruction)

    def source_line(self, instruction: Instruction) -> SourceLine | None:
        """The user's line in an instruction's own metadata. A `Place` also asks its callers."""
        return self.own_origin(instruction).source

    def __str__(self) -> str:
        return print_module(self)


def print_module(module: Module, *, short: bool = False) -> str:
    """The module's text. The short form leaves out signatures and `%` signs."""
    header = f"HloModule {module.name}"
    header += "".join(f", {key}={value}" for key, value in module.attributes.items())
    parts = [header, module.frames.text] if module.frames.text else [header]
    parts += [
        print_computation(computation, entry=computation.name == module.entry_name, short=short)
        for computation in module.callees_first()
    ]
    return "\n\n".join(parts) + "\n"
