"""`hlo compare`."""

from __future__ import annotations

from typing import Annotated

from xlatools.diagnostics import InputError, Note, require_at_least

from .._cli.output import Report
from .._options import argument, option, output_option
from .._options.engine import Comparing, Conclusive, options_of
from .._options.inputs import Adapting, Arguments, AsIs, Pick
from .._views.drift import show_compared

MAIN_OPTIONS = "--arg --args --device --max-error --logits --max-kl --atol --rtol --depth --module"


def command(
    a: Annotated[str, argument("A", "A module in any supported format, or -.")],
    b: Annotated[str, argument("B", "The module that should compute the same.")],
    arguments: Arguments,
    adapting: Adapting,
    as_is: AsIs,
    pick: Pick,
    engines: Comparing,
    logits: Annotated[
        bool, option("--logits", None, "Add the KL divergence, and the share of equal top choices.")
    ] = False,
    max_error: Annotated[
        float | None, option("--max-error", "X", "Exit 1 only above this relative error.")
    ] = None,
    max_kl: Annotated[
        float | None, option("--max-kl", "X", "Exit 1 only above this mean KL(A||B).")
    ] = None,
    conclusive: Conclusive = False,
    seeds: Annotated[
        int, option("--runs", "N", "Try N seeds, and stop at the first mismatch.")
    ] = 1,
    depth: Annotated[
        int | None,
        option(
            "--depth",
            "N",
            "Keep the first N names of each scope. Default: the fewest that divide the model.",
        ),
    ] = None,
    top: Annotated[int, option("--top", "N", "Scopes to show. JSON has all.")] = 8,
    plot: Annotated[
        str | None, output_option("--plot", "FILE", "Draw error against depth: .svg or .png.")
    ] = None,
) -> Report:
    """Run two modules, say how far apart their outputs are, and find where they part.

    Example: xlatools hlo compare f32.capture int8.capture --logits --max-kl 0.01

    Two captures run on their own arguments, and other modules on the same ones. Both run on
    --device; with --against, B runs there instead. Exits 1 if they differ in double precision, or
    a device is wrong; or, with --max-error or --max-kl, only above those.
    """
    require_at_least(depth, "--depth", 1)
    require_at_least(top, "--top", 1)
    if a == b == "-":
        raise InputError("usage", "only one of the modules can come from standard input")
    if plot:
        from xlatools.jobs.figures import require_plottable

        require_plottable(plot)
    options = options_of(engines, adapting, as_is, start=True, conclusive=conclusive, seeds=seeds)
    from xlatools.jobs.drift.job import compare_files
    from xlatools.jobs.drift.metrics import Measures

    given = arguments.given()
    measures = Measures(logits, max_error, max_kl)
    compared = compare_files([a, b], pick.selection(given), given, options, depth, measures)
    notes = list(compared.notes)
    if plot:
        from xlatools.jobs.drift.plot import plot_errors

        plot_errors(compared, plot)
        notes.append(Note("saved", f"drew the errors in {plot}"))
    return Report(
        compared.to_json,
        lambda console: show_compared(console, compared, top),
        int(not compared.ok),
        notes,
        compared.findings,
        confirms=True,
    )
