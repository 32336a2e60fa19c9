"""What the two sides say to each other about code that crosses between HLO and StableHLO."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

SHIELD = "xlatools.shield"
"""The target of a custom call that gives its operand back."""

HIDDEN = "xlatools.hidden."
"""With an opcode after it, the target of a custom call that stands for that opcode."""

REPEATED = "xlatools.repeated."
"""With `R.P` after it, the target of a custom call that stands for what gives result R of the samples.

Its operands take the place of the samples' parameters from P on.
"""

REFUSED = "cannot run this quantised StableHLO: "
"""The start of a refusal that is ours, and not XLA's."""

Dim = int | str
"""A size, an expression such as `2*b`, or `?` for a size that has no name."""


class Port(NamedTuple):
    """What a program asks for one of its parameters or results. XLA's converters lose these."""

    layout: str | None = None
    """An order of dimensions such as `{0,1}`. Without one, the device chooses."""
    memory_kind: str | None = None
    """A memory kind such as `pinned_host`, if the array is not in the device's own memory."""
    is_donor: bool = False
    """True if the compiler may use the argument's memory for any result."""
    is_open: bool | None = None
    """True if the partitioner chooses the sharding. With None, it does unless one is given."""


class Hlo(NamedTuple):
    """HLO text that the installed XLA can parse, with a port for each leaf of its signature."""

    text: str
    parameters: Sequence[Port] = ()
    results: Sequence[Port] = ()
    is_shardy: bool = False


class StableHlo(NamedTuple):
    """The user's own text or bytecode, and what `FromStableHlo` chose in it."""

    code: str | bytes
    platform_index: int = 0
    sizes: Mapping[int, Sequence[int]] | None = None


class Printed(NamedTuple):
    """The StableHLO that a compiler is given for some HLO."""

    text: str
    parameters: Sequence[Port]
    results: Sequence[Port]


class Parameter(NamedTuple):
    """One of the main function's. What is no tensor has no `dims`."""

    element_type: str
    """The element type as MLIR writes it."""
    dims: tuple[Dim, ...] | None
    path: str | None = None
    """The parameter's name in the source program."""


@dataclass(frozen=True)
class Quantisation:
    """An integer `q` stands for `(q - zero_point) * scale`. Types are as MLIR writes them."""

    storage: str
    least: int
    most: int
    expressed: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None
    """The axis along which each index has its own scale and zero point. None for one of each."""


class Converted(NamedTuple):
    text: str | None = None
    """The HLO. None if it was refused, or if it needs sizes for its parameters first."""
    refusal: str | None = None
    parameters: tuple[Parameter, ...] = ()
    result_paths: tuple[str | None, ...] = ()
    module_attributes: Mapping[str, str] = {}
    takes_platform: bool = False
    """True if the code was exported for several platforms, of which one was chosen."""
    ignored: tuple[str, ...] = ()
    """The attributes of unknown dialects, which were left out."""
    ports: tuple[Sequence[Port], Sequence[Port]] = (), ()
    """The parameters' ports, and the results'."""
    jaxlib: str = ""
    """The release that read the code."""
    quantised: Mapping[str, Quantisation] = {}
    """The parameters and results that are storage integers, by names such as `parameter 0`."""
    samples: str | None = None
    """The HLO of a function that has each of the repeated operations once."""
