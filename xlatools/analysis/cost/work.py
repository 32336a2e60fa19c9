"""The arithmetic and the memory traffic of a module, and of each instruction in it."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from xlatools.analysis.cost.traffic import Traffic
from xlatools.analysis.cost.trips import TripCounts
from xlatools.diagnostics import XlatoolsError
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.computation import CALL_KEYS
from xlatools.ops import Context, Op, facts, find_op
from xlatools.ops.custom import is_bookkeeping
from xlatools.ops.traits import continues_async, plain_opcode


class Work(NamedTuple):
    """One run of an instruction."""

    flops: int = 0
    """The instruction's FLOPs, with its reducer's or comparator's, but no other callee's."""
    bytes_accessed: int = 0
    calls: tuple[tuple[str, int], ...] = ()
    """The computations that the instruction fuses or calls, with how many times each runs."""
    gap: str | None = None
    """Why the instruction may really cost more."""
    kernel: str | None = None
    """For a Pallas kernel, the computation of the expanded module that has its FLOPs."""


_NOTHING = Work()


class Item(NamedTuple):
    """An instruction, over one run of the whole module."""

    computation: Computation
    instruction: Instruction
    runs: int
    flops: int
    """The instruction's own FLOPs. Those of all items add up to the module's."""
    bytes_accessed: int
    """The instruction's own bytes; none inside a fusion."""
    total_flops: int
    """The FLOPs, with those of the computations that the instruction fuses or calls."""
    total_bytes: int
    is_fused: bool


@dataclass(frozen=True)
class Cost:
    """The cost of one run. A conditional counts as its costliest branch."""

    flops: int
    bytes_accessed: int
    gaps: tuple[str, ...]
    """What could not be counted in full."""
    module: Module = field(repr=False, compare=False)
    work: Mapping[str, Mapping[str, Work]] = field(repr=False, compare=False)
    """By computation and instruction. It has the computations of expansions too."""
    totals: Mapping[str, tuple[int, int]] = field(repr=False, compare=False)
    """The FLOPs and bytes of one run of each computation."""

    @property
    def is_lower_bound(self) -> bool:
        return bool(self.gaps)

    def items(self) -> Iterator[Item]:
        """Each instruction that is reached by fusions and control flow, callers first."""
        entry = self.module.entry_name
        counts = {entry: [1, 0]}  # runs as kernels, and runs inside a fusion
        for computation in reversed(self.module.callees_first([entry])):
            if computation.name not in counts:
                continue
            alone, fused = counts[computation.name]
            runs, works = alone + fused, self.work[computation.name]
            for instruction in computation:
                work = works[instruction.name]
                flops, moved = _with_callees(instruction, work, self.totals)
                for name, times in work.calls:
                    count = counts.setdefault(name, [0, 0])
                    if facts(instruction.opcode).is_control_flow:
                        count[0] += alone * times
                        count[1] += fused * times
                    else:
                        count[1] += runs * times
                own = work.flops * runs, work.bytes_accessed * alone
                total = flops * runs, moved * alone
                yield Item(computation, instruction, runs, *own, *total, fused > 0 and not alone)


def module_cost(module: Module, expanded: Module | None = None) -> Cost:
    """The cost of a module whose names all resolve. It need not be valid otherwise.

    `expanded` is the same module with its library calls expanded, which tells their FLOPs.
    """
    counter = _Counter(module, expanded)
    flops, moved = counter.totals[module.entry_name]
    gaps = tuple(counter.gaps[module.entry_name])
    work = {**counter.library.work, **counter.work} if counter.library else counter.work
    return Cost(flops, moved, gaps, module, work, counter.totals)


def _with_callees(
    instruction: Instruction, work: Work, totals: Mapping[str, tuple[int, int]]
) -> tuple[int, int]:
    flops, moved = work.flops, work.bytes_accessed
    for name, times in work.calls:
        flops += totals[name][0] * times
        if facts(instruction.opcode).is_control_flow:
            moved += totals[name][1] * times
    return flops, moved


def _kind(instruction: Instruction, computation: Computation) -> Hashable:
    """Equal for instructions that cost the same. None for those that call something."""
    attributes, others = instruction.attributes, computation.instructions
    if instruction.opcode.startswith("custom-call") or not CALL_KEYS.isdisjoint(attributes):
        return None
    return (
        instruction.opcode,
        id(instruction.shape),  # the reader makes each shape once
        *[id(others[name].shape) for name in instruction.operands],
        *[item for item in attributes.items() if item[0] not in ("metadata", "backend_config")],
    )


class _Counter:
    def __init__(self, module: Module, expanded: Module | None = None) -> None:
        self.context = Context.of(module)
        self.traffic, self.trips = Traffic(module), TripCounts(module)
        self.work: dict[str, dict[str, Work]] = {}
        self.totals: dict[str, tuple[int, int]] = {}
        self.gaps: dict[str, dict[str, None]] = {}
        self.alike: dict[Hashable, Work] = {}
        self.library = _Counter(expanded) if expanded and expanded is not module else None
        for computation in module.callees_first([module.entry_name]):
            self.count(computation)

    def count(self, computation: Computation) -> None:
        works = self.work[computation.name] = {}
        gaps = self.gaps[computation.name] = {}
        expansions = self.expansions(computation)
        flops = moved = 0
        for instruction in computation:
            if facts(instruction.opcode).costs_nothing:
                works[instruction.name] = _NOTHING
                continue
            kind = _kind(instruction, computation)
            if (work := self.alike.get(kind)) is None:
                work = self.one(instruction, computation, expansions.get(instruction.name))
                if kind and not work.gap:
                    self.alike[kind] = work
            works[instruction.name] = work
            own_flops, own_bytes = _with_callees(instruction, work, self.totals)
            flops, moved = flops + own_flops, moved + own_bytes
            if work.gap:
                gaps[work.gap] = None
        for name in computation.callees:
            gaps.update(self.gaps[name])
        self.totals[computation.name] = flops, moved

    def expansions(self, computation: Computation) -> dict[str, Work]:
        """The arithmetic of each library call. An expansion ends in the name of its call."""
        library, found = self.library, {}
        if library is None or computation.name not in library.work:
            return {}
        expanded = library.context.computations[computation.name]
        flops, gap, kernel = 0, None, None
        for instruction in expanded if expanded is not computation else ():
            work = library.work[computation.name][instruction.name]
            flops += _with_callees(instruction, work, library.totals)[0]
            inner = (gap for name, _ in work.calls for gap in library.gaps[name])
            gap = gap or work.gap or next(inner, None)
            kernel = work.calls[0][0] if instruction.opcode == "call" else kernel
            if written := computation.instructions.get(instruction.name):
                if written.opcode.startswith("custom-call"):
                    found[written.name] = Work(flops, gap=gap, kernel=written.kernel and kernel)
                flops, gap, kernel = 0, None, None
        return found

    def one(self, instruction: Instruction, computation: Computation, known: Work | None) -> Work:
        opcode = instruction.opcode
        if opcode == "while":
            return self.loop(instruction, computation)
        if opcode == "conditional":
            taken = max(instruction.callees, key=self.totals.__getitem__, default=None)
            return Work(
                calls=tuple((n, int(n == taken)) for n in dict.fromkeys(instruction.callees))
            )
        if plain_opcode(opcode) in ("call", "async"):
            return Work(calls=tuple((name, 1) for name in instruction.callees))
        if is_bookkeeping(instruction):
            return _NOTHING
        moved = self.traffic.of(instruction, computation)
        if known is not None:
            if known.gap and not (stated := self.arithmetic(instruction, computation, moved)).gap:
                return stated
            return known._replace(bytes_accessed=moved)
        if continues_async(opcode):
            return _NOTHING
        if plain_opcode(opcode) == "fusion":
            return Work(0, moved, tuple((name, 1) for name in instruction.callees))
        return self.arithmetic(instruction, computation, moved)

    def loop(self, loop: Instruction, computation: Computation) -> Work:
        trips, gap = self.trips.of(computation, loop), None
        if trips is None:
            trips, gap = 1, f"the trip count of {loop.name} is not known, so it counts as 1"
        times = {"condition": trips + 1, "body": trips}
        calls = ((loop.attributes[key], n) for key, n in times.items() if key in loop.attributes)
        return Work(calls=tuple(call for call in calls if call[0] in self.totals), gap=gap)

    def arithmetic(self, instruction: Instruction, computation: Computation, moved: int) -> Work:
        opcode, name = instruction.opcode, instruction.name
        kind = find_op(opcode)
        if kind is None:
            return Work(0, moved, gap=f"the arithmetic of the opcode {opcode} is not known")
        if not instruction.shape.is_bounded:
            return Work(0, moved, gap="arrays with a ? dimension are not counted")
        if kind.flops is Op.flops and kind.applications is Op.applications:
            return Work(0, moved)
        operands = computation.operand_shapes(instruction)
        if not all(operand.is_bounded for operand in operands):
            return Work(0, moved, gap="arrays with a ? dimension are not counted")
        try:
            op = kind(instruction, self.context)
            if not kind.elementwise or instruction.callees:
                op.result_shape(operands)  # the counts trust what the shape rule accepted
            flops, times = op.flops(*operands), op.applications(*operands)
        except XlatoolsError as error:
            return Work(0, moved, gap=f"{name} is not counted: {error.diagnostics[0].message}")
        if opcode == "scan":
            return Work(flops, 0, tuple((callee, times) for callee in instruction.callees))
        if plain_opcode(opcode) == "custom-call" and not flops:
            return Work(0, moved, gap=f"the arithmetic of {instruction.target} is not known")
        return Work(flops + times * sum(self.totals[c][0] for c in instruction.callees), moved)
