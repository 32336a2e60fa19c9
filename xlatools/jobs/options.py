"""The options of everything that computes."""

from collections.abc import Sequence
from dataclasses import dataclass

from xlatools.diagnostics import InputError
from xlatools.values.compare import require_tolerances


@dataclass(frozen=True)
class RunOptions:
    device: str | None = None
    against: str | None = None
    expect: Sequence[object] = ()
    """VALUEs, one for each output; or a source of several, such as a `.npz` file."""
    atol: float | None = None
    rtol: float | None = None
    seed: int = 0
    timeout: float | None = None
    output: str | None = None
    xla: Sequence[str] = ()
    """`NAME=VALUE` compile options, for `device` only."""
    emit: str | None = None
    stubs: Sequence[str] = ()
    fill_elided: bool = False

    def validate(self) -> None:
        require_tolerances(self.atol, self.rtol)
        if self.seed < 0:
            raise InputError("usage", f"--seed cannot be {self.seed}", "use 0 or more")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(
                "usage", f"--timeout cannot be {self.timeout:g}", "give seconds, above 0"
            )
        if self.emit not in (None, "hlo", "stablehlo"):
            raise InputError("usage", f"cannot emit {self.emit!r}", "use hlo or stablehlo")
