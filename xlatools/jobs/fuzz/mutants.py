"""Mutants of the user's modules: a few neighbouring instructions, with some changes.

The results of loops, collectives and custom calls become parameters. Large dimensions shrink, float
types and elementwise opcodes change, parameters become constants, and new instructions come between.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from xlatools.analysis.domains import Trust, trusted
from xlatools.builder import Builder, Node, Scope
from xlatools.diagnostics import InputError, XlatoolsError
from xlatools.formats.load import Selection, find_modules, read_found
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, Role, op_in
from xlatools.ops.base import ANNOTATIONS
from xlatools.ops.elementwise import BINARY, UNARY
from xlatools.ops.registry import facts
from xlatools.passes.edit import inline, shrink
from xlatools.passes.edit.excerpt import beyond, excerpt
from xlatools.passes.lower.portable import Target, portable
from xlatools.passes.rewrite import each_instruction
from xlatools.programs.generate.growth import MOST_ELEMENTS, Generated, Growth, Theme
from xlatools.programs.generate.rules import Rule
from xlatools.shapes import DType, Shape
from xlatools.text import listed
from xlatools.verify import verify

_ATTEMPTS = 200
_MOST_INSTRUCTIONS = 60
_PROMISES = ("indices_are_sorted", "unique_indices")
"""A mutant's indices would break them."""
_FLOATS = (DType.F32, DType.BF16, DType.F16, DType.F64)


class Donor(NamedTuple):
    """A module, ready to have pieces cut from it."""

    file: str
    module: Module
    roots: Sequence[tuple[str, str]]
    """The computations and instructions that a piece may end at."""
    opaque: frozenset[str]
    """The instructions that become parameters of a piece."""

    @staticmethod
    def of(file: str, module: Module, opcodes: Sequence[str] = ()) -> Donor:
        """A module prepared for mutation. With `opcodes`, pieces end only at those."""
        module = portable(module, Target("reference"))
        module = inline.without_plumbing(inline.inlined(module))
        dropped = {*ANNOTATIONS, *_PROMISES}
        module = each_instruction(shrink.without_layouts(module), lambda x: x.dropping(dropped))
        module = replace(module, attributes={})
        context, opaque, spoilt = Context.of(module), set[str](), set[str]()
        for computation in module.callees_first():
            for x in computation:
                if spoilt.intersection(x.callees) or _is_opaque(computation, x, context):
                    opaque.add(x.name)
                    spoilt.add(computation.name)
        roots = [
            (computation.name, x.name)
            for computation in inline.stepped_through(module)
            for x in computation
            if x.name not in opaque
            and facts(x.opcode).role not in (Role.LEAF, Role.VIEW)
            and (not opcodes or x.opcode in opcodes)
        ]
        return Donor(file, module, roots, frozenset(opaque))


def read_donors(paths: Sequence[str], opcodes: Sequence[str]) -> list[Donor]:
    """The modules in these files and dump folders that have something to mutate."""
    files = [read_found(found, Selection()) for found in find_modules(paths, Selection())]
    donors = [Donor.of(loaded.file, loaded.valid_module(), opcodes) for loaded in files]
    if paths and not any(donor.roots for donor in donors):
        what = "of the opcodes in --ops" if opcodes else "that computes on one device"
        raise InputError("fuzz.donor", f"there is no instruction {what} in {listed(paths)}")
    return [donor for donor in donors if donor.roots]


def _is_opaque(computation: Computation, x: Instruction, context: Context) -> bool:
    """True if the instruction has no certain result on one device with other arguments."""
    if x.is_elided or not all(leaf.is_array and leaf.is_static for leaf in x.shape.leaves()):
        return True
    op = op_in(computation, x, context)
    is_foreign = op.role in (Role.OPAQUE, Role.COLLECTIVE) or x.opcode.endswith("-id")
    return is_foreign or op.is_unrepeatable or op.repeats


def mutant(donor: Donor, random: Random, rules: Sequence[Rule]) -> Generated:
    for _ in range(_ATTEMPTS):
        try:
            made = _changed(_piece(donor, random), random, rules)
        except XlatoolsError:  # the shapes no longer fit together
            continue
        arrays = [shape for x in made.module.instructions() for shape in x.shape.leaves()]
        is_small = all(shape.is_array and shape.size <= MOST_ELEMENTS for shape in arrays)
        if is_small and not any(finding.is_error for finding in verify(made.module)):
            return made
    message = "no piece of it is small enough to fuzz, or can be made so"
    raise InputError("fuzz.donor", message, "dump the program at a smaller size", file=donor.file)


def _piece(donor: Donor, random: Random) -> Module:
    name, root = random.choice(donor.roots)
    computation = donor.module.computations[name]
    for depth in range(random.randint(1, 8), -1, -1):
        cut = beyond(computation, root, depth) | donor.opaque
        piece = excerpt(donor.module, [root], cut, computation)
        if len(piece.entry) <= _MOST_INSTRUCTIONS:
            break
    largest = max(x.shape.size for x in piece.instructions())
    if largest > MOST_ELEMENTS or random.random() < 0.3:
        most = random.choice([1, 2, 3, 5, 8, 17, 33, 64])
        piece = shrink.resized(piece, lambda x, axis, size: min(size, most))
    return _retyped(piece, *random.sample(_FLOATS, 2)) if random.random() < 0.6 else piece


def _retyped(module: Module, old: DType, new: DType) -> Module:
    def leaf(shape: Shape) -> Shape:
        return shape.with_dtype(new) if shape.dtype is old else shape

    return each_instruction(module, lambda x: replace(x, shape=x.shape.map_leaves(leaf)))


def _changed(piece: Module, random: Random, rules: Sequence[Rule]) -> Generated:
    """Some parameters become constants, some opcodes change, and new instructions come between."""
    entry, marks = piece.entry, trusted(piece).marks
    theme = Theme.drawn(random, rules)
    b = Builder(entry.name, Scope(piece))
    growth = Growth(b, random, theme)
    new: dict[str, Node] = {}
    rate, outputs = random.choice([0, 1, 1, 2, 3]) / len(entry), []
    for old in entry:
        operands = [new[name] for name in old.operands]
        is_trusted = any(
            mark is not Trust.NOTHING for mark in marks.get((entry.name, old.name), ())
        )
        changes = old.shape.is_array and not is_trusted and growth.chance(rate)
        if old.opcode == "parameter":
            x = growth.new(old.shape) if changes else b.parameter(old.shape)
        elif changes and old.opcode in (*UNARY, *BINARY) and growth.chance():
            opcode = growth.pick(list(UNARY if old.opcode in UNARY else BINARY))
            x = growth.fitted(b.op(opcode, *operands), old.shape)
        else:
            x = b.add(replace(old, operands=tuple(y.name for y in operands)))
            x = growth.step(b, x, growth.values) if changes else x
        new[old.name] = x
        if x.shape.is_array:
            growth.values.append(x)
            if old.operands and growth.chance(rate / 2):
                outputs.append(x)
    growth.results.append(new[entry.root.name])
    growth.grow(random.choice([0, 0, 1, 2]))
    ends = growth.ends()
    root = b.tuple([*ends, *outputs]) if len(ends) + len(outputs) > 1 else ends[0]
    return Generated(b.module(root), growth.domains)
