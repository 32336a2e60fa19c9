"""The user's command as a child: signals and the terminal pass through, and nothing outlives us."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from xlatools.diagnostics import InputError

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_ON = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGWINCH)
_GUARD = "trap '' INT TERM HUP QUIT USR1 USR2 TSTP TTIN TTOU; echo; read line || kill -KILL 0"
"""Leads the script's process group, and ends it all if our end of its pipe closes without a line."""
_GRACE_SECONDS = 3


class Script:
    """The running script. It has its own process group, so each signal reaches it once, from us."""

    def __init__(self, child: subprocess.Popen[bytes], guard: subprocess.Popen[bytes]) -> None:
        self._child, self._guard, self._group = child, guard, guard.pid
        self.status: int | None = None
        """The script's exit status, or minus the signal that ended it."""
        self.interruption: int | None = None
        """The last signal that told it to end."""
        self._was_suspended = False
        self._terminal: int | None = None
        self._plan: list[tuple[float, int]] | None = None

    def send(self, number: int) -> bool:
        """Signal the script's process group. False if no process is there to get the signal."""
        try:
            os.killpg(self._group, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def pass_on(self, number: int, frame: FrameType | None) -> None:
        self.interruption = number if number in _ENDING else self.interruption
        self._was_suspended |= number == signal.SIGTSTP
        self.send(number)

    def stop(self, delay: float = _GRACE_SECONDS) -> None:
        """Send SIGTERM after the delay, and later SIGKILL, to what has not ended by then."""
        if self._plan is None:
            start = time.monotonic() + delay
            self._plan = [(start, signal.SIGTERM), (start + _GRACE_SECONDS, signal.SIGKILL)]

    def is_running(self) -> bool:
        """True until the script exits with 0 by itself, or all that it started has been ended."""
        if self._plan and time.monotonic() > self._plan[0][0]:
            self.send(self._plan.pop(0)[1])
        if self.status is None:
            pid, state = os.waitpid(self._child.pid, os.WNOHANG | os.WUNTRACED)
            if pid and os.WIFSTOPPED(state):
                self._on_stop(os.WSTOPSIG(state))
            elif pid:
                self.status = self._child.returncode = os.waitstatus_to_exitcode(state)
                self._guard.communicate(b"\n")
                if self.status or self.interruption:
                    self.stop(_GRACE_SECONDS if self.interruption else 0)
        return self.status is None or (bool(self._plan) and self.send(0))

    def _on_stop(self, number: int) -> None:
        """Do a shell's part: lend the terminal to a debugger, and let Ctrl-Z stop us too."""
        needs_terminal = number in (signal.SIGTTIN, signal.SIGTTOU)
        if needs_terminal and self._lend_terminal():
            self.send(signal.SIGCONT)
        elif needs_terminal or self._was_suspended or self._terminal is not None:
            # With the terminal lent, the rest of our pipeline has not had the Ctrl-Z.
            stopping = os.getpid() if self._terminal is None else -os.getpgrp()
            self.take_terminal_back()
            os.kill(stopping, signal.SIGSTOP)
            self._was_suspended = False
            self.send(signal.SIGCONT)

    def _lend_terminal(self) -> bool:
        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
                os.tcsetpgrp(terminal.fileno(), self._group)
                self._terminal = os.dup(terminal.fileno())
        return self._terminal is not None

    def take_terminal_back(self) -> None:
        if self._terminal is not None:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            with suppress(OSError):
                os.tcsetpgrp(self._terminal, os.getpgrp())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(self._terminal)
            self._terminal = None


@contextmanager
def running(
    command: Sequence[str], environment: Mapping[str, str], stdout: int | None = None
) -> Iterator[Script]:
    """Leaving the block while the script is running kills it."""
    pipe = subprocess.PIPE
    with ExitStack() as stack:
        guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=pipe, stdout=pipe, process_group=0
        )
        stack.enter_context(guard)
        assert guard.stdout
        guard.stdout.readline()
        try:
            child = subprocess.Popen(
                command, env=environment, stdout=stdout, process_group=guard.pid, close_fds=False
            )
        except OSError as error:
            is_python = command[0].endswith(".py")
            hint = f"name its Python too: -- python {command[0]}" if is_python else None
            message = f"cannot run {command[0]}: {error.strerror}"
            raise InputError("capture.command", message, hint) from None
        script = Script(child, guard)
        stack.callback(script.take_terminal_back)
        stack.enter_context(_handling(_PASSED_ON, script.pass_on))
        try:
            yield script
        finally:
            if script.status is None:
                script.send(signal.SIGKILL)
                child.wait()


@contextmanager
def interruptible() -> Iterator[None]:
    """For long work while a script runs: a signal to end also raises KeyboardInterrupt."""
    handlers = {int(number): signal.getsignal(number) for number in _ENDING}

    def interrupt(number: int, frame: FrameType | None) -> None:
        if callable(handler := handlers[number]):
            handler(number, frame)
        raise KeyboardInterrupt

    with _handling(_ENDING, interrupt):
        yield


@contextmanager
def _handling(
    numbers: Sequence[int], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with ExitStack() as stack:
        for number in numbers:
            if signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
