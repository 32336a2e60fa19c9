"""`xlatools.compare`: the verdict of `hlo run`, from Python."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from xlatools.diagnostics import InputError
from xlatools.jobs.python_values import compared_arrays, given_values, require_keywords
from xlatools.values import compare as tables
from xlatools.values.compare import Comparison, require_tolerances

if TYPE_CHECKING:
    from xlatools.formats.stubs import StandIns
    from xlatools.ir import Module


def compare(
    got: Any,
    expected: Any,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    skip: Collection[int] = (),
    module: Module | None = None,
    arguments: Sequence[object] | None = None,
    device: str | None = None,
    timeout: float | None = None,
    stubs: StandIns | None = None,
) -> Comparison:
    """Compare two arrays, two pytrees, or sequences of arrays such as `run` returns.

    With the `module` and the `arguments` that gave them, the verdict is that of `--against`: each
    element may differ by what rounding can do to it. `device` names the one that gave `got`,
    and `stubs` are those that `run` was given.
    Without a module, floats get tolerances that suit their type. If one of `atol` and `rtol` is
    given, the other is 0. The outputs in `skip` are not comparable.
    """
    require_keywords(atol=atol, rtol=rtol, skip=skip, module=module, arguments=arguments)
    require_keywords(device=device, timeout=timeout)
    got, expected, paths = compared_arrays(got, expected)
    if module is None:
        if arguments is not None or device is not None or stubs:
            message = "stubs, arguments and a device go with a module"
            raise InputError("usage", message, "pass module=")
        outputs = tables.compare(got, expected, atol=atol, rtol=rtol, skip=skip).outputs
        return Comparison(tuple(replace(x, path=path) for x, path in zip_longest(outputs, paths)))
    from xlatools.engines.choose import open_engines
    from xlatools.formats.stubs import StubOptions
    from xlatools.harness.case import make_case
    from xlatools.harness.judge import judge
    from xlatools.harness.options import RunOptions
    from xlatools.harness.result import Result

    require_tolerances(atol, rtol)
    options = RunOptions(atol=atol, rtol=rtol, timeout=timeout, stubs=StubOptions.of(stubs))
    case = make_case(
        module,
        given_values(module, list(() if arguments is None else arguments), "pass them all"),
        options,
    )
    engine = open_engines([device])[0] if device else None
    sides = (
        Result("got", [got], case, engine),
        Result("other", [expected], case),
    )
    return judge(*sides, options.tolerance, skip)[0].comparison
