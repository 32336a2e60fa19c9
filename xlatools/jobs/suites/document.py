"""YAML as a tree of texts that know their places. Nothing in a file is ever constructed or run.

Scalars stay text until the schema says what they are, so `no` is a name and `1e-3` a number.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

import yaml

from xlatools import limits
from xlatools.diagnostics import InputError, Source, Span
from xlatools.text import bytes_text

SUITE_BYTES = 4 << 20
"""A suite's text. Larger arrays belong in files."""

SUITE_ITEMS = 1_000_000
"""Scalars, lists and mappings, with every alias counted as what it stands for."""

_QUOTE = "check the indentation, and put quotes around text such as 'f32[2,3]' or 'x[:, i]'"

_SLIPS = (
    (re.compile("^(```)", re.M), "it has a Markdown fence", "remove the lines with ```"),
    (re.compile("^ *(\t)[ \t]*[^\\s#]", re.M), "a line is indented by a tab", "indent by spaces"),
    (re.compile("(?:^ *-?|:)(\xa0)", re.M), "it has a no-break space", "use plain spaces"),
)


@dataclass
class Node:
    value: str | list[Node] | dict[str, Node]
    span: Span
    keys: dict[str, Span] = field(default_factory=dict)
    """Where a mapping's keys stand."""
    size: int = 1
    depth: int = 0


def read_yaml(source: Source) -> Node | None:
    """The one document in a file; None if it is empty."""
    if len(source.text) > SUITE_BYTES:
        message = f"the suite is larger than the limit of {bytes_text(SUITE_BYTES)}"
        raise InputError("limit.suite", message, "put large arrays in .npy files", file=source.name)
    try:
        return _Composer(source).document()
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.index if error.problem_mark else 0
        raise _not_yaml(source, at, error.problem) from None
    except (yaml.YAMLError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(source.text)
        span = Span(source, *found.span()) if found else None
        message = "this is not YAML: it has a control character"
        raise InputError("suite.yaml", message, "remove it", span, source.name) from None


def _not_yaml(source: Source, at: int, problem: str | None) -> InputError:
    """The parser's complaint, unless pasting or an editor left something that explains it."""
    end = source.text.find("\n", at)
    for pattern, cause, hint in _SLIPS:
        if found := pattern.search(source.text, 0, len(source.text) if end < 0 else end):
            span = Span(source, *found.span(1))
            return InputError("suite.yaml", f"this is not YAML: {cause}", hint, span)
    return InputError(
        "suite.yaml", f"this is not YAML: {problem}", _QUOTE, Span(source, at, at + 1)
    )


class _Composer:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.events = yaml.parse(source.text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.anchors: dict[str, Node] = {}
        self.items = 0

    def document(self) -> Node | None:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, 0)
                if root and node.value:
                    hint = "put each suite in a file of its own"
                    raise InputError("suite.yaml", "a second document starts here", hint, node.span)
                root = root or node
        return root

    def node(self, event: yaml.NodeEvent, level: int) -> Node:
        assert event.start_mark and event.end_mark
        span = Span(self.source, event.start_mark.index, event.end_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"the alias *{event.anchor} has no finished anchor above it"
                raise InputError("suite.yaml", message, f"define &{event.anchor} first", span)
            node = self.anchors[event.anchor]
            self.count(node.size, level + node.depth, span)
            return node
        if getattr(event, "tag", None):
            raise InputError("suite.yaml", "a suite has no use for tags", "remove the tag", span)
        self.count(1, level, span)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, span)
        else:
            children = []
            while isinstance(inner := next(self.events), yaml.NodeEvent):
                children.append(self.node(inner, level + 1))
            is_list = isinstance(event, yaml.SequenceStartEvent)
            node = Node(children, span) if is_list else _mapping(children, span)
            node.size += sum(child.size for child in children)
            node.depth = 1 + max((child.depth for child in children), default=0)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def count(self, items: int, level: int, span: Span) -> None:
        self.items += items
        if level > limits.NESTING:
            message = f"the suite nests deeper than the limit of {limits.NESTING}"
            raise InputError("limit.nesting", message, span=span)
        if self.items > SUITE_ITEMS:
            message = f"the suite holds more than the limit of {SUITE_ITEMS:,} items"
            hint = "put large arrays in .npy files; an alias counts as all that it stands for"
            raise InputError("limit.suite", message, hint, span)


def _mapping(children: list[Node], span: Span) -> Node:
    """A mapping's own keys win over those that `<<` merges in, and earlier merges over later ones."""
    values: dict[str, Node] = {}
    keys: dict[str, Span] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise InputError("suite.yaml", "a key must be a word", _QUOTE, key.span)
        if key.value in values:
            hint = "remove one, or start the next case with -"
            raise InputError("suite.key", f"{key.value} is given twice", hint, key.span)
        values[key.value], keys[key.value] = value, key.span
    if merged := values.pop("<<", None):
        for base in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(base.value, dict):
                message = "<< merges only mappings"
                raise InputError("suite.yaml", message, "write <<: *anchor", keys["<<"])
            values, keys = base.value | values, base.keys | keys
    return Node(values, span, keys)
