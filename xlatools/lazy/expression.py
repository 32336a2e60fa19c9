"""An expression and its named VALUEs as one module: what `eval` runs."""

import ast
import inspect
import keyword
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from xlatools.diagnostics import Diagnostic, InputError, Note
from xlatools.ir import Module
from xlatools.lazy import operators, vocabulary
from xlatools.lazy.devices import defaulting_to
from xlatools.lazy.graph import Node, Trace
from xlatools.lazy.operands import Operand, element_type, leaf
from xlatools.lazy.syntax import PREFIX, Expression
from xlatools.lazy.tensor import Tensor, as_tensor, operand, wrap
from xlatools.lazy.vocabulary import CONSTANTS, FUNCTIONS, MAKERS
from xlatools.runtime.devices import REFERENCE
from xlatools.text import listed, shortened
from xlatools.values.deferred import Array
from xlatools.values.fills import Seed
from xlatools.values.numbers import Untyped
from xlatools.values.promotion import doubled
from xlatools.values.specs import ValueSpec, read_value, split_name

MOST_BITS = 1024
"""The limit on an integer that is written in an expression, or worked out from those that are."""

_MOST_IN_A_CONSTANT = 1 << 20
_Number = bool | int | float | complex
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


@dataclass(frozen=True)
class Traced:
    module: Module
    arguments: Callable[[], list[Array]]
    """Makes the module's arguments."""
    notes: tuple[Note, ...]
    values: tuple[ValueSpec, ...]


def read_bindings(assignments: Sequence[str]) -> dict[str, str]:
    """`NAME=VALUE` words, by name."""
    values: dict[str, str] = {}
    faults = []
    for assignment in assignments:
        name, value = split_name(assignment)
        if name is None:
            message = f"{shortened(assignment, 40)!r} has no name"
            faults.append(
                Diagnostic("eval.name", message, "write NAME=VALUE, and quote the expression")
            )
        elif name in values:
            faults.append(Diagnostic("eval.name", f"{name} is given twice", "give it once"))
        elif not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            hint = "use letters, digits and _, and no word of Python's"
            faults.append(Diagnostic("eval.name", f"{shortened(name)!r} cannot be a name", hint))
        else:
            values[name] = value
    if faults:
        raise InputError.of(faults)
    return values


def trace_expression(
    text: str, values: Mapping[str, object], seed: int = 0, *, as_jax: bool = False
) -> Traced:
    """The module for an expression of these VALUEs. It needs no device.

    The expression's own numbers are parameters, so that XLA cannot fold them. With `as_jax` they
    are constants, as in the module that JAX would make, unless there are very many.
    """
    expression = Expression(text, values)
    constants = CONSTANTS | vocabulary.PREFIXED_CONSTANTS
    scope = CONSTANTS | {PREFIX + name: value for name, value in constants.items()}
    known: dict[str, Collection[str]] = {
        "function": FUNCTIONS,
        "method": vocabulary.METHODS,
        "attribute": vocabulary.ATTRIBUTES,
        "constant": constants,
        "value": [*values, *CONSTANTS],
    }
    if faults := expression.faults(known):
        raise InputError.of(faults)
    specs = tuple(replace(read_value(value), label=name) for name, value in values.items())
    scope |= {spec.label: _bound(spec, (seed, i)) for i, spec in enumerate(specs)}
    used = expression.names
    unused = [name for name in values if name not in used]
    notes = [Note("no-effect", f"the expression does not use {listed(unused)}")] if unused else []
    for spec in specs:
        written = values[spec.label]
        if spec.is_random and isinstance(written, str) and re.fullmatch(r"\([\d\s,]*\)", written):
            remark = f"{written} is a shape, so {spec.label} is a random {spec.shape}"
            notes.append(Note("generated", f"{remark}; for these numbers, write [{written[1:-1]}]"))
    converts = not expression.called.isdisjoint([*MAKERS, "astype"])
    plain = not converts and all(isinstance(scope[name], _Number) for name in used)
    with defaulting_to(REFERENCE):
        trace = Trace(_Walk(expression, scope, folds=not plain).outputs())
    if any(map(operators.divides_by_zero, trace.nodes)):
        notes.append(
            Note("undefined", "an integer is divided by zero, and the result is XLA's own")
        )
    arrays = {name for name in values if not isinstance(scope[name], _Number)}
    written = (x for x in trace.arguments if as_jax and x.name not in arrays)
    fixed = {x for x in written if x.shape.size <= _MOST_IN_A_CONSTANT}
    return Traced(
        trace.module(constants=fixed),
        lambda: [node.buffer.array() for node in trace.arguments if node not in fixed],
        tuple(notes),
        specs,
    )


def _bound(spec: ValueSpec, seed: Seed) -> object:
    """What a name stands for. A plain number is just as if it were written in its place."""
    if not isinstance(spec.content, Untyped):
        return wrap(leaf(spec, REFERENCE, seed=seed))
    numbers = spec.content.numbers
    return numbers[0] if spec.shape.is_scalar and isinstance(numbers[0], _Number) else spec


class _Walk:
    """Records an expression on tensors.

    With `folds`, arithmetic on plain numbers is Python's, as it would be in a JAX program: the
    1/3 in `x * (1/3)` keeps every digit that the type of `x` can use.
    """

    def __init__(self, expression: Expression, scope: Mapping[str, object], *, folds: bool) -> None:
        self.expression, self.scope, self.folds = expression, scope, folds

    def outputs(self) -> list[Node]:
        root = self.expression.root
        parts = root.elts if isinstance(root, ast.Tuple) and root.elts else [root]
        return [node for part in parts for node in self.value(part, _nodes)]

    def value(self, node: ast.expr, finish: Callable[[Any], Any] = lambda value: value) -> Any:
        try:
            return finish(_bounded(self.meaning(node)))
        except InputError as error:
            span = self.expression.span(node)
            raise InputError.of(
                replace(d, span=d.span or span) for d in error.diagnostics
            ) from None

    def meaning(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                if isinstance(value, float | complex) and math.inf in (value.real, value.imag):
                    raise InputError("value.range", "this fits in no float type", "write inf")
                return value
            case ast.Name(name):
                return self.scope[name]
            case ast.List(items):
                return [self.value(item) for item in items]
            case ast.Tuple(items):
                return tuple([self.value(item) for item in items])
            case ast.Slice(lower, upper, step):
                return slice(*[part and self.value(part) for part in (lower, upper, step)])
            case ast.UnaryOp(op, inner):
                return self.unary(_OPERATORS[type(op)], self.value(inner))
            case ast.BinOp(left, op, right):
                return self.binary(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.Compare(first, relations, rest):
                sides = [self.value(side) for side in (first, *rest)]
                names = [_OPERATORS[type(relation)] for relation in relations]
                return reduce(
                    partial(self.binary, "and"), map(self.binary, names, sides, sides[1:])
                )
            case ast.Attribute(owner, name):
                x = as_tensor(self.value(owner))
                return FUNCTIONS[name](x) if name in FUNCTIONS else getattr(x, name)
            case ast.Subscript(owner, index):
                x, key = self.value(owner), self.value(index)
                if isinstance(x, tuple) and type(key) in (int, slice):
                    with suppress(IndexError, TypeError, ValueError):
                        return x[key]
                return as_tensor(x)[key]
        assert isinstance(node, ast.Call)
        given = [self.value(argument) for argument in node.args]
        named = {str(word.arg): self.value(word.value) for word in node.keywords}
        if isinstance(node.func, ast.Attribute):
            return self.call(PREFIX + node.func.attr, [self.value(node.func.value), *given], named)
        assert isinstance(node.func, ast.Name)
        if (name := node.func.id) in ("max", "min") and len(given) > 1:
            hint = f"write {name}imum(x, y) for each pair, or {name}(x, axis=0) to reduce"
            raise InputError("eval.call", f"the second argument of {name} is ambiguous", hint)
        return self.call(name, given, named)

    def unary(self, name: str, x: object) -> object:
        if isinstance(x, bool) and name == "invert":
            return not x
        if isinstance(x, _Number) and (self.folds or name != "invert"):  # -1 is a number
            return self.folded(name, x)
        return getattr(operator, name)(as_tensor(x))

    def binary(self, name: str, x: object, y: object) -> object:
        if not (self.folds and isinstance(x, _Number) and isinstance(y, _Number)):
            return wrap(operators.binary(name, operand(x), operand(y)))
        if isinstance(x, int) and isinstance(y, int) and y > MOST_BITS:
            grows = {"pow": abs(x) > 1, "lshift": x != 0}
            if grows.get(name):  # refused before it fills the memory
                raise _too_large()
        return self.folded(name, x, y)

    def folded(self, name: str, *numbers: _Number) -> object:
        try:
            result = _bounded(getattr(operator, f"__{name}__")(*numbers))
        except (ArithmeticError, TypeError, ValueError) as error:
            message = f"cannot work this out: {error.args[-1]}"
            hint = "plain numbers follow Python's rules; give one a type, as in f32(1)"
            raise InputError("eval.number", message, hint) from None
        return result

    def call(self, written: str, given: list[Any], named: dict[str, object]) -> object:
        name = written.removeprefix(PREFIX)
        function = FUNCTIONS[name]
        if name != written:
            function = vocabulary.AS_IN_NUMPY.get(name, function)
        if name == "clip":
            named = {key.removeprefix("a_"): value for key, value in named.items()}
        if name in vocabulary.ACCUMULATING and given and "dtype" in named:
            convert = partial(vocabulary.cast, element_type(named.pop("dtype")))
            return convert(self.call(written, [convert(given[0]), *given[1:]], named))
        try:
            inspect.signature(function).bind(*given, **named)
        except TypeError as error:
            parameters = ", ".join(inspect.signature(function).parameters).replace("self", "x")
            message = f"{name}: {str(error).replace('self', 'x')}"
            raise InputError("eval.call", message, f"it takes {parameters}") from None
        if name in vocabulary.TENSOR_METHODS:
            if not given:
                raise InputError("eval.call", f"{name} takes an array first", f"write {name}(x)")
            return function(as_tensor(given[0]), *given[1:], **named)
        plain = given and not named and all(isinstance(x, _Number) for x in given)
        if self.folds and plain and name not in MAKERS:
            result = function(*given)
            return result if result.ndim else result.astype(doubled(result.dtype)).item()
        return function(*given, **named)


def _nodes(value: object) -> list[Operand]:
    """The outputs that a value makes: `split` and `top_k` give several."""
    are_several = isinstance(value, tuple) and any(isinstance(x, Tensor) for x in value)
    return [
        operand(as_tensor(x))
        for x in (value if isinstance(value, tuple) and are_several else [value])
    ]


def _bounded(value: object) -> object:
    if isinstance(value, int) and value.bit_length() > MOST_BITS:
        raise _too_large()
    return value


def _too_large() -> InputError:
    message = f"this integer has more than the limit of {MOST_BITS:,} bits"
    return InputError("limit.expression", message, "use a float")
