"""How the error between two runs grows on its way through the scopes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from os.path import basename
from typing import Any, NamedTuple

from xlatools.ir.places import Place
from xlatools.jobs.drift.recording import Node, Recording
from xlatools.values.arrays import dtype_of
from xlatools.values.jsonable import value_json

_DEEPEST = 16


class Layer(NamedTuple):
    name: str | None
    """A scope; in a module without scopes, a source line."""
    direction: str | None
    iteration: int | None

    def __str__(self) -> str:
        trip = None if self.iteration is None else f"iteration {self.iteration:,}"
        return ", ".join(filter(None, [self.name or "(no scope)", self.direction, trip]))

    def to_json(self) -> dict[str, Any]:
        return {"scope": self.name, "pass": self.direction, "iteration": self.iteration}


def layers_of(places: Sequence[Place], depth: int | None = None) -> list[Layer]:
    """Without a depth, scopes are cut at the least one at which none has most of the places."""
    if not any(place.scope.layers for place in places):
        return [
            Layer(basename(str(p.source)) if p.source else None, p.scope.direction, p.iteration)
            for p in places
        ]
    scoped = Counter((p.scope.layers, p.iteration) for p in places if p.scope.layers)

    def divides(depth: int) -> bool:
        sizes = Counter[object]()
        for (layers, trip), count in scoped.items():
            if len(layers) > depth:
                sizes[layers[:depth], trip] += count
        return 2 * max(sizes.values(), default=0) <= scoped.total()

    depth = depth or next(filter(divides, range(1, _DEEPEST)), _DEEPEST)
    return [Layer(str(p.scope.cut(depth)) or None, p.scope.direction, p.iteration) for p in places]


class ScopeErrors(NamedTuple):
    layer: Layer
    error_in: float
    error_out: float
    """The largest among the float values that enter it, and that leave it."""
    paired: int
    depths: tuple[int, int]
    """The depths of the scope's first and last paired value."""

    def to_json(self) -> dict[str, Any]:
        errors = {"error_in": value_json(self.error_in), "error_out": value_json(self.error_out)}
        return {**self.layer.to_json(), **errors, "paired": self.paired}


def by_scope(
    recording: Recording, errors: Mapping[Node, float], depth: int | None
) -> list[ScopeErrors]:
    """In the order of the run. A value without a partner is taken to have its operands' error."""
    nodes = [node for node in recording.nodes if node.varies]
    made = [node for node in nodes if node.operands]
    layers = dict(zip(made, layers_of([node.place for node in made], depth), strict=True))
    carried: dict[Node, float] = {}
    entering: dict[Layer, float] = {}
    leaving: dict[Layer, float] = {}
    members: dict[Layer, list[Node]] = {}

    def cross(node: Node, to: Layer | None) -> None:
        if node in carried and layers.get(node) != to and dtype_of(node.sample).is_inexact:
            for table, layer in ((entering, to), (leaving, layers.get(node))):
                if layer:
                    table[layer] = max(table.get(layer, 0.0), carried[node])

    for node in nodes:
        inherited = max((carried.get(x, 0.0) for x in node.operands), default=0.0)
        carried[node] = errors.get(node, inherited)
        for operand in node.operands:
            cross(operand, layers[node])
        if node in errors and node in layers:
            members.setdefault(layers[node], []).append(node)
    for output in filter(None, recording.outputs):
        cross(output, None)
    return [
        ScopeErrors(
            layer,
            entering.get(layer, 0.0),
            leaving.get(layer, max(errors[node] for node in paired)),
            len(paired),
            (_first_depth(paired), max(node.depth for node in paired)),
        )
        for layer, paired in members.items()
    ]


def _first_depth(nodes: list[Node]) -> int:
    """Work on a layer's weights alone lies near the arguments, so it does not count."""
    members, node = set(nodes), max(nodes, key=lambda node: node.depth)
    first = node.depth
    while node.operands:
        node = max(node.operands, key=lambda x: x.depth)
        first = node.depth if node in members else first
    return first
