"""The command line. Help and usage errors never wait for JAX."""
