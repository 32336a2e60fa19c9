"""The calls that made a NaN or an infinity, and which of them is reported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import Diagnostic, Note
from xlatools.ir.metadata import SourceLine
from xlatools.jobs.capture.ledger import Ledger
from xlatools.jobs.capture.script import interruptible

if TYPE_CHECKING:
    from xlatools.jobs.capture.suspects import Suspect

_MOST_FILES = 8
"""The most files kept for calls that may yet turn out to matter."""

Bad = Sequence[tuple[int, str | None, str]]
"""The number, the pytree path and the kind of each argument or output that is not finite."""


@dataclass
class _Find:
    suspect: Suspect
    is_outside_jit: bool
    is_from_data: bool
    """True if the call only computed with a NaN that it got. That counts only if it lasts."""
    is_masked: bool = False
    has_ended: bool = False


class Finds:
    """Each `on_` method answers the event of its name, which `capture.nans` sends."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._finds: dict[int, _Find] = {}
        self._numbers = count()
        self._lasting: int | None = None
        self._has_noted_data = False
        self._unchecked: set[str] = set()

    def on_suspect(
        self,
        module: str,
        call: int,
        stack: list[Any],
        is_outside_jit: bool,
        given: Bad,
        outputs: Bad,
        file: str | None,
    ) -> dict[str, Any]:
        """The outputs in which the call made or spread one, and where the others come from."""
        from xlatools.jobs.capture.suspects import Suspect, on_reference

        frames = tuple(SourceLine(*frame) for frame in stack)
        suspect = Suspect(module, call, frames, outputs, file, failure="interrupted")
        if self._lasting is None:
            with suppress(KeyboardInterrupt), interruptible():
                suspect = on_reference(replace(suspect, failure=None))
        if search := suspect.search:
            lineages = {x.number: y for x, y in zip(search.outputs, search.lineages, strict=True)}
            made = [i for i, lineage in lineages.items() if lineage.is_made]
            sources = [(i, sorted(lineage.sources)) for i, lineage in lineages.items()]
            steering = sorted({n for lineage in lineages.values() for n in lineage.steering})
            passed = {i: x for i, x in lineages.items() if x.is_spread or x.is_computed}
            spread = [] if is_outside_jit else list(passed)
            homes = [] if any(x.is_spread for x in passed.values()) else [n for n, *_ in given]
            if not is_outside_jit:
                self._note_arguments(suspect, given, {n for _, each in sources for n in each})
        else:
            has_nan = any(kind == "nan" for *_, kind in given)
            made = [i for i, _, kind in outputs if not (has_nan if kind == "nan" else given)]
            sources, steering = [(i, [n for n, *_ in given]) for i, *_ in outputs], []
            spread, homes = [], []
            if not made:
                self._cannot_tell(suspect)
        number = next(self._numbers)
        if counting := made or spread:
            suspect = replace(suspect, outputs=[x for x in outputs if x[0] in counting])
            self._finds[number] = _Find(suspect, is_outside_jit, not made)
            self._limit_files()
        elif file:
            self._ledger.remove(file)
        return {
            "find": number,
            "made": made,
            "spread": spread,
            "homes": homes,
            "sources": sources,
            "steering": steering,
        }

    def on_masked(self, find: int, is_masked: bool) -> None:
        if find in self._finds:
            self._finds[find].is_masked = is_masked

    def on_lasting(self, find: int) -> bool:
        """The script is to stop."""
        if self._lasting is None:
            # What looks like data may have been made earlier, and have come by way of NumPy.
            earlier = self._likeliest(n for n in self._finds if n < find)
            is_copy = self._finds[find].is_from_data and earlier is not None
            self._lasting = earlier if is_copy else find
        self._ledger.must_stop = True
        return True

    def close(self) -> Suspect | None:
        """The one that lasted, or else the likeliest that was not masked. Only its file stays."""
        chosen = self._likeliest(self._finds) if self._lasting is None else self._lasting
        for number in self._finds.keys() - {chosen}:
            self._drop(number)
        return None if chosen is None else self._finds[chosen].suspect

    def _likeliest(self, numbers: Iterable[int]) -> int | None:
        """NumPy may mask one unseen. That is less likely if it is still held, or was made in jit."""
        loose = {n: x for n in numbers if not ((x := self._finds[n]).is_masked or x.is_from_data)}
        held = {x.suspect.module for x in loose.values() if not x.has_ended}
        ranks = ((x.suspect.module not in held, x.is_outside_jit, n) for n, x in loose.items())
        return min(ranks)[-1] if loose else None

    def on_ended(self, finds: Sequence[int]) -> None:
        """Note the finds that no array holds any more. Only a module's likeliest can be reported."""
        for number in self._finds.keys() & finds:
            self._finds[number].has_ended = True
        ended: defaultdict[str, set[int]] = defaultdict(set)
        for number, find in self._finds.items():
            if find.has_ended:
                ended[find.suspect.module].add(number)
        for numbers in ended.values():
            for number in numbers - {self._likeliest(numbers), self._lasting}:
                self._drop(number)

    def _limit_files(self) -> None:
        """The latest and the likeliest keep theirs. Masked ones lose theirs first."""
        saved = [n for n, find in self._finds.items() if find.suspect.file]
        if len(saved) > _MOST_FILES:
            spare = set(saved[:-1]) - {self._likeliest(self._finds), self._lasting}
            self._remove_file(self._finds[max(spare, key=lambda n: (self._finds[n].is_masked, n))])

    def _drop(self, number: int) -> None:
        self._remove_file(self._finds.pop(number))

    def _remove_file(self, find: _Find) -> None:
        if find.suspect.file:
            self._ledger.remove(find.suspect.file)
            find.suspect = replace(find.suspect, file=None)

    def _note_arguments(self, suspect: Suspect, given: Bad, sources: set[int]) -> None:
        """Add a note for the first NaN that comes in with the data, and reaches a result."""
        names = [
            name or f"argument {i}" for i, name, kind in given if kind == "nan" and i in sources
        ]
        if names and not self._finds and not self._has_noted_data:
            self._has_noted_data = True
            text = f"call {suspect.call} of {suspect.module} passed on a NaN that it got in"
            self._ledger.notes.append(Note("given nan", f"{text} {names[0]}"))

    def _cannot_tell(self, suspect: Suspect) -> None:
        if suspect.module not in self._unchecked and self._lasting is None:
            self._unchecked.add(suspect.module)
            message = (
                f"cannot tell whether call {suspect.call} of {suspect.module} made the NaNs or "
                f"infinities in its results, or had them from its arguments: {suspect.failure}"
            )
            self._ledger.errors.append(Diagnostic("capture.unchecked", message))
