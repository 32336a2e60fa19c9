"""The operations of a kernel that only compute, on scalars and on vectors."""

from collections.abc import Callable
from functools import partial, reduce

from xlatools.builder import Node
from xlatools.ops.combiners import identity
from xlatools.ops.convolution import Labels
from xlatools.passes.library.matrices import stretched
from xlatools.passes.library.mosaic.reading import Reading, dtype_of
from xlatools.passes.library.mosaic.regions import Region
from xlatools.shapes import DType, Shape

Rule = Callable[..., Node | list[Node]]
"""Takes a region, the operation and its operands, and builds the results."""

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def enter(build: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, build))
        return build

    return enter


# Elementwise operations

_ALIKE = {
    "add": "arith.addf arith.addi",
    "subtract": "arith.subf arith.subi",
    "multiply": "arith.mulf arith.muli",
    "divide": "arith.divf arith.divsi",
    "remainder": "arith.remf arith.remsi",
    "maximum": "arith.maximumf arith.maxsi",
    "minimum": "arith.minimumf arith.minsi",
    "and": "arith.andi",
    "or": "arith.ori",
    "xor": "arith.xori",
    "shift-left": "arith.shli",
    "shift-right-arithmetic": "arith.shrsi",
    "shift-right-logical": "arith.shrui",
    "power": "math.powf",
    "negate": "arith.negf",
    "abs": "math.absf math.absi",
    "exponential": "math.exp",
    "exponential-minus-one": "math.expm1",
    "log-plus-one": "math.log1p",
    "sine": "math.sin",
    "cosine": "math.cos",
    "round-nearest-afz": "math.round",
    "round-nearest-even": "math.roundeven",
    "count-leading-zeros": "math.ctlz",
    "popcnt": "math.ctpop",
    "logistic": "tpu.logistic",
    **{x: f"math.{x}" for x in ("atan2", "ceil", "erf", "exp2", "floor", "log", "log2")},
    **{x: f"math.{x}" for x in ("rsqrt", "sqrt", "tan", "tanh")},
}
"""HLO's opcodes, and the operations that mean the same."""

_UNSIGNED = {"divui": "divide", "remui": "remainder", "maxui": "maximum", "minui": "minimum"}
_OF_INTEGERS = ("EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE")
"""`cmpi`'s predicates. The last four are unsigned."""
_OF_FLOATS = {1: "EQ", 2: "GT", 3: "GE", 4: "LT", 5: "LE", 6: "NE", 13: "NE"}
"""`cmpf`'s predicates. A TPU has one `!=`, which is true of a NaN, for both ONE and UNE."""


def _elementwise(opcode: str, b: Region, op: Reading, *operands: Node) -> Node:
    return b.arithmetic(opcode, *operands) if len(operands) == 2 else b.op(opcode, *operands)


def _without_sign(opcode: str, b: Region, op: Reading, x: Node, y: Node) -> Node:
    return b.convert(b.op(opcode, _unsigned(b, x), _unsigned(b, y)), x.shape.dtype)


def _unsigned(b: Region, x: Node) -> Node:
    dtype = x.shape.dtype
    return b.convert(x, DType.integer(dtype.bits, signed=False)) if dtype.is_integer else x


for _opcode, _names in _ALIKE.items():
    rule(*_names.split())(partial(_elementwise, _opcode))
for _name, _opcode in _UNSIGNED.items():
    rule(f"arith.{_name}")(partial(_without_sign, _opcode))


@rule("arith.constant")
def _constant(b: Region, op: Reading) -> Node:
    if isinstance(value := op.get("value"), str):
        raise op.refusal("it has a constant whose elements differ")
    return b.full(op.shape, value)


@rule("arith.mulsi_extended", "arith.mului_extended")
def _both_halves(b: Region, op: Reading, x: Node, y: Node) -> list[Node]:
    high = partial(_without_sign if "mului" in op.op.name else _elementwise, "mulhi")
    return [b.op("multiply", x, y), high(b, op, x, y)]


@rule("arith.cmpi")
def _compare_integers(b: Region, op: Reading, x: Node, y: Node) -> Node:
    predicate = op.get("predicate")
    if predicate == 1 and b.splat(y) == 0 and x.opcode == "convert":  # how JAX tests a predicate
        source = b.instructions.get(x.operands[0])
        if source and source.shape.dtype is DType.PRED:
            return source
    if predicate >= 6:
        x, y = _unsigned(b, x), _unsigned(b, y)
    elif predicate >= 2 and x.shape.dtype is DType.PRED:  # true is -1
        x, y = y, x
    return b.compare(x, _OF_INTEGERS[predicate], y)


@rule("arith.cmpf")
def _compare_floats(b: Region, op: Reading, x: Node, y: Node) -> Node:
    if (predicate := op.get("predicate")) not in _OF_FLOATS:
        raise op.refusal(f"its predicate {predicate} is not known")
    return b.compare(x, _OF_FLOATS[predicate], y)


@rule("arith.select")
def _select(b: Region, op: Reading, test: Node, x: Node, y: Node) -> Node:
    result = b.op("select", stretched(b, test, x.shape.dims), x, y)
    if x.shape.rank or not x.shape.dtype.is_integer:
        return result
    ends = (*b.bounds(x), *b.bounds(y))
    return b.within(result, min(ends), max(ends))


@rule("tpu.weird")
def _is_not_finite(b: Region, op: Reading, x: Node) -> Node:
    return b.op("not", b.op("is-finite", x))


@rule("tpu.reciprocal")
def _reciprocal(b: Region, op: Reading, x: Node) -> Node:
    op.ignore("approx", "full_range")
    return b.apply("divide", 1, x)


@rule("tpu.reduce_precision")
def _reduce_precision(b: Region, op: Reading, x: Node) -> Node:
    bits = {key: op.get(key) for key in ("exponent_bits", "mantissa_bits")}
    return b.op("reduce-precision", x, shape=None, **bits)


@rule("tpu.assume_multiple")
def _assumed(b: Region, op: Reading, x: Node) -> Node:
    op.ignore("multiple")
    return x


# Conversions


@rule("arith.extf", "arith.truncf", "arith.extsi", "arith.sitofp", "arith.fptosi")
@rule("arith.index_cast", "arith.trunci")
def _convert(b: Region, op: Reading, x: Node) -> Node:
    if op.shape.dtype is DType.PRED:
        x = b.apply("and", b.convert(x, DType.S32), 1)
    result = b.convert(x, op.shape.dtype)
    return b.op("negate", result) if x.shape.dtype is DType.PRED else result


@rule("arith.extui", "arith.uitofp")
def _from_unsigned(b: Region, op: Reading, x: Node) -> Node:
    result = b.convert(_unsigned(b, x), op.shape.dtype)
    is_flag = x.shape.dtype is DType.PRED and op.shape.dtype.is_integer and not x.shape.rank
    return b.within(result, 0, 1) if is_flag else result


@rule("arith.fptoui")
def _to_unsigned(b: Region, op: Reading, x: Node) -> Node:
    return b.convert(b.convert(x, DType.integer(op.shape.dtype.bits, signed=False)), op.shape.dtype)


@rule("arith.bitcast", "tpu.bitcast", "vector.bitcast")
def _bitcast(b: Region, op: Reading, x: Node) -> Node:
    return bitcast(b, x, op.shape)


def bitcast(b: Region, x: Node, to: Shape) -> Node:
    """Neighbours along the dimension that changes share a word, the first in its low bits."""
    dims = x.shape.dims
    axis = next((a for a, (m, n) in enumerate(zip(dims, to.dims, strict=True)) if m != n), None)
    if axis is None:
        return _same_bits(b, x, to.dtype)
    few, many = sorted((dims[axis], to.dims[axis]))
    split = (*dims[:axis], few, many // few, *dims[axis + 1 :])
    if dims[axis] == few:
        parts = [_field(b, x, index, to.dtype) for index in range(many // few)]
        rows = [b.reshape(y, (*dims[: axis + 1], 1, *dims[axis + 1 :])) for y in parts]
        return b.reshape(b.op("concatenate", *rows, dimensions=[axis + 1]), to.dims)
    x = b.reshape(x, split)
    rows = [b.slice(x, {axis + 1: range(i, i + 1)}) for i in range(many // few)]
    return _packed(b, [b.reshape(row, to.dims) for row in rows], to.dtype)


def _same_bits(b: Region, x: Node, dtype: DType) -> Node:
    if x.shape.dtype.is_integer and dtype.is_integer:
        return b.convert(x, dtype)
    return (
        x if x.shape.dtype is dtype else b.op("bitcast-convert", x, shape=x.shape.with_dtype(dtype))
    )


def _word(dtype: DType) -> DType:
    return DType.integer(dtype.bits, signed=False)


def _field(b: Region, words: Node, index: int, dtype: DType) -> Node:
    """One of the narrow elements in each word, counted from the low bits."""
    words = _same_bits(b, words, _word(words.shape.dtype))
    shifted = b.apply("shift-right-logical", words, index * dtype.bits)
    return _same_bits(b, b.convert(shifted, _word(dtype)), dtype)


def _packed(b: Region, fields: list[Node], dtype: DType) -> Node:
    narrow = fields[0].shape.dtype
    words = [b.convert(_same_bits(b, x, _word(narrow)), _word(dtype)) for x in fields]
    shifted = [b.apply("shift-left", x, i * narrow.bits) for i, x in enumerate(words)]
    return _same_bits(b, reduce(partial(b.op, "or"), shifted), dtype)


@rule("tpu.pack_elementwise")
def _pack(b: Region, op: Reading, *sources: Node) -> Node:
    narrow = dtype_of(op.get("target_type"))
    return _packed(b, [b.convert(x, narrow) for x in sources], op.shape.dtype)


@rule("tpu.unpack_elementwise")
def _unpack(b: Region, op: Reading, x: Node) -> Node:
    return b.convert(_field(b, x, op.get("index"), dtype_of(op.get("source_type"))), op.shape.dtype)


# Moving elements


@rule("vector.broadcast", "vector.splat")
def _broadcast(b: Region, op: Reading, x: Node) -> Node:
    return stretched(b, x, op.shape.dims)


@rule("vector.shape_cast", "tpu.reshape")
def _reshape(b: Region, op: Reading, x: Node) -> Node:
    return b.reshape(x, op.shape.dims)


@rule("vector.extract")
def _extract(b: Region, op: Reading, x: Node) -> Node:
    position = op.get("static_position")
    return b.reshape(
        b.slice(x, {a: range(i, i + 1) for a, i in enumerate(position)}), op.shape.dims
    )


@rule("vector.extract_strided_slice")
def _slice(b: Region, op: Reading, x: Node) -> Node:
    cuts = zip(op.get("offsets"), op.get("sizes"), op.get("strides"), strict=True)
    return b.slice(x, {a: range(at, at + size, step) for a, (at, size, step) in enumerate(cuts)})


@rule("tpu.transpose", "vector.transpose")
def _transpose(b: Region, op: Reading, x: Node) -> Node:
    return b.transpose(x, op.get("permutation"))


@rule("tpu.concatenate")
def _concatenate(b: Region, op: Reading, *parts: Node) -> Node:
    return b.op("concatenate", *parts, dimensions=[op.get("dimension")])


@rule("tpu.repeat")
def _repeat(b: Region, op: Reading, x: Node) -> Node:
    return b.op("concatenate", *[x] * op.get("times"), dimensions=[op.get("dimension")])


@rule("tpu.iota")
def _iota(b: Region, op: Reading) -> Node:
    """An iota that counts through the given dimensions, the last one fastest."""
    dims = op.shape.dims
    first, *rest = op.axes("dimensions")
    count = b.iota(dims, first)
    for axis in rest:
        count = b.op("add", b.apply("multiply", count, dims[axis]), b.iota(dims, axis))
    return b.convert(count, op.shape.dtype)


@rule("tpu.dynamic_rotate", "tpu.rotate")
def _rotate(b: Region, op: Reading, x: Node, *given: Node) -> Node:
    """Each step along `stride_dimension` rotates by `stride` more."""
    axis, dims = op.get("dimension"), x.shape.dims
    amount = b.number(given[0] if given else op.get("amount"))
    stride, along, size = op.get("stride", None), op.get("stride_dimension", None), dims[axis]
    if stride:
        amounts = b.apply("multiply", b.iota(dims, along), stride % size)
        amounts = b.op("add", amounts, b.broadcast(_modulo(b, amount, size), dims))
        sources = _modulo(b, b.op("subtract", b.iota(dims, axis), amounts), size)
        return _along_axis(b, x, sources, axis)
    start = b.arithmetic("subtract", size, _modulo(b, amount, size))
    starts = [start if a == axis else b.number(0) for a in range(len(dims))]
    twice = b.op("concatenate", x, x, dimensions=[axis])
    return b.op("dynamic-slice", twice, *starts, dynamic_slice_sizes=dims)


def _modulo(b: Region, x: Node, size: int) -> Node:
    return b.apply("remainder", b.apply("add", b.apply("remainder", x, size), size), size)


@rule("tpu.dynamic_gather")
def _gather(b: Region, op: Reading, x: Node, indices: Node) -> Node:
    axis, *more = op.axes("dimensions")
    if more:
        raise op.refusal("it gathers along several dimensions")
    return _along_axis(b, x, indices, axis)


def _along_axis(b: Region, x: Node, indices: Node, axis: int) -> Node:
    """As `np.take_along_axis`."""
    rank = x.shape.rank
    others = [a for a in range(rank) if a != axis]
    return b.op(
        "gather",
        x,
        b.convert(indices, DType.S32),
        offset_dims=[],
        collapsed_slice_dims=[axis],
        start_index_map=[axis],
        operand_batching_dims=others,
        start_indices_batching_dims=others,
        index_vector_dim=rank,
        slice_sizes=[1] * rank,
    )


# Reductions and products

_COMBINERS = {
    **dict.fromkeys(("maximumf", "maxf", "maxsi"), "maximum"),
    **dict.fromkeys(("minimumf", "minf", "minsi"), "minimum"),
    "add": "add",
    "mul": "multiply",
    "and": "and",
    "or": "or",
    "xor": "xor",
}
_PRECISIONS = {"bf16": None, "bf16x3": "high", "fp32": "highest", "bf16x9": "highest"}


def _onto(b: Region, opcode: str, start: Node, x: Node) -> Node:
    return x if b.splat(start) == identity(opcode, x.shape.dtype) else b.op(opcode, start, x)


@rule("vector.multi_reduction")
def _reduce(b: Region, op: Reading, x: Node, start: Node) -> Node:
    if (kind := op.word("kind")) not in _COMBINERS:
        raise op.refusal(f"its kind {kind} is not known")
    opcode = _COMBINERS[kind]
    return _onto(b, opcode, start, b.reduce(x, sorted(op.get("reduction_dims")), opcode))


@rule("tpu.reduce_index")
def _index_of_extreme(b: Region, op: Reading, x: Node) -> Node:
    """As in JAX, the first of equal elements; and a NaN before any number."""
    axis, dims = op.get("axis"), x.shape.dims
    extreme = b.reduce(x, [axis], {"arg_max": "maximum", "arg_min": "minimum"}[op.word("kind")])
    extreme = b.broadcast(extreme, dims, [a for a in range(len(dims)) if a != axis])
    is_found = b.op("or", b.compare(x, "EQ", extreme), b.compare(x, "NE", x))
    first = b.reduce(b.apply("select", is_found, b.iota(dims, axis), dims[axis]), [axis], "minimum")
    return b.convert(b.reshape(first, op.shape.dims), op.shape.dtype)


def _factors(b: Region, op: Reading, x: Node, y: Node) -> tuple[Node, Node, str | None]:
    """The operands in the type of the sums, and their precision. Narrow ones lose nothing more."""
    precision = _PRECISIONS[op.word("precision", "bf16")]
    if max(x.shape.dtype.bits, y.shape.dtype.bits) < 32 and op.shape.dtype.is_float:
        precision = "highest"
    both = precision and f"{{{precision},{precision}}}"
    return b.convert(x, op.shape.dtype), b.convert(y, op.shape.dtype), both


@rule("tpu.matmul")
def _matmul(b: Region, op: Reading, x: Node, y: Node, start: Node) -> Node:
    flipped = int(op.get("transpose_lhs", False)), int(op.get("transpose_rhs", False))
    numbers = [[1 - flipped[0]], [flipped[1]], [], [], [], [], []]
    if op.get("dimension_numbers", None):
        numbers = op.fields("dimension_numbers")
    summed, order, batch = numbers[:2], numbers[4], numbers[5:]
    x, y, precision = _factors(b, op, x, y)
    result = b.op(
        "dot",
        x,
        y,
        lhs_contracting_dims=summed[0],
        rhs_contracting_dims=summed[1],
        lhs_batch_dims=batch[0] or None,
        rhs_batch_dims=batch[1] or None,
        operand_precision=precision,
    )
    if order:  # pairs of an operand's number and one of its dimensions
        own = [(0, axis) for axis in batch[0]] + [
            (side, axis)
            for side, operand in enumerate((x, y))
            for axis in range(operand.shape.rank)
            if axis not in summed[side] + batch[side]
        ]
        wanted = zip(order[::2], order[1::2], strict=True)
        result = b.transpose(result, [own.index(pair) for pair in wanted])
    return _onto(b, "add", start, result)


@rule("tpu.conv")
def _convolution(b: Region, op: Reading, x: Node, kernel: Node, start: Node) -> Node:
    batch, feature, spatial, ins, outs, taps, *output = op.fields("dimension_numbers")
    labels = Labels(
        (batch, *spatial, feature), (*taps, ins, outs), (output[0], *output[2], output[1])
    )
    padding = op.get("padding")
    window = {
        "size": [kernel.shape.dims[axis] for axis in taps],
        "stride": op.get("window_strides"),
        "pad": [f"{low}_{high}" for low, high in zip(padding[::2], padding[1::2], strict=True)],
        "lhs_dilate": op.get("lhs_dilation"),
        "rhs_dilate": op.get("rhs_dilation"),
        "rhs_reversal": list(map(int, op.get("window_reversal"))),
    }
    fields = (f"{key}={'x'.join(map(str, each))}" for key, each in window.items() if each)
    x, kernel, precision = _factors(b, op, x, kernel)
    result = b.op(
        "convolution",
        x,
        kernel,
        window=f"{{{' '.join(fields)}}}",
        dim_labels=str(labels),
        feature_group_count=op.get("feature_group_count", 1),
        batch_group_count=op.get("batch_group_count", 1),
        operand_precision=precision,
    )
    return _onto(b, "add", start, result)
