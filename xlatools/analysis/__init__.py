"""From a module to a record about it."""
