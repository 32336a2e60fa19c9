"""Opening up the calls, fusions, branches and loops of a module's entry."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace

from xlatools.builder import Builder
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, facts
from xlatools.ops.control import Conditional, Fusion
from xlatools.passes.edit.regions import in_regions
from xlatools.passes.rewrite import (
    unused_name,
    with_computation,
    with_replacement,
    without_control,
)
from xlatools.shapes import DType
from xlatools.text import braced

CALLS = ("call", "fusion")
"""The opcodes that `inlined` opens."""

Origins = dict[str, tuple[str, Instruction]]
"""For an instruction of the entry, the computation and the instruction that it is a copy of."""


def inlined(
    module: Module,
    names: Collection[str] | None = None,
    origins: Origins | None = None,
    only: Callable[[Instruction], bool] = lambda call: True,
) -> Module:
    """The module with the named calls and fusions opened; by default all that pass `only`.

    A callee's instructions keep their names where those are free, and its parameters and its
    result become copies. `origins` is filled in. The body of a manual region stays a call.
    """
    entry = module.entry
    built: dict[str, Instruction] = {}
    taken = set(entry.instructions)
    origins = {} if origins is None else origins

    def place(instruction: Instruction, opens: bool) -> None:
        if not opens or instruction.opcode not in CALLS or not only(instruction):
            built[instruction.name] = without_control(instruction)
            return
        callee = module.computations[instruction.callees[0]]
        renamed: dict[str, str] = {}
        closed = in_regions(callee)
        for inner in callee:
            operands = tuple(renamed[name] for name in inner.operands)
            copy = replace(inner, name=unused_name(inner.name, taken), operands=operands)
            if inner.opcode == "parameter":
                argument = instruction.operands[int(inner.literal or 0)]
                copy = Instruction(copy.name, inner.shape, "copy", (argument,))
            taken.add(copy.name)
            renamed[inner.name] = copy.name
            origins[copy.name] = callee.name, inner
            place(copy, names is None and inner.name not in closed)
        result = renamed[callee.root.name]
        axes = Fusion(instruction, context).reversed_axes if instruction.opcode == "fusion" else ()
        attributes = {"dimensions": braced(axes)} if axes else {}
        opcode = "reverse" if axes else "copy"
        built[instruction.name] = replace(
            instruction, opcode=opcode, operands=(result,), attributes=attributes
        )

    context, bodies = Context.of(module), in_regions(entry)
    for x in entry:
        place(x, (names is None or x.name in names) and x.name not in bodies)
    return with_computation(module, entry.name, built.values(), entry.root.name)


def without_plumbing(module: Module) -> Module:
    """With the entry's values used directly, not through copies and elements of tuples."""
    entry = module.entry
    built: dict[str, Instruction] = {}
    same: dict[str, str] = {}
    for old in entry:
        new = replace(old, operands=tuple(same.get(name, name) for name in old.operands))
        source = built[new.operands[0]] if new.operands else new
        if new.opcode == "get-tuple-element" and source.opcode == "tuple":
            source = built[source.operands[int(new.attributes["index"])]]
        elif new.opcode != "copy":
            source = new
        if source is not new and source.shape == new.shape:
            same[new.name] = source.name
        else:
            built[new.name] = without_control(new)
    root = same.get(entry.root.name, entry.root.name)
    return with_computation(module, entry.name, built.values(), root)


def with_branch(module: Module, name: str, selector: int | bool) -> Module:
    """With a conditional replaced by a call of the branch that this selector takes."""

    def build(b: Builder, old: Instruction) -> Instruction:
        branches = Conditional(old, b.scope).branches
        index = int(not selector) if isinstance(selector, bool) else selector
        index = index if 0 <= index < len(branches) else len(branches) - 1
        return b.op("call", b.instructions[old.operands[index + 1]], to_apply=branches[index])

    return with_replacement(module, name, build)


def unrolled(module: Module, name: str, trips: int) -> Module:
    """With a loop replaced by so many calls of its body."""

    def build(b: Builder, old: Instruction) -> Instruction:
        state = b.instructions[old.operands[0]]
        for _ in range(trips):
            state = b.op("call", state, to_apply=old.attributes["body"])
        return state if trips else b.op("copy", state)

    return with_replacement(module, name, build)


def with_trips_limited(module: Module, name: str, trips: int) -> Module:
    """With a loop that stops after so many trips at the latest."""

    def build(b: Builder, old: Instruction) -> Instruction:
        start = b.tuple([b.scalar(0, DType.S64), b.instructions[old.operands[0]]])
        test, body = b.nested("limited_condition"), b.nested("limited_body")
        state = test.parameter(start.shape)
        wanted = test.op("call", test.element(state, 1), to_apply=old.attributes["condition"])
        more = test.op("and", wanted, test.compare(test.element(state, 0), "LT", trips))
        state = body.parameter(start.shape)
        after = body.op("call", body.element(state, 1), to_apply=old.attributes["body"])
        after = body.tuple([body.apply("add", body.element(state, 0), 1), after])
        loop = b.op("while", start, condition=test.finish(more), body=body.finish(after))
        return b.element(loop, 1)

    return with_replacement(module, name, build)


def stepped_through(module: Module) -> list[Computation]:
    """The computations that run as programs: all but combiners and comparators. Callers first."""
    reached, found = {module.entry_name}, []
    for computation in reversed(module.callees_first([module.entry_name])):
        if computation.name in reached:
            found.append(computation)
            for instruction in computation:
                if facts(instruction.opcode).steps_into_callees:
                    reached.update(instruction.callees)
    return found
