"""Factorisations, linear systems and diagonals, from NumPy and SciPy. Signs and orders follow the manual."""

import numpy as np
import scipy.linalg
from cases import Cases

RANDOM = np.random.default_rng(0)
# The matrices are random, so their condition numbers and the gaps between their values magnify roundings.
SLACK = 20


def values(*shape):
    return RANDOM.integers(-64, 65, shape) / 16


def flipped(x):
    return x.swapaxes(-1, -2)


def definite(count, size):
    x = values(count, size, size)
    return x @ flipped(x) + np.eye(size)


def leaders(columns):
    rows = np.abs(columns).round(8).argmax(-2)[..., None, :]
    return np.take_along_axis(columns, rows, -2)


def diagonals(cases):
    x, vectors = values(2, 3, 4), values(2, 3)
    cases.add("matrix_diag", [vectors], [np.stack([np.diag(row) for row in vectors])])
    cases.add("matrix_diag_part", [x], [np.diagonal(x, axis1=1, axis2=2)])
    replaced = x.copy()
    replaced[:, range(3), range(3)] = vectors
    cases.add("matrix_set_diag", [x, vectors], [replaced])
    cases.add("diag", [vectors], [np.diag(vectors.ravel()).reshape(2, 3, 2, 3)])
    cases.add("diag", [vectors[:1]], [np.diag(vectors[0])], iArgs=[])
    square = values(2, 3, 2, 3)
    cases.add("diag_part", [square], [np.einsum("ijij->ij", square)])
    cases.add("trace", [x], [np.trace(x, axis1=1, axis2=2)])
    cases.add("trace", [np.zeros((2, 0, 3))], [np.zeros(2)])
    cases.add("trace", [np.zeros((3, 0), np.float32)], [np.float32(0)])
    cases.add("tri", [], [np.tri(3, 4, -1, np.float32)], rows=3, columns=4, diagonal=-1)


def products(cases):
    x, y = values(2, 3), values(3)
    cases.add("axpy", [x, y], [2.5 * x + y], alpha=2.5)
    cases.add("axpy", [x, y, np.float64(-3)], [y - 3 * x])
    cases.add("cross", [x, y], [np.cross(x, y)])
    alpha, a, b = values(2), values(2, 3, 4), values(2, 5, 4)
    inputs, expected = [alpha, np.zeros(2), *a, *b], list(alpha[:, None, None] * (a @ flipped(b)))
    cases.add("batched_gemm", inputs, expected, transpose_b=True)
    cases.add("batched_gemm", inputs, expected, iArgs=[111, 112, 3, 5, 4, 3, 5, 3, 2])


def systems(cases):
    a, b = values(2, 1, 4, 4), values(3, 4, 2)
    cases.add("solve", [a, b], [np.linalg.solve(a, b)], SLACK)
    cases.add("solve", [a, b[0, :, 0]], [np.linalg.solve(flipped(a), b[0, :, 0])], SLACK, adjoint=True)
    scaled = np.diag([1e-200, 1.0, 1e200])
    cases.add("solve", [scaled, scaled], [np.eye(3)])
    cases.add("matrix_inverse", [a], [np.linalg.inv(a)], SLACK)
    a, b = a[0, 0], b[0]
    for lower in (True, False):
        for adjoint, unit in [(False, False), (True, False), (False, True)]:
            y = scipy.linalg.solve_triangular(a, b, trans=int(adjoint), lower=lower, unit_diagonal=unit)
            cases.add(
                "triangular_solve", [a, b], [y], SLACK, lower=lower, adjoint=adjoint, unit_diagonal=unit
            )
    deficient = values(6, 2) @ values(2, 4)
    for a in [values(6, 3), values(3, 6), deficient, deficient.T, np.zeros((3, 2))]:
        b = values(len(a), 2)
        cases.add("lstsq", [a, b], [np.linalg.lstsq(a, b)[0]], SLACK)
        ridge = np.linalg.solve(a.T @ a + 0.5 * np.eye(a.shape[1]), a.T @ b)
        cases.add("lstsq", [a, b], [ridge], SLACK, l2_regularizer=0.5)
        cases.add("lstsq", [a, b], [ridge], SLACK, l2_regularizer=0.5, full_rank=True)
    cases.add("lstsq", [np.zeros((0, 2)), np.zeros((0, 1))], [np.zeros((2, 1))])


def eliminations(cases):
    for x in [values(5, 5), np.array([[0.0, 1, 2], [0, 2, 4], [0, -4, 1]])]:
        rows, lower, upper = scipy.linalg.lu(x, p_indices=True)
        cases.add("lu", [x], [lower + upper - np.eye(len(x)), np.argsort(rows).astype(np.int32)])
    x = values(3, 4, 4)
    cases.add("log_matrix_determinant", [x], [np.linalg.slogdet(x)[1]])
    cases.add("log_matrix_determinant", [np.ones((2, 2))], [np.float64(-np.inf)])
    cases.add("matrix_determinant", [np.diag([1e200, 1e200, -3e-200, 1e-200])], [np.float64(-3)])
    x = definite(2, 5)
    cases.add("cholesky", [x], [np.linalg.cholesky(x)], SLACK)
    cases.add("logdet", [x], [np.linalg.slogdet(x)[1]], SLACK)


def orthogonal_factors(cases):
    for x in [values(2, 5, 3), values(3, 5), values(4, 4)]:
        q, r = np.linalg.qr(x)
        signs = np.sign(np.diagonal(r, axis1=-2, axis2=-1))
        cases.add("qr", [x], [q * signs[..., None, :], r * signs[..., None]], SLACK)
        u, s, vt = np.linalg.svd(x, full_matrices=False)
        signs = np.sign(leaders(flipped(vt)))
        cases.add("svd", [x], [s, u * signs, flipped(vt) * signs], SLACK)
        cases.add("svd", [x * 2.0**600], [s * 2.0**600], SLACK, compute_vectors=False)
    x = values(5, 2)
    q, r = np.linalg.qr(x, "complete")
    signs = np.concatenate([np.sign(np.diag(r)), np.ones(3)])
    cases.add("qr", [x], [q * signs, r * signs[:, None]], SLACK, full_matrices=True)
    cases.add("svd", [np.zeros((2, 0))], [np.zeros(0), np.eye(2), np.eye(0)], full_matrices=True)


def spectra(cases):
    for x in [definite(2, 5) - 20 * np.eye(5), np.array([[2.0, 1], [1, 2]])]:
        w, v = np.linalg.eigh(x)
        cases.add("eigh", [x], [w, v * np.sign(leaders(v))], SLACK)
    for x in [values(6, 6), values(1, 1), np.roll(np.eye(4), 1, 0)]:
        w, v = np.linalg.eig(x)
        order = np.lexsort([-w.imag, -w.real.round(8), -np.abs(w).round(8)])
        w, v = w[order], v[:, order]
        v = v * np.abs(leaders(v)) / leaders(v) * np.where(w.imag == 0, -1, 1j * np.sign(w.imag))
        cases.add("eig", [x], [np.stack([z.real, z.imag], -1) for z in (w, v)], SLACK)
    for x in [
        definite(1, 4)[0],
        values(6, 6) + 8 * np.eye(6),
        np.array([[0.0, -1], [1, 0]]),
        np.eye(3) + np.eye(3, k=1),
    ]:
        cases.add("sqrtm", [x], [scipy.linalg.sqrtm(x).real], SLACK)
    cases.add("sqrtm", [np.diag([4.0, 0, 0])], [np.diag([2.0, 0, 0])])


with Cases("linear_algebra") as cases:
    for add in [diagonals, products, systems, eliminations, orthogonal_factors, spectra]:
        add(cases)
