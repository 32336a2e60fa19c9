"""The results that right engines might give for one case."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from math import inf
from typing import TypeVar

from xlatools.analysis.flow import Taint
from xlatools.diagnostics import EngineError
from xlatools.engines.case import Case
from xlatools.engines.reference import Interpreted, Kind, interpret
from xlatools.ir import Module
from xlatools.ops.errors import Error
from xlatools.ops.platforms import CPU, Platform
from xlatools.passes.asynchronous import without_async
from xlatools.passes.edit.excerpt import exposing
from xlatools.reference import perturbed
from xlatools.reference.interpreter import Diverged, Interpreter
from xlatools.reference.noise import Noise, Noisy, Rule
from xlatools.shapes import DType
from xlatools.values.deferred import Array, np

T = TypeVar("T")
Arrays = dict[int, Array]
"""Outputs by their position, counted through one device's and on through the next one's."""

_CHEAP = 4_000_000
"""The elements that an evaluation handles in about a twentieth of a second."""
_STEP = 2000
"""The elements that take as long as an instruction's own overhead."""
_BLOW_UP = 16
"""How many times larger than in the median trial a value must be. Normal noise never is."""


class _Trial(Noisy, perturbed.Choosing):
    """A noisy interpreter that also draws what XLA leaves open. It is used with large errors."""


class Evaluations:
    """Each gives no arrays if a loop does not end in it. Past the deadline, EngineError is raised."""

    def __init__(
        self,
        case: Case,
        platform: Platform = CPU,
        deadline: float = inf,
        inexact: Collection[int] = (),
    ) -> None:
        """The arguments in `inexact` stand for any value that rounds to them."""
        self.case = self._part = case.with_module(without_async(case.module))
        self.width = len(case.module.signature.result.arrays())
        self._kept: Sequence[int] = range(self.width)
        self._noise, self._deadline = Noise(platform, inexact=inexact), deadline
        self._most_steps, self._steps = inf, 0
        self._peaks: dict[tuple[int, str], list[Array]] = {}  # by device and name, of each trial
        self.is_thorough = False  # allow for all that XLA may do, not only for what is usual
        self.open_choices: set[str] = set()
        """What XLA leaves open, of all that the evaluations have met."""

    @cached_property
    def _elements(self) -> int:
        shapes = (x.shape for x in self.case.module.instructions())
        return sum(shape.size for shape in shapes if shape.is_array)

    @property
    def is_cheap(self) -> bool:
        """True if a few more evaluations cost little. Loops' trips count once one has run."""
        return self._elements + _STEP * self._steps <= _CHEAP

    def beside(self, position: int, outputs: Arrays) -> Arrays:
        """The outputs of the device that has this one, by their position among those that are kept."""
        first = position - position % self.width
        return {n: outputs[first + i] for n, i in enumerate(self._kept) if first + i in outputs}

    def narrow(self, outputs: Collection[int]) -> None:
        """Evaluate no more than these outputs need from now on, as far as that is simple."""
        module, kept = self.case.module, sorted({i % self.width for i in outputs})
        root = module.entry.root
        is_flat = root.opcode == "tuple" and all(x.is_array for x in root.shape.children)
        if is_flat and 0 < 2 * len(kept) <= len(self._kept):
            part = exposing(module, [root.operands[i] for i in kept])
            self._part, self._kept = self.case.with_module(part), kept

    def plain(self, kind: Callable[[Module], Interpreter] = Interpreter) -> Arrays:
        done = self._interpreted(kind)
        return self._placed(done.outputs) if done else {}

    def centre(self) -> tuple[Arrays, dict[int, Rule]]:
        """The outputs without noise and before their last rounding, and the rule of each."""
        devices = self._noisy(self._noise._replace(gain=0, still=None))
        self._noise = self._noise._replace(still=list(devices[0].still) if devices else ())
        rules = ([x.rules.get(i, Rule(Error())) for i in range(len(self._kept))] for x in devices)
        found = self._placed([x.unrounded for x in devices]), self._placed(list(rules))
        for device in devices:
            device.unrounded, device.rules = [], {}
        return found

    def trial(self, seed: int, gain: float = 1, in_step: bool = False) -> Arrays:
        devices = self._noisy(self._noise._replace(seed=seed, gain=gain, in_step=in_step))
        found = self._placed([x.unrounded for x in devices])
        for n, device in enumerate(devices):
            for name, peaks in device.peaks.items() if gain == 1 else ():
                self._peaks.setdefault((n, name), []).append(np.array(peaks))
            device.unrounded, device.peaks = [], {}  # it is in a cycle, and would hold them long
        return found

    def unstable(self, outputs: Collection[int]) -> list[int]:
        """The outputs that depend on a value which blew up in some trials only.

        That happens at a pole, in chaos and on the brink of an overflow. Rare errors are then far
        larger than all others, so no number of trials shows how far rounding can reach.
        """
        names = {name for (_, name), trials in self._peaks.items() if outputs and _blows_up(trials)}
        fed = names and Taint(self.case.module, lambda op: op.instruction.name in names).outputs
        return [i for i in outputs if i % self.width in fed]

    def baselines(self) -> Iterator[Arrays]:
        """Results without noise, each in one way that a compiler may choose."""
        platform = self._noise.platform
        for truncates in {False, platform.truncates}:
            yield self.plain(partial(perturbed.Hardware, platform=platform, truncates=truncates))
        if any(perturbed.is_small_float(x.shape.dtype) for x in self._part.module.instructions()):
            yield self.plain(perturbed.Widening)

    def in_turn(self) -> Arrays:
        return self.plain(perturbed.InTurn)

    def chosen(self, seed: int) -> Arrays:
        """No arrays if nothing is open."""
        done = self._interpreted(partial(perturbed.Choosing, seed=seed, reasons=self.open_choices))
        has_drawn = done and any(device.has_drawn for device in done.interpreters)
        return self._placed(done.outputs) if done and has_drawn else {}

    def _interpreter(self, module: Module, noise: Noise) -> Noisy:
        probe = partial(_Trial, seed=noise.seed, reasons=self.open_choices)
        made = (probe if abs(noise.gain) > 1 else Noisy)(module, noise=noise)
        made.held = DType.F64 if self.is_thorough or self._elements <= _CHEAP else DType.F32
        return made

    def _noisy(self, noise: Noise) -> list[Noisy]:
        """The interpreters of the devices that have outputs of their own."""
        if self.is_thorough or abs(noise.gain) > 1:
            noise = noise._replace(platform=noise.platform._replace(is_strict=True))
        done = self._interpreted(partial(self._interpreter, noise=noise))
        return done.holders if done else []

    def _interpreted(self, kind: Callable[[Module], Kind]) -> Interpreted[Kind] | None:
        """The first evaluation sets the limit on the steps of the others."""
        try:
            done = interpret(self._part, kind, self._deadline, self._most_steps)
        except Diverged:
            return None
        except EngineError as error:
            if error.rule != "run.callback":
                raise
            return None  # rounding led it into a branch that the device did not take
        if self._most_steps == inf:
            self._most_steps, self._steps = done.most_steps, done.interpreters[0].steps
        return done

    def _placed(self, devices: Sequence[Sequence[T]]) -> dict[int, T]:
        positions = (n * self.width + i for n in range(len(devices)) for i in self._kept)
        return dict(zip(positions, chain(*devices), strict=True))


def _blows_up(trials: Sequence[Array]) -> bool:
    """True if an instruction's peak blew up in some trials only, in a trip that all made."""
    trips, ranks = min(map(len, trials)), [0, (len(trials) - 1) // 2, -1]
    least, median, most = np.sort([x[:trips] for x in trials], axis=0)[ranks]
    overflows = np.isfinite(least) & ~np.isfinite(most)
    return bool(np.any(overflows | (most > _BLOW_UP * median) & (median > 0)))
