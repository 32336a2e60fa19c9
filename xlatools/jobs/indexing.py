"""A gather or a scatter as its user asked for it: VALUEs, and numbers from any of three sources."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import add, ge, mul, sub
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import InputError, Note
from xlatools.ir import Module
from xlatools.jobs.indexing_given import ROLES, Column, Given, Numbers, overlaid
from xlatools.programs.gather import (
    COMBINERS,
    GatherNumbers,
    Meaning,
    ScatterNumbers,
    gather,
    scatter,
    selected,
)
from xlatools.programs.numeric import broadcasts_to
from xlatools.shapes import DType, Shape
from xlatools.text import braced, listed
from xlatools.values.arrays import cast
from xlatools.values.deferred import Array, np
from xlatools.values.numbers import Number, Untyped
from xlatools.values.promotion import BEYOND, combined_type, common_type, promoted_arrays
from xlatools.values.specs import ValueSpec, read_value

if TYPE_CHECKING:
    from xlatools.programs.gather_explain import Explanation
    from xlatools.programs.gather_idioms import Idiom
    from xlatools.programs.gather_windows import Windows

_ARITHMETIC = {"add": add, "sub": sub, "mul": mul}


@dataclass(frozen=True)
class IndexingCall:
    """A gather or a scatter that has been read, and not yet checked. It holds no large array."""

    values: tuple[ValueSpec, ...]
    shapes: tuple[Shape, ...]
    numbers: GatherNumbers | ScatterNumbers
    combine: str | Module = "set"
    notes: tuple[Note, ...] = ()
    """Which numbers were filled in, and what was assumed."""
    columns: tuple[Column, ...] = ()
    stated: Shape | None = None
    """The result's shape, according to a paste."""
    meaning: Meaning = field(default_factory=Meaning)
    combined_in: DType | None = None
    """The type that a pattern's operand and updates are promoted to, if theirs differ."""
    part: tuple[int, ...] | None = None
    """The dimensions that a pattern cuts or flattens a scatter's operand to."""

    def module(self) -> Module:
        """The op, and what its meaning puts around it. Raises InputError with every broken rule."""
        return self._surrounded()[0]

    def _surrounded(self) -> tuple[Module, list[str]]:
        if self.meaning == Meaning():
            return self.bare_module(), []
        from xlatools.programs.gather_around import surrounded

        return surrounded(self.bare_module(), self.meaning, self.shapes)

    def explanation(self) -> Explanation:
        from xlatools.programs.gather_explain import explain

        indices = None if self.is_random(1) else self.array(1)
        told = explain(self.bare_module(), indices, self.meaning, self._surrounded()[1])
        return replace(told, shape=str(self.module().signature.result))

    def bare_module(self) -> Module:
        """The gather or the scatter alone."""
        operand, indices = self.shapes[:2]
        if isinstance(self.numbers, GatherNumbers):
            opcode, module = "gather", gather(operand, indices, self.numbers)
        else:
            opcode = "scatter"
            x, u = (s.with_dtype(self.combined_in or s.dtype) for s in self.shapes[::2])
            x = x if self.part is None else x.with_dims(self.part)
            module = scatter(x, indices, u, self.numbers, self.combine)
        if self.stated and not self.stated.compatible(result := module.signature.result):
            message = f"the result is written as {self.stated}, but this {opcode} gives {result}"
            rule = "gather.C22" if opcode == "gather" else "scatter.C24"
            raise InputError(rule, message, "correct the shape, or the numbers")
        return module

    def windows(self) -> Windows:
        from xlatools.programs.gather_windows import Windows

        return Windows(self.bare_module(), self.meaning)

    def require_meaning(self) -> None:
        """Refuse given indices for which the pattern has no result."""
        if not self.is_random(1) and (self.meaning.outside == "raise" or self.meaning.has_slices):
            self.windows().require_meaning(self.array(1))

    def is_random(self, position: int) -> bool:
        return self.values[position].is_random

    def array(self, position: int, seed: int = 0) -> Array:
        """One of the module's arguments. Random indices are in range, and keep their promises."""
        shape = self.shapes[position]
        if position == 1 and self.is_random(1):
            return self.windows().random_indices(seed)
        if position == 1 and self.columns:
            arrays = promoted_arrays([column.value for column in self.columns], dtype=shape.dtype)
            parts = (x.reshape(c.shape.dims) for x, c in zip(arrays, self.columns, strict=True))
            return np.stack(np.broadcast_arrays(*parts), -1)
        value = self.values[position]
        if value.is_typed:
            array = value.array(shape.dtype, (seed, position))
            if value.shape.dtype is not shape.dtype:  # else a mapped file stays mapped
                array = cast(array, shape.dtype)
            return _fitted_array(array, shape)
        own = value.shape.with_dtype(shape.dtype)
        return _fitted_array(value.array_for(own, ROLES[position]), shape)

    def seed_notes(self, seed: int) -> list[Note]:
        made = [
            role
            for position, role in enumerate(ROLES[: len(self.values)])
            if self.is_random(position)
        ]
        return [Note("generated", f"generated {listed(made)} from seed {seed}")] if made else []

    def arrays(self, seed: int = 0) -> list[Array]:
        self.require_meaning()
        return [self.array(position, seed) for position in range(len(self.values))]


def gather_call(
    values: Sequence[object],
    numbers: GatherNumbers,
    like: str | None = None,
    source: str | None = None,
    folder: str = "",
) -> IndexingCall:
    """`values` are the operand and the indices. `source` is `FILE:INSTRUCTION`, or a paste."""
    given = Given("gather", values, numbers, like, source, folder)
    operand, indices = (spec.shape.without_layout() for spec in given.specs)
    x, numbers, fill = given.specs[0], given.numbers, given.meaning.fill_value
    if fill is not None and not x.is_typed:
        operand = operand.with_dtype(common_type([x, read_value(fill)]))
    if idiom := given.idiom:
        if idiom.combine:
            raise InputError("usage", f"{idiom.text} writes to x", "use xlatools scatter")
        read, operand, indices = given.reading(operand, indices)
        numbers = overlaid(read, numbers)
    return _call(given, (operand, indices), numbers, numbers.completed(operand, indices))


def scatter_call(
    values: Sequence[object],
    numbers: ScatterNumbers,
    like: str | None = None,
    source: str | None = None,
    folder: str = "",
    combine: str | None = None,
) -> IndexingCall:
    """`values` are the operand, the indices and the updates, which may be one plain number."""
    given = Given("scatter", values, numbers, like, source, folder)
    (x, _, u), numbers, idiom = given.specs, given.numbers, given.idiom
    operand, indices, updates = (spec.shape.without_layout() for spec in given.specs)
    pasted_operand, _, pasted_updates = given.pasted_shapes
    if not x.is_typed:
        operand = operand.with_dtype(
            pasted_operand.dtype if pasted_operand else common_type([x, u])
        )
    if not u.is_typed or not (x.is_typed or pasted_operand):
        updates = updates.with_dtype(operand.dtype)
    is_number = updates.is_scalar and not u.is_typed
    seen = operand
    if idiom:
        read, seen, indices = given.reading(operand, indices)
        if idiom.meaning.fill_value is not None:
            raise InputError("like.pattern", "a scatter has no fill_value", "leave it out")
        numbers = overlaid(read.as_scatter(), numbers)
        updates = _fitted(updates, selected(seen, indices, read), idiom)
    whole = numbers.completed(seen, indices, None if is_number else updates)
    if is_number and pasted_updates:
        updates = updates.with_dims(pasted_updates.dims)
    elif is_number and not idiom:
        updates = selected(operand, indices, whole.as_gather().completed(operand, indices))
    chosen, part = given.combiner(combine), None if seen.dims == operand.dims else seen.dims
    call = replace(
        _call(given, (operand, indices, updates), numbers, whole), combine=chosen, part=part
    )
    if not x.is_typed and not pasted_operand:
        return _with_room(call)
    if idiom and operand.dtype is not updates.dtype and idiom.meaning.library in ("NumPy", "JAX"):
        common = common_type([x, u])
        if _family(common) == _family(operand.dtype):
            return replace(call, combined_in=common)
    return call


def _family(dtype: DType) -> str:
    return "integer" if dtype.is_integer else dtype.kind


def _with_room(call: IndexingCall) -> IndexingCall:
    """A scatter into plain numbers, in a type that holds its result."""
    x, _, u = call.values
    operand, indices, updates = call.shapes
    opcode = COMBINERS.get(call.combine) if isinstance(call.combine, str) else None
    dtype = combined_type(x, u, opcode or "", indices.size, lambda: _totals(call))
    return replace(call, shapes=(operand.with_dtype(dtype), indices, updates.with_dtype(dtype)))


def _totals(call: IndexingCall) -> list[Number] | None:
    """The elements of a scatter's result in Python's arithmetic; for floats, those on the way too."""
    x, u = call.values[0].content, call.values[2].content
    if not (isinstance(x, Untyped) and isinstance(u, Untyped)) or call.is_random(1):
        return None
    totals: list[Any] = [float("nan") if isinstance(n, str) else n for n in x.numbers]
    updates = [float("nan") if isinstance(n, str) else n for n in u.numbers]
    windows, combine, passed = call.windows(), _ARITHMETIC[str(call.combine)], []
    places, sources = (
        _fitted_array(np.arange(len(given.numbers)).reshape(given.dims), shape).reshape(-1)
        for given, shape in ((x, windows.operand), (u, windows.stacked))
    )
    for target, turn in windows.targets(call.array(1)):
        place = places[target]
        total = combine(totals[place], updates[sources[turn]])
        totals[place] = max(-BEYOND, min(total, BEYOND)) if isinstance(total, int) else total
        passed.append(totals[place])
    return totals + passed if call.shapes[0].dtype.is_inexact else totals


def _fitted_array(array: Array, shape: Shape) -> Array:
    """An array reshaped, cut or broadcast to the dimensions that a pattern gives it."""
    if array.size == shape.size:
        return array if array.shape == shape.dims else array.reshape(shape.dims)
    if array.ndim == shape.rank and all(map(ge, array.shape, shape.dims)):
        return array[tuple(map(slice, shape.dims))].copy()
    from xlatools.values.fills import require_allocatable

    require_allocatable(shape)
    return np.broadcast_to(array, shape.dims).copy()


def _call(
    given: Given[Numbers], shapes: tuple[Shape, ...], numbers: Numbers, whole: Numbers
) -> IndexingCall:
    notes = (*given.notes, *_filled_in(numbers, whole))
    return IndexingCall(
        given.specs, shapes, whole, "set", notes, given.columns, given.stated, given.meaning
    )


def _filled_in(given: Numbers, whole: Numbers) -> tuple[Note, ...]:
    added = [
        f"{key}={braced(value) if isinstance(value, tuple) else value}"
        for key, value in vars(whole).items()
        if value != getattr(given, key)
    ]
    return (Note("inferred", f"filled in {', '.join(added)}"),) if added else ()


def _fitted(updates: Shape, windows: Shape, idiom: Idiom) -> Shape:
    """The shape that the updates are broadcast to. PyTorch's `scatter` cuts them instead."""
    fits, hint = broadcasts_to(updates.dims, windows.dims), "or one that broadcasts to it"
    if idiom.kind == "torch" and updates.rank:
        fits = updates.rank == windows.rank and all(map(ge, updates.dims, windows.dims))
        hint = "or a larger one"
    if not fits:
        message = f"{idiom.text} selects {windows}, but the updates are {updates}"
        raise InputError("scatter.C4", message, f"give that shape, {hint}")
    return windows.with_dtype(updates.dtype)
