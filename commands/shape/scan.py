"""`shape scan`."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from xlatools.diagnostics import Note
from xlatools.files import display_name, read_text
from xlatools.shapes.memory import padded_bytes
from xlatools.shapes.scan import Finding, SourceTotal, by_source, is_padded, scan
from xlatools.shapes.totals import Totals, stated_totals
from xlatools.text import bytes_text, counted, elided, listed, shortened

from .._cli.output import Report, printable
from .._options import argument
from .._views.tables import tail
from ._describe import growth_text, padding_json, padding_rows, to_json

_SHOWN = 10
_STATED = ("total", "capacity", "argument", "output", "temporary")
_NOTHING = Note(
    "no-shapes",
    "found no shapes; recent TPU compilers put their memory report in their log, not in the "
    "exception, so run again with TPU_STDERR_LOG_LEVEL=0 and scan that output",
)
_NOTHING_AT_RUN_TIME = Note(
    "no-shapes", "found no shapes; `hlo stats` lists the buffers at the peak of the module's dump"
)
_GPU = re.compile(r"GPU_\d|bfc_allocator|gpu_hlo_schedule|BufferAssignment stats|CUDA")
_NO_TILES = Note(
    "no-tiles",
    "the text shows no tiles and no padding; `shape --target tpu:v5e SHAPE` says what a TPU "
    "would do with a shape",
)


def command(
    file: Annotated[str, argument("FILE", "An out-of-memory report, any log or dump, or -.")],
    top: Annotated[
        int | None,
        typer.Option(
            "--top", metavar="N", min=1, help=f"List N shapes. Default: {_SHOWN}; in JSON, all."
        ),
    ] = None,
) -> Report:
    """Rank the shapes in an out-of-memory report by bytes wasted or held.

    Example: xlatools shape scan oom.log

    Starts with the report's own totals. Says which dimension of each shape is padded, and which
    order of dimensions would be padded least. Where padding is not the cause, as on a GPU, it
    totals the report by shape and by source line.
    """
    text = read_text(file)
    findings, warnings = scan(text, display_name(file))
    allocated = [finding for finding in findings if finding.allocations]
    wasted = sum(finding.total_wasted_bytes for finding in allocated or findings)
    count = sum(finding.allocations for finding in allocated)
    scope = counted(count, "allocation") if count else "one array of each"
    held, stated = sum(finding.total_bytes for finding in allocated), stated_totals(text)
    sources, most = by_source(allocated), top or _SHOWN
    shapes = counted(len(findings), "shape")
    notes = (
        []
        if findings
        else [_NOTHING_AT_RUN_TIME if stated.request or _GPU.search(text) else _NOTHING]
    )
    if is_padded(findings):
        shown = f"{shapes}; padding wastes {bytes_text(wasted)} in {scope}\n" + _table(
            findings, most
        )
        if findings and not any(f.wasted_bytes or f.shape.layout.tiles for f in findings):
            notes.append(_NO_TILES)
    else:
        shown = f"{shapes}; the report lists {bytes_text(held)} in {scope}\n"
        shown += _totals_table(allocated, held, most)
    return Report(
        lambda: {
            "shapes": [_to_json(finding) for finding in findings[:top]],
            "allocations": count,
            "wasted_bytes": wasted,
            "total_bytes": held,
            **{f"stated_{name}_bytes": getattr(stated, name) for name in _STATED},
            "memory_space": stated.space,
            "arguments_fit": stated.arguments_fit,
            "sources": [total._asdict() for total in sources[:top]],
        },
        _stated_text(stated) + (shown + _sources_table(sources, held, most) if findings else ""),
        notes=notes,
        errors=warnings,
    )


def _stated_text(stated: Totals) -> str:
    """The report's own totals, which its list of the largest allocations does not add up to."""
    parts = {
        "arguments and outputs": None if stated.argument else stated.passed,
        "arguments": stated.argument,
        "outputs": stated.output,
        "temporaries": stated.temporary,
    }
    known = [f"{name} {bytes_text(size)}" for name, size in parts.items() if size]
    lines = [f"  {', '.join(known)}"] if known else []
    if needed := stated.total or sum(filter(None, parts.values())):
        needs = ("" if stated.total else "at least ") + bytes_text(needed)
        space = f" of {stated.space}" if stated.space else ""
        has = f", and {bytes_text(stated.capacity)} is available" if stated.capacity else ""
        lines.insert(0, f"the program needs {needs}{space}{has}")
    elif stated.request:
        lines.append(f"there was no room for an allocation of {bytes_text(stated.request)}")
    if stated.arguments_fit is False:
        lines.append("the arguments alone do not fit: shard or shrink them; no checkpoint can help")
    elif stated.passed:
        lines.append("the arguments and outputs alone do not fit; no checkpoint can help")
    return "".join(f"{line}\n" for line in lines)


def _is_explained(finding: Finding) -> bool:
    """True if the finding's layout, printed or inferred, has the size that the report gives."""
    return padded_bytes(finding.likely or finding.shape) == finding.padded_bytes


def _to_json(finding: Finding) -> dict[str, Any]:
    unknown = {"padding": None, "least_padded": None}
    return {
        **to_json(finding.shape),
        **(padding_json(finding.likely or finding.shape) if _is_explained(finding) else unknown),
        "bytes": finding.bytes,
        "padded_bytes": finding.padded_bytes,
        "wasted_bytes": finding.wasted_bytes,
        "allocations": finding.allocations,
        "total_wasted_bytes": finding.total_wasted_bytes,
        "total_bytes": finding.total_bytes,
        "sources": list(dict.fromkeys(filter(None, finding.sources))),
        "line": finding.line,
        "operator": finding.operator,
        "likely_layout": finding.likely and str(finding.likely.layout),
        "shared_with": [shape.text() for shape in finding.shared_with],
    }


def _table(findings: Sequence[Finding], most: int) -> str:
    row = "{:>10} {:>10} {:>8} {:>5}  {}".format
    lines = ["", row("wasted", "each takes", "growth", "count", "shape")]
    for finding in findings[:most]:
        shape = finding.shape
        lines.append(
            row(
                bytes_text(finding.total_wasted_bytes),
                bytes_text(finding.padded_bytes),
                growth_text(finding.bytes, finding.padded_bytes) if finding.bytes else "-",
                finding.allocations or "-",
                shape.text(layout=shape != shape.without_layout()),
            )
        )
        lines += (f"{'':12}{label}: {text}" for label, text in _details(finding))
    return _text(lines, len(findings) - most)


def _totals_table(findings: Sequence[Finding], held: int, most: int) -> str:
    row = "{:>10} {:>6} {:>10} {:>5}  {}".format
    lines = ["", row("total", "share", "each takes", "count", "shape")]
    for finding in findings[:most]:
        total, each = bytes_text(finding.total_bytes), bytes_text(finding.padded_bytes)
        share = _share(finding.total_bytes, held)
        lines.append(row(total, share, each, finding.allocations, str(finding.shape)))
        if finding.operator:
            label = "operator" if finding.allocations == 1 else "first from"
            lines.append(f"{'':12}{label}: {elided(finding.operator, 56)}")
    return _text(lines, len(findings) - most)


def _sources_table(sources: Sequence[SourceTotal], held: int, most: int) -> str:
    row = "{:>10} {:>6} {:>5}  {}".format
    lines = ["", row("total", "share", "count", "source")]
    lines += (
        row(bytes_text(size), _share(size, held), count, tail(source or "(unknown)", 55))
        for source, count, size in sources[:most]
    )
    return _text(lines, len(sources) - most) if sources else ""


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else ""


def _text(lines: list[str], more: int) -> str:
    rest = [f"and {more:,} more; --top N shows them"] if more > 0 else []
    return "".join(printable(line) + "\n" for line in [*lines, *rest])


def _details(finding: Finding) -> list[tuple[str, str]]:
    rows = []
    if finding.operator:
        rows.append(("operator", shortened(finding.operator, 58)))
    if not finding.wasted_bytes:
        return rows
    if finding.shared_with:
        rows.append(("shared with", listed(finding.shared_with, 2)))
    if finding.likely:
        rows.append(("likely layout", f"{finding.likely.layout}, judging by the size"))
    if not _is_explained(finding):
        return [*rows, ("cause", "unknown: the size is the report's, not the layout's")]
    return rows + padding_rows(finding.likely or finding.shape)
