"""`bench eval`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

from .._cli.output import Report
from .._options.cluster import Cluster
from .._options.engine import Compute
from .._options.inputs import Precision
from .._options.timing import Cases, Timing
from ..eval import Text, Values
from ._modules import modules_report

if TYPE_CHECKING:
    from xlatools.jobs.bench.cases import Template
    from xlatools.jobs.bench.sweeps import Point

MAIN_OPTIONS = "--precision --variant --profile"


def _expressions(words: Sequence[str]) -> list[str]:
    """The words that bind no name, and use one or call a function. A bare VALUE does neither."""
    bound = {word: found[1] for word in words if (found := re.match(r"\s*(\w+)\s*=(?!=)", word))}
    uses = "|".join([r"\w\(", *(rf"\b{name}\b" for name in bound.values())])
    return [word for word in words if word not in bound and re.search(uses, word)]


def command(
    text: Text,
    cases: Cases,
    timing: Timing,
    compute: Compute,
    cluster: Cluster,
    values: Values = None,
    precision: Precision = "default",
) -> Report:
    """Time expressions, and rank them.

    Example: xlatools bench eval 'softmax(x @ x.T)' x='f32[{n},64]' --sweep n=128,512

    It takes the inputs of `eval`. Further expressions may follow the first, and share the values.
    A sweep fills the expressions and the values.
    """
    rivals = _expressions(values or ())

    def templates() -> list[Template]:
        from xlatools.jobs.bench.cases import Subject, Template, with_precision
        from xlatools.lazy.expression import read_bindings, trace_expression
        from xlatools.values.specs import read_value

        read, given = cache(read_value), read_bindings([x for x in values or () if x not in rivals])

        def make(text: str, point: Point) -> Subject:
            specs = {name: read(point.fill(value)) for name, value in given.items()}
            traced = trace_expression(point.fill(text), specs, compute.seed, as_jax=True)
            module = with_precision(traced.module, point.fill(precision))
            notes = [note for note in traced.notes if not rivals or note.kind != "no-effect"]
            return Subject.of(module, [] if compute.emit else traced.arguments(), notes)

        return [Template(" ".join(x.split()), partial(make, x)) for x in (text, *rivals)]

    return modules_report(templates, cases, timing, compute, cluster)
