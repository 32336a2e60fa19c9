"""Parts of a module as modules of their own."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from xlatools.ir import Computation, Instruction, Module
from xlatools.passes.edit.regions import in_regions
from xlatools.passes.rewrite import unused_name, with_computation, with_entry, without_control
from xlatools.shapes import Shape


def excerpt(
    module: Module,
    roots: Sequence[str],
    cut: Collection[str] = (),
    within: Computation | None = None,
) -> Module:
    """What feeds `roots` in one computation, by default the entry. Several roots make a tuple.

    The instructions in `cut` become parameters of the same names. Unused parameters go.
    """
    computation = within or module.entry
    needed, kept = set(roots), []
    for instruction in reversed(list(computation)):
        if instruction.name in needed:
            if instruction.name in cut and instruction.opcode != "parameter":
                instruction = Instruction(instruction.name, instruction.shape, "parameter")
            needed.update(instruction.operands)
            kept.append(without_control(instruction))
    kept.reverse()
    by_name = {instruction.name: instruction for instruction in kept}
    old = [p.name for p in computation.parameters if p.name in by_name]
    new = [i.name for i in kept if i.opcode == "parameter"]
    for number, name in enumerate(dict.fromkeys([*old, *new])):
        by_name[name] = replace(by_name[name], literal=str(number))
    if len(roots) == 1:
        root = by_name[roots[0]]
    else:
        shape = Shape.tuple_of(by_name[name].shape for name in roots)
        root = Instruction(
            unused_name("result", computation.instructions), shape, "tuple", (*roots,)
        )
        by_name[root.name] = root
    return with_entry(module, Computation(computation.name, by_name, root))


def exposing(module: Module, names: Sequence[str]) -> Module:
    """The module with the same parameters, and these values of its entry as its result."""
    entry = module.entry
    shape = Shape.tuple_of(entry.instructions[name].shape for name in names)
    root = Instruction(unused_name("exposed", entry.instructions), shape, "tuple", (*names,))
    kept = entry.feeding([*names, *(parameter.name for parameter in entry.parameters)])
    instructions = [*map(without_control, kept), root]
    return with_computation(module, entry.name, instructions, root.name)


def results(computation: Computation) -> list[str]:
    """The instructions that the root gathers, through tuples of any depth."""
    found, seen, stack = [], set(), [computation.root]
    while stack:
        instruction = stack.pop()
        if instruction.name not in seen:
            seen.add(instruction.name)
            if instruction.opcode == "tuple":
                stack += reversed(computation.operands(instruction))
            else:
                found.append(instruction.name)
    return found


def beyond(computation: Computation, root: str, depth: int) -> set[str]:
    """Where to cut so that `depth` levels of operands stay with `root`.

    Constants stay too, and so does the start of an asynchronous operation whose end does, and
    the whole of a manual region whose exit does.
    """
    levels, cut, inside = {root: 0}, set(), in_regions(computation)
    for instruction in reversed(list(computation)):
        level = levels.get(instruction.name)
        if level is None or instruction.opcode == "constant":
            continue
        if level > depth:
            cut.add(instruction.name)
            continue
        for operand in computation.operands(instruction):
            belongs = operand.name in inside or operand.opcode.endswith(("-start", "-update"))
            deeper = level if belongs else level + 1
            levels[operand.name] = min(levels.get(operand.name, deeper), deeper)
    return cut


def frontier(computation: Computation, done: Sequence[Instruction]) -> list[str]:
    """The values among `done` that the rest of the computation still needs."""
    names = {instruction.name for instruction in done}
    needed = {name for i in computation if i.name not in names for name in i.operands}
    needed.add(computation.root.name)
    return [instruction.name for instruction in done if instruction.name in needed]
