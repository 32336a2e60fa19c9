"""Keeps XLA's converter from optimising StableHLO. Runs in the worker.

The converter folds constants and simplifies, with no way to turn that off, and a fault there would
reach the reference too. It cannot see through a custom call, so every operand goes through one.
`formats/converted.py` takes them out of the HLO again.

An operation is thus converted without regard to its neighbours. So one that a model repeats is
converted only once, as a sample, and a custom call takes its place everywhere.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from jaxlib.mlir import ir

from xlatools.runtime.protocol.stablehlo import HIDDEN, REPEATED, SHIELD

_SIZES_FROM = {
    "dynamic_broadcast_in_dim": 1,
    "dynamic_conv": 2,
    "dynamic_gather": 2,
    "dynamic_iota": 0,
    "dynamic_pad": 2,
    "dynamic_reshape": 1,
    "real_dynamic_slice": 1,
    "rng": 2,
    "set_dimension_size": 1,
}
"""For each op, its first operand that is a size. HLO needs sizes as attributes, so they must fold."""

_COMPLEX_OPCODES = {
    "stablehlo.exponential": "exponential",
    "stablehlo.exponential_minus_one": "exponential-minus-one",
    "stablehlo.log": "log",
    "stablehlo.log_plus_one": "log-plus-one",
    "stablehlo.sqrt": "sqrt",
}
"""The converter would replace these with formulas in real numbers."""

_USUAL = """abs add and bitcast_convert broadcast_in_dim clamp compare concatenate convert convolution
    cosine divide dot_general dynamic_slice dynamic_update_slice exponential gather iota log
    log_plus_one logistic maximum minimum multiply negate not or pad power reduce_precision remainder
    reshape reverse rsqrt select shift_left shift_right_logical sine slice sqrt subtract tanh
    transpose xor"""
_SELF_CONTAINED = frozenset(f"stablehlo.{name}" for name in _USUAL.split())
"""The usual operations whose HLO follows from their types and attributes alone."""

_WORTH_SAMPLING = 300
"""The repeats that pay for a second conversion."""


def operations(parent: Any) -> Iterator[Any]:
    """Every operation inside one. They may be changed meanwhile, but only the present one erased."""
    found = []

    def add(op: Any) -> Any:
        found.append(op)
        return ir.WalkResult.ADVANCE

    parent.operation.walk(add, ir.WalkOrder.PRE_ORDER)
    return iter(found)


def replace_op(op: Any, values: Iterable[Any]) -> None:
    """Erase an operation, and use these values in place of its results."""
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def shield(module: Any, *, fold_branches: bool = False) -> Any:
    """Gives the module of the samples, or None if there are none.

    With `fold_branches`, a `case` on a constant may still be replaced by its branch.
    """
    ops = list(operations(module))
    others = [op for op in ops if op.name not in _SELF_CONTAINED]
    sizing, alone = _feeding_sizes(others, fold_branches), _standing_alone(others)
    ops = [op for op in ops if op not in sizing] if sizing else ops
    with ir.Location.unknown():
        repeats, ops = _repeats(ops, alone)
        samples = _samples(group[0] for group in repeats) if repeats else None
        ops = list(_merging_constants(ops)) if repeats else ops
        opaque = _replace_repeats(repeats)
        shields: dict[tuple[Any, Any], Any] = {}
        for op in ops:
            operands = [] if op in alone else list(op.operands)
            seen = set()
            for i, value in enumerate(operands and operands[: _first_size(op, fold_branches)]):
                is_again = value in seen  # as in x - x
                seen.add(value)
                if (value in opaque and not is_again) or not _is_plain(value.type):
                    continue
                key = op.block, value
                if key not in shields or is_again:
                    shields[key] = _call(SHIELD, [value], [value.type], op).result
                op.operands[i] = shields[key]
        for op in ops:
            if instruction := _hidden_as(op):
                _hide(op, instruction)
    if samples is not None:
        shield(samples)
    return samples


def _repeats(ops: list[Any], alone: set[Any]) -> tuple[list[list[Any]], list[Any]]:
    """The groups of operations that differ only in their operands and locations, and the rest."""
    forms = defaultdict(list)
    for op in ops:
        if (name := op.name) in _SELF_CONTAINED and not (alone and op in alone):
            attributes = op.attributes
            named = [attributes[i] for i in range(len(attributes))]
            types = op.result.type, *[value.type for value in op.operands]
            forms[name, types, *[(x.name, x.attr) for x in named]].append(op)
    groups = [
        group
        for (_, types, *named), group in forms.items()
        # An attribute of a dialect, such as a sharding, may depend on the rest of the module.
        if len(group) > 1 and all(map(_is_plain, types)) and all("." not in x for x, _ in named)
    ]
    if sum(map(len, groups)) - len(groups) < _WORTH_SAMPLING:
        return [], ops
    grouped = {id(op) for group in groups for op in group}
    return groups, [op for op in ops if id(op) not in grouped]


def _merging_constants(ops: list[Any]) -> Iterator[Any]:
    """The converter merges equal ones too, but slowly. Two are left, for it to merge their lines."""
    equal: dict[tuple[Any, Any], list[Any]] = defaultdict(list)
    for op in ops:
        if op.name == "stablehlo.constant" and len(op.attributes) == 1:
            kept = equal[op.block, op.attributes["value"]]
            if len(kept) == 2:
                replace_op(op, [kept[0].result])
                continue
            kept.append(op)
        yield op


def _samples(ops: Iterable[Any]) -> Any:
    """A module whose function applies each operation to parameters of its own."""
    module, results = ir.Module.create(), []
    main = ir.Operation.create("func.func", regions=1, ip=ir.InsertionPoint(module.body))
    block = main.regions[0].blocks.append()
    with ir.InsertionPoint(block):
        for op in ops:
            operands = [block.add_argument(x.type, ir.Location.unknown()) for x in op.operands]
            attributes = dict(op.attributes)
            with op.location:
                results += ir.Operation.create(
                    op.name, [op.result.type], operands, attributes
                ).results
        ir.Operation.create("func.return", operands=results)
    signature = ir.FunctionType.get(block.arguments.types, [x.type for x in results])
    main.attributes["sym_name"] = ir.StringAttr.get("main")
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    return module


def _replace_repeats(groups: list[list[Any]]) -> set[Any]:
    """Gives the results of the calls that take their place."""
    results, parameter = set(), 0
    for number, group in enumerate(groups):
        attributes = {"call_target_name": ir.StringAttr.get(f"{REPEATED}{number}.{parameter}")}
        types = [group[0].result.type]
        parameter += len(group[0].operands)
        for op in group:
            result = ir.Operation.create(
                "stablehlo.custom_call",
                types,
                list(op.operands),
                attributes,
                loc=op.location,
                ip=ir.InsertionPoint(op),
            ).result
            replace_op(op, [result])
            results.add(result)
    return results


def _first_size(op: Any, fold_branches: bool) -> int | None:
    dialect, _, name = op.name.partition(".")
    if dialect not in ("stablehlo", "mhlo", "chlo", "func", "sdy"):
        return 0
    return 0 if fold_branches and name == "case" else _SIZES_FROM.get(name)


def _feeding_sizes(ops: list[Any], fold_branches: bool) -> set[Any]:
    """The arithmetic on a few integers that sizes come from."""
    pending = [
        value
        for op in ops
        if (first := _first_size(op, fold_branches)) is not None
        for value in list(op.operands)[first:]
    ]
    found = set()
    while pending:
        value = pending.pop()
        if not isinstance(value, ir.OpResult) or not isinstance(value.type, ir.RankedTensorType):
            continue
        op, kind = value.owner.operation, value.type.element_type
        is_small = value.type.rank < 2 and isinstance(kind, (ir.IntegerType, ir.IndexType))
        if is_small and op not in found:
            found.add(op)
            pending += op.operands
    return found


def _standing_alone(ops: list[Any]) -> set[Any]:
    """The body of an asynchronous operation is one operation and no more."""
    return {
        inner.operation
        for op in ops
        if op.regions and (op.name.endswith(".async_start") or "execution_thread" in op.attributes)
        for region in op.regions
        for block in region
        for inner in block
    }


def _is_plain(kind: Any) -> bool:
    return (
        isinstance(kind, ir.RankedTensorType)
        and kind.has_static_shape
        and isinstance(kind.element_type, (ir.IntegerType, ir.FloatType, ir.ComplexType))
    )


def _hidden_as(op: Any) -> str | None:
    """The HLO opcode of an operation that the converter would rewrite whatever its operands."""
    opcode = _COMPLEX_OPCODES.get(op.name)
    if opcode is None or not _is_plain(op.result.type):
        return None
    return opcode if isinstance(op.result.type.element_type, ir.ComplexType) else None


def _hide(op: Any, opcode: str) -> None:
    with op.location:
        call = _call(HIDDEN + opcode, list(op.operands), [op.result.type], op)
    for name in op.attributes:
        if "." in name:  # a sharding, for instance
            call.attributes[name] = op.attributes[name]
    replace_op(op, [call.result])


def _call(target: str, operands: list[Any], results: list[Any], before: Any) -> Any:
    attributes = {"call_target_name": ir.StringAttr.get(target)}
    return ir.Operation.create(
        "stablehlo.custom_call", results, operands, attributes, ip=ir.InsertionPoint(before)
    )
