"""What made-up values must satisfy to suit their use: indices in range, positive logarithms..."""

from collections.abc import Iterator, Sequence
from enum import IntEnum

from xlatools.analysis.flow import Backflow
from xlatools.ir import Module
from xlatools.ops import Op, Role
from xlatools.values.domain import FREE, Domain, Use


class Domains:
    """Pushes each op's needs backwards through the ops that move values or keep their sign.

    With `binding`, it also finds all that must stay ordinary, which only edge values need to know.
    """

    def __init__(self, module: Module, *, binding: bool = False) -> None:
        flow = Backflow(module, FREE, Domain.__and__, lambda op, own: op.operand_domains(own))
        self.parameters = flow.parameters
        """For each array among the entry's parameters."""
        self.constants = flow.marks
        """For each instruction, elided constants among them, by its computation's name and its own."""
        if any(domain.use is Use.TESTED for domain in self.parameters):
            read = Backflow(module, False, max, _values_read).parameters
            self.parameters = [
                domain._replace(use=Use.KEEP)
                if domain.use is Use.TESTED and not is_read
                else domain
                for domain, is_read in zip(self.parameters, read, strict=True)
            ]
        if binding:
            self.parameters = [
                domain._replace(binding=trust is Trust.ORDINARY)
                for domain, trust in zip(self.parameters, trusted(module).parameters, strict=True)
            ]


def _values_read(op: Op, results: Sequence[bool]) -> Iterator[tuple[int, bool]]:
    """Marks the operands that matter beyond being 0 or 1, as `x` does in `where(x == 0, 1, x)`."""
    if op.invocations() or None not in op.forwards():
        return
    positions = range(len(op.operand_shapes))
    tested = [i for i, domain in op.demands() if domain.use is Use.TESTED]
    moved = positions[op.passes_on]
    yield from ((i, i not in moved or any(results)) for i in positions if i not in tested)


class Trust(IntEnum):
    """What a module takes for granted about an array."""

    NOTHING = 0
    PROMISED = 1
    """The array holds indices that are promised to be sorted or unique."""
    ORDINARY = 2
    """Such indices, a size, an initial value, an exponent or the end of a loop are computed from it."""


def trusted(module: Module) -> Backflow[Trust]:
    return Backflow(module, Trust.NOTHING, max, _trust_in_operands, Trust.ORDINARY)


def _trust_in_operands(op: Op, results: Sequence[Trust]) -> Iterator[tuple[int, Trust]]:
    positions = range(len(op.operand_shapes))
    if trust := max(results, default=Trust.NOTHING):
        if op.invocations():
            if op.steering is not None:
                yield op.steering, Trust.ORDINARY
        elif None in op.forwards():
            unchanged = positions[op.passes_on] if op.rearranges else ()
            yield from ((i, trust if i in unchanged else Trust.ORDINARY) for i in positions)
    yield from ((i, Trust.ORDINARY) for i in positions[op.initial_values])
    for i, domain in op.operand_domains([FREE] * len(results)):
        if domain.binding:
            yield i, Trust.ORDINARY
        elif domain.is_index and op.trusts_operands:
            yield i, Trust.PROMISED
    if op.role is Role.OPAQUE:  # a library may take these for sizes
        for i, shape in enumerate(op.operand_shapes):
            if shape.is_scalar and shape.dtype.is_integer:
                yield i, Trust.ORDINARY
