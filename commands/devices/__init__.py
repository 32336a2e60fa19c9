"""List the devices, and prove that they work.

Example: xlatools devices --cpu-devices 4
"""

DEFAULT = "list"
MAIN_OPTIONS = "--device --cpu-devices --scale --processes --timeout"
