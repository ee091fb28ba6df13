"""Tables that are filled by element, by row or by step."""

import numpy as np

KINDS = {"align_sequences": "element loop"}


def substitution(x, y):
    if x == y:
        return 2
    return -1


def align_sequences(s, t, gap):
    H = np.zeros((len(s) + 1, len(t) + 1), dtype=np.int64)
    best = 0
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            diagonal = H[i - 1, j - 1] + substitution(s[i - 1], t[j - 1])
            H[i, j] = max(0, diagonal, H[i - 1, j] - gap, H[i, j - 1] - gap)
            if H[i, j] > best:
                best = H[i, j]
    return H, best


def align_sequences_inputs(rng, n=600):
    return rng.integers(0, 4, n, dtype=np.uint8), rng.integers(0, 4, n, dtype=np.uint8), 2


def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, dtype=int)
    for w, v in zip(weights, values, strict=True):
        best[w:] = np.maximum(best[w:], best[:-w] + v)
    return best


def knapsack_inputs(rng, n=1400):
    return rng.integers(1, 200, n), rng.integers(1, 1000, n), 40 * n


def viterbi(log_a, log_b, observed):
    T, K = len(observed), len(log_a)
    back = np.zeros((T, K), dtype=int)
    delta = log_b[:, observed[0]] - np.log(K)
    for t in range(1, T):
        scores = delta[:, np.newaxis] + log_a
        back[t] = scores.argmax(axis=0)
        delta = scores.max(axis=0) + log_b[:, observed[t]]
    path = np.empty(T, dtype=int)
    path[-1] = delta.argmax()
    for t in reversed(range(T - 1)):
        path[t] = back[t + 1, path[t + 1]]
    return path, delta


def viterbi_inputs(rng, n=20_000):
    a, b = rng.dirichlet(np.ones(32), 32), rng.dirichlet(np.ones(12), 32)
    return np.log(a), np.log(b), rng.integers(0, 12, n)
