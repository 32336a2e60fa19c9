"""Shardy's annotations, from the form that HLO holds back to the one that JAX writes. In the worker.

HLO carries them in frontend attributes and custom calls, beside a copy in GSPMD's notation. At the
sight of that copy jaxlib turns Shardy off, and a newer jaxlib partitions the attributes otherwise
than it does JAX's own code. Given the `sdy` dialect, each release exports the form that it prefers.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir

from xlatools.runtime.worker.mlir_reading import Function, functions
from xlatools.runtime.worker.mlir_shield import operations, replace_op

_FRONTEND, _GSPMD, _SHARDY = "mhlo.frontend_attributes", "mhlo.sharding", "sdy.sharding"
_NAMED = re.compile(r"mesh\[|single_device\[")
_BODY = "xla.sdy.manual_computation_body"
_ENTRY, _EXIT = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape"
_RESULT = "xla.sdy.FuncResultSharding"


def import_shardy(module: Any) -> None:
    """Shardings that name their mesh, as in `{mesh['x'=2], [{'x'}]}`, need no import and stay."""
    _import_meshes(module)
    defined = functions(module)
    for function in defined.values():
        _import_signature(Function(function))
    # Each list is made before any edit: an erased op must not be touched.
    for op in [op for op in operations(module) if _import_sharding(op.attributes)]:
        _as_jax_writes(op)
    for function in defined.values():
        _import_regions(function, defined)


def _import_regions(function: Any, defined: Mapping[str, Any]) -> None:
    calls = (op for op in operations(function) if op.name == "func.call")
    for call in [call for call in calls if _BODY in call.attributes["callee"].value]:
        body = defined[call.attributes["callee"].value]
        _import_regions(body, defined)
        _import_region(call, body)


def _taken(attributes: Any, key: str) -> Any:
    """Remove one of Shardy's frontend attributes, and return its value, or None."""
    if _FRONTEND not in attributes:
        return None
    frontend = {named.name: named.attr for named in attributes[_FRONTEND]}
    found = frontend.pop(f"xla.sdy.{key}", None)
    if frontend:
        attributes[_FRONTEND] = ir.DictAttr.get(frontend)
    else:
        del attributes[_FRONTEND]
    return None if found is None else ir.Attribute.parse(found.value)


def _import_meshes(module: Any) -> None:
    defined = ir.SymbolTable(module.operation)
    with ir.InsertionPoint.at_block_begin(module.body):
        for named in _taken(module.operation.attributes, "meshes") or ():
            if named.name not in defined:
                attributes = {"sym_name": ir.StringAttr.get(named.name), "mesh": named.attr}
                ir.Operation.create("sdy.mesh", attributes=attributes)


def _import_sharding(attributes: Any) -> bool:
    """True if the op, argument or result with these attributes had a sharding to import."""
    if _GSPMD in attributes and not _NAMED.search(attributes[_GSPMD].value):
        del attributes[_GSPMD]
    if (sharding := _taken(attributes, "sharding")) is not None:
        attributes[_SHARDY] = sharding
    return sharding is not None


def _import_signature(function: Function) -> None:
    for attributes in (*function.argument_attributes, *function.result_attributes):
        _import_sharding(attributes)
    returned = function.block.operations[-1].operands
    marks = [_result_mark(value) for value in returned]
    for attributes, mark in zip(function.result_attributes, marks, strict=True):
        if mark is not None:
            listed = mark.attributes[_FRONTEND]["xla.sdy.sharding"].value
            inner = listed.partition("[")[2].rpartition("]")[0]
            attributes[_SHARDY] = ir.Attribute.parse(f"#sdy.sharding{inner}")
    for mark in {mark for mark in marks if mark is not None}:
        replace_op(mark, [mark.operands[0]])
    function.update()


def _result_mark(value: Any) -> Any:
    """The call that gives a returned value its sharding, or None."""
    op = _maker(value)
    if op is not None and op.name == "stablehlo.reshape" and op.operands[0].type == value.type:
        return _result_mark(op.operands[0])
    return op if _target(op) == _RESULT else None


def _as_jax_writes(op: Any) -> None:
    """A result's mark that is not returned is a constraint. A sharding is never a tuple's."""
    if _target(op) == _RESULT:
        op.attributes["call_target_name"] = ir.StringAttr.get("Sharding")
        op.attributes["has_side_effect"] = ir.BoolAttr.get(False)
    elif _target(op) and (types := _element_types(op)) is not None and len(types) != 1:
        attributes = {name: op.attributes[name] for name in op.attributes if name != "xla_shape"}
        with op.location, ir.InsertionPoint(op):
            flat = ir.Operation.create(op.name, types, list(op.operands), attributes)
        _replace(op, flat.results)


def _import_region(call: Any, body: Any) -> None:
    """The call of a manual region's body and the two edges around it become one operation."""
    entry = _maker(call.operands[0]) if len(call.operands) else None
    if entry is not None and entry.name == "stablehlo.get_tuple_element":
        entry = _maker(entry.operands[0])
    users = (use.owner.operation for result in call.results for use in result.uses)
    exit_ = next((op for op in users if _target(op) == _EXIT), None)
    edges = {"in_shardings": entry, "out_shardings": exit_}
    if entry is not None and _target(entry) != _ENTRY:
        raise ValueError(f"{_BODY} takes its operands from {entry.name}, and not from {_ENTRY}")
    none = ir.Attribute.parse("#sdy.sharding_per_value<[]>")
    attributes = {
        key: none if edge is None else _taken(edge.attributes, key) for key, edge in edges.items()
    }
    present = [edge for edge in edges.values() if edge is not None]
    if not present or any(value is None for value in attributes.values()):
        return
    attributes["manual_axes"] = _taken(present[0].attributes, "manual_axes")
    types = [] if exit_ is None else _element_types(exit_) or [exit_.result.type]
    with call.location:
        with ir.InsertionPoint(call):
            operands = [] if entry is None else list(entry.operands)
            region = ir.Operation.create(
                "sdy.manual_computation", types, operands, attributes, regions=1
            )
        copy = body.clone(ip=False)
        copy.regions[0].blocks[0].append_to(region.regions[0])
        block = region.regions[0].blocks[0]
        end = block.operations[-1]
        ir.Operation.create("sdy.return", operands=list(end.operands), ip=ir.InsertionPoint(end))
        end.erase()
    if exit_ is not None:
        _replace(exit_, region.results)
    call.erase()
    if entry is not None:
        for use in list(entry.result.uses):
            use.owner.erase()
        entry.erase()


def _maker(value: Any) -> Any:
    return value.owner.operation if isinstance(value, ir.OpResult) else None


def _target(op: Any) -> str:
    is_call = op is not None and op.name == "stablehlo.custom_call"
    return str(op.attributes["call_target_name"].value) if is_call else ""


def _element_types(op: Any) -> list[Any] | None:
    """The types in the op's one result, or None if that is no tuple."""
    if len(op.results) != 1 or not isinstance(kind := op.result.type, ir.TupleType):
        return None
    return [kind.get_type(i) for i in range(kind.num_types)]


def _replace(op: Any, values: Sequence[Any]) -> None:
    """Erase an op, given the values that stand for its result or for that tuple's elements."""
    if _element_types(op) is None:
        op.result.replace_all_uses_with(values[0])
    else:
        for user in [use.owner.operation for use in op.result.uses]:
            if user.name == "stablehlo.get_tuple_element":
                replace_op(user, [values[user.attributes["index"].value]])
        if list(op.result.uses):
            with op.location, ir.InsertionPoint(op):
                whole = ir.Operation.create("stablehlo.tuple", [op.result.type], list(values))
            op.result.replace_all_uses_with(whole.result)
    op.erase()
