"""Timing the basic operations on shapes."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

from xlatools.diagnostics import EngineError, InputError
from xlatools.jobs.bench.record import Benchmark, TimingResult, environment
from xlatools.jobs.bench.schedule import Batch, Effort, Progress, collect
from xlatools.runtime.protocol.children import python_command
from xlatools.shapes import DType, Layout, Shape
from xlatools.shapes.grammar import parse_hlo_shape

SHAPES = {
    "empty": Shape(DType.INVALID),
    "plain": Shape(DType.F32, (1, 2, 2)),
    "tiled": Shape(DType.F32, (1, 2, 2), layout=Layout((2, 1, 0), tiles=((2, 128),))),
}


def _parse(text: str) -> None:
    with suppress(InputError):  # no text spells the empty shape, so its refusal is timed
        parse_hlo_shape.__wrapped__(text)


# Each operation, and what makes its argument. A shape remembers its text, so each call gets a copy.
_OPERATIONS: dict[str, tuple[Callable[[Any], object], Callable[[Shape], object]]] = {
    "copy": (replace, replace),
    "parse": (_parse, partial(Shape.text, layout=True)),
    "print": (partial(Shape.text, layout=True), replace),
    "hash": (hash, replace),
}
_CASES = list(product(_OPERATIONS, SHAPES))
_CALLS = 100
"""One call is too short for the clock, so a run is the mean of this many."""


def time_case(case: int, runs: int) -> Batch:
    name, shape = _CASES[case]
    operation, argument_for = _OPERATIONS[name]
    began, samples = perf_counter(), []
    for _ in range(runs):
        arguments = [argument_for(SHAPES[shape]) for _ in range(_CALLS)]
        start = perf_counter()
        for argument in arguments:
            operation(argument)
        samples.append((perf_counter() - start) / _CALLS)
    return Batch(samples, perf_counter() - began)


def main() -> None:
    """A launch in a process of its own: each line of input asks for a batch."""
    for line in sys.stdin:
        sys.stdout.write(json.dumps(time_case(*json.loads(line))) + "\n")
        sys.stdout.flush()


class _Timer:
    """A single launch is this process. Several are children, which end with their input."""

    def __init__(self, effort: Effort) -> None:
        self.launches = effort.planned_launches
        self.child: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        self.close()
        if self.launches > 1:
            command, pipe = python_command(__name__), subprocess.PIPE
            self.child = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, process_group=0)

    def time(self, case: int, runs: int) -> Batch:
        if self.child is None:
            return time_case(case, runs)
        assert self.child.stdin and self.child.stdout
        try:
            self.child.stdin.write(f"[{case}, {runs}]\n".encode())
            return Batch(*json.loads(self.child.stdout.readline()))
        except (BrokenPipeError, ValueError):
            raise EngineError("engine.crash", "the process that timed the shapes ended") from None

    def close(self) -> None:
        if self.child:
            with self.child:
                self.child.kill()


def bench_shapes(effort: Effort, progress: Progress) -> Benchmark:
    timer = _Timer(effort)
    try:
        timings = collect(timer, len(_CASES), effort, 0.1, progress)
    finally:
        timer.close()
    results = [
        TimingResult(f"{operation} {shape}", SHAPES[shape].text(layout=True), samples)
        for (operation, shape), samples in zip(_CASES, timings, strict=True)
    ]
    return Benchmark(results, environment(device="host"))
