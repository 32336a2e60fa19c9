"""Starting a worker's process: afresh, or as a fork of one that has loaded jax."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from xlatools.runtime.interpreters import without_our_path
from xlatools.runtime.protocol import wire
from xlatools.runtime.streams import fill_standard_streams

_OUR_PATH = "import sys; sys.path[:] = sys.argv[1:]; "
# Another environment keeps its own path, and gets our package alone: not the folder that holds it.
_OUR_PACKAGE = (
    "import sys; from importlib import util; "
    "spec = util.spec_from_file_location('xlatools', sys.argv[1]); "
    "sys.modules['xlatools'] = package = util.module_from_spec(spec); "
    "spec.loader.exec_module(package); "
)


class Child(Protocol):
    """A `subprocess.Popen`, or a fork."""

    pid: int
    returncode: int | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...


Launch = Callable[[Sequence[int], int], Child]
"""Starts a worker, given the descriptors of its pipes and of its log."""

fork_worker: Callable[[Sequence[int], int, Mapping[str, str]], Child | None] | None = None
"""A call on the resident server has loaded jax already, and sets this. It may decline."""


def launch(
    interpreter: str | None, environment: Mapping[str, str], descriptors: Sequence[int], log: int
) -> Child:
    forked = interpreter is None and fork_worker and fork_worker(descriptors, log, environment)
    return forked or _spawn("main", interpreter, environment, descriptors, log)


def _spawn(
    module: str,
    interpreter: str | None,
    environment: Mapping[str, str],
    descriptors: Sequence[int],
    log: int,
) -> subprocess.Popen[bytes]:
    """A process that calls `main(*descriptors)` in a module of `runtime/worker`."""
    if interpreter is None:
        interpreter, setup, paths = sys.executable, _OUR_PATH, sys.path
    else:
        setup, paths = _OUR_PACKAGE, [str(sys.modules["xlatools"].__file__)]
        environment = without_our_path(environment)
    code = f"{setup}from xlatools.runtime.worker.{module} import main; main(*{list(descriptors)})"
    return subprocess.Popen(
        [interpreter, "-Pc", code, *map(os.path.abspath, paths)],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=descriptors,
        start_new_session=True,
        env=environment,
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
        """It waits until jax is loaded. If the server has died, the worker starts afresh."""
        try:
            socket.send_fds(self._socket, [b"w"], [*descriptors, log])
            return _ServersChild(self, wire.receive(self._socket.fileno()))
        except (OSError, EOFError):
            self.stop()
            return launch(self._interpreter, self.environment, descriptors, log)
        except BaseException:
            self.stop()
            raise

    def exit_status(self, timeout: float | None) -> int:
        """Of its worker, which counts as killed if the server is gone. Raises TimeoutError."""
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
        """Let go of it. A forked copy of its parent does only this."""
        self._process.poll()
        self._socket.close()


class _ServersChild:
    def __init__(self, server: ForkServer, pid: int) -> None:
        self._server, self.pid = server, pid
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            try:
                self.returncode = self._server.exit_status(timeout)
            except TimeoutError:
                raise subprocess.TimeoutExpired("the worker", timeout or 0) from None
        return self.returncode
