"""The VALUEs and the numbers of a gather or a scatter, with what a paste or a pattern adds."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Generic, TypeVar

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
from xlatools.values.deferred import np
from xlatools.values.specs import Filled, ValueSpec, is_array_file, read_value

if TYPE_CHECKING:
    from xlatools.programs.gather_idioms import Idiom
    from xlatools.programs.gather_paste import Constant, Pasted
    from xlatools.programs.gather_starts import Starts

Numbers = TypeVar("Numbers", GatherNumbers, ScatterNumbers)

ROLES = ("the operand", "the indices", "the updates")
_TEXT_FILES = (".hlo", ".mlir", ".jaxpr", ".txt", ".log")


class Given(Generic[Numbers]):
    """The values and the numbers, with what a paste or a pattern adds to them."""

    def __init__(
        self,
        opcode: str,
        values: Sequence[object],
        numbers: Numbers,
        like: str | None,
        source: str | None,
    ) -> None:
        self.opcode: str = opcode
        self.roles: tuple[str, ...] = ROLES[: 2 if opcode == "gather" else 3]
        self.numbers: Numbers = numbers
        self.notes: list[Note] = []
        self.names: list[str] = []
        """The arrays of indices that a pattern names."""
        self.masks: dict[str, Shape] = {}
        self.constants: dict[int, Constant] = {}
        """The arguments that a paste fixes, and no VALUE overrides, by position."""
        self.starts: Starts | None = None
        self.stated: Shape | None = None
        self.idiom: Idiom | None = None
        self.pasted: Pasted | None = None
        self.meaning: Meaning = Meaning()
        if source is None and like is None:
            values, source = _without_paste(values)
        _require_one_source(numbers, like, source)
        if source is not None:
            from xlatools.jobs.indexing_sources import read_source

            self.pasted = read_source(opcode, source)
            self.numbers = overlaid(type(numbers)(**self.pasted.numbers), numbers)
            self.notes += self.pasted.notes
            self.meaning = self.pasted.meaning
            if not values and numbers == type(numbers)():
                self.stated = self.pasted.result
        if like is not None:
            from xlatools.programs.gather_idioms import JAX, read_idiom
            from xlatools.programs.gather_starts import index_names

            self.idiom = read_idiom(like)
            if opcode == "scatter" and self.idiom.kind == "subscript" and not self.idiom.combine:
                self.idiom = replace(self.idiom, meaning=JAX)  # with --combine, it is x.at[i]
            self.meaning = self.idiom.meaning
            self.names = index_names(self.idiom.index)
            promised = {key: True for key in self.idiom.promises if hasattr(numbers, key)}
            self.numbers = replace(numbers, **promised)  # type: ignore[arg-type]
        specs = read_each(values, read_value)
        number = self.idiom.number if self.idiom and opcode == "scatter" else None
        counts: set[int] = {len(self.names), min(len(self.names), 1)} if self.idiom else {1}
        is_repeated = specs and specs[-1].label == number and len(specs) - 1 not in counts
        if number and not is_repeated:  # the pattern's number may be given as UPDATES too
            specs.append(read_value(number))
        count: int = len(specs) - len(self.roles) + 1
        count = count if count in (1, *counts) else min(counts)
        self.roles = (ROLES[0], *[ROLES[1]] * count, *self.roles[2:])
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
        if self.names:
            specs[1 : 1 + count] = map(self.positions, self.names, specs[1 : 1 + count])
        self.specs = tuple(specs)

    def positions(self, name: str, value: ValueSpec) -> ValueSpec:
        """A pattern's array of indices. As in JAX, a mask becomes the places where it is true."""
        shape, is_own = value.shape, len(self.names) == self.roles.count(ROLES[1])
        if shape.dtype.is_integer:
            return value
        is_mask = shape.dtype is DType.PRED and shape.rank and is_own and not value.is_random
        if not (is_mask and self.idiom and self.idiom.kind == "subscript"):
            message = f"the indices {value.label} are {shape.dtype}, not integers"
            hint = "give positions as integers, or a subscript's mask as data"
            raise InputError(f"{self.opcode}.I2", message, hint)
        self.masks[name] = shape
        self.notes.append(Note("reshaped", f"replaced the mask {name} by np.argwhere({name})"))
        places = np.argwhere(value.array())
        return ValueSpec(name, places.astype(np.int32) if shape.size < 1 << 31 else places)

    @property
    def pasted_shapes(self) -> list[Shape | None]:
        shapes = [*(self.pasted.shapes if self.pasted else ()), None, None, None][:3]
        if self.pasted and self.pasted.opcode == "scatter":
            shapes[0] = shapes[0] or self.pasted.result
        return shapes

    def stand_ins(self, pasted: Pasted, given: list[Shape]) -> list[ValueSpec]:
        """The missing values: the paste's constants, or random ones in shapes that fit."""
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
            shapes.append(updates or selected(operand, indices, n.by_default(operand, indices)))
        assumed = [
            f"{x} for {r}" for x, r, k in zip(shapes, self.roles, known, strict=False) if not k
        ]
        if assumed:
            text = f"the text lacks shapes, so this assumes {listed(assumed)}; VALUEs override that"
            self.notes.append(Note("assumed", text))
        missing = range(len(given), len(shapes))
        self.constants = {k: x for k, x in enumerate(pasted.constants) if x and k in missing}
        fills = [Filled(shapes[k], "pasted" if k in self.constants else "random") for k in missing]
        return [ValueSpec(str(fill.shape), fill) for fill in fills]

    def reading(
        self, operand: Shape, arrays: Sequence[Shape]
    ) -> tuple[GatherNumbers, Shape, Shape]:
        """A pattern's numbers, and the shapes of the operand and the indices that the op gets."""
        from xlatools.programs.gather_like import reading

        assert self.idiom is not None
        read = reading(self.idiom, operand, arrays, self.masks)
        # Without a combiner in the pattern, a scatter drops a window that does not fit, as XLA does.
        slices = read.slices if self.opcode == "gather" or self.idiom.combine else ()
        self.starts, self.meaning = read.starts, replace(self.meaning, slices=slices)
        if read.numbers.indices_are_sorted is False:  # sorted arrays beside a step are not sorted
            self.numbers = replace(self.numbers, indices_are_sorted=None)
        changes = [] if read.starts else [(ROLES[1], arrays[0], read.indices)]
        if self.opcode == "gather":  # a scatter's module puts its operand back
            changes.insert(0, (ROLES[0], operand, read.operand))
        for role, old, new in changes:
            if old.dims != new.dims:
                verb = "reshaped" if old.size == new.size else "cut"
                self.notes.append(Note("reshaped", f"{verb} {role} from {old} to {new}"))
        return replace(read.numbers, indices_are_sorted=None), read.operand, read.indices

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
        given = [spec for k, spec in enumerate(self.specs) if k not in self.constants]
        if self.pasted.lacks and not (given and all(spec.is_random for spec in given)):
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


def _without_paste(values: Sequence[object]) -> tuple[Sequence[object], str | None]:
    """The VALUEs, and the paste or the file of one that stands among them."""
    words = [value for value in values if isinstance(value, str)]
    if len(values) == 1 and words and not is_array_file(words[0]):
        paths = words[0], words[0].rpartition(":")[0]
        exists = any(p == "-" or os.path.exists(p) for p in paths)
        if exists or words[0].endswith(_TEXT_FILES):
            return [], words[0]
    pieces = [word for word in words if _holds_paste(word)]
    rest = [value for value in values if not (isinstance(value, str) and value in pieces)]
    return rest, " ".join(pieces) or None


def _holds_paste(word: str) -> bool:
    if word.endswith(_TEXT_FILES) and os.path.isfile(word):
        word = decode(read_bytes(word)) or ""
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
