"""What Python's operators mean, by the names of their special methods."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xlatools.diagnostics import InputError
from xlatools.ir import Instruction
from xlatools.lazy.graph import Node, Recipe
from xlatools.lazy.operands import (
    Lift,
    Operand,
    common_device,
    facts_of,
    inexact,
    leaf,
    numeric,
    promoted,
    unchanged,
)
from xlatools.lazy.plain import derive, host_values
from xlatools.programs import arithmetic, subscripts
from xlatools.programs.subscripts import ARRAY, Given
from xlatools.shapes import DType
from xlatools.values.arrays import widened
from xlatools.values.deferred import np
from xlatools.values.numbers import Untyped
from xlatools.values.promotion import promote
from xlatools.values.specs import ValueSpec

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


class _Binary(NamedTuple):
    build: Callable[..., Instruction]
    lift: Lift
    settings: dict[str, str]


def _opcode(opcode: str, lift: Lift = unchanged) -> _Binary:
    return _Binary(arithmetic.binary, lift, {"opcode": opcode})


_BINARY = {
    "add": _opcode("add"),
    "sub": _opcode("subtract"),
    "mul": _opcode("multiply"),
    "truediv": _opcode("divide", inexact),
    "floordiv": _Binary(arithmetic.floor_divide, numeric, {}),
    "mod": _Binary(arithmetic.modulo, numeric, {}),
    "pow": _opcode("power", numeric),
    "matmul": _Binary(arithmetic.matmul, unchanged, {}),
    "and": _opcode("and"),
    "or": _opcode("or"),
    "xor": _opcode("xor"),
    "lshift": _opcode("shift-left", numeric),
    "rshift": _opcode("shift-right", numeric),
    **{
        name: _Binary(arithmetic.compare, unchanged, {"direction": name.upper()})
        for name in _COMPARISONS
    },
}


def binary(name: str, x: Operand, y: Operand) -> Node:
    build, lift, settings = _BINARY[name]
    if name in _COMPARISONS and (result := _compared_beyond_range(name, x, y)):
        return result
    left, right = promoted([x, y], lift)
    if right.shape.dtype.is_integer:
        _require_integer_result(name, right, facts_of(y).origin != "typed")
    return derive(build, left, right, **settings)


def _require_integer_result(name: str, right: Node, is_plain: bool) -> None:
    """Refuse a right operand that leaves no result. Of a named type, it may be there to test XLA."""

    def has(test: Callable[[Any, int], Any]) -> bool:
        least, most = facts_of(right).bounds()
        if least > 0 or not (test(least, 0) or test(min(most, 0), 0)):
            return False
        values = right.buffer.array() if right.is_given else host_values(right)
        return values is not None and bool(test(widened(values), 0).any())

    if name == "pow" and (is_plain or right.is_given) and has(operator.lt):
        message = f"a negative power of {right.shape.dtype} is not an integer"
        raise InputError("lazy.type", message, "write the exponent as a float, such as -1.0")
    hint = "to see what XLA makes of it, give the right operand a type"
    if name in ("floordiv", "mod") and is_plain and has(operator.eq):
        raise InputError("value.range", "an integer cannot be divided by zero", hint)
    if name in ("lshift", "rshift") and is_plain and has(operator.lt):
        raise InputError("value.range", "a shift count cannot be negative", hint)


def divides_by_zero(node: Node) -> bool:
    """True if the node is an integer `//` or `%` whose divisor is known to hold a zero."""
    builds = (arithmetic.floor_divide, arithmetic.modulo)
    if not (
        isinstance(node.content, Recipe)
        and node.content.build in builds
        and node.shape.dtype.is_integer
    ):
        return False
    least, most = facts_of(node.inputs[1]).bounds()
    values = host_values(node.inputs[1]) if least <= 0 <= most else None
    return values is not None and not widened(values).all()


def _compared_beyond_range(name: str, x: Operand, y: Operand) -> Node | None:
    """`u8 < 300`, as in NumPy: a plain integer past the type's range compares as it does with 0."""
    plain, other = (y, x) if isinstance(x, Node) else (x, y)
    if not (isinstance(other, Node) and isinstance(plain, ValueSpec)):
        return None
    if not isinstance(plain.content, Untyped):
        return None
    if not (dtype := promote([facts_of(x), facts_of(y)])).is_integer:
        return None
    numbers: Sequence[Any] = plain.content.numbers
    dims, (least, most) = plain.content.dims, dtype.bounds
    beyond = [not least <= n <= most for n in numbers]
    if not any(beyond):
        return None

    def node(items: list[Any], dtype: DType) -> Node:
        return leaf(ValueSpec("p", Untyped(items, dims)), other.device, dtype)

    relation = getattr(operator, name)
    known = [relation(0, n) if plain is y else relation(n, 0) for n in numbers]
    within = node([min(max(n, least), most) for n in numbers], dtype)
    compared = binary(name, x, within) if plain is y else binary(name, within, y)
    return derive(arithmetic.select, node(beyond, DType.PRED), node(known, DType.PRED), compared)


def indexed(x: Node, key: Sequence[Given | Operand]) -> Node:
    """`x[key]`. Indices that the caller gave as data are checked; computed ones are clamped."""
    device = common_device([x, *(item for item in key if isinstance(item, Node))])
    given: list[Given] = []
    arrays: list[Node] = []
    masks: dict[int, int] = {}
    for item in key:
        if not isinstance(item, Node | ValueSpec):
            given.append(item)
            continue
        index = item if isinstance(item, Node) else leaf(item, device)
        found = [index]
        if index.shape.dtype is DType.PRED:
            masks |= dict(enumerate(index.shape.dims, len(arrays)))
            found = _true_positions(index)
        elif not index.shape.dtype.is_integer:
            raise InputError("index.type", f"cannot index with {index.shape}", "use integers")
        arrays += found
        given += [ARRAY] * len(found)
    items = subscripts.resolved(given, x.shape)
    axes = [axis for axis, item in enumerate(subscripts.per_dimension(items)) if item == ARRAY]
    for i, (index, axis) in enumerate(zip(arrays, axes, strict=True)):
        if masks.get(i, x.shape.dims[axis]) != x.shape.dims[axis]:
            message = f"a mask of size {masks[i]} does not fit dimension {axis} of {x.shape}"
            raise InputError("index.mask", message, "give it one element for each")
        if index.is_given and index.shape.size:
            values = widened(index.buffer.array())
            for extreme in (values.min(), values.max()):
                subscripts.require_in_range(int(extreme), x.shape, axis)
    return derive(subscripts.subscript, x, *arrays, items=items)


def _true_positions(mask: Node) -> list[Node]:
    if not mask.shape.rank:
        raise InputError("index.type", "cannot index with one true or false", "use an integer")
    if not mask.is_given:
        message = "the shape of the result would depend on the values of a computed mask"
        raise InputError("index.mask", message, "use where(mask, x, 0), or read the mask first")
    found = np.nonzero(mask.buffer.array())
    return [leaf(ValueSpec("mask", positions), mask.device) for positions in found]
