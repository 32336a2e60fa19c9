"""Checking a module: every broken rule at once, without NumPy or jax.

These rules give a module its meaning. `invariants` has what XLA demands beyond them.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from xlatools import limits
from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.computation import UNKNOWN
from xlatools.ops import Context, Op, find_op, known_opcodes
from xlatools.ops.distributed.grid import HEADER_KEYS, grid_faults
from xlatools.shapes import Shape
from xlatools.shapes.grammar import parse_hlo_signature
from xlatools.shapes.shape import UNBOUNDED
from xlatools.text import listed
from xlatools.verify.aliasing import output_alias_faults


def verify(module: Module) -> list[Diagnostic]:
    """Errors and warnings, in the order of the text. A check whose premise failed is skipped."""
    context = Context.of(module)
    findings = [*_check_header(module), *output_alias_faults(module), *_check_calls(module)]
    findings += grid_faults(module)
    sound: set[Hashable] = set()
    for computation in module.computations.values():
        findings += _check_parameters(computation)
        findings += _check_instructions(computation, context, sound)
    return in_text_order(findings)


def in_text_order(findings: list[Diagnostic]) -> list[Diagnostic]:
    return sorted(findings, key=lambda finding: finding.span.start if finding.span else 0)


def require_valid(module: Module) -> None:
    if errors := [finding for finding in verify(module) if finding.is_error]:
        raise InputError.of(errors)


def _check_header(module: Module) -> Iterator[Diagnostic]:
    for key in HEADER_KEYS:
        count = module.attributes.get(key, "1")
        if not (count.isascii() and count.isdigit() and len(count) < 8 and int(count) > 0):
            yield Diagnostic(
                "module.header", f"{key} cannot be {count}", "use 1 or more", module.span
            )
    text = module.attributes.get("entry_computation_layout")
    actual = module.signature
    if text is None or any(shape is UNKNOWN for shape in (*actual.parameters, actual.result)):
        return
    hint = "correct entry_computation_layout, or leave it out"
    try:
        promised = parse_hlo_signature(text[1:-1])
    except InputError as error:
        message = f"cannot read entry_computation_layout: {error.diagnostics[0].message}"
        yield Diagnostic("module.header", message, hint, module.span)
        return
    for role, said, found in (
        ("parameters", Shape.tuple_of(promised.parameters), Shape.tuple_of(actual.parameters)),
        ("result", promised.result, actual.result),
    ):
        if not said.compatible(found):
            message = f"the header gives the {role} as {said}, but {module.entry_name} has {found}"
            yield Diagnostic("module.header", message, hint, module.span)


def _check_calls(module: Module) -> Iterator[Diagnostic]:
    depths: dict[str, int] = {}
    for computation in module.callees_first():
        name = computation.name
        callees = [c for c in computation.callees if c in module.computations]
        if any(callee not in depths for callee in callees):
            hint = "HLO has no recursion: use a while loop"
            yield Diagnostic("computation.cycle", f"{name} calls itself", hint, computation.span)
        depths[name] = 1 + max((depths.get(callee, 0) for callee in callees), default=0)
        if depths[name] == limits.NESTING + 1:
            message = f"calls from {name} nest deeper than the limit of {limits.NESTING}"
            yield Diagnostic("limit.nesting", message, "inline some calls", computation.span)


def _check_parameters(computation: Computation) -> Iterator[Diagnostic]:
    numbers = [int(parameter.literal or 0) for parameter in computation.parameters]
    for i, (parameter, number) in enumerate(zip(computation.parameters, numbers, strict=True)):
        previous = numbers[i - 1] if i else -1
        if number == previous:
            message = f"{computation.name} has two parameters numbered {number}"
        elif number > previous + 1 and all(other.opcode for other in computation):
            message = f"{computation.name} has a parameter {number}, but no parameter {number - 1}"
        else:
            continue
        hint = f"number its parameters from 0 to {len(numbers) - 1}"
        yield Diagnostic("parameter.number", message, hint, parameter.span("literal"))


def _check_instructions(
    computation: Computation, context: Context, sound: set[Hashable]
) -> Iterator[Diagnostic]:
    """`sound` collects the forms that had no finding, since a model repeats a few many times."""
    shapes: dict[str, Shape] = {}
    for instruction in computation:
        try:
            operands = [shapes[name] for name in instruction.operands]
        except KeyError:
            yield from _undefined(instruction, computation, shapes)
        else:
            if (form := form_of(instruction, operands)) not in sound:
                if findings := _check_instruction(instruction, operands, context):
                    yield from findings
                else:
                    sound.add(form)
        if "control-predecessors" in instruction.attributes:
            for name in instruction.control_predecessors:
                if name not in shapes:
                    message = f"control predecessor {name} is not defined before {instruction.name}"
                    span = instruction.span("control-predecessors")
                    yield Diagnostic("operand.undefined", message, "define it first", span)
        shapes[instruction.name] = instruction.shape


def form_of(instruction: Instruction, operands: list[Shape]) -> Hashable:
    """All that an op's rules can see. The reader shares equal shapes, so their identity will do."""
    attributes = [item for item in instruction.attributes.items() if item[0] != "metadata"]
    shapes = id(instruction.shape), *map(id, operands)
    return instruction.opcode, instruction.literal, shapes, *attributes


def _undefined(
    instruction: Instruction, computation: Computation, before: dict[str, Shape]
) -> Iterator[Diagnostic]:
    for name in dict.fromkeys(name for name in instruction.operands if name not in before):
        span = instruction.span(instruction.operands.index(name))
        if name in computation.instructions:
            message = f"{name} is used before it is defined"
            yield Diagnostic("operand.order", message, f"move it above {instruction.name}", span)
        else:
            near = did_you_mean(name, before) if len(before) < 500 else None
            hint = near or f"define it above {instruction.name}"
            yield Diagnostic("operand.undefined", f"operand {name} is never defined", hint, span)


def _check_instruction(
    instruction: Instruction, operands: list[Shape], context: Context
) -> list[Diagnostic]:
    name, declared = instruction.opcode, instruction.shape
    kind = find_op(name) if name else None
    if kind is None:
        return [_unknown_opcode(instruction)] if name else []
    if not _checkable(instruction, operands, context):
        return []
    try:
        op = kind(instruction, context)
        inferred = op.result_shape(operands)
    except InputError as error:
        return list(error.diagnostics)
    findings = [_unknown_attribute(op, key) for key in op.unknown_attributes()]
    if not (
        declared.compatible(inferred)
        or declared is UNKNOWN
        or op.declares_other_precision(inferred)
    ):
        of = f" of {listed(operands, 4)}" if operands else ""
        message = f"{instruction.name} is declared {declared}, but {name}{of} gives {inferred}"
        hint = f"declare it as {inferred}, or change the operands"
        findings.append(Diagnostic(f"{name}.shape", message, hint, instruction.span("shape")))
    if instruction.is_elided:
        message = f"the dump left out the values of {instruction.name}"
        hint = f"to run it, {dump_again(instruction, variable=False)}"
        findings.append(
            Diagnostic("constant.elided", message, hint, instruction.span("literal"), "warning")
        )
    return findings


def _checkable(instruction: Instruction, operands: list[Shape], context: Context) -> bool:
    """True if no shape that the instruction depends on is faulty, and no size is `?`."""
    for shape in operands:
        if shape is UNKNOWN or UNBOUNDED in shape.dims:
            return False
    if UNBOUNDED in instruction.shape.dims:
        return False
    callees = (context.computations.get(name) for name in instruction.callees)
    return all(callee is None or callee.root.shape is not UNKNOWN for callee in callees)


def _unknown_opcode(instruction: Instruction) -> Diagnostic:
    message = f"unknown opcode {instruction.opcode}; {instruction.name} is not checked"
    hint = did_you_mean(instruction.opcode, known_opcodes()) or "it may come from a newer XLA"
    return Diagnostic("opcode.unknown", message, hint, instruction.span("opcode"), "warning")


def _unknown_attribute(op: Op, key: str) -> Diagnostic:
    hint = did_you_mean(key, op.attribute_names()) or "it may come from a newer XLA"
    message = f"unknown attribute {key} of {op.opcode}"
    return Diagnostic("attribute.unknown", message, hint, op.instruction.span(key), "warning")


def with_inferred_shapes(module: Module) -> tuple[Module, list[Diagnostic]]:
    """Fill in the shapes that the text left out. Also reports those that nothing could tell."""
    computations, faults = dict(module.computations), []
    context = Context.of(replace(module, computations=computations))
    for computation in module.callees_first():
        done: dict[str, Instruction] = {}
        for instruction in computation:
            kind = find_op(instruction.opcode) if instruction.shape is UNKNOWN else None
            operands = [
                done[name].shape if name in done else UNKNOWN for name in instruction.operands
            ]
            if kind and not kind.needs_shape and _checkable(instruction, operands, context):
                try:
                    shape = kind(instruction, context).result_shape(operands)
                    instruction = replace(instruction, shape=shape)
                except InputError:
                    pass  # verify reports it
            elif instruction.shape is UNKNOWN and instruction.opcode and UNKNOWN not in operands:
                message = f"the shape of {instruction.name} does not follow from its operands"
                hint = f"write it before {instruction.opcode}"
                faults.append(
                    Diagnostic("shape.missing", message, hint, instruction.span("opcode"))
                )
            done[instruction.name] = instruction
        computations[computation.name] = computation.holding(done)
    return replace(module, computations=computations), faults


def dump_again(constant: Instruction, *, variable: bool = True) -> str:
    """The advice for a constant whose values a dump left out. It depends on who printed it."""
    written = constant.source.text[constant.start : constant.end] if constant.source else ""
    if re.match(r'"?(?:stablehlo|mhlo)\.constant', written):
        return "print the StableHLO again without MLIR's limit on large elements"
    flag = f"dump again with {'XLA_FLAGS=' if variable else ''}--xla_dump_large_constants=true"
    if re.search(r'op_type="[A-Z]', constant.attributes.get("metadata", "")):
        return f'ask TensorFlow for stage="hlo_serialized" (stage="hlo" ignores flags), or {flag}'
    return flag
