"""A function applied to each row of a data frame."""

import numpy as np
import pandas as pd

KINDS = {"shipping_costs": "row-wise apply"}


def shipping_cost(row):
    cost = 4.5 + 0.8 * row["weight"] + 0.002 * row["distance"]
    if row["weight"] > 20:
        cost += 1.5 * (row["weight"] - 20)
    elif row["items"] == 1 and row["distance"] < 100:
        cost *= 0.9
    if row["price"] * row["items"] > 500:
        return cost / 2
    return cost


def shipping_costs(orders):
    return orders.apply(shipping_cost, axis=1)


def shipping_costs_inputs(rng, n=1_000_000):
    columns = {
        "weight": rng.exponential(10, n),
        "distance": rng.uniform(1, 2000, n),
        "items": rng.integers(1, 8, n),
        "price": np.round(rng.uniform(1, 200, n), 2),
    }
    return (pd.DataFrame(columns),)
