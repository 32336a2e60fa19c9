"""Finding the instruction that first makes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from xlatools.diagnostics import EngineError
from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.engines.reference import ReferenceEngine, interpret
from xlatools.ir import Module
from xlatools.ir.places import Place, result_paths
from xlatools.jobs.debug.births import (
    Birth,
    Holder,
    birth_at,
    is_finite,
    not_finite,
    of_kind,
)
from xlatools.jobs.debug.locate import Locator
from xlatools.jobs.debug.nan_tracker import Cause, Tracker, union
from xlatools.limits import deadline_in
from xlatools.ops.distributed.collectives import Each
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.asynchronous import without_async
from xlatools.passes.edit.regions import is_exit
from xlatools.shapes import Shape
from xlatools.values.arrays import shape_of
from xlatools.values.deferred import Array, np


class BadOutput(NamedTuple):
    """An output that is not finite, on the first device where it is not."""

    number: int
    name: str | None
    shape: Shape
    kind: str
    elements: int


class Lineage(NamedTuple):
    """What the NaNs and infinities of one output go back to. Arguments are given by number."""

    is_made: bool
    """True if an instruction made any of them."""
    is_spread: bool
    """True if the output has more NaNs from arguments than the arguments hold."""
    is_computed: bool
    """True if the output holds a NaN from an argument that went through arithmetic."""
    sources: frozenset[int]
    """The arguments whose own NaNs and infinities reach it."""
    steering: frozenset[int]
    """The arguments whose values decide which of its elements they and the constants reach."""


@dataclass(frozen=True)
class NanSearch:
    outputs: tuple[BadOutput, ...] = ()
    first: Birth | None = None
    in_output: Birth | None = None
    """The origin of a bad element of the outputs. `first` may be masked on its way, as by a select."""
    brought_in: Birth | None = None
    """The constant or the argument that put a bad element in the outputs on purpose."""
    is_only_on_device: bool = False
    """True if an output has a NaN or an infinity that it lacks on the reference."""
    failure: str | None = None
    """Why the origin of a bad element of the outputs was not found."""
    is_gate: bool = False
    """True if only the outputs count, as with `--finite`."""
    lineages: tuple[Lineage, ...] = ()
    """A lineage for each of `outputs`."""

    @property
    def origin(self) -> Birth | None:
        return self.in_output or self.brought_in

    @property
    def ok(self) -> bool:
        return not self.outputs if self.is_gate else not (self.first or self.failure)

    def to_json(self) -> dict[str, Any]:
        first, last = (self.origin, self.origin) if self.is_gate else (self.first, self.in_output)
        return {
            "nan": first and first.to_json(),
            "nan_in_output": last and last.to_json(),
            "not_finite": [
                {"output": x.number, "name": x.name, "kind": x.kind, "count": x.elements}
                for x in self.outputs
            ],
        }


def _bad_outputs(module: Module, outputs: Each) -> Iterator[BadOutput]:
    names = result_paths(module)
    for i, each in enumerate(zip(*outputs, strict=True)):
        if (array := next((x for x in each if not is_finite(x)), None)) is not None:
            kind = "nan" if of_kind(array, "nan").any() else "inf"
            yield BadOutput(i, names[i], shape_of(array), kind, int(of_kind(array, kind).sum()))


def find_nan(case: Case, engine: Engine, outputs: Each, timeout: float | None = None) -> NanSearch:
    """Search on the reference; or on the engine, if only its `outputs` are not finite."""
    return search_device(search_reference(case, outputs, timeout), case, engine, timeout)


def check_finite(
    case: Case, engine: Engine, outputs: Each, timeout: float | None = None
) -> NanSearch:
    """Only the outputs count. If they are finite, nothing more is run."""
    if not (bad := tuple(_bad_outputs(case.module, outputs))):
        return NanSearch(is_gate=True)
    try:
        return replace(find_nan(case, engine, outputs, timeout), is_gate=True)
    except EngineError as error:
        return NanSearch(bad, failure=error.diagnostics[0].message, is_gate=True)


def search_reference(case: Case, outputs: Each, timeout: float | None = None) -> NanSearch:
    """`outputs` are each device's, from an engine or from a recording."""
    trackers: list[Tracker] = []
    kind = partial(Tracker, case.module, trackers)
    expected = interpret(case, kind, deadline_in(timeout)).outputs
    bad = tuple(_bad_outputs(case.module, outputs))
    first = min((t.first for t in trackers if t.first), key=lambda x: x.step, default=None)
    reaching: list[Cause] = []
    lineages = []
    for output in bad:
        traces = [tracker.outputs[output.number] for tracker in trackers]
        got = [each[output.number] for each in outputs]
        causes = [c for t in traces for c, part in t.causes.items() if _shows(part, got)]
        # An infinity that no argument has a part in is a mask, as log(tril(ones)) is.
        is_mask = not any(t.inputs for t in traces) and not any(c.is_nan for c in causes)
        is_made = (not is_mask and any(cause.maker == "instruction" for cause in causes)) or any(
            _has_new([a], [each[output.number]]) for a, each in zip(got, expected, strict=False)
        )
        sources, steering = union(t.sources for t in traces), union(t.steering for t in traces)
        parts = [x for c, x in traces[0].causes.items() if c.maker == "argument" and c.is_nan]
        held = sum(trackers[0].given_nans[number] for number in sources)
        is_spread = sum(int(part.sum()) for part in parts) > held
        lineages.append(
            Lineage(is_made, is_spread, bool(parts) and traces[0].is_computed, sources, steering)
        )
        reaching += causes
    reaching.sort(key=lambda cause: cause.rank)
    return NanSearch(
        bad,
        first.birth if first else None,
        next((cause.birth for cause in reaching if cause.is_fault), None),
        next((cause.birth for cause in reaching if not cause.is_fault), None),
        any(map(_has_new, outputs, expected)),
        lineages=tuple(lineages),
    )


def _shows(part: Array, outputs: Sequence[Array]) -> bool:
    """True if any of these elements is bad on a device too."""
    return any(x.shape != part.shape or (not_finite(x) & part).any() for x in outputs)


def search_device(
    search: NanSearch, case: Case, engine: Engine, timeout: float | None = None
) -> NanSearch:
    """The search, with the origin of what only the engine makes."""
    if not search.is_only_on_device:
        return search
    if engine.describe().takes_edits and (birth := _on_device(case, engine, timeout)):
        return replace(search, first=search.first or birth, in_output=birth)
    failure = None if search.in_output else "only the device makes it"
    return replace(search, failure=failure)


def _new(got: Array, expected: Array, kind: str) -> Array:
    """A NaN is new in place of an infinity too."""
    old = of_kind(expected, "nan") if kind == "nan" else not_finite(expected)
    return np.asarray(of_kind(got, kind) & ~(old if got.shape == expected.shape else old.any()))


def _has_new(got: Sequence[Array], expected: Sequence[Array]) -> bool:
    pairs = ((a, b) for a, b in zip(got, expected, strict=True) if not is_finite(a))
    return any(_new(a, b, kind).any() for a, b in pairs for kind in ("nan", "inf"))


def _on_device(case: Case, engine: Engine, timeout: float | None) -> Birth | None:
    reference = ReferenceEngine()

    def wrong_results(part: Case) -> dict[int, list[tuple[Array, Array]]]:
        """The engine's outputs beside the reference's, by the number of their device."""
        try:
            pairs = zip(engine.run(part, timeout), reference.run(part, timeout), strict=False)
        except EngineError:
            return {}
        return {n: list(zip(*pair, strict=True)) for n, pair in enumerate(pairs) if _has_new(*pair)}

    at = Locator(
        lambda part: bool(wrong_results(part)),
        lambda part, names: reference.values(part, names, timeout),
    ).locate(case.edited(without_async(case.module)))
    part, x = at.case, at.case.module.entry.root
    if x.name != at.name or is_exit(x):  # an exit only hands on what its manual region made
        return None
    values = reference.values(part, dict.fromkeys(x.operands), timeout)
    iteration = next((e.iteration for e in reversed(at.inside) if e.iteration is not None), None)
    place = Place.of(case.module, at.computation, at.instruction, iteration)
    for number, results in wrong_results(part).items():
        operands = [values[name][number] for name in x.operands]
        for (got, expected), kind in product(results, ("nan", "inf")):
            if (new := _new(got, expected, kind)).any():
                holder = Holder.of(spread_of(part.module).holders, number)
                birth = birth_at(place, operands, got, kind, new)
                return replace(birth, device=engine.name, holder=holder)
    return None
