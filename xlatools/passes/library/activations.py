"""The activation functions that cuBLAS and cuDNN apply to their results."""

from math import pi, sqrt

from xlatools.builder import Builder, Node


def activated(b: Builder, x: Node, name: str, slope: float = 0.0) -> Node:
    """Raises ValueError for an unknown name."""
    match name:
        case "none":
            return x
        case "relu":
            return b.apply("maximum", x, 0)
        case "relu6":
            return b.apply("clamp", 0, x, 6)
        case "leakyrelu":
            return b.op("select", b.compare(x, "GT", 0), x, b.apply("multiply", x, slope))
        case "elu":
            return b.op("select", b.compare(x, "GT", 0), x, b.op("exponential-minus-one", x))
        case "sigmoid":
            return b.op("logistic", x)
        case "tanh":
            return b.op("tanh", x)
        case "silu":
            return b.op("multiply", x, b.op("logistic", x))
        case "gelu":  # the tanh approximation
            cubic = b.apply("multiply", b.op("multiply", x, b.op("multiply", x, x)), 0.044715)
            bent = b.op("tanh", b.apply("multiply", b.op("add", x, cubic), sqrt(2 / pi)))
            return b.op("multiply", x, b.apply("multiply", b.apply("add", bent, 1), 0.5))
    raise ValueError(f"activation {name}")


def scaled(b: Builder, x: Node, factor: complex) -> Node:
    return x if factor == 1 else b.apply("multiply", x, factor)
