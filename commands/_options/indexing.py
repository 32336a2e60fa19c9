"""The options and the reports of `gather` and `scatter`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xlatools.diagnostics import InputError, Note

from .._cli.output import Report
from . import flag, option, option_group
from .engine import Compute, runner_of
from .inputs import integers
from .unused import unused_options, unused_without_running

if TYPE_CHECKING:
    from xlatools.jobs.indexing import IndexingCall


def _dims(help_text: str, metavar: str = "DIMS") -> Any:
    return typer.Option(metavar=metavar, help=help_text)


Like = Annotated[
    str | None,
    option(
        "--like", "PATTERN", "An idiom, such as 'x[i, 1:3]', 'take(x, i, axis=1)' or 'x[i] += u'."
    ),
]
From = Annotated[
    str | None,
    option(
        "--from", "FILE:INSTRUCTION", "Take the numbers from a dump or a pasted line; - is stdin."
    ),
]
VectorDim = Annotated[
    int | None,
    _dims(
        "The dimension of the indices that holds each index vector; their rank if each "
        "element is one.",
        "N",
    ),
]
Mapped = Annotated[
    str | None,
    _dims(
        "The operand dimension for each number of an index vector. Default: those that a "
        "window leaves out or cuts, or else the first."
    ),
]
Batching = Annotated[
    str | None, _dims("Operand dimensions that go in step with the indices, as under vmap.")
]
Paired = Annotated[str | None, _dims("The dimensions of the indices that those pair with.")]
Sorted = Annotated[bool, flag("--indices-are-sorted", "Promise that the indices are sorted.")]


@option_group
class GatherOptions:
    """A gather's dimension numbers, or where to get them."""

    heading = "Gather options"

    like: Like = None
    source: From = None
    offset_dims: Annotated[
        str | None, _dims("The result dimensions that span a slice. Default: the last.")
    ] = None
    collapsed_slice_dims: Annotated[
        str | None,
        _dims(
            "Operand dimensions of slice size 1 that the result leaves out. Default: the indexed "
            "ones."
        ),
    ] = None
    start_index_map: Mapped = None
    index_vector_dim: VectorDim = None
    slice_sizes: Annotated[
        str | None,
        _dims(
            "The size of a slice in each operand dimension. Default: 1 where it is indexed or "
            "left out, and all of the rest.",
            "SIZES",
        ),
    ] = None
    operand_batching_dims: Batching = None
    start_indices_batching_dims: Paired = None
    indices_are_sorted: Sorted = False

    def call(self, values: Sequence[str]) -> "IndexingCall":
        """`values` are OPERAND and INDICES. The call gives `module()` and `arrays(seed)`."""
        from xlatools.jobs.indexing import gather_call
        from xlatools.programs.gather import GatherNumbers

        return gather_call(values, GatherNumbers(**_numbers(self)), self.like, self.source)


@option_group
class ScatterOptions:
    """A scatter's combiner and dimension numbers, or where to get them."""

    heading = "Scatter options"

    combine: Annotated[
        str | None,
        _dims("How an update meets the old value. Default: set.", "set|add|sub|mul|min|max"),
    ] = None
    like: Like = None
    source: From = None
    update_window_dims: Annotated[
        str | None, _dims("The dimensions of the updates that span a window. Default: the last.")
    ] = None
    inserted_window_dims: Annotated[
        str | None,
        _dims(
            "Operand dimensions of window size 1 that the updates leave out. Default: the indexed"
            " ones."
        ),
    ] = None
    scatter_dims_to_operand_dims: Mapped = None
    index_vector_dim: VectorDim = None
    input_batching_dims: Batching = None
    scatter_indices_batching_dims: Paired = None
    indices_are_sorted: Sorted = False
    unique_indices: Annotated[
        bool, flag("--unique-indices", "Promise that no windows overlap.")
    ] = False

    def call(self, values: Sequence[str]) -> "IndexingCall":
        """`values` are OPERAND, INDICES and UPDATES."""
        from xlatools.jobs.indexing import scatter_call
        from xlatools.programs.gather import ScatterNumbers

        numbers = ScatterNumbers(**_numbers(self))
        return scatter_call(values, numbers, self.like, self.source, combine=self.combine)


def _numbers(options: GatherOptions | ScatterOptions) -> dict[str, Any]:
    return {
        key: integers(value, "--" + key.replace("_", "-")) if isinstance(value, str) else value
        for key, value in vars(options).items()
        if key not in ("like", "source", "combine") and value is not False
    }


@option_group
class Describe:
    """What to do in place of running."""

    check: Annotated[
        bool,
        flag("--check", "Report every broken rule, or the result's shape."),
    ] = False
    explain: Annotated[bool, flag("--explain", "Say what it does, and run nothing.")] = False


def indexing_report(
    read: "Callable[[], IndexingCall]", describe: Describe, compute: Compute
) -> Report:
    """Check, explain or run the call that `read` gives."""
    runs = not (describe.check or describe.explain)
    instead = "--check" if describe.check else "--explain"
    unused = [] if runs else unused_without_running(compute, instead)
    runner = runner_of(compute) if runs else None
    notes: Sequence[Note] = ()
    try:
        call = read().explicable() if describe.explain else read()
        notes = call.notes
        module = call.module()
        if describe.check or compute.emit:
            call.require_meaning()
    except InputError as error:
        is_finding = describe.check and error.rule.startswith(("gather.", "scatter.", "index."))
        return Report(status=1 if is_finding else 2, notes=notes, errors=error.diagnostics)
    if describe.explain:
        told = call.explanation()
        return Report(told.to_json, told.text(), notes=notes, errors=unused)
    if runner is None:
        shape = str(module.signature.result)
        return Report(lambda: {"shape": shape}, f"{shape}\n", notes=notes, errors=unused)
    from .._views.runs import run_report

    generated = any(value.is_random for value in call.values)
    compared = bool(compute.against or compute.expect)
    unused = unused_options(compute, compared=compared, generated=generated)
    if compute.emit:  # the module has whatever was assumed of a paste
        run = runner.run(module)
        assumed = [note for note in notes if note.kind != "inferred"]
        return replace(run_report(run), notes=[*assumed, *run.notes], errors=unused)
    arrays = call.arrays(compute.seed)
    report = run_report(runner.run_arrays(module, arrays)).with_warnings(unused)
    remarks = call.remarks(arrays)
    return replace(report, notes=[*notes, *call.seed_notes(compute.seed), *remarks, *report.notes])
