"""One float of any type, in exact arithmetic, so that text is rounded once. Needs no NumPy."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cache
from math import copysign, inf, isfinite, isinf, isnan, ldexp, nan
from typing import Literal, NamedTuple

from xlatools.diagnostics import InputError
from xlatools.shapes import DType
from xlatools.text import shortened
from xlatools.values.floats import FORMATS, FloatFormat, float_text, nan_bits

LONGEST_TEXT = 4000
"""The limit on the characters of a number. An exponent may have four digits."""

Category = Literal["zero", "subnormal", "normal", "infinite", "nan"]
Rounding = Literal["exact", "up", "down", "overflow", "underflow"]

_DECIMAL = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?0*([0-9]+))?")
_HEX = re.compile(r"0x(?=\.?[0-9a-f])([0-9a-f]*)\.?([0-9a-f]*)p([+-]?)0*([0-9]+)")
_RATIO = re.compile(r"([0-9]+)/(0*[1-9][0-9]*)")
_PAYLOAD = re.compile(r"nan\(0x[0-9a-f]+\)")


def float_format(dtype: DType) -> FloatFormat:
    if dtype not in FORMATS:
        hint = f"the float types are {', '.join(FORMATS)}"
        raise InputError("float.type", f"{dtype} is not a float type", hint)
    return FORMATS[dtype]


@dataclass(frozen=True)
class Float:
    """An element of a float type. `str` gives XLA's round-trip text, and `float` its value.

    An f32's text has 6 significant digits, or 9 if those do not read back; an f64's has 15 or 17. A
    NaN keeps its sign, and shows its mantissa unless that is the usual quiet one.
    """

    dtype: DType
    bits: int

    def __post_init__(self) -> None:
        float_format(self.dtype)
        if not 0 <= self.bits < 1 << self.dtype.bits:
            message = f"{shortened(hex(self.bits))} is not a bit pattern of {self.dtype}"
            raise InputError("float.bits", message, f"use 0x0 to {(1 << self.dtype.bits) - 1:#x}")

    @property
    def fields(self) -> tuple[int, int, int]:
        """The sign, the biased exponent and the mantissa."""
        form = FORMATS[self.dtype]
        head, mantissa = divmod(self.bits, 1 << form.mantissa_bits)
        return (*divmod(head, 1 << form.exponent_bits), mantissa)

    @property
    def category(self) -> Category:
        form, (_, exponent, mantissa) = FORMATS[self.dtype], self.fields
        if self.bits == form.nan:
            return "nan"
        if self.bits % _sign_bit(self.dtype) > _largest_bits(self.dtype):
            return "infinite" if form.has_payload and not mantissa else "nan"
        if exponent or not form.mantissa_bits:
            return "normal"
        return "subnormal" if mantissa else "zero"

    @property
    def ulp(self) -> float:
        """What the mantissa's last bit is worth. NaN unless the value is finite."""
        if self.category in ("infinite", "nan"):
            return nan
        form = FORMATS[self.dtype]
        exponent = max(self.fields[1] - form.bias, _least_exponent(form))
        return ldexp(1, exponent - form.mantissa_bits)

    def __float__(self) -> float:
        sign, _, mantissa = self.fields
        if self.category == "normal":
            mantissa += 1 << FORMATS[self.dtype].mantissa_bits
        return copysign(inf if self.category == "infinite" else mantissa * self.ulp, -sign)

    def __str__(self) -> str:
        return float_text(float(self), self.bits, self.dtype)

    @property
    def exact_text(self) -> str:
        """Every digit of its value."""
        return f"{Decimal(float(self)):g}" if isfinite(float(self)) else str(self)

    @property
    def below(self) -> Float | None:
        """The next lower value of its type, if there is one."""
        return self._neighbour(-1)

    @property
    def above(self) -> Float | None:
        return self._neighbour(1)

    def _neighbour(self, step: int) -> Float | None:
        negative, magnitude = divmod(self.bits, _sign_bit(self.dtype))
        place = (-magnitude if negative else magnitude) + step
        last = _largest_bits(self.dtype) + FORMATS[self.dtype].has_payload
        if self.category == "nan" or not (-last if _is_signed(self.dtype) else 0) <= place <= last:
            return None
        return _signed(self.dtype, abs(place), place < 0 or (place == 0 and bool(negative)))


class Reading(NamedTuple):
    """A number, and the float that it rounds to."""

    value: Float
    given: Fraction | None = None
    """None for an infinity or a NaN."""
    rounding: Rounding = "exact"

    @property
    def error(self) -> Fraction | None:
        """The float minus the number, if both are finite."""
        stored = float(self.value)
        return (
            Fraction(stored) - self.given if self.given is not None and isfinite(stored) else None
        )


def read_float(text: str, dtype: DType) -> Reading:
    """The nearest float to a decimal, a hex float or a ratio; a tie goes to the even one.

    Past the largest value it gives what a conversion does: infinity, else NaN, else the largest.
    """
    form = float_format(dtype)
    word = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    negative = word.startswith("-")
    word = word[1:] if word.startswith(("+", "-")) else word
    if len(word) > LONGEST_TEXT:
        raise InputError("limit.float", f"a number has over {LONGEST_TEXT:,} characters")
    if _PAYLOAD.fullmatch(word):
        return Reading(Float(dtype, nan_bits(("-" if negative else "") + word, dtype)))
    if word == "nan":
        if form.nan is None:
            raise InputError("float.range", f"{dtype} has no NaN")
        return Reading(_signed(dtype, form.nan, negative))
    if word in ("inf", "infinity"):
        if not form.has_payload:
            hint = f"its largest value is {Float(dtype, _largest_bits(dtype))}"
            raise InputError("float.range", f"{dtype} has no infinity", hint)
        return Reading(_signed(dtype, _largest_bits(dtype) + 1, negative))
    return _rounded(_magnitude(word, text), negative, dtype)


def read_bits(text: str, dtype: DType) -> Reading:
    """The float with this bit pattern: `0x3f80`, `0b0111` or a decimal integer."""
    try:
        bits = int(text, 0)
    except ValueError:
        message = f"cannot read {shortened(text)!r} as a bit pattern"
        raise InputError("float.bits", message, "write 0x3f80, 0b0111 or 16256") from None
    value = Float(dtype, bits)
    return Reading(value, Fraction(float(value)) if isfinite(float(value)) else None)


def split_f64(number: float) -> tuple[Float, Float]:
    """XLA's SplitF64ToF32: the nearest f32, and the nearest to what is left; 0 if that overflows."""
    high = _to_f32(number)
    return high, _to_f32(number - float(high) if isfinite(float(high)) else 0.0)


class Limits(NamedTuple):
    bits: int
    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: float
    smallest_normal: float
    smallest_subnormal: float | None
    epsilon: float
    """The gap between 1 and the next value."""
    exact_integers_to: int
    """Every integer from 1 to this one is a value."""
    infinities: bool
    nan: bool


def float_limits(dtype: DType) -> Limits:
    form = float_format(dtype)
    normal, epsilon = ldexp(1, _least_exponent(form)), ldexp(1, -form.mantissa_bits)
    return Limits(
        dtype.bits,
        form.exponent_bits,
        form.mantissa_bits,
        form.bias,
        form.largest,
        normal,
        normal * epsilon if form.mantissa_bits else None,
        epsilon,
        min(2 << form.mantissa_bits, int(form.largest)),
        form.has_payload,
        form.nan is not None,
    )


def _to_f32(number: float) -> Float:
    negative = copysign(1, number) < 0
    if isnan(number) or isinf(number):
        return read_float(("-" if negative else "") + str(abs(number)), DType.F32).value
    return _rounded(abs(Fraction(number)), negative, DType.F32).value


def _magnitude(word: str, text: str) -> Fraction:
    if ratio := _RATIO.fullmatch(word):
        return Fraction(int(ratio[1]), int(ratio[2]))
    if decimal := _DECIMAL.fullmatch(word):
        _require_short(decimal[1] or "", text)
        return Fraction(Decimal(word))
    if hexadecimal := _HEX.fullmatch(word):
        whole, part, sign, exponent = hexadecimal.groups()
        _require_short(exponent, text)
        return int(whole + part, 16) * Fraction(2) ** (int(sign + exponent) - 4 * len(part))
    hint = (
        "for a bit pattern, add --bits; a hex float has an exponent, as in 0x1.8p3"
        if word.startswith(("0x", "0b"))
        else "write 0.1, -2e-3, 1/3, 0x1.8p3, inf, nan or -nan(0x1)"
    )
    raise InputError("float.syntax", f"cannot read {shortened(text)!r} as a number", hint)


def _require_short(exponent: str, text: str) -> None:
    if len(exponent) > 4:
        raise InputError("limit.float", f"the exponent of {shortened(text)} is over 9999 in size")


def _rounded(magnitude: Fraction, negative: bool, dtype: DType) -> Reading:
    form, largest = FORMATS[dtype], _largest_bits(dtype)
    if not _is_signed(dtype) and (negative or not magnitude):
        raise InputError("float.range", f"{dtype} holds only positive powers of two, and NaN")
    given, bits = -magnitude if negative else magnitude, _nearest_bits(magnitude, form)
    if bits > largest:
        beyond = largest + 1 if form.has_payload else form.nan or largest
        return Reading(_signed(dtype, beyond, negative), given, "overflow")
    value = _signed(dtype, bits, negative)
    stored = Fraction(float(value))
    if stored == given:
        return Reading(value, given)
    return Reading(value, given, "underflow" if not stored else "up" if stored > given else "down")


def _nearest_bits(magnitude: Fraction, form: FloatFormat) -> int:
    """As if the exponent had no upper limit. A mantissa that rounds up carries into it."""
    if not magnitude:
        return 0
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    exponent = max(exponent - (magnitude < Fraction(2) ** exponent), _least_exponent(form))
    units = round(magnitude / Fraction(2) ** (exponent - form.mantissa_bits))
    return max((exponent + form.bias - 1 << form.mantissa_bits) + units, 0)


def _least_exponent(form: FloatFormat) -> int:
    """The least exponent of a normal number. A type without a mantissa has no subnormals to make room for."""
    return bool(form.mantissa_bits) - form.bias


@cache
def _largest_bits(dtype: DType) -> int:
    return _nearest_bits(Fraction(FORMATS[dtype].largest), FORMATS[dtype])


def _sign_bit(dtype: DType) -> int:
    return 1 << FORMATS[dtype].exponent_bits + FORMATS[dtype].mantissa_bits


def _is_signed(dtype: DType) -> bool:
    return _sign_bit(dtype) < 1 << dtype.bits


def _signed(dtype: DType, bits: int, negative: bool) -> Float:
    """The fnuz types have no -0: that pattern is their NaN."""
    no_minus = not _is_signed(dtype) or (bits == 0 and FORMATS[dtype].nan == _sign_bit(dtype))
    return Float(dtype, bits | _sign_bit(dtype) if negative and not no_minus else bits)
