"""Bitcasts become the transposes, pads and reshapes that their layouts imply."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.diagnostics import EngineError
from xlatools.ir import Instruction, Module
from xlatools.ops.bitcast import Bitcast
from xlatools.passes.rewrite import rewrite
from xlatools.shapes import DType, Shape
from xlatools.shapes.memory import ceil_div, physical_dims
from xlatools.shapes.shape import COMBINE

Dims = tuple[int, ...]


def without_bitcasts(module: Module) -> Module:
    return rewrite(module, _lower, ["bitcast"])


def _lower(b: Builder, instruction: Instruction, operands: list[Node]) -> Node:
    x, source, result = operands[0], operands[0].shape, instruction.shape
    converts = Bitcast(instruction, b.scope).only_precision(source)
    x = b.transpose(x, source.layout.major_to_minor)
    tilings = [list(_tilings(shape)) for shape in (source, result)]
    if _same_tiling(*tilings) and (converts or source.dtype.bits == result.dtype.bits):
        tilings = [[], []]
    for step in tilings[0]:
        x = b.pad(b.reshape(x, step.folded), {a: (0, n) for a, n in enumerate(step.padding)})
        x = b.transpose(b.reshape(x, step.split), step.order)
    x = b.convert(x, result.dtype) if converts else _reinterpreted(b, x, result.dtype, instruction)
    order = result.layout.major_to_minor
    x = _resized(b, x, physical_dims(result) if tilings[1] else result.take(order).dims)
    for step in reversed(tilings[1]):
        x = b.transpose(b.reshape(x, [step.split[a] for a in step.order]), _inverse(step.order))
        x = b.reshape(x, map(sum, zip(step.folded, step.padding, strict=True)))
        x = b.reshape(b.slice(x, dict(enumerate(map(range, step.folded)))), step.before)
    return b.transpose(x, _inverse(order))


class _Tiling(NamedTuple):
    """One tile: reshape to `folded`, pad, reshape to `split`, and transpose by `order`."""

    before: Dims
    folded: Dims
    padding: Dims
    split: Dims
    order: Dims


def _tilings(shape: Shape) -> Iterator[_Tiling]:
    dims = shape.take(shape.layout.major_to_minor).dims
    for tile in shape.layout.tiles:
        grown = (1,) * (len(tile) - len(dims)) + dims
        lead, sizes, size = grown[: -len(tile)], [], 1
        for dim, step in zip(grown[-len(tile) :], tile, strict=True):
            size *= dim
            if step != COMBINE:
                sizes.append((size, step))
                size = 1
        split = (*lead, *(n for size, step in sizes for n in (ceil_div(size, step), step)))
        order = (
            *range(len(lead)),
            *range(len(lead), len(split), 2),
            *range(len(lead) + 1, len(split), 2),
        )
        padding = (0,) * len(lead) + tuple(-size % step for size, step in sizes)
        yield _Tiling(dims, (*lead, *(size for size, _ in sizes)), padding, split, order)
        dims = tuple(split[axis] for axis in order)


def _same_tiling(source: list[_Tiling], result: list[_Tiling]) -> bool:
    """True if untiling would just undo the tiling."""
    return [step[1:] for step in source] == [step[1:] for step in result]


def _inverse(order: Dims) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _resized(b: Builder, x: Node, dims: Dims) -> Node:
    """The first elements of `x` in these dimensions; zeros if they run out."""
    if x.shape.size != prod(dims):
        x = b.pad(b.reshape(x, [x.shape.size]), {0: (0, prod(dims) - x.shape.size)})
    return b.reshape(x, dims)


def _reinterpreted(b: Builder, x: Node, dtype: DType, instruction: Instruction) -> Node:
    source, count = x.shape.dtype, x.shape.size
    if source is dtype:
        return x
    if source.is_complex:
        parts = [b.reshape(b.op(part, x), [count, 1]) for part in ("real", "imag")]
        return _reinterpreted(b, b.op("concatenate", *parts, dimensions=[1]), dtype, instruction)
    if dtype.is_complex:
        flat = _reinterpreted(b, x, dtype.real, instruction)
        size = flat.shape.size + flat.shape.size % 2
        flat = _resized(b, flat, (size,))
        return b.op("complex", *(b.slice(flat, {0: range(i, size, 2)}) for i in (0, 1)))
    if source is DType.PRED:
        return _reinterpreted(b, b.convert(x, DType.U8), dtype, instruction)
    if dtype is DType.PRED:
        return b.convert(_reinterpreted(b, x, DType.U8, instruction), dtype)
    if max(source.bits, dtype.bits) % min(source.bits, dtype.bits):
        message = f"cannot read the bits of {source} as {dtype} (instruction {instruction.name})"
        raise EngineError("portable.bitcast", message, span=instruction.span("opcode"))
    if (ratio := dtype.bits // source.bits) > 1:
        x = _resized(b, x, (ceil_div(count, ratio), ratio))
    return b.op("bitcast-convert", x, shape=Shape(dtype))
