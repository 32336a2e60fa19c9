"""Ops that span several devices."""

from collections import Counter
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cached_property, lru_cache, reduce
from itertools import product
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from xlatools.ir import Computation
from xlatools.ops.attributes import boolean, integer, integers
from xlatools.ops.base import REGISTERED, Op, attribute, callee, one_or_many, one_or_tuple, opcode
from xlatools.ops.combiners import accumulator, as_ufunc, check_combiner, simple_opcode
from xlatools.ops.distributed.meshes import Groups, listed_groups, replica_groups
from xlatools.ops.elementwise import BINARY
from xlatools.ops.errors import ROUNDING, Error, is_whole
from xlatools.ops.leaves import PassThrough
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role, Rounding, plain_opcode
from xlatools.shapes import DType, Shape
from xlatools.text import counted, listed
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import Domain

T = TypeVar("T")

COLLECTIVES = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-permute",
    "collective-reduce",
    "ragged-all-to-all",
    "reduce-scatter",
)

Each = Sequence[Sequence[Array]]
"""Some arrays for each member of a group."""


class Grid(NamedTuple):
    """Device `replica * partitions + partition` runs that partition of that replica."""

    replicas: int = 1
    partitions: int = 1

    @property
    def devices(self) -> int:
        return self.replicas * self.partitions

    def __str__(self) -> str:
        replicas = counted(self.replicas, "replica")
        partitions = counted(self.partitions, "partition")
        if self.partitions == 1:
            return replicas
        return partitions if self.replicas == 1 else f"{replicas} of {partitions}"

    def label(self, device: int) -> str:
        """`replica 1`, `partition 2` or `replica 1, partition 2`."""
        replica, partition = divmod(device, self.partitions)
        if self.partitions == 1:
            return f"replica {replica}"
        if self.replicas == 1:
            return f"partition {partition}"
        return f"replica {replica}, partition {partition}"


class Ids(Enum):
    """What the numbers in a collective's groups stand for."""

    REPLICA = "replica"
    """Each partition forms these groups for itself."""
    PARTITION = "partition"
    """Each replica forms these groups for itself."""
    REPLICA_WITH_PARTITIONS = "replica with all its partitions"
    DEVICE = "device"

    @property
    def of_replicas(self) -> bool:
        return self in (Ids.REPLICA, Ids.REPLICA_WITH_PARTITIONS)

    @property
    def noun(self) -> str:
        return self.value.split()[0]

    def count(self, grid: Grid) -> int:
        if self.of_replicas:
            return grid.replicas
        return grid.partitions if self is Ids.PARTITION else grid.devices

    def devices(self, ids: Sequence[int], grid: Grid, device: int) -> tuple[int, ...]:
        """The devices that `ids` mean to this one."""
        width = grid.partitions
        if self is Ids.REPLICA:
            return tuple(i * width + device % width for i in ids)
        if self is Ids.PARTITION:
            return tuple(device - device % width + i for i in ids)
        if self is Ids.DEVICE:
            return tuple(ids)
        return tuple(i * width + partition for i in ids for partition in range(width))


@lru_cache(maxsize=256)
def _groups_by_device(spelling: str, ids: Ids, grid: Grid) -> dict[int, tuple[int, ...]]:
    """Each device's group. All devices ask, so the table is made once."""
    found: dict[int, tuple[int, ...]] = {}
    starts = (
        range(grid.partitions) if ids is Ids.REPLICA else range(0, grid.devices, grid.partitions)
    )
    for group, start in product(replica_groups(spelling) or [range(ids.count(grid))], starts):
        members = ids.devices(group, grid, start)
        found |= dict.fromkeys(members, members)
    return found


class Peers(Protocol):
    """One device's view of the others."""

    grid: Grid
    device: int

    def exchange(
        self, op: Op, group: Sequence[int], arrays: Sequence[Array], deal: Callable[[Each], Each]
    ) -> Sequence[Array]:
        """Wait for the group to reach `op`. This device's part of what `deal` makes of all arrays."""


class Alone:
    grid, device = Grid(), 0

    def exchange(
        self, op: Op, group: Sequence[int], arrays: Sequence[Array], deal: Callable[[Each], Each]
    ) -> Sequence[Array]:
        return deal([arrays])[0]


class _Spanning(Op):
    @cached_property
    def peers(self) -> Peers:
        peers: Peers | None = self.context.peers()
        if peers is None:
            raise self.unsupported(f"{self.opcode} cannot be evaluated for one device of several")
        return peers


@opcode("replica-id", "partition-id")
class Id(_Spanning):
    """The number of the replica or the partition that runs it."""

    role = Role.LEAF

    def infer(self) -> Shape:
        return Shape(DType.U32)

    def evaluate(self) -> Array:
        replica, partition = divmod(self.peers.device, self.peers.grid.partitions)
        return np.array(replica if self.opcode == "replica-id" else partition)


class Collective(_Spanning):
    """Each group of devices pools its operands, and `deal` says what each member gets."""

    channel_id: int | None = attribute(integer, None)
    hints: ClassVar[Sequence[str]] = ("constrain_layout", "device_ids")
    groups_key: ClassVar[str] = "replica_groups"
    needs_everybody: ClassVar[bool] = True
    needs_equal_groups: ClassVar[bool] = True
    replica_groups: str = attribute(str, "{}")
    role = Role.COLLECTIVE

    @property
    def spelling(self) -> str:
        """The groups as text. A mesh's has a comma, at which the reader parts it."""
        order = self.instruction.attributes.get("device_ids")
        return self.replica_groups + (f", device_ids={order}" if order else "")

    @cached_property
    def groups(self) -> Groups:
        try:
            return replica_groups(self.spelling)
        except ValueError as error:
            message, key = "cannot read replica_groups", self.groups_key
            raise self.refusal("attribute", message, f"write {error}", key) from None

    @property
    def ids(self) -> Ids:
        return Ids.REPLICA if self.channel_id is None else Ids.PARTITION

    @property
    def size_in_shapes(self) -> int | None:
        """The size of a group, if the shapes tell it."""
        return None

    @property
    def named_count(self) -> int:
        return 1 + max((max(group) for group in self.groups), default=0)

    @property
    def implied_count(self) -> int:
        """The least number of ids that it can be run with."""
        return self.named_count if self.groups else self.size_in_shapes or 1

    def check_groups(self) -> None:
        """The rules that hold for any number of devices."""
        key, noun = self.groups_key, self.ids.noun
        if not all(self.groups):
            raise self.refusal("groups", "a group is empty", "write {} for one group of all", key)
        times = Counter(i for group in self.groups for i in group)
        if twice := [i for i, count in times.items() if count > 1]:
            message = f"{noun} {twice[0]} is in the groups more than once"
            self.fault("groups", message, f"name each {noun} once", key)
        sizes = sorted(set(map(len, self.groups)))
        if self.needs_equal_groups and len(sizes) > 1:
            message = f"the groups of {self.opcode} have different sizes: {listed(sizes)}"
            self.fault("groups", message, "make them equally large", key)
        self.stop_on_faults()

    def check_grid(self, grid: Grid) -> None:
        """Raises OpError unless the collective can run on these devices."""
        key, noun, count = self.groups_key, self.ids.noun, self.ids.count(grid)
        named = {i for group in self.groups for i in group}
        fix = f"set {'num_partitions' if noun == 'partition' else 'replica_count'} in the header"
        if self.named_count > count:
            message = f"{key} names {noun} {self.named_count - 1}, but the module has {grid}"
            hint = f"use 0 to {count - 1}, or {fix}" if count > 1 else fix
            if noun == "partition":
                hint += "; with a channel_id, its numbers are partitions"
            raise self.refusal("groups", message, hint, key)
        if self.needs_everybody and 0 < len(named) < count:
            missing = next(i for i in range(count) if i not in named)
            message = f"{noun} {missing} is in no group, but the module has {grid}"
            raise self.refusal("groups", message, f"put each {noun} in a group", key)
        size = len(self.groups[0]) if self.groups else count
        size *= grid.partitions if self.ids is Ids.REPLICA_WITH_PARTITIONS else 1
        self.check_group_size(size)
        self.stop_on_faults()

    def check_group_size(self, size: int) -> None:
        if self.size_in_shapes not in (None, size):
            message = f"the shapes need groups of {self.size_in_shapes}, but a group has {size}"
            self.fault("groups", message, "make the groups and the shapes agree", self.groups_key)

    @cached_property
    def members(self) -> tuple[int, ...]:
        """The devices in this one's group; none, if it is in no group."""
        grid, device = self.peers.grid, self.peers.device
        return _groups_by_device(self.spelling, self.ids, grid).get(device, ())

    def evaluate(self, *operands: Array) -> Value:
        if self.members:
            results = self.peers.exchange(self, self.members, operands, self.deal)
        else:
            results = [np.zeros_like(x) for x in operands[: len(self.shape.arrays())]]
        return tuple(results) if self.shape.is_tuple else one_or_many(results)

    def deal(self, each: Each) -> Each:
        raise NotImplementedError

    def together(self, results: Sequence[Shape]) -> Shape:
        return Shape.tuple_of(results) if self.shape.is_tuple else one_or_tuple(results)

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        return [*enumerate(results), *self.demands()]


class _Pooling(Collective):
    """A collective that may span replicas and partitions at once."""

    use_global_device_ids: bool = attribute(boolean, False)

    @property
    def ids(self) -> Ids:
        if self.use_global_device_ids:
            return Ids.DEVICE
        return Ids.REPLICA if self.channel_id is None else Ids.REPLICA_WITH_PARTITIONS

    def check_groups(self) -> None:
        if self.use_global_device_ids and self.channel_id is None:
            key = "use_global_device_ids"
            self.fault("channel", f"{key} needs a channel_id", "add channel_id=1", key)
        elif self.use_global_device_ids and not self.groups:
            message = "with use_global_device_ids, the groups cannot be left empty"
            self.fault("groups", message, "list the devices", "replica_groups")
        super().check_groups()


class _Reducing(_Pooling):
    to_apply: Computation = callee()
    hints = (*Collective.hints, "mode")  # XLA reads it, and goes by the other attributes
    rounding = Rounding.ALGORITHM

    def error(
        self, platform: Platform, operands: Sequence[Array], exact: Array, index: int
    ) -> Error:
        """In proportion to the terms, of which a device knows only its own."""
        terms, epsilon = operands[index], platform.epsilon(self.operand_shapes[index].dtype)
        if all(is_whole(x) and (np.abs(x) * epsilon <= 1).all() for x in (terms, exact)):
            return Error()
        size = np.abs(terms) if terms.shape == exact.shape else 0
        relative = ROUNDING * epsilon * (self.peers.grid.devices / 2) ** 0.5
        return Error(
            spread=(size + np.abs(terms).sum() / max(terms.size, 1) + np.abs(exact)) * relative
        )

    def check_reducible(self, operands: Sequence[Shape]) -> None:
        """XLA takes only the opcode from a plain combiner, so that one suits other types too."""
        plain = simple_opcode(self.to_apply)
        for dtype in dict.fromkeys(x.dtype for x in operands):
            if not (
                plain and self.to_apply.root.shape.is_scalar and dtype.kind in BINARY[plain].kinds
            ):
                check_combiner(self, "to_apply", [Shape(dtype)])

    def reduced(self, arrays: Sequence[Array]) -> Array:
        ufunc = as_ufunc(self.to_apply)
        if ufunc in (np.add, np.multiply):
            return np.asarray(reduce(ufunc, (accumulator(x, ufunc) for x in arrays)))
        if plain := simple_opcode(self.to_apply):
            return np.asarray(reduce(BINARY[plain].function, arrays))
        return reduce(lambda x, y: self.context.map(self.to_apply, [x, y])[0], arrays)

    def applications(self, *operands: Shape) -> int:
        return sum(x.size for x in operands)

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        return super().operand_domains([domain.sign for domain in results])


@opcode("all-reduce", "all-reduce-start")
class AllReduce(_Reducing):
    """Everybody gets the reduction of the group's operands. Its start has the plain shape."""

    needs_equal_groups = False

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_groups()
        self.check_reducible([first, *rest])
        return self.together([first, *rest])

    def check_strictly(self) -> None:
        if self.opcode == "all-reduce" and self.channel_id is not None and self.channel_id < 1:
            message = f"the channel_id of an all-reduce cannot be {self.channel_id}"
            self.fault("channel", message, "use 1 or more", "channel_id")

    def deal(self, each: Each) -> Each:
        return [[self.reduced(arrays) for arrays in zip(*each, strict=True)]] * len(each)


@opcode("all-reduce-done")
class AllReduceDone(PassThrough):
    """The result of an all-reduce-start."""

    takes_tuples = True
    role = Role.COLLECTIVE


class _Resizing(_Pooling):
    """A collective whose result is longer or shorter than its operand, by the size of a group."""

    dimensions: tuple[int, ...] = attribute(integers)
    grows: ClassVar[bool]

    @property
    def size_in_shapes(self) -> int | None:
        for x, result in zip(self.operand_shapes, self.shape.arrays(), strict=False):
            axis = self.dimensions[0]
            if result.rank == x.rank and (small := (x if self.grows else result).dims[axis]):
                return (result if self.grows else x).dims[axis] // small or None
        return None

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_groups()
        operands = (first, *rest)
        (axis,) = {self.the_axis(x) for x in operands}
        exact = self.groups and self.ids is not Ids.REPLICA_WITH_PARTITIONS
        size = len(self.groups[0]) if exact else self.size_in_shapes or 1
        results = []
        for i, x in enumerate(operands):
            length = x.dims[axis]
            if not self.grows and length % size:
                message = f"dimension {axis} of {x} cannot be split among {size} devices"
                self.fault("dimensions", message, f"make it a multiple of {size}", i)
            length = length * size if self.grows else length // size
            results.append(x.with_dims([*x.dims[:axis], length, *x.dims[axis + 1 :]]))
        return self.together(results)


@opcode("all-gather")
class AllGather(_Resizing):
    """Everybody gets the group's operands, joined along a dimension."""

    grows = True

    def deal(self, each: Each) -> Each:
        joined = [np.concatenate(xs, self.dimensions[0]) for xs in zip(*each, strict=True)]
        return [joined] * len(each)


@opcode("reduce-scatter")
class ReduceScatter(_Resizing, _Reducing):
    """The reduction of the group's operands is split along a dimension, a piece for each."""

    _declared = _Resizing._declared | _Reducing._declared
    grows = False

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_reducible([first, *rest])
        return super().infer(first, *rest)

    def deal(self, each: Each) -> Each:
        totals = map(self.reduced, zip(*each, strict=True))
        return list(zip(*(np.split(x, len(each), self.dimensions[0]) for x in totals), strict=True))


@opcode("all-to-all")
class AllToAll(Collective):
    """Member i sends its piece j to member j. The pieces are its operands, or slices of one."""

    dimensions: tuple[int, ...] = attribute(integers, ())

    @property
    def size_in_shapes(self) -> int | None:
        return None if self.dimensions else len(self.operand_shapes)

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_groups()
        if not self.dimensions:
            for i, x in enumerate(rest, 1):
                self.check_is(x, first, f"operand {i}", i)
            return Shape.tuple_of([first, *rest])
        if rest:
            message = f"with dimensions, all-to-all takes 1 operand, not {len(rest) + 1}"
            self.fault("operands", message, "leave dimensions out", "dimensions")
        self.the_axis(first)
        return first

    def check_group_size(self, size: int) -> None:
        super().check_group_size(size)
        x = self.operand_shapes[0]
        if self.dimensions and x.dims[self.dimensions[0]] % size:
            message = f"dimension {self.dimensions[0]} of {x} cannot be split among {size} devices"
            self.fault("dimensions", message, f"make it a multiple of {size}", 0)

    def deal(self, each: Each) -> Each:
        if not self.dimensions:
            return list(zip(*each, strict=True))
        axis = self.dimensions[0]
        pieces = [np.split(x, len(each), axis) for (x,) in each]
        return [[np.concatenate(received, axis)] for received in zip(*pieces, strict=True)]


class Rooted(Collective):
    """Each operand has a root in the group: its first member, or the one that a last operand names."""

    has_dynamic_root: bool = attribute(boolean, False)
    needs_equal_groups = False

    def data(self, operands: Sequence[T]) -> Sequence[T]:
        return operands[:-1] if self.has_dynamic_root else operands

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_groups()
        data = self.data([first, *rest])
        if not data:
            raise self.refusal("operands", "it has roots, but no data", "put the roots last", 0)
        if self.has_dynamic_root:
            self.check_is(rest[-1], Shape(DType.S32, (len(data),)), "the list of roots", len(rest))
        return self.together(data)

    def roots(self, each: Each) -> list[int]:
        if not self.has_dynamic_root:
            return [0] * len(each[0])
        roots: list[int] = each[0][-1].tolist()
        if any(arrays[-1].tolist() != roots for arrays in each):
            raise self.unsupported("the members of a group name different roots")
        if outside := [root for root in roots if not 0 <= root < len(each)]:
            raise self.unsupported(f"a group of {len(each)} has no member {outside[0]}")
        return roots

    def demands(self) -> Needs:
        last = min(map(len, self.groups), default=1) - 1  # all members must draw the same
        return [(len(self.operand_shapes) - 1, Domain(last, last))] if self.has_dynamic_root else []


@opcode("collective-broadcast")
class Broadcast(Rooted):
    """Everybody gets the operands of the group's root. Outside the groups, zeros."""

    needs_everybody = False

    def deal(self, each: Each) -> Each:
        return [[each[root][i] for i, root in enumerate(self.roots(each))]] * len(each)


@opcode("collective-reduce")
class ReduceToRoot(Rooted, _Reducing):
    """The root gets the reduction of the group's operands. XLA leaves open what the others get."""

    _declared = Rooted._declared | _Reducing._declared

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        self.check_reducible(self.data([first, *rest]))
        return super().infer(first, *rest)

    def deal(self, each: Each) -> Each:
        totals = [self.reduced(arrays) for arrays in zip(*map(self.data, each), strict=True)]
        pairs = list(zip(totals, self.roots(each), strict=True))
        return [
            [total if root == member else np.zeros_like(total) for total, root in pairs]
            for member in range(len(each))
        ]


@opcode("collective-permute")
class Permute(Collective):
    """Each target gets the operands of its source, and everybody else gets zeros."""

    source_target_pairs: Groups = attribute(listed_groups)
    slice_sizes: Groups | None = attribute(listed_groups, None)
    groups_key = "source_target_pairs"
    needs_everybody = False
    takes_tuples = True  # only in the in-place form, whose meaning is not known here

    @cached_property
    def groups(self) -> Groups:
        return self.source_target_pairs

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        key = self.groups_key
        if any(len(pair) != 2 for pair in self.groups):
            message = f"{key} must hold pairs"
            raise self.refusal("pairs", message, "write {{source,target},...}", key)
        most = 1 if self.slice_sizes is None else self.check_in_place(first, *rest)
        times = "once" if most == 1 else f"{most} times"
        for ends, role in zip(zip(*self.groups, strict=True), ("source", "target"), strict=False):
            if twice := [i for i, count in Counter(ends).items() if count > most]:
                message = f"{self.ids.noun} {twice[0]} is a {role} more than {times}"
                self.fault("pairs", message, f"name each {role} {times}", key)
        if self.slice_sizes is not None:
            return rest[0]
        if not all(x.is_array for x in (first, *rest)):
            self.fault("operands", f"{self.opcode} takes arrays", "pass a tuple's elements", 0)
        return self.together([first, *rest])

    def check_in_place(self, *operands: Shape) -> int:
        """Check the form that writes slices into a second operand. Returns its sends per device."""
        if len(operands) != 4 or len(operands[0].children) != len(operands[1].children):
            hint = "give the inputs, as many outputs, and then the offsets in each"
            raise self.refusal("operands", "these operands do not suit slice_sizes", hint, "opcode")
        for i in (0, 1):
            buffers, offsets = operands[i], operands[i + 2]
            lists = offsets.children if buffers.is_tuple else [offsets]
            arrays = buffers.children if buffers.is_tuple else [buffers]
            if len(lists) != len(arrays) or not all(map(_are_offsets, lists, arrays)):
                hint = "give a tuple with an index for each dimension, or a tuple of such"
                raise self.refusal("offsets", f"{offsets} are no offsets in {buffers}", hint, i + 2)
        sends = operands[2].children[0] if operands[0].children else operands[2]
        return max(len(sends.children), 1)

    def require_known_meaning(self) -> None:
        super().require_known_meaning()
        if self.slice_sizes is not None:
            raise self.unsupported("the meaning of a collective-permute in place is not known")

    def deal(self, each: Each) -> Each:
        dealt: list[Sequence[Array]] = [[np.zeros_like(x) for x in each[0]]] * len(each)
        for source, target in self.groups:
            dealt[target] = each[source]
        return dealt


def reduces(opcode: str) -> bool:
    """True for a collective that combines the values of its group, or for the start of one."""
    kind = REGISTERED.get(plain_opcode(opcode))
    return kind is not None and issubclass(kind, _Reducing)


def _are_offsets(offsets: Shape, x: Shape) -> bool:
    several = offsets.children and all(child.is_tuple for child in offsets.children)
    return all(
        one.is_tuple and len(one.children) == x.rank and all(i.is_array for i in one.children)
        for one in (offsets.children if several else [offsets])
    )
