"""`gather` and `scatter`, which share their dimension numbers under different names.

Rules carry their numbers in the StableHLO specification, such as `gather.C21`.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, ClassVar

from xlatools.ir import Computation
from xlatools.ops.attributes import boolean, integer, integers
from xlatools.ops.base import Op, attribute, callee, one_or_many, one_or_tuple, opcode
from xlatools.ops.combiners import (
    accumulator,
    any_order,
    as_ufunc,
    check_combiner,
    simple_opcode,
    with_ordered_zeros,
)
from xlatools.ops.movement import PAST_THE_END, Picking
from xlatools.ops.ownership import Handed, writable
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role
from xlatools.shapes import Shape
from xlatools.text import braced, counted
from xlatools.values.arrays import cast, dtype_of, numpy_type, overlap, same_values, widened
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import Domain

Axes = tuple[int, ...]

PROMISES = ("indices_are_sorted", "unique_indices")

_SPARSE = 8
"""With so many elements for each update, sorting the updates beats a pass over the elements."""
_MOST_CELLS = 1 << 24  # past this, looking for overlaps would cost more than the scatter
_RULES = {  # the numbers in gather and in scatter
    "rank": ("C1", "C2"),
    "vector": ("C2", "C22"),
    "map length": ("C3", "C19"),
    "window order": ("C4", "C7"),
    "window range": ("C5", "C8"),
    "dropped overlap": ("C6", "C9"),
    "dropped order": ("C7", "C10"),
    "dropped range": ("C8", "C11"),
    "batching order": ("C10", "C12"),
    "batching range": ("C11", "C13"),
    "paired unique": ("C13", "C14"),
    "paired range": ("C14", "C15"),
    "paired vector": ("C15", "C16"),
    "paired count": ("C16", "C17"),
    "paired size": ("C17", "C18"),
    "map overlap": ("C18", "C20"),
    "map range": ("C19", "C21"),
}


class _Indexed(Op):
    """The windows of an operand that an array of start indices picks."""

    index_vector_dim: int = attribute(integer)
    indices_are_sorted: bool = attribute(boolean, False)
    takes_dynamic = True

    keys: ClassVar[tuple[str, str, str, str, str]]
    """The attributes for the window, dropped, mapped, operand batching and paired dimensions."""

    @property
    def roles(self) -> tuple[Axes, Axes, Axes, Axes, Axes]:
        window, dropped, mapped, batching, paired = (getattr(self, key) for key in self.keys)
        return window, dropped, mapped, batching, paired

    def rule(self, name: str) -> str:
        return _RULES[name][self.opcode == "scatter"]

    def batch_axes(self, rank: int) -> list[int]:
        """The dimensions of the indices that count windows."""
        return [axis for axis in range(rank) if axis != self.index_vector_dim]

    def window_axes(self, rank: int) -> list[int]:
        """The dimensions of the operand that a window keeps."""
        _, dropped, _, batching, _ = self.roles
        return [axis for axis in range(rank) if axis not in dropped + batching]

    def check_numbers(self, x: Shape, indices: Shape, at: int) -> None:
        window, dropped, mapped, batching, _ = self.roles
        window_key, dropped_key, map_key, batching_key, _ = self.keys
        if not indices.dtype.is_integer:
            self.fault(
                "I2", f"the indices are {indices.dtype}, not integers", "convert them to s32", at
            )
        if len(window) + len(dropped) + len(batching) != x.rank:
            message = (
                f"{x} has {counted(x.rank, 'dimension')}, but {window_key} has {len(window)}, "
                f"{dropped_key} {len(dropped)} and {batching_key} {len(batching)}"
            )
            self.fault(
                self.rule("rank"), message, f"the three lengths must add up to {x.rank}", window_key
            )
        if self.check_vector(indices):
            rank = len(self.batch_axes(indices.rank)) + len(window)
            owner = "the result" if self.opcode == "gather" else "the updates"
            self.check_range(window_key, rank, owner, self.rule("window range"))
        self.check_order(window_key, "window order", strictly=True)
        self.check_order(dropped_key, "dropped order")
        self.check_order(batching_key, "batching order")
        for key, name in ((dropped_key, "dropped"), (batching_key, "batching"), (map_key, "map")):
            self.check_range(key, x.rank, x, self.rule(f"{name} range"))
        for key, axes, name in (
            (dropped_key, dropped, "dropped overlap"),
            (map_key, mapped, "map overlap"),
        ):
            if twice := [axis for axis in axes + batching if (axes + batching).count(axis) > 1]:
                where = f"{key} and {batching_key}" if batching else key
                self.fault(
                    self.rule(name),
                    f"dimension {twice[0]} is named twice in {where}",
                    "name it once",
                    key,
                )
        self.check_pairs(x, indices)

    def check_vector(self, indices: Shape) -> bool:
        axis, key = self.index_vector_dim, self.keys[2]
        if not 0 <= axis <= indices.rank:
            hint = f"use 0 to {indices.rank}; {indices.rank} means that each index is one number"
            self.fault(
                self.rule("vector"),
                f"index_vector_dim={axis} is outside {indices}",
                hint,
                "index_vector_dim",
            )
            return False
        length, count = (*indices.dims, 1)[axis], len(self.roles[2])
        if count != length:
            message = (
                f"{key} has {counted(count, 'entry', 'entries')}, but each index vector has {length} "
                f"(index_vector_dim={axis} of {indices})"
            )
            hint = f"name {counted(length, 'operand dimension')}, or change index_vector_dim"
            self.fault(self.rule("map length"), message, hint, key)
        return True

    def check_order(self, key: str, name: str, *, strictly: bool = False) -> None:
        axes = getattr(self, key)
        wanted = sorted(set(axes) if strictly else axes)
        if list(axes) != wanted:
            message = (
                f"{key}={braced(axes)} must be ascending{', without repeats' if strictly else ''}"
            )
            self.fault(self.rule(name), message, f"write {braced(wanted)}", key)

    def check_pairs(self, x: Shape, indices: Shape) -> None:
        *_, batching, paired = self.roles
        *_, batching_key, key = self.keys
        self.check_distinct(key, self.rule("paired unique"))
        self.check_range(key, indices.rank, indices, self.rule("paired range"))
        if self.index_vector_dim in paired:
            message = f"dimension {self.index_vector_dim} is both index_vector_dim and in {key}"
            self.fault(self.rule("paired vector"), message, "give each dimension one role", key)
        if len(batching) != len(paired):
            message = f"{batching_key}={braced(batching)} and {key}={braced(paired)} do not pair up"
            self.fault(self.rule("paired count"), message, "name as many in each", key)
            return
        for a, b in zip(batching, paired, strict=True):
            if 0 <= a < x.rank and 0 <= b < indices.rank and x.dims[a] != indices.dims[b]:
                message = (
                    f"batching dimension {a} of {x} has size {x.dims[a]}, "
                    f"but dimension {b} of {indices} has size {indices.dims[b]}"
                )
                self.fault(self.rule("paired size"), message, "pair dimensions of equal size", key)

    def interleaved(self, batch_rank: int) -> list[int]:
        """Where (batch dimensions..., window dimensions...) stand in the result or the updates."""
        window = self.roles[0]
        return [*(axis for axis in range(batch_rank + len(window)) if axis not in window), *window]

    def starts(self, rank: int, indices: Array) -> list[Array]:
        """For each operand dimension, where every window starts, before any clamping."""
        _, _, mapped, batching, paired = self.roles
        vectors = widened(indices)
        if vectors.dtype == np.uint64:
            vectors = np.minimum(vectors, np.iinfo(np.int64).max)
        if self.index_vector_dim == vectors.ndim:
            vectors = vectors[..., None]
        vectors = np.moveaxis(vectors, self.index_vector_dim, 0).astype(np.int64)
        batch, axes = vectors.shape[1:], self.batch_axes(indices.ndim)
        starts = [np.zeros((), np.int64)] * rank
        for k, axis in enumerate(mapped):
            starts[axis] = vectors[k]
        for axis, partner in zip(batching, paired, strict=True):
            starts[axis] = np.indices(batch, sparse=True)[axes.index(partner)]
        return [np.broadcast_to(start, batch) for start in starts]

    @property
    def trusts_operands(self) -> bool:
        return (
            self.indices_are_sorted or self.instruction.attributes.get("unique_indices") == "true"
        )

    def index_domain(self, window: dict[int, int]) -> Domain:
        """The indices that keep a window inside, given its size along some dimensions."""
        dims, mapped = self.operand_shapes[0].dims, self.roles[2]
        high = min((dims[axis] - max(window.get(axis, 1), 1) for axis in mapped), default=0)
        domain = Domain(0, max(high, 0), ascending=self.indices_are_sorted, is_index=True)
        return domain._replace(vector=max(len(mapped), 1))

    def broken_promises(self, indices: Array) -> list[str]:
        """The attributes that are untrue of these indices."""
        is_broken = self.indices_are_sorted and indices.size and not self.are_sorted(indices)
        return ["indices_are_sorted"] if is_broken else []

    def are_sorted(self, indices: Array) -> bool:
        """True if the indices ascend within each batch that the batching dimensions make."""
        _, _, mapped, batching, _ = self.roles
        starts = [start.reshape(-1) for start in self.starts(self.operand_shapes[0].rank, indices)]
        batches, vectors = [starts[a] for a in batching], [starts[a] for a in mapped[::-1]]
        written = np.arange(starts[0].size)
        ascending = np.lexsort([written, *vectors, *batches])
        return np.array_equal(ascending, np.lexsort([written, *batches]))


@opcode("gather")
class Gather(_Indexed, Picking):
    """A slice of the operand for each start index, clamped to keep the slice inside."""

    offset_dims: Axes = attribute(integers)
    collapsed_slice_dims: Axes = attribute(integers)
    start_index_map: Axes = attribute(integers)
    operand_batching_dims: Axes = attribute(integers, ())
    start_indices_batching_dims: Axes = attribute(integers, ())
    slice_sizes: Axes = attribute(integers)
    keys = (
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    )

    def infer(self, x: Shape, indices: Shape) -> Shape:
        self.check_numbers(x, indices, 1)
        if self.check_one_per_axis("slice_sizes", x, "C20"):
            self.check_sizes(x)
        self.stop_on_faults()
        batch, kept = indices.take(self.batch_axes(indices.rank)), self.window_axes(x.rank)
        joined = x.with_dims(
            (*batch.dims, *(self.slice_sizes[axis] for axis in kept)),
            (*batch.dynamic, *(x.dynamic[a] and self.slice_sizes[a] == x.dims[a] for a in kept)),
        )
        order = self.interleaved(batch.rank)
        return joined.take([order.index(axis) for axis in range(joined.rank)])

    def result_axis(self, operand: int, axis: int) -> int | None:
        x, indices = self.operand_shapes
        batch = self.batch_axes(indices.rank)
        axes = [*((1, a) for a in batch), *((0, a) for a in self.window_axes(x.rank))]
        is_cut = not operand and self.slice_sizes[axis] != x.dims[axis]
        return (
            None
            if is_cut
            else dict(zip(axes, self.interleaved(len(batch)), strict=True)).get((operand, axis))
        )

    def check_sizes(self, x: Shape) -> None:
        for axis, (size, limit) in enumerate(zip(self.slice_sizes, x.dims, strict=True)):
            if not 0 <= size <= limit:
                message = f"slice size {size} does not fit dimension {axis} of {x}"
                self.fault(
                    "C21",
                    message,
                    f"use 0 to {limit}; {limit} takes the whole dimension",
                    "slice_sizes",
                )
            for rule, key in (("C9", "collapsed_slice_dims"), ("C12", "operand_batching_dims")):
                if size > 1 and axis in getattr(self, key):
                    message = f"dimension {axis} is in {key}, but its slice size is {size}"
                    self.fault(
                        rule,
                        message,
                        "set that slice size to 1, or keep the dimension",
                        "slice_sizes",
                    )

    def evaluate(self, x: Array, indices: Array) -> Array:
        kept = self.window_axes(x.ndim)
        batch = [indices.shape[a] for a in self.batch_axes(indices.ndim)]
        bounds = self.operand_shapes[0].dims
        sizes = [self.slice_sizes[axis] if axis in kept else 1 for axis in range(x.ndim)]
        sizes = [
            n if axis in kept and size == bounds[axis] else size
            for axis, (size, n) in enumerate(zip(sizes, x.shape, strict=True))
        ]
        dims = (*batch, *(sizes[axis] for axis in kept))
        if prod(dims) == 0 or 0 in self.slice_sizes:
            picked = np.zeros(dims, x.dtype)
        elif x.ndim == 0:
            picked = np.broadcast_to(x, dims)
        else:
            starts = zip(self.starts(x.ndim, indices), bounds, self.slice_sizes, strict=True)
            clamped = tuple(np.clip(start, 0, bound - size) for start, bound, size in starts)
            if x.shape != bounds and any(
                start.max() + size > n
                for start, size, n in zip(clamped, sizes, x.shape, strict=True)
            ):
                raise self.unsupported(PAST_THE_END)
            raw = x.view(f"V{x.itemsize}")  # stride tricks lose the narrow types
            windows = np.lib.stride_tricks.sliding_window_view(raw, sizes)
            picked = np.asarray(windows[clamped]).view(x.dtype).reshape(dims)
        return picked.transpose(np.argsort(self.interleaved(len(batch))))

    def demands(self) -> Needs:
        return [(1, self.index_domain(dict(enumerate(self.slice_sizes))))]


def _rounds(targets: Array, only_last: bool) -> tuple[Array, Array, list[int]]:
    """Each round applies one update to every element that still has some.

    Gives the elements, the busiest first, so that a round takes the first so many of them; the
    updates, round after round; and the number in each round.
    """
    order = np.argsort(targets, kind="stable")
    firsts = np.flatnonzero(np.diff(targets[order], prepend=-1))
    counts = np.diff(firsts, append=targets.size)
    if only_last:
        firsts, counts = firsts + counts - 1, np.ones_like(counts)
    firsts = firsts[np.argsort(-counts, kind="stable")]
    sizes = np.cumsum(np.bincount(counts)[::-1])[::-1][1:]
    turns = np.repeat(np.arange(sizes.size), sizes)
    places = np.arange(turns.size) - (np.cumsum(sizes) - sizes)[turns]
    return targets[order[firsts]], order[firsts[places] + turns], sizes.tolist()


@opcode("scatter")
class Scatter(_Indexed):
    """Combines a window of updates into the inputs at each start index, in row-major order.

    A window that is partly outside is dropped whole, as XLA does.
    """

    update_window_dims: Axes = attribute(integers)
    inserted_window_dims: Axes = attribute(integers)
    scatter_dims_to_operand_dims: Axes = attribute(integers)
    input_batching_dims: Axes = attribute(integers, ())
    scatter_indices_batching_dims: Axes = attribute(integers, ())
    unique_indices: bool = attribute(boolean, False)
    to_apply: Computation = callee()
    keys = (
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    )
    role = Role.ACCUMULATION
    updates_in_place = consumes = True

    def infer(self, first: Shape, second: Shape, third: Shape, *rest: Shape) -> Shape:
        operands = (first, second, third, *rest)
        count = len(operands) // 2
        if len(operands) % 2 == 0:
            message = (
                f"scatter takes N inputs, the indices and N updates, not {len(operands)} operands"
            )
            raise self.refusal("C5", message, "give one update for each input", "opcode")
        inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
        self.check_numbers(first, indices, count)
        if not self._faults:
            self.check_updates(first, indices, updates[0], count + 1)
        for i, (x, update) in enumerate(zip(inputs, updates, strict=True)):
            self.check_same_dims(first, x, i, "C1")
            self.check_same_dims(updates[0], update, count + 1 + i, "C3")
            self.check_same_type(x, update, count + 1 + i, "C6")
        check_combiner(self, "to_apply", inputs, "C23")
        return one_or_tuple(inputs)

    def check_updates(self, x: Shape, indices: Shape, updates: Shape, at: int) -> None:
        batch = indices.take(self.batch_axes(indices.rank)).dims
        order = self.interleaved(len(batch))
        if updates.rank != len(order):
            message = f"the updates {updates} must have {counted(len(order), 'dimension')}"
            hint = f"{len(batch)} come from the indices, and {len(order) - len(batch)} from update_window_dims"
            self.fault("C4", message, hint, at)
            return
        for axis, size in zip(order, batch, strict=False):
            if updates.dims[axis] != size:
                message = f"dimension {axis} of the updates {updates} must have size {size}, as in {indices}"
                self.fault("C4", message, "give one window of updates for each index", at)
        for axis, target in zip(self.update_window_dims, self.window_axes(x.rank), strict=True):
            if updates.dims[axis] > x.dims[target]:
                message = f"dimension {axis} of the updates {updates} does not fit dimension {target} of {x}"
                self.fault("C4", message, f"use at most {x.dims[target]}", at)

    def evaluate(self, *operands: Array) -> Value:
        results = self.combine(*self.flattened(operands))
        return one_or_many([result.reshape(operands[0].shape) for result in results])

    def consume(self, operands: Handed) -> Value:
        """A few updates cost only their own number, if the inputs can be reused."""
        count, shapes = len(operands) // 2, self.shape.arrays()
        is_as_declared = all(operands[i].dtype == numpy_type(shapes[i].dtype) for i in range(count))
        if operands[-1].size * _SPARSE > operands[0].size or not is_as_declared:
            return self.evaluate(*operands.taken())
        results = [writable(operands, i) for i in range(count)]
        flat, targets, values = self.flattened([*results, *operands.taken()[count:]])
        touched, targets = np.unique(targets, return_inverse=True)
        combined = self.combine([x[touched] for x in flat], targets, values)
        for x, new, shape in zip(flat, combined, shapes, strict=True):
            x[touched] = cast(new, shape.dtype)
        return one_or_many(results)

    def evaluate_in_turn(self, *operands: Array) -> Array:
        (x,), targets, (updates,) = self.flattened(operands)
        result = x.copy()
        as_ufunc(self.to_apply).at(result, targets, updates.astype(x.dtype, copy=False))
        return result.reshape(operands[0].shape)

    def term_count(self, *operands: Array) -> Array:
        (x,), targets, _ = self.flattened(operands)
        return np.bincount(targets, minlength=x.size).reshape(operands[0].shape)

    def accepts(
        self, platform: Platform, operands: Sequence[Array], results: list[Array], given: list[bool]
    ) -> bool | None:
        """Where updates replace values, each element must be one of its own updates."""
        if len(results) > 1 or self.to_apply.root is not self.to_apply.parameters[1]:
            return None
        (x,), targets, (updates,) = self.flattened(operands)
        got = results[0].reshape(-1)
        is_right = same_values(got, cast(x, dtype_of(got)))
        is_right[targets] = False
        is_right[targets[same_values(got[targets], cast(updates, dtype_of(got)))]] = True
        return bool(is_right.all())

    @property
    def leaves_open(self) -> str | None:
        return "the order of colliding scatter updates" if self.is_order_dependent else None

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Value:
        inputs, targets, values = self.flattened(operands)
        order = any_order(generator, targets.size)
        results = self.combine(inputs, targets[order], [value[order] for value in values])
        return one_or_many([result.reshape(operands[0].shape) for result in results])

    def flattened(self, operands: Sequence[Array]) -> tuple[list[Array], Array, list[Array]]:
        """The inputs, the position in them of each update that lies inside, and those updates."""
        count = len(operands) // 2
        inputs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
        dims, batch_rank = inputs[0].shape, len(self.batch_axes(indices.ndim))
        updates = tuple(update.transpose(self.interleaved(batch_rank)) for update in updates)
        batch = tuple(indices.shape[axis] for axis in self.batch_axes(indices.ndim))
        updates = tuple(np.asarray(update[overlap(batch)]) for update in updates)
        window = updates[0].shape[batch_rank:]
        if any(x.shape != self.operand_shapes[0].dims for x in inputs) or any(
            update.shape != batch + window for update in updates
        ):
            raise self.unsupported(
                "only a scatter's indices, or its updates with them, may be dynamic"
            )
        sizes = dict(zip(self.window_axes(len(dims)), window, strict=True))
        inside = np.ones(batch, bool)
        corners, within = np.zeros(batch, np.int64), np.zeros(1, np.int64)
        for axis, start in enumerate(self.starts(len(dims), indices)):
            size, stride = sizes.get(axis, 1), prod(dims[axis + 1 :])
            inside = inside & (start >= 0) & (start <= dims[axis] - size)
            corners = corners + start * stride
            within = (within[:, None] + np.arange(size) * stride).reshape(-1)
        targets = (np.asarray(corners)[inside][:, None] + within).reshape(-1)
        values = [update[inside].reshape(-1) for update in updates]
        return [x.reshape(-1) for x in inputs], targets, values

    def combine(
        self, inputs: Sequence[Array], targets: Array, values: Sequence[Array]
    ) -> list[Array]:
        def apply(ufunc: Any, x: Array, updates: Array) -> Array:
            result = np.array(accumulator(x, ufunc, stepwise=True))
            ufunc.at(result, targets, widened(updates).astype(result.dtype, copy=False))
            return result

        if ufunc := as_ufunc(self.to_apply):
            return [with_ordered_zeros(apply, ufunc, inputs[0], values[0])]
        results = [x.copy() for x in inputs]
        touched, order, counts = _rounds(targets, self.overwrites)
        totals, values = [x[touched] for x in inputs], [value[order] for value in values]
        start = 0
        for count in counts:
            arguments = [x[:count] for x in totals] + [x[start : start + count] for x in values]
            combined = self.context.map(self.to_apply, arguments)
            if len(totals) > 1:  # one result may be another's old value
                combined = [x.copy() for x in combined]
            for total, new in zip(totals, combined, strict=True):
                total[:count] = cast(new, dtype_of(total))
            start += count
        for result, total in zip(results, totals, strict=True):
            result[touched] = total
        return results

    @cached_property
    def overwrites(self) -> bool:
        """True if the combiner ignores the old values, so that only the last update counts."""
        combiner = self.to_apply
        read = {x.name for x in combiner.feeding([combiner.root.name])}
        return read.isdisjoint(x.name for x in combiner.parameters[: len(self.operand_shapes) // 2])

    def applications(self, *operands: Shape) -> int:
        return operands[-1].size

    @property
    def accumulation(self) -> str | None:
        return simple_opcode(self.to_apply)

    @property
    def steering(self) -> int | None:
        return len(self.instruction.operands) // 2

    @property
    def is_order_dependent(self) -> bool:
        return self.accumulation is None

    def demands(self) -> Needs:
        window = self.window_sizes
        domain = self.index_domain(window)
        if self.unique_indices or self.is_order_dependent:
            step = max([1, *(window.get(axis, 1) for axis in self.roles[2])])
            domain = domain._replace(distinct=True, step=step)
        return [(len(self.operand_shapes) // 2, domain)]

    @property
    def window_sizes(self) -> dict[int, int]:
        """Along each dimension of the inputs that a window keeps."""
        sizes = self.operand_shapes[-1].take(self.update_window_dims).dims
        return dict(zip(self.window_axes(self.operand_shapes[0].rank), sizes, strict=True))

    def broken_promises(self, indices: Array) -> list[str]:
        broken = super().broken_promises(indices)
        if self.unique_indices and self.windows_overlap(indices):
            broken.append("unique_indices")
        return broken

    def windows_overlap(self, indices: Array) -> bool:
        """True if two windows inside the operand are known to share an element."""
        _, _, mapped, batching, _ = self.roles
        dims, window = self.operand_shapes[0].dims, self.window_sizes
        if not self.operand_shapes[-1].size or prod(dims) >= 1 << 63:
            return False
        starts, sizes = (
            self.starts(len(dims), indices),
            [window.get(a, 1) for a in range(len(dims))],
        )
        inside = np.ones([indices.shape[axis] for axis in self.batch_axes(indices.ndim)], bool)
        for axis in mapped:
            inside &= (starts[axis] >= 0) & (starts[axis] <= dims[axis] - sizes[axis])
        cells = np.zeros((int(inside.sum()), 1), np.int64)
        if cells.size < 2 or cells.size * prod(sizes[axis] for axis in mapped) > _MOST_CELLS:
            return False
        for axis in batching + mapped:
            along = starts[axis][inside][:, None] + np.arange(sizes[axis])
            cells = (cells[:, :, None] * dims[axis] + along[:, None]).reshape(len(along), -1)
        return bool((np.diff(np.sort(cells, axis=None)) == 0).any())

    @classmethod
    def bytes_moved(cls, operands: list[int], result: int) -> tuple[list[int], int]:
        count = len(operands) // 2
        return operands[len(operands) - count :] + operands[count:], sum(operands[count + 1 :])
