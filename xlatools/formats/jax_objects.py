"""The code of a jax `Lowered`, `Compiled` or `Exported`, from the caller's own jax."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from xlatools.diagnostics import InputError
from xlatools.formats.exported import Exported
from xlatools.limits import unsupported_jax


@contextmanager
def using_private_jax() -> Iterator[None]:
    """A name that the caller's jax lacks is reported as that."""
    try:
        yield
    except (AttributeError, ImportError) as error:
        raise unsupported_jax(error) from error


def code_of(thing: Any) -> str | Exported:
    """HLO or StableHLO, with its constants and its source lines."""
    thing = getattr(thing, "lowered", thing)  # equinox and flax wrap jax's own
    if jax := sys.modules.get("jax"):
        if isinstance(thing, jax.stages.Lowered):
            return str(thing.as_text(debug_info=True))
        if isinstance(thing, jax.stages.Compiled):
            from xlatools.capture.jax_private import compiled_text

            with using_private_jax():
                return compiled_text(thing)
        if isinstance(thing, jax.export.Exported):
            return Exported(bytes(thing.mlir_module_serialized), tuple(thing.platforms))
    message = f"cannot load a module from a {type(thing).__name__}"
    hint = "give a path, or a Lowered, Compiled or Exported, such as jax.jit(f).lower(x)"
    raise InputError("usage", message, hint)


def options_of(thing: Any) -> Mapping[str, object]:
    """The compile options that JAX would give XLA with a `Lowered`."""
    thing = getattr(thing, "lowered", thing)
    if not isinstance(thing, sys.modules["jax"].stages.Lowered):
        return {}
    from xlatools.capture.jax_private import lowered_options

    with using_private_jax():
        return lowered_options(thing)
