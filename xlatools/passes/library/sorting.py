"""TopK and CUB's radix sort."""

from xlatools.builder import Builder, Node
from xlatools.passes.library.call import Call, library
from xlatools.shapes import Shape


def sorted_by_first(
    b: Builder, operands: list[Node], *, descending: bool, total: bool
) -> list[Node]:
    """A stable sort of the last dimension. Without `total`, the two zeros are equal."""
    inner = b.nested("descending" if descending else "ascending")
    x, y, *_ = [inner.parameter(Shape(operand.shape.dtype)) for operand in operands for _ in "ab"]
    kind = "TOTALORDER" if x.shape.dtype.is_float else None
    if kind and not total:
        x, y = (inner.apply("select", inner.compare(v, "EQ", 0), 0, v) for v in (x, y))
    less = inner.op("compare", x, y, direction="GT" if descending else "LT", type=kind)
    axis, comparator = operands[0].shape.rank - 1, inner.finish(less)
    return b.leaves(b.op("sort", *operands, dimensions=[axis], is_stable=True, to_apply=comparator))


@library(r"TopK|__gpu\$TopK")
def top_k(b: Builder, call: Call) -> list[Node]:
    """The largest elements of each row, in a total order, and their indices; for any type."""
    (x,), last = call.operands, call.operands[0].shape.rank - 1
    order = call.config.get("order", "TOTAL")
    if order not in ("TOTAL", "PARTIAL"):
        raise call.refusal(f"order={order} is not known")
    ranked = sorted_by_first(
        b, [x, b.iota(x.shape.dims, last)], descending=True, total=order == "TOTAL"
    )
    return [b.slice(y, {last: range(call.results[0].dims[last])}) for y in ranked]


@library(r"__cub\$DeviceRadixSort|xla\.gpu\.ext\.cub_sort_(keys|pairs)")
def radix_sort(b: Builder, call: Call) -> list[Node]:
    """A stable sort of each row by its keys, with or without values."""
    keys = call.operands[0].shape
    if (
        call.config.get("batch_size", keys.size // max(keys.dims[-1], 1)) * keys.dims[-1]
        != keys.size
    ):
        raise call.refusal("its batches are not the rows of its operands")
    return sorted_by_first(
        b, call.operands, descending=bool(call.config.get("descending")), total=False
    )
