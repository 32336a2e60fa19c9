"""Translating a kernel's functions: control flow, memory, copies and semaphores."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xlatools.builder import Node
from xlatools.ir.metadata import SourceLine
from xlatools.mosaic import DYNAMIC, Block, Operation, Value
from xlatools.passes.library.mosaic.checks import escaped
from xlatools.passes.library.mosaic.memory import UNWRITTEN, WRITTEN, Buffer, Memory, View
from xlatools.passes.library.mosaic.reading import Reading, line_of, metadata_of, shape_of
from xlatools.passes.library.mosaic.regions import Number, Region, Variable
from xlatools.passes.library.mosaic.vectors import RULES
from xlatools.passes.library.mosaic.windows import all_of, is_any, taken
from xlatools.shapes import DType
from xlatools.text import listed

_STORES = ("vector.store", "tpu.vector_store", "tpu.strided_store", "memref.store")
_ENDS = ("func.return", "scf.yield", "scf.condition", "tpu.yield")
_WITHOUT_EFFECT = (
    *("tpu.trace_start", "tpu.trace_stop", "tpu.trace_value", "tpu.log", "tpu.log_buffer"),
    *("tpu.delay", "tpu.request_p_state"),
)
_REFUSED = {
    "tpu.prng_": "it draws the chip's random bits",
    "tpu.stochastic_convert": "it rounds stochastically, as only the chip does",
    "tpu.device_id": "it asks which chip it runs on",
    "tpu.sem_barrier": "it waits for other chips",
    "tpu.matmul_": "it drives the matrix units by hand",
}
"""By how the operation's name begins."""

_REMOTE = "it copies or signals between chips or cores"

_Handler = Callable[..., Any]
_HANDLERS: dict[str, _Handler] = {}


def _handles(*names: str) -> Callable[[_Handler], _Handler]:
    def enter(method: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names, method))
        return method

    return enter


class Uses:
    """What a kernel's body does to its buffers, which are given by the numbers of their values."""

    def __init__(self, body: Block) -> None:
        self.written: set[int] = set()
        self.copied_with: defaultdict[int, list[int]] = defaultdict(list)
        """For each buffer of semaphores, the chip's own buffers whose copies signal them."""
        self._roots: dict[int, int] = {}
        for op in body.walk():
            memrefs = [x for x in op.operands if x.type.space]
            if memrefs and op.results and op.results[0].type.space:
                self._roots[op.results[0].number] = self.root(memrefs[0])
            elif op.name in _STORES:
                self.written.add(self.root(memrefs[0]))
            elif op.name == "tpu.enqueue_dma":
                target = [x for x in memrefs if not x.type.is_semaphore][-1]
                self.written.add(self.root(target))
                if target.type.space in ("vmem", "smem"):
                    self.copied_with[self.root(memrefs[-1])].append(self.root(target))

    def root(self, memref: Value) -> int:
        return self._roots.get(memref.number, memref.number)

    def awaits_copies(self, memref: Value) -> bool:
        return any(memref.number in targets for targets in self.copied_with.values())


class Body:
    """Every value of the kernel is a node, or a view if it is a memref."""

    def __init__(self, memory: Memory, uses: Uses, grid: Sequence[Number]) -> None:
        self.memory, self.checker, self._uses, self._grid = memory, memory.checker, uses, grid
        self._values: dict[int, Any] = {}
        self._semaphores: list[Buffer] = []
        """The semaphores that the open blocks have allocated."""
        self._signalled: dict[Buffer, SourceLine | None] = {}
        """For semaphores, the last line that signals one or starts a copy on one."""

    def run(self, b: Region, block: Block, arguments: Sequence[Node | View] = ()) -> list[Node]:
        """Translate a block. Its results are the operands of its last operation."""
        pairs = zip(block.arguments, arguments, strict=True)
        self._values.update((x.number, argument) for x, argument in pairs)
        outside, held = (b.known.metadata, self.checker.line), len(self._semaphores)
        results: list[Node] = []
        for op in block.operations:
            if op.name in _ENDS:
                if any(x.type.space for x in op.operands):
                    raise Reading(op).refusal("a loop or a branch gives a reference")
                results = [self._values[x.number] for x in op.operands]
            elif op.name not in _WITHOUT_EFFECT:
                b.known.metadata, self.checker.line = metadata_of(op), line_of(op)
                self._translate(b, op)
        for semaphores in self._semaphores[held:]:
            self.require_settled(b, semaphores)
        del self._semaphores[held:]
        b.known.metadata, self.checker.line = outside
        return results

    def _translate(self, b: Region, op: Operation) -> None:
        reading, operands = Reading(op), [self._values[x.number] for x in op.operands]
        if (build := RULES.get(op.name)) is None:
            if op.name not in _HANDLERS:
                whys = (why for start, why in _REFUSED.items() if op.name.startswith(start))
                raise reading.refusal(next(whys, "it has an operation whose meaning is not known"))
            build = partial(_HANDLERS[op.name], self)
        try:
            built = build(b, reading, *operands)
        except (LookupError, TypeError, ValueError) as error:
            raise reading.refusal(f"an operation has an unknown form: {error}") from None
        if unread := list(reading.unread()):
            raise reading.refusal(f"the meaning of {listed(unread)} is not known")
        results = built if isinstance(built, list) else [built] * len(op.results)
        for value, x in zip(op.results, results, strict=True):
            if not value.type.space and not x.shape.compatible(shape_of(value.type)):
                raise reading.refusal(f"a result is declared {shape_of(value.type)}, not {x.shape}")
            self._values[value.number] = x

    # Control flow

    def _run_into(
        self, b: Region, block: Block, arguments: Sequence[Node], variables: Sequence[Variable]
    ) -> None:
        for variable, x in zip(variables, self.run(b, block, arguments), strict=True):
            b.set(variable, x)

    @_handles("tpu.region", "tpu.trace")
    def _region(self, b: Region, op: Reading) -> list[Node]:
        op.ignore("message", "level")
        return self.run(b, op.op.blocks[0])

    @_handles("scf.if")
    def _if(self, b: Region, op: Reading, test: Node) -> list[Node]:
        results = [b.define(Variable(), b.full(shape_of(x.type))) for x in op.op.results]
        sides = (
            partial(self._run_into, block=block, arguments=(), variables=results)
            for block in op.op.blocks
        )
        b.branch(test, *sides)
        return list(map(b.get, results))

    @_handles("scf.for")
    def _for(self, b: Region, op: Reading, start: Node, end: Node, by: Node, *first: Node) -> Any:
        counter, *carried = (b.define(Variable(), x) for x in (start, *first))

        def step(b: Region) -> None:
            i = b.within(b.get(counter), b.bounds(start)[0], b.bounds(end)[1] - 1)
            self._run_into(b, op.op.blocks[0], [i, *map(b.get, carried)], carried)
            b.set(counter, b.op("add", b.get(counter), by))

        b.loop(lambda b: b.compare(b.get(counter), "LT", end), step)
        return list(map(b.get, carried))

    @_handles("scf.while")
    def _while(self, b: Region, op: Reading, *first: Node) -> list[Node]:
        """HLO's condition can change nothing, so the test runs before the loop and in its body."""
        test, body = op.op.blocks
        variables = goes_on, *carried = [b.define(Variable(), x) for x in self.run(b, test, first)]

        def step(b: Region) -> None:
            self._run_into(b, test, self.run(b, body, list(map(b.get, carried))), variables)

        b.loop(lambda b: b.get(goes_on), step)
        return list(map(b.get, carried))

    @_handles("cf.assert")
    def _assert(self, b: Region, op: Reading, holds: Node) -> None:
        self.checker.fault(b, b.op("not", holds), f"fails its own check: {escaped(op.get('msg'))}")

    @_handles("tpu.iteration_bound")
    def _grid_size(self, b: Region, op: Reading) -> Node:
        return b.number(self._grid[op.get("dim")])

    # Buffers and views

    def allocated(self, b: Region, memref: Value, name: str) -> View:
        """Scratch memory, or semaphores, which start at zero."""
        shape = shape_of(memref.type)
        if memref.type.is_semaphore:
            zeros = Variable(lambda b: b.full(shape))
            buffer = Buffer(name, shape, zeros, self.checker.origin())
        else:
            buffer = self.memory.allocated(name, shape, self._uses.awaits_copies(memref))
        for variable in filter(None, (buffer.data, buffer.states)):
            assert variable.initial
            b.define(variable, variable.initial(b))
        return View.of(buffer)

    @_handles("memref.alloca", "tpu.alloca_union", "tpu.sem_alloc")
    def _allocate(self, b: Region, op: Reading) -> list[View]:
        op.ignore("group_sizes")
        is_semaphore = op.op.results[0].type.is_semaphore
        name = "a scoped semaphore" if is_semaphore else "a scoped buffer"
        views = [self.allocated(b, x, name) for x in op.op.results]
        self._semaphores += [view.buffer for view in views if is_semaphore]
        return views

    @_handles("tpu.memref_slice")
    def _part(self, b: Region, op: Reading, view: View, *numbers: Node) -> View:
        dims, rank = op.op.results[0].type.dims, len(view.axes)
        lengths = iter(numbers[rank:])
        return view.part(b, numbers[:rank], [next(lengths) if n == DYNAMIC else n for n in dims])

    @_handles("tpu.memref_squeeze")
    def _squeeze(self, b: Region, op: Reading, view: View) -> View:
        return view.squeezed([None if n == DYNAMIC else n for n in op.op.results[0].type.dims])

    @_handles("tpu.memref_reshape", "tpu.memref_bitcast")
    def _recast(self, b: Region, op: Reading, view: View) -> View:
        if any(view.lengths):
            raise op.refusal("it reshapes a slice of a dynamic size")
        return view.recast(op.shape)

    @_handles("tpu.memref_pad")
    def _pad(self, b: Region, op: Reading, view: View) -> View:
        return replace(view.bounded(op.shape.dims), is_padded=True)

    @_handles("memref.memory_space_cast", "tpu.annotate", "tpu.erase_memref_layout")
    def _same_view(self, b: Region, op: Reading, view: View) -> View:
        op.ignore("no_store", "no_bank_conflict", "no_hazard", "no_hazard_no_deps")
        return view

    @_handles("tpu.memref_memory_space_is")
    def _is_in(self, b: Region, op: Reading, view: View) -> Node:
        """What the compiler may place anywhere is taken to be in HBM."""
        space = op.op.operands[0].type.space
        return b.scalar(op.word("memory_space") == ("hbm" if space == "any" else space), DType.PRED)

    # Loads and stores

    def _accessed(
        self, b: Region, op: Reading, view: View, numbers: Sequence[Node], dims: Sequence[int]
    ) -> tuple[View, tuple[int, ...], tuple[int, ...], Node | None]:
        """The part of a view that an access spans; its counts and strides on each axis; its mask."""
        rank = len(view.axes)
        counts, given = [1] * (rank - len(dims)) + list(dims), op.get("strides", ()) or [1] * rank
        spans = [(n - 1) * stride + 1 for n, stride in zip(counts, given, strict=True)]
        view = view.part(b, numbers[:rank], spans)
        each = [dict(zip(view.axes, x, strict=True)) for x in (counts, given)]
        sizes, strides = ((*(x.get(axis, 1) for axis in range(view.base.rank)),) for x in each)
        return view, sizes, strides, b.reshape(numbers[rank], sizes) if numbers[rank:] else None

    @_handles("vector.load", "tpu.vector_load", "tpu.strided_load", "memref.load")
    def _load(self, b: Region, op: Reading, view: View, *numbers: Node) -> Node:
        view, sizes, strides, mask = self._accessed(b, op, view, numbers, op.shape.dims)

        def picked(x: Node) -> Node:
            x = b.slice(x, {a: range(0, x.shape.dims[a], n) for a, n in enumerate(strides) if n})
            kept = [axis for axis, stride in enumerate(strides) if stride]
            return b.broadcast(b.reshape(x, [sizes[axis] for axis in kept]), sizes, kept)

        value = self.memory.load(b, view, mask, picked)
        return b.reshape(b.apply("select", mask, value, 0) if mask else value, op.shape.dims)

    @_handles(*_STORES)
    def _store(self, b: Region, op: Reading, value: Node, view: View, *numbers: Node) -> None:
        view, sizes, strides, mask = self._accessed(b, op, view, numbers, value.shape.dims)
        value = b.reshape(value, sizes)
        if sizes != view.window.sizes:
            gaps = "x".join(f"0_0_{stride - 1}" for stride in strides)
            value, mask = (
                b.op("pad", x, b.scalar(0, x.shape.dtype), padding=gaps)
                for x in (value, mask or b.full(value.shape.with_dtype(DType.PRED), True))
            )
        if op.get("add", False):
            value = b.op("add", self.memory.load(b, view, mask), value)
        self.memory.store(b, view, value, mask)

    # Copies and semaphores. A copy is made when it starts, and counts its bytes on its semaphore.

    def _of_copy(self, op: Reading, operands: Sequence[Node | View]) -> tuple[list[View], View]:
        """The buffers of a start or a wait, the target last; and the semaphore. Their order varies."""
        pairs = list(zip(op.op.operands, operands, strict=True))
        views = [(value.type.is_semaphore, x) for value, x in pairs if isinstance(x, View)]
        if len(views) < len(operands) or not op.get("wait_target", True):
            raise op.refusal(_REMOTE)
        return [x for is_it, x in views if not is_it], [x for is_it, x in views if is_it][-1]

    @_handles("tpu.enqueue_dma")
    def _start_copy(self, b: Region, op: Reading, *operands: Node | View) -> None:
        (source, target), semaphore = self._of_copy(op, operands)
        if any(source.lengths) or any(target.lengths):
            dims = tuple(map(min, source.shape.dims, target.shape.dims))
            source, target = source.bounded(dims), target.bounded(dims)
        self.memory.check_copy(b, source, "copies from")
        used = [view.used(b) for view in (source, target)]
        reading, writing = (
            all_of(b, (x and b.reshape(x, view.window.sizes) for x in used))
            for view in (source, target)
        )
        value = b.reshape(self.memory.load(b, source, reading), target.window.sizes)
        state = _state_for(b, semaphore) if target.buffer.awaits_copies else WRITTEN
        self.memory.store(b, target, value, writing, state=state, is_copy=True)
        if self.checker.checks.are_on:
            self._count(b, semaphore, "add", _bytes_in(b, target))

    @_handles("tpu.wait_dma", "tpu.wait_dma2")
    def _wait_for_copy(self, b: Region, op: Reading, *operands: Node | View) -> None:
        (*_, target), semaphore = self._of_copy(op, operands)
        if not self.checker.checks.are_on:
            return
        count = self._count(b, semaphore, "subtract", _bytes_in(b, target))
        self.checker.fault(b, b.compare(count, "LT", 0), "waits for ever, for a copy never started")
        # The wait is for its own target; and if it leaves no bytes outstanding, for all the others.
        self.memory.arrive(b, target)
        is_last = b.compare(count, "EQ", 0)
        state = b.op("select", is_last, _state_for(b, semaphore), b.number(WRITTEN))
        root = self._uses.root([x for x in op.op.operands if x.type.is_semaphore][-1])
        for number in dict.fromkeys(self._uses.copied_with[root]):
            if (view := self._values.get(number)) and (variable := view.buffer.states):
                states = b.get(variable)
                awaited = b.broadcast(b.convert(state, DType.U8), states.shape.dims)
                b.set(
                    variable, b.apply("select", b.compare(states, "EQ", awaited), WRITTEN, states)
                )

    @_handles("tpu.sem_signal")
    def _signal(self, b: Region, op: Reading, semaphore: View, amount: Node, *to: Node) -> None:
        if to:
            raise op.refusal(_REMOTE)
        self._count(b, semaphore, "add", amount)

    @_handles("tpu.sem_wait")
    def _wait(self, b: Region, op: Reading, semaphore: View, amount: Node) -> None:
        count = self._count(b, semaphore, "subtract", amount)
        self.checker.fault(b, b.compare(count, "LT", 0), "waits for ever, for a signal never given")

    @_handles("tpu.sem_read")
    def _read(self, b: Region, op: Reading, semaphore: View) -> Node:
        if "dma" in op.op.operands[0].type.element:
            raise op.refusal("it reads how far a copy has come")
        return self._count(b, semaphore, "subtract", 0)

    def _count(self, b: Region, semaphore: View, opcode: str, amount: Number) -> Node:
        if opcode == "add":
            self._signalled[semaphore.buffer] = self.checker.line
        before = b.reshape(taken(b, b.get(semaphore.buffer.data), semaphore.window), ())
        after = b.arithmetic(opcode, before, amount)
        self.memory.store(b, semaphore, b.reshape(after, semaphore.window.sizes))
        return after

    def require_settled(self, b: Region, semaphores: Buffer) -> None:
        """A chip stops if a semaphore is not zero when its scope ends."""
        self.checker.line = self._signalled.get(semaphores)
        is_left = is_any(b, b.compare(b.get(semaphores.data), "NE", 0))
        self.checker.fault(b, is_left, f"never waits for a copy or a signal on {semaphores.name}")
        self.checker.line = None


def _bytes_in(b: Region, view: View) -> Number:
    count: Number = 1
    for size, length in zip(view.window.sizes, view.lengths, strict=True):
        count = b.arithmetic("multiply", count, length or size)
    bits = view.base.dtype.bits
    return b.arithmetic(
        "divide", b.arithmetic("multiply", count, max(bits // 8, 1)), 8 // bits or 1
    )


def _state_for(b: Region, semaphore: View) -> Node:
    """The state of an element that waits for this semaphore. If two share one, a race may hide."""
    number: Number = semaphore.buffer.origin
    for start, size in zip(semaphore.window.starts, semaphore.base.dims, strict=True):
        number = b.arithmetic("add", b.arithmetic("multiply", number, size), start)
    return b.arithmetic("add", b.arithmetic("remainder", number, UNWRITTEN - 1), 1)
