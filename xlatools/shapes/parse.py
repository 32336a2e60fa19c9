"""Shapes and types as people type and paste them: XLA's, NumPy's, JAX's, PyTorch's and MLIR's.

The text of a module is held to XLA's own grammar, which this extends.
"""

import re
from contextlib import suppress

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.shapes.dtypes import DType, dtype_named
from xlatools.shapes.grammar import (
    Dimension,
    Parser,
    parse_hlo_shape,
    parse_hlo_signature,
    type_hint,
)
from xlatools.shapes.shape import TOKEN, UNBOUNDED, ProgramShape, Shape

TENSOR = r"tensor<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*+>"
"""A pattern for an MLIR tensor type."""
_COMMENT = r"(?s)/\*.*?(?:\*/|\Z)|//[^\n]*"
_HLO_LINE = (
    r"(?s)\s*+(?:(?:ROOT\s++)?%?[\w.\-]++\s*+=\s*+)?(b?\(.*?\)|\w++\[[^\]]*+\](?:\{[^}]*+\})?)"
    r"\s++(?!nan\()[a-z][\w\-]*+\("
)
_MLIR_LINE = r'(?s)\s*+%[\w#:, %]++=\s*+"?\w+\.(?:.*->|.*\s:)\s*+(.*?)(?:\s++loc\(.*)?\s*$'
_MLIR_ARGUMENT = r"(?s)\s*+%\w++:\s*+(tensor<.*?>)(?:\s++\{.*\})?(?:\s++loc\(.*)?,?\s*$"
_JAXPR_LINE = r"\s*+\w++:(~?\w++\[[^\]]*+\])(?:\s++=\s|\s*$)"
_ABSTRACT_VALUES = ("ShapedArray", "ShapeDtypeStruct")


def parse_shape(text: str) -> Shape:
    """The shape that `text` spells: `f32[2,3]{1,0}`, `float32[2,3]`, `tensor<2x3xf32>`, `(2,3)`...

    An instruction stands for its result. Raises InputError.
    """
    with suppress(InputError):
        return parse_hlo_shape(text)
    return _Lenient(line_shape(text) or text).whole_shape()


def parse_program_shape(text: str) -> ProgramShape:
    """The signature that `text` spells: `(x: f32[2], (unknown): s32[]) -> f32[2]`.

    Parameter names may be left out.
    """
    with suppress(InputError):
        return parse_hlo_signature(text)
    return _Lenient(text).whole_signature()


def parse_either(text: str) -> Shape | ProgramShape:
    """A program shape if the text is no instruction and has an arrow, else a shape."""
    if "->" in text and "->" in re.sub(_COMMENT, " ", text) and not line_shape(text):
        return parse_program_shape(text)
    return parse_shape(text)


def parse_dtype(text: str) -> DType:
    """The array element type with this name, in XLA or elsewhere. Raises InputError."""
    if (dtype := dtype_named(text.strip())) is None:
        raise InputError("shape.type", f"unknown element type {text!r}", type_hint(text))
    return dtype


def line_shape(text: str) -> str | None:
    """The shape of the result, as it is written in a line of HLO, of MLIR or of a jaxpr."""
    if ":" in text or ("(" in text and " " in text):
        for pattern in (_HLO_LINE, _MLIR_LINE, _MLIR_ARGUMENT, _JAXPR_LINE):
            if found := re.match(pattern, text):
                return found[1]
    return None


def leading_array(text: str) -> tuple[Shape, str] | None:
    """The array that a VALUE starts with in a spelling other than `type[...]`, and the rest."""
    if not re.match(r"\s*(?:[(~]|[0-9?]+x|[\w.]+[(<]|\w+\.[\w.]+\[|\w+\[[^\]]*@)", text):
        return None
    if re.fullmatch(r"\s*0x[0-9a-fA-F]+\s*", text):  # a hexadecimal number, not an empty array
        return None
    try:
        parser = _Lenient(text)
        shape = parser.shape()
    except InputError:
        return None
    rest = text[parser.passed_end :]
    return (shape, rest) if shape.is_array and rest.lstrip()[:1] in "={" else None


class _Lenient(Parser):
    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII).match(self.text, self.start)

    def move_to(self, position: int) -> None:
        self.end = position
        self.advance()

    def skip(self, pattern: str) -> bool:
        """Move past the text here if it matches, wherever the tokens end."""
        if found := self.sees(pattern):
            self.move_to(found.end())
        return found is not None

    def finish_call(self) -> None:
        """Move past the remaining arguments and the closing bracket."""
        depth = 0
        while self.token and (depth or self.token != ")"):
            depth += (self.token == "(") - (self.token == ")")
            self.advance()
        self.expect(")")

    def shape(self, depth: int = 0) -> Shape:
        since = self.start
        if self.sees(r"[(\[]\s*(?:[0-9]|None\b|\])|torch\.Size\b"):
            return self.array_of(DType.F32, self.sizes(), since)
        if not depth and self.sees(r"[0-9]+\s*,"):
            return self.array_of(DType.F32, self.separated(self.dimension), since)
        if depth <= limits.NESTING and self.skip(r"tuple<"):
            children = self.separated(lambda: self.shape(depth + 1), ">")
            self.expect(">")
            return Shape.tuple_of(children)
        if self.skip(r"!(?:stablehlo|mhlo)\.token"):
            return TOKEN
        if self.skip(r"\w*Tracer[(<]|Traced<"):
            array = self.array()
            self.skip(r"[^\n]*[)>]")
            return array
        return super().shape(depth)

    def array(self) -> Shape:
        since = self.start
        if self.skip(r"(?:tensor|memref)<"):
            dimensions, dtype = self.crossed(), self.dtype()
            if self.accept(",") and self.skip(r"#\w+\.(?:bounds<|type_extensions<bounds = \[)"):
                dimensions = self.bounded(dimensions)
            self.expect(">")
            return self.array_of(dtype, dimensions, since)
        if self.sees(r"(?:[0-9]+|\?)x"):
            dimensions = self.crossed()
            if self.sees(r"[0-9?]"):
                return self.array_of(DType.F32, [*dimensions, self.dimension()], since)
            return self.array_of(self.dtype(), dimensions, since)
        if self.token.rpartition(".")[2] in _ABSTRACT_VALUES:
            return self.abstract_value()
        self.accept("~")  # JAX's mark of a weak type
        if dtype_named(self.token) and self.sees(r"[\w.]+\s*(?:[,)]|$)"):
            return Shape(self.dtype())
        return super().array()

    def dtype(self) -> DType:
        if self.skip(r"complex<"):
            if self.token not in ("f32", "f64"):
                raise self.unexpected("f32 or f64")
            part = self.dtype()
            self.expect(">")
            return part.complex
        if dtype := dtype_named(self.token):
            self.advance()
            return dtype
        return super().dtype()

    def dimension(self) -> Dimension:
        if self.accept("None"):
            return UNBOUNDED, True
        found = super().dimension()
        self.skip(r"@(?:\([^()]*\)|\w+)")  # JAX names the mesh axes that split it
        return found

    def crossed(self) -> list[Dimension]:
        """The sizes in `2x?x`."""
        dimensions = []
        while found := self.sees(r"(?:[0-9]+|\?)x"):
            dimensions.append(self.dimension())
            self.move_to(found.end())
        return dimensions

    def bounded(self, dimensions: list[Dimension]) -> list[Dimension]:
        """With the bounds that StableHLO lists after the type."""
        since, bounds = self.start, self.separated(self.dimension)
        if len(bounds) != len(dimensions):
            hint = "give one for each dimension, and ? where there is none"
            raise self.error("rank", "the bounds do not match the dimensions", hint, since)
        self.accept("]")
        self.expect(">")
        return [(b[0], True) if d[1] else d for d, b in zip(dimensions, bounds, strict=True)]

    def sizes(self) -> list[Dimension]:
        """Python's `(2, 3)`, `(2,)`, `[2, 3]` or `torch.Size([2, 3])`."""
        if self.accept("torch.Size"):
            return self.bracketed(self.listed_sizes)
        return self.listed_sizes()

    def listed_sizes(self) -> list[Dimension]:
        closer = "]" if self.token == "[" else ")"
        self.expect("[" if closer == "]" else "(")
        dimensions = []
        while self.token != closer:
            dimensions.append(self.dimension())
            if not self.accept(","):
                break
        self.expect(closer)
        return dimensions

    def abstract_value(self) -> Shape:
        """`ShapedArray(float32[2])` or `ShapeDtypeStruct((2,), jnp.float32)`, with any keywords."""
        since = self.start
        self.advance()
        self.expect("(")
        if self.sees(r"~?\w+\["):
            self.accept("~")
            array = super().array()
        else:
            if self.sees(r"dtype\s*="):
                dtype = self.dtype_argument()
                self.expect(",")
                dimensions = self.shape_argument()
            else:
                dimensions = self.shape_argument()
                self.expect(",")
                dtype = self.dtype_argument()
            array = self.array_of(dtype, dimensions, since)
        self.finish_call()
        return array

    def shape_argument(self) -> list[Dimension]:
        self.skip(r"shape\s*=")
        return self.sizes()

    def dtype_argument(self) -> DType:
        self.skip(r"dtype\s*=")
        is_call = self.skip(r"(?:\w+\.)?dtype\(")
        self.skip(r"['\"]")
        dtype = self.dtype()
        self.skip(r"['\"]")
        if is_call:
            self.expect(")")
        return dtype
