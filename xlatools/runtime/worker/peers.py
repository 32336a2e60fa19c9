"""The other processes of a cluster, as one of them sees them. Runs in the worker.

Without a cluster, each function gives what it would for a cluster of one. What arrives from
the network is JSON and raw array data, and is never unpickled.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import HEARTBEAT_SECONDS, LEAVE_SECONDS
from xlatools.runtime.worker import jaxlib_private
from xlatools.runtime.worker.jax_loading import load_jax
from xlatools.runtime.worker.state import State
from xlatools.values.deferred import Array

_FOREVER_MS = 2**31 - 1  # the parent keeps the deadline


def join(state: State, request: messages.Join) -> None:
    member, jax = request.member, load_jax(state)
    state.stage(f"joining the cluster at {member.coordinator}")
    host = member.loopback_host
    if host:
        jaxlib_private.keep_cpu_collectives_on(host)
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        member.coordinator,
        member.processes,
        member.index,
        local_device_ids=member.accelerator,
        cluster_detection_method="deactivate",
        initialization_timeout=_FOREVER_MS // 1000,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        shutdown_timeout_seconds=LEAVE_SECONDS,
        coordinator_bind_address=member.coordinator if host else None,
    )
    state.member = member


def leave(state: State, request: messages.Leave) -> None:
    state.stage("leaving the cluster")
    load_jax(state).distributed.shutdown()


def gathered(state: State, data: bytes) -> list[bytes]:
    """What each process passes, in the order of the processes."""
    if state.member is None:
        return [data]
    store, number = jaxlib_private.cluster_store(), next(state.rounds)
    store.key_value_set_bytes(f"xlatools/{number}/{state.member.index}", data)
    found = []
    for i in range(state.member.processes):
        state.stage(f"waiting for process {i}")
        found.append(store.blocking_key_value_get_bytes(f"xlatools/{number}/{i}", _FOREVER_MS))
    if number:  # whoever began this round has read the one before
        store.key_value_delete(f"xlatools/{number - 1}/{state.member.index}")
    return found


def meet(state: State) -> None:
    """Wait until every process has come here."""
    gathered(state, b".")


def agree(state: State, request: messages.Agree) -> Any:
    value = request.value
    return (
        value
        if state.member is None
        else json.loads(gathered(state, json.dumps(value).encode())[0])
    )


def pooled(
    state: State, mine: Mapping[int, tuple[Any, Sequence[Array]]]
) -> list[tuple[Any, Sequence[Array]]]:
    """The entries of all processes, in the order of their keys. Each is JSON, and some arrays."""
    entries = dict(mine)
    if state.member is not None:
        for data in gathered(state, _packed(mine)):
            entries |= _unpacked(data)
    return [entries[key] for key in sorted(entries)]


def _packed(entries: Mapping[int, tuple[Any, Sequence[Array]]]) -> bytes:
    header = [
        [key, label, [[x.dtype.name, x.shape] for x in arrays]]
        for key, (label, arrays) in entries.items()
    ]
    contents = (x.tobytes() for _, arrays in entries.values() for x in arrays)
    return b"".join([json.dumps(header).encode(), b"\n", *contents])


def _unpacked(data: bytes) -> dict[int, tuple[Any, Sequence[Array]]]:
    offset = data.index(b"\n") + 1
    entries: dict[int, tuple[Any, Sequence[Array]]] = {}
    for key, label, shapes in json.loads(data[:offset]):
        arrays = []
        for dtype, dims in shapes:
            flat = np.frombuffer(data, dtype, np.prod(dims, dtype=int), offset)
            arrays.append(flat.reshape(dims))
            offset += flat.nbytes
        entries[key] = label, arrays
    return entries
