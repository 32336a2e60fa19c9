"""The edits that passes are made of: replacing instructions, their uses and their computations."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.computation import NAME, NAMING_KEYS
from xlatools.ir.ports import KEY, PROPAGATION_KEYS
from xlatools.ops import Context, make_op
from xlatools.ops.effects import HOST_OPCODES
from xlatools.shapes import Shape

Rule = Callable[[Builder, Instruction, list[Node]], Node | None]
"""Given an instruction and its operands, builds what replaces it. None keeps it."""

_ABOUT_THE_SIGNATURE = (KEY, *PROPAGATION_KEYS, "buffer_donor", "input_output_alias")


def rewrite(module: Module, rule: Rule, opcodes: Collection[str]) -> Module:
    """Apply a rule to each instruction with one of `opcodes`, callees first.

    The replacement takes over the instruction's name, metadata and place in the source.
    """
    if module.opcodes.isdisjoint(opcodes):
        return module
    scope = Scope(module)
    scope.optimised = True  # what the rule builds may mix float types wherever the module does
    for computation in module.callees_first():
        if any(instruction.opcode in opcodes for instruction in computation):
            scope.computations[computation.name] = _rewritten(computation, rule, opcodes, scope)
    return replace(module, computations=scope.computations)


def _rewritten(
    computation: Computation, rule: Rule, opcodes: Collection[str], scope: Scope
) -> Computation:
    b = Builder(computation.name, scope)
    built = b.instructions
    for old in computation:
        count, new = len(built), None
        if old.opcode in opcodes:
            new = rule(b, old, [built[name] for name in old.operands])
        if new is None:
            b.add(old)
            continue
        # A layout is part of what a bitcast means, so the replacement keeps the old one.
        shape = old.shape if new.name != old.name and new.shape.compatible(old.shape) else new.shape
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
    return computation.holding(built)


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
            computation = computation.holding({x.name: without_control(x) for x in live})
        computations[computation.name] = computation
    return _reachable(replace(module, computations=computations))


def _reachable(module: Module) -> Module:
    reached = module.callees_first([module.entry_name])
    return replace(module, computations={computation.name: computation for computation in reached})


def without_control(instruction: Instruction) -> Instruction:
    """Without control dependencies, which only order a schedule."""
    return instruction.dropping(("control-predecessors",))


def renamed(x: Instruction, new_name: Callable[[str], str]) -> Instruction:
    """The instruction, renamed along with its operands, callees and control predecessors."""
    attributes = {
        key: NAME.sub(lambda found: new_name(found[0]), text) if key in NAMING_KEYS else text
        for key, text in x.attributes.items()
    }
    operands = tuple(map(new_name, x.operands))
    return replace(x, name=new_name(x.name), operands=operands, attributes=attributes)


def each_instruction(module: Module, change: Callable[[Instruction], Instruction]) -> Module:
    """Change instructions one by one. They must keep their names."""
    computations = {
        name: computation.holding({x.name: change(x) for x in computation})
        for name, computation in module.computations.items()
    }
    return replace(module, computations=computations)


def with_computation(
    module: Module, name: str, instructions: Iterable[Instruction], root: str
) -> Module:
    """With one computation made of these instructions."""
    computation = Computation.of(name, instructions, root)
    if name == module.entry_name:
        return with_entry(module, computation)
    return replace(module, computations={**module.computations, name: computation})


def with_entry(module: Module, entry: Computation) -> Module:
    """The module with this entry and what it calls. A header that no longer holds is dropped."""
    header = dict(module.attributes)
    if entry.signature != module.signature:
        header = {key: text for key, text in header.items() if key not in _ABOUT_THE_SIGNATURE}
    computations = {**module.computations, entry.name: entry}
    module = replace(module, computations=computations, entry_name=entry.name, attributes=header)
    return _reachable(module)


def with_built_entry(module: Module, b: Builder, root: Node, stale: Collection[str]) -> Module:
    """With what `b` built as the entry's body, and without the `stale` keys in the header."""
    entry = replace(module.entry, instructions=b.instructions, root=root)
    computations = {**module.computations, entry.name: entry}
    header = {key: text for key, text in module.attributes.items() if key not in stale}
    return replace(module, computations=computations, attributes=header)


def unused_name(wanted: str, taken: Collection[str]) -> str:
    name, number = wanted, len(taken)
    while name in taken:
        name, number = f"{wanted}.{number}", number + 1
    return name


def with_replacement(
    module: Module, name: str, build: Callable[[Builder, Instruction], Instruction]
) -> Module:
    """`build` makes what takes the place and the name of one of the entry's instructions."""
    entry = module.entry
    b = Builder(entry.name, Scope(module))
    for old in entry:
        if old.name == name:
            new = build(b, old)
            del b.instructions[new.name]
            old = replace(old, opcode=new.opcode, operands=new.operands, attributes=new.attributes)
        b.add(old)
    module = replace(module, computations=b.scope.computations)
    return with_computation(module, entry.name, b.instructions.values(), entry.root.name)


def replace_uses(module: Module, computation: str, instead: Mapping[str, str]) -> Module:
    """With an earlier instruction used instead of each of some."""
    old = module.computations[computation]
    final: dict[str, str] = {}
    kept = []
    for x in old:
        if x.name in instead:
            final[x.name] = final.get(instead[x.name], instead[x.name])
        else:
            operands = tuple(final.get(name, name) for name in x.operands)
            kept.append(without_control(replace(x, operands=operands)))
    return with_computation(module, computation, kept, final.get(old.root.name, old.root.name))


def reinfer(module: Module, change: Callable[[Instruction, list[Shape]], Instruction]) -> Module:
    """Change each instruction, given its operands' new shapes, and infer its dimensions anew.

    Raises OpError if the instructions no longer fit together.
    """
    computations = dict(module.computations)
    context = Context(computations, optimised=module.is_optimised)
    for computation in module.callees_first():
        done: dict[str, Instruction] = {}
        for old in computation:
            operands = [done[name].shape for name in old.operands]
            new = change(old, operands)
            inferred = iter(make_op(new, context).result_shape(operands).leaves())
            shape = old.shape.map_leaves(lambda leaf: replace(leaf, dims=next(inferred).dims))  # noqa: B023
            done[old.name] = replace(new, shape=shape)
        computations[computation.name] = computation.holding(done)
    entry = computations[module.entry_name]
    return with_entry(
        replace(module, computations=computations | {entry.name: module.entry}), entry
    )
