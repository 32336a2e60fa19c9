"""The collectives of a module, by the user's lines."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from os.path import basename
from typing import TYPE_CHECKING

from xlatools.analysis.cost.collectives import Collective, Part, totals
from xlatools.ops.distributed.meshes import groups_text
from xlatools.text import bytes_text, counted, shortened

from .._cli.output import show_rest
from .tables import tail

if TYPE_CHECKING:
    from rich.console import Console

_Pairs = list[tuple[Collective, Part]]

_WIDTH = 80
_TOTALS = {
    "axes": "by axis: ",
    "pass": "by pass: ",
    "scope": "by layer: ",
    "constraint": "to or from a sharding constraint: ",
}


def show_collectives(console: Console, collectives: Sequence[Collective], most: int) -> None:
    """The totals, and a row for each line, pass and resharding, the largest first."""
    if not collectives:
        return
    total, sums = bytes_text(sum(each.bytes for each in collectives)), totals(collectives)
    title = f"{counted(len(collectives), 'collective')}, on {total} from each device"
    console.print(f"\n{title}", style="bold")
    sums["constraint"] = {basename(line): size for line, size in sums["constraint"].items()}
    for key, label in _TOTALS.items():
        if sums[key]:
            console.print(_totals_text(label, sums[key]))
    rows: dict[object, _Pairs] = defaultdict(list)
    for collective in collectives:
        for part in collective.parts:
            origin, reshard = part.origin, part.reshard
            move = reshard[1:] if reshard else (collective.opcode, _axes_text(collective))
            rows[origin.source or origin.scope, origin.scope.direction, move].append(
                (collective, part)
            )
    for pairs in sorted(rows.values(), key=_bytes, reverse=True)[:most]:
        _show_row(console, pairs)
    show_rest(console, len(rows) - most)


def _show_row(console: Console, pairs: _Pairs) -> None:
    origins = [part.origin for _, part in pairs]
    source = basename(str(origins[0].source or "(no line)"))
    opcodes = dict.fromkeys(collective.opcode for collective, _ in pairs)
    axes = dict.fromkeys(x for each, _ in pairs for x in each.axes or [_axes_text(each)])
    runs = sum({collective.name: collective.runs for collective, _ in pairs}.values())
    layer = tail(_layer_text([x.scope.layers for x in origins]), 28)
    size = f"{bytes_text(_bytes(pairs)):>9}"
    what = f"{runs:,} x {'+'.join(opcodes)} over {','.join(axes)}"
    lines = ["  ".join(filter(None, [size, source, layer, origins[0].scope.direction])), what]
    if reshard := pairs[0][1].reshard:
        arrays = len({part.reshard.array for _, part in pairs if part.reshard})
        array = tail(reshard.array, 30) + (f" and {arrays - 1:,} more" if arrays > 1 else "")
        lines.append(f"{array}: {reshard.before or 'partial'} -> {reshard.after or '?'}")
    if len(lines[0]) + len(what) + 2 <= _WIDTH:
        lines[:2] = [f"{lines[0]}  {what}"]
    console.print(*lines, sep=f"\n{'':11}")


def _bytes(pairs: _Pairs) -> int:
    return sum(part.bytes for _, part in pairs)


def _axes_text(collective: Collective) -> str:
    return ",".join(collective.axes) or shortened(groups_text(collective.devices), 32)


def _layer_text(scopes: Sequence[tuple[str, ...]]) -> str:
    """`block_*/mlp`, for the same layer of several blocks."""
    levels = (set(names) for names in zip(*scopes, strict=False))
    stems = (
        {re.sub(r"\d+", "*", x) for x in names} if len(names) > 1 else names for names in levels
    )
    return "/".join(names.pop() if len(names) == 1 else "*" for names in stems)


def _totals_text(label: str, sizes: Mapping[str, int]) -> str:
    """As many as fit on a line."""
    words = [f"{tail(name, 40)} {bytes_text(size)}" for name, size in sizes.items()]
    text = label + ", ".join(words)
    return text if len(text) <= _WIDTH else text[: text.rfind(", ", 0, _WIDTH - 4)] + ", ..."
