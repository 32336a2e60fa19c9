"""How comparisons and audits are shown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import isfinite
from typing import TYPE_CHECKING

from xlatools.text import counted, listed

from .._cli.output import table
from .places import show_place

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.harness.audit.audit import Audit
    from xlatools.harness.judge import Verdict
    from xlatools.values.causes import Cause
    from xlatools.values.compare import OutputComparison

_FAULTS_SHOWN = 3
"""So many wrong outputs or instructions are shown in full, and the rest only named."""


def largest_error(verdict: Verdict) -> float:
    return max((x.max_abs_error for x in verdict.comparison.outputs if x.conclusive), default=0)


def show_verdict(console: Console, verdict: Verdict, where: str = "", brief: bool = False) -> None:
    """The verdict in a line, then the first outputs that are wrong, then remarks on the others.

    A `brief` one shows one wrong output, without its elements, and names rounding.
    """
    comparison, against = verdict.comparison, verdict.source
    outputs, judged = comparison.outputs, f"{comparison.judged:,} of {comparison.elements:,}"
    if comparison.is_wrong:
        console.print(f"MISMATCH against {against}{where}", style="bold red")
        _show_wrong(console, outputs, brief)
    elif comparison.status == "inconclusive":
        console.print(f"INCONCLUSIVE against {against}: judged {judged} elements", style="yellow")
    elif not outputs or any(output.conclusive for output in outputs):
        error = largest_error(verdict)
        how = f"largest error {error:.3g}" if error else "exactly"
        share = f" in {judged} elements" if comparison.judged < comparison.elements else ""
        but = " apart from rounding" if brief and comparison.status == "rounding" else ""
        console.print(f"matches {against}{but} ({how}){share}", style="green")
    for remark in _remarks(outputs):
        console.print(remark, style="yellow")


def _show_wrong(console: Console, outputs: Sequence[OutputComparison], brief: bool) -> None:
    from xlatools.harness.wording import mismatch_text

    wrong = [i for i, output in enumerate(outputs) if output.is_wrong]
    shown = 1 if brief else _FAULTS_SHOWN
    for i in wrong[:shown]:
        output = outputs[i]
        if output.status == "shape mismatch":
            console.print(mismatch_text(i, output))
        else:
            share = output.mismatches / output.elements
            console.print(f"{mismatch_text(i, output)} ({share:.1%})")
            if not brief:
                _show_errors(console, output)
            elif output.reason:
                console.print(output.reason)
            _show_passing(console, output)
    if others := wrong[shown:]:
        console.print(f"also wrong: {_names(outputs, others)}")
    if passing := sum(output.passes for output in outputs):
        verb = "matches" if passing == 1 else "match"
        console.print(f"{passing:,} of {counted(len(outputs), 'output')} {verb}")


def _remarks(outputs: Sequence[OutputComparison]) -> Iterator[str]:
    """What was not judged, or passed only as rounding. Outputs with one cause share a line."""
    from xlatools.harness.wording import outputs_text

    def have(numbers: Sequence[int], count: int) -> str:
        verb = "has" if len(numbers) == 1 else "have"
        return f"{_names(outputs, numbers)} {verb} {counted(count, 'element')}"

    unjudged: dict[tuple[str, Cause | None], list[int]] = {}
    partly_judged: dict[Cause | None, list[int]] = {}
    for i, output in enumerate(outputs):
        if not output.conclusive:
            unjudged.setdefault((output.status, output.cause), []).append(i)
        elif not output.is_wrong and output.judged < output.elements:
            partly_judged.setdefault(output.cause, []).append(i)
    for (status, _), numbers in unjudged.items():
        yield f"{outputs_text(numbers)} {status}: {_reason(outputs, numbers)}"
    if rounded := [i for i, x in enumerate(outputs) if x.status == "rounding" and x.mismatches]:
        differ = sum(outputs[i].mismatches for i in rounded)
        yield f"{have(rounded, differ)} beyond the tolerance, which rounding explains"
    for numbers in partly_judged.values():
        left_out = sum(outputs[i].elements - outputs[i].judged for i in numbers)
        yield f"{have(numbers, left_out)} that could not be judged: {_reason(outputs, numbers)}"


def _names(outputs: Sequence[OutputComparison], numbers: Sequence[int]) -> str:
    from xlatools.harness.wording import output_name

    if len(numbers) == 1:
        return output_name(numbers[0], outputs[numbers[0]].path)
    return f"outputs {listed(numbers)}"


def _reason(outputs: Sequence[OutputComparison], numbers: Sequence[int]) -> str:
    """The reason of outputs that have one cause. If its details differ, the first stands for all."""
    first = outputs[numbers[0]].reason
    is_shared = all(outputs[i].reason == first for i in numbers)
    return f"{first}" if is_shared else f"in output {numbers[0]}, for one, {first}"


def _show_errors(console: Console, output: OutputComparison) -> None:
    from xlatools.values.literals import element_texts

    is_inexact = bool(output.shape and output.shape.dtype.is_inexact)
    headers = ["index", ">got", ">expected"]
    rows = [
        [list(d.index), *element_texts(d.got), *element_texts(d.expected)] for d in output.worst
    ]
    if is_inexact and any(difference.allowed for difference in output.worst):
        headers.append(">rounding explains")
        for row, difference in zip(rows, output.worst, strict=True):
            row.append(f"{difference.allowed:.2g}")
    console.print(table(headers, rows))
    ulps = f", {output.max_ulp_error:,.0f} ULP" if is_inexact else ""
    errors = f"{output.max_abs_error:.3g} absolute, {output.max_rel_error:.3g} relative{ulps}"
    console.print(f"largest errors: {errors}")
    if output.reason:
        console.print(output.reason)


def _show_passing(console: Console, output: OutputComparison) -> None:
    options = [
        ("--atol", output.passing_atol, "--rtol", output.rtol),
        ("--rtol", output.passing_rtol, "--atol", output.atol),
    ]
    if not output.passing_atol:  # it is within the table's tolerances, which did not apply
        options = [("--atol", output.max_abs_error, "", 0), ("--rtol", output.max_rel_error, "", 0)]
    # Rounded up, so that the figure that is printed does pass.
    passing = [
        f"{flag} {value * 1.01:.3g}{f' {other} {kept * 1.01:.3g}' if kept else ''}"
        for flag, value, other, kept in options
        if isfinite(value)
    ]
    text = f"would pass with {', or '.join(passing)}" if passing else "no tolerance would pass"
    console.print(text)


def show_audit(console: Console, audit: Audit) -> None:
    checked = f"{audit.checked:,} of {counted(audit.instructions, 'instruction')}"
    if audit.faults:
        found = counted(len(audit.faults), "FAULT", "FAULTS")
        console.print(f"the audit of {checked} found {found}", style="bold red")
    else:
        style = "green" if audit.checked == audit.instructions else "yellow"
        console.print(f"the audit of {checked} found no fault", style=style)
    for fault in audit.faults[:_FAULTS_SHOWN]:
        show_place(console, fault.place)
        if len(fault.region) > 1:
            console.print(f"  compiled together: {listed(fault.region, 12)}")
        _show_errors(console, fault.comparison)
    if others := [fault.place.instruction.name for fault in audit.faults[_FAULTS_SHOWN:]]:
        console.print(f"also wrong: {listed(others, 12)}")
