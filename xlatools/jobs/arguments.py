"""Giving each array among a module's parameters its value: a given one, or a generated one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlatools import limits
from xlatools.analysis.domains import Domains
from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.ir import Module
from xlatools.ir.metadata import metadata_fields
from xlatools.shapes import Shape
from xlatools.shapes.memory import data_bytes
from xlatools.text import braced, counted, listed
from xlatools.values.deferred import Array
from xlatools.values.fills import random_array
from xlatools.values.specs import ValueSpec, read_npz_values, read_value, read_values, split_name


class Slot(NamedTuple):
    """One array among the parameters. In a tuple, its name has an index: `state{1}`."""

    name: str
    shape: Shape
    aliases: tuple[str, ...]
    """Its other names: its number, its name in the source program, and one without a suffix."""


class Given(NamedTuple):
    name: str | None
    value: ValueSpec
    overridable: bool = False
    """Whether it came with others in a file, so that a named argument may replace it."""


@dataclass(frozen=True)
class Arguments:
    arrays: tuple[Array, ...]
    generated: tuple[str, ...] = ()
    """The names of those that were made up."""


def slots_of(module: Module) -> list[Slot]:
    slots = []
    for number, parameter in enumerate(module.entry.parameters):
        source_name = metadata_fields(parameter.attributes.get("metadata", "")).get("op_name")
        others = [str(number), re.sub(r"\.\d+$", "", parameter.name), *filter(None, [source_name])]
        for index, shape in _indexed_arrays(parameter.shape):
            suffix = braced(index) if index else ""
            slots.append(
                Slot(parameter.name + suffix, shape, tuple(name + suffix for name in others))
            )
    return slots


def _indexed_arrays(
    shape: Shape, index: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], Shape]]:
    if shape.is_array:
        yield index, shape
    for i, child in enumerate(shape.children):
        yield from _indexed_arrays(child, (*index, i))


def read_given(
    values: Sequence[str] = (), archive: str | None = None, folder: str = ""
) -> list[Given]:
    """Read `[NAME=]VALUE` texts and a `.npz` file, once for any number of modules."""
    given = []
    if archive is not None:
        if archive.endswith(".npz"):
            specs = read_npz_values(archive)
            in_order = list(specs) == [f"arr_{i}" for i in range(len(specs))]
            given += [Given(None if in_order else name, spec, True) for name, spec in specs.items()]
        else:
            given += [Given(None, spec, True) for spec in read_values(archive, folder)]
    for text in values:
        name, value = split_name(text)
        given.append(Given(name, read_value(value, folder)))
    return given


def bind(module: Module, given: Sequence[Given] = (), seed: int = 0) -> Arguments:
    """Match values to parameters, and generate the rest. All misfits are reported at once."""
    slots = slots_of(module)
    limits.require_memory(sum(data_bytes(slot.shape) for slot in slots), "holding the arguments")
    chosen = _assign(slots, given)
    domains = Domains(module).parameters if len(chosen) < len(slots) else []
    arrays: list[Array] = []
    faults: list[Diagnostic] = []
    for i, slot in enumerate(slots):
        try:
            if i in chosen:
                arrays.append(chosen[i].array_for(slot.shape, f"parameter {slot.name}", (seed, i)))
            else:
                arrays.append(random_array(slot.shape, (seed, i), domains[i]))
        except InputError as error:
            faults += error.diagnostics
    if faults:
        raise InputError.of(faults)
    return Arguments(tuple(arrays), tuple(s.name for i, s in enumerate(slots) if i not in chosen))


def _assign(slots: list[Slot], given: Sequence[Given]) -> dict[int, ValueSpec]:
    """Values from a file go first. Named ones may replace those; the others fill the gaps."""
    chosen: dict[int, ValueSpec] = {}
    for group in ([g for g in given if g.overridable], [g for g in given if not g.overridable]):
        named: dict[int, ValueSpec] = {}
        for name, value, _ in group:
            if name is not None:
                if (i := _find(slots, name)) in named:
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


def _find(slots: list[Slot], name: str) -> int:
    found = [i for i, slot in enumerate(slots) if slot.name == name]
    found = found or [i for i, slot in enumerate(slots) if name in slot.aliases]
    if len(found) == 1:
        return found[0]
    if found:
        message = f"{name} could mean {listed(slots[i].name for i in found)}"
        raise InputError("argument.name", message, "use the full name")
    hint = did_you_mean(name, (slot.name for slot in slots)) or _parameters_hint(slots)
    raise InputError("argument.name", f"the module has no parameter {name}", hint)


def _parameters_hint(slots: list[Slot]) -> str:
    return f"it takes {listed(f'{slot.name}: {slot.shape}' for slot in slots) or 'none'}"
