"""`ragged-all-to-all`, in which the devices send each other runs of rows of any length."""

from collections.abc import Sequence

from xlatools.ops.base import INTEGERS, opcode
from xlatools.ops.distributed.collectives import Collective, Each
from xlatools.ops.traits import Needs
from xlatools.shapes import Shape
from xlatools.values.arrays import in_one_type, widened
from xlatools.values.domain import Domain


@opcode("ragged-all-to-all")
class RaggedAllToAll(Collective):
    """The second operand, with the runs of rows that the group sends from their first ones.

    Each member has an equal share of the runs. Their offsets in the result are the sender's.
    """

    hints = (*Collective.hints, "dimensions")
    trusts_operands = True

    def infer(
        self, x: Shape, out: Shape, starts: Shape, sent: Shape, targets: Shape, received: Shape
    ) -> Shape:
        self.check_groups()
        self.check_same_type(x, out, 1)
        if not x.rank or x.rank != out.rank or x.dims[1:] != out.dims[1:]:
            hint = "only their first dimensions may differ"
            self.fault("dims", f"the rows of {x} are not those of {out}", hint, 1)
        if self.check_kind(starts, INTEGERS, 2) and starts.rank not in (1, 2):
            self.fault("rank", f"the offsets cannot be {starts}", "give them 1 or 2 dimensions", 2)
        for i, other in enumerate((sent, targets, received), 3):
            self.check_is(other, starts, f"operand {i}", i)
        return out

    def check_group_size(self, size: int) -> None:
        if (runs := self.operand_shapes[2].size) % size:
            message = f"{runs} runs cannot be shared among {size} devices"
            self.fault("groups", message, f"give a multiple of {size}", 2)

    def deal(self, each: Each) -> Each:
        results = [in_one_type(*arrays[:2])[1].copy() for arrays in each]
        tables = [[widened(x).reshape(len(each), -1).tolist() for x in own[2:]] for own in each]
        for sender, (starts, sizes, targets, _) in enumerate(tables):
            x = each[sender][0]
            for receiver, result in enumerate(results):
                if sizes[receiver] != tables[receiver][3][sender]:
                    message = (
                        f"member {receiver} does not expect the sizes that member {sender} sends"
                    )
                    raise self.unsupported(message, "the sizes sent and received must agree")
                runs = zip(starts[receiver], sizes[receiver], targets[receiver], strict=True)
                for start, size, target in runs:
                    room = min(len(x) - start, len(result) - target)
                    if size and not (min(start, target) >= 0 and 0 < size <= room):
                        raise self.unsupported(f"{size} rows from {start} to {target} do not fit")
                    result[target : target + size] = x[start : start + size]
        return [[result] for result in results]

    def operand_domains(self, results: Sequence[Domain]) -> Needs:
        """Runs of one row are the only ones on whose sizes all devices are sure to agree."""
        rows, room = (shape.dims[0] for shape in self.operand_shapes[:2])
        size = min(rows, room, 1)
        starts, targets = Domain(0, rows - size), Domain(0, room - size, distinct=True)
        sizes = Domain(size, size)
        return list(enumerate([*results, *results, starts, sizes, targets, sizes]))
