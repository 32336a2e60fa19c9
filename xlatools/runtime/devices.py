"""How devices are named, and where work is placed."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from xlatools.diagnostics import EngineError

if TYPE_CHECKING:
    from xlatools.runtime.cluster import Cluster

REFERENCE = "reference"

PLATFORMS = ("tpu", "gpu", "cpu")
"""The best first."""


class DeviceName(NamedTuple):
    """`cpu` or `gpu:1`. Without a platform, it means the best one that is present."""

    platform: str | None = None
    number: int = 0

    @staticmethod
    def parse(text: str | None) -> DeviceName:
        if text is None:
            return DeviceName()
        found = re.fullmatch(r"(cpu|gpu|cuda|rocm|tpu)(?::([0-9]{1,6}))?", text.lower())
        if found is None:
            hint = "write cpu, gpu or tpu, with a number as in cpu:1, or reference"
            raise EngineError("device.missing", f"there is no device {text}", hint)
        return DeviceName("gpu" if found[1] in ("cuda", "rocm") else found[1], int(found[2] or 0))

    def __str__(self) -> str:
        return f"{self.platform}:{self.number}"


@dataclass(frozen=True)
class Device:
    name: str
    platform: str
    kind: str
    jaxlib: str
    process: int = 0
    memory: int | None = None
    """In bytes, where it is known."""

    @property
    def jaxlib_release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.jaxlib)[:3]))

    def to_json(self) -> dict[str, Any]:
        fields = {key: getattr(self, key) for key in ("name", "platform", "kind", "process")}
        return {**fields, "memory_bytes": self.memory}


@dataclass(frozen=True)
class Placement:
    cpu_devices: int | None = None
    """Virtual CPU devices in each process. Without a number, there are as many as are needed."""
    cluster: Cluster | None = None
    as_is: bool = False
    """Whether modules are already optimised for the device, and must run unchanged."""


def default_cpu_devices() -> int:
    """How many CPU devices jax makes if it is not told."""
    forced = re.findall(
        r"--xla_force_host_platform_device_count=([0-9]{1,6})", os.environ.get("XLA_FLAGS", "")
    )
    given = re.findall(r"^[0-9]{1,6}$", os.environ.get("JAX_NUM_CPU_DEVICES", ""))
    return max(int([1, *forced, *given][-1]), 1)
