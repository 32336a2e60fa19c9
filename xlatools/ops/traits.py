"""The terms in which ops state facts about themselves."""

from enum import Enum, auto
from typing import NamedTuple

from xlatools.ir import Computation, Instruction
from xlatools.shapes import Shape
from xlatools.values.domain import Domain


class Role(Enum):
    LEAF = auto()
    """Reads no element of an operand."""
    VIEW = auto()
    """Only gives other names to memory."""
    MOVEMENT = auto()
    """Copies elements without computing."""
    ARITHMETIC = auto()
    ACCUMULATION = auto()
    """Gathers many terms into one element."""
    CONTROL = auto()
    COLLECTIVE = auto()
    OPAQUE = auto()
    """Custom calls, host transfers and unknown opcodes."""


class Rounding(Enum):
    """The kind of an op's own error, apart from `Op.accumulation`. `Op.error` gives its size."""

    EXACT = auto()
    ONCE = auto()
    """Correctly rounded."""
    FUNCTION = auto()
    """Within a budget of ULP, even where the result could be exact."""
    CANCELLING = auto()
    """As a function. For complex numbers, the usual formulas cancel terms as large as 1, or for an
    inverse function the operand's square, as in log(z + sqrt(z * z + 1)), and err as much as those do.
    """
    EXPONENTIAL = auto()
    """As a function, and by more the larger its exponent is, since that may be rounded too."""
    ALGORITHM = auto()
    """By many roundings, which the op's own rule accounts for."""


class Invocation(NamedTuple):
    """A computation that an op runs on some of its operands."""

    computation: Computation
    operands: range
    first: int | None = 0
    """The first of the op's result arrays that it gives. None if it only steers the op."""
    repeats: bool = False
    """True if the computation's result is its next argument."""


Forward = tuple[int, int] | None
"""An operand's position and one of its arrays; or None for an array that the op makes."""

Needs = list[tuple[int, Domain]]
"""Positions of operands, each with a domain."""

NO_OPERAND, FIRST_OPERAND, ALL_OPERANDS = slice(0), slice(1), slice(None)


def arrays_of(operand: int, shape: Shape, first: int = 0) -> list[Forward]:
    """As many arrays of an operand as `shape` has."""
    return [(operand, first + i) for i in range(len(shape.arrays()))]


def arrays_before(shape: Shape, index: int) -> int:
    """How many arrays of a tuple precede one of its elements."""
    return sum(1 if child.is_array else len(child.arrays()) for child in shape.children[:index])


def plain_opcode(opcode: str) -> str:
    """`all-reduce` for `all-reduce-start`."""
    return opcode.removesuffix("-start")


def continues_async(opcode: str) -> bool:
    return opcode.endswith(("-done", "-update"))


def started_result(instruction: Instruction) -> Shape:
    """An instruction's shape; for a start, that of the result which its done gives."""
    opcode, shape = instruction.opcode, instruction.shape
    if not opcode.endswith("-start") or opcode == "all-reduce-start" or len(shape.children) < 2:
        return shape
    return shape.children[opcode != "copy-start"]
