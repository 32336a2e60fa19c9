"""Finding the cases in files and folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from xlatools.diagnostics import Diagnostic, InputError, Source
from xlatools.files import decode, display_name, read_bytes, read_text, unreadable
from xlatools.jobs.suites import check_text
from xlatools.jobs.suites.records import CaseResult, Command, ProgramCase, SuiteCase

_SUITES = (".yaml", ".yml")
_PROGRAMS = (".mlir", ".mlirbc")


@dataclass
class Collection:
    cases: list[SuiteCase] = field(default_factory=list)
    broken: list[CaseResult] = field(default_factory=list)
    """A failure for each file that could not be read."""
    errors: list[Diagnostic] = field(default_factory=list)

    def refuse(self, path: str, error: InputError) -> None:
        self.broken.append(CaseResult.stopped(SuiteCase(name=path, file=path), error))
        self.errors += error.diagnostics


def collect(
    paths: Sequence[str], commands: Sequence[Command], keywords: Sequence[str] = ()
) -> Collection:
    """The cases whose file or name has one of the keywords; all, if there is none."""
    found = Collection()
    files: dict[str, tuple[str, bool]] = {}
    for path in paths:
        if os.path.isdir(path):
            for inner in _walk(path, found):
                files.setdefault(os.path.abspath(inner), (inner, False))
        else:
            files[os.path.abspath(path)] = path, True
    words = [word.lower() for word in keywords] or [""]
    for path, is_named in files.values():
        try:
            cases = _cases_in(path, commands, is_named=is_named)
        except InputError as error:
            found.refuse(path, error)
        else:
            found.cases += (
                case for case in cases if any(w in f"{path}::{case.name}".lower() for w in words)
            )
    return found


def _has_suffix(path: str, suffixes: tuple[str, ...]) -> bool:
    return path.lower().removesuffix(".gz").endswith(suffixes)


def _walk(top: str, found: Collection) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        found.refuse(error.filename, unreadable(error.filename, error))

    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if _has_suffix(name, _SUITES + _PROGRAMS) and not name.startswith("."):
                yield os.path.join(folder, name)


def _cases_in(path: str, commands: Sequence[Command], *, is_named: bool) -> Sequence[SuiteCase]:
    if path == "-" or _has_suffix(path, _SUITES):
        return _suite(path, commands, is_named=is_named)
    data = read_bytes(path)
    text = decode(data)
    if text is None:
        cases = [ProgramCase(name=path, file=path)] if b"check." in data else []
    else:
        cases = list(_programs(path, text))
    return cases or [SuiteCase(name=path, file=path, skip=None if is_named else "it has no check")]


def _programs(path: str, text: str) -> Iterator[ProgramCase]:
    parts = enumerate(check_text.parts(text))
    checking = [(k, line, part) for k, (line, part) in parts if check_text.count_checks(part)]
    for k, line, part in checking:
        case = ProgramCase(name=path, file=path, line=line, part=k)
        if len(checking) > 1:
            case = replace(case, name=f"{path}:{line}")
        tests = check_text.iree_tests(part)
        for name, within in tests.items():
            yield replace(case, name=f"{case.name}::{name}", line=line + within - 1, function=name)
        if not tests:
            yield case


def _suite(path: str, commands: Sequence[Command], *, is_named: bool) -> Sequence[SuiteCase]:
    from xlatools.jobs.suites.document import read_yaml
    from xlatools.jobs.suites.schema import is_suite, read_cases

    name = display_name(path)
    root = read_yaml(Source(name, read_text(path)))
    if not is_named and not is_suite(root):
        return [
            SuiteCase(name=path, file=path, skip="it is no suite: it has no version and no cases")
        ]
    return read_cases(root, name, commands)
