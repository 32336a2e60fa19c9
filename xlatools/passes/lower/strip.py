"""Dropping what a fresh compile cannot take: schedules, inner layouts and a back end's settings.

`losses.py` says which of it mattered.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from xlatools.ir import Instruction, Module
from xlatools.ir.metadata import RESULT_PATHS, StackFrames, metadata_text
from xlatools.ir.origins import Origin
from xlatools.ir.ports import PROPAGATION_KEYS, layouts_header
from xlatools.ir.strings import STRING, nested
from xlatools.passes.rewrite import each_instruction
from xlatools.shapes import Layout, ProgramShape, Shape

_SETTINGS = frozenset({"control-predecessors", "origin", "original_value", "statistics"})
_PROVENANCE = ("metadata", "origin", "original_value")
_KEPT_IN_HEADER = (
    "buffer_donor",
    "input_output_alias",
    "num_partitions",
    "replica_count",
    "frontend_attributes",
)
_SHARDYS = re.compile(rf"xla\.sdy\.\w+\s*=\s*(?:{STRING}|{nested('{', '}', 8)})\s*,?")
_TILES = re.compile(r"(?<=[\d{]):[^{}]*(?=\})")


def without_metadata(module: Module) -> Module:
    """Without the file names, source lines and scope names of the program that made it."""
    stripped = each_instruction(module, lambda i: i.dropping(_PROVENANCE))
    return replace(stripped, frames=StackFrames())


def without_compiler_settings(
    module: Module, layouts: ProgramShape, *, keep_metadata: bool, keep_sharding: bool
) -> Module:
    """Apply this once bitcasts and fusions are gone: their values depend on what it drops.

    The header gets `layouts` for the parameters and the result.
    """
    keys = _SETTINGS | {"metadata"} | (set() if keep_sharding else {"sharding"})
    plain_keys = keys | {"backend_config", "output_to_operand_aliasing"}
    described = module.computations.values() if keep_metadata else ()
    origins = {id(x): module.origins.of(c.name, x) for c in described for x in c}

    def strip(old: Instruction) -> Instruction:
        new = old.dropping(keys if old.opcode == "custom-call" else plain_keys)
        if not keep_sharding and "xla.sdy." in new.attributes.get("frontend_attributes", ""):
            new = replace(new, attributes=_without_shardy(new.attributes))
        if keep_metadata and (metadata := _inline_metadata(old, origins[id(old)])):
            new = new.adding(metadata=metadata)
        if constraints := new.attributes.get("operand_layout_constraints"):
            # A library reads its operands and writes its results in these very orders.
            orders = _TILES.sub("", constraints).replace("]{}", "]")
            new = new.adding(operand_layout_constraints=orders)
            return replace(new, shape=new.shape.map_leaves(_order_only))
        shape = _without_layout(new.shape)
        return new if shape is new.shape else replace(new, shape=shape)

    kept = [*_KEPT_IN_HEADER, *PROPAGATION_KEYS * keep_sharding]
    stripped = each_instruction(module, strip)
    computations = {name: replace(c, attributes={}) for name, c in stripped.computations.items()}
    header = {key: value for key, value in module.attributes.items() if key in kept}
    header = (header if keep_sharding else _without_shardy(header)) | layouts_header(layouts)
    return replace(module, computations=computations, attributes=header, frames=StackFrames())


def _without_shardy(attributes: Mapping[str, str]) -> dict[str, str]:
    """With only the other frontend attributes. XLA aborts on a sharding that has lost its mesh."""
    others = {key: text for key, text in attributes.items() if key != "frontend_attributes"}
    rest = _SHARDYS.sub("", attributes.get("frontend_attributes", "{}"))[1:-1].strip(", ")
    return others | ({"frontend_attributes": f"{{{rest}}}"} if rest else {})


_without_layout = lru_cache(maxsize=4096)(Shape.without_layout)


def _order_only(array: Shape) -> Shape:
    return replace(array, layout=Layout(array.layout.minor_to_major))


def _inline_metadata(instruction: Instruction, origin: Origin) -> str:
    """The fields that every version of XLA reads. It joins the names of calls, but not their lines."""
    own = instruction.metadata
    name = None if own.get("op_type") == RESULT_PATHS else own.get("op_name")
    return metadata_text(name, origin.source) if name or (own and origin.source) else ""
