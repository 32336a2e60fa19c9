"""The processes of a cluster that this process owns: all of them, or just one.

Every request goes to each of them, and the first one's result comes back. If one dies or hangs,
all are ended.
"""

import os
import re
import socket
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.runtime.cluster import JOIN_SECONDS, Cluster
from xlatools.runtime.launch import launch
from xlatools.runtime.process import Connection, Process, Setback, exchange
from xlatools.runtime.protocol.messages import LEAVE_SECONDS, Join, Leave, Member, Settings
from xlatools.text import listed, shortened

_LOOPBACK = "127.0.0.1"

_OF_NETWORK = re.compile(r"gloo|nccl|coordinat", re.IGNORECASE)
_ENDED_BY_CLUSTER = "JAX distributed service detected fatal errors"
_HEADINGS = ("tasks are unhealthy", "timed out task names")
_TASK = r"(?:/job:\w+/replica:\d+/task:)?(\d+)"


class ClusterConnection(Connection):
    def __init__(
        self,
        cluster: Cluster,
        interpreter: str | None,
        environment: Mapping[str, str],
        show_log: bool,
    ) -> None:
        self.cluster = cluster
        joins = cluster.coordinator is not None
        self.indices = [cluster.process_id] if joins else list(range(cluster.processes))
        self._joining = False
        if any(name.lower().endswith("_proxy") for name in environment):
            # gRPC would go through the web's proxy even to reach this machine.
            host = (cluster.coordinator or f"{_LOOPBACK}:").rpartition(":")[0]
            environment = {**environment, "no_grpc_proxy": host.strip("[]")}
        start = partial(launch, interpreter, environment)
        super().__init__([Process(start, show_log, keep_log=True) for _ in self.indices])

    def has_died(self) -> bool:
        """A death between two requests is reported by the second."""
        return False

    def close(self) -> None:
        if self.cluster.coordinator and self.has_backend:
            self._leave()
        self.abandon()

    def start_backend(
        self, settings: Settings, timeout: float | None, cluster: Cluster | None = None
    ) -> None:
        """`cluster` has the present time to join."""
        cluster = self.cluster = cluster or self.cluster
        address = cluster.coordinator or f"{_LOOPBACK}:{_free_port()}"
        members = [
            Member(address, i, cluster.processes, cluster.accelerator if cluster.coordinator else i)
            for i in self.indices
        ]
        self._joining = True
        try:
            self._exchange(list(map(Join, members)), cluster.join_seconds)
        finally:
            self._joining = False
        super().start_backend(settings, max(timeout or JOIN_SECONDS, cluster.join_seconds))

    def _recover(self, setback: Setback) -> XlatoolsError:
        joined = self.cluster.coordinator is not None
        try:
            if joined and setback.kind == "error" and self.has_backend and self._leave():
                return setback.error  # all met the same fault, and can start afresh
            error = self._explained(setback)
        finally:
            self.abandon()
        self.lasting_error = error if joined else None  # others started it, so it is gone for good
        return error

    def _leave(self) -> bool:
        """Ask all processes to leave the cluster. True if they left together."""
        with suppress(Setback):
            exchange(self.processes, [Leave()], LEAVE_SECONDS + 2)
            return True
        return False

    # Naming the cause

    def _explained(self, setback: Setback) -> XlatoolsError:
        """Blame the first process that died; the others only lost their connection."""
        if setback.kind == "timeout":
            return self._absent() if self._joining else self._hung(setback)
        for process in self.processes:
            if _has_ended(process) and _ENDED_BY_CLUSTER not in process.log():
                fault = process.crash().diagnostics[0]
                message = f"{self._name(process)} died: {fault.message}"
                hint = (
                    "see that its port is free, and its host's name right"
                    if self._joining
                    else None
                )
                return EngineError("cluster.died", message, hint or fault.hint)
        (process,) = setback.workers
        own_fault = setback.kind == "error" and not _OF_NETWORK.search(str(setback.error))
        if own_fault or _ENDED_BY_CLUSTER not in process.log():
            return _named(setback.error, self._name(process))
        return self._lost(process)

    def _name(self, process: Process) -> str:
        return f"process {self.indices[self.processes.index(process)]}"

    def _absent(self) -> EngineError:
        others = [i for i in range(self.cluster.processes) if [i] != self.indices]
        who = f"process {others[0]}" if len(others) == 1 else f"some of processes {listed(others)}"
        message = f"{who} did not join the cluster within {self.cluster.join_seconds:g} s"
        hint = "start each with the same --coordinator and --processes, or raise --timeout"
        return EngineError("cluster.join", message, hint)

    def _hung(self, setback: Setback) -> EngineError:
        said = setback.error.diagnostics[0]
        working = [p for p in setback.workers if not p.stage.startswith("waiting for process")]
        if stopped := [self._name(p) for p in setback.workers if _is_stopped(p)]:
            why = f"a signal had stopped {listed(stopped)}"
        elif working:
            why = listed(f"{self._name(p)} was still {p.stage}" for p in working)
        else:
            why = f"{setback.workers[0].stage.removeprefix('waiting for ')} did not answer"
        hint = f"{said.hint}, or for a collective that some process never reaches"
        return EngineError(said.rule, f"{said.message.partition(' while ')[0]}: {why}", hint)

    def _lost(self, process: Process) -> EngineError:
        """The error for a process that jax.distributed ended. Its log says who is gone."""
        log, own = process.log(), self.indices[self.processes.index(process)]
        hint = "its own output may say why"
        lists = (re.search(rf"{heading}.*\n((?:{_TASK}\n)+)", log) for heading in _HEADINGS)
        named = next((re.findall(_TASK, found[1]) for found in lists if found), [])
        lost = sorted(set(map(int, named)))
        if own in lost and (first := re.search(rf"first task at the barrier: {_TASK}", log)):
            return EngineError("cluster.died", f"process {first[1]} left the cluster early", hint)
        if self._joining and not lost:
            said = shortened(log.partition("absl::Status: ")[2].partition("\n")[0], 300)
            message = f"process {own} could not join the cluster: {said}"
            return EngineError("cluster.join", message, "give each process its own --process-id")
        names = listed(f"process {i}" for i in lost or [0])  # the coordinator cannot name itself
        return EngineError("cluster.died", f"{names} died or stopped answering", hint)


def _has_ended(process: Process) -> bool:
    """A process that is dying closes its sockets a moment before it can be waited for."""
    with suppress(subprocess.TimeoutExpired):
        process.child.wait(0.1)
    return process.child.returncode is not None


def _is_stopped(process: Process) -> bool:
    with suppress(OSError, AttributeError):
        flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, process.child.pid, flags) is not None
    return False


def _named(error: XlatoolsError, name: str) -> XlatoolsError:
    fault = error.diagnostics[0]
    if not fault.rule.startswith("engine.") or fault.rule == "engine.option":
        return error
    return error.of([replace(fault, message=f"{name}: {fault.message}")])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])
