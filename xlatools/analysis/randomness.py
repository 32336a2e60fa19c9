"""Which outputs depend on random numbers that two right engines would not agree on."""

from itertools import islice

from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context
from xlatools.ops.control import Conditional
from xlatools.ops.random import is_unrepeatable
from xlatools.shapes import Shape

Taint = tuple[bool, ...]
"""A flag for each array in a value."""


def unrepeatable_outputs(module: Module) -> set[int]:
    if not any(opcode.startswith("rng") for opcode in module.opcodes):
        return set()
    clean = [_all(shape, False) for shape in module.signature.parameters]
    return {i for i, tainted in enumerate(_Flow(module).call(module.entry, clean)) if tainted}


def _all(shape: Shape, tainted: bool) -> Taint:
    return (tainted,) * len(shape.arrays())


class _Flow:
    def __init__(self, module: Module) -> None:
        self.context = Context.of(module)
        self.computations = module.computations
        self.known: dict[tuple[str, tuple[Taint, ...]], Taint] = {}

    def call(self, computation: Computation, arguments: list[Taint]) -> Taint:
        key = computation.name, tuple(arguments)
        if key not in self.known:
            taints = dict(zip((p.name for p in computation.parameters), arguments, strict=True))
            for i in computation:
                if i.opcode != "parameter":
                    taints[i.name] = self.step(
                        computation, i, [taints[name] for name in i.operands]
                    )
            self.known[key] = taints[computation.root.name]
        return self.known[key]

    def step(
        self, computation: Computation, instruction: Instruction, operands: list[Taint]
    ) -> Taint:
        name, shape = instruction.opcode, instruction.shape
        callees = [self.computations[callee] for callee in instruction.callees]
        if name in ("tuple", "opt-barrier", "copy"):
            return tuple(flag for operand in operands for flag in operand)
        if name == "get-tuple-element":
            children = computation.operand_shapes(instruction)[0].children
            start = len(Shape.tuple_of(children[: int(instruction.attributes["index"])]).arrays())
            return tuple(islice(operands[0], start, start + len(shape.arrays())))
        if name in ("call", "fusion"):
            return self.call(callees[0], operands)
        if name == "conditional" and not any(operands[0]):
            branches = Conditional(instruction, self.context).branches
            results = [self.call(b, [x]) for b, x in zip(branches, operands[1:], strict=True)]
            return tuple(map(any, zip(*results, strict=True)))
        if name == "while":
            body, condition = (
                self.computations[instruction.attributes[k]] for k in ("body", "condition")
            )
            state = operands[0]
            while (after := tuple(map(max, state, self.call(body, [state])))) != state:
                state = after
            return _all(shape, True) if any(self.call(condition, [state])) else state
        inside = any(
            any(self.call(callee, [_all(p, False) for p in callee.signature.parameters]))
            for callee in callees
        )
        return _all(shape, inside or is_unrepeatable(instruction) or any(map(any, operands)))
