"""`dot`, and the arithmetic that it shares with convolutions."""

from collections.abc import Callable, Sequence
from math import prod

from xlatools.ops.attributes import integers, precisions
from xlatools.ops.base import INTEGERS, REALS, Op, attribute, opcode
from xlatools.ops.compressed import (
    Scaling,
    Sparsity,
    densified,
    divides,
    scaled,
    scalings,
    sparsities,
)
from xlatools.ops.conversions import convert
from xlatools.ops.errors import ROUNDING
from xlatools.ops.platforms import F32_MANTISSA, Platform
from xlatools.ops.traits import Needs, Role
from xlatools.shapes import DType, Shape
from xlatools.text import braced, counted
from xlatools.values.arrays import cast, float_info, widened
from xlatools.values.deferred import Array, np
from xlatools.values.domain import Domain

ALGORITHMS = (
    *("unset", "dot_any_f8_any_f8_f32", "dot_any_f8_any_f8_f32_fast_accum", "dot_f16_f16_f16"),
    *("dot_f16_f16_f32", "dot_bf16_bf16_bf16", "dot_bf16_bf16_f32", "dot_bf16_bf16_f32_x3"),
    *("dot_bf16_bf16_f32_x6", "dot_tf32_tf32_f32", "dot_tf32_tf32_f32_x3", "dot_f32_f32_f32"),
    *("dot_f64_f64_f64", "dot_bf16_bf16_f32_x9", "dot_bf16_bf16_fp8x3", "dot_bf16_bf16_fp8x4"),
)
"""What a product's `algorithm` may be, in the order of XLA's numbers for them."""

_KEPT_BITS = {
    **dict.fromkeys(("dot_bf16_bf16_bf16", "dot_bf16_bf16_f32"), 7),
    **dict.fromkeys(("dot_f16_f16_f16", "dot_f16_f16_f32", "dot_tf32_tf32_f32"), 10),
    "dot_bf16_bf16_f32_x3": 14,
    "dot_tf32_tf32_f32_x3": 20,
    "dot_bf16_bf16_f32_x6": 21,
    **dict.fromkeys(("dot_f32_f32_f32", "dot_bf16_bf16_f32_x9"), F32_MANTISSA),
}
"""By algorithm, the bits of an operand's mantissa that reach the product."""
_ACCUMULATORS = {"dot_f16_f16_f16": DType.F16, "dot_bf16_bf16_bf16": DType.BF16}


def shortened(x: Array, bits: int, truncates: bool = False) -> Array:
    """Each float, or each part of a complex one, with only so many bits of mantissa."""
    if x.dtype.kind == "c":
        return np.asarray(
            shortened(x.real, bits, truncates) + 1j * shortened(x.imag, bits, truncates)
        )
    fractions, exponents = np.frexp(widened(x))
    whole = (np.trunc if truncates else np.rint)(fractions * 2 ** (bits + 1))
    return np.asarray(np.ldexp(whole, exponents - bits - 1))


class Product(Op):
    """Sums of products, which are converted to the declared type at the end.

    Operands after the second are the scales of the first two, or the places of their elements.
    """

    operand_precision: tuple[str, ...] = attribute(precisions, ())
    sparsity_config: dict[int, Sparsity] = attribute(sparsities, {})
    block_scaling_config: dict[int, Scaling] = attribute(scalings, {})
    hints = ("algorithm",)
    role = Role.ACCUMULATION
    accumulation = "add"
    keeps_sign_of = slice(2)

    def result_type(self, x: Shape, y: Shape) -> DType:
        """The declared type. XLA lets it differ from the operands', and theirs from each other."""
        if len(self.operand_precision) not in (0, 2, len(self.operand_shapes)):
            message = "operand_precision needs one entry for each of the two operands"
            self.fault("precision", message, "write {highest,highest}", "operand_precision")
        wider = max(x.dtype, y.dtype, key=lambda t: (t.is_complex, t.is_float, t.bits))
        return self.shape.dtype if self.shape.is_array else wider

    def dense_shapes(self, *operands: Shape) -> list[Shape]:
        """The two factors, as they would be without sparsity."""
        scales = self.block_scaling_config.values()
        named = [each.operand for each in self.sparsity_config.values()]
        named += [each.operand for each in scales]
        zeros = [config.fields["zero_idx"] for config in scales if "zero_idx" in config.fields]
        if sorted([*map(str, named), *zeros]) != sorted(map(str, range(2, len(operands)))):
            message = f"{self.opcode} takes {counted(2 + len(named + zeros), 'operand')}"
            message += f", not {len(operands)}" if not named else ", of which it names all but two"
            hint = "sparsity_config or block_scaling_config must name each operand after the second"
            raise self.refusal(
                "operands", message, hint if named else "give it 2 operands", "opcode"
            )
        factors = list(operands[:2])
        for side, sparsity in self.sparsity_config.items():
            x, axis = factors[side], sparsity.dimension
            if not 0 <= axis < x.rank or x.dims[axis] % sparsity.kept:
                message = f"dimension {axis} of {x} cannot hold blocks of {sparsity.kept}"
                raise self.refusal("sparsity", message, "name the sparse one", "sparsity_config")
            self.check_kind(operands[sparsity.operand], INTEGERS, sparsity.operand)
            factors[side] = sparsity.dense(x)
        for index, _ in scales:
            self.check_kind(operands[index], REALS, index)
        return factors

    @property
    def algorithm_name(self) -> str:
        return self.instruction.attributes.get("algorithm", "unset").lower()

    def kept_bits(self, platform: Platform, index: int) -> int | None:
        """The bits of an operand's mantissa that reach the product, if a device may drop some.

        An algorithm decides that alone. Without one, the operand's precision does.
        """
        dtype, bits = self.operand_shapes[index].dtype.real, _KEPT_BITS.get(self.algorithm_name)
        if self.algorithm_name == "unset" and dtype is not DType.F64:
            asked = self.operand_precision[index : index + 1] or ("default",)
            bits = {"default": platform.default_bits, "high": platform.high_bits}.get(asked[0])
        is_cut = index < 2 and dtype.is_float and bits and bits < float_info(dtype).nmant
        return bits if is_cut else None

    def operand_error(self, platform: Platform, x: Array, index: int) -> Array | None:
        if not (bits := self.kept_bits(platform, index)) or bits < platform.least_bits:
            return None
        return np.asarray(np.abs(x) * (x != shortened(x, bits)) * (ROUNDING / 2**bits))

    @property
    def accumulator(self) -> DType:
        is_double = self.shape.dtype.real is DType.F64 and self.algorithm_name not in _KEPT_BITS
        return _ACCUMULATORS.get(self.algorithm_name, DType.F64 if is_double else DType.F32)

    def term_count(self, *operands: Array) -> float:
        return self.flops(*self.operand_shapes) / max(2 * self.shape.size, 1)

    @property
    def packs_nibbles(self) -> bool:
        """True if each element holds two 4-bit integers, whose two products both count."""
        return "packed_nibble" in self.operand_precision

    def require_known_meaning(self) -> None:
        super().require_known_meaning()
        shapes = self.operand_shapes
        if self.packs_nibbles and not (
            self.operand_precision == ("packed_nibble",) * len(shapes)
            and all(x.dtype is DType.S8 for x in shapes)
            and self.shape.dtype.kind == "signed"
        ):
            raise self.unsupported("packed_nibble is known only for two s8s that give an integer")
        for side, sparsity in self.sparsity_config.items():
            unpacked = shapes[sparsity.operand].dims == shapes[side].dims
            if (sparsity.kept, sparsity.stride, unpacked) != (1, 1, True):
                raise self.unsupported(
                    "only 1xN sparsity of stride 1, with an index each, is known"
                )
        for side, (index, fields) in self.block_scaling_config.items():
            x, scale = shapes[side], shapes[index]
            if not divides(scale, x):
                raise self.unsupported(f"which blocks of {x} go with {scale} is not known")
            sizes = "x".join(str(n // max(k, 1)) for n, k in zip(x.dims, scale.dims, strict=True))
            plain = {"strides": sizes, "block_sizes": sizes, "steps": "x".join("1" * x.rank)}
            for key, text in fields.items():
                if plain.get(key) != text:
                    raise self.unsupported(
                        f"the meaning of {key}={text} for its scales is not known"
                    )
        compressed = self.sparsity_config or self.block_scaling_config
        if compressed and not all(x.is_static for x in shapes):
            raise self.unsupported("scales and sparsity are known only for static sizes")

    def evaluate(self, *operands: Array) -> Array:
        factors = list(operands[:2])
        for side, scaling in self.block_scaling_config.items():
            factors[side] = scaled(factors[side], operands[scaling.operand])
        for side, sparsity in self.sparsity_config.items():
            places = widened(operands[sparsity.operand])
            if places.size and not 0 <= places.min() <= places.max() < sparsity.block:
                raise self.unsupported(f"an index is outside a block of {sparsity.block}")
            factors[side] = densified(factors[side], places, sparsity)
        x, y = factors
        if self.packs_nibbles:
            return self.multiplied(x << 4 >> 4, y << 4 >> 4) + self.multiplied(x >> 4, y >> 4)
        return self.multiplied(x, y)

    def multiplied(self, x: Array, y: Array) -> Array:
        """The result for two plain factors."""
        raise NotImplementedError

    def demands(self) -> Needs:
        return [(each.operand, Domain(0, each.block - 1)) for each in self.sparsity_config.values()]

    @property
    def is_exact(self) -> bool:
        return not any(x.dtype.is_inexact for x in (self.shape, *self.operand_shapes))

    def factors(self, x: Array, y: Array, terms: int) -> tuple[Array, Array]:
        """Both operands in a type that BLAS takes, or that wraps as the result's type does."""
        x, y = widened(x), widened(y)
        if self.is_exact:
            bound = terms * prod(max(int(a.max(initial=0)), -int(a.min(initial=0))) for a in (x, y))
            common = np.dtype(np.float64 if bound < 1 << 53 else np.uint64)
        else:
            double = self.shape.dtype.real is DType.F64
            common = np.result_type(x, y, np.float64 if double else np.float32)
        return x.astype(common, copy=False), y.astype(common, copy=False)

    def total(self, sums: Array) -> Array:
        """The sums, as values that the result's type can store."""
        dtype, sums = self.shape.dtype, np.asarray(sums)
        if self.is_exact:
            return sums.astype(np.int64) if sums.dtype.kind == "f" else sums
        if not dtype.is_inexact:
            return convert(sums, dtype)
        return sums if dtype.is_complex else sums.real


@opcode("dot", "dot-general")
class Dot(Product):
    """A batched matrix product. The result has the batch, the left and the right dimensions."""

    lhs_batch_dims: tuple[int, ...] = attribute(integers, ())
    rhs_batch_dims: tuple[int, ...] = attribute(integers, ())
    lhs_contracting_dims: tuple[int, ...] = attribute(integers, ())
    rhs_contracting_dims: tuple[int, ...] = attribute(integers, ())
    takes_dynamic = True

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        """An outer product that is a mask is one of two masks."""
        needs = super().operand_domains(results)
        if results[0].is_zero_or_one and not self.lhs_contracting_dims:
            return [*needs, *((i, Domain(use=results[0].use)) for i in range(2))]
        return needs

    def infer(self, x: Shape, y: Shape, *rest: Shape) -> Shape:
        x, y = self.dense_shapes(x, y, *rest)
        dtype = self.result_type(x, y)
        for role in ("batch", "contracting"):
            left, right = f"lhs_{role}_dims", f"rhs_{role}_dims"
            if self.check_axes(left, x) & self.check_axes(right, y):
                self.check_pairs(role, x, getattr(self, left), y, getattr(self, right))
        for side in ("lhs", "rhs"):
            key = f"{side}_contracting_dims"
            if both := set(getattr(self, key)) & set(getattr(self, f"{side}_batch_dims")):
                message = (
                    f"{side} dimension {min(both)} is both a batch and a contracting dimension"
                )
                self.fault("dimensions", message, "give each dimension one role", key)
        self.stop_on_faults()
        head = x.take([*self.lhs_batch_dims, *self.lhs_free(x.rank)])
        tail = y.take(self.rhs_free(y.rank))
        return Shape(dtype, head.dims + tail.dims, head.dynamic + tail.dynamic)

    def check_strictly(self) -> None:
        if self.opcode == "dot-general" and len(self.operand_shapes) == 2:
            message = "dot-general is for sparse or scaled operands"
            self.fault("operands", message, "write dot", "opcode")

    def check_pairs(
        self, role: str, x: Shape, left: Sequence[int], y: Shape, right: Sequence[int]
    ) -> None:
        key = f"rhs_{role}_dims"
        if len(left) != len(right):
            message = f"the {role} dimensions {braced(left)} and {braced(right)} do not pair up"
            self.fault(role, message, "name as many on each side", key)
            return
        for a, b in zip(left, right, strict=True):
            if x.dims[a] != y.dims[b]:
                message = (
                    f"{role} dimension {a} of {x} has size {x.dims[a]}, "
                    f"but dimension {b} of {y} has size {y.dims[b]}"
                )
                self.fault(role, message, "pair dimensions of equal size", key)

    def result_axis(self, operand: int, axis: int) -> int | None:
        x, y, *_ = self.operand_shapes
        left, right = self.lhs_free(x.rank), self.rhs_free(y.rank)
        axes = [*self.lhs_batch_dims, *left], [*self.rhs_batch_dims, *(None for _ in left), *right]
        return axes[operand].index(axis) if operand < 2 and axis in axes[operand] else None

    def tied_axes(self) -> list[list[tuple[int, int]]]:
        pairs = zip(self.lhs_batch_dims, self.rhs_batch_dims, strict=True)
        return [[(0, left), (1, right)] for left, right in pairs]

    def lhs_free(self, rank: int) -> list[int]:
        return [a for a in range(rank) if a not in self.lhs_batch_dims + self.lhs_contracting_dims]

    def rhs_free(self, rank: int) -> list[int]:
        return [a for a in range(rank) if a not in self.rhs_batch_dims + self.rhs_contracting_dims]

    def evaluate_in_turn(self, *operands: Array) -> Array | None:
        dtype = self.shape.dtype
        if self.opcode != "dot" or len(operands) != 2 or dtype.bits != 16:
            return None

        def in_turn(x: Array, y: Array) -> Array:
            total = cast(np.zeros((*x.shape[:-1], y.shape[-1])), dtype)
            for k in range(x.shape[-1]):
                total = cast(widened(total) + x[..., k, None] * y[..., None, k, :], dtype)
            return total

        return self.contracted(operands[0], operands[1], in_turn)

    def multiplied(self, x: Array, y: Array) -> Array:
        return self.contracted(x, y, np.matmul)

    def contracted(self, x: Array, y: Array, matmul: Callable[[Array, Array], Array]) -> Array:
        x = x.transpose([*self.lhs_batch_dims, *self.lhs_contracting_dims, *self.lhs_free(x.ndim)])
        y = y.transpose([*self.rhs_batch_dims, *self.rhs_contracting_dims, *self.rhs_free(y.ndim)])
        batch_rank = len(self.lhs_batch_dims)
        paired = batch_rank + len(self.lhs_contracting_dims)
        # A dynamic dimension may be paired with a static one, whose tail then does not count.
        shared = list(map(min, x.shape[:paired], y.shape[:paired]))
        x, y = (a[tuple(map(slice, shared))] for a in (x, y))
        batch, terms = shared[:batch_rank], prod(shared[batch_rank:])
        dims = (*batch, *x.shape[paired:], *y.shape[paired:])
        x, y = (a.reshape(*batch, terms, prod(a.shape[paired:])) for a in self.factors(x, y, terms))
        return self.total(matmul(x.swapaxes(-1, -2), y)).reshape(dims)

    def flops(self, x: Shape, y: Shape, *rest: Shape) -> int:
        return 2 * self.shape.size * x.take(self.lhs_contracting_dims).size
