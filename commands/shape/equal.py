"""`shape equal`."""

from typing import Annotated

from xlatools.diagnostics import read_each
from xlatools.shapes.equality import IGNORABLE, Difference, differences

from .._cli.output import Report, labelled
from .._options import argument, option
from ._read import read_either


def command(
    a: Annotated[str, argument("A", "A shape or a program shape.")],
    b: Annotated[str, argument("B", "Another.")],
    ignore: Annotated[
        list[str] | None, option("--ignore", "WHAT", f"Any of {', '.join(IGNORABLE)}. Repeatable.")
    ] = None,
) -> Report:
    """Say whether two shapes are equal, and what differs.

    Example: xlatools shape equal 'f32[2,3]' 'f32[2,3]{0,1}' --ignore layout

    Exits 1 if they differ. A shape without a layout is row-major. `precision` is which float type
    it is, `dimensions` the sizes but not the rank, and `names` a signature's parameter names.
    Ignoring `dynamic` makes <=4 match 4, and ? any size. The later words are parts of `layout`.
    """
    first, second = read_each([a, b], read_either)
    words = [word.strip() for item in ignore or () for word in item.split(",")]
    found = differences(first, second, words)
    return Report(
        lambda: {"equal": not found, "differences": [d._asdict() for d in found]},
        labelled("not equal" if found else "equal", [_row(difference) for difference in found]),
        int(bool(found)),
        confirms=True,
    )


def _row(difference: Difference) -> tuple[str, str]:
    where, aspect, a, b = difference
    return aspect, f"{a} against {b}" + (f", in {where}" if where else "")
