"""Operands of a product that come compressed: sparse, or in blocks that each have a scale."""

import re
from typing import NamedTuple

from xlatools.ops.attributes import integer
from xlatools.shapes import Shape
from xlatools.values.arrays import in_double, widened
from xlatools.values.deferred import Array, np

SIDES = ("lhs", "rhs")

_SIDE = r"\s*(lhs|rhs)\s*=\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}\s*,?"


class Sparsity(NamedTuple):
    """Of every `block` elements along a dimension, `kept` are stored. `operand` says which."""

    kept: int
    block: int
    dimension: int
    stride: int
    operand: int

    def dense(self, x: Shape) -> Shape:
        dims = list(x.dims)
        dims[self.dimension] = dims[self.dimension] * self.block // self.kept
        return x.with_dims(dims)


class Scaling(NamedTuple):
    """`operand` has a scale for each block. `fields` holds all that the text says of them."""

    operand: int
    fields: dict[str, str]


def _sides(text: str, example: str) -> dict[int, dict[str, str]]:
    if not re.fullmatch(rf"\{{(?:{_SIDE})*\s*\}}", text):
        raise ValueError(example)
    return {
        SIDES.index(side): dict(re.findall(r"(\w+)\s*=\s*([^\s=]+)", fields))
        for side, fields in re.findall(_SIDE, text)
    }


def sparsities(text: str) -> dict[int, Sparsity]:
    """By the position of the sparse operand."""
    example = "{lhs={sparsity=1x4 dimension=1 stride=1 idx=2}}"
    found = {}
    for side, fields in _sides(text, example).items():
        ratio = fields.pop("sparsity", "").split("x")
        numbers = [*ratio, *(fields.pop(key, "0") for key in ("dimension", "stride", "idx"))]
        if fields or len(ratio) != 2:
            raise ValueError(example)
        found[side] = sparsity = Sparsity(*map(integer, numbers))
        if not 0 < sparsity.kept <= sparsity.block:
            raise ValueError(example)
    return found


def scalings(text: str) -> dict[int, Scaling]:
    """By the position of the scaled operand."""
    sides = _sides(text, "{lhs={scale_idx=2 block_sizes=1x32}}")
    return {side: Scaling(integer(f.pop("scale_idx", "0")), f) for side, f in sides.items()}


def densified(x: Array, places: Array, sparsity: Sparsity) -> Array:
    """Each element at its place in a block of zeros."""
    axis = sparsity.dimension
    within = np.arange(sparsity.block).reshape(-1, *[1] * (x.ndim - axis - 1))
    chosen = np.expand_dims(widened(places), axis + 1) == within
    blocks = np.where(chosen, np.expand_dims(x, axis + 1), np.zeros((), x.dtype))
    return blocks.reshape(*x.shape[:axis], x.shape[axis] * sparsity.block, *x.shape[axis + 1 :])


def divides(scale: Shape, x: Shape) -> bool:
    """True if `x` splits into one block for each element of `scale`."""
    return scale.rank == x.rank and all(
        n == blocks or (blocks and n % blocks == 0)
        for n, blocks in zip(x.dims, scale.dims, strict=True)
    )


def scaled(x: Array, scale: Array) -> Array:
    for axis, blocks in enumerate(scale.shape):
        scale = scale.repeat(x.shape[axis] // max(blocks, 1), axis)
    return np.asarray(in_double(x) * in_double(scale))
