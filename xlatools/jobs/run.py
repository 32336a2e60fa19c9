"""The main job: run a module on a device, and compare the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, InputError, Note
from xlatools.engines.base import Engine
from xlatools.engines.case import Case, by_device, can_be_stacked
from xlatools.engines.choose import open_engines
from xlatools.engines.xla import parse_options
from xlatools.files import write_file
from xlatools.formats.load import Loaded
from xlatools.formats.stubs import StandIns, StubOptions, stubbed
from xlatools.harness.arguments import Given, arrays_for_each, given_arrays
from xlatools.harness.case import make_case
from xlatools.harness.judge import Verdict, gravest, judge
from xlatools.harness.options import RunOptions
from xlatools.harness.result import Result
from xlatools.harness.wording import doubt, doubts_about
from xlatools.ir import Module
from xlatools.ir.places import Place, result_paths
from xlatools.jobs.promises import Promises
from xlatools.ops.distributed.collectives import Each, Grid
from xlatools.ops.distributed.grid import HEADER_KEYS, collectives
from xlatools.ops.distributed.spread import Spread, spread_of, with_counts
from xlatools.runtime.devices import F64, REFERENCE
from xlatools.text import counted, listed
from xlatools.values.arrays import dtype_of, widened
from xlatools.values.deferred import Array, np
from xlatools.values.jsonable import array_json
from xlatools.values.saving import require_output_path, write_outputs
from xlatools.values.specs import raw_notes, read_values

if TYPE_CHECKING:
    from xlatools.harness.audit.audit import Audit
    from xlatools.jobs.debug.nans import NanSearch
    from xlatools.jobs.drift.ranking import Ranking

_FAR = 1000  # beyond the seeds that --runs commonly tries


@dataclass(frozen=True)
class Run:
    """What one run gave. With `--emit` nothing ran, and there is only `text`."""

    device: str | None = None
    replicas: Sequence[Sequence[Array]] = field(default=((),))
    """The outputs of each of `spread.holders`."""
    verdicts: tuple[Verdict, ...] = ()
    notes: tuple[Note, ...] = ()
    saved: str | None = None
    text: str | None = None
    spread: Spread = field(default=Spread(Grid()))
    audit: Audit | None = None
    nans: NanSearch | None = None
    ranking: Ranking | None = None
    must_conclude: bool = False
    named_both: bool = True
    """True if the user named the device, so that a comparison with itself is no surprise."""
    warnings: tuple[Diagnostic, ...] = ()
    runs: int | None = None
    seed: int | None = None
    """With `--runs`: how many seeds were tried, and the one that this run had."""
    paths: Sequence[str | None] = ()
    """The pytree path of each output, where the module records it."""
    root: Place | None = None
    """The instruction that gives the result, if the run has a fault."""

    @property
    def outputs(self) -> Sequence[Array]:
        return self.replicas[0]

    @property
    def has_fault(self) -> bool:
        wrong = any(verdict.comparison.is_wrong for verdict in self.verdicts)
        has_nan = self.nans is not None and not self.nans.ok
        return wrong or has_nan or bool(self.audit and self.audit.faults)

    @property
    def blamed(self) -> Place | None:
        """The instruction that the audit or the search for NaNs blames, or else the root."""
        blamed = [fault.place for fault in self.audit.faults] if self.audit else []
        if birth := self.nans and (self.nans.origin or self.nans.first):
            blamed.append(birth.place)
        return blamed[0] if blamed else self.root

    @property
    def doubts(self) -> list[Diagnostic]:
        """What could not be judged: errors if nothing was, or a difference is unexplained."""
        if self.has_fault:
            return []
        doubts = doubts_about(self.verdicts, self.must_conclude, self.named_both)
        if self.audit and self.audit.instructions and not self.audit.checked:
            doubts.append(doubt("the audit could judge no instruction", True))
        elif self.must_conclude and not self.verdicts and not self.audit and self.text is None:
            doubts.append(doubt("nothing was compared", True, "give --against or --expect"))
        return doubts

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self.warnings, *self.doubts]

    @property
    def ok(self) -> bool:
        return not self.has_fault and not any(x.is_error for x in self.doubts)

    def to_json(self) -> dict[str, Any]:
        if self.text is not None:
            return {"text": self.text}
        replicas = [[array_json(x, with_value=not self.saved) for x in r] for r in self.replicas]
        for outputs in replicas:
            for output, path in zip(outputs, self.paths, strict=False):
                output.update({"path": path} if path else {})
        counts = dict(zip(HEADER_KEYS, self.spread.grid, strict=True))
        return {
            "device": self.device,
            **(counts if self.spread.devices > 1 else {}),
            "outputs": replicas[0],
            **({"replicas": replicas} if len(replicas) > 1 else {}),
            "comparison": gravest(self.verdicts).to_json() if self.verdicts else None,
            "comparisons": [verdict.to_json() for verdict in self.verdicts],
            **({"audit": self.audit.to_json()} if self.audit else {}),
            **(self.nans.to_json() if self.nans else {}),
            **({"ranking": self.ranking.to_json()} if self.ranking else {}),
            **({"runs": self.runs, "seed": self.seed} if self.runs else {}),
        }


class Runner:
    """Runs any number of modules with one set of options, and one worker.

    Making one starts the worker, so make it before reading files. `engines` replaces the engines
    that the options name: the device's, then the one to compare against.
    """

    def __init__(self, options: RunOptions, engines: Sequence[Engine] | None = None) -> None:
        options.validate()
        self.options = options
        devices = [options.device, *filter(None, [options.against])]
        if engines is None:
            xla = parse_options(options.xla)
            engines = [] if options.emit else open_engines(devices, xla, options.placement)
        self.engines = list(engines)
        self.expected = [spec for value in options.expect for spec in read_values(value)]

    def repeating(self) -> Runner:
        """A runner whose engines keep what they compile, for more calls of the same module."""
        runner = copy(self)
        runner.engines = [engine.repeating() for engine in self.engines]
        return runner

    def run(self, loaded: Loaded | Module, given: Sequence[Given] = ()) -> Run:
        """Run a file's module, or a valid one."""
        options = self.options
        module = loaded if isinstance(loaded, Module) else loaded.valid_module()
        if options.emit:
            from xlatools.formats.write import converted

            module = with_counts(module, options.replicas, options.partitions)
            module, notes, _ = stubbed(module, options.stubs)
            text = str(converted(module, options.emit).content)
            if options.output in (None, "-"):
                return Run(text=text, notes=tuple(notes))
            write_file(str(options.output), text)
            wrote = Note("saved", f"wrote the module to {options.output}")
            return Run(text=text, saved=options.output, notes=(*notes, wrote))
        if options.output:
            require_output_path(options.output, len(module.signature.result.arrays()))
        if options.seeds == 1:
            run, _ = self._run_informatively(make_case(loaded, given, options), loaded, given)
        else:
            run = self._run_seeds(loaded, given)
        return replace(run, notes=(*run.notes, *self.remarks(module, run.spread)))

    def _run_seeds(self, loaded: Loaded | Module, given: Sequence[Given]) -> Run:
        """The first run that goes wrong; or else the last, if possible one that is conclusive."""
        first, engines = self.options.seed, self.repeating().engines
        options = replace(self.options, expect=self.expected, output=None)
        runs, doubtful, last = 0, 0, None
        for seed in range(first, first + self.options.seeds):
            runner = Runner(replace(options, seed=seed), engines)
            case = make_case(loaded, given, runner.options)
            if runs == 1 and last and case.is_like(last):
                text = "nothing depends on the seed, so the module ran once"
                break
            run, drawn = runner._run_informatively(case, loaded, given)
            run, last, runs = replace(run, seed=drawn.seed), case, runs + 1
            doubtful += bool(run.doubts)
            is_unexplained = any(not x.ok for v in run.verdicts for x in v.comparison.outputs)
            if run.has_fault or is_unexplained or not run.doubts or doubtful == runs:
                shown = run
            if run.has_fault or is_unexplained:
                text = f"run {runs} of {self.options.seeds} went wrong; {drawn.drawing} repeats it"
                break
            text = f"tried seeds {first} to {seed}"
            text += f", of which {doubtful} gave no conclusive result" if doubtful else ""
        if self.options.output:
            write_outputs(self.options.output, _stacked(shown.replicas))
        notes = (*shown.notes, Note("runs", text))
        return replace(shown, notes=notes, runs=runs, saved=self.options.output)

    def _run_informatively(
        self, case: Case, loaded: Loaded | Module, given: Sequence[Given]
    ) -> tuple[Run, RunOptions]:
        """The case's run; or one on other generated arguments, if more of its outputs hold numbers."""
        run, drawn = self.run_case(case), self.options
        is_generated = any(note.kind == "generated" for note in case.notes)
        if run.has_fault or drawn.expect or not is_generated:
            return run, drawn
        if not (empty := _without_numbers(run.outputs)):
            return run, drawn
        engines, fewest = self.repeating().engines, len(empty)
        for options in _other_draws(replace(self.options, output=None)):
            other = Runner(options, engines).run_case(make_case(loaded, given, options))
            count = len(_without_numbers(other.outputs))
            if other.has_fault or count < fewest:
                run, drawn, fewest = other, options, count
            if other.has_fault or not count:
                break
        text = f"with {self.options.drawing}, output {empty[0]} held no finite number"
        if drawn is self.options:
            text += ", and other draws were no better"
        else:
            text += f", so the arguments were drawn again; {drawn.drawing} repeats them"
            if self.options.output:
                write_outputs(self.options.output, _stacked(run.replicas))
        notes = (*run.notes, Note("redrawn", text))
        return replace(run, notes=notes, saved=self.options.output), drawn

    def run_arrays(self, module: Module, arrays: Sequence[Array]) -> Run:
        """Run a valid module on exactly these arrays."""
        return self.run(module, given_arrays(arrays))

    def run_case(self, case: Case) -> Run:
        options, spread = self.options, spread_of(case.module)
        expected = self.expected_outputs(case.module)
        promises = Promises(case)
        engine, *others = self.engines
        result = promises.result_of(engine, options.timeout)
        if options.output:
            write_outputs(options.output, _stacked(result.outputs))
        sources = [promises.result_of(other, options.timeout) for other in others]
        if expected is not None:
            sources.append(expected)
        if case.recorded is not None:
            sources.append(Result("recorded", [case.recorded], origin=case.recorder))
        audit = result.audit(options.timeout) if options.audit else None
        verdicts = tuple(v for source in sources for v in judge(result, source, options.tolerance))
        run = Run(
            result.name,
            result.outputs,
            verdicts,
            (*case.notes, *raw_notes(self.expected)),
            options.output,
            spread=spread,
        )
        if options.finite:
            from xlatools.jobs.debug.nans import check_finite

            run = replace(run, nans=check_finite(case, engine, result.outputs, options.timeout))
        if options.against == F64 and (options.seeds == 1 or run.has_fault):
            from xlatools.jobs.drift.ranking import rank

            run = replace(run, ranking=rank(result, options.timeout))
        entry = case.module.entry
        return replace(
            run,
            audit=audit,
            must_conclude=options.conclusive,
            named_both=options.names_device,
            paths=result_paths(case.module),
            root=Place.of(case.module, entry.name, entry.root) if run.has_fault else None,
            warnings=promises.broken(),
        )

    def remarks(self, module: Module, spread: Spread) -> Iterator[Note]:
        """On how a module, as its file declares it, was run."""
        options = self.options
        compiling = [engine for engine in self.engines if engine.platform != REFERENCE]
        on_reference = self.engines[0].platform == REFERENCE
        if module.is_optimised and len(compiling) > (options.as_is and not on_reference):
            text = "the module is already optimised, so XLA recompiled it from its portable form"
            yield Note("portable", text)
        for engine in compiling:
            if refused := engine.refused_options(module):
                text = (
                    f"{engine.name} ran it without {listed(refused)}, which its XLA does not have"
                )
                yield Note("options", text)
        for flag, given in (("--xla", options.xla), ("--as-is", options.as_is)):
            if given and on_reference:
                yield Note("no-effect", f"{flag} has no effect on the reference")
        for spec in self.expected:
            if spec.is_random and spec.shape.size:
                yield Note(
                    "expect", f"--expect has only the shape {spec.shape}, so its values are random"
                )
        if options.cluster and not compiling:
            yield Note("no-effect", "the reference runs in this process alone, without the cluster")
        elif options.cluster and spread.devices < options.cluster.processes:
            yield Note("devices", f"the module has {spread.grid}, which leaves some processes idle")
        counted_out = options.replicas or options.partitions
        if not counted_out and module.attributes.keys().isdisjoint(HEADER_KEYS):
            text = "the header gives no counts"
            if spread.devices > 1:
                yield Note("devices", f"{text}, but the module's body implies {spread.grid}")
            elif "replica-id" in module.opcodes or any(collectives(module)):
                yield Note("devices", f"{text}, so one replica ran alone; --replicas adds more")

    def expected_outputs(self, module: Module) -> Result | None:
        """Each device's outputs, if `--expect` is given."""
        if not self.options.expect:
            return None
        shapes, copies = module.signature.result.arrays(), spread_of(module).copies
        if len(self.expected) != len(shapes):
            message = f"the result has {counted(len(shapes), 'array')}, but --expect gives {len(self.expected)}"
            raise InputError(
                "expect.count", message, "repeat --expect for each one, or give a .npz file"
            )
        columns = [
            arrays_for_each(spec, shape, copies, f"output {i}")
            if spec.is_typed or copies > 1
            else [spec.shaped_like(shape).array_in(shape.dtype)]
            for i, (spec, shape) in enumerate(zip(self.expected, shapes, strict=True))
        ]
        typed = {i for i, spec in enumerate(self.expected) if not spec.is_binary}
        return Result("expected", [[x[n] for x in columns] for n in range(copies)], typed=typed)


def _without_numbers(outputs: Sequence[Array]) -> list[int]:
    """The positions of the outputs that are NaN or infinite throughout."""
    return [
        i
        for i, x in enumerate(outputs)
        if dtype_of(x).is_inexact
        and x.size
        and not np.isfinite(widened(x.flat[:1])).any()
        and not np.isfinite(widened(x)).any()
    ]


def _other_draws(options: RunOptions) -> list[RunOptions]:
    """Other draws to try. Each differs only in `seed` and `inputs`, so that any command can repeat it."""
    draws = [replace(options, seed=options.seed + n * _FAR) for n in (1, 2, 3)]
    if options.inputs == "random":
        return [replace(options, inputs="positive"), draws[0], replace(draws[1], inputs="positive")]
    return draws


def _stacked(replicas: Each) -> Sequence[Array]:
    """Each output once. With several devices it has one more dimension, in front, for them."""
    if not can_be_stacked(replicas):
        message = "the devices' outputs differ in their dynamic sizes, so no file can hold them"
        raise InputError("usage", message, "use --json instead of --output")
    return by_device(replicas)


def run(
    module: Module,
    *arrays: object,
    device: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    xla: Mapping[str, object] | None = None,
    stubs: StandIns | None = None,
) -> list[Array]:
    """Run a module, and return the arrays in its result.

    `arrays` are its parameters in order, or the pytrees that hold them. Their types and shapes must be exact;
    plain numbers and lists take the parameter's type. With a `seed`, missing ones are generated.
    Replicas all get these arrays, or each its slice of a stack; replica 0's outputs come back.
    `stubs` says what custom calls mean, as `--stub` does.
    Raises InputError for a bad argument, and EngineError if the device fails.
    """
    from xlatools.jobs.python_values import given_values, require_keywords

    require_keywords(
        module=False if module is None else module,
        device=device,
        seed=seed,
        timeout=timeout,
        xla=xla,
    )
    given = given_values(
        module, arrays, "pass seed=0 to generate the missing ones" if seed is None else None
    )
    flags = [f"{name}={value}" for name, value in (xla or {}).items()]
    options = RunOptions(
        device=device, seed=seed or 0, timeout=timeout, xla=flags, stubs=StubOptions.of(stubs)
    )
    return list(Runner(options).repeating().run(module, given).outputs)
