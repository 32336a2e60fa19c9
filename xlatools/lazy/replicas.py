"""Sums across devices. The nth call on each device is part of the nth sum."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count

from xlatools.builder import Builder
from xlatools.diagnostics import InputError
from xlatools.ir import Instruction
from xlatools.lazy.graph import Node, record
from xlatools.text import listed

_serials = count()


def all_reduce(b: Builder, x: Instruction) -> Instruction:
    return b.op("all-reduce", x, replica_groups="{}", to_apply=b.combiner("add", x.shape.dtype))


class Round:
    """One sum: what each device put in, and the nodes that wait for the result."""

    def __init__(self, devices: tuple[str, ...]) -> None:
        self.serial = next(_serials)
        self.devices = devices
        """In replica order. Empty until it is computed, if no replication devices were set."""
        self.inputs: dict[str, Sequence[Node]] = {}
        self.results: dict[str, list[weakref.ref[Node]]] = {}

    def join(self, inputs: Sequence[Node]) -> list[Node]:
        device, shapes = inputs[0].device, [x.shape for x in inputs]
        other, theirs = next(iter(self.inputs.items()), (device, inputs))
        if shapes != [x.shape for x in theirs]:
            message = (
                f"{device} gives {listed(shapes)} to a sum "
                f"to which {other} gave {listed(x.shape for x in theirs)}"
            )
            raise InputError("replica.shapes", message, "make the same calls on every device")
        results = [record(all_reduce, x) for x in inputs]
        for i, result in enumerate(results):
            result.part = self, i
        self.inputs[device], self.results[device] = inputs, list(map(weakref.ref, results))
        return results

    def close(self, synced: Sequence[str]) -> None:
        """Settle which devices it spans, and require that exactly those have joined."""
        devices = self.devices or tuple(synced or self.inputs)
        if not self.devices and len(self.inputs) > 1 and not set(self.inputs) <= set(synced):
            message = (
                f"a sum was called on {listed(self.inputs)}, but no replication devices are set"
            )
            hint = "call set_replication_devices first, or sync with all of those devices"
            raise InputError("replica.devices", message, hint)
        if missing := [device for device in devices if device not in self.inputs]:
            message = f"a sum across {listed(devices)} still waits for {listed(missing)}"
            hint = "call cross_replica_sum on every device before reading a result"
            raise InputError("replica.missing", message, hint)
        if not self.devices:
            require_replicable(devices)
            self.devices = devices
            if self in replication.waiting.values():
                replication.restart(())


class Replication:
    """The devices that sums span, and the sums that some of them have yet to join."""

    def __init__(self) -> None:
        self.restart(())

    def restart(self, devices: tuple[str, ...]) -> None:
        self.devices = devices
        self.waiting: dict[int, Round] = {}
        self.calls: Counter[str] = Counter()

    def join(self, inputs: Sequence[Node]) -> list[Node]:
        device = inputs[0].device
        if self.devices and device not in self.devices:
            message = f"{device} is not one of the replication devices, {listed(self.devices)}"
            raise InputError("replica.devices", message, "move the tensors, or set other devices")
        turn = self.calls[device]
        joined = self.waiting.setdefault(turn, Round(self.devices))
        results = joined.join(inputs)
        self.calls[device] += 1
        if len(joined.inputs) == len(self.devices):
            del self.waiting[turn]
        return results


replication = Replication()


def require_replicable(devices: Sequence[str]) -> None:
    if twice := [device for device, times in Counter(devices).items() if times > 1]:
        raise InputError("replica.devices", f"{twice[0]} is named twice", "name each device once")
    if len({device.partition(":")[0] for device in devices}) > 1:
        message = f"{listed(devices)} are not of one platform"
        raise InputError("replica.devices", message, "choose the devices of one")


def rounds_behind(nodes: Iterable[Node]) -> list[Round]:
    """The pending sums that these nodes depend on, on any device, the earliest first."""
    stack, seen, found = list(nodes), set(), set()
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        stack += node.inputs
        if node.part and (joined := node.part[0]) not in found:
            found.add(joined)
            stack += (x for inputs in joined.inputs.values() for x in inputs)
    return sorted(found, key=lambda joined: joined.serial)
