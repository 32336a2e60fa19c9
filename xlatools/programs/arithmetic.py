"""NumPy's arithmetic, reductions and rearrangements as HLO.

The operands of each function already have one element type, and one that suits it.
"""

from collections.abc import Sequence
from math import prod

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.programs.einsum import einsum
from xlatools.programs.matrix import batch_dot
from xlatools.programs.numeric import accumulating_type, broadcast_dims, stretch, total
from xlatools.shapes import DType, Shape
from xlatools.text import counted, listed

_FOR_PRED = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_ROUNDING = ("floor", "ceil", "round-nearest-even")


def _together(b: Builder, operands: Sequence[Node]) -> list[Node]:
    dims = broadcast_dims([x.shape for x in operands])
    return [stretch(b, x, dims) for x in operands]


def _require_ordered(x: Node) -> None:
    if x.shape.dtype.is_complex:
        raise InputError("lazy.type", f"{x.shape.dtype} has no order", "take abs or real first")


def _for_type(opcode: str, x: Node) -> str:
    if opcode in ("maximum", "minimum"):
        _require_ordered(x)
    if opcode == "shift-right":
        return f"shift-right-{'arithmetic' if x.shape.dtype.kind == 'signed' else 'logical'}"
    return _FOR_PRED.get(opcode, opcode) if x.shape.dtype is DType.PRED else opcode


def unchanged(b: Builder, x: Node) -> Node:
    return x


def unary(b: Builder, x: Node, *, opcode: str) -> Node:
    dtype = x.shape.dtype
    never_negative = dtype.kind in ("unsigned", "pred")
    if opcode in ("real", "imag") and not dtype.is_complex:
        return x if opcode == "real" else b.full(x.shape)
    if (opcode in _ROUNDING and not dtype.is_inexact) or (opcode == "abs" and never_negative):
        return x
    if opcode == "is-finite" and dtype.is_complex:
        return b.op("and", *(b.op(opcode, b.op(part, x)) for part in ("real", "imag")))
    if opcode == "sign" and never_negative:
        return b.convert(b.compare(x, "NE", 0), dtype)
    return b.conjugate(x) if opcode == "conjugate" else b.op(opcode, x)


def binary(b: Builder, x: Node, y: Node, *, opcode: str) -> Node:
    return b.op(_for_type(opcode, x), *_together(b, [x, y]))


def compare(b: Builder, x: Node, y: Node, *, direction: str) -> Node:
    if direction not in ("EQ", "NE"):
        _require_ordered(x)
    x, y = _together(b, [x, y])
    return b.compare(x, direction, y)


def select(b: Builder, condition: Node, x: Node, y: Node) -> Node:
    return b.op("select", *_together(b, [condition, x, y]))


def convert(b: Builder, x: Node, *, dtype: DType) -> Node:
    """As in NumPy, anything but zero is true, and a real type takes the real part."""
    if dtype is DType.PRED:
        return b.compare(x, "NE", 0)
    return b.convert(x if dtype.is_complex else unary(b, x, opcode="real"), dtype)


def _truncated(b: Builder, x: Node, y: Node) -> tuple[Node, Node]:
    """XLA's remainder, which has the sign of `x`, and where Python's differs from it."""
    rest = b.op("remainder", x, y)
    opposed = b.compare(b.compare(rest, "LT", 0), "NE", b.compare(y, "LT", 0))
    return rest, b.op("and", opposed, b.compare(rest, "NE", 0))


def modulo(b: Builder, x: Node, y: Node) -> Node:
    x, y = _together(b, [x, y])
    rest, differs = _truncated(b, x, y)
    return b.op("select", differs, b.op("add", rest, y), rest)


def floor_divide(b: Builder, x: Node, y: Node) -> Node:
    x, y = _together(b, [x, y])
    rest, differs = _truncated(b, x, y)
    quotient = b.op("divide", x, y)
    if x.shape.dtype.is_float:  # flooring the quotient would give 10 for 1 // 0.1
        whole = b.op("round-nearest-even", b.op("divide", b.op("subtract", x, rest), y))
        quotient = b.op("select", b.compare(y, "EQ", 0), quotient, whole)
    return b.op("subtract", quotient, b.convert(differs, x.shape.dtype))


def is_close(b: Builder, x: Node, y: Node, rtol: Node, atol: Node) -> Node:
    x, y, rtol, atol = _together(b, [x, y, rtol, atol])
    distance, size = b.op("abs", b.op("subtract", x, y)), b.op("abs", y)
    near = b.compare(distance, "LE", b.op("add", atol, b.op("multiply", rtol, size)))
    return b.op("or", b.compare(x, "EQ", y), b.op("and", near, b.op("is-finite", distance)))


def matmul(b: Builder, x: Node, y: Node) -> Node:
    if min(x.shape.rank, y.shape.rank) > 1:
        return batch_dot(b, x, y)
    if min(x.shape.rank, y.shape.rank) == 0:
        raise InputError("matrix.rank", f"cannot take {x.shape} @ {y.shape}", "use * for a scalar")
    columns, rows = x.shape.dims[-1], y.shape.dims[-2:][0]
    if columns != rows:
        message = f"{x.shape} @ {y.shape} pairs size {columns} with size {rows}"
        raise InputError("matrix.size", message, "make them equal")
    return einsum(b, x, y, spec="...k,k->..." if y.shape.rank == 1 else "k,...kn->...n")


def _require_elements(x: Node, axes: Sequence[int], opcode: str) -> None:
    if x.shape.take(axes).size == 0:
        message = f"there is no {opcode} of an empty dimension of {x.shape}"
        raise InputError("lazy.empty", message, "reduce a dimension that has elements")


def reduction(b: Builder, x: Node, *, axes: Sequence[int], opcode: str) -> Node:
    if opcode in ("maximum", "minimum"):
        _require_elements(x, axes, opcode)
    wide = b.convert(x, accumulating_type(x.shape.dtype)) if opcode in ("add", "multiply") else x
    return b.convert(b.reduce(wide, axes, _for_type(opcode, x)), x.shape.dtype)


def mean(b: Builder, x: Node, *, axes: Sequence[int]) -> Node:
    wide = total(b, b.convert(x, accumulating_type(x.shape.dtype)), axes)
    return b.convert(b.apply("divide", wide, x.shape.take(axes).size), x.shape.dtype)


def position(b: Builder, x: Node, *, axes: Sequence[int], opcode: str) -> Node:
    """The index of the first maximum or minimum along one dimension. NaN counts as both."""
    dims, (axis,) = x.shape.dims, axes
    others = [other for other in range(len(dims)) if other != axis]
    best = b.broadcast(reduction(b, x, axes=axes, opcode=opcode), dims, others)
    found = b.op("or", b.compare(x, "EQ", best), b.compare(x, "NE", x))
    index = b.iota(dims, axis, DType.S32 if dims[axis] < 1 << 31 else DType.S64)
    return b.reduce(b.apply("select", found, index, dims[axis]), axes, "minimum")


def cumulative(b: Builder, x: Node, *, axis: int, opcode: str) -> Node:
    """Running sums or products, in a number of steps that is the logarithm of the length."""
    length, done = x.shape.dims[axis], 1
    wide = b.convert(x, accumulating_type(x.shape.dtype))
    while done < length:
        cuts = range(done), range(length - done), range(done, length)
        head, earlier, later = (b.slice(wide, {axis: cut}) for cut in cuts)
        wide, done = concatenate(b, head, b.op(opcode, earlier, later), axis=axis), 2 * done
    return b.convert(wide, x.shape.dtype)


def sort(b: Builder, x: Node, *, axis: int, positions: bool) -> Node:
    """The sorted values, or the positions that they come from. NaN goes last."""
    _require_ordered(x)
    arrays = [x, b.iota(x.shape.dims, axis)] if positions else [x]
    inner = b.nested("ascending")
    first, second, *_ = [inner.parameter(Shape(a.shape.dtype)) for a in arrays for _ in range(2)]
    before = inner.compare(first, "LT", second)
    if x.shape.dtype.is_float:
        is_number, is_nan = inner.compare(first, "EQ", first), inner.compare(second, "NE", second)
        before = inner.op("or", before, inner.op("and", is_number, is_nan))
    result = b.op("sort", *arrays, dimensions=[axis], is_stable=True, to_apply=inner.finish(before))
    return b.element(result, 1) if positions else result


def top_positions(b: Builder, x: Node, *, k: int) -> Node:
    """The positions of the k largest in each row, in XLA's total order."""
    _require_ordered(x)
    return b.element(b.op("topk", x, k=k, largest=True), 1)


def reshape(b: Builder, x: Node, *, dims: Sequence[int]) -> Node:
    """One size may be -1, which stands for what the others leave."""
    known = prod(size for size in dims if size != -1)
    if known > 0 and dims.count(-1) == 1 and x.shape.size % known == 0:
        dims = [x.shape.size // known if size == -1 else size for size in dims]
    if min(dims, default=0) < 0 or prod(dims) != x.shape.size:
        message = f"cannot reshape {x.shape}, which has {counted(x.shape.size, 'element')}, to {list(dims)}"
        raise InputError("reshape.size", message, "keep the number of elements; one size may be -1")
    return b.reshape(x, dims)


def transpose(b: Builder, x: Node, *, axes: Sequence[int]) -> Node:
    if len(axes) != x.shape.rank:
        message = f"{x.shape} has {counted(x.shape.rank, 'dimension')}, but the order names {listed(axes)}"
        raise InputError("lazy.axis", message, "name each dimension once")
    return b.transpose(x, axes)


def concatenate(b: Builder, *parts: Node, axis: int) -> Node:
    return b.op("concatenate", *parts, dimensions=[axis])
