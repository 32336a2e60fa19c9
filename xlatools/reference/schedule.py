"""An order of a computation's instructions in which buffers die early, and can be reused."""

from collections.abc import Sequence
from functools import cached_property

from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import facts


def in_loops(module: Module) -> set[str]:
    """The computations that a loop runs, however indirectly."""
    bodies = [name for x in module.instructions() if facts(x.opcode).repeats for name in x.callees]
    return {computation.name for computation in module.callees_first(bodies)}


class Scheduler:
    def __init__(self, module: Module) -> None:
        self._module = module

    def order(self, computation: Computation, needed: Sequence[Instruction]) -> list[Instruction]:
        """The needed instructions, which are given in a valid order.

        A tuple is taken apart at once, since it holds all its arrays for as long as it lives. In a
        loop an update also waits for all that can run before it, which may read the old buffer.
        A parameter waits for its first user, since an interpreter may hold it in a wider type.
        """
        updating = self._updating if computation.name in self._in_loops else None
        ranks: dict[str, tuple[int, int]] = {}
        for position, x in enumerate(needed):
            if x.opcode == "get-tuple-element":
                ranks[x.name] = ranks[x.operands[0]]
            else:
                stage = max((ranks[name][0] for name in x.operands), default=0)
                ranks[x.name] = stage + (updating is not None and _updates(x, updating)), position
        ordered = sorted(needed, key=lambda x: ranks[x.name])
        waiting = {x.name: x for x in ordered if x.opcode == "parameter"}
        placed = []
        for x in (x for x in ordered if x.opcode != "parameter"):
            placed += [*(waiting.pop(name) for name in x.operands if name in waiting), x]
        return [*placed, *waiting.values()]

    @cached_property
    def _in_loops(self) -> set[str]:
        return in_loops(self._module)

    @cached_property
    def _updating(self) -> set[str]:
        """The computations in loops that update a buffer, or call one that does."""
        found: set[str] = set()
        for computation in self._module.callees_first(self._in_loops):
            if any(_updates(x, found) for x in computation):
                found.add(computation.name)
        return found


def _updates(x: Instruction, updating: set[str]) -> bool:
    return facts(x.opcode).updates_in_place or not updating.isdisjoint(x.callees)
