"""What all child processes share: how one starts, how it dies with its parent, and forks."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

_OUR_PATH = "import sys; sys.path[:] = sys.argv[1:]; "
# Another environment keeps its own path, and gets our package alone: not the folder that holds it.
_OUR_PACKAGE = (
    "import sys; from importlib import util; "
    "spec = util.spec_from_file_location('xlatools', sys.argv[1]); "
    "sys.modules['xlatools'] = package = util.module_from_spec(spec); "
    "spec.loader.exec_module(package); "
)


def python_command(
    module: str,
    *arguments: object,
    interpreter: str | None = None,
    path: Iterable[str] | None = None,
) -> list[str]:
    """The command line that calls `main(*arguments)` in one of our modules.

    By default it has this process's Python and import path. It never imports from the current
    folder, where a user's signal.py would hide Python's.
    """
    if interpreter:
        setup, path = _OUR_PACKAGE, [os.path.abspath(str(sys.modules["xlatools"].__file__))]
    else:
        setup, path = _OUR_PATH, map(os.path.abspath, sys.path) if path is None else path
    code = f"{setup}from {module} import main; main(*{arguments!a})"
    return [interpreter or sys.executable, "-Pc", code, *path]


def die_with_parent(lifeline: int, *, watch: bool = True) -> None:
    """`lifeline` is a pipe that nothing writes to. It closes when the parent ends, however it ends.

    On Linux that raises a signal, which kills even while XLA holds the interpreter lock. With
    `watch`, a thread waits for it too.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def wait() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    if watch:
        threading.Thread(target=wait, daemon=True).start()


class Fork:
    """As much of `subprocess.Popen` as a forked worker needs."""

    def __init__(self, pid: int, exit_status: Callable[[float | None], int]) -> None:
        """`exit_status` waits for so many seconds, and then raises TimeoutError."""
        self.pid, self._exit_status = pid, exit_status
        self.returncode: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            try:
                self.returncode = self._exit_status(timeout)
            except TimeoutError:
                raise subprocess.TimeoutExpired("the worker", timeout or 0) from None
        return self.returncode
