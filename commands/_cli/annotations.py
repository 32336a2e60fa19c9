"""GitHub Actions' annotations: lines on standard error that its runner pins to a file and a line."""

import os
import re

from xlatools.diagnostics import Diagnostic

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def defused(line: str) -> str:
    """The line with a ? in each mark that the runner would take for a command of its own."""
    return re.sub(r"^(\s*):(?=:)|#(?=#\[)", lambda found: f"{found[1] or ''}?", line)


def annotation(fault: Diagnostic, message: str) -> str:
    """A place that is no file, such as standard input, goes at the start of the message."""
    properties = _location(fault)
    if fault.place and not ("line" in properties or (fault.place == fault.file and properties)):
        message = f"{fault.place}: {message}"
    listed = ",".join(
        f"{key}={str(value).translate(_IN_PROPERTY)}"
        for key, value in (properties | {"title": fault.rule}).items()
    )
    return f"::{fault.severity} {listed}::{message.translate(_IN_MESSAGE)}"


def _location(fault: Diagnostic) -> dict[str, object]:
    """The first of these that is in a file: the span, the line of the user's program, the file."""
    places: list[tuple[str | None, dict[str, object]]] = []
    if span := fault.span:
        line, column, _ = span.position
        places.append((span.source.name, {"line": line, "col": column}))
    if found := re.fullmatch(r"(.+):(\d+)", fault.source or "", re.DOTALL):
        places.append((found[1], {"line": found[2]}))
    places.append((fault.file, {}))
    for file, position in places:
        if file and os.path.isfile(file):
            return {"file": _in_repository(file), **position}
    return {}


def _in_repository(file: str) -> str:
    """GitHub wants a path from the repository's root, whichever folder a step works in."""
    root = os.environ.get("GITHUB_WORKSPACE", os.curdir)
    relative = os.path.relpath(os.path.realpath(file), os.path.realpath(root))
    return file if relative.startswith(os.pardir + os.sep) else relative
