"""VALUEs: every way to write an array on the command line. docs/values.md lists them."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

from xlatools.diagnostics import InputError, Note, Span, did_you_mean
from xlatools.files import decode, display_name, read_and_keep, read_bytes
from xlatools.shapes import DType, Shape, parse_shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.shapes.parse import leading_array, line_shape
from xlatools.text import counted, listed, quoted, shortened
from xlatools.values import npy, records
from xlatools.values.arrays import fits, shape_of
from xlatools.values.deferred import Array, np
from xlatools.values.fills import FILLS, Seed, filled
from xlatools.values.literals import parse_literal
from xlatools.values.numbers import Number, Untyped, converted, parse_number, spells

_SHAPED = re.compile(r"\s*(\w+\s*\[[^\[\]]*\](?:\{[^{}]*\})?)\s*(=)?\s*(.*?)\s*", re.DOTALL)
_PYTREE_PATH = rf"(?!(?:{'|'.join(ARRAY_TYPES)})\[)\w+(?:\.\w+|\[(?:\d+|'[^']*')\])+"
_NAMED = re.compile(rf"([^\[=]+|{_PYTREE_PATH})=(.*)", re.DOTALL)
_ITEM = re.compile(r'"[^"]*"|-?nan\(\w*\)|[^\s,\[\]]+')
ARRAY_FILES = (".npy", ".npz", ".json", ".csv", ".tsv")
_ARRAY_FILE = re.compile(rf"(?i)(.*?(?:{'|'.join(map(re.escape, ARRAY_FILES))}))(?::(.*))?")
_FORMS = "write a number, [[1,2],[3,4]], 'f32[2,3]', 'f32[2,3]=iota', 's32[2] {0, 2}' or a file"


@dataclass(frozen=True)
class Filled:
    """A shape and how to fill it. Nothing is allocated until it is asked for."""

    shape: Shape
    fill: str | Untyped


@dataclass(frozen=True)
class ValueSpec:
    """A VALUE that has been read, and that may still be waiting for its type."""

    label: str
    """How errors refer to it."""
    content: Array | Untyped | Filled
    is_table: bool = False
    """A CSV file is always a matrix, whatever the rank of the array that was saved in it."""
    doubt: InputError | None = None
    """For a table whose first row may be a header. Only a shape that it fits as data settles that."""
    is_binary: bool = False
    """True if the value came as an array, with all its bits, and not as digits."""
    source: str | None = None
    """The VALUE that names it, if it came from a file."""

    @property
    def is_typed(self) -> bool:
        return not isinstance(self.content, Untyped)

    @property
    def is_random(self) -> bool:
        return isinstance(self.content, Filled) and self.content.fill == "random"

    @property
    def shape(self) -> Shape:
        """The shape, with their default type for untyped numbers. Makes no array."""
        if self.doubt:
            raise self.doubt
        content = self.content
        if isinstance(content, Untyped):
            return Shape(content.default_type, content.dims)
        if isinstance(content, Filled):
            return content.shape
        return shape_of(npy.named(content, None, self.label) if npy.is_raw(content) else content)

    def array(self, dtype: DType | None = None, seed: Seed = 0) -> Array:
        """The values. Only untyped numbers and raw files take `dtype`; the rest keep their own."""
        if self.doubt:
            raise self.doubt
        content = self.content
        if isinstance(content, Untyped):
            return content.as_array(dtype or content.default_type)
        if isinstance(content, Filled):
            return filled(content.shape, content.fill, seed)
        return npy.named(content, dtype, self.label) if npy.is_raw(content) else content

    def array_in(self, dtype: DType, seed: Seed = 0) -> Array:
        """Like `array`, for a type that was not chosen to suit it. An integer must not change."""
        array = self.array(dtype, seed)
        if isinstance(self.content, Untyped):
            self.content.require_digits(dtype)
        return array

    def array_for(self, shape: Shape, role: str, seed: Seed = 0) -> Array:
        """The values as an array of exactly this shape, which `role` demands."""
        if isinstance(self.content, Filled) and self.shape.size > shape.size:  # before allocating
            raise self._misfit(self.shape, shape, role)
        array = self.shaped_like(shape).array_in(shape.dtype, seed)
        if not fits(array, shape):
            raise self._misfit(shape_of(array), shape, role)
        return array

    def array_named(self, shape: Shape, role: str) -> Array:
        """The values in a shape that was written for them. Floats round, and raw bytes take it."""
        content = self.shaped_like(shape).content
        if isinstance(content, Filled):
            return self.array_for(shape, role)
        if isinstance(content, Untyped):
            content = content.as_array(shape.dtype)
        elif npy.is_raw(content):
            content = npy.named(content, shape.dtype, self.label)
        found = shape_of(content)
        if not fits(content, shape.with_dtype(found.dtype)):
            raise InputError("value.shape", f"{role} is {shape}, but {self.label} is {found}")
        return (
            content if found.dtype is shape.dtype else converted(content, shape.dtype, self.label)
        )

    def shaped_like(self, shape: Shape) -> ValueSpec:
        """Untyped numbers with the dimensions that their notation could not spell."""
        content = self.content
        if not isinstance(content, Untyped):
            return self
        if shape.dtype.is_complex and content.dims == (*shape.dims, 2):
            content = content.paired()
        if self.is_table and shape.rank > 2 and content.dims == table_dims(shape.dims):
            content = Untyped(content.numbers, shape.dims)
        empty = not content.numbers and shape.dims[: len(content.dims)] == content.dims
        line = self.is_table and shape.rank < 2 and 1 in content.dims
        if empty or (line and (shape.rank or len(content.numbers) == 1)):
            content = Untyped(
                content.numbers, shape.dims if empty else (len(content.numbers),) * shape.rank
            )
        if self.doubt and content.dims != shape.dims:
            raise self.doubt
        return ValueSpec(self.label, content)

    def _misfit(self, found: Shape, wanted: Shape, role: str) -> InputError:
        what = "shape" if found.dtype is wanted.dtype else "type"
        hint = None
        if found.dims == wanted.dims:
            # A member may have come with its whole archive, and then only a name replaces it.
            is_member = role.startswith("parameter ") and ":" in (self.source or "")
            name = f"{role.removeprefix('parameter ')}=" if is_member else ""
            written = self.source and quoted(f"{name}{wanted}={self.source}")
            hint = f"to convert it, write {written}" if written else f"give it as {wanted.dtype}"
        if not self.is_typed and found.is_scalar:
            hint = f"to fill the array with it, write '{wanted}={self.label}'"
        message = f"{role} is {wanted}, but {self.label} is {found}"
        return InputError(f"value.{what}", message, hint)


def raw_notes(specs: Iterable[ValueSpec]) -> list[Note]:
    """Many types have one byte, so a raw file may hold another than the module has."""
    arrays = ((x.label, x.content) for x in specs if not isinstance(x.content, Untyped | Filled))
    names = [label for label, x in arrays if npy.is_raw(x) and x.itemsize == 1]
    text = f"read the raw bytes of {listed(names)} as the module's type, since no type is named"
    return [Note("raw", text)] if names else []


def table_dims(dims: Sequence[int]) -> tuple[int, int]:
    """An array's rows and columns in a CSV file. A vector is one column."""
    return (prod(dims[:-1]), dims[-1]) if len(dims) > 1 else (prod(dims), 1)


def split_name(text: str) -> tuple[str | None, str]:
    """`NAME=VALUE` as its two parts. Only a pytree path has `[` in its name."""
    named = _NAMED.fullmatch(text)
    if named is None or os.path.isfile(text) or leading_array(text):
        return None, text
    is_missing = is_array_file(named[2]) and not split_member(named[2])
    if "/" in named[1].partition("[")[0] and (is_missing or split_member(text)):  # a file's path
        return None, text
    return named[1].strip().removeprefix("%"), named[2]


def read_value(value: object) -> ValueSpec:
    """Read one VALUE: its text, or an array, a number, nested lists or an array's JSON."""
    specs = read_values(value, single=True)
    if len(specs) != 1:  # a record that was given from Python
        message = f"{shortened(str(value))} holds {counted(len(specs), 'array')}, not one"
        raise InputError("value.count", message)
    return specs[0]


def read_values(value: object, *, single: bool = False) -> list[ValueSpec]:
    """Like `read_value`, for sources that hold several arrays: `.npz` and a command's JSON."""
    if isinstance(value, ValueSpec):
        return [value]
    if isinstance(value, os.PathLike):
        return _read_file(os.fspath(value), single=single)
    if isinstance(value, str):
        return _read_text(value, single)
    if hasattr(value, "__array__"):
        return [ValueSpec("the array", _from_array(value), is_binary=True)]
    return _from_json(value, shortened(str(value), 40))


def _from_array(value: Any) -> Array:
    array = np.asanyarray(value) if isinstance(value, np.memmap) else np.asarray(value)
    return npy.native(array)


def is_array_file(text: str) -> bool:
    """True if the text names a file of arrays by its suffix, or one array in such a file."""
    return bool(_ARRAY_FILE.fullmatch(text))


def split_member(text: str) -> tuple[str, str | None] | None:
    """`FILE` or `FILE:NAME` as a path and a name, if the file exists. The longest path wins."""
    for end in [len(text), *reversed([colon.start() for colon in re.finditer(":", text[:4096])])]:
        path = text[:end]
        if path == "-" or (end and os.path.exists(path)):
            return path, text[end + 1 :] if end < len(text) else None
    return None


def _read_text(text: str, single: bool) -> list[ValueSpec]:
    label = shortened(text.strip(), 40)
    if (number := parse_number(text)) is not None:
        return [ValueSpec(label, Untyped([number], ()))]
    file = split_member(text)
    if file and file[0].lower().endswith(ARRAY_FILES):
        return _read_file(*file, single=single)
    if text.lstrip().startswith("["):
        return [ValueSpec(label, _read_list(text))]
    if shaped := _SHAPED.fullmatch(_respelled(text)):
        return [ValueSpec(label, _read_shaped(shaped))]
    if file:
        return _read_file(*file, single=single)
    if missing := _ARRAY_FILE.fullmatch(text):
        return _read_file(missing[1])
    if re.match(r"\s*\w+\s*\[", text):
        parse_shape(text)
    raise InputError("value.syntax", f"cannot read {label!r} as a value", _FORMS)


def read_arguments(text: str) -> list[ValueSpec]:
    """Like `read_values`, but of a file that records a whole run it takes the arguments."""
    if os.path.isfile(text) and not text.lower().endswith(ARRAY_FILES):
        return list(_read_literal_file(text, arguments=True).values())
    return read_values(text)


def _read_literal_file(path: str, *, arguments: bool) -> dict[str, ValueSpec]:
    from xlatools.values.literal_files import read_literal_file

    arrays = None if os.path.isdir(path) else read_literal_file(path, arguments=arguments)
    if arrays is None:
        hint = "use .npy, .json, .csv, or an XLA literal as text or as a LiteralProto"
        raise InputError("value.file", f"cannot tell the format of {path}", hint)
    labels = [path] if len(arrays) == 1 else [f"array {i} in {path}" for i in range(len(arrays))]
    return _numbered(list(map(ValueSpec, labels, arrays)), path)


def _respelled(text: str) -> str:
    """The text in XLA's spelling. An instruction stands for its shape, or for its constant."""
    if written := line_shape(text):
        constant = re.search(r"\sconstant\((.*?)\)(?=\s*$|,\s*\w+=)", text, re.DOTALL)
        return f"{parse_shape(written).text(layout=True)} {constant[1] if constant else ''}"
    if found := leading_array(text):
        return found[0].text(layout=True) + found[1]
    return text


def _read_list(text: str) -> Untyped:
    quoted = _ITEM.sub(lambda item: json.dumps(item[0].strip('"')), text)
    try:
        return Untyped.of(json.loads(re.sub(r'(?<=["\]])\s*,\s*\]', "]", quoted)))
    except (ValueError, RecursionError):
        message = f"cannot read {shortened(text, 40)!r} as a list"
        hint = "separate the items with commas, and close every bracket"
        raise InputError("value.syntax", message, hint) from None


def _read_shaped(parts: re.Match[str]) -> Array | Filled:
    written, equals, rest = parts.groups()
    shape = parse_shape(written)
    if not shape.is_array:
        raise InputError("value.shape", f"{shape} is not an array's shape", _FORMS)
    if not equals:
        return parse_literal(rest, shape, whole=True)[0] if rest else Filled(shape, "random")
    if rest in FILLS:
        return Filled(shape, rest)
    if (number := parse_number(rest)) is not None:
        return Filled(shape, Untyped([number], ()))
    if rest.startswith(("{", "(")):
        return parse_literal(rest, shape, whole=True)[0]
    if re.fullmatch(r"\w*", rest):
        hint = did_you_mean(rest, FILLS) or f"use a number, a file or one of {', '.join(FILLS)}"
        span = Span.within(parts.string, *parts.span(3))
        raise InputError("value.fill", f"unknown fill {rest!r}", hint, span)
    if _SHAPED.fullmatch(rest) and not is_array_file(rest):
        raise InputError("value.syntax", "a value has only one shape", _FORMS)
    return read_value(rest).array_named(shape, "the shape before it")


def _read_file(path: str, member: str | None = None, *, single: bool = False) -> list[ValueSpec]:
    """A file's arrays; or the one that `member` names."""
    name, suffix = display_name(path), os.path.splitext(path)[1].lower()
    choose = partial(pick_member, path, member) if single or member is not None else list
    if suffix == ".npz":
        return list(_members(npy.read_npz(path, choose), path).values())
    if suffix == ".npy":
        specs = _members({"": npy.read_npy(path)}, path)
    elif suffix in (".csv", ".tsv"):
        from xlatools.values.csv import read_csv

        table, doubt = read_csv(path)
        specs = {"": ValueSpec(name, table, is_table=True, doubt=doubt)}
    elif suffix != ".json" and not records.is_pipe(path):
        specs = _read_literal_file(path, arguments=False)
    elif npy.is_numpy_file(data := read_bytes(path) if member is None else read_and_keep(path)):
        specs = _members(npy.read_arrays(data, name, choose), path)
    elif (text := decode(data)) is not None:
        specs = _numbered(_from_json(records.read_json(text, path), name), path)
    else:
        message = f"{name} is a binary file, and neither a .npy nor a .npz"
        raise InputError("file.binary", message, file=name)
    return [specs[key] for key in choose(list(specs))]


def pick_member(path: str, member: str | None, names: list[str]) -> list[str]:
    """The one of a file's `names` that `member` means; or without it, the only one."""
    if member is None and len(names) == 1:
        return names
    for spelling in (member, f"arr_{member}") if member else ():
        if spelling in names:
            return [spelling]
    file = display_name(path)
    if names in ([""], []):
        hint = f"write {shlex.quote(path)} alone" if names else None
        raise InputError("value.file", f"{file} holds no named arrays", hint, file=file)
    hint = f"pick one of {listed(names)}, as in {quoted(f'{path}:{names[0]}')}"
    if len(names) > 8 and not records.is_pipe(path):
        hint += f"; `xlatools shape {shlex.quote(path)}` lists them all"
    if not member:
        raise InputError("value.count", f"{file} holds {len(names)} arrays, not one", hint)
    hint = " Or ".join(filter(None, [did_you_mean(member, names), hint]))
    raise InputError("value.file", f"{file} has no array called {member}", hint, file=file)


def read_npz_values(path: str) -> dict[str, ValueSpec]:
    """The arrays of a `.npz` file by name; `arr_0`, `arr_1`... come in that order."""
    return _members(npy.read_npz(path), path)


def _members(arrays: dict[str, Array], path: str) -> dict[str, ValueSpec]:
    file = display_name(path)
    return {
        name: ValueSpec(f"{name} in {file}", array, is_binary=True, source=f"{path}:{name}")
        if name
        else ValueSpec(file, array, is_binary=True, source=path)
        for name, array in arrays.items()
    }


def _numbered(specs: list[ValueSpec], path: str) -> dict[str, ValueSpec]:
    return {
        str(i): replace(spec, source=f"{path}:{i}" if len(specs) > 1 else path)
        for i, spec in enumerate(specs)
    }


def _from_json(data: Any, label: str) -> list[ValueSpec]:
    if not isinstance(data, dict):
        return [ValueSpec(label, Untyped.of(data))]
    if data.get("errors") and not data.get("outputs"):
        raise records.upstream_failure(data, label)
    if isinstance(data.get("outputs"), list):
        return [_json_array(output, label) for output in data["outputs"]]
    literals = [f"{dtype}[] {text}" for dtype, text in records.floats_in(data)]
    if texts := literals or records.described_shapes(data):
        return [_json_text(text, label) for text in texts]
    return [_json_array(data, label)]


def _json_text(text: str, label: str) -> ValueSpec:
    """A literal, or a bare shape."""
    shaped = _SHAPED.fullmatch(text)
    if shaped is None or shaped[2]:
        raise InputError("value.json", f"{label} holds {shortened(text)}, which is not an array")
    return ValueSpec(label, _read_shaped(shaped))


def _restored(value: Untyped, digits: Any) -> Untyped:
    """With the integers that a reader of JSON has rounded to doubles. Edited ones stay edited."""
    if digits is None or (exact := Untyped.of(digits)).dims != value.dims:
        return value

    def is_rounded(number: Number, whole: Number) -> bool:
        if not (isinstance(whole, int) and whole.bit_length() <= 64):
            return False
        return number == float(whole) or (type(number) is int and spells(number, float(whole)))

    pairs = zip(value.numbers, exact.numbers, strict=True)
    return Untyped([whole if is_rounded(n, whole) else n for n, whole in pairs], value.dims)


def _json_array(data: Any, label: str) -> ValueSpec:
    if not (isinstance(data, dict) and isinstance(data.get("shape"), str) and "value" in data):
        hint = 'write [1, 2] or {"shape": "s32[2]", "value": [1, 2]}; --output leaves values out'
        raise InputError("value.json", f"{label} holds no array", hint)
    numbers = ValueSpec(label, _restored(Untyped.of(data["value"]), data.get("digits")))
    return ValueSpec(label, numbers.array_named(parse_shape(data["shape"]), 'its "shape"'))
