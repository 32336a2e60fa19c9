"""All that the worker remembers for one connection. Only jax's own back ends are global."""

from itertools import count
from time import perf_counter
from typing import Any

from xlatools.runtime.protocol import wire
from xlatools.runtime.protocol.messages import Member


class State:
    def __init__(self, replies: int) -> None:
        self.kept: list[Any] = []
        """The executables of the last runs, if those are to be repeated."""
        self.replies = replies
        self.doing = "starting"
        self.jax: Any = None
        """The module, once some work has needed it."""
        self.loading_seconds = 0.0
        self.devices: dict[str, list[Any]] = {}
        """The devices of each platform, jax's default platform first."""
        self.failures: dict[str, str] = {}
        self.absent: dict[object, list[Any]] = {}
        """The devices that compilers have described, by target."""
        self.held: dict[int, Any] = {}
        """Arrays, executables and timed programs, by the numbers that the client chose."""
        self.reports: list[Any] = []
        """What the latest run gave to its program's listener."""
        self.spent: list[Any] = []
        """What takes long to free, and so is freed after the reply has gone."""
        self.member: Member | None = None
        self.rounds = count()
        """Numbers the exchanges with the cluster's other processes."""

    def clock(self) -> float:
        """In seconds. It stands still while jax loads."""
        return perf_counter() - self.loading_seconds

    def stage(self, doing: str) -> None:
        """Say what happens next, such as "compiling", for the error in case it fails."""
        self.doing = doing
        wire.send(self.replies, ("stage", doing))
