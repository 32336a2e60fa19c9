"""A sharded module as XLA's SPMD partitioner takes it, and as it leaves it."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from xlatools.diagnostics import XlatoolsError
from xlatools.formats.load import read_text
from xlatools.formats.pass_dumps import around_pass, dump_options
from xlatools.ir import Instruction, Module
from xlatools.ops.distributed.sharding import leaf_shardings
from xlatools.passes.edit.shardings import Shardings

PARTITIONER = "spmd-partitioning"


def partitioner_dump_options(folder: str) -> dict[str, object]:
    return dump_options(folder, PARTITIONER) | {"xla_dump_large_constants": True}


class Dumps(NamedTuple):
    before: Module | None = None
    """None if the compile did not come so far, or if the dump cannot be read."""
    after: str | None = None
    """The text of the partitioner's output; None if it did not return."""

    @staticmethod
    def read(folder: str) -> Dumps:
        with suppress(XlatoolsError):
            if texts := around_pass(folder, PARTITIONER):
                return Dumps(read_text(texts[0], "<sharded>", check=False).module, *texts[1:])
        return Dumps()

    def shardings(self, module: Module) -> Shardings:
        """The shardings that were propagated to the module's instructions, in any computation.

        Most programs declare only a few. A cut that lost the others would be partitioned anew.
        """
        own, found = {x.name: x for x in module.instructions()}, {}
        for x in self.before.instructions() if self.before else ():
            # XLA renames instructions, and keeps the name that it was given as the op_name.
            name = x.metadata.get("op_name", "")
            if name in own and _leaves(own[name]) == _leaves(x) and any(texts := leaf_shardings(x)):
                found[name] = texts
        return found


def _leaves(x: Instruction) -> list[object]:
    return [(leaf.dtype, leaf.dims) for leaf in x.shape.leaves()]
