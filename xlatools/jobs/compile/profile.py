"""Where the time of a compile went, and what in the user's program took it there."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from os.path import basename
from statistics import multimode
from typing import Any, NamedTuple

from xlatools.analysis.cost.stats import Stats
from xlatools.diagnostics import Diagnostic
from xlatools.ir import Module
from xlatools.ir.metadata import SourceLine
from xlatools.ir.origins import Stack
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
    """The time of each pass, of code generation and of the rest, the longest first."""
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
    stats = Stats(module)
    causes = [Cause("constant", x.source, x.message) for x in warnings if x.rule == FOLDING]
    if not causes and seconds.get(_FOLDING_PASS, 0) > _NOTABLE * sum(seconds.values()):
        causes += _costliest_fold(stats)
    return Profile(Counter(seconds).most_common(), [*causes, *_unrolled_loops(stats)])


def _costliest_fold(stats: Stats) -> Iterator[Cause]:
    constants: set[tuple[str, str]] = set()
    folds = []
    for item in stats.items:
        home, x = item.computation.name, item.instruction
        operands = [y.name for y in item.computation.operands(x)]
        if x.opcode == "constant" or (operands and all((home, y) in constants for y in operands)):
            constants.add((home, x.name))
            if any(y.opcode != "broadcast" for y in item.computation.operands(x)):
                folds += [item] if x.opcode != "broadcast" else []
    if folds:
        item = max(folds, key=lambda x: (x.total_flops + x.total_bytes) / max(x.runs, 1))
        x = item.instruction
        source = stats.module.origins.of(item.computation.name, x).source
        text = f"{x.opcode} {x.shape} is the most work on constants alone; {FOLDING_HINT}"
        yield Cause("constant", source and str(source), text)


def _unrolled_loops(stats: Stats) -> Iterator[Cause]:
    """Tracing a Python loop repeats each instruction of its body, with the same stack."""
    copies: Counter[tuple[Stack, object]] = Counter()
    for home, x, *_ in stats.items:
        # What JAX itself unrolls, as for random numbers, has no line of its own.
        if x.operands and (source := stats.module.source_line(x)):
            origin = stats.module.origins.of(home.name, x)
            frame = x.metadata.get("stack_frame_id")
            stack = tuple(y for y in origin.stack[::-1] if y == source or not y.is_installed)
            copies[stack, (home.name, frame, origin.scope.direction, x.opcode, x.shape)] += 1
    left = [(stack, count) for (stack, _), count in copies.items() if count >= _LEAST_REPEATS]
    while left:
        counts = [count for _, count in left]
        usual = min(multimode(counts))
        # A trip may have an instruction twice, and the first and the last may lack some.
        alike = {n for n in set(counts) if any(n % (usual + k) == 0 for k in (-1, 0, 1))}
        repeats = usual + (usual + 1 in alike)
        stacks = {stack for stack, count in left if count in alike}
        body = [(stack, count) for stack, count in left if stack in stacks]
        left = [(stack, count) for stack, count in left if stack not in stacks]
        if (share := sum(count for _, count in body) / copies.total()) >= _NOTABLE:
            first, which = _body_lines(body)
            text = (
                f"{which} repeated {repeats:,} times, in {share:.0%} of the instructions: "
                "an unrolled loop, whose body jax.lax.scan would compile once"
            )
            yield Cause("loop", str(first), text)


def _body_lines(body: Sequence[tuple[Stack, int]]) -> tuple[SourceLine, str]:
    """The lines at which most of these stacks, each outermost first, end or part ways."""
    callers: list[SourceLine] = []
    while True:
        frames: Counter[SourceLine] = Counter()
        for stack, count in body:
            frames[stack[0]] += count
        ((frame, _),) = frames.most_common(1)
        inner = [(stack[1:], count) for stack, count in body if stack[0] == frame and stack[1:]]
        if sum(count for _, count in inner) <= frames.total() / 2:
            break
        body, callers = inner, [*callers, frame]
    lines = sorted({each.line or 0 for each in frames if each.file == frame.file})
    called = f", called from {basename(str(callers[-1]))}," if callers else ""
    which = f"lines {lines[0]}-{lines[-1]}{called} are" if lines[1:] else f"this line{called} is"
    return frame._replace(line=lines[0]), which
