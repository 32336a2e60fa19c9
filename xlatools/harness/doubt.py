"""One output whose two sides differ, and the evidence on whether both could be right.

A baseline is a result computed without noise. A trial is one with its rounding errors drawn at
random and enlarged, and with a random choice wherever XLA leaves one open.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xlatools.values.arrays import dtype_of, float_info, in_double
from xlatools.values.compare import Bounds, element_errors, few_steps
from xlatools.values.deferred import Array, np

GAIN = 4
"""How many times larger a trial's rounding errors are than real ones."""
LEAST_TRIALS, USUAL_TRIALS, MOST_TRIALS = 8, 40, 128

_SLACK, _CHAOTIC_SLACK = 1.25, 8
"""How many times the largest deviation in the trials an element's error may be."""
_LOST = 0.01
_TYPICAL = 2.25
"""How many times the typical error of rounding the typical error of a whole array may be."""
_SAMPLE, _LEAST_SAMPLE, _WATCHED = 4096, 12, 512
_MOST_VALUES, _COMMON = 8, 0.1
"""An element takes few values if the trials give at most so many, each in this share of them."""


class Side(NamedTuple):
    array: Array
    slack: Bounds
    """How far it may be from a legal value, as typed numbers are."""
    is_evidence: bool = True
    """Whether an engine gave it, so that an overflow which only it shows may be legal."""


class Finding(NamedTuple):
    """Flat positions of elements."""

    wrong: Array
    allowed: Array
    """For each of those, the error that rounding explains."""
    open: Array
    """XLA leaves their values open."""
    drowned: Array
    """Rounding could have given them almost any value."""
    is_noise: bool
    """Whether that goes for the output as a whole."""


def _distance(a: Array, b: Array) -> Array:
    """0 between two NaNs, and infinite between a number and anything that is not finite."""
    if dtype_of(a).is_float:
        a, b = in_double(a), in_double(b)
        distance = np.abs(a - b)
        if not (odd := ~np.isfinite(distance)).any():
            return np.asarray(distance)
        return np.where(odd, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), distance)
    return np.asarray(element_errors(a, b)[0].max(axis=0))


class Doubt:
    """It follows the doubted elements, and after them a sample of all."""

    def __init__(
        self, sides: Sequence[Side], doubted: Array, far: Array, plain: Array, exact: Array
    ) -> None:
        """`doubted` marks the elements to judge, and `far` those beyond the table's tolerances."""
        self.shape, self.dtype = plain.shape, dtype_of(plain)
        generator, exact = np.random.default_rng(0), exact.reshape(-1)
        sample = generator.choice(exact.size, min(exact.size, _SAMPLE), replace=False)
        # Copies of one value err alike, and say no more than one of them.
        sample = sample[np.unique(in_double(exact[sample]), return_index=True)[1]]
        self.count = int(doubted.sum())
        self.at = np.concatenate([np.flatnonzero(doubted), sample])
        self.far = far[self.at[: self.count]]
        self.exact = exact[self.at]
        self.sides = [side._replace(array=self._taken(side.array)) for side in sides]
        self.slacks = [side.slack.at(side.array) for side in self.sides]
        # Whether a value lies between two that can occur is asked of a few elements.
        watched = generator.permutation(np.flatnonzero(self.far))[:_WATCHED]
        self.watched, self.history = watched, list[Array]()
        self.errors: list[list[Array]] = [[] for _ in sides]
        self.unseen = [np.ones(self.count, bool) for _ in sides]
        self.spread, self.squares = np.zeros(self.count), np.zeros(self.at.size)
        self.open = np.zeros(self.count, bool)
        self.unstable = np.zeros(self.count, bool)
        """Elements that are finite in some evaluations, and not in others."""
        self.finite_trials = np.zeros(self.count, int)
        self.deviations: list[tuple[Array, float]] = []
        self.probed = np.zeros(self.count)
        sizes = np.abs(in_double(self.exact[self.count :]))
        self.typical_size = (
            float(np.median(sizes[np.isfinite(sizes)])) if np.isfinite(sizes).any() else 0.0
        )
        self.plain = self._taken(plain)
        self.add_baseline(exact.reshape(self.shape))
        self.add_baseline(plain)
        self._widen(self.plain)
        self.overflows_alike = self._overflows_alike()

    def _taken(self, array: Array) -> Array:
        return np.asarray(array.reshape(-1)[self.at])

    def _overflows_alike(self) -> Array:
        """Where only stored values say that an element is finite, or that it is not."""
        if not self.dtype.is_inexact or self.sides[1].is_evidence:
            return np.zeros(self.count, bool)
        got, stored, plain = (
            np.isfinite(in_double(x[: self.count]))
            for x in (self.sides[0].array, self.sides[1].array, self.plain)
        )
        return np.asarray((got == plain) & (got != stored))

    # Gathering evidence

    def add_baseline(self, baseline: Array | None) -> None:
        if baseline is not None and baseline.shape == self.shape:
            values = self._taken(baseline)
            for side, errors in zip(self.sides, self.errors, strict=True):
                errors.append(_distance(side.array, values))
            self._see(values)

    def add_choice(self, chosen: Array | None, table: Bounds) -> None:
        """An evaluation that differs from the reference only where XLA leaves a result open."""
        if chosen is not None and chosen.shape == self.shape:
            values = self._taken(chosen)
            self.open |= (_distance(values, self.plain) > table.at(self.plain))[: self.count]
            self._see(values)

    def add_trial(self, trial: Array | None, gain: float) -> None:
        if trial is None or trial.shape != self.shape:
            return
        values = self._taken(trial)
        deviation = self._widen(values)
        self.squares += deviation**2
        self.finite_trials += np.isfinite(in_double(values[: self.count]))
        self.deviations.append((deviation[self.count :], gain))
        self.history.append(values[self.watched])
        self._see(values)

    def add_probe(self, trial: Array | None) -> None:
        """A trial with far more noise than rounding has. It excuses nothing."""
        if trial is None or trial.shape != self.shape:
            self.probed[:] = np.inf
        else:
            moved = _distance(self._taken(trial), self.exact)[: self.count]
            self.probed = np.maximum(self.probed, moved)

    def _widen(self, values: Array) -> Array:
        deviation = _distance(values, self.exact)
        self.unstable |= np.isinf(deviation[: self.count])
        deviation[np.isinf(deviation)] = 0
        self.spread = np.maximum(self.spread, deviation[: self.count])
        return deviation

    def _see(self, values: Array) -> None:
        for side, slack, unseen in zip(self.sides, self.slacks, self.unseen, strict=True):
            at = np.flatnonzero(unseen)
            unseen[at] = _distance(side.array[at], values[at]) > slack[at]

    # Weighing it

    def _excess(self, n: int) -> Array:
        """How far each element of a side is from the nearest baseline, beyond its slack."""
        return np.asarray(np.min(self.errors[n], axis=0) - self.slacks[n])[: self.count]

    def _allowed(self) -> Array:
        """Where a wide type has lost nearly all its digits, errors no longer follow the gain."""
        is_lost = (self.dtype.bits >= 32) & (self.spread > _LOST * self.typical_size)
        return np.asarray(np.where(is_lost, _CHAOTIC_SLACK, _SLACK) * self.spread)

    def _beyond_spread(self) -> Array:
        beyond = np.zeros(self.count, bool)
        for n, unseen in enumerate(self.unseen):
            if self.dtype.is_inexact:
                unseen = unseen & (self._excess(n) > self._allowed())
            beyond |= unseen
        return beyond

    def _varies_freely(self) -> Array:
        """Elements for which a value that no trial gave may still be legal."""
        if self.dtype.is_inexact:
            return self.open | (self.unstable & ~self._has_finite_range())
        return self.open | (self.spread > 0)

    def _has_finite_range(self) -> Array:
        """Where the spread binds although some trials overflow: an overflow excuses no number.

        Near a pole the finite trials scatter too, and there any value may be legal.
        """
        size = np.abs(in_double(self.exact[: self.count]))
        binds = np.isfinite(size) & (self.spread < _LOST * size)
        binds &= self.finite_trials * 4 >= max(len(self.deviations), 1)
        for side, unseen in zip(self.sides, self.unseen, strict=True):
            binds &= ~unseen | np.isfinite(in_double(side.array[: self.count]))
        return np.asarray(binds)

    def _in_gaps(self) -> tuple[Array, Array]:
        """Elements that seem to take few values and are at none of them; and those that surely are."""
        seeming, sure = np.zeros((2, self.count), bool)
        trials = len(self.history)
        for n, (side, unseen) in enumerate(zip(self.sides, self.unseen, strict=True)):
            picks = np.flatnonzero(unseen[self.watched] & (self.spread[self.watched] > 0))
            at = self.watched[picks]
            if not at.size or not trials:
                continue
            values = np.array([row[picks] for row in self.history])
            gap = np.min([_distance(side.array[at], row) for row in values], axis=0)
            radius = np.where(np.isfinite(gap), gap / 32, 0) if self.dtype.is_inexact else 0
            alike = np.array(
                [
                    (_distance(*np.broadcast_arrays(row, values)) <= radius).sum(axis=0)
                    for row in values
                ]
            )
            few = trials / alike.mean(axis=0) <= min(_MOST_VALUES, trials / 2)
            few &= gap > 2 * few_steps(self.dtype).at(side.array[at])
            if self.dtype.is_inexact:  # mere steps of rounding, as in f64, grow with the noise
                few &= self.probed[at] <= 2 * self.spread[at]
                few &= self._excess(n)[at] > radius  # a baseline is one of the values too
            else:  # trials that all miss the reference's value, as when they saturate, miss others
                few &= (values == self.plain[at]).any(axis=0)
            seeming[at] |= few
            sure[at] |= few & (alike.min(axis=0) >= _COMMON * trials)
        return seeming, sure

    def _biased(self) -> bool:
        """Each element may be near the edge of its spread by chance, but not most of them."""
        if not self.dtype.is_inexact or not self.deviations or self.open.any():
            return False
        deviations = np.array([deviation for deviation, _ in self.deviations])
        scale = deviations.max(axis=0, initial=0)
        # An element that jumps, as when a comparison falls the other way, has no typical error.
        smooth = (scale > 0) & (np.quantile(deviations, 0.75, axis=0) * 8 > scale)
        smooth &= np.isfinite(in_double(self.exact[self.count :]))
        if smooth.sum() < _LEAST_SAMPLE:
            return False

        def typical(errors: Array) -> float:
            return float(np.clip(errors[smooth] / scale[smooth], 0, 1).mean())

        usual = max(typical(deviation / gain) for deviation, gain in self.deviations)
        return any(
            all(typical((error - slack)[self.count :]) > _TYPICAL * usual for error in errors)
            for errors, slack in zip(self.errors, self.slacks, strict=True)
        )

    @property
    def is_hopeless(self) -> bool:
        """Whether an element is much further off than even the probes move it."""
        wrong = self._beyond_spread() & ~self._varies_freely()
        excess = np.max([self._excess(n) for n in range(len(self.sides))], axis=0)
        return bool((wrong & (excess > 4 * self.probed) & np.isfinite(self.probed)).any())

    @property
    def needs_probes(self) -> bool:
        return self.has_unexplained or bool(self._in_gaps()[0].any())

    @property
    def has_unexplained(self) -> bool:
        return bool((self._beyond_spread() & ~self._varies_freely()).any())

    def is_settled(self, trials: int) -> bool:
        """Whether more trials than so many would change nothing."""
        if trials < LEAST_TRIALS and self.far.any():
            return False
        if trials < USUAL_TRIALS:
            if self.has_unexplained or self._biased():
                return False
            if trials < 2 * LEAST_TRIALS and self._beyond_spread().any():
                return False
        elif self.has_unexplained:
            return True
        if trials >= MOST_TRIALS or not self.far.any():
            return True
        return not trials % LEAST_TRIALS and not self._in_gaps()[0].any()

    def finding(self) -> Finding:
        trials, beyond, free = len(self.deviations), self._beyond_spread(), self._varies_freely()
        wrong = (beyond & ~free) | self.overflows_alike
        allowed = self._allowed()
        if trials >= MOST_TRIALS:
            in_gaps = self._in_gaps()[1]
            wrong |= in_gaps
            allowed[in_gaps] = 0
        if not wrong.any() and trials >= USUAL_TRIALS and self._biased():
            allowed = self.spread / GAIN
            excess = np.max([self._excess(n) for n in range(len(self.sides))], axis=0)
            wrong = excess > allowed
        noisy, is_noise = self._noisy(trials)
        # A value that a baseline gives is legal, however much noise there is around it.
        confirmed = np.logical_and.reduce(
            [
                self._excess(n) <= few_steps(self.dtype).at(side.array[: self.count])
                for n, side in enumerate(self.sides)
            ]
        )
        drowned = (beyond | self.unstable | (noisy & self.far)) & ~(wrong | self.open | confirmed)
        at = self.at[: self.count]
        is_noise = is_noise and bool(drowned.sum() > (self.open | (confirmed & self.far)).sum())
        # A number against a NaN may be legal, but it is no agreement.
        got, expected = (side.array[: self.count] for side in self.sides)
        drowned |= np.isinf(_distance(got, expected)) & ~(wrong | self.open)
        return Finding(at[wrong], allowed[wrong], at[self.open & ~wrong], at[drowned], is_noise)

    def _noisy(self, trials: int) -> tuple[Array, bool]:
        """The elements whose noise is as large as their signal, and whether most are such."""
        deviation = np.sqrt(self.squares / max(trials, 1))
        moves = deviation[self.count :] > 0
        if not self.dtype.is_inexact:
            # An index or a count that takes one of a few values can be judged; else not.
            few = [np.unique(column).size <= trials / 2 for column in np.transpose(self.history)]
            noisy = np.zeros(self.count, bool)
            noisy[self.watched[: len(few)]] = np.logical_not(few)
            return noisy, bool(np.mean(moves) > 0.5 and noisy.sum() * 2 > self.watched.size)
        exact = in_double(self.exact)
        moves &= np.isfinite(exact[self.count :])
        if not moves.any():
            return np.zeros(self.count, bool), False
        moving = exact[self.count :][moves]
        signal = np.maximum(np.abs(exact), np.sqrt(np.mean(np.abs(moving) ** 2)))
        if moving.size >= 4:
            # Where many digits are lost, what the elements have in common is no signal.
            has_lost = deviation > 1000 * float(float_info(self.dtype).eps) * signal
            signal = np.where(has_lost, np.std(moving), signal)
        noisy = 3 * deviation >= signal
        return noisy[: self.count], bool(np.mean(noisy[self.count :][moves]) >= 0.5)
