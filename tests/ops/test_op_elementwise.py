"""Elementwise opcodes on every combination of edge values."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.op_harness import THOROUGH, assert_agree, examples, jaxlib, on_reference, plain
from support.op_values import ON_CPU, dimensions, edges, edgy, grid, of_kinds, typed

from xlatools.ops.elementwise import BINARY, UNARY
from xlatools.ops.traits import Rounding
from xlatools.passes.lower.hyperbolic import FORMULAS
from xlatools.shapes import DType, Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.arrays import dtype_of, float_info

E8M0, F4 = DType.F8E8M0FNU, DType.F4E2M1FN
DIRECTIONS = ["LT", "EQ", "GE", "NE", "GT", "LE"]


def where(keep, arrays):
    return [x[keep] for x in arrays]


def function_case(opcode, dtype):
    """Without the arguments on which XLA is wrong. Those have tests of their own below."""
    meaning, arity = (UNARY[opcode], 1) if opcode in UNARY else (BINARY[opcode], 2)
    arrays, ulps = grid(dtype, arity), 0
    if dtype.kind not in meaning.kinds or (opcode == "complex" and dtype.bits < 32):
        return None
    if dtype.is_complex:
        if opcode in FORMULAS:
            return None
        x, y = arrays[0], arrays[-1]
        if opcode in ("maximum", "minimum"):
            arrays = where(x.real != y.real, arrays)
        elif opcode == "power":
            arrays = where(x != 0, arrays)
        elif opcode == "atan":  # off its branch cuts and poles
            arrays = [x + 0.13]
        elif opcode == "atan2":  # off its branch cuts and poles
            arrays = [x + 0.13 + 0.21j, y - 0.17j]
        return plain(opcode, *arrays, ulps=32, scale=1)
    if dtype.is_integer and opcode == "power":
        arrays = where(arrays[1].astype(float) < 64, arrays)
    if dtype.bits < 8 and opcode in ("popcnt", "mulhi"):
        return None
    if dtype is E8M0:
        arrays = where(np.all([abs(np.log2(x.astype(float))) < 3 for x in arrays], axis=0), arrays)
    if dtype.is_float and meaning.rounding in (
        Rounding.FUNCTION,
        Rounding.CANCELLING,
        Rounding.EXPONENTIAL,
    ):
        ulps = 8 if dtype.bits > 16 else 1
    return plain(opcode, *arrays, ulps=ulps, signed_zeros=dtype is not F4)


def other_cases(dtype):
    for direction in ("EQ", "NE") if dtype.is_complex else DIRECTIONS:
        yield plain("compare", *grid(dtype, 2), direction=direction)
    if not dtype.is_complex:
        yield plain("clamp", *grid(dtype, 3))
    if dtype.is_float:
        for order, direction in zip(["TOTAL", "WEAK"] * 3, sorted(DIRECTIONS), strict=True):
            yield plain("compare", *grid(dtype, 2), direction=direction, order=order)
        yield plain("compare", *grid(dtype, 2), direction="LT", type="TOTALORDER")
        for exponent, mantissa in ((5, 10), (8, 0), (1, 3), (4, 60), (3, 1)):
            yield plain(
                "reduce-precision", edges(dtype), exponent_bits=exponent, mantissa_bits=mantissa
            )


def a_share(cases, dtype, period):
    """Each type takes its turn at each case, unless the run is thorough."""
    return cases if THOROUGH else cases[ON_CPU.index(dtype) % period :: period]


@pytest.mark.parametrize("dtype", ON_CPU, ids=str)
def test_functions_agree_with_xla(dtype):
    cases = [case for opcode in UNARY | BINARY if (case := function_case(opcode, dtype))]
    whole = dtype in (DType.PRED, DType.S32, DType.U64, DType.F32)
    assert_agree(a_share([*cases, *other_cases(dtype)], dtype, 1 if whole else 5))


def conversion(source, target):
    x = edges(source)
    if source.is_float:
        size = np.abs(x.astype(float))
        x = x[
            ~(np.isnan(size) & (target is F4))
            & ~((size == 6) & (source is F4) & target.is_integer)
            & ~((size < 2.0**-126) & (target is E8M0))
        ]
    return plain("convert", x, shape=Shape(target, x.shape))


def test_conversions_agree_with_xla():
    cases = []
    for source in ON_CPU:
        targets = [t for t in ON_CPU if not (source.is_complex and t is DType.PRED)]
        cases += [conversion(source, target) for target in a_share(targets, source, 8)]
    saturating = [conversion(DType.F32, target) for target in ON_CPU if target.is_integer]
    assert_agree(cases + saturating)


@st.composite
def on_any_shape(draw):
    opcode, dims = draw(st.sampled_from(["negate", "add", "divide", "compare"])), draw(dimensions())
    dtype = draw(st.sampled_from([DType.S4, DType.U64, DType.BF16, DType.F64]))
    arrays = [draw(edgy(dtype, dims)) for _ in range(1 + (opcode != "negate"))]
    return plain(opcode, *arrays, direction="LT" if opcode == "compare" else None)


def test_any_shape_agrees_with_xla():
    assert_agree(examples(on_any_shape(), 10))


@pytest.mark.parametrize("dtype", ARRAY_TYPES, ids=str)
def test_scalars_and_empty_arrays_give_what_arrays_give(dtype):
    for table, arity in ((UNARY, 1), (BINARY, 2)):
        for opcode, meaning in table.items():
            if dtype.kind in meaning.kinds and (opcode != "complex" or dtype.bits >= 32):
                x = edges(dtype)[-2:]
                many, one, none = (
                    on_reference(plain(opcode, *[part] * arity))[0]
                    for part in (x, x[0, ...], x[:0])
                )
                assert (one.shape, none.shape) == ((), (0,))
                np.testing.assert_allclose(one.astype(complex), many[0].astype(complex), rtol=1e-6)


def test_fma_agrees_with_xla():
    """A jaxlib that lacks it gets a product and a sum in a wider type, which round twice."""
    cases = []
    for dtype in (DType.F32, DType.F64, DType.F16, DType.BF16, DType.F8E5M2):
        x, y, z = grid(dtype, 3)
        with np.errstate(all="ignore"):
            size = np.abs(x.astype(float) * y.astype(float))
        flushed = (size < 2.0**-126) & (dtype is DType.BF16)
        native = jaxlib() >= (0, 12, 1) and dtype.bits >= 32
        cases.append(plain("fma", *where(~flushed, [x, y, z]), ulps=0 if native else 1))
    assert_agree(cases)


def nearest(exact, dtype):
    """The float that is nearest to a fraction, ties to even."""
    info = float_info(dtype)
    if not exact:
        return 0.0
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(exact / step) * step
    return (
        float(rounded) if abs(rounded) <= float(info.max) else math.inf * (1 if exact > 0 else -1)
    )


@pytest.mark.parametrize("dtype", [DType.F64, DType.F32, DType.BF16, DType.F8E5M2], ids=str)
def test_fma_rounds_once(dtype):
    finite = edges(dtype)[np.isfinite(edges(dtype))]
    generator = np.random.default_rng(0)
    x, y, z = generator.choice(finite, (3, 1500))
    a, b = typed(generator.standard_normal((2, 500)), dtype)
    x, y, z = (np.concatenate(pair) for pair in ((x, a), (y, b), (z, -(a * b))))
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c)
        for a, b, c in zip(*(v.astype(float).tolist() for v in (x, y, z)), strict=True)
    ]
    got = on_reference(plain("fma", x, y, z))[0].astype(float).tolist()
    assert got == [nearest(value, dtype) for value in exact]


def _quotient(a, b):
    return int(Fraction(a, b)) if b else -1


def _unsigned(n, bits):
    return n % (1 << bits)


def _signed(n, bits):
    return _unsigned(n + (1 << bits - 1), bits) - (1 << bits - 1)


EXACT = {
    "add": lambda a, b, bits: a + b,
    "multiply": lambda a, b, bits: a * b,
    "divide": lambda a, b, bits: _quotient(a, b),
    "remainder": lambda a, b, bits: a - b * _quotient(a, b),
    "power": lambda a, b, bits: pow(a, b, 1 << bits) if b >= 0 else a ** (b % 2) * (abs(a) == 1),
    "mulhi": lambda a, b, bits: a * b >> bits,
    "shift-left": lambda a, b, bits: a << min(_unsigned(b, bits), bits),
    "shift-right-logical": lambda a, b, bits: _unsigned(a, bits) >> _unsigned(b, bits),
    "shift-right-arithmetic": lambda a, b, bits: _signed(a, bits) >> _unsigned(b, bits),
    "popcnt": lambda a, b, bits: _unsigned(a, bits).bit_count(),
    "count-leading-zeros": lambda a, b, bits: bits - _unsigned(a, bits).bit_length(),
    "not": lambda a, b, bits: ~a,
}


@pytest.mark.parametrize("dtype", [t for t in ARRAY_TYPES if t.is_integer], ids=str)
def test_integers_follow_exact_arithmetic(dtype):
    """This covers s1 and u1, and the powers and narrow products that XLA:CPU gets wrong."""
    x, y = grid(dtype, 2)
    wrap = _signed if dtype.kind == "signed" else _unsigned
    for opcode, exact in EXACT.items():
        got = on_reference(plain(opcode, *[x, y][: 1 if opcode in UNARY else 2]))[0].tolist()
        pairs = zip(x.tolist(), y.tolist(), strict=True)
        assert got == [wrap(exact(a, b, dtype.bits), dtype.bits) for a, b in pairs], opcode


@given(st.data())
def test_floats_saturate_at_the_bounds_of_integers(data):
    source = data.draw(st.sampled_from(of_kinds(["float"], ARRAY_TYPES)))
    target = data.draw(st.sampled_from([t for t in ARRAY_TYPES if t.is_integer]))
    x, (low, high) = edges(source), target.bounds
    got = on_reference(plain("convert", x, shape=Shape(target, x.shape)))[0].tolist()
    assert got == [0 if v != v else int(min(max(v, low), high)) for v in x.astype(float).tolist()]


@pytest.mark.parametrize(
    ("opcode", "arrays", "target", "wanted"),
    [
        ("convert", [np.array([1 + 2**-8 + 2**-40])], DType.BF16, [1 + 2**-7]),
        ("convert", [np.array([2**30 + 2**22 + 1], np.int32)], DType.BF16, [2**30 + 2**23]),
        ("convert", [typed([6, -6], F4)], DType.S32, [6, -6]),
        ("convert", [np.array([0, 1j, 2], np.complex64)], DType.PRED, [False, True, True]),
        ("maximum", [np.array([0j, 1 - 1j]), np.array([1j, 1 + 0j])], DType.C128, [1j, 1]),
        ("power", [np.array([0j]), np.array([1 + 1j])], DType.C128, [0]),
        ("multiply", [typed([1.5, -6], DType.F6E2M3FN)] * 2, DType.F6E2M3FN, [2.25, 7.5]),
    ],
)
def test_the_reference_keeps_the_right_value_where_xla_lacks_it(opcode, arrays, target, wanted):
    got = on_reference(plain(opcode, *arrays, shape=Shape(target, arrays[0].shape)))[0]
    assert (dtype_of(got), got.tolist()) == (target, wanted)


def test_stochastic_rounding_agrees_with_xla():
    generator = np.random.default_rng(0)
    x = np.append(generator.uniform(-200, 200, 300), [np.nan, np.inf]).astype(np.float32)
    random = generator.integers(0, 2**32, x.shape, np.uint32)
    assert_agree([plain("stochastic-convert", x, random, shape=Shape(DType.S8, x.shape))])
