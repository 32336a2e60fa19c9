"""How far apart two arrays are, as one number."""

from __future__ import annotations

from math import inf

from xlatools.values.arrays import dtype_of, in_double
from xlatools.values.deferred import Array, np

_MASK = 1000
"""A value is a mask if it is below minus this, and so many times larger than the small values."""


def compared_elements(x: Array, y: Array) -> tuple[Array, Array] | None:
    """Floats, flat and in double precision, without what would swamp an error.

    That is attention masks, and what is not finite. None if only one side is finite somewhere.
    """
    x, y = in_double(x).reshape(-1), in_double(y).reshape(-1)
    if not (kept := np.isfinite(x) & np.isfinite(y)).all():
        if not (kept | (x == y) | (np.isnan(x) & np.isnan(y))).all():
            return None
        x, y = x[kept], y[kept]
    if y.real.min(initial=0) < -_MASK:
        sizes = np.maximum(np.abs(x), np.abs(y))
        floor = -_MASK * max(1.0, float(np.quantile(sizes, 0.05)))
        kept = (y.real >= floor) | (np.abs(x - y) > sizes / 64)
        x, y = x[kept], y[kept]
    return x, y


def errors(x: Array, y: Array) -> tuple[float, float]:
    """The norm of the difference and its largest element, each relative to the same of the values.

    For integers, the first is the share of elements that differ.
    """
    if not (dtype_of(x).is_inexact and dtype_of(y).is_inexact):
        share = float(np.mean(x != y)) if x.size else 0.0
        return share, float(share > 0)
    with np.errstate(all="ignore"):
        if (kept := compared_elements(x, y)) is None:
            return inf, inf
        x, y = kept
        if not (difference := np.abs(x - y)).any():
            return 0.0, 0.0
        sizes = np.maximum(np.abs(x), np.abs(y))
        difference, sizes = difference / (top := sizes.max()), sizes / top
        return float(np.sqrt((difference @ difference) / (sizes @ sizes))), float(difference.max())


def error(x: Array, y: Array) -> float:
    return errors(x, y)[0]
