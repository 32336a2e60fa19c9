"""`shape show`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError, Note, read_each
from xlatools.shapes import ProgramShape, Shape

from .._cli.output import Report
from .._options import argument, option
from ._describe import shapes_report
from ._read import Found, read_all

if TYPE_CHECKING:
    from ._shards import Sharded

_SHARDED = r'\bsharding ?= ?[{#N"]|\[[^\]]*[0-9]@'


def command(
    shapes: Annotated[
        list[str],
        argument(
            "SHAPE...", "Shapes, .npy or .npz files, or modules; - reads one a line, or JSON."
        ),
    ],
    target: Annotated[
        str | None,
        option("--target", "TARGET", "Use the layouts that this compiler picks: tpu:v5e."),
    ] = None,
    sharding: Annotated[
        str | None,
        option("--sharding", "SHARDING", "An HLO sharding, a Shardy attribute or a PartitionSpec."),
    ] = None,
    mesh: Annotated[
        str | None, option("--mesh", "AXIS=N,...", "The mesh that it names: data=4,model=8.")
    ] = None,
) -> Report:
    """Describe shapes: size, padding, order in memory and shards.

    Example: xlatools shape 'f32[65536,2]{1,0:T(8,128)}'

    Names the dimensions that tiles pad, and the order of dimensions that would be padded least.
    The word `show` may be left out.
    """
    found = [x for some in read_each(shapes, read_all) for x in some]
    notes = [x.note for x in found if x.note]
    sharded = [_sharded(x, sharding, mesh, notes) for x in found]
    parsed, more = [x.shape for x in found], {}
    shards = [x.shard for x in sharded if x]
    if target is not None:
        laid_out, more = _laid_out([*parsed, *shards], target), {"target": target}
        shards = [x for x in laid_out[len(parsed) :] if isinstance(x, Shape)]
        parsed = laid_out[: len(parsed)]
    additions = [x.addition(shards.pop(0)) if x else None for x in sharded]
    report = shapes_report(parsed, [x.name for x in found], additions, **more)
    return replace(report, notes=list(dict.fromkeys(notes)))


def _sharded(
    found: Found, sharding: str | None, mesh: str | None, notes: list[Note]
) -> "Sharded | None":
    """By the option, or else by the sharding that was pasted with the shape."""
    if sharding is None and not (found.text and re.search(_SHARDED, found.text)):
        if mesh is not None:
            raise InputError("usage", "--mesh needs a sharding", "add --sharding \"P('data')\"")
        return None
    from ._shards import Sharded

    try:
        sharded = Sharded.read(found.shape, found.text if sharding is None else sharding, mesh)
    except InputError as error:
        if sharding is not None or mesh is not None:
            raise
        fault = error.diagnostics[0]
        notes.append(Note("sharding", f"shards are not shown: {fault.message}; {fault.hint}"))
        return None
    notes += sharded.notes()
    return sharded


def _laid_out(shapes: Sequence[Shape | ProgramShape], target: str) -> list[Shape | ProgramShape]:
    """The shapes, with the compiler's layout for each array in them."""
    from xlatools.jobs.compile.job import target_shapes

    parts = (
        x for s in shapes for x in ([s] if isinstance(s, Shape) else [*s.parameters, s.result])
    )
    arrays = list(dict.fromkeys(x for part in parts for _, x in part.subshapes() if x.is_array))
    chosen = dict(zip(arrays, target_shapes(arrays, target), strict=True))

    def changed(shape: Shape) -> Shape:
        return chosen.get(shape) or replace(shape, children=tuple(map(changed, shape.children)))

    return [
        changed(shape)
        if isinstance(shape, Shape)
        else ProgramShape(tuple(map(changed, shape.parameters)), changed(shape.result), shape.names)
        for shape in shapes
    ]
