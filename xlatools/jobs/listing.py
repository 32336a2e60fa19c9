"""The modules in folders and files, and why one of them was compiled again."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from xlatools.analysis.cost.traffic import size
from xlatools.analysis.diff.changes import diff_modules
from xlatools.analysis.diff.signatures import Argument, Difference, Signature, differences
from xlatools.diagnostics import Diagnostic, InputError, Source, XlatoolsError
from xlatools.files import display_name
from xlatools.formats import captures
from xlatools.formats.captures import Compiling
from xlatools.formats.folders import Compile, Folder, folder_of, read_folder
from xlatools.formats.load import Selection, read_piece
from xlatools.formats.pieces import Piece, SeveralModules
from xlatools.ir import Module
from xlatools.ir.metadata import SourceLine
from xlatools.jobs.inspect import graph_in, read_graph
from xlatools.jobs.recompiles import explained
from xlatools.text import listed

BEFORE, AFTER = "before_optimizations", "after_optimizations"


@dataclass(frozen=True)
class Version:
    """One compile of a module. Its figures are those of its earliest stage."""

    signature: Signature
    compiling: Compiling | None = None
    instructions: int | None = None
    """None, and without files, for a compile of which no call was saved."""
    stages: Sequence[str] = ()
    files: Sequence[str] = ()
    executions: int = 0
    """How many of the module's runs have their arguments recorded."""
    is_optimised: bool = False
    read: Callable[[], Module] | None = None
    """Reads the module again, so that a folder's modules are not all held at once."""

    @property
    def compile_s(self) -> float | None:
        return self.compiling.seconds if self.compiling else None

    @property
    def site(self) -> SourceLine | None:
        return self.compiling.site if self.compiling else None

    @property
    def when(self) -> dict[str, Any]:
        return {"compile_s": self.compile_s, "source": self.site and str(self.site)}

    @property
    def argument_bytes(self) -> int:
        return sum(size(argument.shape) for argument in self.signature.arguments)

    @property
    def output_bytes(self) -> int:
        return sum(map(size, self.signature.results))

    def to_json(self) -> dict[str, Any]:
        return {
            "signature": str(self.signature),
            "instructions": self.instructions,
            "argument_bytes": self.argument_bytes,
            "output_bytes": self.output_bytes,
            "stages": list(self.stages),
            "files": list(self.files),
            "executions": self.executions,
            **self.when,
        }


class Change(NamedTuple):
    """To a compile from the one before; or from the one most like it, if a capture says which."""

    old: Version
    new: Version
    differences: Sequence[Difference]
    cause: str
    """"signature", "body", "none", or "unknown" if the bodies could not be compared."""

    @property
    def why(self) -> list[str]:
        """Empty unless a capture recorded it."""
        return explained(self.new.compiling) if self.new.compiling else []

    def to_json(self) -> dict[str, Any]:
        reasons = self.new.compiling.reasons if self.new.compiling else ()
        return {
            "old": str(self.old.signature),
            "new": str(self.new.signature),
            "cause": self.cause,
            "differences": [difference._asdict() for difference in self.differences],
            **self.new.when,
            "why": self.why,
            "reasons": [reason._asdict() for reason in reasons],
        }


@dataclass(frozen=True)
class Listed:
    """A function, if a capture tells functions apart; or else all the modules of a name."""

    name: str
    versions: Sequence[Version]
    """The compiles that have files."""
    history: Sequence[Version]
    """Every compile that is known of."""
    changes: Sequence[Change]

    @property
    def compiles(self) -> int:
        return len(self.history)

    @property
    def compile_s(self) -> float | None:
        known = [x.compile_s for x in self.history if x.compile_s is not None]
        return sum(known) if known else None

    @property
    def defined(self) -> str | None:
        return self.history[0].compiling.defined if self.history[0].compiling else None

    @property
    def transforms(self) -> Sequence[str]:
        return self.history[0].compiling.transforms if self.history[0].compiling else ()

    @property
    def is_library(self) -> bool:
        """True if the function is known not to be the user's, as for an operation outside jit."""
        is_own = self.defined and not SourceLine(self.defined, None).is_installed
        return bool(self.history[0].compiling) and not is_own

    @property
    def largest(self) -> Version:
        return max(
            self.versions or self.history, key=lambda v: (v.instructions or 0, v.argument_bytes)
        )

    @property
    def stages(self) -> list[str]:
        stages = dict.fromkeys(stage for version in self.versions for stage in version.stages)
        return sorted(stages, key=lambda stage: stage != BEFORE)

    @property
    def executions(self) -> int:
        return sum(version.executions for version in self.versions)

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "defined": self.defined,
            "transforms": list(self.transforms),
            "compiles": self.compiles,
            **self.history[0].when,
            "compile_s": self.compile_s,
            "instructions": self.largest.instructions,
            "argument_bytes": self.largest.argument_bytes,
            "output_bytes": self.largest.output_bytes,
            "stages": self.stages,
            "executions": self.executions,
            "versions": [version.to_json() for version in self.versions],
            "changes": [change.to_json() for change in self.changes],
        }


class Listing(NamedTuple):
    modules: list[Listed]
    """The largest first."""
    errors: list[Diagnostic]
    """An error for each file that could not be read, which does not stop the rest."""
    status: int


def list_modules(paths: Sequence[str], glob: str = "*") -> Listing:
    """The modules whose names match, in files and in folders of dumps or captures."""
    reader = _Reader(glob)
    reader.add_folder(folder_of(list(dict.fromkeys(paths))))
    if not reader.versions and not reader.recorded and not reader.failures:
        hint = f"there are {listed(sorted(reader.names), 40)}"
        raise InputError("file.modules", f"no module is named {glob}", hint)
    modules = [
        _listed(function[0], reader.versions[function], reader.recorded[function])
        for function in list(reader.versions | reader.recorded)
    ]
    modules.sort(key=lambda module: (-(module.largest.instructions or 0), -module.compiles))
    errors = [fault for failure in reader.failures for fault in failure.diagnostics]
    return Listing(modules, errors, max((failure.status for failure in reader.failures), default=0))


def _listed(name: str, versions: Sequence[Version], recorded: Sequence[Version]) -> Listed:
    """A capture records every compile, but may keep only some of the modules."""
    if not any(x.compiling for x in (*versions, *recorded)):
        history = list(recorded if len(recorded) > len(versions) else versions)
        return Listed(name, versions, history, [_change(*pair) for pair in pairwise(history)])
    known = {x.compiling: x for x in (*recorded, *versions) if x.compiling}
    compiled = {key: x for key, x in known.items() if key.seconds is not None} or known
    history, changes, numbered = [], [], dict[int | None, Version]()
    for compiling, version in compiled.items():
        if history:
            changes.append(_change(numbered.get(compiling.like, history[-1]), version))
        history.append(version)
        numbered[compiling.number] = version
    return Listed(name, versions, history, changes)


def _change(old: Version, new: Version) -> Change:
    signatures = [old.signature, new.signature]
    if not (old.read and new.read):
        signatures = list(map(_as_recorded, signatures))
    if found := differences(*signatures):
        cause = "signature"
    elif not (old.read and new.read) or old.is_optimised != new.is_optimised:
        cause = "unknown"
    elif not diff_modules(old.read(), module := new.read()).is_empty:
        cause = "body"
    else:
        cause = "unknown" if any(x.is_elided for x in module.instructions()) else "none"
    return Change(old, new, found, cause)


def _as_recorded(signature: Signature) -> Signature:
    """Without what only a module's own file tells."""
    arguments = (
        x._replace(shape=x.shape.without_layout(), sharding=None) for x in signature.arguments
    )
    return Signature(tuple(arguments), tuple(x.without_layout() for x in signature.results))


_ByFunction = dict[tuple[str, str | None], list[Version]]


def _function(name: str, version: Version) -> tuple[str, str | None]:
    return name, version.compiling.function if version.compiling else None


@dataclass
class _Reader:
    glob: str
    versions: _ByFunction = field(default_factory=lambda: defaultdict(list))
    recorded: _ByFunction = field(default_factory=lambda: defaultdict(list))
    names: set[str] = field(default_factory=set)
    failures: list[XlatoolsError] = field(default_factory=list)

    def wants(self, name: str) -> bool:
        self.names.add(name)
        return fnmatchcase(name, self.glob)

    def versions_in(self, file: str) -> Iterator[tuple[str, Version]]:
        try:
            yield from _versions(file)
        except XlatoolsError as error:
            self.failures.append(error)

    def add_folder(self, folder: Folder) -> None:
        for dumped in folder.compiles:
            self.add_compile(dumped)
        for path in folder.plain_files:
            if os.path.isdir(path):
                self.add_folder(read_folder(path))
                self.add_recorded(path)
            elif os.path.basename(path) == captures.COMPILES and folder.compiles:
                self.add_recorded(os.path.dirname(path))
            else:
                self.add_file(path)

    def add_recorded(self, folder: str) -> None:
        for signature in captures.read_compiles(folder):
            if self.wants(signature.module):
                version = Version(_captured(signature), signature.compiling)
                self.recorded[_function(signature.module, version)].append(version)

    def add_compile(self, dumped: Compile) -> None:
        if dumped.name and not self.wants(dumped.name):
            return
        files = [*dumped.stages.values(), *(execution.file for execution in dumped.executions)]
        for name, version in self.versions_in(min(files, key=lambda x: x.endswith(".riegeli"))):
            if self.wants(name := dumped.name or name):
                stages, runs = list(dumped.stages) or version.stages, len(dumped.executions)
                version = replace(version, stages=stages, files=files, executions=runs)
                self.versions[_function(name, version)].append(version)

    def add_file(self, file: str) -> None:
        for name, new in self.versions_in(file):
            if self.wants(name):
                versions = self.versions[_function(name, new)]
                if versions and (joined := _joined(versions[-1], new)):
                    versions[-1] = joined
                else:
                    versions.append(new)


def _versions(file: str) -> Iterator[tuple[str, Version]]:
    """Each module in a file, with its name."""
    try:
        module = read_graph(file)
    except SeveralModules as several:
        for piece in several.pieces.values():
            read = partial(_read_piece, several.source, piece)
            yield _version(read(), file, read)
    else:
        is_rereadable = file != "-" and os.path.isfile(file)
        yield _version(module, file, partial(read_graph, file) if is_rereadable else lambda: module)


def _read_piece(source: Source, piece: Piece) -> Module:
    return graph_in(read_piece(source, piece, Selection(), check=False))


def _version(module: Module, file: str, read: Callable[[], Module]) -> tuple[str, Version]:
    """Only a capture knows weak types."""
    signature, compiling = Signature.of(module), None
    if file.endswith(".capture"):
        _, leaves, _, compiling = captures.read_capture(file).signature
        if len(leaves) == len(signature.arguments):
            pairs = zip(signature.arguments, leaves, strict=True)
            weak = tuple(argument._replace(is_weak=leaf.weak_type) for argument, leaf in pairs)
            signature = signature._replace(arguments=weak)
    return module.name, Version(
        signature,
        compiling,
        sum(map(len, module.callees_first([module.entry_name]))),
        [AFTER if module.is_optimised else BEFORE],
        [display_name(file)],
        is_optimised=module.is_optimised,
        read=read,
    )


def _captured(signature: captures.Signature) -> Signature:
    arguments = (
        Argument(x.name, captures.shape_of(x), x.weak_type, x.donated) for x in signature.arguments
    )
    return Signature(tuple(arguments), tuple(map(captures.shape_of, signature.results)))


def _joined(a: Version, b: Version) -> Version | None:
    """A module, its optimised forms and its copies in other formats are one compile."""
    first, second = sorted([a, b], key=lambda version: version.is_optimised)
    shapes = [[str(x.shape) for x in version.signature.arguments] for version in (a, b)]
    is_copy = any(file != b.files[0] and _stem(file) == _stem(b.files[0]) for file in a.files)
    is_later_stage = second.is_optimised and not first.is_optimised
    if shapes[0] != shapes[1] or not (is_copy or is_later_stage):
        return None
    stages = list(dict.fromkeys([*first.stages, *second.stages]))
    return replace(first, stages=stages, files=[*a.files, *b.files])


def _stem(file: str) -> str:
    return re.sub(r"(?:\.(?:hlo|mlir|mlirbc|pb|pbtxt|txt|gz))+$", "", file)
