"""Hyperbolic and inverse functions of real numbers, in terms of logarithms and exponentials."""

from collections.abc import Callable
from math import log

from xlatools.builder import Builder, Node

_HUGE = 2.0**28
"""Above this, adding 1 to a square changes nothing, and the square might overflow."""


def _cosine_of(b: Builder, sine: Node) -> Node:
    return b.op("sqrt", b.op("multiply", b.apply("subtract", 1, sine), b.apply("add", 1, sine)))


def _half_exponential(b: Builder, x: Node) -> Node:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = b.op("opt-barrier", b.op("exponential", b.apply("multiply", x, 0.5)))
    return b.op("multiply", b.op("opt-barrier", b.apply("multiply", root, 0.5)), root)


def _cosh(b: Builder, x: Node) -> Node:
    return b.op("add", _half_exponential(b, x), _half_exponential(b, b.op("negate", x)))


def _sinh(b: Builder, size: Node) -> Node:
    rising, falling = (b.op("exponential-minus-one", x) for x in (size, b.op("negate", size)))
    moderate = b.apply("multiply", b.op("subtract", rising, falling), 0.5)
    return b.op("select", b.compare(size, "GT", 40), _half_exponential(b, size), moderate)


def _area(b: Builder, x: Node, less_one: Node) -> Node:
    """The logarithm of `less_one` + 1, which is 2x for a huge x."""
    far = b.apply("add", b.op("log", x), log(2))
    return b.op("select", b.compare(x, "GT", _HUGE), far, b.op("log-plus-one", less_one))


def _asinh(b: Builder, size: Node) -> Node:
    square = b.op("multiply", size, size)
    below = b.apply("add", b.op("sqrt", b.apply("add", square, 1)), 1)
    return _area(b, size, b.op("add", size, b.op("divide", square, below)))


def _acosh(b: Builder, x: Node) -> Node:
    over = b.apply("subtract", x, 1)
    root = b.op("multiply", b.op("sqrt", over), b.op("sqrt", b.apply("add", x, 1)))
    return _area(b, x, b.op("add", over, root))


def _atanh(b: Builder, size: Node) -> Node:
    ratio = b.op("divide", b.op("add", size, size), b.apply("subtract", 1, size))
    return b.apply("multiply", b.op("log-plus-one", ratio), 0.5)


Formula = Callable[[Builder, Node], Node]


def _odd(of_size: Formula) -> Formula:
    return lambda b, x: b.op("multiply", b.op("sign", x), of_size(b, b.op("abs", x)))


FORMULAS: dict[str, Formula] = {
    "asin": lambda b, x: b.op("atan2", x, _cosine_of(b, x)),
    "acos": lambda b, x: b.op("atan2", _cosine_of(b, x), x),
    "sinh": _odd(_sinh),
    "cosh": _cosh,
    "asinh": _odd(_asinh),
    "acosh": _acosh,
    "atanh": _odd(_atanh),
}
