"""One operation of a kernel, as its rule reads it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from xlatools.diagnostics import InputError
from xlatools.ir.metadata import IN_KERNEL, SourceLine, metadata_text
from xlatools.ir.origins import Origin
from xlatools.mosaic import Operation, Type
from xlatools.shapes import DType, Shape

_HINTS = frozenset(
    {
        *("fastmath", "overflowFlags", "operandSegmentSizes", "nontemporal", "alignment"),
        *("isExact", "nonNeg", "priority", "strict_ordering", "transpose_lhs_hint"),
        *("tpu.late_unroll", "invariant"),
    }
)
"""Attributes that change no value."""

_REQUIRED: Any = object()


def line_of(op: Operation) -> SourceLine | None:
    return Origin(tuple(SourceLine(*frame) for frame in op.stack)).source


def metadata_of(op: Operation) -> str | None:
    return metadata_text(op.primitive, line, IN_KERNEL) if (line := line_of(op)) else None


def dtype_of(element: str) -> DType:
    """MLIR's integers have no sign. They are held as signed ones, and so are semaphores."""
    if element == "index" or element.endswith("semaphore"):
        return DType.S32
    return DType.PRED if element == "i1" else DType(re.sub("^s?i", "s", element.lower()))


def shape_of(kind: Type) -> Shape:
    return Shape(dtype_of(kind.element), kind.dims)


class Reading:
    """A rule reads attributes through it, and those that it leaves unread are refused."""

    def __init__(self, op: Operation) -> None:
        self.op, self._read = op, set(_HINTS)

    @property
    def shape(self) -> Shape:
        return shape_of(self.op.results[0].type)

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self._read.add(key)
        if key not in self.op.attributes and default is _REQUIRED:
            raise self.refusal(f"it has no {key}")
        return self.op.attributes.get(key, default)

    def axes(self, key: str) -> list[int]:
        """A list of dimensions, which older kernels give as one, without the plural's s."""
        given = self.get(key, None)
        return [self.get(key.removesuffix("s"))] if given is None else list(given)

    def word(self, key: str, default: str = _REQUIRED) -> str:
        """`add`, for an attribute such as `#vector.kind<add>`."""
        return re.sub(r".*[< ]|>", "", self.get(key, default))

    def fields(self, key: str) -> list[Any]:
        """The numbers and lists in an attribute such as `#tpu.element_window<[0, 0], [1, 0]>`."""
        inside = re.sub(r"\w+ *=", "", self.get(key).partition("<")[2].removesuffix(">"))
        return list(json.loads(f"[{inside}]"))

    def ignore(self, *keys: str) -> None:
        self._read.update(keys)

    def unread(self) -> Iterator[str]:
        return (key for key in self.op.attributes if key not in self._read)

    def refusal(self, why: str) -> InputError:
        line = line_of(self.op)
        place = f" at {line}" if line else ""
        return InputError("kernel.unsupported", f"{why} ({self.op.name}{place})")
