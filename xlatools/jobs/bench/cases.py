"""From modules, sweeps and variants to the named cases that are timed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import PurePath
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, Note
from xlatools.engines.choose import open_engines
from xlatools.engines.xla import parse_options
from xlatools.files import decode, display_name, read_bytes
from xlatools.formats.load import Found, Loaded, Selection, find_modules, read_found, read_text
from xlatools.formats.symbolic import Sizes
from xlatools.harness.arguments import Given, given_arrays, given_dims
from xlatools.harness.options import RunOptions
from xlatools.ir import Instruction, Module
from xlatools.jobs.bench.sweeps import Point, points, require_few, require_used
from xlatools.jobs.run import Run, Runner
from xlatools.passes.rewrite import each_instruction
from xlatools.programs.einsum import operand_precision
from xlatools.text import counted
from xlatools.values.deferred import Array

Runners = Mapping[str | None, Runner]
"""By the name of the device."""


class Subject(NamedTuple):
    """A valid module, and what is known of its arguments."""

    loaded: Loaded
    given: Sequence[Given] = ()
    notes: Sequence[Note] = ()

    @staticmethod
    def of(module: Module, arrays: Iterable[Array], notes: Sequence[Note] = ()) -> Subject:
        return Subject(Loaded(module.name, module), given_arrays(arrays), notes)


def with_precision(module: Module, precision: str) -> Module:
    """The module with this precision in each product that states one."""
    text = operand_precision(precision)

    def changed(x: Instruction) -> Instruction:
        if "operand_precision" not in x.attributes:
            return x
        return x.adding(operand_precision=text) if text else x.dropping(["operand_precision"])

    return each_instruction(module, changed)


class Template(NamedTuple):
    """What makes a subject at each point of a sweep."""

    name: str
    make: Callable[[Point], Subject]


@dataclass(frozen=True)
class BenchCase:
    series: str
    subject: Subject
    xla: Sequence[str] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    device: str | None = None

    @property
    def name(self) -> str:
        return f"{self.series} {Point(dict(self.parameters))}" if self.parameters else self.series


def cases_of(
    templates: Sequence[Template],
    *,
    names: Sequence[str] = (),
    sweeps: Sequence[str] = (),
    xla: Sequence[str] = (),
    variants: Sequence[str] = (),
    device: str | None = None,
) -> list[BenchCase]:
    """Each template at each point, as it is and in each variant. Reports every bad one at once."""
    if names and len(names) != len(templates):
        message = f"got {counted(len(names), 'name')} for {counted(len(templates), 'module')}"
        raise InputError("usage", message, "repeat --name for each one")
    alternatives = list(dict.fromkeys([(), *(tuple(variant.split()) for variant in variants)]))
    swept = points(sweeps, len(templates) * len(alternatives))
    cases: list[BenchCase] = []
    faults: dict[str, Diagnostic] = {}
    for name, template in zip(names or (t.name for t in templates), templates, strict=True):
        for point in swept:
            try:
                subject = template.make(point)
            except InputError as error:
                for fault in error.diagnostics:
                    message = f"with {point}: {fault.message}" if point.values else fault.message
                    faults.setdefault(str(fault), replace(fault, message=message))
                continue
            for options in alternatives:
                filled = [point.fill(option) for option in (*xla, *options)]
                series, place = " ".join([name, *options]), device and point.fill(device)
                cases.append(BenchCase(series, subject, filled, point.values, place))
    if faults:
        raise InputError.of(faults.values())
    require_used(swept)
    return _numbered(cases)


def _numbered(cases: Sequence[BenchCase]) -> list[BenchCase]:
    """With a number after each name that an earlier case has."""
    taken: set[str] = set()
    unique = []
    for case in cases:
        series, number = case.series, 1
        while case.name in taken:
            number += 1
            case = replace(case, series=f"{series} #{number}")
        taken.add(case.name)
        unique.append(case)
    return unique


def runners_for(options: RunOptions, sweeps: Sequence[str]) -> Runners:
    """A runner for each device that the sweeps make of the options' own. This starts the workers."""
    options.validate()
    devices = dict.fromkeys(options.device and x.fill(options.device) for x in points(sweeps))
    runners = {}
    for device in devices:
        own = [device, *filter(None, [options.against])]
        # Naming the others too makes those that share a worker agree on what it opens.
        engines = [] if options.emit else open_engines([*own, *devices], {}, options.placement)
        runners[device] = Runner(replace(options, device=device), engines[: len(own)])
    return runners


def run_cases(cases: Sequence[BenchCase], runners: Runners) -> dict[str, Run]:
    """Run each once, to compare, save or emit it as its runner's options say."""
    runs = {}
    for case in cases:
        runner = runners[case.device]
        options = replace(runner.options, expect=runner.expected)
        engines = [engine.with_options(parse_options(case.xla)) for engine in runner.engines[:1]]
        varied = Runner(options, [*engines, *runner.engines[1:]])
        runs[case.name] = varied.run(case.subject.loaded, case.subject.given)
    return runs


def file_templates(
    files: Sequence[str], selection: Selection, given: Callable[[Point], Sequence[Given]]
) -> list[Template]:
    """One for each module. A sweep fills both a file's name and its text."""
    modules = find_modules(files, selection)
    require_few(len(modules))
    content = cache(read_bytes)  # standard input can be read only once

    def make(found: Found, point: Point) -> Subject:
        path, values = point.fill(found.file), given(point)
        sized = replace(selection, sizes=Sizes(selection.sizes.named, partial(given_dims, values)))
        text = decode(content(path)) if point.values else None
        filled = text and point.fill(text)
        if filled is not None and (filled != text or not os.path.isfile(path)):
            loaded = read_text(filled, display_name(path), sized)
        else:
            loaded = read_found(replace(found, file=path), sized)
        loaded.valid_module()  # so that every faulty file is reported at once
        return Subject(replace(loaded, result=None), values)

    return [
        Template(name, partial(make, found))
        for name, found in zip(_short_names([x.file for x in modules]), modules, strict=True)
    ]


def _short_names(paths: Sequence[str]) -> list[str]:
    """Each file's name, with as many of its folders as tell it from the other files."""
    parts = [PurePath(display_name(path)).parts for path in paths]
    endings = Counter(path[i:] for path in set(parts) for i in range(len(path)))
    shortest = (
        next((path[i:] for i in reversed(range(len(path))) if endings[path[i:]] == 1), path)
        for path in parts
    )
    return [str(PurePath(*path)) for path in shortest]
