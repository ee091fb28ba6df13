"""Iterations of complex numbers."""

import numpy as np

KINDS = {"julia_set": "element loop"}


def escape_time(z, c, limit):
    for k in range(limit):
        if abs(z) > 2.0:
            return k
        z = z * z + c
    return limit


def julia_set(xs, ys, c, limit):
    image = np.zeros((len(ys), len(xs)), dtype=np.int32)
    for row, y in enumerate(ys):
        for col, x in enumerate(xs):
            image[row, col] = escape_time(complex(x, y), c, limit)
    return image


def julia_set_inputs(rng, n=280):
    return np.linspace(-1.6, 1.6, n), np.linspace(-1, 1, n), -0.8 + 0.156j, 200


def mandelbrot_masks(n, limit):
    x, y = np.meshgrid(np.linspace(-2, 0.6, n), np.linspace(-1.2, 1.2, n))
    c = x + 1j * y
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, dtype=int)
    alive = np.ones(c.shape, dtype=bool)
    for _ in range(limit):
        z[alive] = z[alive] ** 2 + c[alive]
        alive &= np.abs(z) <= 2
        counts += alive
    return counts


def mandelbrot_masks_inputs(rng, n=700):
    return n, 60


def newton_basins(n, iterations):
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    z = x + 1j * y
    for _ in range(iterations):
        z = z - (z**3 - 1) / (3 * z**2)
    roots = np.exp(2j * np.pi * np.arange(3) / 3)
    return np.argmin(np.abs(z[..., None] - roots), axis=-1)


def newton_basins_inputs(rng, n=800):
    return n, 20
