"""What commands and jobs may ask of this process's workers. Loads neither NumPy nor jax."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from xlatools.runtime.client import (
    Worker,
    WorkerSpec,
    default_spec,
    set_default_spec,
    stop_workers,
    worker_for,
)
from xlatools.runtime.devices import INTERPRETED, REFERENCE, chosen_device, split_python
from xlatools.runtime.interpreters import find_interpreter

if TYPE_CHECKING:
    from xlatools.runtime.cluster import Cluster


def spec_for(python: str | None) -> WorkerSpec:
    """For the PYTHON of `DEVICE@PYTHON`; or with None, for this environment."""
    if python is None:
        return default_spec()
    return replace(default_spec(), interpreter=find_interpreter(python).path)


def start_worker(cluster: Cluster | None = None, python: str | None = None) -> Worker:
    """The worker that runs modules. It loads jaxlib in the background."""
    spec = spec_for(python)
    worker = worker_for(replace(spec, cluster=cluster) if cluster else spec)
    worker.start()
    return worker


def start_early(
    device: str | None, against: str | None = None, cluster: Cluster | None = None
) -> None:
    """Start the workers that the devices need, so that their imports overlap our own work."""
    for name in (chosen_device(device), against or REFERENCE):
        if name not in INTERPRETED:
            start_worker(cluster, split_python(name)[1])


def release_workers() -> None:
    """End every worker, and so free its devices. Engines start new ones as they need them."""
    stop_workers()


def show_logs(shown: bool) -> None:
    """Choose whether the workers of later engines write XLA's log to standard error."""
    set_default_spec(replace(default_spec(), show_log=shown))


def shows_logs() -> bool:
    return default_spec().show_log
