"""A kernel as a computation of Mosaic's own operations, which `hlo diff` can match and show.

It does not run. Its order is in its operands: whatever touches memory takes the last effect as one more.
"""

import json

from xlatools.builder import Builder, Node
from xlatools.diagnostics import InputError
from xlatools.ir import Instruction, Module
from xlatools.ir.config import backend_config
from xlatools.mosaic import Operation, Value
from xlatools.passes.library.mosaic.reading import metadata_of, shape_of
from xlatools.passes.rewrite import rewrite
from xlatools.shapes import DType, Shape

_EFFECT = Shape(DType.TOKEN)
_IMPLIED = ("function_type", "operandSegmentSizes", "sym_name")


def with_kernels_listed(module: Module) -> Module:
    """Each kernel that can be read calls its listing, in place of its body and its locations."""

    def rule(b: Builder, call: Instruction, operands: list[Node]) -> Node | None:
        try:
            kernel = call.kernel() if call.kernel else None
        except InputError:
            return None
        if kernel is None:
            return None
        listing = _Listing(b.nested(f"pallas_{kernel[0].attributes.get('sym_name')}"))
        for function in kernel:
            listing.add(function)
        config = backend_config(call)
        for key in ("body", "debug_locations"):
            config["custom_call_config"].pop(key, None)
        callees = f"{{{listing.b.finish(listing.effect).name}}}"
        return call.adding(backend_config=json.dumps(config), called_computations=callees)

    return rewrite(module, rule, ["custom-call"])


class _Listing:
    def __init__(self, b: Builder) -> None:
        self.b, self.effect = b, b.op("after-all")
        self._nodes: dict[int, Node] = {}

    def add(self, op: Operation) -> None:
        operands = [self._nodes[x.number] for x in op.operands]
        texts = {
            key.replace(".", "_"): json.dumps(x) if isinstance(x, tuple | dict) else str(x)
            for key, x in op.attributes.items()
            if key not in _IMPLIED
        }
        place = {"metadata": metadata} if (metadata := metadata_of(op)) else {}
        if not op.is_pure or any(x.type.space for x in op.operands):
            operands.append(self.effect)
        if op.is_pure and len(op.results) == 1:
            self._define(op.results[0], op.name, operands, texts | place)
            return
        whole = self.effect = self.b.unchecked(op.name, operands, _EFFECT, texts | place)
        for block in op.blocks:
            start = self.effect = self.b.unchecked("block", [self.effect], _EFFECT, place)
            for index, value in enumerate(block.arguments):
                self._define(value, "argument", [start], {"index": str(index)})
            for inner in block.operations:
                self.add(inner)
        for index, value in enumerate(op.results):
            self._define(value, "result", [whole], {"index": str(index), **place})

    def _define(self, value: Value, opcode: str, xs: list[Node], texts: dict[str, str]) -> None:
        kind = value.type
        try:
            shape = shape_of(kind._replace(dims=tuple(max(n, 0) for n in kind.dims)))
        except ValueError:
            shape, texts = Shape(DType.OPAQUE), {**texts, "type": str(kind)}
        texts = {**texts, "memory": kind.space} if kind.space else texts
        self._nodes[value.number] = self.b.unchecked(opcode, xs, shape, texts)
