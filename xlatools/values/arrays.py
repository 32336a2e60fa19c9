"""NumPy arrays of XLA's element types, and values that nest them in tuples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

from xlatools.diagnostics import InputError
from xlatools.shapes import DType, Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.deferred import Array, Value, np

_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in ARRAY_TYPES}


@cache
def numpy_type(dtype: DType) -> np.dtype[Any]:
    home = import_module("ml_dtypes" if dtype.is_narrow else "numpy")
    found: np.dtype[Any] = np.dtype(getattr(home, dtype.numpy_name))
    return found


@cache
def _dtype_of(numpy_dtype: np.dtype[Any]) -> DType:
    if numpy_dtype.name not in _BY_NUMPY_NAME:
        raise InputError("value.type", f"XLA has no element type for NumPy's {numpy_dtype}")
    return _BY_NUMPY_NAME[numpy_dtype.name]


def dtype_of(array: Array) -> DType:
    return _dtype_of(array.dtype)


def shape_of(array: Array) -> Shape:
    return Shape(dtype_of(array), array.shape)


@cache
def float_info(dtype: DType) -> Any:
    """`finfo` for any float or complex type."""
    return import_module("ml_dtypes" if dtype.is_narrow else "numpy").finfo(numpy_type(dtype))


def require_addressable(dims: Sequence[int]) -> None:
    """Refuse sizes that NumPy cannot multiply, which it does even for an array with no elements."""
    if prod(filter(None, dims)) >= 1 << 59:
        raise InputError("value.shape", f"the sizes {list(dims)} are too large for an array")


def cast(array: Any, dtype: DType) -> Array:
    """Round or wrap to `dtype`, as storing a wider result does. No copy if it has that type."""
    values, target = np.asarray(array), numpy_type(dtype)
    if values.dtype == target:
        return values
    if dtype.is_narrow:
        values = widened(values)  # ml_dtypes has no direct cast between some of its types
    with np.errstate(all="ignore"):
        return values.astype(target)


def widened(array: Array) -> Array:
    """The same values in a type that NumPy computes with: f32, s8 or u8 for the narrow ones."""
    wider = _wider_type(array.dtype)
    return array.astype(wider) if wider else array


@cache
def _wider_type(numpy_dtype: np.dtype[Any]) -> str | None:
    dtype = _dtype_of(numpy_dtype)
    if not (dtype.is_narrow or dtype is DType.F16):
        return None
    return {"float": "float32", "signed": "int8", "unsigned": "uint8"}[dtype.kind]


def in_double(array: Array) -> Array:
    """The same values as f64 or c128."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def in_one_type(*arrays: Array) -> Sequence[Array]:
    """As they are; or in double precision, if they mix float types."""
    return arrays if len({x.dtype for x in arrays}) < 2 else list(map(in_double, arrays))


def same_values(a: Array, b: Array) -> Array:
    """Where two arrays are equal, or both NaN."""
    a, b = widened(a), widened(b)
    return np.asarray((a == b) | ((a != a) & (b != b)))


def are_equal(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(same_values(a, b).all())


def to_bits(array: Array) -> Array:
    """The bit pattern of each real element, as an unsigned integer."""
    dtype = dtype_of(array)
    bits = array.view(f"u{dtype.itemsize}")
    return np.asarray(bits & ((1 << dtype.bits) - 1)) if dtype.bits < 8 else bits


def from_bits(bits: Any, dtype: DType) -> Array:
    """The elements of `dtype` that have the low bits of these integers."""
    unsigned = np.asarray(bits).astype(f"u{dtype.itemsize}")
    if dtype.bits < 8:
        unsigned = np.asarray(unsigned & ((1 << dtype.bits) - 1))
    return unsigned.view(numpy_type(dtype))


def total_order(array: Array) -> Array:
    """Integers that order real values totally: -nan < -inf < -0 < 0 < inf < nan."""
    dtype = dtype_of(array)
    if not dtype.is_float:
        return widened(array)
    bits = to_bits(array)
    if dtype is DType.F8E8M0FNU:  # has no sign
        return bits
    magnitude = (bits & ((1 << dtype.bits - 1) - 1)).astype(f"i{dtype.itemsize}")
    if dtype.value.endswith("fnuz"):  # the pattern of -0 is its only NaN
        return np.where(bits == 0x80, -128, np.where(bits >> 7, -magnitude, magnitude))
    return np.where(bits >> dtype.bits - 1, ~magnitude, magnitude)


def overlap(*dims: tuple[int, ...]) -> tuple[slice, ...]:
    """The index of the corner that arrays with these dimensions have in common."""
    return tuple(slice(min(sizes)) for sizes in zip(*dims, strict=True))


def in_common(arrays: Sequence[Array]) -> list[Array]:
    """Each array, cut to that corner."""
    shared = overlap(*(x.shape for x in arrays))
    return [np.asarray(x[shared]) for x in arrays]


def resized(array: Array, dims: tuple[int, ...]) -> Array:
    """Cut, or padded with zeros, at the end of each dimension. No copy unless it grows."""
    if array.shape == dims:
        return array
    shared = overlap(array.shape, dims)
    part = array[shared]
    if part.shape == dims:
        return part
    padded = np.zeros(dims, array.dtype)
    padded[shared] = part
    return padded


def flatten(value: Value) -> Iterator[Array]:
    """The arrays in a value, in order. Tokens are left out."""
    if isinstance(value, tuple):
        for element in value:
            yield from flatten(element)
    elif value is not None:
        yield value


def map_value(value: Value, change: Callable[..., Any]) -> Value:
    """The same tuples, with each leaf changed."""
    if isinstance(value, tuple):
        return tuple(map_value(element, change) for element in value)
    return change(value)


def unflatten(shape: Shape, arrays: Iterable[Array]) -> Value:
    """The value of this shape that holds these arrays: the inverse of `flatten`."""
    rest = iter(arrays)
    if shape.is_tuple:
        return tuple([unflatten(child, rest) for child in shape.children])
    return next(rest) if shape.is_array else None


def fits(array: Array, shape: Shape) -> bool:
    """True if the array is a value of the shape. A dynamic dimension may fall short."""
    return (
        dtype_of(array) is shape.dtype
        and array.ndim == shape.rank
        and all(
            size == bound or (dynamic and size < bound)
            for size, bound, dynamic in zip(array.shape, shape.dims, shape.dynamic, strict=True)
        )
    )
