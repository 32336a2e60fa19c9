"""Compiling a module without running it: the optimised HLO, its memory, and whether it fits."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from xlatools import limits
from xlatools.analysis.cost.advice import Advice
from xlatools.analysis.cost.collectives import Collective, collectives_json
from xlatools.analysis.cost.liveness import Liveness, donated_bytes
from xlatools.analysis.cost.resharding import Partitioning
from xlatools.analysis.cost.stats import Stats
from xlatools.diagnostics import Diagnostic, InputError, Note, XlatoolsError
from xlatools.engines.choose import jax_notes
from xlatools.engines.compiler import Compiler
from xlatools.engines.handover import Handover
from xlatools.engines.xla import parse_options
from xlatools.files import require_writable, write_file
from xlatools.formats.load import Loaded, for_device, read_text
from xlatools.formats.partitioner_dumps import PARTITIONER
from xlatools.formats.pass_dumps import (
    Step,
    around_pass,
    dump_options,
    dumped,
    save_steps,
    steps_folder,
)
from xlatools.harness.options import RunOptions
from xlatools.harness.prepare import prepare
from xlatools.ir import Module
from xlatools.jobs.budget import Budget
from xlatools.jobs.compile.profile import Profile, profile_of
from xlatools.jobs.compile.xla_warnings import xla_warnings
from xlatools.jobs.inspect import stats_of
from xlatools.passes.library.callbacks import callback_target, callbacks_of
from xlatools.runtime.devices import INTERPRETED
from xlatools.runtime.protocol.messages import Built, Device, Memory, TooLarge
from xlatools.shapes import Shape
from xlatools.shapes.memory import padded_bytes
from xlatools.text import bytes_text, listed

if TYPE_CHECKING:
    from xlatools.harness.arguments import Given
    from xlatools.jobs.run import Run

_BUFFERS = 10
_LATE_TPU_PASSES = "rename-tensor-core-fusion-ops|root-instruction-sinker|rematerialization.*"
"""Passes that run after scheduling, and before the compiler finds that a module does not fit."""


@dataclass(frozen=True)
class Compilation:
    target: str
    kind: str
    devices: int
    seconds: float
    memory: Memory
    """For each device."""
    capacity_bytes: int
    fits: bool
    text: str | None
    """The optimised module. The TPU compiler gives none for a module that does not fit."""
    instructions: tuple[int, int | None]
    """Before and after."""
    largest_buffers: Sequence[dict[str, Any]] = ()
    advice: Sequence[Advice] = ()
    collectives: Sequence[Collective] = ()
    profile: Profile | None = None
    lost: Sequence[str] = ()
    """What the compiler did not get of the user's module. With any, the figures are another's."""
    findings: Sequence[Diagnostic] = ()
    """What the budget's gates found."""
    steps: Sequence[Step] | None = None
    steps_folder: str | None = None
    saved: str | None = None
    check: Run | None = None
    first_wrong_step: Step | None = None
    notes: Sequence[Note] = ()
    errors: Sequence[Diagnostic] = ()
    status: int = 0

    @property
    def is_over_budget(self) -> bool:
        return any(finding.rule == "budget.memory" for finding in self.findings)

    def summary_json(self) -> dict[str, Any]:
        memory = {**vars(self.memory), "total_bytes": self.memory.total_bytes}
        return {
            "target": self.target,
            "kind": self.kind,
            "devices": self.devices,
            "compile_s": self.seconds,
            "instructions": dict(zip(("before", "after"), self.instructions, strict=True)),
            "memory": {**memory, "capacity_bytes": self.capacity_bytes, "fits": self.fits},
            "lost": list(self.lost),
        }

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            **self.summary_json(),
            "fits": self.fits,
            "largest_buffers": list(self.largest_buffers),
            "advice": [each._asdict() for each in self.advice],
            **collectives_json(self.collectives),
            **(self.profile.to_json() if self.profile else {}),
            "output": self.saved,
            **({} if self.saved else {"text": self.text}),
        }
        if self.steps is not None:
            data["passes"] = [asdict(step) for step in self.steps]
            data["passes_folder"] = self.steps_folder
        if self.check is not None:
            data["comparison"] = self.check.verdicts[0].to_json()
            data["first_wrong_pass"] = self.first_wrong_step and asdict(self.first_wrong_step)
            if self.check.ranking:
                data["ranking"] = self.check.ranking.to_json()
        return data


class CompileJob:
    """Making one starts the worker, so make it before reading the file.

    Of `options`, `device` is the target, and `output` the file for the optimised module. One that
    `explains` has the partitioner dumped, which tells what each collective reshards.
    """

    def __init__(
        self,
        options: RunOptions,
        *,
        passes: bool = False,
        passes_folder: str | None = None,
        budget: Budget | None = None,
        profile: bool = False,
        explains: bool = False,
    ) -> None:
        options.validate()
        if options.against not in (None, *INTERPRETED):
            hint = "write --against reference or f64; `hlo run --against` compares devices"
            raise InputError("usage", f"cannot check a compile against {options.against}", hint)
        if options.output:
            require_writable(options.output)
        xla = parse_options(options.xla)
        self.options, self.passes = options, passes or passes_folder is not None
        self.passes_folder, self.budget = passes_folder, budget or Budget()
        self.may_dump = xla.keys().isdisjoint(dump_options("", ""))
        if self.passes and not self.may_dump:
            raise InputError("usage", "--passes sets XLA's dump options itself", "drop those --xla")
        if self.passes and profile:
            raise InputError("usage", "--passes slows the passes that --profile times", "drop one")
        self.explains = explains and "xla_dump_to" not in os.environ.get("XLA_FLAGS", "")
        self.compiler = Compiler(options.device, xla, options.placement, profile)

    def run(self, loaded: Loaded | Module, given: Sequence[Given] = ()) -> Compilation:
        """Compile a file's module, or a valid one. `given` are its arguments, for `against`."""
        options = self.options
        loaded = Loaded(loaded.name, loaded) if isinstance(loaded, Module) else loaded
        loaded = for_device(loaded, lambda: self.compiler.device.backend)
        declared = loaded.valid_module()
        keeps_callbacks = not options.against and self._takes_callbacks(declared)
        module, notes, _ = prepare(declared, options, to_run=False, keeps_callbacks=keeps_callbacks)
        read = [note for note in loaded.notes if note.kind != "capture"]
        notes = [*read, *_remarks(declared), *notes, *jax_notes(options.device)]
        handover = self.compiler.hand_over(module)
        folder = steps_folder(self.passes_folder) if self.passes else None
        device = self.compiler.device
        watched = [".*"] if folder else [_LATE_TPU_PASSES] if device.platform == "tpu" else []
        if explains := self.explains and bool(handover.program.partitioner):
            watched.append(PARTITIONER)
        dumps = watched and self.may_dump
        with tempfile.TemporaryDirectory(prefix="xlatools-") if dumps else nullcontext() as scratch:
            settings = dump_options(scratch, "|".join(watched)) if scratch else {}
            if folder:
                settings["xla_dump_large_constants"] = True
            result = self.compiler.compile(handover, settings, options.timeout)
            around = around_pass(scratch, PARTITIONER) if scratch and explains else []
            text = result.text if isinstance(result, Built) else None
            steps = save_steps(scratch, folder, text) if scratch and folder else None
            states = dumped(scratch) if scratch and text is None else []
            last = states[-1][2].read_text(errors="replace") if states else text
        final = (
            read_text(last, f"<compiled for {self.compiler.name}>", check=False).module
            if last
            else None
        )
        memory = result.memory if isinstance(result, Built) else _estimate(final or module, result)
        partitioning = Partitioning(declared, *_partitioner_states(around))
        stats = Stats(final or module, partitioning=partitioning)
        warnings = xla_warnings(result.log, stats.module, partitioning)
        capacity = device.memory or limits.memory_bytes()
        compilation = Compilation(
            self.compiler.name,
            device.kind,
            len(handover.program.devices),
            result.seconds,
            memory,
            capacity,
            text is not None and memory.total_bytes <= capacity,
            text,
            (_count(module), _count(final) if final and text else None),
            stats.largest_buffers(_BUFFERS),
            stats.advice,
            stats.collectives,
            profile_of(result.profile, module, warnings) if result.profile else None,
            handover.lost(declared) + _lowering_lost(declared, device),
            steps=steps,
            steps_folder=folder,
            notes=notes,
        )
        if options.output and text is not None:
            write_file(options.output, text)
            compilation = replace(compilation, saved=options.output)
        if not compilation.fits:
            compilation = _overflowing(compilation, result)
        findings = list(_findings(self.budget, compilation, declared, stats))
        status = compilation.status or int(any(finding.is_error for finding in findings))
        errors = [*warnings, *compilation.errors, *findings]
        compilation = replace(compilation, findings=findings, errors=errors, status=status)
        if options.against and isinstance(result, Built):
            compilation = self._checked(compilation, declared, handover, result, given)
        return compilation

    def _takes_callbacks(self, module: Module) -> bool:
        """True if the module has host callbacks, all in the form that the target compiles."""
        targets = {call.target for call in callbacks_of(module)}
        return bool(targets) and targets == {callback_target(self.compiler.device.platform)}

    def _checked(
        self,
        compilation: Compilation,
        module: Module,
        handover: Handover,
        built: Built,
        given: Sequence[Given],
    ) -> Compilation:
        """A comparison that cannot be made is an error, but does not lose the compile."""
        from xlatools.engines.compiled import Compiled
        from xlatools.harness.case import make_case
        from xlatools.jobs.compile.verify_passes import Checker

        options = replace(self.options, output=None)
        try:
            case = make_case(module, given, options)
            checker = Checker(self.compiler, options, Compiled(handover, built), case)
            run = checker.run()
        except XlatoolsError as error:
            errors = [*compilation.errors, *error.diagnostics]
            return replace(compilation, errors=errors, status=error.status)
        return replace(
            compilation,
            check=run,
            errors=[*compilation.errors, *run.diagnostics],
            first_wrong_step=None if run.ok else checker.first_wrong(compilation.steps or ()),
            notes=list(dict.fromkeys([*compilation.notes, *run.notes])),
            status=compilation.status or int(not run.ok),
        )


def _partitioner_states(texts: Sequence[str]) -> list[Module]:
    """Both or neither. A newer XLA may write what cannot be read, which costs only their details."""
    with suppress(InputError):
        if len(texts) == 2:
            return [read_text(text, "<sharded>", check=False).valid_module() for text in texts]
    return []


def _remarks(module: Module) -> Iterator[Note]:
    if module.is_optimised:
        text = "the module is already optimised, so it was compiled from its portable form"
        yield Note("portable", text)


def _lowering_lost(module: Module, device: Device) -> list[str]:
    """JAX's code for a function differs by platform, in ways that the code does not show."""
    if module.platform in (None, device.platform, device.backend):
        return []
    which = "which of its platforms that is, only --dim _platform_index=N can say"
    return [
        f"JAX's code for {device.backend} "
        f"({which if module.platform == '?' else f'this is for {module.platform}'})"
    ]


def _count(module: Module) -> int:
    return sum(map(len, module.callees_first([module.entry_name])))


def _estimate(module: Module, refusal: TooLarge) -> Memory:
    """The figures of a module that the compiler gave up on, from its last state and its total."""
    peak, signature = Liveness(module).peak(), module.signature
    arguments = sum(map(padded_bytes, signature.parameters))
    outputs = padded_bytes(signature.result)
    aliased = donated_bytes(module)
    temporary = (refusal.needed_bytes or peak.bytes) - arguments - outputs + aliased
    return Memory(arguments, outputs, max(temporary, 0), aliased)


def _overflowing(compilation: Compilation, result: Built | TooLarge) -> Compilation:
    needed, capacity = compilation.memory.total_bytes, compilation.capacity_bytes
    message = (
        f"the module needs {bytes_text(needed)}, "
        f"but a device of {compilation.target} has {bytes_text(capacity)}"
    )
    notes = list(compilation.notes)
    if isinstance(result, TooLarge):
        text = f"the compiler gave up, so there is no optimised module. It said: {result.message}"
        notes.append(Note("gave-up", text))
    donate = " donate arguments," if any(x.kind == "donate" for x in compilation.advice) else ""
    hint = f"shrink or shard the largest buffers,{donate} or choose a larger chip"
    return replace(
        compilation, notes=notes, errors=[Diagnostic("compile.memory", message, hint)], status=1
    )


def _findings(
    budget: Budget, compilation: Compilation, declared: Module, compiled: Stats
) -> Iterator[Diagnostic]:
    """FLOPs are counted in the module as written, as `hlo stats` counts them."""
    if budget.max_flops is not None:
        yield from Budget(budget.max_flops).findings(stats_of(declared))
    if budget.max_memory is None and not budget.forbid:
        return
    needed, limit, lost = compilation.memory.total_bytes, budget.max_memory, compilation.lost
    if limit is not None and needed > limit:
        message = (
            f"the module{f' without {listed(lost)}' if lost else ''} needs {needed:,} bytes "
            f"({bytes_text(needed)}) on each device of {compilation.target}, "
            f"above the limit of {limit:,}"
        )
        yield Diagnostic("budget.memory", message)
    is_whole = compilation.text is not None and not lost
    yield from Budget(forbid=budget.forbid).findings(compiled if is_whole else Stats(declared))
    if lost:
        message = f"no gate can pass, as {compilation.target} got the module without {listed(lost)}"
        hint = "give the module from before optimisation, as it was lowered for that platform"
        if declared.is_optimised:
            hint += "; `hlo stats` judges a compiled one as it is"
        yield Diagnostic("budget.unjudged", message, hint)
    elif budget.forbid and not is_whole:
        yield Diagnostic(
            "budget.unjudged", "the compiler gave up, so --forbid has nothing to judge"
        )


def target_shapes(shapes: Sequence[Shape], target: str) -> list[Shape]:
    """Each shape with the layouts that the target's compiler gives it as an argument.

    An order other than row-major is kept, as it is in a compile.
    """
    compiler = Compiler(target)
    arrays = list(dict.fromkeys(array for shape in shapes for array in shape.arrays()))
    for array in arrays:
        if not array.is_bounded:
            message = f"{array} has no layout on {target}, because its size is not bounded"
            raise InputError("shape.unbounded", message, "give each ? a bound, as in <=128")
    chosen = dict(zip(arrays, compiler.laid_out(arrays), strict=True))
    return [shape.map_leaves(lambda leaf: chosen.get(leaf, leaf)) for shape in shapes]
