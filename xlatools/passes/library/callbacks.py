"""Host callbacks, which call Python functions that no dump holds.

One that cannot affect the result is skipped. The others stay, and stop a run only if it gets there.
"""

import re
from collections.abc import Collection, Iterator

from xlatools.builder import Builder, Node
from xlatools.diagnostics import EngineError
from xlatools.ir import Instruction, Module
from xlatools.ir.strings import quote
from xlatools.ops.custom import REPORT, is_callback
from xlatools.passes.library.stubs import hint_for_targets
from xlatools.passes.rewrite import pruned, rewrite
from xlatools.shapes import DType, Shape

_TRANSFERS = ("send", "send-done", "recv", "recv-done")


def with_callbacks_as_calls(module: Module) -> tuple[Module, list[Instruction]]:
    """With a TPU's callbacks in the form of the other platforms; and the `send`s that have gone."""
    sends = [i for i in module.instructions() if i.opcode == "send" and _is_to_python(i)]
    return rewrite(module, _transfer_as_call, _TRANSFERS) if sends else module, sends


def without_callbacks(module: Module, idle: Collection[Instruction]) -> Module:
    """With zeros for the results of these, on which no output may depend."""

    def skip(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
        return b.full(instruction.shape) if any(instruction is i for i in idle) else None

    return pruned(rewrite(module, skip, ["custom-call"]))


def _is_to_python(transfer: Instruction) -> bool:
    return "pjrt_rendezvous" in transfer.attributes.get("frontend_attributes", "")


def _transfer_as_call(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
    """On a TPU, a callback is a `send` for each argument and a `recv` for each result."""
    is_done = instruction.opcode.endswith("-done")
    if operands[0].opcode != "tuple" if is_done else not _is_to_python(instruction):
        return None
    if instruction.opcode == "send-done":
        return b.element(operands[0], 2)
    if instruction.opcode == "recv-done":
        return b.tuple([b.element(operands[0], 0), b.element(operands[0], 2)])
    data = operands[0]
    if instruction.opcode == "recv":
        data = b.op(
            "custom-call",
            shape=instruction.shape.children[0],
            custom_call_target='"xla_ffi_python_cpu_callback"',
            metadata=instruction.attributes.get("metadata"),
        )
    return b.tuple([data, b.full(Shape(DType.U32)), operands[-1]])


def callback_target(platform: str) -> str:
    return f"xla_ffi_python_{platform}_callback"


def own_index(callback: Instruction) -> int | None:
    """The index of a callback's function among those that its executable is given."""
    found = re.search(r"index = (\d{1,4})\b", callback.attributes.get("backend_config", ""))
    return int(found[1]) if found else None


def listener(module: Module) -> int | None:
    """The index of the worker's function that takes the module's reports, if it makes any."""
    if REPORT not in module.targets:
        return None
    return max((index for _, index in callback_indices(module)), default=-1) + 1


def stand_in(
    b: Builder, callback: Instruction, platform: str, index: int | None, *operands: Node
) -> Node:
    """A call of the worker's function of that index, which stops the run unless it is the listener."""
    call = b.op(
        "custom-call",
        *operands,
        shape=Shape.tuple_of(x.with_dims(x.dims) for x in callback.shape.arrays()),
        custom_call_target=quote(callback_target(platform)),
        custom_call_has_side_effect=True,
        api_version="API_VERSION_TYPED_FFI",
        backend_config=f"{{index = {index} : ui64}}",
    )
    arrays = iter(b.leaves(call))
    leaves = [next(arrays) if x.is_array else b.full(x) for x in callback.shape.leaves()]
    return b.assemble(callback.shape, leaves)


def callbacks_of(module: Module) -> list[Instruction]:
    return [i for i in module.instructions() if is_callback(i)]


def callback_indices(module: Module) -> Iterator[tuple[Instruction, int]]:
    """Each callback, with the index of its function: its own, which `--as-is` keeps, if it has one."""
    for position, callback in enumerate(sorted(callbacks_of(module), key=lambda i: i.name)):
        own = own_index(callback)
        yield callback, position if own is None else own


def needed_error(module: Module, callback: Instruction) -> EngineError:
    source = module.source_line(callback)
    message = (
        f"the run needs the result of the host callback {callback.name}"
        f"{f' at {source}' if source else ''}, but a dump does not hold its Python function"
    )
    stubs = hint_for_targets(module, [callback.target])
    hint = f"if it reports an error, give arguments that pass its check; {stubs}"
    return EngineError("run.callback", message, hint, callback.span("custom_call_target"))
