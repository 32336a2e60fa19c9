"""The main job: run a module on a device, and compare the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xlatools.analysis.randomness import unrepeatable_outputs
from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.jobs.arguments import Given, bind
from xlatools.jobs.engines import Engine, open_engines
from xlatools.jobs.options import RunOptions
from xlatools.jobs.prepare import prepare
from xlatools.runtime.devices import REFERENCE
from xlatools.runtime.engine import parse_options, to_stablehlo
from xlatools.text import counted, listed
from xlatools.values.compare import Comparison, compare
from xlatools.values.deferred import Array
from xlatools.values.jsonable import array_json
from xlatools.values.npy import require_array_path, write_arrays
from xlatools.values.specs import ValueSpec, read_values


@dataclass(frozen=True)
class Check:
    """The outputs against one other source: a device, "expected" or "recorded"."""

    against: str
    comparison: Comparison

    def to_json(self) -> dict[str, Any]:
        return {"against": self.against, **self.comparison.to_json()}


@dataclass(frozen=True)
class Run:
    """What one run gave. With `--emit` nothing ran, and there is only `text`."""

    device: str | None = None
    replicas: Sequence[Sequence[Array]] = field(default=((),))
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    saved: str | None = None
    text: str | None = None

    @property
    def outputs(self) -> Sequence[Array]:
        return self.replicas[0]

    @property
    def ok(self) -> bool:
        return all(check.comparison.ok for check in self.checks)

    def to_json(self) -> dict[str, Any]:
        if self.text is not None:
            return {"text": self.text}
        replicas = [[array_json(x, with_value=not self.saved) for x in r] for r in self.replicas]
        checks = [check.to_json() for check in self.checks]
        return {
            "device": self.device,
            "outputs": replicas[0],
            **({"replicas": replicas} if len(replicas) > 1 else {}),
            "comparison": min(checks, key=lambda check: check["ok"], default=None),
            "comparisons": checks,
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
            engines = (
                []
                if options.emit
                else open_engines(devices, parse_options(options.xla), options.placement)
            )
        self.engines = list(engines)
        self.expected = [spec for value in options.expect for spec in read_values(value)]

    def run(
        self, module: Module, given: Sequence[Given] = (), recorded: Sequence[Array] | None = None
    ) -> Run:
        """Run a valid module. `recorded` is a result to compare with, as a snapshot holds."""
        options = self.options
        if options.emit:
            return Run(text=str(module) if options.emit == "hlo" else to_stablehlo(module))
        if options.output:
            require_array_path(options.output, len(module.signature.result.arrays()))
        prepared = prepare(
            module, stubs=options.stubs, fill_elided=options.fill_elided, seed=options.seed
        )
        module, notes = prepared.module, list(prepared.notes)
        arguments = bind(module, given, options.seed)
        if arguments.generated:
            notes.append(f"generated {listed(arguments.generated)} from seed {options.seed}")
        expected = self._expected(module) if options.expect else None
        engine, *others = self.engines
        replicas = engine.run(module, [arguments.arrays], options.timeout)
        if options.output:
            write_arrays(options.output, replicas[0])
        sources: list[tuple[str, Sequence[Array]]] = [
            (other.name, other.run(module, [arguments.arrays], options.timeout)[0])
            for other in others
        ]
        sources += [
            (name, x)
            for name, x in (("expected", expected), ("recorded", recorded))
            if x is not None
        ]
        checks = tuple(
            Check(name, self._compare(module, arguments.arrays, replicas[0], x))
            for name, x in sources
        )
        if module.is_optimised and any(e.platform != REFERENCE for e in self.engines):
            notes.append(
                "the module is already optimised, so XLA recompiled it from its portable form"
            )
        if options.xla and engine.platform == REFERENCE:
            notes.append("--xla has no effect on the reference")
        return Run(engine.name, replicas, checks, tuple(notes), options.output)

    def run_arrays(self, module: Module, arrays: Sequence[Array]) -> Run:
        """Run a valid module on exactly these arrays."""
        return self.run(module, [Given(None, ValueSpec("the array", array)) for array in arrays])

    def _expected(self, module: Module) -> list[Array]:
        shapes = module.signature.result.arrays()
        if len(self.expected) != len(shapes):
            message = f"the result has {counted(len(shapes), 'array')}, but --expect gives {len(self.expected)}"
            raise InputError(
                "expect.count", message, "repeat --expect for each one, or give a .npz file"
            )
        return [
            spec.array_for(shape, f"output {i}")
            if spec.is_typed
            else spec.shaped_like(shape).array(shape.dtype)
            for i, (spec, shape) in enumerate(zip(self.expected, shapes, strict=True))
        ]

    def _compare(
        self,
        module: Module,
        arguments: Sequence[Array],
        got: Sequence[Array],
        expected: Sequence[Array],
    ) -> Comparison:
        options = self.options
        skip = unrepeatable_outputs(module)
        comparison = compare(
            list(got), list(expected), atol=options.atol, rtol=options.rtol, skip=skip
        )
        if comparison.ok or options.atol is not None or options.rtol is not None:
            return comparison
        from xlatools.jobs.rounding import excuse_rounding

        platforms = [engine.platform for engine in self.engines]
        return excuse_rounding(
            comparison,
            got,
            expected,
            module,
            arguments,
            platforms=platforms,
            timeout=options.timeout,
        )
