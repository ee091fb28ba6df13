"""Fluid flow."""

import numpy as np

KINDS = {"shallow_water": "large stencil"}
VELOCITIES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
WEIGHTS = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def lattice_boltzmann(f, solid, tau, steps):
    c = np.array(VELOCITIES)
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = np.sum(f * c[:, 0, None, None], axis=0) / rho
        uy = np.sum(f * c[:, 1, None, None], axis=0) / rho
        bounced = f[:, solid][OPPOSITE]
        for q, (cx, cy) in enumerate(VELOCITIES):
            cu = 3 * (cx * ux + cy * uy)
            feq = WEIGHTS[q] * rho * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            f[q] += (feq - f[q]) / tau
        f[:, solid] = bounced
        for q, shift in enumerate(VELOCITIES):
            f[q] = np.roll(f[q], shift, axis=(0, 1))
    return f


def lattice_boltzmann_inputs(rng, n=120):
    x, y = np.ogrid[: 3 * n, :n]
    f = np.array(WEIGHTS)[:, None, None] * (1 + 0.01 * rng.random((9, 3 * n, n)))
    f[1] += 0.05
    return f, (x - n) ** 2 + (y - n / 2) ** 2 < (n / 8) ** 2, 0.7, 60


def shallow_water(eta, depth, dx, dt, steps, g=9.81):
    ny, nx = eta.shape
    u, v = np.zeros((ny, nx + 1)), np.zeros((ny + 1, nx))
    for _ in range(steps):
        u[:, 1:-1] -= g * dt / dx * (eta[:, 1:] - eta[:, :-1])
        v[1:-1, :] -= g * dt / dx * (eta[1:, :] - eta[:-1, :])
        eta -= depth * dt / dx * (np.diff(u, axis=1) + np.diff(v, axis=0))
    return eta


def shallow_water_inputs(rng, n=2200):
    return 0.1 * rng.random((n, n)), 100.0, 1000.0, 10.0, 6


def taylor_vortices(w, h, nu, dt, steps):
    psi = np.zeros_like(w)
    for _ in range(steps):
        for _ in range(20):
            around = psi[2:, 1:-1] + psi[:-2, 1:-1] + psi[1:-1, 2:] + psi[1:-1, :-2]
            psi[1:-1, 1:-1] = (around + h**2 * w[1:-1, 1:-1]) / 4
        dpsi_dy, dpsi_dx = np.gradient(psi, h)
        u, v = dpsi_dy[1:-1, 1:-1], -dpsi_dx[1:-1, 1:-1]
        mid, east, west, north, south = w[1:-1, 1:-1], w[1:-1, 2:], w[1:-1, :-2], w[2:, 1:-1], w[:-2, 1:-1]
        advection = u * np.where(u > 0, mid - west, east - mid) + v * np.where(
            v > 0, mid - south, north - mid
        )
        w[1:-1, 1:-1] = mid + dt * (nu * (east + west + north + south - 4 * mid) / h**2 - advection / h)
    return w, psi


def taylor_vortices_inputs(rng, n=64):
    wave = np.sin(np.linspace(0, 2 * np.pi, n))
    return 10 * np.outer(wave, wave) + rng.random((n, n)), 1 / n, 0.001, 0.005, 8 * n
