"""What stands in for a custom call at the user's word, and the hint that offers it.

A stand-in fits a call if it has the same arrays in the same order. Tuples, tokens and layouts do
not count.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xlatools.builder import Builder, Node, Scope
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.metadata import metadata_text
from xlatools.ir.strings import quote
from xlatools.passes.asynchronous import without_async
from xlatools.passes.rewrite import renamed, rewrite
from xlatools.shapes import Shape
from xlatools.text import comma_separated, listed

OPERAND = "operand:"
_SHOWN = 3
"""How many targets a hint spells out, and how many signatures of each."""


class Signature(NamedTuple):
    operands: tuple[Shape, ...]
    result: Shape

    @staticmethod
    def of(module: Module) -> "Signature":
        return Signature(module.signature.parameters, module.signature.result)

    def fits(self, other: "Signature") -> bool:
        takes_same = _arrays(*self.operands) == _arrays(*other.operands)
        return takes_same and _arrays(self.result) == _arrays(other.result)

    def passes(self, positions: Sequence[int]) -> bool:
        """True if these operands hold the arrays of the result."""
        if any(position >= len(self.operands) for position in positions):
            return False
        return _arrays(*(self.operands[i] for i in positions)) == _arrays(self.result)

    def __str__(self) -> str:
        return f"({comma_separated(self.operands)}) -> {self.result}"


def _arrays(*shapes: Shape) -> list[str]:
    return [str(array) for shape in shapes for array in shape.arrays()]


class Site(NamedTuple):
    """One custom call."""

    call: Instruction
    signature: Signature
    name: str
    """The name that the user knows: for an asynchronous call, that of its start."""


def with_plain_calls(module: Module) -> tuple[Module, list[Site]]:
    """The module with no `custom-call-start`, and the calls that its entry reaches."""
    plain = without_async(module, ["custom-call-start"])
    sites = []
    for computation in plain.callees_first([plain.entry_name]):
        starts = {
            computation.instructions[x.name].operands[1]: x.name
            for x in module.computations[computation.name]
            if x.opcode == "custom-call-start"
        }
        for x in computation:
            if x.opcode == "custom-call":
                signature = Signature(tuple(computation.operand_shapes(x)), x.shape)
                sites.append(Site(x, signature, starts.get(x.name, x.name)))
    return plain, sites


StandIn = Module | tuple[int, ...]
"""A module to call, or the positions of the operands to pass on."""

_ZEROS = "xlatools.zeros"


def with_stand_ins(module: Module, chosen: Iterable[tuple[Site, StandIn | None]]) -> Module:
    """With each of these calls replaced. Those that have None are only marked, for `with_zeros`."""
    stand_ins = {id(site.call): stand_in for site, stand_in in chosen}
    entries: dict[int, Computation] = {}

    def rule(b: Builder, call: Instruction, operands: list[Node]) -> Node | None:
        if id(call) not in stand_ins:
            return None
        if (stand_in := stand_ins[id(call)]) is None:
            return call.adding(custom_call_target=quote(_ZEROS))
        if isinstance(stand_in, Module):
            if id(stand_in) not in entries:
                entries[id(stand_in)] = _imported(stand_in, b.scope)
            callee = entries[id(stand_in)]
            given = _regrouped(b, operands, callee.signature.parameters)
            results = [b.unchecked("call", given, callee.root.shape, {"to_apply": callee.name})]
        else:
            results = [operands[position] for position in stand_in]
        return _regrouped(b, results, [call.shape])[0]

    return rewrite(module, rule, ["custom-call"])


def gives_zeros(instruction: Instruction) -> bool:
    return instruction.target == _ZEROS


def with_zeros(module: Module) -> Module:
    """With zeros for the calls that `with_stand_ins` marked."""

    def rule(b: Builder, call: Instruction, operands: list[Node]) -> Node | None:
        return b.full(call.shape) if gives_zeros(call) else None

    return rewrite(module, rule, ["custom-call"])


def _regrouped(b: Builder, values: list[Node], shapes: Sequence[Shape]) -> list[Node]:
    """The arrays in `values`, as values of these shapes. Each token follows all those given."""
    has_tokens = any(x.is_token for x in Shape.tuple_of(shapes).leaves())  # XLA cannot copy one
    if not has_tokens and [str(x.shape) for x in values] == list(map(str, shapes)):
        return values
    leaves = [leaf for x in values for leaf in b.leaves(x)]
    arrays = (x for x in leaves if x.shape.is_array)
    tokens = [x for x in leaves if x.shape.is_token]
    return [
        b.assemble(
            shape,
            [next(arrays) if x.is_array else b.op("after-all", *tokens) for x in shape.leaves()],
        )
        for shape in shapes
    ]


def _imported(module: Module, scope: Scope) -> Computation:
    """Copy a module's computations into the scope, under names that are free. Gives the entry."""
    computations = module.callees_first([module.entry_name])
    old = dict.fromkeys(name for c in computations for name in (c.name, *c.instructions))
    names = {name: scope.fresh(name) for name in old}
    for c in computations:
        instructions = (renamed(_with_own_line(x, module), names.__getitem__) for x in c)
        copy = Computation.of(names[c.name], instructions, names[c.root.name])
        scope.computations[copy.name] = copy
    return scope.computations[names[module.entry_name]]


def _with_own_line(instruction: Instruction, module: Module) -> Instruction:
    """The number of a stack frame would mean another frame in the module that it joins."""
    if "stack_frame_id" not in (fields := instruction.metadata):
        return instruction
    line = module.source_line(instruction)
    return instruction.adding(metadata=metadata_text(fields.get("op_name"), line))


def hint_for_targets(module: Module, targets: Iterable[str]) -> str:
    """The forms of `--stub` that fit all the module's calls of each target."""
    sites = with_plain_calls(module)[1]
    return stub_hint({t: [x.signature for x in sites if x.call.target == t] for t in targets})


def stub_hint(calls: Mapping[str, Sequence[Signature]]) -> str:
    """The forms of `--stub` that fit these calls, which are given by target."""
    forms = [form for target in list(calls)[:_SHOWN] for form in _forms(target, calls[target])]
    bare = " ".join(f"--stub '{target}'" for target in calls)
    whose = "its" if len(calls) == 1 else "their"
    return "; ".join([*forms, f"{bare} replaces {whose} results with zeros"])


def _forms(target: str, signatures: Sequence[Signature]) -> Iterator[str]:
    if not (signatures := [x for x in signatures if x.result.arrays()]):
        return
    for positions in _passable(signatures[0]):
        if all(signature.passes(positions) for signature in signatures):
            spelling = f"{target}={OPERAND}{','.join(map(str, positions))}"
            yield f"--stub '{spelling}' passes {operands_text(positions)} on"
            break
    wanted = list(dict.fromkeys(map(str, signatures)))
    each = ": give one for each of" if len(wanted) > 1 else ""
    yield f"--stub '{target}=FILE' calls a module{each} {listed(wanted, _SHOWN)}"


def operands_text(positions: Sequence[int]) -> str:
    return f"operand{'s' if len(positions) > 1 else ''} {listed(positions)}"


def _passable(signature: Signature) -> Iterator[Sequence[int]]:
    """Operands that may make up the result: each alone, and then one for each of its arrays."""
    positions = range(len(signature.operands))
    yield from ([position] for position in positions)
    taken: list[int] = []
    for array in signature.result.arrays():
        same = (i for i in positions if i not in taken and str(signature.operands[i]) == str(array))
        taken.append(next(same, len(positions)))
    yield taken
