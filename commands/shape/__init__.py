"""Parse, measure, compare and encode shapes.

Example: xlatools shape 'f32[65536,2]{1,0:T(8,128)}'

Without a COMMAND it is `shape show`.
"""

DEFAULT = "show"
