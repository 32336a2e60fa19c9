"""Rewrites that XLA's simplifier makes although they change NaNs, zeros or overflows."""

from collections.abc import Callable
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.ir import Instruction, Module
from xlatools.ops import facts
from xlatools.passes.rewrite import rewrite
from xlatools.shapes import DType

Build = Callable[[Builder, list[Node]], Node | None]


class FastMath(NamedTuple):
    text: str
    opcode: str
    build: Build

    def applied(self, module: Module) -> Module | None:
        """The module with the rewrite applied; None if it applies nowhere."""
        made = []

        def rule(b: Builder, old: Instruction, operands: list[Node]) -> Node | None:
            made.append(self.build(b, operands) if old.shape.dtype.is_inexact else None)
            return made[-1]

        changed = rewrite(module, rule, [self.opcode])
        return changed if any(made) else None


def _inside(b: Builder, x: Node, opcode: str) -> list[Node]:
    """The node's operands, if it has this opcode."""
    return [b.instructions[name] for name in x.operands] if x.opcode == opcode else []


def _origin(b: Builder, x: Node) -> Node:
    """The node of which `x` is a rearranged or converted copy."""
    while x.shape.dtype is not DType.PRED and (facts(x.opcode).rearranges or x.opcode == "convert"):
        x = b.instructions[x.operands[0]]
    return x


def _masking(b: Builder, operands: list[Node]) -> Node | None:
    for x, mask in (operands, operands[::-1]):
        if _origin(b, mask).shape.dtype is DType.PRED:
            return b.apply("select", b.compare(mask, "NE", 0), x, 0)
    return None


def _divided_mask(b: Builder, operands: list[Node]) -> Node | None:
    mask, x = operands
    if _origin(b, mask).shape.dtype is not DType.PRED:
        return None
    return b.apply("select", b.compare(mask, "NE", 0), b.apply("divide", 1, x), 0)


def _plus_zero(b: Builder, operands: list[Node]) -> Node | None:
    for x, term in (operands, operands[::-1]):
        origin = _origin(b, term)
        if origin.opcode == "constant" and origin.literal in ("0", "0.0"):
            return x
    return None


def _cancelling(inner: str) -> Build:
    return lambda b, operands: next(iter(_inside(b, operands[0], inner)), None)


def _exponentials(opcode: str) -> Build:
    def build(b: Builder, operands: list[Node]) -> Node | None:
        exponents = [y for x in operands for y in _inside(b, x, "exponential")]
        return b.op("exponential", b.op(opcode, *exponents)) if len(exponents) == 2 else None

    return build


def _over_exponential(b: Builder, operands: list[Node]) -> Node | None:
    if not (exponent := _inside(b, operands[1], "exponential")):
        return None
    return b.op("multiply", operands[0], b.op("exponential", b.op("negate", *exponent)))


def _power_of_exponential(b: Builder, operands: list[Node]) -> Node | None:
    exponent = _inside(b, operands[0], "exponential")
    return b.op("exponential", b.op("multiply", *exponent, operands[1])) if exponent else None


def _logarithm_of_power(b: Builder, operands: list[Node]) -> Node | None:
    if not (parts := _inside(b, operands[0], "power")) or parts[0].shape.dtype.is_complex:
        return None
    return b.op("multiply", b.op("log", b.op("abs", parts[0])), parts[1])


def _root_of_square(b: Builder, operands: list[Node]) -> Node | None:
    factors = _inside(b, operands[0], "multiply")
    is_square = factors and factors[0] is factors[1] and factors[0].shape.dtype.is_float
    return b.op("abs", factors[0]) if is_square else None


def _divided_twice(b: Builder, operands: list[Node]) -> Node | None:
    parts = _inside(b, operands[0], "divide")
    return b.op("divide", parts[0], b.op("multiply", parts[1], operands[1])) if parts else None


def _over_quotient(b: Builder, operands: list[Node]) -> Node | None:
    parts = _inside(b, operands[1], "divide")
    return b.op("divide", b.op("multiply", operands[0], parts[1]), parts[0]) if parts else None


def _quotient_of_quotients(b: Builder, operands: list[Node]) -> Node | None:
    upper, lower = (_inside(b, x, "divide") for x in operands)
    if not (upper and lower):
        return None
    return b.op(
        "divide", b.op("multiply", upper[0], lower[1]), b.op("multiply", upper[1], lower[0])
    )


REWRITES = (
    FastMath("x * mask into select(mask, x, 0)", "multiply", _masking),
    FastMath("mask / x into select(mask, 1 / x, 0)", "divide", _divided_mask),
    FastMath("x + 0 into x, which keeps a negative zero,", "add", _plus_zero),
    FastMath("log(exp(x)) into x", "log", _cancelling("exponential")),
    FastMath("exp(a) * exp(b) into exp(a + b)", "multiply", _exponentials("add")),
    FastMath("exp(a) / exp(b) into exp(a - b)", "divide", _exponentials("subtract")),
    FastMath("a / exp(b) into a * exp(-b)", "divide", _over_exponential),
    FastMath("pow(exp(a), b) into exp(a * b)", "power", _power_of_exponential),
    FastMath("log(pow(a, b)) into log(abs(a)) * b", "log", _logarithm_of_power),
    FastMath("sqrt(x * x) into abs(x)", "sqrt", _root_of_square),
    FastMath("(a / b) / c into a / (b * c)", "divide", _divided_twice),
    FastMath("a / (b / c) into (a * c) / b", "divide", _over_quotient),
    FastMath("(a / b) / (c / d) into (a * d) / (b * c)", "divide", _quotient_of_quotients),
)
