"""The text of an expression as a checked syntax tree. Python's parser reads it; nothing runs it."""

import ast
import warnings
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from xlatools.diagnostics import Diagnostic, InputError, Source, Span, did_you_mean
from xlatools.text import shortened

MOST_CHARACTERS = 10_000
MOST_DEPTH = 200
_MOST_FAULTS = 20

PREFIX = "np."
"""Every library's prefix is read as this one, and is then part of the name."""
_LIBRARIES = ("np", "numpy", "jnp", "jax.numpy", "nn", "jax.nn", "lax", "jax.lax")

_ALLOWED = (
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Attribute, ast.Subscript, ast.Slice),
    *(ast.Name, ast.Constant, ast.List, ast.Tuple),
)
_INSTEAD = {
    ast.BoolOp: "use & and |, with parentheses around each comparison",
    ast.IfExp: "use where(condition, x, y)",
}
_FORMS = "use operators, indexing and functions, as in 'tanh(x @ w)[0]'"


class Expression:
    def __init__(self, text: str, bound: Collection[str] = ()) -> None:
        """A name in `bound` is the user's, even if a library has it too."""
        if len(text) > MOST_CHARACTERS:
            message = f"the expression is longer than the limit of {MOST_CHARACTERS:,} characters"
            raise InputError("limit.expression", message, "put its data in VALUEs")
        self.text = "".join(" " if c.isspace() else c for c in text).strip()
        self.source = Source(None, self.text)
        self.root = self._parsed()
        level: list[ast.AST] = [self.root]
        for _ in range(MOST_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            raise _too_deep()
        libraries = [name for name in _LIBRARIES if name.partition(".")[0] not in bound]
        self.root = _Prefixes(libraries).visit(self.root)

    def _parsed(self) -> ast.expr:
        for at, c in enumerate(self.text):
            if c == "#" or not (c.isascii() and c.isprintable()):
                span = Span(self.source, at, at + 1)
                raise InputError("eval.syntax", f"an expression cannot hold {c!r}", _FORMS, span)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text, mode="eval").body
        except SyntaxError as error:
            if "nested" in error.msg:
                raise _too_deep() from None
            at = (error.offset or len(self.text) + 1) - 1
            message = f"cannot read the expression: {error.msg if self.text else 'it is empty'}"
            raise InputError(
                "eval.syntax", message, _FORMS, Span(self.source, at, at + 1)
            ) from None
        except (RecursionError, MemoryError):
            raise _too_deep() from None

    def span(self, node: ast.expr) -> Span:
        return Span(self.source, node.col_offset, node.end_col_offset or len(self.text))

    @cached_property
    def callees(self) -> set[ast.expr]:
        return {node.func for node in ast.walk(self.root) if isinstance(node, ast.Call)}

    @property
    def names(self) -> set[str]:
        """The names that stand for values."""
        found = (node for node in ast.walk(self.root) if isinstance(node, ast.Name))
        return {node.id for node in found if node not in self.callees}

    @property
    def called(self) -> set[str]:
        """The names of the functions and methods that it calls."""
        return {
            getattr(callee, "attr", None) or getattr(callee, "id", "").removeprefix(PREFIX)
            for callee in self.callees
        }

    def faults(self, known: Mapping[str, Collection[str]]) -> list[Diagnostic]:
        """Every unknown name, and everything that is Python but no part of an expression.

        `known` has the names of each kind: value, constant, function, attribute and method.
        """
        first: dict[tuple[str, str, str], ast.expr] = {}
        for node in sorted(_reachable(self.root), key=lambda node: node.col_offset):
            if fault := self._fault(node, known):
                first.setdefault(fault, node)
            if len(first) == _MOST_FAULTS:
                break
        return [Diagnostic(*fault, self.span(node)) for fault, node in first.items()]

    def _fault(
        self, node: ast.expr, known: Mapping[str, Collection[str]]
    ) -> tuple[str, str, str] | None:
        called = node in self.callees
        if isinstance(node, ast.Name):
            name = node.id.removeprefix(PREFIX)
            kind = "function" if called else "value" if name == node.id else "constant"
        elif isinstance(node, ast.Attribute):
            kind, name = "method" if called else "attribute", node.attr
        elif called or not _is_supported(node):
            text = shortened(self.text[node.col_offset : node.end_col_offset], 40)
            message = f"{text} cannot be {'called' if called else 'part of an expression'}"
            return "eval.syntax", message, _INSTEAD.get(type(node), _FORMS)
        else:
            return None
        if name in known[kind]:
            return None
        advice = f"`xlatools eval --help` lists the {kind}s"
        advice = f"give it as {shortened(name)}=VALUE" if kind == "value" else advice
        hint = did_you_mean(name, known[kind]) or advice
        return "eval.name", f"there is no {kind} {shortened(name)}", hint


class _Prefixes(ast.NodeTransformer):
    """Makes one name of `jnp.sum`."""

    def __init__(self, libraries: Collection[str]) -> None:
        self.libraries = libraries

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        path = [node.attr]
        owner = node.value
        while isinstance(owner, ast.Attribute):
            path, owner = [owner.attr, *path], owner.value
        text = ".".join([owner.id, *path]) if isinstance(owner, ast.Name) else ""
        for library in self.libraries:
            if text.startswith(f"{library}."):
                kept = "lax." if "lax" in library else ""  # its max and its dot are not NumPy's
                name = PREFIX + kept + text.removeprefix(f"{library}.")
                return ast.copy_location(ast.Name(name, ast.Load()), node)
        return self.generic_visit(node)


def _reachable(root: ast.expr) -> Iterator[ast.expr]:
    """The parts of an expression, without those inside a part that is refused anyway."""
    stack: list[ast.AST] = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.expr):
            yield node
        if not isinstance(node, ast.expr) or _is_supported(node):
            stack += ast.iter_child_nodes(node)


def _is_supported(node: ast.expr) -> bool:
    match node:
        case ast.UnaryOp(op=ast.Not()) | ast.Constant(value=bytes()):
            return False
        case ast.Compare(ops=relations):
            return not any(
                isinstance(r, ast.Is | ast.IsNot | ast.In | ast.NotIn) for r in relations
            )
        case ast.Call(keywords=keywords):
            return len({k.arg for k in keywords} - {None}) == len(keywords)
    return isinstance(node, _ALLOWED)


def _too_deep() -> InputError:
    message = f"the expression nests deeper than the limit of {MOST_DEPTH}"
    return InputError("limit.expression", message, "use xlatools.lazy from Python")
