"""What differs between two modules, as graphs."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xlatools.analysis.diff.fingerprints import Fingerprints, Graph, called, squeezed
from xlatools.analysis.diff.matching import NONE, match
from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.ir.places import Place
from xlatools.shapes import Shape
from xlatools.shapes.grammar import parse_hlo_signature

_UNCOMPARED_IN_HEADER = ("entry_computation_layout", "is_scheduled", "origin_recovery_table")
_HEADER_DEFAULTS = {"num_partitions": "1", "replica_count": "1"}
_TEXT_HASH = re.compile(r',?fingerprint_before_lhs="\w*"')
_SPLICE = 64
"""How many added or removed instructions are searched for the value that they wrap."""


def _place_json(place: Place) -> dict[str, Any]:
    return {
        "name": place.instruction.name,
        "computation": place.computation,
        "opcode": place.instruction.opcode,
        "shape": place.instruction.shape.text(layout=True),
        "text": place.text,
        "line": place.to_json()["line"],
        **place.origin.to_json(),
    }


class Field(NamedTuple):
    """One thing that differs. A side that lacks it has None."""

    field: str
    before: str | None
    after: str | None


class Change(NamedTuple):
    """Two instructions that correspond. Without places, it is the header that changed."""

    before: Place | None
    after: Place | None
    fields: list[Field]

    def to_json(self) -> dict[str, Any]:
        before, after = (place and _place_json(place) for place in (self.before, self.after))
        return {
            "name": self.before and self.before.instruction.name,
            "before": before,
            "after": after,
            "fields": [each._asdict() for each in self.fields],
        }


@dataclass(frozen=True)
class Diff:
    added: list[Place] = field(default_factory=list)
    removed: list[Place] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.added or self.removed or self.changed)

    def to_json(self) -> dict[str, Any]:
        return {
            "added": list(map(_place_json, self.added)),
            "removed": list(map(_place_json, self.removed)),
            "changed": [change.to_json() for change in self.changed],
        }


def diff_modules(before: Module | None, after: Module | None, ignore: Collection[str] = ()) -> Diff:
    """For modules whose names all resolve. None is a module that does not exist."""
    if before is None or after is None:
        return Diff(added=_everything(after), removed=_everything(before))
    return _Differ(before, after, ignore).run()


def _everything(module: Module | None) -> list[Place]:
    return [Place.of(module, module.entry_name, i) for i in module.entry] if module else []


class _Differ:
    def __init__(self, before: Module, after: Module, ignore: Collection[str]) -> None:
        self.before, self.after = before, after
        self.prints = Fingerprints(ignore)
        self.diff = Diff()

    def run(self) -> Diff:
        if fields := _header_fields(self.before, self.after, self.prints.ignore):
            self.diff.changed.append(Change(None, None, fields))
        ours, theirs = self.prints.graphs(self.before), self.prints.graphs(self.after)
        pending, seen = deque([(self.before.entry_name, self.after.entry_name)]), set()
        while pending:
            names = pending.popleft()
            a, b = ours[names[0]], theirs[names[1]]
            if a.fingerprint != b.fingerprint and names not in seen:
                seen.add(names)
                pending += self.compare(a, b)
        return self.diff

    def compare(self, a: Graph, b: Graph) -> Iterator[tuple[str, str]]:
        """Notes the differences, and yields the pairs of computations to compare next."""
        right, left = match(a, b)
        wiring = _Wiring(a, b, right, left)

        def old(x: int) -> Place:
            return Place.of(self.before, a.computation.name, a.instructions[x])

        def new(y: int) -> Place:
            return Place.of(self.after, b.computation.name, b.instructions[y])

        self.diff.added.extend(new(y) for y, x in enumerate(left) if x == NONE)
        self.diff.removed.extend(old(x) for x, y in enumerate(right) if y == NONE)
        root_moved = not wiring.corresponds(a.root, b.root)
        for y, x in enumerate(left):
            if x == NONE:
                continue
            ours, theirs = a.instructions[x], b.instructions[y]
            fields = wiring.fields(x, y)
            if a.labels[x] != b.labels[y]:
                fields = _differing(self.prints.fields(ours), self.prints.fields(theirs)) + fields
            # A root that is new or gone is listed as such, so one entry at most is needed here.
            if root_moved and (y == b.root or (x == a.root and left[b.root] == NONE)):
                fields.append(Field("root", a.computation.root.name, b.computation.root.name))
            if fields:
                self.diff.changed.append(Change(old(x), new(y), fields))
            if a.callees.get(x) != b.callees.get(y):
                for (key, p), (other, q) in zip(called(ours), called(theirs), strict=False):
                    if key == other:
                        yield p, q


class _Wiring(NamedTuple):
    a: Graph
    b: Graph
    right: list[int]
    left: list[int]

    def fields(self, x: int, y: int) -> list[Field]:
        a, b, fields = self.a, self.b, []
        ours, theirs = a.operands[x], b.operands[y]
        if len(ours) != len(theirs):
            fields.append(Field("operands", _names(a, ours), _names(b, theirs)))
        elif moved := [
            i
            for i, (p, q) in enumerate(zip(ours, theirs, strict=True))
            if not self.corresponds(p, q)
        ]:
            fields += [
                Field(f"operand {i}", _names(a, [ours[i]]), _names(b, [theirs[i]])) for i in moved
            ]
        waits, awaited = a.controls.get(x, ()), b.controls.get(y, ())
        if (waits or awaited) and {self.right[p] for p in waits} != set(awaited):
            fields.append(Field("control-predecessors", _names(a, waits), _names(b, awaited)))
        return fields

    def corresponds(self, x: int, y: int) -> bool:
        """True if the two are partners, or only added and removed instructions lie between."""
        if self.right[x] == y:
            return True
        ours = {self.right[source] for source in _sources(self.a, x, self.right)}
        return not ours.isdisjoint(_sources(self.b, y, self.left))


def _sources(graph: Graph, start: int, partners: list[int]) -> list[int]:
    """The nearest instructions with a partner, from `start` upstream."""
    found = [start]
    for n in found:
        if partners[n] == NONE:
            found += graph.operands[n][: _SPLICE - len(found)]
    return [n for n in found if partners[n] != NONE]


def _names(graph: Graph, numbers: Sequence[int]) -> str | None:
    return ", ".join(graph.instructions[n].name for n in numbers) or None


def _differing(before: Mapping[str, str], after: Mapping[str, str]) -> list[Field]:
    pairs = (Field(key, before.get(key), after.get(key)) for key in {**before, **after})
    return [pair for pair in pairs if pair.before != pair.after]


def _header_fields(before: Module, after: Module, ignore: Collection[str]) -> list[Field]:
    fields = _differing(_settings(before), _settings(after))
    if "layout" not in ignore and "shape" not in ignore:
        ours, theirs = _entry_layouts(before), _entry_layouts(after)
        for name in ours.keys() & theirs.keys():
            (old, old_inside), (new, new_inside) = ours[name], theirs[name]
            # Where the header only repeats an instruction's layout, that instruction is the change.
            if old != new and old.compatible(new) and (old, new) != (old_inside, new_inside):
                texts = old.text(layout=True), new.text(layout=True)
                fields.append(Field(f"layout of {name}", *texts))
    return sorted(fields, key=lambda each: each.field)


def _settings(module: Module) -> dict[str, str]:
    settings = {
        key: _TEXT_HASH.sub("", squeezed(text)).replace("{,", "{")
        for key, text in module.attributes.items()
        if key not in _UNCOMPARED_IN_HEADER
    }
    return {key: v for key, v in settings.items() if v not in ("{}", _HEADER_DEFAULTS.get(key))}


def _entry_layouts(module: Module) -> dict[str, tuple[Shape, Shape]]:
    """Each argument and result, as the header has it and as its instruction has."""
    inside = module.signature
    try:
        header = parse_hlo_signature(module.attributes["entry_computation_layout"][1:-1])
    except (KeyError, InputError):
        header = inside
    parameters = zip(header.parameters, inside.parameters, strict=False)
    results = zip(header.result.leaves(), inside.result.leaves(), strict=False)
    return {
        **{f"parameter {i}": pair for i, pair in enumerate(parameters)},
        **{f"output {i}": pair for i, pair in enumerate(results)},
    }
