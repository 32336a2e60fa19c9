"""What generated values must satisfy."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Use(IntEnum):
    """What an array is to the masking of scores. Of several uses, the greatest counts."""

    NONE = 0
    TESTED = 1
    """The array is tested for being 0 or 1, which makes it a mask if nothing else reads it."""
    SCORE = 2
    """The array's exponential is taken, or its largest elements are picked."""
    ADDED = 3
    SUBTRACTED = 4
    """The array is added to scores, or subtracted from them."""
    MINUS_DROP = 5
    MINUS_KEEP = 6
    """The array's negation is such a mask."""
    DROP = 7
    """A mask that is 1 where a score is dropped, and 0 elsewhere."""
    KEEP = 8
    """A mask that is 1 where a score is kept, and 0 elsewhere."""

    @property
    def is_mask(self) -> bool:
        """True for a mask and for its negation."""
        return self >= Use.MINUS_DROP


class Domain(NamedTuple):
    """What random values must satisfy to suit their use."""

    low: float | None = None
    high: float | None = None
    """Both bounds are included."""
    distinct: bool = False
    ascending: bool = False
    positive_definite: bool = False
    """Symmetric, with a dominant diagonal: well conditioned for solves as well."""
    is_index: bool = False
    """True if an index is made of the values. By itself this changes no value."""
    divides: bool = False
    """True if a divisor is made of the values, so that integers among them are lengths or counts."""
    binding: bool = False
    """True if other values could make the result undefined, or a loop endless."""
    step: int = 1
    """How far apart distinct integers must be: the size of the windows that start at them."""
    vector: int = 1
    """How many numbers make one index."""
    use: Use = Use.NONE

    def __and__(self, other: Domain) -> Domain:
        low = max((b for b in (self.low, other.low) if b is not None), default=None)
        high = min((b for b in (self.high, other.high) if b is not None), default=None)
        if low is not None and high is not None and low > high:
            low, high = self.low, self.high
        return Domain._make((low, high, *map(max, self[2:], other[2:])))

    @property
    def is_positive(self) -> bool:
        return (self.low or 0) > 0

    @property
    def is_zero_or_one(self) -> bool:
        return self.use in (Use.KEEP, Use.DROP) and not self.is_index

    @property
    def sign(self) -> Domain:
        """What the terms of a sum or a product must satisfy, for it to be positive like this."""
        low = self.low if self.is_positive else None
        return Domain(low, positive_definite=self.positive_definite, divides=self.divides)

    @property
    def negated(self) -> Domain:
        low, high = (None if bound is None else -bound for bound in (self.high, self.low))
        return Domain(low, high, self.distinct)


FREE = Domain()
POSITIVE = Domain(low=0.1)
DISTINCT = Domain(distinct=True)
