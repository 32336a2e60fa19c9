"""Instructions as users name them, and as results point at them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.metadata import RESULT_PATHS, SourceLine, metadata_text
from xlatools.ir.origins import Origin
from xlatools.ir.printer import print_instruction
from xlatools.ir.scopes import Scope

_LINES = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")


@dataclass(frozen=True)
class Place:
    computation: str
    instruction: Instruction
    origin: Origin
    iteration: int | None = None

    @staticmethod
    def of(
        module: Module,
        computation: str,
        instruction: Instruction,
        iteration: int | None = None,
        calls: Sequence[tuple[str, Instruction]] = (),
    ) -> Place:
        """The instruction as `module` has it, if it is a copy of one there.

        `calls` are those that led to it, each with its computation, the outermost first. Without
        them, a computation that has several callers gets only the frames that all of them share.
        """
        if computation in module.computations:
            instructions = module.computations[computation].instructions
            instruction = instructions.get(instruction.name, instruction)
        origins = module.origins
        origin = (
            origins.through(calls, instruction) if calls else origins.of(computation, instruction)
        )
        return Place(computation, instruction, origin, iteration)

    @property
    def source(self) -> SourceLine | None:
        """The innermost frame outside installed packages."""
        return self.origin.source

    @property
    def stack(self) -> tuple[SourceLine, ...]:
        """All frames, the innermost first."""
        return self.origin.stack

    @property
    def scope(self) -> Scope:
        return self.origin.scope

    @property
    def op_name(self) -> str | None:
        return self.origin.op_name

    @property
    def text(self) -> str:
        """As in the module, without metadata and backend_config."""
        return print_instruction(
            self.instruction.dropping(("metadata", "backend_config")), short=True
        )

    def to_json(self) -> dict[str, Any]:
        span = self.instruction.span()
        return {
            "instruction": self.instruction.name,
            "opcode": self.instruction.opcode,
            "computation": self.computation,
            "line": span and span.position.line,
            **self.origin.to_json(),
            "op_name": self.op_name,
            "iteration": self.iteration,
        }


def parameter_path(parameter: Instruction) -> str | None:
    """The pytree path of one of the entry's parameters, as in `params['dense']['kernel']`."""
    name = parameter.metadata.get("op_name")
    # TensorFlow and torch_xla each give all parameters one name.
    return None if name in ("XLA_Args", "xla__device_data") else name or None


def with_parameter_paths(module: Module, paths: Sequence[str | None]) -> Module:
    """The module with these pytree paths on its parameters. None leaves a parameter's own."""
    entry = module.entry
    named = {
        x.name: x.adding(metadata=metadata_text(path))
        for x, path in zip(entry.parameters, paths, strict=False)
        if path and path != parameter_path(x)
    }
    entry = entry.holding({**entry.instructions, **named}) if named else entry
    return replace(module, computations={**module.computations, entry.name: entry})


def result_paths(module: Module) -> list[str | None]:
    """The pytree path of each array in the result, where it is known."""
    root = module.entry.root
    count = sum(leaf.is_array for leaf in root.shape.leaves())
    fields = root.metadata
    paths = fields.get("op_name", "").split("\n") if fields.get("op_type") == RESULT_PATHS else []
    return [path or None for path in paths] if len(paths) == count else [None] * count


def with_result_paths(module: Module, paths: Sequence[str | None]) -> Module:
    """The module with its outputs' paths in the root tuple's metadata, as HLO has no place for them."""
    entry, root = module.entry, module.entry.root
    if root.opcode != "tuple" or not any(paths):
        return module
    lines = "\n".join((path or "").replace("\n", " ") for path in paths)
    root = root.adding(metadata=metadata_text(lines, kind=RESULT_PATHS))
    entry = entry.holding({**entry.instructions, root.name: root})
    return replace(module, computations={**module.computations, entry.name: entry})


def named(
    module: Module, text: str, *, globs: bool = False
) -> list[tuple[Computation, Instruction]]:
    """The instructions that `[COMPUTATION/]NAME` means."""
    scope, _, name = text.replace("%", "").rpartition("/")
    fits: Callable[[str, str], bool] = fnmatchcase if globs else str.__eq__
    return [
        (computation, instruction)
        for computation in module.computations.values()
        if not scope or fits(computation.name, scope)
        for instruction in computation
        if fits(instruction.name, name)
    ]


def made_by(module: Module, text: str) -> list[tuple[Computation, Instruction]]:
    """The instructions from `FILE:LINE[-LINE]`, a scope glob, or a parameter's pytree path.

    A call or a fusion stands for what is inside it.
    """
    fits = _on_lines(text) or _in_scope(text)
    found, pending = [], {module.entry_name}
    for computation in reversed(module.callees_first([module.entry_name])):
        for x in computation if computation.name in pending else ():
            if x.opcode == "parameter":
                path = parameter_path(x) if computation is module.entry else None
                if path and fnmatchcase(path, text.replace("[", "[[]")):
                    found.append((computation, x))
            elif "metadata" in x.attributes and fits(module.origins.of(computation.name, x)):
                found.append((computation, x))
            else:
                pending.update(x.callees)
    return found


def _on_lines(text: str) -> Callable[[Origin], bool] | None:
    """A line counts if it is the user's innermost one, or one in a package that it called."""
    if not (given := _LINES.fullmatch(text)):
        return None
    file, lines = given[1].removeprefix("./"), range(int(given[2]), int(given[3] or given[2]) + 1)

    def fits(origin: Origin) -> bool:
        frames = origin.stack[: origin.stack.index(origin.source) + 1] if origin.source else ()
        return any(frame.line in lines and _same_file(frame.file, file) for frame in frames)

    return fits


def _same_file(recorded: str, given: str) -> bool:
    """Either path may be the longer one."""
    a, b = (f"/{path}".replace("\\", "/") for path in (recorded, given))
    return a.endswith(b) or b.endswith(a) or fnmatchcase(a, f"*{b}")


def _in_scope(glob: str) -> Callable[[Origin], bool]:
    """The glob may match any run of an instruction's layers, or its whole `op_name`."""
    run = f"*/{glob.strip('/')}/*"

    def fits(origin: Origin) -> bool:
        name = origin.op_name or ""
        primitive = name.rpartition("/")[2]
        path = f"/{origin.scope}/{primitive}/" if "/" in glob else f"/{origin.scope}/"
        return (bool(origin.scope.layers) and fnmatchcase(path, run)) or fnmatchcase(name, glob)

    return fits


def matching(
    module: Module, patterns: Sequence[str]
) -> list[list[tuple[Computation, Instruction]]]:
    """What each pattern means: `named` if anything is, or else `made_by`. There must be something."""
    found, faults = [], []
    for pattern in patterns:
        found.append(named(module, pattern, globs=True) or made_by(module, pattern))
        if not found[-1]:
            faults.append(_unknown(module, pattern))
    if faults:
        raise InputError.of(faults)
    return found


def _unknown(module: Module, pattern: str) -> Diagnostic:
    origins = {module.origins.of(c.name, x) for c in module.computations.values() for x in c}
    if given := _LINES.fullmatch(pattern):
        sources = {source for origin in origins if (source := origin.source)}
        lines = {s.line for s in sources if s.line and _same_file(s.file, given[1])}
        if nearest := sorted(lines, key=lambda line: abs(line - int(given[2])))[:5]:
            hint = f"the nearest lines that have some: {', '.join(map(str, sorted(nearest)))}"
        elif sources:
            hint = f"the module's files: {', '.join(sorted({s.file for s in sources})[:5])}"
        else:
            hint = "the module has no source lines; in JAX, write it with debug_info=True"
        return Diagnostic("instruction.unknown", f"no instruction comes from {pattern}", hint)
    names = [x.name for x in module.instructions()]
    names += sorted({layer for origin in origins for layer in origin.scope.layers})
    near = did_you_mean(pattern.replace("%", "").rpartition("/")[2], names)
    hint = near or "write NAME, COMPUTATION/NAME, FILE:LINE or a scope; * stands for anything"
    return Diagnostic("instruction.unknown", f"no instruction is named {pattern}", hint)


class Site(NamedTuple):
    """One way of reaching an instruction. A loop's trips share theirs."""

    calls: tuple[tuple[str, str], ...]
    computation: str
    name: str


class Places:
    """Where sites are in the user's module, of which the evaluated one is a rewritten copy."""

    def __init__(self, module: Module, evaluated: Module) -> None:
        self._modules = module, evaluated
        self._known: dict[Site, Place] = {}

    def of(self, site: Site, trip: int | None = None) -> Place:
        if site not in self._known:
            calls = [(home, self._instruction(home, name)) for home, name in site.calls]
            x = self._instruction(site.computation, site.name)
            self._known[site] = Place.of(self._modules[0], site.computation, x, None, calls)
        place = self._known[site]
        return place if trip is None else replace(place, iteration=trip)

    def _instruction(self, home: str, name: str) -> Instruction:
        homes = (module.computations.get(home) for module in self._modules)
        return next(c.instructions[name] for c in homes if c and name in c.instructions)
