"""From a file of any supported format to a checked module."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, InputError, Note, Source, did_you_mean
from xlatools.files import PathLike, decode, display_name, read_bytes
from xlatools.formats.folders import read_folder
from xlatools.formats.kernels import with_kernels
from xlatools.formats.latest import Latest
from xlatools.formats.pasted import cleaned
from xlatools.formats.pieces import Piece, choose_piece
from xlatools.formats.symbolic import Sizes
from xlatools.ir import Module
from xlatools.ir.reader import read_module
from xlatools.ops.platforms import Platform, platform_of
from xlatools.text import listed
from xlatools.values.deferred import Array
from xlatools.verify import in_text_order, verify, with_inferred_shapes

if TYPE_CHECKING:
    from xlatools.formats.exported import Exported

_RIEGELI_MAGIC = bytes.fromhex("83af70d10d884a3f")
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19]")
_TEXT_PROTO = re.compile(
    r'(?:\s++|#[^\n]*+)*+(?:hlo(?:_module)?\s*:?\s*\{|name\s*:\s*"[^\n]*\s*\w+\s*[:{])'
)


@dataclass(frozen=True)
class Selection:
    """Which module of a file to take, and which of its computations or functions to enter by."""

    module: str | None = None
    entry: str | None = None
    execution: int | None = None
    """Which of the runs that a folder recorded."""
    sizes: Sizes = field(default_factory=Sizes)
    """For StableHLO's symbolic dimensions."""


@dataclass(frozen=True)
class Found:
    """A file to read, and what its folder says about it."""

    file: str
    module: str | None = None
    execution: int | None = None
    left_out: int = 0
    """How many other executions of the module the folder holds, that were not asked for."""

    @property
    def notes(self) -> tuple[Note, ...]:
        if not self.left_out:
            return ()
        text = f"took the first of {self.left_out + 1} executions of {self.module}"
        return (Note("executions", f"{text}; --execution N picks another"),)


@dataclass(frozen=True)
class Loaded:
    """What a file holds. After a syntax error there may be no module."""

    file: str
    module: Module | None
    findings: tuple[Diagnostic, ...] = ()
    arguments: Sequence[Sequence[Array]] | None = None
    """The arguments that a snapshot recorded, for each device."""
    result: Sequence[Array] | None = None
    """The result that a snapshot recorded."""
    notes: tuple[Note, ...] = ()
    recorder: Platform | None = None
    """What recorded the result, if the file says."""

    @property
    def errors(self) -> list[Diagnostic]:
        return [finding for finding in self.findings if finding.is_error]

    def valid_module(self) -> Module:
        if self.errors or self.module is None:
            raise InputError.of(self.errors)
        return self.module


def for_device(loaded: Loaded, backend: Callable[[], str]) -> Loaded:
    """An export for several platforms, with the code for the device whose plugin `backend` names."""
    original = loaded.module and loaded.module.original
    if not original or not original.variants or (read := original.variants.get(backend())) is None:
        return loaded
    module, notes = read()
    return _finished(Loaded(loaded.file, module, notes=notes), Selection(), check=True)


def load(
    path: PathLike | Any,
    *,
    module: str | None = None,
    entry: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Module:
    """The module in a file of any supported format, or in a jax Lowered, Compiled or Exported.

    `dims` gives sizes to symbolic dimensions. Raises InputError if the module is not valid.
    """
    selection = Selection(module, entry, sizes=Sizes(dims or {}))
    if isinstance(path, str | os.PathLike):
        return read_file(path, selection).valid_module()
    from xlatools.formats.jax_objects import code_of, options_of

    code, name = code_of(path), f"<{type(path).__name__}>"
    read = (
        read_text(code, name, selection)
        if isinstance(code, str)
        else _read_bytecode(code, name, selection, True)
    )
    return read.valid_module().with_options(options_of(path))


def loads(text: str, name: str = "<text>") -> Module:
    """The module in HLO or StableHLO text. Raises InputError if it is not valid."""
    return read_text(text, name).valid_module()


def find_modules(
    paths: Iterable[str], selection: Selection, *, every_execution: bool = False
) -> list[Found]:
    """The paths, with each folder replaced by a file for each compile, or for each execution."""
    found: list[Found] = []
    for path in paths:
        here = list(_in_folder(path, selection, every_execution)) if os.path.isdir(path) else []
        if selection.execution is not None and not here:
            message = f"{display_name(path)} is not a folder with recorded executions"
            hint = "XLA_FLAGS=--xla_dump_hlo_unoptimized_snapshots records them"
            raise InputError("file.execution", message, hint, file=display_name(path))
        found += here or [Found(path)]
    return found


def _in_folder(path: str, selection: Selection, every_execution: bool) -> Iterator[Found]:
    folder = read_folder(path)
    compiles = folder.compiles_of(selection.module)
    runs = [Found(x.file, dumped.name, x.number) for dumped in compiles for x in dumped.executions]
    if selection.execution is not None:
        numbers = sorted({run.execution or 0 for run in runs})
        if numbers and selection.execution not in numbers:
            message = f"{path} has no execution {selection.execution}"
            hint = f"it has {listed(map(str, numbers))}"
            raise InputError("file.execution", message, hint, file=path)
        yield from (run for run in runs if run.execution == selection.execution)
        return
    yield from map(Found, folder.plain_files)
    for dumped in compiles:
        if not dumped.executions:
            yield Found(dumped.file, dumped.name)
        elif every_execution:
            yield from (Found(x.file, dumped.name, x.number) for x in dumped.executions)
        else:
            first, *others = dumped.executions
            yield Found(first.file, dumped.name, first.number, len(others))


def read_found(
    found: Found, selection: Selection, *, check: bool = True, latest: Latest | None = None
) -> Loaded:
    """Where a folder has chosen the module, its file is not asked for that name again.

    With `latest`, a recorded call gets the very module of the call before, if the two are alike.
    """
    if found.module is not None:
        selection = replace(selection, module=None)
    loaded = _read(found.file, selection, check, latest or Latest())
    return replace(loaded, notes=(*found.notes, *loaded.notes))


def read_file(path: PathLike, selection: Selection | None = None, *, check: bool = True) -> Loaded:
    """Without `check`, only the faults that reading meets are found."""
    selection = selection or Selection()
    found = find_modules([os.fspath(path)], selection)
    if len(found) > 1:
        names = listed(os.path.basename(one.file) for one in found)
        message = f"the folder holds {len(found)} modules: {names}"
        raise InputError("file.modules", message, "name one file, or choose with --module")
    return read_found(found[0], selection, check=check)


def _read(path: PathLike, selection: Selection, check: bool, latest: Latest) -> Loaded:
    if not os.fspath(path).endswith(".capture"):
        return read_data(
            read_bytes(path), display_name(path), selection, check=check, latest=latest
        )
    from xlatools.formats.captures import read_capture

    capture = read_capture(path)
    module, faults = capture.read_module(latest)
    arguments = None if capture.arguments is None else [capture.arguments]
    loaded = Loaded(
        capture.file,
        module,
        faults,
        arguments,
        capture.results,
        tuple(capture.notes),
        platform_of(capture.platform, capture.device_kind),
    )
    return _finished(loaded, selection, check, latest)


def read_data(
    data: bytes,
    name: str,
    selection: Selection,
    *,
    check: bool = True,
    latest: Latest | None = None,
) -> Loaded:
    if data.startswith(b"PK") and data.startswith(b"capture.json", 30):
        message = f"{name} is a capture, which is read only from a file named NAME.capture"
        raise InputError("file.format", message, "rename it", file=name)
    if data.startswith(_RIEGELI_MAGIC):
        message = f"{name} is a Riegeli file, which only XLA's own tools read"
        hint = "dump with --xla_dump_hlo_as_proto instead of --xla_dump_hlo_as_riegeli"
        raise InputError("file.format", message, hint, file=name)
    text = decode(data)
    if text is not None and not _CONTROL.search(text, 0, 4096):
        del data
        return read_text(text, name, selection, check=check)
    from xlatools.formats import protos
    from xlatools.formats.exported import BYTECODE_MAGIC, Exported, read_exported

    exported = Exported(data) if data.startswith(BYTECODE_MAGIC) else read_exported(data, name)
    if exported:
        return _read_bytecode(exported, name, selection, check)
    module, arguments, result = protos.read_binary_proto(data, name, latest)
    return _finished(Loaded(name, module, (), arguments, result), selection, check, latest)


def _read_bytecode(exported: "Exported", name: str, selection: Selection, check: bool) -> Loaded:
    from xlatools.formats.stablehlo import read_bytecode

    module, notes = read_bytecode(exported, name, selection.entry, selection.sizes)
    return _finished(Loaded(name, module, notes=notes), Selection(selection.module), check)


def read_text(
    text: str, name: str, selection: Selection | None = None, *, check: bool = True
) -> Loaded:
    selection = selection or Selection()
    if _TEXT_PROTO.match(text):
        from xlatools.formats.protos import read_text_proto

        module, arguments, result = read_text_proto(text, name)
        return _finished(Loaded(name, module, (), arguments, result), selection, check)
    source = cleaned(name, text)
    return read_piece(source, choose_piece(source, selection.module), selection, check=check)


def read_piece(source: Source, piece: Piece, selection: Selection, *, check: bool = True) -> Loaded:
    """One of the modules in a text."""
    name = source.name or "<text>"
    if piece.language == "stablehlo":
        from xlatools.formats.stablehlo import read_stablehlo

        module, notes = read_stablehlo(
            source, piece.start, piece.end, selection.entry, selection.sizes
        )
        return _finished(Loaded(name, module, notes=notes), Selection(), check)
    reading = read_module(source, piece.start, piece.end, whole=selection.entry is None)
    loaded = Loaded(name, reading.module, reading.faults)
    if reading.module and reading.omits_shapes:
        module, faults = with_inferred_shapes(reading.module)
        loaded = Loaded(name, module, (*reading.faults, *faults))
    return _finished(loaded, replace(selection, module=None), check)


def _finished(
    loaded: Loaded, selection: Selection, check: bool, latest: Latest | None = None
) -> Loaded:
    """With the entry that was asked for, and with the findings of the checks."""
    if (module := loaded.module) is None:
        return loaded
    latest = latest or Latest()
    loaded = replace(loaded, module=(module := latest(with_kernels, module)))
    if selection.module not in (None, "1", module.name):
        message = f"{loaded.file} has no module {selection.module}"
        raise InputError("file.modules", message, f"it has {module.name}", file=loaded.file)
    if selection.entry is not None and selection.entry.removeprefix("%") != module.entry_name:
        module = _entered_by(module, selection.entry.removeprefix("%"), loaded.file)
        loaded = Loaded(loaded.file, module, loaded.findings, notes=loaded.notes)
    if selection.sizes.named:
        unused = Note("no-effect", "--dim has no effect: only StableHLO has symbolic dimensions")
        loaded = replace(loaded, notes=(*loaded.notes, unused))
    findings = in_text_order([*loaded.findings, *(latest(verify, module) if check else ())])
    return replace(loaded, findings=tuple(replace(f, file=loaded.file) for f in findings))


def _entered_by(module: Module, entry: str, file: str) -> Module:
    if entry not in module.computations:
        hint = did_you_mean(entry, module.computations) or f"it has {listed(module.computations)}"
        raise InputError("file.entry", f"{file} has no computation {entry}", hint, file=file)
    kept = ("is_scheduled", "num_partitions", "replica_count")
    return replace(
        module,
        entry_name=entry,
        computations={
            computation.name: computation for computation in module.callees_first([entry])
        },
        attributes={key: value for key, value in module.attributes.items() if key in kept},
    )
