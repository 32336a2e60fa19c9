"""Run batched matrix operations.

Example: xlatools matrix triangle 's32[3,4]=iota' --upper
"""
