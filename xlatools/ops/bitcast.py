"""`bitcast`: the same memory, read with another shape and layout."""

from functools import cached_property

from xlatools.ops.base import Op, opcode
from xlatools.ops.conversions import reinterpret
from xlatools.ops.traits import FIRST_OPERAND, Role
from xlatools.shapes import Shape
from xlatools.shapes.memory import linear_offset, padded_elements
from xlatools.values.arrays import resized
from xlatools.values.deferred import Array, np


def stored_bits(shape: Shape) -> int:
    return padded_elements(shape) * shape.dtype.bits


@opcode("bitcast")
class Bitcast(Op):
    """Memory that tiles only pad reads as zero."""

    needs_shape = True
    role = Role.VIEW
    costs_nothing = rearranges = reads_bits = True
    passes_on = FIRST_OPERAND

    def infer(self, x: Shape) -> Shape:
        result = self.shape
        tiled = x.layout.tiles or result.layout.tiles
        if not tiled and stored_bits(x) != stored_bits(result) and not self.only_precision(x):
            message = (
                f"{x} takes {stored_bits(x):,} bits, but {result} takes {stored_bits(result):,}"
            )
            self.fault("size", message, "a bitcast keeps the size in memory", "shape")
        return result

    def only_precision(self, x: Shape) -> bool:
        """True if only a float type changes, which the TPU compiler means as a conversion."""
        result = self.shape
        floats = x.dtype.is_float and result.dtype.is_float and x.dtype.bits != result.dtype.bits
        return floats and x.size == result.size and self.mixes_precision

    @property
    def keeps_values(self) -> bool:
        """True if the bitcast only moves its elements, or converts them."""
        x = self.operand_shapes[0]
        return x.dtype is self.shape.dtype or self.only_precision(x)

    @cached_property
    def narrows(self) -> bool:
        return self.keeps_values and super().narrows

    def evaluate(self, x: Array) -> Array:
        source, result = self.operand_shapes[0], self.shape
        memory = _to_memory(x, source)
        if not self.keeps_values:
            spare = -memory.size % max(result.dtype.bits // source.dtype.bits, 1)
            memory = reinterpret(resized(memory, (memory.size + spare,)), result.dtype)
        memory = resized(memory, (padded_elements(result),))
        if result.layout.tiles:
            return np.asarray(memory[_offsets(result)])
        order = result.layout.major_to_minor
        return memory.reshape(result.take(order).dims).transpose(np.argsort(order))


def _offsets(shape: Shape) -> Array:
    return np.asarray(linear_offset(shape, np.indices(shape.dims, sparse=True)))


def _to_memory(x: Array, shape: Shape) -> Array:
    if not shape.layout.tiles:
        return x.transpose(shape.layout.major_to_minor).reshape(-1)
    memory = np.zeros(padded_elements(shape), x.dtype)
    memory[_offsets(shape)] = x
    return memory
