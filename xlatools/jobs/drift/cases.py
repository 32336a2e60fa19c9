"""The arguments of two modules: the same for both, or those that each has recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from xlatools.diagnostics import InputError, Note
from xlatools.engines.case import Case
from xlatools.formats.load import Loaded
from xlatools.harness.arguments import Given, Slot, find_slot, slots_of
from xlatools.harness.case import make_case
from xlatools.harness.options import RunOptions
from xlatools.ir import Module
from xlatools.ir.places import parameter_path
from xlatools.jobs.drift.batch import Batch
from xlatools.jobs.drift.distance import error
from xlatools.jobs.drift.programs import narrower
from xlatools.jobs.drift.recording import sample_of
from xlatools.ops.distributed.spread import spread_of, with_counts
from xlatools.text import counted, listed
from xlatools.values.arrays import are_equal, cast, dtype_of, in_common, overlap
from xlatools.values.deferred import Array, np
from xlatools.values.jsonable import value_json
from xlatools.values.specs import ValueSpec

_PARTITIONED = "`hlo compile --against reference` checks a partitioned module against its source"
_SAMPLE = 1 << 16

Links = Sequence[tuple[int, int]]
"""The positions of each argument on the two sides."""


class Unlike(NamedTuple):
    """An argument that the two sides do not share, even if it is rounded."""

    name: str
    a: str | None
    b: str | None
    """`a` and `b` are the argument's shapes. None on a side that does not take it."""
    error: float | None = None

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"error": self.error and value_json(self.error)}


@dataclass(frozen=True)
class Cases:
    a: Case
    b: Case
    notes: Sequence[Note]
    batch: Batch | None
    unlike: Callable[[], Iterable[Unlike]]
    """Compares the recorded arguments, which only a report needs."""


def make_cases(a: Loaded, b: Loaded, given: Sequence[Given], options: RunOptions) -> Cases:
    """If both have recorded arguments, each keeps those that are not given by name.

    Other arguments are read or drawn for the module with the larger batch or the wider types, and
    the other gets those. Values that only suit the other, or that it has recorded, are taken from it.
    """

    def priority(side: int) -> tuple[bool, bool, int]:
        bits = sum(slot.shape.dtype.bits for slot in slots_of(modules[side]))
        return bool((a, b)[side].arguments), bool(batch and batch.larger == side), bits

    def led_by(side: int) -> Cases:
        loaded, turned = ((b, a), [(j, i) for i, j in links]) if side else ((a, b), links)
        *cases, notes = _following(*loaded, turned, given, options, keeps_own)
        first, second = cases[::-1] if side else cases
        unlike = partial(_unlike, first, second, links)
        return Cases(first, second, notes, batch, unlike if keeps_own else list)

    modules = a.valid_module(), b.valid_module()
    is_named = all(x.name is not None and not x.overridable for x in given)
    keeps_own = bool(a.arguments and b.arguments and is_named)
    links = _links(*modules, options, keeps_own)
    ours, theirs = map(slots_of, modules)
    typed = [(i, j) for i, j in links if narrower(ours[i].shape.dtype, theirs[j].shape.dtype)]
    batch = Batch.of(*modules, typed)
    for x, y in () if keeps_own else ((ours[i], theirs[j]) for i, j in links):
        if not (narrower(x.shape.dtype, y.shape.dtype) and (batch or x.shape.dims == y.shape.dims)):
            message = f"A takes {x.name} as {x.shape}, but B takes {y.name} as {y.shape}"
            hint = "the two may differ only in the width of their floats, and in a batch size"
            raise InputError("compare.arguments", message, f"{hint}; captures bring their own")
    lead, other = sorted((0, 1), key=priority, reverse=True)
    try:
        return led_by(lead)
    except InputError as error:
        if not given:
            raise
        try:
            return led_by(other)
        except InputError:
            raise error from None


def _links(a: Module, b: Module, options: RunOptions, keeps_own: bool) -> Links:
    """By pytree path if that is needed. Only sides that keep their own may have others besides."""
    spreads = [spread_of(with_counts(x, options.replicas, options.partitions)) for x in (a, b)]
    if spreads[0].copies != spreads[1].copies:
        counts = [counted(spread.copies, "device") for spread in spreads]
        message = f"A takes arguments for {counts[0]}, but B for {counts[1]}"
        raise InputError("compare.devices", message, _PARTITIONED)
    ours, theirs = slots_of(a), slots_of(b)
    paths, other_paths = _paths(a), _paths(b)
    by_path = [(i, other_paths[path]) for path, i in paths.items() if path in other_paths]
    if by_path and len(by_path) == min(len(paths), len(other_paths)):
        return by_path
    if len(ours) == len(theirs) and not (keeps_own and by_path):
        return [(i, i) for i in range(len(ours))]
    if keeps_own:
        return by_path
    message = f"A takes {counted(len(ours), 'array')}, but B takes {len(theirs)}"
    hint = "give both the same arguments, with keep_unused=True in JAX; or compare two captures"
    raise InputError("compare.arguments", message, hint)


def _paths(module: Module) -> dict[str, int]:
    """Empty unless each parameter is an array with a path of its own."""
    parameters = module.entry.parameters
    paths = {parameter_path(x) or "": i for i, x in enumerate(parameters) if x.shape.is_array}
    return paths if "" not in paths and len(paths) == len(parameters) else {}


def _following(
    lead: Loaded,
    other: Loaded,
    links: Links,
    given: Sequence[Given],
    options: RunOptions,
    keeps_own: bool,
) -> tuple[Case, Case, list[Note]]:
    first = make_case(lead, given, options)
    sources, slots = slots_of(first.module), slots_of(other.valid_module())
    alone = 0 if keeps_own else len(sources) + len(slots) - 2 * len(links)
    if keeps_own:
        replaced = {find_slot(sources, x.name) for x in given if x.name}
        links = [(i, j) for i, j in links if i in replaced]
    else:
        other = replace(other, arguments=None, result=None)
    handed = [
        Given(slots[j].name, ValueSpec("the other module's argument", _handed(first, i, slots[j])))
        for i, j in links
        if sources[i].shape.size >= slots[j].shape.size
    ]
    second = make_case(other, handed, options)
    for i, j in (link for link in links if sources[link[0]].shape.size < slots[link[1]].shape.size):
        pairs = zip(second.arguments, first.arguments, strict=True)
        arguments = [
            [*own[:j], _starting_with(own[j], lead[i]), *own[j + 1 :]] for own, lead in pairs
        ]
        second = replace(second, arguments=arguments, recorded=None)
    unlike = {
        slots[j].name: f"{sources[i].shape.dtype} to {slots[j].shape.dtype}"
        for i, j in links
        if sources[i].shape.dtype is not slots[j].shape.dtype
    }
    notes = [*first.notes, *(note for note in second.notes if note.kind != "no-effect")]
    if unlike:
        changes = listed(dict.fromkeys(unlike.values()))
        text = f"converted {listed(unlike, 3)} from {changes} for {other.file}"
        notes.append(Note("converted", text))
    if alone:
        notes.append(Note("unshared", f"only one module takes {counted(alone, 'argument')}"))
    return first, second, list(dict.fromkeys(notes))


def _handed(case: Case, i: int, slot: Slot) -> Array:
    """One of a case's arguments, in the type of another module's, and with only its rows."""
    rows = (arrays[i][overlap(slot.shape.dims)] for arrays in case.arguments)
    each = [cast(x, slot.shape.dtype) for x in rows]
    return each[0] if len(each) == 1 else np.stack(each)


def _starting_with(array: Array, rows: Array) -> Array:
    array = array.copy()
    array[overlap(rows.shape)] = cast(rows, dtype_of(array))
    return array


def _unlike(a: Case, b: Case, links: Links) -> Iterator[Unlike]:
    """The recorded arguments that differ, apart from those that one side holds rounded."""
    ours, theirs = slots_of(a.module), slots_of(b.module)
    names = [
        list(_paths(case.module)) or [x.name for x in slots]
        for case, slots in ((a, ours), (b, theirs))
    ]
    for i, j in links:
        found = Unlike(names[0][i], str(ours[i].shape), str(theirs[j].shape))
        dtype = narrower(ours[i].shape.dtype, theirs[j].shape.dtype)
        if not dtype or ours[i].shape.rank != theirs[j].shape.rank:
            yield found
            continue
        x, y = in_common([a.arrays[i], b.arrays[j]])
        if not are_equal(cast(x, dtype), cast(y, dtype)):
            yield found._replace(
                error=error(sample_of(x, _SAMPLE), sample_of(y, _SAMPLE)) or error(x, y)
            )
    linked = dict(links)
    yield from (
        Unlike(names[0][i], str(x.shape), None) for i, x in enumerate(ours) if i not in linked
    )
    taken = set(linked.values())
    yield from (
        Unlike(names[1][j], None, str(x.shape)) for j, x in enumerate(theirs) if j not in taken
    )
