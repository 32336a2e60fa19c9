"""Finding the first instruction at which a failure shows, and what it needs to show.

The search cuts the entry short, and finds the shortest prefix that fails. A prefix returns only the
values that the rest needs, so most of it is fused as before. Its last instruction then runs alone, on
the right operands; if that is right, the answer is the region that fails together.

A cut gives each device the value that it had, and keeps the sharding that was declared or propagated
there. It never goes through a manual region: if one fails by itself, the search goes on in its body.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from xlatools.diagnostics import EngineError
from xlatools.engines.case import Case, Values
from xlatools.ir import Instruction
from xlatools.jobs.debug.visits import values_in_visit
from xlatools.ops import facts
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.passes.edit.excerpt import beyond, excerpt, frontier, results
from xlatools.passes.edit.inline import (
    CALLS,
    Origins,
    inlined,
    unrolled,
    with_branch,
    with_trips_limited,
    without_plumbing,
)
from xlatools.passes.edit.regions import entrances, in_regions, is_exit
from xlatools.passes.edit.shardings import Shardings, shardings_in, without_shardings

Fails = Callable[[Case], bool]
ValuesOf = Callable[[Case, Collection[str]], Values]
"""The right values of some instructions of a case's entry. Raises EngineError."""
ShardingsOf = Callable[[Case], Shardings]
"""Gives the shardings of the instructions in a case's entry."""

_MOST_TRIPS = 1 << 40
_SECONDS_TO_RECORD = 60
_TIGHTENED = 48
"""The largest region whose instructions are tried one by one."""


@dataclass(frozen=True)
class Enclosure:
    """A call, fusion, branch, loop or manual region that the instruction was reached through."""

    computation: str
    instruction: Instruction
    iteration: int | None = None


@dataclass(frozen=True)
class Location:
    computation: str
    instruction: Instruction
    inside: tuple[Enclosure, ...]
    case: Case
    """The smallest part found that still fails."""
    name: str
    """The instruction's name in that part."""
    region: tuple[tuple[str, Instruction], ...]
    """The computing instructions of that part, each with its computation."""
    confirmed: bool
    """True if the instruction fails on its own, given the right operands."""


def first_true(low: int, high: int, holds: Callable[[int], bool]) -> int:
    """A number in (low, high] for which it holds and for its predecessor not. It holds for `high`."""
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high


def shortest_prefix(case: Case, fails: Fails) -> tuple[Case, str]:
    """The first instructions of the entry, as few as still fail, and the last of them.

    A prefix gives only the values that the rest needs, so that most of it is fused as before.
    """
    entry = excerpt(case.module, [case.module.entry.root.name]).entry
    inside = in_regions(entry)
    order = [x for x in entry if x.name not in inside]
    ends = [
        n + 1 for n, x in enumerate(order) if not facts(x.opcode).is_given and x.opcode != "tuple"
    ] or [len(order)]
    found = {len(ends) - 1: case}

    def holds(k: int) -> bool:
        needed = frontier(entry, order[: ends[k]])
        found[k] = case.part(
            [n for n in needed if not facts(entry.instructions[n].opcode).is_given]
        )
        return fails(found[k])

    last = first_true(-1, len(ends) - 1, holds)
    return found[last], order[ends[last] - 1].name


class Locator:
    def __init__(
        self, fails: Fails, values: ValuesOf, shardings_of: ShardingsOf | None = None
    ) -> None:
        """Without `shardings_of`, a cut keeps only the sharding that the module declares there."""
        self.fails, self.values = fails, values
        self.shardings_of = shardings_of or (lambda case: shardings_in(case.module.entry))
        self.shardings: Shardings = {}
        self.origins: Origins = {}

    def locate(self, case: Case) -> Location:
        """`case` must fail."""
        inside: list[Enclosure] = []
        while True:
            case, name = shortest_prefix(case, self.fails)
            computation, original = self.origin(case, name)
            self.shardings = self.shardings_of(case)
            case = self.with_fewest_levels(case, name)
            opened, iteration = self.opened(case, name)
            if opened is None:
                break
            inside.append(Enclosure(computation, original, iteration))
            case = opened
        case = self.tightened(case, name)
        region = _working(case, name)
        described = tuple(self.origin(case, member) for member in region)
        return Location(
            computation, original, tuple(inside), case, name, described, region == [name]
        )

    def origin(self, case: Case, name: str) -> tuple[str, Instruction]:
        entry = case.module.entry
        return self.origins.get(name) or (entry.name, entry.instructions[name])

    def cut(self, case: Case, roots: list[str], names: Collection[str]) -> Case | None:
        """The part with these instructions replaced by their right values, if it still fails."""
        module = excerpt(case.module, roots, names)
        try:
            values = self.values(case, [n for n in module.signature.names if n not in case.values])
        except EngineError:
            return None
        part = case.edited(module, values, self.shardings)
        return part if self.fails(part) else None

    def with_fewest_levels(self, case: Case, name: str) -> Case:
        """The instruction with as few levels of operands as still fail: 0, 1, 3, 7..."""
        entry, depth = case.module.entry, 0
        while True:
            names = {n for n in beyond(entry, name, depth) if n not in case.values}
            if part := self.cut(case, [name], names):
                return part
            if not names:
                return self.with_fewest_results(case)
            depth = 2 * depth + 1

    def with_fewest_results(self, case: Case) -> Case:
        """For a failure that needs other results beside the instruction's own."""
        names = results(case.module.entry)
        while len(names) > 1:
            halves = (names[len(names) // 2 :], names[: len(names) // 2])
            kept = next((half for half in halves if self.fails(case.part(half))), None)
            if kept is None:
                break
            case, names = case.part(kept), kept
        return case

    def tightened(self, case: Case, name: str) -> Case:
        """Without each instruction that the failure does not need, from the result backwards."""
        names = [other for other in _working(case, name) if other != name]
        for other in reversed(names if len(names) <= _TIGHTENED else []):
            entry = case.module.entry
            if other in entry.instructions and other != entry.root.name:
                case = self.cut(case, [entry.root.name], [other]) or case
        return case

    def opened(self, case: Case, name: str) -> tuple[Case | None, int | None]:
        """The case with the instruction's callee in its place, if it has one and that fails."""
        instruction = case.module.entry.instructions.get(name)
        if instruction is None:
            return None, None
        iteration = None
        try:
            if is_exit(instruction):
                local = _on_shards(case, instruction)
                return (local if local and self.fails(local) else None), None
            if instruction.opcode == "conditional":
                selector = self.values(case, instruction.operands[:1])[instruction.operands[0]][0]
                case = case.edited(with_branch(case.module, name, selector.item()))
            elif instruction.opcode == "while":
                case, iteration = self.failing_trip(case, name)
            elif instruction.opcode not in CALLS:
                return None, None
        except EngineError:
            return None, None
        if case.module.entry.instructions[name].opcode not in CALLS:
            return None, None
        module = without_plumbing(inlined(case.module, [name], self.origins))
        opened = case.edited(module).part([module.entry.root.name])
        return (opened, iteration) if self.fails(opened) else (None, None)

    def failing_trip(self, case: Case, name: str) -> tuple[Case, int | None]:
        """A loop as one call of its body, on the right state before the first trip that fails."""
        whole = case.part([name])

        def limited(trips: int) -> Case:
            return whole.edited(with_trips_limited(whole.module, name, trips))

        if not self.fails(limited(_MOST_TRIPS)):
            return case, None
        high = 1
        while high < _MOST_TRIPS and not self.fails(limited(high)):
            high *= 2
        trip = first_true(high // 2, high, lambda trips: self.fails(limited(trips))) - 1
        start = whole.module.entry.instructions[name].operands[0]
        state = {start: self.values(limited(trip), [name])[name]}
        known = self.shardings.get(name) or self.shardings.get(start)
        shardings = {start: known} if known else {}
        return whole.edited(unrolled(whole.module, name, 1)).part([name], state, shardings), trip


def _working(case: Case, name: str) -> list[str]:
    """The named instruction, and the others that compute. An exit stands for its manual region."""
    entry = case.module.entry
    inside = in_regions(entry)
    return [
        x.name
        for x in entry
        if x.name == name or not (facts(x.opcode).is_plumbing or x.name in inside)
    ]


def _on_shards(case: Case, exit: Instruction) -> Case | None:
    """The inside of a manual region as a partitioned module, with each device's shards."""
    entry = case.module.entry
    module = without_shardings(excerpt(case.module, exit.operands, entrances(entry)))
    names = module.signature.names
    if has_manual_regions(module):
        return None
    values, _ = values_in_visit(case, entry.name, names, 0, _SECONDS_TO_RECORD)
    return (
        replace(Case.by_name(module, values), loan=case.loan) if len(values) == len(names) else None
    )
