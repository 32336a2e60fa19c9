"""What an engine runs: a module, and each device's arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from xlatools.diagnostics import EngineError, Note
from xlatools.ir import Module
from xlatools.ops.platforms import Platform
from xlatools.passes.edit.excerpt import excerpt
from xlatools.passes.edit.shardings import Shardings, spread_like, with_parameter_shardings
from xlatools.shapes import Shape
from xlatools.values.arrays import flatten, unflatten
from xlatools.values.deferred import Array, Value, np

Values = Mapping[str, Sequence[Value]]
"""By name, a value for each device that has arguments of its own, or one that all share."""


def values_by_name(names: Sequence[str], shape: Shape, each: Sequence[Sequence[Array]]) -> Values:
    """`shape` is a tuple with an element for each name, and each device has its arrays."""
    return dict(zip(names, zip(*(unflatten(shape, x) for x in each), strict=True), strict=True))


def can_be_stacked(each: Sequence[Sequence[Array]]) -> bool:
    return len({tuple(np.shape(array) for array in arrays) for arrays in each}) <= 1


def by_device(each: Sequence[Sequence[Array]]) -> Sequence[Array]:
    """Each array once, with a first dimension for the devices if there are several."""
    return each[0] if len(each) == 1 else [np.stack(x) for x in zip(*each, strict=True)]


def stacked(each: Sequence[Sequence[Array]]) -> Sequence[Array]:
    """Each array once, with a first dimension for the devices unless all have the same."""
    if not can_be_stacked(each):
        message = "the devices' values differ in their dynamic sizes, so no file can hold them"
        raise EngineError("hunt.devices", message, "cut elsewhere, or use --replicas 1")
    return [
        arrays[0] if are_same(arrays) else np.stack(arrays) for arrays in zip(*each, strict=True)
    ]


def are_same(values: Sequence[Value]) -> bool:
    """True if all the values have the same bits."""
    bits = ([array.tobytes() for array in flatten(value)] for value in values)
    return len(values) == 1 or len(set(map(tuple, bits))) == 1


class Loan(NamedTuple):
    """Custom calls that a device runs for the reference, on the reference's own operands."""

    targets: frozenset[str]
    run: Callable[[Case, float | None], list[list[Array]]]


class Kernels(NamedTuple):
    """A module that has Pallas kernels, whose runs are to check them."""

    written: Module
    made: Module
    """What the case made of it. A run of any other module, such as an edit, makes no checks."""


@dataclass(frozen=True, eq=False)
class Case:
    """`harness.case.make_case` makes one from what the user gave."""

    module: Module
    arguments: Sequence[Sequence[Array]]
    """The arrays in the parameters: a list for each device, or one list that all get.

    A sharded module that is not yet partitioned has one list of whole arrays for each replica.
    """
    recorded: Sequence[Array] | None = None
    """The result that a snapshot recorded for these very arguments."""
    notes: tuple[Note, ...] = ()
    """What was changed or made up, which the user must be told."""
    loan: Loan | None = None
    recorder: Platform | None = None
    """What recorded the result, if that is known."""
    stubbed: Collection[int] = ()
    """The outputs that depend on a stub's zeros."""
    kernels: Kernels | None = None
    reports: list[Array] | None = None
    """A run appends here what the checks in the module's kernels report."""

    @staticmethod
    def of(module: Module, arrays: Sequence[Array]) -> Case:
        """Every device gets these arrays."""
        return Case(module, [list(arrays)])

    @staticmethod
    def by_name(module: Module, values: Values) -> Case:
        """Each parameter takes the value of its name."""
        taken = [values[name] for name in module.signature.names]
        devices = range(max(map(len, taken), default=1))
        return Case(
            module, [[x for each in taken for x in flatten(each[n % len(each)])] for n in devices]
        )

    @property
    def arrays(self) -> Sequence[Array]:
        """The first device's arguments."""
        return self.arguments[0]

    @cached_property
    def values(self) -> Values:
        """The parameters' values, by name."""
        signature = self.module.signature
        return values_by_name(signature.names, Shape.tuple_of(signature.parameters), self.arguments)

    @property
    def size(self) -> int:
        """The number of instructions, in all computations."""
        return sum(map(len, self.module.computations.values()))

    def is_like(self, other: Case) -> bool:
        """True if the two cases have one module, and the same bits in their arguments."""
        pairs = zip(chain(*self.arguments), chain(*other.arguments), strict=True)
        return self.module == other.module and all(x.tobytes() == y.tobytes() for x, y in pairs)

    def with_module(self, module: Module) -> Case:
        """Another module that takes the same arrays, on the same devices."""
        return Case(spread_like(module, self.module), self.arguments, loan=self.loan)

    def edited(
        self, module: Module, more: Values | None = None, shardings: Shardings | None = None
    ) -> Case:
        """Another module on the same devices, whose parameters are among this one's or in `more`.

        Those in `more` get their `shardings`.
        """
        more = more or {}
        arguments = Case.by_name(module, {**self.values, **more}).arguments
        known = {name: texts for name, texts in (shardings or {}).items() if name in more}
        module = with_parameter_shardings(module, self.module, known)
        return Case(spread_like(module, self.module), arguments, loan=self.loan)

    def part(
        self, roots: Sequence[str], cut: Values | None = None, shardings: Shardings | None = None
    ) -> Case:
        """What feeds `roots`, with the instructions in `cut` replaced by those values."""
        return self.edited(excerpt(self.module, roots, cut or ()), cut, shardings)
