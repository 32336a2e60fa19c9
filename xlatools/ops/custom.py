"""`custom-call`. LAPACK and the gamma functions have a meaning here; passes/library has the rest."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xlatools.ir import Computation, Instruction
from xlatools.ir.config import backend_config, parse_config
from xlatools.ir.strings import unquote
from xlatools.ops.attention_lengths import ATTENTION, lengths_in_range
from xlatools.ops.base import Op, attribute, callee, callees, opcode
from xlatools.ops.errors import Error, any_floats, normwise, of_algorithm
from xlatools.ops.numerics.lapack import is_column_major, routine_for
from xlatools.ops.numerics.phases import (
    other_eigenvectors,
    other_schur_form,
    other_singular_vectors,
)
from xlatools.ops.numerics.residuals import Residuals
from xlatools.ops.platforms import Platform
from xlatools.ops.traits import Needs, Role, Rounding, started_result
from xlatools.shapes import Shape
from xlatools.values.arrays import cast, dtype_of, flatten, in_double, unflatten
from xlatools.values.deferred import Array, Value, np
from xlatools.values.domain import DISTINCT, Domain

TENSTORRENT_MARKERS = ("tt.mark_argument", "tt.sharding_constraint", "tt.weight_dtype_override")
NEURON_MARKERS = (
    "AwsNeuronModuleMarkerStart-Forward",
    "AwsNeuronModuleMarkerEnd-Forward",
    "AwsNeuronTransferWithStaticRing",
    "TorchNeuronStartBackward",
)
TORCH_MARKER = "xla_mark_tensor"

_BOOKKEEPING = (
    *TENSTORRENT_MARKERS,
    *NEURON_MARKERS,
    TORCH_MARKER,
    "AllocateBuffer",
    "AssumeGatherIndicesInBound",
    "ConcatBitcast",
    "GatherScatterIndicesBitpacked",
    "LayoutConstraint",
    "SPMD",
    "Sharding",
    "xla.sdy.",
)
"""How the targets begin of the custom calls that compute nothing and move nothing."""

_MOVING = (*_BOOKKEEPING, "annotate_device_placement", "MoveTo", "Pin", "Unpin")
_PRODUCTS = ("__cublas$", "__cudnn$conv", "__onednn$matmul")
_FACTORISING = ("potrf", "trsm", "cholesky", "triangularsolve")
_TWO_SIDED = ("syevd", "sytrd", "gehrd", "gesdd", "gesvd", "geev", "gees")
_CALLBACK = re.compile(r"xla_(ffi_|buffer_)?(partitioned_)?python_[a-z]+_callback\w*")
_GAMMA = re.compile(r"(cpu|cu|hip)_(lgamma|digamma)_ffi")
_OTHER_PHASES = re.compile(r"\w+solver_(syev[dj]|gesvd[jp]?|gesdd)(_ffi)?|Eigh(Tpu)?")
"""Libraries whose vectors need not have the signs of LAPACK's."""

_WORKSPACE_OF_BYTES = ("__cublas$", "__cudnn$", "__onednn$", "te_")
"""How the targets begin whose vectors of bytes, after the first result, are workspaces."""

_SOLVER = r"(?:lapack_[sdcz]|(?:cu|hip)(?:solver|blas)_)"
_WORKSPACES = {
    r"__nop|__custom_kernel_fusion\$workspace": slice(None),
    r"__cub\$DeviceRadixSort\w*|xla\.gpu\.ext\.cub_sort_\w+": slice(-1, None),
    r"__cusolver\$cholesky|lapack_[cz]gees": slice(1, 2),
    r"lapack_[sd]geev": slice(3),
    r"lapack_[cz]geev": slice(2),
    _SOLVER + r"((or|un)gqr|potrf|geqrf_batched)": slice(2, None),
    _SOLVER + r"(getrf(_batched)?|geqrf|gehrd|(sy|he)ev[dj])": slice(3, None),
    _SOLVER + r"((sy|he)trd|ges(vdj?|dd))": slice(5, None),
}
"""The places of other calls' workspaces among their results. Calls that end in _ffi have none."""

REPORT = "xlatools.report"
"""The target of a call that gives its operand to whoever runs the module, and returns it."""

ANY_PHASES = '{any_phases="true"}'
"""The `frontend_attributes` of a syevd or a gesdd that stands for one of those."""

_STATED_FLOPS = re.compile(r'\{stated_flops="(\d+)"\}')
_COST_ESTIMATE = re.compile(r'"cost_estimate\\?"\s*:\s*\{[^}]*?"flops\\?"\s*:\s*\\?"?(\d+)')
"""What a Pallas kernel's author states."""


def stating_flops(call: Instruction, flops: int) -> Instruction:
    """The call, marked with the arithmetic that it is to count as."""
    return call.adding(frontend_attributes=f'{{stated_flops="{flops}"}}')


def is_callback(instruction: Instruction) -> bool:
    """True if the instruction calls Python on the host."""
    return instruction.opcode == "custom-call" and bool(_CALLBACK.fullmatch(instruction.target))


def unknown_option(instruction: Instruction) -> str | None:
    """Why a call that has a meaning here cannot be evaluated as it is written."""
    found = routine_for(instruction.target)
    if not found and not _GAMMA.fullmatch(instruction.target):
        return None
    config = parse_config(unquote(instruction.attributes.get("backend_config", "")))
    if config is None:
        return "its backend_config is neither JSON nor an MLIR dictionary"
    if key := found[0].unknown_option(config) if found else next(iter(config), None):
        return f"the meaning of {key} = {config[key]} is not known"
    if found and not is_column_major(instruction):
        return "its operand_layout_constraints are not the library's"
    return None


def is_bookkeeping(instruction: Instruction) -> bool:
    return instruction.opcode == "custom-call" and instruction.target.startswith(_BOOKKEEPING)


def workspaces(instruction: Instruction) -> Sequence[Shape]:
    """The results of a library call that are only memory for it to work in."""
    if not (target := instruction.target):
        return ()
    results = list(started_result(instruction).leaves())
    if target.startswith(_WORKSPACE_OF_BYTES):
        return [x for x in results[1:] if str(x.dtype) in ("s8", "u8") and x.rank == 1]
    places = (each for pattern, each in _WORKSPACES.items() if re.fullmatch(pattern, target))
    return results[next(places, slice(0))]


def _gamma_function(name: str, x: Array) -> Array:
    from scipy import special

    x = in_double(x)
    return (
        special.digamma(x)
        if name == "digamma"
        else np.where(np.isinf(x), np.inf, special.gammaln(x))
    )


def _quoted(text: str) -> str:
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        raise ValueError("a name in double quotes")
    return text[1:-1]


@opcode("custom-call")
class CustomCall(Op):
    """A call of a function outside the module."""

    custom_call_target: str = attribute(_quoted)
    called_computations: tuple[Computation, ...] = callees()
    to_apply: Computation = callee(None)
    hints = (
        "api_version",
        "batch_group_count",
        "custom_call_has_side_effect",
        "dim_labels",
        "feature_group_count",
        "literal",
        "operand_layout_constraints",
        "operand_precision",
        "output_to_operand_aliasing",
        "padding_type",
        "schedule",
        "window",
    )
    takes_tuples = needs_shape = True
    role = Role.OPAQUE
    rounding = Rounding.ALGORITHM
    mixes_types = reads_bits = trusts_operands = True

    def infer(self, *operands: Shape) -> Shape:
        found = routine_for(self.custom_call_target)
        if found:
            routine, dtype = found
            results = self.shape.arrays()
            if (len(operands), len(results)) != (routine.operands, routine.results):
                message = f"{self.custom_call_target} takes {routine.operands} and gives {routine.results} arrays"
                self.fault(
                    "lapack", message, "use the signature that JAX emits", "custom_call_target"
                )
            elif (a := operands[routine.matrix]).dtype is not (dtype or a.dtype) or a.rank < 2:
                message = f"{self.custom_call_target} takes matrices of {dtype or a.dtype}, not {a}"
                self.fault(
                    "lapack", message, "the letter after lapack_ names the type", routine.matrix
                )
            elif routine.in_place:
                self.check_is(results[0], operands[0], "the first result", "shape", "lapack")
        elif _GAMMA.fullmatch(self.custom_call_target):
            if len(operands) != 1 or not operands[0].dtype.is_float:
                message = f"{self.custom_call_target} takes one array of floats"
                raise self.refusal(
                    "operands", message, "use the signature that JAX emits", "opcode"
                )
            self.check_is(self.shape, operands[0], "the result", "shape")
        return self.shape

    def evaluate(self, *operands: Value) -> Value:
        if self.context.outside and (answer := self.context.outside(self, operands)):
            return answer[0]
        if gamma := _GAMMA.fullmatch(self.custom_call_target):
            return _gamma_function(gamma[2], operands[0])
        found = routine_for(self.custom_call_target)
        if found is None:
            raise self.unsupported(
                f"the meaning of the custom call {self.custom_call_target} is not known"
            )
        try:
            results = found[0].batched(
                operands, self.shape.arrays(), backend_config(self.instruction)
            )
        except MemoryError:
            raise
        except Exception as error:  # each of SciPy's wrappers has a class of its own
            raise self.unsupported(
                f"the shapes do not suit {self.custom_call_target}: {error}"
            ) from None
        return tuple(results) if self.shape.is_tuple else results[0]

    def flops(self, *operands: Shape) -> int:
        marks = self.instruction.attributes.get("frontend_attributes", "")
        config = self.instruction.attributes.get("backend_config", "")
        if stated := _STATED_FLOPS.fullmatch(marks) or _COST_ESTIMATE.search(config):
            return int(stated[1])
        found = routine_for(self.custom_call_target)
        return int(found[0].cost * operands[0].size * min(operands[0].dims[-2:])) if found else 0

    def operand_error(self, platform: Platform, x: Array, index: int) -> Array:
        """LAPACK runs in the call's own type, so a changed operand draws its errors anew.

        Those that transform their matrix from both sides are exact for one that differs by a share of
        its norm. The others, and the factors that they pack together, keep each element's scale.
        """
        found = routine_for(self.custom_call_target)
        axes = (-2, -1) if found and found[0].name in _TWO_SIDED else ()
        return normwise(x, axes, self.relative_error(platform, x, self.operand_shapes[index]))

    def error(
        self, platform: Platform, operands: Sequence[Array], exact: Array, index: int
    ) -> Error:
        return Error(
            spread=normwise(
                exact, (), self.relative_error(platform, exact, self.shape.arrays()[index])
            )
        )

    def relative_error(self, platform: Platform, x: Array, shape: Shape) -> float:
        terms = x.shape[-1] if x.ndim and routine_for(self.custom_call_target) else 1
        return of_algorithm(platform, shape.dtype, terms)

    def accepts(
        self, platform: Platform, operands: Sequence[Array], results: list[Array], given: list[bool]
    ) -> bool | None:
        if not (found := routine_for(self.custom_call_target)):
            return None
        epsilon = platform.epsilon(self.operand_shapes[0].dtype)
        test = Residuals(epsilon, backend_config(self.instruction), given).test_for(found[0].name)
        a = operands[0]
        if test is None or not a.size or not np.isfinite(a).all():
            return None
        if found[0].name != "geqrf":  # the others end with a status, which tells of a failure
            status = self.evaluate(cast(a, self.operand_shapes[0].dtype))[-1]
            if status.any() or results[-1].any():
                return None
        return test(*(in_double(x) if dtype_of(x).is_inexact else x for x in (a, *results)))

    @property
    def leaves_open(self) -> str | None:
        if "potrf" in self.custom_call_target:
            return "what a failed Cholesky factorisation leaves in its matrix"
        if "gees" in self.custom_call_target:
            return "the signs or phases of Schur vectors"
        is_open = self.has_any_phases or _OTHER_PHASES.fullmatch(self.custom_call_target)
        if is_open:
            return "the signs or phases of eigenvectors and singular vectors"
        return "what LAPACK makes of a NaN" if routine_for(self.custom_call_target) else None

    @property
    def has_any_phases(self) -> bool:
        return self.instruction.attributes.get("frontend_attributes") == ANY_PHASES

    def any_results(
        self, generator: np.random.Generator, operands: Sequence[Array], lost: Array
    ) -> Value:
        """With arbitrary factors, pivots and statuses for the matrices of the batch that are lost."""
        results, order = [], max(self.operand_shapes[0].dims[-2:])
        for x in flatten(self.evaluate(*operands)):
            is_inexact = dtype_of(x).is_inexact
            arbitrary = (
                any_floats(generator, x)
                if is_inexact
                else generator.integers(order + 1, size=x.shape)
            )
            results.append(
                np.where(lost.reshape(lost.shape + (1,) * (x.ndim - lost.ndim)), arbitrary, x)
            )
        return unflatten(self.shape, results)

    def alternative(self, generator: np.random.Generator, *operands: Value) -> Value:
        found = routine_for(self.custom_call_target)
        if found and (lost := ~np.isfinite(operands[found[0].matrix]).all((-2, -1))).any():
            return self.any_results(generator, operands, np.asarray(lost))
        if "potrf" in self.custom_call_target:
            factors, statuses = self.evaluate(*operands)
            failed = (statuses != 0)[..., None, None]
            arbitrary = np.where(failed, any_floats(generator, factors), factors)
            return (arbitrary, statuses) if failed.any() else None
        if "gees" in self.custom_call_target:
            form, vectors, *rest = self.evaluate(*operands)
            return (*other_schur_form(generator, form, vectors), *rest)
        if not self.has_any_phases:
            return None
        results = list(self.evaluate(*operands))
        if "gesdd" in self.custom_call_target:
            results[2:4] = other_singular_vectors(generator, *results[2:4])
        else:
            results[0] = other_eigenvectors(generator, results[0])
        return tuple(results)

    @property
    def is_unrepeatable(self) -> bool:
        return self.custom_call_target == "GetRngSeed"

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        target, positions = self.custom_call_target, range(len(self.operand_shapes))
        if target == "TopK" or "RadixSort" in target:
            return [(0, DISTINCT)]
        if target.startswith(ATTENTION):
            return lengths_in_range(self)
        if any(word in target.lower() for word in _FACTORISING):
            # The older calls take their options first, as scalars.
            matrices = (i for i, shape in enumerate(self.operand_shapes) if shape.rank >= 2)
            return [(next(matrices, 0), Domain(positive_definite=True))]
        if results and target.startswith(_PRODUCTS):
            return [(i, results[0].sign) for i in positions]
        if target.startswith(_MOVING):
            each = list(results) * len(positions) if len(results) == 1 else results
            return list(zip(positions, each, strict=False))
        return []
