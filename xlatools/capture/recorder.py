"""Choosing among the script's calls, and saving those that are chosen."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import traceback
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import wraps
from math import prod
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import jax
import jaxlib
import numpy as np

from . import archive, arrays, causes, jax_private
from .jax_private import Program
from .link import Link

_MACHINERY = tuple(os.path.dirname(file) + os.sep for file in (__file__, jax.__file__))


@dataclass
class _Compile:
    """What is known about a program."""

    number: int | None
    """Among the compiles of all the script's processes. None if its module is not wanted."""
    forms: tuple[str, bytes] | None = None
    record: dict[str, Any] = field(default_factory=dict)
    """Its function, call site, time and cause."""


@dataclass
class Call:
    program: Program
    number: int
    arguments: list[Any]
    results: list[Any] = field(default_factory=list)
    stack: list[tuple[str, int, str]] = field(default_factory=lambda: _script_stack())


def _script_stack() -> list[tuple[str, int, str]]:
    """The frames outside jax, the innermost first."""
    frames = traceback.walk_stack(sys._getframe())
    found = ((frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames)
    return [frame for frame in found if not frame[0].startswith((*_MACHINERY, "<string>"))]


class Recorder:
    """Saves the call of one number for each module, or every call."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.wanted = link.settings["call"]
        self.compiles: WeakKeyDictionary[Program, _Compile] = WeakKeyDictionary()
        self._thread = threading.local()
        self.reset()

    def start(self) -> None:
        """Watch the jax that has just been imported."""
        jax_private.hide_flags_from_jax(self.link.settings["dump_flags"])
        jax_private.install(self)
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self.finish)
        leave = os._exit

        @wraps(leave)
        def finish_and_leave(status: int) -> NoReturn:
            try:
                self.finish()
            finally:
                leave(status)

        os._exit = finish_and_leave  # as a forked worker of multiprocessing ends

    def _after_fork(self) -> None:
        self._parents = dict(vars(self))  # a child must not free what is on its parent's devices
        self.reset()

    def reset(self) -> None:
        """Start the account of one process."""
        self.counts: Counter[str] = Counter()
        self.done: set[str] = set()
        """The modules of which no more calls are to be saved."""
        self.failed: set[str] = set()
        self.lock = threading.RLock()
        self._history = causes.History()
        self._reported: set[tuple[str, str]] = set()

    @property
    def _is_working(self) -> bool:
        return getattr(self._thread, "is_working", False)

    @contextmanager
    def working(self, module: str) -> Iterator[None]:
        """Our own calls are not recorded, and our own failures do not end the script."""
        was_working, self._thread.is_working = self._is_working, True
        try:
            with jax_private.unguarded():
                yield
        except OSError as error:
            self.done.add(module)
            self.report("write", module, error.strerror or str(error))
        except Exception as error:
            self.failed.add(module)
            self.report("internal", module, f"{type(error).__name__}: {error}")
        finally:
            self._thread.is_working = was_working

    def report(self, kind: str, module: str, why: str = "") -> None:
        """Tell the ledger of something, once."""
        if (kind, module) not in self._reported:
            self._reported.add((kind, module))
            self.link.ask("report", kind=kind, module=module, why=why)

    def _matches(self, module: str) -> bool:
        globs = self.link.settings["modules"] or ["*"]
        names = (module, module.removeprefix("jit_"))
        return any(fnmatchcase(name, glob) for name in names for glob in globs)

    def missing(self, module: str) -> None:
        if self._matches(module):
            self.report("unwatched" if self.wanted == "nan" else "loaded", module)

    def compiling(self, program: Program, compile: Callable[[], Any]) -> Any:
        if self._is_working:
            return compile()
        name = program.name
        self.compiles[program] = known = _Compile(None)
        with self.working(name):
            signature = _signature(program) if self._matches(name) else None
            known.number = self.link.ask("compiling", module=name, signature=signature)
        try:
            executable = compile()
        except Exception:
            self._compiled(program, known)
            if known.number is not None and self.wanted != "nan":
                self.save(Call(program, self.counts[name], []))
            raise
        self._compiled(program, known)
        return executable

    def _compiled(self, program: Program, known: _Compile) -> None:
        if known.number is None or not program.origin:
            return
        with self.working(program.name):
            known.record = {"number": known.number, "compile_s": program.seconds}
            known.record |= {"stack": _script_stack(), **causes.name_of(program.origin)}
            if program.seconds is not None:
                known.record |= self._history.add(known.number, program.origin)
            program.origin = None
            self.link.ask("compiled", record=known.record)

    def is_needed(self, module: str) -> bool:
        return module not in self.done and module not in self.failed

    def watches(self, program: Program) -> bool:
        known = self.compiles.get(program)
        is_wanted = known is not None and known.number is not None
        return is_wanted and not self._is_working and self.is_needed(program.name)

    def count(self, program: Program) -> int:
        """The number of the call that is starting."""
        with self.lock:
            self.counts[program.name] += 1
            return self.counts[program.name] - 1

    def calling(self, program: Program, flat: Sequence[Any], call: Callable[[], Any]) -> Any:
        number, draft = self.count(program), None
        if self.wanted == number:
            self.done.add(program.name)
        elif self.wanted != "all":
            return call()
        with self.working(program.name):
            draft = self._begin(Call(program, number, program.argument_arrays(flat)))
        if draft is None:
            return call()
        results: list[Any] = []
        try:
            returned = call()
            with self.working(program.name):
                results = jax_private.finished(program.result_arrays(flat, returned)) or []
        except Exception:
            self._finish(program, draft, [])
            raise
        self._finish(program, draft, results)
        return returned

    def save(self, call: Call) -> str | None:
        """Save a call that is over. Gives its file, if it could be written."""
        draft = None
        with self.working(call.program.name):
            draft = self._begin(call)
        return self._finish(call.program, draft, call.results) if draft else None

    def _begin(self, call: Call) -> archive.Draft | None:
        """Write all but the results, if there is room for those too."""
        program = call.program
        known = self.compiles[program]
        text, code = known.forms or program.forms()
        known.forms = (text, code) if self.wanted in ("all", "nan") else None
        manifest = {
            "version": archive.VERSION,
            "module": program.name,
            "call": call.number,
            "jax": jax.__version__,
            "jaxlib": jaxlib.__version__,
            "platform": program.platform,
            "device_kind": program.device_kind,
            "options": program.options,
            "stack": call.stack,
            "compile": known.record or None,
            **_signature(program),
        }
        members = {
            archive.MANIFEST: json.dumps(manifest).encode(),
            archive.MODULE: text.encode(),
            archive.STABLEHLO: code,
        }
        arguments = self._readable(program, call.arguments)
        has_values = len(arguments) == len(program.arguments)
        leaves = [*program.arguments, *program.results] if has_values else []
        sizes = [prod(leaf.dims) * np.dtype(leaf.dtype).itemsize for leaf in leaves]
        stem = self.link.ask(
            "reserve",
            module=program.name,
            compile=known.number,
            call=call.number,
            size=archive.size_of(members, sizes),
        )
        if stem is None:
            self.done.add(program.name)
            return None
        draft = archive.Draft(stem, has_values)
        try:
            draft.begin(members, map(arrays.on_host, arguments))
        except BaseException:
            draft.discard()
            raise
        return draft

    def _finish(self, program: Program, draft: archive.Draft, results: list[Any]) -> str | None:
        file = None
        with self.working(program.name):
            try:
                draft.finish(map(arrays.on_host, self._readable(program, results)))
                file = self.link.ask("written", stem=draft.stem)
            finally:
                draft.discard()
        return None if file is None else str(file)

    def _readable(self, program: Program, values: list[Any]) -> list[Any]:
        """All of them, or none."""
        if all(map(arrays.is_whole, values)):
            return values
        self.report("remote", program.name)
        return []

    def finish(self) -> None:
        """The process is ending."""
        if self.counts:
            self.link.ask("counted", calls=self.counts)


def _signature(program: Program) -> dict[str, Any]:
    return {
        "arguments": [leaf._asdict() for leaf in program.arguments],
        "results": [leaf._asdict() for leaf in program.results],
    }


class Last(Recorder):
    """Holds a copy of each module's latest call, and saves those when the process ends.

    The script may donate, delete or refill its arrays, so none of them is held.
    """

    def reset(self) -> None:
        super().reset()
        self._latest: dict[str, Call] = {}
        self._copies: dict[str, dict[int, tuple[weakref.ref[Any], Any]]] = {}
        """For each module, the copies of arrays that cannot change, by the original's id."""
        self._process = os.urandom(8).hex()

    def calling(self, program: Program, flat: Sequence[Any], call: Callable[[], Any]) -> Any:
        name, this = program.name, None
        with self.working(name):
            if not self.counts:
                self.link.ask("holding", process=self._process, is_holding=True)
            with self.lock:
                number = self.count(program)
                earlier, known = self._latest.pop(name, None), self._copies.pop(name, {})
            given = program.argument_arrays(flat)
            same = {
                i: found[1]
                for i, x in enumerate(given)
                if (found := known.get(id(x))) and found[0]() is x
            }
            held = {id(x): x for x in (*earlier.arguments, *earlier.results)} if earlier else {}
            for copy in same.values():
                held.pop(id(copy), None)
            spare = [x for x in held.values() if isinstance(x, np.ndarray)]
            del earlier, known, held  # frees a device's memory before more is taken
            fresh = arrays.copies_of([x for i, x in enumerate(given) if i not in same], spare)
            rest, taken = iter(fresh), set(map(id, fresh))
            copies = [same[i] if i in same else next(rest) for i in range(len(given))]
            this = Call(program, number, copies)
        if this is None:
            return call()
        try:
            returned = call()
            with self.working(name):
                self._copy_results(this, flat, returned, [x for x in spare if id(x) not in taken])
                self._copies[name] |= {
                    id(x): (weakref.ref(x), copy)
                    for i, (x, copy) in enumerate(zip(given, copies, strict=True))
                    if not program.has_references and (i in same or not arrays.is_on_host(x))
                }
        finally:
            with self.lock:
                if name not in self._latest or self._latest[name].number < this.number:
                    self._latest[name] = this
        return returned

    def _copy_results(
        self, call: Call, flat: Sequence[Any], returned: Sequence[Any], spare: list[Any]
    ) -> None:
        """On a CPU this waits for the call, so its arguments cannot change while it runs."""
        program = call.program
        self._copies[program.name] = known = {}
        results = program.result_arrays(flat, returned)
        with suppress(jax.errors.JaxRuntimeError):  # the script meets that error itself
            call.results = arrays.copies_of(results, spare)
        if not program.has_references:
            for x, copy in zip(results, call.results, strict=False):
                known[id(x)] = weakref.ref(x), copy

    def finish(self) -> None:
        while self._latest:
            call = self._latest.pop(next(iter(self._latest)))
            with self.working(call.program.name):
                call.results = jax_private.finished(call.results) or []
            self.save(call)
        if self.counts:
            self.link.ask("holding", process=self._process, is_holding=False)
        super().finish()
