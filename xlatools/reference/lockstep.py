"""The reference on several devices: an interpreter for each, which waits at every collective."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from xlatools.diagnostics import EngineError
from xlatools.ir import Instruction, Module
from xlatools.ops import Op
from xlatools.ops.distributed.collectives import Each, Grid
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.ops.distributed.sharding import (
    ENTERING,
    LEAVING,
    gspmd_tiling,
    shardy_tilings,
)
from xlatools.ops.distributed.spread import Spread, require_simulable
from xlatools.reference.interpreter import Interpreter
from xlatools.text import listed
from xlatools.values.arrays import numpy_type, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.shards import Tiling


def run_in_lockstep(
    make: Callable[[], Interpreter],
    spread: Spread,
    arguments: Each,
    outside: Callable[[Module], Collection[int]],
) -> list[list[Array]]:
    """The outputs for each of `spread.holders`, given the arguments of each.

    `make` gives interpreters of one and the same module. Sharding annotations change no values,
    so only for a manual region must each partition of a global module run. The first alone then
    evaluates the instructions whose `id`s `outside` gives, unless the interpreters watch or change values.
    """
    first = make()
    grid = spread.grid if has_manual_regions(first.module) else spread.holders
    require_simulable(grid.devices)
    sharing = grid.devices // spread.copies
    is_plain = type(first).step is Interpreter.step and not first.observer
    shares = is_plain and sharing > 1 and spread.replicas == 1
    meetings = _Meetings(grid, outside(first.module) if shares else ())
    devices = [_Device(make() if i else first, i, meetings) for i in range(grid.devices)]
    outputs: list[list[Array]] = [[] for _ in devices]

    def work(i: int) -> None:
        try:
            outputs[i] = devices[i].interpreter.run(arguments[i // sharing])
        except BaseException as error:
            meetings.fail(error)
        else:
            meetings.finish(i)

    threads = [threading.Thread(target=work, args=[i], daemon=True) for i in range(grid.devices)]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except BaseException as error:
        meetings.fail(error)
    meetings.raise_failure()
    return outputs[::sharing]


@dataclass
class _Meeting:
    op: Op
    group: Sequence[int]
    brought: dict[int, Sequence[Array]] = field(default_factory=dict)
    dealt: dict[int, Sequence[Array]] | None = None
    over: threading.Event = field(default_factory=threading.Event)


class _Meetings:
    """Where devices wait for their groups. Once none can go on, that is a deadlock."""

    def __init__(self, grid: Grid, shared: Collection[int]) -> None:
        self.grid, self.shared = grid, shared
        self.failure: BaseException | None = None
        self.tilings: dict[int, list[Tiling]] = {}
        self._lock = threading.RLock()
        self._open: dict[tuple[object, int], _Meeting] = {}
        self._waiting: dict[int, _Meeting] = {}
        self._finished: set[int] = set()

    def attend(
        self,
        device: int,
        op: Op,
        place: object,
        group: Sequence[int],
        arrays: Sequence[Array],
        deal: Callable[[Each], Each],
    ) -> _Meeting:
        with self._lock:
            self.raise_failure()
            key = place, group[0]
            meeting = self._open.get(key) or self._open.setdefault(key, _Meeting(op, group))
            meeting.brought[device] = arrays
            self._waiting[device] = meeting
            if len(meeting.brought) == len(group):
                del self._open[key]
                dealt = deal([meeting.brought[member] for member in group])
                meeting.dealt = dict(zip(group, dealt, strict=True))
                for member in group:
                    del self._waiting[member]
                meeting.over.set()
            self._look_for_deadlock()
        meeting.over.wait()
        self.raise_failure()
        return meeting

    def finish(self, device: int) -> None:
        with self._lock:
            self._finished.add(device)
            self._look_for_deadlock()

    def fail(self, error: BaseException) -> None:
        with self._lock:
            if not self.failure:
                self.failure = error
                for meeting in self._waiting.values():
                    meeting.over.set()

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def _look_for_deadlock(self) -> None:
        if not self._waiting or len(self._waiting) + len(self._finished) < self.grid.devices:
            return
        first = min(self._waiting)
        meeting = self._waiting[first]
        absent = listed(
            f"{self.grid.label(i)} (which {self._doing(i)})"
            for i in meeting.group
            if i not in meeting.brought
        )
        at = meeting.op.instruction
        message = f"{self.grid.label(first)} would wait for ever at {at.name}, for {absent}"
        hint = "all in a group must run the same collectives: check their loops and branches"
        self.fail(EngineError("run.deadlock", message, hint, at.span()))

    def _doing(self, device: int) -> str:
        meeting = self._waiting.get(device)
        return f"waits at {meeting.op.instruction.name}" if meeting else "has finished"


class _Device:
    """Gives an interpreter its peers, and takes it across the edges of manual regions."""

    def __init__(self, interpreter: Interpreter, device: int, meetings: _Meetings) -> None:
        self.interpreter, self.device, self.grid = interpreter, device, meetings.grid
        self._meetings = meetings
        self._place: object = None
        """The instruction that is being evaluated, which all interpreters share; and an edge's array."""
        self.tilings, self.follows = meetings.tilings, bool(device and meetings.shared)
        self._is_alone = False
        """True inside an instruction that the other devices skip."""
        interpreter.device = self

    def exchange(
        self, op: Op, group: Sequence[int], arrays: Sequence[Array], deal: Callable[[Each], Each]
    ) -> Sequence[Array]:
        meeting = self._meetings.attend(self.device, op, self._place, group, arrays, deal)
        assert meeting.dealt is not None
        self.interpreter.received = meeting.brought
        return meeting.dealt[self.device]

    def step(self, op: Op, operands: Sequence[Value]) -> Value:
        self._meetings.raise_failure()
        self._place = id(op.instruction)
        is_shared = not self._is_alone and id(op.instruction) in self._meetings.shared
        if op.opcode != "custom-call" or op.instruction.target not in ENTERING + LEAVING:
            return self._shared(op, operands) if is_shared else self.interpreter.step(op, operands)
        operands = self._from_first(op, operands) if is_shared else operands
        if id(op.instruction) not in self.tilings:
            self.tilings[id(op.instruction)] = self._read_tilings(op)
        cross = self._enter if op.instruction.target in ENTERING else self._leave
        shapes = op.shape.children if op.shape.is_tuple else [op.shape]
        results: list[Value] = []
        for tiling, x, shape in zip(
            self.tilings[id(op.instruction)], operands, shapes, strict=True
        ):
            self._place = id(op.instruction), len(results)
            results.append(cross(op, tiling, x, shape.dims) if shape.is_array else None)
        return tuple(results) if op.shape.is_tuple else results[0]

    def _shared(self, op: Op, operands: Sequence[Value]) -> Value:
        """The other devices go on with blanks, except for what may steer a loop or a branch."""
        shapes = op.shape.arrays()
        if self.follows:
            blanks = (np.broadcast_to(np.zeros((), numpy_type(x.dtype)), x.dims) for x in shapes)
            value = unflatten(op.shape, blanks)
        else:
            self._is_alone = True
            value, self._is_alone = self.interpreter.step(op, operands), False
        steers = any(x.is_scalar and not x.dtype.is_inexact for x in shapes)
        return self._from_first(op, [value])[0] if steers else value

    def _from_first(self, op: Op, values: Sequence[Value]) -> Sequence[Value]:
        self._place = id(op.instruction)
        return self.exchange(
            op, range(self.grid.devices), values, lambda each: [each[0]] * len(each)
        )

    def _enter(self, op: Op, tiling: Tiling, x: Array, dims: Sequence[int]) -> Array:
        return tiling.shard(x, self.device % self.grid.partitions)

    def _leave(self, op: Op, tiling: Tiling, x: Array, dims: Sequence[int]) -> Array:
        def join(each: Each) -> Each:
            return [[tiling.whole([shard for (shard,) in each], dims)]] * len(each)

        partition = self.device % self.grid.partitions
        group, first = tiling.places[partition][0], self.device - partition
        group = tuple(first + i for i in group) if first else group
        return self.exchange(op, group, [x], join)[0]

    def _read_tilings(self, op: Op) -> list[Tiling]:
        edge, partitions = op.instruction, self.grid.partitions
        wholes = list(op.operand_shapes)
        shards = list(op.shape.children) if op.shape.is_tuple else [op.shape]
        if edge.target in LEAVING:
            wholes, shards = shards, wholes
        try:
            if edge.target.startswith("xla.sdy."):
                tilings = shardy_tilings(edge, self.interpreter.module)
            else:
                tilings = [gspmd_tiling(self._outer_sharding(edge), wholes[0].rank, partitions)]
            if not len(tilings) == len(wholes) == len(shards) or not all(
                len(tiling.counts) == whole.rank
                and tiling.shard_dims(whole.dims) == shard.dims
                and sorted(tiling.places) == list(range(partitions))
                for tiling, whole, shard in zip(tilings, wholes, shards, strict=True)
                if whole.is_array
            ):
                raise ValueError("its shardings do not suit its shapes and the partitions")
        except (ValueError, IndexError) as error:
            message = f"the reference cannot evaluate the manual region at {edge.target}: {error}"
            raise op.unsupported(message, "run it with --device cpu") from None
        return tilings

    def _outer_sharding(self, edge: Instruction) -> str:
        """GSPMD gives the sharding on whichever side of an edge is the whole array."""
        computations = self.interpreter.computations.values()
        home = next(c for c in computations if c.instructions.get(edge.name) is edge)
        whole = home.operands(edge)[0] if edge.target in ENTERING else edge
        return whole.attributes.get("sharding", "")
