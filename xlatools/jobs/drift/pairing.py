"""Which value of one run is which of another.

Values of one opcode and size are candidates if they share a scope or a source line. Among those,
the closest values pair first, since remat repeats instructions and a scan gives all layers one
name. `hlo diff`'s matcher then pairs by structure, and what is left pairs only if it is alike.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from xlatools.analysis.diff.fingerprints import Fingerprints, Graph
from xlatools.analysis.diff.matching import NONE, match
from xlatools.ir import Computation, Instruction
from xlatools.jobs.drift.distance import error
from xlatools.jobs.drift.recording import Node, Recording, sample_of
from xlatools.shapes import Shape
from xlatools.values.arrays import dtype_of, in_double
from xlatools.values.deferred import Array, np

_PROBE, _WINDOW, _NEAREST = 32, 1024, 4
"""Candidates are compared in so many elements, with so many on either side; the best few count."""
_CLOSE, ALIKE = 0.3, 0.05
"""The largest errors of a pair that has a name in common, and of one that has none."""


def form(node: Node) -> Hashable:
    """What two values must share to be compared element by element."""
    dtype = dtype_of(node.sample)
    return dtype.kind if dtype.is_inexact else dtype, tuple(n for n in node.dims if n != 1)


def _by_names(*, scope: bool, source: bool) -> Callable[[Node], Hashable]:
    def key(node: Node) -> Hashable:
        place = node.named
        if (scope and not place.scope.layers) or (source and not place.source):
            return None
        names = place.scope.layers if scope else None, place.source if source else None
        return names, place.instruction.opcode, form(node)

    return key


_BY_NAMES = (
    _by_names(scope=True, source=True),
    _by_names(scope=True, source=False),
    _by_names(scope=False, source=True),
)


def pair(a: Recording, b: Recording) -> dict[Node, Node]:
    """The partners of the nodes of both. Only values that depend on an argument have any."""
    partners: dict[Node, Node] = {}

    def join(x: Node, y: Node) -> None:
        if x not in partners and y not in partners:
            partners[x], partners[y] = y, x

    def groups(
        key: Callable[[Node], Hashable], mixes: bool = False
    ) -> Iterator[tuple[list[Node], list[Node]]]:
        """Both sides' unpaired nodes, by key. Only `mixes` groups a partial sum with a whole one."""
        found: dict[Hashable, tuple[list[Node], list[Node]]] = {}
        for side, recording in enumerate((a, b)):
            for node in recording.nodes:
                if node.varies and node not in partners and (name := key(node)) is not None:
                    name = name, mixes or node.splits.is_partial
                    found.setdefault(name, ([], []))[side].append(node)
        return (group for group in found.values() if all(group))

    def join_closest(key: Callable[[Node], Hashable], limit: float) -> None:
        for ours, theirs in groups(key):
            for x, y in _closest(ours, theirs, limit):
                join(x, y)

    def join_in_order(mixes: bool) -> None:
        for key in _BY_NAMES:
            for ours, theirs in groups(key, mixes):
                for x, y in zip(ours, theirs, strict=True) if len(ours) == len(theirs) else ():
                    join(x, y)

    for key in _BY_NAMES:
        join_closest(key, _CLOSE)
    join_closest(lambda node: (node.named.instruction.opcode, form(node)), ALIKE)
    # A quantised product is the other's only once it is scaled.
    join_closest(lambda x: (x.named.scope.layers, form(x)) if x.computes else None, ALIKE)
    join_in_order(False)
    fingerprints = Fingerprints(["layout", "backend-config"])
    matched, _ = match(_graph(a, fingerprints), _graph(b, fingerprints))
    for x, number in zip(a.nodes, matched, strict=False):
        if number != NONE and number < len(b.nodes):
            y = b.nodes[number]
            if x.varies and y.varies and form(x) == form(y) and _stand_alike(x, y, partners):
                join(x, y)
    join_closest(form, ALIKE)
    join_in_order(True)
    return partners


def _stand_alike(x: Node, y: Node, partners: Mapping[Node, Node]) -> bool:
    """The matcher also guesses, and a guess must be borne out."""
    if x.splits.is_partial != y.splits.is_partial:
        return False
    if x.computes and y.computes:
        operands = [
            {partners.get(p) for p in x.operands if p.varies},
            {q for q in y.operands if q.varies},
        ]
        if x.place.instruction.opcode == y.place.instruction.opcode or operands[0] == operands[1]:
            return True
    return error(x.sample, y.sample) <= _CLOSE


class Candidates:
    """Nodes of one form, among which those with values like another's are quickly found."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self._probes = nodes, np.array(list(map(_probe, nodes)))

    def nearest(self, node: Node, middle: int) -> list[int]:
        """Positions, from a window around `middle`. Of equal values, the nearest to that."""
        start = max(middle - _WINDOW, 0)
        own, near = _probe(node), self._probes[start : middle + _WINDOW]
        gaps = (np.abs(near - own) / np.maximum(np.abs(near) + np.abs(own), 1e-300)).sum(axis=1)
        at = start + np.arange(len(near))
        return list(at[np.lexsort((np.abs(at - middle), gaps))[:_NEAREST]].tolist())


def _closest(ours: Sequence[Node], theirs: Sequence[Node], limit: float) -> list[tuple[Node, Node]]:
    """Candidate pairs, the best first. Of equal ones, those at the same point in their lists."""
    candidates, found = Candidates(theirs), []
    for i, x in enumerate(ours):
        middle = i * len(theirs) // len(ours)
        for j in candidates.nearest(x, middle):
            if (size := error(x.sample, theirs[j].sample)) <= limit:
                found.append((size, abs(j - middle), i, j))
    return [(ours[i], theirs[j]) for *_, i, j in sorted(found)]


def _probe(node: Node) -> Array:
    probe = in_double(sample_of(node.sample, _PROBE))
    return np.where(np.abs(probe) < 1e150, probe, 0)


def _graph(recording: Recording, fingerprints: Fingerprints) -> Graph:
    """The nodes in their order, and then a root."""
    instructions = [
        Instruction(
            str(node.number),
            Shape(dtype_of(node.sample), node.dims),
            node.place.instruction.opcode,
            tuple(str(x.number) for x in node.operands),
            {},
            node.place.instruction.literal,
        )
        for node in recording.nodes
    ]
    outputs = [instructions[node.number] for node in recording.outputs if node]
    shape = Shape.tuple_of(x.shape for x in outputs)
    root = Instruction("root", shape, "tuple", tuple(x.name for x in outputs))
    flat = Computation.of("flat", [*instructions, root], root.name)
    module = replace(recording.module, computations={flat.name: flat}, entry_name=flat.name)
    return fingerprints.graphs(module)[flat.name]
