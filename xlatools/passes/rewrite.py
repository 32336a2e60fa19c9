"""The two walks that passes are made of: replace some instructions, and drop the unused ones."""

from collections.abc import Callable, Collection
from dataclasses import replace

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops.effects import HOST_OPCODES

Rule = Callable[[Builder, Instruction, list[Node]], Node | None]
"""Given an instruction and its operands, builds what replaces it. None keeps it."""


def rewrite(module: Module, rule: Rule, opcodes: Collection[str] | None = None) -> Module:
    """Apply a rule to each instruction with one of `opcodes`, or to all, callees first.

    The replacement takes over the instruction's name, metadata and place in the source.
    """
    if opcodes is not None and module.opcodes.isdisjoint(opcodes):
        return module
    scope = Scope(module)
    scope.optimised = True  # what the rule builds may mix float types wherever the module does
    for computation in module.callees_first():
        if opcodes is None or any(instruction.opcode in opcodes for instruction in computation):
            scope.computations[computation.name] = _rewritten(computation, rule, opcodes, scope)
    return replace(module, computations=scope.computations)


def _rewritten(
    computation: Computation, rule: Rule, opcodes: Collection[str] | None, scope: Scope
) -> Computation:
    b = Builder(computation.name, scope)
    built = b.instructions
    for old in computation:
        count, new = len(built), None
        if opcodes is None or old.opcode in opcodes:
            new = rule(b, old, [built[name] for name in old.operands])
        if new is None:
            b.add(old)
            continue
        if len(built) > count and next(reversed(built)) == new.name and new.opcode != "custom-call":
            built.popitem()
        elif new.name != old.name:  # it has other users, or a layout that a library relies on
            new = Instruction(old.name, new.shape, "copy", (new.name,))
        kept = {
            key: old.attributes[key] for key in ("metadata", "sharding") if key in old.attributes
        }
        attributes = (
            new.attributes if new.name == old.name and new.source else {**new.attributes, **kept}
        )
        # A layout is part of what a bitcast means, so the replacement keeps the old one.
        shape = old.shape if new.name != old.name and new.shape.compatible(old.shape) else new.shape
        b.add(
            replace(
                old,
                shape=shape,
                opcode=new.opcode,
                operands=new.operands,
                attributes=attributes,
                literal=new.literal,
            )
        )
    return replace(computation, instructions=built, root=built[computation.root.name])


def has_effect(instruction: Instruction) -> bool:
    return (
        instruction.opcode in HOST_OPCODES
        or instruction.attributes.get("custom_call_has_side_effect") == "true"
    )


def pruned(module: Module) -> Module:
    """Without the instructions and computations that neither the result nor an effect needs."""
    computations: dict[str, Computation] = {}
    effectful: set[str] = set()
    for computation in module.callees_first([module.entry_name]):
        effects = [
            i.name
            for i in computation
            if has_effect(i) or (effectful and effectful.intersection(i.callees))
        ]
        if effects:
            effectful.add(computation.name)
        roots = [computation.root.name, *effects, *(p.name for p in computation.parameters)]
        live = computation.feeding(roots)
        if len(live) < len(computation):
            kept = {instruction.name: without_control(instruction) for instruction in live}
            computation = replace(computation, instructions=kept, root=kept[computation.root.name])
        computations[computation.name] = computation
    reached = replace(module, computations=computations).callees_first([module.entry_name])
    return replace(module, computations={computation.name: computation for computation in reached})


def without_control(instruction: Instruction) -> Instruction:
    """Without control dependencies, which only order a schedule."""
    if "control-predecessors" not in instruction.attributes:
        return instruction
    kept = {
        key: value for key, value in instruction.attributes.items() if key != "control-predecessors"
    }
    return replace(instruction, attributes=kept)


def each_instruction(module: Module, change: Callable[[Instruction], Instruction]) -> Module:
    """Change instructions one by one. They must keep their names."""
    computations = {}
    for name, computation in module.computations.items():
        changed = {instruction.name: change(instruction) for instruction in computation}
        computations[name] = replace(
            computation, instructions=changed, root=changed[computation.root.name]
        )
    return replace(module, computations=computations)
