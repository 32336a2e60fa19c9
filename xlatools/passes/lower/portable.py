"""The portable form: a module rewritten as far as the installed XLA needs to compile it afresh.

A plain module keeps its operations, so what XLA gets is what the user wrote.
"""

from dataclasses import dataclass, replace

from xlatools.ir import Module
from xlatools.ir.ports import asked_layouts
from xlatools.limits import OLDEST_JAX
from xlatools.passes.asynchronous import without_async
from xlatools.passes.library import expand_library_calls
from xlatools.passes.library.table import Libraries
from xlatools.passes.lower.backports import NEWEST, without_newer_features
from xlatools.passes.lower.bitcasts import without_bitcasts
from xlatools.passes.lower.collectives import with_plain_collectives
from xlatools.passes.lower.constants import with_readable_constants
from xlatools.passes.lower.control import without_fusions, without_scans
from xlatools.passes.lower.copies import without_copies, without_tuple_copies
from xlatools.passes.lower.emulation import EMULATED
from xlatools.passes.lower.expressible import with_expressible_forms
from xlatools.passes.lower.precision import without_mixed_precision
from xlatools.passes.lower.products import (
    lacks_algorithm,
    with_plain_products,
    with_supported_algorithms,
)
from xlatools.passes.lower.signature import has_plain_signature
from xlatools.passes.lower.sizes import with_shared_sizes, with_tupled_loops
from xlatools.passes.lower.strip import without_compiler_settings
from xlatools.passes.lower.understood import require_nothing_lost
from xlatools.passes.rewrite import pruned
from xlatools.text import release

_SCANS_SINCE = (0, 11, 2)
"""The first jax that is known to give a GPU an associative `scan`."""

_NOT_ON_A_CPU = frozenset({*EMULATED, "ragged-dot", "scaled-dot", "scan"})
"""JAX gives these only to accelerators. A CPU gets them, and asynchronous operations, rewritten."""


@dataclass(frozen=True)
class Target:
    """What will compile the module. The default suits every supported jaxlib, on a CPU."""

    platform: str = "cpu"
    jaxlib: tuple[int, ...] = release(OLDEST_JAX)
    keep_metadata: bool = False
    keep_sharding: bool = False
    kernels: frozenset[str] | None = None
    """The custom calls that the target has registered; None if that is not known."""
    backend: str = "cuda"
    """For a GPU, jax's name for its vendor's plugin."""
    fills_buffers: bool = False
    """True if memory that is yet to be written must hold zeros, as it does in the reference."""
    keeps_kernels: bool = False
    """True if Pallas kernels stay unexpanded, although the target is no TPU."""

    @property
    def libraries(self) -> Libraries:
        return Libraries(
            self.platform,
            self.kernels,
            self.backend,
            self.keep_sharding,
            self.fills_buffers,
            self.keeps_kernels,
        )


def takes_unchanged(module: Module, target: Target) -> bool:
    """True if the target can compile the StableHLO that the module stands for, and we can run it."""
    if not has_plain_signature(module) or any(x.is_tuple for x in module.signature.result.children):
        return False
    if target.platform == "cpu" and any(
        opcode in _NOT_ON_A_CPU or opcode.endswith("-start") for opcode in module.opcodes
    ):
        return False
    is_old_cpu = target.platform == "cpu" and target.jaxlib < NEWEST
    if any(lacks_algorithm(x, target.platform, is_old_cpu) for x in module.instructions()):
        return False
    libraries = target.libraries._replace(keeps_sharding=True, fills_buffers=False)
    return all(libraries.runs_itself(x) for x in module.instructions() if x.opcode == "custom-call")


def portable(module: Module, target: Target | None = None) -> Module:
    """An equivalent of a valid module that `target` can compile."""
    target = target or Target()
    original, is_fresh = module, not module.is_optimised
    if not is_fresh:  # its buffers were another compiler's
        target = replace(target, fills_buffers=True)
    keeps_scans = is_fresh and target.platform == "gpu" and target.jaxlib >= _SCANS_SINCE
    module = without_async(module)
    module = with_plain_collectives(module, target.platform, target.jaxlib >= NEWEST)
    module = expand_library_calls(module, target.libraries)
    module = without_fusions(module)
    module = without_bitcasts(module)
    module = with_plain_products(module)
    module = with_supported_algorithms(module, target.platform, target.jaxlib < NEWEST)
    module = without_mixed_precision(module, original.is_optimised)
    module = without_scans(module, keep_associative=keeps_scans)
    module = with_expressible_forms(module, target.platform)
    module = with_tupled_loops(with_shared_sizes(module))
    module = without_newer_features(module, target.jaxlib, target.platform)
    module = with_readable_constants(module)
    if target.platform != "cpu":
        module = without_copies(module)
    elif target.keep_sharding:
        module = without_tuple_copies(module)
    if module is not original:
        module = pruned(module)
    require_nothing_lost(original, module)
    return without_compiler_settings(
        module,
        asked_layouts(original),
        keep_metadata=target.keep_metadata,
        keep_sharding=target.keep_sharding,
    )
