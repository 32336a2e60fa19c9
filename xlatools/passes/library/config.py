"""A library call's `backend_config`. It remembers what was read, so that the rest can be refused."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlatools.ir.config import in_snake_case, parse_config

_SCHEDULING = (
    *("outer_dimension_partitions", "llvm_kernel_options", "device_type"),
    *("force_earliest_schedule", "operation_queue_id", "reification_cost"),
    *("wait_on_operation_queues", "aliasing_operands", "barrier_config", "compute_type"),
    *("convolution_algorithm_config", "dma_priority", "flag_configs", "float_type_correction_info"),
    *("integer_config", "megacore_config", "retry_config", "scoped_memory_configs"),
    *("used_scoped_memory_configs", "window_config"),
)
"""What the CPU, GPU and TPU compilers note on any instruction about where and when it runs."""

_REQUIRED: Any = object()


class Config:
    """Reads either of protobuf's spellings: `side_input_scale` or `sideInputScale`.

    A value of the wrong kind raises ValueError.
    """

    def __init__(self, entries: Mapping[str, Any], *, is_proto: bool) -> None:
        self._entries = in_snake_case(entries)
        self._is_proto = is_proto
        self._unread = dict(self._entries)
        self._sections: dict[str, Config] = {}

    @staticmethod
    def of(text: str) -> Config:
        entries = parse_config(text)
        if entries is None:
            raise ValueError("it is neither JSON nor an MLIR dictionary")
        config = Config(entries, is_proto=bool(re.match(r'\s*\{\s*"[^"]*"\s*:', text)))
        config.ignore(*_SCHEDULING)
        if "custom_call_backend_config" not in config:
            return config
        # The GPU compiler moves the call's own options into a string, to make room for its own.
        wrapper = config.section("custom_call_backend_config")
        own = Config.of(wrapper.get("attributes", "") + wrapper.get("opaque", ""))
        own._sections["backend_config"] = config
        return own

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        self.ignore(key)
        if key not in self and default is _REQUIRED:
            raise ValueError(f"{key} is missing")
        return self._entries.get(key, default)

    def number(self, key: str, default: float = 0) -> float:
        return float(self.get(key, default))

    def integers(self, key: str) -> list[int]:
        return [int(item) for item in self.get(key, ())]

    def flag(self, key: str, default: bool = _REQUIRED) -> bool:
        value = self.get(key, default)
        if value not in (True, False, "true", "false"):
            raise ValueError(f"{key} is {value}")
        return value in (True, "true")

    def enum(self, key: str, names: Sequence[str], default: str | None = None) -> str:
        """One of `names`, which stand in the order of their numbers."""
        return enum_name(key, self.get(key, default or names[0]), names)

    def section(self, key: str) -> Config:
        """A nested message; an empty one if it is absent."""
        if key not in self._sections:
            self._sections[key] = Config(self.get(key, {}), is_proto=self._is_proto)
        return self._sections[key]

    def within(self, key: str) -> Config:
        """A nested message; or this one, as older compilers wrote its fields at the top."""
        return self.section(key) if key in self else self

    def ignore(self, *keys: str) -> None:
        """Mark as read the options that change no value."""
        for key in keys:
            self._unread.pop(key, None)

    def unread(self) -> Iterator[str]:
        """The keys that might matter. In a protobuf, a field with its default value is absent."""
        for key, value in self._unread.items():
            if not (self._is_proto and _is_default(value)):
                yield key
        for section in self._sections.values():
            yield from section.unread()


def enum_name(key: str, value: object, names: Sequence[str]) -> str:
    name = {str(number): name for number, name in enumerate(names)}.get(str(value), value)
    if name not in names:
        raise ValueError(f"{key} is {value}")
    return str(name)


def _is_default(value: object) -> bool:
    if isinstance(value, dict):
        return all(map(_is_default, value.values()))
    is_unset = isinstance(value, str) and re.fullmatch(r"0|\w+_(INVALID|UNSET|UNSPECIFIED)", value)
    return not value or bool(is_unset)
