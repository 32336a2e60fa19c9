"""What is to be run: which module, on which arguments, and with what changes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError

from . import Settings, argument, flag, option, option_group

if TYPE_CHECKING:
    from xlatools.formats.load import Selection
    from xlatools.harness.arguments import Given

ModuleFile = Annotated[str, argument("FILE", "A module in any supported format, or -.")]
ModuleFiles = Annotated[
    list[str], argument("FILE...", "Modules in any supported format, dump folders, or -.")
]
Precision = Annotated[
    str,
    option(
        "--precision",
        "highest|high|default",
        "For f32 products. `default` is JAX's, and the fastest; accelerators then use fewer bits.",
    ),
]


@option_group
class Pick:
    """Which module in a file is meant."""

    heading = "Module options"

    module: Annotated[
        str | None, option("--module", "NAME", "Which module, if there are several.")
    ] = None
    entry: Annotated[
        str | None, option("--entry", "NAME", "Which function or computation to enter by.")
    ] = None
    execution: Annotated[
        int | None, option("--execution", "N", "Which of a dump folder's snapshots, from 0.")
    ] = None
    dim: Annotated[
        list[str] | None, option("--dim", "NAME=SIZE", "A symbolic dimension's size. Repeatable.")
    ] = None

    def selection(self, given: "Sequence[Given] | None" = None) -> "Selection":
        """The shapes of the `given` arguments decide symbolic dimensions that have no --dim."""
        from xlatools.formats.load import Selection
        from xlatools.formats.symbolic import Sizes, parse_sizes

        sizes = Sizes(parse_sizes(self.dim or ()))
        if given is not None:
            from xlatools.harness.arguments import given_dims

            sizes = Sizes(sizes.named, partial(given_dims, given))
        return Selection(self.module, self.entry, self.execution, sizes)


@option_group
class Arguments:
    """A module's arguments."""

    heading = "Input options"

    arg: Annotated[
        list[str] | None,
        option("--arg", "[NAME=]VALUE", "An argument. Repeatable; missing ones are generated."),
    ] = None
    args: Annotated[
        str | None,
        option("--args", "FILE.npz", "Arguments by name, or in order as arr_0, arr_1..."),
    ] = None

    def given(self) -> "list[Given]":
        from xlatools.harness.arguments import read_given

        return read_given(self.arg or (), self.args)


@option_group
class Adapting(Settings):
    """What is made up for a module, or done to it, before an engine gets it."""

    heading = "Module options"

    inputs: Annotated[
        str,
        option(
            "--inputs", "random|edge|positive", "What to generate; edge values break compilers."
        ),
    ] = "random"
    stubs: Annotated[
        list[str] | None,
        option(
            "--stub",
            "TARGET[=FILE|operand:N]",
            "A module, an operand or zeros for a custom call. Repeatable.",
        ),
    ] = None
    fill_elided: Annotated[
        bool, flag("--fill-elided", "Make up the constants that the dump left out.")
    ] = False
    replicas: Annotated[
        int | None, option("--replicas", "N", "Use N replicas, whatever the module says.")
    ] = None
    partitions: Annotated[
        int | None, option("--partitions", "N", "Use N partitions of each replica.")
    ] = None


@option_group
class AsIs(Settings):
    """Running a module without recompiling it."""

    heading = "Module options"

    as_is: Annotated[
        bool, flag("--as-is", "Run a module that is optimised for --device unchanged.")
    ] = False


def integers(text: str, name: str) -> tuple[int, ...]:
    """A list such as `2,3`. It may be empty, and may be written as HLO or Python writes it."""
    words = text.strip()
    if words[:1] + words[-1:] in ("{}", "[]", "()"):
        words = words[1:-1].rstrip().removesuffix(",")
    try:
        return tuple(int(word) for word in words.split(",")) if words.strip() else ()
    except ValueError:
        raise InputError(
            "usage", f"cannot read {text!r} as {name}", "write integers as 2,3"
        ) from None
