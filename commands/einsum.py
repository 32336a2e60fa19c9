"""`einsum`."""

from typing import Annotated

from ._cli.output import Report
from ._options import flag
from ._options.einsum import EinsumOptions, Spec, Terms
from ._options.engine import Compute, runner_of
from ._options.unused import unused_without_running
from ._views.einsum import show_plan
from ._views.runs import program_report

MAIN_OPTIONS = (
    "--explain --sizes --type --accumulate --path --device --against --expect --output --emit"
)


def command(
    spec: Spec,
    values: Terms = None,
    *,
    explain: Annotated[
        bool, flag("--explain", "Run nothing: show sizes, steps and FLOPs.")
    ] = False,
    options: EinsumOptions,
    compute: Compute,
) -> Report:
    """Run or explain an einsum of any number of operands.

    Example: xlatools einsum 'ab,bc->ac' 'f32[2,3]=iota' 'f32[3,4]' --against reference

    The notation is NumPy's, or einops': 'b n (h d), b m (h d) -> b h n m'. The operands are
    multiplied in the cheapest order that a search finds.

    As in XLA, an ellipsis that the output drops is summed, an output label that no operand has gets
    size 1, and a repeated output label writes a diagonal.
    """
    unused = unused_without_running(compute, "--explain") if explain else []
    runner = None if explain else runner_of(compute)
    from xlatools.programs.einsum import einsum_arguments, einsum_module
    from xlatools.values.specs import read_value

    plan, specs = options.plan(spec, values or (), read_value)
    if runner is None:
        return Report(plan.to_json, lambda console: show_plan(console, plan), 0, plan.notes, unused)
    module = einsum_module(plan, options.precision)
    return program_report(
        runner,
        compute,
        module,
        lambda: einsum_arguments(plan, specs, compute.seed),
        specs,
        plan.notes,
    )
