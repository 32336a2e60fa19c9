"""A program's code as the MLIR module that XLA's compilers take. Runs in the worker.

The user's StableHLO is only read. HLO goes through XLA's converter, which loses or garbles some of
what steers a compiler; that is put back here.
"""

import re
from collections.abc import Sequence
from typing import Any

from jaxlib.mlir import ir

from xlatools.runtime.protocol.stablehlo import Hlo, Port, StableHlo
from xlatools.runtime.worker import jaxlib_private, mlir_reading
from xlatools.runtime.worker.mlir_shield import operations, replace_op
from xlatools.runtime.worker.shardy_import import import_shardy
from xlatools.runtime.worker.state import State


def module_of(state: State, code: Hlo | StableHlo) -> Any:
    with jaxlib_private.mlir_context(), ir.Location.unknown():
        return _translated(state, code) if isinstance(code, Hlo) else _read(state, code)


def ports_of(module: Any, code: Hlo | StableHlo) -> tuple[list[Port], list[Port]]:
    """The parameters' ports and the results'. Each says whether its sharding is open."""
    found = mlir_reading.Main(module).ports
    asked = (code.parameters, code.results) if isinstance(code, Hlo) else ((), ())
    for ports, wishes in zip(found, asked, strict=True):
        for i, wish in enumerate(wishes[: len(ports)]):
            if wish.is_open is not None:
                ports[i] = ports[i]._replace(is_open=wish.is_open)
    return found


def _read(state: State, code: StableHlo) -> Any:
    state.stage("reading StableHLO")
    module, _ = mlir_reading.parse(code.code)
    main = mlir_reading.Main(module)
    main.fix_platform(code.platform_index)
    main.use_storage_types()
    return main.with_sizes(code.sizes or {})


def _translated(state: State, code: Hlo) -> Any:
    state.stage("parsing")
    proto = jaxlib_private.parse_hlo(code.text)
    state.stage("converting to StableHLO")
    module = ir.Module.parse(jaxlib_private.hlo_to_stablehlo(proto))
    attributes = module.operation.attributes
    for name in [name for name in attributes if name.startswith("mhlo.xla_entry_computation_")]:
        del attributes[name]  # compilers read the ports' attributes instead
    if code.is_shardy:
        import_shardy(module)
    main = mlir_reading.Main(module)
    _restore_ports(code.parameters, main.argument_attributes)
    _restore_ports(code.results, main.result_attributes)
    main.update()
    if re.search(r"algorithm=| scan\(| ragged-dot\(", code.text):
        for op, mend in [(op, _MENDS[op.name]) for op in operations(module) if op.name in _MENDS]:
            mend(op)
    return module


def _restore_ports(ports: Sequence[Port], each: Sequence[dict[str, Any]]) -> None:
    has_memory_kinds = any(port.memory_kind for port in ports)
    for port, attributes in zip(ports, each, strict=False):
        if port.layout:
            attributes["mhlo.layout_mode"] = ir.StringAttr.get(port.layout)
        if has_memory_kinds:
            attributes["mhlo.memory_kind"] = ir.StringAttr.get(port.memory_kind or "device")
        if port.is_donor:
            attributes["jax.buffer_donor"] = ir.BoolAttr.get(True)
        if port.is_open:  # a tuple's sharding has an entry for each element, given or not
            attributes.pop("mhlo.sharding", None)


def _as_dot_general(dot: Any) -> None:
    """The converter leaves an algorithm on a plain `dot`, where no compiler looks for it."""
    if "algorithm" in dot.attributes:
        last = dot.operands[0].type.rank - 1
        numbers = f"lhs_contracting_dimensions = [{last}], rhs_contracting_dimensions = [0]"
        _remake(dot, "stablehlo.dot_general", dot_dimension_numbers=f"#stablehlo.dot<{numbers}>")


def _as_chlo_ragged_dot(dot: Any) -> None:
    """Plugins take CHLO, and refuse the MHLO that the converter gives."""
    keys = ("precision_config", "ragged_dot_dimension_numbers")
    texts = {key: str(dot.attributes[key]) for key in keys if key in dot.attributes}
    flat = {
        key: re.sub(r"dot_dimension_numbers = #mhlo.dot<(.*?)>", r"\1", x)
        for key, x in texts.items()
    }
    _remake(dot, "chlo.ragged_dot", **{key: x.replace("#mhlo", "#chlo") for key, x in flat.items()})


def _as_chlo_scan(scan: Any) -> None:
    block = _remake(scan, "chlo.scan").regions[0].blocks[0]
    _remake(block.operations[-1], "stablehlo.return")


def _remake(op: Any, name: str, **changed: str) -> Any:
    """Replace an op by one of another name, with these attributes, given as text, changed."""
    attributes = dict(op.attributes) | {key: ir.Attribute.parse(x) for key, x in changed.items()}
    types = [result.type for result in op.results]
    with op.location, ir.InsertionPoint(op):
        new = ir.Operation.create(
            name, types, list(op.operands), attributes, regions=len(op.regions)
        )
    for old, region in zip(op.regions, new.regions, strict=True):
        old.blocks[0].append_to(region)
    replace_op(op, new.results)
    return new


_MENDS = {
    "stablehlo.dot": _as_dot_general,
    "mhlo.ragged_dot": _as_chlo_ragged_dot,
    "mhlo.scan": _as_chlo_scan,
}
