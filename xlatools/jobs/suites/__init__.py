"""Test suites: YAML cases and self-checking StableHLO programs."""
