"""A module that also gives the values of chosen instructions, inside its calls, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import op_in
from xlatools.passes.edit.regions import in_regions
from xlatools.passes.loops import with_row_at
from xlatools.passes.rewrite import with_entry, without_control
from xlatools.shapes import DType, Shape

Key = tuple[str, str]
"""The names of a computation and of an instruction in it."""


class Entry(NamedTuple):
    """Where a computation's record holds what is known of one instruction."""

    inside: int | None
    """A call's record; a conditional's selector and each branch's record; or a loop's number of
    trips and, with a first dimension for the recorded ones, its changing state and its body's
    record."""
    value: int | None


def is_traceable(shape: Shape) -> bool:
    return all(leaf.is_array and leaf.is_static for leaf in shape.leaves())


def changing_state(body: Computation) -> list[int]:
    """The positions, among the leaves of a loop's state, of the arrays that a trip may change."""
    (state,) = body.parameters
    kept = set[int]()
    if body.root.opcode == "tuple":
        position = 0
        for i, x in enumerate(body.operands(body.root)):
            count = len(list(x.shape.leaves()))
            if x.operands == (state.name,) and x.attributes.get("index") == str(i):
                kept.update(range(position, position + count))
            position += count
    return [i for i, leaf in enumerate(state.shape.leaves()) if leaf.is_array and i not in kept]


class Trace:
    """`module` gives a pair: the original result, and the entry's record, which is a tuple.

    The original must be free of fusions, scans and asynchronous pairs. Every loop's state and result
    are recorded, whatever `cuts` holds. Nothing in a manual region is.
    """

    def __init__(
        self, module: Module, cuts: Collection[Key], trips: Callable[[Key], range]
    ) -> None:
        """`trips` gives the trips of a loop that are recorded."""
        self._scope, self._cuts, self.trips = Scope(module), cuts, trips
        self._traced: dict[str, Computation] = {}
        self.entries: dict[Key, Entry] = {}
        b, root = self._copied(module.entry)
        entry = Computation(module.entry_name, b.instructions, root)
        self.module = with_entry(replace(module, computations=self._scope.computations), entry)

    def _of(self, computation: Computation) -> Computation:
        if computation.name not in self._traced:
            b, root = self._copied(computation)
            self._traced[computation.name] = b.finish(root)
        return self._traced[computation.name]

    def _copied(self, computation: Computation) -> tuple[Builder, Node]:
        b = Builder(computation.name, self._scope)
        record: list[Node] = []

        def recorded(node: Node) -> int:
            record.append(node)
            return len(record) - 1

        live = computation.feeding([computation.root.name, *computation.signature.names])
        closed = in_regions(computation)
        for x in live:
            key, inside, value = (computation.name, x.name), None, None
            if x.name in closed:
                b.add(without_control(x))
                self.entries[key] = Entry(None, None)
                continue
            if pair := self._entered(b, computation, x):
                index = {"index": "0"}
                b.add(Instruction(x.name, x.shape, "get-tuple-element", (pair.name,), index))
                inside = recorded(b.element(pair, 1))
            else:
                b.add(without_control(x))
            if (key in self._cuts or x.opcode == "while") and is_traceable(x.shape):
                value = recorded(b.instructions[x.name])
            self.entries[key] = Entry(inside, value)
        return b, b.tuple([b.instructions[computation.root.name], b.tuple(record)])

    def _entered(self, b: Builder, home: Computation, x: Instruction) -> Node | None:
        """A pair of the instruction's result and its record, if it runs other instructions."""
        if x.opcode not in ("call", "conditional", "while"):
            return None
        callees = [call.computation for call in op_in(home, x, self._scope).invocations()]
        operands = [b.instructions[name] for name in x.operands]
        if x.opcode == "call":
            return b.op("call", *operands, to_apply=self._of(callees[0]))
        if x.opcode == "conditional":
            return self._branches(b, callees, operands)
        if not x.shape.is_static:
            return None
        condition, body = (self._scope.computations[x.attributes[k]] for k in ("condition", "body"))
        return self._loop(b, condition, body, operands[0], self.trips((home.name, x.name)))

    def _branches(self, b: Builder, branches: list[Computation], operands: list[Node]) -> Node:
        traced = list(map(self._of, branches))
        wrapped = []
        for taken in range(len(traced)):
            inner = b.nested("traced_branch")
            argument = inner.parameter(operands[taken + 1].shape)
            pair = inner.op("call", argument, to_apply=traced[taken])
            records = [
                inner.element(pair, 1) if i == taken else inner.full(other.root.shape.children[1])
                for i, other in enumerate(traced)
            ]
            wrapped.append(
                inner.finish(inner.tuple([inner.element(pair, 0), inner.tuple(records)]))
            )
        if operands[0].shape.dtype is DType.PRED:
            pair = b.op(
                "conditional", *operands, true_computation=wrapped[0], false_computation=wrapped[1]
            )
        else:
            pair = b.op("conditional", *operands, branch_computations=wrapped)
        return b.tuple([b.element(pair, 0), b.tuple([operands[0], b.element(pair, 1)])])

    def _loop(
        self, b: Builder, condition: Computation, body: Computation, start: Node, trips: range
    ) -> Node:
        traced, changing = self._of(body), changing_state(body)
        leaves = list(start.shape.leaves())
        row = Shape.tuple_of(
            [Shape.tuple_of(leaves[i] for i in changing), traced.root.shape.children[1]]
        )
        slots = len(trips) + 1  # earlier trips go to the first, and later ones to a spare
        history = b.full(row.map_leaves(lambda leaf: Shape(leaf.dtype, (slots, *leaf.dims))))
        first = b.tuple([start, b.tuple([b.scalar(0, DType.S32), history])])

        test = b.nested("traced_condition")
        more = test.op("call", test.element(test.parameter(first.shape), 0), to_apply=condition)

        step = b.nested("traced_body")
        carried = step.parameter(first.shape)
        state, (trip, *rows) = step.element(carried, 0), step.leaves(step.element(carried, 1))
        pair = step.op("call", state, to_apply=traced)
        slot = step.apply("subtract", trip, trips.start)  # an update clamps its index
        before = step.leaves(state)
        values = [*(before[i] for i in changing), *step.leaves(step.element(pair, 1))]
        rows = [with_row_at(step, x, 0, slot, y) for x, y in zip(rows, values, strict=True)]
        record = step.tuple([step.apply("add", trip, 1), step.assemble(history.shape, rows)])
        after = step.tuple([step.element(pair, 0), record])
        return b.op("while", first, condition=test.finish(more), body=step.finish(after))
