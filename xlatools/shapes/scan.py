"""The shapes in an out-of-memory report or any other log, ranked by what they waste or hold.

Nothing here depends on where lines start, so prefixes of log lines and escaped newlines do no harm.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, Source, Span
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.shapes.grammar import parse_hlo_shape
from xlatools.shapes.memory import data_bytes, padded_bytes
from xlatools.shapes.padding import reorderings
from xlatools.shapes.shape import Shape
from xlatools.shapes.totals import AMOUNT, Amount, with_plain_spaces
from xlatools.text import shortened

# A shape does not start inside a word, but may follow an escaped newline or a colour code.
_SHAPE = re.compile(
    rf"(?=[bcfpsu])(?:(?<![\w.%])|(?<=\\[nt])|(?<=[\d\[]m))(?:{'|'.join(ARRAY_TYPES)})"
    r"\[[\d,<=?\s]{0,999}+(?:\](?:\{(?=[\d:.])[\w,:()*#+~\s]{0,999}+\}?)?|(?=\.\.\.|\Z))",
    re.ASCII,
)
_ENTRY = re.compile(rf"Size: +{AMOUNT}", re.ASCII)
_UNPADDED = re.compile(rf"Unpadded size: +{AMOUNT}", re.ASCII)
_ENTRY_SHAPE = re.compile(r"(?:Shape|Subshape):\s+")
_OPERATOR = re.compile(r'op_name=\\?"(.{0,999}?)\\?"')
_SOURCE = re.compile(r'source_file=\\?"(.{0,999}?)\\?"(?:\s+source_line=(\d{1,9}))?')
_REPORT = re.compile(r"Peak buffers:|Largest program allocations|Memory usage report")
_ROW = re.compile(
    rf"%\); *{AMOUNT}i?B; *\d+; *\d+; *(?P<shapes>[^\r\n\\%]*)",
    re.ASCII,
)
_TUPLE = re.compile(r"\([^()]*\)")

# The first tile of a TPU layout, likeliest first. Later tiles only pack, and add no padding.
_TPU_TILES = [*((rows, 128) for rows in (8, 4, 2, 1, 16, 32, 64)), (128,), (256,), (512,), (1024,)]


@dataclass(frozen=True)
class Finding:
    """An array shape in a log. Sizes are of one array, and are the report's where it has them."""

    shape: Shape
    bytes: int
    padded_bytes: int
    line: int
    """The line on which the shape first appears."""
    allocations: int = 0
    """How many of the report's allocations are like it; 0 if it is only mentioned."""
    operator: str | None = None
    """The op_name of the first of them."""
    likely: Shape | None = None
    """If the report shows no tiles, the shape in a TPU layout that has the reported size."""
    shared_with: tuple[Shape, ...] = ()
    """Other arrays that use the same allocation at other times."""
    sources: tuple[str | None, ...] = ()
    """For each allocation, the line that made it, or "(arguments)"."""

    @property
    def total_bytes(self) -> int:
        return self.padded_bytes * max(self.allocations, 1)

    @property
    def wasted_bytes(self) -> int:
        return self.padded_bytes - self.bytes

    @property
    def total_wasted_bytes(self) -> int:
        return self.wasted_bytes * max(self.allocations, 1)


class Scan(NamedTuple):
    findings: list[Finding]
    """The most wasteful first; among equals, or if padding is slight, those that hold most."""
    warnings: list[Diagnostic]
    """What looked like a shape, but was cut off, invalid or of unknown size."""


class SourceTotal(NamedTuple):
    source: str | None
    allocations: int
    total_bytes: int


def is_padded(findings: Sequence[Finding]) -> bool:
    """True if padding is over 1% of the allocations, which it never is in a GPU's report."""
    allocated = [finding for finding in findings if finding.allocations]
    wasted = sum(finding.total_wasted_bytes for finding in allocated)
    return not allocated or 100 * wasted > sum(finding.total_bytes for finding in allocated)


def by_source(findings: Iterable[Finding]) -> list[SourceTotal]:
    """The allocations of each source line, the largest total first. Empty if no line is given."""
    sizes = defaultdict(list)
    for finding in findings:
        for source in finding.sources:
            sizes[source].append(finding.padded_bytes)
    totals = [SourceTotal(source, len(each), sum(each)) for source, each in sizes.items()]
    return sorted(totals, key=lambda total: -total.total_bytes) if any(sizes) else []


def scan(text: str, name: str | None = None) -> Scan:
    """Every distinct array shape in the text. `name` is the file's, for warnings."""
    text = with_plain_spaces(text)
    source = Source(name, text)
    entries = sorted(_allocations(source), key=lambda finding: finding.line)
    alike = defaultdict(list)
    for entry in entries:
        alike[entry.shape, entry.padded_bytes].append(entry)
    findings = [
        replace(group[0], allocations=len(group), sources=tuple(x.sources[0] for x in group))
        for group in alike.values()
    ]

    known = {finding.shape for finding in findings}
    spellings: dict[str, int] = {}
    for match in _SHAPE.finditer(text):
        spellings.setdefault(match[0], match.start())
    warnings = []
    for spelling, start in spellings.items():
        try:
            shape = _sized(spelling)
        except InputError as error:
            message = f"skipped {shortened(spelling)}: {error.diagnostics[0].message}"
            span = Span(source, start, start + len(spelling))
            warnings.append(Diagnostic("scan.skipped", message, span=span, severity="warning"))
            continue
        if shape not in known:
            known.add(shape)
            line = source.position(start).line
            findings.append(Finding(shape, data_bytes(shape), padded_bytes(shape), line))
    if is_padded(findings):
        findings.sort(key=lambda f: (-f.total_wasted_bytes, -f.total_bytes, f.line))
    else:
        findings.sort(key=lambda f: (not f.allocations, -f.total_bytes, f.line))
    return Scan(findings, warnings)


def _sized(spelling: str) -> Shape:
    shape = parse_hlo_shape(spelling)
    if not shape.is_bounded:
        raise InputError("shape.unbounded", "its size is unknown")
    return shape


def _shapes(matches: Iterable[re.Match[str] | None]) -> list[Shape]:
    """The valid shapes. `scan` warns of the others, with those that are only mentioned."""
    shapes = []
    for match in filter(None, matches):
        with suppress(InputError):
            shapes.append(_sized(match[0]))
    return shapes


def _allocations(source: Source) -> Iterator[Finding]:
    """A report may be logged by each device and again in the exception, but counts once."""
    starts = [heading.start() for heading in _REPORT.finditer(source.text)]
    reports = defaultdict(list)
    for start, finding in [*_entries(source), *_rows(source)]:
        reports[bisect(starts, start)].append(finding)
    seen = set()
    for findings in reports.values():
        if (report := tuple(replace(finding, line=0) for finding in findings)) not in seen:
            seen.add(report)
            yield from findings


def _entries(source: Source) -> Iterator[tuple[int, Finding]]:
    """The entries under "Largest program allocations" on a TPU, and "Peak buffers" on a GPU."""
    text = source.text
    sizes = list(_ENTRY.finditer(text))
    for size, end in zip(sizes, [*(m.start() for m in sizes[1:]), len(text)], strict=False):
        block = text[size.end() : end].partition("=====")[0]
        label = _ENTRY_SHAPE.search(block)
        if label and (shapes := _shapes([_SHAPE.match(block, label.end())])):
            line = source.position(size.end() + label.end()).line
            finding = _allocation(shapes, Amount.of(size), line)
            stated = _UNPADDED.search(block)
            if stated and not (unpadded := Amount.of(stated)).allows(finding.bytes):
                finding = replace(finding, bytes=min(unpadded.bytes, finding.padded_bytes))
            operator = _OPERATOR.search(block)
            made = _SOURCE.search(block)
            origin = made and ":".join(filter(None, made.groups()))
            sources = ("(arguments)" if label[0].startswith("Subshape") else origin,)
            yield size.start(), replace(finding, operator=operator and operator[1], sources=sources)


def _rows(source: Source) -> Iterator[tuple[int, Finding]]:
    """The rows of a memory usage report: a size, and the shapes that take turns in it."""
    for row in _ROW.finditer(source.text):
        arrays = _TUPLE.sub("", row["shapes"])  # a tuple's own buffer holds only pointers
        if shapes := _shapes(_SHAPE.finditer(arrays)):
            line = source.position(row.start()).line
            yield row.start(), _allocation(shapes, Amount.of(row), line)


def _allocation(shapes: list[Shape], size: Amount, line: int) -> Finding:
    """The allocation, under the array whose usual TPU layout has its size, or else the largest."""
    shapes = sorted(shapes, key=data_bytes, reverse=True)

    def finding(shape: Shape, used: int, padded: int, likely: Shape | None = None) -> Finding:
        others = tuple(other for other in shapes if other is not shape)
        return Finding(shape, min(used, padded), padded, line, 1, None, likely, others, (None,))

    for shape in shapes:
        if size.allows(padded_bytes(shape)):
            return finding(shape, data_bytes(shape), padded_bytes(shape))
    for tile, shape in product(_TPU_TILES, shapes):
        if likely := _tpu_layout(shape, tile, size):
            return finding(shape, data_bytes(likely), padded_bytes(likely), likely)
    return finding(shapes[0], data_bytes(shapes[0]), size.bytes)


@lru_cache(maxsize=1 << 12)
def _tpu_layout(shape: Shape, tile: tuple[int, ...], size: Amount) -> Shape | None:
    """An array that was printed without tiles, in a layout with this tile and of this size."""
    if shape.layout.tiles or (len(tile) == 2) != (shape.rank > 1):
        return None
    rows, bits = tile[0] if shape.rank > 1 else 8, shape.dtype.bits
    if rows > max(8, 256 // bits):  # only narrow types have tall tiles
        return None
    layout = replace(shape.layout, tiles=(tile,), element_bits=bits if bits < 8 else 0)
    for likely in reorderings(replace(shape, layout=layout)) or ():
        # A short tile is for a short dimension.
        usual = rows >= 8 or likely.dims[likely.layout.minor_to_major[1]] <= rows
        if usual and size.allows(padded_bytes(likely)):
            return likely
    return None
