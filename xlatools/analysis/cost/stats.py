"""What a module holds and what it costs, as one record."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from xlatools.analysis.cost.advice import Advice, advice
from xlatools.analysis.cost.collectives import (
    Collective,
    Collectives,
    collectives_json,
    is_collective,
)
from xlatools.analysis.cost.layers import Layers, scope_label
from xlatools.analysis.cost.liveness import Buffer, Liveness, Peak
from xlatools.analysis.cost.resharding import Partitioning
from xlatools.analysis.cost.traffic import sizes
from xlatools.analysis.cost.work import Cost, Item, module_cost
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.origins import Context, Origin
from xlatools.ir.places import parameter_path, result_paths
from xlatools.ir.scopes import Scope, scope_of, written_scope
from xlatools.ops import facts
from xlatools.ops.traits import plain_opcode

GROUPINGS = ("opcode", "instruction", "source", "scope")
MEASURES = ("flops", "bytes", "count", "peak")

_UNKNOWN = "(unknown)"
_MOST_CONTEXTS = 1024
"""The ways of reaching one computation that are told apart."""

_Group = tuple[str, Scope | None]


class Row(NamedTuple):
    """The instructions that share an opcode, a source line or a scope; or one instruction."""

    name: str
    instructions: int
    flops: int
    bytes_accessed: int
    peak_bytes: int
    """The bytes of the row's buffers that are live at the module's peak."""
    scope: Scope | None = None

    def to_json(self) -> dict[str, Any]:
        data = self._asdict()
        scope = data.pop("scope")
        return data if scope is None else data | scope.to_json()


class Padding(NamedTuple):
    """The buffers of one shape."""

    shape: str
    buffers: int
    bytes: int
    padding_bytes: int


@dataclass(frozen=True)
class Stats:
    """Each figure is worked out when it is first asked for."""

    module: Module
    expanded: Module | None = None
    """The module with its library calls expanded, which tells their FLOPs."""
    partitioning: Partitioning | None = None
    """What other stages of the module's compile tell of its collectives."""

    @cached_property
    def reached(self) -> list[Instruction]:
        """The instructions of the entry, and of all that it calls."""
        return [i for c in self.module.callees_first([self.module.entry_name]) for i in c]

    @cached_property
    def opcodes(self) -> dict[str, int]:
        return dict(Counter(instruction.opcode for instruction in self.reached).most_common())

    @cached_property
    def cost(self) -> Cost:
        return module_cost(self.module, self.expanded)

    @cached_property
    def items(self) -> list[Item]:
        return list(self.cost.items())

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.module)

    @cached_property
    def peak(self) -> Peak:
        return self.liveness.peak()

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.module)

    @cached_property
    def advice(self) -> list[Advice]:
        return advice(self.module, self.peak, self.layers)

    @cached_property
    def padding(self) -> list[Padding]:
        """The shapes that tiles pad, by the bytes that all their buffers waste."""
        buffers = list(self.liveness.buffers())
        counts = Counter(buffer.shape.text(layout=True) for buffer in buffers)
        rows = []
        for text, shape in {b.shape.text(layout=True): b.shape for b in buffers}.items():
            (data, padded), count = sizes(shape), counts[text]
            if padded > data:
                rows.append(Padding(text, count, count * padded, count * (padded - data)))
        return sorted(rows, key=lambda row: -row.padding_bytes)

    @cached_property
    def collectives(self) -> list[Collective]:
        if not any(map(is_collective, self.opcodes)):
            return []
        partitioning = self.partitioning or Partitioning(self.module)
        return Collectives(self.module, partitioning).among(self.items)

    @cached_property
    def custom_calls(self) -> dict[str, int]:
        calls = (i for i in self.reached if plain_opcode(i.opcode) == "custom-call")
        return dict(Counter(call.target for call in calls).most_common())

    def ranking(
        self, by: str = "opcode", measure: str = "flops", depth: int | None = None
    ) -> list[Row]:
        """The costliest first. The rows add up to the module's FLOPs, bytes and peak.

        With a depth, scopes are layers: that many named scopes deep, and each pass apart.
        """
        totals: dict[_Group, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        for group, flops, moved in self._shares(by, depth):
            total = totals[group]
            total[0] += 1
            total[1] += flops
            total[2] += moved
        for opcode, count in self.opcodes.items() if by == "opcode" else ():
            totals[opcode, None][0] = count  # with those in reducers
        for buffer in self.peak.buffers:
            totals[self._owner(buffer, by, depth)][3] += buffer.bytes
        rows = [Row(name, n, a, b, c, scope) for (name, scope), (n, a, b, c) in totals.items()]
        first = {"count": 1, "flops": 2, "bytes": 3, "peak": 4}[measure]
        return sorted(rows, key=lambda row: (row[first], *row[2:5], row[1]), reverse=True)

    def _shares(self, by: str, depth: int | None) -> Iterator[tuple[_Group, int, int]]:
        if by == "opcode":
            for item in self.items:
                yield (item.instruction.opcode, None), item.flops, item.bytes_accessed
        elif by == "instruction":
            # A fusion stands for all that it holds. Loops and calls leave their cost to their bodies.
            for item in self._kernels:
                fuses = plain_opcode(item.instruction.opcode) == "fusion"
                label = self._kernel_label(item.computation, item.instruction)
                yield (label, None), item.total_flops if fuses else item.flops, item.bytes_accessed
        else:
            group = cache(partial(_group, by=by, depth=depth))
            yield from ((group(origin), flops, moved) for origin, flops, moved in self._charges())

    def _charges(self) -> Iterator[tuple[Origin, int, int]]:
        """Each instruction's FLOPs and bytes, once for each way of reaching it."""
        module, layers = self.module, self.layers
        ways: dict[str, Counter[tuple[Context, bool]]] = defaultdict(Counter)
        ways[module.entry_name][Context(), False] = 1
        inner_ones = {**self.expanded.computations} if self.expanded else {}
        whole = replace(module, computations=inner_ones | dict(module.computations))
        kernels = [x.kernel for each in self.cost.work.values() for x in each.values() if x.kernel]
        for computation in reversed(whole.callees_first([*kernels, module.entry_name])):
            for (context, is_fused), runs in ways.pop(computation.name, Counter()).items():
                for x in computation:
                    work = self.cost.work[computation.name][x.name]
                    moved = 0 if is_fused else work.bytes_accessed * runs
                    flops = 0 if work.kernel else work.flops * runs
                    yield layers.within(context, computation, x), flops, moved
                    for callee, times in ((work.kernel, 1),) if work.kernel else work.calls:
                        inner = layers.inside(context, computation, x)
                        if len(ways[callee]) >= _MOST_CONTEXTS:
                            inner = module.origins.context(callee)
                        fuses = is_fused or not facts(x.opcode).is_control_flow
                        ways[callee][inner, fuses] += runs * times

    def _owner(self, buffer: Buffer, by: str, depth: int | None) -> _Group:
        if by == "opcode":
            return buffer.instruction.opcode, None
        if by == "instruction":
            return self._kernel_label(buffer.computation, buffer.instruction), None
        if buffer.kind in ("argument", "constant"):
            return f"({buffer.kind}s)", Scope() if by == "scope" else None
        return _group(self._origin(buffer), by, depth)

    def _origin(self, buffer: Buffer) -> Origin:
        """The origin of a buffer that is live at the peak."""
        calls = self.peak.calls_to(buffer)
        return self.layers.origin(calls, buffer.computation, buffer.instruction)

    @cached_property
    def _kernels(self) -> list[Item]:
        return [item for item in self.items if not item.is_fused]

    @cached_property
    def _kernel_names(self) -> Counter[str]:
        return Counter(item.instruction.name for item in self._kernels)

    def _kernel_label(self, computation: Computation, instruction: Instruction) -> str:
        name = instruction.name
        return f"{computation.name}/{name}" if self._kernel_names[name] > 1 else name

    def largest_buffers(self, most: int | None = None) -> list[dict[str, Any]]:
        """The buffers that are live at the peak, as JSON."""
        return [
            {
                "name": buffer.instruction.name,
                "shape": buffer.shape.text(layout=True),
                "bytes": buffer.bytes,
                "kind": buffer.kind,
                "path": parameter_path(buffer.instruction) if buffer.kind == "argument" else None,
                **self._origin(buffer).to_json(),
            }
            for buffer in self.peak.buffers[:most]
        ]

    def totals(self) -> dict[str, int]:
        return {
            "instructions": len(self.reached),
            "flops": self.cost.flops,
            "bytes_accessed": self.cost.bytes_accessed,
            "peak_bytes": self.peak.bytes,
        }

    def to_json(
        self,
        by: str = "opcode",
        measure: str = "flops",
        top: int | None = None,
        depth: int | None = None,
    ) -> dict[str, Any]:
        """`top` limits the ranking and the lists of buffers and padded shapes."""
        module, signature = self.module, self.module.signature
        return {
            "module": module.name,
            "signature": signature.text(layout=True),
            "parameters": [
                {
                    "name": x.name,
                    "path": parameter_path(x),
                    "shape": x.shape.text(layout=True),
                    "bytes": sizes(x.shape)[1],
                }
                for x in module.entry.parameters
            ],
            "result": signature.result.text(layout=True),
            "result_paths": result_paths(module),
            **self.totals(),
            "computations": len(module.callees_first([module.entry_name])),
            "opcodes": self.opcodes,
            "lower_bound": self.cost.is_lower_bound,
            "lower_bound_reasons": list(self.cost.gaps),
            "scheduled": module.is_scheduled,
            "peak_at": self.peak.instruction.name,
            "peak_buffers": self.largest_buffers(top),
            "advice": _records(self.advice),
            "padding_bytes": sum(row.padding_bytes for row in self.padding),
            "padding": _records(self.padding[:top]),
            **collectives_json(self.collectives),
            "custom_calls": self.custom_calls,
            "by": by,
            "ranking": [row.to_json() for row in self.ranking(by, measure, depth)[:top]],
        }


def _group(origin: Origin, by: str, depth: int | None) -> _Group:
    if by == "source":
        return str(origin.source or _UNKNOWN), None
    scope = origin.scope.cut(depth)
    if depth:
        return scope_label(scope), scope
    written = written_scope(origin.op_name or "")
    return written or _UNKNOWN, scope_of(origin.op_name or "") if written else Scope()


def _records(rows: Iterable[Advice | Padding]) -> list[dict[str, Any]]:
    return [row._asdict() for row in rows]
