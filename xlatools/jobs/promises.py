"""Finding a false `indices_are_sorted` or `unique_indices`, after which XLA may give any result.

A run of the reference checks all indices. Without one, the check covers only a loop's first trip, and
indices that come from integer arguments and constants with no reduction, product or float on the way.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from xlatools.analysis.domains import trusted
from xlatools.diagnostics import Diagnostic, EngineError
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.harness.result import Result
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, Op, Role, op_in
from xlatools.ops.control import Call, Conditional, Fusion, While
from xlatools.ops.indexing import PROMISES, Gather, Scatter
from xlatools.ops.leaves import Identity
from xlatools.reference.interpreter import Interpreter
from xlatools.shapes import Shape
from xlatools.values.arrays import unflatten
from xlatools.values.deferred import Value, np

_INDEXING = ("gather", "scatter")


def _promises(instruction: Instruction) -> bool:
    return instruction.opcode in _INDEXING and any(
        instruction.attributes.get(key) == "true" for key in PROMISES
    )


class Promises:
    """Watches the runs of one case."""

    def __init__(self, case: Case) -> None:
        module = case.module
        self._case, self._context, self._was_watched = case, Context.of(module), False
        self._found: dict[tuple[str, str], Diagnostic] = {}
        indexes = not module.opcodes.isdisjoint(_INDEXING)
        self._are_made = indexes and any(map(_promises, module.instructions()))

    def result_of(self, engine: Engine, timeout: float | None) -> Result:
        watched = engine.watched(self._observe) if self._are_made else None
        self._was_watched |= watched is not None
        return replace(Result.of(watched or engine, self._case, timeout), engine=engine)

    def broken(self) -> tuple[Diagnostic, ...]:
        """A warning for each promise that is known to be false."""
        if self._are_made and not self._was_watched:
            self._check_arguments()
        return tuple(self._found.values())

    def _observe(
        self, home: Computation, x: Instruction, operands: Sequence[Value], _: Value
    ) -> None:
        if not _promises(x) or (indices := operands[len(operands) // 2]) is None:
            return
        op = op_in(home, x, self._context)
        assert isinstance(op, Gather | Scatter)
        for key in op.broken_promises(indices):
            message = f"{key} is untrue in {x.name}, so XLA may give any result"
            hint = "drop the promise, or give indices that keep it"
            warning = Diagnostic(f"{x.opcode}.promise", message, hint, x.span(key), "warning")
            self._found.setdefault((x.name, key), warning)

    def _check_arguments(self) -> None:
        """Without running the module: the indices that are cheaply made of its integer arguments."""
        module = self._case.module
        parameters, interpreter = Shape.tuple_of(module.signature.parameters), _Indices(module)
        interpreter.observer = self._observe
        for arrays in self._case.arguments:
            with suppress(EngineError), np.errstate(all="ignore"):
                interpreter.call(module.entry, unflatten(parameters, arrays))


class _Indices(Interpreter):
    """Evaluates only the integers that lead to promised indices. Any other array is None."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._needed = {name for (_, name), marks in trusted(module).marks.items() if any(marks)}

    def store(self, value: Value, shape: Shape) -> Value:
        return None if value is None else super().store(value, shape)

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        with suppress(EngineError):
            if isinstance(op, While):  # its first trip stands for all
                if self.call(op.condition, operands):
                    self.call(op.body, operands)
            elif _only_passes_on(op, operands):
                return op.evaluate(*operands)
            elif self.mapping or self._is_worthwhile(op, operands):
                return super().step(op, operands)
        return _unknown(op.shape)

    def _is_worthwhile(self, op: Op, operands: Sequence[Value]) -> bool:
        return (
            op.instruction.name in self._needed
            and op.role not in (Role.ACCUMULATION, Role.COLLECTIVE, Role.OPAQUE)
            and all(isinstance(x, np.ndarray) for x in operands)
            and not any(x.dtype.is_inexact for x in op.shape.arrays())
        )


def _only_passes_on(op: Op, operands: Sequence[Value]) -> bool:
    """True if the op passes its operands on unread, so that they need not be known."""
    if isinstance(op, Conditional):
        return operands[0] is not None
    if isinstance(op, Fusion):
        return not op.reversed_axes
    return isinstance(op, Call | Identity) or (op.is_plumbing and not op.is_given)


def _unknown(shape: Shape) -> Value:
    return tuple(map(_unknown, shape.children)) if shape.is_tuple else None
