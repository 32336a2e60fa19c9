"""For each opcode, how to draw a valid instruction whose result XLA defines."""

from collections.abc import Sequence

from xlatools.diagnostics import InputError, did_you_mean
from xlatools.programs.generate.rules import (  # noqa: F401
    collectives,
    control,
    elementwise,
    indexing,
    linalg,
    movement,
    products,
    reductions,
    sorting,
)
from xlatools.programs.generate.rules.table import RULES, Rule
from xlatools.text import listed

__all__ = ["FAMILIES", "RULES", "Rule", "rules_named"]

FAMILIES = sorted({rule.family for rule in RULES.values()})


def rules_named(names: Sequence[str] = ()) -> list[Rule]:
    """The rules for these opcodes and families; by default, all."""
    for name in names:
        if name not in RULES and name not in FAMILIES:
            hint = f"give opcodes, or the families {listed(FAMILIES, len(FAMILIES))}"
            near = did_you_mean(name, [*RULES, *FAMILIES])
            raise InputError("usage", f"there is no generator for {name!r}", near or hint)
    return [rule for rule in RULES.values() if not names or {rule.opcode, rule.family} & {*names}]
