"""The ways to make a failing case smaller. Each proposes cases to a search."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from xlatools.diagnostics import EngineError, XlatoolsError
from xlatools.engines.case import Case, are_same
from xlatools.ir import Computation, Instruction, Module
from xlatools.jobs.debug.locate import Locator
from xlatools.jobs.debug.reduce.search import UNROLLED, Search
from xlatools.jobs.debug.reduce.well_defined import Guard
from xlatools.jobs.debug.visits import values_in_visit
from xlatools.ops.distributed.grid import HEADER_KEYS
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.asynchronous import without_async
from xlatools.passes.edit import inline, shrink
from xlatools.passes.edit.excerpt import excerpt, results
from xlatools.passes.edit.fewer_devices import on_devices, subsets
from xlatools.passes.edit.regions import in_regions
from xlatools.passes.edit.shardings import Shardings, droppable_shardings, without_shardings
from xlatools.passes.lower.strip import without_metadata
from xlatools.passes.rewrite import pruned, replace_uses
from xlatools.shapes import Shape
from xlatools.values.arrays import cast, dtype_of, in_double
from xlatools.values.deferred import Array, Value, np
from xlatools.values.literals import parse_literal

LARGEST_CONSTANT = 1024
"""Elements. A larger array stays an argument."""

_SECONDS_TO_RECORD = 60


def fits_constant(shape: Shape) -> bool:
    return shape.is_array and shape.is_static and shape.size <= LARGEST_CONSTANT


def _tidied(case: Case, module: Module) -> Case:
    """The case with this module, less what its result does not need."""
    return case.edited(excerpt(module, [module.entry.root.name]))


def close_in(search: Search) -> None:
    """Bisect, which leaves little of most modules after a logarithmic number of trials."""
    case = _tidied(search.case, without_async(search.module))
    if search.fails(case):
        Locator(search.fails, search.values, search.test.shardings).locate(case)


def drop_outputs(search: Search) -> None:
    def without(dropped: Sequence[str]) -> Case | None:
        kept = [name for name in results(search.module.entry) if name not in dropped]
        return search.case.part(kept) if kept else None

    search.in_chunks(lambda: results(search.module.entry), without)


def use_earlier_outputs(search: Search) -> None:
    while True:
        entry = search.module.entry
        roots = results(entry)
        earlier = (
            [*dict.fromkeys(other if name == root else name for name in roots)]
            for root in roots
            for other in entry.instructions[root].operands
        )
        if not any(search.attempt(search.case.part(names)) for names in earlier):
            return


def _computed(search: Search) -> list[str]:
    entry = search.module.entry
    kept = in_regions(entry) | {entry.root.name}
    return [x.name for x in entry if x.operands and x.name not in kept]


def _cut(search: Search, names: Sequence[str], shardings: Shardings) -> Case | None:
    """With these instructions as parameters, which get their right values."""
    case = search.case
    module = excerpt(case.module, [case.module.entry.root.name], set(names))
    try:
        new = [name for name in module.signature.names if name not in case.values]
        return case.edited(module, search.values(case, new), shardings)
    except EngineError:
        return None


def use_recorded_values(search: Search) -> None:
    shardings = search.test.shardings(search.case) if _computed(search) else {}
    search.in_chunks(partial(_computed, search), lambda names: _cut(search, names, shardings))


def fold_constants(search: Search) -> None:
    """For a fault that needs a constant operand, however that was made."""

    def foldable() -> list[str]:
        entry, varying = search.module.entry, set[str]()
        for x in entry:
            if x.opcode == "parameter" or not varying.isdisjoint(x.operands):
                varying.add(x.name)
        names = (name for name in _computed(search) if name not in varying)
        return [name for name in names if fits_constant(entry.instructions[name].shape)]

    def folded(names: Sequence[str]) -> Case | None:
        case = _cut(search, names, {})
        new = [name for name in names if case and name in case.values]
        return baked(case, new) if case and all(are_same(case.values[x]) for x in new) else None

    search.in_chunks(foldable, folded)


def _named(search: Search, *opcodes: str) -> list[str]:
    return [x.name for x in search.module.entry if x.opcode in opcodes]


def inline_calls(search: Search) -> None:
    def opened(names: Sequence[str] | None) -> Case:
        return _tidied(search.case, inline.without_plumbing(inline.inlined(search.module, names)))

    search.attempt(opened(None))
    search.in_chunks(lambda: _named(search, *inline.CALLS), opened)


def open_control_flow(search: Search) -> None:
    for name in reversed(_named(search, "conditional", "while")):
        case, guard = search.case, Guard(search)
        x = case.module.entry.instructions.get(name)
        if x is None or x.opcode not in ("conditional", "while"):
            continue
        if x.opcode == "while":
            modules = [inline.unrolled(case.module, name, n) for n in range(UNROLLED + 1)]
        else:
            is_pred = "true_computation" in x.attributes
            selectors = (True, False) if is_pred else range(len(x.callees))
            modules = [inline.with_branch(case.module, name, s) for s in selectors]
        if any(guard.attempt(_tidied(case, module)) for module in modules):
            inline_calls(search)


def _editable(search: Search) -> Iterator[str]:
    """The computations to edit. Combiners stay while results count: edits may break associativity."""
    module = search.module
    computations = inline.stepped_through(module)
    if not search.test.judges_values:
        computations = module.callees_first([module.entry_name])[::-1]
    for computation in computations:
        if computation.name in search.module.computations:
            yield computation.name


def _instructions(search: Search, computation: str) -> list[Instruction]:
    return list(search.module.computations.get(computation, ()))


def use_operands(search: Search) -> None:
    def stand_in(computation: str, name: str, which: int) -> str | None:
        within = search.module.computations[computation]
        x = within.instructions[name]
        alike = [y.name for y in within.operands(x) if y.shape.compatible(x.shape)]
        return alike[which] if which < len(alike) else None

    def replaceable(computation: str, which: int) -> list[str]:
        names = (x.name for x in _instructions(search, computation))
        return [name for name in names if stand_in(computation, name, which)]

    def changed(computation: str, which: int, names: Sequence[str]) -> Case | None:
        instead = {name: stand_in(computation, name, which) or name for name in names}
        return guard.allowed(
            _tidied(search.case, pruned(replace_uses(search.module, computation, instead)))
        )

    guard = Guard(search)
    for computation in _editable(search):
        for which in range(3):
            search.in_chunks(
                partial(replaceable, computation, which), partial(changed, computation, which)
            )


def empty_callees(search: Search) -> None:
    """In loops and calls that must stay, use the values that were recorded on the first visit."""

    def computed(computation: str) -> list[str]:
        return [
            x.name
            for x in _instructions(search, computation)
            if x.operands and fits_constant(x.shape)
        ]

    def changed(computation: str, names: Sequence[str]) -> Case | None:
        try:
            seen = values_in_visit(search.case, computation, names, 0, _SECONDS_TO_RECORD)[0]
        except EngineError:
            seen = {}
        values = {name: each[0] for name, each in seen.items()}
        instructions = search.module.computations[computation].instructions
        shapes = {name: instructions[name].shape for name in names if name not in values}
        values |= {name: cast(np.zeros(s.dims), s.dtype) for name, s in shapes.items()}
        return guard.allowed(
            _tidied(search.case, shrink.with_constants(search.module, computation, values))
        )

    guard = Guard(search)
    for computation in _editable(search):
        if computation != search.module.entry_name:
            search.in_chunks(partial(computed, computation), partial(changed, computation))


def drop_loop_state(search: Search) -> None:
    def carried(computation: str, loop: str) -> range:
        shapes = [x.shape for x in _instructions(search, computation) if x.name == loop]
        return range(len(shapes[0].children) if shapes else 0)

    def changed(computation: str, loop: str, dropped: Sequence[int]) -> Case | None:
        module = shrink.without_state(search.module, computation, loop, dropped)
        return guard.allowed(_tidied(search.case, module)) if module else None

    guard = Guard(search)
    for computation in _editable(search):
        for x in _instructions(search, computation):
            if x.opcode == "while":
                search.in_chunks(
                    partial(carried, computation, x.name), partial(changed, computation, x.name)
                )


def _smaller(size: int) -> list[int]:
    sizes = {1, 2, size // 2, size - size // 4, size - max(size // 16, 1)}
    return sorted(n for n in sizes if 0 < n < size)


def shrink_dimensions(search: Search) -> None:
    guard = Guard(search)

    def attempt(sizes: shrink.Sizes, from_end: bool = False) -> bool:
        try:
            module = shrink.resized(search.module, sizes)
        except XlatoolsError:
            return False
        shapes = Shape.tuple_of(module.signature.parameters).arrays()
        crop = partial(shrink.cropped, from_end=from_end)
        arguments = [list(map(crop, arrays, shapes)) for arrays in search.case.arguments]
        return guard.attempt(replace(search.case.with_module(module), arguments=arguments))

    def equal_ones(size: int, new: int, near: int) -> shrink.Sizes:
        """A rule that takes `size` to `new`. Sizes just below go down by as much, as slices' must."""
        return lambda x, axis, n: max(n - size + new, 1) if 0 <= size - n <= near and n else n

    def one_axis(name: str, at: int, new: int) -> shrink.Sizes:
        return lambda x, axis, n: new if (x.name, axis) == (name, at) else n

    def proposals() -> Iterator[shrink.Sizes]:
        stated = {n for x in search.module.instructions() for s in x.shape.arrays() for n in s.dims}
        yield from (partial(_at_most, most) for most in (1, 2, 4))
        for size in sorted(stated, reverse=True):
            yield from (equal_ones(size, new, near) for new in _smaller(size) for near in (0, 2))
        for x in search.module.entry:
            for axis, size in enumerate(() if x.operands else x.shape.dims):
                yield from (one_axis(x.name, axis, new) for new in _smaller(size))

    def tails() -> Iterator[shrink.Sizes]:
        """The element that goes wrong may be the last."""
        given = {n for x in search.case.arrays for n in x.shape if n > 1}
        for size in sorted(given, reverse=True):
            yield from (equal_ones(size, new, 0) for new in dict.fromkeys((1, size // 2)))

    while any(map(attempt, proposals())) or any(attempt(sizes, True) for sizes in tails()):
        pass


def _at_most(most: int, x: Instruction, axis: int, size: int) -> int:
    return min(size, most)


def _plainer(array: Array) -> Iterator[Array]:
    dtype, dims = dtype_of(array), array.shape
    for plain in (np.zeros(dims), np.ones(dims), np.arange(array.size).reshape(dims)):
        yield cast(plain, dtype)
    if dtype.is_inexact:
        yield cast(np.round(in_double(array)) + 0.0, dtype)


def simplify_values(search: Search) -> None:
    guard = Guard(search)

    def with_value(within: Computation, x: Instruction, value: Value) -> Case:
        case = search.case
        if x.opcode == "parameter":
            return case.edited(case.module, {x.name: [value]})
        return case.edited(shrink.with_constants(case.module, within.name, {x.name: value}))

    for name in _editable(search):
        within = search.module.computations[name]
        for x in within:
            if x.opcode == "parameter" and name == search.module.entry_name and x.shape.is_array:
                values = search.case.values[x.name]
            elif x.opcode == "constant" and fits_constant(x.shape) and not x.is_elided:
                values = parse_literal(x.literal or "", x.shape)
            else:
                continue
            shared = () if are_same(values) else values  # one device's value may do for all
            any(guard.attempt(with_value(within, x, v)) for v in (*_plainer(values[0]), *shared))


def baked(case: Case, names: Sequence[str]) -> Case:
    """With these arguments as constants. All devices must have the same."""
    values = {name: case.values[name][0] for name in names}
    return case.edited(shrink.with_constants(case.module, case.module.entry_name, values))


def embed_arguments(search: Search) -> None:
    def shared() -> list[str]:
        parameters, values = search.module.entry.parameters, search.case.values
        return [p.name for p in parameters if fits_constant(p.shape) and are_same(values[p.name])]

    search.in_chunks(shared, lambda names: baked(search.case, names))


def use_fewer_devices(search: Search) -> None:
    def proposals(case: Case) -> Iterator[Case]:
        spread = spread_of(case.module)
        for kept in subsets(spread.grid):
            if module := on_devices(case.module, kept):
                holders = kept.replicas if spread.is_global else kept.devices(spread.grid)
                arguments = [case.arguments[n % len(case.arguments)] for n in holders]
                yield Case(module, arguments, loan=case.loan)

    guard = Guard(search)
    while any(map(guard.attempt, proposals(search.case))):
        pass


def drop_shardings(search: Search) -> None:
    search.in_chunks(
        lambda: droppable_shardings(search.module),
        lambda keys: search.case.edited(without_shardings(search.module, keys)),
    )


def strip(search: Search) -> None:
    for change in (without_metadata, shrink.without_annotations, shrink.without_layouts):
        search.attempt(search.case.edited(change(search.module)))
    for key, text in search.module.attributes.items():
        is_count = key in HEADER_KEYS and text != "1"
        has_meshes = "xla.sdy." in text and spread_of(search.module).is_global
        if not is_count and not has_meshes:
            header = {k: v for k, v in search.module.attributes.items() if k != key}
            search.attempt(search.case.edited(replace(search.module, attributes=header)))


Move = Callable[[Search], None]

STAGES: tuple[dict[str, Move], ...] = (
    {
        "dropping outputs": drop_outputs,
        "using earlier outputs": use_earlier_outputs,
        "using recorded values": use_recorded_values,
        "inlining calls": inline_calls,
        "opening loops and branches": open_control_flow,
    },
    {
        "folding constants": fold_constants,
        "using operands": use_operands,
        "dropping loop state": drop_loop_state,
        "emptying callees": empty_callees,
    },
    {"using fewer devices": use_fewer_devices, "dropping shardings": drop_shardings},
    {"shrinking dimensions": shrink_dimensions},
    {"simplifying values": simplify_values, "stripping metadata": strip},
    {"embedding arguments": embed_arguments},
)
"""Large cuts first. A stage begins once those before it find nothing more."""

SAME_VALUES: tuple[dict[str, Move], ...] = (
    {"dropping outputs": drop_outputs, "inlining calls": inline_calls},
    {"dropping shardings": drop_shardings, "stripping metadata": strip},
    {"embedding arguments": embed_arguments},
)
"""The stages after which each output that is left still has its expected value."""
