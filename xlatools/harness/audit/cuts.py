"""Where to cut a module into pieces.

A value at a cut must exist in memory, so the compiler cannot fuse across it. Dense cuts show every
instruction by itself. Sparse ones keep most fusions whole, and with them their faults.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import cached_property

from xlatools import limits
from xlatools.analysis.cost.trips import TripCounts
from xlatools.ir import Computation, Module
from xlatools.ops import Context, Op, op_in
from xlatools.ops.traits import Role
from xlatools.passes.edit.inline import stepped_through
from xlatools.passes.edit.regions import in_regions, is_exit, local_computations
from xlatools.passes.edit.trace import Key, changing_state, is_traceable
from xlatools.shapes.memory import data_bytes

Window = tuple[tuple[Key, int], ...]
"""Nested loops from the outermost in, each with the number of a stretch of its trips. Any other loop
has its first."""

SPAN = 8
"""The roundings that lie between two sparse cuts."""
_MOST_SLOTS, _MOST_STEPS, _SLOT_BYTES = 512, 40_000, 256 << 20
"""What one run records of loops: the trips of each, and the instructions and bytes of all."""


class Cuts:
    """For a module without fusions, scans or asynchronous pairs."""

    def __init__(self, module: Module, borrowed: Collection[str] = ()) -> None:
        """`borrowed` are the targets of the custom calls that the reference does not know."""
        self.module, context = module, Context.of(module)
        self.ops: dict[str, list[Op]] = {
            c.name: [op_in(c, x, context) for x in c.feeding([c.root.name])]
            for c in reversed(stepped_through(module))
        }
        """Callees first."""
        local = local_computations(module)
        self._closed = {
            (name, x)
            for name, c in module.computations.items()
            for x in (c.instructions if name in local else in_regions(c))
        }
        """What is in a manual region. Each is one piece, which ends at its exit."""
        counts = TripCounts(module)
        self._trips = {
            (name, op.instruction.name): counts.of(module.computations[name], op.instruction)
            for name, op in self._each()
            if op.repeats
        }
        self.unchecked = self._unchecked(borrowed)
        """The instructions whose values only the device can give. Every run cuts there."""
        self.computing = {
            (name, op.instruction.name)
            for name, op in self._each()
            if op.role is not Role.VIEW and not op.is_given and not op.steps_into_callees
            if op.shape.arrays() and (name, op.instruction.name) not in self._closed
        }

    def _unchecked(self, borrowed: Collection[str]) -> set[Key]:
        """One that is in a manual region hands that on to the region's exit."""
        found, hidden = set[Key](), set[Key]()
        for name, op in self._each():
            x = op.instruction
            key = name, x.name
            is_closed = key in self._closed
            inherits = (is_closed or is_exit(x)) and (
                any((name, operand) in hidden for operand in x.operands)
                or any(home in x.callees for home, _ in hidden)
            )
            if inherits or op.is_unrepeatable or x.target in borrowed:
                (hidden if is_closed else found).add(key)
        return found

    def _each(self) -> Iterator[tuple[str, Op]]:
        return ((name, op) for name, ops in self.ops.items() for op in ops)

    def trips(self, window: Window, loop: Key) -> range:
        """The trips that a run records. Each window starts with the last trip of the one before."""
        slots = self._slots_of(loop, self._most_slots)
        first = dict(window).get(loop, 0) * (slots - 1)
        return range(first, first + slots)

    def _slots_of(self, loop: Key, most: int) -> int:
        return max(min(self._trips[loop] or most, most), 2)

    @cached_property
    def _most_slots(self) -> int:
        least_bytes, least_steps = self._cost(self.computing, 1)
        slots = _MOST_SLOTS
        while slots > 2:
            size, steps = self._cost(self.computing, slots)
            if size <= least_bytes + _SLOT_BYTES and steps <= least_steps + _MOST_STEPS:
                break
            slots //= 2
        return slots

    def _cost(self, cuts: Collection[Key], slots: int) -> tuple[int, int]:
        """The bytes that a run records, and the instructions that it follows."""
        costs: dict[str, tuple[int, int]] = {}
        for name, ops in self.ops.items():
            size, steps = 0, len(ops)
            for op in ops:
                key = name, op.instruction.name
                if key in cuts and is_traceable(op.shape):
                    size += data_bytes(op.shape)
                times = self._slots_of(key, slots) if op.repeats else 1
                for callee, _, _, repeats in op.invocations():
                    inner_size, inner_steps = costs.get(callee.name, (0, 0))
                    size += times * (inner_size + (_state_bytes(callee) if repeats else 0))
                    steps += times * inner_steps
            costs[name] = size, steps
        return costs[self.module.entry_name]

    def dense(self) -> set[Key]:
        """At every instruction; or, if memory is short, at as many as it holds."""
        budget = limits.memory_bytes() // 8
        cuts = self._at(lambda key, op: key in self.computing)
        if self._cost(set(cuts), self._most_slots)[0] > budget:
            cuts = self._at(lambda key, op: op.rounds)
        while cuts and self._cost(set(cuts), self._most_slots)[0] > budget:
            cuts = cuts[1::2]
        return self.unchecked.union(cuts) - self._closed

    def _at(self, is_wanted: Callable[[Key, Op], bool]) -> list[Key]:
        """The wanted cuts. A tuple is cut at its used elements, since another may be a workspace."""
        cuts, tuples = list[Key](), set[Key]()
        for name, op in self._each():
            x = op.instruction
            is_element = op.role is Role.VIEW and any((name, y) in tuples for y in x.operands)
            if is_wanted((name, x.name), op) or (is_element and "index" in x.attributes):
                (tuples.add if x.shape.is_tuple else cuts.append)((name, x.name))
        return cuts

    def sparse(self, phase: int) -> set[Key]:
        """Wherever a chain of roundings reaches a length of `phase`, and every SPAN after that."""
        cuts, depths = set[Key](), dict[Key, int]()
        for name, op in self._each():
            x = op.instruction
            before = max((depths[name, operand] for operand in x.operands), default=0)
            callees = (call.computation for call in op.invocations())
            inside = max((depths.get((c.name, c.root.name), 0) for c in callees), default=0)
            depths[name, x.name] = after = before + inside + op.rounds
            if is_exit(x) or (after - phase) // SPAN > (before - phase) // SPAN:
                cuts.add((name, x.name))
        return self.unchecked.union(self._at(lambda key, op: key in cuts)) - self._closed

    @property
    def has_loops(self) -> bool:
        return bool(self._trips)


def _state_bytes(body: Computation) -> int:
    leaves = list(body.root.shape.leaves())
    return sum(data_bytes(leaves[i]) for i in changing_state(body) if leaves[i].is_bounded)
