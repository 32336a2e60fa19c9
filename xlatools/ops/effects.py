"""Ops that talk to the host. They can be checked, but nothing here answers them."""

from xlatools.ops.base import Op, opcode
from xlatools.ops.traits import Role
from xlatools.shapes import TOKEN, DType, Shape

HOST_OPCODES = ("infeed", "outfeed", "send", "send-done", "recv", "recv-done")


@opcode(*HOST_OPCODES)
class HostTransfer(Op):
    """A transfer to or from outside the module. It is never run."""

    hints = ("channel_id", "infeed_config", "is_host_transfer", "outfeed_config", "outfeed_shape")
    takes_tuples = needs_shape = True
    role = Role.OPAQUE

    def infer(self, first: Shape, *rest: Shape) -> Shape:
        operands = (first, *rest)
        wanted = 2 if self.opcode in ("outfeed", "send") else 1
        if len(operands) != wanted:
            message = f"{self.opcode} takes {wanted} operands, not {len(operands)}"
            self.fault("operands", message, "the last operand is a token", "opcode")
        elif not self.opcode.endswith("-done"):
            self.check_is(operands[-1], TOKEN, "the last operand", wanted - 1)
        return TOKEN if self.opcode in ("outfeed", "send-done") else self.shape

    def check_strictly(self) -> None:
        """Check that the op gives its data, if it has any, in a tuple that ends in a token."""
        if self.opcode in ("outfeed", "send-done"):
            return
        first = self.operand_shapes[0]
        holder = first if self.opcode == "recv-done" else self.shape
        data = [first] if self.opcode == "send" else holder.children[:1] or [holder]
        context = [Shape(DType.U32)] if self.opcode in ("send", "recv") else []
        self.check_is(
            self.shape, Shape.tuple_of([*data, *context, TOKEN]), "the result", "shape", "shape"
        )
