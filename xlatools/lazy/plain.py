"""Tensors that derive from plain numbers: their bounds, and the wider types that they may need.

`values/promotion.py` has the rule. Each such node carries bounds, which cost little. Only when they
pass what its type holds are its operands worked out on the host, to see what the result really needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import e, prod
from typing import Any, NamedTuple

from xlatools.engines.buffers import Buffer
from xlatools.ir import Instruction
from xlatools.lazy.compute import lock, on_reference
from xlatools.lazy.graph import Node, Plain, Recipe, Trace, record
from xlatools.programs import arithmetic
from xlatools.programs.einsum import einsum, einsum_reach, einsum_results
from xlatools.programs.einsum_plan import plan_einsum
from xlatools.programs.subscripts import subscript
from xlatools.shapes import DType
from xlatools.values.arrays import shape_of
from xlatools.values.deferred import Array, np
from xlatools.values.numbers import Number, Untyped
from xlatools.values.promotion import BEYOND, Operand, doubled, holding, partial_sums, power

MOST_ELEMENTS = 1 << 22
"""Larger arrays are not worked out on the host, so their type follows from their bounds."""

Build = Callable[..., Instruction]


def facts(node: Node) -> Operand:
    """The node as the rule of types sees it."""
    dtype, plain = node.shape.dtype, node.plain
    if plain is None:
        return Operand(dtype, "typed", node.bounds or (lambda: dtype.bounds))

    def numbers() -> Untyped | None:
        values = None if dtype.is_inexact else host_values(node)
        return None if values is None else _untyped(values)

    return Operand(dtype, "derived", lambda: plain.bounds, numbers)


def host_values(node: Node) -> Array | None:
    """The node's values if they are few, with plain floats in double precision.

    The node stays pending, so that the device computes it too.
    """
    with lock:
        stand_in = _rebuilt(node, on_host=True)
        trace = Trace([stand_in])
        if trace.sums or max(x.shape.size for x in trace.nodes) > MOST_ELEMENTS:
            return None
        values = on_reference(trace)[0] if stand_in.is_pending else stand_in.buffer.array()
        if node.plain:
            node.plain = node.plain._replace(known=values)
        return values


def _untyped(values: Array) -> Untyped:
    return Untyped(values.ravel().tolist(), values.shape)


def converted(node: Node, dtype: DType, *, is_named: bool) -> Node:
    """The node in another type. If that is not named, the result derives from plain numbers."""
    if dtype.real is DType.F64:
        node = _rebuilt(node)
    if node.shape.dtype is not dtype:
        result = record(arithmetic.convert, node, dtype=dtype)
        result.plain = None if is_named else Plain(facts(node).bounds())
        return result
    if node.plain is None or not is_named:
        return node
    if node.is_pending:
        return record(arithmetic.unchanged, node)
    return replace(node, plain=None, bounds=facts(node).bounds)


def _rebuilt(root: Node, *, on_host: bool = False) -> Node:
    """What derives from plain numbers in f32, recorded again in f64 from all their digits.

    `on_host`, values that are already known stand in for what led to them.
    """
    made: dict[Node, Node] = {}
    stack = [root]
    while stack:
        node = stack[-1]
        dtype, plain = doubled(node.shape.dtype), node.plain
        is_integral = not any(x.shape.dtype.is_inexact for x in (node, *node.inputs))
        if on_host and plain and plain.known is not None:
            made[node] = Node(shape_of(plain.known), node.device, Buffer(node.device, plain.known))
        elif not plain or not (
            dtype is not node.shape.dtype
            or (on_host and node.is_pending and (is_integral or dtype.is_inexact))
        ):
            made[node] = node
        elif waiting := [x for x in node.inputs if x not in made]:
            stack += waiting
            continue
        elif node not in made:
            made[node] = _again(node, plain, dtype, [made[x] for x in node.inputs])
        stack.pop()
    return made[root]


def _again(node: Node, plain: Plain, dtype: DType, inputs: Sequence[Node]) -> Node:
    if plain.make:
        buffer = Buffer(node.device, partial(plain.make, dtype))
        return replace(node, shape=node.shape.with_dtype(dtype), content=buffer)
    if isinstance(node.content, Recipe) and node.content.build is not arithmetic.convert:
        result = record(node.content.build, *inputs, **dict(node.content.settings))
    else:
        result = record(arithmetic.convert, inputs[0] if inputs else node, dtype=dtype)
    result.plain = plain
    return result


def derive(build: Build, *inputs: Node, **settings: Any) -> Node:
    """Record an operation. On plain numbers alone, it is done in a type that holds its result."""
    result = record(build, *inputs, **settings)
    if build in (arithmetic.position, arithmetic.top_positions) or settings.get("positions"):
        # Nobody names an index's type.
        result.plain = Plain((0, inputs[0].shape.size))
        return result
    data = (
        inputs[1:] if build is arithmetic.select else inputs[:1] if build is subscript else inputs
    )
    if not all(x.plain for x in data):
        return result
    dtype, operands = result.shape.dtype, [facts(x) for x in data]
    reaches = [x.reach for x in operands]
    if dtype is DType.PRED:
        bounds: tuple[float, float] = (0, 1)
    elif growth := _growth(build, data, reaches, settings):
        least = DType.S64 if dtype is DType.U64 else dtype
        wide, bounds = holding(least, operands, growth.reach, partial(_results, growth, data))
        if dtype is DType.U64:  # what wraps there is right in s64, as for 2**63 - 1 or -(2**63)
            result = converted(result, wide, is_named=False)
        elif wide is not dtype:
            wide = wide.complex if data[0].shape.dtype.is_complex else wide
            result = record(build, *(converted(x, wide, is_named=False) for x in data), **settings)
        if wide.kind == "unsigned":
            bounds = max(bounds[0], 0), bounds[1]
    elif settings.get("opcode") in ("and", "or", "xor"):
        reach = (1 << int(max(reaches)).bit_length()) - 1
        bounds = (-reach - 1 if any(x.bounds()[0] < 0 for x in operands) else 0), reach
    else:  # it picks among its operands and zero; or it makes fractions, which have no digits to keep
        ends = [end for x in operands for end in x.bounds()]
        bounds = min(0, *ends), max(0, *ends)
    result.plain = Plain(bounds)
    return result


class _Growth(NamedTuple):
    """How an operation can make numbers that are larger than its operands."""

    reach: float
    compute: Callable[..., Any]
    """The operation on NumPy arrays, which may hold Python's integers. It may give None."""
    sums: bool = False


def _growth(
    build: Build, data: Sequence[Node], reaches: Sequence[float], settings: dict[str, Any]
) -> _Growth | None:
    x, y, shape = reaches[0], reaches[-1], data[0].shape
    if build is einsum:
        plan = plan_einsum(shapes=[node.shape for node in data], **settings)
        return _Growth(
            einsum_reach(plan, reaches),
            lambda *arrays: einsum_results(plan, [_untyped(array) for array in arrays]),
        )
    if build is arithmetic.matmul:
        return _Growth(x * y * shape.dims[-1], _matmul, sums=True)
    if build is arithmetic.floor_divide and shape.dtype.is_integer:
        return _Growth(x, np.floor_divide)
    opcode = "add" if build is arithmetic.mean else settings.get("opcode")
    if build in (arithmetic.reduction, arithmetic.mean, arithmetic.cumulative):
        axis = settings["axis" if build is arithmetic.cumulative else "axes"]
        count = shape.take(axis if isinstance(axis, tuple) else [axis]).size
        method = "accumulate" if build is arithmetic.cumulative else "reduce"
        if opcode == "add":
            return _Growth(x * count, partial(getattr(np.add, method), axis=axis), sums=True)
        if opcode == "multiply":
            times = np.frompyfunc(_times, 2, 1, identity=1)
            multiplied = partial(getattr(times, method), axis=axis, dtype=object)
            return _Growth(power(x, count), multiplied)
    match opcode:
        case "add" | "subtract":
            return _Growth(x + y, getattr(np, opcode))
        case "multiply":
            return _Growth(x * y, np.multiply)
        case "negate" | "abs":
            return _Growth(x, np.negative if opcode == "negate" else np.abs)
        case "not":
            return _Growth(x + 1, np.invert)
        case "exponential" | "exponential-minus-one":
            return _Growth(power(e, x), partial(_overflowing, np.exp))
        case "exp2" | "sinh" | "cosh":
            return _Growth(power(e, x), partial(_overflowing, getattr(np, opcode)))
        case "shift-left":
            return _Growth(
                x * power(2, y), lambda a, b: a << np.minimum(b, _MOST_BITS, dtype=b.dtype)
            )
        case "power":
            raised = np.power if shape.dtype.is_inexact else np.frompyfunc(_raised, 2, 1)
            return _Growth(power(x, y), raised)
    return None


_MOST_BITS = BEYOND.bit_length()


def _times(x: Any, y: Any) -> Any:
    """A product that stops growing where no integer type holds it."""
    return max(-BEYOND, min(x * y, BEYOND)) if isinstance(y, int) else x * y


def _overflowing(function: Callable[[Array], Array], x: Array) -> Array:
    """The results that f32 cannot hold. The others have no whole digits to keep."""
    powers = function(x)
    return powers[abs(powers) > np.finfo(np.float32).max]


def _raised(base: int, exponent: int) -> int:
    return int(int(base) ** min(int(exponent), 2 * _MOST_BITS + int(exponent) % 2))


def _matmul(x: Array, y: Array) -> Any:
    is_slow = x.dtype == object and x.size * y.size > MOST_ELEMENTS * x.shape[-1]
    return None if is_slow else np.matmul(x, y)


def _results(growth: _Growth, data: Sequence[Node]) -> list[Number] | None:
    arrays = [x for node in data if (x := host_values(node)) is not None]
    if len(arrays) < len(data) or prod(_largest_dims(arrays)) > MOST_ELEMENTS:
        return None
    is_inexact = data[0].shape.dtype.is_inexact
    if not is_inexact:
        fits = growth.reach < 1 << 63 and data[0].shape.dtype is not DType.U64
        arrays = [x.astype(np.int64 if fits else object) for x in arrays]
    with np.errstate(all="ignore"):
        if (result := growth.compute(*arrays)) is None:
            return None
        numbers: list[Number] = np.array(result, None if is_inexact else object).ravel().tolist()
        if is_inexact and growth.sums:
            totals = np.ravel(growth.compute(*map(np.abs, arrays))).tolist()
            numbers += partial_sums(totals, [_untyped(x) for x in arrays])
    return [n.item() if isinstance(n, np.generic) else n for n in numbers]


def _largest_dims(arrays: Sequence[Array]) -> list[int]:
    """The dimensions that the arrays would broadcast to, if they do."""
    rank = max(x.ndim for x in arrays)
    return [max(x.shape[-a] for x in arrays if x.ndim >= a) for a in range(1, rank + 1)]
