"""Making a fork like a process that was just started; and workers that are forks of a call."""

import os
import sys
import threading
from collections.abc import Collection, Mapping, Sequence
from io import TextIOWrapper

from xlatools.runtime import launch
from xlatools.runtime.server.conditions import Conditions

_MOST_GROWTH_BYTES = 256 << 20
_replaced: list[object] = []
"""Old streams. Freeing one would write out what the parent has yet to write."""


def set_environment(wanted: Mapping[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def open_streams(open_descriptors: Collection[int]) -> None:
    """New objects for the standard streams: the old ones know things about other files."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, new = getattr(sys, name), None
        _replaced.append(old)
        if number in open_descriptors:
            binary = os.fdopen(number, "wb" if number else "rb", closefd=False)
            by_line = number == 2 or old.write_through or os.isatty(number)
            new = TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def allow_forked_workers(conditions: Conditions) -> None:
    """From now on a worker is a fork of this process, which has jax but never makes a back end."""
    size = _size()

    def fork(
        descriptors: Sequence[int], log: int, environment: Mapping[str, str]
    ) -> launch.Child | None:
        # Another thread may hold a lock, and a fork would keep large arrays from being freed.
        if threading.active_count() > 1 or _size() > size + _MOST_GROWTH_BYTES:
            return None
        if conditions.changed_variable(environment):
            return None

        def prepare() -> None:
            open_streams(range(3))
            set_environment({**environment, **conditions.set_by_imports})

        return launch.fork(descriptors, log, prepare)

    launch.fork_worker = fork


def _size() -> int:
    with open("/proc/self/statm", "rb") as pages:
        return int(pages.read().split()[0]) * os.sysconf("SC_PAGESIZE")
