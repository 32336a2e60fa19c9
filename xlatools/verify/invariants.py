"""What XLA's parser and verifier demand of a module, although its values do not depend on it.

`hlo check` reports each as an error. A module that breaks only these still runs, with a warning.
"""

from collections.abc import Hashable, Iterator

from xlatools.diagnostics import Diagnostic, InputError, Note
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, Op, facts, op_in
from xlatools.shapes.shape import UNBOUNDED
from xlatools.verify import form_of
from xlatools.verify.aliasing import donation_faults, operand_alias_faults
from xlatools.verify.annotations import annotation_faults, header_faults, is_annotated
from xlatools.verify.buffers import buffer_faults
from xlatools.verify.callers import caller_faults
from xlatools.verify.layouts import layout_faults
from xlatools.verify.pairing import pairing_faults
from xlatools.verify.shardings import loop_sharding_faults, sharding_faults

_MOST_NOTES = 3


def broken_invariants(module: Module) -> list[Diagnostic]:
    """For a module in which `verify` finds no error."""
    if any(UNBOUNDED in x.shape.dims for x in module.instructions()):
        return []  # `verify` has skipped the rules that these rely on
    return [
        *header_faults(module),
        *donation_faults(module),
        *_instruction_faults(module),
        *caller_faults(module),
        *pairing_faults(module),
        *buffer_faults(module),
        *layout_faults(module),
        *loop_sharding_faults(module),
    ]


def invariant_notes(module: Module) -> list[Note]:
    """The first few broken invariants, as warnings for a module that is run all the same."""
    found = broken_invariants(module)
    texts = [
        f"{'XLA would not accept this as written' if fault.is_error else 'warning'}: {fault}"
        for fault in found[:_MOST_NOTES]
    ]
    if len(found) > _MOST_NOTES:
        texts.append(f"`hlo check` lists {len(found) - _MOST_NOTES:,} more")
    return [Note("invariant", text) for text in texts]


def _instruction_faults(module: Module) -> Iterator[Diagnostic]:
    context = Context.of(module)
    strict = {
        name for name in module.opcodes if facts(name).check_strictly is not Op.check_strictly
    }
    sound: set[Hashable] = set()
    for computation in module.computations.values():
        for instruction in computation:
            if instruction.opcode in strict:
                form = form_of(instruction, computation.operand_shapes(instruction))
                if form not in sound:
                    faults = _strict_faults(computation, instruction, context)
                    yield from faults
                    if not faults:
                        sound.add(form)
            if is_annotated(instruction.attributes):
                yield from annotation_faults(instruction, computation)
                yield from operand_alias_faults(instruction, computation)
                yield from sharding_faults(instruction)


def _strict_faults(
    computation: Computation, instruction: Instruction, context: Context
) -> list[Diagnostic]:
    try:
        op = op_in(computation, instruction, context)
        op.check_strictly()
        op.stop_on_faults()
    except InputError as error:
        return list(error.diagnostics)
    return []
