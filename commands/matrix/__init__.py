"""Run batched matrix operations.

Example: xlatools matrix triangle 's32[3,4]=iota' --upper
"""

MAIN_OPTIONS = (
    "-k --upper --conjugate --starts --sizes --transpose-x --transpose-y --device --against"
    " --expect --output --emit"
)
