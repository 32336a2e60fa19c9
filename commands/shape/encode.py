"""`shape encode`."""

from typing import Annotated

from xlatools.files import write_file
from xlatools.shapes import Shape
from xlatools.shapes.proto import encode_shape, proto_text
from xlatools.text import counted

from .._cli.output import Report, printable
from .._options import argument, flag, output_option
from ._read import read_either


def command(
    shape: Annotated[str, argument("SHAPE", "A shape or a program shape.")],
    output: Annotated[
        str | None,
        output_option("--output", "FILE", "Save the proto itself, not its hex.", short="-o"),
    ] = None,
    text: Annotated[bool, flag("--text", "Use protobuf's text format.")] = False,
) -> Report:
    """Write a shape as a ShapeProto or a ProgramShapeProto.

    Example: xlatools shape encode 'f32[2,3]{1,0:T(8,128)}' -o shape.pb

    The bytes are those that XLA writes. Without --output they are printed in hex.
    """
    parsed = read_either(shape)
    data = encode_shape(parsed)
    kind = "ShapeProto" if isinstance(parsed, Shape) else "ProgramShapeProto"
    record = {"message": kind, "hex": data.hex()}
    if text:
        record["text"] = proto_text(parsed)
    if output is None:
        return Report(lambda: record, record.get("text", data.hex() + "\n"))
    content = record["text"].encode() if text else data
    if output == "-":
        return Report(lambda: record, lambda console: write_file(output, content))
    write_file(output, content)
    saved = f"saved a {kind} of {counted(len(content), 'byte')} in {printable(output)}\n"
    return Report(lambda: record, saved, confirms=True)
