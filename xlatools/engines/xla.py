"""XLA as an engine: a module's code goes to the worker, and arrays come back."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from xlatools.builder import Builder
from xlatools.diagnostics import Diagnostic, EngineError, InputError
from xlatools.engines.base import Description, Engine, Outputs
from xlatools.engines.case import Case
from xlatools.engines.handover import Handover, hlo_of, program_of
from xlatools.engines.workers import spec_for, start_worker
from xlatools.ir import Module
from xlatools.ir.module import print_module
from xlatools.ops.distributed.spread import Spread, require_simulable, spread_of
from xlatools.passes.library.callbacks import callback_indices, listener, needed_error
from xlatools.passes.lower.as_is import stand_in_for
from xlatools.passes.lower.portable import Target, portable, takes_unchanged
from xlatools.passes.lower.shardy import NAMED_SINCE, without_named_shardings
from xlatools.passes.lower.signature import with_plain_signature
from xlatools.runtime.client import Worker
from xlatools.runtime.devices import (
    REFERENCE,
    Placement,
    default_cpu_devices,
    split_python,
    with_python,
)
from xlatools.runtime.interpreters import find_interpreter
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import (
    Built,
    Device,
    DeviceName,
    Program,
    R,
    Request,
    Settings,
    TooLarge,
)
from xlatools.runtime.protocol.stablehlo import StableHlo
from xlatools.shapes import DType, Shape
from xlatools.text import counted, listed, shortened
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.engines.timer import Timer
    from xlatools.runtime.hardware import Unusable


_known_options: dict[tuple[Device, str, str], bool] = {}


@dataclass(frozen=True, eq=False)
class XlaEngine(Engine):
    """A module that needs several devices gets those that follow the engine's own."""

    worker: Worker
    wanted: DeviceName = field(default_factory=DeviceName)
    options: Mapping[str, object] = field(default_factory=dict)
    placement: Placement = field(default_factory=Placement)
    cpu_only: bool = False
    """True if accelerators may be left unopened."""
    cpus: int = 1
    """In each process. A worker that others share may have more, which do not count."""
    chosen: tuple[DeviceName, ...] = ()
    keeps_executables: bool = False
    python: str | None = None
    """The worker's environment as the user named it, unless it is this one."""

    @property
    def compiles(self) -> bool:
        """Without asking the worker, which could then no longer make more devices."""
        return True

    @property
    def _processes(self) -> int:
        return self.placement.cluster.processes if self.placement.cluster else 1

    def on(self, devices: Sequence[str]) -> XlaEngine:
        """An engine for exactly these devices, in the order of the replicas."""
        parts = [split_python(name) for name in devices]
        if any(spec_for(python).interpreter != self.worker.spec.interpreter for _, python in parts):
            message = f"{listed(devices)} cannot run one module together"
            raise InputError("usage", message, "name devices of one environment")
        names = tuple(DeviceName.parse(device) for device, _ in parts)
        if twice := [name for i, name in enumerate(names) if name in names[:i]]:
            raise InputError("usage", f"{twice[0]} is given twice", "name each device once")
        if len({name.platform for name in names}) != 1:
            message = f"{listed(names) or 'no devices'} cannot run one module together"
            raise InputError("usage", message, "name devices of one platform")
        cpu_only = self.cpu_only and names[0].platform == "cpu"
        return replace(self, wanted=names[0], chosen=names, cpu_only=cpu_only)

    def call(
        self, request: Request[R], timeout: float | None = None, module: Module | None = None
    ) -> R:
        """`Worker.call`, in a worker that has the devices. Errors point into `module`."""
        require_simulable(self.cpus)
        self.worker.require(cpu_only=self.cpu_only, cpu_devices=self.cpus)
        try:
            return self.worker.call(request, timeout, self.placement.open_seconds)
        except EngineError as error:
            raise (error if module is None else located(error, module)) from None

    # Devices

    def inventory(self) -> list[Device]:
        """The devices of every platform that is open, those of jax's default one first."""
        found, count = self.call(messages.ListDevices()), self.cpus * self._processes
        return [x for x in found if x.platform != "cpu" or DeviceName.parse(x.name).number < count]

    def devices(self) -> list[Device]:
        """All the devices of the engine's platform, or the chosen ones."""
        if self.chosen:
            present = self.inventory()
            return [self._find(name, present) for name in self.chosen]
        return [device for device in self.inventory() if device.platform == self.platform]

    @cached_property
    def device(self) -> Device:
        device = self._find(self.wanted, self.inventory())
        failures = self.call(messages.ListFailures()) if self.wanted.platform is None else {}
        if why := failures.get("default"):
            message = f"jax could not start its default device: {shortened(why, 300)}"
            raise EngineError("device.missing", message, "--device cpu runs without it")
        return device

    def describe(self) -> Description:
        device, placement = self.device, self.placement
        takes_edits = not placement.as_is and not placement.cluster
        name = with_python(device.name, self.python)
        return Description(
            name,
            device.platform,
            device.kind,
            self.options,
            takes_edits,
            device.software,
            device.backend,
        )

    def with_options(self, options: Mapping[str, object]) -> XlaEngine:
        return replace(self, options={**self.options, **options})

    def repeating(self) -> XlaEngine:
        return replace(self, keeps_executables=True)

    def unusable(self) -> list[Unusable]:
        """The accelerators that are plugged in, but that jax cannot use."""
        from xlatools.runtime.hardware import unusable

        working = {device.platform for device in self.inventory()}
        has_module = find_interpreter(self.python).has_module if self.python else None
        return unusable(working, self.call(messages.ListFailures()), has_module)

    def round_trips(self, array: Array, timeout: float | None) -> list[tuple[str, Array]]:
        """For each device given to `on`: where the array really went, and what came back."""
        return self.call(messages.RoundTrip(self.chosen, array), timeout)

    def _find(self, name: DeviceName, present: Sequence[Device]) -> Device:
        for device in present:
            if name.platform is None or device.name == str(name):
                return device
        hints = [f"the devices are {listed([*(d.name for d in present), REFERENCE], 17)}"]
        if name.platform == "cpu":
            hints.append(f"--cpu-devices {-(-(name.number + 1) // self._processes)} makes more")
        else:
            hints += [str(each) for each in self.unusable() if each.platform == name.platform]
            failure = self.call(messages.ListFailures()).get(name.platform or "")
            if len(hints) == 1 and failure and name.platform not in ("gpu", "tpu"):
                hints.append(f"its plugin did not start: {shortened(failure, 300)}")
            elif len(hints) == 1 and (allowed := os.environ.get("JAX_PLATFORMS")):
                hints.append(f"JAX_PLATFORMS is {allowed}, which hides any others")
        message = f"there is no device {name}" if name.platform else "there is no device"
        message += f" in {self.python}" if self.python else ""
        raise EngineError("device.missing", message, "; ".join(hints))

    def _assigned(self, spread: Spread) -> tuple[DeviceName, ...]:
        count = spread.devices
        if self.chosen:
            if len(self.devices()) != count:
                message = f"the module has {spread.grid}, but {counted(len(self.chosen), 'device')} were chosen"
                raise InputError("device.count", message, f"choose {count}")
            return self.chosen
        first = DeviceName.parse(self.device.name)
        present = self.devices()[first.number :] if count > 1 else [self.device]
        if len(present) < count:
            message = (
                f"the module needs {count:,} devices for its {spread.grid}, "
                f"but from {first} on there {'is' if len(present) == 1 else 'are'} only "
                f"{listed(device.name for device in present)}"
            )
            more = f"--cpu-devices {-(-(first.number + count) // self._processes)} makes enough"
            hint = more if first.platform == "cpu" else "--device cpu makes virtual devices"
            raise EngineError("device.count", message, hint)
        return tuple(DeviceName(first.platform, first.number + i) for i in range(count))

    def _fitted(self, spread: Spread) -> XlaEngine:
        """An engine with enough CPU devices, unless their number was given."""
        cpus = -(-spread.devices // self._processes)
        if cpus <= self.cpus or self.chosen or self.placement.cpu_devices:
            return self
        # Asking the worker for its platform would keep it from making more devices.
        platform = self.wanted.platform
        may_be_cpu = platform == "cpu" or (platform is None and not self.worker.holds_accelerator)
        return replace(self, cpus=cpus) if may_be_cpu else self

    # Running

    def _target(self, spread: Spread, **wishes: bool) -> Target:
        device = self.device
        return Target(
            device.platform,
            device.jaxlib_release,
            keep_sharding=spread.is_global,
            kernels=device.kernels,
            backend=device.backend,
            **wishes,
        )

    def lowered(self, module: Module) -> Module:
        spread = spread_of(module)
        return with_plain_signature(
            _portable(module, spread, self._target(spread, fills_buffers=True))
        )

    def hand_over(
        self, module: Module, *, keep_metadata: bool = False, fills_buffers: bool = False
    ) -> Handover:
        """The one way from a module to a program. The options are `Target`'s, for a translation.

        If the worker has too few CPU devices, this replaces it.
        """
        spread = spread_of(module)
        if spread.is_global and min(spread.grid) > 1:
            message = f"jaxlib cannot partition a module that has {spread.grid}"
            hint = "use --replicas 1, the partitioned module, or --device reference"
            raise EngineError("device.count", message, hint, module.span)
        if (fitted := self._fitted(spread)) is not self:
            return fitted.hand_over(
                module, keep_metadata=keep_metadata, fills_buffers=fills_buffers
            )
        devices = self._assigned(spread)
        target = self._target(spread, keep_metadata=keep_metadata, fills_buffers=fills_buffers)
        refused = self.refused_options(module)
        own = {name: x for name, x in module.options.items() if name not in refused}
        options = own | dict(self.options)
        if self.placement.as_is:
            code = hlo_of(stand_in_for(module, self.platform), spread)
            program = program_of(module, code, spread, devices, options)
            return Handover(
                module, replace(program, optimised=print_module(module)), refused=refused
            )
        if (original := module.original) and takes_unchanged(module, target):
            given = StableHlo(original.code, original.platform_index, original.sizes)
            if original.jaxlib == self.device.software.jaxlib or self.call(messages.CanRead(given)):
                program = program_of(module, given, spread, devices, options, original.unused)
                return Handover(module, program, None, original.unused, refused)
        translated = _portable(module, spread, target)
        plain = with_plain_signature(translated)
        program = program_of(plain, hlo_of(plain, spread), spread, devices, options)
        return Handover(
            module, replace(program, listener=listener(module)), translated, refused=refused
        )

    def refused_options(self, module: Module) -> Mapping[str, object]:
        return {name: x for name, x in module.options.items() if not self._has_option(name, x)}

    def _has_option(self, name: str, value: object) -> bool:
        """A script's option may be for another platform or release. Only a compile tells."""
        key = self.device, name, repr(value)
        if key not in _known_options:
            b = Builder("trial")
            trial = b.module(b.parameter(Shape(DType.F32)))
            spread, devices = spread_of(trial), [DeviceName.parse(self.device.name)]
            try:
                self.build(program_of(trial, hlo_of(trial, spread), spread, devices, {name: value}))
                _known_options[key] = True
            except EngineError as error:
                if error.rule not in ("engine.option", "engine.compiling"):
                    raise
                _known_options[key] = False
        return _known_options[key]

    def build(
        self,
        program: Program,
        timeout: float | None = None,
        module: Module | None = None,
        profile: bool = False,
    ) -> Built | TooLarge:
        """Compile without running."""
        return self.call(messages.Build(program, None, profile), timeout, module)

    @cached_property
    def _kept(self) -> list[Handover]:
        """The last run's handover, if the engine is `repeating`."""
        return []

    def run(self, case: Case, timeout: float | None = None) -> Outputs:
        handover = next((x for x in self._kept if x.module is case.module), None)
        handover = handover or self.hand_over(case.module, fills_buffers=True)
        self._kept[:] = [handover] if self.keeps_executables else []
        inputs = handover.inputs(case.arguments)
        request = messages.Run(handover.program, inputs, self.keeps_executables)
        outputs = handover.outputs(self.call(request, timeout, case.module))
        if case.reports is not None:
            case.reports.extend(self.call(messages.TakeReports()))
        return outputs

    def timer(
        self, case: Case, options: Mapping[str, object], timeout: float | None, as_is: bool = True
    ) -> Timer:
        from xlatools.engines.timer import Timer

        placement = self.placement if as_is else replace(self.placement, as_is=False)
        engine = replace(self, options=options, placement=placement)
        return Timer(engine, case, engine.hand_over(case.module), timeout)


def _portable(module: Module, spread: Spread, target: Target) -> Module:
    if spread.partitioner == "shardy" and target.jaxlib < NAMED_SINCE:
        module = without_named_shardings(module)
    return portable(module, target)


def open_xla(
    device: str | None = None,
    options: Mapping[str, object] | None = None,
    placement: Placement | None = None,
    *,
    cpu_only: bool | None = None,
    worker: Worker | None = None,
) -> XlaEngine:
    """An engine on the shared worker, which starts in the background; or else on `worker`."""
    device, python = split_python(device)
    wanted, placement = DeviceName.parse(device), placement or Placement()
    cpu_only = wanted.platform == "cpu" if cpu_only is None else cpu_only
    cpus = placement.cpu_devices or default_cpu_devices()
    worker = worker or start_worker(placement.cluster, python)
    if placement.cluster:  # the numbers of its devices depend on the count in each process
        worker.configure(Settings(cpu_only, cpus))
    return XlaEngine(worker, wanted, dict(options or {}), placement, cpu_only, cpus, python=python)


def located(error: EngineError, module: Module) -> EngineError | InputError:
    """The error, pointing at the instruction that XLA's message names."""
    fault = error.diagnostics[0]
    if fault.rule == "engine.option":
        return InputError.of(error.diagnostics)
    if "custom-call" in module.opcodes and (explained := _about_a_call(fault, module)):
        return explained
    names = set(re.findall(r'loc\("([^"]+)"\)|%([\w.\-]+) =', fault.message)[:1])
    for instruction in module.instructions() if names else ():
        if names & {(instruction.name, ""), ("", instruction.name)}:
            return EngineError.of([replace(fault, span=instruction.span())])
    return error


def _about_a_call(fault: Diagnostic, module: Module) -> EngineError | None:
    """The error for a host callback that was reached, or for a kernel that is not registered."""
    from xlatools.passes.library.table import unknown_targets

    if fault.rule == "run.callback":
        for callback, index in callback_indices(module):
            if fault.message.endswith(f" {index}"):
                return needed_error(module, callback)
    if re.search(r"No (FFI handler registered|registered implementation)", fault.message):
        words = set(re.split(r"[\s'\"]+", fault.message))
        if calls := [i for i in module.instructions() if i.target and i.target in words]:
            return unknown_targets(module, calls, "device")
    return None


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
