"""Units, file names and other small pieces of text, written as XLA writes them."""

import re
from collections.abc import Callable, Iterable
from math import isfinite

PREFIXES = "KMGTPE"
_UNSAFE_IN_FILE_NAMES = str.maketrans(dict.fromkeys("/\\[] \0", "_"))


def bytes_text(count: int) -> str:
    """A size in binary units: `123B`, `1.5KiB`, `2.86MiB`."""
    if count < 0:
        return "-" + bytes_text(-count)
    if count < 1024:
        return f"{count}B"
    units = iter(PREFIXES)
    unit = next(units)
    while count >= 1024**2 and unit != "E":
        count, unit = count // 1024, next(units)
    return f"{count / 1024:.{1 if unit == 'K' else 2}f}{unit}iB"


def flops_text(flops: float, nanoseconds: float) -> str:
    """The rate of `flops` operations in this time: `999FLOP/s`, `1.00GFLOP/s`."""
    if nanoseconds == 0 or not isfinite(rate := flops / nanoseconds * 1e9):
        return "NaN FLOP/s"
    return _decimal_units(int(rate)) + "FLOP/s"


def _decimal_units(count: int) -> str:
    if count < 0:
        return "-" + _decimal_units(-count)
    if count < 1000:
        return str(count)
    if count >= 10**15:
        return f"{count:.3G}"
    units = iter("kMGT")
    unit = next(units)
    while count >= 1000**2:
        count, unit = count // 1000, next(units)
    return f"{count / 1000:.2f}{unit}"


def count_text(count: int) -> str:
    """`999`, `12.3K`, `3.28T`."""
    if abs(count) < 1000:
        return str(count)
    from decimal import Decimal

    rounded = Decimal(f"{Decimal(count):.2e}")
    power = rounded.adjusted() // 3
    if power > len(PREFIXES):
        return f"{rounded:.2e}"
    return f"{rounded.scaleb(-3 * power):f}{PREFIXES[power - 1]}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 operand`, `2 operands`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a`, `a and b`, `a, b and c`; past `most` items, the rest are only counted."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def comma_separated(items: Iterable[object], prefix: str = "", suffix: str = "") -> str:
    """`1, 57, 2`, between a prefix and a suffix."""
    return prefix + ", ".join(map(str, items)) + suffix


def vector_text(items: Iterable[object]) -> str:
    """`(1, 57, 2)`. Unlike a Python tuple, one item has no comma after it and none has quotes."""
    return comma_separated(items, "(", ")")


def braced(numbers: Iterable[int | str]) -> str:
    """A list of integers, or of such lists, as HLO writes it: `{1,0}`."""
    return "{" + ",".join(map(str, numbers)) + "}"


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def elided(text: str, most: int) -> str:
    """The text without its middle, for a path whose two ends both tell something."""
    start = (most - 3) // 2
    return text if len(text) <= most else f"{text[:start]}...{text[start + 3 - most :]}"


def safe_file_name(name: str) -> str:
    """The name with `_` for each slash, backslash, square bracket, space and NUL."""
    return name.translate(_UNSAFE_IN_FILE_NAMES)


def reindented(text: str, indentation: str) -> str:
    """Every line stripped at both ends, then given the same indentation."""
    return "\n".join(indentation + line.strip() for line in text.split("\n"))


def log_lines(log: Callable[[str], object], text: str) -> None:
    """Log each line by itself, empty ones too, so that each gets the log's prefix.

    `log` is a function such as `logging.getLogger().info`.
    """
    for line in text.split("\n"):
        log(line)


def release(version: str) -> tuple[int, ...]:
    """The numbers by which versions of jax are ordered."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def quoted(word: str) -> str:
    """A word for a shell. One with apostrophes, such as `params['w']`, gets double quotes if it can."""
    from shlex import quote

    return f'"{word}"' if "'" in word and not {*word} & {*'"$`\\!'} else quote(word)
