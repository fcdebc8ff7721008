"""The parts of `canter check`."""
