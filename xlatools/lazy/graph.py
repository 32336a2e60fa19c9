"""The recorded graph, and the module that computes a part of it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from xlatools import limits
from xlatools.builder import Builder
from xlatools.diagnostics import InputError
from xlatools.engines.buffers import Buffer
from xlatools.ir import Instruction, Module
from xlatools.programs.numeric import all_reduce
from xlatools.shapes import DType, Shape
from xlatools.text import listed
from xlatools.values.deferred import Array
from xlatools.values.promotion import Bounds

UNNAMED = "unnamed"


class Recipe(NamedTuple):
    """`build(builder, *operands, **settings)` adds the instructions for one operation."""

    build: Callable[..., Instruction]
    settings: tuple[tuple[str, Any], ...] = ()

    def add(self, b: Builder, operands: Iterable[Instruction]) -> Instruction:
        return self.build(b, *operands, **dict(self.settings))


class Plain(NamedTuple):
    """What is known of an array that derives from plain numbers, so that nobody named its type."""

    bounds: Bounds
    make: Callable[[DType], Array] | None = None
    """For the numbers themselves: makes them in another type."""
    known: Array | None = None
    """The node's values, once they have been worked out on the host. Floats are in double precision."""


@dataclass(slots=True, eq=False, repr=False, weakref_slot=True)
class Node:
    """An array on a device: either its data, or how to compute it."""

    shape: Shape
    device: str
    content: Buffer | Recipe
    inputs: tuple[Node, ...] = ()
    part: tuple[Round, int] | None = None
    """For a pending cross-replica sum: which sum, and which of its arrays."""
    name: str = UNNAMED
    is_given: bool = False
    """True if the node's data came from the caller, and not from a computation."""
    plain: Plain | None = None
    bounds: Callable[[], Bounds] | None = None
    """For given integers of a named type: finds limits on them."""

    @property
    def is_pending(self) -> bool:
        return isinstance(self.content, Recipe)

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.content, Buffer)
        return self.content

    def fill(self, buffer: Buffer) -> None:
        """Keep the result, and let go of what led to it."""
        self.content, self.inputs, self.part = buffer, (), None


def record(build: Callable[..., Instruction], *inputs: Node, **settings: Any) -> Node:
    """A pending node. Raises InputError now if the operation does not suit its inputs."""
    recipe = Recipe(build, tuple(settings.items()))
    shape = _result_shape(recipe, tuple([x.shape for x in inputs]))
    return Node(shape, inputs[0].device, recipe, inputs)


_serials = count()


class Round:
    """One sum: what each device put in, and the nodes that wait for the result."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.serial = next(_serials)
        self.devices = devices
        """In replica order. Empty until it is computed, if no replication devices were set."""
        self.inputs: dict[str, Sequence[Node]] = {}
        self.results: dict[str, list[weakref.ref[Node]]] = {}

    def join(self, inputs: Sequence[Node]) -> list[Node]:
        device, shapes = inputs[0].device, [x.shape for x in inputs]
        other, theirs = next(iter(self.inputs.items()), (device, inputs))
        if shapes != [x.shape for x in theirs]:
            message = (
                f"{device} gives {listed(shapes)} to a sum "
                f"to which {other} gave {listed(x.shape for x in theirs)}"
            )
            raise InputError("replica.shapes", message, "make the same calls on every device")
        for parts in zip(inputs, *self.inputs.values(), strict=True):
            _require_room(parts)
        results = [record(all_reduce, x) for x in inputs]
        for i, result in enumerate(results):
            result.part = self, i
        self.inputs[device], self.results[device] = inputs, list(map(weakref.ref, results))
        return results


def _require_room(parts: Sequence[Node]) -> None:
    """Refuse a sum of plain integers that may wrap: earlier devices have settled its type."""
    dtype, known = parts[0].shape.dtype, [x.plain.bounds for x in parts if x.plain]
    if dtype.is_integer and len(known) == len(parts):
        least, most = map(sum, zip(*known, strict=True))
        if least < dtype.bounds[0] or most > dtype.bounds[1]:
            message = f"the sum over the devices may not fit in {dtype}"
            raise InputError("value.range", message, "name a type for the tensors, such as s64")


@lru_cache(maxsize=4096)
def _result_shape(recipe: Recipe, operands: tuple[Shape, ...]) -> Shape:
    b = Builder("trial")
    shape = recipe.add(b, [b.parameter(operand) for operand in operands]).shape
    if shape.rank > limits.RANK:
        message = f"the result has {shape.rank} dimensions, and the limit is {limits.RANK}"
        raise InputError("limit.rank", message, "merge or drop some dimensions")
    return shape


class Trace:
    """What some nodes depend on. Two traces that have equal keys have the same module."""

    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = outputs
        places: dict[Node, int] = {}
        steps: list[Shape | tuple[Recipe, tuple[int, ...]]] = []
        stack = [(node, False) for node in reversed(outputs)]
        while stack:
            node, expanded = stack.pop()
            if node in places:
                continue
            if isinstance(node.content, Buffer):
                steps.append(node.shape)
            elif expanded:
                steps.append((node.content, tuple([places[x] for x in node.inputs])))
            else:
                stack += [(node, True), *((x, False) for x in reversed(node.inputs))]
                continue
            places[node] = len(places)
        self.key = tuple(steps), tuple([places[node] for node in outputs])
        self.nodes = list(places)
        self.arguments = [node for node in places if not node.is_pending]
        self.sums = [node.part for node in places if node.part]

    def module(self, replicas: int = 1, constants: Container[Node] = ()) -> Module:
        """The arguments are its parameters, except those among the `constants`."""
        b, (steps, places) = Builder("lazy"), self.key
        arguments = iter(self.arguments)
        made: list[Instruction] = []
        for step in steps:
            if not isinstance(step, Shape):
                made.append(step[0].add(b, [made[i] for i in step[1]]))
            elif (node := next(arguments)) in constants:
                made.append(b.constant(node.buffer.array()))
            else:
                made.append(b.parameter(step, node.name))
        root = made[places[0]] if len(places) == 1 else b.tuple(made[i] for i in places)
        return b.module(root, {"replica_count": str(replicas)} if replicas > 1 else None)
