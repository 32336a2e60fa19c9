"""What a word of a shape command stands for: a shape, or those in a file or a module."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from xlatools.diagnostics import InputError, Note, read_each
from xlatools.shapes import ProgramShape, Shape
from xlatools.shapes.grammar import parse_hlo_signature
from xlatools.shapes.parse import parse_either
from xlatools.text import counted, shortened

if TYPE_CHECKING:
    from xlatools.formats.load import Loaded
    from xlatools.values.npy import Header


class Found(NamedTuple):
    shape: Shape | ProgramShape
    name: str | None = None
    note: Note | None = None
    text: str = ""
    """As it was typed, which may say how it is sharded."""


def is_module(text: str) -> bool:
    return any(mark in text for mark in ("HloModule", "ENTRY ", "func.func"))


def read_all(word: str) -> list[Found]:
    if word == "-":
        return _by_content(word)
    if (picked := re.fullmatch(r"(?i)(.+?\.npz):(.+)", word)) and not os.path.exists(word):
        from xlatools.values.npy import read_headers
        from xlatools.values.specs import pick_member

        headers = read_headers(picked[1])
        return _arrays({x: headers[x] for x in pick_member(picked[1], picked[2], list(headers))})
    try:
        return [Found(parse_either(word), text=word)]
    except InputError:
        is_path = os.path.exists(word) or re.fullmatch(r"[^\[(<{\n]*(?:/.*|\.[a-z]{2,7})", word)
        if not (is_path or is_module(word)):
            raise
    if word.lower().endswith((".npy", ".npz")):
        from xlatools.values.npy import read_headers

        return _arrays(read_headers(word))
    from xlatools.files import is_stream

    if is_stream(word) or word.lower().endswith(".json"):
        return _by_content(word)
    from xlatools.formats.load import read_file, read_text

    if not is_path:
        return [_signature(read_text(word, "<text>", check=False))]
    try:
        return [_signature(read_file(word, check=False))]
    except InputError as error:
        if error.rule in ("file.no-module", "file.fragment"):
            with suppress(InputError):
                return [Found(parse_either(line), text=line) for line in _lines(word)]
        raise


def _lines(path: str) -> list[str]:
    from xlatools.files import read_text

    return list(filter(str.strip, read_text(path).splitlines())) or [""]


def _by_content(path: str) -> list[Found]:
    """Another command's JSON, a NumPy file, a module, or one shape a line."""
    from xlatools.files import decode, display_name, read_bytes
    from xlatools.values import npy, records

    data, name = read_bytes(path), display_name(path)
    if npy.is_numpy_file(data):
        arrays = npy.read_arrays(data, name).items()
        return _arrays(
            {
                key or name: npy.Header(x.shape, not x.flags.c_contiguous, x.dtype)
                for key, x in arrays
            }
        )
    text = decode(data)
    if text is not None and records.is_record(text):
        return [
            Found(parse_either(x)) for x in records.shapes_in(records.read_json(text, path), name)
        ]
    if text is not None and not is_module(text):
        lines = list(filter(str.strip, text.splitlines()))
        if not lines:
            raise InputError("usage", f"{'standard input' if path == '-' else path} is empty")
        return [x for some in read_each(lines, read_all) for x in some]
    from xlatools.formats.load import Selection, read_data

    return [_signature(read_data(data, name, Selection(), check=False))]


def read_either(word: str) -> Shape | ProgramShape:
    found = read_all(word)
    if len(found) != 1:
        message = f"{word} holds {counted(len(found), 'array')}, not one"
        raise InputError("shape.array", message, f"`xlatools shape {word}` lists them")
    return found[0].shape


def read_shape(word: str) -> Shape:
    shape = read_either(word)
    if isinstance(shape, ProgramShape):
        message = f"{shortened(word)} is a program, not an array"
        raise InputError("shape.syntax", message, "give one of its arrays")
    return shape


def _arrays(headers: "dict[str, Header]") -> list[Found]:
    found = []
    for name, header in headers.items():
        text = f"{name} holds raw elements of no named type; they are shown as {header.shape.dtype}"
        found.append(Found(header.shape, name, Note("raw", text) if header.is_raw else None))
    return found


def _signature(loaded: "Loaded") -> Found:
    """With the layouts of the header, which are the ones that callers see."""
    module = loaded.valid_module()
    signature = module.signature
    with suppress(InputError):
        header = parse_hlo_signature(module.attributes.get("entry_computation_layout", "")[1:-1])
        stated, actual = (Shape.tuple_of([*s.parameters, s.result]) for s in (header, signature))
        if stated.compatible(actual):
            signature = replace(header, names=signature.names)
    return Found(signature, module.name)
