"""`shape decode`."""

import os
import re
from dataclasses import replace
from typing import Annotated

from xlatools.diagnostics import InputError, read_each
from xlatools.files import decode, display_name, read_bytes
from xlatools.shapes import ProgramShape, Shape
from xlatools.shapes.proto import decode_either, decode_text

from .._cli.output import Report
from .._options import argument
from ._describe import shapes_report

_HEX = re.compile(r"\s*+(?:0x)?((?:[0-9a-fA-F]{2}\s*+)++)", re.ASCII)
_TYPE_TAG = b"\x10"  # precedes the element type in every binary shape, and is in no text


def command(
    files: Annotated[
        list[str], argument("FILE...", "Protos in binary, hex or text; the hex; or -.")
    ],
) -> Report:
    """Describe the shape in a ShapeProto or a ProgramShapeProto.

    Example: xlatools shape decode shape.pb

    It tells by itself which of the two messages a file holds. Unknown fields, sparse layouts and
    invalid shapes are refused. An array without a layout becomes row-major.
    """
    return shapes_report(read_each(files, _read))


def _read(file: str) -> Shape | ProgramShape:
    if not os.path.exists(file) and (digits := _HEX.fullmatch(file)):
        return decode_either(bytes.fromhex(digits[1]))
    data = read_bytes(file)
    try:
        if _TYPE_TAG in data or (text := decode(data)) is None:
            return decode_either(data)
        digits = _HEX.fullmatch(text)
        return decode_either(bytes.fromhex(digits[1])) if digits else decode_text(text)
    except InputError as error:
        named = (replace(fault, file=display_name(file)) for fault in error.diagnostics)
        raise InputError.of(named) from None
