"""Opcodes and attributes that the installed jaxlib cannot compile yet, in terms that it can."""

from math import log

from xlatools.builder import Builder, Node
from xlatools.ir import Instruction, Module
from xlatools.passes.lower.hyperbolic import FORMULAS
from xlatools.passes.rewrite import Rule, rewrite
from xlatools.shapes import DType, Shape

NEWEST = (0, 12, 1)
"""The first jaxlib that is known to parse all of them."""


def without_newer_features(
    module: Module, jaxlib: tuple[int, ...], platform: str = "cpu"
) -> Module:
    def too_new(instruction: Instruction) -> bool:
        return _is_too_new(instruction, old=jaxlib < NEWEST, cpu=platform == "cpu")

    opcodes = {i.opcode for i in module.instructions() if i.opcode in _RULES and too_new(i)}
    return rewrite(
        module, lambda b, i, xs: _RULES[i.opcode](b, i, xs) if too_new(i) else None, opcodes
    )


def _is_too_new(instruction: Instruction, *, old: bool, cpu: bool) -> bool:
    dtype = instruction.shape.dtype
    match instruction.opcode:
        case "compare":
            return old and "order" in instruction.attributes
        case "topk":
            return old and "is_stable" in instruction.attributes
        case "fma":
            return old or (cpu and dtype.bits < 32)
        case "reshape":
            return old and sum(instruction.shape.dynamic) == 1
        case "rng-bit-generator":  # XLA gives unsigned bits, whatever is declared
            return (
                dtype is not DType.TUPLE or instruction.shape.children[1].dtype.kind != "unsigned"
            )
        case name if name in FORMULAS:
            return old and cpu and dtype.is_float
    return old


def _wider(dtype: DType) -> DType:
    if dtype.is_complex:
        return DType.C128
    return DType.F64 if dtype.bits >= 32 else DType.F32


def _fma(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    """In a wider type the product is exact. For f64, the compiler may fuse the two steps itself."""
    dtype = instruction.shape.dtype
    x, y, z = (b.convert(operand, _wider(dtype)) for operand in operands)
    return b.convert(b.op("add", b.op("multiply", x, y), z), dtype)


def _base_two(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    dtype = instruction.shape.dtype
    x = b.convert(operands[0], _wider(dtype))
    if instruction.opcode == "exp2":
        return b.convert(b.apply("power", 2, x), dtype)
    natural = b.op("log", x)
    if dtype.is_complex:  # a complex division would make NaN of an infinite part
        parts = [b.apply("divide", b.op(part, natural), log(2)) for part in ("real", "imag")]
        return b.convert(b.op("complex", *parts), dtype)
    return b.convert(b.apply("divide", natural, log(2)), dtype)


def _mulhi(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    dtype = instruction.shape.dtype
    if dtype.bits < 64:
        wide = DType.S64 if dtype.kind == "signed" else DType.U64
        product = b.op("multiply", *(b.convert(x, wide) for x in operands))
        return b.convert(b.apply("shift-right-logical", product, dtype.bits), dtype)

    def top(x: Node, bits: int = 32) -> Node:
        return b.apply("shift-right-logical", x, 64 - bits)

    def bottom(x: Node) -> Node:
        return b.apply("and", x, 0xFFFFFFFF)

    def times_plus(x: Node, y: Node, z: Node) -> Node:
        return b.op("add", b.op("multiply", x, y), z)

    x, y = (b.convert(operand, DType.U64) for operand in operands)
    middle = times_plus(top(x), bottom(y), top(b.op("multiply", bottom(x), bottom(y))))
    carry = times_plus(bottom(x), top(y), bottom(middle))
    high = times_plus(top(x), top(y), b.op("add", top(middle), top(carry)))
    if dtype.kind == "signed":
        high = b.op("subtract", high, times_plus(top(x, 1), y, b.op("multiply", top(y, 1), x)))
    return b.convert(high, dtype)


def _compare(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    order, is_float = instruction.attributes["order"], operands[0].shape.dtype.is_float
    plain = instruction.dropping(("order",))
    if order == "TOTAL" and is_float:
        return plain.adding(type="TOTALORDER")
    if order != "WEAK" or not is_float:
        return plain
    direction = instruction.attributes["direction"]
    nans = [b.compare(x, "NE", x) for x in operands]
    ranks = [b.convert(nan, DType.S32) for nan in nans]
    by_rank, by_value = (b.compare(x, direction, y) for x, y in (ranks, operands))
    return b.op("select", b.op("or", *nans), by_rank, by_value)


def _topk(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    return instruction.dropping(("is_stable",))


def _by_formula(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    dtype = instruction.shape.dtype
    x = b.convert(operands[0], _wider(dtype))
    return b.convert(FORMULAS[instruction.opcode](b, x), dtype)


def _reshape(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
    """An old jaxlib forgets the size of a dynamic dimension that a reshape splits."""
    x, shape = operands[0], instruction.shape
    axis = shape.dynamic.index(True)
    if sum(x.shape.dynamic) != 1:
        return None
    source = x.shape.dynamic.index(True)
    if not 0 < shape.dims[axis] < x.shape.dims[source]:
        return None
    size = b.op("get-dimension-size", x, dimensions=[source])
    sizes = [b.scalar(n, DType.S32) for n in shape.dims]
    elements = b.apply("multiply", size, x.shape.size // x.shape.dims[source])
    sizes[axis] = b.apply("divide", elements, max(shape.size // shape.dims[axis], 1))
    return b.op("dynamic-reshape", x, *sizes, shape=shape)


def _random_bits(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    state, bits = operands[0].shape, instruction.shape.arrays()[-1]
    unsigned = bits.with_dtype(DType.integer(bits.dtype.bits, signed=False))
    shape, algorithm = Shape.tuple_of([state, unsigned]), instruction.attributes["algorithm"]
    after, words = b.leaves(b.op(instruction.opcode, *operands, shape=shape, algorithm=algorithm))
    words = b.op("bitcast-convert", words, shape=bits)
    return b.tuple([after, words]) if instruction.shape.is_tuple else words


_RULES: dict[str, Rule] = {
    **dict.fromkeys(FORMULAS, _by_formula),
    "reshape": _reshape,
    "rng-bit-generator": _random_bits,
    "fma": _fma,
    "exp2": _base_two,
    "log2": _base_two,
    "mulhi": _mulhi,
    "compare": _compare,
    "topk": _topk,
}
