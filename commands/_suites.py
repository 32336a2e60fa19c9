"""The commands that a suite's cases call, with their options as they declare them."""

import inspect
import sys
from collections.abc import Sequence
from functools import cache, partial
from io import BytesIO, TextIOWrapper
from typing import get_args

from typer.models import ArgumentInfo

from xlatools.engines.workers import shows_logs
from xlatools.jobs.run import Run
from xlatools.jobs.suites.records import Answer, Command, Option

from ._cli import registry
from ._cli.fast_parse import Line
from ._cli.invoke import report_of
from ._cli.output import json_pieces, plain_text
from ._views.runs import show_findings

_KINDS = {
    "module": (("hlo", "run"), "file"),
    "einsum": (("einsum",), "spec"),
    "gather": (("gather",), "like"),
    "scatter": (("scatter",), "like"),
    "eval": (("eval",), "expr"),
    "matrix": (("matrix",), "operation"),
    "shape": (("shape",), "operation"),
    "hlo_check": (("hlo", "check"), "file"),
}
"""For each key that says what to run: the command or the group, and its subject."""
_CHECKS = (("hlo", "check"), ("shape", "equal"))
_OUTPUT = ("--emit", "--print", "--json", "--quiet", "--verbose")
"""The options that a case lacks, since they only choose what is printed."""


@cache
def suite_commands() -> list[Command]:
    return [
        _command(kind, path, subject)
        for kind, (top, subject) in _KINDS.items()
        for path in [(*top, name) for name in registry.children(top)] or [top]
    ]


def _command(kind: str, path: registry.Path, subject: str) -> Command:
    parameters = inspect.signature(registry.flat_function(path)).parameters
    options: dict[str, Option] = {}
    for flag, x in Line(parameters, ()).declared.items():
        if not hasattr(x.info, "writes"):  # a suite never writes a file
            option = Option(flag, x.name, x.kind, x.info.metavar or "", x.info.help or "")
            options.setdefault(x.name, option)  # of several spellings, the first
    keys = {
        x.flag.lstrip("-").replace("-", "_"): x for x in options.values() if x.flag not in _OUTPUT
    }
    infos = (get_args(x.annotation)[1] for x in parameters.values())
    values = [x.metavar or "" for x in infos if isinstance(x, ArgumentInfo)]
    if subject in ("file", "spec", "expr"):
        values = [f"{keys['arg'].metavar}..."] if "arg" in keys else values[1:]
    top = _KINDS[kind][0]
    about = f"`xlatools {' '.join(top)}`: {registry.documentation(top)[0]}"
    return Command(kind, path, about, subject, " ".join(values), keys, path in _CHECKS, _call)


def _call(words: Sequence[str], text: str | None) -> Answer:
    """Run a command line, with the text as its standard input."""
    stdin, sys.stdin = sys.stdin, TextIOWrapper(BytesIO((text or "").encode()))
    try:
        report = report_of(words, shows_logs())
    finally:
        sys.stdin = stdin

    def describe(run: Run | None) -> str:
        return plain_text(partial(show_findings, run=run) if run else report.show)

    return Answer(
        report.status, report.errors, report.runs, lambda: "".join(json_pieces(report)), describe
    )
