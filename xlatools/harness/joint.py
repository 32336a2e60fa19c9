"""The results that right engines might give for two modules, if those compute the same thing.

Both are evaluated in double precision, where only a real difference parts them. Every rounding
error of the second is then carried over to the first's value, so one `Doubt` can weigh both sides.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from math import inf

from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.harness.evaluations import Arrays, Evaluations
from xlatools.reference.double import InDouble
from xlatools.runtime.devices import F64
from xlatools.shapes import DType
from xlatools.values.arrays import cast, dtype_of, float_info, in_double
from xlatools.values.deferred import Array, np
from xlatools.values.literals import parse_literal


def narrower(a: DType, b: DType) -> DType | None:
    """The less precise of two types that differ in no more than the width of their floats."""
    if a is b:
        return a
    if not (a.is_inexact and a.kind == b.kind):
        return None
    return min(a, b, key=lambda dtype: (float_info(dtype).nmant, dtype.bits))


def in_narrower_type(x: Array, other: Array) -> Array:
    dtype = narrower(dtype_of(x), dtype_of(other))
    return cast(x, dtype) if dtype else x


class Originals:
    """The floats in one case's arguments and constants, which another may hold in fewer bits."""

    def __init__(self, case: Case) -> None:
        constants = (
            parse_literal(x.literal or "", x.shape)
            for x in case.module.instructions()
            if x.opcode == "constant" and x.shape.dtype.is_inexact and not x.is_elided
        )
        self._arrays = [x for x in chain(*case.arguments, *constants) if dtype_of(x).is_inexact]
        self._rounded: dict[tuple[DType, int], dict[bytes, Array]] = {}

    def of(self, x: Array) -> Array:
        """The array that rounds to this one; or else, this one."""
        dtype = dtype_of(x)
        if not dtype.is_inexact:
            return x
        if (dtype, x.size) not in self._rounded:
            found = self._rounded[dtype, x.size] = {}
            for wide in self._arrays:
                if wide.size == x.size and narrower(dtype, dtype_of(wide)) is dtype:
                    narrow = cast(wide, dtype)
                    if (key := narrow.tobytes()) not in found or _equal(narrow, wide).all():
                        found[key] = wide
        return self._rounded[dtype, x.size].get(x.tobytes(), x).reshape(x.shape)

    def restored(self, case: Case) -> Case:
        """The other case, with arguments that only `InDouble` can take."""
        return replace(case, arguments=[list(map(self.of, each)) for each in case.arguments])


class EvaluationsInDouble(Evaluations):
    """For one module, when a side is the `f64` engine."""

    sides_differ = True

    def unrounded(self) -> Arrays:
        return self.evaluate(InDouble)


class JointEvaluations(Evaluations):
    """Each output is in the narrower of the two modules' types."""

    sides_differ = True

    def __init__(
        self, first: Case, second: Case, platforms: Sequence[str] = (), deadline: float = inf
    ) -> None:
        super().__init__(first, platforms, deadline)
        self._second = Evaluations(second, platforms, deadline)
        self._second.open_choices = self.open_choices
        shapes = (case.module.signature.result.arrays() for case in (first, second))
        self._types = [narrower(a.dtype, b.dtype) or a.dtype for a, b in zip(*shapes, strict=True)]
        self._exact: list[Arrays] = []
        self._plain: list[Arrays] = []

    def narrow(self, outputs: Collection[int]) -> None:
        super().narrow(outputs)
        self._second.narrow(outputs)

    def open_outputs(self) -> set[int]:
        return super().open_outputs() | self._second.open_outputs()

    def plain(self) -> Arrays:
        self._plain = [self._stored(super().plain()), self._stored(self._second.plain())]
        return self._plain[0]

    def unrounded(self) -> Arrays:
        """The first module's. This comes second, as the others are measured from it."""
        for side, other in ((self, self._second), (self._second, self)):
            originals = Originals(other.case)
            exact = side.evaluate(partial(InDouble, original=originals.of), originals.restored)
            self._exact.append(self._stored(exact))
        return self._exact[0]

    def also_plain(self) -> Iterator[Arrays]:
        yield self._carried(self._exact[0], self._plain[1], self._exact)

    def on_hardware(self) -> Iterator[Arrays]:
        for first, second in zip(super().on_hardware(), self._second.on_hardware(), strict=True):
            yield self._stored(first)
            yield self._carried(self._exact[0], second, self._exact)

    def chosen(self, seed: int) -> Arrays:
        chosen = super().chosen(seed), self._second.chosen(seed)
        return self._carried(*chosen, self._plain)

    def jittered(self, seed: int, gain: float) -> Arrays:
        # Like modules would draw like noise from one seed.
        second = self._second.jittered(seed + (1 << 16), gain)
        return self._carried(super().jittered(seed, gain), second, self._exact)

    def _stored(self, arrays: Arrays) -> Arrays:
        return {i: cast(x, self._types[i % self.width]) for i, x in arrays.items()}

    def _carried(self, first: Arrays, second: Arrays, bases: Sequence[Arrays]) -> Arrays:
        """An evaluation of the first module, moved as far as the second's is from its base."""
        each = self._stored(first), self._stored(second), *bases
        return {
            i: _moved(*(arrays[i] for arrays in each))
            for i in first
            if all(i in arrays and arrays[i].shape == first[i].shape for arrays in each)
        }


def evaluations_for(
    cases: Sequence[Case], engines: Sequence[Engine], deadline: float
) -> Evaluations:
    """For a comparison of what these engines gave for one case, or for two."""
    platforms = [engine.platform for engine in engines]
    if len(cases) > 1:
        return JointEvaluations(cases[0], cases[1], platforms, deadline)
    kind = EvaluationsInDouble if any(engine.name == F64 for engine in engines) else Evaluations
    return kind(cases[0], platforms, deadline)


def _moved(first: Array, second: Array, first_base: Array, second_base: Array) -> Array:
    """An integer or a NaN has no distance, so it carries over only where the modules agree."""
    carries = _equal(first_base, second_base) & ~_equal(second, second_base)
    moved = np.where(carries, second, first)
    if not dtype_of(first).is_inexact:
        return moved
    total = in_double(first) - in_double(second_base) + in_double(second)
    return np.where(np.isfinite(total), cast(total, dtype_of(first)), moved)


def _equal(a: Array, b: Array) -> Array:
    if dtype_of(a).is_inexact:
        a, b = in_double(a), in_double(b)
    return np.asarray(a == b)
