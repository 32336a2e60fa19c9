"""XLA as a compiler alone, for a device of this machine or for one that is absent."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xlatools.diagnostics import EngineError
from xlatools.engines.handover import Handover
from xlatools.engines.workers import spec_for
from xlatools.engines.xla import XlaEngine, open_xla
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops.distributed.spread import spread_of
from xlatools.runtime.client import worker_for
from xlatools.runtime.devices import (
    INTERPRETED,
    Placement,
    chosen_device,
    split_python,
    with_python,
)
from xlatools.runtime.protocol.messages import (
    Build,
    Built,
    ChooseLayouts,
    Device,
    DeviceName,
    ListAbsent,
    Program,
    TooLarge,
)
from xlatools.runtime.protocol.targets import Absent, unknown_target
from xlatools.shapes import DType, Layout, Shape, parse_shape


@dataclass(frozen=True, eq=False, kw_only=True)
class _AbsentEngine(XlaEngine):
    """An engine that has an absent target's devices, and can only compile."""

    absent: Absent
    count: int = 1

    def inventory(self) -> list[Device]:
        return self.call(ListAbsent(self.absent, self.count))

    def build(
        self,
        program: Program,
        timeout: float | None = None,
        module: Module | None = None,
        profile: bool = False,
    ) -> Built | TooLarge:
        return self.call(Build(program, self.absent, profile), timeout, module)


def _absent_engine(
    absent: Absent, python: str | None, options: Mapping[str, object], count: int = 1
) -> XlaEngine:
    platform = absent.chip.platform
    worker = worker_for(replace(spec_for(python), absent_platform=platform))
    worker.start()
    untimed = {"xla_gpu_autotune_level": 0} if platform == "gpu" else {}
    wanted, options = DeviceName(platform), {**untimed, **options}
    return _AbsentEngine(
        worker, wanted, options, cpu_only=True, python=python, absent=absent, count=count
    )


class Compiler:
    """The compiler for a target, or else for the default device. Making one starts its worker."""

    def __init__(
        self,
        target: str | None,
        options: Mapping[str, object] | None = None,
        placement: Placement | None = None,
        profile: bool = False,
    ) -> None:
        if target is None and chosen_device(None) not in INTERPRETED:
            target = chosen_device(None)
        device, python = split_python(target)
        self.absent = None if device is None else Absent.parse(device)
        self.options, self.profile = dict(options or {}), profile
        if self.absent is None:
            self._engine = open_xla(target, self.options, placement=placement)
        else:
            if python is None:  # otherwise the worker looks
                self.absent.require_installed()
            self._engine = _absent_engine(self.absent, python, self.options)

    @property
    def device(self) -> Device:
        try:
            return self._engine.device
        except EngineError as error:
            platform = self._engine.wanted.platform
            if error.rule != "device.missing" or platform in (None, "cpu"):
                raise
            if platform not in ("gpu", "tpu"):
                raise unknown_target(platform, platform) from None
            example = "gpu:h100" if platform == "gpu" else "tpu:v5e"
            hint = f"to compile without one, name the chip, as in --target {example}"
            raise EngineError.of([replace(error.diagnostics[0], hint=hint)]) from None

    @property
    def name(self) -> str:
        return with_python(str(self.absent or self.device.name), self._engine.python)

    def hand_over(self, module: Module) -> Handover:
        """What the compiler is to get for a valid module."""
        engine, count = self._engine, spread_of(module).devices
        if self.absent:
            engine = _absent_engine(self.absent, engine.python, self.options, count)
            if count > (present := len(engine.inventory())):
                message = f"the module needs {count:,} devices, but {self.name} has {present:,}"
                raise EngineError("device.count", message, "give the target a larger topology")
        elif engine.wanted.platform not in (None, "cpu"):
            _ = self.device  # says how to do without it, if it is missing
        return engine.hand_over(module, keep_metadata=True)

    def compile(
        self,
        handover: Handover,
        options: Mapping[str, object] | None = None,
        timeout: float | None = None,
    ) -> Built | TooLarge:
        """`options` are added to the compiler's own."""
        program = replace(handover.program, options={**handover.program.options, **(options or {})})
        return self._engine.build(program, timeout, handover.module, self.profile)

    def laid_out(self, arrays: Sequence[Shape]) -> list[Shape]:
        """Bounded arrays, each with the layout that the compiler gives such an argument."""
        name = DeviceName.parse(self.device.name)
        wanted = [(array.dtype, array.dims) for array in arrays]
        texts = self._engine.call(ChooseLayouts(self.absent, name, wanted))
        layouts = [parse_shape(f"{x}{text}").layout for x, text in zip(arrays, texts, strict=True)]
        return [
            replace(array, layout=self._tiled_in_order(array) if _has_order(array) else layout)
            for array, layout in zip(arrays, layouts, strict=True)
        ]

    def _tiled_in_order(self, array: Shape) -> Layout:
        """Only a compile tells which tiles go with an order that was asked for."""
        static = Shape(array.dtype, array.dims, layout=Layout(array.layout.minor_to_major))
        parameter = Instruction("p", static, "parameter", literal="0")
        result = Instruction("c", Shape(DType.S32), "constant", literal="0")
        module = Module("shape", {"main": Computation.of("main", [parameter, result], "c")}, "main")
        built = self.compile(self.hand_over(module))
        if not isinstance(built, Built):
            message = f"{array} does not fit {self.name}, so its compiler gives it no layout"
            raise EngineError("engine.memory", message, "leave the order out, or make it smaller")
        header = re.findall(r"entry_computation_layout=\{\((.*?)\)->", built.text)
        return parse_shape(header[0]).layout


def _has_order(array: Shape) -> bool:
    """True unless the layout is row-major, which any text has, and so leaves the target to choose."""
    return array.rank > 1 and array.layout != Layout.row_major(array.rank)
