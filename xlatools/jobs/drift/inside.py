"""What the intermediate values of two runs show: where they part, and how the error grows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xlatools.diagnostics import EngineError, Note
from xlatools.harness.judge import Verdict
from xlatools.harness.options import RunOptions
from xlatools.harness.result import Result
from xlatools.jobs.drift.batch import Batch
from xlatools.jobs.drift.distance import error
from xlatools.jobs.drift.divergence import (
    Divergence,
    agree,
    first_divergence,
    have_same_bits,
    in_a_fusion,
)
from xlatools.jobs.drift.growth import ScopeErrors, by_scope
from xlatools.jobs.drift.kernel_lines import in_a_kernel
from xlatools.jobs.drift.pairing import ALIKE, pair
from xlatools.jobs.drift.programs import Originals
from xlatools.jobs.drift.recording import Node, Recording, sample_size
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.runtime.devices import INTERPRETED
from xlatools.values.arrays import in_double


@dataclass(frozen=True)
class Inside:
    counts: tuple[int, int]
    """How many of each side's values depend on an argument."""
    paired: int
    errors: Mapping[Node, float]
    """The errors of the paired values, on the side whose scopes say more."""
    scopes: Sequence[ScopeErrors]
    divergence: Divergence | None


def look_inside(
    runs: Sequence[Result],
    mismatch: Verdict | None,
    batch: Batch | None,
    options: RunOptions,
    depth: int | None,
    notes: list[Note],
) -> Inside:
    """A divergence is sought only for a `mismatch`. Raises EngineError."""
    outputs, holder = (mismatch.comparison.outputs, mismatch.replica or 0) if mismatch else ((), 0)
    wrong = [i for i, output in enumerate(outputs) if output.status == "mismatch"]
    cases = [run.case for run in runs if run.case]
    keeps_bits = bool(wrong) and not options.tolerance.is_default
    most = sample_size([case.module for case in cases])
    record = partial(Recording, most=most, timeout=options.timeout, holder=holder)
    shows = [
        run.name in INTERPRETED or (run.can_be_audited and not has_manual_regions(case.module))
        for run, case in zip(runs, cases, strict=True)
    ]

    def recording(side: int) -> Recording:
        run, name, found = runs[side], "AB"[side], None
        rows = batch if batch and batch.larger == side else None
        # The reference's bits are not a device's, so either both sides have a device's or neither.
        if all(shows) if keeps_bits else shows[side]:
            with suppress(EngineError):
                found = record(cases[side], run.engine, batch=rows, keeps_bits=keeps_bits)
        if found is None:
            found = record(cases[side], None, batch=rows, keeps_bits=keeps_bits)
            hidden = "them" if not shows[side] or all(shows) else "the other's"
            text = f"the values inside {name} are the reference's: {run.name} cannot show {hidden}"
            notes.append(Note("reference-values", text))
        if not found.is_whole:
            notes.append(Note("long-loop", f"the later trips of a loop in {name} were not paired"))
        return found

    a, b = recording(0), recording(1)
    partners, divergence = pair(a, b), None
    if keeps_bits and not (options.atol or options.rtol):
        divergence = _in_bits(a, b, partners, wrong)
    if wrong and not (divergence and divergence.error <= ALIKE):
        a.measure_noise(Originals(cases[1]))
        b.measure_noise(Originals(cases[0]))
        divergence = first_divergence(a, b, partners, wrong)
        if keeps_bits and not divergence:
            # It is all rounding, so a pair that differs by more is no pair, as in a reordered sum.
            divergence = _in_bits(a, b, {x: y for x, y in partners.items() if agree(x, y)}, wrong)
        elif divergence and any(case.kernels for case in cases):
            got, expected = (run.outputs[holder] for run in runs)
            alike = (i for i in wrong if got[i].shape == expected[i].shape)
            differences = {i: in_double(got[i]) - in_double(expected[i]) for i in alike}
            divergence = in_a_kernel(divergence, a, b, partners, differences)
    if keeps_bits and not divergence and all(shows):
        divergence = in_a_fusion(a, b, partners, wrong)
    shown = max(a, b, key=lambda side: len({node.place.scope for node in side.nodes}))
    if divergence and divergence.only_in:
        shown = a if divergence.only_in == "a" else b
    errors = {x: error(x.sample, partners[x].sample) for x in shown.nodes if x in partners}
    if divergence:
        errors[divergence.a if shown is a else divergence.b] = divergence.error
    ours, theirs = (sum(node.varies for node in side.nodes) for side in (a, b))
    scopes = by_scope(shown, errors, depth)
    return Inside((ours, theirs), len(partners) // 2, errors, scopes, divergence)


def _in_bits(
    a: Recording, b: Recording, partners: Mapping[Node, Node], wrong: Collection[int]
) -> Divergence | None:
    found = first_divergence(a, b, partners, wrong, have_same_bits)
    return found and found._replace(in_bits=True)
