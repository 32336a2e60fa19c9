"""From what a caller passes to nodes: one device, one element type, and checked settings."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.engines.buffers import Buffer
from xlatools.lazy.devices import device_named
from xlatools.lazy.graph import UNNAMED, Node, Plain
from xlatools.lazy.plain import converted, facts
from xlatools.shapes import DType, Shape
from xlatools.shapes.dtypes import ARRAY_TYPES
from xlatools.shapes.parse import parse_dtype
from xlatools.text import counted, listed, shortened
from xlatools.values import promotion
from xlatools.values.arrays import dtype_of, shape_of
from xlatools.values.deferred import np
from xlatools.values.fills import Seed
from xlatools.values.numbers import Untyped
from xlatools.values.specs import Filled, ValueSpec, read_value

Operand = Node | ValueSpec
Lift = Callable[[DType], DType]
"""From the common type of some operands to the type that an operation computes in."""


def unchanged(dtype: DType) -> DType:
    return dtype


def inexact(dtype: DType) -> DType:
    return dtype if dtype.is_inexact else DType.F64 if dtype.bits == 64 else DType.F32


def numeric(dtype: DType) -> DType:
    return DType.S32 if dtype is DType.PRED else dtype


def roomy(dtype: DType, bits: int = 32) -> DType:
    """Integers get at least this many bits to be summed in."""
    if dtype.is_inexact or dtype.bits >= bits:
        return dtype
    return DType.integer(bits, signed=dtype.kind != "unsigned")


def leaf(spec: ValueSpec, device: str, dtype: DType | None = None, seed: Seed = 0) -> Node:
    """A node that holds a VALUE. Plain numbers take `dtype`. A fill is made when it is needed."""
    if isinstance(spec.content, Filled):
        if not spec.shape.is_bounded:
            raise InputError("value.shape", f"cannot make a value of {spec.shape}", "give it sizes")
        shape = spec.shape.with_dims(spec.shape.dims)
        buffer = Buffer(device, partial(spec.array, None, seed))
    else:
        array = spec.array(dtype)
        if spec.is_typed and not (isinstance(array, np.memmap) and array.mode == "r"):
            array = array.copy()  # the caller may change theirs before this is computed
        shape, buffer, spec = shape_of(array), Buffer(device, array), replace(spec, content=array)
    name = spec.label if spec.label.isidentifier() else UNNAMED
    bounds = None if shape.dtype.is_inexact else cache(promotion.Operand.of(spec).bounds)
    return Node(shape, device, buffer, name=name, is_given=True, bounds=bounds)


def plain_operand(value: object) -> ValueSpec:
    """A number, nested lists or an array."""
    if isinstance(value, str | dict):
        message = f"{shortened(repr(value))} is not a number or an array"
        raise InputError("lazy.operand", message, "make a tensor of it first")
    return read_value(value)


def common_device(operands: Sequence[Operand]) -> str:
    devices = list(dict.fromkeys(x.device for x in operands if isinstance(x, Node)))
    if len(devices) > 1:
        message = f"the operands are on {listed(devices)}"
        raise InputError("lazy.device", message, "bring them to one device with .to()")
    return devices[0] if devices else device_named(None)


def as_type(x: Operand, dtype: DType, device: str, *, is_named: bool = True) -> Node:
    """Plain numbers are read as `dtype`, and must fit. Everything else is converted."""
    if isinstance(x, Node) or not isinstance(x.content, Untyped):
        node = x if isinstance(x, Node) else leaf(x, device, dtype)
        return converted(node, dtype, is_named=is_named)
    node = leaf(x, device, dtype)
    node.plain = None if is_named else Plain(x.content.bounds, x.content.as_array)
    return node


def facts_of(x: Operand) -> promotion.Operand:
    return facts(x) if isinstance(x, Node) else promotion.Operand.of(x)


def promoted(
    operands: Sequence[Operand], lift: Lift = unchanged, device: str | None = None
) -> list[Node]:
    """The operands on one device, in the type that the rule of types gives them."""
    device, known = device or common_device(operands), list(map(facts_of, operands))
    dtype = promotion.promote(known, lift)
    is_named = not promotion.is_unnamed(dtype, known)
    return [
        x
        if isinstance(x, Node) and x.shape.dtype is dtype
        else as_type(x, dtype, device, is_named=is_named)
        for x in operands
    ]


def element_type(dtype: Any) -> DType:
    """XLA's name for a type, or anything that NumPy takes as one."""
    names = {str(known): known for known in ARRAY_TYPES}
    if isinstance(dtype, str):
        if dtype in ("i1", "i2", "i4", "i8"):
            message = f"{dtype!r} counts bytes in NumPy, but bits in MLIR"
            raise InputError("lazy.type", message, f"write s{8 * int(dtype[1])} for NumPy's type")
        with suppress(InputError):
            if (found := parse_dtype(dtype)) in ARRAY_TYPES:
                return found
    elif isinstance(dtype, type | np.dtype):
        return dtype_of(np.empty(0, dtype))
    hint = did_you_mean(str(dtype), names) or "use a name such as f32, bf16 or s32"
    raise InputError("lazy.type", f"{shortened(repr(dtype))} is not an element type", hint)


def integer(value: Any, role: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or np.ndim(value):
        raise InputError("lazy.setting", f"{role} cannot be {_shown(value)}", "give an integer")
    return operator.index(value)


def integers(value: Any, role: str) -> tuple[int, ...]:
    """One integer, or a sequence of them."""
    items = value if isinstance(value, tuple | list | range) else [value]
    return tuple(integer(item, role) for item in items)


def sizes(shape: object) -> tuple[int, ...]:
    dims = integers(shape, "a size")
    if min(dims, default=0) < 0:
        raise InputError("lazy.setting", f"a size cannot be {min(dims)}", "give 0 or more")
    return dims


def flag(value: object, role: str) -> bool:
    if not isinstance(value, bool | np.bool):
        raise InputError("lazy.setting", f"{role} cannot be {_shown(value)}", "give True or False")
    return bool(value)


def _shown(value: object) -> str:
    return value.label if isinstance(value, ValueSpec) else shortened(repr(value))


def axes_of(axis: object, shape: Shape) -> tuple[int, ...]:
    """The dimensions that `axis` names, counted from the first. None names all."""
    if axis is None:
        return tuple(range(shape.rank))
    axes = []
    for given in integers(axis, "an axis"):
        if not -shape.rank <= given < shape.rank:
            message = f"there is no axis {given}: {shape} has {counted(shape.rank, 'dimension')}"
            hint = f"use {-shape.rank} to {shape.rank - 1}" if shape.rank else "leave it out"
            raise InputError("lazy.axis", message, hint)
        if given % shape.rank in axes:
            raise InputError("lazy.axis", f"axis {given} is named twice", "name it once")
        axes.append(given % shape.rank)
    return tuple(axes)
