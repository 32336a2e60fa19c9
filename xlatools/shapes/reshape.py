"""Which dimensions a reshape merges and splits, and whether it moves any data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul
from random import Random
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.shapes.memory import (
    element_bits,
    linear_offset,
    padded_bytes,
    require_bounded_array,
    unravel,
)
from xlatools.shapes.shape import Shape
from xlatools.text import counted, vector_text

MOST_COMPARED = 1 << 17
"""The limit on elements that are compared one by one, where no formula settles the question."""


def common_factors(a: Sequence[int], b: Sequence[int]) -> list[tuple[int, int]]:
    """XLA's CommonFactors: the places (i, j) where both lists of dimensions can be cut.

    Between two neighbouring cuts, the dimensions of `a` have the same product as those of `b`.
    """
    if prod(a) != prod(b):
        raise InputError("reshape.size", f"{list(a)} and {list(b)} have different products")
    i = j = 0
    cuts = [(0, 0)]
    while i < len(a) and j < len(b) and a[i] == b[j]:
        i = j = i + 1
        cuts.append((i, j))
    end = len(a), len(b)
    if prod(a[i:]) != prod(b[j:]):  # the common start has a zero
        return [(0, 0), end]
    if 0 in a[i:]:
        return [*cuts, end]
    product_a = product_b = 1
    while (i, j) != end:
        if i == len(a) or j == len(b):
            from_a, from_b = i < len(a), j < len(b)
        elif product_a != product_b:
            from_a, from_b = product_a < product_b, product_b < product_a
        else:
            from_a, from_b = a[i] <= b[j], b[j] <= a[i]
        if from_a:
            product_a, i = product_a * a[i], i + 1
        if from_b:
            product_b, j = product_b * b[j], j + 1
        if product_a == product_b:
            cuts.append((i, j))
    return cuts


class Reshape(NamedTuple):
    common_factors: list[tuple[int, int]]
    is_bitcast: bool | None
    """True if every element keeps its offset, and the padded size, element size and memory space
    stay. None if undecided: with splits, or unusual tiles on more than MOST_COMPARED elements."""
    reason: str


def explain_reshape(a: Shape, b: Shape) -> Reshape:
    """What it takes to reshape `a` to `b`, in their layouts. Dynamic sizes count as their bounds."""
    require_bounded_array(a)
    require_bounded_array(b)
    faults = []
    if a.size != b.size:
        message = f"{a} has {counted(a.size, 'element')}, but {b} has {b.size:,}"
        faults.append(Diagnostic("reshape.size", message, "a reshape keeps every element"))
    if a.dtype is not b.dtype:
        message = f"a reshape cannot turn {a.dtype} into {b.dtype}"
        faults.append(Diagnostic("reshape.type", message, "give both the same element type"))
    if faults:
        raise InputError.of(faults)
    return Reshape(common_factors(a.dims, b.dims), *_is_bitcast(a, b))


def _is_bitcast(a: Shape, b: Shape) -> tuple[bool | None, str]:
    if not a.size:
        return True, "there are no elements"
    spaces = a.layout.memory_space, b.layout.memory_space
    if spaces[0] != spaces[1]:
        return False, f"the data moves from memory space {spaces[0]} to {spaces[1]}"
    if element_bits(a) != element_bits(b):
        return False, f"an element takes {element_bits(a)} bits before and {element_bits(b)} after"
    same = _same_formula(a, b)
    if not same:
        same = a.size <= MOST_COMPARED
        for number in range(a.size) if same else _likely_to_move(a, b):
            indices = unravel(number, a.dims), unravel(number, b.dims)
            before, after = linear_offset(a, indices[0]), linear_offset(b, indices[1])
            if before != after:
                element = vector_text(indices[0])
                return False, f"element {element} moves from offset {before:,} to {after:,}"
    if padded_bytes(a) != padded_bytes(b):
        return False, f"the padded size goes from {padded_bytes(a):,} to {padded_bytes(b):,} bytes"
    if not same:
        return None, f"the tiles are unusual, and there are over {MOST_COMPARED:,} elements"
    if (a.layout.splits or b.layout.splits) and (a.dims, a.layout) != (b.dims, b.layout):
        return None, "where the parts of a split array lie depends on the device"
    return True, "every element keeps its place in memory"


def _likely_to_move(a: Shape, b: Shape) -> list[int]:
    """The numbers of the elements at which a dimension or a tile starts anew, and some others."""
    strides = {n for x in (a, b) for n in accumulate(reversed(x.dims), mul, initial=1)}
    steps = {1} | {n for x in (a, b) for tile in x.layout.tiles for n in tile if n > 0}
    starts = {stride * step for stride in strides for step in steps}
    draw = Random(0).randrange
    others = [a.size - 1, *(draw(a.size) for _ in range(256))]
    return [*sorted(number for number in starts if number < a.size), *others]


def _same_formula(a: Shape, b: Shape) -> bool:
    """True if both give element n, in row-major order, an offset that simplifies to one formula."""
    n = _Formula({0: 1}, a.size - 1, _Quotients())
    first, second = (n * 0 + linear_offset(x, unravel(n, x.dims)) for x in (a, b))
    return bool(first.terms == second.terms)


_Terms = dict[int, int]


class _Quotients:
    """Numbers each distinct `dividend // divisor`. Number 0 is n itself."""

    def __init__(self) -> None:
        self.numbers: dict[tuple[frozenset[tuple[int, int]], int], int] = {}
        self.parts: dict[int, tuple[_Terms, int]] = {}

    def number(self, dividend: _Terms, divisor: int) -> int:
        if list(dividend.values()) == [1] and (only := next(iter(dividend))) in self.parts:
            dividend, inner = self.parts[only]  # (x // i) // j is x // (i * j)
            divisor *= inner
        key = frozenset(dividend.items()), divisor
        number = self.numbers.setdefault(key, len(self.numbers) + 1)
        self.parts[number] = dividend, divisor
        return number


@dataclass(frozen=True)
class _Formula:
    """A sum of multiples of quotients, which stands in for an index in `linear_offset`."""

    terms: _Terms
    """The factor of each quotient."""
    most: int
    """The formula's greatest value. It is never negative."""
    quotients: _Quotients

    def _of(self, terms: Iterable[tuple[int, int]], most: int) -> _Formula:
        total: Counter[int] = Counter()
        for quotient, factor in terms if most else ():
            total[quotient] += factor
        return _Formula({q: factor for q, factor in total.items() if factor}, most, self.quotients)

    def __add__(self, other: _Formula | int) -> _Formula:
        if isinstance(other, int):
            assert other == 0
            return self
        return self._of([*self.terms.items(), *other.terms.items()], self.most + other.most)

    __radd__ = __add__

    def __mul__(self, by: int) -> _Formula:
        return self._of(((q, factor * by) for q, factor in self.terms.items()), self.most * by)

    def __floordiv__(self, by: int) -> _Formula:
        terms = [(q, factor // by) for q, factor in self.terms.items() if factor % by == 0]
        if rest := {q: factor for q, factor in self.terms.items() if factor % by}:
            terms.append((self.quotients.number(rest, by), 1))
        return self._of(terms, self.most // by)

    def __mod__(self, by: int) -> _Formula:
        whole = [(q, -factor * by) for q, factor in (self // by).terms.items()]
        return self._of([*self.terms.items(), *whole], min(self.most, by - 1))
