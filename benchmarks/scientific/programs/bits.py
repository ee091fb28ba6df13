"""Bit twiddling."""

import numpy as np

KINDS = {"gray_code_weights": "element loop"}


def gray_code_weights(words):
    counts = np.zeros(33, dtype=np.int64)
    for word in words:
        code = int(word)
        code ^= code >> 1
        ones = 0
        while code:
            code &= code - 1
            ones += 1
        counts[ones] += 1
    return counts


def gray_code_weights_inputs(rng, n=200_000):
    return (rng.integers(0, 2**32, n),)


def spread_bits(v):
    v = (v | (v << 16)) & 0x030000FF
    v = (v | (v << 8)) & 0x0300F00F
    v = (v | (v << 4)) & 0x030C30C3
    return (v | (v << 2)) & 0x09249249


def morton_codes(points):
    cells = np.clip(points * 1024, 0, 1023).astype(np.uint32)
    return spread_bits(cells[:, 0]) | (spread_bits(cells[:, 1]) << 1) | (spread_bits(cells[:, 2]) << 2)


def morton_codes_inputs(rng, n=4_000_000):
    return (rng.random((n, 3), dtype=np.float32),)
