"""Running tasks in several processes, each with a worker of its own.

The standard pools give up, or wait for ever, when a process is killed. Here that costs one task.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from xlatools.engines.workers import release_workers, show_logs, shows_logs
from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.children import die_with_parent, python_command

Task = TypeVar("Task")
Reply = TypeVar("Reply")
Shared = TypeVar("Shared")

_MOST_JOBS = 8


def usual_jobs(platform: str) -> int:
    """One process for an accelerator, and otherwise one a core."""
    if platform not in ("cpu", "reference"):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


class _Job:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                python_command(__name__, theirs.fileno()),
                stdin=subprocess.PIPE,  # its lifeline
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # the parent answers Ctrl-C
            )

    def send(self, message: object) -> None:
        with suppress(OSError):  # if it is dead, reading from it says so
            wire.send(self.socket.fileno(), message)

    def stop(self) -> None:
        with self.process, self.socket:
            self.process.kill()


def in_processes(
    run: Callable[[Task, Shared], Reply],
    shared: Shared,
    next_task: Callable[[], Task | None],
    count: int,
) -> Generator[tuple[Task, Reply | None], None, None]:
    """Each task with `run(task, shared)`, as it ends; or with None, if its process died.

    `next_task` is asked whenever a process is free, until it has no task and none is running.
    """
    release_workers()  # they may hold a device that the others need
    idle: list[_Job] = []
    busy: dict[int, tuple[_Job, Task]] = {}
    try:
        while True:
            while len(busy) < count and (task := next_task()) is not None:
                is_new, job = not idle, idle.pop() if idle else _Job()
                busy[job.socket.fileno()] = job, task
                if is_new:
                    job.send((run, shared, shows_logs()))
                job.send(task)
            if not busy:
                return
            descriptor = wire.ready(busy, None)[0]
            job, task = busy[descriptor]
            try:
                reply = wire.receive(descriptor)
                idle.append(job)
            except (EOFError, OSError):
                job.stop()
                reply = None
            del busy[descriptor]
            yield task, reply
    finally:
        for job in (*idle, *(job for job, _ in busy.values())):
            job.stop()


def main(descriptor: int) -> None:
    """A job's own side."""
    die_with_parent(0)
    receive = partial(wire.receive, descriptor)
    run, shared, show_log = _with_parent(receive)
    show_logs(show_log)
    while True:
        _with_parent(partial(wire.send, descriptor, run(_with_parent(receive), shared)))


def _with_parent(talk: Callable[[], Any]) -> Any:
    """Send or receive, and exit quietly if the parent is gone. A task's own errors still show."""
    try:
        return talk()
    except (EOFError, ConnectionError):
        sys.exit()
