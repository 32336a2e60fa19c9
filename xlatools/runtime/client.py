"""The worker: a process of its own for XLA, so that a crash or a hang costs only that process.

This side imports neither jax nor NumPy, so a worker can start before anything else is loaded.
"""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from xlatools.diagnostics import XlatoolsError
from xlatools.runtime.devices import default_cpu_devices
from xlatools.runtime.launch import ForkServer, Launch, launch
from xlatools.runtime.process import Connection, Process
from xlatools.runtime.protocol.messages import R, Request, Settings

if TYPE_CHECKING:
    from xlatools.runtime.cluster import Cluster


@dataclass(frozen=True)
class WorkerSpec:
    interpreter: str | None = None
    """The path of another environment's Python. None is ours, with this process's import path."""
    environment: tuple[tuple[str, str], ...] = ()
    """Variables to set, beside those that the worker inherits."""
    cpu_devices: int | None = None
    """The virtual CPU devices that it starts with. It gains more as they are needed."""
    cluster: Cluster | None = None
    absent_platform: str | None = None
    """The platform of a compile-only worker. Such a worker cannot run modules."""
    show_log: bool = False
    """True if XLA's log goes to standard error."""


class Worker:
    """Answers requests in a process that has jaxlib. A new process replaces one that died.

    Imports take longer than a small run. So if work goes on after a crash or a hang, the later
    processes come from a fork server.
    """

    def __init__(self, spec: WorkerSpec) -> None:
        self.spec = spec
        self.settings = Settings(cpu_devices=spec.cpu_devices)
        self.generation = 0
        """Grows whenever the process ends, and with it all that it held."""
        self.before_replacing: list[Callable[[], None]] = []
        """Called before a sound process must make way for another. They may still use it."""
        self._connection = Connection([])
        self._has_failed = False
        self._fork_server: ForkServer | None = None
        self._lock = threading.RLock()
        _owners[self] = os.getpid()

    @property
    def processes(self) -> list[Process]:
        return self._connection.processes

    @property
    def holds_accelerator(self) -> bool:
        return self._connection.holds_accelerator

    def start(self) -> None:
        """Start the process, if there is none. The first one loads jaxlib in the background."""
        with self._lock:
            if self.processes:
                return
            if self._connection.lasting_error:
                raise self._connection.lasting_error
            atexit.unregister(self.stop)
            atexit.register(self.stop)
            self._connection = self._connect()

    def stop(self) -> None:
        """End the worker's processes, and all that they started. The next request starts anew."""
        self.generation += bool(self.processes)
        self._has_failed = False
        self._connection.close()
        if self._fork_server:
            self._fork_server.stop()
        atexit.unregister(self.stop)

    def configure(self, settings: Settings) -> None:
        """Use these settings from now on. That replaces a process which already used others."""
        with self._lock:
            if settings != self.settings and self._connection.has_backend:
                self._make_way()
            self.settings = settings

    def require(self, *, cpu_only: bool = False, cpu_devices: int = 1) -> None:
        """Have at least these devices. A process that already has them stays."""
        with self._lock:
            now = self.settings
            cpu_only = cpu_only and (now.cpu_only or not self._connection.has_backend)
            has_enough = (now.cpu_devices or default_cpu_devices()) >= cpu_devices
            self.configure(Settings(cpu_only, now.cpu_devices if has_enough else cpu_devices))

    def call(
        self, request: Request[R], timeout: float | None = None, open_seconds: float | None = None
    ) -> R:
        """The reply. Loading jax has no limit, and opening the devices has `open_seconds`."""
        with self._lock:
            if self._connection.has_died():
                self.stop()
            self.start()
            connection = self._connection
            try:
                connection.wait_until_ready()
                if request.needs_backend and not connection.has_backend:
                    self._claim_accelerators()
                    connection.start_backend(self.settings, open_seconds, self.spec.cluster)
                return connection.call(request, timeout)
            except XlatoolsError as error:
                if error.rule in ("engine.crash", "engine.timeout"):
                    self._has_failed = True
                raise
            finally:
                self.generation += not connection.processes

    def _connect(self) -> Connection:
        spec = self.spec
        environment = {**os.environ, **dict(spec.environment)}
        if spec.cluster is None:
            return Connection([Process(self._launch(environment), spec.show_log)])
        from xlatools.runtime.cluster_client import ClusterConnection

        return ClusterConnection(spec.cluster, spec.interpreter, environment, spec.show_log)

    def _launch(self, environment: Mapping[str, str]) -> Launch:
        if not self._has_failed:
            return partial(launch, self.spec.interpreter, environment)
        server = self._fork_server
        if server and server.environment != environment:
            server.stop()
        if not (server and server.is_open):
            server = self._fork_server = ForkServer(self.spec.interpreter, environment)
        return server.launch

    def _claim_accelerators(self) -> None:
        """Two processes must never hold one accelerator."""
        for worker in _workers():
            if worker.holds_accelerator and not self.settings.cpu_only:
                worker._make_way()

    def _make_way(self) -> None:
        with self._lock:
            for callback in self.before_replacing:
                callback()
            self.stop()

    def _disown(self) -> None:
        """In a forked child. The processes are the parent's, and so is all that they hold."""
        if self._fork_server:
            self._fork_server.close()
        for process in self._connection.processes:
            process.close()
        self.generation += 1
        self._connection, self._fork_server = Connection([]), None
        self._lock = threading.RLock()


_owners: WeakKeyDictionary[Worker, int] = WeakKeyDictionary()
"""Each worker, and the process that made it. A forked child makes its own."""
_shared: dict[tuple[int, WorkerSpec], Worker] = {}
_default = WorkerSpec()


def _workers() -> list[Worker]:
    return [worker for worker, owner in _owners.items() if owner == os.getpid()]


def _disown_workers() -> None:
    for worker in _owners:
        worker._disown()


os.register_at_fork(after_in_child=_disown_workers)


def default_spec() -> WorkerSpec:
    """What this process's workers are like, unless something else is asked for."""
    return _default


def set_default_spec(spec: WorkerSpec) -> None:
    global _default
    _default = spec


def worker_for(spec: WorkerSpec | None = None) -> Worker:
    """The one worker of this process for the spec, or for the default one."""
    spec = spec or _default
    key = os.getpid(), spec
    worker = _shared.get(key) or _shared.setdefault(key, Worker(spec))
    worker.spec = spec  # equal specs may differ in a cluster's time to join
    return worker


def stop_workers() -> None:
    for worker in _workers():
        worker.stop()
