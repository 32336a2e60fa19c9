"""Library calls."""
