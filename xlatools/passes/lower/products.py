"""Dots and convolutions of sparse, scaled, packed or reversed operands, as plain ones."""

from xlatools.builder import Builder, Node
from xlatools.ir import Instruction, Module
from xlatools.ops import make_op
from xlatools.ops.compressed import Sparsity
from xlatools.ops.convolution import Convolution
from xlatools.ops.products import Product
from xlatools.passes.rewrite import each_instruction, rewrite
from xlatools.shapes import DType

_OPCODES = ("dot", "dot-general", "convolution")
_SPECIAL = ("sparsity_config", "block_scaling_config", "convolution_kind")
_ON_A_CPU = (
    *("dot_f16_f16_f16", "dot_f32_f32_f32", "dot_f64_f64_f64"),
    *("dot_bf16_bf16_f32", "dot_bf16_bf16_f32_x3", "dot_bf16_bf16_f32_x6"),
)
"""The algorithms that JAX lets a CPU have. A newer one adds `dot_f16_f16_f32`."""


def with_plain_products(module: Module) -> Module:
    opcodes = {i.opcode for i in module.instructions() if i.opcode in _OPCODES and _is_special(i)}
    return rewrite(module, _lower, opcodes)


def lacks_algorithm(product: Instruction, platform: str, is_old: bool) -> bool:
    """True if the platform cannot compile the product's `algorithm`. An old jaxlib crashes on one."""
    algorithm = product.attributes.get("algorithm", "unset").lower()
    if not algorithm.startswith("dot_"):
        return False
    if platform != "cpu":
        return is_old and algorithm.endswith("_x9")
    return algorithm not in _ON_A_CPU and (is_old or algorithm != "dot_f16_f16_f32")


def with_supported_algorithms(module: Module, platform: str, is_old: bool) -> Module:
    """A product whose algorithm the platform lacks is computed in its operands' own precision."""
    if not any(lacks_algorithm(x, platform, is_old) for x in module.instructions()):
        return module

    def exact(x: Instruction) -> Instruction:
        if not lacks_algorithm(x, platform, is_old):
            return x
        return x.dropping(("algorithm",)).adding(operand_precision="{highest,highest}")

    return each_instruction(module, exact)


def _is_special(instruction: Instruction) -> bool:
    attributes = instruction.attributes
    return (
        instruction.opcode == "dot-general"
        or not attributes.keys().isdisjoint(_SPECIAL)
        or "packed_nibble" in attributes.get("operand_precision", "").lower()
    )


def _lower(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
    if not _is_special(instruction):
        return None
    op = make_op(instruction, b.scope)
    assert isinstance(op, Product)
    op.operand_shapes = [x.shape for x in operands]
    op.require_known_meaning()
    factors = operands[:2]
    if op.block_scaling_config:
        wide = DType.F64 if op.shape.dtype is DType.F64 else DType.F32
        factors = [b.convert(x, wide) for x in factors]
        for side, (index, _) in op.block_scaling_config.items():
            factors[side] = scaled_by_blocks(b, factors[side], b.convert(operands[index], wide))
    for side, sparsity in op.sparsity_config.items():
        factors[side] = _densified(b, factors[side], operands[sparsity.operand], sparsity)
    if isinstance(op, Convolution) and op.reversed_axes:
        factors[1] = b.op("reverse", factors[1], dimensions=op.reversed_axes)
    attributes = dict(instruction.dropping((*_SPECIAL, "operand_precision")).attributes)
    if op.operand_precision and not op.packs_nibbles:
        attributes["operand_precision"] = "{" + ",".join(op.operand_precision[:2]) + "}"
    opcode = instruction.opcode.removesuffix("-general")
    if not op.packs_nibbles:
        return b.unchecked(opcode, factors, op.shape, attributes)
    lifted = [b.apply("shift-left", x, 4) for x in factors]
    halves = [[b.apply("shift-right-arithmetic", x, 4) for x in xs] for xs in (lifted, factors)]
    return b.op("add", *(b.unchecked(opcode, half, op.shape, attributes) for half in halves))


def scaled_by_blocks(b: Builder, x: Node, scale: Node) -> Node:
    """Each block of `x` times its scale. A scalar stands for none."""
    dims, blocks = x.shape.dims, scale.shape.dims
    if not blocks:
        return x
    split = [k for n, count in zip(dims, blocks, strict=True) for k in (count, n // max(count, 1))]
    spread = b.broadcast(scale, split, range(0, len(split), 2))
    return b.op("multiply", x, b.reshape(spread, dims))


def _densified(b: Builder, x: Node, places: Node, sparsity: Sparsity) -> Node:
    inner = sparsity.dimension + 1
    dims = (*x.shape.dims[:inner], sparsity.block, *x.shape.dims[inner:])
    outer = [axis for axis in range(len(dims)) if axis != inner]
    values, at = (b.broadcast(y, dims, outer) for y in (x, b.convert(places, DType.S32)))
    blocks = b.op("select", b.compare(at, "EQ", b.iota(dims, inner)), values, b.full(values.shape))
    return b.reshape(blocks, sparsity.dense(x.shape).dims)
