"""List the devices, and prove that they work.

Example: xlatools devices --cpu-devices 4
"""

DEFAULT = "list"
