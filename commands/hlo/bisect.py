"""`hlo bisect`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError
from xlatools.text import counted, listed

from .._cli.output import Report, findings, progress
from .._options import flag
from .._options.engine import Conclusive, Debugging, options_of, runner_of
from .._options.inputs import Adapting, Arguments, ModuleFile, Pick
from .._views.places import iteration_text, show_place
from .._views.verdicts import show_audit, show_verdict
from ._releases import JaxRange, search_releases

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.ir.places import Place
    from xlatools.jobs.debug.bisect import Bisection

MAIN_OPTIONS = "--device --against --arg --args --expect --atol --rtol --no-passes --jax --module"


def command(
    file: ModuleFile,
    arguments: Arguments,
    adapting: Adapting,
    pick: Pick,
    engines: Debugging,
    no_passes: Annotated[bool, flag("--no-passes", "Do not search the compiler's passes.")] = False,
    conclusive: Conclusive = False,
    jax: JaxRange = None,
    as_is: Annotated[
        bool, flag("--as-is", "With --jax, run an optimised module unchanged.")
    ] = False,
) -> Report:
    """Find the instruction and the pass behind a wrong answer.

    Example: xlatools hlo bisect model.hlo --args inputs.npz

    Names the first instruction at which --device departs from --against or crashes, tells rounding
    from a fault, and lists the compiler passes whose removal cures it. Exits 1 on a fault.
    """
    if jax is not None and engines.expect:
        raise InputError("usage", "--jax and --expect exclude each other", "give one of them")
    if jax is not None:
        return search_releases(
            jax,
            file,
            arguments,
            pick,
            options_of(engines, adapting, as_is=as_is, conclusive=conclusive),
        )
    runner = runner_of(engines, adapting, as_is=as_is)
    from xlatools.formats.load import read_file
    from xlatools.harness.case import editable_case
    from xlatools.harness.judge import Verdict
    from xlatools.harness.wording import doubts_about
    from xlatools.jobs.debug.bisect import bisect
    from xlatools.jobs.debug.oracle import Oracle

    given = arguments.given()
    case = editable_case(read_file(file, pick.selection(given)), given, runner.options)
    oracle = Oracle(runner.engines, replace(runner.options.tolerance, excuses_rounding=True))
    expected = runner.expected_outputs(case.module)
    with progress() as advance:
        found = bisect(
            oracle,
            case,
            search_passes=not no_passes,
            audit=engines.audit,
            expected=expected,
            advance=advance,
        )
    outcome, device, against = found.outcome, oracle.device.name, oracle.against_name
    doubts = (
        doubts_about(
            [Verdict(against, outcome.comparison)], conclusive, runner.options.names_device
        )
        if outcome.comparison is not None and outcome.is_fine
        else []
    )
    show = partial(_show, found=found, device=device, against=against)
    return Report(
        lambda: {**found.to_json(), "device": device, "against": against},
        show,
        int(not outcome.is_fine or any(doubt.is_error for doubt in doubts)),
        [*case.notes, *found.notes],
        doubts,
        confirms=True,
        findings=() if outcome.is_fine else findings("mismatch", show, found.place, file),
    )


def _show(console: Console, found: Bisection, device: str, against: str) -> None:
    from xlatools.harness.judge import Verdict
    from xlatools.jobs.debug.guilty_passes import partitioning_text

    outcome = found.outcome
    source, at = "the expected values" if against == "expected" else against, found.place
    summary = {
        "agrees": f"{device} agrees with {source}",
        "rounding": f"{device} differs from {source}, but no more than rounding explains",
        "inconclusive": f"the outputs do not tell whether {device} agrees with {source}",
        "mismatch": f"{device} departs from {source}{' at' if at else ''}",
    }.get(outcome.kind, f"{outcome.message}{', at' if at else ''}")
    style = (
        "yellow" if outcome.kind == "inconclusive" else "green" if outcome.is_fine else "bold red"
    )
    console.print(f"{found.verdict}: {summary}", style=style)
    if at:
        _show_location(console, found, at)
    shown = found.local if at else outcome
    if shown and shown.comparison is not None:
        where = "" if shown.replica is None or shown.is_fine else f" on device {shown.replica}"
        show_verdict(console, Verdict(against, shown.comparison), where)
    if found.audit and not at:
        show_audit(console, found.audit)
    if found.only_when_partitioned is not None:
        console.print(partitioning_text(found.only_when_partitioned))
    if found.passes and not found.workarounds:
        console.print(f"the guilty pass is the partitioner, {found.passes[0]}", style="bold")
    elif found.passes_tried is not None:
        tried = counted(len(found.passes_tried), "pass", "passes")
        cured = (
            "disabling any one of these cures it:"
            if found.passes
            else "disabling no single one cures it"
        )
        console.print(f"{tried} changed the module; {cured}")
        for line in found.workarounds:
            console.print(f"  {line}", style="bold")


def _show_location(console: Console, found: Bisection, place: Place) -> None:
    show_place(console, place)
    for outer in reversed(found.inside):
        x = outer.instruction
        console.print(f"  inside {x.name} ({x.opcode}){iteration_text(outer)}")
    if found.confirmed:
        console.print("confirmed: it fails on its own, given the right operands")
    else:
        console.print("only a region: it does not fail on its own, but these do together:")
        console.print(f"  {listed((member.instruction.name for member in found.region), 12)}")
