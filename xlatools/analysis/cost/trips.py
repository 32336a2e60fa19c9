"""How many times a loop runs, where the module says so or a plain counter shows it."""

from __future__ import annotations

import re
from functools import cached_property
from typing import NamedTuple

from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import facts
from xlatools.shapes import DType

_KNOWN = re.compile(r'known_trip_count\\?"\s*:\s*\{\s*(?:\\?"n\\?"\s*:\s*\\?"?(\d{1,19})|\})')
_INTEGER = re.compile(r"-?\d{1,20}")
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}
_STEPS = 400
"""The instructions to follow for one loop. Counters are simple, so a longer trail is given up."""

Path = tuple[int, ...]


class _Term(NamedTuple):
    """`offset`, plus the element of the loop's state at `path` if there is one."""

    path: Path | None
    offset: int


class _Frame(NamedTuple):
    """A computation, with the instruction that called it and where that stands."""

    computation: Computation
    call: tuple[Instruction, _Frame] | None = None
    is_loop: bool = False
    """True if the computation's parameter is the state of the loop being counted."""


class _NotACounter(Exception):
    pass


class TripCounts:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._steps = 0

    def of(self, computation: Computation, loop: Instruction) -> int | None:
        """The trips of a `while`, or None if they depend on data."""
        if known := _KNOWN.search(loop.attributes.get("backend_config", "")):
            return int(known[1] or 0)
        self._steps = 0
        try:
            return self._counted(_Frame(computation), loop)
        except (_NotACounter, LookupError, ValueError):
            return None

    @cached_property
    def _callers(self) -> dict[str, list[tuple[Instruction, Computation]]]:
        callers: dict[str, list[tuple[Instruction, Computation]]] = {}
        for computation in self._module.computations.values():
            for instruction in computation if computation.callees else ():
                for name in instruction.callees:
                    callers.setdefault(name, []).append((instruction, computation))
        return callers

    def _inside(self, loop: Instruction, key: str) -> _Frame:
        return _Frame(self._module.computations[loop.attributes[key]], is_loop=True)

    def _step(self, loop: Instruction, path: Path) -> int:
        """What one trip adds to an element of the state."""
        body = self._inside(loop, "body")
        after = self._term(body, body.computation.root.name, path)
        if after.path != path:
            raise _NotACounter
        return after.offset

    def _counted(self, outside: _Frame, loop: Instruction) -> int | None:
        condition = self._inside(loop, "condition")
        return self._until_false(outside, loop, condition, condition.computation.root.name)

    def _until_false(
        self, outside: _Frame, loop: Instruction, place: _Frame, name: str
    ) -> int | None:
        """The trips before a predicate in the loop's condition first fails."""
        place, test, _ = self._origin(place, name, ())
        if test.opcode == "and":  # TensorFlow's loops also count up to `maximum_iterations`
            a, b = (self._until_false(outside, loop, place, side) for side in test.operands)
            return None if a is None or b is None else min(a, b)
        if test.opcode != "compare":
            return None
        sides = []
        for operand in test.operands:
            path, start = self._term(place, operand, ())
            if path is not None:
                start += self._term(outside, loop.operands[0], path).offset
            sides.append((start, 0 if path is None else self._step(loop, path)))
        direction = test.attributes["direction"]
        if sides[1][1]:
            sides.reverse()
            direction = _MIRRORED[direction]
        (start, step), (limit, drift) = sides
        dtype = place.computation.instructions[test.operands[0]].shape.dtype
        return None if drift else _trips(start, step, direction, limit, dtype)

    def _term(self, place: _Frame, name: str, path: Path) -> _Term:
        place, found, path = self._origin(place, name, path)
        if found.opcode == "parameter":
            return _Term(path, 0)
        if path or not found.shape.dtype.is_integer:
            raise _NotACounter
        if found.opcode == "constant" and _INTEGER.fullmatch(found.literal or ""):
            return _Term(None, int(found.literal or ""))
        if found.opcode in ("add", "subtract"):
            a, b = (self._term(place, operand, ()) for operand in found.operands)
            if b.path is None:
                return _Term(a.path, a.offset + (b.offset if found.opcode == "add" else -b.offset))
            if a.path is None and found.opcode == "add":
                return _Term(b.path, a.offset + b.offset)
        raise _NotACounter

    def _origin(self, place: _Frame, name: str, path: Path) -> tuple[_Frame, Instruction, Path]:
        """What makes the element at `path` of a value: past tuples, copies and calls."""
        while (steps := self._steps) < _STEPS:
            self._steps = steps + 1
            found = place.computation.instructions[name]
            opcode = found.opcode
            if opcode == "get-tuple-element":
                name, path = found.operands[0], (int(found.attributes["index"]), *path)
            elif opcode == "tuple":
                name, path = found.operands[path[0]], path[1:]
            elif facts(opcode).rearranges and _keeps_type(found, place.computation):
                name = found.operands[0]
            elif opcode in ("call", "fusion"):
                callee = self._module.computations[found.callees[0]]
                place, name = _Frame(callee, (found, place)), callee.root.name
            elif opcode == "parameter" and not place.is_loop:
                call, place = place.call or self._only_call(place.computation, path)
                name = call.operands[int(found.literal or 0)]
            else:
                return place, found, path
        raise _NotACounter

    def _only_call(self, computation: Computation, path: Path) -> tuple[Instruction, _Frame]:
        """The one instruction that gives a computation its arguments, the same each time."""
        [(call, caller)] = self._callers[computation.name]
        if call.opcode != "call" and (call.opcode != "while" or self._step(call, path)):
            raise _NotACounter
        return call, _Frame(caller)


def _keeps_type(instruction: Instruction, computation: Computation) -> bool:
    return instruction.shape.dtype is computation.operand_shapes(instruction)[0].dtype


def _trips(start: int, step: int, direction: str, limit: int, dtype: DType) -> int | None:
    if not dtype.is_integer or direction not in _MIRRORED:
        return None
    if direction == "NE":
        if not step or (limit - start) % step or (limit - start) // step < 0:
            return None
        trips = (limit - start) // step
    else:
        sign = 1 if direction[0] == "L" else -1
        distance = sign * (limit - start) + (direction[1] == "E")
        if distance > 0 and sign * step <= 0:
            return None
        trips = -(-distance // (sign * step)) if distance > 0 else 0
    low, high = dtype.bounds
    wraps = not all(low <= value <= high for value in (start, limit, start + trips * step))
    return None if wraps else trips
