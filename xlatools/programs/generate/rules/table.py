"""The table that the rules enter themselves in."""

from collections.abc import Callable
from typing import NamedTuple

from xlatools.builder import Node
from xlatools.programs.generate.site import Site

Build = Callable[[Site, str], Node]
"""Adds a valid instruction with this opcode, and gives it or what makes its result comparable."""


class Rule(NamedTuple):
    opcode: str
    family: str
    weight: float
    """How often the rule is drawn: more for many forms and rewrites, less for a slow compile."""
    build: Build

    @property
    def spans_devices(self) -> bool:
        return self.family == "collectives"

    def __call__(self, site: Site) -> Node:
        return self.build(site, self.opcode)


RULES: dict[str, Rule] = {}


def rule(*opcodes: str, weight: float = 1) -> Callable[[Build], Build]:
    """The opcodes share the weight. Their family is the name of the rule's file."""

    def register(build: Build) -> Build:
        family = build.__module__.rpartition(".")[2]
        RULES.update({name: Rule(name, family, weight / len(opcodes), build) for name in opcodes})
        return build

    return register
