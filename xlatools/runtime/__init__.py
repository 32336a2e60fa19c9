"""Devices, compiling and executing. The only place that imports jax, and only in the worker."""

is_command = False
"""True in the command line's own process. A program that uses the library is never forked."""

wanted_later: list[str] = []
"""Modules that this process imports while it waits for a run."""
