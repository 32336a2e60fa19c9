"""The clock, and the programs that it times. Runs in the worker."""

import gc
import json
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from platform import python_version
from time import perf_counter
from typing import Any

from xlatools import limits
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import Program
from xlatools.runtime.worker import jaxlib_private, peers
from xlatools.runtime.worker.executable import Executable
from xlatools.runtime.worker.jax_loading import jax_version, load_jax
from xlatools.runtime.worker.state import State
from xlatools.values.deferred import Array


class _Loaded:
    def __init__(self, state: State, program: Program, inputs: Sequence[Sequence[Array]]) -> None:
        start = state.clock()
        self.executable = Executable(state, program)
        self.compile_s = state.clock() - start
        state.stage("transferring the arguments")
        start = state.clock()
        self.placed = self.executable.put(inputs)
        self.transfer_s = state.clock() - start
        self.donated = sorted(program.donated) if self.placed else []
        self.fresh = partial(self.executable.put, inputs if self.donated else (), self.donated)
        """Gives the donated arguments again."""
        if self._can_copy():
            # A transfer would leave the caches colder and the threads idler than a training loop does.
            jax, originals = load_jax(state), [self.placed[n] for n in self.donated]
            if len(self.executable.devices) == 1:
                originals = list(map(jaxlib_private.as_jax, originals))
            copy = jax.jit(
                partial(jax.tree.map, jax.numpy.copy), out_shardings=[x.format for x in originals]
            )
            self.fresh = partial(copy, copy(originals))

    def _can_copy(self) -> bool:
        """True if the devices can hold the donated arguments twice, with much to spare."""
        compiled, devices = self.executable.compiled, list(self.executable.local.values())
        if not (compiled and self.donated) or any(x.memory_kind for x in compiled.parameters):
            return False
        statistics = devices[0].memory_stats() or {}
        limit = statistics.get("bytes_limit") or limits.memory_bytes() // len(devices)
        free = limit - statistics.get("bytes_in_use", 0)
        return bool(3 * jaxlib_private.peak_bytes(compiled.executable) < free)

    def arguments(self) -> list[Any]:
        """Arguments for the next run, with the same values in place of those that were consumed."""
        if any(self.placed[n].is_deleted() for n in self.donated):
            for number, array in zip(self.donated, jaxlib_private.ready(self.fresh()), strict=True):
                self.placed[number] = array
        return self.placed

    def time(self, runs: int) -> list[float]:
        execute, samples = self.executable.run, []
        self.executable.state.stage("running")
        peers.meet(self.executable.state)
        gc.disable()
        try:
            for _ in range(runs):
                arguments = self.arguments()
                start = perf_counter()
                results = execute(arguments)
                samples.append(perf_counter() - start)
                del results, arguments
        finally:
            gc.enable()
        return samples


def load(state: State, request: messages.LoadTimed) -> list[float]:
    jaxlib_private.prepare_transfers()
    loaded = state.held[request.number] = _Loaded(state, request.program, request.arguments)
    return _slowest(state, [loaded.compile_s, loaded.transfer_s, *loaded.time(1)])


def time(state: State, request: messages.Time) -> tuple[list[float], float, float, float]:
    loaded: _Loaded = state.held[request.number]
    before, start = _scheduled(), perf_counter()
    *samples, elapsed = _slowest(state, [*loaded.time(request.runs), perf_counter() - start])
    running, queued = (max(now - then, 0) for now, then in zip(_scheduled(), before, strict=True))
    return samples, elapsed, running, queued


def _scheduled() -> tuple[float, float]:
    """What Linux has counted for this process's threads. Elsewhere, nothing."""
    running = queued = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            counts = path.read_bytes().split()
            running, queued = running + int(counts[0]), queued + int(counts[1])
    return running / 1e9, queued / 1e9


def _slowest(state: State, seconds: list[float]) -> list[float]:
    """Work in a cluster is done when its last process is. All get the same answer."""
    every = map(json.loads, peers.gathered(state, json.dumps(seconds).encode()))
    return list(map(max, zip(*every, strict=True)))


def outputs(state: State, request: messages.FetchOutputs) -> list[list[Array]]:
    state.stage("running")
    loaded: _Loaded = state.held[request.number]
    return loaded.executable.fetch(loaded.executable.execute(loaded.arguments()))


def peak_bytes(state: State, request: messages.PeakBytes) -> int | None:
    compiled = state.held[request.number].executable.compiled
    return compiled and jaxlib_private.peak_bytes(compiled.executable)


def compiled_text(state: State, request: messages.CompiledText) -> str:
    compiled = state.held[request.number].executable.compiled
    return jaxlib_private.compiled_text(compiled.executable, constants=False) if compiled else ""


def software(state: State, request: messages.DescribeSoftware) -> dict[str, Any]:
    device = state.held[request.number].executable.devices[0]
    return {
        "jax": jax_version(),
        "jaxlib": jaxlib_private.jaxlib_version(),
        "python": python_version(),
        "runtime": " ".join(device.client.platform_version.split()),
        "processes": len({each.process_index for each in next(iter(state.devices.values()))}),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
    }


def profile(state: State, request: messages.Profile) -> dict[str, tuple[float, float]]:
    loaded: _Loaded = state.held[request.number]
    trace = jaxlib_private.traced(lambda: loaded.time(request.runs))
    if loaded.executable.compiled is None:
        return {}
    state.stage("reading the profile")
    calls, nanoseconds = _instruction_times(trace)
    count = request.runs * len(loaded.executable.local)
    return {name: (calls[name] / count, nanoseconds[name] / count / 1e9) for name in calls}


def _instruction_times(data: Any) -> tuple[Counter[str], Counter[str]]:
    """On a CPU, work that moves to other threads ends with a second event, linked by an id."""
    events: list[tuple[str, int, int, object]] = []
    ends: dict[object, int] = {}
    accelerators = [plane for plane in data.planes if plane.name.startswith("/device:")]
    for plane in accelerators or data.planes:
        for line in plane.lines:
            for event in line.events:
                stats = dict(event.stats)
                start, end = int(event.start_ns), int(event.start_ns + event.duration_ns)
                if "hlo_op" in stats:
                    events.append((stats["hlo_op"], start, end, stats.get("_p")))
                elif line.name == "XLA Ops":  # a TPU names an event by its instruction's text
                    events.append((event.name.partition(" ")[0].lstrip("%"), start, end, None))
                elif event.name.startswith("end: ") and "_c" in stats:
                    ends[stats["_c"]] = end
    calls: Counter[str] = Counter()
    nanoseconds: Counter[str] = Counter()
    for name, start, end, link in events:
        calls[name] += 1
        nanoseconds[name] += max(end, ends.get(link, end)) - start
    return calls, nanoseconds
