"""The arguments and options that `einsum` and `bench einsum` share."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Annotated

from xlatools.diagnostics import InputError

from . import argument, flag, option, option_group
from .inputs import Precision

if TYPE_CHECKING:
    from xlatools.programs.einsum_plan import Plan
    from xlatools.values.specs import ValueSpec

Spec = Annotated[str, argument("SPEC", "'ab,bc->ac', or with words: 'row k, k col -> row col'.")]
Terms = Annotated[list[str] | None, argument("VALUE...", "One for each term, or use --sizes.")]


@option_group
class EinsumOptions:
    """How an einsum is read and computed."""

    heading = "Einsum options"

    sizes: Annotated[
        str | None,
        option(
            "--sizes",
            "LABEL=N,...",
            "Make random operands of these sizes, or size the labels in a group such as (h d).",
        ),
    ] = None
    type_name: Annotated[
        str | None, option("--type", "TYPE", "The type of those operands. Default: f32.")
    ] = None
    accumulate: Annotated[
        str | None,
        option("--accumulate", "TYPE", "A wider type for the sums and the result: s32 for s8."),
    ] = None
    path: Annotated[
        str | None,
        option(
            "--path",
            "ORDER",
            "The order of the products, as in '[(1,2),(0,1)]'; or best (the default), "
            "left-to-right, or opt_einsum's optimal, dp, greedy or auto.",
        ),
    ] = None
    precision: Precision = "highest"
    words: Annotated[bool, flag("--words", "Read each word as one axis, even if letters fit.")] = (
        False
    )
    strict: Annotated[bool, flag("--strict", "Accept only XLA's two-operand grammar.")] = False

    def plan(
        self,
        spec: str,
        values: Sequence[str],
        read: "Callable[[str], ValueSpec]",
        rivals: Collection[str] = (),
    ) -> "tuple[Plan, list[ValueSpec]]":
        """The plan, and its operands. `rivals` are the other einsums that share these options."""
        from xlatools.programs.einsum import explain_einsum
        from xlatools.programs.einsum_sizes import sized_operands, sizes_for
        from xlatools.shapes.parse import parse_dtype

        words, sizes = self.words, self.sizes and sizes_for(spec, self.sizes, rivals)
        if values and sizes is not None and not any("(" in text for text in (spec, *rivals)):
            raise InputError("usage", "--sizes stands in for the VALUEs", "give one or the other")
        if not values and sizes is not None:
            dtype = parse_dtype(self.type_name or "f32")
            sized, shapes = sized_operands(spec, sizes, dtype, words)
            values, words = list(map(str, shapes)), sized.has_words
        elif not values:
            hint = "give one for each term, or their sizes, as in --sizes i=2,j=3"
            raise InputError("usage", "VALUE is missing", hint)
        elif self.type_name:
            hint = "give each VALUE its type, as in 'bf16[2,3]'"
            raise InputError("usage", "--type is for the operands that --sizes makes", hint)
        specs = [read(value) for value in values]
        plan = explain_einsum(
            spec,
            specs,
            strict=self.strict,
            words=words,
            accumulate=self.accumulate,
            sizes=sizes,
            path=self.path,
        )
        return plan, specs
