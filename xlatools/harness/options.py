"""The options of everything that computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xlatools.diagnostics import InputError, require_at_least
from xlatools.formats.stubs import StubOptions
from xlatools.harness.judge import Tolerance
from xlatools.runtime.cluster import Cluster
from xlatools.runtime.devices import Placement, chosen_device
from xlatools.values.compare import require_tolerances
from xlatools.values.specs import ARRAY_FILES

_LEAST_JOIN_SECONDS = 5  # processes that start together take different times to load jax
_LEAST_OPEN_SECONDS = 2  # a limit that suits a small module must not fail a busy machine


@dataclass(frozen=True)
class RunOptions:
    device: str | None = None
    against: str | None = None
    expect: Sequence[object] = ()
    """VALUEs, one for each output; or a source of several, such as a `.npz` file."""
    atol: float | None = None
    rtol: float | None = None
    seed: int = 0
    inputs: str = "random"
    """How missing arguments are drawn: `random`, `edge` or `positive`."""
    timeout: float | None = None
    output: str | None = None
    xla: Sequence[str] = ()
    """`NAME=VALUE` compile options, for `device` only."""
    emit: str | None = None
    stubs: StubOptions = field(default_factory=StubOptions)
    fill_elided: bool = False
    cpu_devices: int | None = None
    replicas: int | None = None
    partitions: int | None = None
    """`replicas` and `partitions` override the module's own counts."""
    as_is: bool = False
    cluster: Cluster | None = None
    conclusive: bool = False
    """True if a comparison fails if it could not judge an output."""
    finite: bool = False
    """True if a NaN or an infinity in an output is a fault."""
    audit: bool = False
    seeds: int = 1
    """How many to try, from `seed` on."""

    @property
    def placement(self) -> Placement:
        cluster = self.cluster
        if cluster and self.timeout and cluster.coordinator:
            cluster = replace(cluster, join_seconds=max(self.timeout, _LEAST_JOIN_SECONDS))
        open_seconds = self.timeout and max(self.timeout, _LEAST_OPEN_SECONDS)
        return Placement(self.cpu_devices, cluster, self.as_is, open_seconds)

    @property
    def tolerance(self) -> Tolerance:
        """Tolerances that the user gives are the last word."""
        is_default = self.atol is None and self.rtol is None
        return Tolerance(self.atol, self.rtol, is_default, self.timeout)

    @property
    def names_device(self) -> bool:
        return chosen_device(self.device) is not None

    @property
    def drawing(self) -> str:
        """The flags with which any command generates the same arguments."""
        inputs = "" if self.inputs == "random" else f" --inputs {self.inputs}"
        return f"--seed {self.seed}{inputs}"

    def validate(self) -> None:
        require_tolerances(self.atol, self.rtol)
        require_at_least(self.cpu_devices, "--cpu-devices", 1)
        require_at_least(self.replicas, "--replicas", 1)
        require_at_least(self.partitions, "--partitions", 1)
        require_at_least(self.seeds, "--runs", 1)
        if self.as_is and self.stubs:
            raise InputError("usage", "--stub changes a module, so it cannot go with --as-is")
        require_at_least(self.seed, "--seed", 0)
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(
                "usage", f"--timeout cannot be {self.timeout:g}", "give seconds, above 0"
            )
        if self.inputs not in ("random", "edge", "positive"):
            hint = "use random, edge or positive"
            raise InputError("usage", f"--inputs cannot be {self.inputs!r}", hint)
        if self.emit not in (None, "hlo", "stablehlo"):
            raise InputError("usage", f"cannot emit {self.emit!r}", "use hlo or stablehlo")
        if self.emit:
            self._validate_emitting()

    def _validate_emitting(self) -> None:
        checks = {
            "--expect": self.expect,
            "--against": self.against,
            "--conclusive": self.conclusive,
            "--audit": self.audit,
            "--finite": self.finite,
            "--runs": self.seeds > 1,
        }
        if given := [flag for flag, value in checks.items() if value]:
            message = f"--emit runs nothing, so {given[0]} would check nothing"
            raise InputError("usage", message, "drop one or the other")
        if self.output and self.output.lower().endswith(ARRAY_FILES):
            message = f"--emit writes a module's text, not the arrays that {self.output} suggests"
            raise InputError("usage", message, "name a .hlo or .mlir file")
