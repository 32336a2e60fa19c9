"""Barriers, replication, and the other calls that concern more than one operation."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from xlatools.diagnostics import InputError
from xlatools.lazy import operands
from xlatools.lazy.compute import compute, lock
from xlatools.lazy.devices import device_named
from xlatools.lazy.functions import isclose
from xlatools.lazy.replicas import replication, require_replicable
from xlatools.lazy.tensor import Tensor, TensorLike, live_nodes, operand, wrap
from xlatools.shapes import Shape
from xlatools.values.specs import Filled, ValueSpec

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def barrier() -> None:
    """Compute every live tensor, as one module for each device."""
    compute(live_nodes())


def sync(devices: Iterable[str]) -> None:
    """Compute the live tensors of these devices."""
    names = list(dict.fromkeys(_names(devices)))
    compute([node for node in live_nodes() if node.device in names], names)


def _names(devices: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(device_named, [devices] if isinstance(devices, str) else devices))


def get_replication_devices() -> list[str]:
    return list(replication.devices)


def set_replication_devices(devices: Iterable[str]) -> None:
    """Choose the devices that later sums span. A sum that some have yet to join is abandoned."""
    names = _names(devices)
    require_replicable(names)
    with lock:
        replication.restart(names)


def cross_replica_sum(tensors: Sequence[Tensor], scale: float = 1) -> list[Tensor]:
    """One device's side of a sum: `scale` times each tensor's total over the replicas.

    Call it once on each replication device. If none are set, the devices that are next given to
    `sync` are the replicas.
    """
    if isinstance(tensors, Tensor) or not all(isinstance(x, Tensor) for x in tensors):
        raise InputError("lazy.operand", "cross_replica_sum takes a list of tensors", "write [x]")
    given = [operand(x) for x in tensors]
    if not given:
        return []
    device = operands.common_device(given)
    nodes = [operands.promoted([x], operands.numeric, device)[0] for x in given]
    with lock:
        sums = [wrap(node) for node in replication.join(nodes)]
    return sums if scale == 1 else [x * scale for x in sums]


def random(
    shape: int | Sequence[int], seed: int = 0, dtype: DTypeLike = "f32", device: str | None = None
) -> Tensor:
    """Floats from -1 to 1, or integers from -100 to 100. They are the same on every device."""
    dims, seed = operands.integers(shape, "a size"), operands.integer(seed, "the seed")
    if min((*dims, seed)) < 0:
        message = f"a size or a seed cannot be {min((*dims, seed))}"
        raise InputError("lazy.setting", message, "use 0 or more")
    spec = ValueSpec("random", Filled(Shape(operands.element_type(dtype), dims), "random"))
    return wrap(operands.leaf(spec, device_named(device), seed=seed))


def allclose(x: TensorLike, y: TensorLike, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """True if `isclose` holds throughout. It is computed at once, on the tensors' device."""
    return bool(isclose(x, y, rtol, atol).all())
