"""The ways that NumPy, JAX, PyTorch and TensorFlow write a gather or a scatter, as one record.

A pattern is parsed, and never run.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from xlatools.diagnostics import InputError, Span, did_you_mean
from xlatools.ops.indexing import PROMISES
from xlatools.programs.gather import COMBINER_NAMES, Meaning, Outside
from xlatools.text import listed, shortened
from xlatools.values.numbers import parse_number

PATTERN_LENGTH = 1000

Kind = Literal["subscript", "take", "list", "along", "torch", "nd"]

NUMPY = Meaning("NumPy", from_end=True, outside="raise")
JAX = Meaning("JAX", from_end=True)
TORCH = Meaning("PyTorch", outside="raise")
TENSORFLOW = Meaning("TensorFlow", outside="raise")

_Modes = dict[str, tuple[Outside | None, bool]]
"""For each value of `mode=`, its rule, and whether negative indices still count from the end."""
_TAKE_MODES: _Modes = {"clip": ("clip", False), "wrap": ("wrap", True)}
_JAX_MODES: _Modes = {
    "promise_in_bounds": (None, True),
    "clip": ("clip", True),
    "fill": ("fill", True),
    "drop": ("fill", True),
}


class _Call(NamedTuple):
    """One library's function."""

    name: str
    meaning: Meaning
    kind: Kind
    parameters: str
    """The parameters after a star are keywords only."""
    axis: int | None = None
    """The axis if none is given."""
    combine: str | None = None
    modes: _Modes | None = None


_PROMISED = " ".join(PROMISES)
_AT = f"* mode wrap_negative_indices {_PROMISED}"
_JAX_FILL = replace(JAX, outside="fill")
_TORCH_FROM_END = replace(TORCH, from_end=True)
_CALLS = (  # without a library's prefix, the first that takes the arguments is meant
    _Call(
        "take", NUMPY, "take", "x i axis * mode", modes={"raise": ("raise", True), **_TAKE_MODES}
    ),
    _Call(
        "take",
        _JAX_FILL,
        "take",
        f"x i axis * mode fill_value {_PROMISED}",
        modes={"fill": ("fill", True), **_TAKE_MODES},
    ),
    _Call("take", _TORCH_FROM_END, "take", "x i"),
    _Call("take_along_axis", NUMPY, "along", "x i axis", -1),
    _Call(
        "take_along_axis",
        _JAX_FILL,
        "along",
        "x i axis mode fill_value * wrap_negative_indices",
        -1,
        modes=_JAX_MODES,
    ),
    _Call("put_along_axis", replace(NUMPY, last_wins=True), "along", "x i u axis", None, "set"),
    _Call("put_along_axis", JAX, "along", "x i u axis inplace * mode", None, "set", _JAX_MODES),
    _Call("take_along_dim", TORCH, "along", "x i"),
    _Call("take_along_dim", _TORCH_FROM_END, "along", "x i axis"),
    _Call("index_select", TORCH, "list", "x axis i"),
    _Call("index_add", TORCH, "list", "x axis i u", None, "add"),
    _Call("index_copy", TORCH, "list", "x axis i u", None, "set"),
    _Call("embedding", TORCH, "take", "i x", 0),
    _Call("gather", TORCH, "torch", "x axis i"),
    _Call("scatter", TORCH, "torch", "x axis i u", None, "set"),
    _Call("scatter_add", TORCH, "torch", "x axis i u", None, "add"),
    _Call("gather", TENSORFLOW, "take", "x i validate_indices axis batch_dims"),
    _Call("embedding_lookup", TENSORFLOW, "take", "x i", 0),
    _Call("gather_nd", TENSORFLOW, "nd", "x i batch_dims"),
    *(
        _Call(f"tensor_scatter_nd_{word}", TENSORFLOW, "nd", "x i u", None, combine)
        for word, combine in {
            "update": "set",
            **{c: c for c in ("add", "sub", "min", "max")},
        }.items()
    ),
)
_LIBRARIES = {
    **dict.fromkeys(("np", "numpy"), NUMPY.library),
    **dict.fromkeys(("jnp", "jax", "lax"), JAX.library),
    **dict.fromkeys(("torch", "F"), TORCH.library),
    **dict.fromkeys(("tf", "tensorflow"), TENSORFLOW.library),
    **dict.fromkeys(("xp", "nn"), None),
}
_KEYWORDS = {
    **dict.fromkeys(("a", "arr", "input", "params", "tensor", "weight"), "x"),
    **dict.fromkeys(("indices", "index", "ids"), "i"),
    **dict.fromkeys(("values", "value", "src", "source", "updates"), "u"),
    "dim": "axis",
}
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_FORMS = "write it as in NumPy: 'x[:, i]', 'take(x, i, axis=1)' or 'x[i] += u'"


@dataclass(frozen=True)
class Idiom:
    text: str
    kind: Kind
    index: ast.expr
    """What stands in the brackets, or the argument for the indices."""
    meaning: Meaning
    axis: int | None = None
    """None takes from the flattened operand."""
    batch_dims: int = 0
    combine: str | None = None
    """None if the pattern only reads."""
    number: str | None = None
    """The updates, if the pattern has a number for them."""
    promises: tuple[str, ...] = ()


def read_idiom(pattern: str) -> Idiom:
    text = " ".join(pattern.split())
    if len(text) > PATTERN_LENGTH:
        message = f"the pattern is longer than the limit of {PATTERN_LENGTH:,} characters"
        raise InputError("limit.pattern", message)
    if "(" not in text and (calls := _named(text.rpartition(".")[2], text.partition(".")[0])):
        parameters = (p for p in calls[0].parameters.split() if p in ("x", "i", "u"))
        text += f"({', '.join(f'{p}={p}' for p in parameters)})"
    try:
        (statement,) = ast.parse(text).body
        ast.unparse(statement)  # refuses what nests too deeply to compare later
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _unreadable(text) from None
    match statement:
        case ast.Assign([ast.Subscript() as target], update):
            return _assigning(_expression(text, target), "set", update)
        case ast.AugAssign(ast.Subscript() as target, op, update) if type(op) in _OPERATORS:
            return _assigning(_expression(text, target), _OPERATORS[type(op)], update)
        case ast.Expr(value) | ast.Assign([ast.Name()], value):
            return _expression(text, value)
    raise _unreadable(text)


def pattern_error(text: str, node: ast.expr | None, message: str, hint: str) -> InputError:
    raw = text.encode()  # the parser counts bytes
    ends = (node.col_offset, node.end_col_offset) if node else (0, len(raw))
    span = Span.within(text, *(len(raw[:end].decode()) for end in ends))
    return InputError("like.pattern", message, hint, span)


def integer(node: ast.expr) -> int | None:
    sign = 1
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        sign, node = -1, node.operand
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return sign * node.value
    return None


def is_constant(node: ast.expr, value: object) -> bool:
    if isinstance(node, ast.Attribute) and node.attr == "newaxis":
        return value is None
    return isinstance(node, ast.Constant) and node.value is value


def elements(index: ast.expr) -> list[ast.expr]:
    return index.elts if isinstance(index, ast.Tuple) else [index]


def _unreadable(text: str, hint: str | None = None) -> InputError:
    return InputError("like.syntax", f"cannot read {shortened(text)!r} as indexing", hint or _FORMS)


def _is_array(node: ast.expr) -> bool:
    """True if the expression only names an array, as `x` or `self.table` does."""
    if isinstance(node, ast.Attribute):
        return node.attr not in ("T", "mT", "flat", "real", "imag") and _is_array(node.value)
    return isinstance(node, ast.Name)


def _subscript(text: str, index: ast.expr, meaning: Meaning) -> Idiom:
    return Idiom(text, "subscript", _without_ix(index), meaning)


def _expression(text: str, node: ast.expr) -> Idiom:
    match node:
        case ast.Subscript(array, index) if _is_array(array):
            is_jax = isinstance(array, ast.Attribute) and array.attr == "at"
            return _subscript(text, index, JAX if is_jax else NUMPY)
        case ast.Call(ast.Attribute(ast.Subscript(ast.Attribute(_, "at")) as target, method)):
            idiom = _expression(text, target)
            if method != "get" and method not in COMBINER_NAMES:
                raise _unreadable(text, "use get, set, add, subtract, multiply, min or max")
            parameters = f"{_AT} fill_value" if method == "get" else f"u {_AT}"
            given = _arguments(text, node, node.args, parameters)
            idiom = _with_keywords(idiom, given, _JAX_MODES)
            return (
                idiom if method == "get" else _updating(idiom, COMBINER_NAMES[method], given["u"])
            )
        case ast.Call(ast.Attribute(ast.Attribute(owner, ufunc), "at"), [array, *_]):
            if ufunc in COMBINER_NAMES and _is_array(array):
                is_jax = _LIBRARIES.get(ast.unparse(owner).partition(".")[0]) == JAX.library
                given = _arguments(text, node, node.args, "x i u * inplace" if is_jax else "x i u")
                match index := given["i"]:
                    case ast.Subscript(ast.Attribute(_, "s_"), inner):
                        index = inner
                idiom = _subscript(text, index, JAX if is_jax else NUMPY)
                return _updating(idiom, COMBINER_NAMES[ufunc], given["u"])
        case ast.Call(ast.Name(name)):
            return _call(text, node, name, node.args)
        case ast.Call(ast.Attribute(owner, name)) if _is_array(owner):
            library = ast.unparse(owner).partition(".")[0]
            if library not in _LIBRARIES:
                return _call(text, node, name.removesuffix("_"), [owner, *node.args])
            if ast.unparse(owner).endswith("lax"):
                raise _unreadable(text, "paste its dimension numbers in place of --like")
            return _call(text, node, name, node.args, library)
    raise _unreadable(text)


def _without_ix(index: ast.expr) -> ast.expr:
    """`np.ix_(i, j)` as `i[:, None], j[None, :]`."""
    match index:
        case ast.Call(ast.Name("ix_") | ast.Attribute(_, "ix_"), names, []):
            items: list[ast.expr] = []
            for name in names:
                cuts = [ast.Slice() if other is name else ast.Constant(None) for other in names]
                items.append(ast.copy_location(ast.Subscript(name, ast.Tuple([*cuts])), name))
            return ast.copy_location(ast.Tuple(items), index)
    return index


def _named(name: str, prefix: str) -> list[_Call]:
    library = _LIBRARIES.get(prefix)
    return [c for c in _CALLS if c.name == name and library in (None, c.meaning.library)]


def _call(
    text: str, node: ast.Call, name: str, positional: list[ast.expr], prefix: str = ""
) -> Idiom:
    errors = []
    for call in _named(name, prefix):
        try:
            return _called(text, node, call, positional)
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    if name == "segment_sum":
        raise _unreadable(text, "write 'x.at[i].add(u)', and give zeros, the ids and the data")
    if owners := [call.meaning.library for call in _named(name, "")]:
        raise _unreadable(text, f"{name} is a function of {listed(owners)}")
    raise _unreadable(text, did_you_mean(name, {call.name for call in _CALLS}))


def _called(text: str, node: ast.Call, call: _Call, positional: list[ast.expr]) -> Idiom:
    given = _arguments(text, node, positional, call.parameters)
    if not _is_array(given["x"]):
        raise pattern_error(text, given["x"], "the operand must be a plain name", "write x")

    def number(key: str, default: int | None) -> int | None:
        if key not in given:
            return default
        if (found := integer(given[key])) is None and not is_constant(given[key], None):
            raise pattern_error(text, given[key], f"{key} must be a number", "write it out")
        return found

    batch_dims, axis = number("batch_dims", 0) or 0, number("axis", call.axis)
    if axis is None and "batch_dims" in call.parameters:
        axis = batch_dims
    if axis is None and call.parameters.startswith("x axis"):
        hint = f"write {call.name}(x, 1, i)"
        raise pattern_error(text, node, f"{call.name} needs a dimension", hint)
    idiom = Idiom(text, call.kind, given["i"], call.meaning, axis, batch_dims)
    idiom = _with_keywords(idiom, given, call.modes or {})
    return _updating(idiom, call.combine, given["u"]) if call.combine else idiom


def _arguments(
    text: str, node: ast.Call, positional: list[ast.expr], signature: str
) -> dict[str, ast.expr]:
    ordered, _, keywords = (part.split() for part in signature.partition("*"))
    given = dict(zip(ordered, positional, strict=False))
    hint = f"its arguments are {', '.join([*ordered, *keywords])}"
    for keyword in node.keywords:
        key = _KEYWORDS.get(keyword.arg or "", keyword.arg or "")
        if key in given or key not in (*ordered, *keywords):
            raise pattern_error(text, keyword.value, f"cannot use {keyword.arg} here", hint)
        given[key] = keyword.value
    if len(positional) > len(ordered) or ({"x", "i", "u"} & set(ordered)) - set(given):
        raise pattern_error(text, node, "this call has too few or too many arguments", hint)
    return given


def _with_keywords(idiom: Idiom, given: dict[str, ast.expr], modes: _Modes) -> Idiom:
    """The idiom with its mode, its fill value and its promises."""
    text, meaning = idiom.text, idiom.meaning
    given = {key: node for key, node in given.items() if not is_constant(node, None)}

    def is_true(key: str) -> bool:
        if not (is_constant(given[key], True) or is_constant(given[key], False)):
            raise pattern_error(text, given[key], f"{key} must be True or False", "write it out")
        return is_constant(given[key], True)

    if node := given.get("mode"):
        if (mode := _mode_name(node)) not in modes:
            message = f"cannot use this mode with {meaning.library}'s function"
            raise pattern_error(text, node, message, f"use one of {', '.join(map(repr, modes))}")
        meaning = replace(meaning, outside=modes[mode][0], from_end=modes[mode][1])
    if "wrap_negative_indices" in given:
        meaning = replace(meaning, from_end=is_true("wrap_negative_indices"))
    if node := given.get("fill_value"):
        value = parse_number(_number_text(node) or "")
        if value is None or isinstance(value, str):
            raise pattern_error(text, node, "fill_value must be a number", "write it out")
        meaning = replace(meaning, fill_value=value if meaning.outside == "fill" else None)
    promises = tuple(key for key in PROMISES if key in given and is_true(key))
    return replace(idiom, meaning=meaning, promises=promises)


def _mode_name(node: ast.expr) -> str:
    """`clip` for `"clip"` and for `lax.GatherScatterMode.CLIP`."""
    match node:
        case ast.Constant(str() as name):
            return name
        case ast.Attribute(owner, name) if ast.unparse(owner).endswith("GatherScatterMode"):
            return name.lower().removesuffix("_or_drop")
    return ""


def _number_text(node: ast.expr) -> str | None:
    """The VALUE for `-1`, `True`, `-jnp.inf` or `float("nan")`; None if it is no number."""
    match node:
        case ast.Constant(int() | float() | complex()):
            return ast.unparse(node)
        case ast.Attribute(ast.Name(owner), "inf" | "nan" as name) if owner in (
            *_LIBRARIES,
            "math",
        ):
            return name
        case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" | "nan" as name)], []):
            return name
        case ast.UnaryOp(ast.USub(), operand) if (text := _number_text(operand)) is not None:
            return f"-{text}"
    return None


def _assigning(idiom: Idiom, combine: str, update: ast.expr) -> Idiom:
    """NumPy's `x[i] += u` is `x[i] = x[i] + u`, so it too keeps one update for each element."""
    if idiom.meaning.library == JAX.library:
        raise _unreadable(idiom.text, "JAX writes it as x.at[i].set(u) or x.at[i].add(u)")
    idiom = replace(idiom, meaning=replace(idiom.meaning, last_wins=True))
    return _updating(idiom, combine, update)


def _updating(idiom: Idiom, combine: str, update: ast.expr) -> Idiom:
    number = _number_text(update)
    if number is None and not _is_array(update):
        message = "the updates must be a plain name or a number"
        raise pattern_error(idiom.text, update, message, "write u, and give them as UPDATES")
    return replace(idiom, combine=combine, number=number)
