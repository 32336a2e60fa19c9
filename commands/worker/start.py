"""`worker start`."""

from math import isfinite
from typing import Annotated

from xlatools.diagnostics import InputError

from .._cli.output import Report
from .._options import option


def command(
    idle: Annotated[
        float, option("--idle", "SECONDS", "End after this long without a call.")
    ] = 900,
) -> Report:
    """Start a server, unless one already serves this shell.

    Example: xlatools worker start --idle 3600

    While it runs, commands hand their work to it, and do not load jax again. Each call gets fresh
    processes, and gives the same result as without it. Its socket is in $XLATOOLS_WORKER_DIR,
    or else in a private folder under $XDG_RUNTIME_DIR or the temporary folder.
    """
    from dataclasses import asdict

    from xlatools.runtime.server import control

    if not (isfinite(idle) and idle >= 1):
        raise InputError("usage", f"--idle is {idle:g}", "give at least 1 second")
    server, is_new = control.start(idle, f"{__package__}._resident")
    state = "started" if is_new else "is already running"
    text = f"server {server.pid} {state}, and ends after {server.idle_seconds:g} s without a call\n"
    return Report(lambda: {"started": is_new, "servers": [asdict(server)]}, text, confirms=True)
