"""The reference, evaluated in the other ways that a compiler may choose. Each class is one liberty."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from xlatools.ir import Module
from xlatools.ops import Op, facts
from xlatools.ops.bitcast import Bitcast
from xlatools.ops.conversions import ReducePrecision
from xlatools.ops.platforms import Platform
from xlatools.ops.products import Product, shortened
from xlatools.ops.traits import Role
from xlatools.reference.interpreter import Interpreter
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, dtype_of, flatten, float_info, widened
from xlatools.values.deferred import Array, Value, np
from xlatools.values.extremes import by_parts, flushed, overflowed, paired, saturated, tamed

_LONGEST_TURN = 1 << 24
"""The most terms that are added one by one, which is slow."""


class Changed(Interpreter):
    """The base of interpreters that change what instructions give."""

    def hands_over(self, op: Op) -> bool:
        """The subclasses read operands again only where an op computes."""
        return op.role in (Role.MOVEMENT, Role.CONTROL) and not op.leaves_open


def as_declared(op: Op, operands: Sequence[Value]) -> list[Value]:
    pairs = zip(operands, op.operand_shapes, strict=True)
    return [cast(x, shape.dtype) if shape.is_array else x for x, shape in pairs]


def with_short_factors(
    op: Op, operands: Sequence[Value], platform: Platform, truncates: bool = False
) -> list[Value]:
    """The operands as they reach a product on that platform."""
    bits = (isinstance(op, Product) and op.kept_bits(platform, i) for i in range(len(operands)))
    return [shortened(x, n, truncates) if n else x for x, n in zip(operands, bits, strict=True)]


class Hardware(Changed):
    """Flushes subnormal numbers to zero, and shortens what the platform shortens."""

    def __init__(self, module: Module, platform: Platform, truncates: bool = False) -> None:
        super().__init__(module)
        self.platform, self.truncates = platform, truncates

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if op.role not in (Role.ARITHMETIC, Role.ACCUMULATION) or op.reads_bits:
            return super().step(op, operands)
        operands = with_short_factors(op, operands, self.platform, self.truncates)
        result = super().step(op, [by_parts(x, flushed) for x in operands])
        return by_parts(result, flushed) if op.shape.is_array else result

    def store(self, value: Value, shape: Shape) -> Value:
        value = super().store(value, shape)
        is_pair = self.platform.pairs_doubles and shape.dtype.real is DType.F64
        return by_parts(value, paired) if is_pair else value


def is_small_float(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= 8


class Widening(Changed):
    """Keeps floats of up to 8 bits in f16, in which XLA computes them, until they are converted."""

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if op.reads_bits:
            operands = as_declared(op, operands)
        if is_small_float(op.shape.dtype) and op.opcode != "convert" and not op.narrows:
            if op.rounds:
                return cast(op.evaluate(*operands), DType.F16)
            if not (op.reads_bits or op.steps_into_callees or self.mapping):
                return np.asarray(op.evaluate(*operands))  # as wide as its operands are held
        return super().step(op, operands)


class InTurn(Changed):
    """Rounds a sum to its declared type after each term."""

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        in_turn = summed_in_turn(op, operands)
        return super().step(op, operands) if in_turn is None else self.store(in_turn, op.shape)


def summed_in_turn(op: Op, operands: Sequence[Value]) -> Value:
    if not (op.rounds_terms or op.rounds_in_combiner):
        return None
    if max(op.applications(*op.operand_shapes), op.flops(*op.operand_shapes)) > _LONGEST_TURN:
        return None
    return op.evaluate_in_turn(*as_declared(op, operands))


class Choosing(Changed):
    """Draws a result wherever XLA leaves one open."""

    has_drawn = False

    def __init__(self, module: Module, seed: int, reasons: set[str]) -> None:
        """`reasons` gains what was left open."""
        super().__init__(module)
        self.chooser, self.reasons = np.random.default_rng(seed), reasons

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        result = super().step(op, operands)
        if not op.leaves_open or (other := op.alternative(self.chooser, *operands)) is None:
            return result
        other, self.has_drawn = self.store(other, op.shape), True
        pairs = zip(flatten(result), flatten(other), strict=True)
        if any(a.tobytes() != b.tobytes() for a, b in pairs):
            self.reasons.add(op.leaves_open)
        return other


class Careless(Widening, Choosing):
    """Gives computed zeros and NaNs either sign, and loses extreme numbers.

    Compilers do, although it is no rounding. So it names the cause of a mismatch, and excuses none.
    """

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if op.role in (Role.LEAF, Role.VIEW, Role.CONTROL) or not op.shape.is_array:
            return super().step(op, operands)
        computes, draw = op.rounds and op.opcode != "convert", self.chooser.random
        if draw() < 0.5:
            change = (saturated if draw() < 0.5 else tamed) if computes else flushed
            operands = [by_parts(x, change) for x in operands]
        result = super().step(op, operands)
        if draw() < 0.5:
            result = by_parts(result, saturated if computes else flushed)
        return by_parts(result, self.with_any_signs)

    def with_any_signs(self, x: Array) -> Array:
        """Flip signs of zeros and NaNs at random. Often all flip together, as on a device."""
        wide, share = widened(x), self.chooser.choice([0, 0.5, 1])
        flips = ((wide == 0) | np.isnan(wide)) & (self.chooser.random(x.shape) < share)
        return cast(np.where(flips, -wide, wide), dtype_of(x))


class Wide(Changed):
    """Holds floats of 16 bits and more in at least the type `held`, as fusing compilers partly do.

    An instruction that reads a float's bits still gets those of the declared type.
    """

    held = DType.F32

    def is_held(self, dtype: DType) -> bool:
        return dtype.is_inexact and dtype.bits > 8

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        dtype = op.shape.dtype
        if op.opcode == "convert" and self.is_held(dtype):
            result = self.store(operands[0] if dtype.is_complex else np.real(operands[0]), op.shape)
        elif op.reads_bits and not (isinstance(op, Bitcast) and op.keeps_values):
            return super().step(op, as_declared(op, operands))
        else:
            result = super().step(op, operands)
        is_fused = op.opcode == "multiply" and op.instruction.name in self._fusible
        is_limited = op.rounds and dtype.is_float and not is_fused
        return self.limited(result, dtype) if is_limited else result

    @cached_property
    def _fusible(self) -> set[str]:
        """A product among these need not overflow. A copy stands for a cut of the audit."""
        every = self.module.instructions()
        users = (x for x in every if facts(x.opcode).absorbs_products or x.opcode == "copy")
        return {name for x in users for name in x.operands}

    def limited(self, x: Array, dtype: DType) -> Array:
        """No compiler gives a type below f64 more range than that of f32."""
        return x if self.held is DType.F32 or dtype is DType.F64 else overflowed(x, DType.F32)

    def store(self, value: Value, shape: Shape) -> Value:
        if not self.is_held(dtype := shape.dtype):
            return super().store(value, shape)
        held = DType.F64 if dtype.real is DType.F64 else self.held
        return cast(value, held.complex if dtype.is_complex else held)


class InDouble(Wide):
    """Nothing is rounded, and nothing overflows, until the result is stored in its own types."""

    held = DType.F64

    def __init__(self, *args: Any, original: Callable[[Array], Array] | None = None) -> None:
        """`original` gives the value that a constant was rounded from."""
        super().__init__(*args)
        self._original = original

    def is_held(self, dtype: DType) -> bool:
        return dtype.is_inexact

    def limited(self, x: Array, dtype: DType) -> Array:
        return x

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        dtype = op.shape.dtype
        if op.opcode == "constant" and dtype.is_inexact and self._original:
            return self.store(self._original(cast(op.evaluate(), dtype)), op.shape)
        if isinstance(op, ReducePrecision):  # JAX's remat rounds to the type that a value has
            info = float_info(dtype)
            if op.exponent_bits >= info.nexp and op.mantissa_bits >= info.nmant:
                return operands[0]
        return super().step(op, operands)
