"""Answering the script's processes, and keeping account of the files that they write."""

import json
import os
import shutil
import socketserver
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from xlatools.capture.archive import VERSION, Draft, draft_of
from xlatools.diagnostics import Diagnostic, Note
from xlatools.formats.captures import COMPILES
from xlatools.text import safe_file_name

_POLL_SECONDS = 0.02
_LONGEST_NAME = 150
_NOTES = {
    "remote": "no process holds the whole of each array of {module}, so they were not saved",
    "loaded": "the script ran {module} without compiling it, so its calls could not be watched",
}
_ERRORS = {
    "write": ("capture.write", "cannot write a capture of {module}: {why}"),
    "internal": ("internal", "xlatools itself failed to watch {module}: {why}"),
    "unwatched": ("capture.unwatched", _NOTES["loaded"]),
}


class Saved(NamedTuple):
    module: str
    call: int | None
    """None for a module that XLA dumped."""
    file: str
    size: int


class Ledger:
    """Each `on_` method answers the event of its name, which `capture.link` sends."""

    def __init__(self, folder: str, room: int) -> None:
        self.folder, self.room = folder, room
        self._reserved: dict[str, Saved] = {}
        """The captures being written, by the stem of their drafts' names, which no other run has."""
        self._saved: dict[str, Saved] = {}
        """The files that this run wrote, by name. It never replaces or removes another."""
        self.too_large: dict[str, tuple[int, int]] = {}
        """For each module, the first call that did not fit, and its size."""
        self.frameworks: dict[str, bool] = {}
        """For each imported framework, whether the user has XLA dump elsewhere."""
        self.modules: set[str] = set()
        self.compiles: list[dict[str, Any]] = []
        """The records of the wanted modules' compiles."""
        self.calls: Counter[str] = Counter()
        self.notes: list[Note] = []
        self.errors: list[Diagnostic] = []
        self.must_stop = False
        self.has_checked = False
        """True if any call was checked for NaNs."""
        self.holding: set[str] = set()
        """The processes that have last calls to save."""

    def on_imported(self, framework: str, dumps_elsewhere: bool = False) -> None:
        self.frameworks[framework] = dumps_elsewhere

    def on_unsupported(self, version: str, why: str) -> None:
        message = f"cannot watch the calls of jax {version}: {why}"
        hint = "use another jax, or dump modules with XLA_FLAGS=--xla_dump_to=FOLDER"
        self.errors.append(Diagnostic("capture.jax", message, hint))
        self.must_stop = True

    def on_compiling(self, module: str, signature: Mapping[str, Any] | None) -> int | None:
        self.modules.add(module)
        if signature is None:
            return None
        self.compiles.append({"module": module, **signature})
        return len(self.compiles) - 1

    def on_compiled(self, record: Mapping[str, Any]) -> None:
        self.compiles[record["number"]]["compile"] = record

    def on_reserve(self, module: str, compile: int, call: int, size: int) -> str | None:
        """The stem of the drafts of a capture, if there is room for it."""
        name = f"module_{compile:04}.{safe_file_name(module)[:_LONGEST_NAME]}.call_{call}.capture"
        return None if self.must_stop else self._reserve(module, call, name, size)

    def on_written(self, stem: str, state: str = "writing") -> str | None:
        """Rename a finished draft, and return the new name; None if that fails, as when it is taken."""
        saved = self._reserved.pop(stem)
        try:
            size = os.path.getsize(draft_of(stem, state))
            _rename_to_new(draft_of(stem, state), saved.file)
        except OSError as error:
            self.on_report("write", saved.module, f"{saved.file}: {error.strerror}")
            _remove_drafts(stem)
            return None
        self.room += saved.size - size
        self._saved[saved.file] = saved._replace(size=size)
        return saved.file

    def on_report(self, kind: str, module: str, why: str) -> None:
        if kind == "checked":
            self.has_checked = True
        elif kind in _NOTES:
            self.notes.append(Note(kind, _NOTES[kind].format(module=module)))
        else:
            rule, message = _ERRORS[kind]
            self.errors.append(Diagnostic(rule, message.format(module=module, why=why)))

    def on_holding(self, process: str, is_holding: bool) -> None:
        (self.holding.add if is_holding else self.holding.discard)(process)

    def on_counted(self, calls: Mapping[str, int]) -> None:
        self.calls |= Counter(calls)

    def _reserve(self, module: str, call: int | None, name: str, size: int) -> str | None:
        if size > self.room:
            self.too_large.setdefault(module, (call or 0, size))
            return None
        self.room -= size
        stem = os.path.abspath(os.path.join(self.folder, f".xlatools-{os.urandom(8).hex()}"))
        self._reserved[stem] = Saved(module, call, os.path.join(self.folder, name), size)
        return stem

    def add(self, module: str, name: str, source: BinaryIO, size: int) -> str | None:
        """Save a file that is not a call."""
        if (stem := self._reserve(module, None, name, size)) is None:
            return None
        try:
            with open(draft_of(stem, "writing"), "xb") as draft:
                shutil.copyfileobj(source, draft)
        except OSError as error:
            self.on_report("write", module, error.strerror or str(error))
            return None
        return self.on_written(stem)

    def remove(self, file: str) -> None:
        self.room += self._saved.pop(file).size
        with suppress(FileNotFoundError):
            os.unlink(file)

    def close(self, has_crashed: bool) -> list[Saved]:
        """The whole captures. Drafts go, except that of a call in which the script crashed."""
        for stem, saved in list(self._reserved.items()):
            is_running = os.path.exists(draft_of(stem, "running"))
            if has_crashed and is_running and self.on_written(stem, "running"):
                text = f"the script crashed in call {saved.call} of {saved.module}"
                self.notes.append(Note("crash", f"{text}, which is saved without results"))
            _remove_drafts(stem)
        return [x for x in self._saved.values() if os.path.basename(x.file) != COMPILES]

    def write_compiles(self) -> None:
        """Write the list of repeated compiles, so that `hlo ls` can explain uncaptured ones too."""
        counts = Counter(record["module"] for record in self.compiles)
        repeated = [record for record in self.compiles if counts[record["module"]] > 1]
        text = json.dumps({"version": VERSION, "compiles": repeated}).encode()
        if self._saved and repeated and not self.errors and len(text) <= self.room:
            self.add("the list of compiles", COMPILES, BytesIO(text), len(text))


def _rename_to_new(draft: str, file: str) -> None:
    """Raises FileExistsError where a rename would replace a file."""
    try:
        os.link(draft, file)
    except FileExistsError:
        raise
    except OSError:  # a file system without links
        open(file, "xb").close()
        os.replace(draft, file)
    else:
        os.unlink(draft)


def _remove_drafts(stem: str) -> None:
    Draft(stem, False).discard()


@contextmanager
def serving(path: str, listeners: Sequence[object]) -> Iterator[Callable[[], None]]:
    """A function that waits a moment for one event, and has the listener that knows it answer."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            line = self.rfile.readline()
            if line.endswith(b"\n"):  # or else its sender was killed
                event, facts = json.loads(line)
                listener = next(x for x in listeners if hasattr(x, f"on_{event}"))
                answer = getattr(listener, f"on_{event}")(**facts)
                with suppress(OSError):
                    self.wfile.write(json.dumps(answer).encode() + b"\n")

    class Server(socketserver.UnixStreamServer):
        timeout, request_queue_size = _POLL_SECONDS, 128

        def handle_error(self, request: Any, client_address: Any) -> None:
            raise

    with Server(path, Handler) as server:
        yield server.handle_request
