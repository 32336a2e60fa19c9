"""Every call into the private parts of jax and jaxlib. Runs in the worker."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from jaxlib import _hlo, _jax, xla_client


def parse_hlo(text: str) -> bytes:
    """The HloModuleProto for HLO text."""
    return bytes(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())


def hlo_to_stablehlo(proto: bytes) -> bytes:
    """StableHLO bytecode for an HloModuleProto."""
    return bytes(_jax.mlir.hlo_to_stablehlo(proto))


def stablehlo_text(proto: bytes) -> str:
    return str(_jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto)))


def stablehlo_to_hlo(code: str | bytes) -> str:
    """HLO text, with all its constants, for StableHLO text or bytecode."""
    return str(_jax.mlir.mlir_module_to_xla_computation(code, False, False).as_hlo_text(True))


@cache
def load_lapack() -> None:
    """Without this, a call to LAPACK crashes."""
    from jaxlib import lapack

    lapack._lapack.initialize()


def compile_options(overrides: Mapping[str, object]) -> Any:
    options = xla_client.CompileOptions()
    options.env_option_overrides = list(overrides.items())
    return options


def compile_and_load(code: bytes, devices: Sequence[Any], options: Any) -> Any:
    return devices[0].client.compile_and_load(code, xla_client.DeviceList(tuple(devices)), options)


def execute(executable: Any, arguments: Sequence[Any]) -> list[list[Any]]:
    """For each output, its array on each device. The work may still be under way."""
    outputs: list[list[Any]] = executable.execute_sharded(
        list(arguments)
    ).disassemble_into_single_device_arrays()
    return outputs


def jaxlib_version() -> str:
    return str(jax.lib.__version__)


def assign(options: Any, devices: Sequence[Any], partitions: int, partitioner: str | None) -> None:
    """Spread a program over devices. XLA ignores the counts in a module's header."""
    if len(devices) > 1:
        ids = np.array([device.id for device in devices]).reshape(-1, partitions)
        options.num_replicas, options.num_partitions = ids.shape
        options.device_assignment = xla_client.DeviceAssignment.create(ids)
    build = options.executable_build_options
    build.use_spmd_partitioning = partitions > 1 or partitioner is not None
    build.use_shardy_partitioner = partitioner == "shardy"
