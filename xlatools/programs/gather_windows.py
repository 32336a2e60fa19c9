"""Where the windows of a gather or a scatter lie in its operand, for given indices."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, TypeVar

from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.ops import Context, op_in
from xlatools.ops.indexing import Gather, Scatter
from xlatools.programs.gather import COMBINERS, ON_PREDICATES, Axes, Meaning
from xlatools.shapes import DType, Shape
from xlatools.text import counted
from xlatools.values.arrays import cast
from xlatools.values.deferred import Array, np
from xlatools.values.fills import require_allocatable

_EXAMPLES = 5

Start = TypeVar("Start", int, "Array")


class Stray(NamedTuple):
    """A start index whose window leaves the operand."""

    batch: Axes
    start: Axes
    clamped: Axes | None
    """The start that it is moved to. None if it is dropped, filled or refused."""


class Windows:
    """The windows of a module that `gather` or `scatter` made, under a library's meaning."""

    def __init__(self, module: Module, meaning: Meaning | None = None, name: str = "i") -> None:
        op = op_in(module.entry, module.entry.root, Context.of(module))
        assert isinstance(op, Gather | Scatter)
        self.op, self.name = op, name
        self.is_gather = isinstance(op, Gather)
        self.operand, self.indices, *updates = module.signature.parameters
        self.stacked = updates[0] if updates else module.signature.result
        """The array that holds all the windows: a gather's result, or a scatter's updates."""
        _, _, self.mapped, batching, paired = op.roles
        self.pairs = dict(zip(batching, paired, strict=True))
        self.batch_axes = op.batch_axes(self.indices.rank)
        self.batch_dims = tuple(self.indices.dims[axis] for axis in self.batch_axes)
        order, count = op.interleaved(len(self.batch_axes)), len(self.batch_axes)
        self.batch_places = dict(zip(self.batch_axes, order[:count], strict=True))
        """For each batch dimension of the indices, its dimension in the stacked array."""
        self.window_places = dict(
            zip(op.window_axes(self.operand.rank), order[count:], strict=True)
        )
        """For each dimension of the operand that a window keeps, its dimension in the stacked array."""
        self.sizes = [
            self.stacked.dims[self.window_places[a]] if a in self.window_places else 1
            for a in range(self.operand.rank)
        ]
        self.last_starts = [n - size for n, size in zip(self.operand.dims, self.sizes, strict=True)]
        self.meaning = meaning = meaning or Meaning()
        self.outside = meaning.outside or ("clip" if self.is_gather else "fill")
        self.slices = meaning.slices
        """The dimensions that a pattern indexes as `i:i+2`."""
        self.keeps_last = meaning.last_wins and not self.slices
        """True if all but the last of equal indices are dropped. Slices are taken in turn."""

    @property
    def combine(self) -> str | None:
        """The name of a scatter's combiner, if it is one of COMBINERS."""
        if not isinstance(self.op, Scatter):
            return None
        root, (old, new) = self.op.to_apply.root, self.op.to_apply.parameters
        if root.name == new.name:
            return "set"
        if root.opcode == "subtract" and root.operands != (old.name, new.name):
            return None
        names = {opcode: name for name, opcode in COMBINERS.items()}
        if self.operand.dtype is DType.PRED:
            names |= {opcode: names[plain] for plain, opcode in ON_PREDICATES.items()}
        return names.get(root.opcode) if set(root.operands) == {old.name, new.name} else None

    def vector_at(self, indices: Array, batch: Axes) -> Axes:
        """The index vector of one window, as it is written."""
        at: list[int | slice] = list(batch)
        if self.op.index_vector_dim < indices.ndim:
            at.insert(self.op.index_vector_dim, slice(None))
        return tuple(int(number) for number in np.asarray(indices[tuple(at)]).reshape(-1))

    def fate(self, axes: Axes) -> str:
        """What becomes of an index vector that is out of range in these dimensions."""
        if self.outside == "raise" or set(axes) & set(self.slices):
            return "refused"
        if self.outside == "fill":
            return "filled" if self.is_gather else "dropped"
        return "clamped" if self.outside == "clip" else "wrapped"

    def counted_from_start(self, start: Start, axis: int) -> Start:
        if not self.meaning.from_end:
            return start
        below = -self.sizes[axis] if axis in self.slices else 0  # x[-2:0] is empty
        moved: Start = start + self.operand.dims[axis] * (start < below)
        return moved

    def placed(self, vector: Axes) -> tuple[Axes | None, str | None]:
        """Where the window of an index vector starts, if anywhere, and its fate if it strays."""
        starts = {
            a: self.counted_from_start(n, a) for n, a in zip(vector, self.mapped, strict=True)
        }
        outside = tuple(a for a, n in starts.items() if not 0 <= n <= self.last_starts[a])
        if not outside and (self.is_gather or min(self.last_starts, default=0) >= 0):
            return tuple(starts.values()), None
        fate = self.fate(outside)
        if fate == "clamped":
            return tuple(max(min(n, self.last_starts[a]), 0) for a, n in starts.items()), fate
        if fate == "wrapped":
            return tuple(n % self.operand.dims[a] for a, n in starts.items()), fate
        return None, fate

    def _starts(self, indices: Array) -> list[Array]:
        starts = self.op.starts(self.operand.rank, indices)
        return [self.counted_from_start(start, axis) for axis, start in enumerate(starts)]

    def _outside(self, starts: list[Array], axes: Axes) -> Array:
        outside = np.zeros(self.batch_dims, bool)
        for axis in axes:
            outside |= (starts[axis] < 0) | (starts[axis] > self.last_starts[axis])
        return outside

    def _seen_by_op(self, indices: Array) -> Array:
        """The indices after what stands before the op, repeats apart."""
        if not (self.meaning.from_end or self.meaning.outside) or not indices.size:
            return indices
        starts = self._starts(indices)
        for axis in self.mapped:
            if self.outside == "wrap":
                starts[axis] = starts[axis] % self.operand.dims[axis]
            elif self.outside == "clip" and not self.is_gather:
                starts[axis] = np.clip(starts[axis], 0, self.last_starts[axis])
        vectors = np.stack([starts[axis] for axis in self.mapped], self.op.index_vector_dim)
        return vectors.reshape(indices.shape)

    def strays(self, indices: Array, axes: Axes | None = None) -> tuple[int, list[Stray]]:
        """How many start indices are out of range, in `axes` or anywhere, and the first few."""
        if not indices.size:
            return 0, []
        outside = self._outside(self._starts(indices), self.mapped if axes is None else axes)
        found, strays = np.flatnonzero(outside), []
        for flat in found[:_EXAMPLES]:
            batch = tuple(map(int, np.unravel_index(flat, self.batch_dims)))
            vector = self.vector_at(indices, batch)
            strays.append(Stray(batch, vector, self.placed(vector)[0]))
        return found.size, strays

    def is_superseded(self, indices: Array, batch: Axes) -> bool:
        """True if a later window has the same start, and only the last one counts."""
        if not self.keeps_last:
            return False
        same = np.ones(self.batch_dims, bool)
        for start in self._starts(indices):
            same &= start == start[batch]
        return bool(same.reshape(-1)[np.ravel_multi_index(batch, self.batch_dims) + 1 :].any())

    def require_meaning(self, indices: Array) -> None:
        """Refuse indices for which the library raises an error, or no op gives its result."""
        for position, axis in enumerate(self.mapped):
            strays = self.strays(indices, (axis,))[1] if self.fate((axis,)) == "refused" else []
            if strays:
                raise self._refusal(strays[0].start[position], axis)
        in_turn = self.meaning.last_wins and self.slices and self.combine == "set"
        if in_turn and self._overlap(indices):
            message = "some of the slices overlap, and XLA may write them in any order"
            raise InputError("index.overlap", message, "write x.at[i:i+2].set(u) to allow that")

    def _refusal(self, index: int, axis: int) -> InputError:
        where, size = f"dimension {axis} of {self.operand}", self.operand.dims[axis]
        if axis in self.slices:
            width = self.sizes[axis]
            message = f"the slice {index}:{index + width} does not have {width} elements of {where}"
            hint = "dimension numbers in place of --like give XLA's own rule"
        else:
            message = f"index {index} is outside {where}, an error in {self.meaning.library}"
            jax = "x.at[i].get() clamps" if self.is_gather else "x.at[i].set(u) drops"
            hint = f"use {-size if self.meaning.from_end else 0} to {size - 1}; JAX's {jax} others"
        return InputError("index.range", message, hint)

    def _overlap(self, indices: Array) -> bool:
        return isinstance(self.op, Scatter) and self.op.windows_overlap(self._seen_by_op(indices))

    def targets(self, indices: Array) -> list[tuple[int, int]]:
        """For each update that counts, its flat position in the operand and in the updates."""
        assert isinstance(self.op, Scatter)
        turns = np.arange(self.stacked.size).reshape(self.stacked.dims)
        operands = np.empty(self.operand.dims, bool), self._seen_by_op(indices), turns
        _, places, (sources,) = self.op.flattened(operands)
        pairs = zip(places.tolist(), sources.tolist(), strict=True)
        return list(dict(pairs).items() if self.keeps_last else pairs)

    def broken_promises(self, indices: Array) -> list[str]:
        broken = self.op.broken_promises(self._seen_by_op(indices))
        return [name for name in broken if not (self.keeps_last and name == "unique_indices")]

    def remarks(self, indices: Array) -> list[str]:
        """What a user who knows NumPy would not expect of these indices."""
        if not indices.size:
            return []
        remarks = []
        starts = self._starts(indices)
        outside = self._outside(starts, self.mapped)
        if count := int(outside.sum()):
            total = counted(outside.size, "start index", "start indices")
            fate = self.fate(tuple(a for a in self.slices if self._outside(starts, (a,)).any()))
            negative = not self.meaning.from_end and any((starts[a] < 0).any() for a in self.mapped)
            remarks.append(
                f"{count:,} of {total} {'is' if count == 1 else 'are'} out of range, and {fate}"
                + (f"; here {self.meaning.library} does not count from the end" if negative else "")
            )
        is_unique = self.keeps_last or getattr(self.op, "unique_indices", False)
        if self.combine in (None, "set") and not is_unique and self._overlap(indices):
            remarks.append(
                "some updates go to the same element, and XLA may apply them in any order"
            )
        return remarks

    def random_indices(self, seed: int) -> Array:
        """Indices in range. A scatter's windows do not overlap, as long as there is room."""
        require_allocatable(self.indices)
        dtype, generator = self.indices.dtype, np.random.default_rng((seed, 1))
        if not self.indices.size:
            return cast(np.zeros(self.indices.dims, np.uint8), dtype)
        groups = [self.batch_axes.index(axis) for axis in self.pairs.values()]
        order = [*groups, *(k for k in range(len(self.batch_dims)) if k not in groups)]
        rows = prod(self.batch_dims[k] for k in groups)
        each = prod(self.batch_dims) // rows
        columns = [((axis,), dtype) for axis in self.mapped]
        numbers = self._drawn(generator, columns, rows, each)
        dims, back = [self.batch_dims[k] for k in order], np.argsort(order)
        vectors = [number.reshape(dims).transpose(back) for number in numbers]
        return cast(np.stack(vectors, self.op.index_vector_dim).reshape(self.indices.dims), dtype)

    def random_arrays(
        self, shapes: Sequence[Shape], axes: Sequence[Axes], seed: int
    ) -> list[Array]:
        """Like `random_indices`, for arrays that the starts are built from. Each indexes `axes`."""
        generator = np.random.default_rng((seed, 1))
        made: dict[int, Array] = {}
        for dims in dict.fromkeys(shape.dims for shape in shapes):
            alike = [k for k, shape in enumerate(shapes) if shape.dims == dims]
            require_allocatable(shapes[alike[0]])
            columns = [(axes[k], shapes[k].dtype) for k in alike]
            made |= dict(zip(alike, self._drawn(generator, columns, 1, prod(dims)), strict=True))
        return [cast(made[k].reshape(x.dims), x.dtype) for k, x in enumerate(shapes)]

    def _drawn(
        self,
        generator: "np.random.Generator",
        columns: Sequence[tuple[Axes, DType]],
        rows: int,
        each: int,
    ) -> list[Array]:
        """For each column, rows of starts that suit its dimensions. A row's vectors differ."""
        steps = [1 if self.is_gather else max(1, *(self.sizes[a] for a in x)) for x, _ in columns]
        choices = [
            max(min(dtype.bounds[1], *(self.last_starts[a] for a in axes)), 0) // step + 1
            for (axes, dtype), step in zip(columns, steps, strict=True)
        ]
        room = min(prod(choices), 1 << 62)
        if self.is_gather or room < each:
            flat = generator.integers(room, size=(rows, each))
        else:
            flat = np.stack([generator.choice(room, each, replace=False) for _ in range(rows)])
        if self.op.indices_are_sorted:
            flat.sort(axis=1)
        numbers = []
        for count, step in zip(choices[::-1], steps[::-1], strict=True):
            flat, number = np.divmod(flat, count)
            numbers.append(number * step)
        return numbers[::-1]
