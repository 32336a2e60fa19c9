"""Numbers that come without a type, and the type that they take."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.shapes import DType
from xlatools.text import shortened
from xlatools.values.arrays import cast, dtype_of, numpy_type, require_addressable, widened
from xlatools.values.deferred import Array, np
from xlatools.values.floats import nan_bits

Number = bool | int | float | complex | str
"""A string is a NaN with a payload."""

WHOLE_IN_F32, WHOLE_IN_F64 = 1 << 24, 1 << 53
"""Up to these, the type holds every whole number."""

_INTEGERS = (DType.S32, DType.S64, DType.U64)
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

    @cached_property
    def default_type(self) -> DType:
        """The type of the numbers on their own: s32, f32 or c64, or a wider one if they need it.

        Numbers that no type holds get the widest of their kind, and are refused when it is used.
        """
        kinds = set(map(type, self.numbers))
        if kinds == {bool}:
            return DType.PRED
        if not kinds & {float, str, complex}:
            least, most = self.bounds
            holding = (t for t in _INTEGERS if t.bounds[0] <= least and most <= t.bounds[1])
            return next(holding, DType.S64)
        is_wide = self.has_long_whole or any(_needs_f64(x) for x in self.reals if x)
        real = DType.F64 if is_wide else DType.F32
        return real.complex if complex in kinds else real

    @cached_property
    def reals(self) -> Sequence[float]:
        """The finite numbers, and the finite parts of the complex ones."""
        parts: Sequence[Any] = self.numbers
        if not {complex, str}.isdisjoint(map(type, parts)):
            parts = [x for n in parts if not isinstance(n, str) for x in (n.real, n.imag)]
        return [x for x in parts if -inf < x < inf]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest of `reals`."""
        return min(self.reals, default=0), max(self.reals, default=0)

    @cached_property
    def has_long_whole(self) -> bool:
        """True if f32 would change the digits of one of the whole numbers."""
        least, most = self.bounds
        return max(-least, most) > WHOLE_IN_F32 and any(map(_is_long_whole, self.reals))

    def require_digits(self, dtype: DType) -> None:
        """Refuse a float type that would change one of the integers."""
        least, most = self.bounds
        if not dtype.is_inexact or (dtype.real is DType.F64 and max(-least, most) <= WHOLE_IN_F64):
            return
        integers = [n for n in self.numbers if type(n) is int]
        stored = Untyped(integers, (len(integers),)).as_array(dtype.real).astype(np.float64)
        for number, kept in zip(integers, stored.tolist(), strict=True):
            if number != kept and not spells(number, kept):
                message = f"{shortened(str(number))} would become {kept:.0f} in {dtype}"
                shaped = f"{dtype}[{','.join(map(str, self.dims))}]=..."
                hint = f"to have it rounded, name the type, as in '{shaped}'"
                raise InputError("value.range", message, hint)

    def paired(self) -> Untyped:
        """Read the innermost lists as `[real, imaginary]`."""
        if self.dims[-1:] != (2,) or any(isinstance(n, complex | str) for n in self.numbers):
            raise InputError("value.type", "a complex number is written as [real, imaginary]")
        parts: Sequence[Any] = self.numbers
        pairs = zip(parts[::2], parts[1::2], strict=True)
        try:
            return Untyped([complex(*pair) for pair in pairs], self.dims[:-1])
        except OverflowError:
            raise _misfit("a number", DType.C128) from None

    def as_array(self, dtype: DType) -> Array:
        """The numbers in this type. Floats round; what does not fit is refused."""
        require_addressable(self.dims)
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


def converted(array: Array, dtype: DType, label: str) -> Array:
    """An array in another type. Floats round to a float type; any other change is refused."""
    own, source = dtype_of(array), widened(array)
    hint = f"to convert it all the same, use `xlatools eval '{dtype}(x)' x=FILE -o NEW.npy`"
    if own.is_integer and dtype.is_narrow and dtype.is_float and own.itemsize == dtype.itemsize:
        message = f"{label} is {own}, and may hold either numbers or the bits of {dtype}"
        raise InputError("value.type", message, f"save bits with .view('V{own.itemsize}'); {hint}")
    stored = cast(source if dtype.is_complex else source.real, dtype)
    with np.errstate(all="ignore"):
        back = widened(stored)
        if own.is_inexact and dtype.is_inexact:
            lost = _lost(source.real, back.real, dtype.real)
            if own.is_complex:
                lost |= _lost(source.imag, back.imag, dtype.real)
        else:
            lost = np.array(back != source)
            # Beside a float, 64-bit integers are rounded. Python compares the two exactly.
            large = np.abs(source.real.astype(np.float64)) >= WHOLE_IN_F64
            lost[large] |= back[large].astype(object) != source[large].astype(object)
        if own.is_complex and not dtype.is_complex:
            lost |= source.imag != 0
    if lost.any():
        message = f"{label} holds {source[lost][0].item()}, which does not fit in {dtype}"
        raise InputError("value.range", message, hint)
    return stored


def _in_f32(x: float) -> float:
    try:
        rounded: float = struct.unpack("<f", struct.pack("<f", float(x)))[0]
    except OverflowError:
        return inf
    return rounded


def _needs_f64(x: float) -> bool:
    """True if f32 would make the number 0 or infinite, or change its digits before the point."""
    if WHOLE_IN_F32 < abs(x) <= WHOLE_IN_F64:
        return _in_f32(x) != x
    return not 1e-37 < abs(x) < 1e38 and _in_f32(x) in (0, inf)


def _is_long_whole(x: float) -> bool:
    """A float counts if all its digits are known, as in 123456789.0 but not in 1e15 or 6.02e23."""
    if abs(x) <= WHOLE_IN_F32 or _in_f32(x) == x:
        return False
    if isinstance(x, int):
        return True
    return x.is_integer() and abs(x) <= WHOLE_IN_F64 and float(f"{x:.3g}") != x


def spells(number: int, double: float) -> bool:
    """True if the integer is the double's shortest digits and zeros, as jq writes large floats."""
    from decimal import Decimal

    return Decimal(repr(double)) == number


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
    if isinstance(number, float) and number.is_integer() and abs(number) <= WHOLE_IN_F64:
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
