"""Starting, listing and stopping servers."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields

from xlatools.diagnostics import EngineError, InputError
from xlatools.runtime.protocol.children import python_command
from xlatools.runtime.server import link
from xlatools.text import shortened


@dataclass(frozen=True)
class Server:
    pid: int
    refusal: str | None = "it does not answer"
    """Why the server would not serve this process."""
    python: str | None = None
    jax: str | None = None
    idle_seconds: float | None = None
    served: int = 0
    declined: int = 0
    running: int = 0


def servers() -> list[Server]:
    return _ask_all("status")


def stop() -> list[Server]:
    """End every server in the folder. Their running calls finish."""
    return _ask_all("stop")


def start(idle_seconds: float, loader: str) -> tuple[Server, bool]:
    """A server that serves this process, and whether it is new."""
    if sys.platform != "linux":
        raise InputError("worker.platform", "the server runs only on Linux")
    with _locked_folder(create=True) as folder:
        older = folder.addresses()
        for server in _answers(older, "status"):
            if not server.refusal:
                return server, False
        why = _launch(idle_seconds, loader)
        new = [address for address in folder.addresses() if address not in older]
        for server in _answers(new, "status"):
            if not server.refusal:
                return server, True
            why = server.refusal
        list(_answers(new, "stop"))
    message = f"the server did not start: {why or 'it ended without a word'}"
    raise EngineError("worker.start", message, "commands work without it")


def _launch(idle_seconds: float, loader: str) -> str:
    """Wait until a new server listens, or has ended. Gives the last line that it wrote."""
    arguments = time.time_ns(), os.path.abspath(link.folder_path()), idle_seconds, loader
    path = link.introduction()["path"]
    output = subprocess.run(
        python_command("xlatools.runtime.server.main", *arguments, path=path),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ).stdout
    return shortened(output.decode(errors="replace").strip().rpartition("\n")[2], 300)


def _ask_all(verb: str) -> list[Server]:
    if not os.path.isdir(link.folder_path()):
        return []
    with _locked_folder() as folder:
        return list(_answers(folder.addresses(), verb))


@contextmanager
def _locked_folder(create: bool = False) -> Iterator[link.Folder]:
    """The lock makes two that start a server at once share one."""
    path = link.folder_path()
    try:
        if create:
            os.makedirs(path, 0o700, exist_ok=True)
        folder = link.Folder(path)
    except OSError as error:
        message = f"cannot keep the server's socket in {path}: {error.strerror}"
        hint = "set XLATOOLS_WORKER_DIR to a new folder, or to one of yours with mode 700"
        raise InputError("worker.folder", message, hint) from None
    with folder:
        fcntl.flock(folder.descriptor, fcntl.LOCK_EX)
        yield folder


def _answers(addresses: list[str], verb: str) -> Iterator[Server]:
    for address in addresses:
        try:
            server = link.Link.to(address)
        except ConnectionRefusedError:  # a server that was killed left it
            _remove(address)
            continue
        except OSError:
            continue
        with server:
            try:
                server.send((link.VERSION, verb, link.introduction()))
                answer = server.receive()
            except TimeoutError:
                answer = {}
                if verb == "stop" and server.peer:
                    os.kill(server.peer, signal.SIGKILL)
            except OSError:
                continue
        if verb == "stop":
            _remove(address)
        known = {field.name for field in fields(Server)} & answer.keys()
        yield Server(server.peer, **{name: answer[name] for name in known})


def _remove(address: str) -> None:
    with suppress(OSError):
        os.unlink(address)
