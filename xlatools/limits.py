"""The limits past which input is refused. docs/limits.md explains them."""

import os
import re
import resource
import time
from functools import cache
from pathlib import Path

from xlatools.diagnostics import EngineError, InputError
from xlatools.text import PREFIXES, bytes_text, shortened

NESTING = 64
"""Tuples in tuples, brackets in brackets, and computations that call computations."""

RANK = 32
"""Dimensions of an array that is run. A shape that is only described may have any number."""

FILE_BYTES = 2 << 30
"""A module or a text file, after decompression."""


OLDEST_JAX, NEWEST_JAX = "0.10.2", "0.12.2"
"""The releases that are tested. A later one is used for as long as it has what we call."""


def deadline_in(seconds: float | None) -> float:
    """The time of `monotonic` at which a timeout ends; never, for None or 0."""
    return time.monotonic() + (seconds or float("inf"))


def unsupported_jax(error: Exception) -> EngineError:
    """The error for a jax that lacks a name which we use, or takes other arguments for it."""
    from importlib.metadata import version

    said = shortened(str(error).strip().partition("\n")[0], 200)
    message = (
        f"jax {version('jax')} with jaxlib {version('jaxlib')} lacks something that xlatools "
        f"needs ({said}); the tested releases are {OLDEST_JAX} to {NEWEST_JAX}"
    )
    hint = f"upgrade xlatools, or pip install 'jax=={NEWEST_JAX}'"
    return EngineError("device.jax", message, hint)


def conversion_seconds(size: int) -> float:
    """For XLA to turn so many bytes of StableHLO into HLO."""
    return 20 + size // 100_000


def conversion_bytes(size: int) -> int:
    return (2 << 30) + 100 * size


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


def parse_amount(text: str, option: str, unit: str) -> int:
    """`1e12`, `2.5T`, `16GB` (powers of 1000) or `16GiB` (of 1024). `unit` is "b" or "flop"."""
    from decimal import Decimal

    amount = rf"(\d{{1,30}}\.?\d{{0,30}}(?:e[+-]?\d{{1,2}})?) *(?:([{PREFIXES}])(i?))?(b|flops?)?"
    found = re.fullmatch(amount, text.strip().replace("_", ""), re.I | re.A)
    if found is None or not (found[4] or unit).lower().startswith(unit):
        hint = "write 500000, 16GB or 16GiB" if unit == "b" else "write 500000, 1e12 or 2.5T"
        raise InputError("usage", f"cannot read {text!r} as {option}", hint)
    power = PREFIXES.index(found[2].upper()) + 1 if found[2] else 0
    return int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)
