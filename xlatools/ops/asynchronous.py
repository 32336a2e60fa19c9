"""Start and done pairs. The reference does the work at the start."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from xlatools.ir import Instruction
from xlatools.ops.base import Op, opcode
from xlatools.ops.registry import make_op
from xlatools.shapes import Shape
from xlatools.values.arrays import numpy_type, unflatten
from xlatools.values.deferred import Value, np

_THREAD_KEYS = ("async_execution_thread", "output_to_operand_aliasing")


def blank(shape: Shape) -> Value:
    """Zeros, for the parts of a result that only a device gives a meaning to."""
    return unflatten(
        shape, [np.zeros(leaf.dims, numpy_type(leaf.dtype)) for leaf in shape.arrays()]
    )


class _Phase(Op):
    takes_tuples = takes_dynamic = True

    def part(self, shape: Shape, index: int, at: str | int) -> Shape:
        if len(shape.children) < 2 or not shape.is_tuple:
            hint = "a start gives a tuple of its operands, its result and a context"
            raise self.refusal("shape", f"{shape} is not the shape of a start", hint, at)
        return shape.children[index]


@opcode("async-start")
class Start(_Phase):
    """Begins the op that it wraps. It gives (operands, result, context...)."""

    needs_shape = True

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
        return make_op(self.wrapped, self.context)

    def unknown_attributes(self) -> list[str]:
        return self.inner.unknown_attributes()

    def infer(self, *operands: Shape) -> Shape:
        result = self.inner.result_shape(operands)
        held = self.part(self.shape, 0, "shape")
        together = Shape.tuple_of(operands) if held.is_tuple or len(operands) != 1 else operands[0]
        return Shape.tuple_of([together, result, *self.shape.children[2:]])

    def evaluate(self, *operands: Value) -> Value:
        held = operands if self.shape.children[0].is_tuple else operands[0]
        self.inner.operand_shapes = self.operand_shapes
        return (held, self.inner.evaluate(*operands), *map(blank, self.shape.children[2:]))

    def flops(self, *operands: Shape) -> int:
        return self.inner.flops(*operands)

    def applications(self, *operands: Shape) -> int:
        return self.inner.applications(*operands)


@opcode("async-update")
class Update(_Phase):
    """Passes a started op on."""

    hints = ("calls", *_THREAD_KEYS)

    def infer(self, started: Shape) -> Shape:
        return started

    def evaluate(self, started: Value) -> Value:
        return started


@opcode("async-done", "copy-done")
class Done(_Phase):
    """The result of a started op."""

    hints = ("calls", *_THREAD_KEYS)

    @property
    def result_index(self) -> int:
        return 0 if self.opcode == "copy-done" else 1

    def infer(self, started: Shape) -> Shape:
        return self.part(started, self.result_index, 0)

    def evaluate(self, started: Value) -> Value:
        return started[self.result_index]


@opcode("copy-start")
class CopyStart(_Phase):
    """Begins a copy. It gives (result, operand, context)."""

    hints = ("cross_program_prefetch_index", "is_cross_program_prefetch")
    needs_shape = True

    def infer(self, x: Shape) -> Shape:
        self.part(self.shape, 0, "shape")
        return Shape.tuple_of([x, x, *self.shape.children[2:]])

    def evaluate(self, x: Value) -> Value:
        return (x, x, *map(blank, self.shape.children[2:]))
