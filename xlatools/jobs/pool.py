"""Running tasks in several processes, each with a worker of its own.

The standard pools give up, or wait for ever, when a process is killed. Here that costs one task.
Their processes also import from the current folder, where a user's signal.py would hide Python's.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Generic, TypeVar

from xlatools.engines.workers import release_workers, show_logs, shows_logs

Task = TypeVar("Task")
Reply = TypeVar("Reply")
Shared = TypeVar("Shared")

_MOST_JOBS = 8
_MAIN = (
    f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
)


def usual_jobs(platform: str) -> int:
    """One process for an accelerator, and otherwise one a core."""
    if platform not in ("cpu", "reference"):
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


class _Job:
    def __init__(self, run: Callable[[Any, Any], object], shared: object) -> None:
        self.pipe, theirs = Pipe()
        with theirs:
            number, path = theirs.fileno(), map(os.path.abspath, sys.path)
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", _MAIN, str(number), *path],
                stdin=subprocess.PIPE,
                pass_fds=[number],
                start_new_session=True,  # the parent answers Ctrl-C
            )
        with suppress(OSError):  # if it is dead, reading from it says so
            self.pipe.send((run, shared, shows_logs()))

    def stop(self) -> None:
        with self.process, self.pipe:
            self.process.kill()


class Pool(Generic[Task, Reply]):
    """Each process gets `shared` once, and calls `run(task, shared)`."""

    def __init__(self, run: Callable[[Task, Shared], Reply], shared: Shared, count: int) -> None:
        release_workers()  # they may hold a device that the others need
        self._start, self._count = partial(_Job, run, shared), count
        self._idle: list[_Job] = []
        self._busy: dict[_Job, Task] = {}

    @property
    def has_room(self) -> bool:
        return len(self._busy) < self._count

    @property
    def is_busy(self) -> bool:
        return bool(self._busy)

    def submit(self, task: Task) -> None:
        job = self._idle.pop() if self._idle else self._start()
        self._busy[job] = task
        with suppress(OSError):
            job.pipe.send(task)

    def next_done(self) -> tuple[Task, Reply | None]:
        """Waits for a task to end. It has no reply if its process was killed, or crashed."""
        ready = wait([job.pipe for job in self._busy])
        job = next(job for job in self._busy if job.pipe in ready)
        try:
            reply = job.pipe.recv()
        except (EOFError, OSError):
            job.stop()
            return self._busy.pop(job), None
        self._idle.append(job)
        return self._busy.pop(job), reply

    def close(self) -> None:
        for job in (*self._idle, *self._busy):
            job.stop()


def serve(descriptor: int) -> None:
    """A job's own side."""
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # The parent kills a job whose pipe closes, so it stays open until any traceback is out.
    pipe = Connection(descriptor)
    run, shared, show_log = _with_parent(pipe.recv)
    show_logs(show_log)
    while True:
        _with_parent(partial(pipe.send, run(_with_parent(pipe.recv), shared)))


def _with_parent(talk: Callable[[], Any]) -> Any:
    """It ends quietly if the parent is gone. The same errors from a task must be seen."""
    try:
        return talk()
    except (EOFError, ConnectionError):
        sys.exit()


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent never writes to this pipe
    os._exit(1)
