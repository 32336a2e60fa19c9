"""What made-up values must satisfy to suit their use: indices in range, positive logarithms..."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from xlatools.builder import identity
from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import Context, make_op
from xlatools.ops.attributes import integers
from xlatools.ops.combiners import simple_opcode
from xlatools.ops.control import Conditional
from xlatools.ops.grouped import RaggedDot
from xlatools.ops.indexing import Gather, Scatter
from xlatools.shapes import Shape
from xlatools.values.fills import Domain

Leaves = tuple[Domain, ...]
"""A domain for each array in a value."""

FREE = Domain()
_POSITIVE = Domain(low=0.1)
_FIRST_OPERAND = {
    **dict.fromkeys(("log", "log2", "log-plus-one", "sqrt", "rsqrt"), _POSITIVE),
    "acosh": Domain(low=1.1),
    "topk": Domain(distinct=True),
    "sort": Domain(distinct=True),
    "cholesky": Domain(positive_definite=True),
    "triangular-solve": Domain(positive_definite=True),
}
_MOVING = {
    *("bitcast", "broadcast", "concatenate", "convert", "copy", "opt-barrier"),
    *("reduce-precision", "reshape", "reverse", "slice", "transpose"),
}
_MOVING_FIRST = {"dynamic-slice", "gather", "pad", "set-dimension-size", "dynamic-update-slice"}
_KEEPING_SIGN = {
    "add",
    "multiply",
    "divide",
    "maximum",
    "minimum",
    "dot",
    "convolution",
    "fma",
    "tanh",
}


class Domains:
    """Pushes each op's needs backwards through the ops that move values or keep their sign."""

    def __init__(self, module: Module) -> None:
        self._context = Context.of(module)
        self._module = module
        self._known: dict[tuple[str, Leaves], list[Leaves]] = {}
        self.constants: dict[tuple[str, str], Leaves] = {}
        """For each elided constant, by its computation's name and its own."""
        entry = module.entry
        self.parameters = [
            d for leaves in self._walk(entry, _free(entry.root.shape)) for d in leaves
        ]
        """For each array among the entry's parameters."""

    def _walk(self, computation: Computation, result: Leaves) -> list[Leaves]:
        """What each parameter must satisfy, given what the result must."""
        key = computation.name, result
        if key not in self._known:
            needs = {computation.root.name: list(result)}
            for instruction in reversed(computation.feeding(needs)):
                own = tuple(needs.get(instruction.name) or _free(instruction.shape))
                if instruction.is_elided:
                    self.constants[computation.name, instruction.name] = own
                shapes = computation.operand_shapes(instruction)
                for i, offset, leaves in self._operand_needs(instruction, shapes, own):
                    if any(domain is not FREE for domain in leaves):
                        name = instruction.operands[i]
                        target = needs.get(name) or needs.setdefault(name, list(_free(shapes[i])))
                        for at, domain in enumerate(leaves, offset):
                            target[at] = domain if target[at] is FREE else target[at] & domain
            self._known[key] = [
                tuple(needs.get(p.name) or _free(p.shape)) for p in computation.parameters
            ]
        return self._known[key]

    def _operand_needs(
        self, instruction: Instruction, shapes: list[Shape], own: Leaves
    ) -> list[tuple[int, int, Leaves]]:
        """Triples of an operand's position, the first of its arrays that is meant, and domains."""
        name, computations = instruction.opcode, self._module.computations
        if name == "get-tuple-element":
            if all(domain is FREE for domain in own):
                return []
            before = shapes[0].children[: int(instruction.attributes["index"])]
            return [(0, len(Shape.tuple_of(before).arrays()), own)]
        if name == "tuple":
            ends = list(accumulate((len(shape.arrays()) for shape in shapes), initial=0))
            return [(i, 0, own[ends[i] : ends[i + 1]]) for i in range(len(shapes))]
        if name in ("call", "fusion"):
            inner = self._walk(computations[instruction.callees[0]], own)
            return [(i, 0, leaves) for i, leaves in enumerate(inner)]
        if name == "while":
            body = computations[instruction.attributes["body"]]
            return [(0, 0, own), (0, 0, self._walk(body, self._walk(body, own)[0])[0])]
        if name == "conditional":
            branches = Conditional(instruction, self._context).branches
            selector = (0, 0, (Domain(0, max(len(branches) - 1, 1)),))
            return [selector, *((i, 0, self._walk(b, own)[0]) for i, b in enumerate(branches, 1))]
        if name in _MOVING:
            return [(i, 0, own) for i in range(len(shapes))]
        domains = self._passed_back(instruction, len(shapes), own) + self._demanded(
            instruction, shapes
        )
        return [
            (i, 0, (domain,)) for i, domain in domains if i < len(shapes) and shapes[i].is_array
        ]

    def _passed_back(
        self, instruction: Instruction, count: int, own: Leaves
    ) -> list[tuple[int, Domain]]:
        name = instruction.opcode
        if len(own) != 1 or own[0] is FREE:
            return []
        domain = own[0]
        if name in _MOVING_FIRST or instruction.target == "Sharding":
            return [(0, domain)]
        if name == "select":
            return [(1, domain), (2, domain)]
        if name == "clamp":
            return [(1, domain)]
        if name == "negate" and instruction.shape.dtype.kind != "unsigned":
            low, high = (None if bound is None else -bound for bound in (domain.high, domain.low))
            return [(0, Domain(low, high, domain.distinct))]
        if name in _KEEPING_SIGN or name in ("reduce", "reduce-window"):
            positive = domain.high is None and (domain.low or 0) > 0
            kept = Domain(
                low=domain.low if positive else None, positive_definite=domain.positive_definite
            )
            return [
                (i, kept) for i in range(1 if name.startswith("reduce") else count) if kept != FREE
            ]
        return []

    def _demanded(self, instruction: Instruction, shapes: list[Shape]) -> list[tuple[int, Domain]]:
        name, target = instruction.opcode, instruction.target
        if name in _FIRST_OPERAND:
            return [(0, _FIRST_OPERAND[name])]
        if target == "TopK" or "RadixSort" in target:
            return [(0, Domain(distinct=True))]
        if any(word in target.lower() for word in ("potrf", "trsm", "cholesky", "triangularsolve")):
            return [(0, Domain(positive_definite=True))]
        if name == "power":
            return [(0, _POSITIVE)] if shapes[0].dtype.is_float else [(1, Domain(0, 8))]
        if name in ("divide", "remainder") and shapes[1].dtype.is_integer:
            return [(1, Domain(low=1))]
        if name.startswith("shift-"):
            return [(1, Domain(0, shapes[1].dtype.bits - 1))]
        if name in ("batch-norm-inference", "batch-norm-grad"):
            return [(4 if name.endswith("inference") else 3, _POSITIVE)]
        if name == "set-dimension-size":
            axis = integers(instruction.attributes["dimensions"])[0]
            return [(1, Domain(min(1, shapes[0].dims[axis]), shapes[0].dims[axis]))]
        if name == "dynamic-reshape":
            return [(i, Domain(size, size)) for i, size in enumerate(instruction.shape.dims, 1)]
        if name == "ragged-dot":
            rows = shapes[0].dims[RaggedDot(instruction, self._context).ragged]
            return [(2, Domain(0, rows // max(shapes[2].dims[-1], 1)))]
        if name in ("dynamic-slice", "dynamic-update-slice"):
            first, window = (1, instruction.shape) if name == "dynamic-slice" else (2, shapes[1])
            room = [size - taken for size, taken in zip(shapes[0].dims, window.dims, strict=True)]
            return [(i, Domain(0, high)) for i, high in enumerate(room, first)]
        if name in ("gather", "scatter"):
            return [(len(shapes) // 2, self._index_domain(instruction, shapes))]
        if name in ("reduce", "reduce-window", "select-and-scatter"):
            key = "scatter" if name == "select-and-scatter" else "to_apply"
            if opcode := simple_opcode(self._module.computations[instruction.attributes[key]]):
                start = identity(opcode, shapes[-1].dtype)
                return [(len(shapes) - 1, Domain(start, start))]
        return []

    def _index_domain(self, instruction: Instruction, shapes: list[Shape]) -> Domain:
        op, dims = make_op(instruction, self._context), shapes[0].dims
        assert isinstance(op, Gather | Scatter)
        if isinstance(op, Gather):
            sizes = dict(enumerate(op.slice_sizes))
        else:
            sizes = dict(
                zip(
                    op.window_axes(len(dims)),
                    shapes[-1].take(op.update_window_dims).dims,
                    strict=True,
                )
            )
        high = min((dims[axis] - max(sizes.get(axis, 1), 1) for axis in op.roles[2]), default=0)
        domain = Domain(0, max(high, 0), ascending=op.indices_are_sorted)
        # Colliding updates are applied in an order that XLA leaves open.
        colliding = isinstance(op, Scatter) and (
            op.unique_indices or not simple_opcode(op.to_apply)
        )
        return replace(domain, distinct=colliding)


def _free(shape: Shape) -> Leaves:
    return (FREE,) * len(shape.arrays())
