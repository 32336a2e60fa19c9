"""Giving each array among a module's parameters its value: a given one, or a generated one."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from xlatools import limits
from xlatools.analysis.domains import Domains
from xlatools.diagnostics import InputError, did_you_mean, read_each
from xlatools.ir import Instruction, Module
from xlatools.ir.places import parameter_path
from xlatools.shapes import Shape
from xlatools.shapes.memory import data_bytes
from xlatools.text import braced, counted, listed
from xlatools.values.deferred import Array
from xlatools.values.domain import Domain
from xlatools.values.fills import Seed, edge_array, positive_array, random_array
from xlatools.values.specs import (
    ValueSpec,
    read_arguments,
    read_npz_values,
    read_value,
    split_name,
)


class Slot(NamedTuple):
    """One array among the parameters. In a tuple, its name has an index: `state{1}`."""

    name: str
    """The parameter's pytree path, if it is part of a tree; or else the instruction's name."""
    shape: Shape
    aliases: tuple[str, ...]
    """The slot's other names: its number, its name in the source, and one without a suffix."""
    is_shared: bool = False
    """True if all devices are to get the same generated value."""


class Given(NamedTuple):
    name: str | None
    value: ValueSpec
    overridable: bool = False
    """True if the value came with others in a file, so that a named argument may replace it."""


@dataclass(frozen=True)
class Arguments:
    each: tuple[tuple[Array, ...], ...]
    """The arrays for each device."""
    generated: tuple[str, ...] = ()
    """The names of the arguments that were generated."""

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The first device's arguments."""
        return self.each[0]


def slots_of(module: Module) -> list[Slot]:
    slots = []
    for number, parameter in enumerate(module.entry.parameters):
        source_name = parameter_path(parameter)
        others = [str(number), re.sub(r"\.\d+$", "", parameter.name), *filter(None, [source_name])]
        shown = parameter.name
        if source_name and re.fullmatch(r"\w+[.\[].+", source_name):
            shown, others = source_name, [parameter.name, *others]
        for index, shape in parameter.shape.indexed_leaves():
            if not shape.is_array:
                continue
            suffix = braced(index) if index else ""
            aliases = tuple(name + suffix for name in others)
            slots.append(Slot(shown + suffix, shape, aliases, _is_shared(parameter, shape)))
    return slots


def _is_shared(parameter: Instruction, shape: Shape) -> bool:
    """True for a replicated parameter, or a scalar that may steer a loop on all devices."""
    attributes = parameter.attributes
    return (
        attributes.get("sharding") == "{replicated}"
        or "true" in attributes.get("parameter_replication", "")
        or (shape.is_scalar and not shape.dtype.is_inexact)
    )


def given_arrays(arrays: Iterable[Array]) -> list[Given]:
    """Exactly these arrays, in order."""
    return [Given(None, ValueSpec("the array", array)) for array in arrays]


def read_given(values: Sequence[str] = (), archive: str | None = None) -> list[Given]:
    """Read `[NAME=]VALUE` texts and a `.npz` file, once for any number of modules."""
    given = []
    if archive is not None:
        if archive.endswith(".npz"):
            specs = read_npz_values(archive)
            in_order = list(specs) == [f"arr_{i}" for i in range(len(specs))]
            given += [Given(None if in_order else name, spec, True) for name, spec in specs.items()]
        else:
            given += [Given(None, spec, True) for spec in read_arguments(archive)]
    for text in values:
        name, value = split_name(text)
        given.append(Given(name, read_value(value)))
    return given


def bind(
    module: Module,
    given: Sequence[Given] = (),
    seed: int = 0,
    copies: int = 1,
    inputs: str = "random",
) -> Arguments:
    """Match values to parameters, and generate the rest. All misfits are reported at once.

    `copies` devices take arguments of their own. A value of a parameter's shape goes to all of
    them. With one more dimension, in front, it has an array for each. Generated arrays differ
    between devices. `inputs` says how they are drawn: `random`, `edge` or `positive`.
    """
    slots = slots_of(module)
    size = copies * sum(data_bytes(slot.shape) for slot in slots)
    limits.require_memory(size, "holding the arguments")
    chosen = _assign(slots, given)
    missing = len(slots) - len(chosen)
    domains = Domains(module, binding=inputs == "edge").parameters if missing else []
    draws: dict[str, Callable[[Shape, Seed, Domain], Array]] = {
        "random": random_array,
        "edge": partial(edge_array, among=missing),
        "positive": positive_array,
    }
    draw = draws[inputs]

    def arrays_of(i: int) -> list[Array]:
        slot = slots[i]
        if i in chosen:
            role = f"parameter {slot.name}"
            return arrays_for_each(chosen[i], slot.shape, copies, role, (seed, i))
        first = draw(slot.shape, (seed, i), domains[i])
        others = (
            first if slot.is_shared else draw(slot.shape, (seed, i, n), domains[i])
            for n in range(1, copies)
        )
        return [first, *others]

    columns = read_each(range(len(slots)), arrays_of)
    each = tuple(tuple(column[n] for column in columns) for n in range(copies))
    return Arguments(each, tuple(s.name for i, s in enumerate(slots) if i not in chosen))


def given_dims(given: Sequence[Given], module: Module) -> dict[int, tuple[int, ...]]:
    """The dimensions of the value that each of the module's arrays is given, if it is."""
    slots = slots_of(module)
    # The module stands in for one that XLA has yet to make, whose names will get other suffixes.
    known = {None, *(name for slot in slots for name in (slot.name, *slot.aliases))}
    given = [
        g if g.name in known else g._replace(name=re.sub(r"\.\d+$", "", g.name or ""))
        for g in given
    ]
    chosen = _assign(slots, given)
    return {i: value.shaped_like(slots[i].shape).shape.dims for i, value in chosen.items()}


def arrays_for_each(
    value: ValueSpec, shape: Shape, copies: int, role: str, seed: Seed = 0
) -> list[Array]:
    """An array of this shape for each device: the same one, or the slices of a stack."""
    try:
        return [value.array_for(shape, role, seed)] * copies
    except InputError as error:
        if copies == 1 or error.rule != "value.shape":
            raise
        fault = error.diagnostics[0]
    stack = replace(shape.with_dims((copies, *shape.dims)), dynamic=(False, *shape.dynamic))
    try:
        stacked = value.array_for(stack, role, seed)
    except InputError as error:
        if error.rule != "value.shape":
            raise
        hint = f"give {shape} for all {copies} devices, or {stack} with an array for each"
        raise InputError.of([replace(fault, hint=hint)]) from None
    return [stacked[n, ...] for n in range(copies)]


def _assign(slots: list[Slot], given: Sequence[Given]) -> dict[int, ValueSpec]:
    """Values from a file go first. Named ones may replace those; the others fill the gaps."""
    chosen: dict[int, ValueSpec] = {}
    for group in ([g for g in given if g.overridable], [g for g in given if not g.overridable]):
        named: dict[int, ValueSpec] = {}
        for name, value, _ in group:
            if name is not None:
                if (i := find_slot(slots, name)) in named:
                    raise InputError("argument.twice", f"parameter {slots[i].name} is given twice")
                named[i] = value
        chosen |= named
        free = [i for i in range(len(slots)) if i not in chosen]
        unnamed = [g.value for g in group if g.name is None]
        if len(unnamed) > len(free):
            message = (
                f"the module takes {counted(len(slots), 'array')}, "
                f"but got {len(chosen) + len(unnamed)}"
            )
            raise InputError("argument.count", message, _parameters_hint(slots))
        chosen |= dict(zip(free, unnamed, strict=False))
    return chosen


def find_slot(slots: list[Slot], name: str) -> int:
    found = [i for i, slot in enumerate(slots) if slot.name == name]
    found = found or [i for i, slot in enumerate(slots) if name in slot.aliases]
    if not found and (flat := re.sub(r"\W", "_", name)) != name:  # as HLO without metadata has it
        found = [i for i, slot in enumerate(slots) if flat in slot.aliases]
    if len(found) == 1:
        return found[0]
    if found:
        message = f"{name} could mean {listed(slots[i].name for i in found)}"
        raise InputError("argument.name", message, "use the full name")
    hint = did_you_mean(name, (slot.name for slot in slots)) or _parameters_hint(slots)
    hint += "; to go by position, write the VALUEs in order, as in d.npz:x d.npz:w"
    raise InputError("argument.name", f"the module has no parameter {name}", hint)


def _parameters_hint(slots: list[Slot]) -> str:
    return f"it takes {listed(f'{slot.name}: {slot.shape}' for slot in slots) or 'none'}"
