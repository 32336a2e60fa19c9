"""The reference with each rounding error drawn at random, at the size that its op's rule gives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple
from zlib import crc32

from xlatools.ir import Module
from xlatools.ops import Op
from xlatools.ops.errors import ROUNDING, Error
from xlatools.ops.platforms import CPU, Platform
from xlatools.reference.perturbed import Wide
from xlatools.shapes import DType
from xlatools.values.arrays import dtype_of, flatten, float_info, in_double, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.extremes import by_parts, flushed, overflowed

_SHARE_OF_BOUND = 0.4
"""The standard deviation of an error that has a bound: less than if it filled all of that evenly."""
_SHORT_DOUBLE = 12
"""The zeros at the end of a mantissa that mark a number as exact, where no wider type can tell."""
_DRAWS = 65_521
"""The random numbers that are made once. A prime, so that the rows of an array get different ones."""


class Noise(NamedTuple):
    """How to draw the errors."""

    platform: Platform = CPU
    seed: int = 0
    gain: float = 1
    """The errors' size; 0 gives none. Gains of opposite signs give opposite errors."""
    in_step: bool = False
    """True if an instruction errs the same way in all its elements and all its trips."""
    inexact: Collection[int] = ()
    """The arguments that stand for any value which rounds to them."""
    still: Collection[str] | None = ()
    """The entry's instructions that are not moved. None for all whose results are only outputs."""


class Rule(NamedTuple):
    """What the instruction that gives an output says about it."""

    error: Error
    accepts: Callable[[dict[int, Array]], bool | None] | None = None
    """`Op.accepts`, given a device's outputs by their position."""


@cache
def _draws() -> Array:
    """Random numbers of variance 1, none near 0, so that a few evaluations tell an error's size."""
    values = np.random.default_rng(0).random(_DRAWS, np.float32) - np.float32(0.5)
    values += np.copysign(np.float32(0.5), values)
    return np.asarray(values / values.std())


class Noisy(Wide):
    """Moves each float that would have had to be rounded. Exact results stay as they are.

    The rule of an instruction that stays still goes to `rules` instead, and each output to
    `unrounded`, so that a bound is held as the hard limit that it is.
    """

    def __init__(self, module: Module, *args: Any, noise: Noise, **options: Any) -> None:
        super().__init__(module, *args, **options)
        self.noise, self.generator = noise, np.random.default_rng(noise.seed)
        self.rules: dict[int, Rule] = {}
        self.unrounded: list[Array] = []
        self.peaks: dict[str, list[float]] = {}
        """For each instruction that rounds, the largest magnitude of each array that it gave."""

    @cached_property
    def still(self) -> dict[str, dict[int, int]]:
        """For each instruction that stays still: which of its arrays each output is."""
        entry, found, position = self.module.entry, dict[str, dict[int, int]](), 0
        plumbing = {entry.root.name}
        for x in entry.results:
            count, first = len(x.shape.arrays()), 0
            if x.opcode == "get-tuple-element" and x.shape.is_array:
                plumbing.add(x.name)
                first, (x,) = int(x.attributes["index"]), entry.operands(x)
            found.setdefault(x.name, {}).update({position + i: first + i for i in range(count)})
            position += count
        used = {name for x in entry if x.name not in plumbing for name in x.operands}
        used.update(*(entry.instructions[x].operands for x in used & plumbing))
        still = found.keys() - used if self.noise.still is None else self.noise.still
        return {name: found[name] for name in still if name in found}

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        moved = list(map(np.asarray, arguments))
        for i, x in enumerate(moved if self.noise.gain else ()):
            is_paired = self.noise.platform.pairs_doubles and dtype_of(x).real is DType.F64
            if self.is_held(dtype := dtype_of(x)) and (i in self.noise.inexact or is_paired):
                with np.errstate(all="ignore"):  # a device's thread does not inherit the caller's
                    moved[i] = self.moved(in_double(x), self.step_of(in_double(x), dtype), str(i))
        return super().run(moved)

    def finished(self, result: Array, dtype: DType) -> Array:
        self.unrounded.append(result)
        return super().finished(result, dtype)

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        name, (platform, _, gain, *_) = op.instruction.name, self.noise
        last = self.still.get(name)
        last = last if last and self.module.entry.instructions[name] is op.instruction else None
        has_rule = (op.rounds or op.leaves_open) and any(x.size for x in op.shape.arrays())
        if op.steps_into_callees or not has_rule or not (gain or last):
            return super().step(op, operands)
        shapes, has_error = op.shape.arrays(), op.rounds
        if op.rounds_terms and not (last or platform.is_strict):  # the last rounding may dwarf it
            has_error = op.accumulator.bits <= op.shape.dtype.real.bits
        if gain and op.rounds:
            operands = [self.changed(op, x, i) for i, x in enumerate(operands)]
        results = list(flatten(super().step(op, operands)))
        errors = [
            op.error(platform, operands, x, i) if has_error and self.is_held(s.dtype) else Error()
            for i, (x, s) in enumerate(zip(results, shapes, strict=True))
        ]
        if last and not gain:

            def test(outputs: dict[int, Array]) -> bool | None:
                given = {i: outputs[at] for at, i in last.items() if at in outputs}
                arrays = [given.get(i, x) for i, x in enumerate(results)]
                is_given = [i in given for i in range(len(results))]
                return op.accepts(platform, operands, arrays, is_given)

            accepts = None if type(op).accepts is Op.accepts else test
            self.rules |= {at: Rule(errors[i], accepts) for at, i in last.items()}
        for i, (x, shape, error) in enumerate(zip(results, shapes, errors, strict=True)):
            if gain and op.rounds and self.is_held(shape.dtype):
                self.peaks.setdefault(name, []).append(float(np.abs(x).max(initial=0)))
                if not last:
                    size = self.step_of(x, shape.dtype)
                    size *= _is_inexact(x, shape.dtype)
                    size += error.spread + _SHARE_OF_BOUND * error.bound
                    x = self.moved(x, size, name)
                elif abs(gain) > 1:  # a spread is no hard limit
                    x = self.moved(x, error.spread, name)
                results[i] = self.at_extremes(x, shape.dtype, error)
        return unflatten(op.shape, results)

    def changed(self, op: Op, x: Value, index: int) -> Value:
        shape = op.operand_shapes[index]
        if shape.is_array and self.is_held(shape.dtype):
            size = op.operand_error(self.noise.platform, x, index)
            return x if size is None else self.moved(x, size, op.instruction.name)
        return x

    def step_of(self, x: Array, dtype: DType) -> Array:
        """The standard deviation of one rounding of each element."""
        relative = ROUNDING * self.noise.platform.epsilon(dtype)
        if dtype_of(x) is dtype:
            relative *= 2  # less would be rounded away
        size = np.asarray(np.abs(x))
        if dtype is DType.F16 and not self.noise.platform.least_bits:  # its subnormals are common
            size = np.where(size, np.maximum(size, float(float_info(dtype).smallest_normal)), 0)
        size *= relative
        return size

    def at_extremes(self, x: Array, dtype: DType, error: Error) -> Array:
        """A platform that rounds strictly may also underflow and overflow where others do not."""
        if not self.noise.platform.is_strict or self.generator.random() < 0.5:
            return x
        if np.any(error.may_overflow):
            x = np.where(error.may_overflow, self.generator.choice([np.inf, -np.inf, np.nan]), x)
        return by_parts(x, lambda part: flushed(overflowed(part, dtype.real), dtype.real))

    def moved(self, x: Array, size: Any, name: str, generator: Any = None) -> Array:
        """Each finite element, moved by about its size."""

        def draw() -> Array:
            start = (generator or self.generator).integers(_DRAWS)
            if start + x.size <= _DRAWS:
                return _draws()[start : start + x.size].reshape(x.shape)
            return np.resize(np.roll(_draws(), -start), x.shape)

        if self.noise.in_step:
            flips = self.noise.seed and crc32(name.encode(), self.noise.seed) >> 7 & 1
            shift = np.sign(x) * (-1 if flips else 1)
        else:
            shift = draw() + 1j * draw() if x.dtype.kind == "c" else draw()
        shift = np.asarray(shift * size, x.dtype)
        if self.noise.gain != 1:
            shift *= self.noise.gain
        shift[~np.isfinite(shift) | (shift == 0)] = 0
        return np.asarray(np.subtract(x, shift, out=shift))  # which keeps a zero's sign


def _is_inexact(x: Array, dtype: DType) -> Array | bool:
    """True where an element has more bits than the type holds."""
    if x.dtype.kind == "c":
        return True
    spare = np.finfo(x.dtype).nmant - float_info(dtype).nmant
    return np.asarray(x.view(f"u{x.itemsize}") & ((1 << (spare or _SHORT_DOUBLE)) - 1) != 0)
