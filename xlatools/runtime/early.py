"""Starting the worker before anything else loads, so that `import jax` overlaps our own work."""

import os

from xlatools.runtime.devices import REFERENCE
from xlatools.runtime.worker import shared_worker


def chosen_device(device: str | None) -> str | None:
    """The device that was asked for, if any."""
    return device or os.environ.get("XLATOOLS_DEVICE") or None


def start_early(device: str | None, against: str | None = None) -> None:
    if chosen_device(device) != REFERENCE or against not in (None, REFERENCE):
        shared_worker().start()
