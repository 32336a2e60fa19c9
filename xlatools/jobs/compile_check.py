"""An engine that tests a compiler's passes: it compiles, and the reference runs the result."""

from __future__ import annotations

from collections.abc import Sequence

from xlatools.diagnostics import EngineError, InputError
from xlatools.formats.load import loads
from xlatools.ir import Module
from xlatools.jobs.engines import ReferenceEngine
from xlatools.ops.sharding import Tiling
from xlatools.passes.signature import plain_arguments, trimmed_outputs
from xlatools.passes.spread import for_each, spread_of, with_counts
from xlatools.runtime.compiler import Built, Compiler, Request
from xlatools.values.deferred import Array


class OptimisedInReference:
    """`known` is a module that is already compiled, with its request and its result."""

    def __init__(self, compiler: Compiler, known: tuple[Module, Request, Built]) -> None:
        self._compiler, self._known = compiler, known
        self.name, self.platform = compiler.name, compiler.device.platform

    def run(
        self, module: Module, arguments: Sequence[Sequence[Array]], timeout: float | None = None
    ) -> list[list[Array]]:
        request, built = self._compiled(module, timeout)
        spread = spread_of(module)
        each = [plain_arguments(module, arrays) for arrays in for_each(spread, arguments)]
        try:
            optimised = loads(built.text, f"<optimised for {self.name}>")
            optimised = with_counts(optimised, spread.replicas, spread.partitions)
        except InputError as error:  # the compiler wrote it, so the user is not at fault
            raise EngineError.of(error.diagnostics) from None
        if built.tiles is None:
            results = ReferenceEngine().run(optimised, each, timeout)
        else:
            results = _sharded(optimised, request, built, each, timeout)
        return [trimmed_outputs(module, outputs) for outputs in results]

    def _compiled(self, module: Module, timeout: float | None) -> tuple[Request, Built]:
        if module == self._known[0]:
            return self._known[1:]
        request = self._compiler.request(module)
        built = self._compiler.compile(module, request, timeout=timeout)
        if not isinstance(built, Built):
            raise EngineError("engine.memory", built.message)
        return request, built


def _sharded(
    optimised: Module,
    request: Request,
    built: Built,
    replicas: Sequence[Sequence[Array]],
    timeout: float | None,
) -> list[list[Array]]:
    """Give each partition its shards, and put each replica's results together again."""
    taken, given = ([Tiling.of(*tiles) for tiles in side] for side in built.tiles)
    partitions = request.program.partitions
    shards = [
        [tiling.shard(x, partition) for tiling, x in zip(taken, arrays, strict=True)]
        for arrays in replicas
        for partition in range(partitions)
    ]
    results = ReferenceEngine().run(optimised, shards, timeout)
    return [
        [
            tiling.whole([results[first + i][n] for i in tiling.copies[0]], dims)
            for n, (tiling, dims) in enumerate(zip(given, request.program.results, strict=True))
        ]
        for first in range(0, len(results), partitions)
    ]
