"""Starting a worker's process: afresh, or as a fork of one that has loaded part of what it needs."""

from __future__ import annotations

import gc
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from xlatools import runtime
from xlatools.runtime.interpreters import without_our_path
from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.children import Fork, python_command
from xlatools.runtime.streams import fill_standard_streams

Child = subprocess.Popen[bytes] | Fork
_YOUNG_OBJECTS = 2000
"""Python's own threshold for collecting, which a command has raised."""

Launch = Callable[[Sequence[int], int], Child]
"""Starts a worker, given the descriptors of its pipes and of its log."""


def _fork_command(
    descriptors: Sequence[int], log: int, environment: Mapping[str, str]
) -> Child | None:
    """A command's first worker shares its imports, if it has done no work yet. Only Linux forks safely."""
    is_fresh = "numpy" not in sys.modules and threading.active_count() == 1
    if not (
        runtime.is_command and sys.platform == "linux" and is_fresh and environment == os.environ
    ):
        return None
    import_module("numpy")  # both need it
    return fork(descriptors, log, partial(gc.set_threshold, _YOUNG_OBJECTS))


fork_worker: Callable[[Sequence[int], int, Mapping[str, str]], Child | None] = _fork_command
"""Forks a worker, or declines. A call on the resident server has jax loaded, and sets its own."""


def launch(
    interpreter: str | None, environment: Mapping[str, str], descriptors: Sequence[int], log: int
) -> Child:
    forked = interpreter is None and fork_worker(descriptors, log, environment)
    return forked or _spawn("main", interpreter, environment, descriptors, log)


def fork(descriptors: Sequence[int], log: int, prepare: Callable[[], None]) -> Fork:
    """A worker that is a fork of this process."""
    from xlatools.runtime.worker import fork_server

    pid = fork_server.fork_worker(descriptors, log, prepare)
    return Fork(pid, partial(_exit_status, pid))


def _exit_status(pid: int, timeout: float | None) -> int:
    """Raises TimeoutError."""
    start = time.monotonic()
    try:
        while not (ended := os.waitpid(pid, 0 if timeout is None else os.WNOHANG))[0]:
            if time.monotonic() >= start + (timeout or 0):
                raise TimeoutError
            time.sleep(0.002)
    except ChildProcessError:  # another process's child, or SIGCHLD is ignored
        return 0
    return os.waitstatus_to_exitcode(ended[1])


def _spawn(
    module: str,
    interpreter: str | None,
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    log: int,
) -> subprocess.Popen[bytes]:
    """A process that calls `main(*descriptors)` in a module of `runtime/worker`."""
    return subprocess.Popen(
        python_command(f"xlatools.runtime.worker.{module}", *descriptors, interpreter=interpreter),
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=descriptors,
        start_new_session=True,
        env=without_our_path(environment) if interpreter else environment,
    )


class ForkServer:
    """A process that loads jax once, and then forks a worker on demand, one at a time."""

    def __init__(self, interpreter: str | None, environment: Mapping[str, str]) -> None:
        fill_standard_streams()
        self._interpreter, self.environment = interpreter, environment
        self._socket, theirs = socket.socketpair()
        with theirs:
            arguments = interpreter, environment, [theirs.fileno()], subprocess.DEVNULL
            self._process = _spawn("fork_server", *arguments)

    @property
    def is_open(self) -> bool:
        return self._socket.fileno() >= 0

    def launch(self, descriptors: Sequence[int], log: int) -> Child:
        """Fork a worker once jax is loaded. If the server has died, the worker starts afresh."""
        try:
            socket.send_fds(self._socket, [b"w"], [*descriptors, log])
            return Fork(wire.receive(self._socket.fileno()), self._exit_status)
        except (OSError, EOFError):
            self.stop()
            return launch(self._interpreter, self.environment, descriptors, log)
        except BaseException:
            self.stop()
            raise

    def _exit_status(self, timeout: float | None) -> int:
        """The worker's exit status; killed, if the server is gone. Raises TimeoutError."""
        deadline = None if timeout is None else time.monotonic() + timeout
        with suppress(EOFError, ConnectionError):
            if self.is_open:
                wire.ready([self._socket.fileno()], deadline)  # a message is never read in part
                return int(wire.receive(self._socket.fileno()))
        return -signal.SIGKILL

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self.close()

    def close(self) -> None:
        """Let go of the server without ending it, as a forked copy of its parent must."""
        self._process.poll()
        self._socket.close()
