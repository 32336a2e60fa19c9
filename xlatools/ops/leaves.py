"""Instructions without operands, and the tuples and tokens that hold values together."""

from functools import cached_property

from xlatools.diagnostics import InputError
from xlatools.ops.attributes import integer
from xlatools.ops.base import NUMBERS, Op, attribute, opcode
from xlatools.ops.traits import Forward, Role, Rounding, arrays_before, arrays_of
from xlatools.shapes import TOKEN, DType, Shape
from xlatools.text import counted
from xlatools.values.arrays import cast, float_info, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.literals import is_bare_number, literal_words, parse_literal


class _Given(Op):
    elementwise = takes_tuples = needs_shape = True
    role = Role.LEAF
    costs_nothing = mixes_types = True
    is_given = is_plumbing = True

    def infer(self) -> Shape:
        return self.shape


@opcode("parameter")
class Parameter(_Given):
    """An argument of the computation."""


@opcode("constant")
class Constant(_Given):
    """The values written between its parentheses."""

    def infer(self) -> Shape:
        if not self.instruction.is_elided:
            try:
                literal_words(self.instruction.literal or "", self.shape)
            except InputError as error:
                fault = error.diagnostics[0]
                self.fault("literal", fault.message, fault.hint or "use an array", "literal")
        return self.shape

    def check_strictly(self) -> None:
        text = self.instruction.literal or ""
        is_zero = text == "false" or not text.strip("0.")
        if self.shape.size > 1 and not is_zero and is_bare_number(text, self.shape):
            message = f"{text} is only the first element of {self.instruction.name}; the rest are 0"
            self.warn("bare", message, "to fill an array, broadcast a scalar", "literal")

    @cached_property
    def value(self) -> Value:
        arrays = parse_literal(self.instruction.literal or "", self.shape, is_checked=True)
        return unflatten(self.shape, arrays)

    def evaluate(self) -> Value:
        return self.value


@opcode("iota")
class Iota(Op):
    """Each element is its index along one dimension."""

    iota_dimension: int = attribute(integer)
    needs_shape = True
    role = Role.LEAF

    def infer(self) -> Shape:
        rank = self.shape.rank
        if not 0 <= self.iota_dimension < rank:
            message = f"{self.shape} has no dimension {self.iota_dimension}"
            hint = f"use 0 to {rank - 1}" if rank else "use a constant for a scalar"
            self.fault("dimension", message, hint, "iota_dimension")
        return self.shape

    def check_strictly(self) -> None:
        self.check_kind(self.shape, NUMBERS, "shape")

    def evaluate(self) -> Array:
        dims, axis = self.shape.dims, self.iota_dimension
        counting = cast(np.arange(dims[axis]), DType.F64 if self.rounds else self.shape.dtype)
        return np.broadcast_to(counting.reshape(dims[axis], *[1] * (len(dims) - axis - 1)), dims)

    @property
    def rounding(self) -> Rounding:
        """A short float cannot hold every index, and XLA may keep it in a wider one."""
        dtype, last = self.shape.dtype, self.shape.dims[self.iota_dimension] - 1
        if not dtype.is_float:
            return Rounding.EXACT
        info = float_info(dtype)
        return Rounding.ONCE if last > min(2 << info.nmant, float(info.max)) else Rounding.EXACT


class PassThrough(Op):
    """The base of ops whose result is their one operand."""

    def infer(self, x: Shape) -> Shape:
        return x

    def evaluate(self, x: Value) -> Value:
        return x

    def forwards(self) -> list[Forward]:
        return arrays_of(0, self.shape)


class Structural(Op):
    """An op that passes values on without looking into them."""

    elementwise = takes_tuples = takes_dynamic = True
    role = Role.VIEW
    costs_nothing = True

    def forwards(self) -> list[Forward]:
        return arrays_of(0, self.shape)


@opcode("tuple")
class Tuple(Structural):
    """A tuple of the operands."""

    is_plumbing = True

    def infer(self, *elements: Shape) -> Shape:
        return Shape.tuple_of(elements)

    def evaluate(self, *elements: Value) -> Value:
        return elements

    def forwards(self) -> list[Forward]:
        return [x for i, shape in enumerate(self.operand_shapes) for x in arrays_of(i, shape)]


@opcode("get-tuple-element")
class GetTupleElement(Structural):
    """One element of a tuple."""

    index: int = attribute(integer)
    is_plumbing = True

    def infer(self, x: Shape) -> Shape:
        if not x.is_tuple:
            raise self.refusal("operands", f"{x} is not a tuple", "use the operand itself", 0)
        count = len(x.children)
        if not 0 <= self.index < count:
            message = f"index {self.index} is outside a tuple of {counted(count, 'element')}"
            hint = f"use 0 to {count - 1}" if count else "the tuple is empty"
            raise self.refusal("index", message, hint, "index")
        return x.children[self.index]

    def evaluate(self, x: Value) -> Value:
        return x[self.index]

    def forwards(self) -> list[Forward]:
        return arrays_of(0, self.shape, arrays_before(self.operand_shapes[0], self.index))


@opcode("opt-barrier", "domain")
class Identity(Structural, PassThrough):
    """The operand, unchanged."""

    hints = ("domain",)
    rearranges = True


@opcode("copy")
class Copy(Identity):
    """The operand, in memory of its own."""

    role = Role.MOVEMENT
    costs_nothing = False


@opcode("add-dependency")
class AddDependency(Structural):
    """The first operand, once the second is ready."""

    mixes_types = True

    def infer(self, x: Shape, after: Shape) -> Shape:
        return x

    def check_strictly(self) -> None:
        self.check_is(self.operand_shapes[1], TOKEN, "the second operand", 1)

    def evaluate(self, x: Value, after: Value) -> Value:
        return x


@opcode("after-all")
class AfterAll(Structural):
    """A token that follows all of its operands."""

    mixes_types = True

    def infer(self, *after: Shape) -> Shape:
        return TOKEN

    def evaluate(self, *after: Value) -> None:
        return None
