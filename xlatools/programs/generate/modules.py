"""New modules."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from xlatools.builder import Builder
from xlatools.ir import Module
from xlatools.ops.distributed.collectives import Grid
from xlatools.ops.distributed.spread import with_header
from xlatools.programs.generate.growth import Growth, Theme
from xlatools.programs.generate.rules import Rule
from xlatools.values.domain import Domain


class Generated(NamedTuple):
    module: Module
    """Some of its instructions and parameters may be unused."""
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
