"""The HLO text reader.

It knows the syntax and no opcodes: attributes stay text, so unknown ones load, print and diff.
A few regular expressions take each instruction whole; a token at a time would be far slower.
After a faulty instruction it goes on with the next one, so that all faults come at once.
"""

import re
from dataclasses import dataclass, replace

from xlatools import limits
from xlatools.diagnostics import Diagnostic, InputError, Source, Span
from xlatools.ir.computation import CALL_KEYS, NAME, NAMING_KEYS, UNKNOWN, Computation, Instruction
from xlatools.ir.fast_lines import UsualLines, plain_names
from xlatools.ir.legacy import modernised
from xlatools.ir.metadata import TABLES, StackFrames
from xlatools.ir.module import Module
from xlatools.ir.strings import ATOMS, PARENS, SKIP, STRING
from xlatools.shapes import Shape
from xlatools.shapes.grammar import parse_hlo_shape
from xlatools.text import shortened

_NAME = rf"%?+({NAME.pattern}+)"
_ARRAY = r"\w++\s*+\[[^\[\]]*+\](?:\s*+\{[\d,\s]*+(?::[^{}]*+)?\})?"
_SHAPE = rf"{_ARRAY}|b?{PARENS}"

_SKIP = re.compile(SKIP)
_HEADER = re.compile(rf"{SKIP}HloModule\s++%?([^\s,]++)")
_FRAMES = re.compile(
    rf"{SKIP}((?:\s*+(?:{'|'.join(TABLES)})\b(?:\s++\d++\s++(?:{STRING}|\{{[^{{}}]*+\}}))*+)++)"
)
_COMPUTATION = re.compile(rf"{SKIP}(ENTRY\s++)?{_NAME}{SKIP}(?=[({{])")
_DEFINITION = re.compile(rf"{SKIP}(ROOT\s++(?!=))?({_NAME})\s*+={SKIP}")
_CALL = re.compile(rf"(?:({_SHAPE}){SKIP})?([a-z][\w\-]*+)\s*+\((?:([\w.\-%, ]*+)\))?")
_OPERAND = re.compile(rf"{SKIP}(?:({_SHAPE}){SKIP})?({_NAME})((?:#[0-9]{{1,9}})*+){SKIP}(?=[,)])")
_PLAIN_OPERANDS = re.compile(rf"%?{NAME.pattern}+(?:, %?{NAME.pattern}+)*+").fullmatch
_OPERAND_FOLLOWS = re.compile(r",\s*+[\w%(]")
_KEY = rf"\s*+,{SKIP}([A-Za-z_][\w\-]*+)\s*+=\s*+"
_ATTRIBUTE = re.compile(rf"{_KEY}({ATOMS})?")
_MORE_VALUE = re.compile(r" ++(?=\{)|(?<=[\]}]) ++(?=-?[\d(]|-?(?:true|false|inf|nan)\b(?!\s*=))")
_VALUE = re.compile(ATOMS)
_BRACKET = re.compile(rf"{STRING}|/\*.*?\*/|[()\[\]{{}}]")
_ARROW = re.compile(rf"{SKIP}->{SKIP}")
_ARRAY_SHAPE = re.compile(r"\w++\s*+\[[^\[\]]*+\](?:\{[\d,\s]*+(?::[^{}]*+)?\})?")
_RESUME = re.compile(rf"^(?=[ \t]*+(?:(?:ROOT\s++)?{_NAME}[ \t]++=\s|\}}[ \t\r]*+$))", re.M)
INSTRUCTION_LINE = re.compile(rf"(?<![\w.\-]){_NAME}\s*+=\s*+(?:{_SHAPE})\s*+[a-z][\w\-]*+\(")
_SIGNATURE = re.compile(PARENS)
_EXAMPLE = "an instruction looks like: sum = f32[2] add(x, y)"


@dataclass(frozen=True)
class Reading:
    """What could be read, and the faults that were met on the way."""

    module: Module | None
    faults: tuple[Diagnostic, ...]
    omits_shapes: bool = False
    """True if some instructions have the shape UNKNOWN, which inference must fill in."""


def read_module(
    source: Source, start: int = 0, end: int | None = None, *, whole: bool = True
) -> Reading:
    """Read the module that begins at `start`. Prose may follow it.

    With `whole`, a text that seems to stop before its entry computation is refused.
    """
    reader = _Reader(source, start, len(source.text) if end is None else end)
    try:
        module = reader.module(whole)
    except InputError as error:
        return Reading(None, (*reader.faults, *error.diagnostics))
    return Reading(module, tuple(reader.faults), reader.omits_shapes)


class _Reader:
    def __init__(self, source: Source, start: int, end: int) -> None:
        self.source, self.text, self.at, self.end = source, source.text, start, end
        self.faults: list[Diagnostic] = []
        self.computations: dict[str, Computation] = {}
        self.omits_shapes = False
        self.depth = 0
        self.unnamed = 0
        self.usual = UsualLines(source, end)

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at, self.end)
        if found:
            self.at = found.end()
        return found

    def peek(self) -> str:
        """The next character that counts; empty at the end."""
        self.match(_SKIP)
        return self.text[self.at] if self.at < self.end else ""

    def span(self, start: int, end: int) -> Span:
        return Span(self.source, start, end)

    def unexpected(self, wanted: str, hint: str = _EXAMPLE) -> InputError:
        self.peek()
        words = self.text[self.at : min(self.at + 40, self.end)].split()
        found = repr(shortened(words[0], 30)) if words else "the end of the text"
        span = self.span(self.at, self.at + len(words[0] if words else ""))
        return InputError("syntax", f"expected {wanted}, found {found}", hint, span)

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            message = f"the text nests deeper than the limit of {limits.NESTING}"
            raise InputError("limit.nesting", message, span=self.span(self.at, self.at + 1))

    def module(self, whole: bool) -> Module:
        self.peek()
        header = self.match(_HEADER)
        span = self.span(*header.span(1)) if header else self.span(self.at, self.at + 1)
        attributes = self.attributes()
        frames = self.match(_FRAMES)
        entries = []
        while self.peek():
            before, faults = self.at, len(self.faults)
            try:
                entry, computation = self.computation()
            except InputError:
                if self.computations and not self.holds_instructions(before):
                    del self.faults[faults:]
                    break  # prose after the module
                raise
            entries += [computation] * entry
        if not self.computations:
            raise self.unexpected("a computation", "a module needs at least: ENTRY main { ... }")
        for extra in entries[1:]:
            message = f"both {entries[0].name} and {extra.name} are marked ENTRY"
            self.faults.append(Diagnostic("module.entry", message, "keep one", extra.span))
        module = Module(
            re.sub(r"[^\w.\-]", "_", header[1], flags=re.ASCII) if header else "module",
            self.computations,
            entries[0].name if entries else next(reversed(self.computations)),
            attributes,
            StackFrames(re.sub(r"[ \t\r]*\n[ \t]*", "\n", frames[1]) if frames else ""),
            span,
        )
        if whole and not entries:
            self.require_whole(module)
        return module

    def holds_instructions(self, start: int) -> bool:
        rest = self.text[start : self.end]
        return bool(INSTRUCTION_LINE.search(rest) or re.match(r"ENTRY\b|%[\w.\-]+ *[({]", rest))

    def require_whole(self, module: Module) -> None:
        """Without an ENTRY mark the last computation is the entry, unless the rest is missing."""
        promised = module.attributes.get("entry_computation_layout", "")
        result = promised[1:-1].rpartition("->")[2]
        last = module.entry
        if promised and not _same_shape(result, last.root.shape):
            why = f"returns {last.root.shape} while the header promises {shortened(result)}"
        elif re.match(r"(region_|fused_|wrapped_)", last.name):
            why = "is named like a helper"
        else:
            return
        message = f"there is no ENTRY computation, and the last one, {last.name}, {why}"
        hint = "the text looks cut off; if it is whole, write ENTRY before the computation to run"
        raise InputError("syntax.cut-off", message, hint, last.span)

    def computation(self) -> tuple[bool, Computation]:
        head = self.match(_COMPUTATION)
        if head is None:
            raise self.unexpected("a computation", "a computation looks like: name { ... }")
        name, span, promised = head[2], self.span(*head.span(2)), None
        if self.peek() == "(":
            if not self.match(_SIGNATURE):
                self.brackets()
            if not self.match(_ARROW):
                raise self.unexpected(f"'->' and the result of {name}")
            start = self.at
            if not self.match(_ARRAY_SHAPE):
                self.brackets()
            promised = self.shape(start, self.at)
        computation = self.body(name, span)
        if attributes := self.attributes():
            computation = replace(computation, attributes=attributes)
        actual = computation.root.shape
        if promised and UNKNOWN not in (promised, actual) and not promised.compatible(actual):
            message = f"{name} is declared to return {promised}, but its root gives {actual}"
            hint = "correct the signature, or leave it out"
            self.faults.append(Diagnostic("computation.signature", message, hint, span))
        if name in self.computations:
            message = f"computation {name} is defined twice"
            self.faults.append(Diagnostic("computation.duplicate", message, "rename one", span))
        self.computations[name] = computation
        return bool(head[1]), computation

    def body(self, name: str, span: Span) -> Computation:
        if self.peek() != "{":
            raise self.unexpected(f"'{{' to open {name}")
        self.at += 1
        found: dict[str, Instruction] = {}
        root = last = None
        while True:
            self.at, root, last = self.usual.take(self.at, found, root, last)
            if not (head := self.match(_DEFINITION)) and self.peek() == "}":
                break
            start, depth = head.start(2) if head else self.at, self.depth
            try:
                if head is None:
                    raise self.unexpected("an instruction or '}'")
                last = self.instruction(head[3], start, found)
            except InputError as error:
                resume = _RESUME.search(self.text, start + 1, self.end)
                if resume is None:
                    raise self.unfinished(name, span, start, error) from None
                self.faults += error.diagnostics
                self.at, self.depth = resume.start(), depth
                if head is None:
                    continue
                last = Instruction(head[3], UNKNOWN, "", (), {}, None, self.source, start, self.at)
            if last.name in found:
                message = f"{last.name} is defined twice in {name}"
                self.faults.append(Diagnostic("name.duplicate", message, "rename one", last.span()))
            found[last.name] = last
            if head[1]:
                if root is not None:
                    message = f"both {root.name} and {last.name} are marked ROOT"
                    hint = "return a tuple of the two"
                    self.faults.append(Diagnostic("computation.root", message, hint, last.span()))
                root = last
        self.at += 1
        if last is None:
            raise InputError("computation.empty", f"{name} has no instructions", _EXAMPLE, span)
        return Computation(name, found, found[(root or last).name], span=span)

    def unfinished(self, name: str, span: Span, start: int, error: InputError) -> InputError:
        """The fault of the last instruction, or that the text stops before its closing brace."""
        rest = self.text[start : self.end]
        if rest.count("}") > rest.count("{"):
            return error
        hint = "the text looks cut off; paste the whole module"
        stop = len(self.text[: self.end].rstrip())
        message = f"the text ends inside computation {name}, which is never closed"
        return InputError("syntax.cut-off", message, hint, self.span(max(stop - 1, span.end), stop))

    def instruction(self, name: str, start: int, found: dict[str, Instruction]) -> Instruction:
        begin = self.at
        call = self.match(_CALL)
        if call is not None:
            shape = self.shape(*call.span(1)) if call[1] else UNKNOWN
        else:
            shape, call = self.unusual_call(begin)
        self.omits_shapes |= shape is UNKNOWN
        opcode, inside, literal = call[2], call[3], None
        operands: tuple[str, ...] = ()
        if opcode in ("constant", "parameter"):
            literal = self.literal(call)
        elif inside is None or not (inside == "" or _PLAIN_OPERANDS(inside)):
            self.at = self.text.index("(", call.end(2)) + 1
            operands = self.operands(found)
        elif inside:
            operands = tuple(inside.replace("%", "").split(", "))
        attributes = self.attributes()
        return modernised(
            Instruction(
                name, shape, opcode, operands, attributes, literal, self.source, start, self.at
            )
        )

    def unusual_call(self, begin: int) -> tuple[Shape, re.Match[str]]:
        """A tuple too deep for the usual pattern, or a fault to describe."""
        if self.peek() == "(":
            self.brackets()
        elif not self.match(re.compile(r"\w*\s*\[[^\s\]]*\]?(?:\{[^\s}]*\}?)?")):
            raise self.unexpected("a shape and an opcode")
        shape = self.shape(begin, self.at)
        self.peek()
        if call := self.match(_CALL):
            return shape, call
        raise self.unexpected("an opcode and its operands")

    def shape(self, start: int, end: int) -> Shape:
        try:
            return parse_hlo_shape(self.text[start:end])
        except InputError as error:
            fault = error.diagnostics[0]
            assert fault.span is not None
            span = self.span(start + fault.span.start, start + fault.span.end)
            raise InputError.of([replace(fault, span=span)]) from None

    def literal(self, call: re.Match[str]) -> str:
        start = self.at = self.text.index("(", call.end(2))
        close = self.text.find(")", start, self.end)
        if close > 0 and self.text.find("(", start + 1, close) < 0:
            self.at = close + 1
        else:
            self.brackets()
        literal = self.text[start + 1 : self.at - 1].strip()
        if call[2] == "parameter" and not re.fullmatch(r"[0-9]{1,9}", literal):
            self.at = start + 1
            raise self.unexpected("a parameter number", "parameters are numbered from 0")
        return literal

    def operands(self, found: dict[str, Instruction]) -> tuple[str, ...]:
        """Operands that come with shapes or comments, or that are instructions themselves."""
        names: list[str] = []
        while self.peek() != ")":
            if names:
                if self.peek() != ",":
                    raise self.unexpected("',' or ')'")
                self.at += 1
            if operand := self.match(_OPERAND):
                names.append(self.element(operand, found))
                if operand[1] and names[-1] in found:
                    self.check_operand_shape(*operand.span(1), found[names[-1]])
                continue
            if self.peek() == "(" and (name := self.deeply_shaped_operand(found)):
                names.append(name)
                continue
            if self.peek() != "(" and not _CALL.match(self.text, self.at, self.end):
                raise self.unexpected("an operand")
            self.deeper()
            inner = self.instruction(self.fresh_name("operand"), self.at, found)
            self.depth -= 1
            found[inner.name] = inner
            names.append(inner.name)
        self.at += 1
        return tuple(names)

    def deeply_shaped_operand(self, found: dict[str, Instruction]) -> str | None:
        """An operand after a tuple that is too deep for the usual pattern."""
        start = self.at
        self.brackets()
        end = self.at
        if operand := self.match(_OPERAND):
            name = self.element(operand, found)
            if name in found:
                self.check_operand_shape(start, end, found[name])
            return name
        self.at = start
        return None

    def element(self, operand: re.Match[str], found: dict[str, Instruction]) -> str:
        """The operand's name. Newer dumps write `t#1` for a get-tuple-element, which this adds."""
        name = operand[3]
        for index in map(int, operand[4].split("#")[1:]):
            whole, name = name, f"{name}.element_{index}"
            if name not in found:
                children = found[whole].shape.children if whole in found else ()
                shape = children[index] if index < len(children) else UNKNOWN
                self.omits_shapes |= shape is UNKNOWN
                place = self.source, operand.start(2), operand.end(4)
                attributes = {"index": str(index)}
                found[name] = Instruction(
                    name, shape, "get-tuple-element", (whole,), attributes, None, *place
                )
        return name

    def fresh_name(self, kind: str) -> str:
        self.unnamed += 1
        return f"inline_{kind}.{self.unnamed}"

    def check_operand_shape(self, start: int, end: int, defined: Instruction) -> None:
        written = self.shape(start, end)
        if defined.shape is not UNKNOWN and not written.compatible(defined.shape):
            message = f"operand {defined.name} is written as {written}, but it is {defined.shape}"
            hint = "correct the shape before the operand, or leave it out"
            self.faults.append(Diagnostic("operand.shape", message, hint, self.span(start, end)))

    def attributes(self) -> dict[str, str]:
        attributes: dict[str, str] = {}
        text, end = self.text, self.end
        while text[self.at : self.at + 1] != "\n" or self.peek_comma():
            attribute = _ATTRIBUTE.match(text, self.at, end)
            if attribute is None:
                if not self.peek_comma():
                    break
                if _ATTRIBUTE.match(text, self.at, end):
                    continue  # a comment stood before the comma
                if self.depth and _OPERAND_FOLLOWS.match(text, self.at, end):
                    break
                self.at += 1
                raise self.unexpected("an attribute", "an attribute looks like: dimensions={0}")
            key, value = attribute.groups()
            self.at = attribute.end()
            if value is None or text[self.at : self.at + 1] not in ",\n":
                value = self.long_value(key, self.at - len(value or ""))
            if key in NAMING_KEYS:
                value = self.names(value, key)
            if key in attributes:
                span = self.span(*attribute.span(1))
                self.faults.append(
                    Diagnostic("attribute.duplicate", f"{key} is given twice", "keep one", span)
                )
            attributes[key] = value
        return attributes

    def peek_comma(self) -> bool:
        skipped = _SKIP.match(self.text, self.at, self.end)
        assert skipped is not None
        if not self.text.startswith(",", skipped.end(), self.end):
            return False
        self.at = skipped.end()
        return True

    def long_value(self, key: str, start: int) -> str:
        """The rest of a value that nests deeply or holds a space, as meshes and literals do."""
        while True:
            if self.text.startswith(("{", "(", "["), self.at, self.end):
                self.brackets()
            elif not (self.match(_VALUE) or self.match(_MORE_VALUE)):
                break
        if self.at == start:
            raise self.unexpected(f"a value for {key}", "an attribute looks like: dimensions={0}")
        return self.text[start : self.at]

    def names(self, value: str, key: str) -> str:
        """A value that names things, in one spelling. An inline computation gets a name."""
        if "=" in value and key in CALL_KEYS:
            self.at -= len(value)
            self.deeper()
            inline = self.body(self.fresh_name("computation"), self.span(self.at, self.at + 1))
            self.depth -= 1
            self.computations[inline.name] = inline
            return inline.name
        return plain_names(value)

    def brackets(self) -> None:
        """Move past the bracket here and all that it holds."""
        start, closers = self.at, []
        if not self.text.startswith(("(", "[", "{"), start, self.end):
            raise self.unexpected("a shape")
        for found in _BRACKET.finditer(self.text, start, self.end):
            mark = found[0]
            if mark in "([{":
                closers.append(")]}"["([{".index(mark)])
            elif mark in ")]}":
                if closers.pop() != mark:
                    break
                if not closers:
                    self.at = found.end()
                    return
        message = f"this {self.text[start]!r} is never closed"
        raise InputError("syntax", message, "balance the brackets", self.span(start, start + 1))


def _same_shape(text: str, shape: Shape) -> bool:
    try:
        return shape is UNKNOWN or parse_hlo_shape(text).compatible(shape)
    except InputError:
        return False
