"""Histograms and scatters."""

import numpy as np


def dimuon_spectrum(pt, eta, phi, weight):
    mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
    keep = (pt.min(axis=0) > 10) & (np.abs(eta) < 2.4).all(axis=0)
    spectrum, _ = np.histogram(mass[keep], bins=120, range=(0, 240), weights=weight[keep])
    band = np.digitize(pt[0], [10, 20, 35, 60, 100])
    return spectrum, np.bincount(band, minlength=6)


def dimuon_spectrum_inputs(rng, n=1_500_000):
    shape = (2, n)
    return (
        rng.exponential(35, shape),
        rng.normal(0, 1.5, shape),
        rng.uniform(-3.14, 3.14, shape),
        rng.random(n),
    )


def particle_in_cell(x, v, cells, dt, steps):
    for _ in range(steps):
        left = np.floor(x).astype(int)
        frac = x - left
        left %= cells
        right = (left + 1) % cells
        density = np.zeros(cells)
        np.add.at(density, left, 1 - frac)
        np.add.at(density, right, frac)
        field = np.cumsum(density / density.mean() - 1)
        field -= field.mean()
        v += dt * (field[left] * (1 - frac) + field[right] * frac)
        x = (x + dt * v) % cells
    return x, density


def particle_in_cell_inputs(rng, n=500_000):
    return rng.uniform(0, 512, n), rng.choice([-3.0, 3.0], n), 512, 0.1, 12
