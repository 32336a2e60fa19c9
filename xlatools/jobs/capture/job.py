"""Running a command with the capture loaded into each of its Python processes."""

from __future__ import annotations

import fcntl
import json
import os
import re
import signal
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from typing import TYPE_CHECKING, Any

from xlatools.capture import link, startup
from xlatools.diagnostics import Diagnostic, InputError, Note, did_you_mean
from xlatools.formats.captures import COMPILES
from xlatools.formats.folders import read_folder
from xlatools.jobs.capture.finds import Finds
from xlatools.jobs.capture.ledger import Ledger, Saved, serving
from xlatools.jobs.capture.script import Script, running
from xlatools.text import bytes_text, counted, listed

if TYPE_CHECKING:
    from xlatools.jobs.capture.suspects import Suspect

_DEFAULT_FOLDER = "captures"
_LONGEST_TMPDIR = 75
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_DUMP_FLAGS = "--xla_dump_to={} --xla_dump_hlo_as_text --xla_dump_large_constants"


@dataclass(frozen=True)
class Wanted:
    """Which calls to keep."""

    modules: Sequence[str]
    """Globs. None means every module."""
    call: int | str
    """A number, "last", "all", or "nan" for the first that makes a lasting NaN or infinity."""
    max_size: int


@dataclass(frozen=True)
class Captured:
    folder: str
    captures: Sequence[Saved]
    script_status: int
    """Negative for a signal."""
    status: int
    notes: Sequence[Note]
    errors: Sequence[Diagnostic]
    nan: Suspect | None = None
    watched: int | None = None
    """How many calls were checked for NaNs, if that was asked for."""

    def to_json(self) -> dict[str, Any]:
        captures = [
            {"module": x.module, "call": x.call, "file": x.file, "bytes": x.size}
            for x in self.captures
        ]
        nan = {} if self.watched is None else {"nan": self.nan and self.nan.to_json()}
        return {"captures": captures, "script_status": self.script_status, **nan}


def parse_call(text: str) -> int | str:
    if text in ("last", "all"):
        return text
    if not re.fullmatch(r"first|\d{1,18}", text, re.A):
        hint = "give first, last, all, or a number from 0"
        raise InputError("usage", f"cannot read {text!r} as --call", hint)
    return 0 if text == "first" else int(text)


def capture(
    command: Sequence[str], folder: str | None, wanted: Wanted, stdout: int | None = None
) -> Captured:
    """`stdout` is the descriptor that the script gets in place of ours."""
    with _own_folder(folder) as folder:
        ledger = Ledger(folder, wanted.max_size)
        finds = Finds(ledger)
        status = None
        try:
            with _scratch_folder() as scratch:
                socket, dumps = os.path.join(scratch, "socket"), os.path.join(scratch, "dumps")
                environment = _environment(wanted, socket, dumps)
                with serving(socket, [ledger, finds]) as serve:
                    with running(command, environment, stdout) as script:
                        while script.is_running():
                            serve()
                            if ledger.must_stop:
                                script.stop()
                    status = script.status
                if wanted.call != "nan":
                    _keep_dumps(dumps, wanted, ledger)
                    ledger.write_compiles()
        finally:
            nan = finds.close()
            captures = ledger.close(status is not None and -status in _CRASHES)
    if nan:
        from xlatools.jobs.capture.suspects import on_device

        nan = on_device(nan)
    return _outcome(script, ledger, captures, wanted, nan)


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder for a socket, whose whole path may have only about 100 bytes."""
    is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
    return tempfile.TemporaryDirectory(prefix="xlatools-", dir=None if is_short else "/tmp")


@contextmanager
def _own_folder(given: str | None) -> Iterator[str]:
    """The output folder, which no other capture may use meanwhile. A new one goes if it stays empty."""
    names = (f"{_DEFAULT_FOLDER}-{n}" if n > 1 else _DEFAULT_FOLDER for n in count(1))
    with ExitStack() as stack:
        try:
            for folder in [given] if given else names:
                if is_new := _make_folder(folder):
                    break
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            _lock(descriptor, folder)
            tempfile.TemporaryFile(dir=folder).close()
            used = [x for x in os.listdir(folder) if x.startswith("module_") or x == COMPILES]
        except OSError as error:
            why = "it is not a folder" if isinstance(error, NotADirectoryError) else error.strerror
            message = f"cannot write in {folder}: {why}"
            raise InputError("file.write", message, file=folder) from None
        if used:
            message = (
                f"{folder} already holds {min(used)}, which would be mixed up with the new files"
            )
            raise InputError("capture.folder", message, "give another --output")
        try:
            yield folder
        finally:
            if is_new:
                with suppress(OSError):
                    os.rmdir(folder)


def _make_folder(folder: str) -> bool:
    """Make the folder. False if it was there already."""
    try:
        os.makedirs(folder)
    except FileExistsError:
        return False
    return True


def _lock(descriptor: int, folder: str) -> None:
    """Where a file system has no locks, the ledger still replaces no file."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        message = f"another capture is writing in {folder}"
        raise InputError("capture.folder", message, "give each its own --output") from None
    except OSError:
        pass


def _environment(wanted: Wanted, socket: str, dumps: str) -> dict[str, str]:
    settings = {
        "socket": socket,
        "modules": wanted.modules,
        "call": wanted.call,
        "dump_flags": _DUMP_FLAGS.format(dumps),
    }
    folders = [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH")]
    path = os.pathsep.join(filter(None, folders))
    return {**os.environ, "PYTHONPATH": path, link.VARIABLE: json.dumps(settings)}


def _keep_dumps(dumps: str, wanted: Wanted, ledger: Ledger) -> None:
    """The modules of the frameworks whose calls cannot be watched."""
    try:
        compiles = read_folder(dumps).compiles
    except InputError:
        return
    for dumped in compiles:
        ledger.modules.add(dumped.name)
        if any(fnmatchcase(dumped.name, glob) for glob in wanted.modules or ["*"]):
            with open(dumped.file, "rb") as source:
                name, size = os.path.basename(dumped.file), os.path.getsize(dumped.file)
                ledger.add(dumped.name, name, source, size)


def _outcome(
    script: Script, ledger: Ledger, captures: Sequence[Saved], wanted: Wanted, nan: Suspect | None
) -> Captured:
    ended, errors, notes = script.status or 0, list(ledger.errors), list(ledger.notes)
    notes += _gaps(ledger, captures, wanted)
    status = 3 if errors else 0
    interruption = signal.SIGINT if ended == -signal.SIGINT else script.interruption
    if nan:
        status = 1
    elif ended and interruption:
        status = 128 + interruption
        errors.append(Diagnostic("interrupted", "the script was interrupted"))
    elif ended and not ledger.must_stop:
        how = f"exited with status {ended}" if ended > 0 else f"was ended by {_name_of(-ended)}"
        status = 3
        errors.append(Diagnostic("capture.script", f"the script failed: it {how}"))
    elif ledger.holding:
        status = 3
        message = "a process of the script was ended before it could save its last calls"
        errors.append(Diagnostic("capture.unsaved", message, "choose a call by its number"))
    elif wanted.call == "nan" and not ledger.has_checked and not errors:
        status = 3
        errors.append(Diagnostic("capture.nothing", "no call was watched, so none was checked"))
    watched = ledger.calls.total() if wanted.call == "nan" else None
    return Captured(ledger.folder, captures, ended, status, notes, errors, nan, watched)


def _name_of(number: int) -> str:
    return signal.Signals(number).name if number in list(signal.Signals) else f"signal {number}"


def _gaps(ledger: Ledger, captures: Sequence[Saved], wanted: Wanted) -> Iterator[Note]:
    """Why something that the user may expect is not there."""
    if ledger.too_large:
        calls = (
            f"call {call} of {module} ({bytes_text(size)})"
            for module, (call, size) in ledger.too_large.items()
        )
        text = f"--max-size {bytes_text(wanted.max_size)} left no room for {listed(calls, 3)}"
        yield Note("max-size", f"{text}, or for later calls" if wanted.call == "all" else text)
    dumped = any(saved.call is None for saved in captures)
    for framework, dumps_elsewhere in ledger.frameworks.items():
        if framework != "jax" and (dumped or not ledger.modules):
            text = f"the arguments and results of {framework} cannot be had, only its modules"
            where = "; they are where your XLA_FLAGS dump them" if dumps_elsewhere else ""
            yield Note("framework", text + where)
    if ledger.errors:
        return
    if not ledger.frameworks:
        text = "no Python process was seen to import jax, TensorFlow or torch_xla"
        yield Note("nothing", f"{text}; python -I, -E and -S keep the capture out")
    elif not ledger.modules:
        yield Note("nothing", "the script compiled no module")
    elif not ledger.compiles and not dumped and not ledger.too_large:
        near = did_you_mean(next(iter(wanted.modules), ""), ledger.modules)
        known = near or f"the script has {listed(sorted(ledger.modules), 20)}"
        yield Note("nothing", f"no module matches {listed(wanted.modules)}; {known}")
    elif captures or ledger.too_large or ledger.has_checked:
        return
    elif ledger.holding:
        yield Note("nothing", "last calls are saved when Python exits, which it did not get to do")
    elif wanted.call == "nan":
        yield Note(
            "nothing",
            f"the script compiled {counted(len(ledger.compiles), 'module')}, but made no call",
        )
    elif ledger.calls and isinstance(wanted.call, int):
        module, most = ledger.calls.most_common(1)[0]
        text = f"no module had a call {wanted.call}: {module} had {counted(most, 'call')}"
        yield Note("nothing", f"{text}, and they count from 0")
