"""Making a fork like a process that was just started; and workers that are forks of a call."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from io import TextIOWrapper
from itertools import pairwise
from typing import NoReturn

from xlatools.runtime import launch
from xlatools.runtime.server.conditions import Conditions
from xlatools.runtime.worker.main import main as worker_main

_MOST_GROWTH_BYTES = 256 << 20
_replaced: list[object] = []
"""Old streams. Freeing one would write out what the parent has yet to write."""


def set_environment(wanted: Mapping[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def open_streams(open_descriptors: Collection[int]) -> None:
    """New objects for the standard streams: the old ones know things about other files."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, new = getattr(sys, name), None
        _replaced.append(old)
        if number in open_descriptors:
            binary = os.fdopen(number, "wb" if number else "rb", closefd=False)
            by_line = number == 2 or old.write_through or os.isatty(number)
            new = TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def allow_forked_workers(conditions: Conditions) -> None:
    """From now on a worker is a fork of this process, which has jax but never makes a back end."""
    size = _size()

    def fork(
        descriptors: Sequence[int], log: int, environment: Mapping[str, str]
    ) -> launch.Child | None:
        # Another thread may hold a lock, and a fork would keep large arrays from being freed.
        if threading.active_count() > 1 or _size() > size + _MOST_GROWTH_BYTES:
            return None
        if conditions.changed_variable(environment):
            return None
        if (pid := os.fork()) == 0:
            _be_worker(descriptors, log, {**environment, **conditions.set_by_imports})
        with suppress(OSError):
            os.setpgid(pid, pid)  # on both sides, so that the group exists whichever is first
        return _Fork(pid)

    launch.fork_worker = fork


def _size() -> int:
    with open("/proc/self/statm", "rb") as pages:
        return int(pages.read().split()[0]) * os.sysconf("SC_PAGESIZE")


def _be_worker(descriptors: Sequence[int], log: int, environment: Mapping[str, str]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for low, high in pairwise([2, *sorted(descriptors), os.sysconf("SC_OPEN_MAX")]):
            os.closerange(low + 1, high)
        open_streams(range(3))
        set_environment(environment)
        worker_main(*descriptors)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Fork:
    """As much of `subprocess.Popen` as a worker needs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self, timeout: float | None = None) -> int:
        start = time.monotonic()
        while (status := self._reap(0 if timeout is None else os.WNOHANG)) is None:
            if timeout is not None and time.monotonic() > start + timeout:
                raise subprocess.TimeoutExpired("the worker", timeout)
            time.sleep(0.002)
        return status

    def _reap(self, options: int) -> int | None:
        if self.returncode is None:
            try:
                pid, state = os.waitpid(self.pid, options)
            except ChildProcessError:  # another process's child, or SIGCHLD is ignored
                pid, state = self.pid, 0
            if pid:
                self.returncode = os.waitstatus_to_exitcode(state)
        return self.returncode
