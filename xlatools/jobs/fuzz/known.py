"""The faults that docs/dev/xla-bugs.md lists, and how to recognise each in a reduced case."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from xlatools.analysis.flow import Taint
from xlatools.diagnostics import EngineError
from xlatools.engines.base import Description
from xlatools.engines.case import Case
from xlatools.engines.reference import ReferenceEngine
from xlatools.formats.partitioner_dumps import PARTITIONER
from xlatools.harness.trial import Outcome
from xlatools.ir import Computation, Instruction
from xlatools.jobs.fuzz.faults import SECONDS
from xlatools.ops.attributes import ranges
from xlatools.ops.distributed.spread import spread_of
from xlatools.shapes import DType
from xlatools.text import release
from xlatools.values.arrays import are_equal, cast, dtype_of, float_info, in_double, widened
from xlatools.values.deferred import Array, Value, np

_NEWEST = "0.12.2"
"""The newest jaxlib on which the cases in fixtures/known_faults were tried."""


class Step(NamedTuple):
    """An instruction as the reference ran it."""

    within: Computation
    instruction: Instruction
    arrays: Sequence[Value]
    devices: int

    @property
    def dtype(self) -> DType:
        """The type of the first operand."""
        return dtype_of(self.arrays[0])

    def values(self, position: int) -> Array:
        return widened(self.arrays[position])

    def flushed(self, position: int) -> Array:
        """The real parts, with zeros for subnormal numbers."""
        x = self.values(position).real
        return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, 0, x)

    def has(self, key: str, text: str) -> bool:
        return text in self.instruction.attributes.get(key, "")

    def sources(self, positions: slice) -> list[Instruction]:
        """The operands at these positions, and all that they are computed from."""
        return self.within.feeding(self.instruction.operands[positions])

    def is_constant(self, positions: slice = slice(None)) -> bool:
        return all(x.opcode != "parameter" for x in self.sources(positions))


class Known(NamedTuple):
    row: str
    """The first cell of the fault's row in that page."""
    releases: str
    """The releases of jaxlib in which it was seen, oldest first."""
    opcodes: str
    """Empty for any."""
    applies: Callable[[Step], object]
    kinds: str = "mismatch"
    needs_pass: str | None = None
    says: str = ""
    """A pattern for the fault's error message."""
    gives_nan: bool = False
    """True if every wrong element that the fault causes is NaN or infinite."""

    def is_in(self, jaxlib: str) -> bool:
        """A fault lasts from its first release to its last, and on if the last is the newest tried."""
        seen = self.releases.split()
        is_mended = seen[-1] != _NEWEST and release(jaxlib) > release(seen[-1])
        return release(jaxlib) >= release(seen[0]) and not is_mended

    def fits(self, outcome: Outcome, passes: Collection[str]) -> bool:
        """True if the failure has this fault's kind, guilty pass, error and wrong values."""
        outputs = outcome.comparison.outputs if outcome.comparison is not None else ()
        wrong = (x.got for output in outputs if output.is_wrong for x in output.worst)
        return (
            outcome.kind in self.kinds.split()
            and self.needs_pass in (None, *passes)
            and bool(re.search(self.says, outcome.message or ""))
            and not (self.gives_nan and any(np.isfinite(widened(x)) for x in wrong))
        )


def _is_constant_power(step: Step, base: int) -> bool:
    meets = (step.values(0) == base) & (step.values(1) < 0)
    return step.dtype.kind == "signed" and step.is_constant(slice(1, 2)) and bool(meets.any())


def _has_a_high_exponent(step: Step) -> bool:
    """Only the exponent's low 6 bits count, which changes no power of 1 or -1."""
    matters = (step.values(1) >= 64) & (np.abs(step.values(0)) != 1)
    return step.dtype.is_integer and bool(matters.any())


def _overflows_in_a_factor(step: Step) -> bool:
    """The modulus of a complex power is |x|^re(y) times exp(-im(y) arg(x))."""
    if not step.dtype.is_complex:
        return False
    x, y = in_double(step.arrays[0]), in_double(step.arrays[1])
    with np.errstate(all="ignore"):
        logarithms = np.fmax(y.real * np.log(np.abs(x)), -y.imag * np.angle(x))
    return bool((logarithms > np.log(float(float_info(step.dtype.real).max))).any())


def _rounds_otherwise_through_f32(step: Step) -> bool:
    if step.instruction.shape.dtype is not DType.BF16:
        return False
    once, twice = (cast(x, DType.BF16) for x in (step.arrays[0], cast(step.arrays[0], DType.F32)))
    return not are_equal(once, twice)


def _may_overflow_when_folded(step: Step) -> bool:
    dtype = step.instruction.shape.dtype
    if not (dtype.is_integer and step.is_constant()):
        return False
    x, kernel = (np.abs(in_double(array)) for array in step.arrays[:2])
    return bool(x.max(initial=0) * kernel.sum() > dtype.bounds[1])


def _has_a_subnormal(step: Step) -> bool:
    """XLA:CPU computes functions of bf16 in f32, which has the same least normal number."""
    if step.dtype not in (DType.F32, DType.BF16):
        return False
    return bool(((step.flushed(0) == 0) & (step.values(0) != 0)).any())


def _repeats_an_input(step: Step) -> bool:
    inputs = step.instruction.operands[: len(step.arrays) // 2]
    return len(set(inputs)) < len(inputs)


def _has_a_high_unsigned_start(step: Step) -> bool:
    first = len(step.arrays) - step.instruction.shape.rank
    return any(
        dtype_of(x).kind == "unsigned"
        and int(x) >> dtype_of(x).bits - 1
        and step.is_constant(slice(i, i + 1))
        for i, x in enumerate(step.arrays[first:], first)
    )


def _counts_unsigned(step: Step) -> bool:
    return any(x.is_scalar and x.dtype.kind == "unsigned" for x in step.instruction.shape.leaves())


def _has_a_huge_constant_index(step: Step) -> bool:
    first = 2 if step.instruction.opcode == "dynamic-update-slice" else 1
    return any(
        step.is_constant(slice(i, i + 1)) and (step.values(i) >= 1 << 63).any()
        for i in range(first, len(step.arrays))
    )


def _is_packed(dtype: DType) -> bool:
    return dtype is not DType.PRED and dtype.bits < 8


def _is_out_of_range(step: Step) -> bool:
    whole, update, *starts = step.arrays
    room = np.subtract(whole.shape, update.shape)
    return any(not 0 <= int(start) <= last for start, last in zip(starts, room, strict=True))


def _shards_a_loops_result(step: Step) -> bool:
    loops = (x.opcode in ("while", "scan") for x in step.sources(slice(1)))
    return step.has("sharding", "devices") and any(loops)


_ANY_FAILURE = "mismatch error crash"
_COUNTDOWN = "`while` that counts an unsigned constant down"

KNOWN = (
    Known(
        "Integer `power` with an exponent of 64 or more",
        "0.10.2 0.12.1 0.12.2",
        "power",
        _has_a_high_exponent,
    ),
    Known(
        "Integer `power` of a constant -1 to a constant negative exponent",
        "0.10.2",
        "power",
        lambda s: _is_constant_power(s, -1) and s.is_constant(),
        needs_pass="constant_folding",
    ),
    Known(
        "Integer `power` of 0 to a constant -1",
        "0.10.2",
        "power",
        lambda s: _is_constant_power(s, 0),
        needs_pass="algsimp",
    ),
    Known(
        "`scatter` with empty index vectors",
        "0.10.2 0.12.2",
        "scatter",
        lambda s: s.has("scatter_dims_to_operand_dims", "{}"),
        "mismatch error",
    ),
    Known(
        "`popcnt` of a negative `s4`",
        "0.10.2",
        "popcnt",
        lambda s: s.dtype.bits < 8 and (s.values(0) < 0).any(),
    ),
    Known("`mulhi` of `s4`", "0.12.1 0.12.2", "mulhi", lambda s: s.dtype.bits < 8),
    Known(
        "`convert` of `f4e2m1fn` ±6 to an integer",
        "0.10.2 0.12.1 0.12.2",
        "convert",
        lambda s: (
            s.dtype is DType.F4E2M1FN
            and s.instruction.shape.dtype.is_integer
            and (np.abs(s.values(0)) == 6).any()
        ),
    ),
    Known(
        "`convert` of `f64` or `s32` to `bf16`",
        "0.10.2 0.12.1 0.12.2",
        "convert",
        _rounds_otherwise_through_f32,
    ),
    Known(
        "Complex `maximum` and `minimum` with equal real parts",
        "0.10.2 0.12.1 0.12.2",
        "maximum minimum",
        lambda s: (
            s.dtype.is_complex
            and ((s.flushed(0) == s.flushed(1)) & (s.values(0).imag != s.values(1).imag)).any()
        ),
    ),
    Known(
        "Complex `power` of 0 to 1+1i",
        "0.10.2 0.12.1 0.12.2",
        "power",
        lambda s: s.dtype.is_complex and ((s.values(0) == 0) & (s.values(1).imag != 0)).any(),
        gives_nan=True,
    ),
    Known(
        "Complex `acos` of -2.75",
        "0.12.1",
        "acos",
        lambda s: s.dtype.is_complex and ((s.values(0).imag == 0) & (s.values(0).real < -1)).any(),
    ),
    Known(
        "Complex `acos` of -2³¹i",
        "0.12.2",
        "acos",
        lambda s: s.dtype.is_complex and (np.abs(s.values(0)) > 1000).any(),
        gives_nan=True,
    ),
    Known(
        "`concatenate` of integers under 8 bits",
        "0.10.2 0.12.2",
        "concatenate",
        lambda s: _is_packed(s.dtype),
        "mismatch crash",
    ),
    Known(
        "Complex `power` of 604-4415i to itself",
        "0.10.2 0.12.2",
        "power",
        _overflows_in_a_factor,
        gives_nan=True,
    ),
    Known(
        "`round-nearest-afz` and `round-nearest-even` of `f8e3m4`",
        "0.10.2 0.12.2",
        "round-nearest-afz round-nearest-even",
        lambda s: s.dtype is DType.F8E3M4,
        gives_nan=True,
    ),
    Known(
        "`compare` or `bitcast-convert` of a fused constant of integers under 8 bits",
        "0.10.2 0.12.2",
        "compare bitcast-convert",
        lambda s: _is_packed(s.dtype) and any(x.opcode == "constant" for x in s.sources(slice(2))),
        needs_pass="fusion",
    ),
    Known(
        "A tie in `select-and-scatter` with padding",
        "0.10.2 0.12.1 0.12.2",
        "select-and-scatter",
        lambda s: (
            s.has("window", "pad=")
            and s.values(0).ndim > 1
            and np.unique(s.values(0)).size < s.values(0).size
        ),
    ),
    Known(
        "`convolution` of `f8e8m0fnu` with padding",
        "0.12.1",
        "convolution",
        lambda s: s.dtype is DType.F8E8M0FNU and s.has("window", "pad="),
        gives_nan=True,
    ),
    Known(
        "`scatter` that has one array as two of its inputs",
        "0.10.2 0.12.2",
        "scatter",
        _repeats_an_input,
        "mismatch crash hang",
    ),
    Known(
        _COUNTDOWN,
        "0.10.2 0.12.2",
        "while",
        _counts_unsigned,
        needs_pass="while-loop-trip-count-annotator",
    ),
    Known(
        _COUNTDOWN,
        "0.10.2 0.12.2",
        "while",
        _counts_unsigned,
        "error crash",
        says="bad_optional_access",
    ),
    Known(
        "A constant unsigned start of a `dynamic-slice`, with its top bit set",
        "0.10.2 0.12.1",
        "dynamic-slice",
        _has_a_high_unsigned_start,
    ),
    Known(
        "An integer `convolution` of constants that overflows",
        "0.10.2 0.12.2",
        "convolution",
        _may_overflow_when_folded,
        needs_pass="constant_folding",
    ),
    Known(
        "`gather` or a dynamic slice or update of constants, with a `u64` index from 2⁶³ up",
        "0.10.2 0.12.2",
        "gather dynamic-slice dynamic-update-slice",
        _has_a_huge_constant_index,
        needs_pass="constant_folding",
    ),
    Known(
        "Complex `acosh`, `asinh` and `atanh`; on 0.10.2, other inverse and hyperbolic functions too",
        "0.10.2 0.12.2",
        "acosh atanh asinh asin acos sinh cosh",
        lambda s: s.dtype.is_complex,
        "crash",
    ),
    Known(
        "`convert` of a complex constant or `iota` to a real type",
        "0.10.2 0.12.2",
        "convert",
        lambda s: (
            s.dtype.is_complex and not s.instruction.shape.dtype.is_complex and s.is_constant()
        ),
        "crash",
        says="SIGSEGV",
    ),
    Known(
        "`abs` of a complex `iota`",
        "0.10.2 0.12.2",
        "abs",
        lambda s: s.dtype.is_complex and any(x.opcode == "iota" for x in s.sources(slice(1))),
        "crash",
        says=r"algebraic_simplifier\.cc",
    ),
    Known(
        "`atan2` of two zeros or subnormal numbers",
        "0.10.2 0.12.2",
        "atan2",
        lambda s: s.dtype.is_float and ((s.flushed(0) == 0) & (s.flushed(1) == 0)).any(),
        gives_nan=True,
    ),
    Known("`cbrt` of a subnormal `f32` or `bf16`", "0.10.2 0.12.2", "cbrt", _has_a_subnormal),
    Known("`log` of a subnormal `f32`", "0.10.2", "log", _has_a_subnormal),
    Known("`log2` of a subnormal `f32` or `bf16`", "0.12.2", "log2", _has_a_subnormal),
    Known(
        "`divide` of an `f4e2m1fn` constant by a constant 0",
        "0.10.2 0.12.2",
        "divide",
        lambda s: s.dtype is DType.F4E2M1FN and s.is_constant() and not s.values(1).all(),
    ),
    Known(
        "`reduce` of several arrays, of which one has under 8 bits",
        "0.10.2 0.12.2",
        "reduce",
        lambda s: len(s.arrays) > 2 and any(_is_packed(dtype_of(x)) for x in s.arrays),
        "error",
        says=r"reduce_decomposer\.cc",
    ),
    Known(
        "A collective on 2-bit integers, also one that the partitioner makes",
        "0.10.2 0.12.2",
        "",
        lambda s: s.devices > 1 and any(x.dtype.bits == 2 for x in s.instruction.shape.arrays()),
        "mismatch crash",
    ),
    Known(
        "Integer `divide` or `remainder` of constants by 0",
        "0.10.2",
        "divide remainder",
        lambda s: s.dtype.is_integer and s.is_constant() and not s.values(1).all(),
        "crash",
        says="SIGFPE",
    ),
    Known(
        "`gather` with batching dimensions, of a static operand at dynamic indices",
        "0.10.2 0.12.1 0.12.2",
        "gather",
        lambda s: (
            "operand_batching_dims" in s.instruction.attributes
            and not s.sources(slice(1, 2))[-1].shape.is_static
        ),
    ),
    Known(
        "A sharded `pad` with interior or negative padding",
        "0.10.2 0.12.2",
        "pad",
        lambda s: re.search(r"-|_\d+_[1-9]", s.instruction.attributes["padding"]),
        _ANY_FAILURE,
        PARTITIONER,
    ),
    Known(
        "A sharded `reduce-window` with negative padding",
        "0.10.2 0.12.2",
        "reduce-window",
        lambda s: s.has("window", "-"),
        _ANY_FAILURE,
        PARTITIONER,
    ),
    Known(
        "A sharded `slice` with a stride",
        "0.10.2 0.12.2",
        "slice",
        lambda s: any(cut.step > 1 for cut in ranges(s.instruction.attributes["slice"])),
        _ANY_FAILURE,
        PARTITIONER,
    ),
    Known(
        "A sharded `dynamic-update-slice` whose start is out of range",
        "0.10.2 0.12.2",
        "dynamic-update-slice",
        _is_out_of_range,
        needs_pass=PARTITIONER,
    ),
    Known(
        "A sharded `scatter` of several arrays",
        "0.10.2 0.12.2",
        "scatter",
        lambda s: len(s.arrays) > 3,
        "crash",
        says=r"(hlo_sharding|tile_assignment)\.cc",
    ),
    Known(
        "A `gather` whose operand is its own, partly replicated indices",
        "0.10.2 0.12.2",
        "gather",
        lambda s: s.devices > 2 and len(set(s.instruction.operands)) == 1,
        "error",
        PARTITIONER,
    ),
    Known(
        "A `gather` whose index vector is sharded",
        "0.10.2 0.12.2",
        "gather",
        lambda s: s.devices > 1,
        "error",
        PARTITIONER,
        "output_dimension >= 0",
    ),
    Known(
        "Nested `conditional`s on arrays that are sharded differently",
        "0.12.2",
        "conditional",
        lambda s: s.devices > 1,
        "error",
        PARTITIONER,
        "Operand %param",
    ),
    Known(
        "A sharding on a `convert` or `transpose` that leaves a loop's result as it is",
        "0.10.2 0.12.2",
        "convert transpose",
        _shards_a_loops_result,
        "error crash",
        says="tile assignment dimensions|SIGSEGV",
    ),
)


def known_fault(
    case: Case, outcome: Outcome, passes: Collection[str], device: Description
) -> str | None:
    """The row of XLA:CPU's fault that the case shows. Without any of `passes`, the case is right."""
    if device.platform != "cpu" or device.software is None:
        return None
    rows: dict[str, str] = {}
    devices = spread_of(case.module).devices
    jaxlib = device.software.jaxlib
    possible = [x for x in KNOWN if x.is_in(jaxlib) and x.fits(outcome, passes)]

    def observer(within: Computation, x: Instruction, arrays: Sequence[Value], _: Value) -> None:
        for known in possible:
            is_meant = x.opcode in known.opcodes.split() or not known.opcodes
            if is_meant and known.applies(Step(within, x, arrays, devices)):
                rows.setdefault(x.name, known.row)

    with suppress(EngineError):
        ReferenceEngine().observe(case, observer, SECONDS)
    return next((row for name, row in rows.items() if _explains(case, outcome, name)), None)


def _explains(case: Case, outcome: Outcome, name: str) -> bool:
    """True if the instruction feeds a wrong output, or the failure gave no outputs."""
    if outcome.comparison is None:
        return True
    fed = Taint(case.module, lambda op: op.instruction.name == name).outputs
    return any(outcome.comparison.outputs[i].is_wrong for i in fed)
