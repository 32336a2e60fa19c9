"""A run as one flat graph of values, with its calls and the trips of its loops in line."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from math import inf
from threading import Lock
from typing import NamedTuple
from weakref import ref
from zlib import crc32

from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.engines.reference import Interpreted, evaluated_module, interpret
from xlatools.harness.audit.replay import Path
from xlatools.harness.audit.values import device_values, traceable
from xlatools.ir import Instruction, Module
from xlatools.ir.places import Place, Places
from xlatools.jobs.drift.batch import Batch
from xlatools.jobs.drift.distance import errors
from xlatools.jobs.drift.programs import Originals
from xlatools.jobs.drift.splits import Split, Splits, result_splits
from xlatools.limits import deadline_in
from xlatools.ops import Op, facts
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.ops.distributed.sharding import ENTERING, LEAVING
from xlatools.ops.distributed.spread import spread_of
from xlatools.ops.platforms import CPU, platform_of
from xlatools.ops.traits import Role
from xlatools.passes.edit.shardings import only_shards
from xlatools.reference import noise
from xlatools.reference.interpreter import Diverged
from xlatools.reference.located import Located
from xlatools.reference.perturbed import InDouble
from xlatools.runtime.devices import F64
from xlatools.shapes import DType
from xlatools.values.arrays import dtype_of, flatten, in_double, unflatten
from xlatools.values.deferred import Array, Value, np

_ELEMENTS = 1 << 24
"""The elements that are kept of one run, about."""
_LEAST_SAMPLE, _MOST_NODES = 1024, 40_000
_TRIALS, _GAIN = 3, 4
"""A value's noise is its largest error in so many trials, with errors so many times the real ones."""

Key = tuple[Path, int]
"""The path to an instruction, and one of its arrays."""


class Noise(NamedTuple):
    """The two figures of `errors`, for a value whose rounding errors were enlarged."""

    norm: float = 0.0
    largest: float = 0.0


@dataclass(eq=False)
class Node:
    number: int
    place: Place
    operands: tuple[Node, ...]
    dims: tuple[int, ...]
    sample: Array
    """Some of the elements, flat. Arrays of one size keep the same ones."""
    varies: bool
    """True if the value depends on an argument."""
    depth: int
    """The computing instructions on the longest way to the value."""
    computes: bool
    splits: Splits
    local_dims: tuple[int, ...]
    """The dimensions on one device. `dims` are of all shards, in the rows that both runs have."""
    digest: int | None = None
    """A checksum of all the elements, if bits are to be compared."""
    noise: Noise = field(default=Noise())

    @property
    def named(self) -> Place:
        """The node's place; for a collective that completes a sum, that of the sum's first term."""
        terms = [x for x in self.operands if x.splits.is_partial]
        return (
            terms[0].place if terms and not (self.splits.is_partial or self.is_edge) else self.place
        )

    @property
    def is_edge(self) -> bool:
        return only_shards(self.place.instruction)


def sample_size(modules: Sequence[Module]) -> int:
    """The most elements to keep of each array."""
    size = max(sum(map(len, module.computations.values())) for module in modules)
    has_loops = any(facts(opcode).repeats for module in modules for opcode in module.opcodes)
    return max(_ELEMENTS // (size * (16 if has_loops else 1)), _LEAST_SAMPLE)


def sample_of(array: Array, most: int) -> Array:
    if array.size <= most:
        return array.reshape(-1)
    return np.asarray(array.flat[_picks(array.size, most)])


@cache
def _picks(size: int, most: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(size, most, replace=False))


class _Plain(Located):
    """Goes on from the device's values, wherever those are known."""

    def __init__(self, module: Module, known: Callable[[Path], Array | None]) -> None:
        super().__init__(module)
        self._known = known

    def at_site(self, op: Op, operands: Sequence[Value], result: Value) -> Value:
        path, shape = (*self.path, op.instruction.name), op.shape
        leaves = (index for index, leaf in shape.indexed_leaves() if leaf.is_array)
        known = [self._known((*path, *index)) for index in leaves]
        if all(x is None for x in known):
            return result
        pairs = zip(known, flatten(result), strict=True)
        return unflatten(shape, [own if x is None else x for x, own in pairs])


class _RoundingOnce(Located):
    """Sums in double precision, since the order in which NumPy sums depends on the shapes."""

    def at_site(self, op: Op, operands: Sequence[Value], result: Value) -> Value:
        if op.role is not Role.ACCUMULATION or not op.shape.dtype.is_inexact:
            return result
        wide = (in_double(x) if dtype_of(x).is_inexact else x for x in operands)
        return self.store(op.evaluate(*wide), op.shape)


class _Exact(Located, InDouble):
    pass


class _Trial(Located, noise.Noisy):
    held = DType.F64


class Recording:
    """The values of one run, as a graph of nodes. Making one raises EngineError."""

    def __init__(
        self,
        case: Case,
        device: Engine | None,
        *,
        most: int,
        timeout: float | None,
        holder: int,
        batch: Batch | None = None,
        keeps_bits: bool = False,
    ) -> None:
        """The values are those of `device`, or else the reference's; of several, `holder`'s.

        With a `batch`, of which this is the larger side, they are cut to the shared rows.
        """
        sharing = spread_of(case.module).partitions if has_manual_regions(case.module) else 1
        self._watched, self._sharing = holder * sharing, sharing
        self._device, self._batch, self._keeps_bits = device, batch, keeps_bits
        self._case, self._most, self._timeout = traceable(case), most, timeout
        self.module = evaluated_module(self._case)
        self._places = Places(case.module, self.module)
        self._platform = platform_of(*device.describe()[1:3]) if device else CPU
        self.nodes: list[Node] = []
        self.is_whole = True
        """False if the later trips of a long loop were left out."""
        self._by_key: dict[Key, Node] = {}
        self._makers: dict[int, tuple[ref[Array], Node]] = {}
        self._room, self._most_steps = 4 * _ELEMENTS, inf
        known: dict[Path, Array] = {}
        if device and device.compiles:
            known, _ = next(device_values(device, self._case, timeout))
        numbers = count()

        def make(module: Module) -> Located:
            if device and device.name == F64:
                return _Exact(module)
            if keeps_bits and not device:
                return _RoundingOnce(module)
            n = next(numbers)
            return _Plain(module, lambda path: known[path][n, ...] if path in known else None)

        first = self._watch(self._case, make, self._record, 1)
        self._most_steps = first.most_steps
        self.outputs = [self._maker(x) for x in flatten(first.interpreters[self._watched].result)]
        self._makers.clear()
        if any(node.splits.devices for node in self.nodes):
            self._visit(self._case, make, self._take)

    def _watch(
        self,
        case: Case,
        kind: Callable[[Module], Located],
        see: Callable[[Located, Instruction, Sequence[Value], Value], None],
        devices: int,
    ) -> Interpreted[Located]:
        """Evaluate the case, and show `see` what the watched devices do outside loop conditions."""
        numbers = count()

        def make(module: Module) -> Located:
            at = kind(module)
            if 0 <= next(numbers) - self._watched < devices:
                at.observer = lambda _, x, xs, y: None if at.in_condition else see(at, x, xs, y)
            return at

        return interpret(case, make, deadline_in(self._timeout), self._most_steps)

    def _maker(self, array: Array) -> Node | None:
        held, node = self._makers.get(id(array), (None, None))
        return node if held and held() is array else None

    def _record(self, at: Located, x: Instruction, operands: Sequence[Value], y: Value) -> None:
        """An array that is only handed on keeps the node that made it."""
        if at.trip is not None and (self._room < 0 or len(self.nodes) > _MOST_NODES):
            self.is_whole = False
            return
        for i, array in enumerate(flatten(y)):
            if self._maker(array):
                continue
            sources = tuple(filter(None, map(self._maker, flatten(tuple(operands)))))
            if facts(x.opcode).repeats:  # it ends trips that were not recorded
                sources += (self.nodes[-1],)
            computes = facts(x.opcode).role not in (Role.LEAF, Role.VIEW, Role.MOVEMENT)
            if x.target in ENTERING + LEAVING:  # each array crosses by itself
                sources = tuple(filter(None, [self._maker(operands[i])]))
            node = Node(
                len(self.nodes),
                self._places.of(at.site(x), at.trip),
                sources,
                array.shape,
                array,
                x.opcode == "parameter" or any(source.varies for source in sources),
                max((source.depth for source in sources), default=0) + computes,
                computes and x.opcode != "convert" and not only_shards(x),
                self._splits(at, x, i, operands),
                array.shape,
            )
            self._take(node, self._shared(node, array))
            self.nodes.append(node)
            self._room -= node.sample.size
            self._by_key[(*at.path, x.name), i] = node
            self._makers[id(array)] = ref(array), node

    def _splits(self, at: Located, x: Instruction, i: int, operands: Sequence[Value]) -> Splits:
        """The splits of the instruction's array number `i`."""
        if not self._batch and self._sharing == 1:
            return Splits()
        if x.opcode == "parameter" and self._batch and (x.name, i) in self._batch.axes:
            return Splits((Split(self._batch.axes[x.name, i]),))
        makers = (None if isinstance(y, tuple | None) else self._maker(y) for y in operands)
        given = [node.splits if node else Splits() for node in makers]
        if at.device and (tilings := at.device.tilings.get(id(x))):
            if x.target in ENTERING:
                return given[i].entering(tilings[i], x.shape.arrays()[i].dims)
            return given[i].leaving(tilings[i])
        op = at.latest
        if op and op.instruction is x and (any(map(any, given)) or op.role is Role.COLLECTIVE):
            splits = result_splits(op, given, i)
            return splits if self._sharing > 1 else Splits(splits.batch)
        return Splits()

    def _shared(self, node: Node, array: Array) -> Array:
        return node.splits.shared(array, self._batch.share) if self._batch else array

    def _take(self, node: Node, array: Array) -> None:
        node.dims, node.sample = array.shape, sample_of(array, self._most)
        node.digest = crc32(array.tobytes()) if self._keeps_bits else None

    def _visit(
        self, case: Case, kind: Callable[[Module], Located], use: Callable[[Node, Array], None]
    ) -> None:
        """Give `use` the array of each node, in another evaluation."""
        shards: dict[Node, dict[int, Array]] = {}
        holders, lock = cache(lambda splits: set(splits.holders.values())), Lock()

        def see(at: Located, x: Instruction, _: Sequence[Value], y: Value) -> None:
            partition = at.device.device - self._watched if at.device else 0
            for i, array in enumerate(flatten(y)):
                node = self._by_key.get(((*at.path, x.name), i))
                if not node or array.shape != node.local_dims:
                    continue
                with lock:
                    if not node.splits.devices:
                        if not partition:
                            use(node, self._shared(node, array))
                    elif partition in (needed := holders(node.splits)):
                        shards.setdefault(node, {})[partition] = array
                        if len(shards[node]) == len(needed):
                            use(node, self._shared(node, node.splits.joined(shards.pop(node))))

        self._watch(case, kind, see, self._sharing)

    def fused(self, node: Node) -> Node:
        """The node with the device's value in a run that shows no other, and so keeps its fusions."""
        if not (self._device and self._device.compiles):
            return node
        path, i = next(key for key, x in self._by_key.items() if x is node)
        cut = node.place.computation, node.place.instruction.name
        known, _ = next(device_values(self._device, self._case, self._timeout, {cut}))
        alone = replace(node)
        if (arrays := known.get(path, known.get((*path, i)))) is not None:
            self._take(alone, self._shared(node, arrays[self._watched, ...]))
        return alone

    def revisit(self, use: Callable[[Node, Array], None]) -> None:
        """Show `use` each node's whole array, as the reference computes it."""
        self._visit(self._case, Located, use)

    def scaled(self, site: tuple[str, str] | None, factor: float) -> list[Array]:
        """The outputs in double precision, if one instruction of one computation is scaled."""

        class Scaling(_Exact):
            def at_site(self, op: Op, operands: Sequence[Value], result: Value) -> Value:
                return (
                    np.asarray(result * factor)
                    if (self.home, op.instruction.name) == site
                    else result
                )

        deadline = deadline_in(self._timeout)
        interpreters = interpret(self._case, Scaling, deadline, self._most_steps).interpreters
        return list(flatten(interpreters[self._watched].result))

    def measure_noise(self, originals: Originals) -> None:
        """Give each node its noise. `originals` are those of the module that it is compared with."""
        exact: dict[Node, Array] = {}

        def each(use: Callable[[Node, Array], None]) -> Callable[[Node, Array], None]:
            return lambda node, array: use(node, sample_of(array, self._most))

        def widen(node: Node, sample: Array) -> None:
            if node in exact and (found := errors(sample, exact[node]))[0] < inf:
                node.noise = Noise(*map(max, node.noise, found))

        with suppress(Diverged):
            kind = partial(_Exact, original=originals.of)
            self._visit(originals.restored(self._case), kind, each(exact.__setitem__))
        for seed in range(_TRIALS):
            trial = partial(_Trial, noise=noise.Noise(self._platform, seed, _GAIN))
            with suppress(Diverged):
                self._visit(self._case, trial, each(widen))
