"""The command line that XLA lacks: understand, run, check and time HLO.

Example: xlatools hlo run model.hlo --against reference
"""

import gc
import sys

from xlatools import runtime
from xlatools.runtime.server.caller import run_on_server

# Each file here whose name has no leading underscore is a command, and each folder a group of them.
# _cli/registry.py says what such a file holds.

_NEVER_SERVED = ("worker", "bench", "capture")
"""Timings need processes that share nothing, and the user's programs need their own terminal."""


def main() -> None:
    words = sys.argv[1:]
    runs_a_program = any(word.startswith("--command") for word in words)
    if words and words[0] not in _NEVER_SERVED and not runs_a_program:
        run_on_server()
    # A command makes many objects and few cycles, so collecting often would only cost time.
    gc.set_threshold(200_000)
    runtime.is_command = True
    if "--json" not in words:
        runtime.wanted_later.append("rich.console")
    from ._cli.invoke import run_program

    run_program(words)
