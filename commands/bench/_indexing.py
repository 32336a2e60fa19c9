"""What `bench gather` and `bench scatter` share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated

from .._options import option, option_group
from .._options.engine import Compute
from .._options.indexing import GatherOptions, ScatterOptions

if TYPE_CHECKING:
    from xlatools.jobs.bench.cases import Template
    from xlatools.jobs.bench.sweeps import Point

Likes = Annotated[
    list[str] | None,
    option("--like", "PATTERN", "An idiom, such as 'x[:, i]' or 'x[i] += u'. Repeat it to rank."),
]


@option_group
class RivalGathers(GatherOptions):
    like: Likes = None  # type: ignore[assignment]


@option_group
class RivalScatters(ScatterOptions):
    like: Likes = None  # type: ignore[assignment]


def indexing_templates(
    name: str, numbers: RivalGathers | RivalScatters, values: Sequence[str], compute: Compute
) -> list[Template]:
    """One under the operation's `name`, or one for each of several patterns."""
    from xlatools.jobs.bench.cases import Subject, Template

    def make(like: str | None, point: Point) -> Subject:
        filled = point.filled(replace(numbers, like=like))  # type: ignore[arg-type]
        call = filled.call([point.fill(value) for value in values])
        module = call.module()
        return Subject.of(module, [] if compute.emit else call.arrays(compute.seed), call.notes)

    likes: Sequence[str | None] = numbers.like or (None,)
    return [Template(str(x) if len(likes) > 1 else name, partial(make, x)) for x in likes]
