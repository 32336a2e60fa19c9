"""A module's collectives: what they move, along which mesh axes, and for which of the user's lines."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from xlatools.analysis.cost.resharding import Partitioning, Reshard, agreed
from xlatools.analysis.cost.traffic import size
from xlatools.analysis.cost.work import Item
from xlatools.diagnostics import XlatoolsError
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.origins import Origin
from xlatools.ops import Role, facts
from xlatools.ops.distributed.collectives import Grid, reduces
from xlatools.ops.distributed.grid import device_groups, grid_of
from xlatools.ops.distributed.meshes import Groups, spanned_axes
from xlatools.ops.traits import continues_async, plain_opcode, started_result
from xlatools.shapes import Shape

_EXPLICIT = re.compile(
    r"[/(:](?:psum|pmax|pmin|ppermute|pshuffle|pbroadcast|(?:ragged_)?all_to_all|all_gather|reduce_scatter)\w*\)?$"
)
"""The names of the collectives that users write."""
_CARRIERS = (
    "/squeeze",
    "/dynamic_slice",
    "/convert_element_type",
    "/optimization_barrier",
    "/while",
)
"""A newer partitioner labels a move with what made its array. These only hand on a weight."""


class Part(NamedTuple):
    """A collective, or one of those that the compiler combined into it."""

    origin: Origin
    bytes: int
    reshard: Reshard | None
    constraint: str | None = None
    """The line of the sharding constraint that it reshards to or from."""

    def to_json(self) -> dict[str, Any]:
        reshard = self.reshard and self.reshard.to_json()
        own = {"bytes": self.bytes, "reshard": reshard, "constraint": self.constraint}
        return self.origin.to_json() | own


class Collective(NamedTuple):
    name: str
    opcode: str
    shape: str
    groups: str | None
    runs: int
    bytes: int
    """The bytes of the operands on one device, over all runs."""
    result_bytes: int
    axes: tuple[str, ...]
    """The mesh axes along which its devices differ; none if their names are not known."""
    parts: tuple[Part, ...]
    devices: Groups
    """The devices in each group, however the groups were written."""

    def to_json(self) -> dict[str, Any]:
        largest = max(self.parts, key=lambda part: part.bytes)
        lists = {"axes": list(self.axes), "parts": [part.to_json() for part in self.parts]}
        fields = {key: value for key, value in self._asdict().items() if key != "devices"}
        return largest.to_json() | fields | lists


def totals(collectives: Sequence[Collective]) -> dict[str, dict[str, int]]:
    """The bytes under each name, the largest first. What has no such name is left out."""
    keys = "axes", "pass", "scope", "source", "constraint"
    found: dict[str, Counter[str]] = {key: Counter() for key in keys}
    for collective in collectives:
        for part in collective.parts:
            names = part.to_json() | {"axes": ",".join(collective.axes)}
            for key in filter(names.get, found):
                found[key][names[key]] += part.bytes
    return {key: dict(counts.most_common()) for key, counts in found.items()}


def collectives_json(collectives: Sequence[Collective]) -> dict[str, Any]:
    return {
        "collective_bytes": sum(collective.bytes for collective in collectives),
        "collective_totals": totals(collectives),
        "collectives": [collective.to_json() for collective in collectives],
    }


def is_collective(opcode: str) -> bool:
    """An asynchronous one counts at its start."""
    return facts(plain_opcode(opcode)).role is Role.COLLECTIVE and not continues_async(opcode)


class _Neighbours(NamedTuple):
    """Instructions that have a line, for each name in a computation."""

    feeding: dict[str, Instruction]
    """Itself, or else the nearest that feeds it."""
    fed: dict[str, Instruction]
    """The first such instruction that a name feeds. `NAME#K` stands for a tuple's element."""


class Collectives:
    """Explains the collectives of one module."""

    def __init__(self, module: Module, partitioning: Partitioning) -> None:
        self._module, self._partitioning = module, partitioning
        self._neighbours = cache(partial(_neighbours_in, module))

    def among(self, items: Iterable[Item]) -> list[Collective]:
        """The largest first."""
        found = []
        for home, x, runs, *_ in items:
            if is_collective(x.opcode):
                result, attributes = started_result(x), x.attributes
                text = attributes.get("replica_groups") or attributes.get("source_target_pairs")
                groups = self._groups(self._module, x)
                parts = tuple(self._parts(home, x, runs, groups))
                moved = sum(part.bytes for part in parts), runs * size(result)
                head = x.name, plain_opcode(x.opcode), str(result), text, runs
                axes = spanned_axes(self._partitioning.meshes, groups)
                found.append(Collective(*head, *moved, axes, parts, groups))
        return sorted(found, key=lambda collective: -collective.bytes)

    @cached_property
    def _grid(self) -> Grid:
        return grid_of(self._module)

    def _groups(self, module: Module, x: Instruction) -> Groups:
        """A collective's groups; empty if they cannot be read, which `hlo check` reports."""
        with suppress(XlatoolsError, ValueError):
            return device_groups(module, x, self._grid)
        return ()

    def _parts(
        self, home: Computation, x: Instruction, runs: int, groups: Groups
    ) -> Iterator[Part]:
        module, partitioning, opcode = self._module, self._partitioning, plain_opcode(x.opcode)
        feeding, fed = self._neighbours(home.name)
        own, operands = module.own_origin(x), home.operands(x)
        name, is_sum = own.op_name or "", reduces(opcode)
        is_users = bool(_EXPLICIT.search(name)) or "channel_id" not in x.attributes
        is_combined = (
            module.is_optimised and len(operands) > 1 and (is_sum or opcode == "all-gather")
        )

        def part(speaker: Instruction | None, shapes: Sequence[Shape]) -> Part:
            origin, moved = (
                module.origins.of(home.name, speaker or x),
                runs * sum(map(size, shapes)),
            )
            if is_sum and groups and len(shapes) == 1:
                speaking = module.own_origin(speaker or x)
                return Part(
                    origin, moved, partitioning.reduction(speaking, shapes[0], len(groups[0]))
                )
            if is_sum or is_users:
                return Part(origin, moved, None)
            reason = (
                partitioning.gather_for(origin, shapes[0])
                if is_combined
                else partitioning.reason(module, x)
            )
            if reason is None:
                return Part(origin, moved, None)
            return Part(
                reason.origin if reason.origin.source else origin,
                moved,
                reason.reshard,
                reason.constraint,
            )

        if is_combined:  # it has kept the line of only one of them
            for k, y in enumerate(operands):
                if is_users and own.stack:
                    found, known = part(x, [y.shape]), self._given[opcode, groups, y.shape.dims]
                    yield found._replace(origin=agreed(known) or found.origin)
                else:
                    yield part(
                        (is_sum and feeding.get(y.name)) or fed.get(f"{x.name}#{k}"), [y.shape]
                    )
            return
        speakers = [feeding.get(x.name), fed.get(x.name)]
        if not is_sum and (not own.stack or (not is_users and name.endswith(_CARRIERS))):
            speakers.reverse()
        found = part(speakers[0] or speakers[1], [y.shape for y in operands])
        if (opcode, len(operands)) == ("all-gather", 1) and not (is_users or found.reshard):
            found = found._replace(reshard=partitioning.gathering(module, home, x))
        yield found

    @cached_property
    def _given(self) -> dict[object, list[Origin]]:
        """Where the user wrote collectives, by their opcodes, groups and dimensions."""
        module, found = self._partitioning.given, defaultdict(list)
        for home in module.computations.values():
            for x in (x for x in home if is_collective(x.opcode)):
                for shape in home.operand_shapes(x):
                    key: object = plain_opcode(x.opcode), self._groups(module, x), shape.dims
                    found[key].append(module.origins.of(home.name, x))
        return found


def _neighbours_in(module: Module, name: str) -> _Neighbours:
    home, (feeding, fed) = module.computations[name], (found := _Neighbours({}, {}))
    own: dict[str, Instruction] = {}
    for x in home:
        inner = module.computations[x.callees[0]] if x.opcode == "fusion" and x.callees else ()
        lined = (y for y in (x, *reversed(list(inner))) if y.operands and module.source_line(y))
        is_plumbing = x.opcode == "get-tuple-element" or continues_async(x.opcode)
        if not is_plumbing and (speaker := next(lined, None)):
            own[x.name] = feeding[x.name] = speaker
        elif sources := [feeding[y] for y in x.operands if y in feeding]:
            feeding[x.name] = sources[0]
    for x in reversed(list(home)):
        is_carrier = x.name in own and (module.own_origin(own[x.name]).op_name or "").endswith(
            _CARRIERS
        )
        if user := (is_carrier and fed.get(x.name)) or own.get(x.name) or fed.get(x.name):
            fed.update(dict.fromkeys(x.operands, user))
            if x.opcode == "get-tuple-element" and x.operands:
                whole = home.instructions[x.operands[0]]
                start = whole.operands[0] if continues_async(whole.opcode) else whole.name
                fed[f"{start}#{x.attributes.get('index')}"] = user
    return found
