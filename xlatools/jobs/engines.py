"""The one interface of XLA and the reference, so that a job need not care which it holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from xlatools.ir import Module
from xlatools.passes.library import expand_library_calls
from xlatools.reference import Interpreter
from xlatools.runtime.devices import REFERENCE, DeviceName
from xlatools.runtime.early import chosen_device
from xlatools.runtime.engine import XlaEngine
from xlatools.runtime.worker import shared_worker
from xlatools.values.deferred import Array


class Engine(Protocol):
    @property
    def name(self) -> str:
        """The device that it really runs on, such as `cpu:0`."""

    @property
    def platform(self) -> str: ...

    def run(
        self, module: Module, arguments: Sequence[Sequence[Array]], timeout: float | None = None
    ) -> list[list[Array]]:
        """Each replica's outputs, given each replica's arguments. Raises EngineError."""


class ReferenceEngine:
    name = platform = REFERENCE

    def run(
        self, module: Module, arguments: Sequence[Sequence[Array]], timeout: float | None = None
    ) -> list[list[Array]]:
        return [Interpreter(expand_library_calls(module), timeout=timeout).run(arguments[0])]


def open_engines(
    devices: Sequence[str | None], xla: Mapping[str, object] | None = None
) -> list[Engine]:
    """An engine for each device; None is the default one. The XLA options go to the first.

    The worker starts in the background if one of them needs it.
    """
    names = [chosen_device(device) for device in devices]
    if platforms := {DeviceName.parse(name).platform for name in names if name != REFERENCE}:
        worker = shared_worker()
        worker.configure(replace(worker.settings, cpu_only=platforms == {"cpu"}))
    return [
        ReferenceEngine() if name == REFERENCE else XlaEngine(name, None if i else xla)
        for i, name in enumerate(names)
    ]
