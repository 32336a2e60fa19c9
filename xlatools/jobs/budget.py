"""Limits on a module's FLOPs and memory, and operations that it must not hold."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from xlatools.analysis.cost.stats import Stats
from xlatools.diagnostics import Diagnostic, did_you_mean
from xlatools.ir import Instruction
from xlatools.limits import parse_amount
from xlatools.ops.traits import plain_opcode
from xlatools.text import bytes_text, count_text, counted, listed


@dataclass(frozen=True)
class Budget:
    """What a module may not exceed or hold."""

    max_flops: int | None = None
    max_memory: int | None = None
    forbid: Collection[str] = ()
    """Opcodes and custom-call targets."""

    @staticmethod
    def parse(
        flops: object, memory: object, forbid: Iterable[str], *, flags: bool = True
    ) -> "Budget":
        """From numbers or texts such as 2.5T and 16GiB. Errors name the `flags`, or else keywords."""
        names = ("--max-flops", "--max-memory") if flags else ("max_flops", "max_memory")
        return Budget(
            None if flops is None else parse_amount(str(flops), names[0], "flop"),
            None if memory is None else parse_amount(str(memory), names[1], "b"),
            tuple(word for words in forbid for word in words.split(",")),
        )

    @property
    def is_set(self) -> bool:
        return self != Budget()

    def findings(self, stats: Stats) -> Iterator[Diagnostic]:
        """An error for each limit that this very module breaks, or may break."""
        if self.max_flops is not None:
            flops, bound = stats.cost.flops, stats.cost.is_lower_bound
            if flops > self.max_flops:
                message = (
                    f"the module takes {'at least ' if bound else ''}{flops:,} FLOPs ({count_text(flops)}), "
                    f"above the limit of {self.max_flops:,}"
                )
                yield Diagnostic("budget.flops", message, "--by source shows where they come from")
            elif bound:
                message = f"the module takes at least {flops:,} FLOPs, and may exceed the limit"
                yield Diagnostic("budget.flops", message, stats.cost.gaps[0])
        if self.max_memory is not None and (peak := stats.peak.bytes) > self.max_memory:
            message = (
                f"the module needs {peak:,} bytes ({bytes_text(peak)}) at its peak, "
                f"above the limit of {self.max_memory:,}"
            )
            yield Diagnostic("budget.memory", message, None, stats.peak.instruction.span())
        elif self.max_memory is not None and not all(x.shape.is_bounded for x in stats.reached):
            message = "an array has a ? dimension, so the module's memory has no bound"
            yield Diagnostic("budget.memory", message, "give each a size or a bound, as in <=128")
        for word in dict.fromkeys(self.forbid):
            yield from _forbidden(word, stats)


def _letters(name: str) -> str:
    return name.lower().replace("-", "").replace("_", "")


def _forbidden(word: str, stats: Stats) -> Iterator[Diagnostic]:
    """An opcode may also be spelt as in StableHLO or JAX: `stablehlo.all_to_all`, `AllToAll`."""
    from xlatools.ops import known_opcodes

    name = word.rpartition(".")[2]
    spellings = {_letters(opcode): opcode for opcode in known_opcodes()}
    opcode = spellings.get(_letters(name))
    opcodes = {opcode, "dot"} if opcode == "dot-general" else {opcode}  # StableHLO's is HLO's dot
    target = _letters(word)
    primitive = f'/{name}"'  # one of JAX's ends the op_name, as in "jit(f)/psum"

    def is_meant(x: Instruction) -> bool:
        if x.opcode in opcodes or plain_opcode(x.opcode) in opcodes:
            return True
        if x.target and _letters(x.target) == target:
            return True
        return opcode is None and primitive in x.attributes.get("metadata", "")

    found = list(filter(is_meant, stats.reached))
    if found:
        some = listed((instruction.name for instruction in found), 4)
        message = f"{word} is forbidden, but occurs {counted(len(found), 'time')}: {some}"
        if lines := list(dict.fromkeys(filter(None, map(stats.module.source_line, found)))):
            message += f", from {listed(map(str, lines), 3)}"
        yield Diagnostic("budget.forbidden", message, None, found[0].span("opcode"))
        return
    if opcode is None and ((hint := did_you_mean(name, known_opcodes())) or not word):
        message = f"{word!r} is no opcode, and no custom call of the module"
        yield Diagnostic("budget.unjudged", message, hint)
    elif opcode is None:
        message = f"{word!r} is no known opcode, so only custom calls of that name are forbidden"
        yield Diagnostic("budget.forbidden", message, severity="warning")
