"""cuBLAS. Its options are in `backend_config`, and layouts change nothing that it computes."""

import re

from xlatools.builder import Builder, Node
from xlatools.passes.library.activations import activated, scaled
from xlatools.passes.library.call import Call, library
from xlatools.shapes import DType

_EPILOGUE = re.compile(r"DEFAULT|(BIAS)?_?(RELU|GELU|SILU)?(_AUX)?")


@library(r"__cublas\$(gemm|lt\$matmul)")
def matmul(b: Builder, call: Call) -> list[Node]:
    """alpha * dot + beta * C, then a bias and ReLU, GELU or SiLU."""
    config = call.config.get("gemm_backend_config", call.config)
    epilogue = _EPILOGUE.fullmatch(config.get("epilogue", "DEFAULT"))
    if epilogue is None or config.get("damax_output") or config.get("scale_mode"):
        raise call.refusal(f"its epilogue or its scaling is not known: {config.get('epilogue')}")
    has_bias, activation, has_aux = epilogue.groups()
    alpha = complex(config.get("alpha_real", 0), config.get("alpha_imag", 0))
    beta, (x, y, *extras), result = config.get("beta", 0), call.operands, call.results[0]
    if len(extras) != bool(beta) + bool(has_bias):
        raise call.refusal(
            f"beta={beta} and its epilogue do not account for {len(extras) + 2} operands"
        )
    wide = DType.F32 if result.dtype.is_float and result.dtype.bits < 32 else result.dtype
    numbers = config["dot_dimension_numbers"]
    axes = {
        f"{side}_{role}_dims": [int(axis) for axis in numbers.get(f"{side}_{role}_dimensions", ())]
        for side in ("lhs", "rhs")
        for role in ("batch", "contracting")
    }
    precisions = config.get("precision_config", {}).get("operand_precision", ())
    precision = "{highest,highest}" if "HIGHEST" in precisions else None
    total = b.op("dot", x, y, shape=result.with_dtype(wide), operand_precision=precision, **axes)
    total = scaled(b, total, alpha)
    if beta:
        total = b.op("add", total, scaled(b, b.convert(extras[0], wide), beta))
    if has_bias:
        # The bias runs along whichever of the two matrix dimensions is contiguous in memory.
        order = next(call.instruction.shape.leaves()).layout.minor_to_major
        axis = next(axis for axis in order if axis >= len(axes["lhs_batch_dims"]))
        bias = b.convert(b.reshape(extras[-1], [result.dims[axis]]), wide)
        total = b.op("add", total, b.broadcast(bias, result.dims, [axis]))
    outputs = [activated(b, total, (activation or "none").lower()), *[total] * bool(has_aux)]
    return [b.convert(output, result.dtype) for output in outputs]


@library(r"__cublas\$triangularSolve")
def triangular_solve(b: Builder, call: Call) -> list[Node]:
    """`triangular-solve`."""
    flags = {key: bool(call.config.get(key)) for key in ("left_side", "lower", "unit_diagonal")}
    transpose = call.config.get("transpose_a", "NO_TRANSPOSE")
    return [b.op("triangular-solve", *call.operands, shape=None, transpose_a=transpose, **flags)]
