"""Compiling without running. Runs in the worker."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any

from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import CODE_GENERATION, OTHER, Built, Program, TooLarge
from xlatools.runtime.worker import jaxlib_private
from xlatools.runtime.worker.absent import absent_devices
from xlatools.runtime.worker.backend import find_device
from xlatools.runtime.worker.executable import Compiled
from xlatools.runtime.worker.state import State
from xlatools.text import shortened
from xlatools.values.arrays import numpy_type

_LOG = 2
_PIPELINE = re.compile(r"(.+?) \(\S+\)")
"""The profiler's name for a pipeline has the module's after it. The events just inside are passes."""
_BACK_ENDS = ("RunBackend", "CompileToBackendResult")
_OUT_OF_MEMORY = re.compile(r"RESOURCE_EXHAUSTED.*(?:hbm|would exceed memory)", re.I)
_NEEDED = re.compile(r"(?:required[^(]*\(|Used |Allocation \(size=)([\d.]+)([KMGTP]?)")


def choose_layouts(state: State, request: messages.ChooseLayouts) -> list[str]:
    target = request.target
    device = absent_devices(state, target, 1)[0] if target else find_device(state, request.device)
    state.stage("choosing layouts")
    return [
        jaxlib_private.default_layout(device, numpy_type(dtype), dims)
        for dtype, dims in request.arrays
    ]


def build(state: State, request: messages.Build) -> Built | TooLarge:
    program, count = request.program, len(request.program.devices)
    if request.absent:
        devices = absent_devices(state, request.absent, count)[:count]
    else:
        devices = [find_device(state, name) for name in program.devices]
    results: list[Built | TooLarge] = []
    logged, profile = os.fstat(_LOG).st_size, None
    if request.profile:
        trace = jaxlib_private.traced(lambda: results.append(_built(state, program, devices)))
        profile = _pass_seconds(trace, results[0].seconds)
    else:
        results.append(_built(state, program, devices))
    return replace(results[0], log=_log_since(logged), profile=profile)


def _built(state: State, program: Program, devices: Sequence[Any]) -> Built | TooLarge:
    start = time.perf_counter()
    try:
        compiled = Compiled(state, program, devices)
    except RuntimeError as error:
        if devices[0].platform != "tpu" or not _OUT_OF_MEMORY.search(str(error)):
            raise
        return _too_large(str(error), time.perf_counter() - start)
    text = jaxlib_private.compiled_text(compiled.executable)
    tiles = compiled.tiles if program.partitioner else None
    return Built(text, compiled.seconds, jaxlib_private.memory_of(compiled.executable), tiles)


def _log_since(offset: int) -> str:
    """Nothing if the log goes straight to the user, who then reads XLA's own words."""
    try:
        return os.pread(_LOG, os.fstat(_LOG).st_size - offset, offset).decode(errors="replace")
    except OSError:
        return ""


def _pass_seconds(trace: Any, total: float) -> dict[str, float]:
    """From the thread that ran the passes, which waits for any others. They add up to `total`."""
    threads = [list(line.events) for plane in trace.planes for line in plane.lines]
    events = max(
        threads, key=lambda each: sum(bool(_PIPELINE.fullmatch(x.name)) for x in each), default=[]
    )
    seconds: dict[str, float] = defaultdict(float, {OTHER: total})
    enclosing = [(inf, OTHER, False)]
    for event in sorted(events, key=lambda x: (x.start_ns, -x.duration_ns)):
        while enclosing[-1][0] <= event.start_ns:
            enclosing.pop()
        _, outer, is_pass = enclosing[-1]
        pipeline = _PIPELINE.fullmatch(event.name)
        name = CODE_GENERATION if event.name.endswith(_BACK_ENDS) else outer
        name = pipeline[1] if pipeline else event.name if is_pass else name
        seconds[name] += event.duration_ns / 1e9
        seconds[outer] -= event.duration_ns / 1e9
        enclosing.append((event.start_ns + event.duration_ns, name, bool(pipeline)))
    return {name: max(each, 0) for name, each in seconds.items()}


def _too_large(error: str, seconds: float) -> TooLarge:
    line = re.sub(r"^(?:\w+: )+| HLO module: .*", "", error.splitlines()[0])
    found = _NEEDED.search(line)
    needed = found and int(float(found[1]) * 1024 ** " KMGTP".index(found[2] or " "))
    return TooLarge(shortened(line, 300), seconds, needed)
