"""XLA's grammar of shapes, layouts and program shapes.

    shape  = "(" [shape {"," shape}] ")" | "b(" array ")" | "token[]" | "opaque[]" | array
    array  = type "[" [dim {"," dim}] "]" [layout]
    dim    = N | "<=" N | "?"
    layout = "{" minor_to_major [":" attributes] "}"

Shapes that XLA parses but that mean nothing, such as the layout `{0,0}`, are refused.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any, TypeVar

from xlatools import limits
from xlatools.diagnostics import InputError, Span, did_you_mean
from xlatools.shapes.dtypes import ARRAY_TYPES, DType, dtype_named
from xlatools.shapes.memory import padded_bytes
from xlatools.shapes.shape import COMBINE, UNBOUNDED, Layout, ProgramShape, Shape
from xlatools.text import braced, counted, shortened

T = TypeVar("T")
Dimension = tuple[int, bool]
"""A size, and whether it is dynamic."""

TILE_ENTRIES = 64
"""The limit on the numbers in all the tiles of one layout."""

_INT64_MAX = (1 << 63) - 1
_TOKEN = re.compile(
    r"(?:\s+|/\*.*?\*/|//[^\n]*)*+(->|<=|-?[0-9]+|%?[A-Za-z_](?:[\w.]|-(?!>))*|.|\Z)",
    re.DOTALL | re.ASCII,
)
_NAME = re.compile(r"(?:\(unknown\)\s*|%?([^:,()\[\]{}\ud800-\udfff]+)):")
_USUAL_PART = re.compile(r"\w++\[[0-9,]*+\]\{[0-9,]*+\}(?=[,)])")
_TYPES = {dtype.value: dtype for dtype in (*ARRAY_TYPES, DType.TOKEN, DType.OPAQUE)}
_ATTRIBUTES = ("D", "T", "L", "#", "*", "E", "S", "SC", "P", "M")


@lru_cache(maxsize=1 << 14)
def parse_hlo_shape(text: str) -> Shape:
    """A shape as a module's text must spell it, such as `f32[2,3]{1,0}`. Raises InputError."""
    return Parser(text).whole_shape()


def parse_hlo_signature(text: str) -> ProgramShape:
    """A program shape as a module's text must spell it. Raises InputError."""
    return Parser(text).whole_signature()


def type_hint(word: str) -> str:
    if known := dtype_named(word):
        return f"write it as {known}"
    if word in ("float", "int"):
        return f"libraries differ on its width: write {word}32 or {word}64"
    return did_you_mean(word, _TYPES) or "types are written like f32, bf16, s32, u8, pred and c64"


def _is_too_large(array: Shape) -> bool:
    if 0 in array.dims:
        return False
    sizes = [size for size in array.dims if size != UNBOUNDED]
    if any(count > _INT64_MAX for count in accumulate(sizes, mul, initial=array.dtype.itemsize)):
        return True
    grows = array.layout.tiles or array.layout.element_bits
    return bool(grows) and array.is_bounded and padded_bytes(array) > _INT64_MAX


class Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.token = ""
        self.start = self.end = 0
        self.advance()

    def advance(self) -> str:
        """Move to the next token, and return the one that was current."""
        passed, self.passed_end = self.token, self.end
        match = _TOKEN.match(self.text, self.end)
        assert match is not None
        self.token = match[1]
        self.start, self.end = match.span(1)
        return passed

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token) if token else "the end of the shape")

    def unexpected(self, wanted: str) -> InputError:
        found = repr(shortened(self.token)) if self.token else "the end of the text"
        hint = "a shape looks like f32[2,3], f32[2,3]{1,0} or (f32[2], s32[])"
        return self.error("syntax", f"expected {wanted}, found {found}", hint)

    def error(self, rule: str, message: str, hint: str, since: int | None = None) -> InputError:
        start, end = (self.start, self.end) if since is None else (since, self.passed_end)
        return InputError(f"shape.{rule}", message, hint, Span.within(self.text, start, end))

    def separated(self, item: Callable[[], T], *closers: str) -> tuple[T, ...]:
        if self.token in closers:
            return ()
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    def bracketed(self, item: Callable[[], T]) -> T:
        self.expect("(")
        value = item()
        self.expect(")")
        return value

    def number(self, what: str, least: int = 0, most: int = _INT64_MAX) -> int:
        if not (self.token.isascii() and self.token.lstrip("-").isdigit()):
            raise self.unexpected(what)
        if len(self.token) > 24 or not least <= int(self.token) <= most:
            message = f"{what} cannot be {shortened(self.token)}"
            raise self.error("range", message, f"use {least} to {most}")
        return int(self.advance())

    def whole_shape(self) -> Shape:
        shape = self.shape()
        self.expect("")
        return shape

    def whole_signature(self) -> ProgramShape:
        self.expect("(")
        named = self.separated(self.parameter, ")")
        self.expect(")")
        self.expect("->")
        return ProgramShape(
            tuple(p[1] for p in named), self.whole_shape(), tuple(p[0] for p in named)
        )

    def parameter(self) -> tuple[str, Shape]:
        named = _NAME.match(self.text, self.start)
        if named:
            self.end = named.end()
            self.advance()
        return ((named and named[1]) or "").rstrip(), self.shape()

    def shape(self, depth: int = 0) -> Shape:
        if depth > limits.NESTING:
            message = f"tuples nest deeper than the limit of {limits.NESTING}"
            raise self.error("nesting", message, "flatten the tuple")
        if self.accept("("):
            children = self.separated(lambda: self.shape(depth + 1), ")")
            self.expect(")")
            return Shape.tuple_of(children)
        since = self.start
        if type(self) is Parser and (usual := _USUAL_PART.match(self.text, since)):
            with suppress(InputError):  # a large tuple repeats a few arrays
                array, self.end = parse_hlo_shape(usual[0]), usual.end()
                self.advance()
                return array
        if self.accept("b"):
            array = self.bracketed(self.array)
            if not array.is_array:
                raise self.error("buffer", "a buffer holds an array", "write b(f32[2])", since)
            return Shape(DType.BUFFER, children=(array,))
        return self.array()

    def dtype(self) -> DType:
        if self.token in _TYPES:
            return _TYPES[self.advance()]
        if not self.token[:1].isalpha():
            raise self.unexpected("an element type")
        message = f"unknown element type {shortened(self.token)!r}"
        raise self.error("type", message, type_hint(self.token))

    def array(self) -> Shape:
        since, dtype = self.start, self.dtype()
        self.expect("[")
        dimensions = self.separated(self.dimension, "]")
        self.expect("]")
        layout = self.layout(len(dimensions)) if self.token == "{" and dtype.is_array else None
        return self.array_of(dtype, dimensions, since, layout)

    def array_of(
        self,
        dtype: DType,
        dimensions: Sequence[Dimension],
        since: int,
        layout: Layout | None = None,
    ) -> Shape:
        dims, dynamic = tuple(d[0] for d in dimensions), tuple(d[1] for d in dimensions)
        if not dtype.is_array:
            if dims:
                raise self.error("rank", f"{dtype} has no dimensions", f"write {dtype}[]", since)
            return Shape(dtype)
        shape = Shape(dtype, dims, dynamic, layout or Layout.row_major(len(dims)))
        if _is_too_large(shape):
            message = "the array's size in bytes does not fit in 64 bits"
            raise self.error("range", message, "use smaller dimensions or tiles", since)
        return shape

    def dimension(self) -> Dimension:
        if self.accept("?"):
            return UNBOUNDED, True
        dynamic = self.accept("<=")
        return self.number("a dimension size"), dynamic

    def layout(self, rank: int) -> Layout:
        since = self.start
        self.expect("{")
        order = self.separated(lambda: self.number("a dimension number"), ":", "}")
        has_attributes = self.accept(":")
        fields = self.attributes(rank) if has_attributes else {}
        self.expect("}")
        if sorted(order) != list(range(rank)):
            message = (
                f"minor_to_major {braced(order)} must list each of the array's "
                f"{counted(rank, 'dimension')} once"
            )
            hint = f"row-major is {Layout.row_major(rank)}" if rank else "a scalar has no layout"
            raise self.error("layout", message, hint, since)
        if not order and not has_attributes:
            raise self.error("layout", "a layout cannot be empty", "leave out the braces", since)
        return Layout(order, **fields)

    def attributes(self, rank: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if self.accept("D"):
            self.bracketed(lambda: self.separated(self.level_type, ")"))
        since = self.start
        if self.accept("T"):
            fields["tiles"] = self.groups(self.tile)
            if sum(map(len, fields["tiles"])) > TILE_ENTRIES:
                message = f"the tiles have more entries than the limit of {TILE_ENTRIES}"
                raise self.error("layout", message, "compilers use up to three short tiles", since)
        if self.accept("L"):
            fields["tail_alignment"] = self.bracketed(lambda: self.number("an alignment", 1))
        if self.accept("#"):
            fields["index_type"] = self.bracketed(self.integer_type)
        if self.accept("*"):
            fields["pointer_type"] = self.bracketed(self.integer_type)
        if self.accept("E"):
            fields["element_bits"] = self.bracketed(lambda: self.number("an element size"))
        if self.accept("S"):
            fields["memory_space"] = self.bracketed(lambda: self.number("a memory space", 0, 127))
        if self.accept("SC"):
            fields["splits"] = self.groups(lambda: self.split(rank))
        if self.token == "P":
            message = "only sparse arrays have a physical shape, and XLA has none"
            raise self.error("layout", message, "leave out P(...)")
        if self.accept("M"):
            fields["metadata_bytes"] = self.bracketed(lambda: self.number("a prefix size"))
        if self.token in _ATTRIBUTES:
            message = f"layout attribute {self.token} is repeated or out of order"
            raise self.error("layout", message, f"the order is {' '.join(_ATTRIBUTES)}")
        return fields

    def groups(self, item: Callable[[], T]) -> tuple[T, ...]:
        items = [self.bracketed(item)]
        while self.token == "(":
            items.append(self.bracketed(item))
        return tuple(items)

    def level_type(self) -> None:
        if self.token not in ("D", "C", "S", "H"):
            raise self.unexpected("D, C, S or H")
        self.advance()
        self.accept("+")
        self.accept("~")

    def tile(self) -> tuple[int, ...]:
        since = self.start
        tile = self.separated(
            lambda: COMBINE if self.accept("*") else self.number("a tile size", 1)
        )
        if tile[-1] == COMBINE:
            hint = "* folds a dimension into the next one, so a size must follow it"
            raise self.error("layout", "a tile cannot end with *", hint, since)
        return tile

    def integer_type(self) -> DType:
        if self.token not in _TYPES or not _TYPES[self.token].is_integer:
            raise self.unexpected("an integer type")
        return self.dtype()

    def split(self, rank: int) -> tuple[int, tuple[int, ...]]:
        if not rank:
            raise self.error("layout", "a scalar has no dimension to split", "leave out SC(...)")
        axis = self.number("a split dimension", 0, rank - 1)
        self.expect(":")
        return axis, self.separated(lambda: self.number("a split index"), ")")
