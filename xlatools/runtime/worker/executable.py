"""A compiled program: compile once, place arguments, run any number of times. Runs in the worker."""

from collections.abc import Sequence
from functools import cached_property, partial
from time import perf_counter
from typing import Any

import numpy as np

from xlatools.diagnostics import EngineError
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import Program
from xlatools.runtime.worker import jaxlib_private, peers
from xlatools.runtime.worker.backend import find_device, is_local
from xlatools.runtime.worker.jax_loading import load_jax
from xlatools.runtime.worker.mlir_code import module_of, ports_of
from xlatools.runtime.worker.state import State
from xlatools.text import listed
from xlatools.values.deferred import Array
from xlatools.values.shards import Tiling, wholes


class Compiled:
    """The one way from a program to jaxlib's executable, with the options that JAX would set."""

    def __init__(
        self, state: State, program: Program, devices: Sequence[Any], callbacks: Sequence[Any] = ()
    ) -> None:
        self.program, module = program, module_of(state, program.code)
        self.parameters, results = ports_of(module, program.code)
        has_mesh = any(op.operation.name == "sdy.mesh" for op in module.body)
        # Only jax shards arrays and library calls, lays arrays out, and knows its own options.
        if (
            len(devices) > 1
            or program.optimised
            or any(port.layout for port in self.parameters)
            or not all(name.startswith("xla_") for name in program.options)
        ):
            load_jax(state)
        jaxlib_private.start_kernels(program.targets)
        state.stage("compiling")
        options = jaxlib_private.compile_options(
            program, devices, self.parameters, results, has_mesh
        )
        start = perf_counter()
        with jaxlib_private.swapping_in(program.optimised, devices[0].client):
            self.executable = jaxlib_private.compile_module(module, devices, options, callbacks)
        self.seconds = perf_counter() - start

    @cached_property
    def tiles(self) -> tuple[list[jaxlib_private.Tiles], list[jaxlib_private.Tiles]]:
        """How the compiler chose to split the parameters, and the results."""
        ranks = [list(map(len, dims)) for dims in (self.program.parameters, self.program.results)]
        return jaxlib_private.tile_assignments(
            self.executable, ranks[0], ranks[1], self.program.partitions
        )

    @cached_property
    def _layouts(self) -> list[Any]:
        return jaxlib_private.parameter_layouts(self.executable)

    def put(self, parameter: int, x: Array, device: Any) -> Any:
        """Transfer an argument. XLA reads its buffer as it lies, and checks only the size."""
        port = self.parameters[parameter]
        layout = self._layouts[parameter] if port.layout else None
        # What a run consumes must not share the host's memory.
        copy = parameter in self.program.donated
        return jaxlib_private.put(x, device, port.memory_kind, layout, copy=copy)


class Executable:
    """In a cluster, every process makes one and calls the same methods, in the same order."""

    def __init__(self, state: State, program: Program) -> None:
        self.state, self.program = state, program
        self.devices = [find_device(state, name) for name in program.devices]
        self.local = {i: device for i, device in enumerate(self.devices) if is_local(device)}
        """This process's devices, by their places in the program."""
        if state.member:
            _require_same_everywhere(state, program)
        self._reached: int | None = None
        """The index of the host callback that stopped the last run."""
        callbacks = [partial(self._callback, i) for i in range(program.callbacks)]
        self.compiled = Compiled(state, program, self.devices, callbacks) if self.local else None
        """None if the program leaves this process out."""
        peers.meet(state)

    def _callback(self, index: int, *operands: Array) -> Sequence[Array]:
        """The stand-in for each host callback, whose Python function no module holds."""
        if index == self.program.listener:
            self.state.reports += map(np.array, operands)
            return tuple(map(np.array, operands))
        self._reached = index
        raise RuntimeError("the run reached a host callback")

    def put(
        self, arguments: Sequence[Sequence[Array]], parameters: Sequence[int] | None = None
    ) -> list[Any]:
        """Transfer each device's arguments; or, if the shapes are global, each replica's.

        With `parameters`, it transfers only the arguments of those.
        """
        if self.compiled is None:
            return []
        numbers = range(len(self.program.parameters)) if parameters is None else parameters
        placed = [self._transferred(self.compiled, arguments, numbers, i) for i in self.local]
        jaxlib_private.ready([x for arrays in placed for x in arrays])
        return self.joined(placed)

    def _transferred(
        self,
        compiled: Compiled,
        arguments: Sequence[Sequence[Array]],
        numbers: Sequence[int],
        place: int,
    ) -> list[Any]:
        program = self.program
        replica, partition = divmod(place, program.partitions)
        arrays = []
        for n in numbers:
            x = np.asarray(arguments[replica if program.partitioner else place][n])
            if program.partitioner:
                x = Tiling.of(*compiled.tiles[0][n]).shard(x, partition)
            arrays.append(compiled.put(n, x, self.local[place]))
        return arrays

    def joined(self, placed: Sequence[Sequence[Any]]) -> list[Any]:
        """What `execute` takes, given the arrays that are on each local device."""
        if len(self.devices) == 1:
            return [x for arrays in placed for x in arrays]
        # jax is told that each is a copy. XLA takes each device's buffer as it is.
        jax, placed = load_jax(self.state), [[*map(jaxlib_private.as_jax, xs)] for xs in placed]
        mesh = jax.sharding.Mesh(self.devices, "devices")
        kinds = {x.sharding.memory_kind for arrays in placed for x in arrays}
        copied = {kind: jax.NamedSharding(mesh, jax.P(), memory_kind=kind) for kind in kinds}
        return [
            jax.make_array_from_single_device_arrays(
                each[0].shape, copied[each[0].sharding.memory_kind], list(each)
            )
            for each in zip(*placed, strict=True)
        ]

    def run(self, placed: Sequence[Any]) -> Any:
        """Run to the end. The results stay on their devices for as long as the reply is held."""
        if self.compiled is None:
            return None
        self._reached = None
        try:
            return jaxlib_private.execute(self.compiled.executable, placed)
        except Exception:
            if self._reached is None:
                raise
            message = f"the run reached host callback {self._reached}"
            raise EngineError("run.callback", message) from None

    def execute(self, placed: Sequence[Any]) -> list[list[Any]]:
        """`run`, and for each output its array on each local device."""
        results = self.run(placed)
        return [] if results is None else jaxlib_private.arrays_in(results, self.devices)

    def fetch(self, results: Sequence[Sequence[Any]]) -> list[list[Array]]:
        """The outputs of each device in the cluster; or, if the shapes are global, of each replica."""
        self.state.stage("fetching the results")
        tiles = self.compiled.tiles[1] if self.program.partitioner and self.compiled else None
        mine = {
            i: (
                tiles,
                [np.asarray(to_host(self.state, output[n]), order="C") for output in results],
            )
            for n, i in enumerate(self.local)
        }
        every = peers.pooled(self.state, mine)
        if not self.program.partitioner:
            return [list(outputs) for _, outputs in every]
        tilings = [Tiling.of(*tile) for tile in every[0][0]]
        shards = [outputs for _, outputs in every]
        return wholes(tilings, self.program.results, shards, self.program.partitions)


def to_host(state: State, array: Any) -> Array:
    """The values of an array that is on one device."""
    if (values := jaxlib_private.values_of(array)) is not None:
        return values
    load_jax(state)
    return np.asarray(jaxlib_private.as_jax(array))


def _require_same_everywhere(state: State, program: Program) -> None:
    """Collectives of different programs would hang, or mix up their data."""
    import hashlib

    essence = (program.code, program.optimised, program.devices, program.partitions)
    digests = peers.gathered(
        state, hashlib.sha256(repr((essence, jaxlib_private.jaxlib_version())).encode()).digest()
    )
    if odd := [f"process {i}" for i, digest in enumerate(digests) if digest != digests[0]]:
        message = f"{listed(odd)} would not run the same program as process 0"
        hint = "give every process the same module, options and version of jaxlib"
        raise EngineError("cluster.differs", message, hint)


def run(state: State, request: messages.Run) -> list[list[Array]]:
    kept = (x for x in state.kept if request.keep and x.program == request.program)
    executable = next(kept, None) or Executable(state, request.program)
    # Two suffice: one for the device, and one for the device that it is compared with.
    others = [x for x in state.kept if x is not executable]
    state.kept = [*others[-1:], executable] if request.keep else []
    state.stage("transferring the arguments")
    placed = executable.put(request.arguments)
    state.stage("running")
    state.reports = []
    return executable.fetch(executable.execute(placed))


def take_reports(state: State, request: messages.TakeReports) -> list[Array]:
    return state.reports
