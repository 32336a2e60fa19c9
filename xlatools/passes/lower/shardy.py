"""Shardy's annotations in the one form that every jaxlib, and the reference, reads.

Older dumps hold them as frontend attributes. Newer ones write them in the `sharding` attribute,
as in `{mesh['x'=2], [{'x'}, {}]}`.
"""

from collections.abc import Sequence
from dataclasses import replace

from xlatools.builder import Builder, Scope
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.strings import quote
from xlatools.ops.distributed.meshes import Mesh
from xlatools.ops.distributed.sharding import (
    SHARDY_ENTRY,
    SHARDY_EXIT,
    SHARDY_RESULT,
    Named,
    leaf_shardings,
    named_shardings,
)
from xlatools.passes.rewrite import with_built_entry
from xlatools.shapes import Shape

NAMED_SINCE = (0, 12)
"""The first jaxlib that is known to compile the newer form."""


def without_named_shardings(module: Module) -> Module:
    """In Shardy's older form. Only parameters, results, constraints and regions keep shardings."""
    if not any("mesh[" in i.attributes.get("sharding", "") for i in module.instructions()):
        return module
    meshes: dict[Mesh, str] = {}
    module, computations = _with_result_constraints(module), {}
    for name, computation in module.computations.items():
        is_entry = name == module.entry_name
        new = {i.name: _converted(i, computation, is_entry, meshes) for i in computation}
        computations[name] = computation.holding(new)
    listed = ", ".join(f"{name} = #sdy.mesh<{mesh_text(mesh)}>" for mesh, name in meshes.items())
    header = {**module.attributes, "frontend_attributes": f"{{xla.sdy.meshes={{{listed}}}}}"}
    return replace(module, computations=computations, attributes=header)


def _with_result_constraints(module: Module) -> Module:
    """The older form holds a result's sharding in a call of its own, and not on the root."""
    entry, root = module.entry, module.entry.root
    texts = leaf_shardings(root) if root.opcode in ("tuple", "get-tuple-element") else []
    if not any("mesh[" in (text or "") for text in texts):
        return module
    b = Builder(entry.name, Scope(module))
    for instruction in entry:
        b.add(instruction)
    marked = [
        b.op(
            "custom-call",
            x,
            shape=x.shape,
            custom_call_target=quote(SHARDY_RESULT),
            custom_call_has_side_effect=True,
            sharding=text,
        )
        if "mesh[" in (text or "")
        else x
        for x, text in zip(b.leaves(root), texts, strict=True)
    ]
    return with_built_entry(module, b, b.assemble(root.shape, marked), ())


def _converted(
    instruction: Instruction, home: Computation, is_entry: bool, meshes: dict[Mesh, str]
) -> Instruction:
    def listing(shardings: Sequence[Named], shapes: Sequence[Shape]) -> str:
        each = (_sharding_text(*pair, meshes) for pair in zip(shardings, shapes, strict=True))
        return f"#sdy.sharding_per_value<[{', '.join(each)}]>"

    if "mesh[" not in instruction.attributes.get("sharding", ""):
        return instruction
    shapes, target = list(instruction.shape.leaves()), instruction.target
    try:
        own = named_shardings(instruction.attributes["sharding"])
        if target in (SHARDY_ENTRY, SHARDY_EXIT):
            given = [x for operand in home.operands(instruction) for x in _of(operand, home)]
            inner, outer = (own, given) if target == SHARDY_ENTRY else (given, own)
            axes = ", ".join(f'"{axis}"' for axis in inner[0].manual if axis not in outer[0].manual)
            key, shapes = (
                ("in", home.operand_shapes(instruction)) if inner is own else ("out", shapes)
            )
            found = {f"{key}_shardings": listing(outer, shapes)}
            return _with(instruction, found | {"manual_axes": f"#sdy<manual_axes{{{axes}}}>"})
        is_constraint = "custom_call_has_side_effect" not in instruction.attributes
        if target == SHARDY_RESULT or (target == "Sharding" and is_constraint):
            return _with(instruction, {"sharding": listing(own, shapes)})
        if target == "Sharding":  # it only holds what the edge that follows it now says itself
            return Instruction(instruction.name, instruction.shape, "copy", instruction.operands)
        if is_entry and instruction.opcode == "parameter" and instruction.shape.is_array:
            text = _sharding_text(own[0], instruction.shape, meshes)
            return _with(instruction, {"sharding": f"#sdy.sharding{text}"})
    except (ValueError, IndexError):
        return instruction  # whoever needs it says that it cannot be read
    return _with(instruction, None)


def _of(x: Instruction, home: Computation) -> list[Named]:
    if x.opcode == "get-tuple-element" and "sharding" not in x.attributes:
        return [_of(home.operands(x)[0], home)[int(x.attributes["index"])]]
    return named_shardings(x.attributes.get("sharding", ""))


def _with(instruction: Instruction, shardy: dict[str, str] | None) -> Instruction:
    """The instruction with these attributes of Shardy's in place of its `sharding`."""
    attributes = {key: text for key, text in instruction.attributes.items() if key != "sharding"}
    if shardy:
        pairs = ",".join(f"xla.sdy.{key}={quote(text)}" for key, text in shardy.items())
        attributes["frontend_attributes"] = f"{{{pairs}}}"
    return replace(instruction, attributes=attributes)


def mesh_text(mesh: Mesh) -> str:
    axes = ", ".join(f'"{name}"={size}' for name, size in mesh.sizes)
    in_order = list(mesh.devices) == sorted(mesh.devices)
    return f"[{axes}]" + ("" if in_order else f", device_ids={list(mesh.devices)}")


def _sharding_text(sharding: Named, shape: Shape, meshes: dict[Mesh, str]) -> str:
    name = meshes.setdefault(sharding.mesh, f"mesh_{len(meshes)}")
    dims = ", ".join(sharding.dims or ["{}"] * shape.rank).replace("'", '"')
    return f"<@{name}, [{dims}]>"
