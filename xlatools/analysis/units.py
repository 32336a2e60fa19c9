"""Large counts in decimal units, and limits as people write them."""

import re
from decimal import Decimal

from xlatools.diagnostics import InputError

_PREFIXES = "KMGTPE"
_AMOUNT = re.compile(
    rf"(\d{{1,30}}\.?\d{{0,30}}(?:e[+-]?\d{{1,2}})?) *(?:([{_PREFIXES}])(i?))?(b|flops?)?",
    re.I | re.A,
)


def count_text(count: int) -> str:
    """`999`, `12.3K`, `3.28T`."""
    if abs(count) < 1000:
        return str(count)
    rounded = Decimal(f"{Decimal(count):.2e}")
    power = rounded.adjusted() // 3
    if power > len(_PREFIXES):
        return f"{rounded:.2e}"
    return f"{rounded.scaleb(-3 * power):f}{_PREFIXES[power - 1]}"


def parse_amount(text: str, option: str, unit: str) -> int:
    """`1e12`, `2.5T`, `16GB` (powers of 1000) or `16GiB` (of 1024). `unit` is "b" or "flop"."""
    found = _AMOUNT.fullmatch(text.strip().replace("_", ""))
    if found is None or not (found[4] or unit).lower().startswith(unit):
        hint = "write 500000, 16GB or 16GiB" if unit == "b" else "write 500000, 1e12 or 2.5T"
        raise InputError("usage", f"cannot read {text!r} as {option}", hint)
    power = _PREFIXES.index(found[2].upper()) + 1 if found[2] else 0
    return int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)
