"""From a spec to a module."""
