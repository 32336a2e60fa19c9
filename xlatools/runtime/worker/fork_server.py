"""The fork server's own side. It never makes a back end, so it has no threads and holds no device."""

import os
import signal
import socket
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from xlatools.runtime.protocol import wire
from xlatools.runtime.worker import main as worker


def main(descriptor: int) -> None:
    """For each set of descriptors that it gets, it sends a worker's id, and later its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    worker.load_jax()
    with socket.socket(fileno=descriptor) as parent, suppress(ConnectionError):
        while received := socket.recv_fds(parent, 1, 4)[1]:
            if (pid := os.fork()) == 0:
                parent.close()
                _be_worker(received[:-1], received[-1])
            os.setpgid(pid, pid)
            for each in received:
                os.close(each)
            wire.send(descriptor, pid)
            wire.send(descriptor, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _be_worker(pipes: Sequence[int], log: int) -> NoReturn:
    try:
        os.dup2(log, 1)
        os.dup2(log, 2)
        worker.main(*pipes)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
