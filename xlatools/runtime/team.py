"""The workers of a cluster that this process owns: all of them, or just one.

Every call goes to each of them, and the first one's result comes back. If one dies or hangs,
all are ended.
"""

from __future__ import annotations

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import ceil

from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.runtime.cluster import Cluster
from xlatools.runtime.worker import Member, Process, Setback, Settings, Worker, exchange
from xlatools.text import listed

_LEAVE_SECONDS = 10
_LOOPBACK = "127.0.0.1"
_TASK = r"/job:\w+/replica:\d+/task:(\d+)"


class Team(Worker):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self.cluster = cluster
        joins = cluster.coordinator is not None
        self.indices = [cluster.process_id] if joins else list(range(cluster.processes))
        self._broken: XlatoolsError | None = None
        """Why a cluster that others started is gone, which it then is for good."""

    def require(self, *, cpu_only: bool = False, cpu_devices: int = 1) -> None:
        """Have exactly these devices in each process: their numbers depend on it."""
        self.configure(Settings(cpu_only, cpu_devices))

    def stop(self) -> None:
        if self.cluster.coordinator and self._has_backend:
            self._leave()
        self._abandon()

    def _launch(self) -> None:
        if self._broken:
            raise self._broken
        host = (self.cluster.coordinator or f"{_LOOPBACK}:").rpartition(":")[0].strip("[]")
        # gRPC would go through the web's proxy even to reach this machine.
        environment = {**os.environ, "no_grpc_proxy": host}
        for _ in self.indices:
            self.processes.append(Process(self.show_log, environment))

    def _replace_dead(self) -> None:
        """A death between two calls is reported by the second."""

    def _start_backend(self) -> None:
        cluster = self.cluster
        address = cluster.coordinator or f"{_LOOPBACK}:{_free_port()}"
        seconds = ceil(min(cluster.join_seconds, 86400))
        members = [
            Member(
                address,
                i,
                cluster.processes,
                seconds,
                cluster.accelerator if cluster.coordinator else i,
            )
            for i in self.indices
        ]
        start = "xlatools.runtime.backend:start"
        requests = [(start, (replace(self.settings, member=member),)) for member in members]
        self._exchange(requests, seconds + _LEAVE_SECONDS)

    def _recover(self, setback: Setback) -> XlatoolsError:
        blame = self._blame_others if self.cluster.coordinator else self._blame_own
        error = blame(setback)
        self._abandon()
        return error

    def _blame_own(self, setback: Setback) -> XlatoolsError:
        """The first to fall is the cause. Those that then lose it fail in their turn."""
        if setback.kind == "timeout":
            return self._hung(setback)
        culprit, error = setback.workers[0], setback.error
        for process in self.processes:
            if _has_ended(process) and not _lost_peers(process.log()):
                return self._died(process)
        if lost := self._lost(culprit):
            return lost
        return error if error.status != 3 else _named(error, self._name(culprit))

    def _blame_others(self, setback: Setback) -> XlatoolsError:
        (process,) = self.processes
        if setback.kind == "error" and self._has_backend and self._leave():
            return setback.error  # all met the same fault, and can start afresh
        if setback.kind == "timeout":
            self._broken = self._hung(setback)
        elif setback.kind == "error" and not re.search(
            "(?i)gloo|nccl|coordinat", str(setback.error)
        ):
            self._broken = _named(setback.error, self._name(process))
        else:
            own = self._died(process) if setback.kind == "crash" else setback.error
            self._broken = self._lost(process) or own
        return self._broken

    def _leave(self) -> bool:
        """Whether all left together."""
        with suppress(Setback):
            exchange(self.processes, [("xlatools.runtime.peers:leave", ())], _LEAVE_SECONDS)
            return True
        return False

    def _name(self, process: Process) -> str:
        return f"process {self.indices[self.processes.index(process)]}"

    def _died(self, process: Process) -> EngineError:
        fault = process.crash().diagnostics[0]
        message = f"{self._name(process)} died: {fault.message}"
        return EngineError("cluster.died", message, fault.hint)

    def _hung(self, setback: Setback) -> EngineError:
        working = [p for p in setback.workers if not p.stage.startswith("waiting for process")]
        said = setback.error.diagnostics[0]
        limit = said.message.partition(" while ")[0]
        if not working:
            late = setback.workers[0].stage.removeprefix("waiting for ")
            return EngineError(said.rule, f"{limit}: {late} did not answer", said.hint)
        doing = listed(f"{self._name(p)} was {p.stage}" for p in working)
        return EngineError(said.rule, f"{limit}: {doing}", said.hint)

    def _lost(self, process: Process) -> EngineError | None:
        """The error for the processes that this one's log says are gone."""
        lost = _lost_peers(process.log())
        if not lost:
            return None
        names = listed(f"process {i}" for i in lost)
        if not self._has_backend:
            message = f"{names} did not join the cluster within {self.cluster.join_seconds:g} s"
            hint = "start every process with the same --coordinator and --processes"
            return EngineError("cluster.join", message, hint)
        message = f"{names} died or stopped answering"
        return EngineError("cluster.died", message, "its own output may say why")


def _has_ended(process: Process) -> bool:
    with suppress(Exception):
        process.child.wait(0.05)
    return process.child.returncode is not None


def _lost_peers(log: str) -> Sequence[int]:
    """Who a process that jax.distributed ended had lost."""
    for heading in ("tasks are unhealthy", "timed out task names", "Some timed out task"):
        if found := re.search(rf"{heading}[^/]*((?:\s*{_TASK})+)", log):
            return sorted(set(map(int, re.findall(_TASK, found[1]))))
    return [0] if "JAX distributed service detected fatal errors" in log else []


def _named(error: XlatoolsError, name: str) -> XlatoolsError:
    fault = error.diagnostics[0]
    if not fault.rule.startswith("engine.") or fault.rule == "engine.option":
        return error
    return error.of([replace(fault, message=f"{name}: {fault.message}")])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return int(probe.getsockname()[1])


_shared: dict[int, Team] = {}


def shared_team(cluster: Cluster) -> Team:
    """The one team of this process. That of another cluster is ended."""
    team = _shared.get(os.getpid())
    if team and replace(team.cluster, join_seconds=cluster.join_seconds) != cluster:
        team.stop()
        team = None
    team = _shared[os.getpid()] = team or Team(cluster)
    team.cluster = cluster
    return team
