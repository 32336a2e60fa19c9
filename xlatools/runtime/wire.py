"""Messages between a process and its own worker. Arrays are not copied into the pickle."""

import io
import mmap
import os
import pickle
import select
import struct
import time
from typing import Any


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """An array that maps a whole file crosses by its path."""
        if type(obj).__name__ != "memmap" or not isinstance(obj.base, mmap.mmap) or obj.mode != "r":
            return NotImplemented
        order = "C" if obj.flags.c_contiguous else "F"
        return type(obj), (obj.filename, obj.dtype, "r", obj.offset, obj.shape, order)


def send(descriptor: int, message: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    body = io.BytesIO()
    _Pickler(body, protocol=5, buffer_callback=buffers.append).dump(message)
    parts = [body.getbuffer(), *(buffer.raw() for buffer in buffers)]
    header = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    for part in (memoryview(header), *parts):
        while part:
            part = part[os.write(descriptor, part) :]


def receive(descriptor: int, deadline: float | None = None) -> Any:
    """The next message. Raises EOFError if the other side is gone, and TimeoutError."""
    (count,) = struct.unpack("<Q", _read(descriptor, 8, deadline))
    sizes = struct.unpack(f"<{count}Q", _read(descriptor, 8 * count, deadline))
    body, *buffers = (_read(descriptor, size, deadline) for size in sizes)
    return pickle.loads(body, buffers=buffers)


def _read(descriptor: int, size: int, deadline: float | None) -> memoryview:
    # Mapped memory is aligned, so XLA can use a large array where it lies.
    whole = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE) if size > 1 << 20 else bytearray(size))
    rest = whole
    while rest:
        if deadline is not None:
            waiting = select.poll()
            waiting.register(descriptor, select.POLLIN)
            if not waiting.poll(min(max(deadline - time.monotonic(), 0) * 1000, 2**31 - 1)):
                raise TimeoutError
        count = os.readv(descriptor, [rest])
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return whole
