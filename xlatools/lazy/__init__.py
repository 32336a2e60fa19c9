"""Lazy tensors: operations are recorded, and compiled together when a value is needed.

    x = Tensor(20.0) * Tensor(30.0)
    barrier()
    assert x.item() == 600

docs/lazy.md describes them.
"""

from xlatools.lazy import composite, creation, functions, nn, rearrange
from xlatools.lazy.composite import *  # noqa: F403
from xlatools.lazy.compute import cache_info
from xlatools.lazy.control import (
    allclose,
    barrier,
    cross_replica_sum,
    get_replication_devices,
    random,
    set_replication_devices,
    sync,
)
from xlatools.lazy.creation import *  # noqa: F403
from xlatools.lazy.devices import all_devices, set_cpu_devices
from xlatools.lazy.functions import *  # noqa: F403
from xlatools.lazy.nn import *  # noqa: F403
from xlatools.lazy.rearrange import *  # noqa: F403
from xlatools.lazy.tensor import Tensor

__all__ = [
    "Tensor",
    "all_devices",
    "allclose",
    "barrier",
    "cache_info",
    "cross_replica_sum",
    "get_replication_devices",
    "random",
    "set_cpu_devices",
    "set_replication_devices",
    "sync",
]
__all__ += functions.__all__
__all__ += composite.__all__
__all__ += creation.__all__
__all__ += nn.__all__
__all__ += rearrange.__all__
