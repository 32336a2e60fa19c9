"""Library calls: what each custom-call target means, written once as plain HLO."""

from xlatools.passes.library.table import expand_library_calls, unknown_to_reference

__all__ = ["expand_library_calls", "unknown_to_reference"]
