"""Timing modules, and comparing saved timings."""
