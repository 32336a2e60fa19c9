"""What would lower a module's peak memory, where the module itself shows it."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from xlatools.analysis.cost.layers import Layers
from xlatools.analysis.cost.liveness import Buffer, Peak, donations
from xlatools.analysis.cost.traffic import sizes
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.aliases import donors
from xlatools.ir.origins import Origin
from xlatools.ir.places import parameter_path
from xlatools.ir.scopes import BACKWARD, FORWARD
from xlatools.ops import Role, facts
from xlatools.ops.custom import is_bookkeeping
from xlatools.ops.distributed.sharding import SHARDY_RESULT
from xlatools.text import bytes_text, counted, listed

_WORTH_SAYING = 0.02
"""The least saving to advise, as a share of the peak."""

_ARGUMENT = re.compile(r"(?:kw)?args\[[^\]]*\]|[^.\[]*")
"""The start of a pytree path, which is what `jax.jit` donates as a whole."""

_MESH_AXIS = re.compile(r'\\"(.*?)\\"')
_IN_CHECKPOINT = re.compile(r"(?:^|/)(?:checkpoint|remat2?|rematted_computation)[/(]")
_SAVED_BY_POLICY = "reduce_precision"
"""JAX passes each value that a checkpoint's policy saves through this primitive."""


class Advice(NamedTuple):
    kind: str
    """"donate", "checkpoint", "policy" or "padding"."""
    bytes: int
    """About the most that the advice can save."""
    text: str


def advice(module: Module, peak: Peak, layers: Layers) -> list[Advice]:
    """The largest saving first."""
    found = [*_donation(module), *_activations(module, peak, layers), *_padding(peak)]
    worthwhile = (each for each in found if each.bytes > _WORTH_SAYING * peak.bytes)
    return sorted(worthwhile, key=lambda each: -each.bytes)


def _donation(module: Module) -> Iterator[Advice]:
    """An argument can be donated if an output of its shape and sharding has no donor yet."""
    entry, donated = module.entry, donations(module)
    taken = {*donated.values(), *donors(module.attributes)}
    arguments = [
        (parameter, shape)
        for number, parameter in enumerate(entry.parameters)
        for part, shape in parameter.shape.indexed_leaves()
        if (number, part) not in taken and not shape.layout.memory_space
    ]
    splits = {(str(shape), _mesh_axes(parameter)) for parameter, shape in arguments}
    results = entry.operands(entry.root) if entry.root.opcode == "tuple" else []
    outputs: Counter[str] = Counter()
    written = defaultdict(set)
    for path, shape in module.signature.result.indexed_leaves():
        result = results[path[0]] if path and path[0] < len(results) else entry.root
        stated = _behind_views(result, entry, until=SHARDY_RESULT)
        is_split_alike = (
            stated.target != SHARDY_RESULT or (str(shape), _mesh_axes(stated)) in splits
        )
        if shape.is_array and path not in donated and is_split_alike:
            outputs[str(shape)] += not shape.layout.memory_space
            written[_behind_views(result, entry).name].add(str(shape))
    overwritten = defaultdict(list)  # for each argument, the writers of an output that read it
    for name, shapes in written.items():
        writer = entry.instructions[name]
        for x in () if facts(writer.opcode).is_control_flow else entry.operands(writer):
            if str((source := _behind_views(x, entry)).shape) in shapes:
                overwritten[source.name].append((writer, x.name))
    names, total, copied = [], 0, 0
    for parameter, shape in arguments:
        if outputs[str(shape)] > 0:
            outputs[str(shape)] -= 1
            start = _ARGUMENT.match(parameter_path(parameter) or "")
            names.append((start and start[0]) or parameter.name)
            total += sizes(shape)[1]
            readers = overwritten[parameter.name]
            if not all(_can_overwrite(module, x, {name}) for x, name in readers):
                copied = max(copied, sizes(shape)[1])  # such copies take turns in one buffer
    if names:
        text = (
            f"outputs could be written over {counted(len(names), 'array')} of "
            f"{listed(dict.fromkeys(names), 4)}: donate what the caller does not use again "
            "(donate_argnames in jax.jit)"
        )
        yield Advice("donate", total - copied, text)


def _mesh_axes(instruction: Instruction) -> frozenset[str]:
    """The axes that Shardy splits a parameter or a result over."""
    return frozenset(_MESH_AXIS.findall(instruction.attributes.get("frontend_attributes", "")))


def _behind_views(
    x: Instruction, computation: Computation, until: str | None = None
) -> Instruction:
    while len(x.operands) == 1 and x.target != until:
        if not (facts(x.opcode).role is Role.VIEW or x.opcode == "reshape" or is_bookkeeping(x)):
            break
        x = computation.instructions[x.operands[0]]
    return x


def _can_overwrite(module: Module, x: Instruction, operands: Collection[str]) -> bool:
    """True if an instruction reads each element of these operands before it writes there."""
    kind, places = facts(x.opcode), [i for i, name in enumerate(x.operands) if name in operands]
    if x.opcode == "fusion" and x.callees:
        body = module.computations[x.callees[0]]
        reached = {p.name for i, p in enumerate(body.parameters) if i in places}
        for inner in body:
            if not reached.isdisjoint(inner.operands):
                if not _can_overwrite(module, inner, reached):
                    return False
                reached.add(inner.name)
        return True
    return (
        kind.elementwise
        or kind.role is Role.VIEW
        or x.opcode in ("copy", "reshape")
        or (kind.updates_in_place and places == [0])
        or "output_to_operand_aliasing" in x.attributes
    )


class _Checkpoints:
    """Tells which activations the backward pass reads under a `jax.checkpoint`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._saved = Counter(
            x.shape.dims for x in module.instructions() if _op_name(x).endswith(_SAVED_BY_POLICY)
        )
        self.exist = any(_IN_CHECKPOINT.search(_op_name(x)) for x in module.instructions())

    def cover(self, buffer: Buffer, used: Origin) -> bool:
        user = buffer.last_user
        if _IN_CHECKPOINT.search(used.op_name or ""):
            return True
        if not self.exist or not facts(user.opcode).is_control_flow:
            return False
        whole = buffer.shape.size
        read = whole, whole // buffer.shape.dims[0] if _is_stacked(buffer) else whole
        return all(self._read_outside[name].isdisjoint(read) for name in user.callees)

    def save(self, buffer: Buffer, made: Origin) -> bool:
        """True if a policy keeps the buffer. Otherwise it is a checkpoint's input, and must stay."""
        if not _is_stacked(buffer):
            return (made.op_name or "").endswith(_SAVED_BY_POLICY)
        self._saved[buffer.shape.dims[1:]] -= 1
        return self._saved[buffer.shape.dims[1:]] >= 0

    @cached_property
    def _read_outside(self) -> dict[str, set[int]]:
        """For each computation, the sizes of what its derivatives read outside a checkpoint."""
        found: dict[str, set[int]] = {}
        for computation in self._module.callees_first([self._module.entry_name]):
            read = found[computation.name] = set()
            for x in computation:
                if _IN_CHECKPOINT.search(_op_name(x)):
                    continue
                kind = facts(x.opcode)
                if kind.is_control_flow or x.opcode == "fusion":
                    read.update(*(found[name] for name in x.callees))
                elif (
                    kind.role not in (Role.VIEW, Role.MOVEMENT, Role.COLLECTIVE)
                    and x.opcode not in ("add", "convert")
                    and _op_name(x)
                    and not is_bookkeeping(x)
                ):
                    shapes = computation.operand_shapes(x)
                    read.update(s.size for s in shapes if s.is_array and s.is_bounded)
        return found


def _op_name(instruction: Instruction) -> str:
    return instruction.metadata.get("op_name", "")


def _is_stacked(buffer: Buffer) -> bool:
    """True if the buffer may hold an activation for each trip of a loop."""
    return buffer.last_user.opcode == "while" and buffer.shape.rank > 1


def _activations(module: Module, peak: Peak, layers: Layers) -> Iterator[Advice]:
    """What the forward pass made, and the backward pass uses last."""
    checkpoints = None
    kept: dict[str, Counter[str]] = defaultdict(Counter)
    seen = set()
    for buffer in (each for each in peak.buffers if each.kind == "temporary"):
        calls, at = peak.calls_to(buffer), buffer.computation
        made = layers.origin(calls, at, buffer.instruction)
        used = layers.origin(calls, at, buffer.last_user)
        if (made.scope.direction, used.scope.direction) != (FORWARD, BACKWARD):
            continue
        checkpoints = checkpoints or _Checkpoints(module)
        kind = "policy" if checkpoints.cover(buffer, used) else "checkpoint"
        if kind == "policy" and not checkpoints.save(buffer, made):
            continue
        # One layer's activations are needed at the peak anyway, and so are the loss's.
        primitive = kind, (made.op_name or "").rpartition("/")[2]
        if primitive in seen or _is_stacked(buffer):
            kept[kind][str(made.source or made.scope).rpartition("/")[2]] += buffer.bytes
        seen.add(primitive)
    for kind, lines in kept.items():
        largest = [f"{name} ({bytes_text(size)})" for name, size in lines.most_common(2) if name]
        where = f", most from {listed(largest)}" if largest else ""
        if kind == "policy":
            text = (
                f"a checkpoint's policy saves activations{where}: "
                "one that saves less computes them again instead"
            )
        elif checkpoints and checkpoints.exist:
            text = (
                f"activations are kept outside the checkpoints{where}: "
                "checkpoints that cover every layer whole compute them again instead"
            )
        else:
            text = (
                f"activations are kept for the backward pass{where}: "
                "jax.checkpoint around each layer keeps only the layer's input"
            )
        yield Advice(kind, lines.total(), text)


def _padding(peak: Peak) -> Iterator[Advice]:
    wasted: Counter[str] = Counter()
    for buffer in peak.buffers:
        data, padded = sizes(buffer.shape)
        wasted[buffer.shape.text(layout=True)] += padded - data
    if wasted.total():
        [(shape, _)] = wasted.most_common(1)
        text = f"tiles pad the buffers at the peak: `xlatools shape '{shape}'` explains the worst"
        yield Advice("padding", wasted.total(), text)
