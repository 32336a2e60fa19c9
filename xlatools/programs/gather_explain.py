"""What a gather or a scatter does, in words, in NumPy and for a few elements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod
from textwrap import fill
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xlatools.ir import Module
from xlatools.ops.indexing import Gather
from xlatools.programs.gather import COMBINERS, Axes, Meaning
from xlatools.programs.gather_windows import Stray, Windows
from xlatools.programs.numeric import batch_position
from xlatools.shapes.memory import unravel
from xlatools.text import counted
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.programs.gather_starts import Starts

_TRACED = 4
_OPERATORS = {"set": "=", "add": "+=", "sub": "-=", "mul": "*="}


class Dimension(NamedTuple):
    """One dimension of a gather's result or a scatter's updates, and the one that it follows."""

    size: int
    source: Literal["indices", "operand"]
    axis: int
    text: str


@dataclass(frozen=True)
class Trace:
    """One element of a gather's result or a scatter's updates, and its place in the operand."""

    index: Axes
    operand_index: Axes | None
    """None if the indices have no values, or if the index is dropped, filled or refused."""
    text: str


@dataclass(frozen=True)
class Explanation:
    opcode: str
    shape: str
    summary: str
    attributes: dict[str, str]
    dimensions: list[Dimension]
    left_out: list[str]
    """What becomes of the operand dimensions that a window does not keep."""
    numpy: str | None
    trace: list[Trace]
    stray_count: int | None
    strays: list[Stray]
    stray_texts: list[str]
    remarks: list[str]
    library: str
    """The library whose meaning the indices have."""
    around: list[str]
    """The steps before and after the op that give them that meaning."""
    starts: str | None
    """The start indices in NumPy, if a pattern builds them from its arrays."""
    jax: str | None
    """The op and its meaning as a call of `jax.lax`, if there is one."""

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "summary": self.summary,
            "attributes": self.attributes,
            "dimensions": [dimension._asdict() for dimension in self.dimensions],
            "numpy": self.numpy,
            "trace": [vars(trace) for trace in self.trace],
            "out_of_range": self.stray_count,
            "out_of_range_examples": [stray._asdict() for stray in self.strays],
            "remarks": self.remarks,
            "library": self.library,
            "around": self.around,
            "starts": self.starts,
            "jax": self.jax,
        }

    def text(self) -> str:
        stacked = "result" if self.opcode == "gather" else "updates u"
        dimensions = [f"{k} (size {d.size}): {d.text}" for k, d in enumerate(self.dimensions)]
        sections = {
            self.summary: [f"{key}={value}" for key, value in self.attributes.items()],
            "The start indices, in NumPy:": [f"starts = {self.starts}"] if self.starts else [],
            f"Around the {self.opcode}, for the meaning in {self.library}:": self.around,
            f"Dimensions of the {stacked}:": dimensions or ["none: it is a scalar"],
            "Other dimensions of x:": self.left_out,
            "In NumPy, for indices in range:": [self.numpy] if self.numpy else [],
            "In JAX:": [self.jax] if self.jax else [],
            "Elements:": [trace.text for trace in self.trace],
            "Indices:": [*self.remarks, *self.stray_texts],
        }
        blocks = [
            "\n".join([fill(title, 80), *map(_indented, lines)])
            for title, lines in sections.items()
            if lines
        ]
        return "\n\n".join(blocks) + "\n"


def _indented(line: str) -> str:
    return fill(line, 80, initial_indent="  ", subsequent_indent="    ", break_long_words=False)


def explain(
    module: Module,
    indices: Array | None = None,
    meaning: Meaning | None = None,
    around: Sequence[str] = (),
    starts: "Starts | None" = None,
    broadcasts: bool = False,
) -> Explanation:
    """Explain a module that `gather` or `scatter` made. Its arguments are called x, i and u.

    If a pattern builds the indices, they are called `starts`. With `broadcasts`, the user's u is
    smaller than the updates that the op takes.
    """
    w = Windows(module, meaning, "starts" if starts else "i")
    count, strays = (None, []) if indices is None else w.strays(indices)
    remarks = []
    if indices is not None:
        broken = w.broken_promises(indices)
        remarks = [
            *w.remarks(indices),
            *(f"{x} is untrue, so XLA may give any result" for x in broken),
        ]
    stray_texts = [
        f"{_vector_text(w, stray.batch)} is {_numbers_text(stray.start)}, "
        + (
            f"which becomes {_numbers_text(stray.clamped)}"
            if stray.clamped
            else f"which is {w.placed(stray.start)[1]}"
        )
        for stray in strays
    ]
    if count == 0:
        stray_texts = ["all are in range"]
    return Explanation(
        w.op.opcode,
        str(module.signature.result),
        _summary(w),
        {key: value for key, value in module.entry.root.attributes.items() if key != "to_apply"},
        _dimensions(w),
        [_left_out(w, axis) for axis in range(w.operand.rank) if axis not in w.window_places],
        _numpy(w, starts.subscript if starts else None),
        [_trace(w, index, indices) for index in _samples(w.stacked.dims)],
        count,
        strays,
        stray_texts,
        remarks,
        w.meaning.library,
        list(around),
        starts.text if starts else None,
        _jax(w, broadcasts),
    )


def _summary(w: Windows) -> str:
    count, size = prod(w.batch_dims), _subscript("", w.sizes).replace(" ", "") if w.sizes else "[]"
    where = f"x = {w.operand} at {'the starts in i' if w.name == 'i' else w.name} = {w.indices}"
    if w.is_gather:
        return f"Reads {counted(count, 'slice')} of size {size} from {where}, giving {w.stacked}."
    how = w.combine or f"the computation {w.op.instruction.attributes['to_apply']}"
    windows = f"{counted(count, 'window')} of size {size} from u = {w.stacked}"
    return f"Writes {windows} into {where}, combining by {how}."


def _dimensions(w: Windows) -> list[Dimension]:
    found = {}
    partners = {paired: axis for axis, paired in w.pairs.items()}
    for axis, place in w.batch_places.items():
        counts = "slices" if w.is_gather else "windows"
        text = f"counts the {counts}, along dimension {axis} of {w.name}"
        if axis in partners:
            text += f" and dimension {partners[axis]} of x together"
        found[place] = Dimension(w.stacked.dims[place], "indices", axis, text)
    for axis, place in w.window_places.items():
        text = f"runs along {'all of ' if w.last_starts[axis] == 0 else ''}dimension {axis} of x"
        if axis in w.mapped:
            is_fixed = w.meaning.from_end and axis not in w.slices  # as in x[i, 1:3]
            text += f", from {_component(w, axis)}"
            text += "" if is_fixed else f" ({_range_text(w, axis)})"
        elif w.last_starts[axis]:
            text += ", from 0"
        found[place] = Dimension(w.stacked.dims[place], "operand", axis, text)
    return [found[place] for place in sorted(found)]


def _left_out(w: Windows, axis: int) -> str:
    if axis in w.pairs:
        return f"{axis}: goes in step with dimension {w.pairs[axis]} of {w.name}"
    if axis in w.mapped:
        return f"{axis}: one element, at {_component(w, axis)} ({_range_text(w, axis)})"
    return f"{axis}: always element 0"


def _range_text(w: Windows, axis: int) -> str:
    last, fate = max(w.last_starts[axis], 0), w.fate((axis,))
    span = f"0 to {last}"
    if fate in ("clamped", "wrapped"):
        return f"{fate} to {span}"
    if w.meaning.from_end and axis not in w.slices:
        span = f"{-last - 1} to {last}"
    return f"{fate} unless {span}"


def _subscript(name: str, items: Iterable[object]) -> str:
    inside = ", ".join(map(str, items))
    return f"{name}[{inside}]" if inside else name


def _numbers_text(numbers: Axes) -> str:
    return str(numbers[0]) if len(numbers) == 1 else _subscript("", numbers)


def _component(w: Windows, axis: int, batch: Sequence[int] | None = None) -> str:
    """The part of i that gives the start in one dimension of x: for one window, or for all."""
    vector, position = w.op.index_vector_dim, w.mapped.index(axis)
    if batch is not None:
        return _vector_text(w, batch, position)
    if vector == w.indices.rank:
        return w.name
    before = ["..."] if vector == w.indices.rank - 1 > 1 else [":"] * vector
    return _subscript(w.name, [*before, position])


def _vector_text(w: Windows, batch: Sequence[int], position: int | str = ":") -> str:
    vector = w.op.index_vector_dim
    part = [position] if vector < w.indices.rank else []
    return _subscript(w.name, [*batch[:vector], *part, *batch[vector:]])


def _jax(w: Windows, broadcasts: bool) -> str | None:
    """The call of `lax`, whose index vectors lie last. No call keeps the last of equal updates."""
    if not w.is_gather and (w.combine is None or w.meaning.last_wins):
        return None
    i, vector, sizes = w.name, w.op.index_vector_dim, [w.operand.dims[axis] for axis in w.mapped]
    if vector != w.indices.rank - 1:
        i = f"{i}[..., None]" if vector == w.indices.rank else f"np.moveaxis({i}, {vector}, -1)"
    if w.outside == "wrap":
        i = f"{i} % np.array({sizes})"
    elif w.meaning.from_end and sizes:
        i = f"{i} + ({i} < 0) * np.array({sizes})"
    mode = "mode='fill'" if w.outside == "fill" else "mode='clip'"
    if w.outside == "fill" and w.meaning.fill_value is not None:
        mode += f", fill_value={w.meaning.fill_value}".replace("inf", "np.inf").replace(
            "nan", "np.nan"
        )
    *lists, batching, paired = w.op.roles
    lists += [batching, tuple(map(w.batch_axes.index, paired))] if batching else []
    numbers = f"lax.{w.op.opcode.title()}DimensionNumbers{tuple(lists)}"
    if isinstance(w.op, Gather):
        return f"lax.gather(x, {i}, {numbers}, {w.op.slice_sizes}, {mode})"
    function = "scatter" if w.combine == "set" else f"scatter_{w.combine}"
    u = f"np.broadcast_to(u, {w.stacked.dims})" if broadcasts else "u"
    return f"lax.{function}(x, {i}, {u}, {numbers}, {mode})"


def _numpy(w: Windows, index: str | None) -> str | None:
    """An expression for a gather, or a statement for a scatter. `index` is a pattern's own."""
    if index:
        return f"x[{index}]" if w.is_gather else _statement(w, index, "u")
    if (w.batch_axes and not w.mapped) or min(w.last_starts, default=0) < 0:
        return None
    windows = [axis for axis in w.mapped if axis in w.window_places]
    sliding = [axis for axis in windows if w.sizes[axis] != 1]
    units = sorted(w.window_places[axis] for axis in windows if axis not in sliding)
    units_text = units[0] if len(units) == 1 else tuple(units)
    plain = [axis for axis in w.window_places if axis not in windows]
    first = batch_position([axis for axis in range(w.operand.rank) if axis not in plain])
    places = [w.window_places[axis] for axis in (*plain, *sliding)]
    places[first:first] = w.batch_places.values()
    index = _numpy_index(w)
    if w.is_gather:
        x = "x"
        if sliding:
            sizes = [w.sizes[axis] for axis in sliding]
            x = f"np.lib.stride_tricks.sliding_window_view(x, {sizes}, {sliding})"
        picked = _transposed(f"{x}[{index}]", [places.index(place) for place in sorted(places)])
        return f"np.expand_dims({picked}, {units_text})" if units else picked
    u = f"u.squeeze({units_text})" if units else "u"
    u = _transposed(u, [*map(sorted(places).index, places)])
    return None if sliding else _statement(w, index, u)


def _statement(w: Windows, index: str, u: str) -> str | None:
    if w.combine is None:
        return None
    ufunc = COMBINERS[w.combine]
    if w.keeps_last:
        return f"x[{index}] {_OPERATORS[w.combine]} {u}"
    return f"np.{ufunc}.at(x, np.s_[{index}], {u})" if ufunc else f"x[{index}] = {u}"


def _numpy_index(w: Windows) -> str:
    items = []
    for axis, size in enumerate(w.sizes):
        if axis in w.mapped:
            items.append(_component(w, axis))
        elif axis in w.pairs:
            after = len(w.batch_axes) - 1 - w.batch_axes.index(w.pairs[axis])
            column = [":", *["None"] * after] if after else []
            items.append(_subscript(f"np.arange({w.operand.dims[axis]})", column))
        elif axis in w.window_places:
            items.append(f":{size}" if w.last_starts[axis] else ":")
        else:
            items.append("0")
    while items[-1:] == [":"]:
        items.pop()
    return ", ".join(items) or "..."


def _transposed(array: str, order: list[int]) -> str:
    return array if order == sorted(order) else f"{array}.transpose{tuple(order)}"


def _samples(dims: Axes) -> list[Axes]:
    """The first and the last element, and some between."""
    size = prod(dims)
    flats = sorted({k * (size - 1) // (_TRACED - 1) for k in range(_TRACED)}) if size else []
    return [tuple(unravel(flat, dims)) for flat in flats]


def _trace(w: Windows, index: Axes, indices: Array | None) -> Trace:
    batch = tuple(index[place] for place in w.batch_places.values())
    places = w.window_places | {axis: w.batch_places[paired] for axis, paired in w.pairs.items()}
    offsets = [index[places[axis]] if axis in places else 0 for axis in range(w.operand.rank)]
    terms = [
        _component(w, axis, batch) + (f" + {offset}" if offset else "")
        if axis in w.mapped
        else offset
        for axis, offset in enumerate(offsets)
    ]
    name, arrow = ("result", "=") if w.is_gather else ("u", "->")
    text = f"{_subscript(name, index)} {arrow} {_subscript('x', terms)}"
    if indices is None:
        return Trace(index, None, text)
    vector = w.vector_at(indices, batch)
    placed, fate = w.placed(vector)
    if placed is None:
        return Trace(index, None, f"{text}, {fate}")
    if w.is_superseded(indices, batch):
        return Trace(index, None, f"{text}, dropped for a later update")
    starts = dict(zip(w.mapped, placed, strict=True))
    target = tuple(starts.get(axis, 0) + offset for axis, offset in enumerate(offsets))
    return Trace(index, target, f"{text} = {_subscript('x', target)}{f', {fate}' if fate else ''}")
