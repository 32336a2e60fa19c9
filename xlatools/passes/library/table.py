"""Expanding the library calls of a module, and refusing those whose meaning is not known."""

import struct
from collections.abc import Collection, Iterable
from functools import cached_property, partial
from importlib import import_module
from itertools import islice
from typing import NamedTuple

from xlatools.builder import Builder, Node
from xlatools.diagnostics import EngineError, InputError
from xlatools.ir import Instruction, Module
from xlatools.mosaic import TARGET
from xlatools.ops.custom import REPORT, is_callback, stating_flops, unknown_option
from xlatools.ops.numerics.lapack import routine_for
from xlatools.passes.asynchronous import without_async
from xlatools.passes.library.call import ANY_DEVICE, TABLE, Call, Entry, Expansion, entry_for
from xlatools.passes.library.callbacks import (
    callback_indices,
    callback_target,
    listener,
    needed_error,
    own_index,
    stand_in,
)
from xlatools.passes.library.mosaic import Checks, kernel
from xlatools.passes.library.stubs import hint_for_targets
from xlatools.passes.rewrite import pruned, rewrite
from xlatools.text import listed

LIBRARIES = (
    *("markers", "dynamic", "sorting", "elementwise", "blas", "cudnn", "cudnn_attention"),
    *("transformer_engine", "onednn", "solvers", "old_solvers", "tpu", "mosaic"),
)

_MISREAD = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
"""What reading a call of an unexpected form raises."""
_VENDORS = {"cuda": ("cu", "__cu"), "rocm": ("hip",), "oneapi": ("oneapi",)}
"""How the targets of each GPU plugin's own libraries begin."""


def library_table() -> list[Entry]:
    for name in LIBRARIES:
        import_module(f"xlatools.passes.library.{name}")
    return TABLE


class Libraries(NamedTuple):
    """The custom calls that an engine runs itself."""

    platform: str = "reference"
    kernels: Collection[str] | None = None
    """The targets that the engine has registered, if that is known."""
    backend: str = ""
    """For a GPU, jax's name for its vendor's plugin."""
    keeps_sharding: bool = False
    fills_buffers: bool = False
    keeps_kernels: bool = False

    def runs_itself(self, call: Instruction) -> bool:
        """True if the call needs no expansion. A plugin may have a kernel of any unknown name."""
        target, platform = call.target, self.platform
        if is_callback(call):
            has_index = own_index(call) is not None
            return has_index and bool(self.kernels) and target == callback_target(platform)
        if target in (self.kernels or ()) or (self.keeps_kernels and target == TARGET):
            return True
        library_table()
        if (entry := entry_for(target)) is None:
            if target.startswith(("xla.sdy.", "SPMD")):
                return True
            if routine_for(target):
                return platform == "reference" or (platform == "cpu" and self.kernels is None)
            return platform != "reference" and (platform != "cpu" or self.kernels is None)
        if entry.is_sharding or (entry.allocates and self.fills_buffers):
            return entry.is_sharding and self.keeps_sharding
        vendor = next((name for name, sign in _VENDORS.items() if target.startswith(sign)), None)
        if platform == "gpu" and vendor not in (None, self.backend):
            return False
        return platform in entry.native or (ANY_DEVICE in entry.native and platform != "reference")


def expand_library_calls(
    module: Module, libraries: Libraries | None = None, *, strict: bool = True
) -> Module:
    """Replace each library call by plain HLO, unless the engine runs it itself.

    The default engine is the reference. Unknown calls are refused together. Without `strict`
    they stay, and state their FLOPs where those are known.
    """
    if not module.targets:
        return module
    libraries = libraries or Libraries()
    expander, platform = _Expander(module, libraries), libraries.platform
    expanded = expander.expanded(prunes=strict)
    if strict and expander.refusals:
        raise next(iter(expander.refusals.values()))
    if strict and expander.unknown:
        raise unknown_targets(module, expander.unknown.values(), platform)
    if platform not in ("cpu", "reference"):
        return rewrite(expanded, _without_lapack, ["custom-call"])
    return expanded


def with_kernels_expanded(module: Module, checks: Checks | None = None) -> Module:
    """With plain HLO for each Pallas kernel. One that is refused stays, for an engine to say why."""

    def expand(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
        if instruction.kernel is None:
            return None
        try:
            return _expanded(b, partial(kernel, checks=checks), Call(instruction, operands))
        except EngineError:
            return None

    return pruned(rewrite(without_async(module, ["custom-call-start"]), expand, ["custom-call"]))


def unknown_to_reference(module: Module) -> set[str]:
    """The targets of the calls that the reference cannot evaluate."""
    if not module.targets:
        return set()
    expander = _Expander(module, Libraries())
    expander.expanded(prunes=True)
    return {*expander.unknown, *expander.refusals}


class _Expander:
    def __init__(self, module: Module, libraries: Libraries) -> None:
        library_table()
        self.module, self.libraries, self.platform = module, libraries, libraries.platform
        self.unknown: dict[str, Instruction] = {}
        self.refusals: dict[str, EngineError] = {}
        """For the known targets that are called in a way that is not known."""

    @cached_property
    def _listener(self) -> int | None:
        return listener(self.module)

    def expanded(self, *, prunes: bool) -> Module:
        module = without_async(self.module, ["custom-call-start"])
        return rewrite(pruned(module) if prunes else module, self._rule, ["custom-call"])

    def _rule(self, b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
        target, call = instruction.target, Call(instruction, operands)
        count = len(b.instructions)
        if target == REPORT:
            if self.platform == "reference":
                return None
            return stand_in(b, instruction, self.platform, self._listener, *operands)
        try:
            is_borrowed = target in (self.libraries.kernels or ())
            if (
                self.platform == "reference"
                and not is_borrowed
                and not is_callback(instruction)
                and (why := unknown_option(instruction))
            ):
                raise call.refusal(why)
            if self.libraries.runs_itself(instruction):
                return None
            if is_callback(instruction):
                return self._callback(b, instruction)
            if entry := entry_for(target):
                return self._expansion(b, entry, call)
            if self.platform == "cpu" or not routine_for(target):  # LAPACK's turn comes later
                self.unknown.setdefault(target, instruction)
            return None
        except EngineError as refusal:
            self.refusals.setdefault(target, refusal)
            while len(b.instructions) > count:
                b.instructions.popitem()
            return _counted(call)

    def _expansion(self, b: Builder, entry: Entry, call: Call) -> Node:
        from xlatools.passes.library.solvers import require_runs_off_the_cpu

        count = len(b.instructions)
        result = _expanded(b, entry.expand, call, checks_options=not entry.is_marker)
        if self.platform not in ("cpu", "reference"):
            for x in islice(reversed(b.instructions.values()), len(b.instructions) - count):
                if routine_for(x.target):
                    require_runs_off_the_cpu(call, x.target)
        return result

    def _callback(self, b: Builder, callback: Instruction) -> Node | None:
        if not callback.shape.arrays():
            return b.full(callback.shape)
        if self.platform not in ("cpu", "gpu", "reference"):
            self.refusals.setdefault(callback.target, needed_error(self.module, callback))
        if self.platform not in ("cpu", "gpu") or self.libraries.kernels is None:
            return None
        index = next(n for i, n in callback_indices(self.module) if i.name == callback.name)
        return stand_in(b, callback, self.platform, index)


def _counted(call: Call) -> Instruction | None:
    """A refused call with its FLOPs stated, if its entry can tell them."""
    entry = entry_for(call.target)
    try:
        flops = entry.flops(call) if entry and entry.flops else 0
    except (EngineError, *_MISREAD):
        return None
    return stating_flops(call.instruction, flops) if flops else None


def _without_lapack(b: Builder, instruction: Instruction, operands: list[Node]) -> Node | None:
    from xlatools.passes.library.solvers import lapack_off_the_cpu

    if not routine_for(instruction.target):
        return None
    return _expanded(b, lapack_off_the_cpu, Call(instruction, operands))


def _expanded(b: Builder, expand: Expansion, call: Call, *, checks_options: bool = True) -> Node:
    try:
        results = expand(b, call)
        unread = list(call.unread()) if checks_options else []
    except InputError as error:
        raise call.refusal(error.diagnostics[0].message) from None
    except _MISREAD as e:
        why = f"its operands or its backend_config have an unknown form ({e})"
        raise call.refusal(why) from None
    if unread:
        raise call.refusal(f"the meaning of {listed(unread)} is not known")
    shapes = call.results
    if len(results) > len(shapes):
        raise call.refusal(
            f"it is declared {call.instruction.shape}, but has {len(results)} results"
        )
    for result, shape in zip(results, shapes, strict=False):
        if not result.shape.compatible(shape):
            raise call.refusal(f"a result is declared {shape}, but would be {result.shape}")
    scratch = shapes[len(results) :]
    if any(
        shape.is_array and (shape.dtype.bits != 8 or not shape.dtype.is_integer)
        for shape in scratch
    ):
        raise call.refusal(f"the meaning of its result {scratch[0]} is not known")
    return b.assemble(call.instruction.shape, [*results, *map(b.full, scratch)])


def unknown_targets(module: Module, calls: Iterable[Instruction], platform: str) -> EngineError:
    first = {call.target: call for call in calls}
    names, hint = listed(first, 100), hint_for_targets(module, first)
    if "CustomSPMDPartitioning" in first:
        message = (
            "custom_partitioning calls back into the script, so only the script can compile it"
        )
        hint = "give XLA's dump from after partitioning, or use shard_map"
    elif platform == "reference":
        message = f"the reference cannot run custom calls whose meaning is not known: {names}"
        hint += "; with --against reference, a device that has their kernels runs them"
    else:
        message = (
            f"the {platform} has no kernel for custom calls whose meaning is not known: {names}"
        )
    span = next(iter(first.values())).span("custom_call_target")
    return EngineError("library.unknown", message, hint, span)
