"""Stencils, rolls, outer products and complex numbers, whose every bit is NumPy's."""

import zlib

import numpy as np

rng = np.random.default_rng(0)


def show(name, array):
    print(name, array.dtype, array.shape, array.strides, zlib.crc32(array.tobytes()))


def heat(t):
    for _ in range(3):
        t[1:-1, 1:-1] += 0.2 * (t[2:, 1:-1] + t[:-2, 1:-1] + t[1:-1, 2:] + t[1:-1, :-2] - 4 * t[1:-1, 1:-1])
        t[1:] = kept = t[:-1] * 0.5
        t[1:] += (named := t[:-1] + 1)
        t += 0.1 * np.roll(t, 1, 1)
    show("kept", kept + named)


def waves(n):
    x, y = np.linspace(-2, 1, n), np.linspace(-1, 1, n + 1)
    c = x + y[:, None] * 1j
    z = c * (c + 0.1)
    show("product", z)
    show("scaled", (0.3 + 0.7j) * (z - c))
    show(
        "mixed",
        np.multiply(z, c + 1) * np.fft.fft(c) + z * np.fft.fft(z) + z[::-1] * (c / 3) + z.T.T * c[::-1, ::-1],
    )
    for _ in range(4):
        z = np.where(abs(z) < 2, z**2 + c, z)
    show("escape", z.real**2 + z.imag**2)
    real, before = z.real, z * 2
    real[...] = 1
    z += 1j
    show("parts", real + z.imag + abs(before[::-1, ::2]).max())
    show("outer", x[:, None] - y)
    show("gradient", sum(np.gradient(np.outer(x, y), 0.1)))
    show("phase", np.exp(1j * np.sin(x[:, None] * y)).astype(np.complex64) * np.complex64(1 + 2j))


def main():
    t = rng.random((900, 900))
    heat(t)
    show("private", t)
    grids = [rng.random((900, 900))]
    heat(grids[0])
    show("shared", grids[0])
    waves(400)


main()
