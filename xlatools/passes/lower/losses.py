"""What a translation takes from a module that could change how XLA compiles it.

Whatever is not listed here as harmless counts as lost, so that a figure about the translation is
never taken for one about the user's program.
"""

import re
from collections.abc import Iterator

from xlatools.ir import Instruction, Module
from xlatools.ir.ports import KEY, MEMORY_KINDS, PROPAGATION_KEYS
from xlatools.ops import find_op
from xlatools.ops.base import ANNOTATIONS
from xlatools.ops.custom import is_callback
from xlatools.passes.edit.shardings import only_shards
from xlatools.passes.rewrite import pruned

_REMARKS = frozenset({"metadata", "origin", "original_value", "statistics"})
_HARMLESS = _REMARKS | {"device_ids", "mode", "sharding"}
"""A collective's groups say what its device ids do, and XLA ignores its mode. A sharding goes only
where no partitioner will run, or where Shardy does not read it."""

_HARMLESS_IN_HEADER = frozenset(
    {
        KEY,
        *PROPAGATION_KEYS,
        "frontend_attributes",
        "num_partitions",
        "origin_recovery_table",
        "replica_count",
    }
)
"""Header keys that a translation drops only if they ask for nothing."""

_REMOVED_ANYWAY = ("copy", "constant", "domain")
"""A compiler's first passes remove or fold these, and what they are rewritten as."""

_DERIVED = re.compile(r'(""|\{\})?|\{("known_\w+":(?:[^{}]|\{[^{}]*\})*?,?)+\}')
"""A `backend_config` that is empty, or holds only what XLA works out about a loop."""


def losses(module: Module, translated: Module) -> list[str]:
    """A phrase for each kind of thing that `translated` lacks, to follow the word "without"."""
    if module.is_optimised:
        return ["the fusions, layouts and schedule that it had been compiled to"]
    found = [
        f"the header's {key}"
        for key in module.attributes
        if key not in translated.attributes and key not in _HARMLESS_IN_HEADER
    ]
    new = {(c.name, x.name): x for c in translated.computations.values() for x in c}
    for computation in pruned(module).computations.values():
        found += (f"a computation's {key}" for key in computation.attributes)
        as_written = module.computations[computation.name].instructions
        for name in computation.instructions:
            found += _lost_from(as_written[name], new.get((computation.name, name)))
    return list(dict.fromkeys(found))


def _lost_from(old: Instruction, new: Instruction | None) -> Iterator[str]:
    if only_shards(old) or old.opcode in _REMOVED_ANYWAY:
        return
    if new is None or (new.opcode, new.target) != (old.opcode, old.target):
        if is_callback(old):
            yield "its host callbacks"
        elif old.opcode == "custom-call":
            yield f"its calls of {old.target}"
        elif new is not None:
            yield f"its {old.opcode} as one operation"
        return
    kind = find_op(old.opcode)
    for key, text in old.attributes.items():
        if key not in ANNOTATIONS and key not in (kind.attribute_names() if kind else ()):
            yield f"the attribute {key}"  # XLA may parse it, and its converter still drop it
        elif key in new.attributes or key in _HARMLESS or _says_nothing(key, text):
            continue
        elif key in ANNOTATIONS or (kind and key in kind.hints):
            yield f"its {key}"  # what decides values, a pass has said in another way
    spaces = (leaf.layout.memory_space for leaf in old.shape.arrays())
    if old.opcode not in ("parameter", "tuple") and any(x in MEMORY_KINDS for x in spaces):
        yield "the memory spaces of its instructions"


def _says_nothing(key: str, text: str) -> bool:
    is_shardy = key == "frontend_attributes" and "xla.sdy." in text
    return is_shardy or (key == "backend_config" and bool(_DERIVED.fullmatch(text)))
