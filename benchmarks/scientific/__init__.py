"""Scientific programs in plain NumPy, under `python`, `gpuloom run` and numba."""
