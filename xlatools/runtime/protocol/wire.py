"""Messages between a process and its own worker.

An array crosses as its type's name, its shape and its bytes, which are not copied into the pickle.
So the two sides need not have the same NumPy.
"""

import io
import mmap
import operator
import os
import pickle
import select
import struct
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

from xlatools.values.deferred import np

_Order = Literal["C", "F"]


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if "numpy" not in sys.modules or not isinstance(obj, np.ndarray | np.generic):
            return NotImplemented
        if isinstance(obj, np.generic):
            return operator.getitem, (np.asarray(obj), ())
        order: _Order = "F" if obj.flags.fnc else "C"
        form = obj.dtype.name, obj.shape, order
        if not obj.dtype.isnative:
            obj = obj.astype(obj.dtype.newbyteorder("="))
        elif isinstance(obj, np.memmap) and isinstance(obj.base, mmap.mmap) and obj.mode == "r":
            return _mapped, (*form, str(obj.filename), obj.offset)  # all of a file's array
        return _array, (*form, pickle.PickleBuffer(obj.ravel(order).view(np.uint8)))


def _dtype(name: str) -> Any:
    return np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name))


def _array(dtype: str, shape: tuple[int, ...], order: _Order, data: Any) -> Any:
    # The memory under the view is ours, and writable even if the sender's was not.
    return np.ndarray(shape, _dtype(dtype), data.obj, order=order)


def _mapped(dtype: str, shape: tuple[int, ...], order: _Order, path: str, offset: int) -> Any:
    return np.memmap(path, _dtype(dtype), "r", offset, shape, order)


def send(descriptor: int, message: object, deadline: float | None = None) -> None:
    """Raises BrokenPipeError, and TimeoutError if the descriptor does not block."""
    buffers: list[pickle.PickleBuffer] = []
    body = io.BytesIO()
    _Pickler(body, protocol=5, buffer_callback=buffers.append).dump(message)
    parts = [body.getbuffer(), *(buffer.raw() for buffer in buffers)]
    header = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    for part in (memoryview(header), *parts):
        while part:
            try:
                part = part[os.write(descriptor, part) :]
            except BlockingIOError:
                ready([descriptor], deadline, select.POLLOUT)


def ready(
    descriptors: Iterable[int], deadline: float | None, event: int = select.POLLIN
) -> list[int]:
    """Wait until some descriptors can be read, or are closed. Raises TimeoutError."""
    waiting = select.poll()
    for descriptor in descriptors:
        waiting.register(descriptor, event)
    while True:
        left = 3600 if deadline is None else deadline - time.monotonic()
        if found := waiting.poll(min(max(left, 0), 3600) * 1000):
            return [descriptor for descriptor, _ in found]
        if left < 3600:
            raise TimeoutError


def receive(descriptor: int, deadline: float | None = None) -> Any:
    """The next message. Raises EOFError if the other side is gone, and TimeoutError."""
    (count,) = struct.unpack("<Q", _read(descriptor, 8, deadline))
    sizes = struct.unpack(f"<{count}Q", _read(descriptor, 8 * count, deadline))
    body, *buffers = (_read(descriptor, size, deadline) for size in sizes)
    return pickle.loads(body, buffers=buffers)


def _pages(size: int) -> mmap.mmap:
    """Mapped memory is aligned, so XLA can use a large array where it lies."""
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # as NumPy does, to spare most page faults
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _read(descriptor: int, size: int, deadline: float | None) -> memoryview:
    rest = whole = memoryview(_pages(size) if size > 1 << 20 else bytearray(size))
    while rest:
        if deadline is not None:
            ready([descriptor], deadline)
        count = os.readv(descriptor, [rest])
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return whole
