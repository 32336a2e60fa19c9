"""`devices list`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from xlatools.text import bytes_text

from .._cli.output import Report, table
from .._options.cluster import Cluster
from .._options.engine import CpuDevices, Timeout, options_of

if TYPE_CHECKING:
    from rich.console import Console


def command(cluster: Cluster, cpu_devices: CpuDevices = None, timeout: Timeout = None) -> Report:
    """List the devices that XLA can use.

    Example: xlatools devices --cpu-devices 4

    An accelerator that is plugged in but cannot be used is explained, with what to install. If
    $XLATOOLS_DEVICE names another environment, its devices are listed.
    """

    options = options_of(
        cluster, start=True, device="cpu", cpu_devices=cpu_devices, timeout=timeout
    )
    options.validate()
    from xlatools.jobs.devices import list_devices

    found = list_devices(options.placement)

    def show(console: Console) -> None:
        rows = (
            [d.name, d.kind, d.process, bytes_text(d.memory) if d.memory else "-"]
            for d in found.devices
        )
        console.print(table(["device", "kind", ">process", ">memory"], rows))
        console.print(f"jax {found.jax}, jaxlib {found.jaxlib}")
        for each in found.unusable:
            console.print(str(each), style="yellow")

    return Report(found.to_json, show)
