"""Products with sparse matrices."""

import numpy as np

KINDS = {"csr_power_method": "element loop"}


def csr_matvec(indptr, indices, data, x):
    y = np.zeros(len(indptr) - 1)
    for row in range(len(y)):
        for k in range(indptr[row], indptr[row + 1]):
            y[row] += data[k] * x[indices[k]]
    return y


def csr_power_method(indptr, indices, data, iterations):
    x = np.ones(len(indptr) - 1)
    for _ in range(iterations):
        y = csr_matvec(indptr, indices, data, x)
        x = y / np.sqrt(np.sum(y * y))
    return x


def csr_power_method_inputs(rng, n=10_000):
    indptr = np.concatenate([[0], np.cumsum(rng.integers(3, 18, n))])
    return indptr, rng.integers(0, n, indptr[-1], dtype=np.int32), rng.random(indptr[-1]), 8


def pagerank(source, target, n, damping=0.85):
    degree = np.bincount(source, minlength=n)
    rank = np.full(n, 1 / n)
    for _ in range(15):
        inflow = np.bincount(target, weights=rank[source] / degree[source], minlength=n)
        rank = (1 - damping) / n + damping * (inflow + rank[degree == 0].sum() / n)
    return rank


def pagerank_inputs(rng, n=200_000):
    return rng.integers(0, n, 8 * n), rng.integers(0, n, 8 * n), n


def conjugate_gradient(diagonal, values, columns, b):
    def matvec(v):
        return diagonal * v + (values * v[columns]).sum(axis=1)

    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r @ r
    for _ in range(40):
        Ap = matvec(p)
        alpha = rr / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, previous = r @ r, rr
        if np.sqrt(rr) < 1e-10:
            break
        p = r + rr / previous * p
    return x


def conjugate_gradient_inputs(rng, n=160_000):
    columns = (np.arange(n)[:, None] + [-400, -1, 1, 400]) % n
    return 4.1 + rng.random(n), np.full((n, 4), -1.0), columns, rng.random(n)
