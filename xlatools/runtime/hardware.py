"""Accelerators that are plugged in, and why jax may not see them. Needs no jax."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from xlatools.text import counted, shortened

SYSTEM = Path("/")


class _Family(NamedTuple):
    noun: str
    platform: str
    backend: str
    """jax's name for the back end."""
    plugins: tuple[str, ...]
    install: str
    driver: tuple[str, ...]
    """Files of which the driver makes at least one."""
    hiding: str
    """The variable that hides these devices."""


_NVIDIA = _Family(
    "NVIDIA GPU",
    "gpu",
    "cuda",
    ("jax_cuda13_plugin", "jax_cuda12_plugin"),
    "pip install 'xlatools[cuda]'",
    ("dev/nvidiactl", "dev/dxg"),
    "CUDA_VISIBLE_DEVICES",
)
_AMD = _Family(
    "AMD GPU",
    "gpu",
    "rocm",
    ("jax_rocm10_plugin", "jax_rocm7_plugin", "jax_rocm60_plugin"),
    "install ROCm, and jax's plugin for it",
    ("dev/kfd",),
    "HIP_VISIBLE_DEVICES",
)
_TPU = _Family(
    "TPU",
    "tpu",
    "tpu",
    ("libtpu",),
    "pip install 'xlatools[tpu]'",
    ("dev/accel0", "dev/vfio"),
    "TPU_VISIBLE_CHIPS",
)
_TPU_PRODUCTS = (0x0027, 0x0056, 0x005E, 0x0062, 0x0063, 0x006F, 0x0076, 0x007C, 0x0083)
_DISPLAY, _ACCELERATOR = 0x03, 0x12


@dataclass(frozen=True)
class Unusable:
    platform: str
    hardware: str
    reason: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.hardware} cannot be used, because {self.reason}: {self.remedy}"


def unusable(
    working: Collection[str],
    failures: Mapping[str, str],
    has_module: Callable[[str], object] | None = None,
) -> list[Unusable]:
    """What is here but is not among the `working` platforms. `failures` are jax's, by back end.

    `has_module` looks for a plugin, if that jax is in another environment.
    """
    plugged = _plugged_in()
    found = []
    for family in (_NVIDIA, _AMD, _TPU):
        count = plugged.count(family)
        # A container may show a GPU's driver, but not the bus.
        present = count or (family is _NVIDIA and (SYSTEM / "dev/nvidia0").exists())
        if present and family.platform not in working:
            hardware = f"the {counted(count, family.noun) if count > 1 else family.noun}"
            why = _why(family, failures, has_module or find_spec)
            found.append(Unusable(family.platform, hardware, *why))
    if not found and (said := failures.get("default")):
        name = next((name for name in failures if f"'{name}'" in said), "default")
        reason = f"jax could not start it ({shortened(said, 300)})"
        found.append(Unusable(name, f"the {name} device", reason, "-v shows jax's log"))
    return found


def _why(
    family: _Family, failures: Mapping[str, str], has_module: Callable[[str], object]
) -> tuple[str, str]:
    if not any((SYSTEM / path).exists() for path in family.driver):
        return "no driver is loaded", "install the driver, or pass the device to this container"
    if not any(map(has_module, family.plugins)):
        return "jax has no plugin for it", family.install
    allowed = os.environ.get("JAX_PLATFORMS", "")
    if allowed and not {family.backend, family.platform} & set(allowed.split(",")):
        return f"JAX_PLATFORMS is {allowed}", "unset it"
    if os.environ.get(family.hiding) in ("", "-1"):
        return f"{family.hiding} hides it", "unset it"
    said = shortened(failures.get(family.backend, "").partition("\n")[0], 300)
    reason = f"jax's plugin did not start{said and f' ({said})'}"
    return reason, "-v shows its log; the driver may be too old, or the device in use"


def _plugged_in() -> list[_Family]:
    found = []
    for folder in SYSTEM.glob("sys/bus/pci/devices/*"):
        try:
            vendor, product, kind = (
                int((folder / name).read_text(), 16) for name in ("vendor", "device", "class")
            )
        except (OSError, ValueError):
            continue
        if kind >> 16 in (_DISPLAY, _ACCELERATOR) and vendor in (0x10DE, 0x1002):
            found.append(_NVIDIA if vendor == 0x10DE else _AMD)
        elif vendor == 0x1AE0 and product in _TPU_PRODUCTS:
            found.append(_TPU)
    return found
