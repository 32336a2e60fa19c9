"""NumPy's `.npy` and `.npz` files. Nothing here unpickles.

NumPy has no narrow types. Such an array is stored as records of one field, which has the type's name
in ml_dtypes and holds the bits. Other writers store raw void, which needs a type from elsewhere.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from math import prod
from typing import IO, Any, NamedTuple

from xlatools import limits
from xlatools.diagnostics import InputError, XlatoolsError
from xlatools.files import PathLike, open_input, replacing, require_writable, unreadable
from xlatools.shapes import DType, Layout, Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.text import counted
from xlatools.values.arrays import dtype_of, numpy_type
from xlatools.values.deferred import Array, np

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = b"PK\x03\x04"
_SMALL_BYTES = 1 << 20
_NARROW = {dtype.numpy_name: dtype for dtype in ARRAY_TYPES if dtype.is_narrow}

Choose = Callable[[list[str]], list[str]]


class Header(NamedTuple):
    dims: tuple[int, ...]
    by_columns: bool
    dtype: Any

    @property
    def is_raw(self) -> bool:
        return self.dtype.type is np.void and not self.dtype.names

    @property
    def shape(self) -> Shape:
        """Raw elements count as bf16 if they have two bytes, and as u8 if they have one."""
        raw = {1: DType.U8, 2: DType.BF16}.get(self.dtype.itemsize) if self.is_raw else None
        shape = Shape(raw or dtype_of(native(np.empty(0, self.dtype))), self.dims)
        columns = Layout(tuple(range(shape.rank)))
        return Shape(shape.dtype, self.dims, (), columns) if self.by_columns else shape


def read_headers(path: str) -> dict[str, Header]:
    """The headers of a `.npz` by name, or that of a `.npy` by its path. Reads no elements."""
    import zipfile

    with _reading(path), open_input(path) as stream:
        if path.lower().endswith(".npy"):
            return {path: _check_header(stream, os.fstat(stream.fileno()).st_size, path)}
        archive, headers = zipfile.ZipFile(stream), {}
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as part:
                headers[name] = _check_header(part, member.file_size, f"{name} in {path}")
        return headers


def read_npy(path: PathLike) -> Array:
    """The array, mapped from the file rather than read, unless it is small."""
    with _reading(path), open_input(path) as stream:
        size = os.fstat(stream.fileno()).st_size
        _check_header(stream, size, os.fspath(path))
        return native(
            np.load(path, mmap_mode="r" if size > _SMALL_BYTES else None, allow_pickle=False)
        )


def read_npz(path: PathLike, choose: Choose = list) -> dict[str, Array]:
    """The members that `choose` picks from the names of all. The others are not read."""
    with _reading(path), open_input(path) as stream:
        return _read_archive(stream, os.fspath(path), choose)


def is_numpy_file(data: bytes) -> bool:
    return data.startswith((_NPY_MAGIC, _ZIP_MAGIC))


def read_arrays(data: bytes, name: str, choose: Choose = list) -> dict[str, Array]:
    """The arrays in the content of either kind of file. That of a `.npy` has the name ""."""
    with _reading(name):
        if data.startswith(_ZIP_MAGIC):
            return _read_archive(BytesIO(data), name, choose)
        return {"": read_array_from(BytesIO(data), len(data), name)}


def _read_archive(stream: IO[bytes], path: str, choose: Choose) -> dict[str, Array]:
    import zipfile

    arrays, archive = {}, zipfile.ZipFile(stream)
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    order = [f"arr_{i}" for i in range(len(members))]
    names = choose(order if set(order) == set(members) else list(members))
    limits.require_memory(sum(members[name].file_size for name in names), path)
    for name in names:
        with archive.open(members[name]) as part:
            arrays[name] = read_array_from(part, members[name].file_size, f"{name} in {path}")
    return arrays


def read_array_from(stream: IO[bytes], size: int, name: str) -> Array:
    header = _check_header(stream, size, name)
    is_plain = header.dtype.itemsize and min(header.dims, default=0) >= 0
    if is_plain and size <= _SMALL_BYTES:  # NumPy would parse the header again
        flat = np.frombuffer(stream.read(), header.dtype, prod(header.dims)).copy()
        return native(flat.reshape(header.dims, order="F" if header.by_columns else "C"))
    stream.seek(0)
    return native(np.lib.format.read_array(stream, allow_pickle=False))


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    name = os.fspath(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (XlatoolsError, MemoryError):
        raise
    except OSError as error:
        raise unreadable(path, error) from None
    except Exception as error:  # the readers raise a dozen kinds on damaged files
        kind = f"NumPy {os.path.splitext(name)[1]}".rstrip()
        message = f"{name} is not a whole {kind} file: {error}"
        hint = "write it with numpy.save or numpy.savez"
        raise InputError("value.file", message, hint, file=name) from None


@lru_cache(maxsize=256)
def _parsed_header(length: bytes, text: bytes) -> Any:
    """A model's arrays have few shapes, and parsing one takes longer than reading a small array."""
    reader = np.lib.format
    read = reader.read_array_header_1_0 if len(length) == 2 else reader.read_array_header_2_0
    return read(BytesIO(length + text))


def _check_header(stream: IO[bytes], file_size: int, name: str) -> Header:
    width = 2 if np.lib.format.read_magic(stream)[0] == 1 else 4
    length = stream.read(width)
    text = stream.read(min(int.from_bytes(length, "little"), _SMALL_BYTES))
    dims, by_columns, dtype = _parsed_header(length, text)
    if dtype.hasobject:
        message = f"{name} holds Python objects, which cannot be loaded safely"
        raise InputError("value.pickle", message, "save an array of numbers")
    if dtype.kind not in "biufcV" or (dtype.names and not _recorded_type(dtype)):
        raise InputError("value.type", f"{name} holds {dtype}, not numbers")
    if stream.tell() + prod(dims) * dtype.itemsize > file_size:
        raise InputError("value.file", f"{name} is cut off: it should hold {dtype}{list(dims)}")
    return Header(dims, by_columns, dtype)


def _recorded_type(stored: Any) -> DType | None:
    """The narrow type that records of this NumPy type stand for."""
    dtype = _NARROW.get(stored.names[0]) if stored.names else None
    return dtype if dtype and stored.newbyteorder("=") == _records_of(dtype) else None


def _records_of(dtype: DType) -> Any:
    return np.dtype([(dtype.numpy_name, f"u{dtype.itemsize}")])


def native(array: Array) -> Array:
    """The array in native byte order, and in its own type if it was stored as records."""
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    dtype = _recorded_type(array.dtype)
    return array.view(numpy_type(dtype)) if dtype else array


def is_raw(array: Array) -> bool:
    return array.dtype.type is np.void


def named(raw: Array, dtype: DType | None, name: str) -> Array:
    """Raw void elements as the narrow type that is wanted."""
    if dtype is None:
        raise _raw_error(raw, name, "whose type the file does not name")
    if not dtype.is_narrow or dtype.itemsize != raw.itemsize or raw.dtype.names:
        raise _raw_error(raw, name, f"which cannot be {dtype}")
    return raw.view(numpy_type(dtype))


def _raw_error(raw: Array, name: str, problem: str) -> InputError:
    shape = f"{'bf16' if raw.itemsize == 2 else 'f8e4m3fn'}[{','.join(map(str, raw.shape))}]"
    hint = f"name the type that was saved, as in '{shape}=FILE.npy' or '{shape}=FILE.npz:NAME'"
    return InputError(
        "value.type", f"{name} holds raw {raw.itemsize}-byte elements, {problem}", hint
    )


def require_array_path(path: PathLike, count: int | None = None) -> None:
    """Refuse, before the work is done, a path that `write_arrays` could not write."""
    name = os.fspath(path)
    if not name.endswith((".npy", ".npz")):
        raise InputError("usage", f"cannot tell the format of {name}", "end it in .npz or .npy")
    if name.endswith(".npy") and count not in (1, None):
        message = f"{name} can hold one array, but the result has {counted(count or 0, 'array')}"
        raise InputError("usage", message, "write a .npz file")
    require_writable(path)


def write_arrays(path: PathLike, arrays: Sequence[Array]) -> None:
    """Write one array to a `.npy` file, or any number to a `.npz` as `arr_0`, `arr_1`..."""
    require_array_path(path, len(arrays))
    stored = [a.view(_records_of(dtype_of(a))) if dtype_of(a).is_narrow else a for a in arrays]
    with replacing(path) as stream:
        if os.fspath(path).endswith(".npy"):
            np.save(stream, stored[0], allow_pickle=False)
        else:
            np.savez(stream, *stored)
