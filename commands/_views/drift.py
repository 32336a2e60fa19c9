"""How two modules compare, and which roundings cost most."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from os.path import basename
from typing import TYPE_CHECKING

from xlatools.text import counted, elided, listed

from .places import instruction_text, iteration_text
from .tables import show_section, tail
from .verdicts import show_verdict

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.ir.places import Place
    from xlatools.jobs.drift.cases import Unlike
    from xlatools.jobs.drift.divergence import Divergence
    from xlatools.jobs.drift.inside import Inside
    from xlatools.jobs.drift.job import Compared
    from xlatools.jobs.drift.metrics import Metric
    from xlatools.jobs.drift.ranking import Ranking

_UNEXPLAINED = 4
_METRICS = 3


def _figure(error: float) -> str:
    return f"{error:.1e}" if error else "0"


def show_compared(console: Console, compared: Compared, top: int) -> None:
    """What was asked for comes first: a gate's outcome, the logits' figures, or else the verdict."""
    measures, inside = compared.measures, compared.inside
    if measures.gates:
        limits = listed(f"{flag} {limit:g}" for flag, limit in measures.gates.items())
        text, style = ("within", "green") if compared.ok else ("NOT WITHIN", "bold red")
        console.print(f"{text} {limits}", style=style)
    if measures.gates or measures.logits:
        _show_metrics(console, compared.metrics)
    if not measures.gates:
        verdict = compared.verdict
        where = "" if verdict.replica is None else f" on device {verdict.replica}"
        show_verdict(console, replace(verdict, against="B"), where, brief=True)
    if not (measures.gates or measures.logits):
        _show_metrics(console, compared.metrics)
    for n, (file, device) in enumerate(zip(compared.files, compared.devices, strict=True)):
        sizes = compared.batch and compared.batch.sizes
        rows = f", {min(sizes):,} of {counted(sizes[n], 'row')}" if sizes else ""
        where = f" as {device}" if device == "recorded" else f" on {device}"
        console.print(f"{'AB'[n]}: {elided(file, 76 - len(where + rows))}{where}{rows}")
    _show_arguments(console, list(compared.unlike()))
    if inside is None:
        return
    if inside.divergence:
        _show_divergence(console, inside.divergence)
    elif not measures.gates and compared.verdict.comparison.status == "mismatch":
        console.print("\nno pair of values inside shows the difference")
        console.print("if a device is at fault, `hlo bisect` on each module finds out", style="dim")
    _show_scopes(console, inside, top)


def _show_metrics(console: Console, metrics: Sequence[Metric]) -> None:
    """A line for each of the outputs that are furthest apart."""
    measured = [x for x in metrics if x.relative_error is not None]
    measured.sort(key=lambda x: (x.kl is None, -(x.relative_error or 0)))
    for x in measured[:_METRICS]:
        figures = [f"relative error {x.relative_error:.3g}"]
        figures += [] if x.cosine is None else [f"cosine {x.cosine:.6g}"]
        figures += [] if x.kl is None else [f"KL {x.kl:.3g}", f"same top choice {x.top1:.1%}"]
        name, text = f"{tail(x.path or x.name, 60)}:" * (len(metrics) > 1), ", ".join(figures)
        gap = " " if len(name + text) < 80 else "\n  "
        console.print(*filter(None, [name, text]), sep=gap)
    if rest := measured[_METRICS:]:
        largest = max(x.relative_error or 0 for x in rest)
        console.print(f"and {counted(len(rest), 'more output')}, within {largest:.3g}", style="dim")


def _show_arguments(console: Console, unlike: Sequence[Unlike]) -> None:
    """One line for the arguments whose values differ, and one for those of another form."""
    changed = sorted((x for x in unlike if x.error is not None), key=lambda x: -(x.error or 0))
    for group in filter(None, (changed, [x for x in unlike if x.error is None])):
        x = group[0]
        how = f"is {x.a} in A, {x.b} in B" if x.a and x.b else f"is in {'A' if x.a else 'B'} only"
        if x.error is not None:
            is_share = not str(x.a).startswith(("f", "bf", "c"))
            how = (
                f"differs in {x.error:.0%} of its elements"
                if is_share
                else f"differs by {x.error:.2g}"
            )
        more = f"; {len(group) - 1:,} more differ" if len(group) > 1 else ""
        console.print(f"argument {x.name} {how}{more}", style="yellow")


def _show_scopes(console: Console, inside: Inside, top: int) -> None:
    """Show the scopes; of too many, those in which the error grows by the largest factor."""
    scopes, (a, b) = inside.scopes, inside.counts
    paired = f"paired {inside.paired:,} values, of {a:,} in A and {b:,} in B"
    if len(scopes) < 2 or not (any(inside.errors.values()) and any(x.error_out for x in scopes)):
        console.print(paired)
        return
    floor = min(error for error in inside.errors.values() if error)
    growing = sorted(scopes, key=lambda x: -x.error_out / max(x.error_in, floor))[:top]
    growing = [x for x in growing if x.error_out or len(scopes) <= top]
    rows = (
        [tail(str(x.layer), 50), _figure(x.error_in), _figure(x.error_out), f"{x.paired:,}"]
        for x in scopes
        if x in growing
    )
    headers = ["scope", ">in", ">out", ">paired"]
    show_section(
        console, f"Relative error by scope: {paired}", headers, rows, len(scopes) - len(growing)
    )


def _show_divergence(console: Console, found: Divergence) -> None:
    what = "first difference in bits" if found.in_bits else "first divergence"
    where = f" in {found.place.scope}" if found.place.scope.layers else ""
    heading = f"{what}{where}{iteration_text(found.place)}: relative error {_figure(found.error)}"
    console.print(f"\n{heading}", style="bold red")
    for side, node in (("a", found.a), ("b", found.b)):
        remark = ""
        if found.only_in:
            remark = " alone has" if found.only_in == side else " goes on from"
        elif found.suspects and node.place is found.place:
            remark = " most likely goes wrong at"
        elif found.suspects:
            remark = "'s first value that the kernel lacks"
        span = node.place.instruction.span()
        line = node.place.source or (span and f"{span.source.name}:{span.position.line}")
        console.print(f"{side.upper()}{remark}: {tail(str(line or ''), 38)}".rstrip())
        console.print(f"  {instruction_text(node.place, 78)}", style="bold")
    if others := [basename(str(line)) for line in found.suspects[1:]]:
        console.print(f"no value clears these lines either: {listed(others, 12)}")


def show_ranking(console: Console, ranking: Ranking) -> None:
    from xlatools.ir.places import Place

    console.print(f"relative error against f64: {_figure(ranking.error)}")
    if ranking.error > _UNEXPLAINED * ranking.explained:
        text = f"the reference's rounding, which is ranked, gives only {_figure(ranking.explained)}"
        console.print(text, style="yellow")
    if ranking.instructions:
        rows = (
            [_figure(error), *_cells(place)]
            for place, error in ranking.instructions
            if isinstance(place, Place)
        )
        title = "Error in the outputs if only this instruction rounds"
        show_section(console, title, [">error", "instruction", "opcode", "type", "from"], rows)
    if len(ranking.scopes) > 1:
        rows = ([_figure(error), tail(str(layer), 60)] for layer, error in ranking.scopes)
        show_section(console, "If only this scope rounds", [">error", "scope"], rows)
    if not ranking.is_complete:
        console.print("the time ran out before all were ranked; raise --timeout", style="yellow")


def _cells(place: Place) -> list[str]:
    x = place.instruction
    origin = " ".join(filter(None, [tail(str(place.scope), 30), basename(str(place.source or ""))]))
    types = ", ".join(dict.fromkeys(str(leaf.dtype) for leaf in x.shape.arrays()))
    return [x.name, x.opcode, types, origin]
