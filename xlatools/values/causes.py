"""Why elements of an output were not judged, or what is known of a mismatch."""

from enum import Enum


class Cause(Enum):
    """Each value is the cause in words, with a place for a detail."""

    # Elements that were not judged
    NOT_FINITE = "it is NaN or infinite {}, on both sides"
    NOISE = "its rounding noise is as large as its signal"
    OPEN = "XLA leaves open {}"
    RANDOM = "it depends on a random opcode"
    POOLED = "it combines all rows of the batch"
    ITSELF = "a device is compared with itself"
    BORROWED = "it holds the result of a custom call that the reference took from the device"
    STUBBED = "it follows only from the zeros of a stub"

    # Differences that were not explained
    OUT_OF_TIME = "the time ran out before a difference could be told from rounding"
    NO_REFERENCE = "the reference cannot tell whether a difference is rounding: {}"
    NO_AUDIT = "a difference is not clearly rounding, and the audit failed: {}"
    UNDECIDED = "a difference is neither clearly rounding nor clearly wrong, and {}"

    # Mismatches
    FINITE_ALONE = "it is NaN or infinite on one side only"
    FAULT = "{}, on the way to it, is wrong for its operands"
    REWRITE = "a compiler's fast-math rewrite of {} gives these values"
    CARELESS = (
        "a compiler that changes the signs of zeros, or loses extreme numbers, gives these values"
    )
    ONE_SIDE = "{} is wrong for its own module"
    PROGRAMS = "the two differ in double precision too, by up to {}"

    @property
    def is_of_a_difference(self) -> bool:
        """True if the cause means that the sides differ, so an output that it leaves unjudged fails."""
        unexplained = Cause.OUT_OF_TIME, Cause.NO_REFERENCE, Cause.NO_AUDIT, Cause.UNDECIDED
        return self in (*unexplained, Cause.NOISE)
