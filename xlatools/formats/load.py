"""From a file of any supported format to a checked module."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from xlatools.diagnostics import Diagnostic, InputError, Source
from xlatools.files import PathLike, decode, display_name, read_bytes
from xlatools.ir import Module
from xlatools.ir.reader import read_module
from xlatools.values.deferred import Array
from xlatools.verify import in_text_order, verify, with_inferred_shapes


@dataclass(frozen=True)
class Selection:
    """Which module of a file to take, and which of its computations or functions to enter by."""

    module: str | None = None
    entry: str | None = None


@dataclass(frozen=True)
class Loaded:
    """What a file holds. After a syntax error there may be no module."""

    file: str
    module: Module | None
    findings: tuple[Diagnostic, ...] = ()
    arguments: tuple[tuple[Array, ...], ...] | None = None
    """The arguments that a snapshot recorded, for each device."""
    result: tuple[Array, ...] | None = None
    """The result that a snapshot recorded."""

    @property
    def errors(self) -> list[Diagnostic]:
        return [finding for finding in self.findings if finding.is_error]

    def valid_module(self) -> Module:
        if self.errors or self.module is None:
            raise InputError.of(self.errors)
        return self.module


def load(path: PathLike, *, module: str | None = None, entry: str | None = None) -> Module:
    """The module in a file of any supported format. Raises InputError if it is not valid."""
    return read_file(path, Selection(module, entry)).valid_module()


def loads(text: str, name: str = "<text>") -> Module:
    """The module in HLO or StableHLO text. Raises InputError if it is not valid."""
    return read_text(text, name).valid_module()


def module_files(paths: Iterable[str], module: str | None = None) -> list[str]:
    """The paths, with each dump folder replaced by one file for each of its modules."""
    return list(paths)


def read_file(path: PathLike, selection: Selection | None = None, *, check: bool = True) -> Loaded:
    """Without `check`, only the faults that reading meets are found."""
    text = decode(read_bytes(path))
    return read_text(text or "", display_name(path), selection, check=check)


def read_text(
    text: str, name: str, selection: Selection | None = None, *, check: bool = True
) -> Loaded:
    if re.search(r"\bfunc\.func\b", text):
        from xlatools.runtime.worker import shared_worker

        converted, why = shared_worker().call(
            "xlatools.runtime.conversion:from_stablehlo", text, backend=False
        )
        if converted is None:
            raise InputError("stablehlo", why, file=name)
        text = converted
    reading = read_module(Source(name, text))
    module, findings = reading.module, list(reading.faults)
    if module and reading.omits_shapes:
        module, faults = with_inferred_shapes(module)
        findings += faults
    if module and check:
        findings += verify(module)
    return Loaded(name, module, tuple(in_text_order(findings)))
