"""The values that instructions have each time that they run, on a device or on the reference."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from xlatools.engines.base import Engine
from xlatools.engines.case import Case, Values
from xlatools.engines.reference import interpret
from xlatools.harness.audit.replay import Path
from xlatools.harness.audit.values import device_values, traceable
from xlatools.ir import Computation, Instruction, Module
from xlatools.limits import deadline_in
from xlatools.ops.distributed.grid import has_manual_regions
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.edit.trace import Key, is_traceable
from xlatools.passes.rewrite import unused_name, with_computation
from xlatools.reference.interpreter import Interpreter
from xlatools.reference.schedule import in_loops
from xlatools.runtime.devices import REFERENCE
from xlatools.values.deferred import Array, Value

EDGE = 5
"""How many first and last values are kept of an instruction that runs many times."""

Visits = list[tuple[int, Value]]
"""An instruction's values, each with the number of times that it had run before."""
Seen = dict[Key, list[Visits]]
"""For each instruction, its visits on each device."""


class _Done(Exception):
    """Every device has given what is needed."""


def on_reference(
    case: Case, keys: Collection[Key], timeout: float | None, only: int | None = None
) -> Seen:
    """The first and last visits, on each device that the reference runs.

    With `only`, it keeps the visit of that number, or else the last. It then stops once a root
    among the keys has had that visit.
    """
    seen: Seen = {key: [] for key in keys}

    def interpreter_of(module: Module) -> Interpreter:
        own: dict[Key, Visits] = {key: [] for key in seen}
        for key, visits in own.items():
            seen[key].append(visits)

        def keep(at: Computation, x: Instruction, _: Sequence[Value], value: Value) -> None:
            visits = own.get((at.name, x.name))
            if visits is None or (only is not None and count_of(visits) > only):
                return
            visits.append((count_of(visits), value))
            del visits[slice(EDGE, -EDGE) if only is None else slice(-1)]
            if only is None or x.name != at.root.name:
                return
            if all(count_of(each) > only for each in seen[at.name, x.name]):
                raise _Done

        return Interpreter(module, observer=keep)

    with suppress(_Done):
        interpret(case, interpreter_of, deadline_in(timeout))
    return seen


def count_of(visits: Visits) -> int:
    """How many times the instruction ran."""
    return visits[-1][0] + 1 if visits else 0


def values_in_visit(
    case: Case, computation: str, names: Collection[str], number: int, timeout: float | None = None
) -> tuple[Values, int]:
    """The reference's values in one run of a computation, and the runs that were seen to end.

    If a device makes no run of that number, there are no values. A module with manual regions
    gives a value for each partition.
    """
    root = case.module.computations[computation].root.name
    seen = on_reference(case, [(computation, name) for name in (*names, root)], timeout, number)
    runs = {key[1]: min(map(count_of, each)) for key, each in seen.items()}
    found = [name for name in names if runs[name] > number]
    return {name: [x[0][1] for x in seen[computation, name]] for name in found}, runs[root]


def on_device(case: Case, keys: Collection[Key], engine: Engine, timeout: float | None) -> Seen:
    """The first and last visits of those instructions whose every visit the engine can show."""
    module = case.module
    if has_manual_regions(module):  # a shard cannot be returned from inside one
        return {}
    outer = engine.values(case, [name for home, name in keys if home == module.entry_name], timeout)
    seen = {(module.entry_name, name): [[(0, x)] for x in each] for name, each in outer.items()}
    if engine.name == REFERENCE or len(seen) == len(keys):
        return seen
    return seen | _traced(traceable(case), set(keys) - seen.keys(), engine, timeout)


def _reached(module: Module, names: Collection[str]) -> set[str]:
    return {computation.name for computation in module.callees_first(names)}


def _traced(case: Case, keys: set[Key], engine: Engine, timeout: float | None) -> Seen:
    """A trace has no loop's condition, and no loop or branch on which the devices part ways."""
    module, holders = case.module, spread_of(case.module).holders.devices
    if holders > 1 and not all(x.shape.is_static for x in module.instructions()):
        return {}  # the devices' arrays could not be stacked
    loops = (x for x in module.instructions() if x.opcode == "while")
    hidden = _reached(module, [x.attributes["condition"] for x in loops])
    shapes = {key: module.computations[key[0]].instructions[key[1]].shape for key in keys}
    keys = {k for k, s in shapes.items() if k[0] not in hidden and is_traceable(s) and s.arrays()}
    if not keys:
        return {}
    module, copies = _with_copies(module, keys)
    is_repeated = not in_loops(module).isdisjoint(home for home, _ in keys)
    orders: dict[Key, set[tuple[int, ...]]] = {key: set() for key in keys}
    kept: dict[Key, dict[tuple[int, ...], list[Array]]] = {key: {} for key in keys}
    cuts = [(home, copy) for copy, (home, _) in copies.items()]
    for arrays, closed in device_values(engine, case.with_module(module), timeout, cuts):
        hidden |= _reached(module, closed)
        for (key, order), value in _by_visit(module, copies, arrays).items():
            orders[key].add(order)
            kept[key][order] = value
        for values in kept.values():
            for order in sorted(values)[EDGE:-EDGE]:
                del values[order]
        if not is_repeated:
            break
    seen: Seen = {}
    for key in (key for key in keys if key[0] not in hidden):
        numbered = [(n, kept[key][x]) for n, x in enumerate(sorted(orders[key])) if x in kept[key]]
        seen[key] = [
            [(n, tuple(x[device, ...] for x in value)) for n, value in numbered]
            for device in range(holders)
        ]
    return seen


def _with_copies(module: Module, keys: Collection[Key]) -> tuple[Module, dict[str, Key]]:
    """The module with each instruction used through a copy; and by their names, what those copy.

    A trace leaves out a value that it already has, such as a parameter's. A copy is always new.
    """
    taken, copies = {x.name for x in module.instructions()}, dict[str, Key]()
    for home in {home for home, _ in keys}:
        computation, body, instead = module.computations[home], [], dict[str, str]()
        for x in computation:
            body.append(replace(x, operands=tuple(instead.get(y, y) for y in x.operands)))
            if (home, x.name) in keys:
                instead[x.name] = copy = unused_name(f"{x.name}.shown", taken)
                taken.add(copy)
                copies[copy] = home, x.name
                body.append(Instruction(copy, x.shape, "copy", (x.name,)))
        root = computation.root.name
        module = with_computation(module, home, body, instead.get(root, root))
    return module, copies


def _by_visit(
    module: Module, copies: Mapping[str, Key], arrays: Mapping[Path, Array]
) -> dict[tuple[Key, tuple[int, ...]], list[Array]]:
    """The copies' arrays, by the instruction and a key that sorts its visits as they ran."""
    found: dict[tuple[Key, tuple[int, ...]], list[Array]] = {}
    for path, array in arrays.items():
        for i, step in enumerate(path):
            if isinstance(step, str) and step in copies:
                found.setdefault((copies[step], _order(module, path[:i])), []).append(array)
    return found


def _order(module: Module, path: Path) -> tuple[int, ...]:
    """The path, with each caller's position in its computation in place of its name."""
    homes, order = [module.entry], []
    for step in path:
        if isinstance(step, str):
            homes = [home for home in homes if step in home.instructions]
            order.append(list(homes[0].instructions).index(step))
            callees = (name for home in homes for name in home.instructions[step].callees)
            homes = [module.computations[name] for name in callees]
        elif isinstance(step, int):
            order.append(step)
    return tuple(order)
