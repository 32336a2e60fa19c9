"""Where the time of a compile went, and what in the user's program took it there."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import multimode
from typing import Any, NamedTuple

from xlatools.analysis.cost.stats import Stats
from xlatools.diagnostics import Diagnostic
from xlatools.ir import Module
from xlatools.ir.metadata import SourceLine, metadata_fields
from xlatools.jobs.compile.xla_warnings import FOLDING, FOLDING_HINT

_FOLDING_PASS = "constant_folding"
_NOTABLE = 0.2
"""The share of the time, or of the instructions, from which a cause is named."""
_LEAST_REPEATS = 4


class Cause(NamedTuple):
    kind: str
    source: str | None
    text: str


class Profile(NamedTuple):
    seconds: Sequence[tuple[str, float]]
    """Of each pass, of code generation and of the rest, the longest first."""
    causes: Sequence[Cause]

    def to_json(self) -> dict[str, Any]:
        return {
            "profile": [{"name": name, "time_s": seconds} for name, seconds in self.seconds],
            "profile_causes": [cause._asdict() for cause in self.causes],
        }


def profile_of(
    seconds: Mapping[str, float], module: Module, warnings: Sequence[Diagnostic]
) -> Profile:
    """`module` is the compiler's input. XLA itself names only a fold that takes over a second."""
    causes = [Cause("constant", x.source, x.message) for x in warnings if x.rule == FOLDING]
    if not causes and seconds.get(_FOLDING_PASS, 0) > _NOTABLE * sum(seconds.values()):
        causes += _costliest_fold(module)
    return Profile(Counter(seconds).most_common(), [*causes, *_unrolled_loops(module)])


def _costliest_fold(module: Module) -> Iterator[Cause]:
    constants: set[tuple[str, str]] = set()
    folds = []
    for item in Stats(module).items:
        home, x = item.computation.name, item.instruction
        operands = [y.name for y in item.computation.operands(x)]
        if x.opcode == "constant" or (operands and all((home, y) in constants for y in operands)):
            constants.add((home, x.name))
            if any(y.opcode != "broadcast" for y in item.computation.operands(x)):
                folds += [item] if x.opcode != "broadcast" else []
    if folds:
        item = max(folds, key=lambda x: (x.total_flops + x.total_bytes) / max(x.runs, 1))
        x = item.instruction
        source = module.origins.of(item.computation.name, x).source
        text = f"{x.opcode} {x.shape} is the most work on constants alone; {FOLDING_HINT}"
        yield Cause("constant", source and str(source), text)


def _unrolled_loops(module: Module) -> Iterator[Cause]:
    """Tracing a Python loop repeats each instruction of its body, with the same stack."""
    copies: dict[SourceLine, Counter[object]] = defaultdict(Counter)
    for home in module.callees_first([module.entry_name]):
        for x in home:
            origin = module.origins.of(home.name, x)
            if x.operands and origin.source and "metadata" in x.attributes:
                frame = metadata_fields(x.attributes["metadata"]).get("stack_frame_id")
                alike = home.name, frame, origin.stack, origin.scope.direction, x.opcode, x.shape
                copies[origin.source][alike] += 1
    loops: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for source, counts in copies.items():
        if (repeats := min(multimode(counts.values()))) >= _LEAST_REPEATS:
            loops[source.file, repeats][source.line or 0] += counts.total()
    total = sum(counts.total() for counts in copies.values())
    for (file, repeats), lines in sorted(loops.items(), key=lambda loop: -loop[1].total()):
        if lines.total() >= _NOTABLE * total:
            which = f"lines {min(lines)}-{max(lines)} are" if len(lines) > 1 else "this line is"
            text = (
                f"{which} repeated {repeats:,} times, in {lines.total() / total:.0%} of the "
                "instructions: an unrolled loop, whose body jax.lax.scan would compile once"
            )
            yield Cause("loop", f"{file}:{min(lines)}", text)
