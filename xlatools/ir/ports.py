"""The layouts that a module asks for its parameters and results."""

from dataclasses import replace

from xlatools.diagnostics import InputError
from xlatools.ir.module import Module
from xlatools.shapes import Layout, ProgramShape, Shape, parse_program_shape

KEY = "entry_computation_layout"
PROPAGATION_KEYS = tuple(
    f"allow_spmd_sharding_propagation_to_{x}" for x in ("output", "parameters")
)

MEMORY_KINDS = {5: "pinned_host"}
"""JAX's names for the memory spaces that an argument or a result can have, beside the device's."""

_PERMUTING = ("transpose", "custom-call", "call")


def declared_layouts(module: Module) -> ProgramShape:
    """The signature in the header; without one, the entry's own."""
    try:
        declared = parse_program_shape(module.attributes[KEY][1:-1])
    except (KeyError, InputError):
        return module.signature
    ours, theirs = (Shape.tuple_of([*x.parameters, x.result]) for x in (module.signature, declared))
    return declared if ours.compatible(theirs) else module.signature


def asked_layouts(module: Module) -> ProgramShape:
    """The signature with only the orders and memory spaces that a compiler must give it.

    Row-major asks for nothing, since every text has it. XLA's builder gives a `transpose` the order
    that would make it free, and a header that no compiler has seen repeats that for the result. JAX
    asks for no such thing, so that order does not count either.
    """
    declared = declared_layouts(module)
    was_compiled = module.is_optimised or any("allow_spmd" in key for key in module.attributes)
    inherited = set()
    if not was_compiled and declared.result != declared.result.without_layout():
        permuting = (x for x in module.instructions() if x.opcode in _PERMUTING)
        inherited = {leaf.layout.minor_to_major for x in permuting for leaf in x.shape.arrays()}
    own = iter(module.signature.result.leaves())

    def result(leaf: Shape) -> Shape:
        order = leaf.layout.minor_to_major
        is_inherited = next(own).layout.minor_to_major == order and order in inherited
        return _plain(leaf, Layout.row_major(leaf.rank).minor_to_major if is_inherited else order)

    parameters = (
        shape.map_leaves(lambda leaf: _plain(leaf, leaf.layout.minor_to_major))
        for shape in declared.parameters
    )
    return ProgramShape(tuple(parameters), declared.result.map_leaves(result))


def _plain(leaf: Shape, order: tuple[int, ...]) -> Shape:
    if not leaf.is_array:
        return leaf
    space = leaf.layout.memory_space if leaf.layout.memory_space in MEMORY_KINDS else 0
    return replace(leaf, layout=Layout(order, memory_space=space))


def layouts_header(signature: ProgramShape) -> dict[str, str]:
    """The header's entry for these layouts. There is none if they ask for nothing."""
    whole = Shape.tuple_of([*signature.parameters, signature.result])
    if whole == whole.without_layout():
        return {}
    parameters = ", ".join(shape.text(layout=True) for shape in signature.parameters)
    return {KEY: f"{{({parameters})->{signature.result.text(layout=True)}}}"}
