"""`float`."""

import os
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Annotated, Any

from xlatools.diagnostics import InputError, read_each
from xlatools.shapes import DType
from xlatools.shapes.parse import parse_dtype
from xlatools.text import shortened
from xlatools.values.exact import (
    Float,
    Reading,
    float_format,
    float_limits,
    read_bits,
    read_float,
    split_f64,
)

from ._cli.output import Report, labelled, table
from ._options import argument, flag, option


def command(
    values: Annotated[
        list[str] | None, argument("NUMBER...", "0.1, -2e-3, 1/3, 0x1.8p3, inf, -nan(0x1), or -.")
    ] = None,
    type_names: Annotated[
        str | None,
        option("--type", "FLOAT,...", "f32 (the default), bf16, f8e4m3fn, or several: bf16,f16."),
    ] = None,
    bits: Annotated[bool, flag("--bits", "The values are bit patterns, such as 0x3f80.")] = False,
    split: Annotated[
        bool, flag("--split", "Read f64 values, and split each into two f32.")
    ] = False,
) -> Report:
    """Show a number's text, bits and neighbours in a float type.

    Example: xlatools float 0.1 '-nan(0x1)' --type bf16

    A number is rounded once, straight to the type. Its text is XLA's, and reads back as the same
    bits. With --type and no number, it shows the limits of the types.
    """
    dtypes = [DType.F64 if split else DType.F32]
    if type_names is not None:
        dtypes = list(dict.fromkeys(parse_dtype(name.strip()) for name in type_names.split(",")))
    for dtype in dtypes:
        float_format(dtype)
        if split and dtype is not DType.F64:
            raise InputError("usage", f"--split takes f64 values, not {dtype}", "leave out --type")
    if not values:
        if type_names is None or bits or split:
            hint = "give one, such as 0.1, or --type bf16 alone for the limits of a type"
            raise InputError("usage", "NUMBER is missing", hint)
        return _limits_report(dtypes)
    read = read_bits if bits else read_float
    words = _words(values)
    floats = {dtype for dtype in DType if dtype.is_float}
    if named := [word for word in words if word in floats]:
        raise InputError("usage", f"{named[0]} is a type, not a number", f"write --type {named[0]}")
    rows = read_each(words, lambda word: [(word, read(word, dtype)) for dtype in dtypes])
    pairs = [pair for row in rows for pair in row]
    return Report(
        lambda: {"values": [_to_json(word, reading, split) for word, reading in pairs]},
        "\n".join(_text(word, reading, split) for word, reading in pairs),
    )


def _words(values: list[str]) -> list[str]:
    """With the numbers of each pipe in its place."""
    words = [x for value in values for x in (_piped(value) if _is_pipe(value) else [value])]
    if not words:
        raise InputError("usage", "standard input is empty")
    return words


def _is_pipe(word: str) -> bool:
    return word == "-" or (word.startswith("/") and os.path.exists(word))


def _piped(path: str) -> list[str]:
    """Words, or every digit of each element in another command's JSON."""
    from xlatools.files import display_name, read_text
    from xlatools.values.records import described_shapes, is_record, read_json

    if not is_record(text := read_text(path)):
        return text.split()
    from xlatools.values.arrays import widened
    from xlatools.values.specs import read_values

    record = read_json(text, path)
    if described_shapes(record):
        raise InputError("value.json", f"{display_name(path)} holds shapes, and no numbers")
    numbers = [x for spec in read_values(record) for x in widened(spec.array()).ravel().tolist()]
    return [str(Decimal(x) if isinstance(x, float) and isfinite(x) else x) for x in numbers]


def _limits_report(dtypes: list[DType]) -> Report:
    types = [{"type": dtype.value, **float_limits(dtype)._asdict()} for dtype in dtypes]

    def cell(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return (
            "none" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
        )

    rows = [[key.replace("_", " "), *(cell(each[key]) for each in types)] for key in types[0]]
    if len(types) > 4:  # too wide to stand side by side
        blocks = (
            labelled(str(dtypes[i]), [(r[0], r[i + 1]) for r in rows[1:]])
            for i in range(len(types))
        )
        return Report(lambda: {"types": types}, "\n".join(blocks))
    return Report(lambda: {"types": types}, lambda console: console.print(table(rows[0], rows[1:])))


def _hex(value: Float) -> str:
    return f"0x{value.bits:0{(value.dtype.bits + 3) // 4}x}"


def _brief(value: Float | None) -> dict[str, Any] | None:
    return None if value is None else {"text": str(value), "bits": _hex(value)}


def _quotient(error: Fraction | None, unit: Fraction | float | None) -> float | None:
    """None where it is undefined, or too large for JSON."""
    try:
        return None if error is None or unit is None else float(error and error / Fraction(unit))
    except OverflowError:
        return None


def _errors(reading: Reading) -> dict[str, float | None]:
    return {
        "error": _quotient(reading.error, 1),
        "relative_error": _quotient(reading.error, reading.given),
        "ulp_error": _quotient(reading.error, reading.value.ulp),
    }


def _split(value: Float) -> tuple[Float, Float, float | None]:
    """The two parts, and their sum minus the value."""
    high, low = split_f64(float(value))
    return high, low, float(high) - float(value) + float(low) if isfinite(float(high)) else None


def _to_json(word: str, reading: Reading, split: bool) -> dict[str, Any]:
    value = reading.value
    record = {
        "input": word,
        "type": value.dtype.value,
        "text": str(value),
        "bits": _hex(value),
        "exact": value.exact_text,
        "class": value.category,
        **dict(zip(("sign", "exponent", "mantissa"), value.fields, strict=True)),
        "rounding": reading.rounding,
        **_errors(reading),
        "ulp": value.ulp if isfinite(value.ulp) else None,
        "below": _brief(value.below),
        "above": _brief(value.above),
    }
    if split:
        high, low, error = _split(value)
        record["split"] = {"hi": _brief(high), "lo": _brief(low), "error": error}
    return record


def _text(word: str, reading: Reading, split: bool) -> str:
    value, form = reading.value, float_format(reading.value.dtype)
    digits = f"{value.bits:0{value.dtype.bits}b}"
    point = len(digits) - form.mantissa_bits
    sign = point - form.exponent_bits
    fields = " ".join(filter(None, [digits[:sign], digits[sign:point], digits[point:]]))
    rows = [("bits", f"{_hex(value)}, {value.category}"), ("fields", fields)]
    if isfinite(float(value)):
        rows += [("exactly", _exact_text(value)), ("ulp", f"{value.ulp:.6g}")]
    if reading.rounding != "exact":
        rows.append(("rounding", _rounding_text(reading)))
    others = {"below": value.below, "above": value.above}
    if split:
        others["hi f32"], others["lo f32"], error = _split(value)
    rows += [(name, f"{x} ({_hex(x)})") for name, x in others.items() if x is not None]
    if split:
        rows.append(("hi + lo", "is not finite" if error is None else f"is off by {error:.3g}"))
    return labelled(f"{shortened(word, 40)} as {value.dtype} is {value}", rows)


def _exact_text(value: Float) -> str:
    if len(value.exact_text) <= 68:
        return value.exact_text
    digits, _, exponent = f"{Decimal(value.exact_text):e}".partition("e")
    return f"{shortened(digits, 62)}e{exponent}"


def _rounding_text(reading: Reading) -> str:
    if reading.rounding == "overflow":
        return (
            f"overflow: the largest finite value is {float_format(reading.value.dtype).largest:g}"
        )
    if reading.rounding == "underflow":
        return "underflow to zero"
    error, relative, ulps = _errors(reading).values()
    if not error or not relative or not ulps:  # beyond the range of an f64
        return reading.rounding
    return f"{reading.rounding} by {abs(error):.3g} ({abs(ulps):.3g} ulp, relative {abs(relative):.3g})"
