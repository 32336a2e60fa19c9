"""Writing a capture: a zip file that holds one call. docs/dev/formats.md describes it."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

VERSION = 2
MANIFEST, MODULE, STABLEHLO = "capture.json", "module.hlo", "module.mlirbc"
UNCOMMITTED = "uncommitted"
_MEMBER_BYTES = 512
"""Room for a member's zip records, its NumPy header and its entry in an index."""


class Leaf(NamedTuple):
    """An argument or a result, as XLA sees it."""

    name: str | None
    """The array's pytree path."""
    dtype: str
    """NumPy's name for the element type."""
    dims: tuple[int, ...]
    weak_type: bool = False
    donated: bool = False


class Reason(NamedTuple):
    """A difference between two compiles that jax's caches look at. A side that lacks it has None."""

    kind: str
    """Of an array: "type" (weak types too), "sharding", "layout" or "donation". Of the arguments:
    "static"; a pytree's "structure", "node" or unnamed "data"; "passing", if one came, went or moved
    between position and keyword. "setting" is jax's configuration or mesh, and "option" is jit's or
    the compiler's. A new "function" object, one that jax "remade" itself, a "traced" body of a loop
    outside jit, or a backward pass "derived" from another trace. "caches" were cleared."""
    name: str
    old: str | None
    new: str | None


def index_of(group: str) -> str:
    """The member that lists the member of each of the "arguments" or the "results"."""
    return f"{group}.json"


def member(group: str, number: int) -> str:
    return f"{group}/{number}.npy"


def size_of(members: Mapping[str, bytes], array_bytes: Sequence[int]) -> int:
    """An upper bound on the size of a capture of these members and arrays."""
    parts = [*map(len, members.values()), *array_bytes]
    return sum(parts) + _MEMBER_BYTES * (len(parts) + 2)


def draft_of(stem: str, state: str) -> str:
    """A capture is "writing" while it is not whole, and "running" while it waits for results."""
    return f"{stem}.{state}"


class Draft:
    """A capture under a name of its own. The ledger gives it its final name once it is whole."""

    def __init__(self, stem: str, takes_results: bool) -> None:
        self.stem, self._takes_results = stem, takes_results
        self._writing, self._running = draft_of(stem, "writing"), draft_of(stem, "running")
        self._members: dict[object, str] = {}
        """By the type and the digest of their arrays."""

    def begin(self, members: Mapping[str, bytes], arguments: Iterable[Any]) -> None:
        with zipfile.ZipFile(self._writing, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
            self._add(archive, "arguments", arguments)
        os.replace(self._writing, self._running)

    def finish(self, results: Iterable[Any]) -> None:
        os.replace(self._running, self._writing)
        with zipfile.ZipFile(self._writing, "a") as archive:
            self._add(archive, "results", results if self._takes_results else [])

    def discard(self) -> None:
        for path in (self._writing, self._running):
            with suppress(OSError):
                os.unlink(path)

    def _add(self, archive: zipfile.ZipFile, group: str, arrays: Iterable[Any]) -> None:
        """Equal arrays are stored once."""
        import numpy as np

        index = []
        for number, given in enumerate(arrays):
            array, name = np.asarray(given, order="C"), member(group, number)
            digest = hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
            index.append(self._members.setdefault((array.dtype, array.shape, digest), name))
            if index[-1] == name:
                is_numpys = array.dtype.type.__module__ == "numpy"  # its files name no others
                stored = array if is_numpys else array.view(f"V{array.itemsize}")
                with archive.open(name, "w", force_zip64=True) as stream:
                    np.lib.format.write_array(stream, stored, allow_pickle=False)
        archive.writestr(index_of(group), json.dumps(index))
