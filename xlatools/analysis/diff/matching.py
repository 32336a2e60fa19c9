"""Which instruction of one computation is which of another, in linear time.

Instructions that nothing upstream has changed find each other by their values. The rest are
reached from the roots, operand by operand. Where two then disagree, a short look ahead decides
whether one was edited, put in or taken out.
"""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence

from xlatools.analysis.diff.fingerprints import Graph

NONE = -1
_LOOK_AHEAD = 24
"""Pairs of instructions that are compared to judge one guess."""
_SKIPS = 8
"""Instructions that are tried as the far end of an insertion or a removal."""


def match(a: Graph, b: Graph) -> tuple[list[int], list[int]]:
    """The partner in `b` of each instruction of `a`, and the reverse. Some have NONE."""
    matcher = _Matcher(a, b)
    matcher.pair_unique(a.values, b.values)
    matcher.doubtful.append((a.root, b.root))
    matcher.spread()
    for loosely in (False, True):
        matcher.pair_by_operands(loosely)
        matcher.spread()
        matcher.pair_unique(
            *([(x, g.callees.get(n)) for n, x in enumerate(g.labels)] for g in (a, b))
        )
        matcher.spread()
    return matcher.right, matcher.left


class _Matcher:
    def __init__(self, a: Graph, b: Graph) -> None:
        self.a, self.b = a, b
        self.right, self.left = [NONE] * len(a.labels), [NONE] * len(b.labels)
        self.fresh: list[tuple[int, int]] = []
        """Pairs whose operands are yet to be looked at."""
        self.doubtful: deque[tuple[int, int]] = deque()

    def are_free(self, x: int, y: int) -> bool:
        return self.right[x] == NONE and self.left[y] == NONE

    def pair(self, x: int, y: int) -> None:
        self.right[x], self.left[y] = y, x
        self.fresh.append((x, y))

    def pair_unique(self, ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> None:
        """Pair the free instructions whose key only one on each side has."""
        sides: list[dict[Hashable, int]] = [{}, {}]
        for side, keys, partners in zip(
            sides, (ours, theirs), (self.right, self.left), strict=True
        ):
            for n, key in enumerate(keys):
                if partners[n] == NONE:
                    side[key] = NONE if key in side else n
        for key, x in sides[0].items():
            if x != NONE and (y := sides[1].get(key, NONE)) != NONE:
                self.pair(x, y)

    def pair_by_operands(self, loosely: bool) -> None:
        """Pair free instructions that take the same operands, and say the same or nearly."""

        def keys(graph: Graph, n: int, operands: tuple[int, ...]) -> list[Hashable]:
            instruction = graph.instructions[n]
            found: list[Hashable] = [(graph.labels[n], graph.callees.get(n), operands)]
            if loosely and operands:
                found += [(instruction.opcode, operands), (str(instruction.shape), operands)]
            elif loosely:
                found.append((instruction.opcode, str(instruction.shape)))
            return found

        waiting: dict[Hashable, deque[int]] = {}
        for y, operands in enumerate(self.b.operands):
            for key in keys(self.b, y, operands) if self.left[y] == NONE else ():
                waiting.setdefault(key, deque()).append(y)
        for x, operands in enumerate(self.a.operands):
            if self.right[x] == NONE:
                for key in keys(self.a, x, tuple(self.right[o] for o in operands)):
                    queue = waiting.get(key)
                    while queue and self.right[x] == NONE:
                        if self.left[y := queue.popleft()] == NONE:
                            self.pair(x, y)

    def spread(self) -> None:
        """Go from pairs to their operands. Certain pairs are made before any guess."""
        while self.fresh or self.doubtful:
            if self.fresh:
                for x, y in self.operand_pairs(*self.fresh.pop()):
                    if not self.are_free(x, y):
                        continue
                    if self.a.values[x] == self.b.values[y]:
                        self.pair(x, y)
                    else:
                        self.doubtful.append((x, y))
            elif self.are_free(*(guess := self.doubtful.popleft())):
                self.settle(*guess)

    def operand_pairs(self, x: int, y: int) -> Iterator[tuple[int, int]]:
        ours, theirs = self.a.operands[x], self.b.operands[y]
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)
            return
        by_label: dict[int, deque[int]] = {}
        for operand in theirs:
            if self.left[operand] == NONE:
                by_label.setdefault(self.b.labels[operand], deque()).append(operand)
        rest = []
        for operand in ours:
            if self.right[operand] == NONE:
                if alike := by_label.get(self.a.labels[operand]):
                    yield operand, alike.popleft()
                else:
                    rest.append(operand)
        others = {operand for alike in by_label.values() for operand in alike}
        yield from zip(rest, (operand for operand in theirs if operand in others), strict=False)

    def settle(self, x: int, y: int) -> None:
        """Two free instructions stand in the same place, but their values differ."""
        if self.stand_alike(x, y):
            self.pair(x, y)
            return
        edited = self.agreement(x, y)
        skips = [(x, beyond) for beyond in _free_upstream(self.b, y, self.left)]
        skips += [(beyond, y) for beyond in _free_upstream(self.a, x, self.right)]
        scores = {
            (p, q): self.agreement(p, q) for p, q in skips if self.a.labels[p] == self.b.labels[q]
        }
        best = max(scores, key=scores.__getitem__, default=None)
        ours, theirs = self.a.instructions[x], self.b.instructions[y]
        if best is not None and scores[best] > edited + 2:
            self.pair(*best)
        elif (
            edited >= 0
            or ours.opcode == theirs.opcode
            or (len(ours.operands) == len(theirs.operands) and ours.shape.compatible(theirs.shape))
        ):
            self.pair(x, y)

    def stand_alike(self, x: int, y: int) -> bool:
        """True if the two have one opcode, and operands that are partners or have one opcode."""
        ours, theirs = self.a.instructions, self.b.instructions
        if ours[x].opcode != theirs[y].opcode or len(ours[x].operands) != len(theirs[y].operands):
            return False
        return all(
            self.right[p] == q or (self.are_free(p, q) and ours[p].opcode == theirs[q].opcode)
            for p, q in zip(self.a.operands[x], self.b.operands[y], strict=True)
        )

    def agreement(self, x: int, y: int) -> int:
        """How alike two instructions and their nearest sources are. Below 0 is unlike."""
        score, pending = 0, [(x, y)]
        for p, q in pending:
            if self.right[p] == q or self.a.values[p] == self.b.values[q]:
                score += 4
            elif not self.are_free(p, q):
                score -= 2
            else:
                if self.a.labels[p] == self.b.labels[q]:
                    score += 1
                elif self.a.instructions[p].opcode != self.b.instructions[q].opcode:
                    score -= 1
                room = _LOOK_AHEAD - len(pending)
                pending += zip(self.a.operands[p][:room], self.b.operands[q], strict=False)
        return score


def _free_upstream(graph: Graph, start: int, partners: list[int]) -> list[int]:
    found = [start]
    for n in found:
        for operand in graph.operands[n][:_SKIPS]:
            if partners[operand] == NONE and operand not in found and len(found) <= _SKIPS:
                found.append(operand)
    return found[1:]
