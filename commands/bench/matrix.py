"""`bench matrix`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from xlatools.diagnostics import InputError

from .._cli.output import Report
from .._options import argument, flag, option, option_group
from .._options.cluster import Cluster
from .._options.engine import Compute
from .._options.inputs import Precision, integers
from .._options.timing import Cases, Timing
from ._modules import modules_report

if TYPE_CHECKING:
    from xlatools.jobs.bench.cases import Template
    from xlatools.jobs.bench.sweeps import Point

MAIN_OPTIONS = "-k --upper --starts --sizes"


@option_group
class MatrixOptions:
    """The options of all the matrix commands. Numbers are text, so that a sweep can fill them."""

    heading = "Matrix options"

    k: Annotated[str | None, option("-k", "K", "Which diagonal.")] = None
    upper: Annotated[bool, flag("--upper/--lower", "Which triangle to keep.")] = False
    conjugate: Annotated[bool, flag("--conjugate", "For transpose.")] = False
    starts: Annotated[str | None, option("--starts", "I,J", "For slice.")] = None
    sizes: Annotated[str | None, option("--sizes", "M,N", "For slice.")] = None
    transpose_x: Annotated[bool, flag("--transpose-x", "For batch-dot.")] = False
    transpose_y: Annotated[bool, flag("--transpose-y", "For batch-dot.")] = False
    precision: Precision = "default"

    def given(self) -> dict[str, Any]:
        given = {key: x for key, x in vars(self).items() if x != getattr(MatrixOptions, key)}
        for key in {"starts", "sizes"} & given.keys():
            given[key] = integers(given[key], f"--{key}")
        if self.k is not None:
            if not self.k.removeprefix("-").isdecimal():
                raise InputError("usage", f"-k takes an integer, not {self.k!r}")
            given["k"] = int(self.k)
        return given


def command(
    operation: Annotated[str, argument("OPERATION", "A command of `matrix`, such as batch-dot.")],
    values: Annotated[list[str], argument("VALUE...", "Its operands.")],
    options: MatrixOptions,
    cases: Cases,
    timing: Timing,
    compute: Compute,
    cluster: Cluster,
) -> Report:
    """Time a batched matrix operation.

    Example: xlatools bench matrix batch-dot 'f32[8,{n},64]' 'f32[8,64,{n}]' --sweep n=64,256

    It takes the inputs of that `matrix` command. A sweep fills the operation, the values and its
    options.
    """

    def templates() -> list[Template]:
        from xlatools.jobs.bench.cases import Subject, Template, with_precision
        from xlatools.programs.matrix import clamping_notes, matrix_arguments, matrix_module
        from xlatools.values.specs import read_value

        read = cache(read_value)

        def make(point: Point) -> Subject:
            specs, filled = [read(point.fill(x)) for x in values], point.filled(options)
            given = filled.given()
            module = matrix_module(point.fill(operation), specs, **given)
            module = with_precision(module, filled.precision)
            starts = given.get("starts", ())
            arrays = [] if compute.emit else matrix_arguments(module, specs, starts, compute.seed)
            return Subject.of(module, arrays, clamping_notes(specs[0].shape, given))

        return [Template(operation, make)]

    return modules_report(templates, cases, timing, compute, cluster)
