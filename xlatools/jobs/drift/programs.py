"""Judging whether two modules compute the same, from their evaluations in double precision.

Rounding is then too small to matter, except in what the modules bring with them: constants that a
compiler has folded, and formulas that it has put in place of functions, both good to about f32.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any
from zlib import crc32

from xlatools.engines.case import Case
from xlatools.harness.evaluations import Arrays, Evaluations
from xlatools.harness.evidence import Finding, Question
from xlatools.harness.explain import Difference
from xlatools.harness.judge import Tolerance, Verdict, judge
from xlatools.harness.result import Result
from xlatools.harness.rounding import Look
from xlatools.ir import Module
from xlatools.ops import Op
from xlatools.ops.errors import ROUNDING
from xlatools.ops.platforms import CPU, F32_MANTISSA
from xlatools.reference.noise import Noise, Noisy
from xlatools.reference.perturbed import Choosing, InDouble
from xlatools.shapes import DType
from xlatools.values.arrays import cast, dtype_of, float_info, in_double, same_values
from xlatools.values.causes import Cause
from xlatools.values.compare import Bounds, Comparison, beyond, distance, few_steps
from xlatools.values.deferred import Array, Value, np
from xlatools.values.literals import parse_literal

_SAME = 2.0**-44
"""The relative difference that passes at once: 256 steps of f64."""


def narrower(a: DType, b: DType) -> DType | None:
    """The less precise of two types that differ in no more than the width of their floats."""
    if a is b:
        return a
    if not (a.is_inexact and a.kind == b.kind):
        return None
    return min(a, b, key=lambda dtype: (float_info(dtype).nmant, dtype.bits))


class Originals:
    """The floats in one case's arguments and constants, which another may hold in fewer bits."""

    def __init__(self, case: Case) -> None:
        constants = (
            parse_literal(x.literal or "", x.shape)
            for x in case.module.instructions()
            if x.opcode == "constant" and x.shape.dtype.is_inexact and not x.is_elided
        )
        self._arrays = [x for x in chain(*case.arguments, *constants) if dtype_of(x).is_inexact]

    def of(self, x: Array) -> Array:
        """An equal array, or else one that rounds to this one; or else this one itself."""
        dtype, found = dtype_of(x), x
        for wide in self._arrays if dtype.is_inexact else ():
            if wide.size == x.size and narrower(dtype, dtype_of(wide)) is dtype:
                pairs = ((wide.flat[:8], x.flat[:8]), (wide, x))  # most differ in their first
                rounds_to = all(cast(a, dtype).tobytes() == b.tobytes() for a, b in pairs)
                if rounds_to and (found is x or same_values(wide.reshape(x.shape), x).all()):
                    found = wide.reshape(x.shape)
        return found

    def restored(self, case: Case) -> Case:
        """The other case, with arguments that only `InDouble` can take."""
        return replace(case, arguments=[list(map(self.of, each)) for each in case.arguments])


class _Trial(Noisy, InDouble):
    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if self.noise.gain and op.reads_bits:  # these are really rounded
            pairs = zip(operands, op.operand_shapes, strict=True)
            operands = [self.as_if_rounded(x, shape.dtype) for x, shape in pairs]
        result = super().step(op, operands)
        is_folded = self.noise.gain and op.opcode == "constant"
        return self.as_if_rounded(result, op.shape.dtype) if is_folded else result

    def as_if_rounded(self, x: Value, dtype: DType) -> Value:
        """Equal arrays err alike, so that a mask's -1e30 still cancels that of a maximum."""
        if not dtype.is_inexact:
            return x
        is_whole = (np.round(x) == x) & (np.abs(x) * float(float_info(dtype).eps) <= 2)
        size = np.abs(x) * ~is_whole * (ROUNDING * float(float_info(dtype).eps))
        key = crc32(np.asarray(x).tobytes())
        generator = np.random.default_rng([self.noise.seed, key])
        return self.moved(in_double(x), size, str(key), generator)


class _Probe(_Trial, Choosing):
    pass


class _InDouble(Evaluations):
    """The only baseline is the centre."""

    def __init__(self, case: Case, other: Case, deadline: float) -> None:
        self._originals = Originals(other)
        platform = CPU._replace(least_bits=F32_MANTISSA)
        super().__init__(self._originals.restored(case), platform, deadline)

    def plain(self, kind: Any = None) -> Arrays:
        return self.trial(0, 0)

    def baselines(self) -> Any:
        return ()

    def chosen(self, seed: int) -> Arrays:
        """No arrays once a draw has found nothing open."""
        return self.trial(seed, 0, in_step=True) if not seed or self.open_choices else {}

    def _interpreter(self, module: Module, noise: Noise) -> Noisy:
        if noise.in_step or abs(noise.gain) > 1:
            return _Probe(
                module, noise.seed, self.open_choices, noise=noise, original=self._originals.of
            )
        return _Trial(module, noise=noise, original=self._originals.of)


class _OfTwoModules(Difference):
    """`originals` are the two sides in their own types."""

    def __init__(self, originals: tuple[Result, Result], *args: Any) -> None:
        super().__init__(*args)
        self.originals, self.is_exact = originals, True

    def examine_all(self) -> None:
        self._compare_in_double()
        for letter, (side, other) in zip("AB", (self.originals, self.originals[::-1]), strict=True):
            if self.asked and not side.is_interpreted:
                self.examine(side, other, f"{letter}, on {side.name},")

    def _compare_in_double(self) -> None:
        """The noise of either module may explain a difference."""
        a, b = (side.case for side in self.originals)
        assert a and b
        sides = [_InDouble(a, b, self.deadline), _InDouble(b, a, self.deadline)]
        exact = [side.plain() for side in sides]
        near = Bounds(few_steps(DType.F64).atol, _SAME)
        masks = {i: beyond(exact[0][i], exact[1][i], near) for i in self.asked}
        pending = {i: mask for i, mask in masks.items() if mask.any()}
        for look in (Look.quick, Look.thorough):
            found: list[dict[int, Finding]] = []
            for side, other in zip(sides, exact[::-1], strict=True):
                questions = {i: Question(other[i], mask) for i, mask in pending.items()}
                found.append(look(Look(side, questions, other)))
                pending = {i: mask for i, mask in pending.items() if not found[-1][i].is_clear}
            for i in [i for i in pending if (found[0][i].wrong & found[1][i].wrong).any()]:
                # The difference may be too small to show in the very elements that prove it.
                shown = found[0][i].doubted & self.asked[i]
                finding = Finding.of(shown if shown.any() else self.asked[i], is_wrong=True)
                with np.errstate(all="ignore"):
                    error = distance(exact[0][i].reshape(-1), exact[1][i].reshape(-1)).max()
                self.note(i, finding, Cause.PROGRAMS, f"{error:.3g}")
                del pending[i]
        for i in pending:
            self.note(i, Finding.of(pending[i]), Cause.UNDECIDED, "it is there in f64 too")


def judge_modules(
    left: Result, right: Result, tolerance: Tolerance, pooled: Collection[int] = ()
) -> list[Verdict]:
    """Each pair of outputs is compared in the narrower of its float types, unless it is `pooled`."""
    if left.case and right.case and left.case.is_like(right.case):
        return judge(left, right, tolerance)
    narrowed = _in_narrower_types(left, right), _in_narrower_types(right, left)
    verdicts = judge(*narrowed, tolerance, pooled, partial(_OfTwoModules, (left, right)))
    for n, verdict in enumerate(verdicts if pooled else ()):
        outputs = enumerate(verdict.comparison.outputs)
        named = (replace(x, cause=Cause.POOLED) if i in pooled else x for i, x in outputs)
        verdicts[n] = replace(verdict, comparison=Comparison(tuple(named)))
    return verdicts


def _in_narrower_types(side: Result, other: Result) -> Result:
    def narrowed(x: Array, y: Array) -> Array:
        return cast(x, narrower(dtype_of(x), dtype_of(y)) or dtype_of(x))

    theirs = other.outputs[0]
    outputs = [[*map(narrowed, each, theirs), *each[len(theirs) :]] for each in side.outputs]
    return replace(side, outputs=outputs)
