"""XLA as an engine: the portable form goes to the worker, and arrays come back."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from xlatools.diagnostics import EngineError, InputError
from xlatools.ir import Module
from xlatools.ir.printer import print_module
from xlatools.passes.portable import Target, portable
from xlatools.passes.signature import plain_arguments, trimmed_outputs, with_plain_signature
from xlatools.runtime.devices import Device, DeviceName
from xlatools.runtime.worker import Worker, shared_worker
from xlatools.values.arrays import fits, shape_of
from xlatools.values.deferred import Array

_BACKEND = "xlatools.runtime.backend"


class XlaEngine:
    def __init__(
        self,
        device: str | None = None,
        options: Mapping[str, object] | None = None,
        worker: Worker | None = None,
    ) -> None:
        self.wanted = DeviceName.parse(device)
        self.options = dict(options or {})
        self.worker = worker or shared_worker()
        self.worker.start()

    @cached_property
    def device(self) -> Device:
        device: Device = self.worker.call(f"{_BACKEND}:describe", self.wanted)
        return device

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def platform(self) -> str:
        return self.device.platform

    def lowered(self, module: Module) -> Module:
        """The module that XLA gets."""
        return with_plain_signature(
            portable(module, Target(self.platform, self.device.jaxlib_release))
        )

    def run(
        self, module: Module, arguments: Sequence[Sequence[Array]], timeout: float | None = None
    ) -> list[list[Array]]:
        lowered = self.lowered(module)
        donated = not {"input_output_alias", "buffer_donor"}.isdisjoint(lowered.attributes)
        request = (
            print_module(lowered),
            self.wanted,
            self.options,
            plain_arguments(module, arguments[0]),
            donated,
        )
        try:
            outputs = self.worker.call(f"{_BACKEND}:run", *request, timeout=timeout)
        except EngineError as error:
            raise located(error, module) from None
        return [_checked(trimmed_outputs(module, outputs), module)]


def _checked(outputs: list[Array], module: Module) -> list[Array]:
    for output, shape in zip(outputs, module.signature.result.arrays(), strict=True):
        if not fits(output, shape):
            raise EngineError(
                "engine.result", f"XLA returned {shape_of(output)} for a result of {shape}"
            )
    return outputs


def located(error: EngineError, module: Module) -> EngineError | InputError:
    """The error, pointing at the instruction that XLA's message names."""
    fault = error.diagnostics[0]
    if fault.rule == "engine.option":
        return InputError.of(error.diagnostics)
    names = set(re.findall(r'loc\("([^"]+)"\)|%([\w.\-]+) =', fault.message)[:1])
    for instruction in module.instructions() if names else ():
        if names & {(instruction.name, ""), ("", instruction.name)}:
            return EngineError.of([replace(fault, span=instruction.span())])
    return error


def parse_options(assignments: Sequence[str]) -> dict[str, object]:
    """`NAME=VALUE` pairs as XLA's compile options. Lists that are given twice are joined."""
    options: dict[str, object] = {}
    for assignment in assignments:
        name, equals, text = assignment.removeprefix("--").partition("=")
        if not re.fullmatch(r"\w+", name):
            raise InputError(
                "usage", f"cannot read the XLA option {assignment!r}", "write NAME=VALUE"
            )
        if name in options and name.endswith(("_passes", "_passes_only")):
            text = f"{options[name]},{text}"
        options[name] = {"true": True, "false": False}.get(text.lower(), text) if equals else True
    return options


def to_stablehlo(module: Module) -> str:
    """The portable form as StableHLO text."""
    text = print_module(portable(module, Target(keep_metadata=True, keep_sharding=True)))
    converted: str = shared_worker().call(
        "xlatools.runtime.conversion:to_stablehlo", text, backend=False
    )
    return converted
