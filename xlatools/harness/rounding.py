"""Sorting arrays into clearly rounding, clearly wrong and neither, by evaluations of their module."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, product

from xlatools.harness.evaluations import Arrays, Evaluations
from xlatools.harness.evidence import PROBE_GAIN, Evidence, Finding, Question
from xlatools.values.deferred import Array, np

_LEAST_TRIALS, _USUAL_TRIALS, _MOST_TRIALS = 2, 8, 32
"""Where an evaluation is costly; where it is cheap; and where nothing else can decide."""
_PROBES = 4
"""The pairs of probes. In one pair of ten, two errors cancel at a tie and leave it unbroken."""
_IN_STEP_GAIN = 3
"""Standard deviations by which a probe in step errs: a little past the largest single rounding."""
_FAR_GAIN = 256
"""Errors this much larger break every tie. A quick look calls nothing wrong that they reach."""
_BLATANT, _CLEAR = 32, 2
"""How many times the probes' reach an error is clearly wrong, in a quick look and a thorough one."""


class Look:
    """One look at some outputs, with no more evaluations than they need. Raises EngineError."""

    def __init__(
        self, evaluations: Evaluations, questions: Mapping[int, Question], outputs: Arrays
    ) -> None:
        """`outputs` are all that the engine gave, which the test of a factorisation needs."""
        self._evaluations, self._questions, self._outputs = evaluations, questions, outputs
        self._findings, self._pending = dict[int, Finding](), dict[int, Evidence]()

    def quick(self) -> dict[int, Finding]:
        """The findings, allowing for what compilers usually do."""
        with np.errstate(all="ignore"):
            self._start(False)
            is_cheap = self._evaluations.is_cheap
            self._try(_USUAL_TRIALS if is_cheap else _LEAST_TRIALS, _USUAL_TRIALS)
            if any(self._findings[i].doubted.any() for i in self._pending):
                self._add_baselines((), _USUAL_TRIALS)
            self._probe(_PROBES if is_cheap else 1, _BLATANT)
            for seed, sign in product((_PROBES, _PROBES + 1), (1, -1)):
                if wrong := self._wrong():
                    far = self._evaluations.trial(seed, sign * _FAR_GAIN)
                    is_open = bool(self._evaluations.open_choices)  # few draws show only some of it
                    for i, mask in wrong.items():
                        mask[self._pending[i].is_within(far.get(i)) | is_open] = False
        return self._findings

    def thorough(self, legal: Sequence[Arrays] = ()) -> dict[int, Finding]:
        """The findings, allowing for all that compilers may do, and for results an audit passed."""
        with np.errstate(all="ignore"):
            self._start(True)
            if self._pending:
                self._add_baselines(legal, _MOST_TRIALS)
            self._try(_USUAL_TRIALS, _MOST_TRIALS)
            self._probe(_PROBES, _CLEAR)
        return self._findings

    def _start(self, is_thorough: bool) -> None:
        """The rule of an output's own instruction may settle it. The others get their evidence."""
        if not self._questions:
            return
        self._evaluations.is_thorough = is_thorough
        centre, rules = self._evaluations.centre()
        for i, question in self._questions.items():
            if i not in centre or centre[i].shape != question.got.shape:  # a dynamic size differs
                self._findings[i] = Finding.of(question.asked, is_wrong=i in centre)
                continue
            error, test = rules[i]
            passes = test(self._evaluations.beside(i, self._outputs)) if test else None
            evidence = Evidence(question, centre[i], error, is_thorough, passes is not None)
            if passes or not evidence.nearest[question.asked].any():
                self._findings[i] = Finding.of(np.zeros_like(question.asked))
            else:
                self._pending[i] = evidence
        self._evaluations.narrow(self._pending)

    def _add(self, use: Callable[..., None], arrays: Arrays, *more: object) -> None:
        for i, evidence in self._pending.items():
            use(evidence, arrays.get(i), *more)

    def _settle(self, margin: float = float("inf")) -> None:
        self._findings |= {i: evidence.finding(margin) for i, evidence in self._pending.items()}
        self._pending = {i: x for i, x in self._pending.items() if not self._findings[i].is_clear}
        self._evaluations.narrow(self._pending)

    def _try(self, least: int, most: int) -> None:
        for trial in (n for n in range(1, most + 1) if self._pending):
            self._add(Evidence.add_trial, self._evaluations.trial(trial))
            if trial >= least and trial.bit_count() == 1:
                self._settle()
                # More trials only thin out the few elements that are beyond their noise by chance.
                shares = (self._findings[i].doubted.mean() for i in self._pending)
                if least == _LEAST_TRIALS < trial and not any(0 < x < 1 / trial for x in shares):
                    return

    def _add_baselines(self, legal: Sequence[Arrays], draws: int) -> None:
        evaluations, plain = self._evaluations, self._evaluations.plain()
        for baseline in chain(legal, [plain], evaluations.baselines()):
            self._add(Evidence.add_baseline, baseline)
        self._add(Evidence.add_baseline, evaluations.in_turn(), True)
        for seed in range(draws):
            is_idle = seed == _USUAL_TRIALS and not evaluations.open_choices
            if is_idle or not (chosen := evaluations.chosen(seed)):
                break
            for i in self._pending.keys() & plain:
                self._pending[i].add_choice(chosen.get(i), plain[i])
        self._settle()

    def _probe(self, pairs: int, margin: float) -> None:
        """Opposite errors make a near tie fall both ways."""
        ways = (PROBE_GAIN, False), (-PROBE_GAIN, False), (_IN_STEP_GAIN, True)
        for seed, way in product(range(pairs if self._pending else 0), ways):
            self._add(Evidence.add_probe, self._evaluations.trial(seed, *way))
        self._settle(margin)
        for i in self._evaluations.unstable(self._wrong()):
            self._findings[i].wrong[:] = False

    def _wrong(self) -> dict[int, Array]:
        return {i: mask for i in self._pending if (mask := self._findings[i].wrong).any()}
