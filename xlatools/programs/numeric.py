"""NumPy's habits that HLO lacks: broadcasting, where indexing puts dimensions, and sums."""

from collections.abc import Sequence
from itertools import zip_longest

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.shapes import DType, Shape
from xlatools.text import listed


def broadcast_dims(shapes: Sequence[Shape]) -> tuple[int, ...]:
    """The dimensions that the shapes broadcast to, aligned from the right."""
    dims = []
    for sizes in zip_longest(*(shape.dims[::-1] for shape in shapes), fillvalue=1):
        size, *others = sorted(set(sizes) - {1}) or [1]
        if others:
            message = f"{listed(shapes)} do not broadcast: size {size} meets size {others[0]}"
            hint = "counting from the right, sizes must be equal, unless one is 1"
            raise InputError("broadcast", message, hint)
        dims.append(size)
    return tuple(dims[::-1])


def broadcasts_to(dims: Sequence[int], target: Sequence[int]) -> bool:
    pairs = zip(dims[::-1], target[::-1], strict=False)
    return len(dims) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def stretch(b: Builder, x: Node, dims: Sequence[int]) -> Node:
    """Broadcast as NumPy does."""
    if not broadcasts_to(x.shape.dims, dims):
        message = f"{x.shape} does not broadcast to {x.shape.with_dims(dims)}"
        raise InputError("broadcast", message, "only a size of 1 stretches")
    first = len(dims) - x.shape.rank
    axes = [axis for axis, size in enumerate(x.shape.dims, first) if size == dims[axis]]
    return b.broadcast(b.reshape(x, [dims[axis] for axis in axes]), dims, axes)


def batch_position(picks: Sequence[int]) -> int:
    """The item of an index before which NumPy puts the dimensions of its arrays.

    `picks` are the positions of the arrays and integers. If they stand side by side, the dimensions
    take their place; otherwise they come first.
    """
    return picks[0] if picks and picks[-1] - picks[0] < len(picks) else 0


def accumulating_type(dtype: DType) -> DType:
    """The type to keep a running sum in. In bf16 itself, a sum of ones would stop at 256."""
    return DType.F32 if dtype.is_float and dtype.bits < 32 else dtype


def total(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    """The sum over some dimensions, in the type of `x`. For pred that is `or`."""
    dtype = x.shape.dtype
    wide = b.convert(x, accumulating_type(dtype))
    return b.convert(b.reduce(wide, axes, "or" if dtype is DType.PRED else "add"), dtype)


def all_reduce(b: Builder, x: Node) -> Node:
    """The sum over all replicas."""
    return b.op("all-reduce", x, replica_groups="{}", to_apply=b.combiner("add", x.shape.dtype))
