"""A Pallas kernel for a TPU as plain records: Mosaic's MLIR, which the worker reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

TARGET = "tpu_custom_call"
"""The custom call that holds a kernel."""

DYNAMIC = -(2**63)
"""MLIR's size for a dimension that is known only at run time."""


class Type(NamedTuple):
    element: str
    """The element type as MLIR writes it, such as `bf16`, `i32` or `!tpu.dma_semaphore`."""
    dims: tuple[int, ...] = ()
    space: str | None = None
    """Where a memref lies, such as `vmem`. None for a scalar or a vector."""

    @property
    def is_semaphore(self) -> bool:
        return self.element.endswith("semaphore")


class Value(NamedTuple):
    number: int
    type: Type
    name: str = ""
    """The Python name of one of the kernel's parameters."""


class Block(NamedTuple):
    arguments: tuple[Value, ...] = ()
    operations: tuple[Operation, ...] = ()
    """The operations, without those that have no effect and whose results are not used."""

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


class Operation(NamedTuple):
    name: str
    """Such as `arith.addf`."""
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Any]
    """Numbers, tuples and dicts; a splat is its one number; anything else is MLIR's text."""
    blocks: tuple[Block, ...]
    """One for each region."""
    primitive: str = ""
    """The JAX primitive that the operation comes from, after its scopes."""
    stack: tuple[tuple[str, int], ...] = ()
    """Files and lines, the innermost first."""

    @property
    def is_pure(self) -> bool:
        """True if the operation only makes its results. A load counts as pure."""
        return bool(self.results) and not self.blocks


Kernel = tuple[Operation, ...]
"""The functions of a Mosaic module: the body, and an index map for each blocked operand."""
