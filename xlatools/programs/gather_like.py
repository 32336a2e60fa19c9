"""A gather's dimension numbers from NumPy-style indexing, such as `x[:, i]` or `x[i, 1::2]`.

The rule is JAX's. A slice of step 1 is a dimension of the window. Every other item is an array of
positions, and these broadcast to the start indices. Where the INDICES are such starts already, the
op takes them as they are.
"""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from xlatools.programs.gather import Axes, GatherNumbers
from xlatools.programs.gather_calls import Reading, call_reading
from xlatools.programs.gather_idioms import (
    Idiom,
    elements,
    integer,
    is_constant,
    pattern_error,
    read_idiom,
)
from xlatools.programs.gather_starts import Term, Terms, index_names, literal
from xlatools.programs.numeric import batch_position, broadcast_dims
from xlatools.programs.subscripts import require_in_range
from xlatools.shapes import Shape
from xlatools.text import counted
from xlatools.values.numbers import Untyped


class _Item(NamedTuple):
    """What the pattern takes from one dimension of the operand. None and ... have no axis."""

    kind: Literal["window", "pick", "steps", "new", "dots"]
    text: str
    axis: int | None = None
    start: Term | None = None
    size: int = 1
    """The size of a window, or the number of steps."""


def gather_like(pattern: str, operand: Shape, indices: Shape) -> GatherNumbers:
    """The numbers that make a gather give the pattern's result for indices from 0 to the last.

    With several names, as in `x[i, j]`, the last dimension of the indices holds one number for
    each, in the order in which they appear. The pattern is parsed, and never run.
    """
    idiom = read_idiom(pattern)
    read = reading(idiom, operand, [indices], {})
    if read.starts or (read.operand.dims, read.indices.dims) != (operand.dims, indices.dims):
        message = (
            f"this is one gather only for an operand {read.operand} and indices {read.indices}"
        )
        hint = f"pass {read.starts.text}" if read.starts else "give the arrays those shapes first"
        raise pattern_error(idiom.text, None, message, hint)
    return read.numbers


def reading(
    idiom: Idiom, operand: Shape, arrays: Sequence[Shape], masks: Mapping[str, Shape]
) -> Reading:
    """The gather for a pattern and its arrays of indices, which are as `Terms` takes them."""
    if idiom.kind != "subscript" and isinstance(idiom.index, ast.Name):
        return call_reading(idiom, operand, arrays[0])
    terms = Terms(idiom, operand, arrays, masks)
    if idiom.kind == "subscript":
        return _Pattern(terms).reading()
    term = terms.term(idiom.index, None)
    read = call_reading(idiom, operand, term.node.shape)
    starts = terms.starts({0: term}, read.indices.dims)
    axes = starts.axes and tuple(read.numbers.start_index_map or () for _ in starts.axes)
    return read._replace(starts=starts._replace(axes=axes))


class _Pattern:
    def __init__(self, terms: Terms) -> None:
        self.terms, self.operand, self.error = terms, terms.operand, terms.error
        self.items = self.read(elements(terms.idiom.index))
        self.indexed = {x.axis: x for x in self.items if x.axis is not None}
        self.starts = {axis: x.start for axis, x in self.indexed.items() if x.start}
        self.slices = tuple(a for a, x in self.indexed.items() if x.kind == "window" and not x.text)

    def reading(self) -> Reading:
        picks = [k for k, x in enumerate(self.items) if x.kind == "pick"]
        shapes = [x.start.node.shape for x in self.items if x.start and x.kind != "steps"]
        picked = broadcast_dims(shapes)
        first = 0 if self.slices else batch_position(picks)  # windows such as i:i+2 are stacked
        # The result's dimensions: those of the picks together, and one for each slice and None.
        result = [x for x in self.items[:first] if x.kind not in ("pick", "dots")]
        result += [_Item("pick", "", size=size) for size in picked]
        result += [x for x in self.items[first:] if x.kind not in ("pick", "dots")]
        batch = [x for x in result if x.kind != "window"]
        dims = tuple(x.size for x in batch)
        numbers = GatherNumbers(
            offset_dims=tuple(k for k, x in enumerate(result) if x.kind == "window"),
            collapsed_slice_dims=tuple(a for a, x in self.indexed.items() if x.kind != "window"),
            start_index_map=tuple(self.starts),
            index_vector_dim=len(dims),
            slice_sizes=tuple(x.size if x.kind == "window" else 1 for x in self.indexed.values()),
        )
        if len(batch) == len(picked) and (direct := self.direct(numbers, dims)):
            return Reading(direct, self.operand, self.terms.arrays[0], slices=self.slices)
        if any(x.kind == "steps" for x in batch):
            numbers = replace(numbers, indices_are_sorted=False)
        columns = {}
        for axis, term in self.starts.items():
            if term.node.shape.rank:  # it is aligned from the right, as broadcasting is
                own = [k for k, x in enumerate(batch) if x.axis == axis]
                own = own or [k for k, x in enumerate(batch) if x.kind == "pick"]
                if after := [None] * (len(batch) - 1 - own[-1]):
                    term = self.terms.cut(term, [..., *after], "..." + ", None" * len(after))
            columns[axis] = term
        starts = self.terms.starts(columns, dims if len(columns) == 1 else (*dims, len(columns)))
        if not self.slices:
            texts = [x.text for x in self.items]
            while texts[-1:] == [":"] and "..." not in texts:
                texts.pop()
            starts = starts._replace(subscript=", ".join(texts) or "...")
        return Reading(numbers, self.operand, starts.module.signature.result, starts, self.slices)

    def direct(self, numbers: GatherNumbers, batch: Axes) -> GatherNumbers | None:
        """The numbers for the INDICES as they are, if the pattern uses each of their numbers once.

        An `arange` over a whole dimension may stand beside them, as a batching dimension.
        """
        parts = sorted((x.part, axis) for axis, x in self.starts.items() if x.part)
        if len(self.terms.arrays) != 1 or not parts:
            return None
        dims, vector = self.terms.arrays[0].dims, parts[0][0][0]
        axes = [axis for axis in range(len(dims)) if axis != vector]
        vector_parts = [(vector, k) for k in range(min((*dims, 1)[vector], len(parts) + 1))]
        if [part for part, _ in parts] != vector_parts or batch != tuple(dims[a] for a in axes):
            return None
        pairs = {}
        for axis, x in self.starts.items():
            if not x.part:
                size = self.operand.dims[axis]
                if not re.fullmatch(rf"np\.arange\({size}\)(\[:(, None)*\])?", x.text):
                    return None
                pairs[axis] = partner = axes[-x.node.shape.rank]
                if dims[partner] != size or len(set(pairs.values())) < len(pairs):
                    return None
        sizes = enumerate(numbers.slice_sizes or ())
        return GatherNumbers(
            numbers.offset_dims,
            tuple(axis for axis in numbers.collapsed_slice_dims or () if axis not in pairs),
            tuple(axis for _, axis in parts),
            tuple(pairs) or None,
            tuple(pairs.values()) or None,
            vector,
            tuple(min(n, self.operand.dims[a]) if a in pairs else n for a, n in sizes),
        )

    def read(self, nodes: list[ast.expr]) -> list[_Item]:
        """The items, with one for each dimension of the operand."""
        dots = [node for node in nodes if is_constant(node, ...)]
        if len(dots) > 1:
            raise self.error(dots[1], "a pattern has at most one ...", "use : for the rest")
        masks = {node: mask for node in nodes if (mask := self.terms.mask(node))}
        plain = [n for n in nodes if n not in dots and not is_constant(n, None)]
        used = sum(len(masks[node][0]) if node in masks else 1 for node in plain)
        if used > self.operand.rank:
            message = (
                f"the pattern indexes {counted(used, 'dimension')}, "
                f"but {self.operand} has {self.operand.rank}"
            )
            raise self.error(nodes[-1], message, "give at most one item for each dimension")
        spare = [ast.Slice() for _ in range(self.operand.rank - used)]
        at = nodes.index(dots[0]) if dots else len(nodes)
        items: list[_Item] = []
        for node in (*nodes[:at], *spare, *nodes[at + bool(spare and dots) :]):
            axis = sum(x.axis is not None for x in items)
            if node in masks:
                dims, terms = masks[node]
                if dims != (wanted := self.operand.dims[axis : axis + len(dims)]):
                    message = f"the mask has the sizes {list(dims)}, where x has {list(wanted)}"
                    raise self.error(node, message, "give it one element for each of those")
                items += [_Item("pick", x.text, a, x) for a, x in enumerate(terms, axis)]
            elif isinstance(node, ast.Slice):
                items.append(self.window(node, axis))
            elif node in plain:
                items.append(self.pick(node, axis))
            else:
                items.append(_Item("dots", "...") if node in dots else _Item("new", "None"))
        return items

    def pick(self, node: ast.expr, axis: int) -> _Item:
        size, meaning = self.operand.dims[axis], self.terms.idiom.meaning
        term = self.terms.term(node, size)
        if size == 0:
            raise self.error(node, "this dimension has no element to pick", "use :")
        if meaning.outside == "raise" and (written := literal(node)) and written.numbers:
            for end in written.bounds:
                require_in_range(int(end), self.operand, axis)
        is_first = integer(node) == 0 or (integer(node) == -size and meaning.from_end)
        return _Item("pick", term.text, axis, None if is_first else term)

    def window(self, node: ast.Slice, axis: int) -> _Item:
        """A slice. One that starts at an array has no text, since NumPy has no such thing."""
        size = self.operand.dims[axis]
        if node.lower and index_names(node.lower):
            (start, low), (end, high) = _split(node.lower), _split(node.upper or node.lower)
            if start != end or high <= low or (node.step and integer(node.step) != 1):
                message = "a slice that starts at an array has a fixed size, and no step"
                raise self.error(node, message, "write it as i:i+2")
            return _Item("window", "", axis, self.terms.term(node.lower, size), high - low)
        cut = self.terms.plain_item(node)
        assert isinstance(cut, slice)
        if cut.step == 0:
            raise self.error(node, "a slice's step cannot be 0", "leave it out")
        steps, text = range(size)[cut], ast.unparse(node)
        if len(steps) > 1 and steps.step != 1:
            return _Item("steps", text, axis, self.terms.steps(steps), len(steps))
        first = self.terms.constant(Untyped.of(steps[0])) if steps and steps[0] else None
        return _Item("window", text, axis, first, len(steps))


def _split(node: ast.expr) -> tuple[str, int]:
    """An expression as the sum of a number and the rest: `i` and -1 for `i - 1`."""
    match node:
        case ast.BinOp(rest, ast.Add() | ast.Sub() as op, last) if (n := integer(last)) is not None:
            return ast.unparse(rest), n if isinstance(op, ast.Add) else -n
        case ast.BinOp(first, ast.Add(), rest) if (n := integer(first)) is not None:
            return ast.unparse(rest), n
    return ast.unparse(node), 0
