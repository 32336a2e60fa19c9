"""Matrix products and convolutions."""

from xlatools.builder import Node
from xlatools.ops.attributes import window_text
from xlatools.ops.base import NUMBERS
from xlatools.programs.generate.rules.reductions import is_summable, positions, window_dimension
from xlatools.programs.generate.rules.table import rule
from xlatools.programs.generate.site import Site, of_kinds
from xlatools.shapes import DType, Shape
from xlatools.values.domain import Domain

_FACTORS = of_kinds(NUMBERS, 8)


def _result_type(site: Site, dtype: DType) -> DType:
    """The factors' type, or a wider one of their kind."""
    if is_summable(dtype) and site.chance(0.7):
        return dtype
    return site.other_dtype(
        lambda t: t.kind == dtype.kind and is_summable(t) and (t.bits > dtype.bits or t is dtype)
    )


@rule("dot", weight=3)
def dot(site: Site, opcode: str) -> Node:
    x = site.subject(_FACTORS)
    dims, axes = x.shape.dims, range(x.shape.rank)
    summed = site.some(axes)
    batch = site.some((axis for axis in axes if axis not in summed), 0.3)
    y_dims, (y_batch, y_summed, y_free) = site.interleaved(
        [dims[axis] for axis in batch], [dims[axis] for axis in summed], site.few_dims()
    )
    sides = [
        (x, batch, summed, [axis for axis in axes if axis not in batch + summed]),
        (site.operand(x.shape.with_dims(y_dims)), y_batch, y_summed, sorted(y_free)),
    ]
    (x, x_batch, x_summed, x_free), (y, y_batch, y_summed, y_free) = site.shuffled(sides)
    result = [x.shape.dims[axis] for axis in x_batch + x_free] + [y.shape.dims[a] for a in y_free]
    return site.b.op(
        opcode,
        x,
        y,
        shape=Shape(_result_type(site, x.shape.dtype), tuple(result)),
        lhs_batch_dims=x_batch,
        rhs_batch_dims=y_batch,
        lhs_contracting_dims=x_summed,
        rhs_contracting_dims=y_summed,
    )


@rule("convolution", weight=1.2)
def convolution(site: Site, opcode: str) -> Node:
    dtype, lengths = site.dtype(_FACTORS), site.dims()[:3]
    window = tuple(window_dimension(site, n)._replace(reversed=site.chance(0.2)) for n in lengths)
    by_feature, by_batch = site.pick([(1, 1), (2, 1), (1, 2), (3, 1), (1, 1)])
    batch, inputs, outputs = (site.between(1, 3) for _ in range(3))
    outputs *= by_feature * by_batch
    spatial, labels, shapes = "012"[: len(lengths)], [], []
    for names, dims in (
        (f"bf{spatial}", (batch * by_batch, inputs * by_feature, *lengths)),
        (f"io{spatial}", (inputs, outputs, *(d.size for d in window))),
        (f"bf{spatial}", (batch, outputs, *positions(window, lengths))),
    ):
        order = site.shuffled(range(len(dims)))
        labels.append("".join(names[axis] for axis in order))
        shapes.append(Shape(dtype, tuple(dims[axis] for axis in order)))
    return site.b.op(
        opcode,
        *map(site.operand, shapes[:2]),
        shape=shapes[2].with_dtype(_result_type(site, dtype)),
        window=window_text(window) if window else None,
        dim_labels="{}_{}->{}".format(*labels),
        feature_group_count=by_feature,
        batch_group_count=by_batch,
    )


@rule("ragged-dot", weight=0.1)
def ragged_dot(site: Site, opcode: str) -> Node:
    dtype = site.dtype(lambda t: t in (DType.F32, DType.S32, DType.C64, DType.BF16))
    groups, role = site.between(1, 3), site.pick(["free", "contracting", "free", "batch"])
    batch, summed, left, right = (
        [max(n // 2, 1) for n in site.few_dims(int(role == name))]
        for name in ("batch", "contracting", "free", None)
    )
    x_dims, (x_batch, x_summed, x_free) = site.interleaved(batch, summed, left)
    y_dims, (y_batch, y_summed, _, y_group) = site.interleaved(
        batch, summed, right, [groups] if role == "free" else []
    )
    kin = {"batch": [], "contracting": x_summed, "free": sorted(x_free)}[role]
    ragged = site.pick(kin or x_batch)
    leading = [x_dims[axis] for axis in (x_batch + kin)[: (x_batch + kin).index(ragged)]]
    sizes = Shape(DType.S32, (*leading, groups) if site.chance() else (groups,))
    return site.b.op(
        opcode,
        *(site.operand(Shape(dtype, dims)) for dims in (x_dims, y_dims)),
        site.operand(sizes, Domain(0, 2, binding=True)),
        lhs_batch_dims=x_batch,
        rhs_batch_dims=y_batch,
        lhs_contracting_dims=x_summed,
        rhs_contracting_dims=y_summed,
        lhs_ragged_dims=[ragged],
        rhs_group_dims=y_group,
    )
