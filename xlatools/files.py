"""Reading users' files however they were saved, and writing files whole or not at all.

A command never writes over a file that it reads, nor over one that the user did not name as an
output. Whatever opens a user's file does it here, so that the rule holds for every command.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from io import BytesIO
from typing import BinaryIO, NamedTuple

from xlatools import limits
from xlatools.diagnostics import InputError
from xlatools.text import bytes_text

PathLike = str | os.PathLike[str]


class _Ledger:
    """The files that one command has read and is to write. Links to one file count as that file."""

    def __init__(self) -> None:
        self.inputs: dict[object, str] = {}
        self.outputs: dict[object, str] = {}
        """The outputs that were there before, and are to be replaced."""
        self.named: set[str] = set()
        self.written: set[str] = set()
        self.piped: dict[PathLike, bytes] = {}


_ledger: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Within this, no file is both an input and an output."""
    token = _ledger.set(_Ledger())
    try:
        yield
    finally:
        _ledger.reset(token)


def _identity(file: PathLike | int) -> object:
    """What is equal for all names of a regular file. None for anything else."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((found := os.stat(file)).st_mode):
            return found.st_dev, found.st_ino
    return None


def _both(output: str, source: str) -> InputError:
    why = "it is" if output == source else f"it is {source},"
    message = f"cannot write {output}: {why} an input of this command"
    return InputError("file.overwrite", message, "name another output", file=output)


def note_input(path: PathLike) -> None:
    """Say that the command reads this file, or has another program read it. `-` is standard input."""
    ledger = _ledger.get()
    if ledger is None or os.path.realpath(path) in ledger.written:
        return
    if (identity := _identity(0 if path == "-" else path)) is not None:
        ledger.inputs[identity] = display_name(path)
        if identity in ledger.outputs:
            raise _both(ledger.outputs[identity], display_name(path))


def open_input(path: PathLike) -> BinaryIO:
    """A user's file, open for reading. Raises OSError."""
    note_input(path)
    return open(path, "rb")


def display_name(path: PathLike) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def unreadable(path: PathLike, error: OSError) -> InputError:
    name = display_name(path)
    return InputError("file.read", f"cannot read {name}: {error.strerror or error}", file=name)


def read_bytes(path: PathLike) -> bytes:
    """A file's content, gunzipped if need be. `-` is standard input."""
    if (ledger := _ledger.get()) and path in ledger.piped:
        return ledger.piped[path]
    try:
        if path == "-":
            note_input(path)
            data = _read_within_limit(sys.stdin.buffer, path)
        else:
            with open_input(path) as stream:
                if os.fstat(stream.fileno()).st_size > limits.FILE_BYTES:
                    raise _too_large(path)
                data = _read_within_limit(stream, path)
    except OSError as error:
        raise unreadable(path, error) from None
    return _gunzip(data, path) if data.startswith(b"\x1f\x8b") else data


def read_and_keep(path: PathLike) -> bytes:
    """Like `read_bytes`, for a pipe that the command may read again."""
    data = read_bytes(path)
    if ledger := _ledger.get():
        ledger.piped[path] = data
    return data


def _gunzip(data: bytes, path: PathLike) -> bytes:
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=BytesIO(data)) as stream:
            # Deflate shrinks data 1,032 times at most. Measure what could be past the limit.
            if len(data) * 1032 > limits.FILE_BYTES:
                if stream.seek(limits.FILE_BYTES + 1) > limits.FILE_BYTES:
                    raise _too_large(path)
                stream.rewind()
            return stream.read()
    except (OSError, EOFError, zlib.error) as error:
        name = display_name(path)
        raise InputError(
            "file.gzip", f"{name} is a damaged or cut-off gzip file: {error}", file=name
        ) from None


def _read_within_limit(stream: BinaryIO, path: PathLike) -> bytes:
    content = BytesIO()
    while chunk := stream.read(1 << 20):
        if content.tell() + len(chunk) > limits.FILE_BYTES:
            raise _too_large(path)
        content.write(chunk)
    return content.getvalue()


def _too_large(path: PathLike) -> InputError:
    name = display_name(path)
    limit = bytes_text(limits.FILE_BYTES)
    return InputError("limit.file", f"{name} holds more than the limit of {limit}", file=name)


def decode(data: bytes) -> str | None:
    """The text in `data`, as UTF-8, -16 or -32; or None if it is binary."""
    from json import detect_encoding

    text = data.decode(detect_encoding(data), errors="replace")
    return None if "\0" in text else text


def read_text(path: PathLike) -> str:
    text = decode(read_bytes(path))
    if text is None:
        name = display_name(path)
        raise InputError("file.binary", f"{name} is a binary file, not text", file=name)
    return text


class Format(NamedTuple):
    """What an option writes, if it takes a file of any name."""

    suffix: str
    start: bytes
    """A pattern for the first bytes of such a file."""

    def is_in(self, path: PathLike) -> bool:
        """True if this is a file of the format. It does not count as one that the command reads."""
        is_readable = os.path.isfile(path) and os.access(path, os.R_OK)
        return is_readable and self.starts(_start_of(path))

    def starts(self, data: bytes) -> bool:
        return bool(re.match(self.start, data, re.DOTALL))


def _start_of(path: PathLike) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(4096).lstrip()


def name_outputs(paths: Sequence[str]) -> None:
    """Say which files the user named as outputs, so that a clash is refused before any work."""
    ledger = _ledger.get() or _Ledger()
    for path in paths:
        if path == "-" or is_stream(path):
            continue
        if os.path.realpath(path) in ledger.named:
            message = f"{path} is named for two outputs"
            raise InputError("file.overwrite", message, "give each its own file", file=path)
        ledger.named.add(os.path.realpath(path))
        if (identity := _identity(path)) is not None:
            ledger.outputs[identity] = path


def require_writable(path: PathLike, kind: Format | None = None) -> None:
    """Refuse a path that the user named as an output before the work is done, so that none is lost.

    A file that has neither the suffix nor the content of `kind` is not replaced. Most likely the
    option's value was forgotten, and this is the next word.
    """
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if path == "-" or is_stream(path):
        return
    if os.path.isdir(target):
        raise _unwritable(path, "it is a folder")
    if not os.path.isdir(folder):
        raise _unwritable(path, f"there is no folder {os.path.dirname(path) or folder}")
    if not os.access(folder, os.W_OK) or (os.path.exists(target) and not os.access(path, os.W_OK)):
        raise _unwritable(path, "Permission denied")
    name, ledger, identity = os.fspath(path), _ledger.get(), _identity(path)
    if identity is None or (ledger and target in ledger.written):
        return
    if ledger:
        if identity in ledger.inputs:
            raise _both(name, ledger.inputs[identity])
        ledger.outputs[identity] = name
    if kind is None or name.lower().endswith(kind.suffix):
        return
    if (start := _start_of(path)) and not kind.starts(start):
        message = f"cannot write {name}: it holds something else than this option writes"
        hint = "was the option's value forgotten? Name another output, or delete this file"
        raise InputError("file.overwrite", message, hint, file=name)


def require_new(path: PathLike, hint: str) -> None:
    """Refuse a path that the user did not name, unless it is free or this command wrote it."""
    ledger, name = _ledger.get(), os.fspath(path)
    target = os.path.realpath(path)
    if ledger and target in ledger.named:
        message = f"cannot write {name}: it is named for another output"
        raise InputError("file.overwrite", message, hint, file=name)
    if os.path.lexists(path) and not (ledger and target in ledger.written):
        message = f"cannot write {name}: it exists, and was not named as an output"
        raise InputError("file.overwrite", message, hint, file=name)
    require_writable(path)


def is_stream(path: PathLike) -> bool:
    """Devices and pipes are written in place: renaming would replace them."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _unwritable(path: PathLike, why: object) -> InputError:
    return InputError("file.write", f"cannot write {os.fspath(path)}: {why}", file=os.fspath(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file at `path` only once all of it is written."""
    if path == "-":
        yield sys.stdout.buffer
        return
    require_writable(path)
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".xlatools-{os.urandom(6).hex()}.tmp")
    try:
        if is_stream(path):
            with open(path, "wb") as stream:
                yield stream
            return
        with open(draft, "xb") as stream:
            yield stream
        if os.path.exists(target):
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(draft, target)
        if ledger := _ledger.get():
            ledger.written.add(target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _unwritable(path, error.strerror or error) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def write_file(path: PathLike, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode(errors="replace") if isinstance(content, str) else content)
