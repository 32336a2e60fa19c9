"""Run, check, inspect and shrink HLO modules.

Example: xlatools hlo run model.hlo --against reference
"""
