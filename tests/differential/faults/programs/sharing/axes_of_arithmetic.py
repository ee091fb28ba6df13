"""Arithmetic gives its result the frame's own index and columns, so a name for one is a name for both."""

import numpy as np
import pandas as pd

first = pd.DataFrame({"a": np.arange(300_000), "b": 1.5})
second = first[first["a"] % 3 > 0] * 2
third = second + 1
second.index.name, second.columns.name = "row", "column"
print(first.index.name, third.index.name, third.columns.name, repr(third.head(1).to_csv()))
