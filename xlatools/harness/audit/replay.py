"""A traced run, written out as one flat computation whose cuts are parameters.

Calls, the branches that were taken and the recorded trips of loops stand in line. At each cut, what
the instructions give is paired with what the device gave, and the rest goes on from the latter.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from xlatools.engines.base import Outputs
from xlatools.engines.case import Case
from xlatools.harness.audit.cuts import Window
from xlatools.ir import Computation, Instruction
from xlatools.ir.origins import Origin
from xlatools.ir.places import Place
from xlatools.ops import Context, facts, op_in
from xlatools.ops.traits import Role
from xlatools.passes.edit.regions import in_regions, is_exit
from xlatools.passes.edit.shardings import spread_like
from xlatools.passes.edit.trace import Entry, Key, Trace, changing_state
from xlatools.passes.rewrite import unused_name, with_entry, without_control
from xlatools.shapes import Shape
from xlatools.values.arrays import flatten, map_value, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.literals import parse_literal

_CHEAP = (Role.ARITHMETIC, Role.MOVEMENT, Role.VIEW, Role.LEAF)
_SMALL_CONSTANT = 64
"""Elements. A larger constant becomes a parameter, so that it is read only once."""

Nodes = Any
"""An instruction of the flat computation for each leaf of a value, in tuples as the value has them."""
Path = tuple[object, ...]
"""The calls and trips that lead to one run of a computation."""


class Check(NamedTuple):
    """One array at a cut."""

    key: Path
    """The same in every run of the module."""
    computed: str
    """The instruction of the flat computation that should give it."""
    arrays: Array
    """What the device gave, with a first dimension for the devices."""
    place: Place


class Replay:
    def __init__(
        self,
        case: Case,
        trace: Trace,
        outputs: Outputs,
        unchecked: Collection[Key],
        window: Window = (),
    ) -> None:
        """`case` has the original module, and `outputs` are those of the traced one.

        In a later window, only the innermost of its loops is checked.
        """
        self._module, self._trace, self._unchecked = case.module, trace, unchecked
        self._context, self._devices = Context.of(case.module), len(outputs)
        self.instructions: dict[str, Instruction] = {}
        self.places: dict[str, Place] = {}
        """The places of the instructions that are copies of the module's."""
        self.given: dict[str, Array] = {}
        """The parameters' arrays, each with a first dimension for the devices."""
        self.sources: dict[str, Instruction] = {}
        """For a parameter, the module's instruction whose value it holds, if it is an array."""
        self.checks: list[Check] = []
        self.further: dict[Window, None] = {}
        """The windows that go on where this one ends."""
        self.inexact: set[str] = set()
        """The parameters that hold a computed value, which the device may have kept wider."""
        self._window, self._loops, self._is_checking = window, list[Key](), not window
        self._behind: dict[str, str] = {}
        """For a cut at a cheap instruction, that instruction."""
        self._constants: dict[Key, Nodes] = {}
        entry = case.module.entry
        arguments = iter(self._stacked(case.arguments))
        parameters = [self._parameters(p.name, p.shape, arguments) for p in entry.parameters]
        result, record = unflatten(trace.module.signature.result, self._stacked(outputs))
        self.outputs = [each[: len(case.module.signature.result.arrays())] for each in outputs]
        nodes = self._walk(entry, parameters, record, (), None)
        self._cut(nodes, result, ("result",), self._place(entry, entry.root, None))

    def _stacked(self, each: Sequence[Sequence[Array]]) -> list[Array]:
        if len(each) == 1:
            return [np.broadcast_to(x, (self._devices, *np.shape(x))) for x in each[0]]
        return [np.stack(arrays) for arrays in zip(*each, strict=True)]

    def feeding(self, names: Sequence[str], reach: int = 0) -> list[Instruction]:
        """The pieces that give these instructions, in order.

        They reach back through so many cuts at cheap instructions, which a compiler may compute
        again for each user, with other rounding. Those that only move elements do not count.
        """
        needed, kept = dict.fromkeys(names, reach), []
        for x in reversed(self.instructions.values()):
            if (left := needed.get(x.name)) is not None:
                if left and x.name in self._behind:
                    behind = self.instructions[self._behind[x.name]]
                    x = Instruction(x.name, x.shape, "copy", (behind.name,))
                    left -= facts(behind.opcode).role not in (Role.MOVEMENT, Role.VIEW)
                needed.update({name: max(needed.get(name, 0), left) for name in x.operands})
                kept.append(x)
        return kept[::-1]

    def places_in(self, instructions: Iterable[Instruction]) -> dict[str, Place]:
        return {x.name: self.places[x.name] for x in instructions if x.name in self.places}

    def case_of(self, names: Sequence[str], reach: int = 0) -> Case:
        """The pieces that give these instructions, as one case with an output for each."""
        kept = self.feeding(names, reach)
        given = [x.name for x in kept if x.opcode == "parameter"]
        numbers = {name: str(number) for number, name in enumerate(given)}
        kept = [replace(x, literal=numbers[x.name]) if x.name in numbers else x for x in kept]
        shape = Shape.tuple_of(self.instructions[name].shape for name in names)
        root = Instruction(unused_name("pieces", self.instructions), shape, "tuple", (*names,))
        entry = Computation.of(self._module.entry_name, [*kept, root], root.name)
        arguments = [[self.given[x][n, ...] for x in given] for n in range(self._devices)]
        return Case(spread_like(with_entry(self._module, entry), self._module), arguments)

    # The flat computation

    def _add(self, x: Instruction, place: Place | None = None) -> Instruction:
        x = replace(x, name=unused_name(x.name, self.instructions))
        self.instructions[x.name] = x
        if place:
            self.places[x.name] = place
        return x

    def _parameters(self, name: str, shape: Shape, arrays: Iterable[Array]) -> Nodes:
        rest = iter(arrays)
        if shape.is_tuple:
            return tuple(self._parameters(name, child, rest) for child in shape.children)
        if shape.is_token:
            return self._add(Instruction(name, shape, "after-all"))
        parameter = self._add(Instruction(name, shape, "parameter"))
        self.given[parameter.name] = next(rest)
        return parameter

    def _joined(self, nodes: Nodes, shape: Shape) -> str:
        """One instruction for a value, with the layout that its user expects."""
        if isinstance(nodes, tuple):
            parts = tuple(map(self._joined, nodes, shape.children))
            return self._add(Instruction("tuple", shape, "tuple", parts)).name
        if nodes.shape is shape or nodes.shape == shape:
            return str(nodes.name)
        return self._add(Instruction("copy", shape, "copy", (nodes.name,))).name

    def _split(self, x: Instruction) -> Nodes:
        if not x.shape.is_tuple:
            return x
        parts = (
            Instruction(x.name, child, "get-tuple-element", (x.name,), {"index": str(i)})
            for i, child in enumerate(x.shape.children)
        )
        return tuple(self._split(self._add(part, self.places.get(x.name))) for part in parts)

    def _place(self, home: Computation, x: Instruction, trip: int | None) -> Place:
        """Without its origin, which is looked up only for a fault."""
        return Place(home.name, x, Origin(), trip)

    def _cut(self, nodes: Nodes, value: Value, key: Path, place: Place | None) -> Nodes:
        """Parameters with the device's values. Unless `place` is None, the nodes must give those."""
        if isinstance(nodes, tuple):
            pairs = enumerate(zip(nodes, value, strict=True))
            return tuple(self._cut(*pair, (*key, i), place) for i, pair in pairs)
        if value is None:
            return nodes
        known = self.given.get(nodes.name)
        if known is not None and known.shape == value.shape and known.tobytes() == value.tobytes():
            return nodes
        if place and self._is_checking:
            self.checks.append(Check(key, nodes.name, value, self.places.get(nodes.name, place)))
        parameter = self._parameters(nodes.name, nodes.shape, [value])
        self.inexact.add(parameter.name)
        if place and nodes.name in self.places and facts(nodes.opcode).role in _CHEAP:
            self._behind[parameter.name] = nodes.name
        return parameter

    # The walk

    def _walk(
        self,
        home: Computation,
        arguments: Sequence[Nodes],
        record: Value,
        path: Path,
        trip: int | None,
    ) -> Nodes:
        """Without a record, the computation has no cuts."""
        values = dict(zip(home.signature.names, arguments, strict=True))
        closed, copies = in_regions(home), dict[str, str]()
        for x in home.feeding([home.root.name]):
            key, place, at = (home.name, x.name), self._place(home, x, trip), (*path, x.name)
            inside, value = Entry(None, None) if record is None else self._trace.entries[key]
            operands = [values[name] for name in x.operands]
            nodes = None
            if x.name in closed or is_exit(x):  # a manual region is copied as it stands
                given = zip(x.operands, operands, home.operand_shapes(x), strict=True)
                names = tuple(copies.get(name) or self._joined(y, s) for name, y, s in given)
                copy = replace(without_control(x), operands=names)
                copy = self._add(copy, None if x.name in closed else place)
                if x.name in closed:
                    copies[x.name] = copy.name
                nodes = self._split(copy)
            elif x.opcode == "parameter":
                nodes = values[x.name]
            elif x.opcode == "tuple":
                nodes = tuple(operands)
            elif x.opcode == "get-tuple-element":
                nodes = operands[0][int(x.attributes["index"])]
            elif x.opcode == "constant":
                nodes = self._constant(key, x)
            elif x.opcode == "call":
                callee = self._module.computations[x.callees[0]]
                recorded = None if inside is None else record[inside]
                nodes = self._walk(callee, operands, recorded, at, trip)
            elif inside is not None and x.opcode == "conditional":
                nodes = self._branch(home, place, operands, record[inside], at)
            elif inside is not None:
                nodes = self._loop(place, operands[0], record[inside], record[value], at)
            if nodes is None:
                names = tuple(map(self._joined, operands, home.operand_shapes(x)))
                nodes = self._split(self._add(replace(without_control(x), operands=names), place))
            if value is not None:
                checked = None if key in self._unchecked else place
                nodes = self._cut(nodes, record[value], at, checked)
            values[x.name] = nodes
            if x.shape.is_array and nodes.name in self.given:
                self.sources.setdefault(nodes.name, x)
        return values[home.root.name]

    def _constant(self, key: Key, x: Instruction) -> Nodes:
        if key not in self._constants:
            if x.shape.is_array and x.shape.size > _SMALL_CONSTANT:
                arrays = self._stacked([parse_literal(x.literal or "", x.shape)])
                self._constants[key] = self._parameters(x.name, x.shape, arrays)
            else:
                self._constants[key] = self._split(self._add(without_control(x)))
        return self._constants[key]

    def _branch(
        self, home: Computation, place: Place, operands: list[Nodes], record: Value, at: Path
    ) -> Nodes:
        """None if the devices took different branches."""
        selectors, records = record
        if len(set(selectors.tolist())) > 1:
            return None
        self._cut(operands[0], selectors, (*at, "selector"), place)
        branches = op_in(home, place.instruction, self._context).invocations()
        index = int(not selectors[0]) if selectors.dtype == bool else int(selectors[0])
        index = index if 0 <= index < len(branches) else len(branches) - 1
        branch = branches[index].computation
        return self._walk(branch, [operands[index + 1]], records[index], at, place.iteration)

    def _loop(self, place: Place, state: Nodes, record: Value, last: Value, at: Path) -> Nodes:
        """None if the devices made different numbers of trips."""
        counts, history = record
        if len(set(counts.tolist())) > 1:
            return None
        loop, trips = place.instruction, int(counts[0])
        condition = self._module.computations[loop.attributes["condition"]]
        body = self._module.computations[loop.attributes["body"]]
        key, changing = (place.computation, loop.name), changing_state(body)
        kept, was_checking, numbers = self._trace.trips(key), self._is_checking, dict(self._window)
        if not (was_checking or key in numbers):
            return self._cut(state, last, at, None)
        self._loops.append(key)
        self._is_checking = was_checking or key == self._window[-1][0]

        def require_condition(trip: int) -> None:
            holds = self._walk(condition, [state], None, at, trip)
            self._cut(holds, np.full(self._devices, trip < trips), (*at, trip, "condition"), place)

        for slot, trip in enumerate(range(kept.start, min(kept.stop, trips))):
            before, inside = map_value(history, lambda x: x[:, slot])  # noqa: B023
            leaves = list(flatten(state))
            checked = replace(place, iteration=trip) if slot or not trip else None
            for i, arrays in zip(changing, before, strict=True):
                leaves[i] = self._cut(leaves[i], arrays, (*at, trip, i), checked)
            state = map_value(state, partial(next, iter(leaves)))
            if trip + 1 < kept.stop or trips == kept.stop:  # or else the next window has it
                require_condition(trip)
                state = self._walk(body, [state], inside, (*at, trip), trip)
        ends_here = (kept.start < trips or not kept.start) and trips <= kept.stop
        if ends_here:
            require_condition(trips)
        elif trips > kept.stop and self._is_checking:
            self.further[tuple((x, numbers.get(x, 0) + (x == key)) for x in self._loops)] = None
        state = self._cut(state, last, at, place if ends_here else None)
        self._loops.pop()
        self._is_checking = was_checking
        return state
