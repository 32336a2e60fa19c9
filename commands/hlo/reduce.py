"""`hlo reduce`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError
from xlatools.text import counted

from .._cli.output import Report, progress
from .._options import option, output_option
from .._options.engine import Debugging, options_of, runner_of
from .._options.inputs import Adapting, Arguments, ModuleFile, Pick

if TYPE_CHECKING:
    from rich.console import Console

    from xlatools.jobs.debug.reduce.job import Reduction

MAIN_OPTIONS = (
    "--output --report --device --against --args --error --command --budget --save-args --module"
)


def command(
    file: ModuleFile,
    arguments: Arguments,
    adapting: Adapting,
    pick: Pick,
    engines: Debugging,
    output: Annotated[
        str, output_option("--output", "FILE", "Where the small module goes.", short="-o")
    ],
    error: Annotated[
        str | None, option("--error", "REGEX", "Keep a failure whose message matches.")
    ] = None,
    shell: Annotated[
        str | None, option("--command", "'CMD {}'", "Keep what this command exits 0 on.")
    ] = None,
    budget: Annotated[float | None, option("--budget", "SECONDS", "Stop after this time.")] = None,
    report: Annotated[
        str | None, output_option("--report", "FILE.md", "Write a bug report too.")
    ] = None,
    save_args: Annotated[
        str | None,
        output_option("--save-args", "FILE.npz", "Where its arguments go, if not beside it."),
    ] = None,
) -> Report:
    """Shrink a failing module to a small case that still fails.

    Example: xlatools hlo reduce model.hlo --output small.hlo

    Keeps the same mismatch, crash, error or hang (give --timeout). The best module so far is always
    on disk, with its arguments beside it as small.npz if they are too large to be constants.
    """
    if shell is not None and error is not None:
        raise InputError("usage", "--command and --error exclude each other", "give one of them")
    if shell is not None and engines.expect:
        raise InputError("usage", "--command and --expect exclude each other", "give one of them")
    if budget is not None and not budget > 0:
        raise InputError("usage", f"--budget cannot be {budget:g}", "give seconds, above 0")
    runner = runner_of(engines, adapting) if shell is None else None
    options = options_of(engines, adapting)
    options.validate()
    from xlatools.files import Format, require_writable, write_file
    from xlatools.formats.load import read_file
    from xlatools.harness.case import editable_case, make_case
    from xlatools.jobs.debug.bug_report import bug_report
    from xlatools.jobs.debug.oracle import Oracle
    from xlatools.jobs.debug.reduce.criteria import CommandTest, DeviceTest, error_pattern
    from xlatools.jobs.debug.reduce.job import reduce, require_outputs

    require_outputs(output, save_args, may_expect=bool(engines.expect))
    if report:
        require_writable(report, Format(".md", b"# "))
    test: CommandTest | DeviceTest
    pattern = None if error is None else error_pattern(error)
    if runner is None:
        test = CommandTest(shell or "", options.timeout)
    given = arguments.given()
    loaded = read_file(file, pick.selection(given))
    if runner is None:
        case = make_case(loaded, given, options, runnable=False)
    else:
        case = editable_case(loaded, given, options)
        oracle, expected = (
            Oracle(runner.engines, options.tolerance),
            runner.expected_outputs(case.module),
        )
        test = DeviceTest(oracle, pattern, audit=options.audit, expected=expected)
    with progress() as advance:
        reduced = reduce(case, test, output, arguments=save_args, budget=budget, advance=advance)
    if report:
        write_file(report, bug_report(reduced, test))
    return Report(
        lambda: {**reduced.to_json(), "report": report},
        lambda console: _show(console, reduced, engines, report),
        130 if reduced.ending == "interrupted" else 0,
        [*case.notes, *reduced.notes],
        confirms=True,
    )


def _show(console: Console, reduced: Reduction, engines: Debugging, report: str | None) -> None:
    ending = {"budget": ", until the budget ran out", "interrupted": ", until it was interrupted"}
    console.print(
        f"reduced {counted(reduced.instructions_before, 'instruction')} to {reduced.case.size:,} "
        f"in {counted(reduced.trials, 'trial')}{ending.get(reduced.ending, '')}",
        style="bold",
    )
    written = filter(None, [reduced.output, reduced.arguments, reduced.expected, report])
    console.print(f"wrote {', '.join(written)}")
    if reduced.outcome is None:
        return
    if reduced.only_when_partitioned:
        from xlatools.jobs.debug.guilty_passes import partitioning_text

        console.print(partitioning_text(True))
    right = ["--expect", reduced.expected] if reduced.expected else ["--against", engines.against]
    words = ["xlatools", "hlo", "run", reduced.output, *right]
    given = {
        name: getattr(engines, name)
        for name in ("device", "atol", "rtol", "timeout", "cpu_devices")
    }
    xla = [*(f"{key}={x}" for key, x in reduced.case.module.options.items()), *(engines.xla or ())]
    pairs = [("args", reduced.arguments), *given.items(), *(("xla", x) for x in xla)]
    words += [
        word
        for name, value in pairs
        if value is not None
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    console.print(f"{reduced.outcome.message or 'the mismatch remains'}; to see it:")
    console.print(f"  {shlex.join(words)}")
