"""Conversions between HLO and StableHLO, which only XLA can do. Runs in the worker."""

import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from xlatools.runtime.protocol import messages
from xlatools.runtime.protocol.stablehlo import Converted, Printed
from xlatools.runtime.worker import jaxlib_private, mlir_reading
from xlatools.runtime.worker.mlir_code import module_of, ports_of
from xlatools.runtime.worker.mlir_shield import shield
from xlatools.runtime.worker.state import State


def to_stablehlo(state: State, request: messages.ToStableHlo) -> Printed:
    module = module_of(state, request.code)
    text = module.operation.get_asm(enable_debug_info=request.with_locations)
    return Printed(str(text), *ports_of(module, request.code))


def can_read(state: State, request: messages.CanRead) -> bool:
    try:
        module_of(state, request.code)
    except (ir.MLIRError, RuntimeError, ValueError):
        return False
    return True


def to_proto(state: State, request: messages.ToProto) -> bytes:
    state.stage("parsing")
    return jaxlib_private.parse_hlo(request.text)


def from_proto(state: State, request: messages.FromProto) -> tuple[str | None, str]:
    state.stage("reading the proto")
    try:
        return jaxlib_private.proto_to_hlo(request.proto), ""
    except RuntimeError as error:
        return None, str(error)


def from_stablehlo(state: State, request: messages.FromStableHlo) -> Converted:
    state.stage("reading StableHLO")
    with _memory_limit(request.memory_bytes), jaxlib_private.mlir_context(), ir.Location.unknown():
        try:
            module, ignored = mlir_reading.parse(request.code)
            state.spent.append(module)
            return _converted(state, module, request)._replace(
                ignored=ignored, jaxlib=jaxlib_private.jaxlib_version()
            )
        except (ir.MLIRError, RuntimeError, ValueError) as error:
            return Converted(refusal=str(error))


def _converted(state: State, module: Any, request: messages.FromStableHlo) -> Converted:
    main = mlir_reading.Main(module)
    takes_platform = main.fix_platform(request.platform_index)
    main.name_arguments()
    main.add_unused(request.unused)
    quantised = main.use_storage_types()
    attributes = {
        name: str(module.operation.attributes[name]) for name in module.operation.attributes
    }
    reply = Converted(None, None, main.parameters(), main.result_paths, attributes, takes_platform)
    reply = reply._replace(quantised=quantised)
    is_dynamic = any(isinstance(dim, str) for x in reply.parameters for dim in x.dims or ())
    if is_dynamic and request.sizes is None:
        return reply
    reply, module = reply._replace(ports=main.ports), main.with_sizes(request.sizes or {})
    if (samples := shield(module, fold_branches=takes_platform)) is not None:
        reply = reply._replace(samples=_as_hlo(state, samples))
    return reply._replace(text=_as_hlo(state, module))


def _as_hlo(state: State, module: Any) -> str:
    return jaxlib_private.stablehlo_to_hlo(mlir_reading.bytecode(module), state.spent)


@contextmanager
def _memory_limit(more: int) -> Iterator[None]:
    """Where the system tells how much the process holds."""
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError):
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        if soft == resource.RLIM_INFINITY or held + more < soft:
            resource.setrlimit(resource.RLIMIT_DATA, (held + more, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
