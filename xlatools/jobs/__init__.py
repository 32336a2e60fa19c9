"""Whole tasks, each of which returns a record."""
