"""The arithmetic of fused attention, for every library that has it.

Arrays have the dimensions (batch, head, position, feature), and results are f32.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.passes.library.matrices import stretched
from xlatools.passes.loops import counted_loop, row_at, with_row_at
from xlatools.shapes import DType, Shape

_MOST_SCORES = 2**26
"""How many scores may exist at once. A real kernel never holds them all either."""

_LOWEST = -3.4028234e38
_ROWS = (0, 1, 2)
"""The dimensions of the scores, apart from the keys'."""

_Arrays = dict[str, Node]
_PER_QUERY = ("query", "bias", "first", "last", "log_sums", "means", "gradient")


class Sequences(NamedTuple):
    """Where the sequences lie among the queries or the keys: s32 arrays of (batch, sequence)."""

    starts: Node
    lengths: Node

    @staticmethod
    def padded(b: Builder, lengths: Node) -> "Sequences":
        """One sequence at the start of each batch element."""
        lengths = b.reshape(lengths, (lengths.shape.size, 1))
        return Sequences(b.full(lengths.shape.without_layout()), lengths)


class Mask(NamedTuple):
    """Which keys a query attends to."""

    sequences: Sequence[Sequences] = ()
    """The queries' and the keys', if they do not fill their arrays. Any numbers are safe here."""
    left: int | None = None
    right: int | None = None
    """How far a query sees to either side of the diagonal. A causal mask has `right` 0."""
    is_bottom_right: bool = False
    """True if the diagonal joins the ends of the two sequences, instead of their starts."""

    def key_ranges(self, b: Builder, batch: int, queries: int, keys: int) -> _Arrays:
        """The `first` and the `last` key of each query. The last is the less if it has none."""
        if not self.sequences and self.left is None and self.right is None:
            return {}
        ours, theirs = self.sequences or (
            Sequences.padded(b, b.full(Shape(DType.S32, (batch,)), n)) for n in (queries, keys)
        )
        dims = (batch, 1, queries, ours.starts.shape.dims[1])
        start, length, key_start, key_length = (
            b.broadcast(x, dims, (0, 3)) for x in (*ours, *theirs)
        )
        at = b.op("subtract", b.iota(dims, 2), start)
        is_inside = b.op("and", b.compare(at, "GE", 0), b.compare(at, "LT", length))
        if self.is_bottom_right:
            at = b.op("add", at, b.op("subtract", key_length, length))
        first, last = b.full(at.shape), b.apply("subtract", key_length, 1)
        if self.left is not None:
            first = b.op("maximum", first, b.apply("subtract", at, min(self.left, queries + keys)))
        if self.right is not None:
            last = b.op("minimum", last, b.apply("add", at, min(self.right, queries + keys)))
        first, last = (b.op("add", x, key_start) for x in (first, last))
        return {
            "first": b.reduce(b.apply("select", is_inside, first, keys), [3], "minimum"),
            "last": b.reduce(b.apply("select", is_inside, last, -1), [3], "maximum"),
        }


class Forward(NamedTuple):
    """A query that attends to nothing has an output of 0. The statistics have no features."""

    output: Node
    log_sums: Node
    """The logarithm of the softmax's denominator."""
    peaks: Node
    """The largest score."""


class Gradients(NamedTuple):
    query: Node
    key: Node
    value: Node
    bias: Node | None
    sinks: Node | None


class Attention(NamedTuple):
    """softmax(scale * query key + bias) value. Each head of the keys serves a group of queries."""

    query: Node
    key: Node
    value: Node
    scale: float
    mask: Mask
    bias: Node | None = None
    """The bias's axes are (batch, head, query, key), and a size of 1 is broadcast."""
    sinks: Node | None = None
    """For each head, one more score, which has no value."""
    no_statistic: float = -inf
    """The statistics of a query whose mask leaves it no key."""

    def forward(self, b: Builder) -> Forward:
        arrays, rows = self._arrays(b), self.query.shape.dims[:3]
        shapes = [(*rows, self.value.shape.dims[3]), rows, rows]
        return Forward(*_in_blocks(b, self._forward, arrays, shapes))

    def backward(self, b: Builder, output: Node, log_sums: Node, gradient: Node) -> Gradients:
        """From the forward call's results, which ring attention merges from several calls."""
        output, gradient = (b.convert(x, DType.F32) for x in (output, gradient))
        means = b.reduce(b.op("multiply", gradient, output), [3])
        log_sums = b.apply("maximum", log_sums, _LOWEST)
        arrays = self._arrays(b) | {"log_sums": log_sums, "means": means, "gradient": gradient}
        names = [name for name in ("query", "key", "value", "bias") if name in arrays]
        shapes = [arrays[name].shape.dims for name in names]
        query, key, value, *bias = _in_blocks(b, self._backward, arrays, shapes)
        sinks = None
        if self.sinks:
            shifted = b.op("subtract", b.broadcast(self.sinks, means.shape.dims, [1]), log_sums)
            weights = b.op("exponential", b.apply("minimum", shifted, 0))
            sinks = b.op("negate", b.reduce(b.op("multiply", weights, means), [0, 2]))
        key, value = (b.reduce(b.reshape(x, self._grouped(x)), [2]) for x in (key, value))
        return Gradients(query, key, value, bias[0] if bias else None, sinks)

    def _grouped(self, like: Node) -> tuple[int, ...]:
        """The dimensions of keys or values that are repeated for each head of their group."""
        batch, groups = self.key.shape.dims[:2]
        return (batch, groups, self.query.shape.dims[1] // groups, *like.shape.dims[2:])

    def _arrays(self, b: Builder) -> _Arrays:
        batch, heads, queries, _ = self.query.shape.dims
        if self.bias and self.bias.shape.rank != 4:
            raise ValueError(f"the bias is {self.bias.shape}")
        arrays = self.mask.key_ranges(b, batch, queries, self.key.shape.dims[2])
        for name, x in (("key", self.key), ("value", self.value)):
            repeated = b.broadcast(b.convert(x, DType.F32), self._grouped(x), (0, 1, 3, 4))
            arrays[name] = b.reshape(repeated, (batch, heads, *x.shape.dims[2:]))
        others = {"query": self.query, "bias": self.bias, "sinks": self.sinks}
        return arrays | {name: b.convert(x, DType.F32) for name, x in others.items() if x}

    def _rounded(self, b: Builder, x: Node) -> Node:
        """Tensor cores take their inputs in the type of the operands."""
        return b.convert(b.convert(x, self.query.shape.dtype), DType.F32)

    def _scores(self, b: Builder, x: _Arrays) -> Node:
        scores = b.apply("multiply", _product(b, x["query"], 3, x["key"], 3), self.scale)
        batch, _, queries, keys = dims = scores.shape.dims
        if "bias" in x:
            scores = b.op("add", scores, stretched(b, x["bias"], dims))
        if "first" not in x:
            return scores
        at = b.iota((batch, 1, queries, keys), 3)
        first, last = (b.broadcast(x[end], at.shape.dims, _ROWS) for end in ("first", "last"))
        is_seen = b.op("and", b.compare(at, "GE", first), b.compare(at, "LE", last))
        return b.apply("select", stretched(b, is_seen, dims), scores, -inf)

    def _forward(self, b: Builder, x: _Arrays) -> list[Node]:
        scores = self._scores(b, x)
        peaks = b.reduce(scores, [3], "maximum")
        sinks = b.broadcast(x["sinks"], peaks.shape.dims, [1]) if "sinks" in x else None
        if sinks:
            peaks = b.op("maximum", peaks, sinks)
        shift = b.apply("maximum", peaks, _LOWEST)
        terms = b.op("exponential", _by_row(b, "subtract", scores, shift))
        sums = b.reduce(terms, [3])
        if sinks:
            sums = b.op("add", sums, b.op("exponential", b.op("subtract", sinks, shift)))
        sums = b.apply("select", b.compare(sums, "EQ", 0), 1, sums)
        output = _by_row(b, "divide", _product(b, self._rounded(b, terms), 3, x["value"], 2), sums)
        statistics = [b.op("add", peaks, b.op("log", sums)), peaks]
        if "first" in x:
            has_keys = stretched(b, b.compare(x["first"], "LE", x["last"]), peaks.shape.dims)
            statistics = [b.apply("select", has_keys, s, self.no_statistic) for s in statistics]
        return [output, *statistics]

    def _backward(self, b: Builder, x: _Arrays) -> list[Node]:
        weights = b.op("exponential", _by_row(b, "subtract", self._scores(b, x), x["log_sums"]))
        of_weights = _product(b, x["gradient"], 3, x["value"], 3)
        of_scores = b.op("multiply", weights, _by_row(b, "subtract", of_weights, x["means"]))
        of_product = self._rounded(b, b.apply("multiply", of_scores, self.scale))
        results = [
            _product(b, of_product, 3, x["key"], 2),
            _product(b, of_product, 2, x["query"], 2),
            _product(b, self._rounded(b, weights), 2, x["gradient"], 2),
        ]
        if "bias" in x:
            dims = x["bias"].shape.dims
            shared = [axis for axis, size in enumerate(dims) if size == 1]
            results.append(b.reshape(b.reduce(of_scores, shared), dims))
        return results


def product_flops(scores: int, key_features: int, value_features: int, is_backward: bool) -> int:
    """The FLOPs of the products alone: two going forward, and five going backward."""
    of_keys, of_values = (3, 2) if is_backward else (1, 1)
    return 2 * scores * (of_keys * key_features + of_values * value_features)


def _product(b: Builder, x: Node, x_axis: int, y: Node, y_axis: int) -> Node:
    """For each batch and head."""
    return b.op(
        "dot",
        x,
        y,
        lhs_batch_dims=(0, 1),
        rhs_batch_dims=(0, 1),
        lhs_contracting_dims=[x_axis],
        rhs_contracting_dims=[y_axis],
    )


def _by_row(b: Builder, opcode: str, x: Node, rows: Node) -> Node:
    return b.op(opcode, x, b.broadcast(rows, x.shape.dims, _ROWS))


def _in_blocks(
    b: Builder,
    step: Callable[[Builder, _Arrays], list[Node]],
    arrays: _Arrays,
    shapes: Sequence[tuple[int, ...]],
) -> list[Node]:
    """`step` for as many queries at a time as memory allows.

    Its results are joined along the queries. Those that have their whole shape are summed.
    """
    batch, heads, queries, _ = arrays["query"].shape.dims
    most = max(1, _MOST_SCORES // max(1, batch * heads * arrays["key"].shape.dims[2]))
    if queries <= most:
        return step(b, arrays)
    size = next(size for size in range(most, 0, -1) if queries % size == 0)
    cut = [name for name in _PER_QUERY if name in arrays and arrays[name].shape.dims[2] > 1]

    def blocks(body: Builder, x: Node) -> Node:
        dims = x.shape.dims
        return body.reshape(x, (*dims[:2], queries // size, size, *dims[3:]))

    def one_block(body: Builder, i: Node, state: list[Node]) -> list[Node]:
        whole, totals = dict(zip(arrays, state, strict=False)), state[len(arrays) :]
        block = whole | {name: row_at(body, blocks(body, whole[name]), 2, i) for name in cut}
        return [*whole.values()] + [
            body.op("add", total, part)
            if part.shape.dims == total.shape.dims
            else body.reshape(with_row_at(body, blocks(body, total), 2, i, part), total.shape.dims)
            for total, part in zip(totals, step(body, block), strict=True)
        ]

    zeros = [b.full(Shape(DType.F32, dims)) for dims in shapes]
    return counted_loop(b, queries // size, [*arrays.values(), *zeros], one_block)[len(arrays) :]
