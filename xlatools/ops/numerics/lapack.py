"""The LAPACK factorisations that JAX calls on a CPU, through SciPy.

They run in their own precision, because the signs of their vectors depend on it.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xlatools.ir import Instruction
from xlatools.ops.numerics.tridiagonal import perturbed_solution
from xlatools.shapes import DType, Shape
from xlatools.values.arrays import numpy_type
from xlatools.values.deferred import Array, np

Config = Mapping[str, Any]
TYPE_LETTERS = {"s": DType.F32, "d": DType.F64, "c": DType.C64, "z": DType.C128}


class Routine(NamedTuple):
    function: Callable[..., Sequence[Any]]
    """The results for one matrix. None stands for one that was not asked for."""
    operands: int
    results: int
    cost: float
    """The routine's FLOPs for an n by n matrix, over n cubed."""
    in_place: bool = True
    """True if the first result has the shape of the first operand."""
    matrix: int = 0
    """The position of the operand whose leading dimensions are the batch."""
    options: Mapping[str, str | None] = {}
    """The routine's keys in `backend_config`, each with its known letters if it takes one."""

    name: str = ""

    def unknown_option(self, config: Config) -> str | None:
        for key in config:
            letters = self.options.get(key, "")
            if letters is not None and letter(config, key, "?") not in letters:
                return key
        return None

    def batched(
        self, operands: Sequence[Array], shapes: Sequence[Shape], config: Config
    ) -> list[Array]:
        """Raises ValueError if the shapes do not suit the routine."""
        matrices = operands[self.matrix]
        batch = matrices.shape[:-2]
        results = [np.zeros(shape.dims, numpy_type(shape.dtype)) for shape in shapes]
        if any(x.shape[: len(batch)] != batch for x in (*operands, *results)):
            raise ValueError("the batch dimensions differ")
        for at in np.ndindex(batch) if matrices.size else ():
            values = self.function(config, *(operand[at] for operand in operands))
            for result, value in zip(results, values, strict=True):
                if value is not None:
                    if np.shape(value) != result.shape[len(batch) :]:
                        raise ValueError(f"a result has the dimensions {list(np.shape(value))}")
                    result[at] = value
        return results


def _routine(name: str, a: Array) -> Any:
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(COMPLEX_NAMES.get(name, name) if a.dtype.kind == "c" else name, (a,))


def _call(name: str, a: Array, *arguments: Any, **options: Any) -> Any:
    return _routine(name, a)(a, *arguments, **options)


def letter(config: Config, key: str, default: str) -> str:
    """A LAPACK option, which JAX writes as a character code."""
    code = config.get(key)
    return chr(code) if isinstance(code, int) and 0 <= code < 128 else default


def _workspace(a: Array) -> int:
    return 64 * (int(max(a.shape)) + 65)


def _potrf(config: Config, a: Array) -> Any:
    return _call("potrf", a, lower=letter(config, "uplo", "L") == "L", clean=False)


def _getrf(config: Config, a: Array) -> Any:
    lu, pivots, info = _call("getrf", a)
    return lu, pivots + 1, info


def _geqrf(config: Config, a: Array) -> Any:
    return _call("geqrf", a, lwork=_workspace(a))[:2]


def _geqp3(config: Config, a: Array, fixed: Array) -> Any:
    if fixed.any():
        raise ValueError("columns that are fixed in advance are not supported")
    return _call("geqp3", a, lwork=_workspace(a))[:3]


def _orgqr(config: Config, a: Array, tau: Array) -> Any:
    return _call("orgqr", a, tau, lwork=_workspace(a))[:1] if tau.size else [np.eye(*a.shape)]


def _syevd(config: Config, a: Array) -> Any:
    wanted = letter(config, "mode", "V") == "V"
    values, vectors, info = _call("syevd", a, wanted, letter(config, "uplo", "L") == "L")
    return vectors if wanted else None, values, info


def _svd(name: str) -> Callable[[Config, Array], Any]:
    def decompose(config: Config, a: Array) -> Any:
        mode = letter(config, "mode", "A")
        if not np.isfinite(a).all():
            return None, None, None, None, -4
        u, s, vt, info = _call(name, a, compute_uv=mode != "N", full_matrices=mode == "A")
        return (None, s, None, None, info) if mode == "N" else (None, s, u, vt, info)

    return decompose


def _geev(config: Config, a: Array) -> Any:
    left, right = (letter(config, key, "N") == "V" for key in ("compute_left", "compute_right"))
    if not np.isfinite(a).all():
        return [None] * (3 if a.dtype.kind == "c" else 4) + [-4]
    *values, vl, vr, info = _call("geev", a, left, right, lwork=_workspace(a))
    if a.dtype.kind != "c":
        vl, vr = (_unpacked(v, values[1]) if asked else v for v, asked in ((vl, left), (vr, right)))
    return *values, vl if left else None, vr if right else None, info


def _unpacked(vectors: Array, imaginary: Array) -> Array:
    """LAPACK packs the vectors of a conjugate pair as their real and imaginary parts."""
    full = vectors.astype(np.complex128)
    first = np.flatnonzero(imaginary > 0)
    full[:, first] += 1j * vectors[:, first + 1]
    full[:, first + 1] = np.conj(full[:, first])
    return full


def _sytrd(config: Config, a: Array) -> Any:
    return _call("sytrd", a, lower=letter(config, "uplo", "L") == "L", lwork=_workspace(a))


def _gehrd(config: Config, a: Array) -> Any:
    low, high = int(config.get("low", 1)) - 1, int(config.get("high", len(a))) - 1
    return _call("gehrd", a, low, high, lwork=_workspace(a))


def _ormqr(config: Config, a: Array, tau: Array, c: Array) -> Any:
    side = "L" if config.get("left", True) else "R"
    adjoint = ("C" if a.dtype.kind == "c" else "T") if config.get("transpose") else "N"
    return _routine("ormqr", a)(side, adjoint, a[:, : tau.size], tau, c, _workspace(c))[:1]


def _gees(config: Config, a: Array) -> Any:
    wanted = letter(config, "mode", "V") == "V"
    form, count, *values, vectors, _, info = _routine("gees", a)(
        lambda *_: False, a, wanted, lwork=_workspace(a)
    )
    return form, vectors if wanted else None, *values, count, info


def _gtsv(config: Config, below: Array, diagonal: Array, above: Array, b: Array) -> Any:
    """JAX pads the two short diagonals to the length of the main one."""
    if diagonal.size == 1:  # SciPy refuses empty diagonals
        return below, diagonal, above, b / diagonal, int(diagonal[0] == 0)
    low, diagonal, high, x, info = _call("gtsv", below[1:], diagonal, above[:-1], b)
    return np.append(below[0], low), diagonal, np.append(high, above[-1]), x, info


def _perturbed(config: Config, *operands: Array) -> Any:
    return [perturbed_solution(*operands)]


_TRIANGLE, _VECTORS, _SVD = {"uplo": "LU"}, {"mode": "VN"}, {"mode": "ASN"}
_SIDES = {"compute_left": "VN", "compute_right": "VN"}
ROUTINES = {
    "potrf": Routine(_potrf, 1, 2, 1 / 3, options=_TRIANGLE),
    "getrf": Routine(_getrf, 1, 3, 2 / 3),
    "geqrf": Routine(_geqrf, 1, 2, 4 / 3),
    "geqp3": Routine(_geqp3, 2, 3, 4 / 3),
    "orgqr": Routine(_orgqr, 2, 1, 4 / 3),
    "syevd": Routine(_syevd, 1, 3, 9, options=_TRIANGLE | _VECTORS),
    "sytrd": Routine(_sytrd, 1, 5, 4 / 3, options=_TRIANGLE),
    "gehrd": Routine(_gehrd, 1, 3, 10 / 3, options={"low": None, "high": None}),
    "gesdd": Routine(_svd("gesdd"), 1, 5, 21, options=_SVD),
    "gesvd": Routine(_svd("gesvd"), 1, 5, 21, options=_SVD),
    "geev": Routine(_geev, 1, 5, 25, in_place=False, options=_SIDES),
    "gees": Routine(_gees, 1, 6, 25, options=_VECTORS | {"sort": "N"}),
    "ormqr": Routine(_ormqr, 3, 1, 2, in_place=False, options={"left": None, "transpose": None}),
    "gtsv": Routine(_gtsv, 4, 5, 0, matrix=3),
}
COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}
PERTURBED = "tridiagonal_solve_perturbed_ffi"
"""JAX's own routine, which has one name for all types."""


def lapack_target(name: str, dtype: DType) -> str:
    """The target for a routine of ROUTINES on this type: `lapack_cheevd_ffi`."""
    if f"{name}_ffi" == PERTURBED:
        return PERTURBED
    prefix = next(key for key, value in TYPE_LETTERS.items() if value is dtype)
    return f"lapack_{prefix}{COMPLEX_NAMES.get(name, name) if dtype.is_complex else name}_ffi"


def routine_for(target: str) -> tuple[Routine, DType | None] | None:
    if target == PERTURBED:
        return Routine(_perturbed, 4, 1, 0, in_place=False, matrix=3), None
    if not (found := re.fullmatch(r"lapack_([sdcz])\w+_ffi", target)):
        return None
    dtype = TYPE_LETTERS[found[1]]
    for name, routine in ROUTINES.items():
        if lapack_target(name, dtype) == target:
            # Complex eigenvalues come as one array, not as their two parts.
            joined = name in ("geev", "gees") and dtype.is_complex
            return routine._replace(results=routine.results - joined, name=name), dtype
    return None


def is_column_major(call: Instruction) -> bool:
    """True unless the call's layout constraints give a matrix in another order than LAPACK's."""
    constraints = call.attributes.get("operand_layout_constraints", "")
    arrays = re.findall(r"\[([\d,]+)\]\{([\d,]+)", constraints)
    rank = max((dims.count(",") + 1 for dims, _ in arrays), default=0)
    for dims, order in ((dims.split(","), order.split(",")) for dims, order in arrays):
        if len(dims) == rank > 1 and "1" not in dims[-2:] and int(order[0]) == rank - 1:
            return False
    return True
