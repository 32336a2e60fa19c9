"""An entry that takes and gives nothing but static arrays, which is all that jaxlib can pass.

Tuples are flattened and tokens dropped. An array with dynamic dimensions travels padded to its
bounds, followed by an s32 for the size of each of them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Instruction, Module
from xlatools.ir.aliases import Path, aliases, donors
from xlatools.ir.ports import KEY, asked_layouts, layouts_header
from xlatools.ops.distributed.sharding import leaf_shardings
from xlatools.passes.rewrite import with_built_entry
from xlatools.shapes import DType, ProgramShape, Shape
from xlatools.text import braced
from xlatools.values.arrays import resized
from xlatools.values.deferred import Array, np

T = TypeVar("T")


def has_plain_signature(module: Module) -> bool:
    signature = module.signature
    leaves = [*signature.parameters, *signature.result.leaves()]
    # XLA's converter flattens the result, but not the paths of its aliases.
    paths = [path for path, _ in signature.result.indexed_leaves()]
    keeps_paths = "input_output_alias" not in module.attributes or paths == _paths(len(paths))
    return keeps_paths and all(leaf.is_array and leaf.is_static for leaf in leaves)


def _paths(count: int) -> list[Path]:
    """Where each of so many plain results stands. A single one is in no tuple."""
    return [()] if count == 1 else [(i,) for i in range(count)]


def with_plain_signature(module: Module) -> Module:
    """The module with only static arrays as ports. Each keeps its sharding, layout and donation."""
    if has_plain_signature(module):
        return module
    entry = module.entry
    b = Builder(entry.name, Scope(module))
    for parameter in entry.parameters:
        pairs = zip(parameter.shape.leaves(), _leaf_attributes(parameter), strict=True)
        value = b.assemble(parameter.shape, [_taken(b, *pair) for pair in pairs])
        held = (b.tuple([value]).name,)  # an identity that suits tuples, tokens and dynamic sizes
        b.add(
            Instruction(parameter.name, parameter.shape, "get-tuple-element", held, {"index": "0"})
        )
    for instruction in entry:
        if instruction.opcode != "parameter":
            b.add(instruction)
    arrays = [x for leaf in b.leaves(entry.root) if leaf.shape.is_array for x in _given(b, leaf)]
    root = b.element(b.tuple(arrays), 0) if len(arrays) == 1 else b.tuple(arrays)
    if any(shardings := leaf_shardings(entry.root)):
        each = _spread_over(
            entry.root.shape, [x or "{replicated}" for x in shardings], "{replicated}"
        )
        sharding = each[0] if len(arrays) == 1 else f"{{{', '.join(each)}}}"
        root = b.add(root.adding(sharding=sharding))
    return with_built_entry(replace(module, attributes=_plain_header(module)), b, root, ())


def _leaf_attributes(parameter: Instruction) -> list[dict[str, str]]:
    if not parameter.shape.is_tuple:
        return [dict(parameter.attributes)]
    copied = re.findall(r"\w+", parameter.attributes.get("parameter_replication", ""))
    each = [{"sharding": text} if text else {} for text in leaf_shardings(parameter)]
    for attributes, word in zip(each, copied, strict=False):
        attributes["parameter_replication"] = f"{{{word}}}"
    return each


def _spread_over(shape: Shape, items: Sequence[T], for_sizes: T) -> list[T]:
    """From an item for each leaf of a shape to one for each array that stands for them."""
    return [
        x
        for leaf, item in zip(shape.leaves(), items, strict=True)
        if leaf.is_array
        for x in (item, *[for_sizes] * sum(leaf.dynamic))
    ]


def _plain_header(module: Module) -> dict[str, str]:
    """The header, with what it says of parameters and results in terms of the plain arrays."""
    header, layouts = dict(module.attributes), asked_layouts(module)
    sides = {"parameters": Shape.tuple_of(layouts.parameters), "output": layouts.result}
    numbers: list[dict[Path | None, int]] = []
    arrays: list[list[Shape]] = []
    for side, shape in sides.items():
        leaves = shape.indexed_leaves()
        paths = _spread_over(shape, [path for path, _ in leaves], None)
        numbers.append({path: number for number, path in enumerate(paths)})
        static = [replace(leaf, dynamic=()) for _, leaf in leaves]
        arrays.append(_spread_over(shape, static, Shape(DType.S32)))
        key = f"allow_spmd_sharding_propagation_to_{side}"
        if len(flags := re.findall(r"\w+", header.get(key, ""))) == len(leaves) > 1:
            header[key] = braced(_spread_over(shape, flags, "false"))
    taken, given = numbers
    entries = {
        "input_output_alias": [
            f"{braced(_paths(len(arrays[1]))[given[x.output]])}: ({taken[x.number, *x.part]}, {{}})"
            for x in aliases(header.get("input_output_alias", ""))
            if x.output in given and (x.number, *x.part) in taken
        ],
        "buffer_donor": [
            f"({taken[number, *part]}, {{}})"
            for number, part in donors(header)
            if (number, *part) in taken
        ],
    }
    header = {key: text for key, text in header.items() if key not in (KEY, *entries)}
    header |= {key: f"{{{', '.join(texts)}}}" for key, texts in entries.items() if texts}
    result = arrays[1][0] if len(arrays[1]) == 1 else Shape.tuple_of(arrays[1])
    return header | layouts_header(ProgramShape(tuple(arrays[0]), result))


def _dynamic_axes(array: Shape) -> list[int]:
    return [axis for axis, dynamic in enumerate(array.dynamic) if dynamic]


def _taken(b: Builder, leaf: Shape, attributes: dict[str, str]) -> Node:
    if not leaf.is_array:
        return b.op("after-all")
    x = b.add(replace(b.parameter(leaf.with_dims(leaf.dims)), attributes=attributes))
    for axis in _dynamic_axes(leaf):
        x = b.op("set-dimension-size", x, b.parameter(Shape(DType.S32)), dimensions=[axis])
    return x


def _given(b: Builder, x: Node) -> list[Node]:
    """The array is made static, because XLA would return a dynamic one with its rows packed."""
    axes = _dynamic_axes(x.shape)
    sizes = [b.op("get-dimension-size", x, dimensions=[axis]) for axis in axes]
    for axis in axes:
        bound = b.scalar(x.shape.dims[axis], DType.S32)
        shape = x.shape.with_dims(
            x.shape.dims, (a in axes and a > axis for a in range(x.shape.rank))
        )
        x = b.add(replace(b.op("set-dimension-size", x, bound, dimensions=[axis]), shape=shape))
    return [x, *sizes]


def plain_arguments(module: Module, arguments: Sequence[Array]) -> list[Array]:
    """The arguments of `with_plain_signature(module)`."""
    plain = []
    for array, shape in zip(
        arguments, Shape.tuple_of(module.signature.parameters).arrays(), strict=True
    ):
        sizes = [np.array(array.shape[axis], np.int32) for axis in _dynamic_axes(shape)]
        plain += [resized(array, shape.dims), *sizes]
    return plain


def trimmed_outputs(module: Module, outputs: Sequence[Array]) -> list[Array]:
    """The module's own outputs, given those of `with_plain_signature(module)`."""
    rest, trimmed = iter(outputs), []
    for shape in module.signature.result.arrays():
        array = next(rest)
        cuts = [slice(int(next(rest)) if dynamic else None) for dynamic in shape.dynamic]
        trimmed.append(array[(*cuts, ...)])
    return trimmed
