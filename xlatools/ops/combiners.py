"""The computations that reductions and scatters combine elements with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from xlatools.ir import Computation
from xlatools.ops.base import Op, one_or_tuple
from xlatools.ops.traits import FIRST_OPERAND, Needs, Role
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import dtype_of, in_common, in_double, total_order, widened
from xlatools.values.deferred import Array, np
from xlatools.values.domain import POSITIVE, Domain, Use
from xlatools.values.floats import FORMATS

SHORT = 32
"""XLA:CPU combines up to so many elements from left to right, and more of them as a tree."""

_UFUNCS = {
    "add": "add",
    "multiply": "multiply",
    "maximum": "maximum",
    "minimum": "minimum",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}


def simple_opcode(computation: Computation) -> str | None:
    """The opcode, if the computation is just one commutative op on its two parameters."""
    root, names = computation.root, [parameter.name for parameter in computation.parameters]
    simple = root.opcode in _UFUNCS and len(names) == 2 and sorted(root.operands) == sorted(names)
    return root.opcode if simple else None


def separate_ufuncs(computation: Computation) -> list[Any] | None:
    """NumPy's function for each result, if each is one commutative op on its own two parameters."""
    results, names = computation.results, [parameter.name for parameter in computation.parameters]
    if all(
        x.opcode in _UFUNCS and sorted(x.operands) == sorted(names[i :: len(results)])
        for i, x in enumerate(results)
    ):
        return [getattr(np, _UFUNCS[x.opcode]) for x in results]
    return None


def identity(opcode: str, dtype: DType) -> float:
    """The value that a reduction with this opcode starts from."""
    low: float
    high: float
    if dtype.is_inexact:
        form = FORMATS[dtype.real]
        high = float("inf") if form.has_payload else form.largest
        low = 2.0**-127 if dtype is DType.F8E8M0FNU else -high  # that type has no sign
    else:
        low, high = dtype.bounds
    all_bits = -1 if dtype.kind == "signed" else high
    return {"multiply": 1, "maximum": low, "minimum": high, "and": all_bits}.get(opcode, 0)


class Reducing(Op):
    """Combines elements with `to_apply`, from initial values that follow its inputs."""

    role = Role.ACCUMULATION
    keeps_sign_of = FIRST_OPERAND
    combiner_key: ClassVar[str] = "to_apply"

    @property
    def accumulation(self) -> str | None:
        return simple_opcode(getattr(self, self.combiner_key))

    @property
    def initial_values(self) -> slice:
        return slice(-(len(self.instruction.operands) // 2), None)

    @property
    def may_repeat_initial(self) -> str | None:
        """For `leaves_open`, where a repeated initial value would show."""
        shows = self.accumulation in ("add", "multiply")
        return "how often a reduction applies its initial value" if shows else None

    def halves(self, operands: Sequence[Array]) -> tuple[list[Array], Sequence[Array]]:
        """The inputs, cut to the sizes of any dynamic one, and the initial values."""
        count = len(operands) // 2
        return in_common(operands[:count]), operands[count:]

    def demands(self) -> Needs:
        # Most combiners that are not one operation pick the largest element and its index.
        scores = [(0, Domain(use=Use.SCORE))] if self.accumulation in (None, "maximum") else []
        if self.accumulation is None:
            return scores
        start = identity(self.accumulation, self.operand_shapes[-1].dtype)
        return [*scores, (len(self.operand_shapes) - 1, Domain(start, start))]

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        """A sum that divides is one of weights, which must not cancel."""
        return super().operand_domains([x & POSITIVE if x.divides else x for x in results])


def as_ufunc(computation: Computation) -> Any:
    """NumPy's function for a simple computation, or None."""
    name = simple_opcode(computation)
    return name and getattr(np, _UFUNCS[name])


def any_order(generator: np.random.Generator, count: int) -> Array:
    """A permutation. Often it is the reverse, which swaps every pair and which devices favour."""
    return np.arange(count)[::-1] if generator.random() < 0.25 else generator.permutation(count)


def repeated(
    generator: np.random.Generator, ufunc: Any, initial: Array, count: int
) -> Array | None:
    """The initial value of `count` terms, applied several times. None if that cannot matter.

    Each block of a long reduction may start from it, and be padded with it.
    """
    if count <= SHORT or initial == ufunc.identity:
        return None
    again = np.full(generator.integers(1, count // 8 + 2 * SHORT), accumulator(initial, ufunc))
    return np.asarray(ufunc.reduce(again, dtype=again.dtype))


def accumulator(x: Array, ufunc: Any, *, stepwise: bool = False) -> Array:
    """`x` in the type to accumulate in: f64 where each step would round.

    With `stepwise` each step does round, to the type that XLA:CPU computes in.
    """
    dtype = dtype_of(x)
    if not (dtype.is_inexact and ufunc in (np.add, np.multiply)):
        return widened(x)
    return (widened(x) if dtype.is_narrow else x) if stepwise else in_double(x)


def with_ordered_zeros(combine: Callable[..., Any], ufunc: Any, *arrays: Array) -> Array:
    """`combine(ufunc, *arrays)`, in which -0 counts as less than 0. To NumPy they are equal."""
    result = np.asarray(combine(ufunc, *arrays))
    if ufunc in (np.maximum, np.minimum) and result.dtype.kind == "f" and not result.all():
        floats = [widened(x).astype(result.dtype, copy=False) for x in arrays]
        if any(((x == 0) & np.signbit(x)).any() for x in floats):
            ranks = combine(ufunc, *map(total_order, floats))
            return np.where(result == 0, np.copysign(result, np.sign(ranks)), result)
    return result


def check_combiner(op: Op, key: str, values: Sequence[Shape], rule: str = "callee") -> list[Shape]:
    """The combiner takes two scalars for each of `values`, and gives one. Returns those."""
    computation: Computation = getattr(op, key)
    scalars = [Shape(value.dtype) for value in values]
    op.check_callee(key, scalars * 2, None, rule)
    result = computation.root.shape
    wanted = Shape.tuple_of(scalars) if result.is_tuple else one_or_tuple(scalars)
    op.check_is(result, wanted, f"the result of {computation.name}", key, rule)
    op.stop_on_faults()
    return result.arrays()


def check_reduction(op: Op, operands: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Check N inputs and N initial values. Returns the first input and the scalar results."""
    count, odd = divmod(len(operands), 2)
    if odd:
        message = (
            f"{op.opcode} needs an initial value for each input, but has {len(operands)} operands"
        )
        raise op.refusal(
            "operands", message, "list the inputs, then their initial values", "opcode"
        )
    inputs, initial = operands[:count], operands[count:]
    for i, (x, value) in enumerate(zip(inputs, initial, strict=True)):
        op.check_same_dims(inputs[0], x, i)
        op.check_scalar(value, "an initial value", count + i)
        op.check_same_type(x, value, count + i)
    return inputs[0], check_combiner(op, "to_apply", initial)
