"""A kernel's call: its operands, and one loop over all the steps of its grid, the last axis fastest."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import partial, reduce

from xlatools.builder import Builder, Node
from xlatools.ir.aliases import aliases
from xlatools.mosaic import DYNAMIC, Kernel, Operation, Value
from xlatools.passes.library.call import Call
from xlatools.passes.library.mosaic.body import Body, Uses
from xlatools.passes.library.mosaic.checks import Checker, Checks
from xlatools.passes.library.mosaic.memory import Memory, View
from xlatools.passes.library.mosaic.pipeline import Operand
from xlatools.passes.library.mosaic.reading import Reading, line_of
from xlatools.passes.library.mosaic.regions import Number, Region, Variable
from xlatools.text import listed

_SETTINGS = (
    *("body", "debug_locations", "cost_estimate", "serialization_format", "collective_id"),
    *("needs_hlo_passes", "needs_layout_passes", "shape_invariant_numerics", "allow_input_fusion"),
    *("internal_scratch_in_bytes", "input_memory_space_colors", "output_memory_space_colors"),
    *("output_memory_colors", "disable_bounds_checks", "skip_device_barrier", "has_communication"),
)
"""The settings of a kernel that change no value. Its body shows what it communicates."""


def called(b: Builder, call: Call, checks: Checks) -> list[Node]:
    """The results of a call of the kernel's own computation."""
    if call.instruction.kernel is None:
        raise call.refusal("its kernel was not read from a file")
    kernel = call.instruction.kernel()
    settings = call.config.section("custom_call_config")
    settings.ignore(*_SETTINGS)
    call.config.ignore("implicit_sharding", "megachip_parallelism_config")
    main = _main(kernel, call)
    inside = Region(f"pallas_{main.attributes['sym_name']}", b.scope)  # only an entry may be `main`
    parameters = [inside.parameter(x.shape.without_layout(), "operand") for x in call.operands]
    grid = _Grid(inside, kernel, main, call, checks, parameters)
    results = grid.results(settles=not settings.flag("disable_semaphore_checks", False))
    root = inside.local(results[0]) if call.instruction.shape.is_array else inside.tuple(results)
    metadata = call.instruction.attributes.get("metadata")
    return b.leaves(b.op("call", *call.operands, to_apply=inside.finished(root), metadata=metadata))


def _main(kernel: Kernel, call: Call) -> Operation:
    windows = (window for f in kernel for window in f.attributes.get("window_params", ()))
    maps = {window.get("transform_indices") for window in windows}
    bodies = [f for f in kernel if f.attributes.get("sym_name") not in maps]
    for function in bodies:
        if Reading(function).word("tpu.core_type", "tc") != "tc":
            line = next(filter(None, map(line_of, function.blocks[0].walk())), None)
            raise call.refusal("it runs on a SparseCore" + (f" (at {line})" if line else ""))
    if len(bodies) != 1:
        raise call.refusal(f"it has {len(bodies)} functions for its cores")
    return bodies[0]


class _Grid:
    def __init__(
        self,
        b: Region,
        kernel: Kernel,
        main: Operation,
        call: Call,
        checks: Checks,
        parameters: list[Node],
    ) -> None:
        function, given = Reading(main), iter(parameters)
        self._b, self._call, self._block = b, call, main.blocks[0]
        self._maps = {f.attributes.get("sym_name"): f.blocks[0] for f in kernel}
        self._sizes: list[Number] = [
            b.arithmetic("maximum", b.number(b.reshape(next(given), ())), 0) if n == DYNAMIC else n
            for n in function.get("iteration_bounds", ())
        ]
        self._checker = Checker(checks, call.instruction, function.get("sym_name"))
        memory, uses, inputs = Memory(self._checker), Uses(self._block), list(given)
        self._body = Body(memory, uses, self._sizes)
        memrefs = self._block.arguments[len(self._sizes) :]
        count = len(inputs) + len(call.results)
        if len(memrefs) != count + function.get("scratch_operands", 0):
            raise call.refusal(f"its kernel takes {len(memrefs)} buffers, and not {count}")
        if any(x.type.is_semaphore for x in memrefs[:count]):
            raise call.refusal("it shares a semaphore with another kernel")
        self._prefetched = function.get("scalar_prefetch", 0)
        windows = ({},) * self._prefetched + function.get("window_params", ())
        first = next(iter(function.get("dimension_semantics", ())), "")
        self._is_split = "core_parallel" in first or ("parallel" in first and self._sizes[0] == 2)
        """True if each index of the grid's first axis has a core of its own."""
        function.ignore("function_type", "tpu.core_type", "arg_attrs")
        if unread := list(function.unread()):
            raise call.refusal(f"the meaning of its kernel's {listed(unread)} is not known")
        names = [f"input {i}" for i in range(len(inputs))]
        names += [f"output {i}" for i in range(len(call.results))]
        shapes = [*(x.shape for x in inputs), *call.results]
        self._operands = [
            Operand(memory, x, x.name or name, shape, window)
            for x, name, shape, window in zip(
                memrefs, names, shapes, windows + ({},) * count, strict=False
            )
        ]
        for number, operand in enumerate(self._operands):
            operand.is_output = number >= len(inputs)
            operand.is_written = operand.memref.number in uses.written
            operand.awaits_copies = uses.awaits_copies(operand.memref)
        self._outputs = self._operands[len(inputs) :]
        self._scratch: Sequence[Value] = memrefs[count:]
        self._hold(inputs, len(parameters) - len(inputs))

    def _hold(self, inputs: list[Node], first: int) -> None:
        """`first` is the number of the call's operand that is the first input."""
        text = self._call.instruction.attributes.get("output_to_operand_aliasing", "")
        sources = {(alias.output or (0,))[0]: alias.number - first for alias in aliases(text)}
        shared = set()
        for number, output in enumerate(self._outputs):
            source = None if output.is_whole_on_chip else sources.get(number)
            output.hold(self._b, None if source is None else inputs[source])
            if source is not None and self._operands[source].share(output):
                shared.add(source)
        for number, x in enumerate(inputs):
            if number not in shared:
                self._operands[number].hold(self._b, x)

    def results(self, *, settles: bool) -> list[Node]:
        b, body = self._b, self._body
        scratch = [
            body.allocated(b, x, x.name or f"scratch {i}") for i, x in enumerate(self._scratch)
        ]
        steps = reduce(partial(b.arithmetic, "multiply"), self._sizes, b.number(1))
        if b.bounds(steps) == (1, 1):
            self._step(b, b.number(0), scratch, {})
        else:
            counter = b.define(Variable(), b.number(0))
            own = self._operands[: self._prefetched * self._is_split]
            given = {x.array.data: b.get(x.array.data) for x in own if x.is_written}

            def step(b: Region) -> None:
                self._step(b, b.within(b.get(counter), 0, b.bounds(steps)[1] - 1), scratch, given)
                b.set(counter, b.apply("add", b.get(counter), 1))

            b.loop(lambda b: b.compare(b.get(counter), "LT", steps), step)
        self._checker.step = None
        for memref, view in zip(self._scratch, scratch, strict=True):
            if memref.type.is_semaphore and settles:
                body.require_settled(b, view.buffer)
        pairs = zip(self._outputs, self._call.results, strict=True)
        return self._checker.reported(b, self._sizes, [x.result(b, shape) for x, shape in pairs])

    def _step(
        self, b: Region, number: Node, scratch: list[View], given: Mapping[Variable, Node]
    ) -> None:
        """`given` has the first values of the scalars that each core has its own copy of."""
        self._checker.step = number
        for variable, x in given.items():
            each = reduce(partial(b.arithmetic, "multiply"), self._sizes[1:], b.number(1))
            is_first = b.compare(b.op("remainder", number, each), "EQ", 0)
            b.set(variable, b.op("select", b.broadcast(is_first, x.shape.dims), x, b.get(variable)))
        position: list[Node] = []
        for axis in reversed(range(len(self._sizes))):
            size = b.arithmetic("maximum", self._sizes[axis], 1)
            index = b.arithmetic("remainder", number, size) if axis else number
            position.insert(0, b.within(index, 0, b.bounds(size)[1] - 1))
            number = b.arithmetic("divide", number, size)
        views: list[View] = []
        for operand in self._operands:
            indices: list[Node] = []
            self._checker.line = None
            if index_map := self._maps.get(operand.index_map):
                indices = self._body.run(b, index_map, [*position, *views[: self._prefetched]])
                self._checker.line = next(filter(None, map(line_of, index_map.walk())), None)
            elif not operand.tiling.is_whole or re.search(r"->.*[^0\s(),>]", operand.index_map):
                raise self._call.refusal(f"the blocks of {operand.name} have no index map")
            views.append(operand.entered(b, list(map(b.number, indices))))
        self._checker.line = None
        self._body.run(b, self._block, [*position, *views, *scratch])
        for operand in self._outputs:
            operand.leave(b)
