"""Eigenvectors and singular vectors, which are defined only up to a sign or a complex phase."""

from __future__ import annotations

from xlatools.values.deferred import Array, np


def other_eigenvectors(generator: np.random.Generator, vectors: Array) -> Array:
    return np.asarray(vectors * _phases(generator, vectors, vectors.shape[-1])[..., None, :])


def other_schur_form(
    generator: np.random.Generator, form: Array, vectors: Array
) -> tuple[Array, Array]:
    """The same factorisation, with other phases for the vectors."""
    phases = _phases(generator, form, form.shape[-1])
    across, down = phases[..., None, :], np.conj(phases)[..., :, None]
    return down * form * across, vectors * across if vectors.shape == form.shape else vectors


def other_singular_vectors(
    generator: np.random.Generator, u: Array, vt: Array
) -> tuple[Array, Array]:
    """Other valid singular vectors: new phases, and a new basis past the matrix's shorter side."""
    count = min(u.shape[-1], vt.shape[-2])
    phases = _phases(generator, u, count)[..., None, :]

    def changed(columns: Array, by: Array) -> Array:
        spare = columns.shape[-1] - count
        rotation = np.linalg.qr(generator.standard_normal((spare, spare)))[0]
        rest = other_eigenvectors(generator, columns[..., count:] @ rotation)
        return np.concatenate([columns[..., :count] * by, rest], axis=-1)

    return changed(u, phases), changed(vt.swapaxes(-1, -2), phases.conj()).swapaxes(-1, -2)


def _phases(generator: np.random.Generator, matrices: Array, count: int) -> Array:
    """`count` random phases for each matrix. Often all signs flip, so a few draws change each."""
    dims = (*matrices.shape[:-2], count)
    if matrices.dtype.kind == "c":
        return np.asarray(np.exp(2j * np.pi * generator.random(dims)))
    return -np.ones(dims) if generator.random() < 0.25 else generator.choice([-1.0, 1.0], dims)
