"""`bench einsum`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

from .._cli.output import Report
from .._options import option, option_group
from .._options.cluster import Cluster
from .._options.einsum import EinsumOptions, Spec, Terms
from .._options.engine import Compute
from .._options.inputs import Precision
from .._options.timing import Cases, Timing
from ._modules import modules_report

if TYPE_CHECKING:
    from xlatools.jobs.bench.cases import Template
    from xlatools.jobs.bench.sweeps import Point


Paths = Annotated[
    list[str] | None,
    option("--path", "ORDER", "The order of the products, as for einsum. Repeat it to rank."),
]

MAIN_OPTIONS = "--sizes --type --path --precision"


@option_group
class RivalOrders(EinsumOptions):
    path: Paths = None  # type: ignore[assignment]
    precision: Precision = "default"


def _is_spec(word: str) -> bool:
    """True for what cannot be a VALUE: text with an arrow, or only labels and commas."""
    implicit = "," in word and re.fullmatch(r"(?:[A-Za-z]\w*+|[ ,()]|\.\.\.)+", word)
    return bool("->" in word or implicit) and not os.path.exists(word)


def command(
    spec: Spec,
    values: Terms = None,
    *,
    options: RivalOrders,
    cases: Cases,
    timing: Timing,
    compute: Compute,
    cluster: Cluster,
) -> Report:
    """Time einsums, and rank them.

    Example: xlatools bench einsum 'ij,jk->ik' 'f32[{n},{n}]' 'f32[{n},{n}]' --sweep n=128,256,512

    It takes the inputs of `einsum`. Further specs may follow the first, and share the VALUEs or
    --sizes. A sweep fills the specs, the values and the options.
    """
    specs = [spec, *filter(_is_spec, values or ())]
    operands = [value for value in values or () if not _is_spec(value)]
    paths: Sequence[str | None] = options.path or (None,)

    def templates() -> list[Template]:
        from xlatools.jobs.bench.cases import Subject, Template
        from xlatools.jobs.bench.sweeps import points
        from xlatools.programs.einsum import einsum_arguments, einsum_module
        from xlatools.programs.einsum_spec import may_have_words
        from xlatools.values.specs import read_value

        read = cache(read_value)
        rivals = {point.fill(text) for point in points(cases.sweep or ()) for text in specs}

        def make(text: str, path: str | None, point: Point) -> Subject:
            filled = point.filled(replace(options, path=path))  # type: ignore[arg-type]
            plan, given = filled.plan(point.fill(text), [*map(point.fill, operands)], read, rivals)
            module = einsum_module(plan, filled.precision)
            arrays = [] if compute.emit else einsum_arguments(plan, given, compute.seed)
            return Subject.of(module, arrays, plan.notes)

        def name(text: str, path: str | None) -> str:
            gap = " " if options.words or may_have_words(text) else ""
            return gap.join(text.split()) + (f" {path}" if len(paths) > 1 else "")

        return [Template(name(x, path), partial(make, x, path)) for x in specs for path in paths]

    return modules_report(templates, cases, timing, compute, cluster)
