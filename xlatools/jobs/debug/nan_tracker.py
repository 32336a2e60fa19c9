"""An interpreter that traces each NaN and infinity to its cause."""

from __future__ import annotations

import re
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.places import Places
from xlatools.jobs.debug.births import (
    Birth,
    Holder,
    birth_at,
    by_kind,
    is_by_element,
    is_finite,
    of_kind,
)
from xlatools.ops import Op, facts
from xlatools.ops.traits import Role
from xlatools.reference.located import Located
from xlatools.reference.schedule import in_loops
from xlatools.values.arrays import dtype_of, flatten
from xlatools.values.deferred import Array, Value, np

_USERS_SELECT = re.compile(r"jit\([^_][^/]*/(?:(?![^/]*jit\()[^/]*/)*(?:jit\(_where\)/)?select_n")
"""The op_name of a `where` in the jitted function itself, and not in one of jax's that it calls."""

_MOST_CAUSES = 8
"""The most causes that are told apart in one instruction. Each may cost an evaluation of it."""


@dataclass(frozen=True, eq=False)
class Cause:
    """Why some elements are not finite."""

    birth: Birth
    maker: str
    """One of "instruction", "argument" and "constant"."""
    is_nan: bool
    step: int
    """How many instructions the device had run when the bad value was made."""

    @property
    def is_fault(self) -> bool:
        """An infinity in an argument is taken for a mask, and a constant is there on purpose."""
        return self.maker == "instruction" or (self.maker == "argument" and self.is_nan)

    @property
    def rank(self) -> tuple[bool, bool, bool, int]:
        """The least is the one to blame for what was made from several."""
        return self.maker != "instruction", self.maker == "constant", not self.is_nan, self.step


class _Trace(NamedTuple):
    """What is known of an array. Arguments are given by number."""

    inputs: frozenset[int]
    """The arguments that the array's values depend on."""
    causes: dict[Cause, Array]
    """The elements that each one explains. Together they are all that are not finite."""
    sources: frozenset[int] = frozenset()
    steering: frozenset[int] = frozenset()
    """`sources` and `steering` are as in `Lineage`."""
    decided: tuple[Cause, Array] | None = None
    """For predicates, the elements that tested a NaN from an argument."""
    is_computed: bool = False
    """True if the bad elements went through arithmetic, and were not only moved."""


def union(sets: Iterable[frozenset[int]]) -> frozenset[int]:
    return frozenset().union(*sets)


class Tracker(Located):
    """Follows each element that is not finite. Tuples, calls and loops keep an array's identity.

    Each device has one. What a collective brings is looked up in the trackers of those that sent it.
    """

    def __init__(self, written: Module, trackers: list[Tracker], module: Module) -> None:
        """`written` is the user's module, of which `module` is the copy to evaluate."""
        super().__init__(module, observer=self.observe)
        self._places, self.trackers = Places(written, module), trackers
        trackers.append(self)
        self.first: Cause | None = None
        self.outputs: list[_Trace] = []
        self.given_nans: Counter[int] = Counter()
        """How many NaNs each argument holds."""
        self._traces: dict[int, tuple[weakref.ref[Array], _Trace]] = {}
        self._steps = 0
        self._loops = {
            c for x in module.instructions() if facts(x.opcode).repeats for c in x.callees
        }
        self._repeating = in_loops(module)
        self._sizes = [len(list(x.arrays())) for x in module.signature.parameters]
        self._control: frozenset[int] = frozenset()
        """The arguments that choose branches and end loops."""

    def trace(self, array: Array) -> _Trace | None:
        found = self._traces.get(id(array))
        return found[1] if found and found[0]() is array else None

    def _traces_of(self, values: Iterable[Value]) -> list[_Trace]:
        return [trace for array in flatten(tuple(values)) if (trace := self.trace(array))]

    def _remember(self, array: Array, trace: _Trace) -> None:
        key = id(array)
        self._traces[key] = weakref.ref(array, lambda _: self._traces.pop(key, None)), trace

    def observe(
        self, at: Computation, x: Instruction, operands: Sequence[Value], value: Value
    ) -> None:
        self._steps += 1
        is_entry = at.name == self.module.entry_name
        for i, array in enumerate(flatten(value)):
            known = self.trace(array)
            if is_entry and x.opcode == "parameter":
                number = sum(self._sizes[: int(x.literal or 0)]) + i
                causes = self._given_by("argument", x, array)
                self.given_nans[number] = sum(c.birth.count for c in causes if c.is_nan)
                inputs = frozenset([number, *(known.inputs if known else ())])  # if given twice
                self._remember(array, _Trace(inputs, causes, inputs if causes else frozenset()))
            elif known is None:
                self._remember(array, self._trace_for(x, operands, i, array))
        self.received = {}
        is_root = x.name == at.root.name
        if len(x.callees) > 1 and facts(x.opcode).is_control_flow and not facts(x.opcode).repeats:
            self._control |= union(t.inputs for t in self._traces_of(operands[:1]))
        if is_root and at.name in self._loops and x.shape.is_scalar:
            self._control |= union(t.inputs for t in self._traces_of([value]))
        if is_root and is_entry:
            traces = self._traces_of([value])
            self.outputs = [t._replace(steering=t.steering | self._control) for t in traces]

    def _given_by(self, maker: str, x: Instruction, array: Array) -> dict[Cause, Array]:
        found = () if is_finite(array) else by_kind(array).items()
        return {self._born(maker, x, (), array, kind, new): new for kind, new in found if new.any()}

    def _trace_for(self, x: Instruction, operands: Sequence[Value], i: int, array: Array) -> _Trace:
        """The trace of the instruction's result number `i`."""
        is_slice = x.opcode == "parameter"  # of its caller's operand, as a scan makes
        given = self.caller.operands if is_slice and self.caller else operands
        traces = self._traces_of(given)
        for sender, arrays in sorted(self.received.items()):
            traces += self.trackers[sender]._traces_of(arrays)
        inputs = union(t.inputs for t in traces)
        if array.dtype == bool and (decided := self._decided(x, operands, array)):
            return _Trace(inputs, {}, union(t.sources for t in traces), decided=decided)
        if is_finite(array):
            return _Trace(inputs, {})
        if x.opcode == "constant":
            return _Trace(inputs, self._given_by("constant", x, array))
        causes = self._causes_for(x, operands, i, array, traces)
        is_constant = all(cause.maker == "constant" for cause in causes)
        choices = self._traces_of(a for a in flatten(tuple(given)) if not dtype_of(a).is_inexact)
        return _Trace(
            inputs,
            causes,
            frozenset() if is_constant else union(t.sources for t in traces),
            union(t.steering for t in traces) | union(t.inputs for t in choices),
            is_computed=any(t.is_computed for t in traces)
            or (is_by_element(x) and facts(x.opcode).role is Role.ARITHMETIC),
        )

    def _decided(
        self, x: Instruction, operands: Sequence[Value], array: Array
    ) -> tuple[Cause, Array] | None:
        """The elements of a predicate, or of what it selects, that tested an argument's NaN."""
        traces = self._traces_of(operands)
        tested = [t.decided for t in traces if t.decided]
        if is_by_element(x):
            given = (item for t in traces for item in t.causes.items() if array.dtype == bool)
            tested += [(c, part) for c, part in given if c.is_nan and c.maker == "argument"]
            parts = (part for _, part in tested)
            where = reduce(np.logical_or, parts, np.zeros(array.shape, bool))
        elif tested and (op := self.latest) and op.instruction is x and traces[0].decided:
            if op.takes_tuples or not op.shape.is_array or op.role is Role.COLLECTIVE:
                return None
            where = self.step(op, [traces[0].decided[1], *operands[1:]])
        else:
            return None
        return (tested[0][0], np.asarray(where)) if tested else None

    def _causes_for(
        self,
        x: Instruction,
        operands: Sequence[Value],
        i: int,
        array: Array,
        traces: Sequence[_Trace],
    ) -> dict[Cause, Array]:
        """Each bad element goes to the likeliest cause that reaches it, or else is born here."""
        old = sorted({cause: None for t in traces for cause in t.causes}, key=lambda c: c.rank)
        flow = _Flow(self, self.latest, x, operands, i, array)
        # jax reports a failure, as of a factorisation, by selecting a NaN that is a constant.
        is_select = is_by_element(x) and not flow.computes
        only_holds = x.opcode == "convert" or not (flow.computes or is_by_element(x))
        if is_select and any(c.is_nan and c.maker == "constant" for c in old):
            op_name = self._places.of(self.site(x)).op_name
            only_holds = bool(_USERS_SELECT.fullmatch(op_name or ""))
        nans = [c for c in old if c.is_nan and (only_holds or c.maker != "constant")]
        infinities = [c for c in old if not c.is_nan]
        is_nan, is_inf = by_kind(array).values()
        new_nan, new_inf = flow.despite(nans, is_nan, "nan"), flow.despite(old, is_inf, "inf")
        causes = flow.share(is_nan & ~new_nan, nans)
        for cause, part in flow.share(is_inf & ~new_inf, infinities or old).items():
            causes[cause] = causes.get(cause, False) | part
        if new_nan.any() and is_select and (decided := self._decided(x, operands, array)):
            cause, part = decided[0], np.asarray(new_nan & decided[1])  # as a median passes one on
            causes |= {cause: causes.get(cause, False) | part} if part.any() else {}
            new_nan = np.asarray(new_nan & ~part)
        born = partial(self._born, "instruction", x, operands, array)
        for cause in infinities[:_MOST_CAUSES] if new_nan.any() else ():
            if cause.is_fault and (part := np.asarray(new_nan & flow.reach(cause))).any():
                birth = replace(cause.birth, becomes_nan=born("nan", part).birth)
                causes[replace(cause, birth=birth, is_nan=True)] = part
                new_nan = np.asarray(new_nan & ~part)
        found = (("nan", new_nan), ("inf", new_inf))
        return causes | {born(kind, new): new for kind, new in found if new.any()}

    def _born(
        self,
        maker: str,
        x: Instruction,
        operands: Sequence[Value],
        array: Array,
        kind: str,
        new: Array,
    ) -> Cause:
        iteration = self.visits[self.home] if self.home in self._repeating else None
        place = self._places.of(self.site(x), iteration)
        holder = Holder.of(self.device.grid, self.device.device) if self.device else None
        birth = replace(birth_at(place, operands, array, kind, new), holder=holder)
        cause = Cause(birth, maker, kind == "nan", self._steps)
        self.first = self.first or (cause if cause.is_fault else None)
        return cause


class _Flow:
    """Which elements of one result an instruction's bad operands reach.

    It is evaluated again with those elements replaced, so no opcode needs a rule of its own. If it
    cannot be, as a collective cannot, they are taken to reach every element.
    """

    def __init__(
        self,
        tracker: Tracker,
        op: Op | None,
        x: Instruction,
        operands: Sequence[Value],
        number: int,
        result: Array,
    ) -> None:
        self._tracker, self._operands, self._number = tracker, operands, number
        role = facts(x.opcode).role
        self.computes = role in (Role.ARITHMETIC, Role.ACCUMULATION)
        self._is_by_element = self.computes and is_by_element(x)
        is_plain = self.computes or role in (Role.MOVEMENT, Role.VIEW)
        can_repeat = is_plain and all(isinstance(array, np.ndarray) for array in operands)
        self._op = op if op and op.instruction is x and can_repeat else None
        self._nowhere = np.zeros(result.shape, bool)

    def _parts(self, array: Array) -> dict[Cause, Array]:
        trace = self._tracker.trace(array)
        return trace.causes if trace else {}

    def _with(self, values: dict[Cause, float]) -> Array:
        """The result if the elements of these causes had these values."""
        operands = list(self._operands)
        for i, array in enumerate(operands):
            if parts := [(c, part) for c, part in self._parts(array).items() if c in values]:
                operands[i] = array.copy()
                for cause, part in parts:
                    operands[i][part] = values[cause]
        assert self._op
        return list(flatten(self._tracker.step(self._op, operands)))[self._number]

    def reach(self, cause: Cause) -> Array:
        if self._is_by_element:
            parts = (self._parts(array).get(cause, False) for array in self._operands)
            return np.asarray(reduce(np.logical_or, parts, self._nowhere))
        if self._op is None:
            return ~self._nowhere
        others = {c: 1.0 for array in self._operands for c in self._parts(array)}
        return of_kind(self._with(others | {cause: np.nan}), "nan")

    def despite(self, causes: Sequence[Cause], bad: Array, kind: str) -> Array:
        """The bad elements that none of the causes explains."""
        if not causes or not bad.any():
            return bad
        if self._is_by_element:
            return np.asarray(bad & ~reduce(np.logical_or, map(self.reach, causes)))
        if self._op is None:
            return self._nowhere
        return np.asarray(bad & of_kind(self._with(dict.fromkeys(causes, 1.0)), kind))

    def share(self, bad: Array, causes: Sequence[Cause]) -> dict[Cause, Array]:
        """The bad elements, each given to the first of the causes that reaches it."""
        parts, causes = {}, causes[: None if self._is_by_element else _MOST_CAUSES]
        for cause in causes:
            if not bad.any():
                break
            part = np.asarray(bad if cause is causes[-1] else bad & self.reach(cause))
            if part.any():
                parts[cause], bad = part, bad & ~part
        return parts
