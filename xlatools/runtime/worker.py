"""The worker: a process of its own for XLA, so that a crash or a hang costs only that process.

This side imports neither jax nor NumPy, so a worker can start before anything else is loaded.
"""

from __future__ import annotations

import atexit
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from xlatools.diagnostics import EngineError
from xlatools.runtime import wire
from xlatools.text import shortened

_MAIN = "import sys; sys.path[:] = sys.argv[4:]; from xlatools.runtime.child import main; main()"
_FATAL = re.compile(r"^F\d{4} \S+\s+\d+ (.*)|^(\w*Error\b.*|LLVM ERROR.*|terminate called.*)", re.M)


@dataclass(frozen=True)
class Settings:
    """What cannot change once a worker has created its back end."""

    cpu_only: bool = False
    cpu_devices: int | None = None


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the stage that the worker was in."""


class Worker:
    """Calls functions in a process that has jax. A new process replaces one that died."""

    show_log = False
    """Whether XLA's log goes to standard error."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.stage = "starting"
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._pipes: list[int] = []
        self._ready = self._has_backend = False
        self._lock = threading.RLock()

    def start(self) -> None:
        """Start the process, if there is none, without waiting for it."""
        with self._lock:
            if self._process is not None:
                return
            requests, replies, lifeline = os.pipe(), os.pipe(), os.pipe()
            theirs = (requests[0], replies[1], lifeline[0])
            self._pipes = [requests[1], replies[0], lifeline[1]]
            self._log = None if self.show_log else _scratch_file()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, *map(str, theirs), *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=self._log or 2,
                stderr=self._log,
                pass_fds=theirs,
                start_new_session=True,
            )
            for descriptor in theirs:
                os.close(descriptor)
            atexit.register(self.stop)

    def stop(self) -> None:
        """End the process and all that it started."""
        process, self._process = self._process, None
        if process is None:
            return
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for descriptor in self._pipes:
            os.close(descriptor)
        if self._log:
            self._log.close()
        self._ready = self._has_backend = False
        atexit.unregister(self.stop)

    def configure(self, settings: Settings) -> None:
        """Use these settings from now on. That replaces a process which already used others."""
        with self._lock:
            if settings != self.settings and self._has_backend:
                self.stop()
            self.settings = settings

    def call(
        self, function: str, *arguments: Any, timeout: float | None = None, backend: bool = True
    ) -> Any:
        """The result of `function`, which is "module:name", in the worker.

        The time that jax takes to load does not count against `timeout`. Without `backend`, the
        function must not touch devices.
        """
        with self._lock:
            if self._process is not None and self._process.poll() is not None:
                self.stop()
            self.start()
            if not self._ready:
                self.stage = "loading jax"
                self._exchange(None, None)
                self._ready = True
            if backend and not self._has_backend:
                self._has_backend = True
                self._exchange(("xlatools.runtime.backend:start", (self.settings,)), None)
            return self._exchange((function, arguments), timeout)

    def _exchange(self, request: object, timeout: float | None) -> Any:
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            if request is not None:
                self.stage = "receiving the request"
                wire.send(self._pipes[0], request)
            while (reply := wire.receive(self._pipes[1], deadline))[0] == "stage":
                self.stage = reply[1]
        except (EOFError, BrokenPipeError):
            raise self._crash() from None
        except TimeoutError:
            self.stop()
            message = f"XLA timed out after {timeout:g} s while {self.stage}"
            raise EngineError(
                "engine.timeout", message, "raise --timeout, or look for an endless loop"
            ) from None
        except KeyboardInterrupt:
            self.stop()
            raise Interrupted(self.stage) from None
        except BaseException:
            self.stop()
            raise
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def _crash(self) -> EngineError:
        assert self._process is not None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status, said = self._process.returncode or 0, self._last_words()
        self.stop()
        if status == -signal.SIGKILL:
            message = f"XLA was killed while {self.stage}, most likely for lack of memory"
            return EngineError("engine.memory", message, "use smaller shapes, or free some memory")
        how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        message = f"XLA crashed ({how}) while {self.stage}{said and ': ' + said}"
        return EngineError(
            "engine.crash",
            message,
            "-v shows its log; `hlo reduce` finds a small case that crashes",
        )

    def _last_words(self) -> str:
        if self._log is None:
            return ""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 1 << 16, max(size - (1 << 16), 0))
        fatal = _FATAL.findall(tail.decode(errors="replace"))
        return shortened("".join(fatal[-1]).strip(), 300) if fatal else ""


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # works on a full or read-only disk
        return os.fdopen(os.memfd_create("xla-log"), "w+b")
    return tempfile.TemporaryFile()


_shared: dict[int, Worker] = {}


def shared_worker() -> Worker:
    """The one worker that all of this process's work goes to."""
    return _shared.setdefault(os.getpid(), Worker())
