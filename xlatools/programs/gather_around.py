"""The instructions around a gather or a scatter that give it a library's meaning.

They are those that JAX adds: a select for negative indices, and a mask or a clamp for the mode.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import nan, prod

from xlatools.builder import Builder, Node, Scope
from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.programs.gather import GatherNumbers, Meaning
from xlatools.programs.gather_windows import Windows
from xlatools.programs.subscripts import from_start
from xlatools.shapes import DType, Shape
from xlatools.text import braced


def surrounded(
    bare: Module, meaning: Meaning, parameters: Sequence[Shape], starts: Module | None
) -> tuple[Module, list[str]]:
    """A module that `gather` or `scatter` made, with this meaning, and each added step in words.

    `parameters` are the new module's. Their element types may be narrower than the op's, and a
    scatter may see its operand flattened, or only the leading elements of it. `starts` makes
    the op's indices from the parameters between the operand and the updates.
    """
    around = _Around(bare, meaning)
    return around.module(parameters, starts), around.steps


class _Around:
    def __init__(self, bare: Module, meaning: Meaning) -> None:
        self.w, self.meaning, self.root = Windows(bare, meaning), meaning, bare.entry.root
        self.steps: list[str] = []
        called = {c.name: c for c in bare.computations.values() if c is not bare.entry}
        combiner = self.root.attributes.get("to_apply")
        self.b = Builder("main", Scope(Module(combiner, called, combiner) if combiner else None))
        self.sizes = [self.w.operand.dims[axis] for axis in self.w.mapped]
        self.lasts = [self.w.last_starts[axis] for axis in self.w.mapped]

    def module(self, parameters: Sequence[Shape], starts: Module | None) -> Module:
        b, w, dtype = self.b, self.w, self.w.operand.dtype
        names = [x.name for x in starts.entry.parameters] if starts else ["indices"]
        whole, *rest = map(b.parameter, parameters, ("operand", *names, "updates"))
        i, updates = self.built(starts, rest) if starts else rest[0], rest[len(names) :]
        x, is_cut = whole, whole.shape.size != w.operand.size
        if whole.shape.dims != w.operand.dims:
            cuts = dict(enumerate(map(range, w.operand.dims)))
            x = b.slice(whole, cuts) if is_cut else b.reshape(whole, w.operand.dims)
            self.steps.append(f"before: {x.opcode} makes x {x.shape}; the result is put back")
        if any(node.shape.dtype is not dtype for node in (x, *updates)):
            x, *updates = (b.convert(node, dtype) for node in (x, *updates))
            self.steps.append(f"before: convert gives x and u their common type, {dtype}")
        if w.indices.size and 0 in self.sizes:
            message = f"{w.operand} has no element to pick"
            raise InputError("index.range", message, "index a dimension that is not empty")
        if w.indices.size:
            i = self.starts(i)
        result = b.op(self.root.opcode, x, i, *updates, shape=None, **self.root.attributes)
        if w.is_gather and w.outside == "fill" and w.indices.size:
            result = self.filled(result, i)
        if parameters[0].dtype is not dtype:
            result = b.convert(result, parameters[0].dtype)
            self.steps.append(
                f"after: convert gives the result the type of x, {parameters[0].dtype}"
            )
        if is_cut:
            corner = [b.scalar(0, DType.S32)] * whole.shape.rank
            result = b.op("dynamic-update-slice", whole, result, *corner)
        return b.module(result if w.is_gather else b.reshape(result, whole.shape.dims))

    def built(self, starts: Module, arrays: Sequence[Node]) -> Node:
        """The result of `starts`, whose instructions are copied."""
        made = dict(zip((x.name for x in starts.entry.parameters), arrays, strict=False))
        for x in starts.entry.feeding([starts.entry.root.name]):
            if x.name not in made:
                name = self.b.scope.fresh(x.opcode, numbered=True)
                operands = tuple(made[operand].name for operand in x.operands)
                made[x.name] = self.b.add(replace(x, name=name, operands=operands))
        return made[starts.entry.root.name]

    def starts(self, i: Node) -> Node:
        """The indices that the op gets."""
        b, w, dtype = self.b, self.w, i.shape.dtype
        is_signed = dtype.kind == "signed"
        if dtype.is_narrow or max(self.sizes) > dtype.bounds[1]:
            i = b.convert(
                i, DType.integer(32 if max(self.sizes) < 1 << 31 else 64, signed=is_signed)
            )
            self.steps.append(f"before: convert widens the indices to {i.shape.dtype}")
        if w.outside == "wrap":
            i = b.op("remainder", i, self.vectors(i, self.sizes))
            self.steps.append("before: remainder divides each index by its dimension's size")
        if self.meaning.from_end and is_signed:
            i = from_start(b, i, self.vectors(i, self.sizes))
            self.steps.append("before: select adds its dimension's size to a negative index")
        if w.outside == "clip" and not w.is_gather:
            i = b.op("clamp", self.vectors(i, [0]), i, self.vectors(i, self.lasts))
            self.steps.append("before: clamp moves each index into range")
        if w.keeps_last and prod(w.batch_dims) > 1:
            i = self.without_repeats(i)
            self.steps.append(
                "before: another scatter and a gather find the last of each repeated index, and "
                "select moves the others out of range, so that they are dropped"
            )
        return i

    def vectors(self, i: Node, numbers: Sequence[int]) -> Node:
        """An array like the indices, in which every index vector is `numbers`."""
        b, dtype = self.b, i.shape.dtype
        if len(set(numbers)) == 1:
            return self.spread(b.scalar(numbers[0], dtype), i.shape, [])
        vector = b.literal(Shape(dtype, (len(numbers),)), braced(numbers))
        return self.spread(vector, i.shape, [self.w.op.index_vector_dim])

    def spread(self, x: Node, like: Shape, axes: Sequence[int]) -> Node:
        """A broadcast that keeps dynamic dimensions."""
        if len(axes) == like.rank:
            return x
        return self.b.op("broadcast", x, shape=like.with_dtype(x.shape.dtype), dimensions=axes)

    def without_repeats(self, i: Node) -> Node:
        """Of equal indices, all but the last are put out of range."""
        b, w, count = self.b, self.w, prod(self.w.batch_dims)
        if w.op.indices_are_sorted:
            message = "NumPy's assignment cannot promise that its indices are sorted"
            raise InputError("usage", message, "drop the promise, or write x.at[i].set(u)")
        dtype, rank = DType.S32 if count < 1 << 31 else DType.S64, w.operand.rank
        turns = b.reshape(b.iota([count], 0, dtype), w.batch_dims)
        dims = [n if a in (*w.mapped, *w.pairs) else 1 for a, n in enumerate(w.operand.dims)]
        cells = GatherNumbers(
            (),
            tuple(axis for axis in range(rank) if axis not in w.pairs),
            w.mapped,
            tuple(w.pairs) or None,
            tuple(w.pairs.values()) or None,
            w.op.index_vector_dim,
            (1,) * rank,
        )
        operands = b.full(Shape(dtype, tuple(dims))), i, turns
        latest = b.combiner("maximum", dtype)
        lasts = b.op("scatter", *operands, **vars(cells.as_scatter()), to_apply=latest)
        is_last = b.compare(b.op("gather", lasts, i, **vars(cells)), "EQ", turns)
        mask = self.spread(is_last, i.shape, w.batch_axes)
        return b.op("select", mask, i, self.vectors(i, self.sizes))

    def filled(self, result: Node, i: Node) -> Node:
        b, w, dtype = self.b, self.w, result.shape.dtype
        low, high = self.vectors(i, [0]), self.vectors(i, self.lasts)
        inside = b.op("and", b.compare(i, "GE", low), b.compare(i, "LE", high))
        inside = b.reduce(inside, [a for a in range(i.shape.rank) if a not in w.batch_axes], "and")
        fill = b.scalar(_fill_value(self.meaning.fill_value, dtype), dtype)
        self.steps.append(f"after: select puts {fill.literal} where an index is out of range")
        mask = self.spread(inside, result.shape, list(w.batch_places.values()))
        return b.op("select", mask, result, self.spread(fill, result.shape, []))


def _fill_value(given: complex | None, dtype: DType) -> complex:
    """JAX's default is NaN, the lowest signed integer, the highest unsigned one, or true."""
    if dtype.is_inexact:
        fits = dtype.is_complex or not isinstance(given, complex)
        value = nan if given is None else given
    else:
        low, high = dtype.bounds
        value = (low or high) if given is None else given
        fits = value == value.real and low <= value.real <= high and value.real % 1 == 0
    if not fits:
        message = f"the fill value {value} does not fit in {dtype}"
        raise InputError("value.range", message, "give a value of the operand's type")
    return value
