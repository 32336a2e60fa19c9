"""The totals that an out-of-memory report states, on a TPU or a GPU."""

import re
from typing import NamedTuple

AMOUNT = r"(?P<number>\d{1,20}(?:\.(?P<decimals>\d{1,9}))?) ?(?P<unit>[KMGTPE]|(?=B))"
_SIZE = r"\d{1,20}(?:\.\d{1,9})? ?(?:[KMGTPE](?:iB)?|B)"
_BYTES = r"\d{1,20}"
_GAP = r"(?s:.{0,400}?)"
"""The end of a line, and a log's prefix on the next."""

_FAILURES = (
    rf"memory space (?P<space>\w+)\.\s+Used (?P<total>{_SIZE}) of (?P<capacity>{_SIZE})",
    rf"HLO temporaries \((?P<temporary>{_SIZE})\) exceeds available HBM \((?P<capacity>{_SIZE})\)",
    rf"input/output arguments \((?P<passed>{_BYTES})\) exceeds the base limit "
    rf"\((?P<capacity>{_BYTES})\)",
)
_TPU_PARTS = (
    rf"Total hbm usage >= (?P<usage>{_SIZE})(?:{_GAP}reserved +(?P<reserved>{_SIZE})"
    rf"{_GAP}program +(?:(?P<temporary>{_SIZE})|unknown)"
    rf"{_GAP}arguments +(?:(?P<argument>{_SIZE})|unknown))?"
)
_GPU_PARTS = (
    rf"parameter allocation: +(?P<argument>{_SIZE})",
    rf"maybe_live_out allocation: +(?P<output>{_SIZE})",
    rf"preallocated temp allocation: +(?P<temporary>{_SIZE})",
    rf"total allocation: +(?P<total>{_SIZE})",
)
_GPU_CAPACITY = rf"memory_limit_: (?P<capacity>{_BYTES})"
_REQUEST = rf"Out of memory (?:while trying to allocate|allocating) (?P<request>{_SIZE}|{_BYTES})"
_DUMPED = rf"Total bytes(?: used)?: (?P<total>{_BYTES}) \("


class Amount(NamedTuple):
    """A size as a report rounds it, such as `1.09G`."""

    bytes: int
    slack: int

    @staticmethod
    def of(match: re.Match[str]) -> "Amount":
        unit = 1024 ** ("KMGTPE".index(match["unit"]) + 1) if match["unit"] else 1
        slack = unit // (2 * 10 ** len(match["decimals"] or "")) + unit // 1024
        return Amount(round(float(match["number"]) * unit), slack)

    def allows(self, count: int) -> bool:
        return abs(count - self.bytes) <= self.slack


class Totals(NamedTuple):
    """The bytes of one device. Each is None if the report does not state it."""

    total: int | None = None
    capacity: int | None = None
    """What the total may be."""
    argument: int | None = None
    output: int | None = None
    temporary: int | None = None
    passed: int | None = None
    """The arguments and the outputs together, where a GPU's compiler finds those too large."""
    request: int | None = None
    """The one allocation that failed, where a run finds no room."""
    space: str | None = None
    """The memory that ran out, where a TPU names it: hbm, vmem or smem."""

    @property
    def arguments_fit(self) -> bool | None:
        if self.argument is None or self.capacity is None:
            return None
        return self.argument <= self.capacity


def with_plain_spaces(text: str) -> str:
    """The text without the no-break spaces that copying from a web page puts in."""
    return text.replace("\N{NO-BREAK SPACE}", " ")


def stated_totals(text: str) -> Totals:
    """The totals of the last failure. A log also has those of programs that did fit."""
    text = with_plain_spaces(text)
    failures = [match for pattern in _FAILURES for match in re.finditer(pattern, text)]
    failure = max(failures, key=re.Match.start, default=None)
    found, space = _sizes(failure), failure.groupdict().get("space") if failure else None
    if space not in (None, "hbm"):
        return Totals(found["total"], found["capacity"], space=space)
    usages = [_sizes(match) for match in re.finditer(_TPU_PARTS, text)]
    if space:
        found = next((x for x in reversed(usages) if _describes(x, found["total"])), {}) | found
    elif "parameter allocation" in text or "total allocation" in text:
        report = "".join(text.rpartition("BufferAssignment stats")[1:])
        for pattern in _GPU_PARTS:
            found |= _sizes(re.search(pattern, report))
    elif usages and not failure:
        found = max(usages, key=lambda usage: usage["usage"])
        found["total"] = found["usage"] - found.get("reserved", 0)
    elif not failure:
        found = _sizes(re.search(_DUMPED, text))
    found = _sizes(re.search(_GPU_CAPACITY, text)) | _sizes(re.search(_REQUEST, text)) | found
    return Totals._make([*map(found.get, Totals._fields[:-1]), space])


def _describes(usage: dict[str, int], used: int) -> bool:
    """True if a breakdown is that of the failure. Older ones count what is reserved as used."""
    totals = usage["usage"], usage["usage"] - usage.get("reserved", 0)
    return any(abs(total - used) <= used / 100 for total in totals)


def _sizes(match: re.Match[str] | None) -> dict[str, int]:
    groups = match.groupdict().items() if match else ()
    amounts = ((name, re.match(AMOUNT, f"{text}B")) for name, text in groups)
    return {name: Amount.of(amount).bytes for name, amount in amounts if amount}
