"""Listing the devices, and proving that arrays reach them and that they can add up together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any

from xlatools import limits
from xlatools.builder import Builder
from xlatools.diagnostics import InputError
from xlatools.engines.case import Case
from xlatools.engines.xla import XlaEngine, open_xla
from xlatools.ir import Module
from xlatools.programs.numeric import all_reduce
from xlatools.runtime.devices import (
    REFERENCE,
    Placement,
    best_beside,
    chosen_device,
    split_python,
    with_python,
)
from xlatools.runtime.hardware import Unusable
from xlatools.runtime.protocol.messages import Device, DeviceName
from xlatools.shapes import DType, Shape
from xlatools.values.compare import compare
from xlatools.values.deferred import Array, np

_ELEMENTS = 1024
_SCALES = 1e-30, 1e30
"""The range of scales in which every scaled sum is a normal f32."""


@dataclass(frozen=True)
class Inventory:
    devices: Sequence[Device]
    unusable: Sequence[Unusable]

    @property
    def jax(self) -> str:
        return self.devices[0].software.jax

    @property
    def jaxlib(self) -> str:
        return self.devices[0].software.jaxlib

    def to_json(self) -> dict[str, Any]:
        return {
            "devices": [device.to_json() for device in self.devices],
            "unusable": [vars(each) for each in self.unusable],
            "jax": self.jax,
            "jaxlib": self.jaxlib,
        }


def list_devices(placement: Placement) -> Inventory:
    """The devices of the default device's environment."""
    engine = open_xla(best_beside(chosen_device(None)), placement=placement)
    devices = engine.inventory()
    cpus = [i for i, device in enumerate(devices) if device.platform == "cpu"]
    if len(cpus) == 1:  # virtual devices have no memory of their own
        devices[cpus[0]] = replace(devices[cpus[0]], memory=limits.memory_bytes())
    return Inventory(devices, engine.unusable())


@dataclass(frozen=True)
class Trial:
    """How one device did. Each fault is a sentence, or None."""

    device: Device
    transfer_fault: str | None
    sum_fault: str | None

    @property
    def ok(self) -> bool:
        return not (self.transfer_fault or self.sum_fault)

    def to_json(self) -> dict[str, Any]:
        return {
            **self.device.to_json(),
            "ok": self.ok,
            "transfer": not self.transfer_fault,
            "sum": not self.sum_fault,
            "faults": list(filter(None, [self.transfer_fault, self.sum_fault])),
        }


def try_devices(
    names: Sequence[str],
    placement: Placement,
    *,
    scale: float = 1,
    seed: int = 0,
    timeout: float | None = None,
) -> list[Trial]:
    """Try the named devices, or all. A platform's name stands for all of its devices.

    The sum goes over those of one platform, since only they can run together.
    """
    if not isfinite(scale) or not _SCALES[0] <= abs(scale) <= _SCALES[1]:
        hint = f"use a magnitude from {_SCALES[0]:g} to {_SCALES[1]:g}"
        raise InputError("usage", f"--scale cannot be {scale:g}", hint)
    if REFERENCE in names:
        raise InputError("usage", "the reference has no devices to test", "name cpu, gpu or tpu")
    cpu_only = {DeviceName.parse(split_python(name)[0]).platform for name in names} == {"cpu"}
    best = best_beside(names[0] if names else chosen_device(None))
    engine = open_xla(best, placement=placement, cpu_only=cpu_only)
    present = engine.inventory()
    if not names:
        _ = engine.device  # all devices include the default one, which may have failed to start
    chosen: list[Device] = [] if names else present
    for name in names:
        (first,) = engine.on([name]).devices()
        is_one = ":" in name.partition("@")[0]
        chosen += [first] if is_one else [d for d in present if d.platform == first.platform]
    trials: list[Trial] = []
    for platform in dict.fromkeys(device.platform for device in chosen):
        group = [device for device in chosen if device.platform == platform]
        together = engine.on([with_python(device.name, engine.python) for device in group])
        transfers = _transfer_faults(together, group, seed, timeout)
        trials += map(
            Trial, group, transfers, _sum_faults(together, len(group), scale, seed, timeout)
        )
    return trials


def _transfer_faults(
    engine: XlaEngine, devices: Sequence[Device], seed: int, timeout: float | None
) -> list[str | None]:
    sent = np.random.default_rng(seed).random(_ELEMENTS, np.float32)
    trips = engine.round_trips(sent, timeout)
    faults: list[str | None] = []
    for device, (home, back) in zip(devices, trips, strict=True):
        if home != device.name:
            faults.append(f"an array that was sent to it was on {home}")
        else:
            faults.append(None if np.array_equal(sent, back) else "an array came back changed")
    return faults


def _sum_faults(
    engine: XlaEngine, count: int, scale: float, seed: int, timeout: float | None
) -> list[str | None]:
    """One array is the same everywhere, so its sum counts the devices. Another tells them apart."""
    # Small whole numbers add up exactly in any order.
    common, *own = np.random.default_rng(seed).integers(1, 256, (count + 1, _ELEMENTS)).astype("f4")
    module = cross_replica_sum([Shape(DType.F32, (_ELEMENTS,))] * 2, count, scale)
    expected: list[Array] = [x * np.float32(scale) for x in (common * count, np.sum(own, axis=0))]
    faults: list[str | None] = []
    for outputs in engine.run(Case(module, [[common, mine] for mine in own]), timeout):
        counts, tells_apart = (x.status == "match" for x in compare(outputs, expected).outputs)
        if not counts:
            found = float(np.median(outputs[0] / common)) / scale
            faults.append(f"its sum counted {found:g} devices, not {count}")
        else:
            faults.append(None if tells_apart else "its sum did not take each device's own array")
    return faults


def cross_replica_sum(shapes: Sequence[Shape], replicas: int, scale: float = 1) -> Module:
    """Each replica gets `scale` times the sum of each array over all replicas, in a tuple."""
    b = Builder("cross_replica_sum")
    sums = []
    for x in [b.parameter(shape, "x") for shape in shapes]:
        total = all_reduce(b, x)
        sums.append(total if scale == 1 else b.apply("multiply", total, scale))
    return b.module(b.tuple(sums), {"replica_count": str(replicas)})
