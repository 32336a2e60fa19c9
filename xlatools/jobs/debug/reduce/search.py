"""The state of a reduction: what has been tried, and the smallest case that still fails."""

import time
from collections.abc import Callable, Collection, Sequence
from hashlib import sha256
from itertools import chain
from math import inf
from typing import Protocol, TypeVar

from xlatools.diagnostics import EngineError
from xlatools.engines.case import Case, Values, are_same, can_be_stacked
from xlatools.ir import Module
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.edit.regions import regions_are_whole
from xlatools.passes.edit.shardings import Shardings
from xlatools.values.arrays import in_double, shape_of, unflatten
from xlatools.values.deferred import Array, np
from xlatools.values.fills import random_array
from xlatools.verify import verify

T = TypeVar("T")

UNROLLED = 4
"""The most trips for which a loop is written out."""


class Test(Protocol):
    """What counts as the failure."""

    judges_values: bool
    """True if the test compares results, which then must stay defined."""

    def shown_by(self, case: Case) -> Case | None:
        """The case, in the form in which it shows the failure; None if it does not."""

    def values(self, case: Case, names: Collection[str]) -> Values:
        """The right values of instructions of the entry. Raises EngineError."""

    def shardings(self, case: Case) -> Shardings:
        """The shardings of the entry's instructions."""


class OutOfTime(Exception):
    pass


class Search:
    """Moves propose cases. `keep` is told of each that has the fewest instructions so far."""

    def __init__(
        self,
        case: Case,
        test: Test,
        keep: Callable[[Case], None],
        advance: Callable[[str], None],
        deadline: float = inf,
    ) -> None:
        self.case = self.best = case
        self.test, self.keep, self.advance, self.deadline = test, keep, advance, deadline
        self.doing = ""
        self.trials = 1
        self._rank = _rank(case)
        self._known = {_digest(case): True}

    @property
    def module(self) -> Module:
        return self.case.module

    def fails(self, case: Case) -> bool:
        """True if the case is valid and shows the failure. The search moves to a smaller one."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        digest = _digest(case)
        if digest not in self._known:
            shown = None
            if is_valid(case.module) and can_be_stacked(case.arguments):
                self.advance(f"{self.best.size:,} instructions; {self.doing}")
                self.trials += 1
                shown = self.test.shown_by(case)
            self._known[digest] = shown is not None
            if shown is not None and (rank := _rank(shown)) < self._rank:
                self.case, self._rank = shown, rank
                if shown.size <= self.best.size:
                    self.best = shown
                    self.keep(shown)
        return self._known[digest]

    def attempt(self, case: Case | None) -> bool:
        """Try a case. True if the search moved to it."""
        before = self.case
        if case is not None and self.is_smaller(case):
            self.fails(case)
        return self.case is not before

    def is_smaller(self, case: Case) -> bool:
        return _rank(case) < self._rank

    def in_chunks(
        self, listed: Callable[[], Sequence[T]], changed: Callable[[Sequence[T]], Case | None]
    ) -> None:
        """Change all the items at once, then halves, and so on down to each; the last first."""
        items = listed()
        size = len(items)
        while size:
            end = len(items)
            while end > 0:
                start = max(end - size, 0)
                if self.attempt(changed(items[start:end])):
                    items = listed()
                end = min(start, len(items))
            size = min(size // 2, len(items))

    def values(self, case: Case, names: Collection[str]) -> Values:
        """The right values; where there are none and none are compared, made-up ones."""
        try:
            return self.test.values(case, names)
        except EngineError:
            if self.test.judges_values:
                raise
        shapes = {name: case.module.entry.instructions[name].shape for name in names}
        return {
            name: [
                unflatten(
                    shape, [random_array(leaf, (0, i)) for i, leaf in enumerate(shape.arrays())]
                )
            ]
            for name, shape in shapes.items()
        }


def is_valid(module: Module) -> bool:
    return regions_are_whole(module) and not any(finding.is_error for finding in verify(module))


def _digest(case: Case) -> bytes:
    digest = sha256(str(case.module).encode(errors="replace"))
    for array in chain(*case.arguments):
        digest.update(str(shape_of(array)).encode() + array.tobytes())
    return digest.digest()


def _rank(case: Case) -> tuple[int, ...]:
    """A strict order, so that the search ends. Inlining and unrolling go down in it."""
    module = case.module
    weights: dict[str, int] = {}
    for computation in module.callees_first():
        weights[computation.name] = len(computation) + sum(
            (weights[callee] + 1) * (UNROLLED if x.opcode == "while" else 1)
            for x in computation
            for callee in x.callees
        )
    instructions = list(module.instructions())
    return (
        weights[module.entry_name],
        sum(len(x.operands) for x in instructions),
        spread_of(module).devices,
        sum(x.shape.size for x in instructions),
        len(module.entry.parameters),
        sum(not are_same(each) for each in case.values.values()),
        sum(max(map(intricacy, each)) for each in zip(*case.arguments, strict=True)),
        len(str(module)),
    )


def intricacy(array: Array) -> int:
    """0 for zeros, 1 for ones, 2 for a count, 3 for whole numbers, and 4 for the rest."""
    values = in_double(array).reshape(-1)
    with np.errstate(all="ignore"):
        simpler = (0, 1, np.arange(values.size), np.round(values))
        return next((i for i, plain in enumerate(simpler) if (values == plain).all()), 4)
