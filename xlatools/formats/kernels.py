"""The Pallas kernels in a module, which the worker reads when they are first asked for."""

import json
from base64 import b64decode, b64encode
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.ir import Instruction, Module
from xlatools.ir.config import parse_config
from xlatools.ir.strings import quote, unquote
from xlatools.mosaic import TARGET, Kernel
from xlatools.passes.rewrite import each_instruction
from xlatools.text import shortened


def with_kernels(module: Module) -> Module:
    """With a `kernel` on each instruction that holds one."""
    if not module.has_kernels:
        return module

    def attach(x: Instruction) -> Instruction:
        text = x.attributes.get("backend_config", "")
        return replace(x, kernel=partial(_read, text)) if x.target == TARGET else x

    return each_instruction(module, attach).standing_for(module.original)


def without_kernel_locations(module: Module) -> Module:
    """Without the paths and lines inside kernels. Raises InputError if one cannot be read."""

    if not module.has_kernels:
        return module

    def strip(x: Instruction) -> Instruction:
        if x.target != TARGET or "backend_config" not in x.attributes:
            return x
        return x.adding(backend_config=_stripped(x.attributes["backend_config"]))

    return with_kernels(each_instruction(module, strip))


@lru_cache(maxsize=256)
def _read(text: str) -> Kernel:
    from xlatools.runtime.protocol.messages import ReadKernel

    config, body = _parts(text)
    locations = _decoded(config["custom_call_config"].get("debug_locations", ""))
    kernel: Kernel = _ask(ReadKernel(body, locations), len(text))
    return kernel


@lru_cache(maxsize=256)
def _stripped(text: str) -> str:
    from xlatools.runtime.protocol.messages import StripKernel

    config, body = _parts(text)
    config["custom_call_config"].pop("debug_locations", None)
    config["custom_call_config"]["body"] = b64encode(_ask(StripKernel(body), len(text))).decode()
    return quote(json.dumps(config))


def _parts(text: str) -> tuple[dict[str, Any], bytes]:
    """A call's settings, and the kernel's bytecode."""
    config = parse_config(unquote(text)) or {}
    own = config.get("custom_call_config")
    if not isinstance(own, dict) or not own.get("body"):
        raise _unreadable("its backend_config has no body")
    return config, _decoded(own["body"])


def _decoded(text: str) -> bytes:
    try:
        return b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise _unreadable("it is not whole base64") from None


def _ask(request: Any, size: int) -> Any:
    from xlatools.runtime.client import worker_for

    reply = worker_for().call(request, limits.conversion_seconds(size))
    if isinstance(reply, str):
        raise _unreadable(shortened(reply.rpartition("error: ")[2].partition("\n")[0], 200))
    return reply


def _unreadable(why: str) -> InputError:
    hint = "give the dump as it was written, with the whole backend_config"
    return InputError("kernel.unreadable", f"the Pallas kernel cannot be read: {why}", hint)
