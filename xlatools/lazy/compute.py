"""Computing pending nodes, with one compilation for each distinct graph."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xlatools.engines.buffers import Buffer, Compiled
from xlatools.engines.case import Case
from xlatools.engines.reference import ReferenceEngine
from xlatools.harness.options import RunOptions
from xlatools.harness.prepare import prepare
from xlatools.lazy.graph import Node, Round, Trace, record
from xlatools.lazy.replicas import replication, rounds_behind
from xlatools.programs.numeric import all_reduce
from xlatools.runtime.devices import REFERENCE
from xlatools.values.deferred import Array

CACHED_GRAPHS = 256


class CacheInfo(NamedTuple):
    compiles: int
    """The graphs that XLA was given to compile."""
    hits: int
    """The runs that reused one."""


class _Cache:
    def __init__(self) -> None:
        self.entries: OrderedDict[object, Compiled] = OrderedDict()
        self.compiles = self.hits = 0

    def get(self, trace: Trace, devices: tuple[str, ...]) -> Compiled:
        key = trace.key, devices
        compiled = self.entries.pop(key, None) or Compiled(
            prepare(trace.module(len(devices)), RunOptions())[0], devices
        )
        if compiled.load():
            self.compiles += 1
        else:
            self.hits += 1
        self.entries[key] = compiled
        if len(self.entries) > CACHED_GRAPHS:
            self.entries.popitem(last=False)
        return compiled


_cache = _Cache()
lock = threading.RLock()
"""Held while the graph, or the state that all tensors share, is changed."""


def cache_info() -> CacheInfo:
    """How often this process has compiled a graph, and how often it has reused one."""
    return CacheInfo(_cache.compiles, _cache.hits)


def compute(nodes: Iterable[Node], synced: Sequence[str] = ()) -> None:
    """Fill the nodes, with one module for each device.

    `synced` are the devices of any cross-replica sum that has none of its own.
    """
    with lock:
        wanted: dict[str, list[Node]] = {}
        for node in dict.fromkeys(nodes):
            if node.is_pending:
                wanted.setdefault(node.device, []).append(node)
        for device, outputs in wanted.items():
            trace = _pending(outputs)
            if trace.sums:
                rounds = rounds_behind(outputs)
                for joined in rounds:
                    replication.close(joined, synced)
                group = rounds[0].devices
                traces = [trace if d == device else _pending(wanted.get(d, ())) for d in group]
                if all(joined.devices == group for joined in rounds) and _alike(traces):
                    _run(traces)
                    continue
                for joined in rounds:
                    _sum_apart(joined)
                trace = _pending(outputs)
            _run([trace])


def _pending(nodes: Iterable[Node]) -> Trace:
    return Trace([node for node in nodes if node.is_pending])


def _alike(traces: Sequence[Trace]) -> bool:
    """True if the traces can run as the replicas of one module."""
    return all((other.key, other.sums) == (traces[0].key, traces[0].sums) for other in traces)


def _sum_apart(joined: Round) -> None:
    """Compute what each device puts in by itself, then the sum as a module of its own."""
    traces = []
    for device in joined.devices:
        _run([_pending(joined.inputs[device])])
        # Fresh nodes, so that the graphs are alike even where one device gave a tensor twice.
        fresh = [Node(x.shape, device, x.buffer) for x in joined.inputs[device]]
        traces.append(Trace([record(all_reduce, x) for x in fresh]))
    _run(traces)
    for device, trace in zip(joined.devices, traces, strict=True):
        for waiting, result in zip(joined.results[device], trace.outputs, strict=True):
            if node := waiting():
                node.fill(result.buffer)


def on_reference(trace: Trace) -> Sequence[Array]:
    """The trace's outputs, as the reference computes them. No node is filled."""
    module = prepare(trace.module(), RunOptions())[0]
    (arrays,) = ReferenceEngine().run(Case.of(module, [x.buffer.array() for x in trace.arguments]))
    return arrays


def _run(traces: Sequence[Trace]) -> None:
    """Run traces that are alike, each as one replica."""
    if not traces[0].outputs:
        return
    devices = tuple(trace.outputs[0].device for trace in traces)
    if devices == (REFERENCE,):
        results = [[Buffer(REFERENCE, array) for array in on_reference(traces[0])]]
    else:
        arguments = [[node.buffer for node in trace.arguments] for trace in traces]
        results = _cache.get(traces[0], devices).run(arguments)
    for trace, buffers in zip(traces, results, strict=True):
        for node, buffer in zip(trace.outputs, buffers, strict=True):
            node.fill(buffer)
