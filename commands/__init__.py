"""The command line that XLA lacks: understand, run, check and time HLO.

Example: xlatools hlo run model.hlo --against reference
"""

import sys

# Each file here whose name has no leading underscore is a command, and each folder a group of them.
# _shared/registry.py says what such a file holds.


def main() -> None:
    from ._shared.invoke import run_program

    run_program(sys.argv[1:])
