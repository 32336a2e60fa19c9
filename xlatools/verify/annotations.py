"""Attributes that no op reads, but that XLA's parser does."""

import re
from collections.abc import Callable, Iterator, Mapping

from xlatools.diagnostics import Diagnostic, InputError, did_you_mean
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.ports import PROPAGATION_KEYS
from xlatools.ir.strings import STRING, unquote
from xlatools.ops.attributes import boolean, integer
from xlatools.ops.distributed.grid import HEADER_KEYS
from xlatools.ops.elementwise import UNARY
from xlatools.ops.products import ALGORITHMS
from xlatools.ops.traits import Rounding
from xlatools.shapes import DType, Shape
from xlatools.shapes.grammar import parse_hlo_shape
from xlatools.text import counted, listed, shortened

_API_VERSIONS = ("ORIGINAL", "STATUS_RETURNING", "STATUS_RETURNING_UNIFIED", "TYPED_FFI")

_WORDS = {
    "algorithm": [*ALGORITHMS, "rng_default", "rng_three_fry", "rng_philox"],
    "api_version": [f"API_VERSION_{name}" for name in _API_VERSIONS],
    "padding_type": ["PADDING_INVALID", "PADDING_VALID", "PADDING_SAME"],
    "schedule": ["SCHEDULE_NONE", "SCHEDULE_LATEST", "SCHEDULE_EARLIEST"],
}
"""Enumerations, which XLA reads in either case."""

_HEADER_BOOLEANS = ("alias_passthrough_params", "is_scheduled")
_HEADER_KEYS = (
    *_HEADER_BOOLEANS,
    *HEADER_KEYS,
    *PROPAGATION_KEYS,
    "backend_config",
    "buffer_donor",
    "debug_attributes",
    "entry_computation_layout",
    "frontend_attributes",
    "input_output_alias",
    "origin_recovery_table",
)

_Rule = Callable[[str, Instruction, Computation], object]
"""Raises ValueError with what the attribute should be."""


def _quoted(text: str) -> None:
    if not re.fullmatch(STRING, text):
        raise ValueError("text in double quotes")


def _shape(text: str) -> Shape | None:
    try:
        return parse_hlo_shape(text)
    except InputError:
        return None


def _constraints(text: str, instruction: Instruction, computation: Computation) -> None:
    operands, given = (
        Shape.tuple_of(computation.operand_shapes(instruction)),
        _shape(f"({text[1:-1]})"),
    )
    if given is None or not given.compatible(operands):
        raise ValueError(f"the shape of each operand, with a layout: {operands}")


def _outfeed_shape(text: str, instruction: Instruction, computation: Computation) -> None:
    sent, given = computation.operand_shapes(instruction)[0], _shape(text)
    if given is None or not given.compatible(sent):
        raise ValueError(f"the shape of its operand, {sent}")


def _replication(text: str, instruction: Instruction, computation: Computation) -> None:
    count = len(list(instruction.shape.leaves()))
    if len(re.findall(r"\b(?:true|false)\b", text)) != count:
        raise ValueError(f"true or false for each of {counted(count, 'array')}")


def _origin(text: str, instruction: Instruction, computation: Computation) -> None:
    """Check that an `origin` nests as the shape does: `{({"a"}, ({}, {"b" {0}}))}`."""

    def outline(shape: Shape) -> str:
        return f"({''.join(map(outline, shape.children))})" if shape.is_tuple else "x"

    if "synthetic_call" not in text:
        leaves = re.sub(r"\{(?:[^{}]|\{[^{}]*\})*\}", "x", re.sub(STRING, "", text[1:-1]))
        if re.sub(r"/\*.*?\*/|[\s,]", "", leaves) != outline(instruction.shape):
            raise ValueError(f"an entry for each array in {instruction.shape}, nested as they are")


def _accuracy(text: str, instruction: Instruction, computation: Computation) -> None:
    if instruction.opcode in UNARY and UNARY[instruction.opcode].rounding is Rounding.EXACT:
        raise ValueError("it only on a function that is approximated")
    if not re.fullmatch(
        r"(?i)\{\s*(?:mode=(?:default|highest|tolerance)|tolerance=\{[^{}]*\})\s*\}", text
    ):
        raise ValueError("{mode=highest} or {tolerance={atol=0,rtol=0,ulps=1}}")


def _plain(parse: Callable[[str], object]) -> _Rule:
    return lambda text, instruction, computation: parse(text)


_BOOLEANS = (
    "constrain_layout",
    "custom_call_has_side_effect",
    "is_associative",
    "is_composite",
    "is_host_transfer",
)
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_BOOLEANS, _plain(boolean)),
    **dict.fromkeys(("channel_id", "cross_program_prefetch_index"), _plain(integer)),
    **dict.fromkeys(("async_execution_thread", "infeed_config", "outfeed_config"), _plain(_quoted)),
    "operand_layout_constraints": _constraints,
    "origin": _origin,
    "result_accuracy": _accuracy,
    "outfeed_shape": _outfeed_shape,
    "parameter_replication": _replication,
}

_KEYS = frozenset(
    {*_WORDS, *_RULES, "custom_call_target", "output_to_operand_aliasing", "sharding"}
)


def is_annotated(attributes: Mapping[str, str]) -> bool:
    """True if there is an attribute for the rules on annotations, aliasing and shardings."""
    return not _KEYS.isdisjoint(attributes)


def annotation_faults(instruction: Instruction, computation: Computation) -> Iterator[Diagnostic]:
    for key, text in instruction.attributes.items():
        hint = None
        if key in _WORDS and text.lower() not in map(str.lower, _WORDS[key]):
            hint = did_you_mean(text, _WORDS[key]) or f"it may be {listed(_WORDS[key], 4)}"
        elif key in _RULES:
            try:
                _RULES[key](text, instruction, computation)
            except ValueError as error:
                hint = f"write {error}"
        if hint:
            message = f"{key} cannot be {shortened(text)}"
            yield Diagnostic(
                f"{instruction.opcode}.attribute", message, hint, instruction.span(key)
            )
    if instruction.attributes.get("is_composite") == "true":
        yield from _composite_faults(instruction)
    if instruction.opcode == "custom-call":
        yield from _custom_call_faults(instruction)


def _composite_faults(call: Instruction) -> Iterator[Diagnostic]:
    entries = re.findall(
        rf"composite\.(\w+)\s*=\s*({STRING}|[^,\s}}]*)",
        call.attributes.get("frontend_attributes", ""),
    )
    said = {key: unquote(text) for key, text in entries}
    for key, fine, example in (
        ("name", said.get("name"), '"my.op"'),
        ("attributes", said.get("attributes", "{}"), "{}"),
        ("version", said.get("version", "0").isdigit(), '"1"'),
    ):
        if not fine:
            message = f"the composite {call.name} has no valid composite.{key}"
            hint = f"give its frontend_attributes composite.{key}={example}"
            yield Diagnostic("call.composite", message, hint, call.span("is_composite"))


def _custom_call_faults(call: Instruction) -> Iterator[Diagnostic]:
    if "to_apply" in call.attributes and "called_computations" in call.attributes:
        message = "a custom call cannot have both to_apply and called_computations"
        yield Diagnostic("custom-call.attribute", message, "keep one", call.span("to_apply"))
    if call.target == "GetRngSeed" and (
        call.operands or not call.shape.compatible(Shape(DType.U64))
    ):
        message = "GetRngSeed takes no operands, and gives u64[]"
        yield Diagnostic("custom-call.shape", message, "declare it so", call.span("shape"))


def header_faults(module: Module) -> Iterator[Diagnostic]:
    for key, text in module.attributes.items():
        if key not in _HEADER_KEYS:
            hint = did_you_mean(key, _HEADER_KEYS) or "it may come from a newer XLA"
            message = f"unknown attribute {key} in the header"
            yield Diagnostic("attribute.unknown", message, hint, module.span, "warning")
        elif key in _HEADER_BOOLEANS and text not in ("true", "false"):
            message = f"{key} cannot be {shortened(text)}"
            yield Diagnostic("module.header", message, "write true or false", module.span)
