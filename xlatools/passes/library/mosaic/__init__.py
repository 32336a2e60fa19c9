"""A Pallas kernel for a TPU as plain HLO: a loop over its grid, with its memory as the loop's state."""

from xlatools.builder import Builder, Node
from xlatools.mosaic import TARGET
from xlatools.passes.library.call import Call, library
from xlatools.passes.library.mosaic.checks import Checks

__all__ = ["Checks", "kernel"]


def kernel(b: Builder, call: Call, checks: Checks | None = None) -> list[Node]:
    """A [Pallas kernel](../kernels.md): a loop over its grid."""
    from xlatools.passes.library.mosaic.grid import called

    return called(b, call, checks or Checks())


library(TARGET, native="tpu")(kernel)
