"""The arrays in a pattern's index, such as `i[:, None]`, `[0, 2]` or `i + 1`, as instructions.

As in JAX, they are broadcast together and stacked, which gives the op's start indices.
"""

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.programs.gather import Axes
from xlatools.programs.gather_idioms import Idiom, elements, integer, is_constant, pattern_error
from xlatools.programs.numeric import broadcast_dims, stretch
from xlatools.programs.subscripts import (
    Given,
    from_start,
    per_dimension,
    resolved,
    stacked,
    subscript,
)
from xlatools.shapes import DType, Shape
from xlatools.shapes.memory import unravel
from xlatools.values.numbers import Untyped

_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Mod: "%", ast.FloorDiv: "//"}
_OPCODES = {"+": "add", "-": "subtract", "*": "multiply"}
_FORMS = "an item is a number, a slice, None, ..., [0, 2], arange(n), i, i[:, 0], i + 1 or i:i+2"


class Starts(NamedTuple):
    """How the start indices are built, where they are not simply the INDICES."""

    module: Module
    """From the pattern's arrays to the start indices."""
    text: str
    """The same in NumPy."""
    axes: tuple[Axes, ...] | None
    """For each array, the operand dimensions that it indexes. None if one enters arithmetic."""
    subscript: str | None = None
    """The pattern's index in plain NumPy, if that can say it."""


class Term(NamedTuple):
    node: Node
    text: str
    """The expression in NumPy."""
    names: frozenset[str] = frozenset()
    part: tuple[int, int] | None = None
    """If it is one number of each index vector in an array: the vectors' dimension, and which."""


def index_names(node: ast.expr | None) -> list[str]:
    """The arrays that an index names, in the order in which they first appear."""
    match node:
        case ast.Name(name):
            return [name]
        case ast.Tuple(parts):
            return [*dict.fromkeys(name for part in parts for name in index_names(part))]
        case ast.BinOp(left, _, right):
            return index_names(ast.Tuple([left, right]))
        case ast.Subscript(x) | ast.Slice(x) | ast.Call(ast.Attribute(x, "unsqueeze")):
            return index_names(x)
    return []


class Terms:
    """Builds a pattern's index expressions from one array for each name, or one for them all.

    `masks` has the shape of each mask among the arrays; its array holds its `np.argwhere`.
    """

    def __init__(
        self, idiom: Idiom, operand: Shape, arrays: Sequence[Shape], masks: Mapping[str, Shape]
    ) -> None:
        self.idiom, self.operand, self.arrays, self.masks = idiom, operand, arrays, masks
        self.b, self.is_computed = Builder("starts"), False
        numbers = (abs(integer(x) or 0) for x in ast.walk(idiom.index) if isinstance(x, ast.expr))
        if (most := max(operand.size, 0, *operand.dims, *numbers)) >= 1 << 63:
            raise self.error(None, f"{most} does not fit in s64", "use a smaller number")
        is_wide = most >= 1 << 31 or any(x.dtype.bits > 32 or x.dtype is DType.U32 for x in arrays)
        self.dtype = DType.S64 if is_wide else DType.S32
        names = index_names(idiom.index)
        self.names = names if len(names) == len(arrays) else ["i"]
        self.named = {n: self.parameter(n, x) for n, x in zip(self.names, arrays, strict=True)}
        if len(names) > len(arrays):
            if arrays[0].dims[-1:] != (len(names),):
                message = f"the pattern uses {len(names)} numbers of each index in {arrays[0]}"
                hint = f"give them a last dimension of size {len(names)}, or a VALUE for each name"
                raise self.error(None, message, hint)
            whole = self.named["i"]
            self.named = {n: self.cut(whole, [..., k], f"..., {k}") for k, n in enumerate(names)}

    def parameter(self, name: str, shape: Shape) -> Term:
        x = self.b.parameter(Shape(shape.dtype, shape.dims), name if name.isascii() else "indices")
        if shape.dtype is DType.U64:
            x = self.b.apply("minimum", x, DType.S64.bounds[1])
        return Term(self.b.convert(x, self.dtype), name, frozenset([name]), (shape.rank, 0))

    def term(self, node: ast.expr, size: int | None) -> Term:
        """The value of an expression that indexes a dimension of this size."""
        b = self.b
        match node:
            case ast.Name(name) if name not in self.masks:
                return self.named[name]
            case ast.BinOp(left, op, right) if type(op) in _SIGNS:
                x, y = self.term(left, size), self.term(right, size)
                self.is_computed |= bool(x.names | y.names)
                if any(a.dtype not in (DType.S32, DType.S64) for a in self.arrays):
                    raise self.error(node, "arithmetic needs s32 or s64 indices", "convert them")
                dims, sign = self.broadcast([x, y]), _SIGNS[type(op)]
                p, q = stretch(b, x.node, dims), stretch(b, y.node, dims)
                if sign in _OPCODES:
                    result = b.op(_OPCODES[sign], p, q)
                elif (integer(right) or 0) > 0:  # Python rounds down
                    rest = from_start(b, b.op("remainder", p, q), q)
                    result = rest if sign == "%" else b.op("divide", b.op("subtract", p, rest), q)
                else:
                    raise self.error(right, "a divisor must be a positive number", "write it out")
                return Term(result, f"({x.text} {sign} {y.text})", x.names | y.names)
            case ast.Subscript(array, index):
                items = [*map(self.plain_item, elements(index))]
                text = ", ".join(map(ast.unparse, elements(index))) or "()"
                return self.cut(self.term(array, size), items, text, node)
            case ast.Call(ast.Attribute(array, "unsqueeze"), [where], []):
                x, axis = self.term(array, size), integer(where)
                if axis is not None and -(rank := x.node.shape.rank + 1) <= axis < rank:
                    before = [slice(None)] * (axis % rank)
                    return self.cut(x, [*before, None], ":, " * len(before) + "None")
            case ast.Call(ast.Name("arange" | "range") | ast.Attribute(_, "arange"), ends, []):
                numbers = [self.count(end, size if len(ends) == 1 else None) for end in ends]
                if 1 <= len(numbers) <= 3 and numbers[2:] != [0]:
                    return self.steps(range(*numbers))
        if (found := literal(node)) and all(type(n) is int for n in found.numbers):
            return self.constant(found)
        raise self.error(node, "this item is not supported", _FORMS)

    def constant(self, x: Untyped) -> Term:
        rows = [*map(str, x.numbers)]
        for size in x.dims[::-1] if rows else ():
            rows = [f"[{', '.join(rows[k : k + size])}]" for k in range(0, len(rows), size)]
        shape = Shape(self.dtype, x.dims)
        if not rows:
            return Term(self.b.full(shape), f"np.zeros({x.dims}, int)")
        node = self.b.literal(shape, rows[0].replace("[", "{").replace("]", "}"))
        return Term(node, f"np.array({rows[0]})" if x.dims else rows[0])

    def steps(self, steps: range) -> Term:
        b, count = self.b, max(0, -((steps.start - steps.stop) // steps.step))
        x = b.iota([count], 0, self.dtype)
        x = x if steps.step == 1 else b.apply("multiply", x, steps.step)
        x = b.apply("add", x, steps.start) if steps.start else x
        ends = [count] if steps == range(count) else [steps.start, steps.stop, steps.step]
        return Term(x, f"np.arange({', '.join(map(str, ends))})")

    def count(self, node: ast.expr, unknown: int | None) -> int:
        """An argument of `arange`. A name such as `n` is `unknown`; `len(y)` is `len(x)`."""
        match node:
            case ast.Call(ast.Name("len"), [ast.Name(name)], []):
                axis: int | None = 0
            case ast.Subscript(ast.Attribute(ast.Name(name), "shape"), index):
                axis = integer(index)
            case ast.Call(ast.Attribute(ast.Name(name), "size"), [index], []):
                axis = integer(index)
            case ast.Attribute(ast.Name(name), "size") if name in self.named:
                return self.named[name].node.shape.size
            case ast.Name() | ast.Attribute() if unknown is not None:
                return unknown
            case _:
                name, axis = "", None
        dims = self.named[name].node.shape.dims if name in self.named else self.operand.dims
        if axis is not None and -len(dims) <= axis < len(dims):
            return dims[axis]
        return self.number(node)

    def number(self, node: ast.expr) -> int:
        if (found := integer(node)) is None:
            raise self.error(node, "this must be a number", "write it out")
        return found

    def plain_item(self, node: ast.expr) -> Given:
        if isinstance(node, ast.Slice):
            ends = (node.lower, node.upper, node.step)
            return slice(*(x and (None if is_constant(x, None) else self.number(x)) for x in ends))
        if is_constant(node, None) or is_constant(node, ...):
            return None if is_constant(node, None) else ...
        return self.number(node)

    def cut(self, x: Term, given: Sequence[Given], text: str, at: ast.expr | None = None) -> Term:
        """`x[given]`, where `text` spells `given`."""
        shape = x.node.shape
        try:
            items = resolved(given, shape)
        except InputError:
            raise self.error(at, f"{shape} has no such part", "check its shape") from None
        pairs = enumerate(zip(per_dimension(items), shape.dims, strict=True))
        cuts = [(axis, item) for axis, (item, size) in pairs if item != range(size)]
        part = None
        if x.part and x.text in self.names and None not in items and len(cuts) == 1:
            part = (cuts[0][0], cuts[0][1]) if isinstance(cuts[0][1], int) else None
        return Term(subscript(self.b, x.node, items=items), f"{x.text}[{text}]", x.names, part)

    def mask(self, node: ast.expr) -> tuple[Axes, list[Term]] | None:
        """A mask's dimensions, and the positions in each at which it is true."""
        if isinstance(node, ast.Name) and (shape := self.masks.get(node.id)):
            parts = (self.cut(self.named[node.id], [..., k], "") for k in range(shape.rank))
            texts = (f"np.nonzero({node.id})[{k}]" for k in range(shape.rank))
            return shape.dims, [Term(x.node, t, x.names) for x, t in zip(parts, texts, strict=True)]
        if (x := literal(node)) and x.dims and x.default_type is DType.PRED:
            places = [unravel(k, x.dims) for k, is_true in enumerate(x.numbers) if is_true]
            columns = ([place[axis] for place in places] for axis in range(len(x.dims)))
            return x.dims, [self.constant(Untyped.of(column)) for column in columns]
        return None

    def broadcast(self, terms: Sequence[Term]) -> Axes:
        return broadcast_dims([term.node.shape for term in terms])

    def starts(self, columns: Mapping[int, Term], dims: Sequence[int]) -> Starts:
        """The terms for some operand dimensions, stacked, with more or fewer dimensions of size 1."""
        if self.arrays and not any(term.names for term in columns.values()):
            hint = "name them, as in 'x[:, i]', or leave INDICES out"
            raise self.error(None, "the pattern never uses the indices", hint)
        if dynamic := [x for x in self.arrays if not x.is_static]:
            message = f"this pattern cannot take dynamic indices, such as {dynamic[0]}"
            raise self.error(None, message, "give them a fixed size")
        terms = list(columns.values())
        text = ", ".join(term.text for term in terms)
        if len(terms) > 1:
            x = stacked(self.b, [term.node for term in terms])
            text = f"np.stack(np.broadcast_arrays({text}), -1)"
        elif terms:
            x = terms[0].node
        else:
            x, text = self.b.full(Shape(self.dtype, tuple(dims))), f"np.zeros({tuple(dims)}, int)"
        if x.shape.dims != tuple(dims):
            x, text = self.b.reshape(x, dims), f"np.reshape({text}, {tuple(dims)})"
        axes = tuple(tuple(a for a in columns if n in columns[a].names) for n in self.names)
        return Starts(self.b.module(x), text, None if self.is_computed else axes)

    def error(self, node: ast.expr | None, message: str, hint: str) -> InputError:
        return pattern_error(self.idiom.text, node, message, hint)


def literal(node: ast.expr) -> Untyped | None:
    """The numbers in `-1`, `[0, 2]` or `np.array([[0], [2]])`; None for any other expression."""
    match node:
        case ast.Call(ast.Attribute(_, "array" | "asarray" | "tensor"), [inner], []):
            node = inner
    try:
        return Untyped.of(ast.literal_eval(node))
    except (ValueError, TypeError, InputError):
        return None
