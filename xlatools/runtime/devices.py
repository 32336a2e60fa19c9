"""Which device is chosen, and where work is placed."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from xlatools.diagnostics import InputError

if TYPE_CHECKING:
    from xlatools.runtime.cluster import Cluster

REFERENCE = "reference"
F64 = "f64"
"""The reference, with every float in double precision."""
INTERPRETED = (REFERENCE, F64)


def chosen_device(device: str | None) -> str | None:
    """The device that was asked for, if any."""
    return device or os.environ.get("XLATOOLS_DEVICE") or None


def split_python(name: str | None) -> tuple[str | None, str | None]:
    """The two parts of `DEVICE@PYTHON`. None is the default device, or this environment."""
    if name is None or "@" not in name:
        return name, None
    device, _, python = name.partition("@")
    if not python:
        raise InputError("usage", f"{name} names no Python", "write DEVICE@PYTHON, or DEVICE")
    if device in INTERPRETED:
        raise InputError("usage", "the reference uses no jax, so it takes no @", f"write {device}")
    return device or None, python


def with_python(device: str, python: str | None) -> str:
    return f"{device}@{python}" if python else device


def best_beside(name: str | None) -> str | None:
    """The name for the default device of the environment that this one is in."""
    return with_python("", split_python(name)[1]) or None


@dataclass(frozen=True)
class Placement:
    cpu_devices: int | None = None
    """Virtual CPU devices in each process. Without a number, there are as many as are needed."""
    cluster: Cluster | None = None
    as_is: bool = False
    """True if modules are already optimised for the device, and must run unchanged."""
    open_seconds: float | None = None
    """How long a device may take to open."""


def default_cpu_devices() -> int:
    """How many CPU devices jax makes if it is not told."""
    forced = re.findall(
        r"--xla_force_host_platform_device_count=([0-9]{1,6})", os.environ.get("XLA_FLAGS", "")
    )
    given = re.findall(r"^[0-9]{1,6}$", os.environ.get("JAX_NUM_CPU_DEVICES", ""))
    return max(int([1, *forced, *given][-1]), 1)
