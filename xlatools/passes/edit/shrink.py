"""Edits that make a module smaller and may change its values. The result must be verified."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from math import prod

from xlatools.ir import Instruction, Module
from xlatools.ops.attributes import integers, ranges, ranges_text
from xlatools.ops.base import ANNOTATIONS
from xlatools.passes.edit.shardings import is_sharded
from xlatools.passes.rewrite import (
    each_instruction,
    pruned,
    reinfer,
    unused_name,
    with_computation,
    without_control,
)
from xlatools.shapes import Shape
from xlatools.text import braced
from xlatools.values.arrays import unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.literals import literal_text, parse_literal

Sizes = Callable[[Instruction, int, int], int]
"""The new size for an instruction, an axis and the old size."""


def with_constants(module: Module, computation: str, values: Mapping[str, Value]) -> Module:
    """With these instructions as constants. Parameters among them must be the entry's."""
    old = module.computations[computation]
    numbers = {
        p.name: str(n) for n, p in enumerate(p for p in old.parameters if p.name not in values)
    }
    changed = [
        Instruction(x.name, x.shape, "constant", (), _sharding(x), literal_text(values[x.name]))
        if x.name in values
        else replace(x, literal=numbers.get(x.name, x.literal))
        for x in old
    ]
    return pruned(
        with_computation(module, computation, map(without_control, changed), old.root.name)
    )


def _sharding(x: Instruction) -> dict[str, str]:
    return {key: text for key, text in x.attributes.items() if key == "sharding"}


def without_layouts(module: Module) -> Module:
    plain = each_instruction(module, lambda x: replace(x, shape=x.shape.without_layout()))
    header = {k: v for k, v in module.attributes.items() if k != "entry_computation_layout"}
    return replace(plain, attributes=header)


def without_annotations(module: Module) -> Module:
    """Shardings stay."""
    others = ANNOTATIONS - {"sharding", "frontend_attributes"}

    def is_needed(x: Instruction) -> bool:
        return is_sharded(x) or "inlineable" in x.attributes.get("frontend_attributes", "")

    return each_instruction(module, lambda x: x.dropping(others if is_needed(x) else ANNOTATIONS))


def without_state(
    module: Module, computation: str, loop: str, dropped: Collection[int]
) -> Module | None:
    """With a loop that does not carry these elements. After it, they have their first values.

    None if what stays needs them, or if the body does not build and take apart a plain tuple.
    """
    outer = module.computations[computation]
    old = outer.instructions[loop]
    if outer.root.name == loop and computation != module.entry_name:
        return None
    kept = [i for i in range(len(old.shape.children)) if i not in dropped]
    numbers = {str(i): str(n) for n, i in enumerate(kept)}
    shape = Shape.tuple_of(old.shape.children[i] for i in kept)

    def narrowed(x: Instruction) -> Instruction:
        return replace(x, shape=shape, operands=tuple(x.operands[i] for i in kept))

    def renumbered(instructions: Sequence[Instruction], state: str) -> list[Instruction] | None:
        done = []
        for x in instructions:
            if x.name == state:
                x = replace(x, shape=shape)
            elif state in x.operands:
                if x.opcode != "get-tuple-element" or x.attributes["index"] not in numbers:
                    return None
                x = replace(x, attributes={"index": numbers[x.attributes["index"]]})
            done.append(x)
        return done

    for key in ("condition", "body"):
        inner = module.computations[old.attributes[key]]
        if key == "body" and inner.root.opcode != "tuple":
            return None
        root = narrowed(inner.root) if key == "body" else inner.root
        state = inner.parameters[0].name
        live = [x for x in inner.feeding([*root.operands, state]) if x.name != root.name]
        if (instructions := renumbered([*live, root], state)) is None:
            return None
        module = with_computation(module, inner.name, map(without_control, instructions), root.name)
    start, taken = outer.instructions[old.operands[0]], set(outer.instructions)
    parts = []
    if start.opcode != "tuple":
        for i, child in enumerate(start.shape.children):
            taken.add(name := unused_name("element", taken))
            parts.append(
                Instruction(name, child, "get-tuple-element", (start.name,), {"index": str(i)})
            )
    first = tuple(part.name for part in parts) or start.operands
    start = narrowed(Instruction(unused_name("start", taken), old.shape, "tuple", first))
    around = []
    for x in outer:
        if x is old:
            around += [*parts, start]
            x = replace(x, operands=(start.name,))
        is_element = x.opcode == "get-tuple-element" and x.operands == (loop,)
        if is_element and (index := int(x.attributes["index"])) in dropped:
            x = Instruction(x.name, x.shape, "copy", (first[index],))
        around.append(x)
    if (instructions := renumbered(around, loop)) is None:
        return None
    return pruned(
        with_computation(module, computation, map(without_control, instructions), outer.root.name)
    )


def cropped(array: Array, shape: Shape, *, from_end: bool = False) -> Array:
    """The array's first elements along each dimension, or its last."""
    turned = np.flip if from_end else np.asarray
    return np.array(turned(turned(array)[tuple(map(slice, shape.dims))]))


def resized(module: Module, sizes: Sizes) -> Module:
    """With smaller dimensions wherever they are stated, and the other shapes inferred anew.

    Raises OpError if the instructions no longer fit together.
    """
    return reinfer(module, lambda x, operands: _restated(x, operands, sizes))


def _restated(x: Instruction, operands: Sequence[Shape], sizes: Sizes) -> Instruction:
    """The instruction with the sizes that it states itself made to suit its new operands."""

    def mapped(dims: Sequence[int]) -> list[int]:
        return [sizes(x, axis, size) for axis, size in enumerate(dims)]

    shape = x.shape.map_leaves(lambda leaf: replace(leaf, dims=(*mapped(leaf.dims),)))
    dims, attributes, literal = list(shape.dims), dict(x.attributes), x.literal
    if x.opcode == "constant" and shape != x.shape and not x.is_elided:
        arrays = map(cropped, parse_literal(literal or "", x.shape), shape.arrays())
        literal = literal_text(unflatten(shape, arrays))
    elif x.opcode == "broadcast":
        for axis, size in zip(integers(attributes["dimensions"]), operands[0].dims, strict=True):
            dims[axis] = size
    elif x.opcode in ("reshape", "bitcast"):
        dims = _holding(dims, operands[0].size)
    elif x.opcode == "slice":
        old, cuts = ranges(attributes["slice"]), []
        for cut, size, limit in zip(old, dims, operands[0].dims, strict=True):
            span = min(max((size - 1) * cut.step + 1, 0), limit)
            start = min(cut.start, limit - span)
            cuts.append(range(start, start + span, cut.step))
        if shape != x.shape or any(c.stop > n for c, n in zip(old, operands[0].dims, strict=True)):
            attributes["slice"] = ranges_text(cuts)
    for key in {"dynamic_slice_sizes", "slice_sizes"}.intersection(attributes):
        attributes[key] = braced(map(min, mapped(integers(attributes[key])), operands[0].dims))
    shape = replace(shape, dims=(*dims,))
    return replace(x, shape=shape, attributes=attributes, literal=literal)


def _holding(dims: list[int], size: int) -> list[int]:
    """The dimensions, with the largest one that can be changed to hold so many elements."""
    if prod(dims) != size:
        for axis in sorted(range(len(dims)), key=lambda axis: -dims[axis]):
            rest = prod(dims[:axis] + dims[axis + 1 :])
            if rest and size % rest == 0:
                return [*dims[:axis], size // rest, *dims[axis + 1 :]]
    return dims
