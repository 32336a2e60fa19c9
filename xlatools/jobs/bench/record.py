"""The one record of a benchmark, which feeds the terminal, JSON and every other format."""

import os
import platform
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from xlatools import __version__
from xlatools.diagnostics import Diagnostic, Note
from xlatools.ir.origins import Origin
from xlatools.ir.scopes import Scope
from xlatools.jobs.bench.estimates import Ratio, Samples, interleaved_ratio, separate_ratio
from xlatools.text import listed

FORMAT = "xlatools-bench"
VERSION = 1
_HARMLESS = ("date", "xlatools")


class Hotspot(NamedTuple):
    """One instruction of the compiled module. Its figures are for one run on one device."""

    name: str
    opcode: str
    calls: float
    time_s: float
    share: float
    instruction: str | None
    """The instruction of the user's module that it came from."""
    source: str | None
    origin: Origin = Origin()

    def to_json(self) -> dict[str, Any]:
        data = self._asdict()
        return {**data.pop("origin").to_json(), **data}


class ProfileTotal(NamedTuple):
    """The compiled instructions of one layer and pass, or of one source line."""

    name: str
    instructions: int
    time_s: float
    share: float
    scope: Scope | None = None

    def to_json(self) -> dict[str, Any]:
        data = self._asdict()
        scope = data.pop("scope")
        return data if scope is None else data | scope.to_json()


class ProfileChange(NamedTuple):
    """One source line, or one layer and pass, in the profiles of all cases."""

    name: str
    times_s: Sequence[float | None]
    """In the order of the results. None for one that has no profile."""
    change_s: float
    """From the first case to the one that is furthest from it."""


@dataclass(frozen=True)
class TimingResult:
    name: str
    """What `bench compare` pairs by. It leaves shapes out."""
    description: str
    samples: Samples
    parameters: Mapping[str, str] = field(default_factory=dict)
    """The values of the sweep."""
    series: str = ""
    """The name without those values."""
    xla: Sequence[str] = ()
    compile_s: float | None = None
    transfer_s: float | None = None
    first_run_s: float | None = None
    overhead_s: float | None = None
    """The time of a module that does next to nothing."""
    contention: float | None = None
    """The time that threads wanted a core, over the time that they had one."""
    flops: int | None = None
    bytes_accessed: int | None = None
    cost_is_lower_bound: bool = False
    peak_bytes: int | None = None
    lost: Sequence[str] = ()
    """What XLA did not get of the user's module. With any, the figures are another program's."""
    profile: Sequence[Hotspot] | None = None
    profile_totals: Sequence[ProfileTotal] | None = None
    message_bytes: int | None = None
    bus_factor: float | None = None
    environment: Mapping[str, Any] = field(default_factory=dict)
    """The device and the software that ran it."""

    @property
    def device(self) -> str:
        """The device's name, without the path of its Python."""
        return str(self.environment.get("device") or "").partition("@")[0]

    @property
    def jax(self) -> str:
        """The version of jax, with jaxlib's if that differs; empty if no jax ran the case."""
        jax, jaxlib = self.environment.get("jax"), self.environment.get("jaxlib")
        return f"{jax} (jaxlib {jaxlib})" if jaxlib not in (jax, None) else str(jax or "")

    def where_json(self) -> dict[str, Any]:
        return {key: self.environment.get(key) for key in ("device", "jax", "jaxlib")}

    def per_second(self, amount: float | None) -> float | None:
        return None if amount is None else amount / self.samples.median

    @property
    def bus_bytes(self) -> float | None:
        if self.message_bytes is None or self.bus_factor is None:
            return None
        return self.message_bytes * self.bus_factor

    def to_json(self) -> dict[str, Any]:
        samples = self.samples
        low, high = samples.interval or (None, None)
        data = {
            "name": self.name,
            "description": self.description,
            "parameters": dict(self.parameters),
            **self.where_json(),
            "environment": dict(self.environment),
            "xla": list(self.xla),
            "portable": bool(self.lost),
            "lost": list(self.lost),
            "median_s": samples.median,
            "low_s": low,
            "high_s": high,
            "min_s": min(samples.all),
            "runs": len(samples.all),
            "outliers": samples.outliers,
            "compile_s": self.compile_s,
            "transfer_s": self.transfer_s,
            "first_run_s": self.first_run_s,
            "overhead_s": self.overhead_s,
            "contention": self.contention,
            "flops": self.flops,
            "flops_per_s": self.per_second(self.flops),
            "bytes_accessed": self.bytes_accessed,
            "bytes_per_s": self.per_second(self.bytes_accessed),
            "cost_is_lower_bound": self.cost_is_lower_bound,
            "peak_bytes": self.peak_bytes,
            "runs_per_launch": [len(launch) for launch in samples.launches],
            "samples_s": samples.all,
        }
        if self.message_bytes is not None:
            data["message_bytes"] = self.message_bytes
            data["algorithm_bytes_per_s"] = self.per_second(self.message_bytes)
            data["bus_bytes_per_s"] = self.per_second(self.bus_bytes)
        if self.profile is not None:
            data["profile"] = [spot.to_json() for spot in self.profile]
        if self.profile_totals is not None:
            data["profile_totals"] = [total.to_json() for total in self.profile_totals]
        return data

    def doubts(self) -> Iterator[tuple[str, str, str]]:
        """The reasons not to trust it: a rule, what was seen, and what would help."""
        samples = self.samples
        if samples.interval is None:
            yield "bench.few-runs", "one run shows nothing of the noise", "raise --runs"
        elif samples.interval.high > 1.25 * samples.interval.low:
            yield (
                "bench.noisy",
                "the median is uncertain by more than 10%",
                "use a quieter machine, or raise --time or --launches",
            )
        if samples.outliers > 0.05 * len(samples.all):
            yield (
                "bench.outliers",
                "over 5% of the runs are outliers",
                "other programs may be competing for the machine",
            )
        if self.contention and self.contention > 1.5:
            yield (
                "bench.busy",
                "threads spent over a third of their time waiting for a core",
                "other programs are running, or there are more devices than cores",
            )
        if self.overhead_s and samples.median < 2 * self.overhead_s and self.bus_factor is None:
            yield (
                "bench.overhead",
                "most of the time goes to starting a run and waiting for it",
                "use larger shapes, to time the computation itself",
            )


@dataclass(frozen=True)
class Benchmark:
    results: Sequence[TimingResult]
    environment: Mapping[str, Any]
    ranked: bool = False
    """True if the results are alternatives, so that their ratios mean something."""
    notes: Sequence[Note] = ()
    interleaved: bool = True
    """True if the cases took turns, so that drift hit them alike."""
    profile_changes: Sequence[ProfileChange] | None = None

    @cached_property
    def _alternatives(self) -> list[list[TimingResult]]:
        """The groups that are ranked, each with its fastest first. A collective's is one size."""
        groups = defaultdict(list)
        for result in self.results:
            key = result.message_bytes and (result.series, result.message_bytes)
            groups[key if self.ranked else result.name].append(result)
        return [sorted(group, key=lambda x: x.samples.median) for group in groups.values()]

    @cached_property
    def ranks(self) -> dict[str, int]:
        """By name, for the results that have alternatives."""
        groups = (group for group in self._alternatives if len(group) > 1)
        return {x.name: rank for group in groups for rank, x in enumerate(group, 1)}

    @cached_property
    def ranking(self) -> list[tuple[TimingResult, Ratio | None]]:
        """The fastest first, each with its ratio to that one. Unranked, they keep their order."""
        ratio = interleaved_ratio if self.interleaved else partial(separate_ratio, tail=0.025)
        found: list[tuple[TimingResult, Ratio | None]] = []
        for best, *rest in self._alternatives:
            found.append((best, Ratio(1.0, None) if rest else None))
            found += [(result, ratio(result.samples, best.samples)) for result in rest]
        return found

    @cached_property
    def shared_series(self) -> str | None:
        """The name that all the points of a sweep have."""
        series = {result.series for result in self.results}
        return series.pop() if len(series) == 1 and self.results[0].parameters else None

    def short_name(self, result: TimingResult) -> str:
        return (
            result.name.removeprefix(f"{self.shared_series} ")
            if self.shared_series
            else result.name
        )

    def warnings(self) -> list[Diagnostic]:
        names: dict[tuple[str, str, str], list[str]] = {}
        for result in self.results:
            for doubt in result.doubts():
                names.setdefault(doubt, []).append(self.short_name(result))

        def which(found: list[str]) -> str:
            return (
                f"all {len(found)} cases"
                if len(found) == len(self.results) > 2
                else listed(found, 3)
            )

        return [
            Diagnostic(rule, f"{which(found)}: {seen}", hint, severity="warning")
            for (rule, seen, hint), found in names.items()
        ]

    def to_json(self) -> dict[str, Any]:
        ranks = {
            result.name: {"rank": self.ranks[result.name], **ratio_json(ratio)}
            for result, ratio in self.ranking
            if ratio
        }
        changes = self.profile_changes
        return {
            "format": FORMAT,
            "version": VERSION,
            "device": self.environment.get("device"),
            "environment": dict(self.environment),
            "results": [result.to_json() | ranks.get(result.name, {}) for result in self.results],
            **({} if changes is None else {"profile_changes": [x._asdict() for x in changes]}),
        }


def ratio_json(ratio: Ratio) -> dict[str, float | None]:
    low, high = ratio.interval or (None, None)
    return {"ratio": ratio.value, "ratio_low": low, "ratio_high": high}


def environment(**of_engine: object) -> dict[str, Any]:
    """The facts about a machine and its software that can change a timing."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "xlatools": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": _processor(),
        "cores": cores,
        **of_engine,
    }


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1]
    return platform.processor() or platform.machine()


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    keys = (key for key in {**old, **new} if key not in _HARMLESS)
    return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}
