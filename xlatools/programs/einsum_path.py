"""The order in which an einsum's operands are multiplied: the user's own, or a cheap one.

Up to `_EXACT` operands, opt_einsum's dynamic programming finds the cheapest order, outer products
included. Its cost of a pair is the product of the sizes of their labels, which is half our FLOPs.
Beyond that, its greedy searches give the first orders, and the exact search redoes their costliest
parts. Every search is limited by a count and uses only integers, so all machines get the same order.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from math import prod

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.text import counted, listed, shortened

Path = tuple[tuple[int, ...], ...]
"""As in NumPy: each step takes the operands at these positions, and appends their product."""
PathLike = str | Sequence[str | Sequence[int]]
"""A path, its text, or the name of a strategy."""

STRATEGIES = ("best", "left-to-right", "optimal", "dp", "greedy", "auto")

_Tree = dict[int, tuple[int, int]]
"""The two factors of each product. A value is named by the bit mask of the operands in it."""

_EXACT, _EXACT_IF_ASKED = 12, 14
_SUBSETS, _SUBSETS_IF_ASKED = 1_500, 20_000
"""The connected sets of operands, which decide the time of a search without outer products."""
_WINDOW, _WINDOWS = 7, 120
"""The factors in a part that is redone, and the number of parts."""
_TRIALS, _TRIED_PAIRS = 24, 40_000
"""The greedy searches, and the pairs of operands that they may weigh between them."""


def read_path(given: PathLike | None, operands: int) -> Path | str:
    """A strategy's name, or a path that multiplies this many operands."""
    text = "best" if given is None else str(given).strip()
    if text in STRATEGIES:
        return text
    step = r"[(\[]\s*((?:[0-9]{1,9}\s*,\s*)*[0-9]{1,9})\s*,?\s*[)\]]"
    bare = re.sub(r"""(['"]?)einsum_path\1""", "", re.sub(r"np\.\w+\(([0-9]+)\)", r"\1", text))
    if not re.fullmatch(r"[()\[\],\s]*", re.sub(step, "", bare)):
        hint = f"write pairs, as in '[(1,2),(0,1)]', or one of {', '.join(STRATEGIES)}"
        message = f"cannot read the path {shortened(text)!r}"
        raise InputError("einsum.path", message, did_you_mean(text, STRATEGIES) or hint)
    path = tuple(tuple(map(int, found.split(","))) for found in re.findall(step, bare))
    hint = "as in NumPy, a step removes its operands from the list and appends their product"
    for number, group in enumerate(path, 1):
        if max(group) >= operands or len(set(group)) < len(group):
            message = (
                f"step {number} of the path takes {listed(map(str, group))}, "
                f"but the positions then are {listed(map(str, range(operands)))}"
            )
            raise InputError("einsum.path", message, hint)
        operands -= len(group) - 1
    if operands > 1:
        message = f"the path leaves {counted(operands, 'operand')}, and must end with one"
        raise InputError("einsum.path", message, hint)
    return path


def left_to_right(operands: int) -> Path:
    return tuple((0, operands - done - 1 if done else 1) for done in range(operands - 1))


@lru_cache(64)  # an einsum is planned again when its type is widened, or its run is repeated
def find_path(
    strategy: str,
    inputs: tuple[frozenset[int], ...],
    output: frozenset[int],
    sizes: tuple[tuple[int, int], ...],
) -> Path:
    """Each label must be in two of the inputs and the output, and have a size above 0."""
    if len(inputs) < 3 or strategy == "left-to-right":
        return left_to_right(len(inputs))
    from opt_einsum import paths

    network = _Network(inputs, output, dict(sizes))
    if (strategy == "optimal" and len(inputs) > _EXACT_IF_ASKED) or (
        strategy == "dp" and not network.has_few_subsets(_SUBSETS_IF_ASKED)
    ):
        message = f"the {strategy} search would take too long on these {len(inputs)} operands"
        raise InputError("limit.einsum", message, "leave out --path, for a quick search")
    if strategy in ("best", "optimal"):
        return network.path(network.best(exact=strategy == "optimal" or len(inputs) <= _EXACT))
    search = paths.DynamicProgramming(cost_cap=False) if strategy == "dp" else None
    return tuple((search or paths.get_path_fn(strategy))(list(inputs), output, network.sizes))


class _Network:
    def __init__(
        self, inputs: Sequence[frozenset[int]], output: frozenset[int], sizes: Mapping[int, int]
    ) -> None:
        self.inputs, self.output, self.sizes = list(inputs), output, sizes
        self.labels = {1 << i: labels for i, labels in enumerate(inputs)}
        self.operands = list(self.labels)
        self.holders = dict.fromkeys(sizes, 0)
        for mask, labels in self.labels.items():
            for label in labels:
                self.holders[label] |= mask

    def best(self, *, exact: bool) -> _Tree:
        """Among equals, the order as written wins."""
        from opt_einsum.paths import DynamicProgramming

        found = [left_to_right(len(self.inputs)), *self.greedy_paths(1 if exact else _TRIALS)]
        if not exact and self.has_few_subsets(_SUBSETS):
            found.append(DynamicProgramming(cost_cap=False)(self.inputs, self.output, self.sizes))
        trees = sorted((self.tree(self.operands, path) for path in found), key=self.cost)
        if exact:
            return self.cheapest(self.operands, trees[0])
        done: set[frozenset[int]] = set()
        for tree in trees:
            self.improve(tree, done)
        return min(trees, key=self.cost)

    def greedy_paths(self, most: int) -> Iterator[Path]:
        """opt_einsum's own, and then others that misjudge the sizes and the worth of saving memory.

        Its random greedy search would reseed the caller's `random`, and overflows on large sizes.
        """
        from random import Random

        from opt_einsum.paths import greedy

        def loss(weight: int, made: int, x: int, y: int, *_: object) -> int:
            return 4 * made - weight * (x + y)

        yield greedy(self.inputs, self.output, self.sizes)
        pairs = sum(mask.bit_count() ** 2 for mask in self.holders.values())
        draw = Random(0).random
        for trial in range(min(most - 1, _TRIED_PAIRS // (pairs + 8 * len(self.inputs)))):
            sizes = {key: n + int(draw() * 4) * n // 4 for key, n in self.sizes.items()}
            weight = (0, 1, 4, 16)[trial % 4]
            yield greedy(self.inputs, self.output, sizes, cost_fn=partial(loss, weight))

    def has_few_subsets(self, most: int) -> bool:
        """True if at most this many sets of operands are connected by summed labels."""
        links = {mask for label, mask in self.holders.items() if label not in self.output}
        seen, queue = set(self.operands), list(self.operands)
        for subset in queue:
            near = 0
            for link in links:
                near |= link if link & subset else 0
            grown = {subset | operand for operand in self.operands if operand & near} - seen
            seen |= grown
            queue += grown
            if len(seen) > most:
                return False
        return True

    def improve(self, tree: _Tree, done: set[frozenset[int]]) -> None:
        """Redo the parts below the costliest products, until all are `done` or `_WINDOWS` are."""
        while len(done) < _WINDOWS:
            costs = {value: self.pair_cost(pair) for value, pair in tree.items()}
            for top in sorted(tree, key=costs.__getitem__, reverse=True):
                factors, part = [top], {}
                while len(factors) < _WINDOW and (inner := [x for x in factors if x in tree]):
                    opened = max(inner, key=costs.__getitem__)
                    part[opened] = tree[opened]
                    factors.remove(opened)
                    factors += tree[opened]
                if len(factors) > 2 and frozenset(factors) not in done:
                    break
            else:
                return
            done.add(frozenset(factors))
            for value in part:
                del tree[value]
            tree |= self.cheapest(factors, part)

    def cheapest(self, factors: Sequence[int], known: _Tree) -> _Tree:
        """The best tree over these factors. The search skips what costs more than a `known` one."""
        from opt_einsum.paths import DynamicProgramming

        terms = [self.labels[x] for x in (*factors, sum(factors))]
        sizes: dict[int, int] = {}  # labels that are in the same terms count as one
        for label in frozenset().union(*terms):
            places = sum(1 << i for i, term in enumerate(terms) if label in term)
            sizes[places] = sizes.get(places, 1) * self.sizes[label]
        *inputs, output = ({x for x in sizes if x >> i & 1} for i in range(len(terms)))
        search = DynamicProgramming(cost_cap=self.cost(known), search_outer=True)
        path = search(inputs, output, sizes)
        return min(known, self.tree(factors, path), key=self.cost)

    def tree(self, factors: Iterable[int], path: Path) -> _Tree:
        values, tree = list(factors), {}
        for group in path:
            x, *others = (values.pop(i) for i in sorted(group, reverse=True))
            for y in others:
                self.labels[x | y] = frozenset(
                    label
                    for label in self.labels[x] | self.labels[y]
                    if label in self.output or self.holders[label] & ~(x | y)
                )
                tree[x | y] = x, y
                x |= y
            values.append(x)
        return tree

    def path(self, tree: _Tree) -> Path:
        values, path = list(self.operands), []
        for value in sorted(tree):  # a factor's mask is less than its product's
            path.append(tuple(sorted(map(values.index, tree[value]))))
            values = [x for x in values if x not in tree[value]] + [value]
        return tuple(path)

    def pair_cost(self, pair: tuple[int, int]) -> int:
        return prod(map(self.sizes.__getitem__, self.labels[pair[0]] | self.labels[pair[1]]))

    def cost(self, tree: _Tree) -> int:
        return sum(map(self.pair_cost, tree.values()))
