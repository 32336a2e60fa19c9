"""Float formats, and the text of one float that reads back as the same bits. Needs no NumPy."""

import struct
from math import isfinite, isnan
from typing import NamedTuple

from xlatools.diagnostics import InputError
from xlatools.shapes import DType


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    largest: float
    digits: int
    """The significant digits that XLA prints first."""
    has_payload: bool
    """True if the type has IEEE's infinities and NaNs."""
    bias: int
    nan: int | None
    """The bits of its usual NaN, if it has one."""


FORMATS = {
    DType.F64: FloatFormat(11, 52, 1.7976931348623157e308, 15, True, 1023, 0x7FF8 << 48),
    DType.F32: FloatFormat(8, 23, 3.4028234663852886e38, 6, True, 127, 0x7FC00000),
    DType.F16: FloatFormat(5, 10, 65504.0, 5, True, 15, 0x7E00),
    DType.BF16: FloatFormat(8, 7, 3.3895313892515355e38, 4, True, 127, 0x7FC0),
    DType.F8E5M2: FloatFormat(5, 2, 57344.0, 2, True, 15, 0x7E),
    DType.F8E4M3: FloatFormat(4, 3, 240.0, 3, True, 7, 0x7C),
    DType.F8E3M4: FloatFormat(3, 4, 15.5, 3, True, 3, 0x78),
    DType.F8E4M3FN: FloatFormat(4, 3, 448.0, 3, False, 7, 0x7F),
    DType.F8E4M3FNUZ: FloatFormat(4, 3, 240.0, 3, False, 8, 0x80),
    DType.F8E4M3B11FNUZ: FloatFormat(4, 3, 30.0, 3, False, 11, 0x80),
    DType.F8E5M2FNUZ: FloatFormat(5, 2, 57344.0, 2, False, 16, 0x80),
    DType.F8E8M0FNU: FloatFormat(8, 0, 2.0**127, 2, False, 127, 0xFF),
    DType.F6E3M2FN: FloatFormat(3, 2, 28.0, 2, False, 3, None),
    DType.F6E2M3FN: FloatFormat(2, 3, 7.5, 3, False, 1, None),
    DType.F4E2M1FN: FloatFormat(2, 1, 6.0, 2, False, 1, None),
}


def float_text(number: float, bits: int, dtype: DType) -> str:
    """XLA's round-trip text for the element of `dtype` that has this value and these bits."""
    form = FORMATS[dtype]
    if isnan(number):
        sign = "-" if bits >> form.exponent_bits + form.mantissa_bits else ""
        payload = bits & (1 << form.mantissa_bits) - 1
        usual = not form.has_payload or payload == 1 << form.mantissa_bits - 1
        return f"{sign}nan" if usual else f"{sign}nan({payload:#x})"
    text = f"{number:.{form.digits}g}"
    if dtype is DType.F64 and float(text) != number:
        return f"{number:.17g}"
    if dtype is DType.F32 and isfinite(number) and _as_f32(float(text)) != number:
        return f"{number:.9g}"
    return text


def _as_f32(number: float) -> float:
    rounded: float = struct.unpack("f", struct.pack("f", number))[0]
    return rounded


def nan_bits(text: str, dtype: DType) -> int:
    """The bits of a NaN that is written with its payload, such as `-nan(0x1)`."""
    form = FORMATS[dtype]
    payload = int(text[text.index("(") + 1 : -1], 16)
    if not form.has_payload:
        raise InputError("float.payload", f"{dtype} has no NaN payloads", "write nan")
    if not 0 < payload < 1 << form.mantissa_bits:
        hint = f"use 0x1 to {(1 << form.mantissa_bits) - 1:#x}"
        raise InputError("float.payload", f"{payload:#x} is not a NaN payload of {dtype}", hint)
    head = text.startswith("-") << form.exponent_bits | (1 << form.exponent_bits) - 1
    return head << form.mantissa_bits | payload
