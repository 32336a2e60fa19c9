"""The in-memory HLO module, its text reader and its printer."""

from xlatools.ir.module import Computation, Instruction, Module

__all__ = ["Computation", "Instruction", "Module"]
