"""A write through a column's array reaches just the results that pandas lets share its memory."""

import numpy as np
import pandas as pd

prices = pd.Series(np.arange(1.0, 300_001)) * 2
results = [prices.fillna(0), prices.clip(-1, 1e9), prices.ffill(), pd.to_numeric(prices), prices.rename("z")]
prices.array[0] = -7
print([result.iloc[0] for result in results])
