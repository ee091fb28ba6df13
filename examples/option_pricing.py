"""Stress-test a book of European call options: price every one under each market scenario.

A plain NumPy script. Run it with `python`, then with `gpuloom run`, and compare.

    gpuloom run examples/option_pricing.py [OPTIONS]
"""

import sys

import numpy as np
from scipy.special import erf

RATE = 0.03


def normal_cdf(x):
    return 0.5 * (1.0 + erf(x / np.sqrt(2.0)))


def call_price(spot, strike, years, volatility):
    """The Black-Scholes formula."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (RATE + 0.5 * volatility**2) * years) / spread
    d2 = d1 - spread
    return spot * normal_cdf(d1) - strike * np.exp(-RATE * years) * normal_cdf(d2)


def main(options):
    rng = np.random.default_rng(2024)
    spot = rng.uniform(50.0, 150.0, options)
    strike = spot * rng.uniform(0.7, 1.3, options)
    years = rng.uniform(0.1, 3.0, options)
    volatility = rng.uniform(0.1, 0.6, options)

    today = call_price(spot, strike, years, volatility)
    print(f"{options:,} options, worth {today.mean():.4f} on average; the dearest costs {today.max():.4f}")

    volatility_shocks = (-0.05, 0.0, 0.05, 0.10, 0.20)
    print("\nMean gain per option. Across: change in volatility. Down: change in price.")
    print(" " * 5 + "".join(f"{shock:+10.0%}" for shock in volatility_shocks))
    for price_shock in (-0.30, -0.20, -0.10, -0.05, 0.0, 0.05, 0.10, 0.20):
        gains = [
            (call_price(spot * (1 + price_shock), strike, years, volatility + shock) - today).mean()
            for shock in volatility_shocks
        ]
        print(f"{price_shock:+5.0%}" + "".join(f"{gain:10.4f}" for gain in gains))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000_000)
