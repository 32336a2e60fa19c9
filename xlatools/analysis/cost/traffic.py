"""The bytes that an instruction reads and writes, if each element that it needs moves once."""

from xlatools.ir import Computation, Instruction, Module
from xlatools.ops import facts
from xlatools.ops.custom import workspaces
from xlatools.ops.traits import continues_async, plain_opcode, started_result
from xlatools.shapes import Shape
from xlatools.shapes.memory import data_bytes, padded_bytes

_REMEMBERED = 4096
_SIZES: dict[str, tuple[int, int]] = {}


def sizes(shape: Shape) -> tuple[int, int]:
    """The bytes without and with padding. An array with a `?` dimension counts as none."""
    text = shape.text(layout=True)  # remembered, and far cheaper to hash than the shape
    if (found := _SIZES.get(text)) is None:
        if len(_SIZES) >= _REMEMBERED:
            _SIZES.clear()
        bounded = [leaf for leaf in shape.leaves() if leaf.is_bounded]
        found = _SIZES[text] = sum(map(data_bytes, bounded)), sum(map(padded_bytes, bounded))
    return found


def size(shape: Shape) -> int:
    return sizes(shape)[0]


class Traffic:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._fused: dict[str, tuple[list[int], int]] = {}

    def of(self, instruction: Instruction, computation: Computation) -> int:
        """For an instruction that runs as a kernel of its own."""
        if facts(instruction.opcode).costs_nothing or continues_async(instruction.opcode):
            return 0
        reads, written = self._moved(instruction, computation)
        return sum(reads) + written

    def _body(self, fusion: Instruction) -> tuple[list[int], int] | None:
        """What a fusion reads of each operand, and what it writes."""
        name = fusion.attributes.get("calls")
        if (
            name is None
            or plain_opcode(fusion.opcode) != "fusion"
            or name not in self._module.computations
        ):
            return None
        if name not in self._fused:
            body = self._module.computations[name]
            needed = dict.fromkeys(body.instructions, 0)
            needed[body.root.name] = size(body.root.shape)
            for inner in reversed(list(body)):
                if not inner.operands:
                    continue
                is_view = inner.opcode == "bitcast"
                reads = [needed[inner.name]] if is_view else self._moved(inner, body)[0]
                for operand, read in zip(inner.operands, reads, strict=False):
                    needed[operand] += read
            reads = [min(needed[p.name], size(p.shape)) for p in body.parameters]
            self._fused[name] = reads, sum(self._written(output, body) for output in body.results)
        return self._fused[name]

    def _moved(self, instruction: Instruction, computation: Computation) -> tuple[list[int], int]:
        if body := self._body(instruction):
            return body
        operands = list(map(size, computation.operand_shapes(instruction)))
        result = size(started_result(instruction)) - sum(map(size, workspaces(instruction)))
        return facts(instruction.opcode).bytes_moved(operands, result)

    def _written(self, output: Instruction, body: Computation) -> int:
        if any(output.shape in workspaces(call) for call in body.operands(output)):
            return 0
        if output.opcode == "bitcast" and output.operands:
            inner = body.instructions[output.operands[0]]
            output = inner if inner.opcode == "dynamic-update-slice" else output
        return self._moved(output, body)[1]
