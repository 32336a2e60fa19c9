"""`sort`, with any comparator, and `topk`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xlatools.ir import Computation
from xlatools.ops.attributes import boolean, integer, integers
from xlatools.ops.base import REALS, Op, attribute, callee, one_or_many, one_or_tuple, opcode
from xlatools.ops.combiners import any_order
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, dtype_of, overlap, same_values, total_order, widened
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import DISTINCT


@opcode("sort")
class Sort(Op):
    """Sorts the operands together along one dimension. The reference is always stable."""

    dimensions: tuple[int, ...] = attribute(integers)
    to_apply: Computation = callee()
    is_stable: bool = attribute(boolean, False)
    takes_dynamic = True
    role = Role.MOVEMENT

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        operands = (first, *rest)
        for i, x in enumerate(rest, 1):
            self.check_same_dims(first, x, i)
        self.check_callee(
            "to_apply", [Shape(x.dtype) for x in operands for _ in "ab"], Shape(DType.PRED)
        )
        self.the_axis(first)
        return one_or_tuple(operands)

    def evaluate(self, *operands: Array) -> Value:
        axis = self.dimensions[0]
        shared = overlap(*(x.shape for x in operands))
        rows = [np.moveaxis(x[shared], axis, -1) for x in operands]
        order = next((o for o in self.guesses(rows) if self.is_sorted(rows, o)), None)
        if order is None:
            order = self.network(rows)
        return one_or_many([np.moveaxis(np.take_along_axis(r, order, -1), -1, axis) for r in rows])

    @property
    def leaves_open(self) -> str | None:
        return None if self.is_stable else "the order of ties in an unstable sort"

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Value:
        axis = self.dimensions[0]
        order = any_order(generator, min(x.shape[axis] for x in operands))
        return self.evaluate(*(x.take(order, axis) for x in operands))

    def accepts(
        self, platform: Platform, operands: Sequence[Array], results: list[Array], given: list[bool]
    ) -> bool | None:
        """An unstable sort must give one permutation of all its operands, which is in order."""
        if self.is_stable or any(x.dtype.kind == "c" for x in operands):
            return None
        if any(x.shape != y.shape for x, y in zip(operands, results, strict=True)):
            return None
        before, after = (
            [np.moveaxis(cast(x, dtype_of(y)), self.dimensions[0], -1) for x, y in pairs]
            for pairs in (zip(each, results, strict=True) for each in (operands, results))
        )
        used = {x.name for x in self.to_apply.feeding([self.to_apply.root.name])}
        tied = [
            i for i, x in enumerate(self.to_apply.parameters[::2]) if given[i] or x.name in used
        ]

        def canonical(rows: list[Array]) -> Array:
            keys = np.array([total_order(rows[i]).astype(np.int64) for i in tied])
            return np.take_along_axis(keys, np.lexsort(keys)[None], -1)

        later_first = [x for row in after for x in (row[..., 1:], row[..., :-1])]
        is_sorted = not self.context.map(self.to_apply, later_first)[0].any()
        return is_sorted and np.array_equal(canonical(before), canonical(after))

    def guesses(self, rows: Sequence[Array]) -> Iterator[Array]:
        """The orders that comparators usually ask for. Trying them beats a sorting network."""
        keys = [widened(row) for row in rows]
        yield np.argsort(keys[0], axis=-1, kind="stable")
        if not dtype_of(rows[0]).is_complex:
            yield np.argsort(~total_order(rows[0]), axis=-1, kind="stable")
        for count in range(2, len(keys) + 1):
            yield np.lexsort(keys[:count][::-1], axis=-1)

    def misplaced(self, rows: Sequence[Array], first: Array, second: Array) -> Array:
        """True where the elements at the indices `second` belong before those at `first`."""
        pairs = [[np.take_along_axis(row, at, -1) for at in (first, second)] for row in rows]
        less = self.context.map(self.to_apply, [x for pair in pairs for x in pair])[0]
        greater = self.context.map(self.to_apply, [x for pair in pairs for x in pair[::-1]])[0]
        return np.where(less == greater, second < first, greater)

    def is_sorted(self, rows: Sequence[Array], order: Array) -> bool:
        return not self.misplaced(rows, order[..., :-1], order[..., 1:]).any()

    def network(self, rows: Sequence[Array]) -> Array:
        """A bitonic sort, which compares whole arrays at each step."""
        places = np.arange(rows[0].shape[-1])
        order = np.broadcast_to(places, rows[0].shape).copy()
        for level in range(max(places.size - 1, 0).bit_length()):
            for mask in ((2 << level) - 1, *(1 << k for k in reversed(range(level)))):
                low = places[(places < places ^ mask) & (places ^ mask < places.size)]
                a, b = order[..., low], order[..., low ^ mask]
                swap = self.misplaced(rows, a, b)
                order[..., low], order[..., low ^ mask] = np.where(swap, b, a), np.where(swap, a, b)
        return order

    def applications(self, x: Shape, *rest: Shape) -> int:
        return x.size * max(x.dims[self.dimensions[0]] - 1, 0).bit_length()

    @property
    def is_order_dependent(self) -> bool:
        return len(self.instruction.operands) > 1 and not self.is_stable

    def demands(self) -> Needs:
        used = {x.name for x in self.to_apply.feeding([self.to_apply.root.name])}
        return [
            (i, DISTINCT) for i, x in enumerate(self.to_apply.parameters[::2]) if x.name in used
        ]


@opcode("topk")
class TopK(Op):
    """The k largest or smallest elements of each row, and their indices. Ties keep their order."""

    k: int = attribute(integer)
    largest: bool = attribute(boolean, True)
    is_stable: bool = attribute(boolean, True)
    role = Role.MOVEMENT

    def infer(self, x: Shape) -> Shape:
        self.check_kind(x, ("pred", *REALS))
        if x.is_scalar:
            raise self.refusal("rank", "topk needs a row to choose from", "reshape the scalar", 0)
        if not 0 <= self.k <= x.dims[-1]:
            self.fault(
                "k", f"the rows of {x} do not have {self.k} elements", f"use 0 to {x.dims[-1]}", "k"
            )
        values = x.with_dims((*x.dims[:-1], self.k), (*x.dynamic[:-1], False))
        return Shape.tuple_of([values, values.with_dtype(DType.S32)])

    def evaluate(self, x: Array) -> Value:
        keys = total_order(x)
        order = np.argsort(~keys if self.largest else keys, axis=-1, kind="stable")[..., : self.k]
        return np.take_along_axis(x, order, -1), order

    def demands(self) -> Needs:
        return [(0, DISTINCT)]

    @property
    def leaves_open(self) -> str | None:
        return None if self.is_stable else "the order of ties in an unstable topk"

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Value:
        order = any_order(generator, operands[0].shape[-1])
        values, indices = self.evaluate(operands[0][..., order])
        return values, order[indices]

    def accepts(
        self, platform: Platform, operands: Sequence[Array], results: list[Array], given: list[bool]
    ) -> bool | None:
        """An unstable one must give distinct indices, at which the right values stand."""
        if self.is_stable:
            return None
        (values, indices), x = results, cast(operands[0], dtype_of(results[0]))
        ordered = np.sort(indices)
        if ((ordered < 0) | (ordered >= x.shape[-1])).any() or not np.diff(ordered).all():
            return False
        found = np.take_along_axis(x, indices, -1), self.evaluate(x)[0]
        return all(same_values(values, each).all() for each in found)
