"""Numbers that come without a type, and the type that they take."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.shapes import DType
from xlatools.text import shortened
from xlatools.values.arrays import cast, numpy_type
from xlatools.values.deferred import Array, np
from xlatools.values.floats import nan_bits

Number = bool | int | float | complex | str
"""A string is a NaN with a payload."""

_PAYLOAD = re.compile(r"-?nan\(0x[0-9a-f]+\)")
_NUMBER = re.compile(r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf|infinity|nan)", re.ASCII)
_COMPLEX = re.compile(rf"(?:{_NUMBER.pattern}(?=[+-]))?{_NUMBER.pattern}j", re.ASCII)


def parse_number(text: str) -> Number | None:
    """`3`, `-2.5`, `1e-3`, `inf`, `nan(0x1)`, `1+2j` or `true`; None for other text."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    if re.fullmatch(r"[+-]?[0-9]{1,400}", word):
        return int(word)
    if _NUMBER.fullmatch(word):
        if abs(float(word)) == float("inf") and "inf" not in word:
            raise InputError("value.range", f"{shortened(word)} does not fit in any float type")
        return float(word)
    if _COMPLEX.fullmatch(word):
        return complex(word)
    return word if _PAYLOAD.fullmatch(word) else None


@dataclass(frozen=True)
class Untyped:
    """A rectangular array of numbers, in row-major order."""

    numbers: Sequence[Number]
    dims: tuple[int, ...]

    @staticmethod
    def of(nested: Any) -> Untyped:
        """From a number or nested lists. Strings in them may spell numbers, such as "nan"."""
        level = [nested]
        dims: list[int] = []
        while level and any(isinstance(item, list | tuple) for item in level):
            sizes = {len(item) if isinstance(item, list | tuple) else -1 for item in level}
            if len(sizes) > 1:
                found = " and ".join(
                    "a number" if n < 0 else f"a list of {n}" for n in sorted(sizes)[:2]
                )
                message = f"the list is not rectangular: it has {found} at depth {len(dims)}"
                raise InputError("value.ragged", message, "give every row the same length")
            if len(dims) == limits.RANK:
                raise InputError("limit.rank", f"lists nest deeper than the limit of {limits.RANK}")
            dims.append(sizes.pop())
            level = [element for item in level for element in item]
        return Untyped([_number(item) for item in level], tuple(dims))

    @property
    def default_type(self) -> DType:
        kinds = set(map(type, self.numbers))
        if complex in kinds:
            return DType.C64
        if kinds & {float, str}:
            return DType.F32
        return DType.PRED if kinds == {bool} else DType.S32

    def paired(self) -> Untyped:
        """Read the innermost lists as `[real, imaginary]`."""
        if self.dims[-1:] != (2,) or any(isinstance(n, complex | str) for n in self.numbers):
            raise InputError("value.type", "a complex number is written as [real, imaginary]")
        parts: Sequence[Any] = self.numbers
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return Untyped([complex(*pair) for pair in pairs], self.dims[:-1])

    def as_array(self, dtype: DType) -> Array:
        """The numbers in this type. Floats round; what does not fit is refused."""
        if not dtype.is_inexact:
            whole = [_whole(number, dtype) % (1 << 64) for number in self.numbers]
            return cast(np.array(whole, np.uint64), dtype).reshape(self.dims)
        plain = [float("nan") if isinstance(n, str) else n for n in self.numbers]
        try:
            exact = np.array(plain, np.complex128 if dtype.is_complex else np.float64)
        except (TypeError, OverflowError):
            raise _misfit(
                next((n for n in plain if isinstance(n, complex)), "a number"), dtype
            ) from None
        array = cast(exact, dtype)
        lost = _lost(exact.view(np.float64), array.view(numpy_type(dtype.real)), dtype.real)
        if lost.any():
            raise _misfit(exact.view(np.float64)[lost][0].item(), dtype)
        for i, number in enumerate(self.numbers):
            if isinstance(number, str) and dtype.is_float:
                array.view(f"u{dtype.itemsize}")[i] = nan_bits(number, dtype)
        return array.reshape(self.dims)


def _lost(exact: Array, stored: Array, dtype: DType) -> Array:
    """Where storing did more than round: it overflowed, or the type has no such special value."""
    back = stored.astype(np.float64)
    lost: Array = (np.isnan(exact) != np.isnan(back)) | (np.isinf(exact) != np.isinf(back))
    if dtype.bits < 8:  # these saturate
        with np.errstate(invalid="ignore"):
            lost |= np.abs(exact) > np.maximum(1.25 * np.abs(back), 1)
    return lost


def _number(item: Any) -> Number:
    number = parse_number(item) if isinstance(item, str) else item
    if isinstance(item, str) and isinstance(number, str):
        return number
    if not isinstance(number, bool | int | float | complex):
        raise InputError("value.number", f"{shortened(repr(item))} is not a number")
    return number


def _whole(number: Number, dtype: DType) -> int:
    if isinstance(number, float) and number.is_integer() and abs(number) <= 1 << 53:
        number = int(number)
    if not isinstance(number, int) or not dtype.bounds[0] <= number <= dtype.bounds[1]:
        raise _misfit(number, dtype)
    return int(number)


def _misfit(number: object, dtype: DType) -> InputError:
    holds = (
        ""
        if dtype.is_inexact
        else "{} holds whole numbers from {} to {}; ".format(dtype, *dtype.bounds)
    )
    hint = f"{holds}to choose the type, write the shape first, as in 'f64[2]=[1, 2.5]'"
    return InputError("value.range", f"{shortened(str(number))} does not fit in {dtype}", hint)


_KIND_ORDER = {"pred": 0, "signed": 1, "unsigned": 1, "float": 2, "complex": 3}


def promote(typed: Sequence[DType], untyped: Sequence[DType] = ()) -> DType:
    """The common type of operands, as in JAX with 64-bit types on.

    `untyped` holds the default types of operands that are plain numbers. They follow the typed
    operands, unless they are of a higher kind: 2.5 makes an s32 array f32.
    """
    common = reduce(_promote_pair, typed or untyped)
    for dtype in untyped:
        if _KIND_ORDER[dtype.kind] > _KIND_ORDER[common.kind]:
            common = _promote_pair(common, dtype)
    return common


def _promote_pair(a: DType, b: DType) -> DType:
    low, high = sorted((a, b), key=lambda dtype: (_KIND_ORDER[dtype.kind], dtype.bits))
    if low is high or low is DType.PRED:
        return high
    special = [dtype for dtype in (low, high) if dtype.is_narrow and dtype is not DType.BF16]
    if special and not (special == [high] and high.is_float and low.is_integer):
        hint = "convert one operand, or give both the same type"
        raise InputError("value.promotion", f"{a} and {b} have no common type", hint)
    if high.is_complex:
        return DType.C128 if low is DType.F64 else high
    if high.is_float:
        return DType.F32 if low.is_float and low.bits == high.bits else high
    if low.kind == high.kind:
        return high
    signed, unsigned = (low, high) if low.kind == "signed" else (high, low)
    if unsigned is DType.U64:
        return DType.F64
    return DType.integer(max(signed.bits, 2 * unsigned.bits), signed=True)
