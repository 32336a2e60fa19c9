"""Units, file names and other small pieces of text, written as XLA writes them."""

from collections.abc import Iterable


def bytes_text(count: int) -> str:
    """A size in binary units: `123B`, `1.5KiB`, `2.86MiB`."""
    if count < 0:
        return "-" + bytes_text(-count)
    if count < 1024:
        return f"{count}B"
    units = iter("KMGTPE")
    unit = next(units)
    while count >= 1024**2 and unit != "E":
        count, unit = count // 1024, next(units)
    return f"{count / 1024:.{1 if unit == 'K' else 2}f}{unit}iB"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 operand`, `2 operands`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    """`a`, `a and b`, `a, b and c`; past `most` items, the rest are only counted."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def braced(numbers: Iterable[int]) -> str:
    """A list of integers as HLO writes it: `{1,0}`."""
    return "{" + ",".join(map(str, numbers)) + "}"


def shortened(text: str, most: int = 60) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
