"""An engine that has the reference evaluate what a compiler makes of a module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlatools.diagnostics import EngineError, InputError
from xlatools.engines.base import Description, Engine, Outputs
from xlatools.engines.case import Case
from xlatools.engines.compiler import Compiler
from xlatools.engines.handover import Handover
from xlatools.engines.reference import ReferenceEngine
from xlatools.ir import Module
from xlatools.ops.distributed.spread import spread_of, with_counts
from xlatools.runtime.protocol.messages import Built, Program
from xlatools.values.deferred import Array
from xlatools.values.shards import Tiling, wholes


class Compiled(NamedTuple):
    handover: Handover
    built: Built


@dataclass(frozen=True)
class CompiledEngine(Engine):
    compiler: Compiler
    read: Callable[[str, str], Module]
    """Gives the valid module in a text of some name."""
    known: Compiled
    """A module that need not be compiled again."""

    def describe(self) -> Description:
        device = self.compiler.device
        return Description(self.compiler.name, device.platform, device.kind)

    def run(self, case: Case, timeout: float | None = None) -> Outputs:
        handover, built = self._compiled(case.module, timeout)
        spread, program = spread_of(case.module), handover.program
        each = handover.inputs(case.arguments)
        try:
            optimised = self.read(built.text, f"<optimised for {self.name}>")
            optimised = with_counts(optimised, spread.replicas, spread.partitions)
        except InputError as error:  # the compiler wrote it, so the user is not at fault
            raise EngineError.of(error.diagnostics) from None
        if len(optimised.signature.parameters) != len(program.parameters):
            raise EngineError("engine.result", "the compiler changed the number of parameters")
        if built.tiles is None or _takes_whole_arrays(optimised, program):
            results = ReferenceEngine().run(Case(optimised, each), timeout)
        else:
            taken, given = ([Tiling.of(*tiles) for tiles in side] for side in built.tiles)
            dims = program.results
            results = run_partitioned(optimised, taken, given, dims, each, timeout)
        return handover.outputs(results)

    def _compiled(self, module: Module, timeout: float | None) -> tuple[Handover, Built]:
        if module == self.known.handover.module:
            return self.known
        handover = self.compiler.hand_over(module)
        built = self.compiler.compile(handover, timeout=timeout)
        if not isinstance(built, Built):
            raise EngineError("engine.memory", built.message)
        return handover, built


def _takes_whole_arrays(optimised: Module, program: Program) -> bool:
    """True if the module is from a pass before the partitioner."""
    dims = tuple(shape.dims for shape in optimised.signature.parameters)
    return spread_of(optimised).is_global and dims == program.parameters


def run_partitioned(
    optimised: Module,
    taken: Sequence[Tiling],
    given: Sequence[Tiling],
    result_dims: Sequence[Sequence[int]],
    replicas: Sequence[Sequence[Array]],
    timeout: float | None,
) -> list[list[Array]]:
    """Give each partition its shards, and put each replica's results together again."""
    partitions = spread_of(optimised).partitions
    shards = [
        [tiling.shard(x, partition) for tiling, x in zip(taken, arrays, strict=True)]
        for arrays in replicas
        for partition in range(partitions)
    ]
    results = ReferenceEngine().run(Case(optimised, shards), timeout)
    return wholes(given, result_dims, results, partitions)
