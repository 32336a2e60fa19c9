"""Evaluations that round at chosen instructions only, and the error that this gives the outputs.

A ranking takes dozens of them. So each starts from the values of one that rounded nowhere, and
computes only what follows from its own roundings.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from math import inf
from typing import NamedTuple

from xlatools import limits
from xlatools.engines.case import Case
from xlatools.engines.reference import interpret
from xlatools.ir import Module
from xlatools.ir.places import Site
from xlatools.jobs.drift.distance import error
from xlatools.jobs.drift.recording import sample_of
from xlatools.ops import Op
from xlatools.ops.platforms import CPU, Platform
from xlatools.ops.traits import Role
from xlatools.passes.asynchronous import without_async
from xlatools.reference import perturbed
from xlatools.reference.interpreter import Diverged
from xlatools.reference.located import Located
from xlatools.reference.perturbed import InDouble
from xlatools.shapes import DType
from xlatools.values.arrays import cast, dtype_of, flatten, numpy_type, unflatten
from xlatools.values.deferred import Array, Value, np

_LARGE, _SAMPLE = 1 << 24, 1 << 18
"""The elements of a module from which time matters, and those that then stand for an output."""
_NEGLIGIBLE, _TRUE_TO = 1e-3, 0.05
"""Relative to the device's error: how much f32 may add, and how far off a sample may be."""
_PURE = (Role.LEAF, Role.MOVEMENT, Role.ARITHMETIC, Role.ACCUMULATION)


@dataclass
class _Memo:
    """The operands and the result of each instruction outside loops, by its device and its path."""

    room: int
    """The bytes that the memo may still take."""
    values: dict[object, tuple[list[Array], Value]] = field(default_factory=dict)


class _Remembering(InDouble):
    memo: _Memo

    def key(self, op: Op) -> object:
        """None for an op that is to be computed anyway."""

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        if (key := self.key(op)) is None:
            return super().step(op, operands)
        given, memo = list(flatten(tuple(operands))), self.memo
        known = memo.values.get(key)
        if known and all(x is y for x, y in zip(given, known[0], strict=True)):
            return known[1]
        result = super().step(op, operands)
        if memo.room > 0:
            memo.values[key] = given, result
            memo.room -= sum(x.nbytes for x in flatten(result) if all(x.strides))
        return result


class Style(NamedTuple):
    """How a device may round."""

    platform: Platform = CPU
    sums_in_turn: bool = False


class _Selective(Located, _Remembering):
    """Rounds the results at some sites, or at all if `sites` is None."""

    def __init__(
        self,
        sites: Collection[Site] | None,
        style: Style,
        inexact: dict[Site, None],
        module: Module,
    ) -> None:
        """With `sites` None, each site at which rounding changes something is added to `inexact`."""
        super().__init__(module)
        self._sites, self._style, self.inexact = sites, style, inexact

    def key(self, op: Op) -> object:
        is_once = self.trip is None and not (self.in_condition or self._in_combiner)
        device = self.device and self.device.device
        return (device, self.path, op.instruction.name) if is_once and op.role in _PURE else None

    def finished(self, result: Array, dtype: DType) -> Array:
        """Only `self.result` is read, so no time goes into rounding the outputs."""
        return np.broadcast_to(np.zeros((), numpy_type(dtype)), result.shape)

    def at_site(self, op: Op, operands: Sequence[Value], result: Value) -> Value:
        site = self.site(op.instruction)
        if self._sites is not None and site not in self._sites:
            return result
        shapes = op.shape.arrays()
        if op.role in (Role.VIEW, Role.MOVEMENT) and not op.narrows:
            return result
        stored = map(cast, flatten(self._computed(op, operands, result)), (s.dtype for s in shapes))
        rounded = self.store(unflatten(op.shape, stored), op.shape)
        pairs = zip(flatten(result), flatten(rounded), strict=True)
        if self._sites is None and not all(np.array_equal(x, y, True) for x, y in pairs):
            self.inexact[site] = None
        return rounded

    def _computed(self, op: Op, operands: Sequence[Value], result: Value) -> Value:
        short = perturbed.with_short_factors(op, operands, self._style.platform)
        if any(x is not y for x, y in zip(short, operands, strict=True)):
            return op.evaluate(*short)
        in_turn = perturbed.summed_in_turn(op, operands) if self._style.sums_in_turn else None
        return result if in_turn is None else in_turn


class Experiments:
    """Evaluations of one case. Each may raise EngineError, and so may making these."""

    def __init__(self, case: Case, outputs: Sequence[Array], deadline: float) -> None:
        """`outputs` are the device's."""
        self.case, self._deadline = case.with_module(without_async(case.module)), deadline
        self.inexact: dict[Site, None] = {}
        """The sites at which rounding has changed something."""
        self._most_steps, self._most = inf, max((x.size for x in outputs), default=0)
        is_large = (
            sum(x.shape.size for x in case.module.instructions() if x.shape.is_array) > _LARGE
        )
        exact = self._start(DType.F64, remembers=not is_large)
        self.total = _largest_error(outputs, exact)
        """The error of the device's outputs."""
        if is_large:
            sampled = _largest_error(
                *([sample_of(x, _SAMPLE) for x in y] for y in (outputs, exact))
            )
            self._most = (
                _SAMPLE if abs(sampled - self.total) <= _TRUE_TO * self.total else self._most
            )
            wide, exact = self._sampled(exact), self._start(DType.F32)
            if not _largest_error(self._sampled(exact), wide) < _NEGLIGIBLE * self.total < inf:
                exact = self._start(DType.F64)
        self._exact = self._sampled(exact)

    def error(self, sites: Collection[Site] | None, style: Style) -> float:
        """The outputs' error when these sites round; infinite if a loop then does not end."""
        try:
            return _largest_error(self._sampled(self._evaluate(sites, style)[0]), self._exact)
        except Diverged:
            return inf

    def _start(self, held: DType, remembers: bool = True) -> list[Array]:
        """Hold floats in this type from now on. Gives the outputs when nothing else rounds."""

        def widened(x: Array) -> Array:
            return (
                cast(x, held)
                if remembers and dtype_of(x).is_float and x.itemsize < held.itemsize
                else x
            )

        self._held, self._memo = held, _Memo(remembers and limits.memory_bytes() // 6)
        self._run = replace(
            self.case, arguments=[list(map(widened, x)) for x in self.case.arguments]
        )
        outputs, self._most_steps = self._evaluate((), Style())
        self._memo.room = 0
        return outputs

    def _sampled(self, outputs: Sequence[Array]) -> list[Array]:
        return [sample_of(x, self._most) for x in outputs]

    def _evaluate(self, sites: Collection[Site] | None, style: Style) -> tuple[list[Array], int]:
        """All devices' outputs, and the limit on steps that the evaluation suggests."""

        def make(module: Module) -> _Selective:
            made = _Selective(sites, style, self.inexact, module)
            made.held, made.memo = self._held, self._memo
            return made

        ran = interpret(self._run, make, self._deadline, self._most_steps)
        outputs = list(chain(*(flatten(each.result) for each in ran.holders)))
        for each in ran.interpreters:
            each.result = None  # it is in a cycle, and would hold them long
        return outputs, ran.most_steps


def _largest_error(outputs: Sequence[Array], exact: Sequence[Array]) -> float:
    """The largest error, of the floats alone if there are any: a wrong index has no size."""
    pairs = [(x, y) for x, y in zip(outputs, exact, strict=True) if np.shape(x) == np.shape(y)]
    floats = [(x, y) for x, y in pairs if dtype_of(y).is_inexact]
    return max((error(x, y) for x, y in floats or pairs), default=0.0)
