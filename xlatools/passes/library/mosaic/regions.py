"""Building HLO from imperative code, with variables, loops and branches.

A nested region may use any node of the regions around it, and assign any variable. Its parameter
and its result then grow to pass them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from operator import add, mul, sub

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Computation, Instruction
from xlatools.shapes import DType, Shape

Number = Node | int

_MONOTONE: dict[str, Callable[[int, int], int]] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "minimum": min,
    "maximum": max,
}
"""Ops whose extremes lie where both operands are at an extreme."""

_MOST_COPIED = 2**18
"""The elements of a variable that a `conditional` may assign. XLA may copy all of them each time,
which it does not do in a loop."""

_UNPLACED = ("constant", "get-tuple-element", "parameter", "tuple")


@dataclass(eq=False)
class Variable:
    initial: Callable[[Region], Node] | None = None
    """Builds the variable's value before the first assignment."""


@dataclass
class Known:
    """What the regions of one kernel share. Nodes are given by name."""

    metadata: str | None = None
    """For the instructions that are built now."""
    splats: dict[str, complex] = field(default_factory=dict)
    """The number that a constant holds throughout."""
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest value of a scalar integer."""


class Region(Builder):
    def __init__(
        self,
        name: str,
        scope: Scope,
        outer: Region | None = None,
        inputs: dict[Variable | str, Node] | None = None,
    ) -> None:
        """`inputs` are the outer nodes that its parameter holds, by variable or by their name."""
        super().__init__(name, scope)
        self.known: Known = outer.known if outer else Known()
        self._outer, self._inputs = outer, {} if inputs is None else inputs
        self._parameter = scope.fresh("state", numbered=True) if outer else ""
        self._values: dict[Variable | str, Node] = {}
        self._assigned: dict[Variable, bool] = {}
        """For each variable that the region assigns, whether that outlives the region."""

    # Nodes

    def add(self, instruction: Instruction) -> Node:
        if self.known.metadata and instruction.opcode not in _UNPLACED:
            instruction = instruction.adding(metadata=self.known.metadata)
        return super().add(instruction)

    def op(
        self, opcode: str, *operands: Node, shape: Shape | None = None, **attributes: object
    ) -> Node:
        """A scalar index or predicate is computed once, since every step of a grid pays for it."""
        operands = tuple(map(self.local, operands))
        parts = (*operands, *attributes.values())
        key = f"{opcode} {shape} {[getattr(x, 'name', x) for x in parts]}"
        if operands and key in self._values:
            return self._values[key]
        x = super().op(opcode, *operands, shape=shape, **attributes)
        if x.shape.is_scalar and not x.shape.dtype.is_float:
            self._values[key] = x
        return x

    def convert(self, x: Node, dtype: DType) -> Node:
        value = self.splat(x)
        if (
            isinstance(value, int)
            and dtype.is_integer
            and dtype.bounds[0] <= value <= dtype.bounds[1]
        ):
            return self.full(x.shape.with_dtype(dtype), int(value))
        return super().convert(x, dtype)

    def scalar(self, value: complex, dtype: DType) -> Node:
        if (key := f"{dtype} {value!r}") not in self._values:
            x = self._values[key] = super().scalar(value, dtype)
            self.known.splats[x.name] = value
        return self._values[key]

    def broadcast(self, x: Node, dims: Iterable[int], axes: Sequence[int] = ()) -> Node:
        if (value := self.splat(x)) is None:
            return super().broadcast(x, dims, axes)
        result = super().broadcast(self.scalar(value, x.shape.dtype), dims)
        self.known.splats[result.name] = value
        return result

    def reshape(self, x: Node, dims: Iterable[int]) -> Node:
        return super().reshape(x, dims) if self.splat(x) is None else self.broadcast(x, dims)

    def splat(self, x: Node) -> complex | None:
        return self.known.splats.get(x.name)

    def local(self, x: Node) -> Node:
        """The node itself, or what stands for it here if it is of an outer region."""
        if x.name in self.instructions:
            return x
        if self.splat(x) is not None:
            return self.broadcast(x, x.shape.dims)
        if x.name not in self._values:
            assert self._outer
            self._values[x.name] = self._input(x.name, self._outer.local(x))
            if x.name in self.known.bounds:
                self.within(self._values[x.name], *self.known.bounds[x.name])
        return self._values[x.name]

    def _input(self, key: Variable | str, outer: Node) -> Node:
        self._inputs.setdefault(key, outer)
        name, index = self.scope.fresh("input", numbered=True), list(self._inputs).index(key)
        picking = "get-tuple-element", (self._parameter,), {"index": str(index)}
        return self.add(Instruction(name, outer.shape, *picking))

    # Scalar integers, whose bounds show which indices need no check

    def number(self, x: Number) -> Node:
        return self.scalar(x, DType.S32) if isinstance(x, int) else self.convert(x, DType.S32)

    def bounds(self, x: Number) -> tuple[int, int]:
        if isinstance(x, int):
            return x, x
        if (value := self.splat(x)) is not None:
            return int(value.real), int(value.real)
        return self.known.bounds.get(x.name) or x.shape.dtype.bounds

    def within(self, x: Node, low: int, high: int) -> Node:
        """The node, which is known to lie between these two."""
        least, most = x.shape.dtype.bounds
        if least <= low <= high <= most:
            if low == high:
                return self.scalar(low, x.shape.dtype)
            self.known.bounds[x.name] = low, high
        return x

    def arithmetic(self, opcode: str, x: Number, y: Number) -> Node:
        """A binary op of any two nodes, which keeps the bounds of scalar integers."""
        x, y = (self.number(z) if isinstance(z, int) else z for z in (x, y))
        if x.shape.rank or not x.shape.dtype.is_integer:
            return self.op(opcode, x, y)
        (low, high), (least, most) = ours, theirs = self.bounds(x), self.bounds(y)
        unit = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(opcode)
        if least == most == unit or (low == high == unit and opcode in ("add", "multiply")):
            return x if least == most == unit else y
        if opcode in _MONOTONE:
            ends = [_MONOTONE[opcode](*pair) for pair in product(ours, theirs)]
        elif opcode in ("divide", "remainder") and low >= 0 and least > 0:
            ends = [low // most, high // least] if opcode == "divide" else [0, min(high, most - 1)]
        else:
            return self.op(opcode, x, y)
        return self.within(self.op(opcode, x, y), min(ends), max(ends))

    # Variables

    def get(self, variable: Variable) -> Node:
        if variable not in self._values:
            if self._outer:
                self._values[variable] = self._input(variable, self._outer.get(variable))
            else:
                assert variable.initial
                self._values[variable] = variable.initial(self)
        return self._values[variable]

    def set(self, variable: Variable, x: Node) -> None:
        self._values[variable] = self.local(x)
        self._assigned.setdefault(variable, True)

    def define(self, variable: Variable, x: Node) -> Variable:
        """Give a variable its first value. It ends with this region."""
        self._values[variable], self._assigned[variable] = self.local(x), False
        return variable

    # Control flow

    def loop(self, test: Callable[[Region], Node], step: Callable[[Region], None]) -> None:
        step(body := Region("body", self.scope, self))
        self._repeat(test, body)

    def _repeat(self, test: Callable[[Region], Node], body: Region) -> None:
        inputs, changed = body._inputs, body._changed()
        condition = Region("condition", self.scope, self, inputs)
        goes_on = condition.local(test(condition))
        inputs |= {x: self.get(x) for x in (*inputs, *changed) if isinstance(x, Variable)}
        passed = [
            body.get(k) if isinstance(k, Variable) else body._input(k, x) for k, x in inputs.items()
        ]
        root = body.tuple(passed)
        computations = {"condition": condition._closed(goes_on), "body": body._closed(root)}
        result = self.op("while", self.tuple(inputs.values()), shape=None, **computations)
        for index, key in enumerate(inputs):
            if isinstance(key, Variable) and key in changed:
                self.set(key, self.element(result, index))

    def _once_if(self, test: Node, body: Region) -> None:
        """A branch as a loop of at most one trip."""
        if body._changed():
            is_due = self.define(Variable(), test)
            body.set(is_due, body.scalar(False, DType.PRED))
            self._repeat(lambda b: b.get(is_due), body)

    def branch(self, test: Node, *sides: Callable[[Region], None]) -> None:
        """The first side if the test holds, and the second if not."""
        regions = [Region(name, self.scope, self) for name in ("then", "else")]
        for region, side in zip(regions, sides, strict=True):
            side(region)
        changed = list(dict.fromkeys(x for region in regions for x in region._changed()))
        if not changed or any(self.get(x).shape.size > _MOST_COPIED for x in changed):
            self._once_if(test, regions[0])
            self._once_if(self.op("not", test), regions[1])
            return
        then, otherwise = (x._closed(x.tuple([x.get(key) for key in changed])) for x in regions)
        operands = [self.tuple(region._inputs.values()) for region in regions]
        result = self.op(
            "conditional", test, *operands, true_computation=then, false_computation=otherwise
        )
        for index, variable in enumerate(changed):
            self.set(variable, self.element(result, index))

    def _changed(self) -> list[Variable]:
        return [variable for variable, outlives in self._assigned.items() if outlives]

    def _closed(self, root: Node) -> Computation:
        shape = Shape.tuple_of(x.shape for x in self._inputs.values())
        parameter = Instruction(self._parameter, shape, "parameter", literal="0")
        self.instructions = {parameter.name: parameter, **self.instructions}
        return self.finished(root)

    def finished(self, root: Node) -> Computation:
        """The computation, without what the root does not need."""
        whole = Computation(self.name, self.instructions, root)
        needed = whole.feeding([root.name, *(x.name for x in whole.parameters)])
        self.instructions = {x.name: x for x in needed}
        return self.finish(root)
