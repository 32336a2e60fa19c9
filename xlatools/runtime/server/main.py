"""Starting the server's process: load all that a call may need, but make no back end."""

import gc
import os
import pkgutil
from functools import cache
from importlib import import_module, metadata
from typing import NoReturn

from xlatools.runtime.server.conditions import Conditions

_FOR_OTHER_PROCESSES = ("xlatools.__main__", "xlatools.capture")


def main(began: int, folder: str, idle_seconds: float, loader: str) -> NoReturn:
    """`loader` names a module whose `load()` gives the program. Output closes once it listens."""
    if os.fork():
        os._exit(0)  # whoever started the server need not wait for it
    gc.disable()
    conditions = Conditions()
    with conditions.noting_variables():
        from xlatools.runtime.server.conditions import Sources
        from xlatools.runtime.server.listener import Listener
        from xlatools.runtime.worker.main import load_handlers

        _remember_plugins()
        load_handlers(with_jax=True)
        gc.disable()
        import_all("xlatools")
        program = import_module(loader).load()
    listener = Listener(program, conditions, Sources(began), idle_seconds)
    gc.freeze()  # a collection in a fork would copy every page
    gc.enable()
    listener.listen(folder)
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 1)
    os.dup2(null, 2)
    os.close(null)
    listener.serve()
    os._exit(0)


def _remember_plugins() -> None:
    """jax reads every package's metadata to find them. Installing one makes the server stale."""
    metadata.entry_points = cache(metadata.entry_points)  # type: ignore[assignment]
    metadata.entry_points(group="jax_plugins")


def import_all(name: str) -> None:
    module = import_module(name)
    for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if child.name not in _FOR_OTHER_PROCESSES:
            import_all(child.name)
