"""Two modules that differ only in a batch size, and the rows that they share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from xlatools.analysis.flow import Taint
from xlatools.builder import Builder, Scope
from xlatools.harness.result import Result
from xlatools.ir import Module
from xlatools.passes.rewrite import with_built_entry
from xlatools.shapes import Shape
from xlatools.values.arrays import in_common


@dataclass(frozen=True)
class Batch:
    sizes: tuple[int, int]
    """A's and B's."""
    axes: Mapping[tuple[str, int], int]
    """In the larger module: its axis, by a parameter's name and the number of an array in that."""
    pooled: frozenset[int]
    """The outputs that depend on the batch but have no rows, such as a mean loss."""

    @property
    def larger(self) -> int:
        return int(self.sizes[1] > self.sizes[0])

    @property
    def share(self) -> Fraction:
        return Fraction(min(self.sizes), max(self.sizes))

    @staticmethod
    def of(a: Module, b: Module, links: Iterable[tuple[int, int]]) -> Batch | None:
        """None unless some of the linked arguments and some outputs differ, each along one axis."""
        arrays = [[x for p in m.signature.parameters for x in p.arrays()] for m in (a, b)]
        taken = {(i, j): _unlike(arrays[0][i], arrays[1][j]) for i, j in links}
        taken = {link: axes for link, axes in taken.items() if axes}
        results = zip(a.signature.result.arrays(), b.signature.result.arrays(), strict=False)
        given = [_unlike(x, y) for x, y in results]
        every = [*taken.values(), *filter(None, given)]
        if not (taken and any(given)) or any(len(axes) > 1 or 0 in axes[0][1:] for axes in every):
            return None
        if len({Fraction(*axes[0][1:]) for axes in every}) > 1:
            return None
        sizes = min(axes[0][1:] for axes in every)
        side = int(sizes[1] > sizes[0])
        module = (a, b)[side]
        names = [(p.name, i) for p in module.entry.parameters for i in range(len(p.shape.arrays()))]
        found = {names[link[side]]: axes[0][0] for link, axes in taken.items()}
        sources = {name for name, _ in found}
        fed = Taint(module, lambda op: op.home is module.entry and op.instruction.name in sources)
        return Batch(sizes, found, frozenset(i for i in fed.outputs if given[i : i + 1] == [[]]))


def _unlike(x: Shape, y: Shape) -> list[tuple[int, int, int]]:
    """Each axis along which two shapes differ, with its two sizes."""
    if x.rank != y.rank:
        return [(0, 0, 0)]
    return [(axis, m, n) for axis, (m, n) in enumerate(zip(x.dims, y.dims, strict=True)) if m != n]


def on_shared_rows(result: Result, other: Result) -> Result:
    """The result without the rows that the other lacks, and with a module that gives just that.

    The module that ran was the user's own, since a compiler would skip the rows that are cut.
    """
    assert result.case
    module = result.case.module
    outputs = [
        [*(in_common([x, y])[0] for x, y in zip(own, theirs, strict=False)), *own[len(theirs) :]]
        for own, theirs in zip(result.outputs, other.outputs, strict=True)
    ]
    b = Builder(module.entry_name, Scope(module))
    for x in module.entry:
        b.add(x)
    arrays = [x for x in b.leaves(module.entry.root) if x.shape.is_array]
    pairs = zip(arrays, outputs[0], strict=True)
    root = b.tuple([b.slice(x, dict(enumerate(map(range, y.shape)))) for x, y in pairs])
    stale = [key for key in module.attributes if "output" in key or "layout" in key]
    case = result.case.with_module(with_built_entry(module, b, root, stale))
    return replace(result, outputs=outputs, case=case)
