"""Start and done pairs become plain operations."""

from collections.abc import Collection

from xlatools.builder import Builder, Node
from xlatools.ir import Instruction, Module
from xlatools.ops import find_op, make_op
from xlatools.ops.asynchronous import CopyStart, Done, Start, Update
from xlatools.passes.rewrite import rewrite


def without_async(module: Module, opcodes: Collection[str] | None = None) -> Module:
    """The module with plain ops for asynchronous ones. A start keeps its tuple, for a loop to carry."""
    phases = [
        name
        for name in (module.opcodes if opcodes is None else opcodes)
        if name.endswith(("-start", "-update", "-done"))
        and issubclass(find_op(name) or object, Start | CopyStart | Update | Done)
    ]
    return rewrite(module, _lower, phases)


def _lower(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    op = make_op(instruction, b.scope)
    assert isinstance(op, Start | CopyStart | Update | Done)
    op.operand_shapes = [x.shape for x in operands]
    op.require_bound()
    if isinstance(op, Done):
        return b.element(operands[0], op.result_index)
    held, _, *contexts = instruction.shape.children
    if isinstance(op, Update):
        parts = [b.element(operands[0], index) for index in (0, 1)]
    elif isinstance(op, Start):
        plain = op.wrapped
        if not op.unknown_attributes():  # XLA may know them
            op.require_known_meaning()
        result = b.unchecked(plain.opcode, operands, plain.shape, plain.attributes)
        parts = [b.tuple(operands) if held.is_tuple else operands[0], result]
    else:
        parts = [operands[0], operands[0]]
    return b.tuple([*parts, *map(b.full, contexts)])
