"""Resident servers for tests. Each has a socket folder of its own."""

import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from support import Outcome, command_line, spawn
from xlatools.runtime.server import control


@dataclass
class Server:
    folder: Path

    def in_use(self):
        return patch.dict(os.environ, XLATOOLS_WORKER_DIR=str(self.folder))

    def status(self):
        with self.in_use():
            (found,) = control.servers()
        return found


@contextmanager
def running_server(folder):
    server = Server(folder)
    try:
        with server.in_use():
            started = spawn("worker", "start", "--idle", "1800")
        assert started.status == 0, started.err
        yield server
    finally:
        with server.in_use():
            control.stop()


def run_as_process(words, stdin=b"", **options):
    """With the pipes that the words name as /dev/fd/N."""
    line = command_line(*words)
    pipes = map(int, re.findall(r"/dev/fd/(\d+)", " ".join(line)))
    done = subprocess.run(
        line, input=stdin, capture_output=True, pass_fds=list(pipes), timeout=120, **options
    )
    out = done.stdout.decode(errors="replace")
    return Outcome.of(words, done.returncode, out, done.stderr.decode())
