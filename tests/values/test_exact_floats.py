"""Floats of every type, against NumPy, ml_dtypes and XLA's printer."""

import math
import re
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxlib import _hlo

from xlatools.shapes import DType
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.exact import Float, read_float, split_f64

FLOATS = [dtype for dtype in ARRAY_TYPES if dtype.is_float]
IEEE = [DType.F16, DType.BF16, DType.F32, DType.F64]


def numpy_type(dtype):
    return getattr(ml_dtypes, dtype.numpy_name, None) or getattr(np, dtype.numpy_name)


def numpy_values(patterns, dtype):
    with np.errstate(all="ignore"):
        stored = np.array(patterns, f"u{dtype.itemsize}").view(numpy_type(dtype))
        return stored.astype(np.float64).tolist()


def patterns_of(dtype):
    """All of a narrow type's; of a wider one, its extremes and a sample."""
    if dtype.bits <= 8:
        return list(range(1 << dtype.bits))
    step = 1 << ml_dtypes.finfo(numpy_type(dtype)).nmant
    sign = 1 << dtype.bits - 1
    edges = [s + at + d for s in (0, sign) for at in (1, step, sign - step) for d in (-1, 0, 1)]
    return edges + np.random.default_rng(0).integers(0, 2 * sign, 400, np.uint64).tolist()


@pytest.mark.parametrize("dtype", IEEE)
@pytest.mark.parametrize("sign", ["", "-"])
@pytest.mark.parametrize("quiet", [True, False])
def test_nan_text_keeps_sign_and_payload(dtype, sign, quiet):
    infinity = np.array(float(sign + "inf"), numpy_type(dtype)).view(f"u{dtype.itemsize}").item()
    bits = infinity | (1 << ml_dtypes.finfo(numpy_type(dtype)).nmant - 1 if quiet else 1)
    text = sign + ("nan" if quiet else "nan(0x1)")
    assert str(Float(dtype, bits)) == text
    assert read_float(text, dtype).value.bits == bits


@pytest.mark.parametrize("dtype", FLOATS)
def test_values_are_numpys_and_text_reads_back(dtype):
    patterns = patterns_of(dtype)
    for bits, expected in zip(patterns, numpy_values(patterns, dtype), strict=True):
        value = Float(dtype, bits)
        assert repr(float(value)) == repr(expected)
        assert read_float(str(value), dtype).value == value
        assert read_float(value.exact_text, dtype)[::2] == (value, "exact")


@pytest.mark.parametrize("dtype", FLOATS)
def test_text_is_xlas(dtype):
    values = [Float(dtype, bits) for bits in patterns_of(dtype)]
    values = [value for value in values if value.category != "zero"]  # XLA reads -0 as 0
    given = [str(v) if v.category == "nan" else repr(float(v)) for v in values]
    body = "\n".join(f"k{i} = {dtype}[] constant({word})" for i, word in enumerate(given))
    root = f"ROOT r = tuple({', '.join(f'k{i}' for i in range(len(given)))})"
    printed = _hlo.hlo_module_from_text(f"HloModule m\nENTRY e {{\n{body}\n{root}\n}}").to_string()
    theirs = dict(re.findall(r"k(\d+) = \w+\[\] constant\((.*)\)", printed))
    assert [theirs[str(i)] for i in range(len(values))] == list(map(str, values))


@pytest.mark.parametrize("dtype", [dtype for dtype in FLOATS if dtype.bits <= 8])
def test_neighbours_walk_through_every_value(dtype):
    ladder = sorted({x for x in numpy_values(patterns_of(dtype), dtype) if not math.isnan(x)})
    values = [read_float(repr(x), dtype).value for x in ladder]
    assert (values[0].below, values[-1].above) == (None, None)
    for low, high in pairwise(values):
        assert (float(low.above), float(high.below)) == (float(high), float(low))
        if float(low) >= 0 and high.category != "infinite":
            assert low.ulp == float(high) - float(low)


@pytest.mark.parametrize("dtype", FLOATS)
def test_text_is_rounded_once(dtype):
    """A hair's breadth from a tie decides, though an f64 cannot hold it."""
    lows = [bits for bits in patterns_of(dtype)[:130] if bits + 1 < 1 << dtype.bits]
    pairs = zip(numpy_values(lows, dtype), numpy_values([b + 1 for b in lows], dtype), strict=True)
    for bits, (a, b) in zip(lows, pairs, strict=True):
        if not (math.isfinite(a) and math.isfinite(b) and abs(a) < abs(b)):
            continue
        with localcontext(prec=1200):
            tie, hair = (Decimal(a) + Decimal(b)) / 2, (Decimal(b) - Decimal(a)) / 10**40
            texts = [str(tie - hair), str(tie), str(tie + hair)]
        even = b if bits % 2 or dtype is DType.F8E8M0FNU else a  # its significand is always odd
        assert [float(read_float(text, dtype).value) for text in texts] == [a, even, b]


@settings(max_examples=4 * settings().max_examples)
@given(st.floats(width=32, allow_nan=False, allow_infinity=False))
def test_rounding_and_overflow_are_ml_dtypes(number):
    for dtype in set(FLOATS) - {DType.F8E8M0FNU}:
        with np.errstate(all="ignore"):
            expected = float(np.array(number, np.float32).astype(numpy_type(dtype)))
        assert repr(float(read_float(number.hex(), dtype).value)) == repr(expected)


@settings(max_examples=4 * settings().max_examples)
@given(st.integers(-(10**25), 10**25), st.integers(0, 10**25), st.integers(-360, 320))
def test_f64_is_pythons_float(whole, part, exponent):
    text = f"{whole}.{part}e{exponent}"
    reading = read_float(text, DType.F64)
    assert repr(float(reading.value)) == repr(float(text))
    assert reading.given == Fraction(Decimal(text))


def test_splitting_the_largest_f64_gives_infinity_and_zero():
    high, low = split_f64(np.finfo(np.float64).max.item())
    assert (float(high), low.bits) == (math.inf, 0)


@settings(max_examples=4 * settings().max_examples)
@given(st.floats() | st.floats(-1e6, 1e6))
def test_split_is_numpys(number):
    with np.errstate(all="ignore"):
        high = float(np.float32(number))
        low = float(np.float32(number - high)) if math.isfinite(high) else 0.0
    assert [repr(float(part)) for part in split_f64(number)] == [repr(high), repr(low)]
