"""What differs between two shapes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.shapes.shape import UNBOUNDED, Layout, ProgramShape, Shape
from xlatools.text import braced, counted

# What each part of a layout is called, and its field.
_LAYOUT = {
    "order": "minor_to_major",
    "tiles": "tiles",
    "tail-alignment": "tail_alignment",
    "index-type": "index_type",
    "pointer-type": "pointer_type",
    "element-size": "element_bits",
    "memory-space": "memory_space",
    "splits": "splits",
}

IGNORABLE = {
    "layout": tuple(_LAYOUT),
    "type": ("type", "precision"),
    **{aspect: (aspect,) for aspect in ("precision", "dimensions", "dynamic", "names", *_LAYOUT)},
}
"""Each word that may be ignored, and the aspects that it stands for."""


class Difference(NamedTuple):
    where: str
    """The parameter, the tuple element and the dimension; empty for the whole shape."""
    aspect: str
    """`structure`, `rank`, or one of IGNORABLE."""
    a: str
    b: str


def differences(
    a: Shape | ProgramShape, b: Shape | ProgramShape, ignore: Iterable[str] = ()
) -> list[Difference]:
    """Every difference that counts in XLA's equality. `ignore` holds words of IGNORABLE."""
    words = list(ignore)
    if unknown := [word for word in words if word not in IGNORABLE]:
        choices = f"the choices are {', '.join(IGNORABLE)}"
        raise InputError.of(
            Diagnostic("usage", f"cannot ignore {word!r}", did_you_mean(word, IGNORABLE) or choices)
            for word in unknown
        )
    ignored = {aspect for word in words for aspect in IGNORABLE[word]}
    if isinstance(a, ProgramShape) and isinstance(b, ProgramShape):
        found = _of_programs(a, b)
    elif isinstance(a, Shape) and isinstance(b, Shape):
        found = _of_shapes(a, b, "", ())
    else:
        return [Difference("", "structure", _kind(a), _kind(b))]
    return [difference for difference in found if difference.aspect not in ignored]


def _kind(shape: Shape | ProgramShape) -> str:
    if isinstance(shape, ProgramShape):
        return f"a program with {counted(len(shape.parameters), 'parameter')}"
    if shape.is_tuple:
        return f"a tuple of {len(shape.children)}"
    return "an array" if shape.is_array else "a buffer" if shape.children else str(shape)


def _of_programs(a: ProgramShape, b: ProgramShape) -> Iterator[Difference]:
    if _kind(a) != _kind(b):
        yield Difference("", "structure", _kind(a), _kind(b))
    for i, (x, y) in enumerate(zip(a.parameters, b.parameters, strict=False)):
        if a.names[i] != b.names[i]:
            names = (name or "(unknown)" for name in (a.names[i], b.names[i]))
            yield Difference(f"parameter {i}", "names", *names)
        yield from _of_shapes(x, y, f"parameter {i}", ())
    yield from _of_shapes(a.result, b.result, "result", ())


def _of_shapes(a: Shape, b: Shape, whole: str, path: tuple[int, ...]) -> Iterator[Difference]:
    where = _within(whole, f"element {braced(path)}") if path else whole
    if _kind(a) != _kind(b):
        yield Difference(where, "structure", _kind(a), _kind(b))
    elif a.is_array:
        yield from _of_arrays(a, b, where)
    if a.dtype is b.dtype:
        for i, (x, y) in enumerate(zip(a.children, b.children, strict=False)):
            yield from _of_shapes(x, y, whole, (*path, i))


def _of_arrays(a: Shape, b: Shape, where: str) -> Iterator[Difference]:
    if a.dtype is not b.dtype:
        aspect = "precision" if a.dtype.is_float and b.dtype.is_float else "type"
        yield Difference(where, aspect, a.dtype.value, b.dtype.value)
    if a.rank != b.rank:
        yield Difference(where, "rank", str(a.rank), str(b.rank))
    for axis in range(a.rank if a.rank == b.rank else 0):
        place, sizes = _within(where, f"dimension {axis}"), (a.dims[axis], b.dims[axis])
        texts = _dimension_text(a, axis), _dimension_text(b, axis)
        if sizes[0] != sizes[1] and UNBOUNDED not in sizes:
            yield Difference(place, "dimensions", *texts)
        if a.dynamic[axis] != b.dynamic[axis] or sizes.count(UNBOUNDED) == 1:
            yield Difference(place, "dynamic", *texts)
    for aspect, name in _LAYOUT.items():
        implied = aspect == "order" and a.rank != b.rank
        if getattr(a.layout, name) != getattr(b.layout, name) and not implied:
            yield Difference(where, aspect, _part_text(a.layout, name), _part_text(b.layout, name))


def _within(outer: str, inner: str) -> str:
    return f"{outer}, {inner}" if outer else inner


def _dimension_text(array: Shape, axis: int) -> str:
    size = array.dims[axis]
    return "?" if size == UNBOUNDED else f"<={size}" if array.dynamic[axis] else str(size)


def _part_text(layout: Layout, name: str) -> str:
    text = str(replace(Layout(()), **{name: getattr(layout, name)}))
    return text if name == "minor_to_major" else text.strip("{:}") or "none"
