"""XLA's protos, binary or text: HloModuleProto, HloProto and the two kinds of snapshot."""

import re
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from xlatools.diagnostics import InputError, Source, Span
from xlatools.formats.converted import read_converted
from xlatools.formats.latest import Latest
from xlatools.ir import Module
from xlatools.ops.conversions import reinterpret
from xlatools.runtime.client import worker_for
from xlatools.runtime.protocol.messages import FromProto
from xlatools.shapes import DType
from xlatools.shapes.memory import ceil_div
from xlatools.shapes.proto import decode_shape
from xlatools.text import shortened
from xlatools.values.arrays import numpy_type
from xlatools.values.deferred import Array, np
from xlatools.values.descriptors import message_class, read_varint
from xlatools.values.literal_files import arrays_in_literal, in_logical_order

_KINDS = ("HloSnapshot", "HloUnoptimizedSnapshot", "HloProto", "HloModuleProto")


class Contents(NamedTuple):
    module: Module
    arguments: tuple[tuple[Array, ...], ...] | None = None
    result: tuple[Array, ...] | None = None


def read_binary_proto(data: bytes, file: str, latest: Latest | None = None) -> Contents:
    """The wire format names no type, so each is tried until one holds a module."""
    for kind in _KINDS:
        if (message := _parsed(kind, data)) is not None:
            return _contents(message, file, latest=latest)
    try:
        size, start = read_varint(data, 0)
    except DecodeError:
        size = start = 0
    if (framed := _parsed("HloUnoptimizedSnapshot", data[start : start + size])) is not None:
        return _contents(framed, file, data[start + size :], latest)
    hint = "binary files may be HloProto, HloModuleProto, a snapshot or StableHLO bytecode"
    raise InputError("file.format", f"{file} is binary, but holds no whole module", hint, file=file)


def _parsed(kind: str, data: bytes) -> Any:
    try:
        message = message_class(kind).FromString(data)
    except DecodeError:
        return None
    computations = _module_in(message).computations
    whole = computations and all(c.instructions and c.instructions[0].opcode for c in computations)
    return message if whole else None


def read_text_proto(text: str, file: str) -> Contents:
    top = set(re.findall(r"(?m)^(\w+)", text)) | set(re.findall(r"^\s*(\w+)", text))
    kind = "HloModuleProto"
    if "hlo" in top:
        kind = "HloSnapshot"
    elif "hlo_module" in top:
        kind = "HloUnoptimizedSnapshot" if top & {"partitions", "version"} else "HloProto"
    try:
        message = text_format.Parse(text, message_class(kind)())
    except (text_format.ParseError, RecursionError) as error:
        line = getattr(error, "_line", None)
        at = sum(len(row) + 1 for row in text.split("\n")[: (line or 1) - 1])
        span = Span(Source(file, text), at, at + 1) if line else None
        hint = "if it is whole, it may need a newer jax"
        why = shortened(re.sub(r"^\d+:\d+ : ", "", str(error)), 200)
        raise InputError(
            "proto.invalid", f"cannot read this {kind}: {why}", hint, span, file
        ) from None
    return _contents(message, file)


def _module_in(message: Any) -> Any:
    return getattr(getattr(message, "hlo", message), "hlo_module", message)


def _converted(proto: bytes, file: str) -> Module:
    text, why = worker_for().call(FromProto(proto))
    if text is None:
        hint = "if it is whole, it may need a newer jax"
        why = shortened(why.partition("\n")[0], 300)
        raise InputError(
            "proto.invalid", f"XLA cannot read the module in {file}: {why}", hint, file=file
        )
    return read_converted(text, file)


def _contents(
    message: Any, file: str, blobs: bytes = b"", latest: Latest | None = None
) -> Contents:
    module = (latest or Latest())(_converted, _module_in(message).SerializeToString(), file=file)
    try:
        return Contents(module, *_recorded(message, blobs))
    except (DecodeError, ValueError, IndexError) as error:
        raise InputError(
            "proto.invalid", f"the values recorded in {file} are damaged: {error}", file=file
        ) from None


def _recorded(message: Any, blobs: bytes) -> tuple[Any, Any]:
    """The arguments of each device, and the result."""
    kind = message.DESCRIPTOR.name
    if kind == "HloSnapshot":
        arguments = tuple(x for literal in message.arguments for x in arrays_in_literal(literal))
        result = tuple(arrays_in_literal(message.result)) if message.HasField("result") else None
        return (arguments,) if arguments else None, result
    devices, at = [], 0
    for partition in message.partitions if kind == "HloUnoptimizedSnapshot" else ():
        arrays = [x for literal in partition.arguments for x in arrays_in_literal(literal)]
        for descriptor in partition.arguments_descriptors:
            size = descriptor.argument_size_bytes
            blob, at = blobs[at : at + size], at + size
            if len(blob) < size:
                raise ValueError("the file is cut off")
            arrays += arrays_in_blob(blob)
        devices.append(tuple(arrays))
    return tuple(devices) or None, None


def arrays_in_blob(blob: bytes) -> list[Array]:
    """The arrays in a serialised literal: a length, a ShapeProto, then each array's data."""
    at = 8 + int.from_bytes(blob[:8], "little")
    arrays = []
    for shape in decode_shape(blob[8:at]).arrays():
        sizes: list[int] = []
        if not shape.is_static:
            sizes, at = np.frombuffer(blob, "<i4", shape.rank, at).tolist(), at + 4 * shape.rank
        packed = DType.U1 if shape.dtype is DType.PRED else shape.dtype
        raw = np.frombuffer(blob, np.uint8, ceil_div(shape.size * packed.bits, 8), at)
        flat = reinterpret(raw, packed)[: shape.size]
        arrays.append(in_logical_order(flat.view(numpy_type(shape.dtype)), shape, sizes))
        at += raw.size
    if at != len(blob):
        raise ValueError(f"an argument has {len(blob) - at} bytes too many")
    return arrays
