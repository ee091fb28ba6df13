"""Calls that run at once, as NumPy's own loops over blocks on our threads, with its bits and no compile."""
