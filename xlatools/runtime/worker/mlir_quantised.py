"""Quantised StableHLO, rewritten to work on its storage integers. Runs in the worker.

HLO has no quantised types, and XLA's converter refuses them. StableHLO's own passes leave out many
operations, and use integer formulas for others, which round otherwise than its specification. So
this follows the specification: arithmetic dequantises its operands and quantises its results, and
what only moves data moves the integers.

Dequantising is `(q - zero_point) * scale`. Quantising is `x / scale + zero_point`, clamped to the
storage range and rounded half to even; NaN becomes 0. Only the weights of a product need be
quantised. Reductions and scatters requantise their operands to the type of the body.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from xlatools.runtime.protocol.stablehlo import REFUSED, Quantisation
from xlatools.runtime.worker.mlir_shield import operations, replace_op

_UNIFORM = re.compile(
    r"!quant\.uniform<(?P<sign>[su]?)i?(?P<bits>2|4|8|16|32)(?:<(?P<least>-?\d+):(?P<most>-?\d+)>)?"
    r":(?P<expressed>\w+)(?::(?P<axis>\d+))?, \{?(?P<pairs>[^{}]*)\}?>"
)


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ARITHMETIC = _names("""
    abs add atan2 batch_norm_grad batch_norm_inference batch_norm_training cbrt ceil cholesky clamp
    compare convolution cosine divide dot dot_general dynamic_conv dynamic_iota einsum exponential
    exponential_minus_one floor iota log log_plus_one logistic maximum minimum multiply negate power
    reduce_precision remainder round_nearest_afz round_nearest_even rsqrt select sign sine sqrt
    subtract tan tanh triangular_solve uniform_dequantize uniform_quantize
""")
_KEEP_AN_AXIS = _names(
    "broadcast_in_dim dynamic_broadcast_in_dim dynamic_reshape reshape transpose"
)
"""MLIR checks that a result's axis of quantisation is the operand's."""
_MOVES = _KEEP_AN_AXIS | _names("""
    broadcast collective_broadcast collective_permute concatenate convert dynamic_gather dynamic_pad
    dynamic_slice dynamic_update_slice gather pad real_dynamic_slice reverse set_dimension_size
    slice torch_index_select
""")
_REDUCTIONS = _names("all_reduce reduce reduce_scatter reduce_window scatter")
_TAKE_ANY_TYPE = _names("""
    bitcast_convert composite constant custom_call get_dimension_size get_tuple_element infeed
    is_finite optimization_barrier outfeed recv return send tuple
""")


def load_dialect() -> None:
    """jaxlib cannot register `quant` in a context, but reading a portable artifact loads it."""
    empty = stablehlo.serialize_portable_artifact_str("module {}", stablehlo.get_minimum_version())
    stablehlo.deserialize_portable_artifact(ir.Context.current, empty)


def quantisations(kind: Any) -> list[Quantisation | None]:
    """For each tensor of a type, in order."""
    if isinstance(kind, ir.TupleType):
        return [x for element in _elements(kind) for x in quantisations(element)]
    return [_quantisation(kind)]


def lower(module: Any) -> None:
    """Raises ValueError, with the operation's location, for what has no meaning here."""
    try:
        module.context.get_dialect_descriptor("quant")
    except ValueError:  # nothing has needed it
        return
    is_quantised: dict[Any, bool] = {}
    found = []
    for op in operations(module):
        kinds = _types_in(op)
        is_quantised |= {x: "!quant." in str(x) for x in kinds if x not in is_quantised}
        if any(is_quantised[x] for x in kinds):
            found.append((op, _types(op.operands), _types(op.results), _accumulators(op)))
    for op, *_ in found:
        try:
            _check(op)
        except NotImplementedError as error:
            raise ValueError(f"{op.location}: error: {REFUSED}{error}") from None
    for op, *_ in found:
        for value in _defined_by(op):
            value.set_type(_stored(value.type))
        if "function_type" in op.attributes:
            signature = _stored(op.attributes["function_type"].value)
            op.attributes["function_type"] = ir.TypeAttr.get(signature)
    for op, *kinds in found:
        if op.name.startswith(("stablehlo.", "mhlo.")):
            with op.location:
                _rewrite(op, *kinds)


# Types


def _quantisation(kind: Any) -> Quantisation | None:
    return _parsed(str(kind.element_type)) if isinstance(kind, ir.ShapedType) else None


@lru_cache(maxsize=256)
def _parsed(element: str) -> Quantisation | None:
    if not element.startswith("!quant."):
        return None
    if (found := _UNIFORM.fullmatch(element)) is None:
        raise NotImplementedError(
            f"{element[:80]} is not uniform per tensor or per axis, "
            "with integers of 2, 4, 8, 16 or 32 bits"
        )
    bits, is_unsigned = int(found["bits"]), found["sign"] == "u"
    least = 0 if is_unsigned else -(2 ** (bits - 1))
    pairs = [pair.strip().partition(":") for pair in found["pairs"].split(",")]
    return Quantisation(
        f"ui{bits}" if is_unsigned else f"i{bits}",
        int(found["least"] or least),
        int(found["most"] or least + 2**bits - 1),
        found["expressed"],
        tuple(_float(scale) for scale, _, _ in pairs),
        tuple(int(zero_point or 0) for _, _, zero_point in pairs),
        int(found["axis"]) if found["axis"] else None,
    )


def _float(text: str) -> float:
    """MLIR prints some doubles as their bits."""
    if text.startswith("0x"):
        return float(struct.unpack("d", struct.pack("Q", int(text, 16)))[0])
    return float(text)


def _stored(kind: Any) -> Any:
    if isinstance(kind, ir.FunctionType):
        return ir.FunctionType.get(*([*map(_stored, x)] for x in (kind.inputs, kind.results)))
    if isinstance(kind, ir.TupleType):
        return ir.TupleType.get_tuple([*map(_stored, _elements(kind))])
    return _with_elements(kind, q.storage) if (q := _quantisation(kind)) else kind


def _with_elements(kind: Any, element: str) -> Any:
    return ir.RankedTensorType.get(kind.shape, ir.Type.parse(element), kind.encoding)


def _elements(kind: Any) -> list[Any]:
    return [kind.get_type(i) for i in range(kind.num_types)]


def _types(values: Any) -> list[Any]:
    return [value.type for value in values]


def _types_in(op: Any) -> list[Any]:
    kinds = _types([*op.operands, *_defined_by(op)])
    if "function_type" in op.attributes:
        signature = op.attributes["function_type"].value
        kinds += [*signature.inputs, *signature.results]
    return kinds


def _defined_by(op: Any) -> Iterator[Any]:
    yield from op.results
    for region in op.regions:
        for block in region.blocks:
            yield from block.arguments


def _name(op: Any) -> str:
    return str(op.name.removeprefix("stablehlo.").removeprefix("mhlo."))


# What is refused


def _check(op: Any) -> None:
    name = _name(op)
    found = [q for kind in _types_in(op) for q in quantisations(kind) if q]
    if name in _TAKE_ANY_TYPE or name.startswith(("func.", "sdy.")):
        return
    if name in _ARITHMETIC:
        if name != "compare" and any(
            isinstance(x.element_type, ir.IntegerType) for x in _types(op.results)
        ):
            raise NotImplementedError(f"{op.name} makes plain integers of quantised operands")
        return
    if (groups := _of_one_type(op)) is None:
        raise NotImplementedError(f"{op.name} has no meaning for quantised tensors")
    is_mixing = name in (_MOVES | _REDUCTIONS) - _KEEP_AN_AXIS
    if is_mixing and any(q.axis is not None for q in found):
        raise NotImplementedError(f"{op.name} has no meaning for quantisation per axis")
    for group in groups:
        each = {tuple(quantisations(kind)) for kind in group}
        if name in _KEEP_AN_AXIS:
            each = {(q and _without_axis(q),) for (q,) in each}
        if len(each) > 1:
            raise NotImplementedError(
                f"{op.name} cannot change how a tensor is quantised, as uniform_quantize does"
            )


def _without_axis(q: Quantisation) -> Quantisation:
    """A broadcast may repeat the only scale of an axis."""
    is_repeated = len(set(zip(q.scales, q.zero_points, strict=True))) == 1
    count = 1 if is_repeated else None
    return replace(q, scales=q.scales[:count], zero_points=q.zero_points[:count], axis=None)


def _of_one_type(op: Any) -> Sequence[Sequence[Any]] | None:
    """Groups of types between which data moves unchanged. MLIR lets some of their scales differ."""
    name, operands, results = _name(op), _types(op.operands), _types(op.results)
    blocks = [region.blocks[0] for region in op.regions]
    takes = [_types(block.arguments) for block in blocks]
    gives = [_types(block.operations[-1].operands) for block in blocks]
    if name in _MOVES:
        return [[operands[0], *filter(_quantisation, operands), *results]]
    if name in _REDUCTIONS:
        count = len(gives[0])
        rows = [results, gives[0], takes[0][:count], takes[0][count:]]
    elif name == "select_and_scatter":
        return [[*operands, *results, *takes[0], *takes[1], *gives[1]]]
    elif name in ("all_gather", "all_to_all"):
        rows = [operands, results]
    elif name in ("case", "if"):
        rows = [results, *gives]
    elif name == "while":
        rows = [operands, results, *takes, gives[1]]
    elif name == "sort":
        rows = [operands, results, takes[0][::2], takes[0][1::2]]
    elif name == "map":
        rows = [operands + results, takes[0] + gives[0]]
    else:
        return None
    return list(zip(*rows, strict=False))


# Operations, once their values have the types of their storage


def _accumulators(op: Any) -> list[Any]:
    """For each operand of a reduction, the type that its body takes it as."""
    name = _name(op)
    if name not in _REDUCTIONS:
        return []
    taken = _types(op.regions[0].blocks[0].arguments)
    if name == "scatter":
        taken.insert(len(taken) // 2, op.operands[len(taken) // 2].type)
    return taken if name in ("reduce", "reduce_window", "scatter") else taken[:1] * len(op.operands)


def _rewrite(op: Any, operands: list[Any], results: list[Any], accumulators: list[Any]) -> None:
    """Rewrite an operation for storage integers, given the types that it had before."""
    name = _name(op)
    if name in _ARITHMETIC:
        with ir.InsertionPoint(op):
            replace_op(op, _through_floats(op, operands, results))
    elif name in _REDUCTIONS:
        for i, pair in enumerate(zip(operands, accumulators, strict=True)):
            given, taken = map(_quantisation, pair)
            if given and taken and given != taken:
                with ir.InsertionPoint(op):
                    op.operands[i] = _quantised(_dequantised(op.operands[i], given), taken)
    elif name == "constant":
        with ir.InsertionPoint(op):  # the integers of an unsigned type may be written as signed
            value = stablehlo.constant(op.attributes["value"])
            replace_op(op, [_converted(value, str(op.result.type.element_type))])
    elif name == "is_finite":
        with ir.InsertionPoint(op):
            replace_op(op, [_constant_like(op.operands[0], "i1", [1])])
    elif name in ("collective_broadcast", "collective_permute") and (q := _quantisation(*results)):
        with ir.InsertionPoint(op):  # a device that receives nothing gets a quantised 0
            zero = _quantised(_constant_like(op.operands[0], q.expressed, [0]), q)
            moved = _like(op, [stablehlo.xor(op.operands[0], zero)], _types(op.results))
            replace_op(op, [stablehlo.xor(*moved, zero)])


def _through_floats(op: Any, operands: list[Any], results: list[Any]) -> list[Any]:
    values = [
        _dequantised(x, q) if (q := _quantisation(kind)) else x
        for x, kind in zip(op.operands, operands, strict=True)
    ]
    wanted = [_quantisation(kind) for kind in results]
    if not _name(op).startswith("uniform_"):
        if "compare_type" in op.attributes:  # it may be that of the integers
            del op.attributes["compare_type"]
        kinds = [
            _with_elements(kind, q.expressed) if q else kind
            for kind, q in zip(results, wanted, strict=True)
        ]
        values = _like(op, values, kinds)
    return [_quantised(x, q) if q else x for x, q in zip(values, wanted, strict=True)]


def _like(op: Any, operands: list[Any], results: list[Any]) -> list[Any]:
    return list(ir.Operation.create(op.name, results, operands, dict(op.attributes)).results)


# The specification's two formulas


def _dequantised(x: Any, q: Quantisation) -> Any:
    if any(q.zero_points):
        wide = "i32" if int(q.storage.lstrip("ui")) < 32 else "i64"
        x = stablehlo.subtract(_converted(x, wide), _constant_like(x, wide, q.zero_points, q.axis))
    scales = _constant_like(x, q.expressed, q.scales, q.axis)
    return _kept_apart(stablehlo.multiply(_converted(x, q.expressed), scales))


def _quantised(x: Any, q: Quantisation) -> Any:
    scales = _constant_like(x, q.expressed, q.scales, q.axis)
    # XLA would multiply by the reciprocal of a constant. What is not finite needs no scale.
    scales = stablehlo.select(stablehlo.is_finite(x), scales, _constant_like(x, q.expressed, [1]))
    x = stablehlo.divide(_kept_apart(x), scales)
    if any(q.zero_points):
        x = stablehlo.add(x, _constant_like(x, q.expressed, q.zero_points, q.axis))
    least, most = (_constant(q.expressed, [bound], []) for bound in (q.least, q.most))
    x = ir.Operation.create("stablehlo.clamp", [x.type], [least, x, most]).result  # keeps bounds
    return _converted(stablehlo.round_nearest_even(x), q.storage)


def _kept_apart(x: Any) -> Any:
    """The same numbers, whose making XLA cannot merge with their use, as it would in an FMA.

    Quantised values often lie half way between two integers, so that the last bit decides. An
    optimisation barrier does not do: jaxlib 0.10 removes it before it simplifies.
    """
    zero = _constant_like(x, str(x.type.element_type), [0])
    is_zero = stablehlo.compare(x, zero, stablehlo.ComparisonDirectionAttr.get("EQ"))
    return stablehlo.select(is_zero, zero, x)


def _converted(x: Any, element: str) -> Any:
    kind = _with_elements(x.type, element)
    return x if kind == x.type else stablehlo.convert(kind, x)


def _constant(element: str, numbers: Sequence[float], shape: list[int]) -> Any:
    kind = ir.Type.parse(element)
    make = ir.FloatAttr if isinstance(kind, ir.FloatType) else ir.IntegerAttr
    each = [make.get(kind, number) for number in numbers]
    return stablehlo.constant(ir.DenseElementsAttr.get(each, ir.RankedTensorType.get(shape, kind)))


def _constant_like(x: Any, element: str, numbers: Sequence[float], axis: int | None = None) -> Any:
    """In the shape of `x`: one number everywhere, or one for each index of an axis."""
    axes, kind = [] if axis is None else [axis], _with_elements(x.type, element)
    value = _constant(element, numbers, [len(numbers)] * len(axes))
    if kind.has_static_shape:
        return stablehlo.broadcast_in_dim(kind, value, axes) if kind.rank else value
    if kind.encoding is not None:
        bounds = stablehlo.TypeExtensions(kind.encoding).bounds
        whole = ir.RankedTensorType.get([*map(max, kind.shape, bounds)], kind.element_type)
        value = stablehlo.broadcast_in_dim(whole, value, axes)
        for d in filter(kind.is_dynamic_dim, range(kind.rank)):
            value = stablehlo.set_dimension_size(value, stablehlo.get_dimension_size(x, d), d)
        return value
    one = ir.RankedTensorType.get([1], ir.IntegerType.get_signless(32))
    sizes = [stablehlo.reshape(one, stablehlo.get_dimension_size(x, d)) for d in range(kind.rank)]
    return stablehlo.dynamic_broadcast_in_dim(kind, value, stablehlo.concatenate(sizes, 0), axes)
