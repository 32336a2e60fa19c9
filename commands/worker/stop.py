"""`worker stop`."""

from dataclasses import asdict

from .._cli.output import Report


def command() -> Report:
    """Stop the servers. Calls that are running finish.

    Example: xlatools worker stop
    """
    from xlatools.runtime.server import control

    stopped = control.stop()
    text = "".join(f"server {server.pid} stopped\n" for server in stopped)
    return Report(
        lambda: {"servers": list(map(asdict, stopped))},
        text or "no server is running\n",
        confirms=True,
    )
