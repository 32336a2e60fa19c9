"""The reference as an engine, on one device or in lockstep on several."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from xlatools.engines.base import Description, Engine, Outputs
from xlatools.engines.case import Case
from xlatools.engines.outside import Outside
from xlatools.ir import Module
from xlatools.limits import deadline_in
from xlatools.ops.distributed.spread import for_each, spread_of
from xlatools.passes.library import expand_library_calls
from xlatools.passes.library.table import Libraries
from xlatools.passes.lower.shardy import without_named_shardings
from xlatools.reference.interpreter import Interpreter, Observer
from xlatools.runtime.devices import F64, REFERENCE

Kind = TypeVar("Kind", bound=Interpreter)


@dataclass(frozen=True)
class ReferenceEngine(Engine):
    observer: Observer | None = None

    def describe(self) -> Description:
        return Description(REFERENCE, REFERENCE)

    def run(self, case: Case, timeout: float | None = None) -> Outputs:
        return interpret(
            case, partial(Interpreter, timeout=timeout, observer=self.observer)
        ).outputs

    def watched(self, observer: Observer) -> Engine:
        return ReferenceEngine(observer)

    def observe(self, case: Case, observer: Observer, timeout: float | None = None) -> Outputs:
        """Run the case, and show the observer every instruction's operands and result."""
        return self.watched(observer).run(case, timeout)


@dataclass(frozen=True)
class DoubleEngine(Engine):
    """The reference with every float in double precision. Outputs have their declared types."""

    def describe(self) -> Description:
        return Description(F64, REFERENCE)

    def run(self, case: Case, timeout: float | None = None) -> Outputs:
        from xlatools.reference.perturbed import InDouble

        return interpret(case, InDouble, deadline_in(timeout)).outputs


def evaluated_module(case: Case) -> Module:
    """The module as the interpreter gets it."""
    module = case.module
    if spread_of(module).partitioner == "shardy":
        module = without_named_shardings(module)  # the reference reads the older form of edges
    return expand_library_calls(module, Libraries(kernels=case.loan and case.loan.targets))


class Interpreted(NamedTuple, Generic[Kind]):
    outputs: Outputs
    interpreters: list[Kind]
    """One for each device that ran. With a manual region, those are more than have outputs."""

    @property
    def holders(self) -> list[Kind]:
        """The interpreters of the devices that have outputs of their own."""
        return self.interpreters[:: len(self.interpreters) // len(self.outputs)]

    @property
    def most_steps(self) -> int:
        """The limit for other evaluations of the case, past which a loop counts as endless."""
        return 4 * max(interpreter.steps for interpreter in self.interpreters) + 1000


def interpret(
    case: Case,
    interpreter_of: Callable[[Module], Kind],
    deadline: float = inf,
    most_steps: float = inf,
) -> Interpreted[Kind]:
    """Run a case with an interpreter of any kind on each device.

    Raises EngineError past the deadline, which is a time of `monotonic`, and Diverged past the steps.
    """
    spread = spread_of(case.module)
    each = for_each(spread, case.arguments)
    module = evaluated_module(case)
    outside, made = Outside(case), []

    def make() -> Interpreter:
        made.append(interpreter := interpreter_of(module))
        interpreter.outside = partial(outside.answer, interpreter)
        interpreter.most_steps = most_steps
        if deadline < inf:
            interpreter.timeout = max(round(deadline - monotonic(), 3), 1e-9)
        return interpreter

    if spread.is_plain:
        return Interpreted([make().run(each[0])], made)
    from xlatools.passes.edit.regions import outside_regions
    from xlatools.reference.lockstep import run_in_lockstep

    return Interpreted(run_in_lockstep(make, spread, each, outside_regions), made)
