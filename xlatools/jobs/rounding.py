"""Telling rounding from a real fault.

A difference is rounding if it lies within the spread that the reference itself shows when it is
evaluated in f64, or with its inexact float results moved by one ULP.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod, sqrt

from xlatools.diagnostics import EngineError
from xlatools.ir import Module
from xlatools.ops import Op
from xlatools.ops.combiners import simple_opcode
from xlatools.ops.conversions import reduce_precision
from xlatools.ops.elementwise import Elementwise
from xlatools.ops.products import Product
from xlatools.ops.reductions import Reduce
from xlatools.ops.windows import ReduceWindow
from xlatools.passes.library import expand_library_calls
from xlatools.reference import Interpreter
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, float_info, in_double
from xlatools.values.compare import Comparison, element_errors
from xlatools.values.deferred import Array, Value, np

TRIALS = 8
MARGIN = 4
"""How many times the largest spread seen in the trials a difference may be."""

_PRODUCT_MANTISSA = {"gpu": 10, "tpu": 7}
"""Default-precision f32 products round their inputs to TF32 on a GPU, and to bf16 on a TPU."""
_BIT_EXACT = ("reduce-precision", "stochastic-convert", "compare", "select", "clamp")
_WHOLE_ARRAY = (
    "fft",
    "cholesky",
    "triangular-solve",
    "custom-call",
    "batch-norm-training",
    "batch-norm-grad",
)


class _Unrounded(Interpreter):
    """Keeps floats in f64 from one arithmetic op to the next, as fusing compilers partly do."""

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if op.opcode in (
            "bitcast",
            "bitcast-convert",
            "reduce-precision",
            "custom-call",
            "stochastic-convert",
        ):
            operands = list(map(super().store, operands, op.operand_shapes))
        return super().step(op, operands)

    def store(self, value: Value, shape: Shape) -> Value:
        if shape.dtype.is_inexact and shape.dtype.bits > 8:
            exact = in_double(np.asarray(value))
            return exact.astype(np.complex128) if shape.dtype.is_complex else exact
        return super().store(value, shape)


class _Jittered(Interpreter):
    """Moves each float result that had to be rounded, as another order or library would."""

    def __init__(
        self, module: Module, seed: int, platforms: Sequence[str], timeout: float | None
    ) -> None:
        super().__init__(module, timeout=timeout)
        self.generator = np.random.default_rng(seed)
        self.product_mantissa = min((_PRODUCT_MANTISSA.get(p, 23) for p in platforms), default=23)

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        dtype = op.shape.dtype
        if op.opcode in _WHOLE_ARRAY:
            return self.store(self.blurred(super().step(op, operands), op.shape), op.shape)
        sums = isinstance(op, Product) or (
            isinstance(op, Reduce | ReduceWindow)
            and simple_opcode(op.to_apply) in ("add", "multiply")
        )
        arithmetic = isinstance(op, Elementwise) and op.opcode not in _BIT_EXACT
        if (
            not dtype.is_inexact
            or not (sums or arithmetic)
            or not all(s.is_static for s in op.operand_shapes)
        ):
            return super().step(op, operands)
        if isinstance(op, Product) and "highest" not in op.operand_precision:
            operands = [
                reduce_precision(x, 8, self.product_mantissa) if x.dtype == np.float32 else x
                for x in operands
            ]
        wide = [
            in_double(x) if s.dtype.is_inexact else x
            for x, s in zip(operands, op.operand_shapes, strict=True)
        ]
        exact, epsilon = np.asarray(op.evaluate(*wide)), float(float_info(dtype).eps)
        if sums:
            total = np.abs(op.evaluate(*(np.abs(x) for x in wide)))
            whole = all((np.round(x) == x).all() for x in wide)
            error = (
                np.where(whole & (total * epsilon < 1), 0, total + sqrt(_terms(op)) * np.abs(exact))
                / 2
            )
        else:
            inexact = (
                np.round(exact) != exact if dtype.real is DType.F64 else cast(exact, dtype) != exact
            )
            error = np.where(inexact, np.abs(exact), 0)
        return cast(self.moved(exact, error * epsilon), dtype)

    def moved(self, exact: Array, reach: Array) -> Array:
        """Each finite element, moved by up to `reach`."""
        noise: Array = np.asarray(self.generator.uniform(-1, 1, exact.shape))
        if exact.dtype.kind == "c":
            noise = noise + 1j * self.generator.uniform(-1, 1, exact.shape)
        return np.where(np.isfinite(reach) & (reach > 0), exact + noise * reach, exact)

    def blurred(self, value: Value, shape: Shape) -> Value:
        """A transform or a factorisation errs in proportion to the size of the whole result."""
        if shape.is_tuple:
            return tuple(map(self.blurred, value, shape.children))
        if not shape.dtype.is_inexact or not value.size:
            return value
        exact = in_double(value)
        typical = np.sqrt(np.mean(np.abs(exact) ** 2))
        return self.moved(
            exact, (np.abs(exact) + typical) * (exact != 0) * float(float_info(shape.dtype).eps)
        )


def _terms(op: Op) -> float:
    """How many terms each element of a sum has."""
    if isinstance(op, Product):
        return op.flops(*op.operand_shapes) / max(2 * op.shape.size, 1)
    if isinstance(op, Reduce):
        return prod(op.operand_shapes[0].take(op.dimensions).dims)
    return op.applications(*op.operand_shapes) / max(op.shape.size, 1)


def variants(
    module: Module,
    arguments: Sequence[Array],
    platforms: Sequence[str] = (),
    timeout: float | None = None,
) -> Iterator[list[Array]]:
    """Results that are all right, up to rounding."""
    module = expand_library_calls(module)
    yield _Unrounded(module, timeout=timeout).run(arguments)
    for seed in range(TRIALS):
        yield _Jittered(module, seed, platforms, timeout).run(arguments)


def excuse_rounding(
    comparison: Comparison,
    got: Sequence[Array],
    expected: Sequence[Array],
    module: Module,
    arguments: Sequence[Array],
    *,
    platforms: Sequence[str] = (),
    timeout: float | None = None,
) -> Comparison:
    """The comparison, with the status "rounding" for each mismatch that rounding explains."""
    failing = [i for i, output in enumerate(comparison.outputs) if output.status == "mismatch"]
    if not failing or not any(
        leaf.dtype.is_inexact for i in module.instructions() for leaf in i.shape.leaves()
    ):
        return comparison
    outputs = list(comparison.outputs)
    try:
        with np.errstate(all="ignore"):
            plain = Interpreter(expand_library_calls(module), timeout=timeout).run(arguments)
            doubts = {
                i: _Doubt(got[i], expected[i], plain[i], outputs[i].atol, outputs[i].rtol)
                for i in failing
            }
            for variant in variants(module, arguments, platforms, timeout):
                for i in [i for i, doubt in doubts.items() if doubt.explained_with(variant[i])]:
                    outputs[i] = replace(outputs[i], status="rounding")
                    del doubts[i]
                if not doubts:
                    break
    except EngineError:
        pass  # without the reference, a mismatch stays one
    return Comparison(tuple(outputs))


class _Doubt:
    """The elements of one output that are beyond the tolerances, and the spread seen at them."""

    def __init__(self, got: Array, expected: Array, plain: Array, atol: float, rtol: float) -> None:
        absolute, relative, _ = element_errors(got.reshape(-1), expected.reshape(-1))
        failing = (absolute > atol) & (relative > rtol)
        self.at = np.flatnonzero(failing.any(axis=0))
        self.error = np.where(failing, absolute, 0)[:, self.at]
        self.shape = got.shape
        self.got = got.reshape(-1)[self.at]
        self.plain = plain.reshape(-1)[self.at] if plain.shape == got.shape else None
        self.spread = np.zeros_like(self.error)
        self.reproduced = np.zeros(self.at.size, bool)

    def explained_with(self, variant: Array) -> bool:
        if self.plain is None or variant.shape != self.shape:
            return False
        values = variant.reshape(-1)[self.at]
        moved = element_errors(values, self.plain)[0]
        self.reproduced |= moved.any(axis=0) & ~element_errors(values, self.got)[0].any(axis=0)
        if values.dtype.kind not in "biu":
            self.spread = np.maximum(self.spread, np.where(np.isfinite(moved), moved, 0))
        return bool((self.reproduced | (self.error <= MARGIN * self.spread).all(axis=0)).all())
