"""Changes of element type, by value and by bits."""

from __future__ import annotations

from xlatools.ops.attributes import integer
from xlatools.ops.base import Op, attribute, opcode
from xlatools.ops.elementwise import FLOATS, Elementwise
from xlatools.ops.traits import FIRST_OPERAND, Needs, Role, Rounding
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import (
    cast,
    dtype_of,
    float_info,
    from_bits,
    in_double,
    numpy_type,
    to_bits,
    widened,
)
from xlatools.values.deferred import Array, np
from xlatools.values.domain import Domain, Use
from xlatools.values.floats import FORMATS


def convert(x: Array, dtype: DType) -> Array:
    """XLA's conversion. Floats saturate at an integer type's bounds, and NaN becomes 0."""
    x = widened(x)
    if dtype is DType.PRED:
        return np.asarray(x != 0)
    if not dtype.is_complex:
        x = x.real
    if not (dtype.is_integer and x.dtype.kind == "f"):
        return cast(x, dtype)
    low, high = dtype.bounds
    whole = np.trunc(np.nan_to_num(in_double(x)))
    wide = np.dtype(np.int64 if dtype.kind == "signed" else np.uint64)
    above = whole >= float(high)
    inside = np.where(above, 0, np.maximum(whole, low)).astype(wide)
    return cast(np.where(above, np.array(high, wide), inside), dtype)


def reinterpret(x: Array, dtype: DType) -> Array:
    """The bits of `x`, in row-major order and low bits first, as a flat array of `dtype`."""
    source = dtype_of(x).real
    bits = to_bits(np.ascontiguousarray(x).reshape(-1).view(numpy_type(source)))
    target = dtype.real
    if source.bits == target.bits:
        words = bits
    elif source.bits >= 8 and target.bits >= 8:
        words = bits.view(f"u{target.itemsize}")
    else:
        stream = _bit_stream(bits, source).reshape(-1, target.bits)
        words = (
            np.packbits(stream, axis=1, bitorder="little").reshape(-1).view(f"u{target.itemsize}")
        )
    return (
        np.asarray(words != 0)
        if dtype is DType.PRED
        else from_bits(words, target).view(numpy_type(dtype))
    )


def _bit_stream(bits: Array, dtype: DType) -> Array:
    rows = bits.view(np.uint8).reshape(-1, dtype.itemsize)
    return np.unpackbits(rows, axis=1, count=dtype.bits, bitorder="little")


@opcode("convert")
class Convert(Elementwise):
    """The same values in the declared type."""

    needs_shape = True
    rounding = Rounding.ONCE
    mixes_types = True
    passes_on = FIRST_OPERAND

    def infer(self, x: Shape) -> Shape:
        return x.with_dtype(self.shape.dtype)

    def evaluate(self, x: Array) -> Array:
        return x if dtype_of(x) is self.shape.dtype else convert(x, self.shape.dtype)

    def demands(self) -> Needs:
        return [(0, Domain(use=Use.TESTED))] if self.shape.dtype is DType.PRED else []


@opcode("stochastic-convert")
class StochasticConvert(Elementwise):
    """A float as an integer, rounded away from zero if the random bits are below its fraction."""

    needs_shape = True
    mixes_types = reads_bits = True

    def infer(self, x: Shape, random: Shape) -> Shape:
        if self.check_kind(x, FLOATS) and (random.dtype.kind, random.dtype.bits) != (
            "unsigned",
            x.dtype.bits,
        ):
            message = f"the random bits for {x.dtype} cannot be {random.dtype}"
            self.fault("type", message, "use the unsigned type of the same width", 1)
        self.check_same_dims(x, random, 1)
        return x.with_dtype(self.shape.dtype)

    def evaluate(self, x: Array, random: Array) -> Array:
        if not self.shape.dtype.is_integer:
            raise self.unsupported(
                f"the reference cannot round stochastically to {self.shape.dtype}"
            )
        fraction, whole = np.modf(np.abs(in_double(x)))
        away = in_double(random) < np.floor(fraction * 2.0 ** dtype_of(random).bits)
        return convert(np.asarray(np.copysign(whole + away, in_double(x))), self.shape.dtype)


@opcode("bitcast-convert")
class BitcastConvert(Op):
    """The same bits in the declared type. A change of width adds or removes a last dimension."""

    elementwise = takes_dynamic = needs_shape = True
    role = Role.ARITHMETIC
    mixes_types = reads_bits = True

    def infer(self, x: Shape) -> Shape:
        dtype = self.shape.dtype
        narrow, wide = sorted((x.dtype.bits, dtype.bits))
        if x.dtype.is_complex != dtype.is_complex or wide % narrow:
            message = f"the bits of {x.dtype} cannot be read as {dtype}"
            hint = "use two real types, one as wide as a whole number of the other"
            raise self.refusal("type", message, hint, "shape")
        if narrow == wide:
            return x.with_dtype(dtype)
        if dtype.bits == narrow:
            return Shape(dtype, (*x.dims, wide // narrow), (*x.dynamic, False))
        if x.dims[-1:] != (wide // narrow,):
            message = f"each {dtype} takes {wide // narrow} elements of {x}"
            raise self.refusal("dims", message, f"give it a last dimension of {wide // narrow}", 0)
        return Shape(dtype, x.dims[:-1], x.dynamic[:-1])

    def evaluate(self, x: Array) -> Array:
        source, dtype = dtype_of(x), self.shape.dtype
        dims = x.shape[:-1] if dtype.bits > source.bits else x.shape
        if dtype.bits < source.bits:
            dims = (*dims, source.bits // dtype.bits)
        return reinterpret(x, dtype).reshape(dims)


def reduce_precision(x: Array, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round to the nearest even float of a smaller format, which has no subnormal numbers."""
    dtype = dtype_of(x)
    if dtype.bits < 16:  # XLA widens it first, which moves the subnormal range
        wide = cast(x, DType.F32 if dtype is DType.F8E8M0FNU else DType.F16)
        return cast(reduce_precision(wide, exponent_bits, mantissa_bits), dtype)
    form, values = FORMATS[dtype], in_double(x)
    if mantissa_bits < form.mantissa_bits:
        # A subnormal number keeps the spacing of the least normal one.
        exponent = np.maximum(np.frexp(values)[1] - 1, float_info(dtype).minexp)
        scaled = np.ldexp(values, mantissa_bits - exponent)
        rounded = np.rint(scaled)
        if mantissa_bits == 0:  # the last kept bit, which breaks a tie, is the exponent's
            even = (exponent - float_info(dtype).minexp) % 2 == 1
            rounded = np.where((np.abs(scaled) == 1.5) & even, np.trunc(scaled), rounded)
        values = np.ldexp(rounded, exponent - mantissa_bits)
    if exponent_bits < form.exponent_bits:
        bias = (1 << exponent_bits - 1) - 1
        values = np.where(np.abs(values) >= 2.0 ** (bias + 1), values * np.inf, values)
        values = np.where(np.abs(values) < 2.0 ** (1 - bias), values * 0, values)
    return cast(values, dtype)


@opcode("reduce-precision")
class ReducePrecision(Elementwise):
    """Each element, rounded as if it were stored in a smaller float."""

    exponent_bits: int = attribute(integer)
    mantissa_bits: int = attribute(integer)
    reads_bits = True
    passes_on = FIRST_OPERAND

    def infer(self, x: Shape) -> Shape:
        self.check_kind(x, FLOATS)
        for key, least in (("exponent_bits", 1), ("mantissa_bits", 0)):
            if getattr(self, key) < least:
                self.fault(
                    "bits", f"{key} cannot be {getattr(self, key)}", f"use {least} or more", key
                )
        return x

    def evaluate(self, x: Array) -> Array:
        return reduce_precision(x, self.exponent_bits, self.mantissa_bits)

    @property
    def leaves_open(self) -> str | None:
        return None if self.mantissa_bits else "a NaN in a format with no mantissa"

    def alternative(self, generator: np.random.Generator, x: Array) -> Array:
        """Infinity for a NaN, at random, as XLA's constant folding gives."""
        usual = in_double(self.evaluate(x))
        return np.where(np.isnan(usual) & (generator.random() < 0.5), np.inf, usual)
