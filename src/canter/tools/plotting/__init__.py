"""The parts of `canter plot`."""
