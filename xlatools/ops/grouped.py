"""Products whose operands come in groups of rows, or in blocks that each have a scale."""

from collections.abc import Iterator
from functools import cached_property

from xlatools.ops.attributes import integers
from xlatools.ops.base import INTEGERS, attribute, opcode
from xlatools.ops.compressed import divides, scaled
from xlatools.ops.products import Dot
from xlatools.ops.traits import NO_OPERAND, Needs
from xlatools.shapes import Shape
from xlatools.text import braced, counted
from xlatools.values.arrays import widened
from xlatools.values.deferred import Array, np
from xlatools.values.domain import Domain


@opcode("ragged-dot")
class RaggedDot(Dot):
    """A dot in which one dimension of the left operand is split into groups of given sizes.

    A free dimension meets one right matrix for each group. A contracting dimension gives one
    result for each group. For a batch dimension the groups make no difference.
    """

    lhs_ragged_dims: tuple[int, ...] = attribute(integers)
    rhs_group_dims: tuple[int, ...] = attribute(integers, ())
    takes_dynamic = False
    keeps_sign_of = NO_OPERAND
    steering = 2

    @property
    def ragged(self) -> int:
        return self.lhs_ragged_dims[0]

    @cached_property
    def ragged_kind(self) -> str:
        if self.ragged in self.lhs_batch_dims:
            return "batch"
        return "contracting" if self.ragged in self.lhs_contracting_dims else "free"

    def leading_axes(self, sizes_rank: int) -> list[int]:
        """The left operand's dimensions that the group sizes have too, before that of the groups."""
        if sizes_rank == 1:
            return []
        kin = self.lhs_contracting_dims if self.ragged_kind == "contracting" else self.left_free
        axes = [*self.lhs_batch_dims, *kin]
        return axes[: axes.index(self.ragged)]

    @property
    def left_free(self) -> list[int]:
        return self.lhs_free(self.operand_shapes[0].rank)

    def infer(self, x: Shape, y: Shape, sizes: Shape) -> Shape:  # type: ignore[override]
        self.check_kind(sizes, INTEGERS, 2)
        self.check_axes("lhs_ragged_dims", x)
        self.check_axes("rhs_group_dims", y)
        if len(self.lhs_ragged_dims) != 1:
            message = f"one dimension is ragged, not {braced(self.lhs_ragged_dims)}"
            self.fault("dimensions", message, "name exactly one", "lhs_ragged_dims")
        dense = super().infer(x, y)
        leading = x.take(self.leading_axes(sizes.rank)).dims
        if sizes.is_scalar or sizes.dims[:-1] != leading:
            hint = f"give them the dimensions {list(leading)}, then one for the groups"
            raise self.refusal("groups", f"the group sizes cannot be {sizes}", hint, 2)
        groups, right_free = sizes.dims[-1], self.rhs_free(y.rank)
        if self.ragged_kind != "free":
            if self.rhs_group_dims:
                message = f"a ragged {self.ragged_kind} dimension goes with no group dimension"
                self.fault("groups", message, "leave rhs_group_dims out", "rhs_group_dims")
            return dense if self.ragged_kind == "batch" else dense.with_dims((groups, *dense.dims))
        if [y.dims[a] if a in right_free else None for a in self.rhs_group_dims] != [groups]:
            message = f"{y} needs a dimension for {counted(groups, 'group')}"
            hint = f"name one free dimension of size {groups} in rhs_group_dims"
            raise self.refusal("groups", message, hint, "rhs_group_dims")
        gone = dense.rank - len(right_free) + right_free.index(self.rhs_group_dims[0])
        return dense.take([axis for axis in range(dense.rank) if axis != gone])

    def evaluate(self, x: Array, y: Array, sizes: Array) -> Array:  # type: ignore[override]
        if self.ragged_kind == "batch":
            return super().evaluate(x, y)
        dtype, every = self.shape.dtype, slice(None)
        wide = np.complex128 if dtype.is_complex else np.float64 if dtype.is_float else np.uint64
        result: Array = np.zeros(self.shape.dims, wide)
        left = self.lhs_batch_dims + self.lhs_contracting_dims
        right = self.rhs_batch_dims + self.rhs_contracting_dims
        for group, cuts in self.blocks(widened(sizes)):
            theirs = {b: cuts[a] for a, b in zip(left, right, strict=True) if a in cuts}
            theirs |= dict.fromkeys(self.rhs_group_dims, slice(group, group + 1))
            block = super().evaluate(
                x[tuple(cuts.get(axis, every) for axis in range(x.ndim))],
                y[tuple(theirs.get(axis, every) for axis in range(y.ndim))],
            )
            place = [cuts.get(axis, every) for axis in (*self.lhs_batch_dims, *self.left_free)]
            if self.ragged_kind == "contracting":
                place.insert(0, slice(group, group + 1))
            target = result[tuple(place)]
            target += block.astype(wide).reshape(target.shape)
        return result

    def blocks(self, sizes: Array) -> Iterator[tuple[int, dict[int, slice]]]:
        """Each group's number, and the part of the left operand that belongs to it."""
        if (sizes < 0).any():
            raise self.unsupported(f"a group cannot have the size {sizes.min()}")
        leading = self.leading_axes(sizes.ndim)
        for at in np.ndindex(sizes.shape[:-1]):
            cuts, start = {a: slice(i, i + 1) for a, i in zip(leading, at, strict=True)}, 0
            for group, size in enumerate(sizes[at].tolist()):
                yield group, cuts | {self.ragged: slice(start, start + size)}
                start += size

    def flops(self, x: Shape, y: Shape, sizes: Shape) -> int:  # type: ignore[override]
        columns = [axis for axis in self.rhs_free(y.rank) if axis not in self.rhs_group_dims]
        return 2 * x.size * y.take(columns).size

    def demands(self) -> Needs:
        left, _, sizes = self.operand_shapes
        return [(2, Domain(0, left.dims[self.ragged] // max(sizes.dims[-1], 1), binding=True))]


@opcode("scaled-dot")
class ScaledDot(Dot):
    """A dot of two operands that are first multiplied, block by block, by their scales.

    A scalar stands for no scale, whatever its value.
    """

    takes_dynamic = False
    keeps_sign_of = NO_OPERAND

    def infer(self, x: Shape, y: Shape, x_scale: Shape, y_scale: Shape) -> Shape:  # type: ignore[override]
        for at, operand, scale in ((2, x, x_scale), (3, y, y_scale)):
            self.check_kind(operand, ("float",), at - 2)
            self.check_kind(scale, ("float",), at)
            if not (scale.is_scalar or divides(scale, operand)):
                hint = "each of its dimensions must divide the operand's"
                self.fault("scale", f"{scale} cannot scale {operand}", hint, at)
        return super().infer(x, y)

    def check_strictly(self) -> None:
        if all(scale.is_scalar for scale in self.operand_shapes[2:]):
            self.fault("scale", "neither operand has a scale", "write dot", "opcode")

    def evaluate(self, x: Array, y: Array, x_scale: Array, y_scale: Array) -> Array:  # type: ignore[override]
        pairs = ((x, x_scale), (y, y_scale))
        return super().evaluate(*(scaled(a, scale) if scale.ndim else a for a, scale in pairs))

    def flops(self, x: Shape, y: Shape, *scales: Shape) -> int:
        return super().flops(x, y)
