"""Counted loops, for passes that expand an instruction into one."""

from collections.abc import Callable

from xlatools.builder import Builder, Node
from xlatools.shapes import DType


def counted_loop(
    b: Builder,
    count: int,
    state: list[Node],
    step: Callable[[Builder, Node, list[Node]], list[Node]],
) -> list[Node]:
    """The arrays in `state` after `step(builder, i, state)` for each i below `count`."""
    if count == 0:
        return state
    start = b.tuple([b.scalar(0, DType.S32), *state])
    condition, body = b.nested("loop_condition"), b.nested("loop_body")
    more = condition.compare(condition.element(condition.parameter(start.shape), 0), "LT", count)
    i, *carried = body.leaves(body.parameter(start.shape))
    after = body.tuple([body.apply("add", i, 1), *step(body, i, carried)])
    loop = b.op("while", start, condition=condition.finish(more), body=body.finish(after))
    return b.leaves(loop)[1:]


def _starts(b: Builder, x: Node, axis: int, at: Node) -> list[Node]:
    zero = b.scalar(0, at.shape.dtype)
    return [at if a == axis else zero for a in range(x.shape.rank)]


def row_at(b: Builder, x: Node, axis: int, at: Node) -> Node:
    """`x` at one index of a dimension, which goes."""
    before, after = x.shape.dims[:axis], x.shape.dims[axis + 1 :]
    row = b.op(
        "dynamic-slice", x, *_starts(b, x, axis, at), dynamic_slice_sizes=(*before, 1, *after)
    )
    return b.reshape(row, before + after)


def with_row_at(b: Builder, x: Node, axis: int, at: Node, row: Node) -> Node:
    dims = [1 if a == axis else size for a, size in enumerate(x.shape.dims)]
    return b.op("dynamic-update-slice", x, b.reshape(row, dims), *_starts(b, x, axis, at))
