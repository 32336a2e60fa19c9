"""The files that `jax.export` serialises: StableHLO bytecode inside a flatbuffer.

JAX's own reader needs another package and the program's pytree classes, and refuses old files.
Only a few fields matter here, and a flatbuffer never renumbers its fields.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from typing import NamedTuple

from xlatools.diagnostics import InputError

BYTECODE_MAGIC = b"ML\xefR"

_IN_AVALS, _PLATFORMS, _MODULE, _KEPT, _UNIQUE_AVALS, _IN_AVAL_INDICES = 3, 9, 13, 15, 19, 22
_SHAPE, _DTYPE = 1, 2
_ELEMENT_TYPES = (
    *("i1", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64", "f16", "f32", "f64"),
    *("complex<f32>", "complex<f64>", "bf16", "i4", "ui4", "f8E4M3B11FNUZ", "f8E4M3FN"),
    *("f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ", "i1", "f8E4M3", "f8E3M4", "f8E8M0FNU", "f4E2M1FN"),
    *("2xui32", "4xui32", "4xui32"),
)
"""In the order of the format's DType. The last are random keys."""


class Exported(NamedTuple):
    bytecode: bytes
    platforms: tuple[str, ...] = ()
    unused: Mapping[int, str] = {}
    """The MLIR types of the arguments that JAX left out of the module, by position."""


class _Table(NamedTuple):
    data: bytes
    at: int

    def number(self, kind: str, at: int) -> int:
        if at < 0:
            raise struct.error("an offset points before the start")
        return int(struct.unpack_from(f"<{kind}", self.data, at)[0])

    def field(self, slot: int) -> int | None:
        """A field's offset in the data; None if the field has its default."""
        slots = self.at - self.number("i", self.at)
        is_listed = 4 + 2 * slot < self.number("H", slots)
        offset = self.number("H", slots + 4 + 2 * slot) if is_listed else 0
        return self.at + offset if offset else None

    def follow(self, at: int) -> int:
        return at + self.number("I", at)

    def elements(self, at: int | None, size: int) -> range:
        """Where the elements lie, of the vector that `at` points to."""
        if at is None:
            return range(0)
        start = self.follow(at) + 4
        end = start + size * self.number("I", start - 4)
        if end > len(self.data):
            raise struct.error("a vector reaches past the end")
        return range(start, end, size)

    def content(self, at: int | None) -> bytes:
        span = self.elements(at, 1)
        return self.data[span.start : span.stop]

    def numbers(self, slot: int, kind: str) -> list[int]:
        places = self.elements(self.field(slot), struct.calcsize(kind))
        return [self.number(kind, at) for at in places]

    def strings(self, slot: int) -> list[str]:
        return [self.content(at).decode() for at in self.elements(self.field(slot), 4)]

    def tables(self, slot: int) -> list[_Table]:
        return [_Table(self.data, self.follow(at)) for at in self.elements(self.field(slot), 4)]


def read_exported(data: bytes, file: str) -> Exported | None:
    """A serialised `jax.export`; None if the data is not one. The format has no magic number."""
    try:
        root = _Table(data, _Table(data, 0).follow(0))
        bytecode = root.content(root.field(_MODULE))
    except struct.error:
        return None
    if not bytecode.startswith(BYTECODE_MAGIC):
        return None
    try:
        unique = root.tables(_UNIQUE_AVALS)
        avals = [unique[i] for i in root.numbers(_IN_AVAL_INDICES, "I")] or root.tables(_IN_AVALS)
        kept = set(root.numbers(_KEPT, "H"))
        unused = {i: _tensor_type(aval) for i, aval in enumerate(avals) if i not in kept}
        return Exported(bytecode, tuple(root.strings(_PLATFORMS)), unused)
    except (struct.error, IndexError, ValueError):
        message = f"{file} is a cut-off or damaged jax.export file, or one from a newer jax"
        hint = "the text of its mlir_module() can be read too"
        raise InputError("file.format", message, hint, file=file) from None


def _tensor_type(aval: _Table) -> str:
    at = aval.field(_DTYPE)
    element_type = _ELEMENT_TYPES[0 if at is None else aval.number("B", at)]
    return f"tensor<{''.join(f'{int(size)}x' for size in aval.strings(_SHAPE))}{element_type}>"
