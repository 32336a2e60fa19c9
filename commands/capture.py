"""`capture`."""

import sys
from typing import Annotated

from xlatools.diagnostics import InputError
from xlatools.limits import parse_amount

from ._cli.output import Report
from ._options import argument, flag, option


def command(
    words: Annotated[list[str], argument("-- COMMAND...", "What to run, such as python train.py.")],
    output: Annotated[
        str | None,
        option("--output", "DIR", "Where the captures go. Default: a new folder here.", short="-o"),
    ] = None,
    modules: Annotated[
        list[str] | None, option("--module", "GLOB", "Only modules of this name. Repeatable.")
    ] = None,
    call: Annotated[
        str | None,
        option("--call", "N|first|last|all", "Which calls of each module, from 0. Default: first."),
    ] = None,
    max_size: Annotated[
        str, option("--max-size", "SIZE", "The most that the captures may take on disk.")
    ] = "16GiB",
    find_nan: Annotated[
        bool, flag("--find-nan", "Find the first call that makes a lasting NaN or infinity.")
    ] = False,
    as_json: bool = False,
) -> Report:
    """Run a JAX script, and save its modules with their arguments and results.

    Example: xlatools capture --find-nan -- python train.py

    The script is not changed, and its environment needs no xlatools. Every `hlo` command reads the
    captures. Exits 1 on a find of --find-nan, and 3 if the script or the capture fails. A folder
    that holds modules already is refused. --module may leave out the `jit_` of a name.
    """
    from xlatools.jobs.capture.job import Wanted, capture, parse_call

    from ._views.captures import show_captured

    if find_nan and call is not None:
        raise InputError("usage", "--find-nan chooses the call itself", "leave --call out")
    wanted = Wanted(
        modules or (),
        "nan" if find_nan else parse_call("first" if call is None else call),
        parse_amount(max_size, "--max-size", "b"),
    )
    sys.stdout.flush()
    done = capture(words, output, wanted, stdout=2 if as_json else None)
    return Report(
        done.to_json,
        lambda out: show_captured(out, done),
        done.status,
        done.notes,
        done.errors,
        confirms=True,
    )
