"""What each opcode means: its attributes, shape rule, NumPy meaning and cost, side by side."""

from xlatools.ops.base import Context, Op, OpError
from xlatools.ops.registry import find_op, known_opcodes, make_op

__all__ = ["Context", "Op", "OpError", "find_op", "known_opcodes", "make_op"]
