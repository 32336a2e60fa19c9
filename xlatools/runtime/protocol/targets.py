"""The chips that can be compiled for without having one, and how they are named."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from math import prod
from typing import Any

from xlatools.diagnostics import EngineError, InputError, did_you_mean

MOST_CHIPS = 16_384
_PLUGINS = ("jax_plugins.xla_cuda13", "jax_plugins.xla_cuda12")


@dataclass(frozen=True)
class Chip:
    platform: str
    name: str
    known_as: str
    """The compiler's name for the chip."""
    gibibytes: int
    """The memory of one device, roughly. A compile reports the exact figure."""
    topology: str = ""
    """The one that a TPU has if none is given."""

    @property
    def extra(self) -> str:
        return "tpu" if self.platform == "tpu" else "cuda"

    @property
    def is_installed(self) -> bool:
        if self.platform == "tpu":
            return bool(find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH"))
        return cuda_plugin() is not None

    @property
    def install_line(self) -> str:
        return f"pip install 'xlatools[{self.extra}]'"

    def to_json(self) -> dict[str, Any]:
        return {
            "name": str(Absent(self, self.topology)),
            "platform": self.platform,
            "kind": self.known_as if self.platform == "gpu" else f"TPU {self.name}",
            "memory_bytes": self.gibibytes << 30,
            "extra": self.extra,
            "available": self.is_installed,
        }


CHIPS = (
    Chip("tpu", "v2", "v2", 8, "2x2"),
    Chip("tpu", "v3", "v3", 16, "2x2"),
    Chip("tpu", "v4", "v4", 32, "2x2x1"),
    Chip("tpu", "v5e", "v5e", 16, "2x2"),
    Chip("tpu", "v5p", "v5p", 96, "2x2x1"),
    Chip("tpu", "v6e", "v6e", 32, "2x2"),
    Chip("tpu", "7x", "tpu7x", 96, "2x2x1"),
    Chip("gpu", "a100", "NVIDIA A100-SXM4-80GB", 80),
    Chip("gpu", "a100-40gb", "NVIDIA A100-SXM4-40GB", 40),
    Chip("gpu", "a100-pcie", "NVIDIA A100 80GB PCIe", 74),
    Chip("gpu", "a6000", "NVIDIA RTX A6000", 48),
    Chip("gpu", "h100", "NVIDIA H100 80GB HBM3", 80),
    Chip("gpu", "h100-pcie", "NVIDIA H100 PCIe", 80),
    Chip("gpu", "h200", "NVIDIA H200 141GB HBM3e", 141),
    Chip("gpu", "b200", "NVIDIA B200", 178),
    Chip("gpu", "b300", "NVIDIA B300", 268),
    Chip("gpu", "gb200", "NVIDIA GB200", 184),
    Chip("gpu", "gb300", "NVIDIA GB300", 277),
    Chip("gpu", "rtx-pro-6000", "NVIDIA RTX PRO 6000 Blackwell", 96),
)


@dataclass(frozen=True)
class Absent:
    """Hardware that only its compiler stands for: `tpu:v5e:2x2`, `gpu:h100`."""

    chip: Chip
    topology: str = ""

    @staticmethod
    def parse(text: str) -> Absent | None:
        """None if the text names a device of this machine, such as `cpu` or `gpu:1`."""
        platform, _, rest = text.lower().replace("cuda", "gpu", 1).partition(":")
        if re.fullmatch(r"[a-z][a-z0-9_-]*", platform) and re.fullmatch(r"[0-9]*", rest):
            return None
        name, colon, topology = rest.partition(":")
        chips = {f"{chip.platform}:{chip.name}": chip for chip in CHIPS}
        chip = chips.get(f"{platform}:{name}")
        if chip is None:
            raise unknown_target(text, f"{platform}:{name}" if name else platform)
        if not colon:
            return Absent(chip, chip.topology)
        if platform == "gpu":
            hint = f"write gpu:{name}; there are as many as the module needs"
            raise InputError("target.topology", f"a GPU target has no topology, as in {text}", hint)
        axes = chip.topology.count("x") + 1
        if not re.fullmatch("x".join([r"[1-9][0-9]{0,4}"] * axes), topology):
            message = f"cannot read {topology!r} as the topology of a TPU {name}"
            raise InputError(
                "target.topology", message, f"write {axes} sizes, as in {chip.topology}"
            )
        if prod(map(int, topology.split("x"))) > MOST_CHIPS:
            message = f"{topology} has more than the limit of {MOST_CHIPS:,} chips"
            raise InputError("limit.devices", message, "use a smaller topology")
        return Absent(chip, topology)

    def require_installed(self) -> None:
        if not self.chip.is_installed:
            compiler = self.chip.platform.upper()
            message = f"compiling for {self} needs the {compiler} compiler, which is not installed"
            raise EngineError("target.extra", message, self.chip.install_line)

    def __str__(self) -> str:
        return ":".join(filter(None, [self.chip.platform, self.chip.name, self.topology]))


def unknown_target(text: str, name: str) -> InputError:
    """`name` is the text without its topology."""
    near = did_you_mean(name, [f"{chip.platform}:{chip.name}" for chip in CHIPS])
    hint = f"{near + ' ' if near else ''}`xlatools hlo compile --list-targets` lists them"
    return InputError("target.unknown", f"there is no target {text}", hint)


def cuda_plugin() -> str | None:
    """The library that holds the GPU compiler, if it is installed."""
    for name in _PLUGINS if find_spec("jax_plugins") else ():
        spec = find_spec(name)
        if spec and spec.origin:
            return os.path.join(os.path.dirname(spec.origin), "xla_cuda_plugin.so")
    return None
