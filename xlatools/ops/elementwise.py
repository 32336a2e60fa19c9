"""Arithmetic, logic, comparison and selection, element by element.

Narrow floats are computed in f32 and functions beyond arithmetic in f64, then rounded once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

from xlatools.ops import masks, needs
from xlatools.ops.attributes import one_of
from xlatools.ops.base import ANY, BITS, INEXACT, INTEGERS, NUMBERS, REALS, Op, attribute, opcode
from xlatools.ops.errors import Error
from xlatools.ops.needs import Rule
from xlatools.ops.numerics import integers
from xlatools.ops.numerics.fma import fused_multiply_add
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import ALL_OPERANDS, Needs, Role, Rounding
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, dtype_of, float_info, in_double, total_order, widened
from xlatools.values.deferred import Array, np
from xlatools.values.domain import POSITIVE, Domain, Use

FLOATS = ("float",)
Function = Callable[..., Any]


class Meaning(NamedTuple):
    kinds: tuple[str, ...]
    function: Function
    rounding: Rounding = Rounding.EXACT
    rule: Rule | None = None


def _numpy(name: str) -> Function:
    return lambda *arrays: getattr(np, name)(*map(widened, arrays))


def _precise(kinds: tuple[str, ...], function: str | Function, rule: Rule | None = None) -> Meaning:
    def in_f64(*arrays: Array) -> Any:
        compute = getattr(np, function) if isinstance(function, str) else function
        return compute(*map(in_double, arrays))

    return Meaning(kinds, in_f64, Rounding.FUNCTION, rule)


def _cancelling(function: str | Function, rule: Rule | None = None) -> Meaning:
    return _precise(INEXACT, function, rule)._replace(rounding=Rounding.CANCELLING)


def _by_kind(exact: Function, inexact: Function) -> Function:
    return lambda *arrays: (inexact if dtype_of(arrays[0]).is_inexact else exact)(*arrays)


def _sign(x: Array) -> Array:
    return np.where(x == 0, x, np.sign(x) if x.dtype.kind != "c" else x / np.abs(in_double(x)))


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _log_plus_one(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's complex log1p adds the 1 first, which loses a small argument.
    near = _complex(
        0.5 * np.log1p(x.real * (2 + x.real) + x.imag**2), np.arctan2(x.imag, 1 + x.real)
    )
    return np.where(np.abs(x) < 0.5, near, np.log1p(x))


def _complex(real: Array, imaginary: Array) -> Array:
    real, imaginary = np.broadcast_arrays(real, imaginary)
    result = np.empty(real.shape, np.result_type(real, imaginary, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _with_any_zeros(generator: np.random.Generator, x: Array) -> Array:
    """The sign of a zero part decides the side of a branch cut."""
    parts = (
        np.where((part == 0) & (generator.random() < 0.5), -part, part) for part in (x.real, x.imag)
    )
    return _complex(*parts)


def _atan2(y: Array, x: Array) -> Any:
    if y.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


def maximum(x: Array, y: Array) -> Array:
    return _extreme(np.maximum, np.bitwise_and, widened(x), widened(y))


def minimum(x: Array, y: Array) -> Array:
    return _extreme(np.minimum, np.bitwise_or, widened(x), widened(y))


def _extreme(pick: Function, merge_signs: Function, x: Array, y: Array) -> Array:
    """NaN wins, and -0 counts as less than 0."""
    result: Array = np.asarray(pick(x, y))
    if result.dtype.kind == "f" and x.dtype == y.dtype and (tied := x == y).any():
        bits = f"u{x.itemsize}"
        return np.where(
            tied, np.asarray(merge_signs(x.view(bits), y.view(bits))).view(x.dtype), result
        )
    return result


UNARY = {
    "abs": Meaning(("signed", *INEXACT), _numpy("abs"), rule=needs.magnitude),
    "negate": Meaning(NUMBERS, _numpy("negative"), rule=needs.negated),
    "sign": Meaning(("signed", *INEXACT), lambda x: _sign(widened(x))),
    "not": Meaning(BITS, _numpy("invert")),
    "count-leading-zeros": Meaning(INTEGERS, integers.count_leading_zeros),
    "popcnt": Meaning(INTEGERS, integers.population_count),
    "ceil": Meaning(FLOATS, _numpy("ceil")),
    "floor": Meaning(FLOATS, _numpy("floor")),
    "round-nearest-afz": Meaning(FLOATS, lambda x: _round_away(widened(x))),
    "round-nearest-even": Meaning(FLOATS, _numpy("rint")),
    "is-finite": Meaning(FLOATS, _numpy("isfinite")),
    "real": Meaning(INEXACT, _numpy("real")),
    "imag": Meaning(INEXACT, _numpy("imag")),
    "exponential": _precise(INEXACT, "exp", needs.exponential)._replace(
        rounding=Rounding.EXPONENTIAL
    ),
    "exponential-minus-one": _cancelling("expm1"),
    "exp2": _precise(INEXACT, "exp2", needs.exponential)._replace(rounding=Rounding.EXPONENTIAL),
    "log": _cancelling("log", needs.within(POSITIVE)),
    "log-plus-one": _cancelling(_log_plus_one, needs.log_plus_one),
    "log2": _cancelling("log2", needs.within(POSITIVE)),
    "logistic": _precise(INEXACT, _logistic),
    "sqrt": _precise(INEXACT, "sqrt", needs.within(POSITIVE)),
    "rsqrt": _precise(INEXACT, lambda x: 1 / np.sqrt(x), needs.within(POSITIVE)),
    "cbrt": _precise(FLOATS, "cbrt"),
    "sine": _cancelling("sin"),
    "cosine": _cancelling("cos"),
    "tan": _cancelling("tan"),
    "asin": _cancelling("arcsin"),
    "acos": _cancelling("arccos"),
    "atan": _cancelling("arctan"),
    "sinh": _cancelling("sinh"),
    "cosh": _precise(INEXACT, "cosh"),
    "tanh": _cancelling("tanh", needs.same_sign),
    "asinh": _cancelling("arcsinh"),
    "acosh": _cancelling("arccosh", needs.within(Domain(low=1.1))),
    "atanh": _cancelling("arctanh"),
    "erf": _precise(FLOATS, lambda x: import_module("scipy.special").erf(x)),
}

BINARY = {
    "add": Meaning(ANY, _numpy("add"), Rounding.ONCE, needs.total),
    "subtract": Meaning(NUMBERS, _numpy("subtract"), Rounding.ONCE, needs.difference),
    "multiply": Meaning(ANY, _numpy("multiply"), Rounding.ONCE, needs.product),
    "divide": Meaning(
        NUMBERS, _by_kind(integers.divide, _numpy("divide")), Rounding.FUNCTION, needs.quotient
    ),
    "remainder": Meaning(REALS, _by_kind(integers.remainder, _numpy("fmod")), rule=needs.divisor),
    "power": Meaning(
        NUMBERS,
        _by_kind(integers.power, _precise(INEXACT, "power").function),
        Rounding.EXPONENTIAL,
        needs.power,
    ),
    "maximum": Meaning(ANY, maximum, rule=needs.joining),
    "minimum": Meaning(ANY, minimum, rule=needs.same_sign),
    "and": Meaning(BITS, _numpy("bitwise_and"), rule=needs.packing),
    "or": Meaning(BITS, _numpy("bitwise_or"), rule=needs.packing),
    "xor": Meaning(BITS, _numpy("bitwise_xor")),
    "shift-left": Meaning(INTEGERS, integers.shift_left, rule=needs.shift),
    "shift-right-logical": Meaning(INTEGERS, integers.shift_right_logical, rule=needs.shift),
    "shift-right-arithmetic": Meaning(INTEGERS, integers.shift_right_arithmetic, rule=needs.shift),
    "mulhi": Meaning(INTEGERS, integers.multiply_high),
    "atan2": _cancelling(_atan2),
    "complex": Meaning(FLOATS, _complex),
}


class Elementwise(Op):
    elementwise = takes_dynamic = True
    role = Role.ARITHMETIC

    def common(self, *operands: Shape, first: int = 0) -> Shape:
        """The shape that the operands must share. `first` is the position of the first."""
        for i, other in enumerate(operands[1:], first + 1):
            self.check_same_type(operands[0], other, i)
            self.check_same_dims(operands[0], other, i)
        self.stop_on_faults()
        return reduce(merged, operands)

    def flops(self, *operands: Shape) -> int:
        return self.shape.size


def merged(a: Shape, b: Shape) -> Shape:
    """One shape for two with equal dimensions: the wider type, dynamic where either is."""
    if a.dtype is b.dtype and a.dynamic == b.dynamic:
        return a
    dtype = a.dtype if a.dtype.bits >= b.dtype.bits else b.dtype
    return Shape(dtype, a.dims, tuple(map(max, a.dynamic, b.dynamic)))


class _Tabled(Elementwise):
    @property
    def meaning(self) -> Meaning:
        return UNARY.get(self.opcode) or BINARY[self.opcode]

    @property
    def rounding(self) -> Rounding:
        is_modulus = self.opcode in ("abs", "sign") and self.operand_shapes[0].dtype.is_complex
        return Rounding.FUNCTION if is_modulus else self.meaning.rounding

    def evaluate(self, *operands: Array) -> Any:
        return self.meaning.function(*operands)

    def error(self, platform: Platform, operands: Sequence[Any], exact: Array, index: int) -> Error:
        dtype, rounding = self.shape.dtype, self.rounding
        if rounding in (Rounding.EXACT, Rounding.ONCE):
            is_product = dtype.is_complex and self.opcode == "multiply"  # each part is a sum
            return Error(np.abs(exact) * platform.epsilon(dtype)) if is_product else Error()
        is_highest = "highest" in self.instruction.attributes.get("result_accuracy", "").lower()
        size = np.abs(exact)
        ulps: Any = platform.ulps(self.opcode, dtype, is_highest)
        if self.opcode == "divide" and dtype.is_float and not platform.column:
            # A power of two has an exact reciprocal, though perhaps not in a TPU's approximation.
            size = size * (np.abs(np.frexp(widened(operands[1]))[0]) != 0.5)
        if dtype.is_complex and rounding is Rounding.CANCELLING:
            is_inverse = self.opcode in ("asin", "acos", "atan", "asinh", "acosh", "atanh")
            size = np.maximum(size, 1 + (np.abs(operands[0]) ** 2 if is_inverse else 0))
        if dtype.is_complex and rounding is Rounding.EXPONENTIAL:  # its phase is rounded too
            *base, power = operands
            ulps = ulps + 2 * np.abs(power * (np.log(base[0]) if base else 0.5))
        elif dtype.bits >= 32 and self.opcode in ("power", "exp2", "sinh", "cosh"):
            ulps = ulps + np.abs(np.log(np.where(size, size, 1)))
        return Error(size * (ulps * platform.epsilon(dtype)))

    @property
    def leaves_open(self) -> str | None:
        if self.shape.dtype.is_complex and self.rounding not in (Rounding.EXACT, Rounding.ONCE):
            return "complex functions on a branch cut or at infinity"
        divides = self.opcode in ("divide", "remainder") and self.shape.dtype.is_integer
        return "integer division by zero or with overflow" if divides else None

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Array | None:
        if self.shape.dtype.is_integer:
            return integers.any_quotient(generator, self.evaluate(*operands), *operands)
        usual = self.evaluate(*operands)
        stored = cast(np.asarray(usual), self.shape.dtype)
        is_finite = reduce(np.logical_and, map(np.isfinite, (stored, *operands)))
        across = self.evaluate(*(_with_any_zeros(generator, x) for x in operands))
        arbitrary = generator.choice([generator.standard_normal(), np.nan, np.inf, -np.inf])
        return np.where(is_finite, across, complex(arbitrary, arbitrary))

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        rule, (result,) = self.meaning.rule, results
        bounds = rule(self, result._replace(use=Use.NONE)) if rule else []
        return [*bounds, *masks.through_arithmetic(self, result)]


@opcode(*UNARY)
class Unary(_Tabled):
    """A function of each element."""

    hints = ("result_accuracy",)

    def infer(self, x: Shape) -> Shape:
        self.check_kind(x, UNARY[self.opcode].kinds)
        if self.opcode in ("abs", "real", "imag"):
            return x.with_dtype(x.dtype.real)
        return x.with_dtype(DType.PRED) if self.opcode == "is-finite" else x


@opcode(*(name for name in BINARY if name not in ("add", "subtract", "multiply", "atan2")))
class Binary(_Tabled):
    """A function of each pair of elements."""

    def infer(self, x: Shape, y: Shape) -> Shape:
        self.check_kind(x, BINARY[self.opcode].kinds)
        result = self.common(x, y)
        if self.opcode != "complex":
            return result
        if result.dtype not in (DType.F32, DType.F64):
            self.fault("type", f"no complex type has {result.dtype} parts", "use f32 or f64", 0)
        return result.with_dtype(result.dtype.complex)


@opcode("add")
class Add(Binary):
    """The sum of each pair of elements."""

    term_signs = (1, 1)
    absorbs_products = True


@opcode("subtract")
class Subtract(Binary):
    """The difference of each pair of elements."""

    term_signs = (1, -1)
    absorbs_products = True


@opcode("multiply")
class Multiply(Binary):
    """The product of each pair of elements."""

    absorbs_products = True


@opcode("atan2")
class Atan2(Binary):
    """The angle of each point, given its y and then its x."""

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Array | None:
        """The branch cuts lie inside its formula, so rounding decides their sides. So do squares,
        which may overflow."""
        largest = float(float_info(self.shape.dtype).max) ** 0.5 / 2
        y, x = (np.where(np.abs(z) > largest, np.inf, in_double(z)) for z in operands)
        step = float(float_info(self.shape.dtype).eps) * np.hypot(np.abs(y), np.abs(x))
        moved = (z + step * np.exp(2j * np.pi * generator.random(z.shape)) for z in (y, x))
        return super().alternative(generator, *map(np.asarray, moved))


@opcode("fma")
class FusedMultiplyAdd(Elementwise):
    """x * y + z, rounded once."""

    rounding = Rounding.ONCE
    keeps_sign_of = ALL_OPERANDS

    def infer(self, x: Shape, y: Shape, z: Shape) -> Shape:
        self.check_kind(x, FLOATS)
        return self.common(x, y, z)

    def evaluate(self, x: Array, y: Array, z: Array) -> Array:
        narrower = self.shape.dtype is not DType.F64
        return fused_multiply_add(in_double(x), in_double(y), in_double(z), narrower=narrower)

    def flops(self, *operands: Shape) -> int:
        return 2 * self.shape.size


_DIRECTIONS = {
    "EQ": "equal",
    "NE": "not_equal",
    "LT": "less",
    "LE": "less_equal",
    "GT": "greater",
    "GE": "greater_equal",
}
_COMPARISON_KINDS = {
    "FLOAT": INEXACT,
    "TOTALORDER": FLOATS,
    "SIGNED": ("signed",),
    "UNSIGNED": ("unsigned", "pred"),
}


@opcode("compare")
class Compare(Elementwise):
    """IEEE comparison; or a total order; or a weak one, with NaNs equal and above all numbers."""

    direction: str = attribute(one_of(*_DIRECTIONS))
    type: str | None = attribute(one_of(*_COMPARISON_KINDS), None)
    order: str | None = attribute(one_of("PARTIAL", "TOTAL", "WEAK"), None)

    def infer(self, x: Shape, y: Shape) -> Shape:
        if self.type and x.dtype.kind not in _COMPARISON_KINDS[self.type]:
            self.fault("type", f"type={self.type} does not suit {x.dtype}", "leave it out", "type")
        return self.common(x, y).with_dtype(DType.PRED)

    def check_strictly(self) -> None:
        if self.order and self.type:
            self.fault("attribute", "compare cannot have both type and order", "keep one", "order")
        elif self.order not in (None, "TOTAL") and not self.operand_shapes[0].dtype.is_inexact:
            self.fault("order", "the order of integers is TOTAL", "leave it out", "order")

    def evaluate(self, x: Array, y: Array) -> Any:
        relation = getattr(np, _DIRECTIONS[self.direction])
        total = self.type == "TOTALORDER" or self.order == "TOTAL"
        if total and x.dtype == y.dtype and dtype_of(x).is_float:
            return relation(total_order(x), total_order(y))
        x, y = widened(x), widened(y)
        if x.dtype.kind == "f" and total:
            return relation(total_order(in_double(x)), total_order(in_double(y)))
        if x.dtype.kind == "f" and self.order == "WEAK":
            a, b = np.isnan(x), np.isnan(y)
            return np.where(a | b, relation(a, b), relation(x, y))
        return relation(x, y)

    def demands(self) -> Needs:
        dtype, for_equality = self.operand_shapes[0].dtype, self.direction in ("EQ", "NE")
        tested = masks.tested_for_equality(self) if for_equality else []
        if not dtype.is_integer:
            return tested
        return [*tested, *needs.compared_with_positions(self, for_equality=for_equality)]


@opcode("select")
class Select(Elementwise):
    """One operand where the predicate holds, and the other elsewhere."""

    role = Role.MOVEMENT
    passes_on = slice(1, 3)

    def infer(self, predicate: Shape, on_true: Shape, on_false: Shape) -> Shape:
        if predicate.dtype is not DType.PRED:
            self.fault(
                "type", f"the predicate is {predicate}, not pred", "compare or convert it", 0
            )
        if not predicate.is_scalar:
            self.check_same_dims(predicate, on_true, 0)
        result = self.common(on_true, on_false, first=1)
        return result if predicate.is_scalar else merged(result, predicate.with_dtype(result.dtype))

    def evaluate(self, predicate: Array, on_true: Array, on_false: Array) -> Array:
        if on_true.dtype != on_false.dtype:
            on_true, on_false = widened(on_true), widened(on_false)
        return np.where(predicate, on_true, on_false)


@opcode("clamp")
class Clamp(Elementwise):
    """min(max(x, low), high). The bounds may be scalars."""

    def infer(self, low: Shape, x: Shape, high: Shape) -> Shape:
        for at, bound in ((0, low), (2, high)):
            self.check_same_type(bound, x, at)
            if not bound.is_scalar:
                self.check_same_dims(bound, x, at)
        return x

    def evaluate(self, low: Array, x: Array, high: Array) -> Array:
        return minimum(maximum(x, low), high)

    def tied_axes(self) -> list[list[tuple[int, int]]]:
        arrays = [i for i, x in enumerate(self.operand_shapes) if x.rank]
        return [[(i, axis) for i in arrays] for axis in range(self.shape.rank)]

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        """An index whose range was lost in its packing has the range that it is clamped to."""
        (domain,) = results
        if domain.is_index and domain.high is None and self.shape.dtype.is_integer:
            lows, highs = needs.constants(self, 0), needs.constants(self, 2)
            domain &= Domain(max(lows, default=None), min(highs, default=None))
        return [(1, domain)]
