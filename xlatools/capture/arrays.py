"""Looking at the script's arrays and copying them, wherever they live, and leaving no mark on them."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .jax_private import alias, on_host

_BLOCK = 1 << 18
"""Elements that are checked at a time, so that the temporaries stay in the cache."""


def is_whole(array: Any) -> bool:
    """True if this process has the whole array, and its devices hold no partial sums."""
    if not isinstance(array, jax.Array):
        return True
    is_unreduced = getattr(getattr(array.sharding, "spec", None), "unreduced", None)
    return bool(array.is_fully_addressable or array.is_fully_replicated) and not is_unreduced


def is_on_host(array: Any) -> bool:
    """True for host memory, which may be a NumPy array's or a file's, and so change at any time."""
    if not isinstance(array, jax.Array):
        return True
    sharding = array.sharding
    return (
        "host" in (sharding.memory_kind or "") or next(iter(sharding.device_set)).platform == "cpu"
    )


def copies_of(arrays: Sequence[Any], spare: Iterable[Any] = ()) -> list[Any]:
    """A copy of each. What is on an accelerator is copied there.

    `spare` are earlier copies whose memory may be used again: fresh pages cost five times the copying.
    """
    copies = room_for(arrays, kinds_of(arrays), spare)
    fill(copies, arrays)
    return copies


def kinds_of(arrays: Sequence[Any]) -> list[Any]:
    """The shape and type of each array that NumPy is to copy, and None for any other."""
    return [(x.shape, x.dtype) if is_on_host(x) and is_whole(x) else None for x in arrays]


def room_for(arrays: Sequence[Any], kinds: Sequence[Any], spare: Iterable[Any]) -> list[Any]:
    """The half of `copies_of` that need not wait for the arrays to be computed."""
    free: dict[object, list[Any]] = defaultdict(list)
    for x in spare:
        if isinstance(x, np.ndarray):
            free[x.shape, x.dtype].append(x)
    others = [x for x, kind in zip(arrays, kinds, strict=True) if kind is None]
    copied = iter(jax.device_put(others, may_alias=False) if others else ())
    return [
        next(copied) if kind is None else old.pop() if (old := free[kind]) else np.empty(*kind)
        for kind in kinds
    ]


def fill(copies: Sequence[Any], arrays: Sequence[Any]) -> None:
    for copy, array in zip(copies, arrays, strict=True):
        if isinstance(copy, np.ndarray):
            copy[...] = on_host(array)


def not_finite(arrays: Sequence[Any]) -> dict[int, str]:
    """The kind, "nan" or "inf", of each array that holds one, by its number. Waits for them."""
    pieces = [
        (i, x) for i, array in enumerate(arrays) if is_float(array.dtype) for x in _shards(array)
    ]
    finite = [
        _is_finite_on_host(x) if is_on_host(x) else _is_finite_on_device(x) for _, x in pieces
    ]
    found: dict[int, str] = {}
    for (i, x), is_finite in zip(pieces, finite, strict=True):
        if not is_finite and found.get(i) != "nan":
            found[i] = "nan" if np.isnan(np.asarray(x)).any() else "inf"
    return found


def digest(patterns: Iterable[Any], values: Iterable[Any] = ()) -> bytes:
    """A hash of where the NaNs and infinities are in `patterns`, and of all bits of `values`."""
    hashed = hashlib.sha256()
    for x in (np.asarray(shard) for array in patterns for shard in _shards(array)):
        for mask in (np.isnan(x), np.isinf(x), x == np.inf):
            hashed.update(np.packbits(mask).tobytes())
    for shard in (shard for array in values for shard in _shards(array)):
        hashed.update(np.asarray(shard).tobytes())
    return hashed.digest()


@cache
def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.inexact))


def _shards(array: Any) -> list[Any]:
    """The shards that this process has. One copy of a replicated array is enough."""
    array = alias(array)
    if not isinstance(array, jax.Array) or array.sharding.num_devices == 1:
        return [array]
    count = len(array.sharding.addressable_devices)
    return [
        array.addressable_data(i) for i in range(count)[: 1 if array.is_fully_replicated else None]
    ]


def _is_finite_on_host(shard: Any) -> bool:
    flat = np.asarray(shard).reshape(-1)
    return all(np.isfinite(flat[i : i + _BLOCK]).all() for i in range(0, flat.size, _BLOCK))


_is_finite_on_device = jax.jit(lambda shard: jnp.isfinite(shard).all())
