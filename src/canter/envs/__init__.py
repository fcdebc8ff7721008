"""Building, checking and stepping environments. Nothing here imports JAX."""
