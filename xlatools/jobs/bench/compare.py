"""Deciding whether one saved benchmark is slower than another."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.jobs.bench.estimates import LAUNCH_DRIFT, Interval, Ratio, separate_ratio
from xlatools.jobs.bench.record import Benchmark, TimingResult, differences, ratio_json
from xlatools.text import listed

FALSE_ALARMS = 0.01
"""The chance that noise alone makes any result of a comparison count as slower."""

Verdict = Literal["regression", "inconclusive", "slower", "same", "faster"]


@dataclass(frozen=True)
class Pair:
    old: TimingResult
    new: TimingResult
    ratio: Ratio
    verdict: Verdict

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.new.name,
            "verdict": self.verdict,
            "old_median_s": self.old.samples.median,
            "median_s": self.new.samples.median,
            **ratio_json(self.ratio),
            "old_description": self.old.description,
            "description": self.new.description,
            **{f"old_{key}": value for key, value in self.old.where_json().items()},
            **self.new.where_json(),
        }


@dataclass(frozen=True)
class TimingComparison:
    pairs: Sequence[Pair]
    bound: float
    removed: Sequence[str]
    added: Sequence[str]

    @property
    def regressions(self) -> int:
        return sum(pair.verdict == "regression" for pair in self.pairs)

    def to_json(self) -> dict[str, Any]:
        return {
            "max_slowdown": self.bound,
            "results": [pair.to_json() for pair in self.pairs],
            "removed": list(self.removed),
            "added": list(self.added),
        }

    def errors(self) -> list[Diagnostic]:
        """What keeps the gate from passing, though it is no slowdown: it was not measured."""
        hint = "time the module from before optimisation, or an optimised one with --as-is"
        found = [
            Diagnostic("bench.unjudged", f"{pair.new.name} was timed without {listed(lost)}", hint)
            for pair in self.pairs
            if (lost := list(dict.fromkeys([*pair.old.lost, *pair.new.lost])))
        ]
        for pair in self.pairs:
            if pair.verdict == "inconclusive" and pair.ratio.interval is None:
                message = f"{pair.new.name} is past the bound, in too few runs to tell the noise"
                found.append(Diagnostic("bench.unjudged", message, "time both with more --runs"))
        if self.removed:
            message = f"the baseline has {listed(self.removed)}, but the new file does not"
            hint = "time it too; if it is gone for good, save the baseline again"
            found.append(Diagnostic("bench.unpaired", message, hint))
        return found

    def warnings(self) -> list[Diagnostic]:
        return [
            Diagnostic(f"bench.{rule}", message, hint, severity="warning")
            for rule, message, hint in self._doubts()
        ]

    def _doubts(self) -> Iterator[tuple[str, str, str | None]]:
        differing = defaultdict(list)
        for pair in self.pairs:
            if found := differences(pair.old.environment, pair.new.environment):
                changes = (_change(key, *values) for key, values in found.items())
                differing["; ".join(changes)].append(pair.new.name)
        for text, names in differing.items():
            which = "" if len(names) == len(self.pairs) else f" of {listed(names, 3)}"
            yield "environment", f"the environments{which} differ: {text}", None
        if self.added:
            yield "unpaired", f"only the new file has {listed(self.added)}", None
        for pair in self.pairs:
            old, new = _traits(pair.old), _traits(pair.new)
            if changed := [_change(key, old[key], new[key]) for key in old if old[key] != new[key]]:
                yield "changed", f"{pair.new.name}: {'; '.join(changed)}", None
        if names := [
            x.new.name for x in self.pairs if x.verdict == "inconclusive" and x.ratio.interval
        ]:
            yield (
                "inconclusive",
                f"{listed(names)}: past the bound, but within the noise",
                "time both again on a quieter machine, or with more launches",
            )
        if any(len(r.samples.launches) == 1 for p in self.pairs for r in (p.old, p.new)):
            yield (
                "one-launch",
                f"some timings come from one process, so a drift of {LAUNCH_DRIFT:.0%} is assumed",
                "--save measures the drift, by timing in several processes",
            )


def _traits(result: TimingResult) -> dict[str, object]:
    return {
        "the name": result.name,
        "the program": result.description,
        "--xla": " ".join(result.xla),
        "the form": "portable" if result.lost else "as written",
    }


def _change(what: str, old: object, new: object) -> str:
    return f"{what} was {old or 'not set'}, and is {new or 'not set'}"


def parse_bound(text: str) -> float:
    """`10%`, or the same as a fraction. A bare `10` could mean either, so it is refused."""
    if found := re.fullmatch(r"\s*([0-9]{1,9}\.?[0-9]*|\.[0-9]+)\s*(%?)\s*", text):
        if found[2]:
            return float(found[1]) / 100
        if float(found[1]) < 1:
            return float(found[1])
    raise InputError("usage", f"cannot read {text!r} as --max-slowdown", "write 10% or 0.1")


def compare(old: Benchmark, new: Benchmark, bound: float) -> TimingComparison:
    """Pairs results by name. Two files of one result each are paired whatever the names."""
    before = {result.name: result for result in old.results}
    matched = [(before[result.name], result) for result in new.results if result.name in before]
    if len(old.results) == len(new.results) == 1:
        matched = [(old.results[0], new.results[0])]
    if not matched:
        old_names, new_names = (listed(r.name for r in b.results) or "none" for b in (old, new))
        message = f"no result is in both files: the old has {old_names}, and the new {new_names}"
        raise InputError(
            "bench.unpaired", message, "give both one name, as with `bench hlo --name`"
        )
    pairs = []
    for a, b in matched:
        ratio = separate_ratio(b.samples, a.samples, FALSE_ALARMS / len(matched))
        if ratio.interval and a.contention and b.contention:
            # As much of a change as waiting for a core could explain is noise.
            busier, (low, high) = b.contention / a.contention, ratio.interval
            ratio = Ratio(ratio.value, Interval(low / max(busier, 1), high / min(busier, 1)))
        pairs.append(Pair(a, b, ratio, _verdict(ratio, bound)))
    paired = {result.name for pair in matched for result in pair}
    removed, added = ([r.name for r in b.results if r.name not in paired] for b in (old, new))
    return TimingComparison(pairs, bound, removed, added)


def _verdict(ratio: Ratio, bound: float) -> Verdict:
    slower = ratio.interval is not None and ratio.interval.low > 1
    if ratio.value > 1 + bound:
        return "regression" if slower else "inconclusive"
    if slower:
        return "slower"
    return "faster" if ratio.interval is not None and ratio.interval.high < 1 else "same"
