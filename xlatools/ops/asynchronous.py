"""Start and done pairs. The reference does the work at the start."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

from xlatools.ir import Instruction
from xlatools.ir.computation import UNKNOWN
from xlatools.ops.base import Op, opcode
from xlatools.ops.control import Call
from xlatools.ops.traits import (
    Forward,
    Invocation,
    Needs,
    Role,
    arrays_before,
    arrays_of,
    plain_opcode,
)
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import numpy_type, unflatten
from xlatools.values.deferred import Value, np
from xlatools.values.domain import Domain

HAVE_OWN_STARTS = ("all-gather", "all-reduce", "collective-permute", "copy")
"""The ops whose starts are opcodes of their own in XLA, and no short form of `async-start`."""

_THREAD_KEYS = ("async_execution_thread", "output_to_operand_aliasing")


def blank(shape: Shape) -> Value:
    """Zeros, for the parts of a result that only a device gives a meaning to."""
    return unflatten(
        shape, [np.zeros(leaf.dims, numpy_type(leaf.dtype)) for leaf in shape.arrays()]
    )


def _is_prefix(part: Shape, whole: Shape) -> bool:
    """True if `part` is `whole` with some of its end not bound yet. `()` is none of it."""
    if not part.is_tuple:
        return part.compatible(whole)
    fits = len(part.children) <= len(whole.children)
    return fits and all(map(_is_prefix, part.children, whole.children))


def _of_inner(fact: str) -> Any:
    return property(lambda start: getattr(start.inner, fact))


class _Phase(Op):
    takes_tuples = takes_dynamic = True
    role = Role.CONTROL
    wraps: ClassVar[type[Op]] = Call
    """The registry makes a subclass for each other op, such as that of `slice-start`."""

    def part(self, shape: Shape, index: int, at: str | int) -> Shape:
        if len(shape.children) < 2 or not shape.is_tuple:
            hint = "a start gives a tuple of its operands, its result and a context"
            raise self.refusal("shape", f"{shape} is not the shape of a start", hint, at)
        return shape.children[index]

    @property
    def binds_late(self) -> bool:
        """True if operands or results are named only after the start."""
        return False

    def require_bound(self) -> None:
        if self.binds_late:
            raise self.unsupported(
                "an op that is bound after its start can be checked, but not run"
            )

    def require_known_meaning(self) -> None:
        self.require_bound()
        super().require_known_meaning()


@opcode("async-start")
class Start(_Phase):
    """Begins the op that it wraps. It gives (operands, result, context...)."""

    needs_shape = steps_into_callees = is_control_flow = True

    @cached_property
    def wrapped(self) -> Instruction:
        """The plain instruction that has the same result."""
        attributes = {k: v for k, v in self.instruction.attributes.items() if k not in _THREAD_KEYS}
        name = self.opcode.removesuffix("-start")
        if name == "async":
            name = "call"
            attributes = {"to_apply" if k == "calls" else k: v for k, v in attributes.items()}
        shape = self.part(self.shape, 1, "shape")
        return replace(self.instruction, opcode=name, shape=shape, attributes=attributes)

    @cached_property
    def inner(self) -> Op:
        inner = self.wraps(self.wrapped, self.context)
        inner.home, inner.operand_shapes = self.home, self.operand_shapes
        return inner

    is_order_dependent = _of_inner("is_order_dependent")
    trusts_operands = _of_inner("trusts_operands")
    is_unrepeatable = _of_inner("is_unrepeatable")
    unknown_attributes = _of_inner("unknown_attributes")
    flops = _of_inner("flops")
    applications = _of_inner("applications")

    @classmethod
    def attribute_names(cls) -> list[str]:
        return [*cls.wraps.attribute_names(), "calls", *_THREAD_KEYS]

    def require_known_meaning(self) -> None:
        self.require_bound()
        self.inner.operand_shapes = self.operand_shapes
        self.inner.require_known_meaning()

    def infer(self, *operands: Shape) -> Shape:
        result = self.wrapped.shape if self.binds_late else self.inner.result_shape(operands)
        held = self.part(self.shape, 0, "shape")
        together = Shape.tuple_of(operands) if held.is_tuple or len(operands) != 1 else operands[0]
        if "slice_sizes" in self.instruction.attributes and self.opcode.startswith("collective"):
            together = operands[0]  # a permute in place holds its inputs alone
        return Shape.tuple_of([together, result, *self.shape.children[2:]])

    def check_strictly(self) -> None:
        has_own = plain_opcode(self.opcode) in HAVE_OWN_STARTS
        if not has_own and not (held := self.shape.children[0]).is_tuple:
            message = f"a start holds its operands in a tuple, not as {held}"
            self.fault("shape", message, f"write ({held})", "shape")

    @property
    def binds_late(self) -> bool:
        result, operands = self.wrapped.shape, Shape.tuple_of(self.operand_shapes)
        if not self.wraps.steps_into_callees or self.wraps.repeats:
            return result == Shape.tuple_of([]) and not self.wraps.takes_tuples
        if len(invoked := self.inner.invocations()) != 1 or self.inner.steering is not None:
            return False
        signature = invoked[0].computation.signature
        whole = Shape.tuple_of([Shape.tuple_of(signature.parameters), signature.result])
        bound = Shape.tuple_of([operands, result])
        return _is_prefix(bound, whole) and not bound.compatible(whole)

    def evaluate(self, *operands: Value) -> Value:
        held = operands if self.shape.children[0].is_tuple else operands[0]
        self.inner.operand_shapes = self.operand_shapes
        return (held, self.inner.evaluate(*operands), *map(blank, self.shape.children[2:]))

    @classmethod
    def bytes_moved(cls, operands: list[int], result: int) -> tuple[list[int], int]:
        return cls.wraps.bytes_moved(operands, result)

    def forwards(self) -> list[Forward]:
        held = [x for i, shape in enumerate(self.operand_shapes) for x in arrays_of(i, shape)]
        return held + super().forwards()[len(held) :]

    def invocations(self) -> list[Invocation]:
        if self.inner.steering is not None or any(x.repeats for x in self.inner.invocations()):
            return []  # an asynchronous loop or branch is not followed
        if self.binds_late:
            return []
        return [x._replace(first=arrays_before(self.shape, 1)) for x in self.inner.invocations()]

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        if self.binds_late:
            return []
        first, end = (arrays_before(self.shape, index) for index in (1, 2))
        return self.inner.operand_domains(results[first:end])


@opcode("async-update")
class Update(_Phase):
    """Passes a started op on. It may bind more operands and results, and has its own context."""

    hints = ("calls", *_THREAD_KEYS)

    def infer(self, started: Shape, *more: Shape) -> Shape:
        held, result = (self.part(started, index, 0) for index in (0, 1))
        if self.shape is UNKNOWN:
            return started
        if _is_prefix(result, declared := self.part(self.shape, 1, "shape")):
            result = declared
        held = Shape.tuple_of([*held.children, *more]) if more else held
        return Shape.tuple_of([held, result, *self.shape.children[2:]])

    @property
    def binds_late(self) -> bool:
        before, after = (
            Shape.tuple_of(x.children[:2]) for x in (self.operand_shapes[0], self.shape)
        )
        return not before.compatible(after, ignore_precision=True)

    def evaluate(self, started: Value) -> Value:
        return (*started[:2], *map(blank, self.shape.children[2:]))

    def forwards(self) -> list[Forward]:
        kept = [] if self.binds_late else arrays_of(0, Shape.tuple_of(self.shape.children[:2]))
        return kept + super().forwards()[len(kept) :]


@opcode("async-done")
class Done(_Phase):
    """The result of a started op."""

    hints = ("calls", *_THREAD_KEYS)
    result_index: ClassVar[int] = 1

    def infer(self, started: Shape) -> Shape:
        result = self.part(started, self.result_index, 0)
        return self.shape if self.binds_late else result

    @property
    def binds_late(self) -> bool:
        result = self.operand_shapes[0].children[self.result_index]
        is_longer = self.shape is not UNKNOWN and not result.compatible(self.shape)
        return is_longer and _is_prefix(result, self.shape)

    def evaluate(self, started: Value) -> Value:
        return started[self.result_index]

    def forwards(self) -> list[Forward]:
        if self.binds_late:
            return super().forwards()
        return arrays_of(0, self.shape, arrays_before(self.operand_shapes[0], self.result_index))


@opcode("copy-done")
class CopyDone(Done):
    """The result of a started copy."""

    role = Role.MOVEMENT
    result_index = 0


@opcode("copy-start")
class CopyStart(_Phase):
    """Begins a copy. It gives (result, operand, context)."""

    hints = ("cross_program_prefetch_index", "is_cross_program_prefetch")
    needs_shape = True
    role = Role.MOVEMENT

    def infer(self, x: Shape) -> Shape:
        self.part(self.shape, 0, "shape")
        return Shape.tuple_of([x, x, *self.shape.children[2:]])

    def check_strictly(self) -> None:
        context = Shape.tuple_of(self.shape.children[2:])
        self.check_is(context, Shape.tuple_of([Shape(DType.U32)]), "its context", "shape", "shape")

    def evaluate(self, x: Value) -> Value:
        return (x, x, *map(blank, self.shape.children[2:]))

    def forwards(self) -> list[Forward]:
        both = arrays_of(0, self.operand_shapes[0]) * 2
        return both + super().forwards()[len(both) :]
