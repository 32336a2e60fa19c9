"""Where two runs first differ by more than rounding, on the way to an output that does.

The path to that output must not pass through a value on which both runs agree, so a changed constant shows at the
instruction that uses it. If one side alone has an instruction just before the pair, that one is named.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from xlatools.ir.metadata import SourceLine
from xlatools.ir.places import Place
from xlatools.jobs.drift.distance import error, errors
from xlatools.jobs.drift.pairing import Candidates, form
from xlatools.jobs.drift.recording import Node, Recording
from xlatools.values.arrays import are_equal, dtype_of, float_info
from xlatools.values.jsonable import value_json


class Divergence(NamedTuple):
    a: Node
    b: Node
    only_in: str | None = None
    """The side, a or b, whose instruction changes a value which the other uses as it is."""
    suspects: tuple[SourceLine, ...] = ()
    """If one of the two is a kernel's block, its line and the others that are not cleared."""
    shows_as: float | None = None
    """The error of the first pair from here on, if these two are no pair."""
    in_bits: bool = False
    """True if the pair is the first that differs at all, which may be by rounding."""

    @property
    def error(self) -> float:
        return error(self.a.sample, self.b.sample) if self.shows_as is None else self.shows_as

    @property
    def place(self) -> Place:
        """The one that says best where in the model it is."""
        if self.suspects:
            return (self.a if self.a.place.source == self.suspects[0] else self.b).place
        if self.only_in:
            return (self.a if self.only_in == "a" else self.b).place
        return max(self.a.place, self.b.place, key=lambda place: len(str(place.scope)))

    def to_json(self) -> dict[str, Any]:
        return {
            "a": self.a.place.to_json(),
            "b": self.b.place.to_json(),
            **self.place.scope.to_json(),
            "iteration": self.place.iteration,
            "only_in": self.only_in,
            "in_bits": self.in_bits,
            "suspects": list(map(str, self.suspects)),
            "error": value_json(self.error),
        }


def agree(x: Node, y: Node) -> bool:
    """Within the noise of both, and a step of the narrower type."""
    types = (dtype_of(node.sample) for node in (x, y))
    step = max((float(float_info(t).eps) for t in types if t.is_inexact), default=0.0)
    norm, largest = errors(x.sample, y.sample)
    return (
        norm <= x.noise.norm + y.noise.norm + step / 2
        and largest <= 2 * (x.noise.largest + y.noise.largest) + step
    )


def have_same_bits(x: Node, y: Node) -> bool:
    if x.sample.dtype == y.sample.dtype:
        return x.digest == y.digest
    return are_equal(x.sample, y.sample)


def upstream(starts: Iterable[Node], passes: Callable[[Node], bool]) -> set[Node]:
    """What leads to these through nodes that pass."""
    found, seen, pending = set[Node](), set[Node](), list(starts)
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            if passes(node):
                found.add(node)
                pending += node.operands
    return found


def first_divergence(
    a: Recording,
    b: Recording,
    partners: Mapping[Node, Node],
    wrong: Collection[int],
    agree: Callable[[Node, Node], bool] = agree,
) -> Divergence | None:
    """`wrong` are the outputs that differ. None if the recorded ones do not."""
    ends = [(x, y) for i in wrong if (x := a.outputs[i]) and (y := b.outputs[i])]
    ends = [(x, y) for x, y in ends if form(x) == form(y) and not agree(x, y)]
    if not ends:
        return None
    # A value that both runs have is no cause, whatever led to it and however that was paired.
    regions = [
        upstream((end[n] for end in ends), _is_own(own, other, partners, agree))
        for n, (own, other) in enumerate(((a, b), (b, a)))
    ]
    pairs = [(x, y) for x in regions[0] if (y := partners.get(x)) in regions[1] and y]
    x, y = min([*pairs, *ends], key=lambda pair: (pair[0].number, pair[1].number))
    if (x in regions[0]) != (y in regions[1]) and x.varies and y.varies:
        makers = _maker(x, regions[0]), _maker(y, regions[1])
        return Divergence(*makers, "a" if x in regions[0] else "b", (), error(x.sample, y.sample))
    # It shows here, but may come from instructions just before, which one side alone has.
    before = [
        _unpaired_before(node, regions[n], regions[1 - n], partners)
        for n, node in enumerate((x, y))
    ]
    ours, theirs = ([node for node in each if not node.splits.is_partial] for each in before)
    if ours and not theirs and (extra := _extra(ours, x, y)):
        return Divergence(*extra, "a")
    if theirs and not ours and (extra := _extra(theirs, y, x)):
        return Divergence(*extra[::-1], "b")
    if x.splits.is_partial and y.splits.is_partial:
        return Divergence(x, y)
    shows_as = error(x.sample, y.sample)
    if [ours, theirs] != before:  # the devices' parts never became a value of the other run
        x, y = (min(each or [end], key=_number) for each, end in zip(before, (x, y), strict=True))
    return Divergence(_maker(x, regions[0]), _maker(y, regions[1]), shows_as=shows_as)


def _number(node: Node) -> int:
    return node.number


def in_a_fusion(
    a: Recording, b: Recording, partners: Mapping[Node, Node], wrong: Collection[int]
) -> Divergence | None:
    """Where the bits part, if that takes a fusion which showing every value has undone.

    Each step shows one pair alone, and halves the longest chain that leads to a pair that differs.
    """

    @cache
    def difference(x: Node) -> float | None:
        ours, theirs = a.fused(x), b.fused(partners[x])
        return None if have_same_bits(ours, theirs) else error(ours.sample, theirs.sample)

    def is_candidate(x: Node) -> bool:
        return x.computes and x in partners

    def before(nodes: Iterable[Node]) -> list[Node]:
        """The nearest candidates among these and what leads to them, the deepest first."""
        passed = upstream(nodes := list(nodes), lambda x: not is_candidate(x))
        found = {*nodes, *(y for x in passed for y in x.operands)} - passed
        return sorted(found, key=lambda x: (-x.depth, x.number))

    node, starts = None, [x for i in wrong if (x := a.outputs[i])]
    while start := next((x for x in before(starts) if difference(x) is not None), None):
        chain = [start]
        while earlier := before(chain[-1].operands):
            chain.append(earlier[0])
        node = chain[bisect_left(chain, True, 1, key=lambda x: difference(x) is None) - 1]
        starts = list(node.operands)
    if node is None:
        return None
    return Divergence(node, partners[node], shows_as=difference(node), in_bits=True)


def _maker(node: Node, region: set[Node]) -> Node:
    """The instruction to name for a wrong value: no edge of a manual region, nor a term of a sum."""
    while node.is_edge and len(node.operands) == 1 and node.operands[0] in region:
        node = node.operands[0]
    parts = {node} if node.splits.is_partial else set()
    for x in sorted(region, key=_number) if parts else ():
        if not parts.isdisjoint(x.operands):
            if x.computes:
                return node if x.splits.is_partial else x
            parts.add(x)
    return node


def _unpaired_before(
    node: Node, region: set[Node], other_region: set[Node], partners: Mapping[Node, Node]
) -> list[Node]:
    found = upstream(node.operands, lambda x: x in region and partners.get(x) not in other_region)
    return [x for x in found if x.computes]


def _is_own(
    own: Recording,
    other: Recording,
    partners: Mapping[Node, Node],
    agree: Callable[[Node, Node], bool],
) -> Callable[[Node], bool]:
    """A test for nodes whose value the other run lacks."""
    by_form: dict[Hashable, list[Node]] = {}
    for node in other.nodes:
        by_form.setdefault(form(node), []).append(node)

    candidates = cache(lambda key: Candidates(by_form[key]))

    def is_own(node: Node) -> bool:
        if not node.varies:
            return False
        if node in partners:
            return not agree(node, partners[node])
        if form(node) not in by_form:
            return True
        alike = candidates(form(node))
        middle = node.number * len(alike.nodes) // len(own.nodes)
        return not any(agree(node, alike.nodes[i]) for i in alike.nearest(node, middle))

    return is_own


def _extra(nodes: Collection[Node], user: Node, other_user: Node) -> tuple[Node, Node] | None:
    """The last of the nodes, with the operand that stands in its place on the other side."""
    extra = max(nodes, key=_number)
    taken = (y for x in other_user.operands for y in (x.operands if x.splits.is_partial else [x]))
    stand_ins = [
        x for x in taken if x.varies and form(x) == form(extra) and not x.splits.is_partial
    ]
    if user.named.instruction.opcode != other_user.named.instruction.opcode:
        return None
    best = min(stand_ins, key=lambda x: error(x.sample, extra.sample), default=None)
    return (extra, best) if best else None
