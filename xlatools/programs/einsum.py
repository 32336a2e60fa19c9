"""An einsum as HLO."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import nan, prod
from typing import Any

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.ir import Module
from xlatools.programs.einsum_path import PathLike
from xlatools.programs.einsum_plan import Plan, Step, plan_einsum
from xlatools.programs.einsum_sizes import Sizes
from xlatools.programs.einsum_spec import normalize_einsum, parse_einsum
from xlatools.programs.numeric import total
from xlatools.shapes import DType
from xlatools.shapes.parse import parse_dtype
from xlatools.values.deferred import Array
from xlatools.values.numbers import Number, Untyped
from xlatools.values.promotion import (
    BEYOND,
    Operand,
    common_type,
    doubled,
    is_unnamed,
    partial_sums,
    promoted_arrays,
    result_type,
)
from xlatools.values.specs import ValueSpec, read_value

__all__ = ["einsum_program", "explain_einsum", "normalize_einsum", "parse_einsum"]

PRECISIONS = ("default", "high", "highest")
MOST_TERMS = 1 << 18
"""An einsum with more is not worked out in Python, so its type follows from its operands' bounds."""


def explain_einsum(
    spec: str,
    values: Sequence[object],
    *,
    strict: bool = False,
    words: bool = False,
    accumulate: str | None = None,
    sizes: Sizes | None = None,
    path: PathLike | None = None,
) -> Plan:
    """The plan for these VALUEs or arrays, in the type that the rule of types gives."""
    specs = [read_value(value) for value in values]
    dtype = common_type(specs) if specs else DType.F32
    wide = None if accumulate is None else parse_dtype(accumulate)

    def plan_in(dtype: DType) -> Plan:
        shapes = [x.shape.with_dtype(dtype) for x in specs]
        return plan_einsum(
            spec, shapes, strict=strict, words=words, accumulate=wide, sizes=sizes, path=path
        )

    plan, operands = plan_in(dtype), [Operand.of(x) for x in specs]
    if wide is None:
        needed = result_type(
            operands,
            lambda: einsum_reach(plan, [x.reach for x in operands]),
            lambda: einsum_results(plan, [x.numbers() for x in operands]),
        )
    else:
        needed = doubled(dtype) if wide.real is DType.F64 and is_unnamed(dtype, operands) else dtype
    return plan if needed is dtype else plan_in(needed)


def einsum_reach(plan: Plan, reaches: Sequence[float]) -> float:
    """A limit on the magnitude of the result, from those of the operands."""
    summed = (x.size for key, x in plan.labels.items() if key not in plan.result.labels)
    factors = (max(factor, 1) for factor in (*reaches, *summed))
    return reduce(lambda x, y: min(x * y, BEYOND), factors)


def einsum_results(plan: Plan, operands: Sequence[Untyped | None]) -> list[Number] | None:
    """The elements of the result in Python's arithmetic, if the operands are known and small.

    For floats, the partial sums that matter come too.
    """
    known = [x for x in operands if x is not None]
    if len(known) < len(operands) or prod(x.size for x in plan.labels.values()) > MOST_TERMS:
        return None
    tables: list[dict[tuple[int, ...], Any]] = [
        {
            index: nan if isinstance(n, str) else n
            for index, n in zip(product(*map(range, dims)), x.numbers, strict=True)
        }
        for x, dims in zip(known, plan.split, strict=True)
    ]
    if is_inexact := plan.result.shape.dtype.is_inexact:
        tables = [{index: n * 1.0 for index, n in table.items()} for table in tables]
    sums: dict[tuple[int, ...], Any] = defaultdict(int)
    totals: dict[tuple[int, ...], float] = defaultdict(int)
    for index in product(*(range(x.size) for x in plan.labels.values())):
        at = dict(zip(plan.labels, index, strict=True))
        term = prod(
            table[tuple([at[key] % n for key, n in zip(x.labels, dims, strict=True)])]
            for x, dims, table in zip(plan.operands, plan.split, tables, strict=True)
        )
        place = tuple([at[key] for key in plan.result.labels])
        sums[place] += term
        totals[place] += abs(term.real) + abs(term.imag)
    return [*sums.values(), *(partial_sums([*totals.values()], known) if is_inexact else ())]


def einsum_arguments(plan: Plan, specs: Sequence[ValueSpec], seed: int) -> list[Array]:
    return promoted_arrays(specs, seed, plan.operands[0].shape.dtype)


def einsum_program(
    spec: str,
    values: Sequence[object],
    *,
    strict: bool = False,
    seed: int = 0,
    precision: str = "highest",
    words: bool = False,
    accumulate: str | None = None,
    sizes: Sizes | None = None,
    path: PathLike | None = None,
) -> tuple[Module, list[Array]]:
    """The module for an einsum of these VALUEs or arrays, and its arguments."""
    specs: list[ValueSpec] = [read_value(value) for value in values]
    plan = explain_einsum(
        spec, specs, strict=strict, words=words, accumulate=accumulate, sizes=sizes, path=path
    )
    return einsum_module(plan, precision), einsum_arguments(plan, specs, seed)


def einsum_module(plan: Plan, precision: str = "highest") -> Module:
    b = Builder("einsum")
    operands = [b.parameter(x.shape, x.name) for x in plan.operands]
    return b.module(_follow(b, plan, operands, precision))


def einsum(
    b: Builder,
    *operands: Node,
    spec: str,
    precision: str = "highest",
    sizes: Sizes | None = None,
    path: PathLike | None = None,
) -> Node:
    """Add an einsum of operands that have one element type."""
    plan = plan_einsum(spec, [x.shape for x in operands], sizes=sizes, path=path)
    return _follow(b, plan, operands, precision)


def operand_precision(precision: str) -> str | None:
    """A dot's attribute for this precision; None for the default."""
    if precision not in PRECISIONS:
        hint = f"use one of {', '.join(PRECISIONS)}"
        raise InputError("usage", f"there is no precision {precision!r}", hint)
    return None if precision == "default" else f"{{{precision},{precision}}}"


def _follow(b: Builder, plan: Plan, operands: Sequence[Node], precision: str) -> Node:
    attribute = operand_precision(precision)
    nodes = {value.name: node for value, node in zip(plan.operands, operands, strict=True)}
    for step in plan.steps:
        inputs = [nodes[value.name] for value in step.inputs]
        nodes[step.result.name] = _step(b, step, inputs, attribute)
    return nodes[plan.result.name]


def _step(b: Builder, step: Step, inputs: Sequence[Node], precision: str | None) -> Node:
    x, labels, result = inputs[0], step.inputs[0].labels, step.result
    dtype = result.shape.dtype
    match step.kind:
        case "zeros":
            return b.full(result.shape)
        case "diagonal":
            return _read_diagonals(b, x, labels, result.labels)
        case "squeeze" | "split" | "merge":
            return b.reshape(x, result.shape.dims)
        case "convert":
            return b.convert(x, dtype)
        case "sum":
            x = b.convert(x, dtype)
            return total(b, x, [a for a, label in enumerate(labels) if label not in result.labels])
        case "arrange":
            return _arranged(b, x, labels, result.labels, result.shape.dims)
        case "dot":
            # A dot widens by itself, but only from one type and within a family.
            given = x.shape.dtype
            alike = given.kind == dtype.kind or (given.is_integer and dtype.is_integer)
            if not alike or given is not inputs[1].shape.dtype:
                inputs = [b.convert(each, dtype) for each in inputs]
            # Accelerators multiply only these types with fewer bits than they have.
            matters = inputs[0].shape.dtype.real is DType.F32
            return b.op(
                "dot",
                *inputs,
                shape=result.shape,
                **{key: axes for key, axes in step.dimensions.items() if axes},
                operand_precision=precision if matters else None,
            )


def _read_diagonals(b: Builder, x: Node, labels: Sequence[int], kept: Sequence[int]) -> Node:
    """Each label's dimensions are flattened into one, along which its diagonal is a stride.

    Unlike a mask and a sum, this reads nothing else, and keeps the sign of a zero.
    """
    groups = [[axis for axis, label in enumerate(labels) if label == key] for key in kept]
    sizes = [[x.shape.dims[axis] for axis in group] for group in groups]
    flat = b.reshape(b.transpose(x, [axis for group in groups for axis in group]), map(prod, sizes))
    strides = [sum(prod(group[:i]) for i in range(len(group))) for group in sizes]
    return b.slice(flat, {a: range(0, prod(sizes[a]), step) for a, step in enumerate(strides)})


def _arranged(
    b: Builder, x: Node, labels: Sequence[int], output: Sequence[int], dims: Sequence[int]
) -> Node:
    """Transpose to the output's order, add its new labels, and spread its repeated ones."""
    ordered = sorted(labels, key=output.index)
    x = b.transpose(x, [labels.index(label) for label in ordered])
    x = b.broadcast(x, dims, [output.index(label) for label in ordered])
    for axis, label in enumerate(output):
        if (first := output.index(label)) != axis:
            on_diagonal = b.compare(b.iota(dims, first), "EQ", b.iota(dims, axis))
            x = b.op("select", on_diagonal, x, b.full(x.shape))
    return x
