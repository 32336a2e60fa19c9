"""Which buffers are alive at each step of the schedule, and where their sum peaks.

A buffer lives from the instruction that makes it to its last use. Arguments and constants live
throughout. Views share their operand's buffer, and so do updates in place. The compiler can do
better, because it also writes elementwise results over their operands.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import NamedTuple, TypeAlias

from xlatools.analysis.cost.traffic import sizes
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.aliases import Path, aliases, donors, path_in
from xlatools.ops import Role, facts
from xlatools.ops.traits import plain_opcode
from xlatools.shapes import Shape


@dataclass(slots=True, eq=False)
class Buffer:
    computation: Computation
    instruction: Instruction
    shape: Shape
    bytes: int
    """With padding."""
    kind: str
    """"argument", "constant", "output" or "temporary"."""
    first: int
    last: int
    last_user: Instruction


Calls = tuple[tuple[Computation, Instruction], ...]
"""The calls that lead from the entry to a computation, the outermost first."""

_MOST_STEPS = 200_000
_Value: TypeAlias = "Buffer | tuple[_Value, ...] | None"


class Peak(NamedTuple):
    bytes: int
    instruction: Instruction
    """The one that is running then."""
    buffers: list[Buffer]
    """The buffers that are live at the peak, the largest first."""
    calls: Calls = ()
    """The calls that lead to the instruction."""

    def calls_to(self, buffer: Buffer) -> Calls:
        return tuple(takewhile(lambda call: call[0] is not buffer.computation, self.calls))


class Step(NamedTuple):
    calls: Calls
    computation: Computation
    instruction: Instruction


class Lifetime(NamedTuple):
    """A buffer, and the steps of the whole module at which it is alive."""

    buffer: Buffer
    calls: Calls
    first: int
    last: int


class Liveness:
    """For a module whose names all resolve."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._walks: dict[str, _Walk] = {}
        called = {module.entry_name}
        order = module.callees_first([module.entry_name])
        for computation in reversed(order):
            for i in computation if computation.name in called and computation.callees else ():
                if facts(i.opcode).is_control_flow:
                    called.update(i.callees)
        for computation in order:
            if computation.name in called:
                self._walks[computation.name] = _Walk(module, computation, self._walks)

    def buffers(self) -> Iterator[Buffer]:
        """Every buffer, alive at the peak or not."""
        for walk in self._walks.values():
            yield from (buffer for buffer in walk.buffers if buffer.bytes)

    def peak(self) -> Peak:
        return self._walks[self._module.entry_name].peak()

    def timeline(self) -> tuple[list[Step], list[Lifetime]]:
        """The entry's steps, with one run of each call or loop spelled out in its place.

        If that would be too long, a call is one step, which holds what the call does at its peak.
        """
        entry = self._walks[self._module.entry_name]
        steps: list[Step] = []
        lifetimes: list[Lifetime] = []

        def spell_out(walk: _Walk, calls: Calls) -> None:
            starts = []
            for at, instruction in enumerate(walk.steps):
                starts.append(here := len(steps))
                inner = (*calls, (walk.computation, instruction))
                if at in walk.inner and entry.length <= _MOST_STEPS:
                    spell_out(walk.inner[at], inner)
                    continue
                steps.append(Step(calls, walk.computation, instruction))
                if at in walk.inner:
                    peak = walk.inner[at].peak()
                    lifetimes.extend(
                        Lifetime(b, inner + peak.calls_to(b), here, here) for b in peak.buffers
                    )
            starts.append(len(steps))
            lifetimes.extend(
                Lifetime(b, calls, starts[b.first], starts[b.last + 1] - 1)
                for b in walk.buffers
                if b.bytes
            )

        spell_out(entry, ())
        return steps, lifetimes


def donations(module: Module) -> dict[Path, tuple[int, Path]]:
    """The parameter, and its part, that each output is written over.

    A donor that the compiler has yet to place goes to an output of its shape, or else of its size.
    """
    header, parameters = module.attributes, module.entry.parameters
    found = {x.output: (x.number, x.part) for x in aliases(header.get("input_output_alias", ""))}
    offered = set() if module.is_optimised else set(donors(header))
    for kind_of in (str, sizes) if offered else ():
        free = defaultdict(list)
        for path, shape in reversed(list(module.signature.result.indexed_leaves())):
            if path not in found:
                free[kind_of(shape)].append(path)
        for number, parameter in enumerate(parameters):
            for part, shape in parameter.shape.indexed_leaves():
                if (number, part) in offered and (outputs := free[kind_of(shape)]):
                    found[outputs.pop()] = number, part
                    offered.remove((number, part))
    return found


def donated_bytes(module: Module) -> int:
    """How much of the result is written over arguments."""
    donated, outputs = donations(module), module.signature.result.indexed_leaves()
    return sum(sizes(shape)[1] for path, shape in outputs if path in donated)


def _in_main_memory(array: Shape) -> bool:
    """Other spaces are a TPU's on-chip memories and the host's. A GPU's space 1 is its own."""
    space = array.layout.memory_space
    return space == 0 or (space == 1 and not array.layout.tiles)


def _leaves(value: _Value) -> Iterator[Buffer]:
    pending = [value]
    seen: set[int] = set()
    while pending:
        part = pending.pop()
        if isinstance(part, Buffer):
            yield part
        elif part and id(part) not in seen:
            seen.add(id(part))
            pending += part


def _part(value: _Value, path: Path) -> _Value:
    for index in path:
        value = value[index] if isinstance(value, tuple) and index < len(value) else None
    return value


class _Walk:
    """One computation. Unless it is the entry, its arguments and results are its caller's."""

    def __init__(self, module: Module, computation: Computation, walks: dict[str, _Walk]) -> None:
        self.module, self.computation, self.walks = module, computation, walks
        self.is_entry = computation.name == module.entry_name
        self.steps = list(computation)
        self.buffers: list[Buffer] = []
        self.values: dict[str, _Value] = {}
        self.inner: dict[int, _Walk] = {}
        """The hungriest computation that each step calls."""
        self.donated = donations(module) if self.is_entry else {}
        self.last_use = {name: step for step, i in enumerate(self.steps) for name in i.operands}
        self.last_use[computation.root.name] = len(self.steps)
        for step, instruction in enumerate(self.steps):
            self.values[instruction.name] = self.value(instruction, step)
        self.result = self.values[computation.root.name]
        self.hand_over()
        changes = [0] * (len(self.steps) + 1)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.bytes
            changes[buffer.last + 1] -= buffer.bytes
        alive = list(accumulate(changes[:-1]))
        for step, walk in self.inner.items():
            alive[step] += walk.peak_bytes
        self.peak_bytes: int = max(alive)
        self.peak_step = len(alive) - 1 - alive[::-1].index(self.peak_bytes)
        self.length: int = len(self.steps) + sum(walk.length - 1 for walk in self.inner.values())
        """The number of steps, with those of the callees."""

    def peak(self) -> Peak:
        walk, alive = self, []
        calls: Calls = ()
        while True:
            at = walk.peak_step
            alive += [b for b in walk.buffers if b.bytes and b.first <= at <= b.last]
            if at not in walk.inner:
                alive.sort(key=lambda buffer: -buffer.bytes)
                return Peak(self.peak_bytes, walk.steps[at], alive, calls)
            calls += ((walk.computation, walk.steps[at]),)
            walk = walk.inner[at]

    def hand_over(self) -> None:
        for buffer in _leaves(self.result):
            buffer.last = len(self.steps) - 1
            if buffer.kind == "temporary":
                buffer.kind = "output"
                buffer.bytes *= self.is_entry
        for output in self.donated:
            donee = _part(self.result, output)
            if isinstance(donee, Buffer) and donee.kind == "output":
                donee.bytes = 0

    def value(self, instruction: Instruction, step: int) -> _Value:
        opcode = instruction.opcode
        operands = [self.values[name] for name in instruction.operands]
        first = operands[0] if operands else None
        if opcode == "tuple":
            return tuple(operands)
        if opcode == "get-tuple-element":
            return _part(first, path_in(instruction.attributes.get("index", "")))
        if facts(opcode).role is Role.VIEW:
            return first
        for operand in operands:
            for buffer in (operand,) if isinstance(operand, Buffer) else _leaves(operand):
                if buffer.last < step:
                    buffer.last, buffer.last_user = step, instruction
        if opcode.endswith("-update"):
            return first
        if opcode.endswith("-done") and opcode not in ("send-done", "recv-done"):
            if opcode == "all-reduce-done":
                return _part(first, (1,))
            return _part(first, (int(opcode != "copy-done"),))
        if facts(opcode).is_control_flow and instruction.callees:
            called = (self.walks[name] for name in instruction.callees)
            self.inner[step] = max(called, key=lambda walk: walk.peak_bytes)
        shared = dict(self.shared(instruction, operands, step))
        made = self.made(instruction, instruction.shape, (), shared, step)
        return (tuple(operands), made) if opcode == "all-reduce-start" else made

    def shared(
        self, instruction: Instruction, operands: list[_Value], step: int
    ) -> Iterator[tuple[Path, _Value]]:
        """The parts of a result that lie in the memory of an operand."""
        opcode = instruction.opcode
        if opcode.endswith("-start") and opcode != "all-reduce-start":
            yield (int(opcode == "copy-start"),), tuple(operands)
            return
        if opcode == "while" and operands and "body" in instruction.attributes:
            if self.module.is_scheduled:  # the compiler has made the copies that it needs
                yield (), operands[0]
                return
            body = self.walks[instruction.attributes["body"]]
            for state in body.computation.parameters[:1]:
                for path, _ in state.shape.indexed_leaves():
                    if _part(body.result, path) is _part(body.values[state.name], path):
                        yield path, _part(operands[0], path)
        declared = instruction.attributes.get("output_to_operand_aliasing")
        for output, number, part, _ in aliases(declared) if declared else ():
            if number < len(operands):
                yield output, _part(operands[number], part)
        for output, number in _updated(instruction, self.module):
            if number < len(operands) and self.may_overwrite(instruction, number, step):
                yield output, operands[number]

    def may_overwrite(self, instruction: Instruction, number: int, step: int) -> bool:
        name = instruction.operands[number]
        target = self.values[name]
        if self.module.is_scheduled:
            return True
        is_ours = isinstance(target, Buffer) and (target.kind == "temporary" or not target.bytes)
        return is_ours and self.last_use[name] == step

    def made(
        self,
        instruction: Instruction,
        shape: Shape,
        path: Path,
        shared: dict[Path, _Value],
        step: int,
    ) -> _Value:
        if path in shared:
            return shared[path]
        if shape.is_tuple:
            return tuple(
                self.made(instruction, child, (*path, i), shared, step)
                for i, child in enumerate(shape.children)
            )
        size = sizes(shape)[1] * _in_main_memory(shape)
        kind, first, last = "temporary", step, step
        if instruction.opcode in ("parameter", "constant"):
            kind = "constant" if instruction.opcode == "constant" else "argument"
            size *= self.is_entry or kind == "constant"
            first, last = 0, len(self.steps) - 1
        self.buffers.append(
            Buffer(self.computation, instruction, shape, size, kind, first, last, instruction)
        )
        return self.buffers[-1]


def _updated(instruction: Instruction, module: Module) -> Iterator[tuple[Path, int]]:
    """Each result that is an operand with some elements replaced, and that operand's number."""
    if facts(instruction.opcode).updates_in_place and instruction.shape.is_array:
        yield (), 0
    elif plain_opcode(instruction.opcode) == "fusion" and instruction.callees:
        body = module.computations[instruction.callees[0]]
        several = body.root.opcode == "tuple"
        for i, output in enumerate(body.results):
            output = _behind_bitcasts(output, body)
            for path, number in _updated(output, module):
                if not path and number < len(output.operands):
                    source = _behind_bitcasts(body.instructions[output.operands[number]], body)
                    if source.opcode == "parameter":
                        yield (i,) * several, int(source.literal or 0)


def _behind_bitcasts(instruction: Instruction, computation: Computation) -> Instruction:
    while instruction.opcode == "bitcast" and instruction.operands:
        instruction = computation.instructions[instruction.operands[0]]
    return instruction
