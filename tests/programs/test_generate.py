"""The generator's modules are valid, varied and repeatable. tests/ops holds its rules against XLA."""

from random import Random

import pytest

from xlatools.formats.load import loads
from xlatools.ops import Role, known_opcodes
from xlatools.programs.generate.growth import generate, generate_spanning
from xlatools.programs.generate.rules import RULES, rules_named

WITHOUT_RULES = (
    "copy-start copy-done dot-general dynamic-reshape rng scaled-dot shuffle stochastic-convert"
)


def test_each_rule_makes_valid_modules_with_its_opcode():
    for opcode, rule in RULES.items():
        make = generate_spanning if rule.spans_devices else generate
        modules = [make(Random(f"{opcode} {seed}"), [rule], 6).module for seed in range(2)]
        assert all(opcode in loads(str(module)).opcodes for module in modules)


def test_every_opcode_that_computes_on_one_device_has_a_rule():
    computing = (Role.MOVEMENT, Role.ARITHMETIC, Role.ACCUMULATION)
    missing = {name for name, op in known_opcodes().items() if op.role in computing} - set(RULES)
    assert missing == {*WITHOUT_RULES.split()}


def test_modules_have_the_odd_shapes_and_types():
    modules = [generate(Random(seed), rules_named()).module for seed in range(150)]
    shapes = [s for module in modules for x in module.instructions() for s in x.shape.arrays()]
    assert {0, 1} <= {size for shape in shapes for size in shape.dims}
    assert {0, 1, 2, 3, 4, 5} <= {shape.rank for shape in shapes}
    assert {shape.dtype.kind for shape in shapes} == {
        "pred",
        "signed",
        "unsigned",
        "float",
        "complex",
    }
    assert any(shape.dtype.bits < 8 for shape in shapes)


@pytest.mark.parametrize(
    ("names", "opcodes"), [(["pad"], {"pad"}), (["sorting", "dot"], {"sort", "topk", "dot"})]
)
def test_rules_are_named_by_opcode_or_family(names, opcodes):
    assert {rule.opcode for rule in rules_named(names)} == opcodes
