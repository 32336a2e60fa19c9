"""A gather or a scatter as its user asked for it: VALUEs, and numbers from any of three sources."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import add, ge, mul, sub
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import InputError, Note, XlatoolsError
from xlatools.ir import Module
from xlatools.jobs.indexing_given import ROLES, Given, Numbers, overlaid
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
from xlatools.values.promotion import BEYOND, combined_type, common_type
from xlatools.values.specs import Filled, ValueSpec, read_value

if TYPE_CHECKING:
    from xlatools.programs.gather_explain import Explanation
    from xlatools.programs.gather_idioms import Idiom
    from xlatools.programs.gather_paste import Constant
    from xlatools.programs.gather_starts import Starts
    from xlatools.programs.gather_windows import Windows

_ARITHMETIC = {"add": add, "sub": sub, "mul": mul}


@dataclass(frozen=True)
class IndexingCall:
    """A gather or a scatter that has been read, and not yet checked. It holds no large array."""

    values: tuple[ValueSpec, ...]
    """The operand, the arrays of indices, and a scatter's updates. A pattern may have no array."""
    shapes: tuple[Shape, ...]
    numbers: GatherNumbers | ScatterNumbers
    combine: str | Module = "set"
    notes: tuple[Note, ...] = ()
    """Which numbers were filled in, and what was assumed."""
    starts: Starts | None = None
    """How a pattern builds the op's indices from its arrays. None if the one array is those."""
    stated: Shape | None = None
    """The result's shape, according to a paste."""
    meaning: Meaning = field(default_factory=Meaning)
    combined_in: DType | None = None
    """The type that a pattern's operand and updates are promoted to, if theirs differ."""
    part: tuple[int, ...] | None = None
    """The dimensions that a pattern cuts or flattens a scatter's operand to."""
    constants: Mapping[int, Constant] = field(default_factory=dict)
    """The arguments that a paste fixes, by position."""

    @property
    def roles(self) -> list[str]:
        last = ROLES[2:] if isinstance(self.numbers, ScatterNumbers) else ()
        return [ROLES[0], *[ROLES[1]] * (len(self.values) - 1 - len(last)), *last]

    @property
    def indexing(self) -> range:
        """The positions of the arrays of indices."""
        return range(1, 1 + self.roles.count(ROLES[1]))

    @property
    def indices(self) -> Shape:
        """The shape of the op's own indices."""
        return self.starts.module.signature.result if self.starts else self.shapes[1]

    def module(self) -> Module:
        """The op, and what its meaning puts around it. Raises InputError with every broken rule."""
        return self._surrounded()[0]

    def _surrounded(self) -> tuple[Module, list[str]]:
        if self.meaning == Meaning():
            return self.bare_module(), []
        from xlatools.programs.gather_around import surrounded

        starts = self.starts.module if self.starts else None
        return surrounded(self.bare_module(), self.meaning, self.shapes, starts)

    def explanation(self) -> Explanation:
        from xlatools.programs.gather_explain import explain

        indices, steps = self.known_starts(), self._surrounded()[1]
        is_scatter = isinstance(self.numbers, ScatterNumbers)
        broadcasts = is_scatter and self.values[-1].shape.dims != self.shapes[-1].dims
        told = explain(self.bare_module(), indices, self.meaning, steps, self.starts, broadcasts)
        return replace(told, shape=str(self.module().signature.result))

    def explicable(self) -> IndexingCall:
        """The call with random indices, and a note, if a paste's own cannot be computed."""
        try:
            if 1 in self.constants:
                self.array(1)
        except InputError as error:
            stand_in = ValueSpec(str(self.shapes[1]), Filled(self.shapes[1], "random"))
            values = (self.values[0], stand_in, *self.values[2:])
            notes = (*self.notes, Note("pasted", error.diagnostics[0].message))
            return replace(self, values=values, notes=notes, constants={})
        return self

    def bare_module(self) -> Module:
        """The gather or the scatter alone."""
        operand, updates, indices = self.shapes[0], self.shapes[-1], self.indices
        if isinstance(self.numbers, GatherNumbers):
            opcode, module = "gather", gather(operand, indices, self.numbers)
        else:
            opcode = "scatter"
            x, u = (s.with_dtype(self.combined_in or s.dtype) for s in (operand, updates))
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
        if self._may_refuse and (starts := self.known_starts()) is not None:
            self.windows().require_meaning(starts)

    @property
    def _may_refuse(self) -> bool:
        return self.meaning.outside == "raise" or bool(self.meaning.slices)

    def known_starts(self) -> Array | None:
        """The op's indices, before the meaning changes them. None if any are to be generated."""
        if any(map(self.is_random, self.indexing)):
            return None
        return self._starts([*map(self.array, self.indexing)])

    def _starts(self, arrays: Sequence[Array]) -> Array:
        return _evaluated(self.starts.module, arrays) if self.starts else arrays[0]

    def remarks(self, arrays: Sequence[Array]) -> list[Note]:
        """What a user would not expect of the indices among the module's arguments."""
        starts = self._starts([arrays[position] for position in self.indexing])
        return [Note("indices", text) for text in self.windows().remarks(starts)]

    def is_random(self, position: int) -> bool:
        return self.values[position].is_random

    def array(self, position: int, seed: int = 0) -> Array:
        """One of the module's arguments, unless it holds indices that are to be generated."""
        shape = self.shapes[position]
        if position in self.constants:
            return _constant(self.constants[position], shape, self.roles[position])
        value = self.values[position]
        if value.is_typed:
            array = value.array(shape.dtype, (seed, position))
            if value.shape.dtype is not shape.dtype:  # else a mapped file stays mapped
                array = cast(array, shape.dtype)
            return _fitted_array(array, shape)
        own = value.shape.with_dtype(shape.dtype)
        return _fitted_array(value.array_for(own, self.roles[position]), shape)

    def seed_notes(self, seed: int) -> list[Note]:
        made = [*{role: 1 for k, role in enumerate(self.roles) if self.is_random(k)}]
        fixed = [self.roles[position] for position in self.constants]
        notes = [Note("pasted", f"took {listed(fixed)} from the text's constants")] if fixed else []
        if made:
            notes.append(Note("generated", f"generated {listed(made)} from seed {seed}"))
        return notes

    def arrays(self, seed: int = 0) -> list[Array]:
        """The module's arguments. Generated indices are in range, and keep their promises."""
        made = self._random_indices(seed)
        indices = [made[k] if k in made else self.array(k) for k in self.indexing]
        if self._may_refuse and (self.starts or not made):
            self.windows().require_meaning(self._starts(indices))
        updates = range(1 + len(indices), len(self.values))
        return [self.array(0, seed), *indices, *(self.array(k, seed) for k in updates)]

    def _random_indices(self, seed: int) -> dict[int, Array]:
        wanted = [*filter(self.is_random, self.indexing)]
        if not wanted or not self.starts:
            return {k: self.windows().random_indices(seed) for k in wanted}
        if self.starts.axes is None:
            message = "the pattern computes with its indices, so random ones may be out of range"
            raise InputError("usage", message, "give them as data, such as 's32[4]=iota'")
        shapes, axes = [self.shapes[k] for k in wanted], [self.starts.axes[k - 1] for k in wanted]
        return dict(zip(wanted, self.windows().random_arrays(shapes, axes, seed), strict=True))


def _evaluated(module: Module, arguments: Sequence[Array]) -> Array:
    from xlatools.reference.interpreter import Interpreter
    from xlatools.values.fills import require_allocatable

    require_allocatable(module.signature.result)
    return Interpreter(module).run(arguments)[0]


def _constant(constant: Constant, shape: Shape, role: str) -> Array:
    from xlatools.verify import verify

    try:
        module = constant()
        if errors := [finding for finding in verify(module) if finding.is_error]:
            raise InputError.of(errors)
        array = _evaluated(module, [])
    except XlatoolsError as error:
        reason = error.diagnostics[0].message
        message = f"the text fixes {role}, but the values cannot be computed: {reason}"
        raise InputError(
            "from.constant", message, "give them as a VALUE, or paste the HLO or StableHLO"
        ) from None
    return ValueSpec("the text's constant", array).array_for(shape, role)


def gather_call(
    values: Sequence[object],
    numbers: GatherNumbers,
    like: str | None = None,
    source: str | None = None,
) -> IndexingCall:
    """`values` are the operand and the indices. `source` is `FILE:INSTRUCTION`, or a paste."""
    given = Given("gather", values, numbers, like, source)
    operand, *arrays = (spec.shape.without_layout() for spec in given.specs)
    x, numbers, fill = given.specs[0], given.numbers, given.meaning.fill_value
    if fill is not None and not x.is_typed:
        operand = operand.with_dtype(common_type([x, read_value(fill)]))
    if idiom := given.idiom:
        if idiom.combine:
            raise InputError("usage", f"{idiom.text} writes to x", "use xlatools scatter")
        read, operand, indices = given.reading(operand, arrays)
        numbers = overlaid(read, given.numbers)
    else:
        (indices,) = arrays
    shapes = (operand, *(arrays if given.starts else [indices]))
    return _call(given, shapes, numbers, numbers.completed(operand, indices))


def scatter_call(
    values: Sequence[object],
    numbers: ScatterNumbers,
    like: str | None = None,
    source: str | None = None,
    combine: str | None = None,
) -> IndexingCall:
    """`values` are the operand, the indices and the updates, which may be one plain number."""
    given = Given("scatter", values, numbers, like, source)
    (x, *_, u), numbers, idiom = given.specs, given.numbers, given.idiom
    operand, *arrays, updates = (spec.shape.without_layout() for spec in given.specs)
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
        read, seen, indices = given.reading(operand, arrays)
        if idiom.meaning.fill_value is not None:
            raise InputError("like.pattern", "a scatter has no fill_value", "leave it out")
        numbers = overlaid(read.as_scatter(), given.numbers)
        updates = _fitted(updates, selected(seen, indices, read), idiom)
    else:
        (indices,) = arrays
    whole = numbers.completed(seen, indices, None if is_number else updates)
    if is_number and pasted_updates:
        updates = updates.with_dims(pasted_updates.dims)
    elif is_number and not idiom:
        updates = selected(operand, indices, whole.as_gather().by_default(operand, indices))
    chosen, part = given.combiner(combine), None if seen.dims == operand.dims else seen.dims
    shapes = (operand, *(arrays if given.starts else [indices]), updates)
    call = replace(_call(given, shapes, numbers, whole), combine=chosen, part=part)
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
    x, *_, u = call.values
    operand, *indices, updates = call.shapes
    opcode = COMBINERS.get(call.combine) if isinstance(call.combine, str) else None
    dtype = combined_type(x, u, opcode or "", max(call.indices.size, 1), lambda: _totals(call))
    return replace(call, shapes=(operand.with_dtype(dtype), *indices, updates.with_dtype(dtype)))


def _totals(call: IndexingCall) -> list[Number] | None:
    """The elements of a scatter's result in Python's arithmetic; for floats, those on the way too."""
    x, u = call.values[0].content, call.values[-1].content
    if not (isinstance(x, Untyped) and isinstance(u, Untyped)):
        return None
    if (starts := call.known_starts()) is None:
        return None
    totals: list[Any] = [float("nan") if isinstance(n, str) else n for n in x.numbers]
    updates = [float("nan") if isinstance(n, str) else n for n in u.numbers]
    windows, combine, passed = call.windows(), _ARITHMETIC[str(call.combine)], []
    places, sources = (
        _fitted_array(np.arange(len(given.numbers)).reshape(given.dims), shape).reshape(-1)
        for given, shape in ((x, windows.operand), (u, windows.stacked))
    )
    for target, turn in windows.targets(starts):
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
    call = IndexingCall(given.specs, shapes, whole, "set", notes, given.starts, given.stated)
    return replace(call, meaning=given.meaning, constants=given.constants)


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
