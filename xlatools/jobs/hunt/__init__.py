"""From a wrong answer to a bug report: bisecting and reducing a failing module."""
