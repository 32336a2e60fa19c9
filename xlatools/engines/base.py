"""The one interface of XLA and the reference, so that a job need not care which it holds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from xlatools.diagnostics import InputError
from xlatools.engines.case import Case, Values, values_by_name
from xlatools.ir import Module
from xlatools.passes.edit.excerpt import exposing
from xlatools.passes.lower.portable import Target, portable
from xlatools.passes.lower.signature import with_plain_signature
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.engines.timer import Timer
    from xlatools.reference.interpreter import Observer
    from xlatools.runtime.protocol.messages import Device, Software

Outputs = list[list[Array]]
"""The arrays in the result, for each device that takes arguments of its own."""


class Description(NamedTuple):
    name: str
    """The device that the engine really runs on, such as `cpu:0` or `cpu:0@old/bin/python`."""
    platform: str
    kind: str | None = None
    """The hardware, if there is any."""
    options: Mapping[str, object] | None = None
    """The engine's compile options; None if it compiles nothing."""
    takes_edits: bool = True
    """True if the engine can run an edited module. It cannot with `--as-is`, or in a cluster."""
    software: Software | None = None
    """The jax that the engine runs on, if any."""
    backend: str = ""
    """jax's name for the device's plugin."""

    @property
    def identity(self) -> Description:
        """Equal for one device with the same options, however its environment was named."""
        folder = self.software and self.software.folder
        return self._replace(name=f"{self.name.partition('@')[0]}@{folder}", software=None)


class Engine(ABC):
    """Nothing changes an engine once it is made."""

    @abstractmethod
    def describe(self) -> Description:
        """The engine's description. May wait for a device, and raises EngineError if there is none."""

    @abstractmethod
    def run(self, case: Case, timeout: float | None = None) -> Outputs:
        """Raises EngineError."""

    def values(self, case: Case, names: Collection[str], timeout: float | None = None) -> Values:
        """What these instructions of the entry give. None may be in a manual region."""
        if not names:
            return {}
        probe = exposing(case.module, list(names))
        outputs = self.run(case.with_module(probe), timeout)
        return values_by_name(list(names), probe.signature.result, outputs)

    def with_options(self, options: Mapping[str, object]) -> Engine:
        """An engine with these compile options added. One that compiles nothing ignores them."""
        return self

    def watched(self, observer: Observer) -> Engine | None:
        """An engine that shows the observer every instruction that it runs, if it can."""
        return None

    def repeating(self) -> Engine:
        """An engine that does not compile a module again if it has just run it."""
        return self

    def devices(self) -> list[Device]:
        """The devices of the engine's platform that it can use."""
        return []

    def timer(
        self, case: Case, options: Mapping[str, object], timeout: float | None, as_is: bool = True
    ) -> Timer:
        """For an engine that compiles. `options` replace its own.

        Without `as_is`, the module is compiled even if the engine runs modules as they are.
        """
        raise InputError("usage", f"{self.name} has no device to time", "use cpu, gpu or tpu")

    def refused_options(self, module: Module) -> Mapping[str, object]:
        """The module's own compile options that this engine's compiler does not have."""
        return {}

    def lowered(self, module: Module) -> Module:
        """The module's translation for XLA on this engine's platform."""
        return with_plain_signature(portable(module, Target(self.platform)))

    @property
    def name(self) -> str:
        return self.describe().name

    @property
    def platform(self) -> str:
        return self.describe().platform

    @property
    def compiles(self) -> bool:
        return self.describe().options is not None
