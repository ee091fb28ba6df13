"""NumPy's routines that are built from simpler operations, or from none but numbers."""
