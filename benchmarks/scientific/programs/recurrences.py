"""Filters and ordinary differential equations."""

import numpy as np

KINDS = {"biquad_cascade": "element loop"}


def biquad_cascade(signal, sections):
    y = signal.copy()
    for s in range(sections.shape[0]):
        b0, b1, b2, a1, a2 = sections[s]
        z1 = z2 = 0.0
        for i, x in enumerate(y):
            out = b0 * x + z1
            z1 = b1 * x - a1 * out + z2
            z2 = b2 * x - a2 * out
            y[i] = out
    return y


def biquad_cascade_inputs(rng, n=250_000):
    return rng.standard_normal(n), np.array([[0.07, 0.14, 0.07, -1.14, 0.41], [0.2, 0.4, 0.2, -0.37, 0.2]])


def lorenz(state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


def lorenz_ensemble(state, dt, steps):
    mean = []
    for _ in range(steps):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        mean.append(state.mean(axis=1))
    return state, np.array(mean)


def lorenz_ensemble_inputs(rng, n=20_000):
    return 1 + rng.random((3, n)), 0.005, 250
