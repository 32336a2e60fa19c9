"""From a module to a module."""
