"""Devices that only their compiler stands for. Runs in the worker."""

import mmap
import os
import re
import sys
from functools import cache
from typing import Any

from xlatools.diagnostics import EngineError, InputError
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import Device
from xlatools.runtime.protocol.targets import Absent, Chip, cuda_plugin
from xlatools.runtime.worker import jaxlib_private
from xlatools.runtime.worker.backend import software
from xlatools.runtime.worker.jax_loading import load_jax
from xlatools.runtime.worker.state import State
from xlatools.text import shortened

_WITHOUT_A_TPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_LOG_DIR": "disabled",
}
"""All that libtpu would otherwise ask a cloud's metadata service. The topology names the chip."""

_GPUS_IN_A_HOST = 8


def _tpus(state: State, target: Absent) -> list[Any]:
    from jax.experimental import topologies

    os.environ.update(_WITHOUT_A_TPU)
    state.stage("loading the TPU compiler")
    chip, name = target.chip, f"{target.chip.known_as}:{target.topology}"
    # As on a real one, the two cores of a v4 are one device.
    settings = {"chip_config_name": "megacore"} if chip.name == "v4" else {}
    try:
        return list(topologies.get_topology_desc(name, "tpu", **settings).devices)
    except RuntimeError as error:
        if "lockfile" in str(error) or "already in use" in str(error):
            message = "libtpu cannot take its lock, which one process on a machine holds at a time"
            hint = "wait for the other process that uses libtpu; -v shows what libtpu said"
            print(error, file=sys.stderr)
            raise EngineError("target.busy", message, hint) from None
        if "INVALID_ARGUMENT" not in str(error):
            raise
        why = shortened(str(error).partition("INVALID_ARGUMENT: ")[2].splitlines()[0], 200)
        message = f"the TPU compiler does not take {target}: {why}"
        raise InputError("target.topology", message, f"try {Absent(chip, chip.topology)}") from None


@cache
def _gpu_config(chip: Chip) -> str:
    """The GPU's description, of which the compiler's library holds one for each that it knows."""
    with (
        open(cuda_plugin() or "", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        end = 0
        while (start := library.find(b"gpu_device_info {", end)) >= 0:
            end = library.find(b"\0", start)
            config = library[start:end].decode(errors="replace")
            if f'device_description_str: "{chip.known_as}"' in config:
                return config
    message = f"the installed GPU compiler does not know the {chip.known_as}"
    raise EngineError("target.unknown", message, "pip install --upgrade 'jax[cuda13]'")


def _gpus(state: State, chip: Chip, count: int) -> list[Any]:
    from jax.experimental import topologies

    state.stage("loading the GPU compiler")
    shape = f"1x{-(-count // _GPUS_IN_A_HOST)}x{min(count, _GPUS_IN_A_HOST)}"
    found = topologies.get_topology_desc(
        platform="cuda", target_config=_gpu_config(chip), topology=shape
    )
    return list(found.devices)


def absent_devices(state: State, target: Absent, count: int) -> list[Any]:
    is_tpu = target.chip.platform == "tpu"
    key = target if is_tpu else (target, count)
    if key not in state.absent:
        target.require_installed()
        load_jax(state)
        state.absent[key] = _tpus(state, target) if is_tpu else _gpus(state, target.chip, count)
    return state.absent[key]


def list_absent(state: State, request: messages.ListAbsent) -> list[Device]:
    target = request.target
    devices, platform = absent_devices(state, target, request.count), target.chip.platform
    backend = "cuda" if platform == "gpu" else platform
    if platform == "gpu":
        memory = int(re.findall(r"device_memory_size: (\d+)", _gpu_config(target.chip))[0])
    else:
        memory = getattr(devices[0], "device_memory_bytes_limit", target.chip.gibibytes << 30)
    kernels = jaxlib_private.kernels(platform)
    return [
        Device(f"{platform}:{i}", platform, x.device_kind, software(), 0, memory, kernels, backend)
        for i, x in enumerate(devices)
    ]
