"""The store of raw steps, and reading from it. NumPy only."""
