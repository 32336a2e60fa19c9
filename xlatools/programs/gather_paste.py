"""Gathers and scatters in text that is no whole module: lines of HLO, StableHLO or a jaxpr.

Each notation names the same numbers, so one reader takes the attributes of all three.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from xlatools.diagnostics import InputError, Note, Source, Span, did_you_mean
from xlatools.ir import Module
from xlatools.ir.reader import read_module
from xlatools.ops.indexing import PROMISES
from xlatools.programs.gather import COMBINER_NAMES, GatherNumbers, Meaning, ScatterNumbers
from xlatools.shapes import Shape, parse_shape
from xlatools.shapes.parse import TENSOR
from xlatools.values.numbers import parse_number

KEYS = {
    "gather": [f.name for f in fields(GatherNumbers)],
    "scatter": [f.name for f in fields(ScatterNumbers)],
}

ARRAY = r"\w+\[[^\[\]]*\](?:\{[^{}]*\})?"
_HLO = (
    rf"(?<![\w.\-])(?:%?([\w.\-]+)\s*=\s*)?(?:({ARRAY}|\((?:[^()]|\([^()]*\))*\))\s*)?"
    r"(?<![\w.\-])(gather|scatter)\("
)
_MLIR = r'(?:%([\w.]+)(?::\d+)?\s*=\s*)?"?\b(?:stablehlo|mhlo)\.(gather|scatter)"?\s*\('
# After a slash or a quote it is an op_name, in which older JAX repeats the parameters.
_JAXPR = rf'(?:\b(\w+):({ARRAY})\s*=\s*)?(?<![\w.\-/"])(gather|scatter)(?:[-_](\w+))?\['
_NEXT_LINE = rf"\n\s*(?:ROOT\s+)?%?[\w.\-]+ = (?:{ARRAY}|\()|\n\s*\}}"
_VALUE = (
    r"dense<\[?(?P<dense>[^<>\[\]]*)\]?>\s*:\s*tensor<(?P<count>\d{1,2})x"
    r"|array<i64:?(?P<array>[^<>]*)>|[(\[{](?P<list>(?:np\.int\d+\(\d+\)|[^()\[\]{}])*+)[)\]}]"
    r"|(?P<word>-?\w+)"
)

Constant = Callable[[], Module]
"""Makes a module without parameters, whose result is an argument that a text fixes."""


@dataclass(frozen=True)
class Pasted:
    """What a text says of one gather or scatter. None stands for what it leaves out."""

    opcode: str
    name: str
    numbers: dict[str, Any]
    shapes: tuple[Shape | None, ...] = ()
    result: Shape | None = None
    combine: str | Module | None = None
    """One of COMBINERS, a computation, or the name of an operation that is neither."""
    vector_is_last: bool = False
    """JAX has no index_vector_dim: it is always the last dimension."""
    notes: tuple[Note, ...] = ()
    meaning: Meaning = field(default_factory=Meaning)
    """What the `mode` of a jaxpr adds."""
    lacks: str | None = None
    """The name of a combiner that the text calls, and says nothing of."""
    notation: Literal["hlo", "mlir", "jaxpr"] = "hlo"
    start: int = 0
    """Where the op stands in the text."""
    operands: tuple[str, ...] = ()
    """The names of its arguments there."""
    constants: tuple[Constant | None, ...] = ()


def is_paste(text: str) -> bool:
    """True if a word holds dimension numbers, and so is neither a VALUE nor a file's name."""
    keys = "|".join(dict.fromkeys(KEYS["gather"] + KEYS["scatter"]))
    return bool(re.search(rf"\b(?:{keys})\s*=|DimensionNumbers\(", text))


def find_pastes(source: Source, opcode: str) -> list[Pasted]:
    """Every gather and scatter in the text. Bare attributes count as one of `opcode`."""
    if not is_paste(source.text):
        return []
    reader = _Reader(source)
    return [*reader.in_mlir(), *reader.in_jaxpr(), *reader.in_hlo()] or [reader.bare(opcode)]


def hlo_operands(text: str) -> list[tuple[str, str]]:
    """The shape and the name of each operand between an instruction's brackets. Either may be empty."""
    bare = re.sub(r"/\*.*?\*/", "", text)
    return re.findall(rf"(?:({ARRAY})\s*|(?=[%\w]))%?([\w.\-]*)", bare)


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text

    def in_hlo(self) -> Iterator[Pasted]:
        for head in re.finditer(_HLO, self.text):
            name, result, opcode = head.groups()
            close = self.past_brackets(head.end() - 1)
            following = re.compile(_NEXT_LINE).search(self.text, close)
            end = following.start() if following else len(self.text)
            if not is_paste(self.text[close:end]):
                continue
            operands = hlo_operands(self.text[head.end() : close - 1])
            shapes = tuple(
                _shape(written) or self.defined(rf"{re.escape(x)}(?: =|:) ", head.start())
                for written, x in operands
            )
            numbers = self.numbers(opcode, close, end)
            found = Pasted(opcode, name or opcode, numbers, shapes, _shape(result))
            found = replace(found, start=head.start(), operands=tuple(x for _, x in operands))
            yield found if opcode == "gather" else self.with_callee(found, self.text[close:end])

    def with_callee(self, scatter: Pasted, attributes: str) -> Pasted:
        """The scatter with its computation if the text has it, or else with what names suggest."""
        callee = re.search(r"to_apply=%?([\w.\-]+)", attributes)
        if callee is None:
            return scatter
        body = rf"(?m)^\s*%?{re.escape(callee[1])}(?: \([^\n]*)? \{{(?s:.*?)(?:^\s*|\) )\}}"
        if found := re.search(body, self.text):
            reading = read_module(self.source, *found.span(), whole=False)
            if reading.module and not reading.faults and not reading.omits_shapes:
                return replace(scatter, combine=reading.module)
        words = "|".join(COMBINER_NAMES)
        named = re.search(rf"scatter[-_]({words})\b", f"{scatter.name} {attributes}")
        if named := named or re.match(rf"(?!sub_)({words})(?![a-z])", callee[1]):
            combine = COMBINER_NAMES[named[1]]
            text = (
                f"the text lacks the combiner {callee[1]}; the name {named[0]} suggests {combine}"
            )
            return replace(scatter, combine=combine, notes=(Note("combiner", text),))
        return replace(scatter, lacks=callee[1])

    def in_mlir(self) -> Iterator[Pasted]:
        for head in re.finditer(_MLIR, self.text):
            name, opcode = head.groups()
            end = head.end() - 1
            while bracket := re.compile(r"[\s<>]*[({]").match(self.text, end):
                end = self.past_brackets(bracket.end() - 1)
            typed = rf"[\s>]*:\s*\(([^()]*)\)\s*->\s*({TENSOR})?"
            types = re.compile(typed).match(self.text, end)
            yield Pasted(
                opcode,
                name or opcode,
                _with_mlir_defaults(opcode, self.numbers(opcode, head.end(), end)),
                tuple(map(parse_shape, re.findall(TENSOR, types[1]))) if types else (),
                _shape(types[2]) if types else None,
                _region_combiner(self.text[head.end() : end]),
                notation="mlir",
                start=head.start(),
                operands=tuple(re.findall(r"%[\w.]+", self.text[head.end() : end].split(")")[0])),
            )

    def in_jaxpr(self) -> Iterator[Pasted]:
        for head in re.finditer(_JAXPR, self.text):
            name, result, opcode, combine = head.groups()
            end = self.past_brackets(head.end() - 1)
            parameters = self.text[head.end() : end]
            if not is_paste(parameters):
                continue
            rest = re.split(r"[\n;]| in \(", self.text[end : end + 1000])[0]
            shapes = tuple(
                _shape(written) or self.defined(f"{re.escape(x)}:", head.start())
                for x, written in re.findall(rf"([^\s:]+)(?::({ARRAY}))?", rest)
            )
            if combine is None:
                combine = "update_jaxpr" if "update_jaxpr={" in parameters else "set"
            numbers = self.numbers(opcode, head.end(), end)
            found = Pasted(opcode, name or opcode, numbers, shapes, _shape(result), combine, True)
            found = replace(found, notation="jaxpr", start=head.start(), operands=(*rest.split(),))
            yield replace(found, meaning=self.mode(opcode, head.end(), end))

    def mode(self, opcode: str, start: int, end: int) -> Meaning:
        """The meaning of a jaxpr's mode, where it is not the op's own."""
        parameters = self.text[start:end]
        if opcode == "scatter" and "CLIP" in parameters:
            return Meaning("JAX", outside="clip")
        if opcode == "scatter" or "FILL_OR_DROP" not in parameters:
            return Meaning()
        written = re.compile(r"fill_value=(?:[\w.]*\()?([^\s,)\]]+)").search(self.text, start, end)
        if written is None or written[1] == "None":
            return Meaning("JAX", outside="fill")
        value = parse_number(written[1])
        if value is None or isinstance(value, str):
            raise self.error(written, "cannot read fill_value", "write a number")
        return Meaning("JAX", outside="fill", fill_value=value)

    def bare(self, wanted: str) -> Pasted:
        other = "scatter" if wanted == "gather" else "gather"
        marks = "|".join([*KEYS[other][:3], f"{other.title()}DimensionNumbers"])
        opcode = other if re.search(marks, self.text) else wanted
        numbers = self.numbers(opcode, 0, len(self.text))
        if re.search(rf"#(?:stablehlo|mhlo)\.{opcode}<", self.text):
            numbers = _with_mlir_defaults(opcode, numbers)
        found = Pasted(opcode, opcode, numbers, vector_is_last="DimensionNumbers(" in self.text)
        return found if opcode == "gather" else self.with_callee(found, self.text)

    def numbers(self, opcode: str, start: int, end: int) -> dict[str, Any]:
        keys = KEYS[opcode]
        found: dict[str, Any] = {}
        if call := re.compile(r"DimensionNumbers\(").search(self.text, start, end):
            at = call.end()
            for key in keys[:5]:  # the arguments that have no keyword
                if value := re.compile(rf"[\s,]*(?=[(\[])(?:{_VALUE})").match(self.text, at):
                    found[key], at = self.value(key, value), value.end()
        attribute = re.compile(r'"(?:[^"\\\n]|\\.)*"|\b(\w+)\s*=\s*')
        for written in attribute.finditer(self.text, start, end):
            key = written[1] or ""
            if key == "operand_batching_dims":
                key = keys[3]  # JAX's name for a scatter's too
            if key not in keys:
                self.refuse_misspelt(written, keys)
                continue
            value = re.compile(_VALUE).match(self.text, written.end(), end)
            if key in found or value is None:
                problem = "is given twice" if value else "has no value that can be read"
                raise self.error(written, f"{key} {problem}", "put the whole text in quotes")
            found[key] = self.value(key, value)
        # These are the defaults, which some notations print and others do not.
        optional = (*keys[3:5], *PROMISES)
        return {key: value for key, value in found.items() if value or key not in optional}

    def refuse_misspelt(self, written: re.Match[str], keys: list[str]) -> None:
        word = written[1] or ""
        if re.search(r"_(?:dims?|sizes?|map)$", word) and (hint := did_you_mean(word, keys)):
            raise self.error(written, f"there is no attribute {word}", hint)

    def value(self, key: str, found: re.Match[str]) -> Any:
        if key in PROMISES:
            if found[0].lower() not in ("true", "false"):
                raise self.error(found, f"cannot read {key}", "write true or false")
            return found[0].lower() == "true"
        text = found["dense"] or found["array"] or found["list"] or found["word"] or ""
        words = re.sub(r"np\.int\d+|[(),]", " ", text).split()
        is_one = key == "index_vector_dim"
        if not all(re.fullmatch(r"-?[0-9]{1,18}", w) for w in words) or (
            is_one and len(words) != 1
        ):
            raise self.error(found, f"cannot read {key}", "write integers, as in {1,4}")
        numbers = tuple(map(int, words))
        if found["count"] and len(numbers) == 1:
            numbers *= int(found["count"])
        return numbers[0] if is_one else numbers

    def defined(self, name: str, before: int) -> Shape | None:
        """The shape in the last definition that the pattern `name` begins."""
        definitions = re.compile(rf"(?<![\w.\-]){name}~?({ARRAY})").findall(self.text, 0, before)
        return parse_shape(definitions[-1]).without_layout() if definitions else None

    def past_brackets(self, start: int) -> int:
        """The end of the bracket that opens here, or of the text if it was cut off."""
        depth = 0
        for mark in re.compile(r'"(?:[^"\\\n]|\\.)*"|[()\[\]{}]').finditer(self.text, start):
            depth += (mark[0] in "([{") - (mark[0] in ")]}")
            if not depth:
                return mark.end()
        return len(self.text)

    def error(self, found: re.Match[str], message: str, hint: str) -> InputError:
        return InputError("from.syntax", message, hint, Span(self.source, *found.span()))


def _shape(text: str | None) -> Shape | None:
    return parse_shape(text).without_layout() if text else None


def _with_mlir_defaults(opcode: str, numbers: dict[str, Any]) -> dict[str, Any]:
    """StableHLO prints neither an empty list nor an index_vector_dim of 0."""
    return {**dict.fromkeys(KEYS[opcode][:3], ()), "index_vector_dim": 0, **numbers}


def _region_combiner(text: str) -> str | None:
    block = re.search(r"\^\w+\((%\w+):[^%]*(%\w+):", text)
    returned = re.search(r'\.return"?[ (](%\w+)', text)
    if block is None or returned is None:
        return None
    old, new = block.groups()
    if returned[1] == new:
        return "set"
    last = re.search(rf'{returned[1]} = "?\w+\.(\w+)"?[ (](%\w+), (%\w+)', text)
    if last is None or {last[2], last[3]} != {old, new}:
        return "its region"
    if last[1] == "subtract" and last[2] != old:
        return "its region"
    on_predicates = {"or": "add", "and": "mul"} if "tensor<i1>" in text else {}
    return (COMBINER_NAMES | on_predicates).get(last[1], last[1])
