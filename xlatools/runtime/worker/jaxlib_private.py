"""Every call into the private parts of jax and jaxlib. Runs in the worker."""

import pkgutil
import sys
from ast import literal_eval
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from jaxlib import _hlo, _jax, version, xla_client
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _mlirHlo, _sdy, _sdyMpmd, _stablehlo

from xlatools.diagnostics import EngineError
from xlatools.runtime.protocol.messages import Memory, Program
from xlatools.runtime.protocol.stablehlo import Port
from xlatools.values.deferred import Array

_EFFORT_LEVELS = {"UNKNOWN": 0, "O0": 9, "O1": 19, "O2": 29, "O3": 39}
"""XLA's numbers for `optimization_level` and `memory_fitting_level`. Every jax takes those."""

_MOST_TPU_PARAMETERS = 2000
"""JAX passes more than so many as one tuple."""

Tiles = tuple[list[int], list[int]]
"""The number of tiles along each dimension, and the partitions that hold them."""


class _Aval(NamedTuple):
    """All that jaxlib asks of an array's abstract value."""

    shape: tuple[int, ...]
    dtype: Any
    weak_type: bool = False


def cpu_client(devices: int | None) -> Any:
    import_module("jaxlib.cpu_feature_guard").check_cpu_features()
    return xla_client.make_cpu_client(num_devices=devices)


def give_to_jax(client: Any) -> None:
    """Make this CPU client jax's only one."""
    from jax._src import config, xla_bridge

    xla_bridge.register_backend_factory("cpu", lambda: client, fail_quietly=False)
    config.update("jax_platforms", "cpu")


def mlir_context() -> Any:
    """A new context with the dialects that jax's have."""
    upstream, context = ir.DialectRegistry(), ir.Context()
    _jax_mlir_ext.register_dialects(upstream)
    context.append_dialect_registry(upstream)
    context.load_all_available_dialects()
    _mlirHlo.register_mhlo_dialect(context)
    for dialect in (_sdy, _sdyMpmd, _chlo, _stablehlo):
        dialect.register_dialect(context)
    return context


def parse_hlo(text: str) -> bytes:
    """The HloModuleProto for HLO text."""
    return bytes(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def hlo_to_stablehlo(proto: bytes) -> bytes:
    """StableHLO bytecode for an HloModuleProto."""
    return bytes(_jax.mlir.hlo_to_stablehlo(proto))


def proto_to_hlo(proto: bytes) -> str:
    """HLO text, with all its constants, for an HloModuleProto."""
    return _hlo_text(_hlo.HloModule.from_serialized_hlo_module_proto(proto))


def _hlo_text(module: Any, constants: bool = True) -> str:
    printing = _hlo.HloPrintOptions()
    printing.print_large_constants = constants
    return str(module.to_string(printing))


def stablehlo_to_hlo(code: str | bytes, spent: list[Any]) -> str:
    """HLO text, with all its constants and its metadata. `spent` gets what is left to free."""
    computation = _jax.mlir.mlir_module_to_xla_computation(code, False, False)
    spent += computation, (module := computation.as_hlo_module())
    return _hlo_text(module)


def refine_shapes(code: bytes) -> bytes:
    """StableHLO with the static shapes that follow from those of its parameters."""
    return bytes(_jax.mlir.refine_polymorphic_shapes(code, enable_shardy=True))


def register_mosaic(context: Any) -> None:
    """Add the dialect of Pallas's TPU kernels to an MLIR context."""
    from jaxlib.mosaic.python import tpu

    tpu.register_dialect(context)


@cache
def kernels(platform: str) -> frozenset[str]:
    """The custom calls that jaxlib has for a platform. For a CPU, this also registers them all."""
    if platform == "cpu":
        registered = xla_client.custom_call_targets("cpu")
        for module in pkgutil.iter_modules(import_module("jaxlib.cpu").__path__, "jaxlib.cpu."):
            for name, kernel in import_module(module.name).registrations().items():
                if name not in registered:
                    api = int(name.endswith("_ffi"))
                    xla_client.register_custom_call_target(name, kernel, "cpu", api)
        return frozenset(xla_client.custom_call_targets("cpu"))
    if platform != "gpu":
        return frozenset()
    from jax._src import lib

    found = set()
    for module in (module for module in vars(lib).values() if hasattr(module, "registrations")):
        for key, entries in module.registrations().items():
            # A module lists its kernels by platform, or gives each by its name.
            found.update([name for name, *_ in entries] if isinstance(entries, list) else [key])
    return frozenset(found - kernels("cpu"))


def start_kernels(targets: Collection[str]) -> None:
    """Load the libraries that these custom calls rest on. Without them, a call crashes."""
    if not targets:
        return
    from jaxlib import gpu_solver, lapack

    kernels("cpu")
    if any(target in lapack._lapack.registrations() for target in targets):
        lapack._lapack.initialize()
    if any("hybrid_" in target for target in targets):
        gpu_solver.initialize_hybrid_kernels()
    if any(target.startswith("mosaic_gpu") for target in targets):
        with suppress(ImportError):  # without the plugin, XLA says that the kernel is unknown
            import_module("jax.experimental.mosaic.gpu.core")  # it tells the plugin of its runtime


def compile_options(
    program: Program,
    devices: Sequence[Any],
    parameters: Sequence[Port],
    results: Sequence[Port],
    has_mesh: bool,
) -> Any:
    """JAX's own options for these devices. XLA ignores the counts in a module's header."""
    overrides = {name: _typed(name, value) for name, value in program.options.items()}
    profile = overrides.pop("fdo_profile", None)
    ids = np.array([device.id for device in devices]).reshape(-1, program.partitions)
    try:
        options = _jax_options(ids, overrides, profile)
    except (TypeError, ValueError):
        if not (own := [name for name in program.options if not name.startswith("xla_")]):
            raise
        given = " or ".join(f"{name}={program.options[name]}" for name in own)
        raise EngineError("engine.option", f"jax does not take {given}", "check --xla") from None
    build, is_alone = options.executable_build_options, len(devices) == 1
    build.use_spmd_partitioning = is_alone or program.partitions > 1 or bool(program.partitioner)
    build.use_shardy_partitioner = program.partitioner == "shardy" or (
        has_mesh if program.partitioner else is_alone
    )
    if program.partitioner or is_alone:
        build.allow_spmd_sharding_propagation_to_parameters = [x.is_open for x in parameters]
        build.allow_spmd_sharding_propagation_to_output = [x.is_open for x in results]
    options.parameter_is_tupled_arguments = (
        devices[0].platform == "tpu"
        and len(parameters) > _MOST_TPU_PARAMETERS
        and program.optimised is None
    )
    return options


def _jax_options(ids: Any, overrides: dict[str, Any], profile: Any) -> Any:
    """A worker without jax has none of jax's settings, so it takes their defaults."""
    if "jax" in sys.modules:
        from jax.extend.backend import get_compile_options

        return get_compile_options(*ids.shape, ids, overrides, profile)
    options = xla_client.CompileOptions()
    options.device_assignment = xla_client.DeviceAssignment.create(ids)
    options.env_option_overrides = list(overrides.items())
    options.profile_version = -1  # none
    options.executable_build_options.memory_fitting_level = _EFFORT_LEVELS["O2"]
    return options


def _typed(name: str, value: Any) -> Any:
    """XLA reads its `xla_` options from text. Those that jax sets itself need their own types."""
    if name.startswith("xla_") or not isinstance(value, str):
        return value
    with suppress(SyntaxError, ValueError):
        return literal_eval(value)
    return _EFFORT_LEVELS.get(value.rpartition(".")[2].upper(), value)


def compile_module(
    module: Any, devices: Sequence[Any], options: Any, callbacks: Sequence[Any]
) -> Any:
    """An executable. For devices that are absent it cannot run."""
    client, chosen = devices[0].client, xla_client.DeviceList(tuple(devices))
    if isinstance(client, _jax.CompileOnlyPyClient):
        return client.compile(module, chosen, options)
    return client.compile_and_load(module, chosen, options, list(callbacks))


def parameter_layouts(executable: Any) -> list[Any]:
    from jax.experimental.layout import Layout

    return [Layout.from_pjrt_layout(layout) for layout in executable.get_parameter_layouts()]


def prepare_transfers() -> None:
    """Import what the first transfer would. With some releases of NumPy that takes 0.4 s."""
    import_module("ml_dtypes")


def _copied_to(devices: Sequence[Any], memory_kind: str | None = None) -> Any:
    return _jax.GSPMDSharding(devices, xla_client.HloSharding.replicate(), memory_kind)


def put(
    x: Any, device: Any, memory_kind: str | None = None, layout: Any = None, *, copy: bool = False
) -> Any:
    """A NumPy array on a device. Without `copy` the two may share memory. A layout needs jax."""
    if layout is None:
        aval, sharding = _Aval(x.shape, x.dtype), _copied_to([device], memory_kind)
        return _jax.batched_device_put(aval, sharding, [x], [device], True, copy, enable_x64=True)
    import jax
    from jax.experimental.layout import Format

    place = Format(
        layout, jax.sharding.make_single_device_sharding(device, memory_kind=memory_kind)
    )
    placed = jax.device_put(x, place)
    return jax.device_put(placed, place, may_alias=False) if copy else placed


def ready(arrays: list[Any]) -> list[Any]:
    _jax.batched_block_until_ready(arrays)
    return arrays


def as_jax(array: Any) -> Any:
    """The buffer of an array on one device, as an array that jax's functions take. Needs jax."""
    return array._fully_replicated_shard()


def values_of(array: Any) -> Array | None:
    """The array's values; None where only jax can read them, as for bf16 with an older jaxlib."""
    with suppress(BufferError):
        return np.asarray(memoryview(array))
    return array._to_np_array_did_copy()[0] if hasattr(array, "_to_np_array_did_copy") else None


def execute(executable: Any, arguments: Sequence[Any]) -> Any:
    """Run to the end. Waiting for the run costs less than waiting for each shard of each result."""
    results = executable.execute_sharded(list(arguments), with_tokens=True)
    results.consume_token().block_until_ready()
    return results


def arrays_in(results: Any, devices: Sequence[Any]) -> list[list[Any]]:
    """For each output of `execute`, its array on each local device.

    Their avals are placeholders. The functions here go by the buffers' own types and shapes.
    """
    unchecked = [True] * ("_skip_checks" in (_jax.array_result_handler.__doc__ or ""))
    aval = _Aval((), np.dtype(bool))
    handler = _jax.array_result_handler(aval, _copied_to(devices), True, *unchecked)
    return [x._arrays for x in ready(results.consume_with_handlers([handler] * len(results)))]


def jaxlib_version() -> str:
    return str(version.__version__)


def plugin_name(client: Any) -> str:
    """The name that a client's back end is registered by, such as "cuda" for the platform "gpu"."""
    from jax.extend.backend import backends

    return str(next((name for name, each in backends().items() if each is client), client.platform))


@contextmanager
def swapping_in(optimised: str | None, client: Any) -> Iterator[None]:
    """The compile inside emits this HLO, if any is given, in place of the module that it scheduled."""
    if optimised is None:
        yield
        return
    from jax.extend import xla

    proto, swaps = parse_hlo(optimised), []

    def swap(_: bytes) -> bytes:
        swaps.append(True)
        return proto

    hook = {"stage": xla.PipelineStage.POST_SCHEDULER, "platforms": plugin_name(client)}
    xla.register_hlo_module_transformation(swap, name="xlatools", **hook)
    try:
        yield
    finally:
        xla.clear_hlo_module_transformation("xlatools", **hook)
    if not swaps:
        raise RuntimeError("this device's compiler cannot take a module that is optimised")


def tile_assignments(
    executable: Any, parameters: Sequence[int], results: Sequence[int], partitions: int
) -> tuple[list[Tiles], list[Tiles]]:
    """How the parameters and the results, of these ranks, are split."""

    def tiles(proto: Any, rank: int) -> Tiles:
        sharding = xla_client.HloSharding.from_proto(proto) if partitions > 1 else None
        if sharding is None or sharding.is_replicated():
            return [1] * rank, list(range(partitions))
        if sharding.is_maximal():
            return [1] * rank, list(proto.tile_assignment_devices)
        replicated = {xla_client.OpSharding.Type.REPLICATED}
        if not sharding.is_tiled() or set(sharding.subgroup_types()) - replicated:
            raise RuntimeError(f"no whole array has the sharding {sharding}")
        counts = list(sharding.tile_assignment_dimensions())
        return counts[:rank], list(sharding.tile_assignment_devices())

    def each(protos: Sequence[Any] | None, ranks: Sequence[int]) -> list[Tiles]:
        known = (
            protos
            if protos and ranks and partitions > 1
            else [xla_client.OpSharding()] * len(ranks)
        )
        return [tiles(proto, rank) for proto, rank in zip(known, ranks, strict=True)]

    return (
        each(executable.get_parameter_shardings(), parameters),
        each(executable.get_output_shardings(), results),
    )


def compiled_text(executable: Any, *, constants: bool = True) -> str:
    return _hlo_text(executable.hlo_modules()[0], constants)


def memory_of(executable: Any) -> Memory:
    stats = executable.get_compiled_memory_stats()
    parts = "argument", "output", "temp", "alias"
    device, host = (
        [getattr(stats, f"{where}{part}_size_in_bytes") for part in parts]
        for where in ("", "host_")
    )
    code_bytes = stats.generated_code_size_in_bytes
    return replace(Memory(*device), code_bytes=code_bytes, host_bytes=Memory(*host).total_bytes)


def peak_bytes(executable: Any) -> int:
    """The most memory that one run holds on a device, as the compiler planned it."""
    peak = executable.get_compiled_memory_stats().peak_memory_in_bytes
    return int(max(peak, memory_of(executable).total_bytes))


def traced(work: Callable[[], object]) -> Any:
    """The profiler's ProfileData for what `work` does."""
    from jaxlib import _profile_data, _profiler

    options = _profiler.ProfileOptions()
    options.python_tracer_level = 0
    options.enable_hlo_proto = False
    session = _profiler.ProfilerSession(options)
    try:
        work()
    finally:
        trace = session.stop()
    return _profile_data.ProfileData.from_serialized_xspace(trace)


def backend_failures() -> dict[str, str]:
    from jax._src import xla_bridge

    return dict(xla_bridge._backend_errors)


def cluster_store() -> Any:
    """The coordinator's table of keys and values."""
    from jax._src import distributed

    return distributed.global_state.client


def keep_cpu_collectives_on(host: str) -> None:
    """Bind CPU collectives to this host. The default is the machine's name, which others can reach."""
    from jax._src import xla_bridge

    def make_client() -> Any:
        gloo = _jax.make_gloo_tcp_collectives(cluster_store(), hostname=host)
        return xla_bridge.make_cpu_client(collectives=gloo)

    xla_bridge.register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)


def default_layout(device: Any, dtype: Any, dims: Sequence[int]) -> str:
    """The layout that a device gives an argument, as in `{1,0:T(8,128)}`."""
    return str(device.client.get_default_layout(np.dtype(dtype), tuple(dims), device))
