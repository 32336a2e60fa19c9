"""One gather or one scatter as a module, with the numbers and shapes that were left out filled in.

The rules themselves are in ops/indexing.py; the builder raises all that are broken at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import combinations, islice, permutations
from typing import Literal, NamedTuple

from xlatools import limits
from xlatools.builder import Builder, Scope
from xlatools.diagnostics import InputError, did_you_mean
from xlatools.ir import Computation, Module
from xlatools.shapes import DType, Shape

Axes = tuple[int, ...]

COMBINERS = {
    "set": None,
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "min": "minimum",
    "max": "maximum",
}
COMBINER_NAMES = {
    word: name for name, opcode in COMBINERS.items() for word in (name, opcode) if word
}
"""The key in COMBINERS for each key and each opcode there."""
ON_PREDICATES = {"add": "or", "multiply": "and"}
_MOST_CHOICES = 20_000  # their number is exponential in the ranks
_BATCH_SIZE = 4
_WINDOW_SIZE = 8

Outside = Literal["raise", "clip", "fill", "wrap"]


@dataclass(frozen=True)
class Meaning:
    """What a library makes of the indices. The defaults are XLA's."""

    library: str = "XLA"
    from_end: bool = False
    """True if a negative index counts from the end."""
    outside: Outside | None = None
    """The mode for an index out of range; in a scatter, fill drops. None leaves it to the op."""
    fill_value: complex | None = None
    """None is JAX's default for the type."""
    last_wins: bool = False
    """True if only the last update to an element counts, as in NumPy's `=` and `+=`."""
    slices: Axes = ()
    """The dimensions in which windows are Python's slices, which get shorter at the edge."""


@dataclass(frozen=True)
class GatherNumbers:
    """A gather's attributes, under HLO's names. None is one that was left out."""

    offset_dims: Axes | None = None
    collapsed_slice_dims: Axes | None = None
    start_index_map: Axes | None = None
    operand_batching_dims: Axes | None = None
    start_indices_batching_dims: Axes | None = None
    index_vector_dim: int | None = None
    slice_sizes: Axes | None = None
    indices_are_sorted: bool | None = None

    def completed(self, operand: Shape, indices: Shape) -> GatherNumbers:
        """The numbers with a value for each that a gather must have, as `_fitting` chooses."""
        return _fitting(self, self.by_default(operand, indices), operand, indices, None)

    def by_default(self, operand: Shape, indices: Shape) -> GatherNumbers:
        """The numbers with the usual value for each that is left out, whether or not it fits."""
        window, dropped, sizes = self.offset_dims, self.collapsed_slice_dims, self.slice_sizes
        free = _without(range(operand.rank), self.operand_batching_dims)
        size_of = dict(enumerate(sizes or ()))
        mapped, vector = self.start_index_map, self.index_vector_dim
        if mapped is None:
            cut = tuple(a for a in free if size_of.get(a, operand.dims[a]) != operand.dims[a])
            mapped = _mapped([dropped or (), cut], free, indices, vector)
        if vector is None:
            needed = max(window) + 1 - len(window) if window else 0
            vector = _vector_dim(indices, len(mapped), needed, self.start_indices_batching_dims)
        if dropped is None:
            thin = [a for a in dict.fromkeys([*mapped, *free]) if a in free]
            if sizes is not None:
                thin = [a for a in thin if size_of.get(a) == 1]
            count = len(set(thin) & set(mapped)) if window is None else len(free) - len(window)
            dropped = tuple(sorted(thin[: max(count, 0)]))
        if sizes is None:
            whole = _without(free, (*dropped, *mapped))
            sizes = tuple(n if a in whole else min(n, 1) for a, n in enumerate(operand.dims))
        if window is None:
            first = _batch_rank(indices, vector)
            window = tuple(range(first, first + len(_without(free, dropped))))
        return replace(
            self,
            offset_dims=window,
            collapsed_slice_dims=dropped,
            start_index_map=mapped,
            index_vector_dim=vector,
            slice_sizes=sizes,
        )

    def as_scatter(self) -> ScatterNumbers:
        """The scatter that writes to the places that this gather reads."""
        return ScatterNumbers(*astuple(self)[:6])


@dataclass(frozen=True)
class ScatterNumbers:
    """A scatter's attributes, under HLO's names. None is one that was left out."""

    update_window_dims: Axes | None = None
    inserted_window_dims: Axes | None = None
    scatter_dims_to_operand_dims: Axes | None = None
    input_batching_dims: Axes | None = None
    scatter_indices_batching_dims: Axes | None = None
    index_vector_dim: int | None = None
    indices_are_sorted: bool | None = None
    unique_indices: bool | None = None

    def as_gather(self) -> GatherNumbers:
        """The gather that reads the places that this scatter writes, without its slice sizes."""
        return GatherNumbers(*astuple(self)[:6])

    def completed(self, operand: Shape, indices: Shape, updates: Shape | None) -> ScatterNumbers:
        """The numbers with a value for each that a scatter must have, as `_fitting` chooses."""
        known = self.as_gather()
        filled = known.by_default(operand, indices)
        if updates is not None and _rank(filled, indices) != updates.rank:
            # The rank of the updates may call for another index_vector_dim, or a wider window.
            first = _batch_rank(indices, filled.index_vector_dim)
            others = []
            if self.index_vector_dim is None and len(filled.start_index_map or ()) == 1:
                ends = [indices.rank, *([indices.rank - 1] if indices.dims[-1:] == (1,) else [])]
                others += [replace(known, index_vector_dim=end) for end in ends]
            if self.update_window_dims is None and self.inserted_window_dims is None:
                others.append(replace(known, offset_dims=tuple(range(first, updates.rank))))
            for other in (other.by_default(operand, indices) for other in others):
                if _rank(other, indices) == updates.rank:
                    filled = other
                    break
        return replace(
            _fitting(known, filled, operand, indices, updates, "scatter").as_scatter(),
            indices_are_sorted=self.indices_are_sorted,
            unique_indices=self.unique_indices,
        )


def _fitting(
    given: GatherNumbers,
    usual: GatherNumbers,
    operand: Shape,
    indices: Shape,
    updates: Shape | None,
    opcode: str = "gather",
) -> GatherNumbers:
    """The usual numbers if they fit the arrays, or if nothing does; else the ones that do.

    Among several, those of `x[i[..., 0], i[..., 1]]` win, and then index vectors in the last
    dimension. If the rest still differ in their results, they are refused. Given numbers stay.
    """
    if _effect(usual, operand, indices, updates):
        return usual
    ranked: dict[tuple[bool, bool], dict[object, GatherNumbers]] = {}
    for start, found in islice(_choices(given, operand, indices, updates), _MOST_CHOICES):
        if effect := _effect(found, operand, indices, updates):
            is_inner = (found.index_vector_dim or 0) < indices.rank - 1
            picks = all(effect.sizes[axis] == 1 for axis in effect.mapped)
            is_odd = is_inner or not picks or found != start.by_default(operand, indices)
            ranked.setdefault((is_odd, is_inner), {}).setdefault(effect, found)
    first, *others = ranked[min(ranked)].values() if ranked else [usual]
    if others:
        options = [vars(n.as_scatter() if opcode == "scatter" else n) for n in (first, *others)]
        keys = [key for key in options[0] if len({x[key] for x in options}) > 1]
        keys = [
            k for k in keys if k not in ("start_index_map", "scatter_dims_to_operand_dims")
        ] or keys
        texts = [
            " ".join(f"--{k.replace('_', '-')} {_option_text(x[k])}" for k in keys) for x in options
        ]
        message = f"the usual numbers do not fit these arrays, and {len(texts)} others do"
        hint = f"choose {'; or '.join(texts[:3])}{'; or another' if texts[3:] else ''}"
        raise InputError("numbers.ambiguous", f"{message}, with different results", hint)
    return first


def _option_text(value: int | Axes) -> str:
    return str(value) if isinstance(value, int) else ",".join(map(str, value)) or "''"


def _choices(
    given: GatherNumbers, operand: Shape, indices: Shape, updates: Shape | None
) -> Iterator[tuple[GatherNumbers, GatherNumbers]]:
    """Each way to fill in the numbers that decide whether arrays fit; the others are the usual.

    Each comes after the given numbers with only its index_vector_dim, batching and count of window
    dimensions. There are no batching dimensions unless some were given.
    """

    def each(value: Axes | None, others: Iterable[Axes]) -> Iterable[Axes]:
        return others if value is None else [value]

    count = len(given.operand_batching_dims or given.start_indices_batching_dims or ())
    chosen = given.index_vector_dim
    for vector in range(indices.rank, -1, -1) if chosen is None else [chosen]:
        batch = _batch_rank(indices, vector)
        for batching in each(given.operand_batching_dims, combinations(range(operand.rank), count)):
            free = _without(range(operand.rank), batching)
            partners = permutations(_without(range(indices.rank), (vector,)), count)
            for paired in each(given.start_indices_batching_dims, partners):
                start = replace(given, index_vector_dim=vector)
                if count:
                    start = replace(
                        start, operand_batching_dims=batching, start_indices_batching_dims=paired
                    )
                places: Iterable[Axes | None] = [given.offset_dims]
                if updates and given.offset_dims is None:
                    start = replace(start, offset_dims=tuple(range(batch, updates.rank)))
                    places = combinations(range(updates.rank), max(updates.rank - batch, 0))
                for window in places:
                    placed = replace(start, offset_dims=window)
                    yield start, (usual := placed.by_default(operand, indices))
                    others = combinations(free, len(usual.collapsed_slice_dims or ()))
                    for dropped in others if given.collapsed_slice_dims is None else ():
                        other = replace(placed, collapsed_slice_dims=dropped)
                        yield start, other.by_default(operand, indices)


class _Effect(NamedTuple):
    """All that the result of a gather or a scatter depends on. Dimensions of size 1 play no part."""

    mapped: Axes
    vector: int | None
    pairs: frozenset[tuple[int, int]]
    sizes: Axes
    dims: Axes
    window: Axes


def _effect(
    numbers: GatherNumbers, operand: Shape, indices: Shape, updates: Shape | None
) -> _Effect | None:
    """None if the op refuses these numbers for arrays of these dimensions."""
    b = Builder("main")
    x, i = b.parameter(operand), b.parameter(indices.with_dtype(DType.S32))
    window, sizes = numbers.offset_dims or (), numbers.slice_sizes or ()
    try:
        if updates is None:
            dims = b.op("gather", x, i, **vars(numbers)).shape.dims
        else:
            u, combiner = (
                b.parameter(updates.with_dtype(operand.dtype)),
                _combiner(b, "set", operand.dtype),
            )
            b.op("scatter", x, i, u, **vars(numbers.as_scatter()), to_apply=combiner)
            left_out = (
                *(numbers.collapsed_slice_dims or ()),
                *(numbers.operand_batching_dims or ()),
            )
            dims, spans = updates.dims, iter(updates.take(window).dims)
            sizes = tuple(1 if axis in left_out else next(spans) for axis in range(operand.rank))
    except InputError:
        return None
    mapped = numbers.start_index_map or ()
    vector = numbers.index_vector_dim if len(mapped) != 1 else None
    batching, paired = numbers.operand_batching_dims, numbers.start_indices_batching_dims
    every = zip(batching or (), paired or (), strict=True)
    pairs = frozenset(pair for pair in every if operand.dims[pair[0]] != 1)
    return _Effect(mapped, vector, pairs, sizes, dims, tuple(a for a in window if dims[a] != 1))


def _without(axes: Sequence[int], others: Axes | None) -> Axes:
    return tuple(axis for axis in axes if axis not in (others or ()))


def _batch_rank(indices: Shape, vector: int | None) -> int:
    return indices.rank - (vector in range(indices.rank))


def _rank(numbers: GatherNumbers, indices: Shape) -> int:
    return _batch_rank(indices, numbers.index_vector_dim) + len(numbers.offset_dims or ())


def _mapped(candidates: Sequence[Axes], free: Axes, indices: Shape, vector: int | None) -> Axes:
    """The first candidate that is as long as an index vector; else the leading dimensions."""
    dims = (*indices.dims, 1)
    if vector is not None and 0 <= vector < len(dims):
        return next((c for c in candidates if len(c) == dims[vector]), free[: dims[vector]])
    return next((c for c in candidates if c and len(c) in dims), free[:1])


def _vector_dim(indices: Shape, length: int, batch_rank: int, paired: Axes | None) -> int:
    """The last dimension that has the right length and leaves at least `batch_rank` others.

    A list of one index is read like any longer list.
    """
    fitting = [a for a in _without(range(indices.rank), paired) if indices.dims[a] == length]
    last = indices.rank - 1
    if length == 1:
        return last if last in fitting and max(batch_rank, 1) <= last else indices.rank
    return fitting[-1] if fitting else max(last, 0)


def selected(operand: Shape, indices: Shape, numbers: GatherNumbers) -> Shape:
    """The shape of all the windows. Wrong numbers give any shape, and the op refuses them."""
    left_out = (*(numbers.collapsed_slice_dims or ()), *(numbers.operand_batching_dims or ()))
    window = (n for axis, n in enumerate(numbers.slice_sizes or ()) if axis not in left_out)
    dims = [n for axis, n in enumerate(indices.dims) if axis != numbers.index_vector_dim]
    for place, size in zip(numbers.offset_dims or (), window, strict=False):
        dims.insert(min(max(place, 0), len(dims)), size)
    return operand.with_dims(dims)


def assumed_indices(numbers: GatherNumbers, operand: Shape | None, result: Shape | None) -> Shape:
    """The shape of indices that give this result. Without a result, the sizes are made up."""
    window, vector = numbers.offset_dims or (), numbers.index_vector_dim
    paired = numbers.start_indices_batching_dims or ()
    if result is not None:
        dims = [size for axis, size in enumerate(result.dims) if axis not in window]
    else:
        rank = max(
            1 if vector is None else vector,
            max(window, default=-1) + 1 - len(window),
            *(axis + (vector is None or axis < vector) for axis in paired),
        )
        dims = [_BATCH_SIZE] * min(rank, limits.RANK)
    dims.insert(len(dims) if vector is None else vector, len(numbers.start_index_map or ()))
    if operand is not None and result is None:
        for axis, partner in zip(numbers.operand_batching_dims or (), paired, strict=False):
            if axis in range(operand.rank) and partner in range(len(dims)):
                dims[partner] = operand.dims[axis]
    return Shape(DType.S32, tuple(dims))


def assumed_operand(numbers: GatherNumbers, indices: Shape, dtype: DType) -> Shape:
    """An operand as large as a slice, but of the next power of ten in each indexed dimension."""
    dropped, batching = numbers.collapsed_slice_dims or (), numbers.operand_batching_dims or ()
    partners = dict(zip(batching, numbers.start_indices_batching_dims or (), strict=False))
    rank = len(numbers.offset_dims or ()) + len(dropped) + len(batching)
    sizes = numbers.slice_sizes or [1 if a in dropped else _WINDOW_SIZE for a in range(rank)]
    dims = []
    for axis, size in enumerate(sizes):
        if partners.get(axis, -1) in range(indices.rank):
            dims.append(indices.dims[partners[axis]])
        elif axis in (numbers.start_index_map or ()):
            dims.append(10 ** len(str(size)))
        else:
            dims.append(max(size, 0))
    return Shape(dtype, tuple(dims))


def gather(operand: Shape, indices: Shape, numbers: GatherNumbers) -> Module:
    """The module `(operand, indices) -> result`. Raises InputError with every broken rule."""
    b = Builder("main")
    x, i = b.parameter(operand, "operand"), b.parameter(indices, "indices")
    return b.module(b.op("gather", x, i, **vars(numbers.completed(operand, indices))))


def scatter(
    operand: Shape,
    indices: Shape,
    updates: Shape,
    numbers: ScatterNumbers,
    combine: str | Module = "set",
) -> Module:
    """The module `(operand, indices, updates) -> result`. Raises InputError with every broken rule.

    `combine` is one of COMBINERS, or a module whose entry takes an old value and an update.
    """
    if isinstance(combine, Module):
        b, combiner = Builder("main", Scope(combine)), combine.entry
    else:
        b = Builder("main")
        combiner = _combiner(b, combine, operand.dtype)
    x, i = b.parameter(operand, "operand"), b.parameter(indices, "indices")
    u = b.parameter(updates, "updates")
    attributes = vars(numbers.completed(operand, indices, updates))
    return b.module(b.op("scatter", x, i, u, **attributes, to_apply=combiner))


def _combiner(b: Builder, name: str, dtype: DType) -> Computation:
    if name not in COMBINERS:
        hint = did_you_mean(name, COMBINERS) or f"use one of {', '.join(COMBINERS)}"
        raise InputError("usage", f"cannot combine with {name!r}", hint)
    if opcode := COMBINERS[name]:
        if dtype is DType.PRED:
            opcode = ON_PREDICATES.get(opcode, opcode)
        return b.combiner(opcode, dtype)
    inner = b.nested("set")
    inner.parameter(Shape(dtype), "old")
    return inner.finish(inner.parameter(Shape(dtype), "new"))
