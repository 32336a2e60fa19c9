"""`Tensor`, and the record of which tensors are alive."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from xlatools.diagnostics import InputError
from xlatools.ir import Instruction
from xlatools.lazy import operands, operators
from xlatools.lazy.compute import compute, lock
from xlatools.lazy.devices import device_named
from xlatools.lazy.graph import Node
from xlatools.lazy.operands import Lift, Operand, unchanged
from xlatools.lazy.plain import derive
from xlatools.programs import arithmetic, matrix
from xlatools.programs.subscripts import Given
from xlatools.shapes import DType
from xlatools.values.arrays import widened
from xlatools.values.deferred import Array, np
from xlatools.values.specs import read_value

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

TensorLike: TypeAlias = "Tensor | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None
_Operator: TypeAlias = "Callable[[Tensor, TensorLike], Tensor]"

_live: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
_serials = count()


def _operator(name: str, *, reflected: bool = False) -> _Operator:
    def method(self: Tensor, other: TensorLike) -> Tensor:
        x, y = (other, self) if reflected else (self, other)
        return wrap(operators.binary(name, operand(x), operand(y)))

    return method


def _both(name: str) -> tuple[_Operator, _Operator]:
    return _operator(name), _operator(name, reflected=True)


class Tensor:
    """An array on a device. Operations are recorded, and run when a value is needed.

    `value` is a number, nested lists, an array, or the text of a VALUE such as "f32[2,3]=iota".
    """

    __slots__ = ("__weakref__", "_node")
    __array_priority__ = 100  # so that NumPy leaves `array + tensor` to the tensor
    _node: Node

    def __init__(
        self, value: TensorLike, device: str | None = None, dtype: DTypeLike | None = None
    ) -> None:
        if isinstance(value, Tensor):
            device = device or value.device
            source: Operand = value.to(device)._node
        else:
            source = read_value(value)
        if dtype is None:
            self._keep(operands.promoted([source], device=device_named(device))[0])
        else:
            self._keep(operands.as_type(source, operands.element_type(dtype), device_named(device)))

    def _keep(self, node: Node) -> None:
        self._node = node
        if node.is_pending:
            with lock:
                _live[next(_serials)] = self

    @property
    def shape(self) -> tuple[int, ...]:
        return self._node.shape.dims

    @property
    def dtype(self) -> DType:
        """XLA's name for its element type. It equals a string, such as "f32"."""
        return self._node.shape.dtype

    @property
    def ndim(self) -> int:
        return self._node.shape.rank

    @property
    def size(self) -> int:
        return self._node.shape.size

    @property
    def device(self) -> str:
        """The tensor's device, such as "cpu:0"."""
        return self._node.device

    @property
    def is_pending(self) -> bool:
        """True until the tensor is computed."""
        return self._node.is_pending

    def __repr__(self) -> str:
        pending = ", pending" if self.is_pending else ""
        return f"<Tensor {self._node.shape} on {self.device}{pending}>"

    # These compute the tensor.

    def to(self, device: str) -> Tensor:
        """The same values on another device."""
        if (name := device_named(device)) == self.device:
            return self
        with lock:
            compute([self._node])
            return wrap(replace(self._node, device=name, content=self._node.buffer.copied_to(name)))

    def numpy(self) -> Array:
        """The tensor's values, in an array that is the caller's to change."""
        with lock:
            compute([self._node])
            return np.array(self._node.buffer.array())

    def tolist(self) -> Any:
        return widened(self.numpy()).tolist()

    def item(self) -> Any:
        """The tensor's only element, as a Python number."""
        if self.size != 1:
            message = f"{self._node.shape} is not one number"
            raise InputError("lazy.scalar", message, "reduce it first, with all(), any() or sum()")
        return widened(self.numpy()).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    # The rest only record.

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("sub")
    __mul__, __rmul__ = _both("mul")
    __truediv__, __rtruediv__ = _both("truediv")
    __floordiv__, __rfloordiv__ = _both("floordiv")
    __mod__, __rmod__ = _both("mod")
    __pow__, __rpow__ = _both("pow")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("and")
    __or__, __ror__ = _both("or")
    __xor__, __rxor__ = _both("xor")
    __lshift__, __rlshift__ = _both("lshift")
    __rshift__, __rrshift__ = _both("rshift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = map(_operator, ("eq", "ne"))  # type: ignore[assignment]

    def __neg__(self) -> Tensor:
        return apply(arithmetic.unary, [self], opcode="negate")

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return apply(arithmetic.unary, [self], opcode="abs")

    def __invert__(self) -> Tensor:
        return apply(arithmetic.unary, [self], opcode="not")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        return wrap(operators.indexed(self._node, [_index_item(item) for item in items]))

    def astype(self, dtype: DTypeLike) -> Tensor:
        return wrap(operands.as_type(self._node, operands.element_type(dtype), self.device))

    def reshape(self, *dims: int | Sequence[int]) -> Tensor:
        sizes = operands.integers(dims[0] if len(dims) == 1 else dims, "a size")
        return apply(arithmetic.reshape, [self], dims=sizes)

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """The dimensions in this order; reversed, if none is given."""
        order = (axes[0] if len(axes) == 1 else axes) if axes else range(self.ndim)[::-1]
        return apply(arithmetic.transpose, [self], axes=operands.axes_of(order, self._node.shape))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """With the last two dimensions swapped."""
        return apply(matrix.transpose, [self])

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(axis, keepdims, self._summed_in, opcode="add")

    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(axis, keepdims, self._summed_in, opcode="multiply")

    def _summed_in(self, dtype: DType) -> DType:
        """As in JAX, typed integers are summed in 64 bits. Plain ones widen only if they must."""
        return operands.roomy(dtype, 32 if self._node.plain else 64)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(axis, keepdims, operands.inexact, arithmetic.mean)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(axis, keepdims, opcode="maximum")

    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self._reduced(axis, keepdims, opcode="minimum")

    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.astype(DType.PRED)._reduced(axis, keepdims, opcode="and")

    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return self.astype(DType.PRED)._reduced(axis, keepdims, opcode="or")

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._position(axis, keepdims, "maximum")

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return self._position(axis, keepdims, "minimum")

    def _position(self, axis: int | None, keepdims: bool, opcode: str) -> Tensor:
        if axis is None:
            found = self.reshape(-1)._position(0, False, opcode)
            return found.reshape([1] * self.ndim) if operands.flag(keepdims, "keepdims") else found
        axis = operands.integer(axis, "the axis")
        return self._reduced(axis, keepdims, unchanged, arithmetic.position, opcode=opcode)

    def _reduced(
        self,
        axis: Axes,
        keepdims: bool,
        lift: Lift = unchanged,
        build: Callable[..., Instruction] = arithmetic.reduction,
        **settings: str,
    ) -> Tensor:
        axes = tuple(sorted(operands.axes_of(axis, self._node.shape)))
        result = apply(build, [self], lift, axes=axes, **settings)
        if not operands.flag(keepdims, "keepdims"):
            return result
        return result.reshape([1 if a in axes else size for a, size in enumerate(self.shape)])


def _index_item(item: object) -> Given | Operand:
    if item is None or isinstance(item, EllipsisType):
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(n if n is None else operands.integer(n, "a slice's bound") for n in bounds))
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    return operand(list(item) if isinstance(item, range) else item)


def wrap(node: Node) -> Tensor:
    tensor = Tensor.__new__(Tensor)
    tensor._keep(node)
    return tensor


def operand(value: object) -> Operand:
    if isinstance(value, list | tuple) and any(isinstance(x, Tensor) for x in value):
        message = f"this is a list of {len(value)}, and not one array"
        raise InputError("lazy.operand", message, "index it, or join it with stack or concatenate")
    return value._node if isinstance(value, Tensor) else operands.plain_operand(value)


def is_plain(x: Tensor) -> bool:
    """True if the tensor derives from plain numbers, so that nobody named its type."""
    return x._node.plain is not None


def as_tensor(value: object) -> Tensor:
    return value if isinstance(value, Tensor) else wrap(operands.promoted([operand(value)])[0])


def apply(
    build: Callable[..., Instruction],
    values: Sequence[object],
    lift: Lift = unchanged,
    **settings: object,
) -> Tensor:
    """Record an operation on the values, in their common type."""
    return wrap(derive(build, *operands.promoted(list(map(operand, values)), lift), **settings))


def live_nodes() -> list[Node]:
    """The pending nodes of the tensors that something still refers to, the oldest first."""
    with lock:
        for serial in [serial for serial, x in _live.items() if not x.is_pending]:
            _live.pop(serial, None)
        return [x._node for x in _live.values()]
