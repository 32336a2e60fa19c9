"""Tensor networks as einsums, and the cost of their cheapest order by exhaustive search."""

from itertools import combinations
from math import prod
from typing import NamedTuple


class Network(NamedTuple):
    terms: list[list[int]]
    output: list[int]
    sizes: list[int]

    @property
    def spec(self):
        *terms, output = (" ".join(f"a{x}" for x in term) for term in (*self.terms, self.output))
        return f"{', '.join(terms)} -> {output}"

    @property
    def values(self):
        return [f"f32{[self.sizes[x] for x in term]}".replace(" ", "") for term in self.terms]


def random_network(rng, operands):
    """With labels in one operand or many, diagonals, scalars, outputs and disconnected parts."""
    largest = rng.choice([4, 30, 1000, 1000])
    sizes = [round(largest ** rng.random()) for _ in range(rng.randint(3, 2 * operands))]
    terms = [[] for _ in range(operands)]
    for label in range(len(sizes)):
        for term in rng.choices(terms, k=rng.choice([1, 2, 2, 2, 2, 3, 4])):
            if len(term) < 5:
                term.append(label)
    used, share = sorted({x for term in terms for x in term}), rng.choice([0, 0.15, 0.4])
    return Network(terms, [x for x in used if rng.random() < share], sizes)


def chain(rng, operands):
    sizes = [rng.randint(2, 1000) for _ in range(operands + 1)]
    return Network([[i, i + 1] for i in range(operands)], [0, operands], sizes)


def graph(rng, operands, edges, largest):
    terms = [[x for x, edge in enumerate(edges) if i in edge] for i in range(operands)]
    return Network(terms, [], [rng.randint(2, largest) for _ in edges])


def lattice(rng, operands):
    width = round(operands**0.5)
    edges = [(i, i + 1) for i in range(operands - 1) if (i + 1) % width]
    return graph(rng, operands, edges + [(i, i + width) for i in range(operands - width)], 8)


def dense(rng, operands):
    return graph(rng, operands, rng.sample(list(combinations(range(operands), 2)), 3 * operands), 3)


def star(rng, operands):
    """Matrices that share one summed label, each with a vector."""
    arms = range(1, operands // 2 + 1)
    sizes = [rng.randint(2, 1000) for _ in range(len(arms) + 1)]
    return Network([[0, i] for i in arms] + [[i] for i in arms], [], sizes)


def least_flops(network):
    """Tries every split of every subset. A product counts 2, and an addition within an operand 1."""
    terms = [set(term) for term in network.terms]
    labels, cost = {}, {}

    def size(labels):
        return prod(network.sizes[x] for x in labels)

    for subset in range(1, 1 << len(terms)):
        inside, outside = set(), set(network.output)
        for i, term in enumerate(terms):
            (inside if subset >> i & 1 else outside).update(term)
        labels[subset] = inside & outside
        costs, x = [], subset
        while (x := (x - 1) & subset) > (y := subset ^ x):
            costs.append(cost[x] + cost[y] + 2 * size(labels[x] | labels[y]))
        cost[subset] = min(costs, default=size(inside) - size(labels[subset]))
    return cost[subset]
