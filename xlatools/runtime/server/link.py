"""Where servers listen, and the messages on their sockets.

Every command loads this file, so it imports only what Python has loaded anyway.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from typing import Any

VERSION = 1
"""A request is (VERSION, verb, content). The verbs "status" and "stop" work across versions."""
PATIENCE_SECONDS = 3
"""A server that is silent for so long counts as dead."""
MOST_DESCRIPTORS = 250
"""What one message can carry."""
PREFIX, SUFFIX = "xlatools-", ".sock"


def folder_path() -> str:
    if path := os.environ.get("XLATOOLS_WORKER_DIR"):
        return path
    if path := os.environ.get("XDG_RUNTIME_DIR"):
        return f"{path}/xlatools"
    return f"{os.environ.get('TMPDIR') or '/tmp'}/xlatools-worker-{os.geteuid()}"


class Folder:
    """The open folder of the sockets. Raises OSError unless only this user can enter it."""

    def __init__(self, path: str) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        found = os.fstat(self.descriptor)
        if found.st_uid != os.geteuid() or found.st_mode & 0o077:
            os.close(self.descriptor)
            raise PermissionError(0, "other users can enter it")

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *raised: object) -> None:
        os.close(self.descriptor)

    def address(self, name: str) -> str:
        """A socket's path, which is as short as it must be, and stays in the checked folder."""
        return f"/proc/self/fd/{self.descriptor}/{name}"

    def addresses(self) -> list[str]:
        names = sorted(os.listdir(self.descriptor))
        return [self.address(n) for n in names if n.startswith(PREFIX) and n.endswith(SUFFIX)]


class Link:
    """One end of a connection. Raises OSError if the other is another user's, or is gone."""

    def __init__(self, connected: "socket") -> None:
        from _socket import SO_PEERCRED, SOL_SOCKET

        self.socket = connected
        self.peer, uid, _ = memoryview(connected.getsockopt(SOL_SOCKET, SO_PEERCRED, 12)).cast("I")
        if uid != os.geteuid():
            connected.close()
            raise PermissionError(0, "it belongs to another user")

    @staticmethod
    def to(address: str) -> "Link":
        import _socket  # `socket` would take a tenth of a served call

        connecting = _socket.socket(_socket.AF_UNIX)
        connecting.settimeout(PATIENCE_SECONDS)
        try:
            connecting.connect(address)
        except OSError:
            connecting.close()
            raise
        return Link(connecting)

    def __enter__(self) -> "Link":
        return self

    def __exit__(self, *raised: object) -> None:
        self.socket.close()

    def send(self, message: "Any") -> None:
        body = marshal.dumps(message, 4)
        self.socket.sendall(len(body).to_bytes(4) + body)

    def receive(self) -> "Any":
        body = self._read(int.from_bytes(self._read(4)))
        try:
            return marshal.loads(body)
        except (EOFError, ValueError, TypeError):
            raise ConnectionError("the message is damaged") from None

    def send_descriptors(self, descriptors: list[int]) -> None:
        from _socket import SCM_RIGHTS, SOL_SOCKET

        packed = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)
        self.socket.sendmsg([b"."], [(SOL_SOCKET, SCM_RIGHTS, packed)])

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self.socket.recv(min(size - len(data), 1 << 16))):
                raise ConnectionError("the other side is gone")
            data += part
        return data


def introduction() -> "dict[str, Any]":
    """What a server must know to tell whether it can stand in for this process."""
    script_folder = os.path.dirname(os.path.realpath(sys.argv[0]))
    has_script_folder = not sys.flags.safe_path and sys.path[:1] == [script_folder]
    flags = sys.flags
    return {
        "installation": [sys.prefix, sys.version, __file__],
        "path": sys.path[1:] if has_script_folder else sys.path,
        "options": [flags.optimize, flags.utf8_mode, flags.dev_mode, sys.warnoptions],
        "environment": dict(os.environ),
    }
