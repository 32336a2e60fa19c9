"""VALUEs that stand among a command's modules without `--arg`, as in `hlo run m.hlo x=1`."""

import os
import re

from xlatools.diagnostics import InputError
from xlatools.files import is_stream, open_input, read_and_keep, unreadable

from .fast_parse import Line

# Every command loads this file and few use these patterns, so they are compiled on first use.
_LIKE_A_PATH = r"[\w{}.+~ -]*|[^\[]*/.*|.*\.(?!inf$|nan$)[A-Za-z]{2}\w*"
_ARRAY_START = rb"""(?xs)\x93NUMPY | PK\x03\x04.{26}(?!capture\.json)  # NumPy's files
    | \n[\x00-\x7f]\x10 | \s*shape\s*\{  # a LiteralProto, binary or text
    | [(\s]*\w+\[[\d,]*\](?:\{[^{}]*\})?\s+(?:\{|[-\w.+]+\s*\Z)  # a literal"""
_JSON_START = rb'\s*\{\s*"|[-+\d\s.,\[\]"aefilnrstu]+\Z'


def take_bare_values(line: Line) -> None:
    """Give each to `--arg`, or a `.npz` to `--args`, in the order in which they were written."""
    if "--arg" not in line.declared or len(line.values) <= len(line.arguments):
        return
    for at in reversed(range(len(line.values))):
        word = line.values[at]
        if _is_value(word, is_first=not at):
            from xlatools.values.specs import split_name

            is_archive = re.fullmatch(r"(?i)[^\[:]*\.npz", word) and not split_name(word)[0]
            if is_archive and any(name == "--args" for name, _ in line.options):
                message = f"{word} is one of several files for all the arguments"
                raise InputError(
                    "usage", message, "give one, or pick with --arg NAME=FILE.npz:NAME"
                )
            del line.values[at]
            line.options.insert(line.places.pop(at), ("--args" if is_archive else "--arg", word))


def _is_value(word: str, *, is_first: bool) -> bool:
    """A word that could be either, such as a mistyped path, counts as a module."""
    if word == "-" or is_stream(word):
        start = b"" if is_first else read_and_keep(word)[:4096]
        return bool(re.match(_ARRAY_START, start) or re.match(_JSON_START, start))
    if os.path.isdir(word) or word.endswith((".hlo", ".mlir", ".capture")):
        return False
    from xlatools.shapes.parse import leading_array
    from xlatools.values.fills import FILLS
    from xlatools.values.numbers import parse_number
    from xlatools.values.specs import is_array_file, split_member

    if is_array_file(word):
        return True
    if os.path.exists(word):
        if not os.access(word, os.R_OK):
            return False
        with open_input(word) as stream:
            return bool(re.match(_ARRAY_START, stream.read(4096)))
    if word in FILLS or parse_number(word) is not None or leading_array(word):
        return True
    if split_member(word.rpartition("=")[2]) or not re.fullmatch(_LIKE_A_PATH, word):
        return True
    if "=" in word and "{" not in word:  # it may be an argument's file, so nothing is to run
        raise unreadable(word, FileNotFoundError("No such file or directory"))
    return False
