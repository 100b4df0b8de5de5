"""Sets of alpha vectors in NumPy, whose sizes depend on the data."""
