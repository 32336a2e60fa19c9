"""What every op has: declared attributes, a shape rule, a meaning and a cost."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from xlatools.diagnostics import Diagnostic, EngineError, InputError, did_you_mean
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.computation import NAME
from xlatools.ops.errors import Error, sum_error
from xlatools.ops.ownership import Handed
from xlatools.ops.platforms import Platform
from xlatools.ops.settings import unknown_setting
from xlatools.ops.traits import NO_OPERAND, Forward, Invocation, Needs, Role, Rounding
from xlatools.shapes import DType, Shape
from xlatools.text import braced, counted, listed, shortened
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import FREE, Domain

T = TypeVar("T")
O = TypeVar("O", bound="type[Op]")  # noqa: E741

REGISTERED: dict[str, type[Op]] = {}

ANNOTATIONS = frozenset(
    {
        "backend_config",
        "control-predecessors",
        "frontend_attributes",
        "metadata",
        "origin",
        "original_value",
        "parameter_replication",
        "sharding",
        "statistics",
    }
)
"""Attributes that any instruction may have."""

INTEGERS = ("signed", "unsigned")
REALS = (*INTEGERS, "float")
INEXACT = ("float", "complex")
NUMBERS = (*REALS, "complex")
BITS = ("pred", *INTEGERS)
ANY = ("pred", *NUMBERS)
_KIND_WORDS = {"signed": "signed integer", "unsigned": "unsigned integer"}

_REQUIRED: Any = object()


class OpError(InputError):
    """An instruction breaks the rules of its opcode."""


class Context:
    """What an op may ask of the module around it. Only the reference can run computations."""

    outside: Callable[[Op, Sequence[Value]], list[Value]] | None = None
    """Answers the custom calls that the reference leaves to others: with their value, or nothing."""

    def __init__(self, computations: Mapping[str, Computation], *, optimised: bool = False) -> None:
        self.computations = computations
        self.optimised = optimised
        """True if a compiler has been at work, which may mix float types in one instruction."""

    def peers(self) -> Any:
        """The `Peers` of the device that evaluates the module, or None if there is none."""

    @staticmethod
    def of(module: Module) -> Context:
        return Context(module.computations, optimised=module.is_optimised)

    def call(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        """The computation's result on these arguments. It empties them if they are `Handed`."""
        raise NotImplementedError

    def zeros(self, shape: Shape) -> Array:
        """A new array, in the type in which values of this shape are held."""
        raise NotImplementedError

    def map(self, computation: Computation, arrays: Sequence[Array]) -> list[Array]:
        """The results of a computation of scalars, for each element of equally shaped arrays."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Attribute:
    parse: Callable[[str], Any] | None
    default: Any
    many: bool = False


def attribute(parse: Callable[[str], T], default: T = _REQUIRED) -> T:
    """Declare an attribute of an op. It has the name of the class variable that it is bound to."""
    return _Attribute(parse, default)  # type: ignore[return-value]


def callee(default: Any = _REQUIRED) -> Computation:
    """Declare an attribute that names a computation."""
    return _Attribute(None, default)  # type: ignore[return-value]


def callees() -> tuple[Computation, ...]:
    """Declare an optional attribute that lists computations."""
    return _Attribute(None, (), many=True)  # type: ignore[return-value]


def opcode(*names: str) -> Callable[[O], O]:
    """Register an op for these opcodes."""

    def register(kind: O) -> O:
        REGISTERED.update(dict.fromkeys(names, kind))
        return kind

    return register


class Op:
    """One instruction's opcode, with its attributes parsed.

    `infer` takes the operands' shapes, and its signature gives their number. `evaluate` takes their
    values and trusts what `infer` accepted. It may return a wider type than the declared one: the
    reference rounds each result once.
    """

    hints: ClassVar[Collection[str]] = ()
    """Further attributes that the op may have, which do not change its values."""
    elementwise: ClassVar[bool] = False
    """True if the op maps over operands of one shape, or over scalars among them."""
    takes_tuples: ClassVar[bool] = False
    """True if operands may be tuples and tokens."""
    takes_dynamic: ClassVar[bool] = False
    """True if `evaluate` is right for arrays that are trimmed to their dynamic sizes."""
    consumes: ClassVar[bool] = False
    """True if the op has `consume`, which updates buffers in place and frees them early."""
    needs_shape: ClassVar[bool] = False
    """True if `infer` reads the declared shape, which can then not be left out."""

    # Facts that `facts(opcode)` can tell without an instruction

    role: ClassVar[Role]
    steps_into_callees: ClassVar[bool] = False
    """True if the op's computations run as programs, unlike combiners and comparators."""
    is_control_flow: ClassVar[bool] = False
    """True if the op's computations also run instruction by instruction, unlike a fusion's."""
    repeats: ClassVar[bool] = False
    """True for a loop."""
    costs_nothing: ClassVar[bool] = False
    """True if a device neither moves nor computes anything for the op."""
    is_given: ClassVar[bool] = False
    """True if the op's value is there before the computation runs."""
    is_plumbing: ClassVar[bool] = False
    """True if the op only brings values to instructions, and leaves a compiler nothing to do."""
    rearranges: ClassVar[bool] = False
    """True if the result has each element of the one operand, and no other."""
    updates_in_place: ClassVar[bool] = False
    """True if the result is the first operand with some elements replaced."""
    mixes_types: ClassVar[bool] = False
    """True if the op's float types may differ from each other in any module."""
    reads_bits: ClassVar[bool] = False
    """True if the operands must be held in exactly their declared types."""
    passes_on: ClassVar[slice] = NO_OPERAND
    """The operands whose values must lie in the domain of the result."""
    keeps_sign_of: ClassVar[slice] = NO_OPERAND
    """The operands that make the result positive, if they all are."""
    term_signs: ClassVar[tuple[int, ...]] = ()
    """For a plain sum, the sign with which each operand enters it."""
    absorbs_products: ClassVar[bool] = False
    """True if a compiler may fuse or regroup a product into the op, which avoids its overflow."""
    home: Computation | None = None
    """The computation that the op stands in, if `op_in` made it."""

    _declared: ClassVar[dict[str, _Attribute]] = {}
    _arity: ClassVar[tuple[int, bool]]

    def __init_subclass__(cls) -> None:
        own = {key: value for key, value in vars(cls).items() if isinstance(value, _Attribute)}
        cls._declared = cls._declared | own
        code = cls.infer.__code__
        cls._arity = code.co_argcount - 1, bool(code.co_flags & 0x04)

    def __init__(self, instruction: Instruction, context: Context) -> None:
        self.instruction = instruction
        self.opcode = instruction.opcode
        self.shape = instruction.shape
        self.context = context
        self.operand_shapes: Sequence[Shape] = ()
        """The declared shapes of the operands, once `result_shape` has seen them."""
        self._faults: list[Diagnostic] = []
        for key, declared in self._declared.items():
            setattr(self, key, self._parse(key, declared))
        self.stop_on_faults()

    def _parse(self, key: str, declared: _Attribute) -> Any:
        text = self.instruction.attributes.get(key)
        if text is None:
            if declared.default is _REQUIRED:
                near = did_you_mean(key, self.unknown_attributes())
                hint = "check the spelling of its attributes" if near else f"add {key}=..."
                self.fault("attribute", f"{self.opcode} needs the attribute {key}", hint, "opcode")
            return declared.default
        if declared.parse is None:
            found = [self._computation(name, key) for name in NAME.findall(text)]
            if not declared.many and (len(found) != 1 or text.startswith("{")):
                self.fault(
                    "attribute", f"{key} must name one computation", f"write {key}=name", key
                )
            return tuple(found) if declared.many else next(iter(found), None)
        try:
            return declared.parse(text)
        except ValueError as error:
            self.fault("attribute", f"cannot read {key}={shortened(text)}", f"write {error}", key)
            return None

    def _computation(self, name: str, key: str) -> Computation | None:
        if name not in self.context.computations:
            hint = did_you_mean(name, self.context.computations) or "define it above its caller"
            self.fault("callee", f"computation {name} is never defined", hint, key)
        return self.context.computations.get(name)

    def unknown_attributes(self) -> list[str]:
        return [
            key
            for key in self.instruction.attributes
            if key not in ANNOTATIONS and key not in self._declared and key not in self.hints
        ]

    def require_known_meaning(self) -> None:
        """Raises EngineError if the op's values may depend on something that is not understood."""
        if unknown := self.unknown_attributes():
            raise self.unsupported(f"the meaning of the attribute {unknown[0]} is not known")
        if self.role is not Role.OPAQUE and (key := unknown_setting(self.instruction)):
            raise self.unsupported(f"the meaning of {key} in its backend_config is not known")

    @classmethod
    def attribute_names(cls) -> list[str]:
        return [*cls._declared, *cls.hints]

    def result_shape(self, operands: Sequence[Shape]) -> Shape:
        """The shape that follows from the operands. Raises OpError with every broken rule."""
        self.operand_shapes = operands
        least, variadic = self._arity
        if len(operands) < least or (len(operands) > least and not variadic):
            wanted = f"{'at least ' if variadic else ''}{counted(least, 'operand')}"
            message = f"{self.opcode} takes {wanted}, not {len(operands)}"
            raise self.refusal("operands", message, f"give it {wanted}", "opcode")
        if not self.takes_tuples:
            for i, operand in enumerate(operands):
                if not operand.is_array:
                    message = f"operand {i} of {self.opcode} must be an array, not {operand}"
                    self.fault("operands", message, "take an array out with get-tuple-element", i)
            if self.needs_shape and not self.shape.is_array:
                message = f"{self.opcode} must be declared with the shape of an array"
                self.fault("shape", message, "write the shape before the opcode", "shape")
            self.stop_on_faults()
        shape = self.infer(*operands)
        self.stop_on_faults()
        return shape

    def infer(self, *operands: Any, **_: Any) -> Shape:
        raise NotImplementedError

    def check_strictly(self) -> None:
        """Note what XLA refuses in an instruction that `infer` accepts, since its meaning is clear."""

    def evaluate(self, *operands: Any, **_: Any) -> Value:
        raise self.unsupported(f"the reference cannot evaluate {self.opcode}")

    def consume(self, operands: Handed) -> Value:
        """With `consumes`: `evaluate`, but it empties the list and may reuse what only that held."""
        raise NotImplementedError

    def flops(self, *operands: Any, **_: Any) -> int:
        """The op's FLOPs on operands of these shapes, apart from the computations that it calls."""
        return 0

    def applications(self, *operands: Any, **_: Any) -> int:
        """How many times the op applies each computation that it calls. A loop counts once."""
        return 1

    # Facts that may depend on the instruction

    @property
    def steering(self) -> int | None:
        """The operand that only says where values go, or which computation runs."""
        return None

    @property
    def rounding(self) -> Rounding:
        return Rounding.EXACT

    @property
    def accumulation(self) -> str | None:
        """The opcode with which the op gathers many terms into each element, if that is a plain one."""
        return None

    @cached_property
    def rounds_terms(self) -> bool:
        """True if the op sums or multiplies floats in an order that XLA leaves open."""
        return self.accumulation in ("add", "multiply") and self.shape.dtype.is_inexact

    @cached_property
    def narrows(self) -> bool:
        """True if the op stores floats in fewer bits without a `convert`, as a TPU's `copy` may."""
        dtype = self.shape.dtype
        if not dtype.is_float or self.mixes_types or self.steps_into_callees:
            return False
        return any(x.dtype.is_float and x.dtype.bits > dtype.bits for x in self.operand_shapes)

    @cached_property
    def rounds(self) -> bool:
        """True if two correct engines may round the result differently."""
        has_floats = any(leaf.dtype.is_inexact for leaf in self.shape.leaves())
        is_inexact = self.rounding is not Rounding.EXACT or self.rounds_terms
        return has_floats and (is_inexact or self.narrows)

    def error(self, platform: Platform, operands: Sequence[Any], exact: Array, index: int) -> Error:
        """With `rounds`: how far a right device's array at `index` may lie from the exact one."""
        return sum_error(self, platform, operands, exact) if self.rounds_terms else Error()

    def operand_error(self, platform: Platform, x: Array, index: int) -> Array | None:
        """With `rounds`: if it may work on a slightly changed operand, that change's deviation."""
        return None

    @property
    def accumulator(self) -> DType:
        """With `rounds_terms`: the narrowest type in which a device gathers them."""
        return self.shape.dtype.real

    def term_count(self, *operands: Any) -> Any:
        """With `rounds_terms`: how often each element is rounded on the way."""
        return self.applications(*self.operand_shapes) / max(self.shape.size, 1)

    def accepts(
        self, platform: Platform, operands: Sequence[Any], results: list[Array], given: list[bool]
    ) -> bool | None:
        """True if these results are among several right ones. None if the op has no such test.

        Those that are not `given` by a device are the reference's.
        """
        return None

    @property
    def rounds_in_combiner(self) -> bool:
        """True if the op gathers floats in an open order, with a combiner that is not a plain one."""
        return False

    def evaluate_in_turn(self, *operands: Any) -> Value:
        """With `rounds_terms` or `rounds_in_combiner`: the result if the terms come one by one."""
        return None

    @property
    def leaves_open(self) -> str | None:
        """What XLA leaves to the implementation here, in words."""
        return None

    def alternative(self, generator: np.random.Generator, *operands: Any) -> Value:
        """With `leaves_open`: a legal result, drawn at random. None if there is only one."""
        return None

    def result_axis(self, operand: int, axis: int) -> int | None:
        """Where an operand's axis stands in the result. None if it is summed, cut or merged."""
        x, results = self.operand_shapes[operand], self.shape.arrays()
        stays = results and results[0].rank == x.rank and results[0].dims[axis] == x.dims[axis]
        return axis if stays else None

    def tied_axes(self) -> list[list[tuple[int, int]]]:
        """Groups of (operand, axis) that give the result a dynamic size if any of them has one.

        Only where StableHLO takes that size from one operand alone.
        """
        return []

    @property
    def initial_values(self) -> slice:
        """The operands that XLA may combine into an element any number of times."""
        return NO_OPERAND

    @property
    def is_order_dependent(self) -> bool:
        """True if the result may depend on an order that XLA leaves open."""
        return False

    @property
    def trusts_operands(self) -> bool:
        """True if the result is undefined for some operands, such as falsely sorted indices."""
        return False

    @property
    def is_unrepeatable(self) -> bool:
        """True if the op gives random numbers that two correct engines would not agree on."""
        return False

    @classmethod
    def bytes_moved(cls, operands: list[int], result: int) -> tuple[list[int], int]:
        """What the op reads of each operand and what it writes, given their sizes in bytes."""
        return operands, result

    def forwards(self) -> list[Forward]:
        """For each array of the result, the array of an operand that it is."""
        return [None] * len(self.shape.arrays())

    def invocations(self) -> list[Invocation]:
        """The computations whose parameters are its operands, array for array."""
        return []

    def demands(self) -> Needs:
        """What generated operands must satisfy, whatever becomes of the result."""
        return []

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        """What generated operands must satisfy, given what each array of the result must."""
        if len(results) != 1 or results[0] == FREE:
            return self.demands()
        positions = range(len(self.operand_shapes))
        return [
            *((i, results[0]) for i in positions[self.passes_on]),
            *((i, results[0].sign) for i in positions[self.keeps_sign_of]),
            *self.demands(),
        ]

    # Reporting

    def fault(self, rule: str, message: str, hint: str, at: str | int | None = None) -> None:
        """Note a broken rule and go on. `at` is a part of the instruction, as in `span`."""
        span = self.instruction.span(at)
        self._faults.append(Diagnostic(f"{self.opcode}.{rule}", message, hint, span))

    def warn(self, rule: str, message: str, hint: str, at: str | int | None = None) -> None:
        """In `check_strictly`: note what XLA accepts, but the author is unlikely to mean."""
        span = self.instruction.span(at)
        self._faults.append(Diagnostic(f"{self.opcode}.{rule}", message, hint, span, "warning"))

    def refusal(self, rule: str, message: str, hint: str, at: str | int | None = None) -> OpError:
        """The error for a broken rule that later checks depend on, with all noted before it."""
        self.fault(rule, message, hint, at)
        faults, self._faults = self._faults, []
        return OpError.of(faults)

    def stop_on_faults(self) -> None:
        if self._faults:
            faults, self._faults = self._faults, []
            raise OpError.of(faults)

    def unsupported(self, message: str, hint: str | None = None) -> EngineError:
        message = f"{message} (instruction {self.instruction.name})"
        return EngineError("reference.unsupported", message, hint, self.instruction.span("opcode"))

    # Checks that many ops share. Each says whether it passed.

    @property
    def mixes_precision(self) -> bool:
        """True if float types may differ here, as they do in what the TPU compiler writes."""
        return self.context.optimised or any(leaf.layout.tiles for leaf in self.shape.leaves())

    def declares_other_precision(self, inferred: Shape) -> bool:
        return self.mixes_precision and self.shape.compatible(inferred, ignore_precision=True)

    def check_kind(self, x: Shape, kinds: Collection[str], at: str | int = 0) -> bool:
        if x.dtype.kind not in kinds:
            words = listed(_KIND_WORDS.get(kind, kind) for kind in kinds).replace(" and ", " or ")
            self.fault(
                "type", f"{self.opcode} is not defined for {x.dtype}", f"use {words} elements", at
            )
        return x.dtype.kind in kinds

    def check_same_type(self, a: Shape, b: Shape, at: str | int, rule: str = "type") -> bool:
        same = a.dtype is b.dtype or (
            a.dtype.is_float and b.dtype.is_float and self.mixes_precision
        )
        if not same:
            self.fault(rule, f"{a} and {b} differ in element type", "convert one of them", at)
        return same

    def check_same_dims(self, a: Shape, b: Shape, at: str | int, rule: str = "dims") -> bool:
        if a.dims != b.dims:
            hint = "HLO does not broadcast by itself: add a broadcast or a reshape"
            self.fault(rule, f"{a} and {b} differ in dimensions", hint, at)
        return a.dims == b.dims

    def check_scalar(self, x: Shape, role: str, at: int) -> bool:
        if not x.is_scalar:
            self.fault("scalar", f"{role} must be a scalar, not {x}", "reshape it to []", at)
        return x.is_scalar

    def check_is(
        self, x: Shape, wanted: Shape, role: str, at: str | int, rule: str = "operands"
    ) -> bool:
        fine = x.compatible(wanted) or (
            self.mixes_precision and x.compatible(wanted, ignore_precision=True)
        )
        if not fine:
            self.fault(rule, f"{role} is {x}, but must be {wanted}", "make the two agree", at)
        return fine

    def check_axes(self, key: str, x: Shape) -> bool:
        """The attribute `key` names dimensions of `x`, none of them twice."""
        return self.check_range(key, x.rank, x) and self.check_distinct(key)

    def check_range(self, key: str, rank: int, owner: object, rule: str = "dimensions") -> bool:
        if outside := [axis for axis in getattr(self, key) if not 0 <= axis < rank]:
            has = counted(rank, "dimension")
            message = f"{key} names dimension {outside[0]}, but {owner} has {has}"
            self.fault(rule, message, f"use 0 to {rank - 1}" if rank else "use {}", key)
        return not outside

    def check_distinct(self, key: str, rule: str = "dimensions") -> bool:
        axes = getattr(self, key)
        if repeats := len(set(axes)) < len(axes):
            self.fault(rule, f"{key}={braced(axes)} repeats a dimension", "name each once", key)
        return not repeats

    def check_one_per_axis(self, key: str, x: Shape, rule: str = "rank") -> bool:
        count = len(getattr(self, key))
        if count != x.rank:
            entries = counted(count, "entry", "entries")
            message = f"{key} has {entries}, but {x} has {counted(x.rank, 'dimension')}"
            self.fault(rule, message, "give one entry for each dimension", key)
        return count == x.rank

    def the_axis(self, x: Shape) -> int:
        """The one dimension of `x` that `dimensions` must name."""
        axes: tuple[int, ...] = vars(self)["dimensions"]
        if len(axes) != 1:
            message = f"{self.opcode} works along one dimension, not {braced(axes)}"
            self.fault("dimensions", message, "name exactly one", "dimensions")
        self.check_axes("dimensions", x)
        self.stop_on_faults()
        return axes[0]

    def check_callee(
        self,
        key: str,
        parameters: Sequence[Shape],
        result: Shape | None = None,
        rule: str = "callee",
    ) -> None:
        self.check_signature(getattr(self, key), key, parameters, result, rule)

    def check_signature(
        self,
        computation: Computation,
        key: str,
        parameters: Sequence[Shape],
        result: Shape | None = None,
        rule: str = "callee",
    ) -> None:
        name, signature = computation.name, computation.signature
        if len(signature.parameters) != len(parameters):
            takes = counted(len(signature.parameters), "parameter")
            message = f"{name} takes {takes}, but {self.opcode} passes {len(parameters)}"
            self.fault(rule, message, f"it must take {Shape.tuple_of(parameters)}", key)
        else:
            for i, (declared, passed) in enumerate(
                zip(signature.parameters, parameters, strict=True)
            ):
                if declared is not passed:
                    self.check_is(declared, passed, f"parameter {i} of {name}", key, rule)
        if result is not None:
            self.check_is(signature.result, result, f"the result of {name}", key, rule)


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)


def one_or_many(arrays: Sequence[Array]) -> Value:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
