"""Monte Carlo methods."""

import numpy as np

KINDS = {"ising_metropolis": "element loop"}


def ising_metropolis(spins, beta, sites, uniform):
    L = spins.shape[0]
    accepted = 0
    for step in range(len(uniform)):
        i, j = sites[step, 0], sites[step, 1]
        neighbours = spins[(i + 1) % L, j] + spins[i - 1, j] + spins[i, (j + 1) % L] + spins[i, j - 1]
        dE = 2 * spins[i, j] * neighbours
        if dE <= 0 or uniform[step] < np.exp(-beta * dE):
            spins[i, j] *= -1
            accepted += 1
    return spins, accepted


def ising_metropolis_inputs(rng, n=150_000):
    return rng.choice([-1, 1], (64, 64)), 0.44, rng.integers(0, 64, (n, 2)), rng.random(n)


def asian_option(spot, strike, rate, sigma, paths, steps):
    rng = np.random.default_rng(42)
    dt = 1.0 / steps
    shocks = rng.standard_normal((paths, steps))
    prices = spot * np.exp(np.cumsum((rate - 0.5 * sigma**2) * dt + sigma * np.sqrt(dt) * shocks, axis=1))
    payoff = np.exp(-rate) * np.maximum(prices.mean(axis=1) - strike, 0)
    return payoff.mean(), payoff.std() / np.sqrt(paths), np.percentile(prices[:, -1], [5, 50, 95])


def asian_option_inputs(rng, n=40_000):
    return 100.0, 105.0, 0.03, 0.2, n, 252
