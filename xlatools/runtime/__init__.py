"""Devices, compiling and executing. The only place that imports jax, and only in the worker."""
