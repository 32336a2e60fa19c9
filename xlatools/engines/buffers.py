"""Handles to the arrays and executables that the worker keeps on devices.

A handle frees its object when it is dropped. If the worker has to be replaced, for instance to
make more devices, the arrays are fetched first. Only a crash or an interrupt loses them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakSet

from xlatools.diagnostics import EngineError
from xlatools.engines.xla import XlaEngine, open_xla
from xlatools.ir import Module
from xlatools.runtime.client import Worker, worker_for
from xlatools.runtime.devices import REFERENCE, Placement, split_python
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import DeviceName
from xlatools.values.deferred import Array

_dropped: dict[Worker, deque[int]] = {}
_only_on_devices: WeakSet[Buffer] = WeakSet()


class _Handle:
    def __init__(self, worker: Worker) -> None:
        self.number, self.worker, self.generation = (
            next(messages.HANDLES),
            worker,
            worker.generation,
        )
        self._drop = _dropped[worker].append

    @property
    def is_alive(self) -> bool:
        return (
            self.worker is worker_for(self.worker.spec)
            and self.generation == self.worker.generation
        )

    def __del__(self) -> None:
        self._drop(self.number)  # no request from here: this may interrupt another one


def _name(device: str) -> DeviceName:
    return DeviceName.parse(split_python(device)[0])


def _engine(devices: Sequence[str]) -> XlaEngine:
    names = [_name(device) for device in devices]
    cpus = max((name.number + 1 for name in names if name.platform == "cpu"), default=None)
    return open_xla(devices[0], placement=Placement(cpu_devices=cpus)).on(devices)


def _ready(devices: Sequence[str]) -> Worker:
    """The worker, with these devices. If it has to be replaced, that has happened by now."""
    engine = _engine(devices)
    worker = engine.worker
    if worker not in _dropped:
        worker.before_replacing.append(partial(_rescue, worker))
    dropped = _dropped.setdefault(worker, deque())
    engine.call(messages.Release([dropped.popleft() for _ in range(len(dropped))]))
    return worker


def _rescue(worker: Worker) -> None:
    worker.call(messages.Release([]))  # notices a process that has already died
    for buffer in list(_only_on_devices):
        if buffer.handle and buffer.handle.worker is worker:
            buffer.fetch()


class Buffer:
    """An array that belongs to a device. Data from the host is transferred when it is first used.

    `source` is the array, a function that makes it, or a handle to it.
    """

    def __init__(self, device: str, source: Array | Callable[[], Array] | _Handle) -> None:
        self.device = device
        self._host = None if isinstance(source, _Handle) else source
        self._handle = source if isinstance(source, _Handle) else None
        if self._host is None:
            _only_on_devices.add(self)

    @property
    def handle(self) -> _Handle | None:
        return self._handle if self._handle and self._handle.is_alive else None

    def array(self) -> Array:
        """The buffer's values on the host, which must not be changed."""
        if self._host is None:
            _ready([self.device])
            return self.fetch()
        if callable(self._host):
            self._host = self._host()
        return self._host

    def fetch(self) -> Array:
        if self._host is not None:  # rescued on the way here
            return self.array()
        if (handle := self.handle) is None:
            message = f"a tensor on {self.device} was lost when XLA crashed or was interrupted"
            raise EngineError("lazy.lost", message, "compute it again from its inputs")
        array = handle.worker.call(messages.Fetch(handle.number))
        self._host = array
        _only_on_devices.discard(self)
        return array

    def copied_to(self, device: str) -> Buffer:
        if device == REFERENCE:
            return Buffer(device, self.array())
        worker = _ready([device])
        if self._host is None and (source := self.handle) and source.worker is worker:
            copy = _Handle(worker)
            worker.call(messages.Copy(copy.number, source.number, _name(device)))
            return Buffer(device, copy)
        moved = Buffer(device, self.array())
        _place([moved], worker)
        return moved


def _place(buffers: Sequence[Buffer], worker: Worker) -> None:
    """Transfer the buffers that are not on their devices yet."""
    handles = {x: _Handle(worker) for x in buffers if not x.handle}
    arrays = [(h.number, x.fetch(), _name(x.device)) for x, h in handles.items()]
    if arrays:
        worker.call(messages.Put(arrays))
    for buffer, handle in handles.items():
        buffer._handle = handle


class Compiled:
    """A module of static arrays, compiled to run as one replica on each of these devices."""

    def __init__(self, module: Module, devices: Sequence[str]) -> None:
        self.devices = devices
        self._program = _engine(devices).hand_over(module).program
        self._outputs = len(module.signature.result.arrays())
        self._handle: _Handle | None = None

    def load(self) -> bool:
        """Make sure that the worker has the executable, and say whether that took a compile."""
        worker = _ready(self.devices)
        if self._handle and self._handle.is_alive:
            return False
        handle = _Handle(worker)
        worker.call(messages.Load(handle.number, self._program))
        self._handle = handle
        return True

    def run(self, arguments: Sequence[Sequence[Buffer]]) -> list[list[Buffer]]:
        """Each device's results, given each device's arguments. Call `load` first."""
        assert self._handle is not None
        worker = self._handle.worker
        _place([x for buffers in arguments for x in buffers], worker)
        results = [[_Handle(worker) for _ in range(self._outputs)] for _ in self.devices]
        given = [[x._handle.number for x in buffers if x._handle] for buffers in arguments]
        numbers = [[handle.number for handle in handles] for handles in results]
        worker.call(messages.RunLoaded(self._handle.number, given, numbers))
        pairs = zip(self.devices, results, strict=True)
        return [[Buffer(device, handle) for handle in handles] for device, handles in pairs]
