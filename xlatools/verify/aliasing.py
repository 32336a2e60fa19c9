"""Results that lie in the memory of a parameter or an operand."""

import re
from collections.abc import Iterator

from xlatools.diagnostics import Diagnostic
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.aliases import Path, aliases, donors
from xlatools.ir.computation import UNKNOWN
from xlatools.shapes import DType, Shape

_KEY = "output_to_operand_aliasing"


def output_alias_faults(module: Module) -> Iterator[Diagnostic]:
    """Each output that reuses a parameter's memory exists, and takes as much of it."""
    signature = module.signature
    if UNKNOWN in (*signature.parameters, signature.result):
        return
    parameters = Shape.tuple_of(signature.parameters)
    for entry in aliases(module.attributes.get("input_output_alias", "")):
        output = _element(signature.result, entry.output)
        donor = _element(parameters, (entry.number, *entry.part))
        if output is None or donor is None:
            message = f"input_output_alias names {'an output' if output is None else 'a parameter'} that does not exist"
        elif output.is_bounded and donor.is_bounded and _differ_in_size(output, donor):
            message = f"input_output_alias puts an output of {output} into a parameter of {donor}"
        else:
            continue
        yield Diagnostic("module.alias", message, f"correct or remove {entry.text}", module.span)


def _element(shape: Shape, path: Path) -> Shape | None:
    for i in path:
        if not shape.is_tuple or i >= len(shape.children):
            return None
        shape = shape.children[i]
    return shape


def _differ_in_size(a: Shape, b: Shape) -> bool:
    """True if two arrays are known to differ in bytes. Tiles pad, so tiled ones never are."""
    plain = all(x.is_array and not x.layout.tiles for x in (a, b))
    return (
        plain
        and a.size * a.dtype.itemsize != b.size * b.dtype.itemsize
        and min(a.dtype.bits, b.dtype.bits) >= 8
    )


def donation_faults(module: Module) -> Iterator[Diagnostic]:
    """Memory is given away at most once, and a forced alias needs no copy."""

    def fault(message: str, hint: str) -> Diagnostic:
        return Diagnostic("module.alias", message, hint, module.span)

    text, signature = module.attributes.get("input_output_alias", ""), module.signature
    parameters = Shape.tuple_of(signature.parameters)
    outputs: set[Path] = set()
    taken: set[Path] = set()
    for entry in aliases(text):
        path = (entry.number, *entry.part)
        if path in taken or entry.output in outputs:
            what = f"parameter {entry.number}" if path in taken else "an output"
            yield fault(f"input_output_alias names {what} twice", f"remove {entry.text}")
        taken.add(path)
        outputs.add(entry.output)
        output, donor = signature.result.subshape(entry.output), parameters.subshape(path)
        is_forced = re.search(rf"{re.escape(entry.text[:-1])}\s*,\s*must-alias", text)
        if is_forced and output != donor:
            shapes = f"{output.text(layout=True)} and {donor.text(layout=True)}"
            yield fault(f"must-alias joins the different shapes {shapes}", "use may-alias")
    for number, part in donors(module.attributes):
        if _element(parameters, (number, *part)) is None:
            yield fault("buffer_donor names a parameter that does not exist", "remove that entry")
        elif (number, *part) in taken:
            yield fault(f"parameter {number} is both aliased and a buffer_donor", "keep one")


def operand_alias_faults(instruction: Instruction, home: Computation) -> Iterator[Diagnostic]:
    if _KEY not in instruction.attributes:
        return
    operands, result = Shape.tuple_of(home.operand_shapes(instruction)), instruction.shape
    is_start, is_update = (instruction.opcode.endswith(end) for end in ("-start", "-update"))
    skips = "xla_skip_custom_call_alias_shape_check" in instruction.attributes.get(
        "frontend_attributes", ""
    )
    pins = is_start or is_update or instruction.target in ("Pin", "Unpin")
    for entry in aliases(instruction.attributes[_KEY]):
        output = _element(result, entry.output)
        operand = _element(operands, (entry.number, *entry.part))
        if is_start and entry.output and None in (output, operand) and not _is_whole(instruction):
            continue  # it names what an update will bind
        if output is None or operand is None or (is_start and not entry.output):
            message = f"{_KEY} names {'an operand' if operand is None else 'a result'} that does not exist"
        elif is_update and (entry.number, entry.part[:1], entry.output[:1]) != (0, (2,), (2,)):
            message = "an update can only alias its context to that of its first operand"
        elif not skips and not _fit(output, operand, pins):
            message = f"{_KEY} puts a result of {output} into an operand of {operand}"
        else:
            continue
        hint = f"correct or remove {entry.text}"
        yield Diagnostic(f"{instruction.opcode}.alias", message, hint, instruction.span(_KEY))


def _is_whole(start: Instruction) -> bool:
    """True if nothing suggests that the start's operands or result are bound later."""
    return bool(start.operands) and start.shape.children[1:2] != (Shape.tuple_of([]),)


def _fit(output: Shape, operand: Shape, pins: bool) -> bool:
    if pins:
        output, operand = (
            x.children[0] if x.dtype is DType.BUFFER else x for x in (output, operand)
        )
    return output.compatible(operand)
