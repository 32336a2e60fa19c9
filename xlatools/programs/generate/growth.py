"""Growing a computation, rule by rule, from the values that it already has.

Compilers go wrong where instructions meet. So each module dwells on a few opcodes, one element type
and one scale, and operands are often earlier values, or cut from them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from random import Random
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.ir import Module
from xlatools.ops.distributed.collectives import Grid
from xlatools.ops.distributed.spread import with_header
from xlatools.programs.generate.rules import RULES, Rule
from xlatools.programs.generate.site import ANY_TYPE, SMALL_SIZES, Dims, Site, Types
from xlatools.shapes import DType, Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.values.domain import FREE, Domain
from xlatools.values.fills import edge_array, random_array

MOST_ELEMENTS = 1 << 17
_LARGEST_CONSTANT = 300
_DEEPEST = 2
"""Loops and branches within each other."""

_USUAL_WEIGHTS = {DType.S32: 20, DType.F32: 20, DType.PRED: 4, DType.BF16: 4, DType.F16: 3}
_KIND_WEIGHTS = {"signed": 4, "unsigned": 4, "float": 4, "complex": 1.5}
TYPE_WEIGHTS: Mapping[DType, float] = {
    dtype: _USUAL_WEIGHTS.get(dtype) or (0.4 if dtype.is_narrow else _KIND_WEIGHTS[dtype.kind])
    for dtype in ARRAY_TYPES
    # No back end computes with 1 or 6 bits, and without a zero, padding and sums have no meaning.
    if dtype.bits not in (1, 6) and dtype is not DType.F8E8M0FNU
}


class Scale(NamedTuple):
    sizes: Sequence[int]
    ranks: Sequence[int]


_SCALES = {
    Scale(SMALL_SIZES, Site.ranks): 70,
    # Past a vector register, a block of a reduction, and the range of an 8-bit index
    Scale((1, 2, 3, 16, 17, 33, 64, 130, 200, 257, 300), (1, 1, 2)): 20,
    # Large enough for libraries and threads
    Scale((1, 3, 8, 32, 64, 100, 128, 1025, 5000, 40000), (1, 2, 2, 3)): 6,
    Scale((1, 2, 3, 4, 5, 8), (4, 5, 6, 7)): 4,
}


class Theme(NamedTuple):
    """What one module dwells on."""

    rules: Sequence[Rule]
    dtype: DType
    scale: Scale
    constants: float
    """The share of new operands that are constants rather than parameters."""

    @staticmethod
    def drawn(random: Random, rules: Sequence[Rule], partitions: int = 1) -> Theme:
        chosen = random.choices(rules, [rule.weight for rule in rules], k=random.randint(2, 4))
        (dtype,) = random.choices(list(TYPE_WEIGHTS), list(TYPE_WEIGHTS.values()))
        (scale,) = random.choices(list(_SCALES), list(_SCALES.values()))
        if partitions > 1:
            scale = scale._replace(sizes=(*scale.sizes, *[partitions, 2 * partitions] * 6))
        return Theme(chosen, dtype, scale, random.choice([0, 0.3, 0.3, 0.6, 0.9]))


class Growth(Site):
    """A computation being grown. At depth 0 new operands may be parameters; deeper, constants."""

    def __init__(
        self,
        b: Builder,
        random: Random,
        theme: Theme,
        values: Sequence[Node] = (),
        depth: int = 0,
        grid: Grid = Site.grid,
    ) -> None:
        super().__init__(b, random)
        self.theme, self.depth, self.grid = theme, depth, grid
        self.sizes, self.ranks = theme.scale
        self.values = list(values)
        """What rules may use, the latest last."""
        self.results: list[Node] = []
        self.domains: dict[str, Domain] = {}
        """The domains of the parameters that were added."""

    def grow(self, steps: int) -> None:
        rules = list(filter(self.allows, self.theme.rules))
        for _ in range(steps):
            rule = self.pick(rules or [RULES["add"]])
            if rule.family == "control":  # each costs as much to compile as a small module
                rules = [each for each in rules if each is not rule]
            before = len(self.values)
            made = self.b.leaves(rule(self))
            if all(x.shape.size <= MOST_ELEMENTS for x in (*made, *self.values[before:])):
                self.values += made
                self.results += made
            else:
                del self.values[before:]

    def allows(self, rule: Rule) -> bool:
        if rule.spans_devices:
            return self.grid.devices > 1
        return rule.family != "control" or self.depth < _DEEPEST

    def ends(self) -> list[Node]:
        """The results that feed no other, and now and then one that does."""
        used: set[str] = set()
        ends = []
        results = {x.name for x in self.results}
        for x in reversed(self.b.instructions.values()):
            if x.name in results and (x.name not in used or self.chance(0.05)):
                ends.append(x)
            if x.name in results or x.name in used:
                used.update(x.operands)
        return ends[::-1]

    def step(self, b: Builder, x: Node, others: Sequence[Node] = ()) -> Node:
        inner = Growth(b, self.random, self.theme, [*others, x], self.depth + 1)
        inner.grow(self.pick([0, 1, 1, 2, 3]))
        return inner.fitted(inner.values[-1], x.shape)

    # Types and dimensions

    def dtype(self, types: Types = ANY_TYPE) -> DType:
        latest = self.values[-1].shape.dtype if self.values else self.theme.dtype
        return next(filter(types, (latest, self.theme.dtype)), None) or self.other_dtype(types)

    def other_dtype(self, types: Types = ANY_TYPE) -> DType:
        allowed = list(filter(types, TYPE_WEIGHTS))
        return self.random.choices(allowed, [TYPE_WEIGHTS[dtype] for dtype in allowed])[0]

    def dims(self, least_rank: int = 0) -> Dims:
        while prod(dims := super().dims(least_rank)) > MOST_ELEMENTS:
            pass
        return dims

    # Operands

    def subject(self, types: Types = ANY_TYPE, least_rank: int = 0) -> Node:
        suitable = [x for x in self.values if x.shape.rank >= least_rank]
        if not suitable:
            return self.new(Shape(self.dtype(types), self.dims(least_rank)))
        x = suitable[-1] if self.chance(0.8) else self.pick(suitable)
        return x if types(x.shape.dtype) else self.converted(x, self.dtype(types))

    def operand(self, shape: Shape, domain: Domain = FREE) -> Node:
        if domain.binding:
            return self.new(shape, domain)
        alike = [x for x in self.values if x.shape == shape]
        if alike and self.chance(0.35):
            return self.pick(alike)
        if domain.is_index:  # computed ones are seldom in range
            sources = [x for x in self.values if x.shape.dtype.is_integer]
            probability = 0.5 if self.depth else 0.1
        else:
            sources = [x for x in self.values if x.shape.dtype is shape.dtype] or self.values
            probability = 0.35 if shape.rank else 0.1
        if sources and self.chance(probability):
            return self.fitted(self.pick(sources), shape)
        return self.new(shape, domain)

    def new(self, shape: Shape, domain: Domain = FREE) -> Node:
        if self.depth or self.chance(self.theme.constants):
            x = self.constant(shape, domain)
        else:
            x = self.b.parameter(shape)
            self.domains[x.name] = domain
        if domain == FREE:
            self.values.insert(0, x)
        return x

    def constant(self, shape: Shape, domain: Domain) -> Node:
        b, dtype = self.b, shape.dtype
        if domain.binding or (
            shape.size <= _LARGEST_CONSTANT and (domain != FREE or self.chance())
        ):
            draw = edge_array if self.chance(0.3) else random_array
            return b.constant(draw(shape, self.random.getrandbits(32), domain))
        if shape.rank and dtype is not DType.PRED and self.chance(0.3):
            return b.iota(shape.dims, self.between(0, shape.rank - 1), dtype)
        if self.chance(0.3):
            return b.broadcast(self.constant_edge(dtype), shape.dims)
        # What simplifiers look for
        numbers: list[float] = [0, 0, 1, 1, -1, 2, 3, 4, -2, 8, 0.5, -0.5]
        if not dtype.is_inexact:
            low, high = dtype.bounds
            numbers = [n for n in numbers if low <= n <= high and n == int(n)]
        elif dtype.bits < 8:
            numbers.remove(8)
        return b.full(shape, self.pick(numbers))

    def constant_edge(self, dtype: DType) -> Node:
        return self.b.constant(edge_array(Shape(dtype), self.random.getrandbits(32)))

    def converted(self, x: Node, dtype: DType) -> Node:
        if x.shape.dtype.is_complex and not dtype.is_complex:
            x = self.b.op("real", x)
        return self.b.convert(x, dtype)

    def fitted(self, x: Node, shape: Shape) -> Node:
        """An array of this shape that is made from `x`."""
        b, dims = self.b, shape.dims
        if shape.dtype is DType.PRED and x.shape.dtype is not DType.PRED:
            direction = "NE" if x.shape.dtype.is_complex else self.pick(["LT", "GE", "EQ"])
            x = b.compare(x, direction, self.new(x.shape))
        x = self.converted(x, shape.dtype)
        if x.shape.size == shape.size:
            return b.reshape(x, dims)
        if not x.shape.rank:
            return b.broadcast(x, dims)
        if x.shape.rank != shape.rank:
            flat = self.fitted(b.reshape(x, [x.shape.size]), shape.with_dims([shape.size]))
            return b.reshape(flat, dims)
        cuts, edges = {}, {}
        for axis, (size, wanted) in enumerate(zip(x.shape.dims, dims, strict=True)):
            offset = self.between(0, abs(size - wanted))
            if size > wanted:
                cuts[axis] = range(offset, offset + wanted)
            else:
                edges[axis] = offset, wanted - size - offset
        return b.pad(b.slice(x, cuts), edges)


class Generated(NamedTuple):
    module: Module
    """The module, of which some instructions and parameters may be unused."""
    domains: Mapping[str, Domain]
    """What the rules ask of parameters, by name."""


def generate(random: Random, rules: Sequence[Rule], partitions: int = 1) -> Generated:
    """A module for one device. `partitions` only suits the dimensions to that many shards."""
    local = [rule for rule in rules if not rule.spans_devices]
    while not (made := _grown(random, Theme.drawn(random, local, partitions), Grid())):
        pass
    return made


def generate_spanning(random: Random, rules: Sequence[Rule], devices: int) -> Generated:
    """A module that each of several replicas or partitions runs, with collectives among them."""
    replicas = random.choice([n for n in range(1, devices + 1) if devices % n == 0])
    grid = Grid(replicas, devices // replicas)
    spanning = [rule for rule in rules if rule.spans_devices]
    while True:
        theme = Theme.drawn(random, rules, devices)
        chosen = random.choices(spanning, [rule.weight for rule in spanning], k=2)
        made = _grown(random, theme._replace(rules=[*theme.rules, *chosen]), grid)
        if made and any(rule.opcode in made.module.opcodes for rule in spanning):
            return made._replace(module=with_header(made.module, grid))


def _grown(random: Random, theme: Theme, grid: Grid) -> Generated | None:
    growth = Growth(Builder("fuzz"), random, theme, grid=grid)
    growth.grow(random.choice([1, 2, 2, 2, 2, 3, 3, 3, 4, 6]))
    ends = growth.ends()
    # An empty result cannot be wrong, though it can crash a compiler.
    if not (ends and (any(x.shape.size for x in ends) or random.random() < 0.2)):
        return None
    root = ends[0] if len(ends) == 1 else growth.b.tuple(ends)
    return Generated(growth.b.module(root), growth.domains)
