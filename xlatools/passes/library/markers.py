"""Calls that only tell the compiler something."""

from xlatools.builder import Builder, Node
from xlatools.passes.library.call import Call, library


@library(
    "Sharding|xla.sdy.FuncResultSharding|xla.sdy.PropagationBarrier|LayoutConstraint"
    "|annotate_device_placement|MoveToHost|MoveToDevice|PinToDevice|PinToDeviceSram"
    "|AssumeGatherIndicesInBound|GatherScatterIndicesBitpacked"
)
def marker(b: Builder, call: Call) -> list[Node]:
    """The operand, unchanged."""
    return [leaf for x in call.operands for leaf in b.leaves(x)]


@library("AllocateBuffer")
def allocation(b: Builder, call: Call) -> list[Node]:
    """Memory that is yet to be written: zeros."""
    return [b.full(shape) for shape in call.results]
