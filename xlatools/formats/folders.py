"""Folders of modules, such as `--xla_dump_to` writes. Only the names of files are read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import glob
from typing import NamedTuple

from xlatools.diagnostics import InputError
from xlatools.files import unreadable
from xlatools.text import listed

# [TIMESTAMP.]module_NUMBER[.NAME], as XLA's dump.cc writes it. The name may hold dots, and is left
# out of a file name that would be too long. Some snapshots have no number; TPUs add a build.
_STEM = re.compile(
    r"(?:(?P<stamp>[^.]*)\.)?module_(?:(?P<number>\d{4,})(?:\.|$))?(?P<name>.*?)(?:\.cl_\d+)?"
)
_STAGE = re.compile(
    r"(?P<stem>.+?)\.(?:(?P<before>before)|(?:sm_\d+\.\w+_|\w+_)?after)_optimizations"
    r"\.(?P<format>hlo\.pb|txt|riegeli)(?:\.gz)?"
)
_SNAPSHOT = re.compile(
    r"(?P<stem>.+?)\.(?:execution_(?P<count>\d+)\.hlo_(?P<early>unoptimized_)?snapshot"
    r"|snapshot\.(?P<run>-?\d+))\.(?:pb|txt|riegeli)(?:\.gz)?"
)
_CAPTURE = re.compile(r"(?P<stem>.+?)\.call_(?P<count>\d+)\.capture")
_FORMATS = ("hlo.pb", "txt", "riegeli")
"""Best first: a proto keeps the large constants that text leaves out."""
_PLAIN = re.compile(r".*\.(?:capture|hlo|mlir|mlirbc|pb|pbtxt)(?:\.gz)?")


class Execution(NamedTuple):
    """One run of a compiled module, with its arguments in `file`."""

    number: int
    file: str


@dataclass(frozen=True)
class Compile:
    """What was dumped about one compile of a module."""

    name: str
    number: int | None
    """XLA's id for the module, which rises through a process."""
    stages: Mapping[str, str]
    """The best file for `before_optimizations` and for `after_optimizations`, where dumped."""
    executions: tuple[Execution, ...] = ()

    @property
    def file(self) -> str:
        """The one file that says most: recorded arguments, or else the earliest stage."""
        files = [*(execution.file for execution in self.executions), *self.stages.values()]
        return min(files, key=lambda file: file.endswith(".riegeli"))


@dataclass(frozen=True)
class Folder:
    """What a folder holds: XLA's dumps or, if there are none, files named like modules."""

    path: str
    compiles: tuple[Compile, ...]
    """In the order of compiling."""
    plain_files: tuple[str, ...] = ()

    @property
    def modules(self) -> dict[str, list[Compile]]:
        """The compiles of each module name."""
        modules = defaultdict(list)
        for dumped in self.compiles:
            modules[dumped.name].append(dumped)
        return dict(modules)

    def compiles_of(self, module: str | None) -> Sequence[Compile]:
        """The compiles of the modules that a name or a glob matches; or all, for None."""
        if module is None or not self.compiles:
            return self.compiles
        matching = [
            x
            for x in self.compiles
            if x.name in (module, f"jit_{module}") or fnmatchcase(x.name, module)
        ]
        if not matching:
            message = f"{self.path} has no module {module}"
            hint = f"it has {listed(sorted(self.modules), 40)}"
            raise InputError("file.modules", message, hint, file=self.path)
        return matching


def read_folder(path: str) -> Folder:
    """Raises InputError if the folder holds no module."""
    try:
        files = [os.path.join(path, name) for name in sorted(os.listdir(path))]
    except OSError as error:
        raise unreadable(path, error) from None
    if compiles := _compiles(files):
        return Folder(path, compiles)
    if plain := tuple(filter(_PLAIN.fullmatch, files)):
        return Folder(path, (), plain)
    # --xla_dump_hlo_to_subfolder writes to MODULE/HOST_PROCESS.
    nested = sorted(glob("*/*/*module_*", root_dir=path))
    if compiles := _compiles(os.path.join(path, name) for name in nested):
        return Folder(path, compiles)
    hint = "XLA_FLAGS=--xla_dump_to=FOLDER writes them"
    raise InputError("file.no-module", f"the folder {path} holds no modules", hint, file=path)


def folder_of(files: Sequence[str]) -> Folder:
    """Paths that were named one by one. Of `dump/*`, what only accompanies a module is left out."""
    compiles = _compiles(files)
    dumped = {dump.file for dump in _dumps(files)}
    stems = tuple(f"module_{each.number:04}." for each in compiles if each.number is not None)
    plain = (f for f in files if f not in dumped and not os.path.basename(f).startswith(stems))
    return Folder("", compiles, tuple(plain))


class _Dump(NamedTuple):
    number: int | None
    name: str
    folder: str
    stamp: str
    kind: re.Match[str]
    file: str


def _dumps(files: Iterable[str]) -> Iterator[_Dump]:
    for file in files:
        folder, name = os.path.split(file)
        kind = _STAGE.fullmatch(name) or _SNAPSHOT.fullmatch(name) or _CAPTURE.fullmatch(name)
        if kind and (stem := _STEM.fullmatch(kind["stem"])):
            number = int(stem["number"]) if stem["number"] else None
            yield _Dump(number, stem["name"], folder, stem["stamp"] or "", kind, file)


def _compiles(files: Iterable[str]) -> tuple[Compile, ...]:
    """Processes that share a folder reuse numbers, and only timestamps tell their files apart.

    Some snapshots have a timestamp when nothing else does. Files without one were last written by
    the latest process.
    """
    dumps = list(_dumps(files))
    latest = {dump[:3]: dump.stamp for dump in sorted(dumps, key=lambda dump: dump.stamp)}
    groups = defaultdict(list)
    for dump in dumps:
        stamp = dump.stamp or latest[dump[:3]]
        order = (dump.number is None, dump.number or 0)
        groups[order, dump.name, dump.folder, stamp].append(dump)
    return tuple(
        Compile(group[0].name, group[0].number, _stages(group), _executions(group))
        for _, group in sorted(groups.items())
    )


def _stages(dumps: Sequence[_Dump]) -> dict[str, str]:
    found = [dump for dump in dumps if dump.kind.re is _STAGE]
    found.sort(key=lambda dump: (not dump.kind["before"], _FORMATS.index(dump.kind["format"])))
    stages: dict[str, str] = {}
    for dump in found:
        stages.setdefault(f"{dump.kind['before'] or 'after'}_optimizations", dump.file)
    return stages


def _executions(dumps: Sequence[_Dump]) -> tuple[Execution, ...]:
    """The snapshots of one kind, the unoptimised if there are any: each kind has every run."""
    if calls := [Execution(int(x.kind["count"]), x.file) for x in dumps if x.kind.re is _CAPTURE]:
        return tuple(sorted(calls))
    found = [dump for dump in dumps if dump.kind.re is _SNAPSHOT]
    counted = [dump for dump in found if dump.kind["count"]]
    if counted:
        chosen = [dump for dump in counted if dump.kind["early"]] or counted
        files = {int(dump.kind["count"]): dump.file for dump in reversed(chosen)}
        return tuple(Execution(*pair) for pair in sorted(files.items()))
    # These are named by a run id, which starts anywhere and counts up.
    found.sort(key=lambda dump: int(dump.kind["run"]))
    return tuple(Execution(number, dump.file) for number, dump in enumerate(found))
