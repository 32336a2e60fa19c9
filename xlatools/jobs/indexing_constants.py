"""The arguments of a pasted gather or scatter that its text fixes, such as constant indices.

Each is given as a function that makes a module without parameters, so that `--check` neither
computes a constant nor converts StableHLO.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.ir import Computation, Instruction, Module
from xlatools.programs.gather_paste import ARRAY, Constant, Pasted, hlo_operands
from xlatools.programs.numeric import stretch
from xlatools.shapes import Shape, parse_shape
from xlatools.shapes.parse import TENSOR

_Line = tuple[re.Match[str], list[str]]
"""A value's definition, and the names of its operands."""

_HLO = r"(?m)^\s*(?:ROOT\s+)?%?([\w.\-]+) = \S+ ([\w-]+)\(([^()]*|.*)\).*$"
_MLIR = r"(?m)^\s*(?:(%[\w.]+)(?::\d+)? = |func\.func )(.*?)(?=(?: loc\(#\w+\))?$)"
_JAXPR = rf"\b([a-z]+):~?({ARRAY})(?: = (\w+)(\[[^\[\]]*\])?((?:(?! in \()[^\n;])*))?"
_ELEMENTWISE = {
    **{name: name for name in ("add", "abs", "sign", "clamp", "and", "or", "xor", "not", "floor")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "rem": "remainder",
    "neg": "negate",
    "max": "maximum",
    "min": "minimum",
    "shift_left": "shift-left",
    **{f"shift_right_{how}": f"shift-right-{how}" for how in ("logical", "arithmetic")},
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


def in_module(module: Module, home: Computation, op: Instruction) -> tuple[Constant | None, ...]:
    """For each operand of `op`. They are followed out of a function or fusion that is called once."""
    from xlatools.passes.edit.excerpt import excerpt

    if home is not module.entry:
        module, home, op = _in_entry(module, home, op)

    def constant(name: str) -> Constant | None:
        feeding = home.feeding([name])
        defined = {x.name for x in feeding if x.opcode != "parameter"}
        if defined != {name, *(y for x in feeding for y in x.operands)}:
            return None
        if not all(callee in module.computations for x in feeding for callee in x.callees):
            return None
        part = excerpt(module, [name], within=home)
        leaves = (x for x in part.instructions() if not x.operands and not x.callees)
        fixed = all(
            x.opcode in ("constant", "iota", "parameter") and not x.is_elided for x in leaves
        )
        return (lambda: part) if fixed else None

    return tuple(map(constant, op.operands))


def _in_entry(
    module: Module, home: Computation, op: Instruction
) -> tuple[Module, Computation, Instruction]:
    from xlatools.passes.edit.inline import Origins, inlined
    from xlatools.verify import verify

    if any(finding.is_error for finding in verify(module)):
        return module, home, op
    around = {home.name}
    for computation in module.callees_first():
        calls = sum(callee in around for x in computation for callee in x.callees)
        if calls > 1:
            return module, home, op
        around |= {computation.name} if calls else set()
    origins: Origins = {}
    flat = inlined(module, origins=origins, only=lambda call: call.callees[0] in around)
    copy = next((name for name, (_, x) in origins.items() if x is op), None)
    return (flat, flat.entry, flat.entry.instructions[copy]) if copy else (module, home, op)


def in_text(
    found: Pasted, text: str, whole: Callable[[], Pasted] | None = None
) -> tuple[Constant | None, ...]:
    """For each operand, from the lines before the op. `whole` reads them as a StableHLO module."""
    scan = {"hlo": _hlo_lines, "mlir": _mlir_lines, "jaxpr": _jaxpr_lines}[found.notation]
    fixed: dict[str, _Line] = {}
    for name, line in scan(text[: found.start], fixed):
        fixed.pop(name, None)
        if line and all(x in fixed or _is_literal(x) for x in line[1]):
            fixed[name] = line

    def module(position: int) -> Module:
        from xlatools.formats.load import read_text

        name = found.operands[position]
        if whole and (constant := whole().constants[position]):
            return constant()
        needed = {name}
        for other in reversed(fixed):
            needed.update(fixed[other][1] if other in needed else ())
        lines = [line for other, (line, _) in fixed.items() if other in needed]
        if found.notation == "jaxpr":
            return _of_jaxpr(lines, name)
        source = "\n".join(line[0] for line in lines)
        if found.notation == "mlir":
            result = re.findall(TENSOR, source)[-1]
            source = f"func.func @main() -> {result} {{\n{source}\nreturn {name} : {result}\n}}"
        else:
            source = f"HloModule constant\nENTRY main {{\n{source}\n}}"
        return read_text(source, "<text>").valid_module()

    return tuple(
        partial(module, position) if name in fixed or _is_literal(name) else None
        for position, name in enumerate(found.operands)
    )


def _hlo_lines(text: str, _: dict[str, _Line]) -> Iterator[tuple[str, _Line | None]]:
    for line in re.finditer(_HLO, text):
        name, opcode, inside = line.groups()
        if opcode in ("constant", "iota", "parameter"):
            yield name, None if opcode == "parameter" or "..." in inside else (line, [])
        else:
            yield name, (line, [x for _, x in hlo_operands(inside)] or [""])


def _mlir_lines(text: str, fixed: dict[str, _Line]) -> Iterator[tuple[str, _Line | None]]:
    """A function's argument is fixed if its only call, which comes earlier, passes such a value."""
    calls: dict[str, list[_Line | None]] = {}
    for line in re.finditer(_MLIR, text):
        name, rest = line.groups()
        operands, function = re.findall(r"%[\w.]+", rest), re.search(r"@([\w.$-]+)\(", rest)
        if name is None:
            fixed.clear()
            passed = calls.get(function[1], []) if function else []
            yield from ((x, y and (y[0], [])) for x, y in zip(operands, passed, strict=False))
            continue
        if function:
            calls[function[1]] = [] if function[1] in calls else [*map(fixed.get, operands)]
        is_open = "__elided__" in rest or not (operands or re.search("constant|iota", rest))
        yield name, None if is_open else (line, operands)


def _jaxpr_lines(text: str, _: dict[str, _Line]) -> Iterator[tuple[str, _Line | None]]:
    for line in re.finditer(_JAXPR, text):
        yield line[1], (line, line[5].split()) if line[3] else None


def _is_literal(word: str) -> bool:
    """True of a jaxpr's `5:i32[]`."""
    return word.endswith("[]")


def _of_jaxpr(lines: list[re.Match[str]], root: str) -> Module:
    """The primitives with which JAX builds indices and fills arrays."""
    b, made = Builder("main"), dict[str, Node]()

    def value(word: str) -> Node:
        number, _, written = word.rpartition(":")
        return b.literal(parse_shape(written.lstrip("~")), number.lower()) if number else made[word]

    def built(primitive: str, shape: Shape, axes: list[int], *xs: Node) -> Node:
        match primitive:
            case "broadcast_in_dim":
                sizes = dict(zip(axes, xs[0].shape.dims, strict=False))
                x = b.reshape(xs[0], [sizes.get(axis, 1) for axis in range(shape.rank)])
                return stretch(b, x, shape.dims)
            case "convert_element_type" | "squeeze" | "reshape" if (
                not axes or primitive == "squeeze"
            ):
                return b.convert(b.reshape(xs[0], shape.dims), shape.dtype)
            case "iota":
                return b.iota(shape.dims, sum(axes), shape.dtype)
            case "concatenate" | "rev":
                return b.op(primitive.replace("rev", "reverse"), *xs, dimensions=axes or [0])
            case "transpose":
                return b.transpose(xs[0], axes)
            case "stack":
                dims = [1 if axis in axes else size for axis, size in enumerate(shape.dims)]
                return b.op("concatenate", *(b.reshape(x, dims) for x in xs), dimensions=axes)
        if primitive not in (*_ELEMENTWISE, *_COMPARISONS, "select_n"):
            raise InputError("from.constant", f"a jaxpr's {primitive} is not supported")
        operands = [stretch(b, x, shape.dims) for x in xs]
        if primitive in _COMPARISONS:
            return b.op("compare", *operands, direction=primitive.upper())
        if primitive == "select_n":
            return b.op("select", operands[0], *operands[:0:-1])
        return b.op(_ELEMENTWISE[primitive], *operands)

    for line in lines:
        name, shape, primitive, parameters, operands = line.groups("")
        listed = re.search(
            r"(?:dimensions?|permutation|axis)=(\d+|\((?:np\.int\d+\(\d+\)|[^()])*\))", parameters
        )
        axes = [int(n) for n in re.findall(r"\b\d+", listed[1] if listed else "")]
        made[name] = built(primitive, parse_shape(shape), axes, *map(value, operands.split()))
    return b.module(value(root))
