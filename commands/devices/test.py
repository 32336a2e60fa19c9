"""`devices test`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from xlatools.text import counted

from .._cli.output import Report, table
from .._options import argument, option
from .._options.cluster import Cluster
from .._options.engine import CpuDevices, Seed, Timeout, options_of

if TYPE_CHECKING:
    from rich.console import Console

Names = Annotated[
    list[str] | None, argument("[DEVICE]...", "Such as cpu:0 cpu:2, or gpu for every GPU.")
]
Chosen = Annotated[
    list[str] | None, option("--device", "DEVICE,...", "The same as naming them. Repeatable.")
]
Scale = Annotated[float, option("--scale", "X", "Multiply the sum by this.")]


def command(
    cluster: Cluster,
    names: Names = None,
    device: Chosen = None,
    scale: Scale = 1.0,
    cpu_devices: CpuDevices = None,
    seed: Seed = 0,
    timeout: Timeout = None,
) -> Report:
    """Prove transfers, and a sum across devices.

    Example: xlatools devices test --cpu-devices 4 --scale 0.25

    An array goes to each device and back. Then the devices of each platform add up their arrays,
    and each must hold the scaled sum. Exits 1 if one is wrong, and 3 if the engine fails.
    """

    options = options_of(
        cluster, start=True, device="cpu", cpu_devices=cpu_devices, seed=seed, timeout=timeout
    )
    options.validate()
    from xlatools.jobs.devices import try_devices

    chosen = [name for text in (*(names or ()), *(device or ())) for name in text.split(",")]
    trials = try_devices(chosen, options.placement, scale=scale, seed=seed, timeout=timeout)
    passed = sum(trial.ok for trial in trials)

    def show(console: Console) -> None:
        rows = (
            [t.device.name, t.device.process, t.transfer_fault or "ok", t.sum_fault or "ok"]
            for t in trials
        )
        console.print(table(["device", ">process", "transfer", "cross-replica sum"], rows))
        style = "green" if passed == len(trials) else "bold red"
        console.print(f"{passed} of {counted(len(trials), 'device')} passed", style=style)

    return Report(
        lambda: {"devices": [trial.to_json() for trial in trials], "scale": scale},
        show,
        int(passed < len(trials)),
        confirms=True,
    )
