"""Judging factors by how well they give their matrix back, and how orthogonal they are.

Factors can be far from the reference's and yet right, since close eigenvalues mix their vectors.
Each test takes a batch in double precision, and holds each matrix to its own norm.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xlatools.ops.numerics.lapack import Config, letter
from xlatools.values.deferred import Array, np

_THRESHOLD = 8
"""In epsilons times the root of the order. LAPACK's own tests allow 30 times the order."""


class Residuals:
    """The tests for one type. `given` tells which results are a device's, and not the reference's."""

    def __init__(self, epsilon: float, config: Config, given: Sequence[bool] = ()) -> None:
        self.epsilon, self.config, self.given = epsilon, config, given

    def test_for(self, routine: str) -> Callable[..., bool] | None:
        """A routine's test, which takes the matrix and then the routine's results."""
        return getattr(self, "gesdd" if routine == "gesvd" else routine, None)

    def is_near(self, x: Array, y: Array, scale: Any = None) -> bool:
        """By the Frobenius norm of `y`, unless `scale` is given."""
        limit = _THRESHOLD * self.epsilon * max(x.shape[-2:]) ** 0.5
        return bool((_norm(x - y) <= limit * (_norm(y) if scale is None else scale)).all())

    def is_orthonormal(self, columns: Array) -> bool:
        return self.is_near(_adjoint(columns) @ columns, np.eye(columns.shape[-1]))

    def lower(self, a: Array) -> Array:
        """The triangle that the routine reads or writes, as a lower one."""
        return np.tril(a if letter(self.config, "uplo", "L") == "L" else _adjoint(a))

    def potrf(self, a: Array, factor: Array, *rest: Array) -> bool:
        low = self.lower(factor)
        is_positive = bool((_diagonal(low).real > 0).all())
        return is_positive and self.is_near(np.tril(low @ _adjoint(low)), self.lower(a))

    def getrf(self, a: Array, lu: Array, pivots: Array, *rest: Array) -> bool:
        (rows, _), count = a.shape[-2:], min(a.shape[-2:])
        if not ((pivots > np.arange(count)) & (pivots <= rows)).all():
            return False
        swapped, batch = a.reshape(-1, *a.shape[-2:]).copy(), np.arange(pivots.size // count)
        for i, others in enumerate(pivots.reshape(-1, count).T - 1):
            swapped[batch, i], swapped[batch, others] = swapped[batch, others], swapped[:, i].copy()
        low, up = np.tril(lu[..., :count], -1) + np.eye(rows, count), np.triu(lu[..., :count, :])
        # Pivots are chosen by |re| + |im|, so a multiplier's modulus is at most the root of 2.
        is_pivoted = np.abs(low).max() <= (2**0.5 if a.dtype.kind == "c" else 1) + 4 * self.epsilon
        scale = _norm(np.abs(low) @ np.abs(up))
        return bool(is_pivoted) and self.is_near(low @ up, swapped.reshape(a.shape), scale)

    def geqrf(self, a: Array, packed: Array, taus: Array) -> bool:
        product = np.triu(packed)
        for i in reversed(range(taus.shape[-1])):
            v, tau = packed[..., i:, i, None].copy(), taus[..., i, None, None]
            v[..., 0, :] = 1
            # A reflection is unitary if this holds.
            if not self.is_near(np.abs(tau) ** 2 * (_adjoint(v) @ v), 2 * tau.real, 4):
                return False
            product[..., i:, :] -= tau * v * (_adjoint(v) @ product[..., i:, :])
        return self.is_near(product, a)

    def syevd(self, a: Array, vectors: Array, values: Array, *rest: Array) -> bool:
        whole = self.lower(a) + _adjoint(np.tril(self.lower(a), -1))
        if letter(self.config, "mode", "V") != "V" or (np.diff(values) < 0).any():
            return False
        product = (vectors * values[..., None, :]) @ _adjoint(vectors)
        return self.is_orthonormal(vectors) and self.is_near(product, whole)

    def gesdd(self, a: Array, _: Array, s: Array, u: Array, vt: Array, *rest: Array) -> bool:
        if letter(self.config, "mode", "A") == "N" or (np.diff(s) > 0).any() or (s < 0).any():
            return False
        count, v = s.shape[-1], _adjoint(vt)
        left, right = (x[..., :count] * s[..., None, :] for x in (u, v))
        if self.given[2] and self.given[3]:
            pair = left @ vt[..., :count, :], a
        elif self.given[2]:  # the other side's vectors have the reference's signs
            pair = left @ _adjoint(left), a @ _adjoint(a)
        else:
            pair = right @ _adjoint(right), _adjoint(a) @ a
        return self.is_orthonormal(u) and self.is_orthonormal(v) and self.is_near(*pair)

    def gees(self, a: Array, form: Array, vectors: Array, *rest: Array) -> bool:
        """Tests the Schur form and vectors. The eigenvalues are left to the usual comparison."""
        if letter(self.config, "mode", "V") != "V" or any(self.given[2:-2]):
            return False
        below = np.tril(form, -1 if a.dtype.kind == "c" else -2)
        product = vectors @ form @ _adjoint(vectors)
        return not below.any() and self.is_orthonormal(vectors) and self.is_near(product, a)

    def geev(self, a: Array, *results: Array) -> bool:
        *parts, left, right, _ = results
        values = parts[0] + 1j * parts[1] if len(parts) > 1 else parts[0]
        sides = [
            (matrix, vectors, scales[..., None, :])
            for key, matrix, vectors, scales in (
                ("compute_right", a, right, values),
                ("compute_left", _adjoint(a), left, values.conj()),
            )
            if letter(self.config, key, "N") == "V"
        ]
        # One pair that is given twice would pass by itself, but not with the trace.
        total, trace = (x.sum(-1)[..., None, None] for x in (values, _diagonal(a)))
        is_all = bool(sides) and self.is_near(total, trace, _norm(a) * a.shape[-1])
        return is_all and all(
            self.is_near(matrix @ vectors, vectors * scales, _norm(a) * _norm(vectors))
            and self.is_near(lengths := (np.abs(vectors) ** 2).sum(-2, keepdims=True), lengths**0)
            for matrix, vectors, scales in sides
        )


def _adjoint(x: Array) -> Array:
    return np.asarray(np.conj(x.swapaxes(-1, -2)))


def _diagonal(x: Array) -> Array:
    return np.diagonal(x, axis1=-2, axis2=-1)


def _norm(x: Array) -> Array:
    return np.asarray(np.linalg.norm(x, axis=(-2, -1)))
