"""`xlatools.check`. It is among the commands because it words its failures with their views."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from xlatools.formats.stubs import StandIns, StubOptions
from xlatools.harness.options import RunOptions
from xlatools.jobs.budget import Budget
from xlatools.jobs.python_check import FunctionCheck, check_function
from xlatools.jobs.python_values import require_keywords


def check(
    function: Callable[..., Any],
    *args: Any,
    against: str | Callable[..., Any] | None = "reference",
    finite: bool = False,
    max_memory: int | float | str | None = None,
    max_flops: int | float | str | None = None,
    forbid: str | Sequence[str] = (),
    device: str | None = None,
    target: str | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    stubs: StandIns | None = None,
    **kwargs: Any,
) -> None:
    """Raise AssertionError unless a plain or jitted JAX function passes on these pytrees.

    Its results on `device` must match those of `against`, which is a device or another function,
    and with `finite` hold no NaN or infinity. The limits are numbers, or texts such as "16GiB" and
    "2.5T". `max_memory` and `forbid` judge what the compiler makes of it for `target`, or else for
    `device`. What could not be judged gives a RuntimeWarning. `stubs` says what custom calls mean
    in the run. Other keywords go to the function.
    """
    __tracebackhide__ = True  # pytest then points at the caller
    other, against = (against, None) if callable(against) else (None, against)
    hint = "if it is meant for the function, bind it with functools.partial"
    require_keywords(hint, against=against, finite=finite, forbid=forbid, device=device)
    require_keywords(hint, target=target, atol=atol, rtol=rtol)
    options = RunOptions(device=device, against=against, atol=atol, rtol=rtol, finite=finite)
    options = replace(options, stubs=StubOptions.of(stubs))
    budget = Budget.parse(
        max_flops,
        max_memory,
        [forbid] if isinstance(forbid, str) else map(str, forbid or ()),
        flags=False,
    )
    checked = check_function(function, args, kwargs, other, options, budget, target)
    if not checked.ok:
        raise AssertionError(_report(checked))
    for finding in checked.findings:
        text = "; ".join(filter(None, [finding.message, finding.hint]))
        warnings.warn(f"{checked.module}: {text}", RuntimeWarning, stacklevel=2)


def _report(checked: FunctionCheck) -> str:
    from io import StringIO

    from rich.console import Console

    from ._cli.output import show_faults
    from ._views.drift import show_compared
    from ._views.runs import show_findings

    text = StringIO()
    console = Console(
        file=text,
        color_system=None,
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        force_jupyter=False,
    )
    console.print(f"{checked.module} failed its check")
    if checked.run:
        show_findings(console, checked.run)
        for note in checked.run.notes:
            console.print(f"note: {note}")
    if checked.compared and not checked.compared.ok:
        show_compared(console, checked.compared, 8)
    show_faults(console, checked.findings)
    return text.getvalue().rstrip()
