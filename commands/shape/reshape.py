"""`shape reshape`."""

from itertools import pairwise
from typing import Annotated

from xlatools.diagnostics import Note, read_each
from xlatools.shapes import Shape
from xlatools.shapes.reshape import explain_reshape
from xlatools.text import vector_text

from .._cli.output import Report, labelled
from .._options import argument
from ._read import read_shape

_VERDICTS = {True: "yes", False: "no", None: "cannot tell"}


def command(
    a: Annotated[str, argument("A", "The operand's shape.")],
    b: Annotated[str, argument("B", "The result's shape. One size may be -1.")],
) -> Report:
    """Show what a reshape merges and splits, and if it is free.

    Example: xlatools shape reshape 'f32[2,5,1,3]' 'f32[1,10,3,1]'

    A reshape is free (a bitcast) if every element keeps its place in memory. Layouts and tiles
    count.
    """
    has_open_size = b.count("-1") == 1
    operand, result = read_each([a, b.replace("-1", "1") if has_open_size else b], read_shape)
    if has_open_size and result.size:
        result = read_shape(b.replace("-1", str(operand.size // result.size)))
    reshape = explain_reshape(operand, result)
    rows = [
        _group(operand, range(i, next_i), result, range(j, next_j))
        for (i, j), (next_i, next_j) in pairwise(reshape.common_factors)
    ]
    rows.append(("common factors", " ".join(map(vector_text, reshape.common_factors))))
    rows.append(("free", f"{_VERDICTS[reshape.is_bitcast]}: {reshape.reason}"))
    title = f"{operand.text(layout=True)} -> {result.text(layout=True)}"
    dynamic = not (operand.is_static and result.is_static)
    text = "dynamic dimensions are taken at their bounds; at smaller sizes data may move"
    notes = [Note("dynamic", text)] if dynamic else []
    return Report(reshape._asdict, labelled(title, rows), notes=notes)


def _group(a: Shape, before: range, b: Shape, after: range) -> tuple[str, str]:
    if not before or not after:
        verb = "drops" if before else "adds"
    elif len(before) == 1:
        verb = "keeps" if len(after) == 1 else "splits"
    else:
        verb = "merges" if len(after) == 1 else "regroups"
    sides = (
        f"{_axes_text(axes)} of {name} ({' x '.join(str(shape.dims[axis]) for axis in axes)})"
        for name, shape, axes in (("A", a, before), ("B", b, after))
        if axes
    )
    return verb, " -> ".join(sides)


def _axes_text(axes: range) -> str:
    return f"dim {axes[0]}" if len(axes) == 1 else f"dims {axes[0]}-{axes[-1]}"
