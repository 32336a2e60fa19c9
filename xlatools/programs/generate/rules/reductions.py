"""Reductions over dimensions and over windows."""

from collections.abc import Sequence
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.ir import Computation
from xlatools.ops.attributes import WindowDimension, window_text
from xlatools.ops.base import REALS
from xlatools.ops.combiners import identity
from xlatools.programs.generate.rules.table import rule
from xlatools.programs.generate.site import Dims, Site, of_kinds
from xlatools.shapes import DType, Shape


class Combining(NamedTuple):
    """A combiner for which order does not matter, beyond rounding."""

    computation: Computation
    identities: list[tuple[float, DType]]
    """One for each array that it combines."""

    def arrays(self, site: Site, first: Node) -> list[Node]:
        others = (site.operand(first.shape.with_dtype(dtype)) for _, dtype in self.identities[1:])
        return [first, *others]


def is_summable(dtype: DType) -> bool:
    """In narrower floats, the order of a sum decides most of it."""
    return dtype.bits >= 16 or not dtype.is_float


def _larger_with_its_label(b: Builder, x: Node, i: Node, y: Node, j: Node) -> Node:
    is_earlier = b.op("and", b.compare(x, "EQ", y), b.compare(i, "LT", j))
    first = b.op("or", b.compare(x, "GT", y), is_earlier)
    return b.tuple([b.op("select", first, x, y), b.op("select", first, i, j)])


def _operation(site: Site, dtype: DType) -> str:
    opcodes = [] if dtype is DType.PRED else ["add", "add", "add"]
    if not dtype.is_complex:
        opcodes += ["maximum", "minimum"]
    if not dtype.is_inexact:
        opcodes += [site.pick(["multiply", "and", "or", "xor"])]
    return site.pick(opcodes)


def plain_combiner(site: Site, dtype: DType) -> Computation:
    return site.b.combiner(_operation(site, dtype), dtype)


def combining(site: Site, dtype: DType) -> Combining:
    if dtype.kind in REALS and site.chance(0.1):
        identities = [(identity("maximum", dtype), dtype), (DType.S32.bounds[1], DType.S32)]
        scalars = [Shape(dtype), Shape(DType.S32)] * 2
        return Combining(site.computation(scalars, _larger_with_its_label), identities)
    dtypes = [dtype]
    # Only in a plain combiner does the verdict know a sum of floats.
    if not dtype.is_inexact and site.chance(0.2):
        dtypes.append(dtype if site.chance() else site.index_type())
    opcodes = [_operation(site, each) for each in dtypes]
    is_indirect = not dtype.is_inexact and site.chance(0.1)

    def body(b: Builder, *scalars: Node) -> Node:
        rights = [b.op("copy", y) if is_indirect else y for y in scalars[len(dtypes) :]]
        results = list(map(b.op, opcodes, scalars, rights))
        return results[0] if len(results) == 1 else b.tuple(results)

    identities = [
        (identity(opcode, each), each) for opcode, each in zip(opcodes, dtypes, strict=True)
    ]
    return Combining(site.computation(map(Shape, dtypes * 2), body), identities)


def _reduction(site: Site, opcode: str, x: Node, **attributes: object) -> Node:
    combiner = combining(site, x.shape.dtype)
    operands = [*combiner.arrays(site, x), *(site.b.scalar(*each) for each in combiner.identities)]
    return site.b.op(opcode, *operands, shape=None, to_apply=combiner.computation, **attributes)


@rule("reduce", weight=4)
def reduce(site: Site, opcode: str) -> Node:
    x = site.subject(is_summable)
    axes = site.some(range(x.shape.rank)) or site.some(range(x.shape.rank))
    return _reduction(site, opcode, x, dimensions=axes)


def window_dimension(site: Site, length: int, *, dilated: bool = True) -> WindowDimension:
    """Each field is usually plain, since compilers take short cuts for that."""

    def step() -> int:
        return site.pick([1, 1, 1, 2, 3])

    edges = [0, 0, 0, 1, 2, -1] if dilated and length > 1 else [0, 0, 1, 2]
    size = site.pick([1, 1, 2, 3, 4, max(min(length, 40), 1)])
    stride = size if site.chance(0.2) else step()
    low, high = (site.pick(edges), site.pick(edges)) if site.chance() else (0, 0)
    dilations = (step(), step()) if dilated and site.chance() else (1, 1)
    drawn = WindowDimension(size, stride, low, high, *dilations)
    if drawn.positions(length) or site.chance(0.1):
        return drawn
    return drawn._replace(size=1)


def positions(window: Sequence[WindowDimension], lengths: Sequence[int]) -> Dims:
    """Counted by walking the window over the padded array, as a check on the shape rules."""
    counts = []
    for d, length in zip(window, lengths, strict=True):
        padded = d.low + length + max(length - 1, 0) * (d.base_dilation - 1) + d.high
        counts.append(len(range((d.size - 1) * d.dilation, padded, d.stride)))
    return tuple(counts)


@rule("reduce-window", weight=3)
def reduce_window(site: Site, opcode: str) -> Node:
    x = site.subject(is_summable, 1)
    dims, axis = x.shape.dims, site.between(0, x.shape.rank - 1)
    window = [window_dimension(site, size) for size in dims]
    if 0 < dims[axis] < 300 and site.chance(0.2):  # a cumulative reduction
        window = [WindowDimension(1)] * len(dims)
        low, high = site.shuffled([0, dims[axis] - 1])
        window[axis] = WindowDimension(dims[axis], 1, low, high)
    return _reduction(site, opcode, x, window=window_text(tuple(window)))


@rule("select-and-scatter", weight=0.3)
def select_and_scatter(site: Site, opcode: str) -> Node:
    x = site.subject(lambda dtype: of_kinds(REALS)(dtype) and is_summable(dtype), 1)
    dtype, direction = x.shape.dtype, site.pick(["GE", "LE", "GT"])
    window = tuple(window_dimension(site, size, dilated=False) for size in x.shape.dims)
    return site.b.op(
        opcode,
        x,
        site.operand(Shape(dtype, positions(window, x.shape.dims))),
        site.b.scalar(0, dtype),
        window=window_text(window),
        select=site.computation([Shape(dtype)] * 2, lambda b, x, y: b.compare(x, direction, y)),
        scatter=site.b.combiner(site.pick(["add", "maximum"]), dtype),
    )
