"""How devices are named."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from xlatools.diagnostics import EngineError

REFERENCE = "reference"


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

    @property
    def jaxlib_release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.jaxlib)[:3]))
