"""The release of jax in which a module's answer changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlatools.diagnostics import EngineError, InputError, Note
from xlatools.engines.case import Case
from xlatools.engines.choose import open_engines
from xlatools.engines.workers import release_workers
from xlatools.engines.xla import parse_options
from xlatools.harness.judge import Tolerance, Verdict, gravest, judge
from xlatools.harness.options import RunOptions
from xlatools.harness.result import Result
from xlatools.harness.trial import Kind, Outcome, kind_of, result_or_failure
from xlatools.runtime.devices import REFERENCE, chosen_device, split_python, with_python
from xlatools.runtime.protocol.messages import DeviceName
from xlatools.runtime.releases import Releases, parse_range
from xlatools.text import counted, listed


@dataclass(frozen=True)
class Answer:
    """What one release makes of the case."""

    release: str
    kind: Kind
    """How the release compares with the device that is taken to be right. Rounding agrees."""
    result: Result | None = None
    message: str | None = None
    """Why there is no result."""

    @property
    def is_wrong(self) -> bool:
        return self.kind not in ("agrees", "inconclusive")

    def to_json(self) -> dict[str, Any]:
        return {"jax": self.release, "kind": self.kind, "message": self.message}


@dataclass(frozen=True)
class Change:
    releases: Sequence[str]
    tried: Sequence[Answer]
    """The answers of the releases that were tried, the oldest first."""
    before: Answer
    after: Answer
    """`before` and `after` are neighbours if the answer changed, and else the first and last."""
    changed: bool
    difference: Verdict | None
    """The verdict on `after` against `before`, if both gave a result."""
    against: str
    notes: Sequence[Note] = ()

    @property
    def verdict(self) -> str:
        if not self.changed:
            is_open = self.difference and kind_of(self.difference) == "inconclusive"
            return "inconclusive" if is_open else "unchanged"
        if self.before.is_wrong and self.after.kind == "agrees":
            return "fixed"
        return "broken" if self.before.kind == "agrees" and self.after.is_wrong else "changed"

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "changed_in": self.after.release if self.changed else None,
            "unchanged_until": self.before.release if self.changed else self.after.release,
            "releases": list(self.releases),
            "tried": [answer.to_json() for answer in self.tried],
            "comparison": self.difference and self.difference.comparison.to_json(),
            "against": self.against,
        }


class ReleaseSearch:
    """A bisection over releases. Making one checks the options, and downloads nothing."""

    def __init__(self, options: RunOptions, wanted: str, announce: Callable[[str], None]) -> None:
        options.validate()
        self.range = parse_range(wanted)
        device, python = split_python(chosen_device(options.device))
        if device == REFERENCE or (python and options.device):
            message = (
                f"--jax chooses the jax, so it cannot search on {chosen_device(options.device)}"
            )
            raise InputError("usage", message, "give --device cpu, gpu or tpu")
        self.options, self.announce = options, announce
        platform = DeviceName.parse(device).platform or open_engines([None])[0].platform
        self.device = device or platform
        self.releases = Releases(platform, announce)

    def run(self, case: Case, advance: Callable[[str], None] = lambda doing: None) -> Change:
        """Raises EngineError if a release cannot be installed, or lacks the device."""
        options, releases = self.options, self._listed()
        (against,) = open_engines(
            [options.against or REFERENCE], placement=replace(options.placement, as_is=False)
        )
        name, notes, right = against.name, [], None
        try:
            right = Result.of(against, case, options.timeout)
        except EngineError as error:
            text = f"{name} cannot tell which answer is right: {error.diagnostics[0].message}"
            notes.append(Note("gave-up", text))
        tried: dict[int, Answer] = {}

        def answer(i: int) -> Answer:
            advance(f"trying jax {releases[i]}")
            tried[i] = self._answer(releases[i], case, right)
            return tried[i]

        low, high = 0, len(releases) - 1
        first, last = answer(low), answer(high)
        # A wrong answer need not be the same twice, so where one end is right, rightness decides.
        is_decided = "agrees" in (first.kind, last.kind) and first.is_wrong != last.is_wrong
        changed = is_decided or _differ(first, last, options.tolerance)
        while changed and high - low > 1:
            middle = answer(at := (low + high) // 2)
            if is_decided and middle.kind != "inconclusive":
                is_after = middle.is_wrong != first.is_wrong
            else:
                is_after = _differ(first, middle, options.tolerance)
            low, high = (low, at) if is_after else (at, high)
        difference = _difference(tried[low], tried[high], options.tolerance)
        answers = [tried[i] for i in sorted(tried)]
        return Change(releases, answers, tried[low], tried[high], changed, difference, name, notes)

    def _listed(self) -> list[str]:
        """List the releases in the range, and announce what the search may download."""
        first, last = self.range
        releases = self.releases.between(first, last)
        if len(releases) < 2:
            found = f"only jax {releases[0]}" if releases else "no release of jax"
            message = f"uv finds {found} from {first} to {last or 'the newest'}"
            raise InputError("jax.range", message, "give a range with two releases or more")
        missing = [number for number in releases if not self.releases.is_here(number)]
        most = min(len(missing), 2 + (len(releases) - 2).bit_length())
        if missing:
            size = "about 500 MB" if self.releases.platform == "cpu" else "gigabytes"
            self.announce(
                f"the search may download {counted(most, 'release')} of jax at most, from "
                f"{listed(missing, 30)}; each takes {size}, and "
                f"stays in {self.releases.folder}"
            )
        return releases

    def _answer(self, number: str, case: Case, right: Result | None) -> Answer:
        options = self.options
        device = with_python(self.device, self.releases.python(number))
        release_workers()  # each holds a jax in memory
        (engine,) = open_engines([device], parse_options(options.xla), options.placement)
        result = result_or_failure(engine, case, options.timeout)
        if isinstance(result, Outcome):
            return Answer(number, result.kind, message=result.message)
        result = replace(result, name=f"jax {number}")
        kind = kind_of(*judge(result, right, options.tolerance)) if right else "inconclusive"
        return Answer(number, "agrees" if kind == "rounding" else kind, result)


def _difference(old: Answer, new: Answer, tolerance: Tolerance) -> Verdict | None:
    return gravest(judge(new.result, old.result, tolerance)) if old.result and new.result else None


def _differ(old: Answer, new: Answer, tolerance: Tolerance) -> bool:
    difference = _difference(old, new, tolerance)
    return difference.comparison.is_wrong if difference else old.kind != new.kind
