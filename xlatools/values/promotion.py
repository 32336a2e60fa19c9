"""The rule of types: the element type in which operands are computed. docs/values.md states it.

Typed arrays promote as in JAX with 64-bit types on, and typed integers wrap. Plain numbers, which
name no type, are s32 or f32 where those hold the operands and the result, and else a wider type.

| An operation that | Calls |
|---|---|
| only moves or compares elements | `common_type(specs)` |
| combines updates with an operand, as a scatter does | `combined_type(operand, updates, ...)` |
| adds or multiplies in another way | `result_type(operands, reach, results)` |

`promoted_arrays(specs, seed, dtype)` then gives the values in that type. Choosing a type does not
load NumPy for numbers and fills, except to check an integer beyond 2**53 that meets a float.
The digits of a float beyond 2**53 do not count, nor, beside a typed float, those of one that has at
most three, such as 1e15.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import gcd, isfinite, log2, prod
from typing import Literal

from xlatools.diagnostics import InputError
from xlatools.shapes import DType
from xlatools.text import shortened
from xlatools.values.arrays import cast, widened
from xlatools.values.deferred import Array
from xlatools.values.numbers import WHOLE_IN_F32, WHOLE_IN_F64, Number, Untyped
from xlatools.values.specs import Filled, ValueSpec

Bounds = tuple[float, float]
Results = Callable[[], Sequence[Number] | None]
"""Works out the numbers that an operation makes, in Python's arithmetic; None if it cannot."""

BEYOND = 1 << 65
"""A reach that no integer type holds. Larger ones need not be told apart."""

_KIND_ORDER = {"pred": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}


@dataclass(frozen=True)
class Operand:
    """What the rule needs to know about an operand."""

    dtype: DType
    origin: Literal["typed", "plain", "derived"]
    """A derived operand is an array that was made from plain numbers. It promotes with its type,
    but since nobody named that type, it widens as they do."""
    bounds: Callable[[], Bounds]
    """Limits on its elements. Like `numbers`, it is called only if the type depends on it."""
    numbers: Callable[[], Untyped | None] = lambda: None

    @staticmethod
    def of(spec: ValueSpec) -> Operand:
        content, dtype = spec.content, spec.shape.dtype
        if isinstance(content, Untyped):
            return Operand(dtype, "plain", lambda: content.bounds, lambda: content)
        if isinstance(content, Filled):
            return Operand(dtype, "typed", lambda: _fill_bounds(content))
        return Operand(dtype, "typed", lambda: integer_bounds(content))

    @property
    def reach(self) -> float:
        """A limit on the magnitude of its elements."""
        least, most = self.bounds()
        return max(-least, most)

    def has_long_whole(self) -> bool:
        """True if f32 may change the digits of a whole number in the operand."""
        if self.origin == "typed":
            return self.dtype.is_integer and (self.dtype.bits == 64 or self.reach > WHOLE_IN_F32)
        if self.reach <= WHOLE_IN_F32:
            return False
        numbers = self.numbers()
        return numbers.has_long_whole if numbers else not self.dtype.is_inexact


def integer_bounds(array: Array) -> Bounds:
    values = widened(array)
    return (int(values.min()), int(values.max())) if values.size else (0, 0)


def _fill_bounds(filled: Filled) -> Bounds:
    if isinstance(filled.fill, Untyped):
        return filled.fill.bounds
    known = {"iota": (0, filled.shape.size), "random": (-100, 100)}
    known |= dict.fromkeys(("zeros", "ones", "eye"), (0, 1))
    return known.get(filled.fill, filled.shape.dtype.bounds)


def common_type(specs: Sequence[ValueSpec]) -> DType:
    """The type for an operation that makes no new numbers: a gather, a transpose, a comparison."""
    return promote([Operand.of(spec) for spec in specs])


def combined_type(
    operand: ValueSpec,
    updates: ValueSpec,
    combiner: str,
    count: int,
    results: Results = lambda: None,
) -> DType:
    """The type of a scatter's operand, updates and result.

    `combiner` is "add", "subtract" or "multiply"; any other is taken to make no new numbers. At most
    `count` updates meet in one element. Without `results`, the type suits the worst case, in which
    that many of the largest meet the operand's largest element. Give it, to keep s32 and f32
    wherever they hold the real result; it is called only if the worst case needs more.

    A caller whose typed operand must keep its type calls `updates.array_in(dtype)` instead, which
    refuses plain numbers that the type would change.
    """
    x, u = Operand.of(operand), Operand.of(updates)

    def reach() -> float:
        if combiner == "multiply":
            return x.reach * power(u.reach, count)
        return x.reach + count * u.reach

    if combiner in ("add", "subtract", "multiply"):
        return result_type([x, u], reach, results)
    return promote([x, u])


def result_type(operands: Sequence[Operand], reach: Callable[[], float], results: Results) -> DType:
    """The type for sums and products of the operands. `reach` limits the result's magnitude."""
    dtype = promote(operands)
    if dtype is DType.PRED or not is_unnamed(dtype, operands):
        return dtype
    return holding(dtype, operands, reach(), results)[0]


def promoted_arrays(
    specs: Sequence[ValueSpec], seed: int = 0, dtype: DType | None = None
) -> list[Array]:
    """The operands' values in `dtype` or their common type, each random one with its own stream."""
    dtype = dtype or common_type(specs)
    return [cast(spec.array(dtype, (seed, i)), dtype) for i, spec in enumerate(specs)]


def promote(
    operands: Sequence[Operand], lift: Callable[[DType], DType] = lambda dtype: dtype
) -> DType:
    """The type that holds the operands. `lift` gives the one that an operation computes it in.

    Plain numbers follow the other operands, unless they are of a higher kind: 2.5 makes an s32
    array f32. If f32 would then change a whole number, the type is f64.
    """
    if all(x.dtype is DType.PRED or (x.origin != "typed" and x.dtype.is_integer) for x in operands):
        common = _widest_integer(operands)
    else:
        leading = [x.dtype for x in operands if x.origin != "plain"]
        common = reduce(_promote_pair, leading or [x.dtype for x in operands])
        for x in operands:
            if x.origin == "plain" and _KIND_ORDER[x.dtype.kind] > _KIND_ORDER[common.kind]:
                common = _promote_pair(common, x.dtype)
    is_floated = common.is_inexact and is_unnamed(common, operands)
    common = lift(common)
    if not common.is_inexact:
        return common
    if is_floated and any(x.dtype.real is DType.F64 for x in operands):
        common = doubled(common)
    # A typed integer rounds to a float type that is named, or that JAX's own rules choose.
    kept = [x for x in operands if x.origin != "typed" or is_floated]
    if common.real is not DType.F64 and any(x.has_long_whole() for x in kept):
        common = _promote_pair(common, DType.F64)
    for x in operands:
        if x.origin != "typed" and x.reach > WHOLE_IN_F64 and (numbers := x.numbers()):
            numbers.require_digits(common)
    return common


def is_unnamed(dtype: DType, operands: Sequence[Operand]) -> bool:
    """True if a result of this type owes it to plain numbers, and not to a typed operand."""
    typed = [x.dtype for x in operands if x.origin == "typed"]
    level = min(_KIND_ORDER[dtype.kind], _KIND_ORDER["float"])
    return len(typed) < len(operands) and all(_KIND_ORDER[t.kind] < level for t in typed)


def holding(
    dtype: DType, operands: Sequence[Operand], reach: float, results: Results
) -> tuple[DType, Bounds]:
    """`dtype`, or a wider type if the result of plain numbers needs one; and the result's bounds."""
    if dtype.real is DType.F64:
        return dtype, (-WHOLE_IN_F64, WHOLE_IN_F64)
    # In u64 no reach is safe, because a small difference may be negative.
    room = WHOLE_IN_F32 if dtype.is_inexact else -1 if dtype is DType.U64 else dtype.bounds[1]
    if reach <= room:
        return dtype, (-reach, reach)
    numbers = results()
    made = Untyped([-reach, reach] if numbers is None else numbers, ())
    if dtype.is_inexact:
        is_wide = numbers is None or made.default_type.real is DType.F64
        return doubled(dtype) if is_wide else dtype, made.bounds
    least, most = made.bounds
    is_signed = least < 0 or any(x.bounds()[0] < 0 for x in operands)
    choices = [dtype] if dtype is DType.U64 else [dtype, DType.S64, DType.U64][: 3 - is_signed]
    for choice in choices:
        if choice.bounds[0] <= least and most <= choice.bounds[1]:
            return choice, made.bounds
    extreme = max(least, most, key=abs)
    if numbers is None or abs(extreme) >= BEYOND:
        raise _too_wide(
            f"the result {'may need' if numbers is None else 'needs'} more than 64 bits"
        )
    raise _too_wide(f"the result {shortened(str(extreme))} does not fit in {choices[-1]}")


def partial_sums(totals: Sequence[float], factors: Sequence[Untyped]) -> list[Number]:
    """Numbers that f32 holds only if it holds every whole partial sum, in any order of adding.

    `totals` are sums of the magnitudes of terms, each a product of one number of each factor.
    """
    divisors = (gcd(*map(int, x.reals)) if all(n % 1 == 0 for n in x.reals) else 1 for x in factors)
    step = prod(divisor & -divisor for divisor in divisors)
    wholes = [int(n) for n in totals if isfinite(n) and WHOLE_IN_F32 < n <= WHOLE_IN_F64]
    return [float(n + more) for n in wholes for more in (0, min(step, n))]


def _too_wide(message: str) -> InputError:
    hint = "name a type for an operand: f64 rounds, and s64 wraps"
    return InputError("value.range", message, hint)


def power(base: float, exponent: float) -> float:
    """A reach for a product of up to `exponent` numbers that each have the reach `base`."""
    if base <= 1:
        return 1
    return base**exponent if exponent * log2(base) < 65 else BEYOND


def doubled(dtype: DType) -> DType:
    """f64 for f32, and c128 for c64. Any other type stays."""
    return {DType.F32: DType.F64, DType.C64: DType.C128}.get(dtype, dtype)


def _widest_integer(operands: Sequence[Operand]) -> DType:
    order = (DType.PRED, DType.S32, DType.S64, DType.U64)
    widest = max((x.dtype for x in operands), key=order.index)
    if widest is DType.U64 and any(x.bounds()[0] < 0 for x in operands):
        raise _too_wide("no integer type holds both a negative number and one of 2**63 or more")
    return widest


def _promote_pair(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=lambda dtype: (_KIND_ORDER[dtype.kind], dtype.bits))
    if low is high or low is DType.PRED:
        return high
    special = [dtype for dtype in (low, high) if dtype.is_narrow and dtype is not DType.BF16]
    if special and not (special == [high] and high.is_float and low.is_integer):
        hint = "convert one operand, or give both the same type"
        raise InputError("value.promotion", f"{a} and {b} have no common type", hint)
    if high.is_complex:
        return DType.C128 if low is DType.F64 else high
    if high.is_float:
        return DType.F32 if low.is_float and low.bits == high.bits else high
    if low.kind == high.kind:
        return high
    signed, unsigned = (low, high) if low.kind == "signed" else (high, low)
    if unsigned is DType.U64:
        return DType.F64
    return DType.integer(max(signed.bits, 2 * unsigned.bits), signed=True)
