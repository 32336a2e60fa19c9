"""A worker's child process, and the pipes to it."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

from xlatools import runtime
from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.runtime.launch import Launch
from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.messages import LOADING, VERSION, R, Request, Run, Settings, Start
from xlatools.runtime.streams import fill_standard_streams
from xlatools.text import shortened

if TYPE_CHECKING:
    from xlatools.runtime.cluster import Cluster

_FATAL = re.compile(r"^F\d{4} \S+\s+\d+ (.*)|^(\w*Error\b.*|LLVM ERROR.*|terminate called.*)", re.M)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the stage that the worker was in."""


class Setback(Exception):
    """A request that went wrong, with the processes at fault. All are still as it left them."""

    def __init__(self, kind: str, workers: Sequence[Process], error: XlatoolsError) -> None:
        super().__init__(kind)
        self.kind = kind
        """"error" if the handler raised one; otherwise "crash" or "timeout"."""
        self.workers, self.error = workers, error


class Process:
    """One child process, and the pipes to it."""

    def __init__(self, launch: Launch, show_log: bool, keep_log: bool = False) -> None:
        """A log that is both kept and shown appears when the process ends."""
        fill_standard_streams()
        requests, replies, lifeline = os.pipe(), os.pipe(), os.pipe()
        with suppress(AttributeError, OSError):  # on Linux, large arrays then cross in fewer turns
            for end, _ in (requests, replies):
                fcntl.fcntl(end, fcntl.F_SETPIPE_SZ, 1 << 18)
        theirs = (requests[0], replies[1], lifeline[0])
        self.requests, self.replies, self._lifeline = requests[1], replies[0], lifeline[1]
        os.set_blocking(self.requests, False)
        self.stage = LOADING
        self._log = None if show_log and not keep_log else _scratch_file()
        self._echo = show_log
        log = self._log.fileno() if self._log else 2
        try:
            self.child = launch(theirs, log)
        except BaseException:
            self._close_files()
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def end(self) -> None:
        """End the process, and all that it started."""
        with suppress(OSError):
            if self.child.returncode is None:  # a new fork may not have its group yet
                os.kill(self.child.pid, signal.SIGKILL)
        with suppress(OSError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        if self._echo and sys.stderr:
            sys.stderr.write(self.log())
        self.close()

    def close(self) -> None:
        """Let go of the pipes and the log. A forked copy of the parent does only this."""
        self.child.poll()
        self._close_files()

    def _close_files(self) -> None:
        for descriptor in (self.requests, self.replies, self._lifeline):
            os.close(descriptor)
        if self._log:
            self._log.close()

    def log(self) -> str:
        """The end of the process's log, if that was kept."""
        if self._log is None:
            return ""
        size = os.fstat(self._log.fileno()).st_size
        tail = os.pread(self._log.fileno(), 1 << 16, max(size - (1 << 16), 0))
        return tail.decode(errors="replace")

    def crash(self) -> EngineError:
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(5)
        status = self.child.returncode or 0
        if status == -signal.SIGKILL:
            message = f"XLA was killed while {self.stage}, most likely for lack of memory"
            return EngineError("engine.memory", message, "use smaller shapes, or free some memory")
        fatal = _FATAL.findall(self.log())
        said = f": {shortened(''.join(fatal[-1]).strip(), 300)}" if fatal else ""
        how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        return EngineError(
            "engine.crash",
            f"XLA crashed ({how}) while {self.stage}{said}",
            "-v shows its log; `hlo reduce` finds a small case that crashes",
        )


def exchange(
    processes: Sequence[Process], requests: Sequence[Request[Any]] | None, timeout: float | None
) -> Any:
    """Send each process its request, and wait for all. Gives the first's result, or raises Setback."""
    deadline = None if timeout is None else time.monotonic() + timeout
    busy = {process.replies: process for process in processes}
    process, result = processes[0], None
    try:
        for process, request in zip(processes, requests or (), strict=False):
            process.stage = "receiving the request"
            wire.send(process.requests, request, deadline)
        while runtime.wanted_later and requests and isinstance(requests[0], Run):
            import_module(runtime.wanted_later.pop())
        while busy:
            for descriptor in wire.ready(busy, deadline):
                process = busy[descriptor]
                kind, content = wire.receive(descriptor, deadline)
                if kind == "error":
                    raise Setback(kind, [process], content)
                if kind == "stage":
                    if timeout is not None and LOADING in (process.stage, content):
                        deadline = None if content == LOADING else time.monotonic() + timeout
                    process.stage = content
                else:
                    del busy[descriptor]
                    result = content if process is processes[0] else result
    except (EOFError, BrokenPipeError):
        raise Setback("crash", [process], process.crash()) from None
    except TimeoutError:
        late = list(busy.values())
        message = f"XLA timed out after {timeout:g} s while {late[0].stage}"
        hint = "raise --timeout, or look for an endless loop"
        raise Setback("timeout", late, EngineError("engine.timeout", message, hint)) from None
    return result


class Connection:
    """A worker's processes, from their start to their end. Without a cluster there is one."""

    def __init__(self, processes: list[Process]) -> None:
        self.processes = processes
        """Empty once the connection is closed."""
        self.has_backend = self.holds_accelerator = self._is_ready = False
        self.lasting_error: XlatoolsError | None = None
        """Why the connection closed, if no new one can take its place."""

    def has_died(self) -> bool:
        return any(process.child.poll() is not None for process in self.processes)

    def close(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        """End the processes at once."""
        processes, self.processes = self.processes, []
        self.has_backend = self.holds_accelerator = False
        for process in processes:
            process.end()

    def wait_until_ready(self) -> None:
        """A process first tells its version of the protocol, and then that it has loaded jaxlib."""
        if self._is_ready:
            return
        if (version := self._exchange(None, None)) != VERSION:
            self.abandon()
            message = f"the worker speaks version {version} of the protocol, not {VERSION}"
            raise EngineError("engine.protocol", message, "give both sides the same xlatools")
        try:
            self._exchange(None, None)
        except XlatoolsError:
            self.abandon()
            raise
        self._is_ready = True

    def start_backend(
        self, settings: Settings, timeout: float | None, cluster: Cluster | None = None
    ) -> None:
        try:
            self.holds_accelerator = self.call(Start(settings), timeout)
        except XlatoolsError as error:
            self.abandon()
            if error.rule != "engine.timeout":
                raise
            message = f"jax's devices did not open within {timeout:g} s"
            hint = (
                "raise --timeout; one host of a TPU slice waits until the others start too; "
                "--cluster runs the command on all"
            )
            raise EngineError("device.timeout", message, hint) from None
        self.has_backend = True

    def call(self, request: Request[R], timeout: float | None) -> R:
        reply: R = self._exchange([request] * len(self.processes), timeout)
        return reply

    def _exchange(self, requests: Sequence[Request[Any]] | None, timeout: float | None) -> Any:
        try:
            return exchange(self.processes, requests, timeout)
        except Setback as setback:
            error = self._recover(setback)
        except KeyboardInterrupt:
            stage = self.processes[0].stage
            self.abandon()
            raise Interrupted(stage) from None
        except BaseException:
            self.abandon()
            raise
        raise error

    def _recover(self, setback: Setback) -> XlatoolsError:
        if setback.kind != "error":
            self.abandon()
        return setback.error


def _scratch_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # works on a full or read-only disk
        return os.fdopen(os.memfd_create("xla-log"), "w+b")
    return tempfile.TemporaryFile()
