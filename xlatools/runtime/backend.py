"""Devices, compiling and running. Runs in the worker."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from xlatools.diagnostics import EngineError
from xlatools.runtime import private
from xlatools.runtime.child import stage
from xlatools.runtime.devices import Device, DeviceName
from xlatools.runtime.worker import Settings
from xlatools.values.deferred import Array

PLATFORMS = ("tpu", "gpu", "cpu")
"""The best first."""


def start(settings: Settings) -> None:
    stage("looking for devices")
    jax.config.update("jax_enable_x64", True)
    if settings.cpu_only:
        jax.config.update("jax_platforms", "cpu")
    if settings.cpu_devices:
        jax.config.update("jax_num_cpu_devices", settings.cpu_devices)


def _devices(platform: str) -> list[Any]:
    try:
        return list(jax.devices(platform))
    except RuntimeError:
        return []


def find_device(name: DeviceName) -> Any:
    stage("looking for devices")
    for platform in [name.platform] if name.platform else PLATFORMS:
        if name.number < len(found := _devices(platform)):
            return found[name.number]
    present = [f"{p}:{i}" for p in PLATFORMS for i in range(len(_devices(p)))]
    hint = f"the devices are {', '.join([*present, 'reference'])}"
    raise EngineError("device.missing", f"there is no device {name}", hint)


def describe(name: DeviceName) -> Device:
    device = find_device(name)
    return Device(
        f"{device.platform}:{name.number}",
        device.platform,
        device.device_kind,
        private.jaxlib_version(),
    )


def compile_text(text: str, device: Any, options: Mapping[str, object]) -> Any:
    """An executable for HLO text in the portable form."""
    stage("parsing")
    proto = private.parse_hlo(text)
    stage("converting to StableHLO")
    code = private.hlo_to_stablehlo(proto)
    if 'custom_call_target="lapack_' in text:
        private.load_lapack()
    stage("compiling")
    return private.compile_and_load(code, [device], private.compile_options(options))


def put(arrays: Sequence[Array], device: Any, *, donated: bool = False) -> list[Any]:
    """Arrays on the device. Donated ones must not share the host's memory."""
    stage("transferring the arguments")
    placed = jax.device_put([np.asarray(array) for array in arrays], device)
    return [array.copy() for array in placed] if donated else list(placed)


def run(
    text: str,
    name: DeviceName,
    options: Mapping[str, object],
    arguments: Sequence[Array],
    donated: bool,
) -> list[Array]:
    device = find_device(name)
    executable = compile_text(text, device, options)
    placed = put(arguments, device, donated=donated)
    stage("running")
    return [np.asarray(output[0]) for output in private.execute(executable, placed)]
