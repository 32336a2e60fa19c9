"""Reading what `xlatools capture` wrote. Arrays are read only when they are asked for."""

from __future__ import annotations

import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from math import prod
from typing import Any, NamedTuple

from xlatools import limits
from xlatools.capture.archive import (
    MANIFEST,
    MODULE,
    STABLEHLO,
    VERSION,
    Leaf,
    Reason,
    index_of,
    member,
)
from xlatools.diagnostics import Diagnostic, InputError, Note, Source
from xlatools.files import PathLike, open_input, unreadable
from xlatools.formats.latest import Latest
from xlatools.ir import Module
from xlatools.ir.metadata import SourceLine
from xlatools.ir.original import Original
from xlatools.ir.origins import Origin
from xlatools.ir.places import with_parameter_paths, with_result_paths
from xlatools.ir.reader import read_module
from xlatools.shapes import Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.text import bytes_text, listed
from xlatools.values.deferred import Array

COMPILES = "compiles.json"
"""Beside the captures, if a module was compiled more than once."""

_TYPES = {dtype.numpy_name: dtype for dtype in ARRAY_TYPES}


def shape_of(leaf: Leaf) -> Shape:
    return Shape(_TYPES[leaf.dtype], leaf.dims)


class Compiling(NamedTuple):
    """When and why the script compiled a module."""

    number: int
    function: str
    """Equal for the compiles of one piece of source."""
    defined: str | None
    transforms: tuple[str, ...]
    """The transformations of the script's function, such as "vmap", the outermost first."""
    stack: tuple[SourceLine, ...]
    seconds: float | None
    """None if jax used the executable of an earlier compile."""
    like: int | None
    """The earlier compile in the same process that this one differs least from."""
    reasons: tuple[Reason, ...]

    @staticmethod
    def of(record: Mapping[str, Any]) -> Compiling:
        seconds, like = record["compile_s"], record.get("like")
        return Compiling(
            int(record["number"]),
            str(record["function"]),
            str(record["defined"]) or None,
            tuple(map(str, record["transforms"])),
            _stack(record),
            None if seconds is None else float(seconds),
            None if like is None else int(like),
            tuple(_reason(**x) for x in record.get("reasons", ())),
        )

    @property
    def site(self) -> SourceLine | None:
        """The innermost line of the user's own."""
        return Origin(self.stack).source


def _stack(record: Mapping[str, Any]) -> tuple[SourceLine, ...]:
    return tuple(
        SourceLine(str(file), line and int(line), str(function))
        for file, line, function in record["stack"]
    )


def _reason(kind: object, name: object, old: object, new: object) -> Reason:
    """With XLA's names for element types."""

    def text(value: object) -> str | None:
        if value is None or kind != "type":
            return None if value is None else str(value)
        return re.sub(r"\w+(?=\[)", lambda x: str(_TYPES.get(x[0], x[0])), str(value))

    return Reason(str(kind), str(name), text(old), text(new))


class Signature(NamedTuple):
    """What one compile of a module took and gave."""

    module: str
    arguments: tuple[Leaf, ...]
    results: tuple[Leaf, ...]
    compiling: Compiling | None = None

    @staticmethod
    def of(record: Mapping[str, Any]) -> Signature:
        arguments, results = (tuple(map(_leaf, record[key])) for key in ("arguments", "results"))
        compiling = Compiling.of(record["compile"]) if record.get("compile") else None
        return Signature(str(record["module"]), arguments, results, compiling)


def _leaf(record: Mapping[str, Any]) -> Leaf:
    name, dims = record["name"], tuple(map(int, record["dims"]))
    dtype = _TYPES[record["dtype"]].numpy_name
    return Leaf(name and str(name), dtype, dims, bool(record["weak_type"]), bool(record["donated"]))


@dataclass(frozen=True)
class Capture:
    """One call of a module."""

    file: str
    signature: Signature
    call: int
    platform: str
    jaxlib: str
    options: Mapping[str, str]
    """The compile options that the script gave."""
    stack: tuple[SourceLine, ...]
    """Where the script made the call, the innermost frame first."""
    members: Mapping[str, Sequence[str]]
    """The zip member of each of the "arguments", and of the "results", if all are there."""
    device_kind: str | None = None

    def read_module(self, latest: Latest) -> tuple[Module | None, tuple[Diagnostic, ...]]:
        """The module with the pytree paths of its outputs, and the faults that reading met."""
        leaves = self.signature.arguments, self.signature.results
        paths = [[leaf.name for leaf in each] for each in leaves]
        original = Original(self._read(STABLEHLO), self.jaxlib)
        parts = self._read(MODULE), original, paths, self.platform, self.options
        return latest(_module_of, *parts, file=self.file)

    def _read(self, name: str) -> bytes:
        with _opened(self.file) as archive:
            if archive.getinfo(name).file_size > limits.FILE_BYTES:
                message = f"the module holds more than the limit of {bytes_text(limits.FILE_BYTES)}"
                raise InputError("limit.file", message, file=self.file)
            return archive.read(name)

    @property
    def arguments(self) -> Sequence[Array] | None:
        return self._stored("arguments", self.signature.arguments)

    @property
    def results(self) -> Sequence[Array] | None:
        return None if self.arguments is None else self._stored("results", self.signature.results)

    def _stored(self, group: str, leaves: Sequence[Leaf]) -> Sequence[Array] | None:
        members = self.members.get(group)
        return None if members is None else _Stored(self.file, group, leaves, members)

    @property
    def notes(self) -> Iterator[Note]:
        """What a replay must be told."""
        if self.arguments is None:
            yield Note("capture", "the capture holds no arguments and no results")
        elif self.results is None:
            yield Note("capture", "the capture holds no results to compare with")
        elif self.platform != "cpu" or self.jaxlib != version("jaxlib"):
            text = f"the results were recorded on a {self.platform}, with jaxlib {self.jaxlib}"
            yield Note("capture", text)
        if self.options:
            given = listed(f"{name}={value}" for name, value in self.options.items())
            yield Note("capture", f"the script gave the compile options {given}")


def _module_of(
    text: bytes,
    original: Original,
    paths: Sequence[Sequence[str | None]],
    platform: str,
    options: Mapping[str, str],
    file: str,
) -> tuple[Module | None, tuple[Diagnostic, ...]]:
    reading = read_module(Source(file, text.decode(errors="replace")))
    if reading.module is None:
        return None, reading.faults
    module = replace(with_result_paths(reading.module, paths[1]), platform=platform)
    if len(paths[0]) == len(module.entry.parameters):  # under a wrapper, only these are the user's
        module = with_parameter_paths(module, [None if "\\" in str(x) else x for x in paths[0]])
    return module.standing_for(original).with_options(options), reading.faults


class _Stored(Sequence[Array]):
    def __init__(
        self, file: str, group: str, leaves: Sequence[Leaf], members: Sequence[str]
    ) -> None:
        self._file, self._group, self._leaves, self._members = file, group, leaves, members

    def __len__(self) -> int:
        return len(self._leaves)

    def __getitem__(self, index: Any) -> Any:
        return self._arrays[index]

    @cached_property
    def _arrays(self) -> list[Array]:
        from xlatools.values.arrays import fits
        from xlatools.values.npy import is_raw, named, read_array_from

        shapes, arrays = list(map(shape_of, self._leaves)), []
        size = sum(prod(shape.dims) * shape.dtype.itemsize for shape in shapes)
        limits.require_memory(size, f"holding the {self._group} in {self._file}")
        with _opened(self._file) as archive:
            for name, shape in zip(self._members, shapes, strict=True):
                with archive.open(name) as stream:
                    size = archive.getinfo(name).file_size
                    array = read_array_from(stream, size, f"{name} in {self._file}")
                arrays.append(named(array, shape.dtype, name) if is_raw(array) else array)
                if not fits(arrays[-1], shape):
                    raise ValueError(f"{name} is not {shape}")
        return arrays


def read_capture(path: PathLike) -> Capture:
    file = os.fspath(path)
    with _opened(file) as archive:
        record = _versioned(archive.read(MANIFEST), file)
        return Capture(
            file,
            Signature.of(record),
            int(record["call"]),
            str(record["platform"]),
            str(record["jaxlib"]),
            dict(record["options"]),
            _stack(record),
            dict(_members(archive, record)),
            str(record.get("device_kind", "")) or None,
        )


def _members(
    archive: zipfile.ZipFile, record: Mapping[str, Any]
) -> Iterator[tuple[str, list[str]]]:
    """Version 1 has no indexes, and a member for every array."""
    present = set(archive.namelist())
    for group in ("arguments", "results"):
        names = [member(group, i) for i in range(len(record[group]))]
        if index_of(group) in present and (index := json.loads(archive.read(index_of(group)))):
            yield group, list(map(str, index))
        elif present.issuperset(names):
            yield group, names


def read_compiles(folder: str) -> list[Signature]:
    """Every compile of each module that had several, in order, whether it was captured or not."""
    file = os.path.join(folder, COMPILES)
    if not os.path.exists(file):
        return []
    with _reading(file), open_input(file) as stream:
        return [Signature.of(record) for record in _versioned(stream.read(), file)["compiles"]]


def _versioned(data: bytes, file: str) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(data)
    if record["version"] not in range(1, VERSION + 1):
        message = f"{file} has version {record['version']}, but this xlatools reads up to {VERSION}"
        raise InputError("capture.version", message, "upgrade xlatools", file=file)
    return record


@contextmanager
def _opened(file: str) -> Iterator[zipfile.ZipFile]:
    with _reading(file), open_input(file) as stream, zipfile.ZipFile(stream) as archive:
        yield archive


@contextmanager
def _reading(file: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unreadable(file, error) from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        message = f"{file} is damaged or cut off: {error}"
        raise InputError("capture.damaged", message, "capture it again", file=file) from None
