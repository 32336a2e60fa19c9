"""Checking every call for NaNs and infinities, and following each through the calls after it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import arrays
from .jax_private import Program, finished
from .recorder import Call, Recorder

_SHORTEST_LOOP = 8
"""A function that did not make it may be a helper that is called a few times, and no loop."""
_LONGEST_CHAIN = 200
"""One that passes through this many calls in a row is lasting, even if all are outside jit."""
_MOST_EXCUSES = 1024


@dataclass(eq=False)
class _Find:
    """A call that made a NaN or an infinity, or spread a NaN from its data."""

    number: int
    """The find's number in the ledger. Earlier calls have lower ones."""
    function: str
    is_outside_jit: bool
    is_from_data: bool
    outputs: frozenset[int]
    homes: frozenset[int]
    """The arguments that held NaNs already. A history of NaNs comes back there, and does no harm."""
    is_state: bool
    """True if the loop gives these outputs straight back, so that a masked copy does not help."""
    loose: int = 0
    """How many arrays held the bad value, and were neither masked nor passed on."""

    def lasts(self, path: _Path, program: Program, argument: int) -> bool:
        """True if the bad value has come round a loop, now that this argument passes it on."""
        if program.function == self.function and not program.is_jaxs_own:
            return not self.is_from_data or argument not in self.homes
        if self.is_from_data:  # a function may fill a buffer for others with the NaN that it gets
            return False
        is_again = not program.is_jaxs_own and program.function in path.functions
        return path.length >= (_SHORTEST_LOOP if is_again else _LONGEST_CHAIN)


class _Path(NamedTuple):
    """How a find came to be in an array."""

    functions: frozenset[str] = frozenset()
    """The script's own jitted functions on the way."""
    length: int = 0


@dataclass
class _Carrier:
    """An array of the script that holds what some calls made."""

    array: weakref.ref[Any]
    paths: dict[_Find, _Path] = field(default_factory=dict)
    is_loose: bool = True


class _Excuse(NamedTuple):
    """The reference's finding that a call made none of its NaNs and infinities."""

    sources: dict[int, list[int]]
    """For each output, the arguments that its bad elements come from."""
    steering: list[int]
    digest: bytes
    """A hash of the steering arguments. The excuse holds again if they and the bad places repeat."""


class NanWatch(Recorder):
    """Ends the script once a NaN or an infinity that a call made turns out to last."""

    is_stopping = False

    def reset(self) -> None:
        super().reset()
        self._carriers: dict[int, _Carrier] = {}
        self._excuses: dict[object, _Excuse] = {}
        self._ended: list[int] = []
        """The finds that no array holds any more."""
        self._spare: dict[str, list[Any]] = {}
        """Copies whose memory the next call of each module may use."""
        self._given_out: dict[str, list[weakref.ref[Any]]] = {}
        """The results of the latest call of each function."""
        self._by_content: dict[str, dict[bytes, _Carrier]] = {}
        """The bad results of each function's latest call, which may come back by way of NumPy."""
        self._tested: dict[str, set[_Find]] = {}
        """By function, the finds that the script knows of. It may skip that step, and go on."""

    def calling(self, program: Program, flat: Sequence[Any], call: Callable[[], Any]) -> Any:
        if self.is_stopping:  # the script has caught the first exit
            raise SystemExit(1)
        number, arguments = self.count(program), None
        with self.working(program.name):
            given = program.argument_arrays(flat)
            carried = {i: c for i, x in enumerate(given) if (c := self._carriers.get(id(x)))}
            donated = [i for i, leaf in enumerate(program.arguments) if leaf.donated]
            copies = arrays.copies_of(
                [given[i] for i in donated], self._spare.pop(program.name, ())
            )
            kept = dict(zip(donated, copies, strict=True))
            arguments = [kept.get(i, x) for i, x in enumerate(given)]
        returned = call()
        if arguments is None:
            return returned
        with self.working(program.name):
            results = finished(program.result_arrays(flat, returned))
            if results is not None:
                self.report("checked", "")
                state = self._state(program, given, results)
                self._check(program, number, arguments, results, carried, state)
            self._spare[program.name] = copies
        if self.is_stopping:
            raise SystemExit(1)
        return returned

    def _state(self, program: Program, given: list[Any], results: list[Any]) -> dict[int, bool]:
        """The results that a loop gives straight back, and whether it donates them."""
        if program.is_jaxs_own:
            return {}
        earlier = self._given_out.get(program.function, ())
        donates = {id(x): leaf.donated for x, leaf in zip(given, program.arguments, strict=True)}
        self._given_out[program.function] = list(map(weakref.ref, results))
        return {i: donates[id(x())] for i, x in enumerate(earlier) if id(x()) in donates}

    def _check(
        self,
        program: Program,
        number: int,
        arguments: list[Any],
        results: list[Any],
        carried: dict[int, _Carrier],
        state: dict[int, bool],
    ) -> None:
        bad = arrays.not_finite(results)
        self._note_recovery(program, bad)
        sources: dict[int, list[int]] = {}
        made: dict[int, _Find] = {}
        if bad:
            given = arrays.not_finite(arguments)
            carried = self._copied({n: arguments[n] for n in given.keys() - carried}) | carried
            sources, made = self._explain(
                Call(program, number, arguments, results), given, bad, state
            )
        self._by_content.pop(program.function, None)
        if not (bad or self._carriers):
            return
        with self.lock:
            was_open = {f: f.loose > 0 for carrier in carried.values() for f in carrier.paths}
            lasting = []
            for i, result in enumerate(results):
                self._carriers.pop(id(result), None)  # a reference keeps one array object
                paths: dict[_Find, _Path] = {}
                for n in carried.keys() & sources.get(i, ()):
                    paths |= carried[n].paths
                    lasting += [f for f, x in carried[n].paths.items() if f.lasts(x, program, n)]
                if i in made:
                    paths[made[i]] = _Path()
                    is_beyond_repair = state.get(i) and not made[i].homes
                    lasting += [made[i]] if is_beyond_repair else []
                self._carry(program, result, paths)
            passed_on = {n for numbers in sources.values() for n in numbers}
            for n, carrier in carried.items():
                is_masked = _masks(program, carrier)
                is_state = any(find.is_state for find in carrier.paths)
                if n not in passed_on and (is_masked or program.tests_finiteness):
                    for find in carrier.paths:
                        self._tested.setdefault(find.function, set()).add(find)
                if carrier.is_loose and (n in passed_on or (is_masked and not is_state)):
                    carrier.is_loose = False
                    for find in carrier.paths:
                        find.loose -= 1
            for find, is_open in was_open.items():
                if is_open != (find.loose > 0):
                    self.link.ask("masked", find=find.number, is_masked=is_open)
        if lasting:
            self.is_stopping = bool(self.link.ask("lasting", find=min(f.number for f in lasting)))

    def _note_recovery(self, program: Program, bad: dict[int, str]) -> None:
        """A find that the script tested for was handled, if its outputs are finite again."""
        with self.lock:
            tested = self._tested.get(program.function, set())
            for find in [x for x in tested if x.loose <= 0 or x.outputs.isdisjoint(bad)]:
                tested.remove(find)
                self.link.ask("masked", find=find.number, is_masked=True)

    def _copied(self, arguments: dict[int, Any]) -> dict[int, _Carrier]:
        """The carriers that these arguments are copies of."""
        known = {key: x for each in list(self._by_content.values()) for key, x in each.items()}
        found = {n: known.get(arrays.digest((), [x])) for n, x in arguments.items() if known}
        return {n: carrier for n, carrier in found.items() if carrier}

    def _carry(self, program: Program, array: Any, paths: dict[_Find, _Path]) -> None:
        """Note that the array holds these finds."""
        if not paths:
            return
        key, carriers = id(array), self._carriers
        carriers[key] = carrier = _Carrier(weakref.ref(array, lambda _: carriers.pop(key, None)))
        own = frozenset() if program.is_jaxs_own else frozenset([program.function])
        for find, path in paths.items():
            carrier.paths[find] = _Path(path.functions | own, path.length + 1)
            find.loose += 1
        if own:
            self._by_content.setdefault(program.function, {})[arrays.digest((), [array])] = carrier

    def _explain(
        self, call: Call, given: dict[int, str], bad: dict[int, str], state: dict[int, bool]
    ) -> tuple[dict[int, list[int]], dict[int, _Find]]:
        """For the bad outputs: the arguments that they have it from, and the find if it is new."""
        program = call.program
        places = arrays.digest(
            [*(call.arguments[i] for i in given), *(call.results[i] for i in bad)]
        )
        key = self.compiles[program].number, tuple(given), tuple(bad), places

        def digest_of(steering: list[int]) -> bytes:
            return arrays.digest((), (call.arguments[i] for i in steering))

        if (excuse := self._excuses.get(key)) and excuse.digest == digest_of(excuse.steering):
            return excuse.sources, {}
        self._tell_ended()
        answer = self.link.ask(
            "suspect",
            module=program.name,
            call=call.number,
            stack=call.stack,
            is_outside_jit=program.is_jaxs_own,
            given=[(i, program.arguments[i].name, kind) for i, kind in given.items()],
            outputs=[(i, program.results[i].name, kind) for i, kind in bad.items()],
            file=self.save(call),
        )
        if answer is None:
            return {}, {}
        sources = dict(answer["sources"])
        if not answer["made"]:
            if len(self._excuses) >= _MOST_EXCUSES:
                self._excuses.clear()
            self._excuses[key] = _Excuse(sources, answer["steering"], digest_of(answer["steering"]))
        if not (outputs := answer["made"] or answer["spread"]):
            return sources, {}
        find = _Find(
            answer["find"],
            program.function,
            program.is_jaxs_own,
            not answer["made"],
            frozenset(outputs),
            frozenset(() if answer["made"] else answer["homes"]),
            not state.keys().isdisjoint(outputs),
        )
        weakref.finalize(find, self._ended.append, find.number).atexit = False
        return sources, dict.fromkeys(outputs, find)

    def _tell_ended(self) -> None:
        with self.lock:
            ended = [self._ended.pop() for _ in range(len(self._ended))]
        if ended:
            self.link.ask("ended", finds=ended)

    def finish(self) -> None:
        self._by_content.clear()
        self._tested.clear()
        self._tell_ended()
        super().finish()

    def is_needed(self, module: str) -> bool:
        """A call that could not be saved is no reason to leave the next unchecked."""
        return module not in self.failed


def _masks(program: Program, carrier: _Carrier) -> bool:
    """True if a call that took the array, and passed none of it on, was there to mask it.

    A jitted function that gives a finite accuracy does not make bad weights harmless.
    """
    is_meant = program.is_jaxs_own or all(find.is_outside_jit for find in carrier.paths)
    return is_meant and program.can_mask
