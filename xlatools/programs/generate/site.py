"""Where a rule builds an instruction, and what it draws its choices from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from random import Random
from typing import TypeVar

from xlatools.builder import Builder, Node
from xlatools.ir import Computation
from xlatools.ops.base import ANY
from xlatools.ops.distributed.collectives import Grid
from xlatools.shapes import DType, Shape
from xlatools.values.domain import FREE, Domain

T = TypeVar("T")
Dims = tuple[int, ...]
Types = Callable[[DType], bool]

SMALL_SIZES = (3, 2, 4, 1, 5, 2, 3, 4, 6, 2, 5, 1, 3, 4, 7, 1, 8, 0)
INDEX_TYPES = tuple(DType.integer(n, signed=s) for n in (32, 8, 16, 64) for s in (True, False))


def of_kinds(kinds: Collection[str] = ANY, least_bits: int = 1) -> Types:
    return lambda dtype: dtype.kind in kinds and dtype.bits >= least_bits


ANY_TYPE = of_kinds()


class Site(ABC):
    """A rule chooses attributes and shapes. Its site decides where the operands come from."""

    sizes: Sequence[int] = SMALL_SIZES
    ranks: Sequence[int] = (2, 1, 3, 2, 4, 1, 2, 1, 0)
    grid = Grid()
    """The devices that all reach an instruction that is built here."""

    def __init__(self, b: Builder, random: Random) -> None:
        self.b, self.random = b, random

    @abstractmethod
    def dtype(self, types: Types = ANY_TYPE) -> DType:
        """The type to compute in."""

    @abstractmethod
    def operand(self, shape: Shape, domain: Domain = FREE) -> Node:
        """An array of this shape. Unless the domain is binding, its values may lie outside."""

    @abstractmethod
    def step(self, b: Builder, x: Node, others: Sequence[Node] = ()) -> Node:
        """Work for a loop or a branch: in `b`, an array of the shape of `x`."""

    def subject(self, types: Types = ANY_TYPE, least_rank: int = 0) -> Node:
        """The main operand, for a rule that suits its attributes to any dimensions."""
        return self.operand(Shape(self.dtype(types), self.dims(least_rank)))

    def other_dtype(self, types: Types = ANY_TYPE) -> DType:
        """A type to convert to."""
        return self.dtype(types)

    def indices(self, dims: Dims, last: int, dtype: DType | None = None) -> Node:
        """Indices that are in range from 0 to `last`."""
        return self.operand(Shape(dtype or self.index_type(), dims), Domain(0, last, is_index=True))

    def computation(self, shapes: Iterable[Shape], body: Callable[..., Node]) -> Computation:
        """The computation `body(builder, *parameters)`."""
        b = self.b.nested("applied")
        return b.finish(body(b, *map(b.parameter, shapes)))

    # Drawing

    def pick(self, items: Sequence[T]) -> T:
        return self.random.choice(items)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def shuffled(self, items: Iterable[T]) -> list[T]:
        copy = list(items)
        self.random.shuffle(copy)
        return copy

    def some(self, items: Iterable[T], probability: float = 0.5) -> list[T]:
        """Each of the items with this probability, in any order."""
        return [item for item in self.shuffled(items) if self.chance(probability)]

    def index_type(self) -> DType:
        return DType.S32 if self.chance(0.3) else self.pick(INDEX_TYPES)

    def dims(self, least_rank: int = 0) -> Dims:
        rank = max(self.pick(self.ranks), least_rank)
        return tuple(self.pick(self.sizes) for _ in range(rank))

    def few_dims(self, least_rank: int = 0, most_rank: int = 2) -> Dims:
        """Small dimensions, to go beside those of an operand."""
        return tuple(self.pick(SMALL_SIZES) for _ in range(self.between(least_rank, most_rank)))

    def part(self, size: int) -> int:
        """The length of a window in a dimension. Seldom 0."""
        length = self.pick([size, size - 1, size - 2, 1, self.between(0, size)])
        return min(max(length, int(self.chance(0.95))), size)

    def interleaved(self, *groups: Sequence[int]) -> tuple[Dims, list[list[int]]]:
        """The dimensions of all groups in some order, and where those of each group went."""
        flat = [size for group in groups for size in group]
        order = self.shuffled(range(len(flat)))
        places = iter([order.index(i) for i in range(len(flat))])
        return tuple(flat[i] for i in order), [[next(places) for _ in group] for group in groups]
