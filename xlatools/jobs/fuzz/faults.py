"""What the fuzzer makes of a failure: a module that the device declines, or a liberty that it took."""

from __future__ import annotations

import re

from xlatools.engines.case import Case
from xlatools.harness.trial import Outcome
from xlatools.jobs.debug.reduce.criteria import DeviceTest
from xlatools.values.causes import Cause

SECONDS = 5
"""For one evaluation by the reference. A generated module takes milliseconds."""

_DECLINED = re.compile(
    r"UNIMPLEMENTED|not (yet )?(implemented|supported)|unsupported|unimplemented"
    r"|while (parsing|converting)|loc\(|failed after pipeline-start",
    re.I,
)
_LIBERTIES = {
    Cause.REWRITE: "fast-math rewrite of {}",
    Cause.CARELESS: "fast math on the signs of zeros, or on extreme numbers",
}


def is_declined(outcome: Outcome) -> bool:
    """True if the device says that it lacks something, or refuses the module before any pass."""
    return outcome.kind == "error" and bool(_DECLINED.search(outcome.message or ""))


def fast_math(outcome: Outcome) -> str | None:
    """The liberty that the verdict names, if it names one for every mismatch."""
    outputs = outcome.comparison.outputs if outcome.comparison is not None else ()
    found = [
        x.cause and _LIBERTIES.get(x.cause, "").format(x.detail) for x in outputs if x.is_wrong
    ]
    return found[0] if found and all(found) else None


class FaultTest(DeviceTest):
    """A reduction must not trade a fault for a refusal, or for fast math."""

    def shown_by(self, case: Case) -> Case | None:
        if super().shown_by(case) is None:
            return None
        outcome = self.outcomes[case]
        is_same = fast_math(outcome) == fast_math(self.failure)
        return case if is_same and not is_declined(outcome) else None
