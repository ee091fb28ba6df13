"""Finite differences in one to three dimensions."""

import numpy as np

KINDS = {
    "heat_plate": "large stencil",
    "acoustic_wave": "large stencil",
    "gray_scott": "large stencil",
    "sobel_edges": "large stencil",
    "sor_poisson": "element loop",
}


def burgers(u, dt_dx, steps):
    for _ in range(steps):
        flux = 0.5 * u**2
        u[1:-1] = 0.5 * (u[2:] + u[:-2]) - 0.5 * dt_dx * (flux[2:] - flux[:-2])
        u[0] = u[-2]
        u[-1] = u[1]
    return u


def burgers_inputs(rng, n=2000):
    return 1 + 0.5 * np.sin(np.linspace(0, 2 * np.pi, n)) + 0.01 * rng.random(n), 0.4, 10 * n


def heat_plate(T, alpha, dx, dy, dt, steps):
    for _ in range(steps):
        d2x = (T[2:, 1:-1] - 2 * T[1:-1, 1:-1] + T[:-2, 1:-1]) / dx**2
        d2y = (T[1:-1, 2:] - 2 * T[1:-1, 1:-1] + T[1:-1, :-2]) / dy**2
        T[1:-1, 1:-1] += alpha * dt * (d2x + d2y)
        T[0, :] = 100.0
        T[-1, :] = T[-2, :]
    return T


def heat_plate_inputs(rng, n=2600):
    return 20 + rng.random((n, n)), 1e-4, 0.01, 0.01, 0.2, 6


def acoustic_wave(p, p_old, velocity, dt, h, steps):
    courant2 = (velocity[1:-1, 1:-1, 1:-1] * dt / h) ** 2
    inner = (slice(1, -1),) * 3
    for _ in range(steps):
        lap = (
            p[2:, 1:-1, 1:-1]
            + p[:-2, 1:-1, 1:-1]
            + p[1:-1, 2:, 1:-1]
            + p[1:-1, :-2, 1:-1]
            + p[1:-1, 1:-1, 2:]
            + p[1:-1, 1:-1, :-2]
            - 6.0 * p[inner]
        )
        p_old[inner] = 2.0 * p[inner] - p_old[inner] + courant2 * lap
        p, p_old = p_old, p
    return p


def acoustic_wave_inputs(rng, n=180):
    p = rng.random((n, n, n))
    return p, p.copy(), rng.uniform(1500, 3000, p.shape), 1e-3, 10.0, 6


def laplacian(Z):
    return np.roll(Z, 1, 0) + np.roll(Z, -1, 0) + np.roll(Z, 1, 1) + np.roll(Z, -1, 1) - 4 * Z


def gray_scott(U, V, steps, Du=0.16, Dv=0.08, F=0.035, k=0.065):
    for _ in range(steps):
        uvv = U * V * V
        U += Du * laplacian(U) - uvv + F * (1 - U)
        V += Dv * laplacian(V) + uvv - (F + k) * V
    return U, V


def gray_scott_inputs(rng, n=2100):
    return 1 - 0.5 * rng.random((n, n)), 0.25 * rng.random((n, n)), 4


def sobel_edges(image, passes):
    for _ in range(passes):
        p = np.pad(image, 1, mode="edge")
        image = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] + 4 * image) / 8
    p = np.pad(image, 1, mode="reflect")
    gx = (p[:-2, 2:] + 2 * p[1:-1, 2:] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[1:-1, :-2] + p[2:, :-2])
    gy = (p[2:, :-2] + 2 * p[2:, 1:-1] + p[2:, 2:]) - (p[:-2, :-2] + 2 * p[:-2, 1:-1] + p[:-2, 2:])
    return np.sqrt(gx**2 + gy**2)


def sobel_edges_inputs(rng, n=3400):
    return rng.random((n, n), dtype=np.float32), 3


def sor_poisson(phi, rho, h, omega, tol, max_sweeps):
    ny, nx = phi.shape
    sweeps = 0
    change = 1.0
    while change > tol and sweeps < max_sweeps:
        change = 0.0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                new = 0.25 * (
                    phi[i + 1, j] + phi[i - 1, j] + phi[i, j + 1] + phi[i, j - 1] + h * h * rho[i, j]
                )
                delta = omega * (new - phi[i, j])
                phi[i, j] += delta
                change = max(change, abs(delta))
        sweeps += 1
    return phi, sweeps


def sor_poisson_inputs(rng, n=100):
    return np.zeros((n, n)), rng.random((n, n)), 1 / n, 1.8, 1e-9, 40
