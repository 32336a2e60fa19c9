"""HLO text that XLA wrote for us, from StableHLO or from a proto."""

from dataclasses import replace

from xlatools.diagnostics import InputError, Source
from xlatools.ir import Computation, Instruction, Module
from xlatools.ir.reader import read_module
from xlatools.passes.rewrite import pruned
from xlatools.runtime.protocol.stablehlo import HIDDEN, REPEATED, SHIELD

_ON_ANY_OPCODE = ("metadata", "sharding", "frontend_attributes")


def read_converted(text: str, file: str) -> Module:
    """The module, without positions: they would point into a text that the user never saw."""
    reading = read_module(Source(f"{file} (as HLO)", text))
    if reading.module is None or reading.faults:
        raise InputError.of(reading.faults)
    module = reading.module
    for instruction in module.instructions():  # no one else has seen them yet
        instruction.source = None
    computations = {name: replace(c, span=None) for name, c in module.computations.items()}
    return replace(module, computations=computations, span=None)


def read_shielded(text: str, samples: str | None, file: str) -> Module:
    """Without the custom calls that kept XLA's converter from optimising, and without dead code."""
    module = read_converted(text, file)
    unshielding = _Unshielding(
        module, read_shielded(samples, None, file).entry if samples else None
    )
    computations = {name: unshielding.of(c) for name, c in module.computations.items()}
    return pruned(replace(module, computations=computations))


class _Unshielding:
    """Changes the instructions of a module in place, as they are many and no one else has them."""

    def __init__(self, module: Module, samples: Computation | None) -> None:
        self._names = {name for c in module.computations.values() for name in c.instructions}
        self._numbers: dict[str, int] = {}
        self._samples = samples.instructions if samples else {}
        self._results = [x.name for x in samples.results] if samples else []

    def of(self, computation: Computation) -> Computation:
        names: dict[str, str] = {}
        kept: dict[str, Instruction] = {}
        for x in computation:
            name, target = x.name, x.target
            x.operands = tuple(map(names.get, x.operands, x.operands))
            if target == SHIELD:
                names[name] = x.operands[0]
            elif target.startswith(REPEATED):
                result, _, first = target.removeprefix(REPEATED).partition(".")
                names[name] = self._copy(self._results[int(result)], x, int(first), kept, name)
            elif target.startswith(HIDDEN):
                x.opcode = target.removeprefix(HIDDEN)
                x.attributes = {k: text for k, text in x.attributes.items() if k in _ON_ANY_OPCODE}
                x.name = names[name] = self._name(x, x.opcode, name)
                kept[x.name] = x
            else:
                kept[name] = x
        root = computation.root.name
        return replace(computation, instructions=kept, root=kept[names.get(root, root)])

    def _copy(
        self, of: str, call: Instruction, first: int, kept: dict[str, Instruction], name: str = ""
    ) -> str:
        """Adds a sample's instruction and what feeds it, with the call's operands and metadata."""
        sample = self._samples[of]
        if sample.opcode == "parameter":
            return call.operands[int(sample.literal or 0) - first]
        operands = tuple([self._copy(x, call, first, kept) for x in sample.operands])
        attributes = dict(sample.attributes)
        if metadata := call.attributes.get("metadata"):
            attributes["metadata"] = metadata
        else:
            attributes.pop("metadata", None)
        name = self._name(call, sample.opcode, name)
        kept[name] = Instruction(
            name, sample.shape, sample.opcode, operands, attributes, sample.literal
        )
        return name

    def _name(self, call: Instruction, opcode: str, wanted: str) -> str:
        """XLA names an instruction for its location, or else for its opcode."""
        if wanted and not wanted.startswith("custom-call"):
            return wanted
        stem = call.name.rpartition(".")[0].replace("custom-call", opcode) or opcode
        name = wanted.replace("custom-call", opcode)
        while not name or name in self._names:
            self._numbers[stem] = number = self._numbers.get(stem, 0) + 1
            name = f"{stem}.{number}"
        self._names.add(name)
        return name
