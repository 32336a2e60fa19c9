"""HLO text that XLA wrote for us, from StableHLO or from a proto."""

from dataclasses import replace

from xlatools.diagnostics import InputError, Source
from xlatools.ir import Module
from xlatools.ir.reader import read_module
from xlatools.passes.rewrite import each_instruction


def read_converted(text: str, file: str) -> Module:
    """The module, without positions: they would point into a text that the user never saw."""
    reading = read_module(Source(f"{file} (as HLO)", text))
    if reading.module is None or reading.faults:
        raise InputError.of(reading.faults)
    module = each_instruction(reading.module, lambda instruction: replace(instruction, source=None))
    computations = {name: replace(c, span=None) for name, c in module.computations.items()}
    return replace(module, computations=computations, span=None)
