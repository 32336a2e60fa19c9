"""What a collective reshards, and for which instruction.

A compiled module no longer has shardings. The partitioner's input has one on every instruction, and
its output shows the moves from each operand to its user. What these leave open is not reported.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod
from typing import NamedTuple, TypeVar

from xlatools.diagnostics import InputError
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.computation import UNKNOWN
from xlatools.ir.metadata import SourceLine
from xlatools.ir.origins import Origin
from xlatools.ir.places import parameter_path
from xlatools.ops import Role, facts
from xlatools.ops.distributed.collectives import Grid, reduces
from xlatools.ops.distributed.grid import device_groups
from xlatools.ops.distributed.meshes import Mesh, numbers
from xlatools.ops.distributed.notations import named_placement
from xlatools.ops.distributed.placements import Index, Placement
from xlatools.ops.distributed.sharding import leaf_shardings, named_meshes
from xlatools.shapes import Shape

T = TypeVar("T")

_CONSTRAINTS = ("sharding_constraint", "reshard")
_FOLLOWED = re.compile(
    r"(?:(?:copy|all-gather|collective-permute|reshape all-to-all transpose reshape) )*"
)
"""The moves after which each device again holds one block of the array."""


class Reshard(NamedTuple):
    array: str
    """A parameter's path, or else the shape of the whole array."""
    before: str | None
    """A PartitionSpec; None for a reduction's partial results."""
    after: str | None
    """The PartitionSpec afterwards; None if it is not known."""

    def to_json(self) -> dict[str, str | None]:
        return {"array": self.array, "from": self.before, "to": self.after}


class Reason(NamedTuple):
    origin: Origin
    """The sharding constraint at either end of the moves, or else the user of their result."""
    reshard: Reshard | None
    operand: Origin
    """What the metadata of the moved array says."""
    constraint: str | None


class _Value(NamedTuple):
    """An instruction of the partitioner's input. Those that are alike are equal."""

    written: Origin
    opcode: str
    shape: Shape
    sharding: str
    label: str
    is_direct: bool
    """False if the partitioner may compute it in another sharding, and then move it."""
    constraint: str | None
    """The line of the one sharding constraint whose sharding has spread to it."""

    @property
    def is_constraint(self) -> bool:
        """The partitioner gets one as a copy."""
        return self.opcode == "copy" and (self.written.op_name or "").endswith(_CONSTRAINTS)


def agreed(candidates: Iterable[T]) -> T | None:
    found = set(candidates)
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Partitioning:
    """The earlier stages of a compile."""

    given: Module
    """The compiler's input, which names the meshes."""
    before: Module | None = None
    after: Module | None = None
    """The partitioner's input and its output."""

    @cached_property
    def meshes(self) -> tuple[Mesh, ...]:
        return named_meshes(self.given)

    def placement(self, sharding: str, shape: Shape) -> Placement | None:
        return named_placement(sharding, shape, self.meshes)

    def spec(self, sharding: str, shape: Shape) -> str | None:
        placement = self.placement(sharding, shape)
        return placement.spec_text() if placement else None

    def reduction(self, origin: Origin, partial: Shape, group: int) -> Reshard | None:
        """The array that the instruction with this metadata makes, if `partial` can be terms of it."""
        return agreed(
            Reshard(x.label, None, spec)
            for x, _ in self._users.get(origin, ())
            if _accumulates(x.opcode)
            if (end := self.placement(x.sharding, x.shape)) and (spec := end.spec_text())
            if partial.size in (end.shard(x.shape).size, end.shard(x.shape).size * group)
        )

    def gathering(self, module: Module, home: Computation, gather: Instruction) -> Reshard | None:
        """For an all-gather in a compiled module, if it gathers one of the module's parameters."""
        x = home.instructions[gather.operands[0]]
        while len(x.operands) == 1 and _keeps_places(module, x):
            x = home.instructions[x.operands[0]]
        if x.opcode != "parameter" or home is not module.entry:
            return None
        path = parameter_path(x)
        start = self.placement(
            x.attributes.get("sharding") or self._declared.get(path, ""), x.shape
        )
        if not (start and (before := start.spec_text())):
            return None
        whole = x.shape.with_dims([n * k for n, k in zip(x.shape.dims, start.counts, strict=True)])
        return Reshard(path or str(whole), before, _spec_after(module, start, whole, [gather]))

    @cached_property
    def _declared(self) -> dict[str | None, str]:
        """The parameters' shardings by their paths, since a newer compiler drops them."""
        parameters = filter(parameter_path, self.given.entry.parameters)
        return {parameter_path(x): x.attributes.get("sharding", "") for x in parameters}

    def reason(self, module: Module, x: Instruction) -> Reason | None:
        """For a compiled collective that only moves data. Its channel and metadata identify it."""
        channel = x.attributes.get("channel_id")
        each = self._reasons.get((channel, module.own_origin(x))) if channel else None
        # Moves that several users share count under the first.
        return each[0]._replace(reshard=_shared_by(each)) if each else None

    def gather_for(self, user: Origin, shard: Shape) -> Reason | None:
        """For an all-gather that was combined with others, and so lost its channel."""
        return agreed(self._reasons.get((user, shard.size), ()))

    def reasons(self) -> set[Reason]:
        return {reason for each in self._reasons.values() for reason in each}

    @cached_property
    def _reasons(self) -> dict[object, list[Reason]]:
        found: dict[object, list[Reason]] = defaultdict(list)
        for home in self.after.computations.values() if self.after else ():
            for path, reason in self._paths_in(home):
                for move in filter(_is_collective, path):
                    found[move.attributes.get("channel_id"), self._written(move)].append(reason)
                    if move.opcode == "all-gather":
                        found[reason.origin, home.operand_shapes(move)[0].size].append(reason)
        return found

    def _paths_in(self, home: Computation) -> Iterator[tuple[list[Instruction], Reason]]:
        moved: set[str] = set()
        for x in home:
            if not moved.isdisjoint(x.operands):
                yield from self._moves_into(home, x)
            if _is_move(x) and (_is_collective(x) or x.operands[0] in moved):
                moved.add(x.name)
                yield from self._moves_of_result(home, x)
        if home.root.name in moved:  # the input had a tuple around it
            yield from self._moves_into(home, Instruction("", UNKNOWN, "tuple", (home.root.name,)))

    def _written(self, x: Instruction) -> Origin:
        assert self.after is not None
        return self.after.own_origin(x)

    @cached_property
    def _users(self) -> dict[Origin, dict[tuple[_Value, tuple[_Value, ...]], list[Origin]]]:
        """By metadata: the instructions with their operands, and the full origins of all these."""
        found: dict[Origin, dict[tuple[_Value, tuple[_Value, ...]], list[Origin]]] = {}
        if (module := self.before) is None:
            return found
        for home in module.computations.values():
            values = _values_in(module, home, self.given)
            lines = {
                x.name: self._constraint_on(values[x.name], module.origins.of(home.name, x))
                for x in home
            }
            for region in _regions(home, values):
                if line := agreed(filter(None, map(lines.get, region))):
                    values |= {y: values[y]._replace(constraint=str(line)) for y in region}
            for x in home:
                user = values[x.name]
                origins = [module.origins.of(home.name, y) for y in (x, *home.operands(x))]
                operands = tuple(values[name] for name in x.operands)
                found.setdefault(user.written, {}).setdefault((user, operands), origins)
        return found

    def _moves_into(
        self, home: Computation, x: Instruction
    ) -> Iterator[tuple[list[Instruction], Reason]]:
        """The moves between an instruction of the partitioner's input and each of its operands."""
        assert self.after is not None
        for (user, operands), origins in self._users.get(self._written(x), {}).items():
            if user.opcode != x.opcode or len(operands) != len(x.operands):
                continue
            for k, (value, last) in enumerate(zip(operands, home.operands(x), strict=True)):
                start = self.placement(value.sharding, value.shape)
                path = start and self._path(home, last, value, start.shard(value.shape), user)
                if not (start and path):
                    continue
                after = _spec_after(self.after, start, value.shape, path)
                end, constraint = self.placement(user.sharding, user.shape), value.constraint
                if _maps_elements(x.opcode):
                    if not end or end.shard(user.shape).dims != last.shape.dims:
                        continue
                    if after not in (None, end.spec_text()):
                        continue
                    after, constraint = end.spec_text(), user.constraint or constraint
                before = start.spec_text()
                reshard = Reshard(value.label, before, after) if before else None
                is_blamed = user.is_constraint or (user.written.stack and not value.is_constraint)
                origin = origins[0 if is_blamed else k + 1]
                if direction := origins[0].scope.direction:  # the user says which pass moves it
                    origin = origin._replace(scope=origin.scope._replace(direction=direction))
                yield path, Reason(origin, reshard, value.written, constraint)

    def _path(
        self, home: Computation, x: Instruction, value: _Value, shard: Shape, user: _Value
    ) -> list[Instruction] | None:
        """The moves from a value's shard to `x`, in order; None if anything else lies between."""
        path: list[Instruction] = []
        while x.shape.dims != shard.dims or (_is_move(x) and x.opcode != value.opcode):
            if not _is_move(x) or self._written(x) not in (value.written, user.written, Origin()):
                return None
            if x.shape.dims == shard.dims and not value.is_direct:
                return None  # this move may have been the value's own last step
            path.append(x)
            x = home.instructions[x.operands[0]]
        is_value = x.opcode == value.opcode or reduces(x.opcode)
        return path[::-1] if is_value and self._written(x) in (value.written, Origin()) else None

    def _moves_of_result(
        self, home: Computation, x: Instruction
    ) -> Iterator[tuple[list[Instruction], Reason]]:
        """The moves, up to `x`, of a result that was computed in another sharding than its own."""
        assert self.after is not None
        path, own = [x], self._written(x)
        while _is_move(maker := home.instructions[path[-1].operands[0]]):
            path.append(maker)
        earlier = [*path[1:], maker]
        if any(self._written(y) != own for y in earlier):
            return
        is_first = all(y.shape.dims != x.shape.dims for y in earlier)
        for (value, operands), origins in self._users.get(own, {}).items():
            end = self.placement(value.sharding, value.shape)
            if not end or end.shard(value.shape).dims != x.shape.dims:
                continue
            before = None
            if _maps_elements(value.opcode) and value.opcode == maker.opcode:
                start = self.placement(agreed(y.sharding for y in operands) or "", value.shape)
                if start and start.shard(value.shape).dims == maker.shape.dims:
                    reached = _spec_after(self.after, start, value.shape, path[::-1])
                    if (reached == end.spec_text()) if reached else is_first:
                        before = start.spec_text()
            elif _accumulates(value.opcode) and {y.opcode for y in path} == {"all-gather"}:
                before = _spec_after(self.after, end, value.shape, path, backwards=True)
            if before:
                reshard = Reshard(value.label, before, end.spec_text())
                yield path, Reason(origins[0], reshard, own, value.constraint)

    @cached_property
    def _constraints(self) -> dict[tuple[SourceLine | None, Index], list[tuple[str, Origin]]]:
        """The user's, by the line and dimensions of their operands. XLA drops some as it applies them."""
        found, module = defaultdict(list), self.given
        for home in module.computations.values():
            for x in home:
                if x.target == "Sharding" and x.operands and x.shape.is_array:
                    own, operand = (
                        module.origins.of(home.name, y) for y in (x, *home.operands(x)[:1])
                    )
                    found[operand.source, x.shape.dims].append(
                        (x.attributes.get("sharding", ""), own)
                    )
        return found

    def _constraint_on(self, value: _Value, origin: Origin) -> SourceLine | None:
        if value.is_constraint:
            return origin.source
        return agreed(
            constraint.source
            for sharding, constraint in self._constraints.get((origin.source, value.shape.dims), ())
            if (spec := self.spec(sharding, value.shape))
            and spec == self.spec(value.sharding, value.shape)
        )


def _values_in(module: Module, home: Computation, given: Module) -> dict[str, _Value]:
    values: dict[str, _Value] = {}
    own, named = (each.entry.parameters if home is module.entry else [] for each in (module, given))
    pairs = zip(own, named if len(named) == len(own) else own, strict=True)
    paths = {x.name: parameter_path(y) for x, y in pairs}
    leaves = cache(lambda name: leaf_shardings(home.instructions[name]))
    for x in home:
        origin, sharding = module.own_origin(x), x.attributes.get("sharding", "{replicated}")
        if x.opcode == "get-tuple-element" and "sharding" not in x.attributes:  # as in `tuple#3`
            whole = home.instructions[x.operands[0]]
            origin, texts = module.own_origin(whole), leaves(whole.name)
            is_flat = len(texts) == len(whole.shape.children)
            sharding = (is_flat and texts[int(x.attributes["index"])]) or ""
        label = paths.get(x.name) or x.shape
        is_direct = x.opcode in ("parameter", "get-tuple-element", "copy") or (
            _maps_elements(x.opcode)
            and agreed(values[y].sharding for y in x.operands) in (None, sharding)
        )
        values[x.name] = _Value(origin, x.opcode, x.shape, sharding, str(label), is_direct, None)
    return values


def _regions(home: Computation, values: Mapping[str, _Value]) -> Iterator[list[str]]:
    """The sets of connected instructions that have the same dimensions and the same sharding."""
    alike: dict[str, list[str]] = defaultdict(list)
    for x in home:
        for y in x.operands if x.shape.is_array else ():
            if (values[y].sharding, values[y].shape.dims) == (
                values[x.name].sharding,
                x.shape.dims,
            ):
                alike[x.name].append(y)
                alike[y].append(x.name)
    unseen = set(values)
    while unseen:
        region = [unseen.pop()]
        for member in region:
            region += (new := unseen.intersection(alike[member]))
            unseen -= new
        yield region


def _maps_elements(opcode: str) -> bool:
    """The operands of such an op are brought to one sharding."""
    return facts(opcode).elementwise and facts(opcode).role in (Role.ARITHMETIC, Role.MOVEMENT)


def _accumulates(opcode: str) -> bool:
    """A gather does too: each device finds the rows that it has, and zeros for the others."""
    return facts(opcode).role is Role.ACCUMULATION or opcode == "gather"


def _shared_by(reasons: Sequence[Reason]) -> Reshard | None:
    """The reshard that all the reasons agree on, or else its start alone."""
    reshards = [reason.reshard for reason in reasons]
    start = agreed(each and each._replace(after=None) for each in reshards)
    return agreed(reshards) or start


def _is_collective(x: Instruction) -> bool:
    return facts(x.opcode).role is Role.COLLECTIVE


def _is_move(x: Instruction) -> bool:
    if _is_collective(x):
        return bool(x.operands) and not reduces(x.opcode)
    return x.opcode in ("copy", "reshape", "transpose", "dynamic-slice", "slice", "pad")


def _keeps_places(module: Module, x: Instruction) -> bool:
    if x.opcode == "fusion" and x.callees:
        return all(
            _keeps_places(module, y) for y in module.computations[x.callees[0]] if y.operands
        )
    return x.opcode in ("copy", "convert")


def _spec_after(
    module: Module,
    start: Placement,
    whole: Shape,
    path: Sequence[Instruction],
    backwards: bool = False,
) -> str | None:
    """The PartitionSpec that some moves lead to, found by following each device's first element.

    All-gathers can also be undone, `backwards`.
    """
    opcodes = "".join(f"{x.opcode.removesuffix('-start')} " for x in path)
    if not (_FOLLOWED.fullmatch(opcodes) and start.mesh):
        return None
    block = start.shard(whole).dims
    corners = {
        device: tuple(at * size for at, size in zip(tile, block, strict=True))
        for tile, devices in start.holders.items()
        for device in devices
    }
    try:
        for x in path:
            groups = device_groups(module, x, Grid(1, len(corners))) if _is_collective(x) else ()
            dims = x.shape.arrays()[-1].dims
            if backwards:
                (axis,) = numbers(x.attributes["dimensions"])
                dims = (*dims[:axis], dims[axis] // len(groups[0]), *dims[axis + 1 :])
            if x.opcode == "collective-permute":
                corners = {target: corners[source] for source, target in groups}
            elif backwards or x.opcode == "all-to-all":
                (axis,) = numbers(x.attributes["dimensions"])
                piece = prod(x.shape.dims[axis:]) // len(groups[0])
                corners = {
                    device: _advanced(corners[group[0]], block, k * piece)
                    for group in groups
                    for k, device in enumerate(group)
                }
            elif groups:
                corners = {device: corners[group[0]] for group in groups for device in group}
            if len(dims) == whole.rank:
                block = dims
    except (InputError, KeyError, ValueError):
        return None
    end = Placement.of_blocks(whole.dims, block, corners)
    end = end and end.on(start.mesh)
    return end.spec_text() if end else None


def _advanced(corner: Sequence[int], block: Sequence[int], steps: int) -> tuple[int, ...]:
    """The element that is so many steps into a block, in row-major order."""
    return tuple(at + steps // prod(block[k + 1 :]) % block[k] for k, at in enumerate(corner))
