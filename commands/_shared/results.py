"""How a run is shown: its arrays, and how they compare."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from xlatools.text import counted
from xlatools.values.deferred import Array, np

from .report import Report, table

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.run import Check, Run
    from xlatools.values.compare import OutputComparison


def run_report(run: Run) -> Report:
    """The report of any command that computes."""
    if run.text is not None:
        return Report.of_text(run.text)
    return Report(run.to_json, lambda console: show_run(console, run), int(not run.ok), run.notes)


def show_run(console: Console, run: Run) -> None:
    from xlatools.values.arrays import shape_of

    for r, outputs in enumerate(run.replicas):
        for i, output in enumerate(outputs):
            label = f"replica {r}, " * (len(run.replicas) > 1) + f"output {i}: " * (
                len(outputs) > 1 or len(run.replicas) > 1
            )
            console.print(f"{label}{shape_of(output)} on {run.device}", style="bold")
            if not run.saved:
                console.print(array_text(output, console.width))
    if run.saved:
        console.print(f"saved {counted(len(run.outputs), 'array')} in {run.saved}")
    for check in run.checks:
        show_check(console, check)


def array_text(array: Array, width: int = 80) -> str:
    """The values as nested lists, with the middle of a large array left out."""
    from xlatools.values.arrays import widened

    edge = 3 if array.ndim < 3 else 2 if array.ndim == 3 else 1
    return np.array2string(widened(array), width, 7, separator=", ", threshold=200, edgeitems=edge)


def show_check(console: Console, check: Check) -> None:
    outputs = check.comparison.outputs
    against = {"expected": "the expected values", "recorded": "the recorded result"}.get(
        check.against, check.against
    )
    compared = [output for output in outputs if output.status != "not comparable"]
    if not check.comparison.ok:
        console.print(f"MISMATCH against {against}", style="bold red")
    elif compared or not outputs:
        error = max((output.max_abs_error for output in compared), default=0)
        console.print(
            f"matches {against} ({f'largest error {error:.3g}' if error else 'exactly'})",
            style="green",
        )
    for i, output in enumerate(outputs):
        if output.status == "not comparable":
            console.print(
                f"output {i} is not comparable: it depends on a random opcode", style="yellow"
            )
        elif output.status == "rounding":
            differ = counted(output.mismatches, "element")
            console.print(
                f"output {i} has {differ} beyond the tolerance, which rounding explains",
                style="yellow",
            )
        elif output.status == "shape mismatch":
            console.print(
                f"output {i} is {output.shape or 'missing'}, not {output.expected_shape or 'absent'}"
            )
        elif output.status == "mismatch":
            _show_mismatch(console, i, output)


def _show_mismatch(console: Console, i: int, output: OutputComparison) -> None:
    from xlatools.values.literals import element_texts

    assert output.shape is not None
    size = output.shape.size
    share = output.mismatches / size
    console.print(
        f"output {i}, {output.shape}: {output.mismatches:,} of {counted(size, 'element')} differ ({share:.1%})"
    )
    rows = (
        [list(d.index), *element_texts(d.got), *element_texts(d.expected)] for d in output.worst
    )
    console.print(table(["index", ">got", ">expected"], rows))
    ulps = f", {output.max_ulp_error:,.0f} ULP" * output.shape.dtype.is_inexact
    console.print(
        f"largest errors: {output.max_abs_error:.3g} absolute, {output.max_rel_error:.3g} relative{ulps}"
    )
    # Rounded up, so that the figure that is printed does pass.
    passing = [
        f"{flag} {value * 1.01:.3g}{f' {other} {kept * 1.01:.3g}' * bool(kept)}"
        for flag, value, other, kept in (
            ("--atol", output.passing_atol, "--rtol", output.rtol),
            ("--rtol", output.passing_rtol, "--atol", output.atol),
        )
        if isfinite(value)
    ]
    console.print(
        f"would pass with {', or '.join(passing)}" if passing else "no tolerance would pass"
    )
