"""From the words of a command line to its output and its exit status."""

import gc
import inspect
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from types import FrameType
from typing import NoReturn

import typer

from xlatools import __version__
from xlatools.diagnostics import Diagnostic, XlatoolsError
from xlatools.files import one_command

from . import output, registry
from .annotations import on_github
from .bare_values import take_bare_values
from .fast_parse import Line
from .hints import with_apt_hints
from .output import Report, annotate, render
from .outputs import claim_outputs

_terminated_by: signal.Signals | None = None


def run_program(words: Sequence[str]) -> NoReturn:
    def terminate(number: int, frame: FrameType | None) -> NoReturn:
        global _terminated_by
        _terminated_by = signal.Signals(number)
        raise KeyboardInterrupt  # unwinds as Ctrl-C does, so that drafts and workers are removed

    _open_closed_streams()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, terminate)
    try:
        status = invoke(words)
    except KeyboardInterrupt:  # a second one, while the first was being reported
        status = 130
    gc.freeze()  # spares the last collection
    sys.exit(128 + _terminated_by if _terminated_by else status)


def _open_closed_streams() -> None:
    """A closed standard input is empty, and what goes to a closed output is discarded."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            from xlatools.runtime.streams import fill_standard_streams

            fill_standard_streams()
            mode = "w" if descriptor else "r"
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


def invoke(words: Sequence[str]) -> int:
    flags = set(words[: words.index("--")] if "--" in words else words)
    as_json, verbose = "--json" in flags, bool(flags & {"-v", "--verbose"})
    output.quiet = bool(flags & {"-q", "--quiet"})
    report = Report()
    try:
        with one_command():
            report = with_apt_hints(report_of(words, verbose), words)
            _deliver(report, words, as_json)
        return report.status
    except BrokenPipeError:
        _discard_output()
        return report.status
    except (Exception, KeyboardInterrupt) as error:
        if verbose:
            import traceback

            traceback.print_exc()
        report = with_apt_hints(_failure(error), words)
    try:
        _deliver(report, words, as_json)
    except OSError:
        _discard_output()
        with suppress(OSError):
            render(report, as_json=False)
    return report.status


def _deliver(report: Report, words: Sequence[str], as_json: bool) -> None:
    render(report, as_json=as_json)
    if on_github():
        path, rest = registry.descend(words)
        files = [word for word in takewhile(lambda x: x[:1] != "-", rest) if os.path.isfile(word)]
        # Of two files that are compared, the second is the new one. Otherwise only one is certain.
        files = files[1:2] if path[-1:] in (("diff",), ("compare",)) else files
        annotate(report, " ".join(["xlatools", *path]), files[0] if len(files) == 1 else None)


def _discard_output() -> None:
    """Keeps Python from complaining at exit that it could not flush."""
    with suppress(OSError, ValueError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _failure(error: BaseException) -> Report:
    if isinstance(error, XlatoolsError):
        return Report(status=error.status, errors=error.diagnostics)
    if isinstance(error, KeyboardInterrupt):
        ended = f"terminated by {_terminated_by.name}" if _terminated_by else "interrupted"
        message = f"{ended} while XLA was {error}" if error.args else ended
        status, fault = 130, Diagnostic("interrupted", message)
    elif isinstance(error, MemoryError):
        message = f"out of memory: {error}" if error.args else "out of memory"
        status, fault = 3, Diagnostic("engine.memory", message)
    elif isinstance(error, OSError):
        status, fault = 2, Diagnostic("file", str(error))
    else:
        message = f"xlatools itself failed: {type(error).__name__}: {error}"
        hint = "please report it, with the traceback that -v shows"
        status, fault = 3, Diagnostic("internal", message, hint)
    return Report(status=status, errors=[fault])


def report_of(words: Sequence[str], verbose: bool) -> Report:
    """Run a command line, and print nothing."""
    group, rest = registry.descend(words)
    if registry.children(group) and rest[:1] == ["help"]:
        return report_of(["help", *group, *rest[1:]], verbose)
    path, rest = registry.resolve(words)
    if registry.children(path):
        return _group_report(path, rest)
    if path != group and rest and rest[0].startswith("--"):
        from .usage import misplaced_option

        if error := misplaced_option(group, rest):
            raise error
    if verbose or "xlatools.runtime.client" in sys.modules:
        from xlatools.engines.workers import show_logs

        show_logs(verbose)
    function = registry.flat_function(path)
    line = Line(inspect.signature(function).parameters, rest)
    if not line.asks_for_help:
        claim_outputs(line, rest)
        take_bare_values(line)
    keywords = line.keywords()
    try:
        report = _through_typer(path, line) if keywords is None else function(**keywords)
    except XlatoolsError as error:  # an option that was overruled may be its cause
        raise type(error).of([*error.diagnostics, *line.contradictions()]) from error
    return report.with_warnings([*line.contradictions()])


def _through_typer(path: registry.Path, line: Line) -> Report:
    from .help import help_report
    from .usage import require_known_options, reworded

    if line.asks_for_help:
        return help_report(path, is_short=("--help", None) not in line.options)
    require_known_options(path, line)
    command = registry.build(path)
    try:
        with command.make_context(" ".join(["xlatools", *path]), line.for_typer()) as context:
            report: Report = command.invoke(context)
    except typer.TyperException as error:
        raise reworded(path, line, error) from None
    return report


def _group_report(path: registry.Path, rest: list[str]) -> Report:
    if not path and ("--version" in rest or rest[:1] == ["-V"]):
        return Report(lambda: {"version": __version__}, f"xlatools {__version__}\n")
    from .help import help_report
    from .usage import unknown_command

    if rest and rest[0] not in ("--help", "-h"):
        raise unknown_command(path, rest)
    return help_report(path, status=0 if rest else 2, is_short=rest[:1] == ["-h"])
