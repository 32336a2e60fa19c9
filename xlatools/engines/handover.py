"""What XLA is given for a module: the user's own StableHLO if it can take that, or a translation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xlatools import limits
from xlatools.diagnostics import EngineError
from xlatools.engines.workers import spec_for
from xlatools.ir import Module
from xlatools.ir.aliases import donated_parts, donors
from xlatools.ir.module import print_module
from xlatools.ir.ports import MEMORY_KINDS, asked_layouts
from xlatools.ops.distributed.spread import Spread, for_each, spread_of
from xlatools.passes.library.callbacks import callback_indices
from xlatools.passes.lower.signature import plain_arguments, trimmed_outputs
from xlatools.runtime.client import worker_for
from xlatools.runtime.protocol.messages import DeviceName, Program, ToStableHlo
from xlatools.runtime.protocol.stablehlo import Hlo, Port, Printed, StableHlo
from xlatools.shapes import Layout, Shape
from xlatools.values.arrays import fits, shape_of
from xlatools.values.deferred import Array

_PARTITIONING = "spmd-partitioning,sharding-propagation,shardy-xla"


@dataclass(frozen=True)
class Handover:
    module: Module
    program: Program
    translated: Module | None = None
    """What XLA gets instead of the module. None for the user's own code, and with `--as-is`."""
    unused: frozenset[int] = frozenset()
    """The module's parameters that the program does not take."""
    refused: Mapping[str, object] | None = None
    """The module's own compile options that this compiler does not have."""

    @property
    def is_original(self) -> bool:
        return isinstance(self.program.code, StableHlo)

    def inputs(self, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The program's arguments on each device, given the module's."""
        plain = (enumerate(plain_arguments(self.module, arrays)) for arrays in arguments)
        taken = [[x for number, x in arrays if number not in self.unused] for arrays in plain]
        return for_each(spread_of(self.module), taken)

    def outputs(self, fetched: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The module's outputs on each device, given the program's."""
        each = [trimmed_outputs(self.module, outputs) for outputs in fetched]
        for outputs in each:
            for output, shape in zip(outputs, self.module.signature.result.arrays(), strict=True):
                if not fits(output, shape):
                    message = f"XLA returned {shape_of(output)} for a result of {shape}"
                    raise EngineError("engine.result", message)
        return each

    def lost(self, written: Module) -> list[str]:
        """What XLA does not get of the module as the user wrote it, before stubs and the like."""
        from xlatools.passes.lower.losses import losses

        found = [f"the compile option {name}" for name in self.refused or ()]
        if spread_of(written).is_global and not spread_of(self.module).is_global:
            found.append("its shardings")
        return losses(written, self.translated) + found if self.translated else found


def program_of(
    module: Module,
    code: Hlo | StableHlo,
    spread: Spread,
    devices: Sequence[DeviceName],
    options: Mapping[str, object],
    unused: frozenset[int] = frozenset(),
) -> Program:
    """`code` computes `module`, whose signature is plain, and lacks its `unused` parameters."""
    signature = module.signature
    taken = [n for n in range(len(signature.parameters)) if n not in unused]
    donated = {number for number, _ in donated_parts(module.attributes)}
    callbacks = [index for _, index in callback_indices(module)] if module.targets else []
    return Program(
        code,
        tuple(devices),
        tuple(signature.parameters[n].dims for n in taken),
        tuple(shape.dims for shape in signature.result.arrays()),
        spread.partitions,
        spread.partitioner,
        options_for(spread, options),
        frozenset(i for i, n in enumerate(taken) if n in donated),
        module.targets,
        max(callbacks, default=-1) + 1,
    )


def options_for(spread: Spread, options: Mapping[str, object]) -> dict[str, object]:
    """The compile options, with the partitioner off for a module that is partitioned already."""
    if spread.partitions == 1 or spread.is_global:
        return dict(options)
    disabled = filter(None, [options.get("xla_disable_hlo_passes"), _PARTITIONING])
    return {**options, "xla_disable_hlo_passes": ",".join(map(str, disabled))}


def hlo_of(portable: Module, spread: Spread) -> Hlo:
    """A portable module's text, with what its header asks of each parameter and result."""
    layouts = asked_layouts(portable)
    parameters = Shape.tuple_of(layouts.parameters).indexed_leaves()
    results = list(layouts.result.leaves())
    given = {(n, *path) for n, path in donors(portable.attributes)}
    takes = _openness(portable, spread, "parameters", len(parameters))
    gives = _openness(portable, spread, "output", len(results))
    return Hlo(
        print_module(portable),
        [
            _port(x, path in given, is_open)
            for (path, x), is_open in zip(parameters, takes, strict=True)
        ],
        [_port(x, False, is_open) for x, is_open in zip(results, gives, strict=True)],
        spread.partitioner == "shardy",
    )


def stablehlo_of(code: Hlo, python: str | None = None, *, with_locations: bool = True) -> Printed:
    """What the jax of an environment would compile for this HLO. Raises EngineError."""
    seconds = limits.conversion_seconds(len(code.text))
    return worker_for(spec_for(python)).call(ToStableHlo(code, with_locations), seconds)


def _port(leaf: Shape, is_donor: bool, is_open: bool | None) -> Port:
    order = Layout(leaf.layout.minor_to_major)
    layout = None if not leaf.is_array or order == Layout.row_major(leaf.rank) else str(order)
    return Port(layout, MEMORY_KINDS.get(leaf.layout.memory_space), is_donor, is_open)


def _openness(module: Module, spread: Spread, side: str, count: int) -> list[bool | None]:
    """For each leaf, whether GSPMD chooses its sharding. Shardy's annotations tell that themselves.

    A header that is silent means no. But JAX prints HLO without its options, and would say yes
    wherever it gives no sharding.
    """
    if spread.partitioner != "gspmd":
        return [None] * count
    text = module.attributes.get(f"allow_spmd_sharding_propagation_to_{side}", "")
    flags: list[bool | None] = [word in ("true", "1") for word in re.findall(r"\w+", text)]
    if len(flags) == count:
        return flags
    is_from_jax = module.name.startswith(("jit_", "pjit_"))
    return [None if flags == [True] or (not flags and is_from_jax) else False] * count
