"""XLA's element types."""

from __future__ import annotations

from enum import StrEnum
from functools import cache
from typing import Literal

Kind = Literal["pred", "signed", "unsigned", "float", "complex", "other"]


class DType(StrEnum):
    """An element type. Its value is its name in HLO text."""

    number: int
    """The type's value in XLA's PrimitiveType enum."""
    bits: int
    kind: Kind
    numpy_name: str
    """The type's name in NumPy or in ml_dtypes."""

    def __new__(
        cls, name: str, number: int = 0, bits: int = 0, kind: Kind = "other", numpy_name: str = ""
    ) -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.number, member.bits, member.kind, member.numpy_name = number, bits, kind, numpy_name
        return member

    PRED = "pred", 1, 8, "pred", "bool"
    S1 = "s1", 30, 1, "signed", "int1"
    S2 = "s2", 26, 2, "signed", "int2"
    S4 = "s4", 21, 4, "signed", "int4"
    S8 = "s8", 2, 8, "signed", "int8"
    S16 = "s16", 3, 16, "signed", "int16"
    S32 = "s32", 4, 32, "signed", "int32"
    S64 = "s64", 5, 64, "signed", "int64"
    U1 = "u1", 31, 1, "unsigned", "uint1"
    U2 = "u2", 27, 2, "unsigned", "uint2"
    U4 = "u4", 22, 4, "unsigned", "uint4"
    U8 = "u8", 6, 8, "unsigned", "uint8"
    U16 = "u16", 7, 16, "unsigned", "uint16"
    U32 = "u32", 8, 32, "unsigned", "uint32"
    U64 = "u64", 9, 64, "unsigned", "uint64"
    F16 = "f16", 10, 16, "float", "float16"
    BF16 = "bf16", 16, 16, "float", "bfloat16"
    F32 = "f32", 11, 32, "float", "float32"
    F64 = "f64", 12, 64, "float", "float64"
    C64 = "c64", 15, 64, "complex", "complex64"
    C128 = "c128", 18, 128, "complex", "complex128"
    F4E2M1FN = "f4e2m1fn", 32, 4, "float", "float4_e2m1fn"
    F6E3M2FN = "f6e3m2fn", 35, 6, "float", "float6_e3m2fn"
    F6E2M3FN = "f6e2m3fn", 36, 6, "float", "float6_e2m3fn"
    F8E5M2 = "f8e5m2", 19, 8, "float", "float8_e5m2"
    F8E4M3FN = "f8e4m3fn", 20, 8, "float", "float8_e4m3fn"
    F8E4M3B11FNUZ = "f8e4m3b11fnuz", 23, 8, "float", "float8_e4m3b11fnuz"
    F8E5M2FNUZ = "f8e5m2fnuz", 24, 8, "float", "float8_e5m2fnuz"
    F8E4M3FNUZ = "f8e4m3fnuz", 25, 8, "float", "float8_e4m3fnuz"
    F8E4M3 = "f8e4m3", 28, 8, "float", "float8_e4m3"
    F8E3M4 = "f8e3m4", 29, 8, "float", "float8_e3m4"
    F8E8M0FNU = "f8e8m0fnu", 33, 8, "float", "float8_e8m0fnu"
    INVALID = "invalid", 0
    TUPLE = "tuple", 13
    OPAQUE = "opaque", 14
    TOKEN = "token", 17
    BUFFER = "buffer", 34

    @property
    def is_array(self) -> bool:
        return self.kind != "other"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_complex(self) -> bool:
        return self.kind == "complex"

    @property
    def is_inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def is_narrow(self) -> bool:
        """True if the type comes from ml_dtypes, because NumPy lacks it."""
        return self is DType.BF16 or 0 < self.bits < (16 if self.is_float else 8)

    @property
    def itemsize(self) -> int:
        """The whole bytes that one unpacked element takes."""
        return (self.bits + 7) // 8

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type is its own."""
        return {DType.C64: DType.F32, DType.C128: DType.F64}.get(self, self)

    @property
    def complex(self) -> DType:
        """The narrowest complex type that holds it."""
        return DType.C128 if self.real is DType.F64 else DType.C64

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or of pred."""
        if self.kind == "signed":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self is DType.PRED else (1 << self.bits) - 1

    @staticmethod
    def integer(bits: int, *, signed: bool) -> DType:
        return DType(f"{'s' if signed else 'u'}{bits}")


ARRAY_TYPES = tuple(dtype for dtype in DType if dtype.is_array)


def dtype_named(name: str) -> DType | None:
    """The array type that XLA, NumPy, JAX, PyTorch or MLIR calls this, as in `jnp.float32`."""
    library, _, word = name.rpartition(".")
    if library not in ("", "np", "numpy", "jnp", "jax.numpy", "ml_dtypes", "torch", "tf"):
        return None
    return _names().get(word.lower().replace("_", ""))


@cache
def _names() -> dict[str, DType]:
    names = {name.replace("_", ""): t for t in ARRAY_TYPES for name in (t.value, t.numpy_name)}
    for dtype in ARRAY_TYPES:
        for prefix in {"signed": ("i", "si"), "unsigned": ("ui",)}.get(dtype.kind, ()):
            names[f"{prefix}{dtype.bits}"] = dtype
    floats = {"fp16": DType.F16, "fp32": DType.F32, "fp64": DType.F64}
    return names | floats | {"half": DType.F16, "double": DType.F64, "i1": DType.PRED}
