"""Element types, shapes, layouts, their grammar and their arithmetic."""

from xlatools.shapes.dtypes import DType
from xlatools.shapes.parse import parse_program_shape, parse_shape
from xlatools.shapes.shape import TOKEN, UNBOUNDED, Layout, ProgramShape, Shape

__all__ = [
    "TOKEN",
    "UNBOUNDED",
    "DType",
    "Layout",
    "ProgramShape",
    "Shape",
    "parse_program_shape",
    "parse_shape",
]
