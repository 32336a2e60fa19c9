"""Starting the back ends, and finding their devices. Runs in the worker."""

import os
import re
import sys
from platform import python_version
from typing import Any

import jaxlib
import numpy as np

from xlatools.diagnostics import EngineError
from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.messages import Device, DeviceName, Settings, Software
from xlatools.runtime.worker import jaxlib_private, peers
from xlatools.runtime.worker.jax_loading import jax_version, load_jax, may_find_more
from xlatools.runtime.worker.state import State
from xlatools.values.deferred import Array


def start(state: State, request: messages.Start) -> bool:
    if "jax" in sys.modules or may_find_more():
        _start_through_jax(state, load_jax(state), request.settings)
    else:
        state.stage("opening the devices")
        state.devices["cpu"] = jaxlib_private.cpu_client(request.settings.cpu_devices).devices()
    return len(state.devices) > 1


def _start_through_jax(state: State, jax: Any, settings: Settings) -> None:
    if settings.cpu_only:
        jax.config.update("jax_platforms", "cpu")
    elif (allowed := jax.config.jax_platforms) and "cpu" not in allowed.split(","):
        jax.config.update("jax_platforms", f"{allowed},cpu")  # the first stays the default
    if settings.cpu_devices:
        jax.config.update("jax_num_cpu_devices", settings.cpu_devices)
    state.stage("opening the devices")
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        # One accelerator that fails to start would hide all other devices.
        if state.member or settings.cpu_only:
            raise
        said = str(error).partition("\n")[0] or "no back end that JAX_PLATFORMS names is here"
        state.failures["default"] = said
        state.failures.update(re.findall(r"backend '(\w+)': (.*)", said))
        jax.config.update("jax_platforms", "cpu")
    default = jax.devices()[0].client
    clients = jax.extend.backend.backends()
    for name, client in sorted(clients.items(), key=lambda item: item[1] is not default):
        devices = sorted(client.devices(), key=lambda device: device.id)
        platform = devices[0].platform.lower()
        is_taken = platform in state.devices or (platform == "cpu" and name != "cpu")
        state.devices[name.lower() if is_taken else platform] = devices
    wanted = [name for name in os.environ.get("JAX_PLATFORMS", "").split(",") if name]
    if wanted and "cpu" not in wanted and not settings.cpu_only and len(state.devices) == 1:
        state.failures.setdefault("default", "no back end that JAX_PLATFORMS names is here")
    state.failures.update(jaxlib_private.backend_failures())


def list_devices(state: State, request: messages.ListDevices) -> list[Device]:
    return [
        _describe(state, platform, number)
        for platform, devices in state.devices.items()
        for number in range(len(devices))
    ]


def list_failures(state: State, request: messages.ListFailures) -> dict[str, str]:
    return state.failures


def find_device(state: State, name: DeviceName) -> Any:
    platform = name.platform or next(iter(state.devices))
    if name.number >= len(state.devices.get(platform, ())):
        hint = f"the devices are {', '.join(device.name for device in list_devices(state, messages.ListDevices()))}"
        raise EngineError("device.missing", f"there is no device {name}", hint)
    return state.devices[platform][name.number]


def name_of(state: State, device: Any) -> str:
    homes = ((platform, each) for platform, each in state.devices.items() if device in each)
    return next(f"{platform}:{each.index(device)}" for platform, each in homes)


def is_local(device: Any) -> bool:
    return bool(device.process_index == device.client.process_index())


def software() -> Software:
    folder = os.path.realpath(jaxlib.__path__[0])
    return Software(jax_version(), jaxlib_private.jaxlib_version(), python_version(), folder)


def _describe(state: State, platform: str, number: int) -> Device:
    device = state.devices[platform][number]
    statistics = is_local(device) and device.memory_stats()
    return Device(
        f"{platform}:{number}",
        platform,
        device.device_kind,
        software(),
        device.process_index,
        (statistics or {}).get("bytes_limit"),
        jaxlib_private.kernels(platform),
        jaxlib_private.plugin_name(device.client) if state.jax else platform,
    )


def round_trip(state: State, request: messages.RoundTrip) -> list[tuple[str, Array]]:
    load_jax(state)  # only its arrays tell where their buffers are
    state.stage("transferring")
    mine = {}
    for i, device in enumerate(find_device(state, name) for name in request.devices):
        if is_local(device):
            placed = jaxlib_private.as_jax(jaxlib_private.put(request.array, device, copy=True))
            (home,) = placed.devices()
            mine[i] = (name_of(state, home), [np.array(placed)])
    return [(home, back) for home, (back,) in peers.pooled(state, mine)]
