"""`eval`."""

from typing import Annotated

from ._cli.output import Report
from ._options import argument
from ._options.engine import Compute, runner_of
from ._views.runs import program_report

Text = Annotated[str, argument("EXPR", "An expression in NumPy's notation.")]
Values = Annotated[list[str] | None, argument("NAME=VALUE...", "What its names stand for.")]

MAIN_OPTIONS = "--device --against --expect --atol --rtol --seed --output --emit"


def help_sections() -> dict[str, list[tuple[str, str]]]:
    from xlatools.lazy.vocabulary import listing

    return {"Names in EXPR": [(kind, ", ".join(names)) for kind, names in listing().items()]}


def command(text: Text, compute: Compute, values: Values = None) -> Report:
    """Compile an expression as one module, and run it.

    Example: xlatools eval 'tanh(x @ w)' x='f32[2,3]' w='f32[3,4]=iota'

    It may hold operators, indexing, conversions such as bf16(x), and the everyday functions of
    NumPy and jax.nn, which --help lists. They may have a prefix such as np., jnp. or jax.nn.
    Commas separate several outputs. It is parsed, and never run as Python.
    """
    runner = runner_of(compute)
    from xlatools.lazy.expression import read_bindings, trace_expression

    traced = trace_expression(
        text, read_bindings(values or ()), compute.seed, as_jax=bool(compute.emit)
    )
    return program_report(
        runner, compute, traced.module, traced.arguments, traced.values, traced.notes
    )
