"""What there is to test, and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from xlatools.diagnostics import Diagnostic, XlatoolsError

if TYPE_CHECKING:
    from xlatools.jobs.run import Run


class Option(NamedTuple):
    flag: str
    name: str
    """The name of the command's parameter."""
    kind: type
    """bool, int, float, str or list."""
    metavar: str
    help: str


class Answer(NamedTuple):
    """What came of a command line."""

    status: int
    faults: Sequence[Diagnostic]
    runs: Sequence[Run] = ()
    as_json: Callable[[], str] = str
    describe: Callable[[Run | None], str] = str
    """Gives what the command prints of a run's findings; or with None, of its whole result."""


class Command(NamedTuple):
    """A command that a case can call."""

    kind: str
    """The key by which a case names it, or its group."""
    path: tuple[str, ...]
    about: str
    subject: str
    """The key that the short form gives: `einsum: ab->ba` has only a spec."""
    values: str
    """The arguments that a case gives as `args`, as the help has them."""
    options: Mapping[str, Option]
    """By their keys."""
    is_check: bool
    """True if its exit status is a verdict, whatever its options."""
    call: Callable[[Sequence[str], str | None], Answer]
    """Runs a command line, on a text as its standard input. Raises XlatoolsError."""

    @property
    def has_names(self) -> bool:
        return "NAME=" in self.values


@dataclass(frozen=True, kw_only=True)
class SuiteCase:
    name: str
    file: str
    line: int | None = None
    skip: str | None = None
    """Why it is not run."""


@dataclass(frozen=True, kw_only=True)
class CallCase(SuiteCase):
    """A case of a YAML suite."""

    command: Command
    keys: Mapping[str, Any]
    """The case's own keys, and those in its command's mapping."""


@dataclass(frozen=True, kw_only=True)
class ProgramCase(SuiteCase):
    """A self-checking program: a file, or one of the parts that `// -----` divides it into."""

    part: int = 0
    function: str | None = None
    """For IREE's tests, each of which is a case."""


@dataclass(frozen=True)
class CaseResult:
    name: str
    file: str
    line: int | None
    status: Literal["passed", "failed", "skipped"]
    message: str | None = None
    errors: tuple[dict[str, Any], ...] = ()
    """The diagnostics that stopped it, as JSON."""
    seconds: float = 0.0

    @staticmethod
    def failed(case: SuiteCase, message: str, errors: Sequence[Diagnostic] = ()) -> CaseResult:
        as_json = tuple(error.to_json() for error in errors)
        return CaseResult(case.name, case.file, case.line, "failed", message, as_json)

    @staticmethod
    def stopped(case: SuiteCase, error: XlatoolsError) -> CaseResult:
        return CaseResult.failed(case, str(error), error.diagnostics)

    @staticmethod
    def skipped(case: SuiteCase, why: str) -> CaseResult:
        return CaseResult(case.name, case.file, case.line, "skipped", why)

    @staticmethod
    def passed(case: SuiteCase) -> CaseResult:
        return CaseResult(case.name, case.file, case.line, "passed")

    @property
    def title(self) -> str:
        """The case's name among the cases of all files."""
        return self.name if self.name.startswith(self.file) else f"{self.file}::{self.name}"
