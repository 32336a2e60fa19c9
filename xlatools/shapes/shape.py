"""Shapes and layouts as immutable, hashable values, and their text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod

from xlatools.diagnostics import InputError
from xlatools.shapes.dtypes import DType
from xlatools.text import braced, comma_separated, counted

UNBOUNDED = -(1 << 63)
"""The size of a `?` dimension."""

COMBINE = -(1 << 63)
"""A `*` in a tile: the dimension is folded into the next more minor one."""


@dataclass(frozen=True, slots=True)
class Layout:
    """How an array lies in memory: `{1,0:T(8,128)S(1)}`."""

    minor_to_major: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...] = ()
    tail_alignment: int = 1
    index_type: DType | None = None
    pointer_type: DType | None = None
    element_bits: int = 0
    memory_space: int = 0
    splits: tuple[tuple[int, tuple[int, ...]], ...] = ()
    metadata_bytes: int = field(default=0, compare=False)

    @staticmethod
    @cache
    def row_major(rank: int) -> Layout:
        return Layout(tuple(reversed(range(rank))))

    @property
    def major_to_minor(self) -> tuple[int, ...]:
        return self.minor_to_major[::-1]

    def __str__(self) -> str:
        tiles = "".join(
            "(" + ",".join("*" if n == COMBINE else str(n) for n in tile) + ")"
            for tile in self.tiles
        )
        splits = "".join(f"({axis}:{_commas(at)})" for axis, at in self.splits)
        attributes = "".join(
            text
            for present, text in (
                (tiles, f"T{tiles}"),
                (self.tail_alignment != 1, f"L({self.tail_alignment})"),
                (self.index_type, f"#({self.index_type})"),
                (self.pointer_type, f"*({self.pointer_type})"),
                (self.element_bits, f"E({self.element_bits})"),
                (self.memory_space, f"S({self.memory_space})"),
                (splits, f"SC{splits}"),
                (self.metadata_bytes, f"M({self.metadata_bytes})"),
            )
            if present
        )
        return "{" + _commas(self.minor_to_major) + (attributes and ":" + attributes) + "}"


_ROW_MAJOR = Layout((-1,))  # stands for the default layout of any rank


@dataclass(frozen=True, slots=True)
class Shape:
    """An array, a tuple, a buffer, a token or an opaque value.

    `Shape(DType.F32, (2, 3))` is static and row-major. `dims` holds the bound of a dynamic
    dimension, or UNBOUNDED for `?`, and `dynamic` marks both kinds. Equality counts layouts and
    dynamic flags; `compatible` does not.
    """

    dtype: DType
    dims: tuple[int, ...] = ()
    dynamic: tuple[bool, ...] = ()
    layout: Layout = _ROW_MAJOR
    children: tuple[Shape, ...] = ()
    """The elements of a tuple, or the array in a buffer."""
    _text: str | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.dynamic:
            object.__setattr__(self, "dynamic", (False,) * len(self.dims))
        if self.layout is _ROW_MAJOR:
            object.__setattr__(self, "layout", Layout.row_major(len(self.dims)))

    @staticmethod
    def tuple_of(children: Iterable[Shape]) -> Shape:
        return Shape(DType.TUPLE, children=tuple(children))

    @property
    def is_array(self) -> bool:
        return self.dtype.kind != "other"

    @property
    def is_tuple(self) -> bool:
        return self.dtype is DType.TUPLE

    @property
    def is_token(self) -> bool:
        return self.dtype is DType.TOKEN

    @property
    def is_scalar(self) -> bool:
        return self.is_array and not self.dims

    @property
    def is_static(self) -> bool:
        return True not in self.dynamic and all(child.is_static for child in self.children)

    @property
    def is_bounded(self) -> bool:
        """True if no dimension is `?`."""
        return UNBOUNDED not in self.dims and all(child.is_bounded for child in self.children)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The elements of a bounded array, or of all the arrays in a tuple."""
        return prod(self.dims) if self.is_array else sum(child.size for child in self.children)

    def leaves(self) -> Iterator[Shape]:
        """Every part of the shape that is no tuple, in order."""
        if self.is_tuple:
            for child in self.children:
                yield from child.leaves()
        else:
            yield self

    def indexed_leaves(self) -> list[tuple[tuple[int, ...], Shape]]:
        """Each leaf, after the path that leads to it."""
        return [(path, shape) for path, shape in self.subshapes() if not shape.is_tuple]

    def arrays(self) -> list[Shape]:
        """The leaves that hold data: tokens are left out."""
        return [leaf for leaf in self.leaves() if leaf.is_array]

    def map_leaves(self, change: Callable[[Shape], Shape]) -> Shape:
        if self.is_tuple:
            return Shape.tuple_of(child.map_leaves(change) for child in self.children)
        return change(self)

    def subshapes(self) -> Iterator[tuple[tuple[int, ...], Shape]]:
        """The shape and everything in it, outermost first, each with the path that leads to it."""
        yield (), self
        for i, child in enumerate(self.children):
            for path, shape in child.subshapes():
                yield (i, *path), shape

    def subshape(self, path: Sequence[int]) -> Shape:
        """What these tuple indices lead to, outermost first."""
        shape = self
        for i in path:
            if not 0 <= i < len(shape.children):
                raise InputError("shape.path", f"{self} has no subshape {braced(path)}")
            shape = shape.children[i]
        return shape

    def with_subshape(self, path: Sequence[int], shape: Shape) -> Shape:
        """A copy that has `shape` at this path."""
        self.subshape(path)
        if not path:
            return shape
        children = list(self.children)
        children[path[0]] = children[path[0]].with_subshape(path[1:], shape)
        if self.dtype is DType.BUFFER and not children[0].is_array:
            raise InputError("shape.buffer", f"a buffer holds an array, not {shape}")
        return replace(self, children=tuple(children))

    def with_dynamic(self, axis: int, dynamic: bool = True) -> Shape:
        """A copy in which this dimension is dynamic, or static. The layout stays."""
        if not 0 <= axis < self.rank:
            message = f"{self} has {counted(self.rank, 'dimension')}, and none is number {axis}"
            raise InputError("shape.dimension", message)
        if self.dims[axis] == UNBOUNDED and not dynamic:
            message = f"dimension {axis} of {self} has no size, so it cannot be static"
            raise InputError("shape.unbounded", message)
        return replace(self, dynamic=(*self.dynamic[:axis], dynamic, *self.dynamic[axis + 1 :]))

    def with_dtype(self, dtype: DType) -> Shape:
        """The same dimensions with another element type, in the default layout."""
        return Shape(dtype, self.dims, self.dynamic)

    def with_dims(self, dims: Iterable[int], dynamic: Iterable[bool] = ()) -> Shape:
        """The same element type with other dimensions, in the default layout."""
        return Shape(self.dtype, tuple(dims), tuple(dynamic))

    def take(self, axes: Sequence[int]) -> Shape:
        """The array that has just these dimensions, in this order."""
        return self.with_dims((self.dims[a] for a in axes), (self.dynamic[a] for a in axes))

    def without_layout(self) -> Shape:
        """The same shape with the default layout throughout."""
        if self.children:
            return Shape(self.dtype, children=tuple(c.without_layout() for c in self.children))
        default = self.layout == Layout.row_major(self.rank) and not self.layout.metadata_bytes
        return self if default else Shape(self.dtype, self.dims, self.dynamic)

    def compatible(self, other: Shape, *, ignore_precision: bool = False) -> bool:
        """True if types and sizes agree, whatever the layouts and dynamic flags."""
        if self is other:
            return True
        if self.dtype is not other.dtype and not (
            ignore_precision and self.dtype.is_float and other.dtype.is_float
        ):
            return False
        if self.children or other.children:
            return len(self.children) == len(other.children) and all(
                a.compatible(b, ignore_precision=ignore_precision)
                for a, b in zip(self.children, other.children, strict=True)
            )
        return self.dims == other.dims or (
            self.rank == other.rank
            and all(
                a == b or UNBOUNDED in (a, b) for a, b in zip(self.dims, other.dims, strict=True)
            )
        )

    def text(self, *, layout: bool = False) -> str:
        """The shape as XLA prints it: `f32[2,<=3]`, or with `layout`, `f32[2,<=3]{1,0}`."""
        if layout and self._text is not None:
            return self._text
        if self.is_tuple:
            text = f"({join_indexed(child.text(layout=layout) for child in self.children)})"
        elif self.dtype is DType.BUFFER:
            text = f"b({self.children[0].text(layout=layout)})"
        else:
            dims = ",".join(
                "?" if size == UNBOUNDED else f"<={size}" if dynamic else str(size)
                for size, dynamic in zip(self.dims, self.dynamic, strict=True)
            )
            text = f"{self.dtype}[{dims}]"
            if layout and self.is_array and (suffix := str(self.layout)) != "{}":
                text += suffix
        if layout:
            object.__setattr__(self, "_text", text)
        return text

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Shape {self.text(layout=True)}>"


TOKEN = Shape(DType.TOKEN)


@dataclass(frozen=True, slots=True)
class ProgramShape:
    """The signature of a computation. A parameter without a name has an empty one."""

    parameters: tuple[Shape, ...]
    result: Shape
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        missing = len(self.parameters) - len(self.names)
        object.__setattr__(self, "names", self.names + ("",) * missing)

    def text(self, *, layout: bool = False) -> str:
        parameters = comma_separated(
            f"{name or '(unknown)'}: {shape.text(layout=layout)}"
            for name, shape in zip(self.names, self.parameters, strict=True)
        )
        return f"({parameters}) -> {self.result.text(layout=layout)}"

    def __str__(self) -> str:
        return self.text()


def join_indexed(items: Iterable[str]) -> str:
    """A list as XLA prints long ones, with a comment that numbers every fifth item."""
    return ", ".join(
        f"/*index={i}*/{item}" if i and i % 5 == 0 else item for i, item in enumerate(items)
    )


def _commas(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
