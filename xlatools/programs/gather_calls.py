"""The dimension numbers of `take`, `take_along_axis`, `torch.gather` and `gather_nd`."""

from typing import NamedTuple

from xlatools.diagnostics import InputError
from xlatools.programs.gather import Axes, GatherNumbers
from xlatools.programs.gather_idioms import Idiom, pattern_error
from xlatools.programs.gather_starts import Starts
from xlatools.shapes import Shape
from xlatools.text import counted


class Reading(NamedTuple):
    """A gather's numbers, and the shapes that its arrays must first be given."""

    numbers: GatherNumbers
    operand: Shape
    """Flattened, or cut to its leading elements."""
    indices: Shape
    """With dimensions of size 1 added or dropped."""
    starts: Starts | None = None
    slices: Axes = ()
    """The operand dimensions that are indexed as `i:i+2`."""


def call_reading(idiom: Idiom, operand: Shape, indices: Shape) -> Reading:
    if idiom.kind == "nd":
        return _gather_nd(idiom, operand, indices)
    if idiom.kind == "list":
        if indices.rank > 1:
            raise _error(idiom, f"the indices {indices} are not a vector", "flatten them")
        indices = indices if indices.rank else indices.with_dims([1])
    if idiom.axis is None and operand.rank != 1:
        operand = operand.with_dims([operand.size])
    axis = idiom.axis or 0
    if not -operand.rank <= axis < operand.rank:
        raise _error(idiom, f"{operand} has no axis {axis}", "count from 0, or from -1 at the end")
    read = _take if idiom.kind in ("take", "list") else _along
    return read(idiom, operand, indices, axis % operand.rank)


def _error(idiom: Idiom, message: str, hint: str) -> InputError:
    return pattern_error(idiom.text, None, message, hint)


def _numbers(
    operand: Shape,
    window: list[int],
    mapped: range,
    vector: int,
    pairs: dict[int, int],
    unused: tuple[int, ...] = (),
) -> GatherNumbers:
    """Slices take all of each dimension that is not mapped, paired or unused."""
    dropped = tuple(sorted((*mapped, *unused)))
    sizes = (min(n, 1) if a in dropped or a in pairs else n for a, n in enumerate(operand.dims))
    batching, paired = tuple(pairs) or None, tuple(pairs.values()) or None
    return GatherNumbers(
        tuple(window), dropped, tuple(mapped), batching, paired, vector, tuple(sizes)
    )


def _batches(idiom: Idiom, most: int) -> dict[int, int]:
    if not 0 <= idiom.batch_dims <= most:
        raise _error(idiom, f"batch_dims cannot be {idiom.batch_dims} here", f"use 0 to {most}")
    return {axis: axis for axis in range(idiom.batch_dims)}


def _take(idiom: Idiom, operand: Shape, indices: Shape, axis: int) -> Reading:
    pairs = _batches(idiom, min(axis, indices.rank))
    added = indices.rank - len(pairs) - 1
    window = [*range(len(pairs), axis), *range(axis + 1 + added, operand.rank + added)]
    numbers = _numbers(operand, window, range(axis, axis + 1), indices.rank, pairs)
    return Reading(numbers, operand, indices)


def _gather_nd(idiom: Idiom, operand: Shape, indices: Shape) -> Reading:
    if not indices.rank or idiom.batch_dims + indices.dims[-1] > operand.rank:
        message = f"the indices {indices} do not end in vectors that fit {operand}"
        raise _error(idiom, message, "their last dimension holds a number for each dimension used")
    vector = indices.rank - 1
    pairs = _batches(idiom, vector)
    mapped = range(len(pairs), len(pairs) + indices.dims[-1])
    window = [*range(vector, vector + operand.rank - mapped.stop)]
    return Reading(_numbers(operand, window, mapped, vector, pairs), operand, indices)


def _along(idiom: Idiom, operand: Shape, indices: Shape, axis: int) -> Reading:
    """In the other dimensions NumPy broadcasts, while PyTorch uses the operand's first elements."""
    if indices.rank != operand.rank:
        message = f"the indices {indices} need {counted(operand.rank, 'dimension')}, like {operand}"
        raise _error(idiom, message, "add one of size 1, as in i[:, None]")
    is_torch, dims = idiom.kind == "torch", list(operand.dims)
    window: list[int] = []
    unused: list[int] = []
    pairs = {}
    for a, (size, count) in enumerate(zip(operand.dims, indices.dims, strict=True)):
        if a == axis:
            continue
        if count != size and (count if is_torch else size) == 1 and size:
            unused.append(a)
        elif count == size or (is_torch and count < size):
            pairs[a], dims[a] = a - len(window), count
        elif count == 1 and not is_torch:
            window.append(a)
        else:
            message = f"dimension {a} has size {size} in {operand}, but {count} in {indices}"
            raise _error(idiom, message, f"only dimension {axis} may differ freely")
    if tuple(dims) != operand.dims:
        operand = operand.with_dims(dims)
    indices = indices.take([a for a in range(indices.rank) if a not in window])
    mapped = range(axis, axis + 1)
    numbers = _numbers(operand, window, mapped, indices.rank, pairs, tuple(unused))
    return Reading(numbers, operand, indices)
