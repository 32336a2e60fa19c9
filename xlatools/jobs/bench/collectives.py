"""Timing collectives over a range of sizes. Sizes and bandwidths are those of nccl-tests."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import lcm
from typing import NamedTuple

from xlatools import limits
from xlatools.builder import Builder, Node
from xlatools.diagnostics import (
    EngineError,
    InputError,
    XlatoolsError,
    did_you_mean,
    require_at_least,
)
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.harness.options import RunOptions
from xlatools.jobs.bench.cases import runners_for
from xlatools.jobs.bench.record import Benchmark
from xlatools.jobs.bench.schedule import Effort, Progress
from xlatools.jobs.bench.sweeps import Point, points, require_few, require_used
from xlatools.jobs.bench.timers import Job, bench_jobs
from xlatools.ops.distributed.spread import require_simulable
from xlatools.programs.numeric import all_reduce
from xlatools.runtime.devices import split_python
from xlatools.runtime.protocol.messages import DeviceName
from xlatools.shapes import DType, Shape
from xlatools.text import bytes_text
from xlatools.values.arrays import numpy_type
from xlatools.values.deferred import Array, np

_TYPES = ("f16", "bf16", "f32", "f64", "s8", "s32", "s64", "u8", "u32", "u64")
_VIRTUAL_DEVICES = 4


class WrongResult(XlatoolsError):
    status = 1


class Collective(NamedTuple):
    build: Callable[[Builder, Node, int], Node]
    expected: Callable[[Array], Sequence[Array]]
    """What each device must get, given a row of input for each."""
    bus_factor: Callable[[int], float]
    gathers: bool = False
    """True if the size counts the output, of which each device gives a part."""


def _all_reduce(b: Builder, x: Node, n: int) -> Node:
    return all_reduce(b, x)


def _all_gather(b: Builder, x: Node, n: int) -> Node:
    shape = x.shape.with_dims([x.shape.size * n])
    return b.op("all-gather", x, shape=shape, replica_groups="{}", dimensions=[0])


def _reduce_scatter(b: Builder, x: Node, n: int) -> Node:
    shape, add = x.shape.with_dims([x.shape.size // n]), b.combiner("add", x.shape.dtype)
    return b.op("reduce-scatter", x, shape=shape, replica_groups="{}", dimensions=[0], to_apply=add)


def _all_to_all(b: Builder, x: Node, n: int) -> Node:
    group = ",".join(map(str, range(n)))
    return b.op("all-to-all", x, replica_groups=f"{{{{{group}}}}}", dimensions=[0])


def _ring(b: Builder, x: Node, n: int) -> Node:
    pairs = ",".join(f"{{{i},{(i + 1) % n}}}" for i in range(n))
    return b.op("collective-permute", x, source_target_pairs=f"{{{pairs}}}")


def _exchanged(x: Array) -> list[Array]:
    return [part.ravel() for part in np.split(x, len(x), axis=1)]


COLLECTIVES = {
    "all-reduce": Collective(_all_reduce, lambda x: [x.sum(0)] * len(x), lambda n: 2 * (n - 1) / n),
    "all-gather": Collective(
        _all_gather, lambda x: [x.ravel()] * len(x), lambda n: (n - 1) / n, gathers=True
    ),
    "reduce-scatter": Collective(
        _reduce_scatter, lambda x: np.split(x.sum(0), len(x)), lambda n: (n - 1) / n
    ),
    "all-to-all": Collective(_all_to_all, _exchanged, lambda n: (n - 1) / n),
    "collective-permute": Collective(_ring, lambda x: [x[-1], *x[:-1]], lambda n: 1),
}


def parse_size(text: str, flag: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15})\s*(?:([KMG])i?)?B?", text.strip(), re.IGNORECASE)
    if not found or not int(found[1]):
        raise InputError("usage", f"cannot read {text!r} as {flag}", "write 512, 64K, 16M or 1G")
    return int(found[1]) << 10 * " KMG".index((found[2] or " ").upper())


def size_range(least: int, most: int, factor: int) -> list[int]:
    require_at_least(factor, "--factor", 2)
    if least > most:
        message = f"--min-bytes is {bytes_text(least)}, above --max-bytes of {bytes_text(most)}"
        raise InputError("usage", message)
    return [size for i in range(most.bit_length()) if (size := least * factor**i) <= most]


def bench_collectives(
    names: Sequence[str],
    sizes: Sequence[int],
    type_name: str,
    options: RunOptions,
    sweeps: Sequence[str],
    effort: Effort,
    progress: Progress,
) -> Benchmark:
    for name, known, what in [
        *((n, COLLECTIVES, "collective") for n in names),
        (type_name, _TYPES, "type"),
    ]:
        if name not in known:
            hint = did_you_mean(name, known) or f"use one of {', '.join(known)}"
            raise InputError("usage", f"cannot time the {what} {name}", hint)
    runners, swept, dtype = runners_for(options, sweeps), points(sweeps), DType[type_name.upper()]
    places = []
    for point in swept:
        engine = runners[options.device and point.fill(options.device)].engines[0]
        if not engine.compiles:
            raise InputError("usage", "the reference has no links to time", "use cpu, gpu or tpu")
        filled = replace(options, xla=[point.fill(option) for option in options.xla])
        places.append((point, engine, filled, _device_count(engine, options)))
    require_used(swept)
    step = lcm(*(n for *_, n in places)) * dtype.itemsize
    sizes = list(dict.fromkeys(max(size // step, 1) * step for size in sizes))
    cases = list(product(dict.fromkeys(names), sizes, places))
    require_few(len(cases))
    limits.require_memory(sum(3 * x[-1] * size for _, size, x in cases), "timing all these sizes")
    jobs = [_job(name, size, dtype, *place) for name, size, place in cases]
    timed = bench_jobs(jobs, effort, options.timeout, progress, usual_seconds=0.25)
    results = [
        replace(
            result,
            series=name,
            parameters={"bytes": str(size), **point.values},
            message_bytes=size,
            bus_factor=COLLECTIVES[name].bus_factor(n),
            environment={**result.environment, "devices": n},
        )
        for result, (name, size, (point, *_, n)) in zip(timed.results, cases, strict=True)
    ]
    counts = {n for *_, n in places}
    shared = {**timed.environment, **({"devices": counts.pop()} if len(counts) == 1 else {})}
    return replace(timed, results=results, environment=shared, ranked=len(swept) > 1)


def _device_count(engine: Engine, options: RunOptions) -> int:
    if options.replicas == 1:
        raise InputError("usage", "a collective needs 2 replicas or more")
    count = (
        options.replicas
        or len(engine.devices()) - DeviceName.parse(split_python(engine.name)[0]).number
    )
    if count > 1:
        require_simulable(count if engine.platform == "cpu" else 1)
        return count
    if engine.platform == "cpu" and not options.cpu_devices:
        return _VIRTUAL_DEVICES
    message = f"a collective needs 2 devices or more, and there is only {engine.name}"
    raise EngineError(
        "device.count", message, "join a cluster, or use --device cpu --cpu-devices 4"
    )


def _job(
    name: str, size: int, dtype: DType, point: Point, engine: Engine, options: RunOptions, n: int
) -> Job:
    collective = COLLECTIVES[name]
    length = size // dtype.itemsize // (n if collective.gathers else 1)
    b = Builder(name)
    root = collective.build(b, b.parameter(Shape(dtype, (length,)), "x"), n)
    rows = _inputs(n, length, options.seed)
    label = f"{name} bytes={size} {point}".rstrip()
    return Job(
        label,
        Case(
            b.module(root, {"replica_count": str(n)}),
            [[row.astype(numpy_type(dtype))] for row in rows],
        ),
        engine,
        options.xla,
        partial(_check, label, collective, rows),
    )


def _inputs(n: int, length: int, seed: int) -> Array:
    """Whole numbers whose sums stay below 128, which every type holds exactly in any order."""
    rows = np.random.default_rng(seed).integers(0, max(127 // n, 1) + 1, (n, length), np.uint8)
    if (turns := -(-n // 127)) > 1:
        rows *= np.arange(n)[:, None] % turns == np.arange(length) % turns
    return rows


def _check(label: str, collective: Collective, rows: Array, outputs: list[list[Array]]) -> None:
    for device, ((got,), wanted) in enumerate(zip(outputs, collective.expected(rows), strict=True)):
        if len(wrong := np.flatnonzero(got != wanted.astype(got.dtype))):
            message = (
                f"{label} is wrong on device {device} in {len(wrong):,} of {got.size:,} elements: "
                f"element {wrong[0]} is {got[wrong[0]]}, not {wanted[wrong[0]]}"
            )
            raise WrongResult("bench.wrong", message)
