"""One side of a comparison."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from xlatools.engines.base import Engine
from xlatools.engines.case import Case
from xlatools.engines.kernels import run_checked
from xlatools.ops.platforms import Platform, platform_of
from xlatools.runtime.devices import REFERENCE
from xlatools.values.deferred import Array

if TYPE_CHECKING:
    from xlatools.harness.audit.audit import Audit, Auditor


@dataclass(frozen=True)
class Result:
    """What an engine gave for a case, or stored arrays."""

    name: str
    """A device, "expected" or "recorded"."""
    outputs: Sequence[Sequence[Array]]
    """For each device."""
    case: Case | None = None
    engine: Engine | None = None
    origin: Platform | None = None
    """The platform that gave stored arrays, if that is known."""
    typed: Collection[int] = ()
    """The outputs that were written as text, and may have lost digits."""

    @staticmethod
    def of(engine: Engine, case: Case, timeout: float | None = None) -> Result:
        return Result(engine.name, run_checked(engine, case, timeout), case, engine)

    @property
    def can_be_audited(self) -> bool:
        """True if the result is from a device that can run the case again, showing its values."""
        return bool(self.engine and self.engine.describe().takes_edits and not self.is_interpreted)

    @property
    def is_interpreted(self) -> bool:
        return bool(self.engine and self.engine.platform == REFERENCE)

    @property
    def platform(self) -> Platform | None:
        about = self.engine.describe() if self.engine else None
        return platform_of(about.platform, about.kind) if about else self.origin

    @cached_property
    def auditor(self) -> Auditor:
        """The result's auditor, which keeps what its runs have found."""
        from xlatools.harness.audit.audit import Auditor

        assert self.engine and self.case
        return Auditor(self.engine, self.case)

    @property
    def is_audited(self) -> bool:
        return "auditor" in vars(self)

    def audit(self, timeout: float | None = None) -> Audit:
        """Raises EngineError."""
        return self.auditor.audit(timeout)
