"""Several modules as one."""

from collections.abc import Sequence
from dataclasses import replace

from xlatools.ir import Computation, Instruction, Module
from xlatools.passes.rewrite import renamed
from xlatools.shapes import Shape


def side_by_side(modules: Sequence[Module]) -> Module:
    """One module that takes the parameters of each in turn, and gives a tuple of their results.

    It has the header of the first, which must not speak of that module's signature.
    """
    computations: dict[str, Computation] = {}
    body: list[Instruction] = []
    roots, parameters = [], 0
    for number, module in enumerate(modules):
        prefix = f"m{number}."
        for old in module.computations.values():
            instructions = [renamed(x, prefix.__add__) for x in old]
            new = Computation.of(prefix + old.name, instructions, prefix + old.root.name)
            if old.name != module.entry_name:
                computations[new.name] = new
                continue
            for x in new:
                is_parameter = x.opcode == "parameter"
                body.append(
                    replace(x, literal=str(parameters + int(x.literal or 0))) if is_parameter else x
                )
            roots.append(new.root)
            parameters += len(old.parameters)
    shape = Shape.tuple_of(x.shape for x in roots)
    root = Instruction("results", shape, "tuple", tuple(x.name for x in roots))
    entry = Computation.of("side_by_side", [*body, root], root.name)
    return Module(
        entry.name, {**computations, entry.name: entry}, entry.name, modules[0].attributes
    )
