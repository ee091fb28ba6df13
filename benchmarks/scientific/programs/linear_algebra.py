"""Dense, triangular and tridiagonal solvers and factorisations."""

import math

import numpy as np

KINDS = {"thomas": "element loop", "cholesky_solve": "element loop"}


def gauss_solve(A, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(A[k:, k]))
        if pivot != k:
            A[[k, pivot]] = A[[pivot, k]]
            b[[k, pivot]] = b[[pivot, k]]
        factors = A[k + 1 :, k] / A[k, k]
        A[k + 1 :, k:] -= np.outer(factors, A[k, k:])
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - A[i, i + 1 :] @ x[i + 1 :]) / A[i, i]
    return x


def gauss_solve_inputs(rng, n=700):
    return rng.permutation(rng.random((n, n)) + n * np.eye(n)), rng.random(n)


def cholesky_solve(A, b):
    n = A.shape[0]
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i + 1):
            s = A[i, j] - np.sum(L[i, :j] * L[j, :j])
            L[i, j] = math.sqrt(s) if i == j else s / L[j, j]
    y = np.empty(n)
    for i in range(n):
        y[i] = (b[i] - np.dot(L[i, :i], y[:i])) / L[i, i]
    x = y.copy()
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            x[i] -= L[j, i] * x[j]
        x[i] /= L[i, i]
    return x


def cholesky_solve_inputs(rng, n=400):
    M = rng.random((n, n))
    return M + M.T + n * np.eye(n), rng.random(n)


def householder_qr(R):
    for k in range(R.shape[1]):
        v = R[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        R[k:, k:] -= 2.0 * v[:, None] * (v @ R[k:, k:])
    return R[np.triu_indices(R.shape[1])]


def householder_qr_inputs(rng, n=450):
    return (rng.standard_normal((2 * n, n)),)


def thomas(a, b, c, d):
    n = len(d)
    cp, dp, x = np.zeros(n), np.zeros(n), np.zeros(n)
    cp[0] = c[0] / b[0]
    dp[0] = d[0] / b[0]
    for i in range(1, n):
        denom = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / denom
        dp[i] = (d[i] - a[i] * dp[i - 1]) / denom
    x[-1] = dp[-1]
    for i in range(n - 2, -1, -1):
        x[i] = dp[i] - cp[i] * x[i + 1]
    return x


def thomas_inputs(rng, n=350_000):
    return -rng.random(n), 3 + rng.random(n), -rng.random(n), rng.random(n)
