"""What timings can and cannot tell.

Runs that follow one another share caches, clock speed and neighbours, so their number says little
about how far their median can be trusted. The unit of evidence is a whole launch, which is a fresh
process; with only one, it is a stretch of that launch. Noise multiplies, so all work is on logs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from math import exp, inf, log, sqrt
from statistics import fmean, median, variance
from typing import NamedTuple

STRETCHES = 10
"""The parts that a single launch is cut into."""

PLACEMENT = 0.02
"""Assumed spread between equal programs in one process, whose code and data lie differently."""

SLOW_DRIFT = 0.02
"""Assumed spread of a machine's speed over more time than one benchmark sees."""

LAUNCH_DRIFT = 0.10
"""Assumed spread between processes, for timings that come from only one."""


class Interval(NamedTuple):
    low: float
    high: float


class Ratio(NamedTuple):
    """A ratio of medians. There is no interval if the runs are too few to show any noise."""

    value: float
    interval: Interval | None


class _Spread(NamedTuple):
    """The variance of an estimate, and its degrees of freedom."""

    variance: float
    freedom: float = inf


@dataclass(frozen=True)
class Samples:
    """The seconds that each run took, in order, for each launch."""

    launches: Sequence[Sequence[float]]

    @cached_property
    def all(self) -> list[float]:
        return list(chain.from_iterable(self.launches))

    @cached_property
    def median(self) -> float:
        return median(self.all)

    @cached_property
    def interval(self) -> Interval | None:
        """A 95% confidence interval for the median."""
        units = self._units()
        if len(units) < 2:
            return None
        return _interval(self.median, fmean(units), [self._spread(units)], 0.025)

    @property
    def error(self) -> float:
        """The relative standard error of the median."""
        units = self._units()
        return sqrt(self._spread(units).variance) if len(units) > 1 else inf

    @cached_property
    def outliers(self) -> int:
        """Runs over 10% and five robust standard deviations from the median of their launch."""
        count = 0
        for launch in self.launches:
            middle = median(launch)
            distances = [abs(x - middle) for x in launch]
            limit = max(5 * 1.4826 * median(distances), 0.1 * middle)
            count += sum(distance > limit for distance in distances)
        return count

    def _units(self, stretches: int = STRETCHES) -> list[float]:
        """The log of the median of each unit of evidence."""
        parts = self.launches
        if len(parts) == 1:
            count = min(stretches, len(self.all))
            edges = [len(self.all) * i // count for i in range(count + 1)]
            parts = [self.all[start:end] for start, end in pairwise(edges)]
        return [log(median(part)) for part in parts]

    def _spread(self, units: Sequence[float]) -> _Spread:
        """The spread of the mean of `units`. Stretches count for less the more each resembles the last."""
        count: float = len(units)
        if len(self.launches) == 1 and (squares := variance(units) * (count - 1)):
            mean = fmean(units)
            alike = sum((a - mean) * (b - mean) for a, b in pairwise(units)) / squares
            alike = min(max(alike + 1 / count, 0), 0.8)  # the estimate is low by about 1/count
            count = max(count * (1 - alike) / (1 + alike), 2)
        return _Spread(variance(units) / count, min(max(count, 4), len(units)) - 1)


def interleaved_ratio(a: Samples, b: Samples) -> Ratio:
    """a / b with a 95% interval, for timings that took turns, so that drift hit both alike."""
    value = a.median / b.median
    count = min(STRETCHES, len(a.all), len(b.all))
    gaps = [x - y for x, y in zip(a._units(count), b._units(count), strict=True)]
    if len(gaps) < 2:
        return Ratio(value, None)
    spreads = [a._spread(gaps), _Spread(PLACEMENT**2 / len(a.launches))]
    return Ratio(value, _interval(value, fmean(gaps), spreads, 0.025))


def separate_ratio(a: Samples, b: Samples, tail: float) -> Ratio:
    """a / b for timings taken at different times. The truth is past each end with chance `tail`."""
    value = a.median / b.median
    means, spreads = [], []
    for samples in (a, b):
        units = samples._units()
        if len(units) < 2:
            return Ratio(value, None)
        unseen = LAUNCH_DRIFT if len(samples.launches) == 1 else SLOW_DRIFT
        means.append(fmean(units))
        spreads += [samples._spread(units), _Spread(unseen**2)]
    return Ratio(value, _interval(value, means[0] - means[1], spreads, tail))


def _interval(value: float, centre: float, spreads: Sequence[_Spread], tail: float) -> Interval:
    """Welch's interval around the log `centre`, widened if need be to hold `value`."""
    from scipy.special import stdtrit

    total = sum(spread.variance for spread in spreads)
    doubt = sum(spread.variance**2 / spread.freedom for spread in spreads)
    freedom = min(total**2 / doubt, 1e6) if doubt else 1e6
    reach = min(float(stdtrit(freedom, 1 - tail)) * sqrt(total), 100)
    return Interval(min(exp(centre - reach), value), max(exp(centre + reach), value))
