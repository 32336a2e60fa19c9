"""What an expansion can find out about its kernel's use of memory, as it runs.

A fault, such as a block outside its array, is wrong whatever follows. A read of undefined memory is
only suspect, since kernels often mask what they read. `engines/kernels.py` decides about those, by
filling that memory in other ways.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from xlatools.builder import Node
from xlatools.ir import Instruction
from xlatools.ir.metadata import SourceLine
from xlatools.ir.strings import quote
from xlatools.ops.custom import REPORT
from xlatools.passes.library.mosaic.regions import Number, Region, Variable
from xlatools.shapes import DType, Shape

_NONE = 2**31 - 1
"""In a report, the number of no site."""
_LARGE = (40_000, 3e38, -3e38, -40_000)
"""Half of `NUMBERS`. A single scalar gets the first, which as the end of a loop is soon reached."""


class Filling(Enum):
    """What undefined memory holds."""

    ZEROS = "zeros"
    NANS = "NaNs, or -1 in a type that has none"
    NUMBERS = "large and small numbers of both signs"


class Site(NamedTuple):
    """One check in a kernel."""

    call: Instruction
    kernel: str
    line: SourceLine | None
    text: str
    """What the check found. For a fault, `{}` stands for the value that was wrong."""
    origin: int | None = None
    """The number of the undefined memory that it reads; None for a fault."""


class Finding(NamedTuple):
    site: Site
    value: int = 0
    position: tuple[int, ...] = ()
    """In the grid."""


@dataclass
class Checks:
    """For all the kernels of a module. Sites and origins get the same numbers in every expansion."""

    are_on: bool = False
    filling: Filling = Filling.ZEROS
    only: Collection[int] | None = None
    """The origins that get the filling. The others hold zeros."""
    sites: list[Site] = field(default_factory=list)
    origins: int = 0

    def findings(self, report: Sequence[int]) -> Iterator[Finding]:
        """The findings of one run of a kernel: its first fault, and a read of each origin."""
        fault, value, step, rank, *rest = report
        if fault != _NONE:
            position: list[int] = []
            for size in reversed(rest[:rank]):
                step, index = divmod(step, max(size, 1))
                position.insert(0, index)
            yield Finding(self.sites[fault], value, tuple(position) if value != _NONE else ())
        yield from (Finding(self.sites[site]) for site in rest[rank:] if site != _NONE)


def escaped(text: str) -> str:
    """A name or a message, fit to stand in `Site.text`."""
    return text.replace("{", "{{").replace("}", "}}")


def _unset() -> Variable:
    return Variable(lambda b: b.number(_NONE))


class Checker:
    """Builds the checks of one kernel."""

    def __init__(self, checks: Checks, call: Instruction, kernel: str) -> None:
        self.checks, self._call, self._kernel = checks, call, kernel
        self.line: SourceLine | None = None
        """The line of the operation that is being translated."""
        self.step: Number | None = None
        """The number of the grid's step; None after the last."""
        self._fault = [_unset() for _ in ("site", "value", "step")]
        self._reads: dict[int, Variable] = {}

    def origin(self) -> int:
        """A number for one more stretch of undefined memory."""
        self.checks.origins += 1
        return self.checks.origins

    def undefined(self, b: Region, shape: Shape, origin: int) -> Node:
        checks, dtype = self.checks, shape.dtype
        is_chosen = checks.only is None or origin in checks.only
        if checks.filling is Filling.ZEROS or not is_chosen:
            return b.full(shape)
        if checks.filling is Filling.NANS:
            return b.full(shape, float("nan") if dtype.is_float and dtype.bits >= 8 else -1)
        at = b.iota([shape.size], 0)
        numbers = b.convert(b.apply("subtract", b.apply("remainder", at, 251), 125), DType.F32)
        for i, number in enumerate(_LARGE):
            numbers = b.apply("select", b.compare(b.apply("and", at, 7), "EQ", i), number, numbers)
        return b.convert(b.reshape(numbers, shape.dims), dtype)

    def _site(self, text: str, origin: int | None = None) -> int:
        self.checks.sites.append(Site(self._call, self._kernel, self.line, text, origin))
        return len(self.checks.sites) - 1

    def fault(self, b: Region, is_wrong: Node, text: str, value: Number = 0) -> None:
        """The first fault is kept."""
        if not self.checks.are_on:
            return
        is_first = b.op("and", is_wrong, b.compare(b.get(self._fault[0]), "EQ", _NONE))
        facts = (_NONE, 0) if self.step is None else (value, self.step)
        for variable, x in zip(self._fault, (self._site(text), *facts), strict=True):
            b.set(variable, b.op("select", is_first, b.number(x), b.get(variable)))

    def require_within(self, b: Region, x: Node, high: Number, text: str) -> None:
        """`x` must lie between 0 and `high`."""
        if self.checks.are_on and (b.bounds(x)[0] < 0 or b.bounds(x)[1] > b.bounds(high)[0]):
            is_outside = b.op("or", b.compare(x, "LT", 0), b.compare(x, "GT", b.number(high)))
            self.fault(b, is_outside, text, x)

    def suspect(self, b: Region, is_read: Node, origin: int, text: str) -> None:
        """Record a possible read of undefined memory. Each origin keeps its first in the text."""
        first = self._reads.setdefault(origin, _unset())
        site = b.op("select", is_read, b.number(self._site(text, origin)), b.number(_NONE))
        b.set(first, b.op("minimum", b.get(first), site))

    def reported(self, b: Region, grid: Sequence[Number], outputs: list[Node]) -> list[Node]:
        """The outputs, which now wait for the call that hands the findings out."""
        if not self.checks.are_on:
            return outputs
        numbers: list[Number] = [*map(b.get, self._fault), len(grid), *grid]
        numbers += map(b.get, self._reads.values())
        report = b.op(
            "concatenate", *(b.reshape(b.number(x), [1]) for x in numbers), dimensions=[0]
        )
        call = b.op(
            "custom-call",
            report,
            shape=Shape(DType.S32, report.shape.dims),
            custom_call_target=quote(REPORT),
            custom_call_has_side_effect=True,
        )
        return b.leaves(b.op("opt-barrier", b.tuple([*outputs, call])))[:-1]
