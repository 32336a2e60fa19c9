"""The text of XLA's literals: `{ {1, 2}, {3, 4} }`. Checking one needs no NumPy."""

import re
from functools import cache
from itertools import filterfalse
from math import isinf

from xlatools.diagnostics import InputError
from xlatools.shapes import DType, Shape
from xlatools.text import counted, shortened
from xlatools.values.arrays import (
    cast,
    dtype_of,
    numpy_type,
    require_addressable,
    resized,
    to_bits,
    widened,
)
from xlatools.values.deferred import Array, Value, np
from xlatools.values.floats import FORMATS, float_text, nan_bits

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_WORD = re.compile(r"-?nan\(\w*\)|[^\s,(){}]+")
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FLOAT = re.compile(r"-?(?:[0-9]+\.?[0-9]*(?:[eE][+-]?[0-9]+)?|inf|nan(?:\(0x[0-9a-fA-F]+\))?)")
_SEPARATORS, _BRACKETS = ", \t\r\n", "(){}"
_DROP_SEPARATORS = str.maketrans("", "", _SEPARATORS)
_ONLY_WORDS = str.maketrans(dict.fromkeys(_SEPARATORS + _BRACKETS, " "))
_MARK_WORDS = (
    dict.fromkeys(range(128), "w")
    | str.maketrans(dict.fromkeys(_SEPARATORS, " "))
    | str.maketrans(_BRACKETS, _BRACKETS)
)
_DROP_MARKS = str.maketrans("", "", "w ")
_LONG = 1000


def is_bare_number(text: str, shape: Shape) -> bool:
    """True if one number stands for an array. XLA reads it as the first element, before zeros."""
    fits = shape.rank > 0 and shape.size > 0 and not shape.dtype.is_complex
    return fits and _WORD.fullmatch(text) is not None


def literal_words(
    text: str, shape: Shape, *, whole: bool = False, is_checked: bool = False
) -> list[list[str]]:
    """The numbers of each array in a literal. Raises InputError unless it is of this shape.

    With `whole`, a bare number does not do for an array. With `is_checked`, the numbers are known
    to suit their types.
    """
    if not all(leaf.is_array for leaf in shape.leaves()) or not shape.is_bounded:
        raise InputError("constant.shape", f"a literal cannot have the shape {shape}")
    if not whole and is_bare_number(text, shape):
        return literal_words(text, Shape(shape.dtype))
    if "/" in text:
        text = _COMMENT.sub(" ", text)
    words, outline = _split(text)
    if _outline(shape, len(outline)) != outline:
        raise _wrong_outline(shape, len(words))
    leaves, at = [], 0
    for leaf in shape.leaves():
        leaves.append(words[at : at + _numbers_in(leaf)])
        at += _numbers_in(leaf)
        if not is_checked:
            doubtful = filterfalse(_surely_valid(leaf.dtype.real).fullmatch, leaves[-1])
            for word in dict.fromkeys(doubtful):
                _require_number(word, leaf.dtype.real)
    return leaves


def _split(text: str) -> tuple[list[str], str]:
    """The words of a literal; and its brackets, with an x for each word."""
    if len(text) < _LONG or not text.isascii() or "nan(" in text:
        return _WORD.findall(text), _WORD.sub("x", text).translate(_DROP_SEPARATORS)
    marks = f"{text} ".translate(_MARK_WORDS)  # several times faster than the pattern
    for end in f" {_BRACKETS}":
        marks = marks.replace(f"w{end}", f"x{end}")
    words = text.translate(_ONLY_WORDS).split(" ")
    return list(filter(None, words)), marks.translate(_DROP_MARKS)


@cache
def _surely_valid(dtype: DType) -> re.Pattern[str]:
    """Most numbers of a type: those with too few digits to be out of its range."""
    largest = FORMATS[dtype].largest if dtype.is_float else dtype.bounds[1]
    if not (digits := len(str(int(largest))) - 1):
        return re.compile("0")
    sign = "" if dtype.kind == "unsigned" else "-?"
    fraction = r"(?:\.[0-9]*+)?(?:e-[0-9]++)?" if dtype.is_float else ""
    return re.compile(f"{sign}[0-9]{{1,{digits}}}+{fraction}")


def _numbers_in(array: Shape) -> int:
    return array.size * (2 if array.dtype.is_complex else 1)


def _outline(shape: Shape, longest: int) -> str:
    """The brackets of a literal with an x for each number; cut short once it is too long."""
    if shape.is_tuple:
        return "(" + "".join(_outline(child, longest) for child in shape.children) + ")"
    dims = shape.dims[: shape.dims.index(0) + 1] if 0 in shape.dims else shape.dims
    outline = "(xx)" if shape.dtype.is_complex else "x"
    for size in reversed(dims):
        if len(outline) * size > longest:
            return "?"
        outline = "{" + outline * size + "}"
    return outline


def _wrong_outline(shape: Shape, found: int) -> InputError:
    wanted = sum(map(_numbers_in, shape.leaves()))
    if found != wanted:
        message = f"{shape} needs {counted(wanted, 'number')}, but the literal has {found:,}"
    else:
        message = f"the literal's brackets do not match the shape {shape}"
    hint = "write a scalar as 1, an array as { {1, 2}, {3, 4} } and a complex number as (1, 2)"
    return InputError("constant.literal", message, hint)


def _require_number(word: str, dtype: DType) -> None:
    if dtype is DType.PRED and word in ("true", "false"):
        return
    if not (_FLOAT if dtype.is_float else _INTEGER).fullmatch(word):
        example = "1, -2.5, 1e-3, inf or nan" if dtype.is_float else "whole numbers"
        hint = f"write {'true or false' if dtype is DType.PRED else example}"
        raise InputError("constant.literal", f"{shortened(word)} is not a value of {dtype}", hint)
    if word.endswith(")"):
        nan_bits(word, dtype)
    elif dtype.is_float:
        top = FORMATS[dtype].largest
        too_large = abs(float(word)) > top * (1 + 2.0 ** -(FORMATS[dtype].mantissa_bits + 2))
        if (too_large or isinf(float(word))) and not word.endswith("inf"):
            raise _out_of_range(word, dtype, -top, top)
    elif dtype is not DType.PRED:
        low, high = dtype.bounds
        # XLA lets a negative number wrap into u64.
        if not (DType.S64.bounds[0] if dtype is DType.U64 else low) <= int(word) <= high:
            raise _out_of_range(word, dtype, low, high)


def _out_of_range(word: str, dtype: DType, low: float, high: float) -> InputError:
    message = f"{shortened(word)} does not fit in {dtype}"
    return InputError("constant.range", message, f"use {low} to {high}, or a wider type")


def parse_literal(
    text: str, shape: Shape, *, whole: bool = False, is_checked: bool = False
) -> list[Array]:
    """The arrays in a literal of this shape, in order. The options are those of `literal_words`."""
    each = literal_words(text, shape, whole=whole, is_checked=is_checked)
    for leaf in shape.leaves():
        require_addressable(leaf.dims)
    leaves = zip(each, shape.leaves(), strict=True)
    return [
        resized(_array(words, leaf.dtype, "nan(" in text), (leaf.size,)).reshape(leaf.dims)
        for words, leaf in leaves
    ]


def _array(words: list[str], dtype: DType, has_payloads: bool) -> Array:
    if dtype is DType.PRED:
        return np.array([w == "true" or (w != "false" and int(w) != 0) for w in words], bool)
    if dtype is DType.U64:
        return np.array([int(word) % (1 << 64) for word in words], np.uint64)
    if dtype.is_integer:
        return cast(np.fromiter(map(int, words), np.int64, len(words)), dtype)
    plain = [word.partition("(")[0] for word in words] if has_payloads else words
    parts = cast(np.fromiter(map(float, plain), np.float64, len(words)), dtype.real)
    for i, word in enumerate(words if has_payloads else ()):
        if word.endswith(")"):
            parts.view(f"u{parts.itemsize}")[i] = nan_bits(word, dtype.real)
    return parts.view(numpy_type(dtype))


def literal_text(value: Value) -> str:
    """The text that reads back as exactly this array, or tuple of arrays."""
    if isinstance(value, tuple):
        return "( " + ", ".join(map(literal_text, value)) + " )"
    words = ["-0.0" if word == "-0" else word for word in element_texts(value)]
    if dtype_of(value).is_complex:
        words = [re.sub(r"-0(?=[,)])", "-0.0", word) for word in words]
    for axis in reversed(range(value.ndim)):
        size, pad = value.shape[axis], " " if axis < value.ndim - 1 else ""
        rows = range(int(np.prod(value.shape[:axis])))
        words = [f"{{{pad}{', '.join(words[i * size : (i + 1) * size])}{pad}}}" for i in rows]
    return words[0]


def element_texts(array: Array) -> list[str]:
    """Each element's round-trip text, in row-major order."""
    dtype, flat = dtype_of(array), array.reshape(-1)
    if dtype.is_complex:
        parts = zip(element_texts(flat.real), element_texts(flat.imag), strict=True)
        return [f"({re}, {im})" for re, im in parts]
    if dtype.is_float:
        with np.errstate(invalid="ignore"):
            pairs = zip(flat.astype(np.float64).tolist(), to_bits(flat).tolist(), strict=True)
        return [float_text(number, bits, dtype) for number, bits in pairs]
    return [str(number).lower() for number in widened(flat).tolist()]
