"""`hlo compare`: two modules, how far apart their outputs are, and whether that is rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import zip_longest
from typing import Any

from xlatools.diagnostics import Diagnostic, EngineError, Note, read_each
from xlatools.engines.base import Engine
from xlatools.engines.case import by_device, can_be_stacked
from xlatools.engines.choose import open_engines
from xlatools.engines.xla import parse_options
from xlatools.formats.latest import Latest
from xlatools.formats.load import Loaded, Selection, find_modules, read_file, read_found
from xlatools.harness.arguments import Given
from xlatools.harness.judge import Verdict, gravest
from xlatools.harness.options import RunOptions
from xlatools.harness.result import Result
from xlatools.harness.wording import doubts_about
from xlatools.ir.places import result_paths
from xlatools.jobs.drift.batch import Batch, on_shared_rows
from xlatools.jobs.drift.cases import Cases, Unlike, make_cases
from xlatools.jobs.drift.inside import Inside, look_inside
from xlatools.jobs.drift.metrics import Measures, Metric
from xlatools.jobs.drift.programs import judge_modules
from xlatools.ops.distributed.spread import spread_of
from xlatools.runtime.devices import INTERPRETED
from xlatools.text import counted
from xlatools.values.arrays import are_equal


@dataclass(frozen=True)
class Compared:
    files: tuple[str, str]
    devices: tuple[str, str]
    verdicts: Callable[[], Sequence[Verdict]]
    """Gives one for each device. They can take minutes, and a gate that holds needs none."""
    measures: Measures
    metrics: Sequence[Metric]
    batch: Batch | None
    unlike: Callable[[], Iterable[Unlike]]
    findings: Sequence[Diagnostic]
    """The gates that were broken, and what could not be judged."""
    notes: Sequence[Note]
    inside: Inside | None = None
    """None if the reference cannot follow one of the modules."""

    @property
    def verdict(self) -> Verdict:
        return gravest(self.verdicts())

    @property
    def ok(self) -> bool:
        passes = bool(self.measures.gates) or self.verdict.comparison.ok
        return passes and not any(finding.is_error for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        inside = self.inside
        sides = zip(
            "ab", self.files, self.devices, inside.counts if inside else (0, 0), strict=True
        )
        return {
            **{key: {"file": f, "device": d, "values": count} for key, f, d, count in sides},
            "comparison": self.verdict.to_json(),
            "metrics": [metric.to_json() for metric in self.metrics],
            "batch": self.batch and list(self.batch.sizes),
            "arguments": [argument.to_json() for argument in self.unlike()],
            "paired": inside.paired if inside else 0,
            "first_divergence": inside and inside.divergence and inside.divergence.to_json(),
            "scopes": [scope.to_json() for scope in inside.scopes] if inside else [],
        }


def compare_files(
    paths: Sequence[str],
    selection: Selection,
    given: Sequence[Given],
    options: RunOptions,
    depth: int | None,
    measures: Measures,
) -> Compared:
    """Two folders that recorded the calls of one module each are compared call by call."""
    found = [find_modules([path], selection, every_execution=True) for path in paths]
    ours, theirs = ({x.execution: x for x in each} for each in found)
    numbers = sorted(n for n in ours.keys() & theirs.keys() if n is not None)
    are_calls = all(len({x.module for x in each}) == 1 for each in found)
    if not (are_calls and numbers and len(ours) + len(theirs) == sum(map(len, found)) > 2):
        a, b = read_each(paths, lambda path: read_file(path, selection))
        return compare_modules(a, b, given, options, depth, measures)

    def compare(number: int, looks_inside: bool) -> Compared:
        pairs = zip((ours[number], theirs[number]), latest, strict=True)
        a, b = (read_found(file, selection, latest=kept) for file, kept in pairs)
        return compare_modules(a, b, given, options, depth, measures, looks_inside)

    latest, errors = (Latest(), Latest()), {}
    for number in numbers:
        if not (compared := compare(number, False)).ok:
            text = f"call {number} is the first of {counted(len(numbers), 'call')} to fail"
            break
        errors[number] = max((x.relative_error or 0 for x in compared.metrics), default=0)
    else:
        compared = compare(number := max(errors, key=errors.__getitem__), True)
        text = f"compared {counted(len(numbers), 'call')}, of which call {number} differs most"
    if alone := len(ours) + len(theirs) - 2 * len(numbers):
        text += f"; left out {counted(alone, 'call')} that one folder lacks"
    return replace(compared, notes=[*compared.notes, Note("executions", text)])


def compare_modules(
    a: Loaded,
    b: Loaded,
    given: Sequence[Given],
    options: RunOptions,
    depth: int | None = None,
    measures: Measures = Measures(),  # noqa: B008
    looks_inside: bool = True,
) -> Compared:
    """A runs on `options.device`, and so does B unless there is an `options.against`.

    Unless it `looks_inside`, values are paired only if the two fail.
    """
    options.validate()
    measures.validate(a.valid_module())
    engines = _engines(a, b, options)
    for seed in range(options.seed, options.seed + options.seeds):
        cases = make_cases(a, b, given, drawn := replace(options, seed=seed))
        pairs = zip(engines, (cases.a, cases.b), strict=True)
        runs = [Result.of(engine, case, options.timeout) for engine, case in pairs]
        compared = _judged(a, b, runs, cases, options, measures)
        is_wrong = not compared.ok if measures.gates else compared.verdict.comparison.is_wrong
        if is_wrong or not any(note.kind == "generated" for note in cases.notes):
            break
    notes = list(compared.notes)
    if seed > options.seed:
        text = (
            f"{drawn.drawing} repeats this" if is_wrong else f"tried seeds {options.seed} to {seed}"
        )
        notes.append(Note("runs", text))
    if any(x.name in INTERPRETED and x.case and spread_of(x.case.module).is_global for x in runs):
        text = "the reference partitions nothing, so only --device cpu would test the partitioner"
        notes.append(Note("unpartitioned", text))
    if compared.ok and not looks_inside:
        return replace(compared, notes=notes)
    try:
        verdict = compared.verdict if is_wrong else None
        inside = look_inside(runs, verdict, cases.batch, options, depth, notes)
    except EngineError as fault:
        inside = None
        notes.append(Note("outputs-only", f"no values were paired: {fault.diagnostics[0].message}"))
    return replace(compared, notes=notes, inside=inside)


def _judged(
    a: Loaded,
    b: Loaded,
    runs: Sequence[Result],
    cases: Cases,
    options: RunOptions,
    measures: Measures,
) -> Compared:
    sides, notes, batch = list(runs), list(cases.notes), cases.batch
    is_replay = not (options.device or options.against or options.xla or a.file == b.file)
    if is_replay and cases.a.recorded is not None and cases.b.recorded is not None:
        is_one_case = cases.a.is_like(cases.b)
        sides = [
            _as_recorded(x, name, is_one_case, notes) for x, name in zip(runs, "AB", strict=True)
        ]
    if batch:
        sides[batch.larger] = on_shared_rows(sides[batch.larger], sides[1 - batch.larger])
    left, right = sides
    pooled = batch.pooled if batch else frozenset()

    @cache
    def verdicts() -> list[Verdict]:
        found = judge_modules(left, right, options.tolerance, pooled)
        return [replace(verdict, against=b.file) for verdict in found]

    paths = result_paths(cases.a.module)
    counts = range(max(len(side.outputs[0]) for side in sides))
    metrics = [Metric(i, path) for i, path in zip_longest(counts, paths)]
    stacks = (by_device(side.outputs) if can_be_stacked(side.outputs) else () for side in sides)
    for i, arrays in enumerate(zip(*stacks, strict=False)):
        metrics[i] = metrics[i] if i in pooled else measures.of(metrics[i], *arrays)
    if measures.gates:
        findings = list(measures.breaches([x for x in metrics if x.output not in pooled]))
    else:
        is_wrong = gravest(verdicts()).comparison.is_wrong
        findings = [] if is_wrong else doubts_about(verdicts(), options.conclusive)
    files, devices = (a.file, b.file), (left.name, right.name)
    return Compared(
        files, devices, verdicts, measures, metrics, batch, cases.unlike, findings, notes
    )


def _as_recorded(run: Result, name: str, is_one_case: bool, notes: list[Note]) -> Result:
    """What the user's own device gave. Two recordings of one case are two runs, whatever ours does."""
    assert run.case and run.case.recorded is not None
    if not all(map(are_equal, run.outputs[0], run.case.recorded)):
        text = f"{run.name} does not repeat {name}'s recorded outputs: those are compared, and"
        notes.append(Note("recorded", f"{text} only the values inside are from {run.name}"))
    elif not is_one_case:
        return run
    return Result("recorded", [run.case.recorded], run.case, origin=run.case.recorder)


def _engines(a: Loaded, b: Loaded, options: RunOptions) -> list[Engine]:
    """`--as-is` is for whichever module is optimised. If neither is, the first engine refuses."""
    scheduled = [loaded.valid_module().is_scheduled for loaded in (a, b)]
    as_is = [options.as_is and x for x in (scheduled[0] or not scheduled[1], scheduled[1])]
    xla, devices = parse_options(options.xla), [options.device, options.against or options.device]
    places = [replace(options.placement, as_is=x) for x in as_is]
    first = open_engines(devices, xla, places[0])[0]
    second = open_engines(devices[::-1], None if options.against else xla, places[1])[0]
    return [first.repeating(), second.repeating()]
