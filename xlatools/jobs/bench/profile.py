"""Tracing the time of compiled instructions back to the lines that they came from."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xlatools.analysis.cost.layers import Call, Layers, scope_label
from xlatools.diagnostics import Source
from xlatools.ir import Instruction, Module
from xlatools.ir.reader import read_module
from xlatools.ir.scopes import Scope
from xlatools.jobs.bench.record import Benchmark, Hotspot, ProfileChange, ProfileTotal
from xlatools.ops import facts

_UNTRACED = "(added by the compiler)"
_UNPLACED = "(unplaced)"
"""For time that the profiler reports under a name which no compiled instruction has."""


def hotspots(
    module: Module,
    lowered: Module | None,
    compiled_text: str,
    times: Mapping[str, tuple[float, float]],
) -> list[Hotspot]:
    """The slowest first. A loop, a call or a branch is left out if its contents are listed.

    `lowered` is what XLA compiled; None if it ran the module as it is.
    """
    compiled = read_module(Source(None, compiled_text)).module
    if compiled is None:
        return []
    originals, layers = _originals(module, lowered or module), Layers(module)
    convolutions, callers = _convolutions(module), defaultdict(list)
    for computation in module.computations.values():
        for x in computation if computation.callees else ():
            for callee in x.callees:
                callers[callee].append((computation, x))
    timed = [
        instruction
        for instruction in compiled.instructions()
        if instruction.name in times
        and not (
            facts(instruction.opcode).is_control_flow
            and not instruction.opcode.endswith("-start")
            and any(i.name in times for i in _inside(instruction, compiled))
        )
    ]
    unplaced = times.keys() - {instruction.name for instruction in compiled.instructions()}
    total = sum(times[name][1] for name in [*unplaced, *(x.name for x in timed)]) or 1
    spots = [
        Hotspot(x, _UNPLACED, *times[x], times[x][1] / total, None, None) for x in sorted(unplaced)
    ]
    for instruction in timed:
        calls, seconds = times[instruction.name]
        parts = [instruction, *reversed(_inside(instruction, compiled))]
        chains = [_names(part) for part in parts] if lowered else [[instruction.name]]
        spot = Hotspot(
            instruction.name, instruction.opcode, calls, seconds, seconds / total, None, None
        )
        chains += [[name] for x in parts if (name := convolutions.get(_form(x)))]
        for names in chains:
            if original := originals.get(names[-1]):
                origin = layers.origin(_calls_to(original, names, callers), *original)
                source = str(origin.source) if origin.source else _own_line(original[1])
                spot = spot._replace(instruction=original[1].name, source=source, origin=origin)
                break
        spots.append(spot)
    return sorted(spots, key=lambda spot: -spot.time_s)


def are_alike(*compiled_texts: str) -> bool:
    """True if the compiled modules have equally many instructions of each opcode."""
    modules = (read_module(Source(None, text)).module for text in compiled_texts)
    first, *others = (Counter(x.opcode for x in m.instructions()) if m else None for m in modules)
    return all(counts == first for counts in others)


def _form(x: Instruction) -> object:
    """What a compiler keeps of a convolution when it changes its layout and drops its metadata."""
    size = x.attributes.get("window", "").strip("{}").partition(" ")[0]
    return x.opcode == "convolution" and (size, *sorted(x.shape.dims))


def _convolutions(module: Module) -> dict[object, str]:
    """The name of a convolution of each form, if all of that form come from one line."""
    alike = defaultdict(list)
    for x in filter(_form, module.instructions()):
        alike[_form(x)].append(x)
    return {
        form: xs[0].name for form, xs in alike.items() if len(set(map(module.source_line, xs))) == 1
    }


def _inside(instruction: Instruction, module: Module) -> list[Instruction]:
    return [i for computation in module.callees_first(instruction.callees) for i in computation]


def _names(compiled: Instruction) -> list[str]:
    """XLA names an instruction without metadata after the calls that held it, and itself."""
    return compiled.metadata.get("op_name", "").rpartition(";")[2].split("/")


def _calls_to(
    original: Call, names: Sequence[str], callers: Mapping[str, list[Call]]
) -> list[Call]:
    """The calls that lead to it, as far out as they are the only ones or are among the names."""
    calls: list[Call] = []
    while ways := callers.get((calls[0] if calls else original)[0].name):
        ways = [way for way in ways if way[1].name in names] or ways
        if len(ways) > 1:
            break
        calls.insert(0, ways[0])
    return calls


def _originals(module: Module, lowered: Module) -> dict[str, Call | None]:
    """For each name that XLA was given, the user's instruction; None if it could be several.

    What the portable form added belongs to the instruction that uses it or calls it.
    """
    originals: dict[str, Call | None] = {}
    for computation in module.computations.values():
        for x in computation:
            originals[x.name] = None if x.name in originals else (computation, x)
    callers: dict[str, Call | None] = {}
    for computation in reversed(lowered.callees_first()):
        for instruction in reversed(list(computation)):
            original = originals.setdefault(instruction.name, callers.get(computation.name))
            for operand in instruction.operands:
                originals.setdefault(operand, original)
            for callee in instruction.callees:
                callers.setdefault(callee, original)
    return originals


def _own_line(instruction: Instruction) -> str | None:
    span = instruction.span()
    return f"{span.source.name}:{span.position.line}" if span and span.source.name else None


def with_totals(benchmark: Benchmark, by: str, depth: int | None) -> Benchmark:
    """With each profile added up by layer and pass, or by source line, and those side by side."""
    results = [
        x if x.profile is None else replace(x, profile_totals=_totals(x.profile, by, depth))
        for x in benchmark.results
    ]
    profiles = [result.profile_totals or () for result in results]
    changes = _changes(profiles) if sum(map(bool, profiles)) > 1 else None
    return replace(benchmark, results=results, profile_changes=changes)


def _changes(profiles: Sequence[Sequence[ProfileTotal]]) -> list[ProfileChange]:
    """The largest first. Two checkouts of a file are one, unless a case has lines of both."""

    def short(total: ProfileTotal) -> str:
        return os.path.basename(total.name) if total.scope is None else total.name

    twice = {name for each in profiles for name, n in Counter(map(short, each)).items() if n > 1}
    rows: dict[str, tuple[str, list[float | None]]] = {}
    for case, totals in enumerate(profiles):
        for total in totals:
            key = total.name if short(total) in twice else short(total)
            if key not in rows:
                rows[key] = total.name, [0.0 if each else None for each in profiles]
            rows[key][1][case] = total.time_s
    changes = []
    for name, times in rows.values():
        first, *others = (time for time in times if time is not None)
        changes.append(ProfileChange(name, times, max((x - first for x in others), key=abs)))
    return sorted(changes, key=lambda change: -abs(change.change_s))


def _totals(spots: Sequence[Hotspot], by: str, depth: int | None) -> list[ProfileTotal]:
    groups: dict[tuple[str, Scope | None], list[Hotspot]] = defaultdict(list)
    for spot in spots:
        scope = spot.origin.scope.cut(depth) if by == "scope" else None
        name = scope_label(scope) if scope is not None else spot.source or spot.instruction or ""
        untraced = _UNPLACED if spot.opcode == _UNPLACED else _UNTRACED
        groups[name if spot.instruction else untraced, scope].append(spot)
    totals = (
        ProfileTotal(
            name, len(group), sum(x.time_s for x in group), sum(x.share for x in group), scope
        )
        for (name, scope), group in groups.items()
    )
    return sorted(totals, key=lambda total: -total.time_s)
