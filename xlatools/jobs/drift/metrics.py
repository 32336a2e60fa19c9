"""How far B's outputs are from A's, and the limits that a user sets on that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

from xlatools.diagnostics import Diagnostic, InputError
from xlatools.harness.wording import output_name
from xlatools.ir import Module
from xlatools.jobs.drift.distance import compared_elements, error
from xlatools.shapes import Shape
from xlatools.values.arrays import dtype_of, in_double, shape_of, widened
from xlatools.values.deferred import Array, np
from xlatools.values.jsonable import value_json

_CHUNK = 1 << 18
"""The elements of logits that are worked on at a time."""


@dataclass(frozen=True)
class Metric:
    """The figures for one output. Each is None where it cannot be measured."""

    output: int
    path: str | None = None
    relative_error: float | None = None
    cosine: float | None = None
    kl: float | None = None
    top1: float | None = None

    @property
    def name(self) -> str:
        return output_name(self.output, self.path)

    def to_json(self) -> dict[str, Any]:
        return {key: value_json(x) if isinstance(x, float) else x for key, x in vars(self).items()}


@dataclass(frozen=True)
class Measures:
    """What to measure, and the gates on it."""

    logits: bool = False
    max_error: float | None = None
    max_kl: float | None = None

    @property
    def gates(self) -> dict[str, float]:
        limits = {"--max-error": self.max_error, "--max-kl": self.max_kl}
        return {flag: limit for flag, limit in limits.items() if limit is not None}

    @property
    def wants_logits(self) -> bool:
        return self.logits or self.max_kl is not None

    def validate(self, module: Module) -> None:
        for flag, limit in self.gates.items():
            if not (isfinite(limit) and limit >= 0):
                raise InputError("usage", f"{flag} cannot be {limit:g}", "use a number from 0 up")
        if self.wants_logits and not any(map(_may_be_logits, module.signature.result.arrays())):
            hint = "logits are floats with two or more choices along their last axis"
            raise InputError("compare.logits", f"{module.signature.result} holds no logits", hint)

    def of(self, blank: Metric, a: Array, b: Array) -> Metric:
        """The figures for one pair of outputs."""
        if a.shape != b.shape:
            return blank
        with np.errstate(all="ignore"):
            relative, cosine = _distance(a, b)
            are_logits = self.wants_logits and all(_may_be_logits(shape_of(x)) for x in (a, b))
            kl, top1 = _as_logits(a, b) if are_logits else (None, None)
        return replace(blank, relative_error=relative, cosine=cosine, kl=kl, top1=top1)

    def breaches(self, metrics: Sequence[Metric]) -> Iterator[Diagnostic]:
        """An error for each gate that an output breaks, or that could not be applied to one."""
        gates = (
            ("error", "relative error", self.max_error, [(x.relative_error, x) for x in metrics]),
            ("kl", "KL divergence", self.max_kl, [(x.kl, x) for x in metrics if x.kl is not None]),
        )
        for rule, words, limit, figures in gates:
            if limit is None:
                continue
            unknown = [x.name for figure, x in figures if figure is None or np.isnan(figure)]
            if unknown or not figures:
                message = f"the {words} of {[*unknown, 'the outputs'][0]} cannot be measured"
                yield Diagnostic(f"compare.{rule}", message, "its shapes differ, or it holds NaNs")
                continue
            figure, worst = max(figures, key=lambda pair: pair[0] or 0)
            if (figure or 0) > limit:
                message = (
                    f"{worst.name} has a {words} of {figure:.3g}, above --max-{rule} {limit:g}"
                )
                yield Diagnostic(f"compare.{rule}", message)


def _may_be_logits(shape: Shape) -> bool:
    return shape.dtype.is_float and shape.size > 0 and shape.dims[-1:] > (1,)


def _distance(a: Array, b: Array) -> tuple[float | None, float | None]:
    """The norm of the difference over that of A, and the cosine of the angle between the two."""
    if not a.size or not (dtype_of(a).is_inexact or dtype_of(b).is_inexact):
        return error(widened(a), widened(b)), None
    if (kept := compared_elements(a, b)) is None:
        return inf, None
    if not kept[0].size:
        return None, None
    if not (top := max(np.abs(x).max() for x in kept)):
        return 0.0, 1.0
    x, y = (side / top for side in kept)
    norms = np.linalg.norm(x), np.linalg.norm(y)
    cosine = float(np.clip(np.vdot(x, y).real / (norms[0] * norms[1]), -1, 1))
    return float(np.linalg.norm(x - y) / norms[0]), cosine if all(norms) else None


def _as_logits(a: Array, b: Array) -> tuple[float, float]:
    """Over the rows: the mean of KL(softmax(A) || softmax(B)), and the share with one top choice."""
    a, b = (x.reshape(-1, x.shape[-1]) for x in (a, b))
    total, equal, step = 0.0, 0, max(_CHUNK // a.shape[1], 1)
    for start in range(0, len(a), step):
        p, q = (_log_softmax(in_double(x[start : start + step])) for x in (a, b))
        total += float(np.where(p == -inf, 0, np.exp(p) * (p - q)).sum())
        equal += int((p.argmax(1) == q.argmax(1)).sum())
    return max(total / len(a), 0.0), equal / len(a)


def _log_softmax(x: Array) -> Array:
    x = x - x.max(1, keepdims=True)
    return np.asarray(x - np.log(np.exp(x).sum(1, keepdims=True)))
