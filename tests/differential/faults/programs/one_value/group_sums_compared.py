"""Sums of amounts that are equal on paper are compared, cast and ranked."""

import numpy as np
import pandas as pd

rng, rows = np.random.default_rng(0), 2_200_000
df = pd.DataFrame({"customer": rng.integers(0, 200_000, rows), "amount": rng.integers(1, 100, rows) / 10})
totals = df.groupby("customer")["amount"].sum()
print(totals.head(3).index.tolist())
print((totals == 50).sum(), totals.astype(int).sum(), totals.nunique(), totals.nlargest(300).index.tolist())
other = df.copy()
print((other["amount"] > other.groupby("customer")["amount"].transform("mean")).sum())
