"""The requests that a worker answers, and the records in them and in their replies."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Self,
    TypeVar,
    dataclass_transform,
)

from xlatools.diagnostics import EngineError
from xlatools.mosaic import Kernel
from xlatools.runtime.protocol.stablehlo import Converted, Hlo, Printed, StableHlo
from xlatools.text import release
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.runtime.protocol.targets import Absent
    from xlatools.shapes import DType

R = TypeVar("R")

VERSION = 6
"""A worker's first message. Raise it with any change to a record, a request or the wire."""

CODE_GENERATION, OTHER = "code generation", "other"
"""The parts of a compile that are not passes."""

LOADING = "loading jax"
"""The stage that no timeout limits."""

HEARTBEAT_SECONDS = 8
"""A process that has been silent for so long is dead."""

LEAVE_SECONDS = HEARTBEAT_SECONDS + 2
"""How long one that is done waits for the others. By then, a dead one has been named."""


class DeviceName(NamedTuple):
    """`cpu` or `gpu:1`. Without a platform, it means jax's default one."""

    platform: str | None = None
    number: int = 0

    @staticmethod
    def parse(text: str | None) -> DeviceName:
        if text is None:
            return DeviceName()
        found = re.fullmatch(r"([a-z][a-z0-9_-]*)(?::([0-9]{1,6}))?", text.lower())
        if found is None:
            hint = "write a platform such as cpu, with a number as in cpu:1, or reference"
            raise EngineError("device.missing", f"there is no device {text}", hint)
        return DeviceName("gpu" if found[1] in ("cuda", "rocm") else found[1], int(found[2] or 0))

    def __str__(self) -> str:
        return f"{self.platform}:{self.number}"


class Software(NamedTuple):
    """What a worker has loaded."""

    jax: str
    jaxlib: str
    python: str
    folder: str
    """The real folder of jaxlib, which tells two environments from two names for one."""


@dataclass(frozen=True)
class Device:
    name: str
    platform: str
    kind: str
    software: Software
    process: int = 0
    memory: int | None = None
    """The device's memory in bytes, if that is known."""
    kernels: frozenset[str] = frozenset()
    """The custom calls that are known to be registered for it."""
    backend: str = ""
    """jax's name for the plugin, such as "cuda" or "rocm" where the platform is "gpu"."""

    @property
    def jaxlib_release(self) -> tuple[int, ...]:
        return release(self.software.jaxlib)

    def to_json(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in ("name", "platform", "kind", "process")}
        return {**fields, "memory_bytes": self.memory}


@dataclass(frozen=True)
class Member:
    """A process's place in a cluster."""

    coordinator: str
    index: int
    processes: int
    accelerator: int | None = None
    """Which of the machine's GPUs the process takes. Without a number, it takes them all."""

    @property
    def loopback_host(self) -> str | None:
        """The coordinator's address, if nothing but this machine can reach it."""
        host = self.coordinator.rpartition(":")[0].strip("[]")
        return host if re.fullmatch(r"localhost|::1|127(\.[0-9]+){3}", host) else None


@dataclass(frozen=True)
class Settings:
    """What cannot change once a worker has created its back end."""

    cpu_only: bool = False
    cpu_devices: int | None = None


@dataclass(frozen=True)
class Program:
    """Code that the installed XLA can compile, and the devices to run it on."""

    code: Hlo | StableHlo
    devices: tuple[DeviceName, ...]
    """All the partitions of replica 0, then those of replica 1, and so on."""
    parameters: tuple[tuple[int, ...], ...] = ()
    results: tuple[tuple[int, ...], ...] = ()
    """The dimensions of each parameter and of each result."""
    partitions: int = 1
    partitioner: str | None = None
    """"shardy" or "gspmd", if the shapes are global and XLA is to split them."""
    options: Mapping[str, object] = field(default_factory=dict)
    donated: frozenset[int] = frozenset()
    """The parameters whose arguments a run consumes."""
    targets: frozenset[str] = frozenset()
    """The targets of the program's custom calls."""
    callbacks: int = 0
    """One more than the highest index of a host callback."""
    listener: int | None = None
    """The index of the callback that keeps its operand for `TakeReports`. The others stop the run."""
    optimised: str | None = None
    """HLO that must run unchanged. `code` is then a trivial module with its signature."""

    @property
    def replicas(self) -> int:
        return len(self.devices) // self.partitions


@dataclass(frozen=True)
class Memory:
    """The compiler's figures for one device."""

    argument_bytes: int
    output_bytes: int
    temp_bytes: int
    alias_bytes: int = 0
    """What the outputs share with donated arguments."""
    code_bytes: int = 0
    host_bytes: int = 0
    """What the program keeps in the host's memory. The other figures leave it out."""

    @property
    def total_bytes(self) -> int:
        return self.argument_bytes + self.output_bytes + self.temp_bytes - self.alias_bytes


@dataclass(frozen=True)
class Built:
    text: str
    """The optimised module."""
    seconds: float
    memory: Memory
    tiles: Any = None
    """How a sharded module's parameters, and its results, were split."""
    log: str = ""
    """What XLA logged while it compiled."""
    profile: Mapping[str, float] | None = None
    """The seconds of each pass without those that it runs, of `CODE_GENERATION` and of `OTHER`."""


@dataclass(frozen=True)
class TooLarge:
    """The TPU compiler gives up on a module that does not fit."""

    message: str
    seconds: float
    needed_bytes: int | None
    log: str = ""
    profile: Mapping[str, float] | None = None


@dataclass_transform(frozen_default=True)
class Request(Generic[R]):
    """Each subclass is a frozen record, and R is the type of its reply."""

    needs_backend: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(init=False, eq=False, repr=False)(cls)

    def __init__(self, *values: Any, **named: Any) -> None:
        """One for all, since compiling methods for each would slow every start."""
        vars(self).update(zip(type(self).__annotations__, values, strict=False), **named)

    @classmethod
    def handled_by(cls, handler: Callable[[Any, Self], R]) -> tuple[type, Callable[..., object]]:
        """A row of the worker's table. Mypy checks the handler against the request and its reply."""
        return cls, handler


# Back ends and clusters


class Start(Request[bool]):
    """Create the back ends, and say whether one of them holds an accelerator."""

    needs_backend = False
    settings: Settings


class Join(Request[None]):
    needs_backend = False
    member: Member


class Leave(Request[None]):
    """Wait until all are done, since the others cannot go on without process 0."""


class Agree(Request[Any]):
    """Process 0's value, which JSON must be able to hold."""

    value: object


class ListDevices(Request[list[Device]]):
    """Every device, those of jax's default platform first."""


class ListFailures(Request[dict[str, str]]):
    """Why back ends did not start, by jax's names for them; "default" is the one it would choose."""


class RoundTrip(Request[list[tuple[str, Array]]]):
    """For each device: where the array really was once it was put there, and what came back."""

    devices: Sequence[DeviceName]
    array: Array


# Running and compiling


class Run(Request[list[list[Array]]]):
    program: Program
    arguments: Sequence[Sequence[Array]]
    keep: bool = False
    """True if the program is likely to run again, so that its executable is worth keeping."""


class TakeReports(Request[list[Array]]):
    """What the latest run gave to its program's listener."""


class Build(Request[Built | TooLarge]):
    """Compile without running."""

    program: Program
    absent: Absent | None
    profile: bool = False


class ListAbsent(Request[list[Device]]):
    """A TPU target's devices; or at least `count` GPUs."""

    target: Absent
    count: int


class ChooseLayouts(Request[list[str]]):
    """The layouts that a device gives such arguments."""

    target: Absent | None
    device: DeviceName
    arrays: Sequence[tuple[DType, Sequence[int]]]


# Conversions


class ToStableHlo(Request[Printed]):
    needs_backend = False
    code: Hlo
    with_locations: bool = True


class CanRead(Request[bool]):
    """True if this jaxlib reads StableHLO that another one wrote or read."""

    needs_backend = False
    code: StableHlo


class ToProto(Request[bytes]):
    needs_backend = False
    text: str


class FromProto(Request[tuple[str | None, str]]):
    """The HLO text; or None, and why it was refused."""

    needs_backend = False
    proto: bytes


class ReadKernel(Request[Kernel | str]):
    """The functions of a Mosaic module; or why it cannot be read."""

    needs_backend = False
    body: bytes
    locations: bytes
    """The kernel's locations; empty if they are in the body."""


class StripKernel(Request[bytes | str]):
    """A Mosaic module without its locations; or why it cannot be read."""

    needs_backend = False
    body: bytes


class FromStableHlo(Request[Converted]):
    """Convert text or bytecode to HLO, within so much more memory than the worker has now."""

    needs_backend = False
    code: str | bytes
    memory_bytes: int
    platform_index: int
    """For a function that was exported for several."""
    unused: Mapping[int, str]
    """The types of parameters to add, by position."""
    sizes: Mapping[int, Sequence[int]] | None = None
    """The dimensions of dynamic parameters, by position. With None, the reply only lists them."""


# Arrays and executables that stay on their devices, under numbers that the client chose

HANDLES = count()
"""The client takes each such number from here."""


class Release(Request[int]):
    """Free the objects of these numbers, and say how many are left."""

    numbers: Sequence[int]


class Load(Request[None]):
    number: int
    program: Program


class Put(Request[None]):
    arrays: Sequence[tuple[int, Array, DeviceName]]


class Copy(Request[None]):
    number: int
    source: int
    device: DeviceName


class Fetch(Request[Array]):
    number: int


class RunLoaded(Request[None]):
    """`arguments` and `results` have one list for each of the executable's devices."""

    number: int
    arguments: Sequence[Sequence[int]]
    results: Sequence[Sequence[int]]


# Timed programs, under such numbers


class LoadTimed(Request[list[float]]):
    """Keep a program with its arguments. The seconds to compile, to transfer and to run once."""

    number: int
    program: Program
    arguments: Sequence[Sequence[Array]]


class Time(Request[tuple[list[float], float, float, float]]):
    """The seconds of each run, of the whole, and that threads spent on a core and queued for one."""

    number: int
    runs: int


class Profile(Request[dict[str, tuple[float, float]]]):
    """The calls and seconds of each compiled instruction, in a run on a device."""

    number: int
    runs: int


class CompiledText(Request[str]):
    number: int


class FetchOutputs(Request[list[list[Array]]]):
    number: int


class PeakBytes(Request[int | None]):
    number: int


class DescribeSoftware(Request[dict[str, Any]]):
    number: int
