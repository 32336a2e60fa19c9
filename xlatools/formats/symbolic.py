"""Sizes for the symbolic dimensions of a function's parameters."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.metadata import metadata_text
from xlatools.runtime.protocol.stablehlo import Dim, Parameter
from xlatools.shapes import DType, Shape, parse_shape
from xlatools.text import listed

Dims = tuple[int, ...]

UNNAMED = "?"
_VARIABLE = re.compile(r"\b[^\W\d]\w*+(?!\()")
_LARGEST = 2**31 - 1
"""StableHLO computes sizes in 32 bits."""
_OPERATORS: Mapping[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: lambda base, power: int(base ** min(power, 32)),
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
}


@dataclass(frozen=True)
class Sizes:
    """What the user said about sizes. Names go before arguments."""

    named: Mapping[str, int] = field(default_factory=dict)
    of_arguments: Callable[[Module], Mapping[int, Dims]] | None = None
    """Given a module that has only the parameters, the dimensions of those that have a value."""


def parse_sizes(texts: Sequence[str]) -> dict[str, int]:
    """Each is `NAME=SIZE`, or several with commas between them."""
    sizes: dict[str, int] = {}
    for text in (part for several in texts for part in several.split(",")):
        found = re.fullmatch(r"\s*(\w+|\?)\s*=\s*([0-9]{1,18})\s*", text)
        if found is None:
            raise InputError("usage", f"cannot read {text!r} as --dim", "write --dim batch=8")
        if sizes.setdefault(found[1], int(found[2])) != int(found[2]):
            raise InputError("usage", f"--dim gives {found[1]} two sizes")
    return sizes


def symbols_in(parameters: Sequence[Parameter]) -> list[str]:
    dims = (dim for parameter in parameters for dim in parameter.dims or ())
    return list(dict.fromkeys(name for dim in dims for name in _symbols(dim)))


def _symbols(dim: Dim) -> list[str]:
    if isinstance(dim, int):
        return []
    return [dim] if dim == UNNAMED else _VARIABLE.findall(dim)


def sizes_for(parameters: Sequence[Parameter], sizes: Sizes, file: str) -> dict[int, Dims]:
    """The dimensions of each dynamic parameter. A value that does not fit is refused later."""
    symbols = symbols_in(parameters)
    for name in sizes.named.keys() - symbols:
        hint = did_you_mean(name, symbols) or f"it has {listed(symbols)}"
        raise InputError("dim.unknown", f"{file} has no dimension {name}", hint, file=file)
    dynamic = {i: p.dims for i, p in enumerate(parameters) if p.dims and symbols_in([p])}
    given = _given(parameters, sizes)
    for i, dims in dynamic.items():
        if i in given and len(given[i]) != len(dims):
            wanted, got = (",".join(map(str, each)) for each in (dims, given[i]))
            message = f"parameter {parameters[i].path or i} has the dimensions [{wanted}]"
            raise InputError("value.shape", f"{message}, but its value has [{got}]")
    pairs = [x for i in dynamic if i in given for x in zip(dynamic[i], given[i], strict=True)]
    known = _solved(pairs, sizes.named)
    missing = [
        name
        for i, dims in dynamic.items()
        for name in symbols_in([parameters[i]])
        if name not in known and not (name == UNNAMED and i in given)
    ]
    if missing:
        missing = list(dict.fromkeys(missing))
        flags = " ".join(f"--dim {name}=8" for name in missing).replace("?=8", "'?=8'")
        message = f"{file} has symbolic dimensions, and nothing gives the size of {listed(missing)}"
        hint = f"add {flags} or the like; `hlo convert` can save the module with those sizes"
        raise InputError("dim.missing", message, hint, file=file)
    return {
        i: tuple(
            given[i][axis] if dim == UNNAMED and i in given else _size(dim, known)
            for axis, dim in enumerate(dims)
        )
        for i, dims in dynamic.items()
    }


def _given(parameters: Sequence[Parameter], sizes: Sizes) -> dict[int, Dims]:
    tensors = [i for i, parameter in enumerate(parameters) if not _is_token(parameter)]
    found = sizes.of_arguments(_stand_in(parameters)) if sizes.of_arguments else {}
    return {tensors[slot]: dims for slot, dims in found.items()}


def _is_token(parameter: Parameter) -> bool:
    return parameter.element_type.endswith(".token")


def _stand_in(parameters: Sequence[Parameter]) -> Module:
    """A module with the parameters, named as XLA will name them. Unknown sizes are 1."""
    instructions: list[Instruction] = []
    for i, parameter in enumerate(parameters):
        name = re.sub(r"[^\w.-]", "_", parameter.path or f"Arg_{i}", flags=re.ASCII)
        dims = tuple(dim if isinstance(dim, int) else 1 for dim in parameter.dims or ())
        shape = Shape(_dtype(parameter), dims)
        attributes = {"metadata": metadata_text(parameter.path)} if parameter.path else {}
        taken = any(other.name == f"{name}.1" for other in instructions)
        name = f"{name}.{i + 1 if taken else 1}"
        instructions.append(Instruction(name, shape, "parameter", (), attributes, str(i)))
    return Module("main", {"main": Computation.of("main", instructions, name)}, "main")


def _dtype(parameter: Parameter) -> DType:
    if _is_token(parameter):
        return DType.TOKEN
    try:
        return parse_shape(f"tensor<{parameter.element_type}>").dtype
    except InputError:  # only the dimensions of a stand-in matter
        return DType.F32


def _solved(pairs: Sequence[tuple[Dim, int]], named: Mapping[str, int]) -> dict[str, int]:
    """As in JAX, a variable comes from a dimension that is linear in it, once the others are known."""
    known, count = dict(named), -1
    while count < len(known):
        count = len(known)
        for dim, size in pairs:
            unknown = set(_symbols(dim)) - known.keys() - {UNNAMED}
            if len(unknown) == 1:
                name = unknown.pop()
                one, two, three = (_value(dim, {**known, name: n}) for n in (1, 2, 3))
                if three - two == two - one != 0:
                    known[name] = (size - one) // (two - one) + 1
    return known


def _size(dim: Dim, known: Mapping[str, int]) -> int:
    size = known[UNNAMED] if dim == UNNAMED else _value(dim, known)
    if not 0 <= size <= _LARGEST:
        message = f"the dimension {dim} would be {size}"
        raise InputError("dim.size", message, f"a size is between 0 and {_LARGEST}")
    return size


def _value(dim: Dim, known: Mapping[str, int]) -> int:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return known[name[1:]]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), [left, right]):
                return _OPERATORS[name](value(left), value(right))
        raise SyntaxError

    # A variable may be named like one of Python's keywords.
    text = _VARIABLE.sub(r"_\g<0>", str(dim)).replace("^", "**")
    try:
        return value(ast.parse(text, mode="eval").body)
    except (SyntaxError, KeyError, ZeroDivisionError, RecursionError):
        raise InputError("dim.size", f"cannot work out the dimension {dim}") from None
