"""What evaluations of a module say about one array that an engine gave for it.

The centre is a result without noise, and a baseline is another. A trial has its rounding errors drawn
at their real size, and tells each element's noise. A probe has them much larger, or all in one
direction, and tells how far rounding could possibly reach. A choice draws what XLA leaves open.
"""

from __future__ import annotations

from functools import reduce
from math import log
from typing import Any, NamedTuple

from xlatools.ops.errors import Error
from xlatools.shapes import DType
from xlatools.values.arrays import cast, dtype_of, float_info, same_values, widened
from xlatools.values.compare import EXACT, Bounds, distance, few_steps
from xlatools.values.deferred import Array, np

PROBE_GAIN = 8
"""How many times larger a probe's random errors are. More would leave nothing of 16 bits."""

_DEVIATIONS = 4
"""Standard deviations that one element may be off. Among n elements, the root of 2 ln n more."""
_TYPICAL = 2
"""How many times a trial's typical error that of many elements may be. For a few it is more."""
_NORMAL = 1.25
"""A normal distribution's standard deviation over its mean magnitude."""
_JUMP = 8
"""A trial in which a comparison fell the other way is noisy all over. So the whole error must stay
within so many times that of the median trial."""
_HIT = 32
"""Values count as one if they are so many times nearer to each other than an element jumps."""
_SIGNAL = 4
"""An error drowns a value that is less than so many times as large."""
_OUTLIER = 1000
"""A value that is so many times most others, as a mask is, says nothing of its neighbours' noise."""
_PAST_POLES = 10_000
"""A value near a pole is rarely so many times as far off as all probes, and as rarely follows them."""
_FEW = 3
"""An element that takes no more values than this in all evaluations can take no other."""
_SAMPLE = 4096
"""Elements that tell an array's typical value, or its typical error."""


class Question(NamedTuple):
    """An array to be judged as one output's value, at the elements that a flat mask marks."""

    got: Array
    asked: Array
    slack: Bounds = EXACT
    """How far the elements may be from legal values, as numbers given as text are."""


class Finding(NamedTuple):
    """Masks of the array's elements."""

    doubted: Array
    """Not clearly rounding."""
    wrong: Array
    """The doubted elements that are clearly wrong."""
    unjudged: Array
    """The elements whose values are possible, but so is almost any other."""
    allowed: Array
    """The error that rounding explains."""

    @staticmethod
    def of(doubted: Array, is_wrong: bool = False) -> Finding:
        return Finding(doubted, doubted & is_wrong, np.zeros_like(doubted), np.zeros(()))

    @property
    def limits(self) -> Array:
        """The limits for `compare_array`: a number at each element that fails, and NaN elsewhere."""
        return np.where(self.doubted, self.allowed, np.nan)

    @property
    def is_clear(self) -> bool:
        return not self.doubted.any() and 2 * int(self.unjudged.sum()) <= self.unjudged.size


class Evidence:
    """What the evaluations say about one output. All arrays here are flat."""

    def __init__(
        self, question: Question, centre: Array, own: Error, is_thorough: bool, was_tested: bool
    ) -> None:
        """`own` is the error of the output's instruction. If that `was_tested` for being one of the
        op's choices, it is none."""
        (got, asked, slack), self.is_thorough, self.was_tested = question, is_thorough, was_tested
        self.dims, self.dtype = got.shape, dtype_of(got)
        self.got, self.centre, self.asked = got.reshape(-1), centre.reshape(-1), asked
        self.is_discrete = not self.dtype.is_inexact or self.dtype.bits <= 8
        self.spread = self._flat(own.spread)
        self.margin = self._flat(own.bound) + self._last_rounding(slack)
        self.sample = np.random.default_rng(0).integers(got.size, size=_SAMPLE)
        # Copies of one value err alike, and say no more than one of them.
        self.sample = self.sample[np.unique(widened(self.centre[self.sample]), True)[1]]
        self.errors: list[Array] = []  # of the sample, from the centre and from each baseline
        self.nearest: Array = np.full((), np.inf, np.float32)
        self.is_seen = np.zeros(got.size, bool)
        if np.any(own.may_overflow):  # which infinity or NaN comes of that depends on the order
            self.is_seen |= own.may_overflow.reshape(-1) & ~np.isfinite(self.got)
        self.trial_means: list[float] = []
        # The trials' deviations, summed and at their largest; and the probes' and choices' largest.
        self.total = self.largest = self.reach = self.open_reach = np.zeros((), np.float32)
        self.values, self.has_many = [cast(self.centre, self.dtype)], np.zeros(got.size, bool)
        self.add_baseline(centre)
        at = np.flatnonzero(asked & (self.nearest > 0) & (not self.is_discrete))
        self.watched = at[np.argpartition(-self.nearest[at], min(at.size, _SAMPLE) - 1)[:_SAMPLE]]
        self.history = [self.centre[self.watched]]
        """The values in each trial and probe of the floats that are furthest off."""

    def _flat(self, x: Any) -> Any:
        flat = np.broadcast_to(x, self.dims).reshape(-1) if np.ndim(x) else np.float32(x)
        return np.nan_to_num(flat, posinf=0)

    def _last_rounding(self, slack: Bounds) -> Any:
        """Half a step; a whole one if the centre is rounded too. Subnormal numbers may be flushed."""
        margin = slack.at(self.got) if any(slack) else 0.0
        if self.is_discrete:
            return margin
        size, step = np.abs(self.centre), float(float_info(self.dtype).eps)
        size[~np.isfinite(size)] = 0
        if not self.dtype.is_complex:  # the power of two below it
            size = np.ldexp(size.dtype.type(0.5) * (size > 0), np.frexp(size)[1])
        share = 1 if self.centre.dtype == self.got.dtype else 0.5
        floor = few_steps(self.dtype).atol / (2 if self.dtype is DType.F16 else 1)
        return margin + np.maximum(size * (share * step), floor)

    def _taken(self, array: Array | None) -> Array | None:
        """Flat, or None if the evaluation gave nothing to compare."""
        return array.reshape(-1) if array is not None and array.shape == self.dims else None

    def _error_from(self, values: Array) -> Array:
        error = distance(self.got, values)
        error -= self.margin
        error[same_values(cast(values, self.dtype), self.got)] = 0
        return np.maximum(error, 0, out=error)

    def add_baseline(self, baseline: Array | None, or_less: bool = False) -> None:
        """Add a baseline. With `or_less`, what lies between it and the centre is legal too."""
        if (values := self._taken(baseline)) is not None:
            if or_less and self.dtype.is_float:
                low, high = np.sort([widened(values), widened(self.centre)], axis=0)
                between = np.clip(widened(self.got), low, high)
                values = np.where(np.isfinite(high - low + between), between, widened(values))
            error = self._error_from(values)
            self.errors.append(error[self.sample])
            self.nearest = np.minimum(self.nearest, error, out=error)

    def add_trial(self, trial: Array | None) -> None:
        if (values := self._taken(trial)) is None:
            self.reach = self.reach + np.inf
            return
        deviation = distance(values, self.centre)
        if (is_unstable := np.isinf(deviation)).any():
            self.reach = np.where(is_unstable, np.inf, self.reach)
            deviation[is_unstable] = 0
        self._see(values, self.is_discrete or bool(is_unstable.any()))
        self.trial_means.append(float(deviation.mean()))
        self.largest = np.maximum(self.largest, deviation) if self.is_thorough else self.largest
        self.total = np.add(deviation, self.total, out=deviation)

    def add_probe(self, probe: Array | None) -> None:
        if (values := self._taken(probe)) is not None:
            self._see(values, self.is_discrete)
        deviation = np.inf if values is None else distance(values, self.centre)
        self.reach = np.maximum(self.reach, deviation)

    def is_within(self, probe: Array | None) -> Array | bool:
        """Where a probe went at least half as far as the engine did."""
        values = self._taken(probe)
        return values is None or np.asarray(2 * distance(values, self.centre) >= self.nearest)

    def add_choice(self, choice: Array | None, plain: Array) -> None:
        """`plain` is the same evaluation with the reference's own choices."""
        if (values := self._taken(choice)) is not None:
            moved = distance(values, plain.reshape(-1))
            self.open_reach = np.maximum(self.open_reach, moved)
            self.nearest = np.minimum(self.nearest, self._error_from(values))
            self._count(np.where(moved > 0, values, self.values[0]))

    def _see(self, values: Array, may_equal: bool) -> None:
        self.history.append(values[self.watched])
        if may_equal:
            self.is_seen |= same_values(values := cast(values, self.dtype), self.got)
        if self.is_discrete:
            self._count(values)

    def _count(self, values: Array) -> None:
        """Keeps the first few values of each element. A free place holds the first again."""
        self.values += [self.values[0].copy() for _ in range(_FEW - len(self.values))]
        is_new = np.min([distance(values, x) for x in self.values], 0) > _DEVIATIONS * self.margin
        for known in self.values[1:]:
            fills = is_new & same_values(known, self.values[0])
            known[fills], is_new = values[fills], is_new & ~fills
        self.has_many |= is_new

    def _noise(self, size: Array, small: float) -> Any:
        """Each element's standard deviation.

        A few trials understate it for some of many elements. So an element gets at least what its
        rows, its columns and its size suggest, as far as its own trials could have missed that.
        """
        if not (trials := len(self.trial_means)):
            return self.spread
        own = self.total * (_NORMAL / trials)
        usual = np.where(size <= _OUTLIER * small, own, 0).reshape(self.dims)
        if own.size > 1 and (mean := float(usual.mean())):
            axes = set(range(usual.ndim if np.squeeze(usual).ndim > 1 else 0))
            lines = [usual.mean((*axes - {a},), keepdims=True) / mean for a in axes]
            usual[...] = reduce(np.multiply, lines, mean)
            ratios, pooled = own[self.sample] / size[self.sample], usual.reshape(-1)
            relative = float(np.median(ratios[ratios > 0])) if (ratios > 0).any() else 0
            np.fmax(pooled, size * relative, out=pooled, where=np.isfinite(size + relative))
            is_coarse = self.centre.dtype == self.got.dtype  # a trial's errors may be rounded away
            missed = (own + self.margin * is_coarse) * (2 * own.size ** (1 / trials))
            np.maximum(own, np.minimum(pooled, missed, out=pooled, where=size > 0), out=own)
        return own + self.spread

    def _is_biased(self, noise: Array, limit: float) -> bool:
        """Each element may be far off by chance, but not most of them."""
        at = self.sample
        is_plain = np.broadcast_to(self.open_reach, noise.shape)[at] == 0
        at = at[is_plain := is_plain & (noise[at] > 0)]
        if self.is_discrete or not at.size:
            return False
        own = self.total * (_NORMAL / max(len(self.trial_means), 1)) + self.spread
        usual = float((np.broadcast_to(own, noise.shape)[at] / noise[at]).mean()) / _NORMAL
        typical = min(np.minimum(x[is_plain] / noise[at], limit).mean() for x in self.errors)
        if typical > usual * (_TYPICAL + (_NORMAL * _DEVIATIONS - _TYPICAL) / at.size**0.5):
            return True
        if self.is_thorough or not self.trial_means:
            return False
        median = sorted(self.trial_means)[(len(self.trial_means) - 1) // 2]
        return bool(self.nearest.mean() > _JUMP * (median + np.mean(self.spread)))

    def _in_gaps(self) -> Array:
        """The floats that jump between a few values, as after a `floor`, and are at none of them."""
        at, rows = self.watched, np.array(self.history)
        jump = np.max([distance(row, rows[0]) for row in rows], axis=0)
        radius = np.maximum(np.nan_to_num(jump / _HIT, posinf=0), _DEVIATIONS * self.margin[at])
        gap = np.min([distance(self.got[at], row) for row in rows], axis=0)
        groups = 1 + (np.abs(np.diff(np.sort(rows, axis=0), axis=0)) > radius).sum(axis=0)
        # Mere steps of rounding are few too, until probes add larger ones.
        is_few = (jump > _DEVIATIONS * radius) & (groups <= _FEW) & (len(rows) > 2 * _FEW)
        self.is_seen[at] |= is_few & (gap <= radius)
        return np.asarray(at[is_few & (np.minimum(gap, self.nearest[at]) > radius)])

    def _scrambled(self, drowning: Array) -> Any:
        """The asked floats that trials throw far off, if that is most of many.

        Chaos that saturates leaves each element only a few values, so some trial has every one.
        """
        if self.is_discrete or drowning.size <= _FEW**2:
            return False
        is_thrown = self.total > drowning * len(self.trial_means)
        return self.asked & is_thrown & (2 * is_thrown.sum() > is_thrown.size)

    def _is_far_from_cancelling(self) -> Any:
        """Elements whose errors follow the gain, as where a sum cancels, and that are far beyond them."""
        follows = self.reach * len(self.trial_means) > self.total * (PROBE_GAIN / 2)
        return self.is_thorough & follows & (self.nearest > _PAST_POLES * self.reach)

    def finding(self, margin: float) -> Finding:
        """An element is clearly wrong if it is `margin` times as far off as any evaluation went."""
        size = np.abs(widened(self.centre)).astype(self.nearest.dtype, copy=False)
        sizes = size[self.sample]
        sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
        small, median = np.quantile(sizes, [0.1, 0.5]).tolist() if sizes.size else (0.0, 0.0)
        noise = np.broadcast_to(self._noise(size, small), size.shape)
        limit = _DEVIATIONS + (2 * log(size.size)) ** 0.5
        allowed = np.maximum(noise * limit, self.largest * _NORMAL)
        in_gaps = self._in_gaps() if self.watched.size else self.watched
        differs = self.asked & (self.nearest > 0) & ~self.is_seen
        if self._is_biased(noise, limit):
            allowed = np.array(noise)
        doubted = differs & (self.nearest > allowed)
        doubted |= differs & ~self.has_many & self.is_discrete
        doubted[in_gaps] = True
        drowning = np.maximum(size, median) / _SIGNAL
        unjudged = ~doubted & (differs & (self.nearest > drowning) | self._scrambled(drowning))
        if np.ndim(self.reach) and unjudged.any():
            # Where a sum cancels, errors follow the gain and can be judged. In chaos they do not.
            growth = self.reach[unjudged] * len(self.trial_means) / self.total[unjudged]
            unjudged &= not np.median(np.nan_to_num(growth, nan=np.inf)) > PROBE_GAIN / 2
        is_open = self.asked & (self.open_reach > 0)
        is_free = is_open & (self.has_many | np.isinf(self.open_reach))
        is_free &= self.nearest <= 2 * self.open_reach
        doubted &= ~is_free
        if not (doubted.any() or self.was_tested):
            return Finding.of(doubted)._replace(unjudged=unjudged | is_free)
        wrong = self.nearest > margin * np.maximum(self.reach, noise * PROBE_GAIN)
        if self.is_thorough and margin < np.inf:  # within reach, a pole looks like a jump too
            wrong[in_gaps] = (self.nearest > self.reach)[in_gaps]
        is_choice = (self.is_discrete | is_open) & (self.is_thorough and margin < np.inf)
        # Near a pole, or in chaos, any value may come between those that the probes gave.
        wrong &= is_choice | ~(self.reach * 2 > size) | self._is_far_from_cancelling()
        wrong |= is_choice & ~self.has_many
        if self.centre.dtype == np.float32:  # it overflows where a fused product need not
            wrong &= np.isfinite(size) | ~np.isfinite(widened(self.got))
        wrong &= doubted
        doubted |= is_open & self.was_tested  # each may be possible, but not all together
        return Finding(doubted, wrong, unjudged | is_free, allowed + self.margin)
