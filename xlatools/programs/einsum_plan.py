"""How an einsum is computed, worked out from shapes alone: sizes, roles, order and cost."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from math import prod
from typing import Any, Literal, NamedTuple, Self

from xlatools import limits
from xlatools.diagnostics import Diagnostic, InputError, Note
from xlatools.programs.einsum_path import Path, PathLike, find_path, left_to_right, read_path
from xlatools.programs.einsum_sizes import Sizes, label_sizes, split_dims
from xlatools.programs.einsum_spec import (
    Labels,
    Spec,
    Term,
    label_name,
    may_have_words,
    rank_fault,
    read_spec,
    read_spec_for,
)
from xlatools.shapes import DType, Shape
from xlatools.shapes.memory import data_bytes
from xlatools.text import counted, listed

Role = Literal["batch", "contracted", "free", "summed", "new"]
Kind = Literal["split", "diagonal", "squeeze", "sum", "dot", "arrange", "merge", "zeros", "convert"]


@dataclass(frozen=True)
class Label:
    name: str
    """A letter or a word. The dimensions of the ellipsis are numbered from 0."""
    size: int
    role: Role
    operands: tuple[int, ...]
    stretched: tuple[int, ...]
    """The operands in which it has size 1, and is broadcast."""
    diagonal: tuple[int, ...]
    """The operands that repeat it."""
    writes_diagonal: bool


class Value(NamedTuple):
    """An operand, `x0`, or the result of a step, `t0`."""

    name: str
    labels: Labels
    shape: Shape
    groups: tuple[Labels, ...] | None = None
    """The labels of each dimension, if the term has groups."""


@dataclass(frozen=True)
class Step:
    kind: Kind
    inputs: tuple[Value, ...]
    result: Value
    flops: int = 0
    dimensions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The dimension numbers of a dot, under HLO's names."""


@dataclass(frozen=True)
class Plan:
    spec: Spec
    operands: tuple[Value, ...]
    split: tuple[tuple[int, ...], ...]
    """The size of each label of each operand: its dimensions, with its groups split."""
    labels: Mapping[int, Label]
    steps: tuple[Step, ...]
    path: Path
    left_to_right_flops: int
    """The cost of pairing the operands in the order that they are written."""

    @property
    def result(self) -> Value:
        return self.steps[-1].result if self.steps else self.operands[0]

    @property
    def flops(self) -> int:
        return sum(step.flops for step in self.steps)

    @property
    def naive_flops(self) -> int:
        """The cost of one nest of loops over all the labels."""
        count = len(self.operands)
        return count * prod(x.size for x in self.labels.values()) if count > 1 else self.flops

    @property
    def largest(self) -> Shape:
        """The largest array that a step makes, the result included."""
        made = (step.result.shape for step in self.steps)
        return max(made, key=lambda shape: shape.size, default=self.result.shape)

    @property
    def notes(self) -> list[Note]:
        """The extensions in use, which are easy to reach by a slip of the finger."""
        labels = self.labels.values()
        uses = []
        if new := [x.name for x in labels if x.role == "new"]:
            uses.append(f"no operand has {listed(new)}, so the output gets size 1 there")
        if repeated := [x.name for x in labels if x.writes_diagonal]:
            uses.append(f"the output repeats {listed(repeated)}, so it is a diagonal among zeros")
        if any(label < 0 and label not in self.result.labels for label in self.labels):
            uses.append("the output has no ellipsis, so those dimensions are summed")
        notes = [Note("extension", f"{use} (NumPy refuses this)") for use in uses]
        if self.is_ambiguous:
            text = f"read as {self.spec}, with a letter for each axis; --words reads words instead"
            notes.append(Note("ambiguous", text))
        return notes

    @property
    def is_ambiguous(self) -> bool:
        """True if the spec was read as letters, although words would suit the operands too."""
        text = self.spec.span.source.text
        if self.spec.has_words or not may_have_words(text):
            return False
        try:
            return read_spec(text, words=True).suits([x.shape.rank for x in self.operands])
        except InputError:
            return False

    def equation(self, step: Step) -> str:
        """A step as an einsum of its own."""

        def axis(labels: Labels) -> str:
            names = self.spec.output.separator.join(self.labels[label].name for label in labels)
            return names if len(labels) == 1 else f"({names})"

        *inputs, output = (
            [*map(axis, zip(x.labels) if x.groups is None else x.groups)]
            for x in (*step.inputs, step.result)
        )
        return self.spec.written(inputs, output)

    def to_json(self) -> dict[str, Any]:
        return {
            "normalized": str(self.spec),
            "shape": str(self.result.shape),
            "flops": self.flops,
            "path": [list(group) for group in self.path],
            "naive_flops": self.naive_flops,
            "left_to_right_flops": self.left_to_right_flops,
            "largest_intermediate": {
                "shape": str(self.largest),
                "elements": self.largest.size,
                "bytes": data_bytes(self.largest),
            },
            "labels": [vars(label) for label in self.labels.values()],
            "steps": [
                {
                    "kind": step.kind,
                    "inputs": [value.name for value in step.inputs],
                    "name": step.result.name,
                    "equation": self.equation(step),
                    "shape": str(step.result.shape),
                    "flops": step.flops,
                    **step.dimensions,
                }
                for step in self.steps
            ],
        }


def plan_einsum(
    spec: str,
    shapes: Sequence[Shape],
    *,
    strict: bool = False,
    words: bool = False,
    accumulate: DType | None = None,
    sizes: Sizes | None = None,
    path: PathLike | None = None,
) -> Plan:
    """Plan an einsum of operands that have one element type. Allocates nothing.

    Sums, products and the result have the type `accumulate`, if one is given. `sizes` has those of
    grouped labels that the shapes leave open. `path` is the order of the products, or a strategy.
    """
    if words:
        read = read_spec(spec, strict=strict, words=True)
    else:
        read = read_spec_for(spec, [shape.rank for shape in shapes], strict=strict)
    _require_operands(read, shapes)
    dtype = accumulate or shapes[0].dtype
    _require_wider(dtype, shapes[0].dtype)
    hidden = read.hidden([shape.rank for shape in shapes])
    order, output = read_path(path, len(shapes)), read.output.labels(max(hidden))
    for term, count in zip((*read.inputs, read.output), (*hidden, max(hidden)), strict=True):
        if (rank := max(len(term.labels(count)), term.least_rank)) > limits.RANK:
            subject = "the output" if term is read.output else f"'{term}'"
            message = f"{subject} has {rank} dimensions, and the limit is {limits.RANK}"
            raise InputError("limit.rank", message, "sum or merge some", term.span)
    operands = tuple(
        Value(f"x{i}", term.labels(count), shape.with_dims(shape.dims), _groups(term, count))
        for i, (term, count, shape) in enumerate(zip(read.inputs, hidden, shapes, strict=True))
    )
    names = {
        label: label_name(label) if label > 0 else _number(label + max(hidden))
        for label in chain(range(-max(hidden), 0), *(x.labels for x in operands), output)
    }
    found = dict.fromkeys(names, 1) | label_sizes(read, shapes, sizes or {})
    split = split_dims(read, shapes, found)
    chosen, in_order = (
        _Steps(dtype, found, output).plan(operands, split, each, _groups(read.output, max(hidden)))
        for each in (order, "left-to-right")
    )
    own = [dict(zip(x.labels, dims, strict=True)) for x, dims in zip(operands, split, strict=True)]
    labels = {
        key: _label(key, name, found[key], operands, own, output) for key, name in names.items()
    }
    flops = sum(step.flops for step in in_order.steps)
    return Plan(read, operands, split, labels, tuple(chosen.steps), chosen.path, flops)


def _groups(term: Term, hidden: int) -> tuple[Labels, ...] | None:
    return tuple(labels for labels, _ in term.dimensions(hidden)) if term.has_groups else None


def _number(position: int) -> str:
    return str(position) if position < 10 else f"({position})"


def _require_operands(spec: Spec, shapes: Sequence[Shape]) -> None:
    if len(shapes) != len(spec.inputs):
        message = f"the einsum has {counted(len(spec.inputs), 'operand')}, but got {counted(len(shapes), 'value')}"
        raise InputError("einsum.operands", message, "give one value for each term", spec.span)
    faults = []
    for i, (term, shape) in enumerate(zip(spec.inputs, shapes, strict=True)):
        if not (shape.is_array and shape.is_bounded):
            message = f"operand {i} is {shape}, not an array of known size"
            faults.append(Diagnostic("einsum.operands", message, "give it sizes", term.span))
        elif shape.rank > limits.RANK:
            message = f"operand {i} has {shape.rank} dimensions, and the limit is {limits.RANK}"
            faults.append(Diagnostic("limit.rank", message, "merge some", term.span))
        elif not term.suits(shape.rank):
            faults.append(rank_fault(term, i, shape, shape.rank))
    if faults:
        raise InputError.of(faults)
    if others := [shape for shape in shapes if shape.dtype is not shapes[0].dtype]:
        message = f"{shapes[0]} and {others[0]} differ in element type"
        raise InputError("einsum.type", message, "convert the operands to one type")
    if shapes[0].dtype is DType.F8E8M0FNU:
        raise InputError("einsum.type", "f8e8m0fnu has no zero to sum from", "use another type")


def _require_wider(dtype: DType, given: DType) -> None:
    holds = {
        "pred": ("unsigned", "signed", "float", "complex"),
        "unsigned": ("unsigned", "signed", "float", "complex"),
        "signed": ("signed", "float", "complex"),
        "float": ("float", "complex"),
        "complex": ("complex",),
    }[given.kind]
    if dtype is given or (
        dtype.kind in holds
        and dtype.bits > given.bits
        and dtype.bits >= 16
        and dtype.real.bits >= given.real.bits
    ):
        return
    message = f"cannot accumulate {given} in {dtype}"
    raise InputError("einsum.type", message, "use a wider type, such as s32 for s8 or f32 for bf16")


def _label(
    key: int,
    name: str,
    size: int,
    operands: Sequence[Value],
    own_sizes: Sequence[Mapping[int, int]],
    output: Labels,
) -> Label:
    holders = {i: x for i, x in enumerate(operands) if key in x.labels}
    role: Role
    if len(holders) > 1:
        role = "batch" if key in output else "contracted"
    else:
        role = "new" if not holders else "free" if key in output else "summed"
    return Label(
        name,
        size,
        role,
        tuple(holders),
        tuple(i for i in holders if own_sizes[i][key] != size),
        tuple(i for i, x in holders.items() if x.labels.count(key) > 1),
        output.count(key) > 1,
    )


class _Steps:
    """Simplifies each operand alone, multiplies them in pairs, and arranges the output."""

    def __init__(self, dtype: DType, sizes: Mapping[int, int], output: Labels) -> None:
        self.dtype, self.sizes, self.output = dtype, sizes, output
        self.steps: list[Step] = []
        self.path: Path = ()

    def plan(
        self,
        operands: Sequence[Value],
        split: Sequence[Sequence[int]],
        order: Path | str,
        groups: tuple[Labels, ...] | None,
    ) -> Self:
        if 0 in self.sizes.values():  # a sum of nothing is 0, even beside an infinite factor
            self.path = left_to_right(len(operands)) if isinstance(order, str) else order
            result = self.add("zeros", operands, self.output)
        else:
            values = [
                self.squeezed(self.diagonal(self.split(x, dims)))
                for x, dims in zip(operands, split, strict=True)
            ]
            result = self.multiplied(values, order)
        if result.labels != self.output:
            result = self.add("arrange", [result], self.output)
        if result.shape.dtype is not self.dtype:
            result = self.add("convert", [result], self.output)
        if groups is not None:
            dims = [prod(self.sizes[label] for label in group) for group in groups]
            self.add("merge", [result], self.output, dims=dims, groups=groups)
        return self

    def multiplied(self, values: Sequence[Value], order: Path | str) -> Value:
        uses = Counter(chain(self.output, *(x.labels for x in values)))
        values = [self.summed(x, uses) for x in values]
        if isinstance(order, str):
            inputs = tuple(frozenset(x.labels) for x in values)
            output = frozenset(self.output).intersection(chain(*inputs))
            order = find_path(order, inputs, output, tuple(self.sizes.items()))
        self.path = order
        # The factor with the earlier operand goes on the left, which often saves a transpose.
        pending = list(enumerate(values))
        for group in order:
            firsts, factors = zip(*sorted(pending[i] for i in group), strict=True)
            pending = [x for i, x in enumerate(pending) if i not in group]
            pending.append((firsts[0], self.product(factors, uses)))
        return pending[0][1]

    def add(
        self,
        kind: Kind,
        inputs: Sequence[Value],
        labels: Iterable[int],
        flops: int = 0,
        dims: Iterable[int] | None = None,
        groups: tuple[Labels, ...] | None = None,
        **dimensions: tuple[int, ...],
    ) -> Value:
        labels = tuple(labels)
        dtype = self.dtype if kind in ("sum", "dot", "zeros", "convert") else inputs[0].shape.dtype
        shape = Shape(dtype, tuple(dims or (self.sizes[label] for label in labels)))
        result = Value(f"t{len(self.steps)}", labels, shape, groups)
        self.steps.append(Step(kind, tuple(inputs), result, flops, dimensions))
        return result

    def split(self, x: Value, dims: Sequence[int]) -> Value:
        return x if x.groups is None else self.add("split", [x], x.labels, dims=dims)

    def diagonal(self, x: Value) -> Value:
        own = dict(zip(x.labels, x.shape.dims, strict=True))
        if len(own) == x.shape.rank:
            return x
        labels = sorted(own, key=lambda label: x.labels.count(label) > 1)
        return self.add("diagonal", [x], labels, dims=[own[label] for label in labels])

    def squeezed(self, x: Value) -> Value:
        """Without the dimensions of size 1 that are broadcast."""
        pairs = zip(x.labels, x.shape.dims, strict=True)
        kept = [label for label, size in pairs if size == self.sizes[label]]
        return x if len(kept) == x.shape.rank else self.add("squeeze", [x], kept)

    def summed(self, x: Value, uses: Counter[int]) -> Value:
        """Without the labels that nothing else has."""
        kept = [label for label in x.labels if uses[label] > 1]
        flops = x.shape.size - prod(self.sizes[label] for label in kept)
        return x if len(kept) == x.shape.rank else self.add("sum", [x], kept, flops)

    def product(self, values: Sequence[Value], uses: Counter[int]) -> Value:
        x, *rest = values
        for y in rest:
            shared = [label for label in x.labels if label in y.labels]
            uses.subtract(shared)
            batch = [label for label in shared if uses[label] > 1]
            contracting = [label for label in shared if uses[label] == 1]
            free = [label for label in x.labels + y.labels if label not in shared]
            numbers = {
                f"{side}_{role}_dims": tuple(map(value.labels.index, labels))
                for role, labels in (("batch", batch), ("contracting", contracting))
                for side, value in (("lhs", x), ("rhs", y))
            }
            flops = 2 * prod(self.sizes[label] for label in shared + free)
            x = self.add("dot", [x, y], batch + free, flops, None, None, **numbers)
        return x
