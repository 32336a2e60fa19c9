"""The VALUEs and the numbers of a gather or a scatter, with what a paste or a pattern adds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from xlatools.diagnostics import InputError, Note, read_each
from xlatools.files import decode, read_bytes
from xlatools.ir import Module
from xlatools.ops.indexing import PROMISES
from xlatools.programs.gather import (
    COMBINERS,
    GatherNumbers,
    Meaning,
    ScatterNumbers,
    assumed_indices,
    assumed_operand,
    selected,
)
from xlatools.shapes import DType, Shape
from xlatools.text import counted, listed
from xlatools.values.promotion import Operand, promote
from xlatools.values.specs import Filled, ValueSpec, is_array_file, read_value

if TYPE_CHECKING:
    from xlatools.programs.gather_idioms import Idiom
    from xlatools.programs.gather_paste import Pasted

Numbers = TypeVar("Numbers", GatherNumbers, ScatterNumbers)

ROLES = ("the operand", "the indices", "the updates")
_TEXT_FILES = (".hlo", ".mlir", ".jaxpr", ".txt", ".log")


class Column(NamedTuple):
    """One of the arrays that the indices are stacked from, as for `x[i, j]`."""

    value: ValueSpec
    shape: Shape
    """With the dimensions that the pattern adds, as in `i[:, None]`."""


class Given(Generic[Numbers]):
    """The values and the numbers, with what a paste or a pattern adds to them."""

    def __init__(
        self,
        opcode: str,
        values: Sequence[object],
        numbers: Numbers,
        like: str | None,
        source: str | None,
        folder: str,
    ) -> None:
        self.roles = ROLES[: 2 if opcode == "gather" else 3]
        self.numbers: Numbers = numbers
        self.notes: list[Note] = []
        self.columns: tuple[Column, ...] = ()
        self.stated: Shape | None = None
        self.idiom: Idiom | None = None
        self.pasted: Pasted | None = None
        self.meaning = Meaning()
        if source is None and like is None:
            values, source = _without_paste(values, folder)
        _require_one_source(numbers, like, source)
        if source is not None:
            from xlatools.jobs.indexing_sources import read_source

            self.pasted = read_source(opcode, source, folder)
            self.numbers = overlaid(type(numbers)(**self.pasted.numbers), numbers)
            self.notes += self.pasted.notes
            self.meaning = self.pasted.meaning
            if not values and numbers == type(numbers)():
                self.stated = self.pasted.result
        if like is not None:
            from xlatools.programs.gather_idioms import JAX, read_idiom

            self.idiom = read_idiom(like)
            if opcode == "scatter" and self.idiom.kind == "subscript" and not self.idiom.combine:
                self.idiom = replace(self.idiom, meaning=JAX)  # with --combine, it is x.at[i]
            self.meaning = self.idiom.meaning
            promised = {key: True for key in self.idiom.promises if hasattr(numbers, key)}
            self.numbers = replace(numbers, **promised)  # type: ignore[arg-type]
        specs = read_each(values, lambda value: read_value(value, folder))
        number = self.idiom.number if self.idiom and opcode == "scatter" else None
        if number and not (len(specs) > 2 and specs[-1].label == number):
            specs.append(read_value(number))
        specs = self.stacked(opcode, specs)
        if len(specs) > len(self.roles) or (len(specs) < len(self.roles) and not self.pasted):
            message = f"got {counted(len(values), 'value')} for {listed(self.roles)}"
            hint = "give each as data, or as a shape such as 'f32[3,4]'"
            if not values:
                hint += f"; or paste the {opcode}, or pipe it to -"
            elif number:
                hint = f"the pattern's {number} stands for the updates"
            raise InputError("usage", message, hint)
        if self.pasted:
            specs += self.stand_ins(self.pasted, [spec.shape for spec in specs])
        for spec, role in zip(specs, self.roles, strict=True):
            _require_bounded(spec.shape, role)
        self.specs = tuple(specs)

    def stacked(self, opcode: str, specs: list[ValueSpec]) -> list[ValueSpec]:
        """With one value for the indices, if there is one for each name of `x[i, j]`."""
        count: int = len(specs) - len(self.roles) + 1
        if self.idiom is None or count < 2:
            return specs
        from xlatools.programs.gather_idioms import expanded
        from xlatools.programs.gather_like import index_arrays, with_plain_names
        from xlatools.programs.numeric import broadcast_dims

        if count != len(arrays := index_arrays(self.idiom)):
            return specs
        values = specs[1 : 1 + count]
        self.columns = tuple(
            Column(value, expanded(self.idiom.text, array, value.shape))
            for value, array in zip(values, arrays, strict=True)
        )
        self.idiom = with_plain_names(self.idiom)
        if len({value.is_random for value in values}) > 1:
            message = "some of the indices are data, and some are only shapes"
            raise InputError("usage", message, "give them all in one way")
        for value in values:
            if not value.shape.dtype.is_integer:
                message = f"the indices {value.label} are {value.shape.dtype}, not integers"
                raise InputError(f"{opcode}.I2", message, "give positions, as integers")
        dims: Sequence[int] = broadcast_dims([column.shape for column in self.columns])
        # Each array indexes on its own, so plain numbers do not follow a narrow neighbour.
        dtype = promote([replace(Operand.of(value), origin="typed") for value in values])
        shape = Shape(dtype, (*dims, count))
        fill = "random" if values[0].is_random else "columns"  # stacked only when it is run
        return [specs[0], ValueSpec(str(shape), Filled(shape, fill)), *specs[1 + count :]]

    @property
    def pasted_shapes(self) -> list[Shape | None]:
        shapes = [*(self.pasted.shapes if self.pasted else ()), None, None, None][:3]
        if self.pasted and self.pasted.opcode == "scatter":
            shapes[0] = shapes[0] or self.pasted.result
        return shapes

    def stand_ins(self, pasted: Pasted, given: list[Shape]) -> list[ValueSpec]:
        """Random values for those that are missing, in the paste's shapes or in ones that fit."""
        known = [*given, *self.pasted_shapes[len(given) :]]
        operand, indices, updates = known
        n = self.numbers if isinstance(self.numbers, GatherNumbers) else self.numbers.as_gather()
        result = pasted.result if pasted.opcode == "gather" else updates
        if None in (operand, indices) and None in (n.offset_dims, n.start_index_map):
            message = "the text has no shapes, and too few numbers to tell them"
            raise InputError("usage", message, f"give {listed(self.roles)} too, as in 'f32[3,4]'")
        indices = indices or assumed_indices(n, operand, result)
        operand = operand or assumed_operand(n, indices, result.dtype if result else DType.F32)
        length = len(n.start_index_map or ())
        has_vectors = indices.dims[-1:] == (length,) or (indices.rank > 0 and length > 1)
        if n.index_vector_dim is None and pasted.vector_is_last and has_vectors:
            n = replace(n, index_vector_dim=indices.rank - 1)
            self.numbers = replace(self.numbers, index_vector_dim=n.index_vector_dim)
        shapes = [operand, indices]
        if pasted.opcode == "scatter":
            shapes.append(updates or selected(operand, indices, n.completed(operand, indices)))
        assumed = [
            f"{x} for {r}" for x, r, k in zip(shapes, self.roles, known, strict=False) if not k
        ]
        if assumed:
            text = f"the text lacks shapes, so this assumes {listed(assumed)}; VALUEs override that"
            self.notes.append(Note("assumed", text))
        return [ValueSpec(str(x), Filled(x, "random")) for x in shapes[len(given) :]]

    def reading(self, operand: Shape, indices: Shape) -> tuple[GatherNumbers, Shape, Shape]:
        from xlatools.programs.gather_like import reading

        assert self.idiom is not None
        read = reading(self.idiom, operand, indices)
        for role, old, new in zip(self.roles, (operand, indices), read[1:], strict=False):
            is_put_back = role == ROLES[0] and self.roles == ROLES  # by a scatter's module
            if old.dims != new.dims and not is_put_back:
                verb = "reshaped" if old.size == new.size else "cut"
                self.notes.append(Note("reshaped", f"{verb} {role} from {old} to {new}"))
        return read

    def combiner(self, option: str | None) -> str | Module:
        if self.idiom and self.idiom.combine:
            if option not in (None, self.idiom.combine):
                message = f"{self.idiom.text} combines by {self.idiom.combine}, not by {option}"
                raise InputError("usage", message, "drop --combine")
            return self.idiom.combine
        if option is not None or self.pasted is None:
            self.notes = [note for note in self.notes if note.kind != "combiner"]
            return "set" if option is None else option
        found = self.pasted.combine
        if self.pasted.lacks and not all(spec.is_random for spec in self.specs):
            message = f"the text lacks the combiner {self.pasted.lacks}, so the result is unknown"
            raise InputError("from.combiner", message, "paste it too, or choose --combine")
        if found is None:
            text = "the text lacks the combiner, so this assumes set; --combine chooses another"
            self.notes.append(Note("combiner", text))
        elif isinstance(found, Module):
            from xlatools.verify import verify

            if errors := [finding for finding in verify(found) if finding.is_error]:
                raise InputError.of(errors)
        elif found not in COMBINERS:
            message = f"the scatter combines by {found}, which a fragment cannot bring along"
            hint = "give the whole HLO or StableHLO module, or choose --combine"
            raise InputError("from.combiner", message, hint)
        return found or "set"


def _without_paste(values: Sequence[object], folder: str) -> tuple[Sequence[object], str | None]:
    """The VALUEs, and the paste or the file of one that stands among them."""
    words = [value for value in values if isinstance(value, str)]
    if len(values) == 1 and words and not is_array_file(words[0]):
        paths = words[0], words[0].rpartition(":")[0]
        exists = any(p == "-" or (p and os.path.exists(os.path.join(folder, p))) for p in paths)
        if exists or words[0].endswith(_TEXT_FILES):
            return [], words[0]
    pieces = [word for word in words if _holds_paste(word, folder)]
    rest = [value for value in values if not (isinstance(value, str) and value in pieces)]
    return rest, " ".join(pieces) or None


def _holds_paste(word: str, folder: str) -> bool:
    path = os.path.join(folder, word)
    if word.endswith(_TEXT_FILES) and os.path.isfile(path):
        word = decode(read_bytes(path)) or ""
    if "_" not in word and "Numbers" not in word:  # spares plain VALUEs an import
        return False
    from xlatools.programs.gather_paste import is_paste

    return is_paste(word)


def _require_one_source(numbers: Numbers, like: str | None, source: str | None) -> None:
    others = [key for key, v in vars(numbers).items() if v is not None and key not in PROMISES]
    if like is not None and (others or source is not None):
        clash = listed(others) or "a dump"
        message = f"a pattern gives all the dimension numbers, so it cannot go with {clash}"
        raise InputError("usage", message, "drop one or the other")


def _require_bounded(shape: Shape, role: str) -> None:
    if not shape.is_bounded:
        message = f"{shape}, {role}, has a dimension of unknown size"
        raise InputError("value.shape", message, "give it a size, or a bound such as <=8")


def overlaid(base: Numbers, given: Numbers) -> Numbers:
    return replace(base, **{key: value for key, value in vars(given).items() if value is not None})
