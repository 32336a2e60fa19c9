"""Workers that are forks; and the fork server, which has no back end, so no threads and no device."""

import os
import signal
import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NoReturn

from xlatools.runtime.protocol import wire
from xlatools.runtime.worker import main as worker


def main(descriptor: int) -> None:
    """For each set of descriptors that it gets, it sends a worker's id, and later its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker.load_handlers(with_jax=True)
    with socket.socket(fileno=descriptor) as parent, suppress(ConnectionError):
        while received := socket.recv_fds(parent, 1, 4)[1]:
            pid = fork_worker(received[:-1], received[-1])
            for each in received:
                os.close(each)
            wire.send(descriptor, pid)
            wire.send(descriptor, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def fork_worker(pipes: Sequence[int], log: int, prepare: Callable[[], None] = lambda: None) -> int:
    """The id of a new worker, which starts a session. It first calls `prepare`."""
    if (pid := os.fork()) == 0:
        _be_worker(pipes, log, prepare)
    return pid


def _be_worker(pipes: Sequence[int], log: int, prepare: Callable[[], None]) -> NoReturn:
    try:
        os.setsid()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        for low, high in pairwise([2, *sorted(pipes), os.sysconf("SC_OPEN_MAX")]):
            os.closerange(low + 1, high)
        prepare()
        worker.main(*pipes)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
