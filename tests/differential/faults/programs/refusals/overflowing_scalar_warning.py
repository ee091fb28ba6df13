"""The warning about a number that float32 cannot hold names the script's line."""

import warnings

import numpy as np

warnings.showwarning = lambda message, kind, file, line, *_: print(message, file.endswith("script.py"), line)
values = np.ones(3_000_000, np.float32) * 2
print((values * 1e39)[0])
