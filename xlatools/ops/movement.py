"""Ops that move elements without changing them."""

import builtins
from collections.abc import Sequence
from math import prod

from xlatools.ops.attributes import Padding, integer, integers, paddings, ranges
from xlatools.ops.base import INTEGERS, Op, attribute, opcode
from xlatools.ops.ownership import Handed, writable
from xlatools.ops.traits import ALL_OPERANDS, FIRST_OPERAND, Needs, Role
from xlatools.shapes import DType, Shape
from xlatools.shapes.memory import ceil_div
from xlatools.text import counted
from xlatools.values.arrays import in_one_type, overlap, widened
from xlatools.values.deferred import Array, np
from xlatools.values.domain import Domain

PAST_THE_END = "the slice reaches past the dynamic size, where no value is defined"


class Movement(Op):
    role = Role.MOVEMENT
    passes_on = FIRST_OPERAND


class Picking(Movement):
    """Reads no more of its first operand than it writes."""

    @classmethod
    def bytes_moved(cls, operands: list[int], result: int) -> tuple[list[int], int]:
        return [min(size, result) for size in operands[:1]] + operands[1:], result


@opcode("broadcast")
class Broadcast(Movement):
    """Operand dimension i becomes result dimension dimensions[i]; the others repeat it."""

    dimensions: tuple[int, ...] = attribute(integers, ())
    needs_shape = takes_dynamic = True
    rearranges = True

    def infer(self, x: Shape) -> Shape:
        result = self.shape
        if self.check_one_per_axis("dimensions", x) & self.check_axes("dimensions", result):
            for i, axis in enumerate(self.dimensions):
                if x.dims[i] != result.dims[axis]:
                    message = (
                        f"dimension {i} of {x} has size {x.dims[i]}, "
                        f"but dimension {axis} of {result} has size {result.dims[axis]}"
                    )
                    stretches = "to stretch a dimension of size 1, reshape it away first"
                    hint = stretches if x.dims[i] == 1 else "map it to a dimension of its size"
                    self.fault("size", message, hint, "dimensions")
        return result.with_dtype(x.dtype)

    def result_axis(self, operand: int, axis: int) -> int | None:
        return self.dimensions[axis]

    def evaluate(self, x: Array) -> Array:
        if not x.ndim:
            return np.broadcast_to(x, self.shape.dims)
        sizes = dict(zip(self.dimensions, x.shape, strict=True))
        dims = [sizes.get(axis, size) for axis, size in enumerate(self.shape.dims)]
        ordered = x.transpose(np.argsort(self.dimensions)) if x.ndim > 1 else x
        return np.broadcast_to(ordered.reshape([sizes.get(a, 1) for a in range(len(dims))]), dims)


@opcode("reshape")
class Reshape(Movement):
    """The same elements in row-major order, with the declared dimensions."""

    inferred_dimension: int | None = attribute(integer, None)
    needs_shape = takes_dynamic = True
    rearranges = True

    def infer(self, x: Shape) -> Shape:
        if x.size != self.shape.size:
            message = (
                f"{x} has {counted(x.size, 'element')}, but {self.shape} has {self.shape.size:,}"
            )
            self.fault("size", message, "a reshape keeps the number of elements", "shape")
        return self.shape.with_dtype(x.dtype)

    def evaluate(self, x: Array) -> Array:
        dims = list(self.shape.dims)
        if x.size == self.shape.size:
            return x.reshape(dims)
        free = [axis for axis, dynamic in enumerate(self.shape.dynamic) if dynamic]
        source = self.operand_shapes[0]
        short = [axis for axis in range(x.ndim) if source.dynamic[axis]]
        if len(free) == len(short) > 1 and all(
            (prod(source.dims[:a]), source.dims[a]) == (prod(dims[:b]), dims[b])
            for a, b in zip(short, free, strict=True)
        ):
            sizes = {b: x.shape[a] for a, b in zip(short, free, strict=True)}
            return x.reshape([sizes.get(axis, size) for axis, size in enumerate(dims)])
        if len(free) != 1 or x.size % (rest := self.shape.size // dims[free[0]]):
            raise self.unsupported(
                "cannot tell the dynamic sizes of the result", "use dynamic-reshape"
            )
        dims[free[0]] = x.size // rest
        return x.reshape(dims)


@opcode("transpose")
class Transpose(Movement):
    """Result dimension i is operand dimension dimensions[i]."""

    dimensions: tuple[int, ...] = attribute(integers)
    takes_dynamic = True
    rearranges = True

    def infer(self, x: Shape) -> Shape:
        self.check_one_per_axis("dimensions", x)
        self.check_axes("dimensions", x)
        self.stop_on_faults()
        return x.take(self.dimensions)

    def result_axis(self, operand: int, axis: int) -> int | None:
        return self.dimensions.index(axis)

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.dimensions)


@opcode("reverse")
class Reverse(Movement):
    """The elements in the opposite order along some dimensions."""

    dimensions: tuple[int, ...] = attribute(integers)
    takes_dynamic = True

    def infer(self, x: Shape) -> Shape:
        self.check_axes("dimensions", x)
        return x

    def evaluate(self, x: Array) -> Array:
        return np.flip(x, self.dimensions)


@opcode("slice")
class Slice(Picking):
    """A range, with a stride, of each dimension."""

    slice: tuple[builtins.slice, ...] = attribute(ranges)
    takes_dynamic = True

    def infer(self, x: Shape) -> Shape:
        if self.check_one_per_axis("slice", x):
            for axis, (cut, size) in enumerate(zip(self.slice, x.dims, strict=True)):
                if not 0 <= cut.start <= cut.stop <= size:
                    message = f"[{cut.start}:{cut.stop}] does not fit dimension {axis} of {x}"
                    self.fault("range", message, f"keep 0 <= start <= limit <= {size}", "slice")
                if cut.step < 1:
                    self.fault(
                        "stride", f"the stride cannot be {cut.step}", "use 1 or more", "slice"
                    )
        self.stop_on_faults()
        dims = [ceil_div(cut.stop - cut.start, cut.step) for cut in self.slice]
        return x.with_dims(dims, (d and size > 1 for d, size in zip(x.dynamic, dims, strict=True)))

    def evaluate(self, x: Array) -> Array:
        result = x[self.slice]
        if any(
            size == 0 < bound == 1
            for size, bound in zip(result.shape, self.shape.dims, strict=True)
        ):
            raise self.unsupported(PAST_THE_END)
        return result


class _DynamicWindow(Movement):
    """A window whose start is known only at run time, and is clamped to keep it inside."""

    takes_dynamic = True

    def result_shape(self, operands: Sequence[Shape]) -> Shape:
        """The first operand may be a buffer, which an update gives back."""
        if not operands or operands[0].dtype is not DType.BUFFER:
            return super().result_shape(operands)
        result = super().result_shape([operands[0].children[0], *operands[1:]])
        return operands[0] if self.updates_in_place else result

    def check_starts(self, x: Shape, starts: Sequence[Shape], first: int) -> None:
        as_vector = len(starts) == 1 and starts[0].dims == (x.rank,)  # the old form
        if len(starts) != x.rank and not as_vector:
            message = (
                f"{x} needs {counted(x.rank, 'start index', 'start indices')}, not {len(starts)}"
            )
            self.fault("operands", message, "give one scalar for each dimension", "opcode")
        for i, start in enumerate(starts, first):
            if self.check_kind(start, INTEGERS, i) and not as_vector:
                self.check_scalar(start, "a start index", i)
                self.check_same_type(starts[0], start, i)

    def window(self, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
        """The slices at these starts, clamped to the operand's bounds whatever its dynamic sizes."""
        wanted = [start for array in starts for start in widened(array).ravel().tolist()]
        bounds = self.operand_shapes[0].dims
        lows = [max(0, min(w, n - size)) for w, n, size in zip(wanted, bounds, sizes, strict=True)]
        return tuple(slice(low, low + size) for low, size in zip(lows, sizes, strict=True))

    def starts_inside(self, window: Shape, first: int) -> Needs:
        sizes = zip(self.operand_shapes[0].dims, window.dims, strict=True)
        return [
            (i, Domain(0, n - taken, is_index=True)) for i, (n, taken) in enumerate(sizes, first)
        ]


@opcode("dynamic-slice")
class DynamicSlice(_DynamicWindow, Picking):
    """A window of the operand, at a start that is clamped to keep it inside."""

    dynamic_slice_sizes: tuple[int, ...] = attribute(integers)

    def infer(self, x: Shape, *starts: Shape) -> Shape:
        self.check_starts(x, starts, 1)
        key, sizes = "dynamic_slice_sizes", self.dynamic_slice_sizes
        if self.check_one_per_axis(key, x):
            for axis, (size, limit) in enumerate(zip(sizes, x.dims, strict=True)):
                if not 0 <= size <= limit:
                    message = f"size {size} does not fit dimension {axis} of {x}"
                    self.fault("size", message, f"use 0 to {limit}", key)
        self.stop_on_faults()
        whole = zip(x.dynamic, sizes, x.dims, strict=True)
        return x.with_dims(sizes, (dynamic and size == bound for dynamic, size, bound in whole))

    def evaluate(self, x: Array, *starts: Array) -> Array:
        sizes, bounds = self.dynamic_slice_sizes, self.operand_shapes[0].dims
        result = x[self.window(starts, sizes)]
        if result.shape != sizes and any(
            n < size < bound for n, size, bound in zip(result.shape, sizes, bounds, strict=True)
        ):
            raise self.unsupported(PAST_THE_END)
        # A view would keep the whole buffer alive, and from being updated in place.
        return result.copy() if 2 * result.size <= x.size and 0 not in x.strides else result

    def demands(self) -> Needs:
        return self.starts_inside(self.shape, 1)


@opcode("dynamic-update-slice")
class DynamicUpdateSlice(_DynamicWindow):
    """The operand with a window replaced, at a start that is clamped to keep it inside."""

    updates_in_place = consumes = True

    def infer(self, x: Shape, update: Shape, *starts: Shape) -> Shape:
        self.check_starts(x, starts, 2)
        self.check_same_type(x, update, 1)
        if update.rank != x.rank or any(u > n for u, n in zip(update.dims, x.dims, strict=True)):
            hint = "give it the operand's rank, and no larger dimension"
            self.fault("size", f"the update {update} does not fit in {x}", hint, 1)
        return x

    def evaluate(self, *operands: Array) -> Array:
        return self.consume(Handed(operands))

    def consume(self, operands: Handed) -> Array:
        operands[:2] = in_one_type(*operands[:2])
        result = writable(operands, 0)
        _, update, *starts = operands.taken()
        window = self.window(starts, self.operand_shapes[1].dims)
        target: Array = result[window] if window else result
        shared = overlap(target.shape, update.shape)
        target[shared] = update[shared]
        return result

    def demands(self) -> Needs:
        return self.starts_inside(self.operand_shapes[1], 2)

    @classmethod
    def bytes_moved(cls, operands: list[int], result: int) -> tuple[list[int], int]:
        return [size if i else 0 for i, size in enumerate(operands)], sum(operands[1:2])


@opcode("concatenate")
class Concatenate(Movement):
    """The operands, joined along one dimension."""

    dimensions: tuple[int, ...] = attribute(integers)
    takes_dynamic = True
    passes_on = ALL_OPERANDS

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        axis = self.the_axis(first)
        others = [a for a in range(first.rank) if a != axis]
        for i, x in enumerate(rest, 1):
            self.check_same_type(first, x, i)
            if x.rank != first.rank or x.take(others).dims != first.take(others).dims:
                message = f"{first} and {x} differ outside dimension {axis}"
                self.fault("dims", message, "only the joined dimension may differ", i)
        self.stop_on_faults()
        dims = list(first.dims)
        dims[axis] += sum(x.dims[axis] for x in rest)
        return first.with_dims(
            dims, map(any, zip(*(x.dynamic for x in (first, *rest)), strict=True))
        )

    def evaluate(self, *arrays: Array) -> Array:
        axis = self.dimensions[0]
        shared = list(overlap(*(x.shape for x in arrays)))
        shared[axis] = slice(None)
        return np.concatenate([x[tuple(shared)] for x in in_one_type(*arrays)], axis)


def _padded_size(size: int, padding: Padding) -> int:
    return padding.low + size + max(size - 1, 0) * padding.interior + padding.high


@opcode("pad")
class Pad(Movement):
    """A value put between the elements, then around them. Negative padding cuts."""

    padding: tuple[Padding, ...] = attribute(paddings, ())
    takes_dynamic = True

    def infer(self, x: Shape, value: Shape) -> Shape:
        self.check_scalar(value, "the padding value", 1)
        self.check_same_type(x, value, 1)
        self.check_one_per_axis("padding", x)
        self.stop_on_faults()
        dims = list(map(_padded_size, x.dims, self.padding))
        for axis, (padding, size) in enumerate(zip(self.padding, dims, strict=True)):
            if padding.interior < 0:
                message = f"interior padding cannot be {padding.interior}"
                self.fault("padding", message, "use 0 or more", "padding")
            elif size < 0:
                message = f"the padding leaves dimension {axis} of {x} with size {size}"
                self.fault("padding", message, "cut less", "padding")
        return x.with_dims(dims, x.dynamic)

    def evaluate(self, x: Array, value: Array) -> Array:
        dims = [max(_padded_size(n, p), 0) for n, p in zip(x.shape, self.padding, strict=True)]
        x, value = in_one_type(x, value)
        result = np.full(dims, value)
        sources, targets = [], []
        for size, total, (low, _, interior) in zip(x.shape, dims, self.padding, strict=True):
            step = interior + 1
            first = max(ceil_div(-low, step), 0)
            stop = max(min(ceil_div(total - low, step), size), first)
            sources.append(slice(first, stop))
            targets.append(slice(low + first * step, low + stop * step, step))
        result[tuple(targets)] = x[tuple(sources)]
        return result
