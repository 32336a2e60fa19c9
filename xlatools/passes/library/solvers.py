"""LAPACK and cuSOLVER."""

from xlatools.builder import Builder, Node
from xlatools.ops.lapack import letter
from xlatools.passes.library.call import Call, library


@library("lapack_[sdcz]trsm_ffi", native="cpu")
def lapack_trsm(b: Builder, call: Call) -> list[Node]:
    """`triangular-solve`."""
    a, right, *alpha = call.operands
    if alpha:
        right = b.op("multiply", right, b.broadcast(alpha[0], right.shape.dims))
    transposes = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}
    solution = b.op(
        "triangular-solve",
        a,
        right,
        left_side=letter(call.config, "side", "L") == "L",
        lower=letter(call.config, "uplo", "L") == "L",
        unit_diagonal=letter(call.config, "diag", "N") == "U",
        transpose_a=transposes[letter(call.config, "trans_x", "N")],
    )
    return [solution]
