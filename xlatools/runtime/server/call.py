"""One call, in a fork of the server: it takes on the caller's state, and runs the command line."""

import atexit
import fcntl
import os
import resource
import signal
import socket
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from xlatools.runtime.protocol.children import die_with_parent
from xlatools.runtime.server import forks
from xlatools.runtime.server.conditions import Conditions, process_status
from xlatools.runtime.server.link import MOST_DESCRIPTORS, Link

Program = Callable[[Sequence[str]], object]
"""Runs a command line, and raises SystemExit."""

_PER_CALL_LIMITS = (
    resource.RLIMIT_CPU,
    resource.RLIMIT_FSIZE,
    resource.RLIMIT_MEMLOCK,
    resource.RLIMIT_NOFILE,
    resource.RLIMIT_NPROC,
)


def run(caller: Link, call: dict[str, Any], program: Program, conditions: Conditions) -> NoReturn:
    """Until the caller says "go", a failure here only makes it run the command line itself."""
    status = 3
    try:
        os.setsid()
        caller.send(("forked", os.getpid()))
        _take_descriptors(caller, call["descriptors"])
        _take_attributes(caller.peer)
        forks.set_environment(call["environment"])
        tempfile.tempdir = None
        sys.argv = call["argv"]
        forks.allow_forked_workers(conditions)
        caller.send(("ready", os.getpid()))
        caller.socket.settimeout(None)
        caller.receive()
        status = _exit_status(program)
        # The caller need not wait while this process's memory is freed, and nor need its pipes.
        for number in call["descriptors"]:
            os.close(number)
        caller.send(("ended", status))
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    finally:
        os._exit(status)


def _exit_status(program: Program) -> int:
    """Run the program, and do what Python does at exit."""
    status = 0
    try:
        program(sys.argv[1:])
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
    except Exception:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
    return status


def _take_descriptors(caller: Link, numbers: Sequence[int]) -> None:
    """Have the caller's folder, and its open files under the same numbers."""
    assert isinstance(caller.socket, socket.socket)
    received = socket.recv_fds(caller.socket, 1, MOST_DESCRIPTORS + 2)[1]
    received.append(caller.socket.detach())
    lowest = max([2, *numbers]) + 1
    moved = [fcntl.fcntl(number, fcntl.F_DUPFD_CLOEXEC, lowest) for number in received]
    for number in (*received, 0, 1, 2):
        os.close(number)
    caller.socket = socket.socket(fileno=moved.pop())
    lifeline, folder, *files = moved
    # A caller that dies before this never says "go". A thread would keep the call from forking.
    die_with_parent(lifeline, watch=False)
    os.fchdir(folder)
    os.close(folder)
    for file, number in zip(files, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    forks.open_streams(numbers)


def _take_attributes(pid: int) -> None:
    status = process_status(pid)
    os.umask(int(status["Umask"], 8))
    ignored = int(status["SigIgn"], 16)
    defaults = {signal.SIGINT: signal.default_int_handler}
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        is_ignored = ignored >> (number - 1) & 1
        signal.signal(
            number, signal.SIG_IGN if is_ignored else defaults.get(number, signal.SIG_DFL)
        )
    for limit in _PER_CALL_LIMITS:
        resource.setrlimit(limit, resource.prlimit(pid, limit))
    os.setpriority(os.PRIO_PROCESS, 0, os.getpriority(os.PRIO_PROCESS, pid))
