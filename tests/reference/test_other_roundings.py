"""Each opcode in double precision, and in the verdict's other evaluations."""

import numpy as np
import pytest
from support.op_cases import Alone

from xlatools.builder import Builder
from xlatools.engines.case import Case
from xlatools.formats.load import loads
from xlatools.harness.evaluations import Evaluations
from xlatools.ops import facts
from xlatools.programs.generate.rules import RULES
from xlatools.reference.interpreter import Interpreter
from xlatools.reference.perturbed import InDouble
from xlatools.shapes import DType
from xlatools.values.arrays import flatten
from xlatools.values.fills import random_array

TYPES = [DType.F32, DType.C64, DType.S32, DType.U32]
WIDER = {DType.F32: DType.F64, DType.C64: DType.C128}
OPCODES = [x for x, rule in RULES.items() if not (rule.spans_devices or facts(x).reads_bits)]


def examples(opcode, types):
    """Modules of one instruction, with arguments in which `types` stand in for some."""
    for seed in range(12):
        site = Alone(Builder("case"), seed, TYPES)
        module = site.b.module(RULES[opcode](site))
        yield (
            module,
            [
                random_array(
                    shape.with_dtype(types.get(shape.dtype, shape.dtype)), seed + i, domain
                )
                for i, (shape, domain) in enumerate(site.asked)
            ],
        )


@pytest.mark.parametrize("opcode", OPCODES)
def test_a_trial_stays_near_the_reference(opcode):
    for module, arrays in examples(opcode, {}):
        evaluations = Evaluations(Case.of(module, arrays))
        plain = evaluations.plain()
        others = [evaluations.centre()[0], evaluations.trial(0), evaluations.in_turn()]
        others += evaluations.baselines()
        for other in others:
            for i, x in plain.items():
                np.testing.assert_allclose(other[i], x, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("opcode", OPCODES)
def test_no_instruction_rounds_in_f64(opcode):
    for narrow, arrays in examples(opcode, WIDER):
        wide = loads(str(narrow).replace("f32[", "f64[").replace("c64[", "c128["))
        with np.errstate(all="ignore"):
            got = flatten(InDouble(narrow).call(narrow.entry, arrays))
        for x, y in zip(got, Interpreter(wide).run(arrays), strict=True):
            np.testing.assert_allclose(x, y, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "narrowing",
    ["bitcast(x)", "copy(x)", "pad(x, zero), padding=0_0", "concatenate(x), dimensions={0}"],
)
def test_nor_does_one_that_narrows(narrowing):
    module = loads(f"""HloModule m, is_scheduled=true
      ENTRY e {{ x = f32[2] parameter(0)  zero = f32[] constant(0)
        short = bf16[2] {narrowing}  ROOT y = f32[2] convert(short) }}""")
    x = np.float32([1.001, 3.14159])
    assert InDouble(module).run([x])[0].tolist() == x.tolist()
