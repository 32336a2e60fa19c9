"""The place where a NaN or an infinity is made, and the elements that are such."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlatools.ir import Instruction
from xlatools.ir.places import Place
from xlatools.ops import find_op
from xlatools.ops.distributed.collectives import Grid
from xlatools.ops.elementwise import Elementwise
from xlatools.runtime.devices import REFERENCE
from xlatools.values.arrays import dtype_of, flatten, widened
from xlatools.values.deferred import Array, Value, np
from xlatools.values.jsonable import array_json


class Holder(NamedTuple):
    """One of several replicas or partitions."""

    number: int
    label: str

    @staticmethod
    def of(grid: Grid, number: int) -> Holder | None:
        return Holder(number, grid.label(number)) if grid.devices > 1 else None


@dataclass(frozen=True)
class Operand:
    name: str
    array: Array
    element: Array | None
    """The one that the bad element was made from, if the instruction works element by element."""


@dataclass(frozen=True)
class Birth:
    """An instruction's result has a NaN or an infinity that its operands did not have."""

    place: Place
    kind: str
    index: tuple[int, ...]
    count: int
    result: Array
    operands: tuple[Operand, ...]
    device: str = REFERENCE
    holder: Holder | None = None
    becomes_nan: Birth | None = None
    """For an infinity, where a NaN is made from it on its way to the outputs."""

    def to_json(self) -> dict[str, Any]:
        operands = [
            {"name": x.name, **array_json(x.array, with_value=x.array.size <= 1024)}
            | {"element": None if x.element is None else array_json(x.element)["value"]}
            for x in self.operands
        ]
        found = {"kind": self.kind, "index": list(self.index), "count": self.count}
        where = {"device": self.device, **({"replica": self.holder.number} if self.holder else {})}
        later = {"becomes_nan": self.becomes_nan.to_json()} if self.becomes_nan else {}
        return {**self.place.to_json(), **found, "operands": operands, **where, **later}


def of_kind(array: Array, kind: str) -> Array:
    if not dtype_of(array).is_inexact:
        return np.zeros((), bool)
    return np.asarray((np.isnan if kind == "nan" else np.isinf)(widened(array)))


def is_finite(array: Array) -> bool:
    return not dtype_of(array).is_inexact or bool(np.isfinite(widened(array)).all())


def not_finite(array: Array) -> Array:
    return np.asarray(of_kind(array, "nan") | of_kind(array, "inf"))


def is_by_element(x: Instruction) -> bool:
    return issubclass(find_op(x.opcode) or object, Elementwise)


def by_kind(array: Array) -> dict[str, Array]:
    """Masks of the array's NaNs and infinities. A complex number with both is a NaN."""
    is_nan = of_kind(array, "nan")
    return {"nan": is_nan, "inf": np.asarray(of_kind(array, "inf") & ~is_nan)}


def birth_at(
    place: Place, operands: Sequence[Value], result: Array, kind: str, new: Array
) -> Birth:
    x = place.instruction
    index = tuple(map(int, np.unravel_index(np.argmax(new), new.shape)))
    seen = tuple(
        Operand(
            name,
            a,
            np.array(np.broadcast_to(a, result.shape)[index]) if is_by_element(x) else None,
        )
        for name, value in zip(x.operands, operands, strict=False)
        for a in flatten(value)
    )
    return Birth(place, kind, index, int(new.sum()), result, seen)
