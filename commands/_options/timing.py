"""The options that the bench commands share."""

from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError
from xlatools.files import Format, require_writable

from . import flag, option, option_group, output_option

if TYPE_CHECKING:
    from xlatools.jobs.bench.schedule import Effort

SAVED = Format(".json", rb"\{.*xlatools-bench")

Sweep = Annotated[
    list[str] | None,
    option(
        "--sweep",
        "NAME=A,B,...",
        "Time with each value in place of {NAME}, in --device too. 1..8, 0..100+10 and 128..4096*2 "
        "are ranges, and \\, is a comma. Several names give every combination.",
    ),
]


@option_group
class Timing:
    """How long to time, and where the results go."""

    heading = "Timing options"

    runs: Annotated[
        int | None,
        option("--runs", "N", "Time exactly this many runs of each. Default: 10 to 10,000."),
    ] = None
    time: Annotated[
        float | None,
        option(
            "--time",
            "SECONDS",
            "Time each for this long: 2 or 100ms. Default: 1 s for a module, or 2 s over several launches.",
        ),
    ] = None
    launches: Annotated[
        int | None,
        option(
            "--launches",
            "N",
            "Spread the runs over this many fresh processes. Default: 1, or 5 to 10 when saving JSON.",
        ),
    ] = None
    save: Annotated[
        list[str] | None,
        output_option("--save", "FILE", "Write the results as .json, .csv or .md. Repeatable."),
    ] = None
    plot: Annotated[
        str | None,
        output_option("--plot", "FILE", "Draw the results as .svg or .png."),
    ] = None

    def effort(self) -> "Effort":
        """Also refuses files that cannot be written, before any time is spent."""
        from xlatools.jobs.bench.schedule import Effort
        from xlatools.jobs.bench.tables import format_of

        for path in self.save or ():
            require_savable(path)
        if self.plot:
            from xlatools.jobs.figures import require_plottable

            require_plottable(self.plot)
        baseline = "json" in map(format_of, self.save or ())
        return Effort(self.runs, self.time, self.launches, baseline)


def require_savable(path: str) -> None:
    if path == "-":
        raise InputError("usage", "--save needs a file", "--json prints the results")
    from xlatools.jobs.bench.tables import format_of

    is_json = format_of(path) == "json"
    require_writable(path, SAVED if is_json else None)


@option_group
class Cases:
    """The alternatives to time, and what to find out about each."""

    heading = "Case options"

    variant: Annotated[
        list[str] | None,
        option(
            "--variant",
            "XLA_OPTION=VALUE",
            "Also time with this compile option, or several between spaces. Repeatable.",
        ),
    ] = None
    sweep: Sweep = None
    name: Annotated[
        list[str] | None,
        option(
            "--name",
            "NAME",
            "What bench compare pairs by. One for each module, spec or expression.",
        ),
    ] = None
    profile: Annotated[
        bool,
        flag("--profile", "List the time of each instruction; of several cases, by line."),
    ] = False
