"""Where the cases come from. A seed and a number decide each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from xlatools.analysis.domains import Domains
from xlatools.engines.case import Case
from xlatools.harness.arguments import slots_of
from xlatools.ir import Module
from xlatools.jobs.fuzz.mutants import Donor, mutant
from xlatools.passes.edit.excerpt import excerpt, results
from xlatools.passes.edit.shardings import spread_like
from xlatools.passes.rewrite import with_computation
from xlatools.programs.generate.growth import generate, generate_spanning
from xlatools.programs.generate.rules import Rule, rules_named
from xlatools.shapes import Shape
from xlatools.values.domain import FREE
from xlatools.values.fills import edge_array, random_array

_EDGE_SHARE = 0.6
_SPANNING_SHARE = 0.25


@dataclass(frozen=True)
class Source:
    seed: int = 0
    ops: Sequence[str] = ()
    partitions: int = 1
    donors: Sequence[Donor] = ()
    """If there are any, the cases are their mutants."""

    def case(self, number: int) -> Case:
        random, rules = Random(f"{self.seed} {number}"), rules_named(self.ops)
        spans = self._spans_devices(random, rules)
        if self.donors:
            made = mutant(random.choice(self.donors), random, rules)
        else:
            made = (generate_spanning if spans else generate)(random, rules, self.partitions)
        module = excerpt(made.module, [made.module.entry.root.name])
        module = replace(module, name=f"fuzz_{self.seed}_{number}")
        if spans:
            module = spread_like(module, made.module)
        slots, needs = slots_of(module), Domains(module, binding=True).parameters
        domains = [made.domains.get(x.name, FREE) & y for x, y in zip(slots, needs, strict=True)]
        draw = (
            partial(edge_array, among=len(slots)) if random.random() < _EDGE_SHARE else random_array
        )
        arguments = [
            [draw(x.shape, random.getrandbits(32), y) for x, y in zip(slots, domains, strict=True)]
            for _ in range(self.partitions if spans else 1)
        ]
        if self.partitions > 1 and not spans:
            module = sharded(module, self.partitions, random)
        return Case(module, arguments)

    def _spans_devices(self, random: Random, rules: Sequence[Rule]) -> bool:
        """True if the module is to have collectives of its own, and no shardings."""
        spanning = [rule.spans_devices for rule in rules]
        if self.partitions == 1 or self.donors or not any(spanning):
            return False
        return all(spanning) or random.random() < _SPANNING_SHARE


def sharded(module: Module, partitions: int, random: Random) -> Module:
    """With a sharding on each of the entry's parameters and results, and on some other arrays."""
    entry = module.entry
    edges = {*results(entry), *(parameter.name for parameter in entry.parameters)}
    instructions = []
    for x in entry:
        if x.shape.is_array and x.shape.is_static and (x.name in edges or random.random() < 0.4):
            sharding = _sharding(x.shape, partitions, random, evenly=x.name in edges)
            x = x.adding(sharding=sharding)
        instructions.append(x)
    module = with_computation(module, entry.name, instructions, entry.root.name)
    return replace(module, attributes={"num_partitions": str(partitions)})


def _sharding(shape: Shape, partitions: int, random: Random, *, evenly: bool) -> str:
    """Each prime factor of the number of partitions splits a dimension, or makes copies."""
    tiles, factor, rest = [1] * shape.rank, 2, partitions
    copies = 1
    while rest > 1:
        while rest % factor:
            factor += 1
        rest //= factor
        axes = [
            axis
            for axis, size in enumerate(shape.dims)
            if size and not (evenly and size % (tiles[axis] * factor))
        ]
        if axes and random.random() < 0.85:
            tiles[random.choice(axes)] *= factor
        else:
            copies *= factor
    if copies == partitions:
        return "{replicated}"
    order = f"<=[{partitions}]"
    if partitions % 2 == 0 and partitions > 2 and random.random() < 0.2:
        order = f"<=[2,{partitions // 2}]T(1,0)"
    counts = ",".join(map(str, tiles if copies == 1 else [*tiles, copies]))
    return f"{{devices=[{counts}]{order}{'' if copies == 1 else ' last_tile_dim_replicate'}}}"
