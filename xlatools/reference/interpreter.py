"""The reference: evaluates a module with NumPy, sharing no code with XLA."""

from collections.abc import Callable, Sequence
from functools import cached_property
from time import monotonic
from typing import NamedTuple, Protocol

from xlatools.diagnostics import EngineError
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, Op, make_op
from xlatools.ops.conversions import reinterpret
from xlatools.ops.distributed.collectives import Alone, Peers
from xlatools.ops.distributed.grid import grid_of
from xlatools.ops.ownership import Handed
from xlatools.reference.schedule import Scheduler
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import cast, fits, flatten, numpy_type, overlap, shape_of, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.shards import Tiling

Observer = Callable[[Computation, Instruction, Sequence[Value], Value], None]
"""Sees each instruction's operands and result. Combiners and comparators are not shown."""


class Diverged(Exception):
    """An evaluation passed its limit on steps, as when other rounding keeps a loop from ending."""


class Device(Peers, Protocol):
    follows: bool
    """True if the device leaves all outside manual regions to the first, and so has no outputs."""
    tilings: dict[int, list[Tiling]]
    """For each edge of a manual region that has been reached, by the `id` of its instruction."""

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        """Called in place of the interpreter's own `step`, which it may call."""


class _Step(NamedTuple):
    op: Op
    name: str
    operands: Sequence[str]
    last_uses: list[str]
    may_consume: bool


class _Plan(NamedTuple):
    parameters: dict[str, int]
    steps: list[_Step]
    """The steps that the root needs."""


class Interpreter(Context):
    """Evaluates one valid module, whole arrays at a time.

    Subclasses may override `step` and `store` to change what an instruction gives. One that
    overrides `step` gets no updates in place, unless its `hands_over` allows them.
    """

    def __init__(
        self, module: Module, *, timeout: float | None = None, observer: Observer | None = None
    ) -> None:
        super().__init__(module.computations, optimised=module.is_optimised)
        self.module, self.timeout, self.observer = module, timeout, observer
        self.device: Device | None = None
        """Set this to run the interpreter as one device of several."""
        self.received: dict[int, Sequence[Array]] = {}
        """What each device in the group brought to the latest collective."""
        self.mapping = False
        """True while a computation of scalars is being applied to whole arrays."""
        self.steps, self.most_steps = 0, float("inf")
        """The instructions run so far, outside combiners and comparators; and their limit."""
        self._in_combiner = False
        self._deadline = float("inf")
        self._plans: dict[str, _Plan] = {}
        self._scheduler = Scheduler(module)
        self._mappable: dict[str, bool] = {}
        self._dynamic = not module.opcodes.isdisjoint(
            ("set-dimension-size", "dynamic-reshape")
        ) or not all(parameter.is_static for parameter in module.signature.parameters)

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        """The arrays in the result, given the arrays in the parameters."""
        signature = self.module.signature
        self._deadline = monotonic() + (self.timeout or float("inf"))
        values = unflatten(Shape.tuple_of(signature.parameters), map(np.asarray, arguments))
        try:
            with np.errstate(all="ignore"):
                results = flatten(self.call(self.module.entry, values))
                if self.device and self.device.follows:
                    return []
                outputs = [
                    self.finished(result, shape.dtype)
                    for result, shape in zip(results, signature.result.arrays(), strict=True)
                ]
        except MemoryError as error:
            raise EngineError(
                "engine.memory", f"the reference ran out of memory: {error}"
            ) from None
        for output, shape in zip(outputs, signature.result.arrays(), strict=True):
            if not fits(output, shape):
                message = (
                    f"a result is declared {shape}, but its dynamic size is {shape_of(output)}"
                )
                raise EngineError("reference.unsupported", message, "mark the dimension with <=")
        return outputs

    def finished(self, result: Array, dtype: DType) -> Array:
        """An array of the entry's result, as an output."""
        return np.require(cast(result, dtype), requirements=["C", "W"])

    def peers(self) -> Peers | None:
        return self.device or self._alone

    @cached_property
    def _alone(self) -> Peers | None:
        return Alone() if grid_of(self.module).devices == 1 else None

    def call(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        parameters, steps = self._plans.get(computation.name) or self._plan(computation)
        values = {name: arguments[number] for name, number in parameters.items()}
        if isinstance(arguments, Handed):
            arguments.clear()
        if not self._in_combiner:
            self.steps += len(steps)
            if self.steps > self.most_steps:
                raise Diverged
        step = self.device.step if self.device else self.step
        observer, value_of = None if self.mapping else self.observer, values.__getitem__
        for op, name, names, last_uses, may_consume in steps:
            if monotonic() > self._deadline:
                message = f"the reference timed out after {self.timeout:g} s, at {name}"
                span = op.instruction.span()
                raise EngineError("engine.timeout", message, "raise --timeout", span)
            # No local may keep a value past its last use: that would keep it from being reused.
            operands = (Handed if may_consume and not observer else list)(map(value_of, names))
            for used in last_uses:
                del values[used]
            if name in parameters:
                values[name] = self.store(values[name], op.shape)
            else:
                values[name] = step(op, operands)
            if observer:
                observer(computation, op.instruction, operands, values[name])
        return values[computation.root.name]

    def hands_over(self, op: Op) -> bool:
        """True if `step` is done with the op's operands once it has passed them to this class's.

        It is asked for ops that can consume them, and so reuse their memory.
        """
        return type(self).step is Interpreter.step

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        """The value of one instruction."""
        if self.mapping and op.rearranges and not op.elementwise:
            return self.store(_reshaped_scalars(op, operands[0]), op.shape)
        if self._dynamic and not self.mapping:
            operands = _with_dynamic_sizes(op, operands)
        value = op.consume(operands) if isinstance(operands, Handed) else op.evaluate(*operands)
        return self.store(value, op.shape)

    def store(self, value: Value, shape: Shape) -> Value:
        """A result in its declared type, rounded or wrapped."""
        if shape.is_array:
            is_stored = type(value) is np.ndarray and value.dtype is numpy_type(shape.dtype)
            return value if is_stored else cast(value, shape.dtype)
        return tuple(map(self.store, value, shape.children)) if shape.is_tuple else None

    def zeros(self, shape: Shape) -> Array:
        return np.asarray(self.store(np.zeros(shape.dims, numpy_type(shape.dtype)), shape))

    def map(self, computation: Computation, arrays: Sequence[Array]) -> list[Array]:
        shapes = {array.shape for array in arrays}
        dims = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        before = self.observer, self.mapping, self._in_combiner
        self.observer, self.mapping, self._in_combiner = None, self._is_mappable(computation), True
        try:
            if self.mapping:
                each = flatten(self.call(computation, arrays))
                return [x if x.shape == dims else np.broadcast_to(x, dims) for x in each]
            results = [self.zeros(s.with_dims(dims)) for s in computation.root.shape.arrays()]
            arrays = np.broadcast_arrays(*arrays)
            for at in np.ndindex(dims):
                scalars = flatten(self.call(computation, [array[(*at, ...)] for array in arrays]))
                for result, scalar in zip(results, scalars, strict=True):
                    result[at] = scalar
            return results
        finally:
            self.observer, self.mapping, self._in_combiner = before

    def _is_mappable(self, computation: Computation) -> bool:
        """True if the computation does the same to arrays as to each of their elements."""
        if computation.name not in self._mappable:
            self._mappable[computation.name] = all(
                (op.elementwise or (op.rearranges and _keeps_width(op)))
                and all(leaf.is_scalar for leaf in op.shape.leaves())
                and all(self._is_mappable(self.computations[c]) for c in op.instruction.callees)
                for op, *_ in self._plan(computation).steps
            )
        return self._mappable[computation.name]

    def _plan(self, computation: Computation) -> _Plan:
        if computation.name not in self._plans:
            needed = computation.feeding([computation.root.name])
            if not self.observer:  # which sees them as they are written
                needed = self._scheduler.order(computation, needed)
            steps, seen = [], {computation.root.name}
            for x in reversed(needed):
                op = make_op(x, self)
                op.operand_shapes = computation.operand_shapes(x)
                op.require_known_meaning()
                may_consume = op.consumes and self.hands_over(op)
                steps.append(_Step(op, x.name, x.operands, [*set(x.operands) - seen], may_consume))
                seen.update(x.operands)
            parameters = {x.name: int(x.literal or 0) for x in needed if x.opcode == "parameter"}
            self._plans[computation.name] = _Plan(parameters, steps[::-1])
        return self._plans[computation.name]


def _keeps_width(op: Op) -> bool:
    return op.operand_shapes[0].dtype.bits == op.shape.dtype.bits


def _reshaped_scalars(op: Op, x: Array) -> Array:
    """A change of shape does nothing to a scalar, but a bitcast may give it another type."""
    retyped = op.opcode == "bitcast" and op.operand_shapes[0].dtype is not op.shape.dtype
    return reinterpret(x, op.shape.dtype).reshape(x.shape) if retyped else x


def _with_dynamic_sizes(op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    """Refuse trimmed operands unless the op can take them, and trim static partners to match."""
    pairs = list(zip(operands, op.operand_shapes, strict=True))
    if all(x.shape == shape.dims for x, shape in pairs if shape.is_array):
        return operands
    if not op.takes_dynamic:
        raise op.unsupported(f"the reference cannot evaluate {op.opcode} on a dynamic size")
    if op.takes_tuples or not op.elementwise:
        return operands
    shared = overlap(*(x.shape for x in operands if x.ndim))
    return [x[shared] if x.ndim else x for x in operands]
