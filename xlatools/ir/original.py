"""The StableHLO that a module was read from, which XLA can be given in the module's place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple


class Original(NamedTuple):
    code: str | bytes
    jaxlib: str
    """The release that is known to read the code."""
    platform_index: int = 0
    sizes: Mapping[int, Sequence[int]] | None = None
    """The dimensions of the code's dynamic parameters, by position."""
    unused: frozenset[int] = frozenset()
    """The module's parameters that the code does not take."""
    variants: Mapping[str, Callable[[], Any]] = {}
    """For each other platform of an export, a function that reads its module and notes."""
