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
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import wraps
from itertools import chain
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
    """The compile's function, call site, time and cause."""
    result_kinds: list[Any] | None = None
    """`arrays.kinds_of` the results, which is the same for every call."""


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
            draft.begin(members, map(jax_private.on_host, arguments))
        except BaseException:
            draft.discard()
            raise
        return draft

    def _finish(self, program: Program, draft: archive.Draft, results: list[Any]) -> str | None:
        file = None
        with self.working(program.name):
            try:
                draft.finish(map(jax_private.on_host, self._readable(program, results)))
                file = self.link.ask("written", stem=draft.stem)
            finally:
                draft.discard()
        return None if file is None else str(file)

    def _readable(self, program: Program, values: list[Any]) -> list[Any]:
        """All the values, or none if this process lacks part of one."""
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


@dataclass
class _Held:
    """A call whose arrays are copies."""

    call: Call
    known: dict[int, tuple[weakref.ref[Any], Any]] = field(default_factory=dict)
    """The copies of arrays that cannot change, by the original's id."""
    volatile: list[Any] = field(default_factory=list)
    """The copies of the other arguments, whose memory the next call fills again."""


class Last(Recorder):
    """Holds a copy of each module's latest call, and saves those when the process ends.

    The script may donate, delete or refill its arrays, so none of them is held.
    """

    def reset(self) -> None:
        super().reset()
        self._latest: dict[str, _Held] = {}
        self._process = os.urandom(8).hex()

    def calling(self, program: Program, flat: Sequence[Any], call: Callable[[], Any]) -> Any:
        name, this = program.name, None
        with self.working(name):
            if not self.counts:
                self.link.ask("holding", process=self._process, is_holding=True)
            with self.lock:
                number = self.count(program)
                earlier = self._latest.pop(name, None) or _Held(Call(program, number, [], stack=[]))
            given, known, spare = program.argument_arrays(flat), earlier.known, earlier.volatile
            copies = [
                found[1] if (found := known.get(id(x))) and found[0]() is x else None for x in given
            ]
            old = (*earlier.call.arguments, *earlier.call.results)
            held = {id(x): x for x in old if type(x) is np.ndarray}
            del earlier, known, old  # frees a device's memory before more is taken
            new = [i for i, copy in enumerate(copies) if copy is None]
            for i, copy in zip(new, arrays.copies_of([given[i] for i in new], spare), strict=True):
                copies[i] = copy
            this = _Held(Call(program, number, copies))
        if this is None:
            return call()
        try:
            returned = call()
            with self.working(name):
                volatile = {i for i in new if arrays.is_on_host(given[i])}
                this.volatile = [copies[i] for i in volatile if type(copies[i]) is np.ndarray]
                stable = [(x, copies[i]) for i, x in enumerate(given) if i not in volatile]
                for copy in copies:
                    held.pop(id(copy), None)
                self._copy_results(
                    this, program.result_arrays(flat, returned), stable, held.values()
                )
        finally:
            with self.lock:
                if name not in self._latest or self._latest[name].call.number < number:
                    self._latest[name] = this
        return returned

    def _copy_results(
        self, held: _Held, results: list[Any], stable: list[tuple[Any, Any]], spare: Iterable[Any]
    ) -> None:
        """On a CPU this waits for the call, so its arguments cannot change while it runs.

        All other work comes before the wait, where it overlaps the call.
        """
        program = held.call.program
        compiled = self.compiles[program]
        compiled.result_kinds = compiled.result_kinds or arrays.kinds_of(results)
        with suppress(jax.errors.JaxRuntimeError):  # the script meets that error itself
            copies = arrays.room_for(results, compiled.result_kinds, spare)
            pairs = (
                () if program.has_references else chain(stable, zip(results, copies, strict=True))
            )
            known = {id(x): (weakref.ref(x), copy) for x, copy in pairs}
            arrays.fill(copies, results)
            held.call.results, held.known = copies, known

    def finish(self) -> None:
        while self._latest:
            call = self._latest.pop(next(iter(self._latest))).call
            with self.working(call.program.name):
                call.results = jax_private.finished(call.results) or []
            self.save(call)
        if self.counts:
            self.link.ask("holding", process=self._process, is_holding=False)
        super().finish()
