"""The server's own process, once it has loaded everything. It only checks callers, and forks."""

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import Any

from xlatools.runtime.server import call, link
from xlatools.runtime.server.conditions import Conditions, Sources


class Listener:
    def __init__(
        self, program: call.Program, conditions: Conditions, sources: Sources, idle_seconds: float
    ) -> None:
        self._program, self._conditions, self._sources = program, conditions, sources
        self._idle_seconds = idle_seconds
        self._last_use = time.monotonic()
        self._calls: dict[int, link.Link] = {}
        """The callers of the running calls, by each call's process."""
        self._served = self._declined = 0
        self._is_ending = False

    def listen(self, folder_path: str) -> None:
        self._folder = link.Folder(folder_path)
        self._address = self._folder.address(f"{link.PREFIX}{os.urandom(6).hex()}{link.SUFFIX}")
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(self._address)
        self._socket.listen(socket.SOMAXCONN)
        self._signals, self._wakeup = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)

    def serve(self) -> None:
        """Serve until stopped, stale or idle. Calls that are running then finish by themselves."""
        try:
            while not self._is_ending:
                left = (
                    3600 if self._calls else self._last_use + self._idle_seconds - time.monotonic()
                )
                waited = [self._socket.fileno(), self._signals]
                ready = select.select(waited, [], [], min(max(left, 0), 3600))[0]
                if self._signals in ready:
                    os.read(self._signals, 4096)
                    self._reap()
                if self._socket.fileno() in ready:
                    self._accept()
                elif left <= 0:
                    break
        finally:
            with suppress(OSError):
                os.unlink(self._address)

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_ending |= number != signal.SIGCHLD

    def _reap(self) -> None:
        """A call tells its own exit status. But only its parent knows which signal killed it."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._last_use = time.monotonic()
                with suppress(OSError), self._calls.pop(ended[0]) as caller:
                    caller.send(("ended", os.waitstatus_to_exitcode(ended[1])))

    def _accept(self) -> None:
        with suppress(OSError):
            caller = link.Link(self._socket.accept()[0])
            try:
                caller.socket.settimeout(link.PATIENCE_SECONDS / 3)
                self._answer(caller, *caller.receive())
            except (KeyError, TypeError, ValueError):
                pass  # not a request of ours
            finally:
                if caller not in self._calls.values():
                    caller.socket.close()

    def _answer(self, caller: link.Link, version: int, verb: str, content: Any) -> None:
        if version == link.VERSION:
            refusal = self._refusal(caller.peer, content)
        else:
            refusal = "it has another version of xlatools"
        if verb != "call":
            self._is_ending |= verb == "stop"
            caller.send(self._status(refusal))
        elif refusal:
            self._declined += 1
            caller.send(("declined", refusal))
        else:
            self._fork(caller, content)

    def _refusal(self, pid: int, caller: dict[str, Any]) -> str | None:
        if path := self._sources.changed():
            self._is_ending = True
            return f"{path} has changed, so it ends"
        difference = self._conditions.difference(pid, caller)
        return difference and f"it has {difference}"

    def _status(self, refusal: str | None) -> dict[str, Any]:
        return {
            "python": sys.executable,
            "jax": sys.modules["jax"].__version__,
            "idle_seconds": self._idle_seconds,
            "served": self._served,
            "declined": self._declined,
            "running": len(self._calls),
            "refusal": refusal,
        }

    def _fork(self, caller: link.Link, content: dict[str, Any]) -> None:
        if pid := os.fork():
            self._calls[pid] = caller
            self._served += 1
            return
        signal.set_wakeup_fd(-1)
        for other in (self._socket, *(each.socket for each in self._calls.values())):
            other.close()
        for descriptor in (self._signals, self._wakeup, self._folder.descriptor):
            os.close(descriptor)
        call.run(caller, content, self._program, self._conditions)
