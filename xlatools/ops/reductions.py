"""Applying a computation across arrays: `reduce`, `map` and `scan`."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from xlatools.ir import Computation
from xlatools.ops.attributes import boolean, integer, integers
from xlatools.ops.base import Op, attribute, callee, one_or_many, one_or_tuple, opcode
from xlatools.ops.combiners import (
    SHORT,
    Reducing,
    accumulator,
    any_order,
    as_ufunc,
    check_reduction,
    repeated,
    separate_ufuncs,
    with_ordered_zeros,
)
from xlatools.ops.traits import Role
from xlatools.shapes import Shape
from xlatools.values.arrays import flatten, in_common, overlap, widened
from xlatools.values.deferred import Array, Value, np

_MOST_TURNS = 1 << 15  # each takes a call of the combiner


@opcode("reduce")
class Reduce(Reducing):
    """Combines the elements along some dimensions, in an order that XLA leaves open."""

    dimensions: tuple[int, ...] = attribute(integers)
    to_apply: Computation = callee()
    takes_dynamic = True

    def infer(self, first: Shape, second: Shape, *rest: Shape) -> Shape:
        self.check_axes("dimensions", first)
        x, scalars = check_reduction(self, (first, second, *rest))
        kept = x.take([axis for axis in range(x.rank) if axis not in self.dimensions])
        return one_or_tuple([kept.with_dtype(scalar.dtype) for scalar in scalars])

    def halves(self, operands: Sequence[Array]) -> tuple[list[Array], Sequence[Array]]:
        """Along a reduced dimension, XLA pads a dynamic input with its initial value."""
        count = len(operands) // 2
        inputs, initial = list(operands[:count]), operands[count:]
        longest = [max(sizes) for sizes in zip(*(x.shape for x in inputs), strict=True)]
        for i, (x, value) in enumerate(zip(inputs, initial, strict=True)):
            dims = tuple(longest[a] if a in self.dimensions else n for a, n in enumerate(x.shape))
            if dims != x.shape:
                inputs[i] = np.full(dims, value, x.dtype)
                inputs[i][overlap(x.shape)] = x
        return super().halves([*inputs, *initial])

    def evaluate(self, *operands: Array) -> Value:
        inputs, initial = self.halves(operands)
        if ufunc := as_ufunc(self.to_apply):
            return with_ordered_zeros(self.by_ufunc, ufunc, inputs[0], initial[0])
        return self.combined(list(map(self.terms, inputs, initial)))

    def result_axis(self, operand: int, axis: int) -> int | None:
        return None if axis in self.dimensions else axis - sum(a < axis for a in self.dimensions)

    def tied_axes(self) -> list[list[tuple[int, int]]]:
        inputs, rank = range(len(self.operand_shapes) // 2), self.operand_shapes[0].rank
        return [[(i, axis) for i in inputs] for axis in range(rank) if axis not in self.dimensions]

    def terms(self, x: Array, initial: Array) -> Array:
        """What each element of the result combines, along a first dimension."""
        kept = [size for axis, size in enumerate(x.shape) if axis not in self.dimensions]
        axes = sorted(self.dimensions)
        count = prod(x.shape[axis] for axis in axes)
        rows = np.moveaxis(x, axes, range(len(axes))).reshape(count, *kept)
        return np.concatenate([np.broadcast_to(initial, (1, *kept)), rows])

    def combined(self, rows: list[Array], in_turn: bool = False) -> Value:
        count = len(rows[0]) - 1
        if in_turn or count <= SHORT:
            totals = [row[0, ...] for row in rows]
            for i in range(1, count + 1):
                totals = self.context.map(self.to_apply, [*totals, *(row[i, ...] for row in rows)])
            return one_or_many(totals)
        # Neighbours combine first, so that ties resolve as they would from left to right.
        while (count := len(rows[0])) > 1:
            pairs = [row[: count - 1 : 2] for row in rows] + [row[1::2] for row in rows]
            combined = self.context.map(self.to_apply, pairs)
            rows = [
                np.concatenate([new, old[-1:]]) if count % 2 else new
                for new, old in zip(combined, rows, strict=True)
            ]
        return one_or_many([row[0, ...] for row in rows])

    @property
    def rounds_in_combiner(self) -> bool:
        return self.accumulation is None and any(
            x.shape.dtype.is_inexact and x.opcode in ("add", "multiply") for x in self.to_apply
        )

    def evaluate_in_turn(self, *operands: Array) -> Value:
        rows = list(map(self.terms, *self.halves(operands)))
        if ufuncs := separate_ufuncs(self.to_apply):
            pairs = zip(ufuncs, rows, strict=True)
            return one_or_many([np.asarray(f.accumulate(x, dtype=x.dtype)[-1]) for f, x in pairs])
        return self.combined(rows, in_turn=True) if len(rows[0]) <= _MOST_TURNS else None

    @property
    def leaves_open(self) -> str | None:
        return self.may_repeat_initial if self.accumulation else "the order of a reduction"

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Value:
        inputs, initial = self.halves(operands)
        if self.accumulation is None:
            # A NaN upsets a comparison, so that the grouping matters as well as the order.
            if any(np.isnan(widened(x)).any() for x in inputs) and generator.random() < 0.5:
                return self.evaluate_in_turn(*operands)
            rows = list(map(self.terms, inputs, initial))
            order = np.append(0, 1 + any_order(generator, len(rows[0]) - 1))
            return self.combined([row[order] for row in rows])
        ufunc, count = as_ufunc(self.to_apply), prod(inputs[0].shape[i] for i in self.dimensions)
        start = repeated(generator, ufunc, initial[0], count)
        return None if start is None else self.by_ufunc(ufunc, inputs[0], start)

    def by_ufunc(self, ufunc: Any, x: Array, initial: Array) -> Any:
        start = accumulator(initial, ufunc)
        return ufunc.reduce(widened(x), self.dimensions, start.dtype, initial=start[()])

    def applications(self, x: Shape, *rest: Shape) -> int:
        return max(x.size - self.shape.arrays()[0].size, 0)


@opcode("map")
class Map(Op):
    """A computation of scalars, applied to each element."""

    to_apply: Computation = callee()
    dimensions: tuple[int, ...] = attribute(integers, ())
    takes_dynamic = True
    role = Role.ARITHMETIC

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        for i, x in enumerate(rest, 1):
            self.check_same_dims(first, x, i)
        if self.dimensions and self.dimensions != tuple(range(first.rank)):
            self.fault(
                "dimensions", "map works on all dimensions", "list them in order", "dimensions"
            )
        self.check_callee("to_apply", [Shape(x.dtype) for x in (first, *rest)])
        result = self.to_apply.root.shape
        if not result.is_scalar:
            message = f"{self.to_apply.name} returns {result}"
            self.fault("callee", message, "it must return a scalar", "to_apply")
        return first.with_dtype(result.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return self.context.map(self.to_apply, in_common(operands))[0]

    def tied_axes(self) -> list[list[tuple[int, int]]]:
        operands = range(len(self.operand_shapes))
        return [[(i, axis) for i in operands] for axis in range(self.shape.rank)]

    def applications(self, *operands: Shape) -> int:
        return self.shape.size


@opcode("scan")
class Scan(Op):
    """A loop along one dimension. Its body maps (inputs, carries) to (outputs, carries)."""

    dimensions: tuple[int, ...] = attribute(integers)
    num_carries: int = attribute(integer)
    to_apply: Computation = callee()
    is_reverse: bool = attribute(boolean, False)
    hints = ("is_associative",)
    role = Role.CONTROL
    steps_into_callees = is_control_flow = repeats = True

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        operands = (first, *rest)
        if not 0 <= self.num_carries < len(operands):
            message = f"{self.num_carries} of {len(operands)} operands cannot be carries"
            raise self.refusal(
                "operands", message, "list at least one input, then the carries", "num_carries"
            )
        count, axis = len(operands) - self.num_carries, self.the_axis(first)
        length, steps = first.dims[axis], []
        for i, x in enumerate(operands[:count]):
            if x.dims[axis : axis + 1] != (length,):
                message = f"{first} and {x} differ in dimension {axis}"
                raise self.refusal("dims", message, "all inputs must be equally long", i)
            steps.append(x.take([a for a in range(x.rank) if a != axis]))
        self.check_callee("to_apply", [*steps, *operands[count:]])
        result = self.to_apply.root.shape
        results = result.children if result.is_tuple else (result,)
        outputs = results[: max(len(results) - self.num_carries, 0)]
        carried = Shape.tuple_of(results[len(outputs) :])
        self.check_is(
            carried,
            Shape.tuple_of(operands[count:]),
            "what the body carries on",
            "to_apply",
            "callee",
        )
        if any(not y.is_array or y.rank < axis for y in outputs):
            message = (
                f"the outputs of {self.to_apply.name} cannot be stacked along dimension {axis}"
            )
            raise self.refusal("callee", message, "return arrays of enough dimensions", "to_apply")
        stacked = [y.with_dims((*y.dims[:axis], length, *y.dims[axis:])) for y in outputs]
        shapes = [*stacked, *carried.children]
        return Shape.tuple_of(shapes) if self.shape.is_tuple else one_or_tuple(shapes)

    def evaluate(self, *operands: Array) -> Value:
        count, axis = len(operands) - self.num_carries, self.dimensions[0]
        inputs, carries = [np.moveaxis(x, axis, 0) for x in operands[:count]], operands[count:]
        shapes = self.shape.arrays()
        outputs = [self.context.zeros(y) for y in shapes[: len(shapes) - len(carries)]]
        for i in range(len(inputs[0]))[:: -1 if self.is_reverse else 1]:
            arguments = [*(x[i, ...] for x in inputs), *carries]
            results = tuple(flatten(self.context.call(self.to_apply, arguments)))
            for output, row in zip(outputs, results, strict=False):
                np.moveaxis(output, axis, 0)[i] = row
            carries = results[len(outputs) :]
        return (*outputs, *carries) if self.shape.is_tuple else (*outputs, *carries)[0]

    def applications(self, x: Shape, *rest: Shape) -> int:
        return x.dims[self.dimensions[0]]
