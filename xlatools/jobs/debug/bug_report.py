"""A reduced case as a bug report in Markdown, with a script that needs only jax."""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import chain

from xlatools import __version__
from xlatools.diagnostics import EngineError
from xlatools.engines.case import stacked
from xlatools.harness.judge import Verdict
from xlatools.harness.trial import Outcome
from xlatools.harness.wording import mismatch_lines
from xlatools.ir.module import print_module
from xlatools.jobs.debug.guilty_passes import flags_line, partitioning_text
from xlatools.jobs.debug.reduce.criteria import CommandTest, DeviceTest
from xlatools.jobs.debug.reduce.job import Reduction
from xlatools.jobs.debug.script import script_for
from xlatools.ops.distributed.spread import spread_of
from xlatools.passes.lower.portable import Target, portable
from xlatools.passes.lower.signature import with_plain_signature
from xlatools.runtime.devices import split_python
from xlatools.values.arrays import shape_of
from xlatools.values.deferred import Array
from xlatools.values.display import elements_text


def bug_report(reduction: Reduction, test: DeviceTest | CommandTest) -> str:
    outcome, case = reduction.outcome, reduction.case
    facts = {name: version(name) for name in ("jax", "jaxlib")}
    facts |= {
        "Python": platform.python_version(),
        "System": platform.platform(),
        "xlatools": __version__,
    }
    options: Mapping[str, object] = {}
    target, lowered, python = "cpu", None, None
    if isinstance(test, DeviceTest) and outcome:
        device, against = test.oracle.device, test.oracle.against_name
        options, target = device.describe().options or {}, device.platform
        python = split_python(device.name)[1]
        kind = device.describe().kind
        facts["Device"] = f"{device.name} ({kind})" if kind else device.name
        if software := device.describe().software:
            facts |= {"jax": software.jax, "jaxlib": software.jaxlib, "Python": software.python}
        if device.compiles:
            lowered = device.lowered(case.module)
            options = {**case.module.options, **options}
        title = {"mismatch": "Wrong result", "hang": "Hang", "crash": "Crash"}.get(
            outcome.kind, "Error"
        )
        title, failure = f"{title} on {device.name}", _failure(outcome, device.name, against)
    else:
        assert isinstance(test, CommandTest)
        title, failure = (
            "A reduced module",
            ["This command exits 0 on it:", _fenced(test.command, "sh")],
        )
    spread = spread_of(case.module)
    if spread.devices > 1:
        facts["Devices"] = str(spread.grid)
    if reduction.only_when_partitioned:
        failure = [f"It is {partitioning_text(True)}.", *failure]
    flags = [flags_line(options)] if options or os.environ.get("XLA_FLAGS") else []
    parts = [
        f"# {title}",
        "## Versions",
        _fenced("\n".join([*(f"{name}: {text}" for name, text in facts.items()), *flags])),
        "## Module",
        f"Reduced from {reduction.instructions_before:,} instructions to {case.size:,}.",
        _fenced(print_module(case.module, short=True)),
        *(["## Arguments", _fenced(_arrays_text(stacked(case.arguments)))] if case.arrays else []),
        "## Failure",
        *failure,
    ]
    try:
        lowered = lowered or with_plain_signature(
            portable(case.module, Target(target, keep_sharding=spread.is_global))
        )
    except EngineError as error:
        parts.append(
            f"There is no script, because XLA cannot take the module as it is:\n\n{_fenced(str(error))}"
        )
    else:
        script = script_for(
            reduction, lowered, "cpu" if target == "reference" else target, options, python
        )
        parts += ["## Reproduce with jax alone", _fenced(script, "python")]
    return "\n\n".join(parts) + "\n"


def _failure(outcome: Outcome, device: str, against: str) -> list[str]:
    if outcome.kind != "mismatch":
        return [_fenced(outcome.message or outcome.kind)]
    which = "" if outcome.replica is None else f", for device {outcome.replica}"
    right = "Expected" if against == "expected" else f"On {against}"
    sides = ((f"On {device}", outcome.got), (right, outcome.expected))
    listing = [(f"{name}{which}:", _fenced(_arrays_text(arrays))) for name, arrays in sides]
    assert outcome.comparison is not None
    return [
        _fenced("\n".join(mismatch_lines(Verdict(against, outcome.comparison)))),
        *chain(*listing),
    ]


def _arrays_text(arrays: Sequence[Array]) -> str:
    return "\n".join(f"{shape_of(x)}\n{elements_text(x)}" for x in arrays)


def _fenced(text: str, language: str = "text") -> str:
    """A code block that nothing in the text can end."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
