"""The limits past which input is refused. docs/limits.md explains them."""

import os
import resource
from functools import cache
from pathlib import Path

from xlatools.diagnostics import EngineError
from xlatools.text import bytes_text

NESTING = 64
"""Tuples in tuples, brackets in brackets, and computations that call computations."""

RANK = 32
"""Dimensions of an array that is run. A shape that is only described may have any number."""

FILE_BYTES = 2 << 30
"""A module or a text file, after decompression."""


@cache
def memory_bytes() -> int:
    """The memory that this process may use: the machine's, or a lower cap that was set on it."""
    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    caps.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for name in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        try:
            caps.append(int(Path(name).read_text()))
        except (OSError, ValueError):
            continue
    return min(cap for cap in caps if cap > 0)


def require_memory(size: int, what: str) -> None:
    """Refuse, before anything is allocated, what cannot fit in this machine's memory."""
    if size > memory_bytes():
        raise EngineError(
            "limit.memory",
            f"{what} needs {bytes_text(size)}, but this machine has {bytes_text(memory_bytes())}",
            "use smaller shapes; `hlo stats` and `hlo compile` work at any size",
        )
