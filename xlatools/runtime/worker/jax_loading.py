"""When the worker imports jax, which takes several times as long as jaxlib does.

jaxlib alone makes a CPU client, compiles and runs. jax must make the clients if a plugin or one of
its settings may have a say in them. Other work that needs jax loads it late, and hands it the client.
"""

import gc
import glob
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from time import perf_counter
from typing import Any

from xlatools.diagnostics import EngineError
from xlatools.runtime.protocol.messages import LOADING
from xlatools.runtime.worker.state import State
from xlatools.text import shortened

_SETTINGS = ("JAX_", "PJRT_NAMES_AND_LIBRARY_PATHS", "TPU_LIBRARY_PATH")
_WITHOUT_EFFECT = {("JAX_PLATFORMS", ""), ("JAX_PLATFORMS", "cpu"), ("JAX_PLATFORM_NAME", "cpu")}


def has_tpu_chips() -> bool:
    return bool(glob.glob("/dev/accel[0-9]*") or glob.glob("/dev/vfio/[0-9]*"))


@cache
def may_find_more() -> bool:
    """True if jax might open anything but a CPU client with the default settings."""
    from importlib.metadata import entry_points

    settings = os.environ.items() - _WITHOUT_EFFECT
    return bool(
        any(name.startswith(_SETTINGS) and name != "JAX_ENABLE_X64" for name, _ in settings)
        or has_tpu_chips()
        or any(map(find_spec, ("jax_plugins", "libtpu")))
        or entry_points(group="jax_plugins")
    )


@contextmanager
def importing() -> Iterator[None]:
    gc.disable()  # collecting meanwhile finds nothing, and takes a tenth of the time
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def import_jax() -> Any:
    import_module("jax.extend.backend")
    return sys.modules["jax"]


def load_jax(state: State) -> Any:
    """jax, with 64-bit types and the worker's client. Timeouts and `state.clock` skip the import."""
    if state.jax is None:
        doing, start = state.doing, perf_counter()
        state.stage(LOADING)
        try:
            with importing():
                jax = import_jax()
        except Exception as error:
            traceback.print_exc()
            raise does_not_load(error) from None
        jax.config.update("jax_enable_x64", True)
        if state.devices:
            from xlatools.runtime.worker import jaxlib_private

            jaxlib_private.give_to_jax(state.devices["cpu"][0].client)
        state.jax, state.loading_seconds = jax, perf_counter() - start
        state.stage(doing)
    return state.jax


def does_not_load(error: Exception) -> EngineError:
    said = shortened(str(error).strip().partition("\n")[0], 300)
    message = f"jax does not load in {sys.executable}: {said}"
    return EngineError("device.jax", message, "install it again")


@cache
def jax_version() -> str:
    """From the one file of jax that has it."""
    spec = None if "jax" in sys.modules else find_spec("jax")
    if not (spec and spec.origin):
        return str(import_jax().__version__)
    path = os.path.join(os.path.dirname(spec.origin), "version.py")
    return str(runpy.run_path(path)["__version__"])
