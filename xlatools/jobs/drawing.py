"""From DOT text to a picture file, by Graphviz."""

import os
import shutil
import subprocess

from xlatools.diagnostics import EngineError, InputError
from xlatools.files import require_writable, write_file
from xlatools.text import shortened

FORMATS = ("svg", "png", "pdf", "dot")
_SECONDS = 120


def picture_format(path: str) -> str:
    """The format that a file's name asks for. Refuses now what could not be written later."""
    suffix = "dot" if path == "-" else os.path.splitext(path)[1][1:].lower()
    if suffix not in FORMATS:
        hint = "end its name in .svg, .png, .pdf or .dot"
        raise InputError("usage", f"cannot tell which kind of picture {path} is to be", hint)
    require_writable(path)
    if suffix != "dot" and shutil.which("dot") is None:
        hint = (
            "install Graphviz (apt install graphviz, brew install graphviz), or write a .dot file"
        )
        raise EngineError("graphviz.missing", f"a .{suffix} picture needs the program dot", hint)
    return suffix


def write_picture(dot: str, path: str) -> None:
    kind = picture_format(path)
    write_file(path, dot if kind == "dot" else _rendered(dot, kind))


def _rendered(dot: str, kind: str) -> bytes:
    hint = "draw less with --max-nodes or --around, or write a .dot file"
    try:
        done = subprocess.run(
            ["dot", f"-T{kind}"], input=dot.encode(), capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        message = f"Graphviz did not finish within {_SECONDS} s"
        raise EngineError("graphviz.timeout", message, hint) from None
    if done.returncode or not done.stdout:
        said = shortened(done.stderr.decode(errors="replace").strip(), 300)
        raise EngineError("graphviz.failed", f"Graphviz failed: {said or done.returncode}", hint)
    return done.stdout
