"""The grammar of an einsum: NumPy's, einops' words and groups, and XLA's stricter one for two operands."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from xlatools.diagnostics import Diagnostic, InputError, Span, did_you_mean
from xlatools.text import counted

MOST_CHARACTERS = 10_000
MOST_OPERANDS = 256
ELLIPSIS = "..."

Labels = tuple[int, ...]
"""A letter is its character code, and a word its codes as digits in base 256. The r dimensions of an
ellipsis are -r to -1."""

_TOKEN = re.compile(r"\.\.\.(?!\.)|\.+|->| +|[a-zA-Z,]|[^a-zA-Z,. ]", re.DOTALL)
_WORD = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_WORD_TOKEN = re.compile(f"{_WORD.pattern}|[0-9]+|{_TOKEN.pattern}", re.DOTALL)
_EINOPS = re.compile(r"(?<!\w)1(?!\w)|\A(?=.*\().*[\w.)] +[\w.(]", re.DOTALL)
"""What only einops would write: a lone 1, or parentheses and a space between two axes."""
_MOST_FAULTS = 20
_UNCLOSED = "this group is not closed", "end it with ')'"


def label_name(label: int) -> str:
    return label.to_bytes((label.bit_length() + 7) // 8).decode()


def label_of(name: str) -> int:
    return int.from_bytes(name.encode())


class Axis(NamedTuple):
    """A letter, a word, an ellipsis, or a group of them: `(h d)`, or with none, `()` or `1`."""

    marks: tuple[str, ...]
    text: str
    span: Span

    @property
    def is_group(self) -> bool:
        return self.marks != (self.text,)

    def labels(self, hidden: int) -> Labels:
        """`hidden` is the number of dimensions that an ellipsis stands for."""
        each = (range(-hidden, 0) if x == ELLIPSIS else [label_of(x)] for x in self.marks)
        return tuple(label for labels in each for label in labels)


@dataclass(frozen=True)
class Term:
    """The subscripts of one operand, or of the output."""

    axes: tuple[Axis, ...]
    """With at most one ellipsis."""
    span: Span
    separator: str = ""
    """A space between words, and nothing between letters."""

    @property
    def marks(self) -> tuple[str, ...]:
        return tuple(mark for axis in self.axes for mark in axis.marks)

    @property
    def has_groups(self) -> bool:
        return any(axis.is_group for axis in self.axes)

    @property
    def least_rank(self) -> int:
        return sum(axis.text != ELLIPSIS for axis in self.axes)

    def suits(self, rank: int) -> bool:
        return rank >= self.least_rank if ELLIPSIS in self.marks else rank == self.least_rank

    def dimensions(self, hidden: int) -> list[tuple[Labels, Axis]]:
        """The labels of each dimension of the array, and the axis that names it."""
        return [
            (labels, axis)
            for axis in self.axes
            for labels in ([axis.labels(hidden)] if axis.is_group else zip(axis.labels(hidden)))
        ]

    def labels(self, hidden: int) -> Labels:
        return tuple(label for axis in self.axes for label in axis.labels(hidden))

    def __str__(self) -> str:
        return self.separator.join(axis.text for axis in self.axes)


@dataclass(frozen=True)
class Spec:
    """An einsum that has been read. `str` gives it with its output, and with spaces only around words."""

    inputs: tuple[Term, ...]
    output: Term
    span: Span

    def hidden(self, ranks: Sequence[int]) -> list[int]:
        """For each operand, the dimensions that its ellipsis stands for."""
        return [
            rank - term.least_rank if ELLIPSIS in term.marks else 0
            for term, rank in zip(self.inputs, ranks, strict=True)
        ]

    @property
    def has_words(self) -> bool:
        return bool(self.output.separator)

    def suits(self, ranks: Sequence[int]) -> bool:
        return len(ranks) == len(self.inputs) and all(map(Term.suits, self.inputs, ranks))

    def written(self, inputs: Iterable[Sequence[str]], output: Sequence[str]) -> str:
        """Other terms, spelt as this einsum is."""
        gap = self.output.separator
        return f"{f',{gap}'.join(map(gap.join, inputs))}{gap}->{gap}{gap.join(output)}".strip()

    def __str__(self) -> str:
        return self.written(([str(term)] for term in self.inputs), [str(self.output)])


def may_have_words(text: str) -> bool:
    """True if an einsum could be meant as in einops. `ij, jk -> ik` could not."""
    if _EINOPS.search(text):
        return True
    words = _WORD.findall(text)
    if " " not in text or all(len(word) == 1 for word in words):
        return False
    in_one_term = re.search(r"\w\w +[\w.]|[\w.] +\w\w", text)
    return bool(in_one_term or re.search(r"[0-9_]", text)) or min(map(len, words)) > 2


def read_spec_for(text: str, ranks: Sequence[int], *, strict: bool = False) -> Spec:
    """As NumPy's letters if those suit the ranks, and otherwise as words if it may have them."""
    if strict or not may_have_words(text):
        return read_spec(text, strict=strict)
    with suppress(InputError):
        if (letters := read_spec(text)).suits(ranks):
            return letters
    return read_spec(text, words=True)


def read_spec(text: str, *, strict: bool = False, words: bool = False) -> Spec:
    """Read NumPy's notation. `strict` demands two operands and allows no spaces, as XLA does.

    With `words`, or where only einops would write so, each word is one label.
    """
    if len(text) > MOST_CHARACTERS:
        message = f"the einsum is longer than the limit of {MOST_CHARACTERS:,} characters"
        raise InputError("limit.einsum", message, "split it into several")
    whole = Span.within(text, 0, len(text))
    words = words or (not strict and bool(_EINOPS.search(text)))
    tokens = [
        (m[0], Span(whole.source, *m.span()))
        for m in (_WORD_TOKEN if words else _TOKEN).finditer(text)
    ]
    if faults := list(islice(_faults(tokens, strict, words), _MOST_FAULTS)):
        raise InputError.of(faults)
    gap = " " if words else ""
    terms = list(_terms(tokens, whole, gap))
    if "->" not in text:
        end = Span(whole.source, len(text), len(text))
        marks = _implicit_output([word for word, _ in tokens])
        terms.append(Term(tuple(Axis((mark,), mark, end) for mark in marks), end, gap))
    *inputs, output = terms
    if strict and len(inputs) != 2:
        message = f"XLA's einsum takes two operands, but this has {len(inputs)}"
        raise InputError("einsum.strict", message, "leave out --strict for any number", whole)
    if len(inputs) > MOST_OPERANDS:
        message = f"the einsum has {len(inputs):,} operands, and the limit is {MOST_OPERANDS}"
        raise InputError("limit.einsum", message, "split it into several")
    known = [mark for term in inputs for mark in term.marks]
    for axis in output.axes if words or "(" in text else ():
        if new := [mark for mark in axis.marks if mark not in (*known, ELLIPSIS)]:
            hint = did_you_mean(new[0], known) or "name only the operands' axes in the output"
            raise InputError("einsum.label", f"no operand has the axis {new[0]}", hint, axis.span)
    return Spec(tuple(inputs), output, whole)


def _faults(tokens: Sequence[tuple[str, Span]], strict: bool, words: bool) -> Iterator[Diagnostic]:
    in_output = has_ellipsis = False
    opened: Span | None = None
    for word, span in tokens:
        rule, fault = "einsum.syntax", None
        if word in (",", "->"):
            if opened:
                yield Diagnostic(rule, *_UNCLOSED, opened)
                opened = None
            if in_output:
                fault = f"{word!r} cannot follow '->'", "an einsum has one output, which comes last"
            in_output, has_ellipsis = in_output or word == "->", False
        elif word == ELLIPSIS:
            if has_ellipsis:
                fault = "a term has only one ellipsis", "give the other dimensions letters"
            elif opened and not in_output:
                fault = "an operand's group cannot hold an ellipsis", "name each axis in it"
            has_ellipsis = True
        elif word[0] == " ":
            if strict:
                rule, fault = "einsum.strict", ("XLA's einsum allows no spaces", "remove them")
        elif word[0] == ".":
            fault = f"an ellipsis has three dots, not {len(word)}", "write ..."
        elif word == "-":
            fault = "'-' is not followed by '>'", "put the einsum in quotes, or the shell takes '>'"
        elif word in "()":
            if strict:
                rule, fault = "einsum.strict", ("XLA's einsum has no groups", "leave out --strict")
            elif word == "(" and opened:
                fault = "a group cannot hold a group", "write (a b c) for (a (b c))"
            elif word == ")" and not opened:
                fault = "')' closes no group", "write a group as in (h d)"
            opened = span if word == "(" else None
        elif words and word.isdecimal():
            if word != "1":
                fault = "only 1 can stand for an axis", "name it, and give its size with --sizes"
        elif word == "_" or not _WORD.fullmatch(word):
            fault = (
                f"{word!r} is not a label",
                "use the letters a to z and A to Z, as in 'ab,bc->ac'",
            )
        if fault:
            yield Diagnostic(rule, *fault, span)
    if opened:
        yield Diagnostic("einsum.syntax", *_UNCLOSED, opened)


def _terms(tokens: Sequence[tuple[str, Span]], whole: Span, gap: str) -> Iterator[Term]:
    axes: list[Axis] = []
    first, opened = 0, whole
    for word, span in [*tokens, (",", whole._replace(start=whole.end))]:
        if word in (",", "->"):
            extent = axes[0].span._replace(end=axes[-1].span.end) if axes else span
            yield Term(tuple(axes), extent, gap)
            axes = []
        elif word == "(":
            first, opened = len(axes), span
        elif word == ")":
            marks = tuple(mark for axis in axes[first:] for mark in axis.marks)
            axes[first:] = [Axis(marks, f"({gap.join(marks)})", opened._replace(end=span.end))]
        elif word[0] != " ":
            axes.append(Axis(() if word == "1" else (word,), word, span))


def _implicit_output(marks: Sequence[str]) -> tuple[str, ...]:
    once = sorted(x for x, count in Counter(marks).items() if count == 1 and _WORD.fullmatch(x))
    return (ELLIPSIS, *once) if ELLIPSIS in marks else tuple(once)


def rank_fault(term: Term, position: int, operand: object, rank: int) -> Diagnostic:
    """The fault of a term that does not suit the rank of its operand."""
    least = "at least " if ELLIPSIS in term.marks else ""
    message = (
        f"'{term}' names {least}{counted(term.least_rank, 'dimension')}, "
        f"but operand {position}{f' ({operand})' if operand else ''} has {rank}"
    )
    hint = f"write one {'word' if term.separator else 'letter'} for each dimension" + (
        ", or ... for the rest" if rank > term.least_rank else ""
    )
    return Diagnostic("einsum.rank", message, hint, term.span)


def normalize_einsum(spec: str) -> str:
    """XLA's NormalizeEinsumString: the einsum with its implied output, or "" if it has one."""
    return "" if "->" in spec else f"{spec}->{''.join(_implicit_output(_TOKEN.findall(spec)))}"


def parse_einsum(spec: str, x_rank: int, y_rank: int) -> tuple[Labels, Labels, Labels]:
    """XLA's ParseEinsumString: the labels of the two operands and of the output.

    A letter's label is its character code, and an ellipsis of r dimensions is -r to -1.
    As in XLA, the output must be written, and only a term with an ellipsis is held to its rank.
    """
    read, ranks = read_spec(spec, strict=True), (x_rank, y_rank)
    if "->" not in spec:
        hint = f"write {normalize_einsum(spec)}"
        raise InputError("einsum.strict", "the einsum has no output", hint, read.output.span)
    hidden = read.hidden(ranks)
    if faults := [rank_fault(read.inputs[i], i, None, ranks[i]) for i in (0, 1) if hidden[i] < 0]:
        raise InputError.of(faults)
    x, y = read.inputs
    return x.labels(hidden[0]), y.labels(hidden[1]), read.output.labels(max(hidden))
