"""A gather's dimension numbers from NumPy-style indexing, such as `x[:, i]`."""

import ast
from dataclasses import dataclass, replace
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.programs.gather import GatherNumbers
from xlatools.programs.gather_calls import Reading, call_reading
from xlatools.programs.gather_idioms import (
    Idiom,
    elements,
    expanded,
    integer,
    is_constant,
    pattern_error,
    read_idiom,
)
from xlatools.programs.numeric import batch_position
from xlatools.shapes import Shape
from xlatools.text import counted

_FORMS = "an item is :, :3, ..., 0, i, i[:, None], i[..., 0], i:i+2 or arange(n)"


class _Component(NamedTuple):
    """One number of each index vector: a name such as `j`, or a part such as `i[..., 1]`."""

    name: str
    axis: int | None = None
    position: int = 0


@dataclass(frozen=True)
class _Item:
    """What the pattern takes from one dimension of the operand."""

    node: ast.expr
    size: int = 1
    kept: bool = False
    start: _Component | None = None
    from_last: int | None = None
    """For an `arange`, which batch dimension it runs along, counted from the last."""


def gather_like(pattern: str, operand: Shape, indices: Shape) -> GatherNumbers:
    """The numbers that make a gather give the pattern's result for indices from 0 to the last.

    With several names, as in `x[i, j]`, the last dimension of the indices holds one number for
    each, in the order in which they appear. The pattern is parsed, and never run.
    """
    idiom = read_idiom(pattern)
    numbers, x, i = reading(idiom, operand, indices)
    if (x.dims, i.dims) != (operand.dims, indices.dims):
        message = f"this is one gather only for an operand {x} and indices {i}"
        raise pattern_error(idiom.text, None, message, "give the arrays those shapes first")
    return numbers


def reading(idiom: Idiom, operand: Shape, indices: Shape) -> Reading:
    if idiom.kind != "subscript":
        return call_reading(idiom, operand, indices)
    if len(arrays := index_arrays(idiom)) == 1:
        idiom, indices = with_plain_names(idiom), expanded(idiom.text, arrays[0], indices)
    return Reading(_Pattern(idiom, operand, indices).numbers(), operand, indices)


def index_arrays(idiom: Idiom) -> list[ast.expr]:
    """The arrays of indices that a subscript names: `i[:, None]` and `j` for `x[i[:, None], j]`."""
    items = elements(idiom.index) if idiom.kind == "subscript" else []
    starts = (item.lower if isinstance(item, ast.Slice) else item for item in items)
    return [x for x in starts if x and isinstance(_without_new_dimensions(x), ast.Name)]


def with_plain_names(idiom: Idiom) -> Idiom:
    """`x[i, j]` for `x[i[:, None], j]`, once the arrays have their new dimensions."""
    return replace(idiom, index=ast.Tuple([*map(_without_new_dimensions, elements(idiom.index))]))


class _Pattern:
    def __init__(self, idiom: Idiom, operand: Shape, indices: Shape) -> None:
        self.idiom, self.operand, self.indices = idiom, operand, indices

    def numbers(self) -> GatherNumbers:
        nodes = elements(self.idiom.index)
        items = self.items(nodes)
        vector, mapped = self.vector(items)
        batch = [axis for axis in range(self.indices.rank) if axis != vector]
        pairs = {}
        for axis, item in enumerate(items):
            if item.from_last is not None:
                if item.from_last >= len(batch):
                    message = f"the indices {self.indices} have no dimension for this arange"
                    raise self.error(item.node, message, "give one index for each of its values")
                pairs[axis] = batch[-1 - item.from_last]
        first = _batch_position(nodes, items)
        kept = range(sum(item.kept for item in items))
        return GatherNumbers(
            tuple(k if k < first else k + len(batch) for k in kept),
            tuple(a for a, item in enumerate(items) if not item.kept and a not in pairs),
            mapped,
            tuple(pairs) or None,
            tuple(pairs.values()) or None,
            vector,
            tuple(item.size for item in items),
        )

    def items(self, nodes: list[ast.expr]) -> list[_Item]:
        """One item for each dimension of the operand."""
        for node in nodes:
            if is_constant(node, None):
                hint = "leave it out, and reshape the result"
                raise self.error(node, "None as an item is not supported", hint)
        dots = [k for k, node in enumerate(nodes) if is_constant(node, ...)]
        if len(dots) > 1:
            raise self.error(nodes[dots[1]], "a pattern has at most one ...", "use : for the rest")
        spare = self.operand.rank - (len(nodes) - len(dots))
        if spare < 0:
            message = (
                f"the pattern indexes {counted(len(nodes) - len(dots), 'dimension')}, "
                f"but {self.operand} has {self.operand.rank}"
            )
            raise self.error(nodes[-1], message, "give at most one item for each dimension")
        at = dots[0] if dots else len(nodes)
        whole = [*nodes[:at], *[ast.Slice()] * spare, *nodes[at + 1 :]]
        items: list[_Item] = []
        faults: list[Diagnostic] = []
        for node, size in zip(whole, self.operand.dims, strict=True):
            try:
                items.append(self.item(node, size))
            except InputError as error:
                faults += error.diagnostics
        if faults:
            raise InputError.of(faults)
        return items

    def item(self, node: ast.expr, size: int) -> _Item:
        if isinstance(node, ast.Slice):
            return self.window(node, size)
        if (from_last := self.arange(node, size)) is not None:
            return _Item(node, min(size, 1), from_last=from_last)
        number = integer(node)
        if number not in (None, 0, -size):
            raise self.not_at_zero(node)
        if size == 0:
            raise self.error(node, "this dimension has no element to pick", "use :")
        return _Item(node, start=self.component(node) if number is None else None)

    def window(self, node: ast.Slice, size: int) -> _Item:
        if node.step and integer(node.step) != 1:
            raise self.error(node, "a step is not supported", "index with an array instead")
        if node.lower is None or integer(node.lower) == 0:
            stop = integer(node.upper) if node.upper else size
            if stop is not None:
                return _Item(node, len(range(size)[:stop]), kept=True)
        elif integer(node.lower) is not None:
            raise self.not_at_zero(node)
        elif isinstance(node.upper, ast.BinOp) and isinstance(node.upper.op, ast.Add):
            sides = node.upper.left, node.upper.right
            for start, other in (sides, sides[::-1]):
                length = integer(other)
                if length and length > 0 and ast.unparse(start) == ast.unparse(node.lower):
                    return _Item(node, length, kept=True, start=self.component(start))
        raise self.error(node, "a gather's slices have a fixed size", "write it as i:i+2")

    def arange(self, node: ast.expr, size: int) -> int | None:
        """How many dimensions follow that of an `arange(n)[:, None]`; None for other items."""
        call, after = node, []
        if isinstance(node, ast.Subscript):
            call, (first, *after) = node.value, elements(node.slice) or [node]
            if not _is_whole(first) or not all(is_constant(other, None) for other in after):
                return None
        match call:
            case ast.Call(ast.Name("arange" | "range") | ast.Attribute(_, "arange"), [count], []):
                if integer(count) not in (None, size):
                    message = f"the arange must cover its dimension, which has size {size}"
                    raise self.error(node, message, f"write arange({size})")
                return len(after)
        return None

    def component(self, node: ast.expr) -> _Component:
        match node:
            case ast.Name(name):
                return _Component(name)
            case ast.Subscript(ast.Name(name), index):
                parts = elements(index)
                picks = [
                    k for k, p in enumerate(parts) if not (_is_whole(p) or is_constant(p, ...))
                ]
                dots = [k for k, p in enumerate(parts) if is_constant(p, ...)]
                position = integer(parts[picks[0]]) if len(picks) == 1 else None
                if position is not None and len(dots) <= 1:
                    rank, axis = self.indices.rank, picks[0]
                    if dots and dots[0] < axis:
                        axis += rank - len(parts)
                    length = self.indices.dims[axis] if len(parts) - len(dots) <= rank else 0
                    if not -length <= position < length:
                        message = f"the indices {self.indices} have no such part"
                        raise self.error(node, message, "check their shape")
                    return _Component(name, axis, position % length)
        if _without_new_dimensions(node) is not node:
            message = "only an array of its own can be given new dimensions"
            raise self.error(node, message, "give one VALUE for each name")
        raise self.error(node, "this item is not supported", _FORMS)

    def vector(self, items: list[_Item]) -> tuple[int, tuple[int, ...]]:
        """`index_vector_dim` and `start_index_map`."""
        axes: dict[_Component, int] = {}
        for axis, item in enumerate(items):
            if item.start is None:
                continue
            first = next(iter(axes), item.start)
            if item.start in axes:
                hint = "repeat the numbers in the indices, and use two names"
                raise self.error(item.node, "using an index twice is not supported", hint)
            if item.start.axis != first.axis or (
                first.axis is not None and item.start.name != first.name
            ):
                message = "all indices must lie along one dimension of one array"
                raise self.error(item.node, message, "write x[i, j] or x[i[:, 0], i[:, 1]]")
            axes[item.start] = axis
        if not axes:
            raise self.error(None, "the pattern never uses the indices", "name them: 'x[:, i]'")
        vector = next(iter(axes)).axis
        if vector is None:
            vector = max(self.indices.rank - (len(axes) > 1), 0)
        if (length := (*self.indices.dims, 1)[vector]) != len(axes):
            message = (
                f"the pattern uses {counted(len(axes), 'number')} of each index, "
                f"but the indices {self.indices} have {length}"
            )
            hint = f"give the indices a size of {len(axes)} in dimension {vector}"
            raise self.error(None, message, hint)
        return vector, tuple(axes[c] for c in sorted(axes, key=lambda c: c.position))

    def not_at_zero(self, node: ast.expr) -> InputError:
        message = "a fixed start other than 0 is not supported"
        return self.error(node, message, "use a name here, and put the start in the indices")

    def error(self, node: ast.expr | None, message: str, hint: str) -> InputError:
        return pattern_error(self.idiom.text, node, message, hint)


def _batch_position(nodes: list[ast.expr], items: list[_Item]) -> int:
    """How many window dimensions come before the batch. Windows such as `i:i+2` put it first."""
    picks = [
        k for k, n in enumerate(nodes) if not (isinstance(n, ast.Slice) or is_constant(n, ...))
    ]
    if any(item.kept and item.start for item in items) or not batch_position(picks):
        return 0
    return next(axis for axis, item in enumerate(items) if not item.kept)


def _without_new_dimensions(node: ast.expr) -> ast.expr:
    """`i` for `i[:, None]` and `i.unsqueeze(1)`. Any other item stays."""
    match node:
        case ast.Call(ast.Attribute(ast.Name() as name, "unsqueeze")):
            return name
        case ast.Subscript(ast.Name() as name, index):
            if any(is_constant(item, None) for item in elements(index)):
                return name
    return node


def _is_whole(node: ast.expr) -> bool:
    return isinstance(node, ast.Slice) and not (node.lower or node.upper or node.step)
