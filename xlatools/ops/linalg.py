"""`cholesky`, `triangular-solve` and `fft`, all computed in f64."""

from __future__ import annotations

from collections.abc import Sequence
from math import log2, prod

from xlatools.ops.attributes import boolean, integers, one_of
from xlatools.ops.base import INEXACT, Op, attribute, opcode
from xlatools.ops.errors import Error, any_floats, normwise, of_algorithm
from xlatools.ops.numerics.residuals import Residuals
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role, Rounding
from xlatools.shapes import DType, Shape
from xlatools.text import braced
from xlatools.values.arrays import in_double
from xlatools.values.deferred import Array, np
from xlatools.values.domain import Domain


class _OnSquares(Op):
    lower: bool = attribute(boolean, False)
    role = Role.ARITHMETIC
    rounding = Rounding.ALGORITHM

    def require_square(self, a: Shape) -> None:
        self.check_kind(a, INEXACT)
        if a.rank < 2 or a.dims[-1] != a.dims[-2]:
            raise self.refusal(
                "square", f"{a} is not a square matrix", "make its last two dimensions equal", 0
            )

    def operand_error(self, platform: Platform, x: Array, index: int) -> Array:
        """Both are backward stable, element by element."""
        order = self.operand_shapes[0].dims[-1]
        return np.asarray(np.abs(x) * of_algorithm(platform, self.shape.dtype, order))

    def error(
        self, platform: Platform, operands: Sequence[Array], exact: Array, index: int
    ) -> Error:
        return Error(spread=normwise(exact, (), of_algorithm(platform, self.shape.dtype, 1)))

    def demands(self) -> Needs:
        return [(0, Domain(positive_definite=True))]


@opcode("cholesky")
class Cholesky(_OnSquares):
    """The factor of one triangle, with zeros in the other; NaN if it is not positive definite."""

    trusts_operands = True

    def infer(self, a: Shape) -> Shape:
        self.require_square(a)
        return a

    def evaluate(self, a: Array) -> Array:
        matrices = in_double(a) if self.lower else np.conj(in_double(a).swapaxes(-1, -2))
        factors = np.empty_like(matrices)
        for at in np.ndindex(a.shape[:-2]):
            try:
                factors[at] = np.linalg.cholesky(matrices[at])
            except np.linalg.LinAlgError:
                factors[at] = complex(np.nan, np.nan) if a.dtype.kind == "c" else np.nan
        return factors if self.lower else np.conj(factors.swapaxes(-1, -2))

    def flops(self, a: Shape) -> int:
        return a.size * a.dims[-1] // 3

    @property
    def leaves_open(self) -> str | None:
        return "the other triangle of a Cholesky factor"

    def alternative(self, generator: np.random.Generator, *operands: Array) -> Array:
        (a,), size = operands, operands[0].shape[-1]
        other = np.tri(size, k=-1, dtype=bool)
        return np.where(
            other.T if self.lower else other, any_floats(generator, a), self.evaluate(a)
        )

    def accepts(
        self, platform: Platform, operands: Sequence[Array], results: list[Array], given: list[bool]
    ) -> bool:
        options = {"uplo": ord("L" if self.lower else "U")}
        residuals = Residuals(platform.epsilon(self.shape.dtype), options)
        return residuals.potrf(in_double(operands[0]), in_double(results[0]))


@opcode("triangular-solve")
class TriangularSolve(_OnSquares):
    """The x for which op(a) x = b, or x op(a) = b. Only one triangle of a is read."""

    left_side: bool = attribute(boolean, False)
    unit_diagonal: bool = attribute(boolean, False)
    transpose_a: str = attribute(one_of("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"), "NO_TRANSPOSE")

    def infer(self, a: Shape, b: Shape) -> Shape:
        self.check_same_type(a, b, 1)
        self.require_square(a)
        if b.rank != a.rank or a.dims[:-2] != b.dims[:-2]:
            self.fault(
                "dims", f"{a} and {b} differ in their batch dimensions", "broadcast one of them", 1
            )
        elif b.dims[-2 if self.left_side else -1] != a.dims[-1]:
            lines = "rows" if self.left_side else "columns"
            self.fault(
                "dims", f"{b} must have {a.dims[-1]} {lines}, as {a} has", "check left_side", 1
            )
        return b

    def check_strictly(self) -> None:
        if "transpose_a" not in self.instruction.attributes:
            hint = "add transpose_a=NO_TRANSPOSE"
            self.fault(
                "attribute", "triangular-solve needs the attribute transpose_a", hint, "opcode"
            )

    def evaluate(self, a: Array, b: Array) -> Array:
        from scipy.linalg import get_blas_funcs

        a, x = in_double(a), np.array(in_double(b))
        solve = get_blas_funcs("trsm", (a, x))
        transpose = ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT").index(self.transpose_a)
        for at in np.ndindex(x.shape[:-2]) if x.size else ():
            x[at] = solve(
                1.0, a[at], x[at], not self.left_side, self.lower, transpose, self.unit_diagonal
            )
        return x

    def flops(self, a: Shape, b: Shape) -> int:
        return b.size * a.dims[-1]


@opcode("fft")
class Fft(Op):
    """A Fourier transform of the last one to three dimensions."""

    fft_type: str = attribute(one_of("FFT", "IFFT", "RFFT", "IRFFT"))
    fft_length: tuple[int, ...] = attribute(integers)
    role = Role.ACCUMULATION
    rounding = Rounding.ALGORITHM

    def infer(self, x: Shape) -> Shape:
        kind, lengths = self.fft_type, self.fft_length
        types = (DType.F32, DType.F64) if kind == "RFFT" else (DType.C64, DType.C128)
        if x.dtype not in types:
            self.fault(
                "type", f"{kind} is not defined for {x.dtype}", "use {} or {}".format(*types), 0
            )
        if not 1 <= len(lengths) <= min(3, x.rank) or min(lengths) < 0:
            message = f"fft_length={braced(lengths)} does not suit {x}"
            raise self.refusal(
                "length", message, "give the sizes of its last 1 to 3 dimensions", "fft_length"
            )
        halved = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
        before, after = {"RFFT": (lengths, halved), "IRFFT": (halved, lengths)}.get(
            kind, (lengths, lengths)
        )
        if x.dims[-len(lengths) :] != before:
            message = f"{kind} of length {braced(lengths)} needs last dimensions {list(before)}, not those of {x}"
            self.fault("length", message, "correct fft_length", "fft_length")
        dtype = x.dtype.real if kind == "IRFFT" else x.dtype.complex
        return Shape(dtype, (*x.dims[: -len(lengths)], *after))

    def evaluate(self, x: Array) -> Array:
        if self.shape.size == 0 or x.size == 0:
            return np.zeros(self.shape.dims)
        transform = getattr(np.fft, f"{self.fft_type.lower()}n")
        return np.asarray(transform(in_double(x), self.fft_length, range(-len(self.fft_length), 0)))

    def error(
        self, platform: Platform, operands: Sequence[Array], exact: Array, index: int
    ) -> Error:
        """The error of an FFT, whose every stage spreads its roundings over a whole transform."""
        stages, axes = log2(max(prod(self.fft_length), 2)), range(-len(self.fft_length), 0)
        typical = np.sqrt(np.mean(np.abs(in_double(exact)) ** 2, tuple(axes), keepdims=True))
        return Error(
            spread=(typical + np.abs(exact)) * of_algorithm(platform, self.shape.dtype, stages)
        )

    def flops(self, x: Shape) -> int:
        return int(5 * x.size * log2(max(prod(self.fft_length), 1)))
