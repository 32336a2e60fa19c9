"""Keeping, adding and dropping shardings, so that an edited module is spread as it should be."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from xlatools.diagnostics import InputError
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops.distributed.meshes import Mesh
from xlatools.ops.distributed.notations import read_mesh, read_placements
from xlatools.ops.distributed.sharding import ENTERING, LEAVING, SHARDY_RESULT, leaf_shardings
from xlatools.ops.distributed.spread import spread_of, with_header
from xlatools.passes.edit.regions import in_regions, is_exit
from xlatools.passes.lower.shardy import mesh_text
from xlatools.passes.rewrite import each_instruction, unused_name, with_computation
from xlatools.shapes import Shape

Shardings = Mapping[str, Sequence[str | None]]
"""For some instructions, the `sharding` of each leaf of the value, where it is known."""


def shardings_in(computation: Computation, propagated: Shardings | None = None) -> Shardings:
    """Each instruction's shardings: declared, or else propagated, or else a tuple's elements'."""
    found: dict[str, Sequence[str | None]] = {}
    for x in computation:
        if any(declared := leaf_shardings(x)):
            found[x.name] = declared
        elif x.opcode == "tuple":
            found[x.name] = [text for name in x.operands for text in found[name]]
        else:
            found[x.name] = (propagated or {}).get(x.name, declared)
    return {name: texts for name, texts in found.items() if any(texts)}


def with_parameter_shardings(part: Module, whole: Module, shardings: Shardings) -> Module:
    """A part of a sharded module, with these shardings on its parameters.

    A tuple becomes a parameter for each array, as only those can be given to XLA sharded.
    """
    entry = part.entry
    if shardings.keys().isdisjoint(entry.signature.names) or not spread_of(whole).is_global:
        return part
    is_shardy, mesh = spread_of(whole).partitioner == "shardy", _mesh_of(whole)
    made: list[Instruction] = []
    taken, numbers = set(entry.instructions), map(str, count())

    def add(name: str, shape: Shape, texts: list[str | None]) -> None:
        if shape.is_tuple:
            elements = []
            for i, child in enumerate(shape.children):
                elements.append(unused_name(f"{name}.{i}", taken))
                taken.add(elements[-1])
                add(elements[-1], child, texts)
            made.append(Instruction(name, shape, "tuple", (*elements,)))
            return
        text = texts.pop(0)
        attributes = {"sharding": text} if text else {}
        if text and is_shardy and "mesh[" not in text:
            attributes |= _for_shardy(text, shape, mesh)
        made.append(Instruction(name, shape, "parameter", (), attributes, next(numbers)))

    for p in entry.parameters:
        if any(shardings.get(p.name, ())):
            add(p.name, p.shape, list(shardings[p.name]))
        else:
            made.append(replace(p, literal=next(numbers)))
    rest = (x for x in entry if x.opcode != "parameter")
    return with_computation(part, entry.name, [*made, *rest], entry.root.name)


def _mesh_of(module: Module) -> Mesh | None:
    texts = (x.attributes.get("sharding", "") for x in module.instructions())
    for text in (module.attributes.get("frontend_attributes", ""), *texts):
        for found in re.finditer(r"mesh<?\[[^\]]", text):
            with suppress(InputError):
                return read_mesh(text[found.start() :])
    return None


def _for_shardy(text: str, shape: Shape, mesh: Mesh | None) -> dict[str, str]:
    """Shardy reads a parameter's sharding from an attribute of its own."""
    with suppress(InputError):
        (placement,) = read_placements(text, [shape], mesh)
        if placement.mesh and (named := placement.shardy_text()):
            named = named.replace("@mesh", f"mesh<{mesh_text(placement.mesh)}>", 1)
            quoted = json.dumps(named, ensure_ascii=False)
            return {"frontend_attributes": f"{{xla.sdy.sharding={quoted}}}"}
    return {}


def is_sharded(x: Instruction) -> bool:
    return "sharding" in x.attributes or "xla.sdy." in x.attributes.get("frontend_attributes", "")


def only_shards(x: Instruction) -> bool:
    """True for a call that constrains a sharding, or is an edge of a manual region."""
    return x.target.startswith(("Sharding", "xla.sdy.", *ENTERING, *LEAVING))


def droppable_shardings(module: Module) -> list[tuple[str, str]]:
    """The computation and the name of each instruction with a sharding that no region needs."""
    found = []
    for computation in module.computations.values():
        inside = in_regions(computation)
        found += [
            (computation.name, x.name)
            for x in computation
            if is_sharded(x) and x.name not in inside and not is_exit(x)
            if "manual" not in x.attributes.get("sharding", "")
        ]
    return found


def without_shardings(module: Module, keys: Collection[tuple[str, str]] | None = None) -> Module:
    """The module without these instructions' shardings; by default, without any or Shardy's meshes."""
    if keys is None:
        header = {k: text for k, text in module.attributes.items() if "xla.sdy." not in text}
        return replace(each_instruction(module, _unsharded), attributes=header)
    chosen = {id(module.computations[home].instructions[name]) for home, name in keys}
    return each_instruction(module, lambda x: _unsharded(x) if id(x) in chosen else x)


def _unsharded(x: Instruction) -> Instruction:
    if x.target in ("Sharding", SHARDY_RESULT, "xla.sdy.PropagationBarrier"):
        return replace(x, opcode="copy", attributes={})
    is_shardy = "xla.sdy." in x.attributes.get("frontend_attributes", "")
    return x.dropping(("sharding", "frontend_attributes") if is_shardy else ("sharding",))


def spread_like(module: Module, original: Module) -> Module:
    """An edited module that still takes whole arrays if the original did, and shards if that did.

    An edit may remove all that showed which of the two it is, or how many devices there are.
    """
    was = spread_of(original)
    if was.devices == 1:
        return module
    if spread_of(module).grid != was.grid:
        module = with_header(module, was.grid)
    if spread_of(module).is_global == was.is_global:
        return module
    if not was.is_global:
        return without_shardings(module)
    entry = module.entry
    marked = entry.root.adding(sharding="{replicated}")
    entry = entry.holding({**entry.instructions, marked.name: marked})
    return replace(module, computations={**module.computations, entry.name: entry})
