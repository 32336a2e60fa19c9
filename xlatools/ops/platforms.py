"""What each kind of device may do to floats. Ops turn these figures into their own errors."""

from __future__ import annotations

import re
from typing import NamedTuple

from xlatools.shapes import DType
from xlatools.values.arrays import float_info

F32_MANTISSA = 23

_USUAL_ULPS, _USUAL_SHORT_ULPS = 4.0, 0.5
"""For a function that the tables leave out. One in 16 bits is computed in f32, and rounded again."""

# The largest errors that JAX's accuracy page and XLA's own budgets give, where they pass the usual.
# fmt: off
_ULPS = {
    #                        CPU, GPU   v2-v5e  v5p   v6e, 7x
    "divide":                (2,        198,    40,   2),
    "exponential":           (7,        116,    110,  65),
    "exponential-minus-one": (7,        1772,   1358, 4),
    "exp2":                  (7,        142,    133,  90),
    "log":                   (4,        4034,   63,   4),
    "log-plus-one":          (4,        4034,   63,   4),
    "log2":                  (4,        5159,   58,   4),
    "power":                 (7,        4150,   173,  69),  # a log, and then an exponential
    "logistic":              (5,        243,    124,  66),
    "tanh":                  (7,        1366,   92,   4),
    "sinh":                  (7,        1794,   1333, 60),
    "cosh":                  (7,        94,     99,   60),
    "asinh":                 (4,        4035,   63,   4),
    "acosh":                 (5,        4031,   61,   5),
    "atanh":                 (4,        2184,   43,   4),
    "asin":                  (4,        5,      5,    5),
    "acos":                  (4,        5,      5,    5),
    "atan":                  (6,        4,      4,    4),
    "tan":                   (4,        7,      7,    6),
    "cbrt":                  (4,        5,      5,    4),
    "erf":                   (7,        8,      9,    4),
}
# fmt: on
_EXPANDED = "exponential-minus-one log2 logistic asin acos asinh acosh atanh sinh cosh"
_SHORT_ULPS = dict.fromkeys(_EXPANDED.split(), 2.0)
"""In 16 bits, for the functions that a compiler builds from several others."""


class Platform(NamedTuple):
    """The liberties of one kind of device."""

    column: int = 0
    """In the table of ULP."""
    default_bits: int | None = None
    high_bits: int | None = None
    """The bits of a mantissa that reach a product at these two precisions, if not all do."""
    truncates: bool = False
    """True if the device may cut the other bits off, instead of rounding."""
    pairs_doubles: bool = False
    """True if an f64 is the sum of two f32, with 48 bits and the range of f32."""
    is_strict: bool = False
    """True if long sums go term by term, and no value is wider than its type, as is rare in XLA."""
    least_bits: int = 0
    """Every float counts as having a mantissa of at least so many bits."""

    def epsilon(self, dtype: DType) -> float:
        if self.pairs_doubles and dtype.real is DType.F64:
            return 2.0**-47
        return min(float(float_info(dtype).eps), 2.0**-self.least_bits)

    def ulps(self, opcode: str, dtype: DType, is_highest: bool = False) -> float:
        """A function's budget, beyond its last rounding. `is_highest` is its result_accuracy."""
        if dtype.bits < 32 and not self.least_bits:
            wide = self.ulps(opcode, DType.F32, is_highest) * self.epsilon(DType.F32)
            return _SHORT_ULPS.get(opcode, _USUAL_SHORT_ULPS) + wide / self.epsilon(dtype)
        column = 0 if is_highest else self.column
        return _ULPS[opcode][column] if opcode in _ULPS else _USUAL_ULPS


CPU = Platform()
_GPU = Platform(0, 10, 10, truncates=True)  # TF32
_TPU = Platform(1, 7, 14, pairs_doubles=True)  # one pass of bf16, or three


def platform_of(name: str | None, kind: str | None = None) -> Platform:
    """For jax's name of a platform, and its `device_kind`. An unknown TPU counts as an old one."""
    if name != "tpu":
        return _GPU if name in ("gpu", "cuda", "rocm") else CPU
    found = re.match(r"TPU ?v?(\d+)(.*)", kind or "")
    version, is_lite = (int(found[1]), found[2].strip() in ("e", "lite")) if found else (0, False)
    return _TPU._replace(column=3 if version > 5 else 2 if version == 5 and not is_lite else 1)
